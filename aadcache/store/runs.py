"""A run's folder: added or removed in a single step, and read against its checksums."""

import hashlib
import io
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError, listing
from aadcache.protocol.settings import SHARED, Settings, Task, Value
from aadcache.store import files, upgrade
from aadcache.store.records import CacheReference, ProbeRecord, RunRecord, SplitRecord

CONFIG = "config.json"
MODEL = "model.safetensors"
PREDICTIONS = "predictions.csv"
SCORES = "scores.safetensors"
TRAINED_ON = "trained_on.safetensors"
PROBE = "probe.json"

_OWN_FILES = (CONFIG, MODEL, PREDICTIONS, SCORES, TRAINED_ON, PROBE)
_ID = re.compile(r"[0-9a-f]{12}")
_BACKUP_PREFIX = ".old-"  # a run has this prefix while `--force` replaces it
_SCRATCH = ".tmp"
_ABSENT = (FileNotFoundError, IsADirectoryError, NotADirectoryError)


def column_prefix(targets: Sequence[str], target: str) -> str:
    """What stands before `truth`, `prediction` and `p_<class>` in this target's columns."""
    return "" if target == targets[0] else f"{target}."


def parse_predictions(content: bytes, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """A stored predictions.csv, with every cell as the text that was written."""
    read = partial(pd.read_csv, io.BytesIO(content), dtype=object, na_filter=False, usecols=columns)
    if b"\0" in content:  # the fast parser would end a cell there
        return read(engine="python")
    return read(lineterminator="\n")  # the first release did not quote a carriage return


@dataclass(frozen=True, eq=False)
class Run:
    path: Path
    record: RunRecord
    data: Path
    """The data folder in which to look for the run's cache."""
    unsaved: Mapping[str, bytes] = field(default_factory=dict, kw_only=True)
    """Files that are only in memory, by name. They take the place of those in `path`."""

    @classmethod
    def load(cls, path: Path, data: Path | None = None) -> "Run":
        try:
            stored = json.loads((path / CONFIG).read_bytes())
            upgrade.check_version(stored["format_version"], upgrade.RUN_FORMAT, path)
            intact = _matches_checksum(stored)
        except (*_ABSENT, KeyError, TypeError, UnicodeError, json.JSONDecodeError):
            intact = False
        if not intact:
            raise _damaged(path / CONFIG)
        try:
            record = msgspec.convert(upgrade.upgraded_config(stored), RunRecord, strict=False)
        except msgspec.ValidationError as error:
            raise AadcacheError(f"{path / CONFIG} cannot be read: {error}.") from error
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
    def file_names(self) -> list[str]:
        """All of its files but the config and the probe."""
        return list({**self.record.files, **self.unsaved})

    @property
    def tested_attrs(self) -> tuple[str, ...]:
        """The task's attributes, or none if words stood in for every label of the test rows."""
        words = self.record.words
        return () if words and not words.tested else self.task.attrs

    @property
    def settings_in_use(self) -> dict[str, Value]:
        """The value of each setting that the method uses: the shared ones, then its own."""
        values = asdict(self.settings)
        shared = {name: values[name] for name in SHARED if name in self.record.uses}
        return shared | self.record.option_defaults | self.settings.options

    def describe(self) -> dict[str, Any]:
        """What identifies the run, as one row of a table. An unused setting is None."""
        in_use = self.settings_in_use
        described = {
            "id": self.id,
            "cache": self.cache.name,
            "target": self.task.targets[0],
            "attrs": list(self.task.attrs),
            "method": self.settings.method,
            **{name.strip("_"): in_use.get(name) for name in SHARED},
            "seed": self.settings.seed if "seed" in self.record.uses else None,
            "operating_point": self.settings.operating_point or None,
            "positive": self.settings.positive or None,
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
        table = parse_predictions(self.read(PREDICTIONS), columns)
        for name in set(scores) & set(table):
            table[name] = table[name].astype(float)
        return table

    def tensors(self) -> dict[str, np.ndarray]:
        from safetensors.numpy import load

        return load(self.read(MODEL))

    def probe(self) -> ProbeRecord | None:
        """The probes' results, if there are any. They are read once, so they outlast the folder."""
        return self._probe

    def save_probe(self, results: ProbeRecord) -> None:
        with files.replacing(self.path / PROBE) as temporary:
            temporary.write_bytes(_with_checksum(msgspec.to_builtins(results)))
        vars(self).pop("_probe", None)  # forget the cached property

    def verify(self, *, model: bool = True) -> None:
        """Refuse a run with a missing or damaged file. A report can do without the model."""
        for name in self.record.files if model else [PREDICTIONS]:
            self.read(name)  # reading checks it
        self.probe()  # and so does this

    def read(self, name: str) -> bytes:
        """One of its files, checked against its checksum."""
        if name in self.unsaved:
            return self.unsaved[name]
        path = self.path / name
        try:
            content = path.read_bytes()
        except _ABSENT:
            raise _damaged(path) from None
        if hashlib.sha256(content).hexdigest() != self.record.files[name]:
            raise _damaged(path)
        return content

    @cached_property
    def _probe(self) -> ProbeRecord | None:
        path = self.path / PROBE
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            return None
        with suppress(ValueError, msgspec.ValidationError):
            stored = upgrade.upgraded_probe(msgspec.convert(json.loads(content), dict))
            if _matches_checksum(stored):
                return msgspec.convert(stored, ProbeRecord)
        raise AadcacheError(f"{path} is damaged. Delete that file, and probe the run again.")


def is_whole(path: Path) -> bool:
    """Whether the run in this folder is undamaged, and so need not be trained again."""
    try:
        Run.load(path).verify()
    except upgrade.NewerFormat:  # not damage, and not ours to overwrite
        raise
    except AadcacheError:
        return False
    return True


def save_run(run: Run) -> None:
    """Store a run under its id, in its data folder."""
    contents = {name: run.read(name) for name in run.file_names}
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    config = {"format_version": upgrade.RUN_FORMAT, **run.record.to_json(), "files": hashes}
    write_folder(run.data / "runs" / run.id, {**contents, CONFIG: _with_checksum(config, indent=1)})


def write_folder(path: Path, contents: Mapping[str, bytes]) -> None:
    """Write a run's files, by name, so that the folder appears whole or not at all."""
    with _changing(path) as scratch:
        new = files.private_folder(scratch / path.name)
        for name, content in contents.items():
            (new / name).touch(0o600)
            (new / name).write_bytes(content)
            files.sync(new / name)
        files.sync(new)
        if path.exists():
            path.rename(_backup_of(path))
        new.rename(path)
        files.sync(path.parent)


def remove_run(data: Path, id_: str) -> None:
    path = data / "runs" / id_
    with _changing(path) as scratch, suppress(FileNotFoundError):  # removed meanwhile
        path.rename(scratch / id_)


def foreign_files(path: Path) -> list[Path]:
    """What someone else put into a run's folder. Hidden files, such as .DS_Store, do not count."""
    return sorted(entry for entry in path.glob("[!.]*") if entry.name not in _OWN_FILES)


def run_folders(data: Path) -> dict[str, Path]:
    """Every run's folder by id, whole or damaged. Anything else in `runs` is not ours."""
    folders = _named_like_runs(data / "runs")
    return {id_: path for id_, path in folders.items() if _may_be_run(path)}


def find_folder(data: Path, name: str | Path) -> Path:
    """The run with this unique prefix of an id, or in this folder."""
    return find_folders(data, [name])[0]


def find_folders(data: Path, names: Iterable[str | Path]) -> list[Path]:
    """As `find_folder` for each name. However many they are, `runs` is listed once."""
    folders = _named_like_runs(data / "runs")
    found = []
    for name in names:
        if (Path(name) / CONFIG).is_file():
            found.append(Path(name))
            continue
        prefix = str(name)
        ids = [prefix] if prefix in folders else [id_ for id_ in folders if id_.startswith(prefix)]
        matches = [folders[id_] for id_ in ids if prefix and _may_be_run(folders[id_])]
        if len(matches) > 1:
            several = listing(path.name for path in matches)
            raise AadcacheError(f"'{name}' starts several runs: {several}.")
        if not matches:
            raise AadcacheError(
                f"There is no run '{name}' in {data / 'runs'}. See `aadcache runs`."
            )
        found.append(matches[0])
    return found


def _named_like_runs(folder: Path) -> dict[str, Path]:
    names = sorted(entry.name for entry in os.scandir(folder)) if folder.is_dir() else []
    found = {}
    for name in names:  # a backup sorts first, so the run that replaced it wins
        id_ = name.removeprefix(_BACKUP_PREFIX)
        if _ID.fullmatch(id_):
            found[id_] = folder / name
    return found


def _may_be_run(path: Path) -> bool:
    try:
        return any((path / name).exists() for name in _OWN_FILES)
    except PermissionError:  # loading the run will report this
        return True


@contextmanager
def _changing(path: Path) -> Iterator[Path]:
    """Take the lock that guards every change to the runs, and yield an empty scratch folder.

    The scratch folder is deleted last. So if it is there already, a writer died, and only then
    need all of `runs` be searched for that writer's backup.
    """
    scratch = path.with_name(_SCRATCH)
    with files.acquire_lock(path.with_name(".lock")):
        if scratch.exists():
            for id_ in _named_like_runs(path.parent):
                _settle_backup(path.with_name(id_))
            shutil.rmtree(scratch, ignore_errors=True)
        _settle_backup(path)
        try:
            yield files.private_folder(scratch)
        finally:
            _settle_backup(path)
            shutil.rmtree(scratch, ignore_errors=True)


def _settle_backup(path: Path) -> None:
    """Delete this run's backup, or restore it if nothing replaced it."""
    backup = _backup_of(path)
    if not backup.exists():
        return
    if not path.exists():
        backup.rename(path)
        return
    for foreign in foreign_files(backup):
        foreign.rename(path / foreign.name)
    shutil.rmtree(backup)


def _backup_of(path: Path) -> Path:
    return path.with_name(_BACKUP_PREFIX + path.name)


def _with_checksum(stored: dict[str, Any], indent: int | None = None) -> bytes:
    return json.dumps({**stored, "checksum": files.digest(stored)}, indent=indent).encode()


def _matches_checksum(stored: dict[str, Any]) -> bool:
    """Take the checksum out of a file's JSON, and compare it with what is left."""
    expected = stored.pop("checksum")
    return files.digest(stored) == expected


def _damaged(path: Path) -> AadcacheError:
    if not path.parent.exists():
        return AadcacheError(f"The run {path.parent.name} has been removed.")
    return AadcacheError(
        f"{path} is missing or damaged. Fit it again, "
        f"or drop it with `aadcache remove {path.parent.name}`."
    )
