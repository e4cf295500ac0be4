"""Saving a run, and reading it back with every file checked against its checksum."""

import hashlib
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError
from aadcache.protocol.options import Value
from aadcache.protocol.settings import SHARED, Settings, Task
from aadcache.store import files
from aadcache.store.probe_record import ProbeRecord, decode_probe, encode_probe
from aadcache.store.run_folders import CONFIG, MODEL, PREDICTIONS, PROBE, write_folder
from aadcache.store.run_record import CacheReference, RunRecord, SplitRecord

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
            files.check_version(stored["format_version"], files.RUN_FORMAT, path)
            expected = stored.pop("checksum")
            intact = files.digest(stored) == expected
        except (*_ABSENT, KeyError, TypeError, UnicodeError, json.JSONDecodeError):
            intact = False
        if not intact:
            raise _damaged(path / CONFIG)
        try:
            record = msgspec.convert(stored, RunRecord, strict=False)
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
            temporary.write_bytes(encode_probe(results).encode())
        vars(self).pop("_probe", None)  # forget the cached property

    def verify(self, *, model: bool = True) -> None:
        """Refuse a run with a missing or damaged file. A report can do without the model."""
        for name in self.record.files if model else [PREDICTIONS]:
            self.read(name)
        self.probe()

    @cached_property
    def _probe(self) -> ProbeRecord | None:
        path = self.path / PROBE
        try:
            results = decode_probe(path.read_bytes())
        except FileNotFoundError:
            return None
        if results is None:
            raise AadcacheError(f"{path} is damaged. Delete that file, and probe the run again.")
        return results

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


def is_whole(path: Path) -> bool:
    """Whether the run in this folder is undamaged, and so need not be trained again."""
    try:
        Run.load(path).verify()
    except files.NewerFormat:  # not damage, and not ours to overwrite
        raise
    except AadcacheError:
        return False
    return True


def save_run(run: Run) -> None:
    """Store a run under its id, in its data folder."""
    contents = {name: run.read(name) for name in run.file_names}
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    config = {"format_version": files.RUN_FORMAT, **run.record.to_json(), "files": hashes}
    text = json.dumps({**config, "checksum": files.digest(config)}, indent=1)
    write_folder(run.data / "runs" / run.id, {**contents, CONFIG: text.encode()})


def _damaged(path: Path) -> AadcacheError:
    if not path.parent.exists():
        return AadcacheError(f"The run {path.parent.name} has been removed.")
    return AadcacheError(
        f"{path} is missing or damaged. Fit it again, "
        f"or drop it with `aadcache remove {path.parent.name}`."
    )
