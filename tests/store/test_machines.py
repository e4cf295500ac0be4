"""Read-only folders, file systems without locks or syncs, full disks, and Windows, simulated."""

import errno
import fcntl
import io
import os
import re
import resource
import shutil
import stat
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import FIXTURES, extract_tiny, noise_image, people, photo_folder
from PIL import ImageDraw
from read_only import read_only

import aadcache
from aadcache import AadcacheError
from aadcache.cli import cli

RUN = "1c90458f0d4c"


def import_people(rows=60, **options):
    features, labels = people(rows)
    return aadcache.import_features(features, labels=labels, **options)


def fail_with(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.fixture
def stored_runs():
    shutil.copytree(FIXTURES / "format-1", "data")


@pytest.fixture
def reading_commands(stored_runs):
    np.save("x.npy", np.zeros((2, aadcache.info().layers["embedding"]), np.float32))
    return ["info --verify", "runs", f"report {RUN} --output r.md", f"predict {RUN} x.npy"]


def test_a_read_only_folder_is_read_and_refuses_changes(reading_commands, run):
    with read_only(Path("data")):
        for command in reading_commands:
            run(command)
        with pytest.raises(AadcacheError, match="Cannot write to .*cache.*--data"):
            import_people(name="new")
        assert "Cannot write to" in run(f"remove {RUN}", status=1).stderr


@pytest.mark.parametrize(
    "command",
    [
        "extract --dataset table --root gone",
        "import gone.npy --labels gone.csv",
        "fit --skew 0.1",
        "probe",
        "demo",
    ],
)
def test_a_writing_command_is_refused_before_its_work(command, cache, run, monkeypatch):
    """The work of each would fail at its first step, with another message."""
    aadcache.fit(method="linear")
    if command == "probe":
        cache.path.unlink()
    monkeypatch.setattr(ImageDraw, "Draw", None)
    with read_only(Path("data")):
        assert re.search("Cannot write to .*--data", run(command, status=1).stderr)


def test_a_fit_whose_runs_are_stored_only_reads(cache):
    ids = aadcache.fit(method="linear").runs["id"].tolist()
    with read_only(Path("data")):
        assert aadcache.fit(method="linear").runs["id"].tolist() == ids


def test_checking_a_folder_makes_nothing_and_refuses_a_file_or_a_broken_link():
    with pytest.raises(AadcacheError, match="gone.npy"):
        aadcache.import_features("gone.npy", labels=people(9)[1])
    assert not list(Path().iterdir())
    Path("file").touch()
    Path("link").symlink_to("unmounted/data")
    for data in ("file", "link"):
        with pytest.raises(AadcacheError, match=f"Cannot write to .*{data}"):
            import_people(data=data)


@pytest.mark.parametrize("number", [37, 95, 524])
def test_without_locks_reading_works_and_writing_names_the_remedy(
    reading_commands, number, run, monkeypatch
):
    monkeypatch.setattr(fcntl, "flock", fail_with(number))
    for command in reading_commands[:2]:
        run(command)
    with pytest.raises(AadcacheError, match="Cannot lock files in .*cache.*--data"):
        import_people(name="new")
    assert "Cannot lock files in" in run(f"remove {RUN}", status=1).stderr
    assert not list(Path("data").rglob(".*"))


def test_hdf5_takes_no_lock_of_its_own():
    path = import_people().path
    with path.open("rb") as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        with pytest.raises(OSError, match="lock"):
            h5py.File(path)
        assert len(aadcache.info(verify=True).labels) == 60


@pytest.mark.parametrize("number", [errno.EINVAL, errno.ENOTSUP, errno.EACCES, errno.EBADF])
def test_folders_need_no_fsync(number, monkeypatch):
    fsync = os.fsync

    def files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            fail_with(number)()
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", files_only)
    import_people()
    aadcache.fit(attr="ethnicity", method="linear").save("r.txt")
    assert len(aadcache.list_runs()) == 1 and Path("r.txt").stat().st_size


def test_a_write_that_the_disk_lost_keeps_the_old_cache(monkeypatch):
    before = import_people().digest
    monkeypatch.setattr(os, "fsync", fail_with(errno.EIO))
    with pytest.raises(OSError, match="Input/output"):
        import_people(80, replace=True)
    assert aadcache.info(verify=True).digest == before


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_disk_that_fills_near_the_end_of_a_cache_gives_a_message():
    size = import_people(data="whole").path.stat().st_size
    before = import_people(20).digest
    usual, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in range(size - 1, size - 12_000, -900):
        with pytest.raises(OSError, match="no room for .*table.h5.*File too large"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, hard))
            try:
                import_people(replace=True)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, (usual, hard))
    assert aadcache.info(verify=True).digest == before


@pytest.fixture
def windows(monkeypatch):
    """No open file can be replaced, renamed or deleted, nor a folder that holds one."""

    def guarded(function):
        def call(*paths, **options):
            held = [Path(os.path.realpath(link)) for link in Path("/proc/self/fd").iterdir()]
            for path in paths:
                if any(file.is_relative_to(Path(path).resolve()) for file in held):
                    raise PermissionError(errno.EACCES, "Access is denied", str(path))
            return function(*paths, **options)

        return call

    if not Path("/proc/self/fd").is_dir():
        pytest.skip("needs /proc to see which files are open")
    for name in ("replace", "rename", "unlink"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))


def test_windows_can_extend_and_repair_a_cache_and_replace_runs(windows):
    photo_folder(Path("data/table"), 40)
    extract_tiny()
    noise_image(Path("data/table/0.jpg"), 99)
    cache, computed = extract_tiny()
    assert computed == 1
    for array in ("labels/file", "record"):
        with h5py.File(cache.path, "r+") as file:
            file[array][0] = b"x"
        assert extract_tiny(replace=True)[0].digest == cache.digest
    for _ in range(2):
        report = aadcache.fit(attr="ethnicity", method="linear", force=True)
        report.save("r.txt")
    aadcache.remove_runs(report.runs["id"])
    assert {path.suffix for path in Path("data/cache").iterdir()} == {".h5", ".lock"}
    assert [path.name for path in Path("data/runs").iterdir()] == [".lock"]


def test_windows_says_to_close_a_cache_that_is_open_elsewhere(windows):
    photo_folder(Path("data/table"), 8)
    path = extract_tiny()[0].path
    noise_image(Path("data/table/0.jpg"), 99)
    with path.open("rb"), pytest.raises(AadcacheError, match="table.h5.*close it"):
        extract_tiny()
    assert extract_tiny()[1] == 0  # the new image was kept


@pytest.mark.parametrize(
    ("is_terminal", "shown"), [(False, "日本".encode()), (True, rb"\u65e5\u672c")]
)
def test_stdout_in_cp1252_takes_any_label(is_terminal, shown, monkeypatch):
    features, labels = people(60)
    aadcache.import_features(features, labels=labels.replace("Asian", "日本"))
    written = io.BytesIO()
    written.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written, "cp1252"))
    cli(["info"], standalone_mode=False)
    assert shown in written.getvalue()
