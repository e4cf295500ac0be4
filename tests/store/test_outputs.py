import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from helpers import FIXTURES, noise_image, people, photo_folder

import aadcache
from aadcache import AadcacheError
from aadcache.cli import cli

RUN = "1c90458f0d4c"
REFUSED = "Choose another place|cannot write"


@pytest.fixture(autouse=True)
def stored_runs():
    shutil.copytree(FIXTURES / "format-1", "data")
    Path("data/cache/.table.lock").touch()


def predict(output):
    width = aadcache.info().layers["embedding"]
    return aadcache.predict(RUN, np.zeros((3, width), np.float32), output=output)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("link", [None, Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize(
    "victim",
    [
        *("labels.csv", "photo.jpg", "p.toml", "notes.md", "weights.bin", "data/cache/table.h5"),
        *(f"data/runs/{RUN}/{name}" for name in ("config.json", "predictions.csv")),
    ],
)
def test_no_file_of_the_users_or_of_the_store_is_replaced(victim, link, run):
    people(5)[1].to_csv("labels.csv", index=False)
    noise_image(Path("photo.jpg"), 0)
    Path("p.toml").write_text("[[fit]]\n")
    Path("notes.md").write_text("## Results across sites\n\nMine.\n")
    Path("weights.bin").write_bytes(b"\x08" * 99)
    if link:
        link(Path("link"), victim)
    output, before = "link" if link else victim, contents()
    assert re.search(REFUSED, run(f"report --output {output}", status=1).stderr)
    with pytest.raises(AadcacheError, match=REFUSED):
        predict(output)
    assert contents() == before


@pytest.mark.parametrize("folder", [f"runs/{RUN}", f"runs/{RUN}/pages", "cache", "weights"])
def test_nothing_new_is_put_into_the_store(folder, run):
    assert "lies in" in run(f"report --output data/{folder}/probe.json", status=1).stderr


def test_a_users_own_folders_may_have_the_stores_names(run):
    for folder in ("runs", "cache", "weights", "data/reports"):
        run(f"report {RUN} --output {folder}/report.txt")
        assert Path(folder, "report.txt").exists()


@pytest.mark.parametrize("suffix", [".txt", ".json", ".csv", ".md", ".tex"])
def test_an_output_is_replaced_until_someone_edits_it(suffix, run):
    path = Path(f"p{suffix}")
    path.touch()
    table = pd.DataFrame({"truth": list("ab") * 20, "prediction": "a", "g": list("xxyy") * 10})
    aadcache.audit(table, attr="g").save(path)
    run(f"report {RUN} --output {path}")
    report = path.read_text()

    path.write_text(report + "My own last line.")
    assert "--overwrite" in run(f"report {RUN} --output {path}", status=1).stderr
    assert path.read_text().endswith("My own last line.")
    run(f"report {RUN} --output {path} --overwrite")
    assert path.read_text() == report


@pytest.mark.parametrize(
    "command",
    [
        f"predict {RUN} x.npy --output mine",
        f"export {RUN} --head-only --output mine",
        "audit t.csv --attr g --output mine",
        "run p.toml --output mine",
    ],
)
def test_every_command_obeys_overwrite(command, run):
    features, labels = people(200)
    aadcache.import_features(features, labels=labels, name="people")
    np.save("x.npy", np.zeros((3, aadcache.info("table").layers["embedding"]), np.float32))
    Path("t.csv").write_text("truth,prediction,g\n" + "a,a,x\nb,a,x\na,a,y\nb,b,y\n" * 10)
    Path("p.toml").write_text('[[fit]]\ncache = "people"\nattr = "ethnicity"\nmethod = "linear"')
    Path("mine").write_text("mine")
    assert "left alone" in run(command, status=1).stderr
    CliRunner().invoke(cli, [*command.split(), "--overwrite"], catch_exceptions=False)
    assert Path("mine").read_bytes() != b"mine"


def test_not_even_overwrite_replaces_an_input_or_the_store(run):
    predict("p.csv")
    Path("link").symlink_to("data/cache/table.h5")
    before = contents()
    assert "inputs" in run("audit p.csv --attr g --output p.csv --overwrite", status=1).stderr
    for output in ("link", f"data/runs/{RUN}/predictions.csv"):
        assert "lies in" in run(f"report --output {output} --overwrite", status=1).stderr
    assert contents() == before


def test_a_report_never_replaces_the_table_that_it_audits(monkeypatch):
    table = Path("t.csv").absolute()
    table.write_text("truth,prediction,g\n" + "a,a,x\nb,a,x\na,a,y\nb,b,y\n" * 10)
    report = aadcache.audit("t.csv", attr="g")
    monkeypatch.chdir("data")
    with pytest.raises(AadcacheError, match="one of the inputs"):
        report.save(table, overwrite=True)


def test_predictions_are_replaced_until_they_hold_labels():
    predict("p.csv")
    predict("p.csv").assign(truth="male").to_csv("p.csv", index=False)
    with pytest.raises(AadcacheError, match="left alone"):
        predict("p.csv")


def test_what_a_killed_command_left_beside_an_output_is_gone_after_the_next(run):
    command = f"report {RUN} --output out/r.txt"
    killed = "import os, aadcache.cli; os.fsync = lambda _: os._exit(9); aadcache.cli.main()"
    assert subprocess.run([sys.executable, "-c", killed, *command.split()]).returncode == 9
    assert list(Path("out").glob(".*.tmp"))
    run(command)
    assert {path.name for path in Path("out").iterdir()} == {"r.txt", ".aadcache-outputs"}


@pytest.mark.parametrize("suffix", [".pdf", ".PNG", ".svg", ".xlsx", ".docx", ".jpg"])
def test_text_is_never_written_under_another_formats_name(suffix, run):
    assert "cannot write" in run(f"report --format html --output f{suffix}", status=1).stderr
    with pytest.raises(AadcacheError, match="cannot write"):
        predict(f"f{suffix}")
    assert not Path(f"f{suffix}").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--format json --output r.html", "says html"),
        ("--format jsn", "Unknown format"),
        ("--output data", "is a folder"),
        ("--output data/expected.json/r.txt", "not a writable folder"),
        ("--overwrite", "--overwrite needs"),
        ("--faces --output r.md", "--faces needs"),
        ("--by age --format csv", "no place for the bands"),
    ],
)
def test_a_bad_destination_is_refused_before_the_work(flags, message, run, monkeypatch):
    monkeypatch.setattr(aadcache, "report", None, raising=False)
    assert message in run(f"report {flags}", status=1).stderr


def test_a_private_output_stays_private_when_it_is_replaced():
    path = Path("p" * 240 + ".csv")
    path.touch(0o600)
    predict(path)
    assert path.stat().st_size and path.stat().st_mode & 0o077 == 0


def test_a_cache_that_was_copied_without_its_lock_is_safe_behind_a_link(run):
    Path("data/cache/.table.lock").unlink()
    Path("link").symlink_to("data/cache/table.h5")
    before = contents()
    run("report --output link --overwrite", status=1)
    run("report --output data/weights/report.txt", status=1)
    assert contents() == before


def test_not_even_overwrite_replaces_inputs_that_no_flag_names_as_files(run):
    photo_folder(Path("data/table"), 24)
    Path("mine.py").write_text("import aadcache\nclass Mine(aadcache.Aad): pass\n")
    Path("p.toml").write_text(
        "[extract]\ndataset = 'table'\nweights = 'random'\nname = 'photos'\n"
        "[[fit]]\nattr = 'ethnicity'\nepochs = 1\nmethod = 'mine.py:Mine'"
    )
    for victim in ("data/table/labels.csv", "mine.py"):
        before = Path(victim).read_bytes()
        run(f"run p.toml --output {victim} --overwrite", status=1)
        assert Path(victim).read_bytes() == before


def test_a_report_does_not_replace_predictions(run):
    predict("p.csv")
    assert "left alone" in run("report --output p.csv", status=1).stderr


def test_a_pipeline_does_not_take_its_own_report_beside_the_images_for_an_input(run):
    Path("photos").mkdir()
    run(f"report {RUN} --output photos/r.csv")
    Path("p.toml").write_text('[extract]\ndataset = "table"\nroot = "photos"\n[[fit]]')
    # It gets as far as the extraction, which finds nothing to read there.
    stderr = run("run p.toml --output photos/r.csv --overwrite", status=1).stderr
    assert "labels.csv" in stderr and "one of the inputs" not in stderr
