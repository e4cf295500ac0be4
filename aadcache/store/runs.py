"""Runs on disk: one folder each, which appears whole or not at all."""

import hashlib
import io
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError, listing
from aadcache.protocol.options import Value
from aadcache.protocol.settings import SHARED, Settings, Task
from aadcache.store import files
from aadcache.store.probe_record import ProbeRecord, decode_probe, encode_probe
from aadcache.store.run_record import CacheReference, RunRecord, SplitRecord

_CONFIG, _MODEL, _PREDICTIONS, _PROBE = (
    "config.json",
    "model.safetensors",
    "predictions.csv",
    "probe.json",
)
_OWN_FILES = (_CONFIG, _MODEL, _PREDICTIONS, _PROBE)
_ID = re.compile(r"[0-9a-f]{12}")
_ASIDE = ".old-"  # where a run waits while `--force` puts its successor in place
_SCRATCH = ".tmp"
_ABSENT = (FileNotFoundError, IsADirectoryError, NotADirectoryError)


def column_prefix(targets: Sequence[str], target: str) -> str:
    """What stands before `truth`, `prediction` and `p_<class>` in this target's columns."""
    return "" if target == targets[0] else f"{target}."


@dataclass(frozen=True, eq=False)
class Run:
    path: Path
    record: RunRecord
    data: Path
    """The data folder in which to look for the run's cache."""

    @classmethod
    def load(cls, path: Path, data: Path | None = None) -> "Run":
        try:
            stored = json.loads((path / _CONFIG).read_bytes())
            files.check_version(stored["format_version"], path)
            intact = stored.pop("checksum") == files.digest(stored)
        except (*_ABSENT, KeyError, TypeError, UnicodeError, json.JSONDecodeError):
            intact = False
        if not intact:
            raise _damaged(path / _CONFIG)
        try:
            record = msgspec.convert(stored, RunRecord, strict=False)
        except msgspec.ValidationError as error:
            raise AadcacheError(f"{path / _CONFIG} cannot be read: {error}.") from error
        return cls(path, record, data or path.parent.parent)

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def task(self) -> Task:
        return self.record.task

    @property
    def settings(self) -> Settings:
        return self.record.settings

    @property
    def cache(self) -> CacheReference:
        return self.record.cache

    @property
    def split(self) -> SplitRecord:
        return self.record.split

    @property
    def settings_in_use(self) -> dict[str, Value]:
        """The value of each setting that the method uses: the shared ones, then its own."""
        shared = {name: getattr(self.settings, name) for name in SHARED if name in self.record.uses}
        return shared | self.record.option_defaults | self.settings.options

    def describe(self) -> dict[str, Any]:
        """What identifies the run, flat. A setting that its method does not use is None."""
        in_use = self.settings_in_use
        described = {
            "id": self.id,
            "cache": self.cache.name,
            "target": self.task.targets[0],
            "attrs": list(self.task.attrs),
            "method": self.settings.method,
            **{name.strip("_"): in_use.get(name) for name in SHARED},
            "seed": self.settings.seed if "seed" in self.record.uses else None,
            "layer": self.task.layer,
            "standardize": self.task.standardize,
            "validation": self.task.validation,
            "split_seed": self.task.split_seed,
            "split_unit": self.split.unit,
            "n_train": self.split.n_train,
            "untrained_backbone": self.cache.recipe.untrained,
        }
        if self.settings.source:
            described["source"] = self.settings.source[:8]
        for name in self.record.option_defaults:
            described[f"set.{name}"] = in_use[name]
        return described

    def predictions(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """The stored predictions, with probabilities as floats and everything else as text."""
        scores = [
            f"{column_prefix(self.task.targets, target)}p_{name}"
            for target in self.task.targets
            for name in self.record.categories[target]
        ]
        table = pd.read_csv(
            io.BytesIO(self._read(_PREDICTIONS)), dtype=object, na_filter=False, usecols=columns
        )
        for name in set(scores) & set(table):
            table[name] = table[name].astype(float)
        return table

    def tensors(self) -> dict[str, np.ndarray]:
        from safetensors.numpy import load

        return load(self._read(_MODEL))

    def probe(self) -> ProbeRecord | None:
        """The probes' results, if there are any. They are read once, so they outlast the folder."""
        return self._probe

    def save_probe(self, results: ProbeRecord) -> None:
        with (
            _locked(self.path.parent) as scratch,
            files.replacing(self.path / _PROBE, scratch=scratch) as temporary,
        ):
            temporary.write_text(encode_probe(results))
        vars(self).pop("_probe", None)

    def verify(self, *, model: bool = True) -> None:
        """Refuse a run with a missing or damaged file. A report can do without the model."""
        self._read(_PREDICTIONS)
        self.probe()
        if model:
            self._read(_MODEL)

    @cached_property
    def _probe(self) -> ProbeRecord | None:
        path = self.path / _PROBE
        try:
            results = decode_probe(path.read_bytes())
        except FileNotFoundError:
            return None
        if results is None:
            raise AadcacheError(f"{path} is damaged. Delete that file, and probe the run again.")
        return results

    def _read(self, name: str) -> bytes:
        path = self.path / name
        try:
            content = path.read_bytes()
        except _ABSENT:
            raise _damaged(path) from None
        if hashlib.sha256(content).hexdigest() != self.record.files[name]:
            raise _damaged(path)
        return content


def is_whole(path: Path) -> bool:
    """Whether the run in this folder can stand in for training it again."""
    try:
        Run.load(path).verify()
    except files.NewerFormat:  # not damage, and not ours to overwrite
        raise
    except AadcacheError:
        return False
    return True


def save_run(
    data: Path, record: RunRecord, tensors: Mapping[str, np.ndarray], predictions: bytes
) -> None:
    from safetensors.numpy import save

    contents = {_MODEL: save(dict(tensors)), _PREDICTIONS: predictions}
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    config = {"format_version": files.FORMAT_VERSION, **record.to_json(), "files": hashes}
    contents[_CONFIG] = json.dumps({**config, "checksum": files.digest(config)}, indent=1).encode()
    path = data / "runs" / record.id
    with _locked(path.parent) as scratch:
        for name, content in contents.items():
            (scratch / name).touch(0o600)
            (scratch / name).write_bytes(content)
            files.sync(scratch / name)
        if path.exists():
            path.rename(path.with_name(_ASIDE + path.name))
        scratch.rename(path)
        files.sync(path.parent)


def remove_run(data: Path, id_: str) -> None:
    with _locked(data / "runs") as scratch, suppress(FileNotFoundError):  # removed meanwhile
        (data / "runs" / id_).rename(scratch / id_)


def foreign_files(path: Path) -> list[Path]:
    """What someone else put into a run's folder. Hidden files, such as .DS_Store, do not count."""
    return sorted(entry for entry in path.glob("[!.]*") if entry.name not in _OWN_FILES)


def run_folders(data: Path, prefix: str = "") -> dict[str, Path]:
    """Every run's folder by id, whole or damaged. Anything else in `runs` is not ours."""
    folder = data / "runs"
    names = sorted(entry.name for entry in os.scandir(folder)) if folder.is_dir() else []
    found = {}
    for name in names:  # a folder that was set aside sorts first, and so yields to its successor
        id_ = name.removeprefix(_ASIDE)
        if id_.startswith(prefix) and _ID.fullmatch(id_) and _may_be_run(folder / name):
            found[id_] = folder / name
    return found


def _may_be_run(path: Path) -> bool:
    try:
        return any((path / name).exists() for name in _OWN_FILES)
    except PermissionError:  # reading it will say so
        return True


def find_folder(data: Path, name: str | Path) -> Path:
    """The run with this unique prefix of an id, or in this folder."""
    if (Path(name) / _CONFIG).is_file():
        return Path(name)
    found = list(run_folders(data, str(name)).values()) if name else []
    if len(found) > 1:
        raise AadcacheError(f"'{name}' starts several runs: {listing(p.name for p in found)}.")
    if not found:
        raise AadcacheError(f"There is no run '{name}' in {data / 'runs'}. See `aadcache runs`.")
    return found[0]


@contextmanager
def _locked(folder: Path) -> Iterator[Path]:
    """Every change to the runs happens under this lock, so what lies about is a dead writer's."""
    from filelock import FileLock

    with FileLock(files.private_folder(folder) / ".lock", mode=0o600):
        _tidy(folder)
        try:
            yield files.private_folder(folder / _SCRATCH)
        finally:
            _tidy(folder)


def _tidy(folder: Path) -> None:
    shutil.rmtree(folder / _SCRATCH, ignore_errors=True)
    for old in folder.glob(f"{_ASIDE}*"):
        path = folder / old.name.removeprefix(_ASIDE)
        if not _ID.fullmatch(path.name):
            continue
        if path.exists():
            for foreign in foreign_files(old):
                foreign.rename(path / foreign.name)
            shutil.rmtree(old)
        else:
            old.rename(path)


def _damaged(path: Path) -> AadcacheError:
    if not path.parent.exists():
        return AadcacheError(f"The run {path.parent.name} has been removed.")
    return AadcacheError(
        f"{path} is missing or damaged. Fit it again, "
        f"or drop it with `aadcache remove {path.parent.name}`."
    )
