"""The loop of stage one: from a manifest to a cache, computing only what is not known yet."""

import functools
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from aadcache.datasets import dataset
from aadcache.devices import TORCH_VERSION, resolve_devices
from aadcache.errors import AadcacheError
from aadcache.extraction.encoder import part_size
from aadcache.extraction.finished import Finished
from aadcache.extraction.recipe import Recipe, WorkerRecipe
from aadcache.extraction.replacement import check_nothing_dropped, check_same_features
from aadcache.images.loader import Item, current_keys, items_of
from aadcache.progress import log, progress
from aadcache.store import cache_writer
from aadcache.store.cache import Cache
from aadcache.store.files import digest, file_sha256, private_folder
from aadcache.store.shards import save_shard
from aadcache.workers import prefetch, spread

_PARTS_PER_TASK = 8


@dataclass(frozen=True, kw_only=True)
class Extraction:
    manifest: pd.DataFrame
    root: Path
    dataset: str
    recipe: Recipe
    path: Path
    replace: bool
    devices: Sequence[str]
    cores: int
    scheduler: str | None

    def run(self) -> int:
        """Write the cache, unless it is up to date. Returns how many images were computed."""
        record = self.recipe.record()
        with cache_writer.claim(self.path) as work, ExitStack() as stack:
            if old := cache_writer.existing(self.path, self.replace):
                stack.enter_context(old)
                if not self.replace:
                    check_same_features(old, self.dataset, record)
            shards = private_folder(work / digest(record)[:16])
            finished = Finished(old if old and old.recipe == record else None, shards)

            listed = self.manifest[self.manifest["_reason"] == ""]
            items = items_of(listed, self.root, self.recipe.align)
            remote = bool(self.scheduler) or len(self.devices) > 1
            # With nothing to reuse, the decoders hash the files as they read them.
            keys = self._hash(items) if finished or old or remote else [""] * len(items)
            if old and not self.replace:
                check_nothing_dropped(
                    old, listed.assign(sha256=_hashes(keys))[np.array(keys) != ""]
                )
            if old and self._up_to_date(old, finished, keys):
                log.info("Nothing has changed.")
                return 0
            computed = sum(key not in finished for key in keys)
            if computed < len(keys):
                log.info(f"Reusing {len(keys) - computed:,} images; {computed:,} to compute.")
            if remote:
                self._fill_shards(items, keys, finished, shards)
                finished.scan_shards()
            self._write(items, keys, finished, shards, None if self.replace else old)
            return computed

    def _hash(self, items: Sequence[Item]) -> list[str]:
        lots = [items[start : start + 256] for start in range(0, len(items), 256)]
        return [key for keys in prefetch(current_keys, lots, min(self.cores, 4)) for key in keys]

    def _parts(
        self, items: Sequence[Item], keys: list[str], finished: Finished
    ) -> list[list[Item]]:
        """What is left to compute of each stretch of the manifest.

        Fixed stretches give a resumed job the batches of an uninterrupted one, and so its bits.
        """
        size = part_size(self.devices[0], self.recipe.backbone)
        return [
            [
                items[row]
                for row in range(start, min(start + size, len(keys)))
                if keys[row] not in finished
            ]
            for start in range(0, len(keys), size)
        ]

    def _fill_shards(
        self, items: Sequence[Item], keys: list[str], finished: Finished, shards: Path
    ) -> None:
        parts = list(filter(None, self._parts(items, keys, finished)))
        tasks = [parts[i : i + _PARTS_PER_TASK] for i in range(0, len(parts), _PARTS_PER_TASK)]
        cores = 1 if self.scheduler else max(self.cores // len(self.devices), 1)
        work = functools.partial(
            _compute_shards, self.recipe.for_workers(), shards.absolute(), cores
        )
        with progress(sum(map(len, parts)), "images") as advance:
            for count in spread(work, tasks, self.devices, self.scheduler):
                advance(count)

    def _write(
        self,
        items: Sequence[Item],
        keys: list[str],
        finished: Finished,
        shards: Path,
        protected: Cache | None,
    ) -> None:
        widths = {layer: self.recipe.backbone.widths[layer] for layer in self.recipe.layers}
        parts, size = (
            self._parts(items, keys, finished),
            part_size(self.devices[0], self.recipe.backbone),
        )
        final_keys, reasons, landmarks = [], [], []
        with ExitStack() as stack:
            if any(parts):
                encoder = self.recipe.encoder(resolve_devices(self.devices[0])[0])
                keep = functools.partial(save_shard, shards)
                stream = encoder.stream(
                    list(filter(None, parts)), self.recipe.loader(), self.cores, keep
                )
                fresh = stack.enter_context(closing(stream))
            advance = stack.enter_context(progress(sum(map(len, parts)), "images"))
            writer = stack.enter_context(cache_writer.writing(self.path, shards.parent, widths))
            for index, part in enumerate(parts):
                wanted = keys[index * size : (index + 1) * size]
                shard = finished.merge(wanted, next(fresh) if part else None, widths)
                usable = np.array(shard.reasons) == "" if any(shard.reasons) else slice(None)
                writer.append({layer: shard.arrays[layer][usable] for layer in widths})
                landmarks.append(shard.arrays["landmarks"][usable])
                final_keys += shard.keys
                reasons += shard.reasons
                advance(len(part))
            labels, skipped = self._tables(final_keys, reasons)
            if labels.empty:
                raise AadcacheError(self._nothing_usable(skipped))
            if protected:
                check_nothing_dropped(protected, labels)
            writer.finish(
                labels,
                skipped=skipped,
                landmarks=np.concatenate(landmarks),
                dataset=self.dataset,
                recipe=self.recipe.record(),
                origin=self._origin(),
            )

    def _tables(self, keys: list[str], reasons: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
        rows = self.manifest.drop(columns="sha256", errors="ignore").astype(object)
        rows.insert(1, "sha256", pd.Series("", rows.index, dtype=object))
        listed = rows["_reason"] == ""
        rows.loc[listed, "sha256"], rows.loc[listed, "_reason"] = _hashes(keys), reasons
        usable = rows["_reason"] == ""
        return rows[usable].drop(columns="_reason"), rows[~usable]

    def _up_to_date(self, old: Cache, finished: Finished, keys: list[str]) -> bool:
        if not (finished.old_is_intact and all(key in finished for key in keys)):
            return False
        labels, skipped = self._tables(keys, [finished.reason(key) for key in keys])
        return (
            old.dataset == self.dataset
            and all(old.record["origin"][key] == path for key, path in self._paths().items())
            and labels.to_dict("list") == old.labels.to_dict("list")
            and skipped.to_dict("list") == old.skipped.to_dict("list")
        )

    def _paths(self) -> dict[str, str | None]:
        """Where `predict` and `--faces` will look for the files that went into the cache."""
        paths = {
            "root": self.root,
            "weights": self.recipe.backbone.weights,
            "detector": self.recipe.detector,
        }
        return {key: str(path.absolute()) if path else None for key, path in paths.items()}

    def _origin(self) -> dict[str, Any]:
        backbone = self.recipe.backbone
        origin = self._paths()
        origin["weights_sha256"] = file_sha256(backbone.weights) if backbone.weights else None
        if backbone.is_users_module:  # a module's `computation` holds for one version of PyTorch
            origin["torch"] = TORCH_VERSION
        return origin

    def _nothing_usable(self, skipped: pd.DataFrame) -> str:
        counts = "; ".join(
            f"{n:,}: {why}" for why, n in skipped["_reason"].value_counts()[:3].items()
        )
        return (
            f"There is no usable image in {self.root}{f' ({counts})' if counts else ''}. "
            f"Expected there: {dataset(self.dataset).expected}."
        )


def _hashes(keys: list[str]) -> list[str]:
    return [key[:64] for key in keys]


def _compute_shards(
    recipe: WorkerRecipe, shards: Path, cores: int, parts: list[list[Item]], device: str
) -> int:
    """A worker's task. Its results reach the client through the shared folder alone."""
    if not shards.is_dir():
        raise AadcacheError(f"A worker cannot see {shards}. The data folder must be shared.")
    encoder, loader = recipe.build(resolve_devices(device)[0])
    keep = functools.partial(save_shard, shards)
    return sum(len(shard.keys) for shard in encoder.stream(parts, loader, cores, keep))
