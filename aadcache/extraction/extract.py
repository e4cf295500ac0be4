"""The loop of stage one: from a manifest to a cache, computing only what is not known yet."""

import functools
from collections.abc import Generator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from aadcache.datasets import dataset
from aadcache.devices import TORCH_VERSION, resolve_devices
from aadcache.errors import AadcacheError
from aadcache.extraction.computed import ComputedFeatures
from aadcache.extraction.distributed import compute_on_workers
from aadcache.extraction.encoder import shard_size
from aadcache.extraction.known_faces import stored_detections
from aadcache.extraction.label_tables import file_hashes, label_tables
from aadcache.extraction.recipe import Recipe, WorkerRecipe
from aadcache.extraction.replacement import check_nothing_dropped, check_same_features
from aadcache.images.loader import Detection, Item, current_keys, items_of
from aadcache.images.unusable import NO_FACE
from aadcache.progress import log, progress
from aadcache.store import cache_writer
from aadcache.store.cache import Cache
from aadcache.store.files import digest, file_sha256, private_folder
from aadcache.store.recipe_record import Origin, RecipeRecord
from aadcache.store.shards import Shard, save_shard
from aadcache.workers import chunks, prefetch

_FILES_PER_HASHING_TASK = 256
_MAX_HASHING_THREADS = 4


@dataclass(frozen=True, kw_only=True)
class Extraction:
    manifest: pd.DataFrame
    root: Path
    dataset: str
    recipe: Recipe
    data: Path
    path: Path
    replace: bool
    devices: Sequence[str]
    cores: int
    scheduler: str | None

    def run(self) -> None:
        """Write the cache, unless it is up to date."""
        with cache_writer.claim(self.path) as work:
            old = cache_writer.existing(self.path, self.replace)
            with old or nullcontext():
                self._finding_faces_like(old)._update(old, work)

    def _finding_faces_like(self, old: Cache | None) -> "Extraction":
        """A cache that was made without the quick pass goes on without it, so that none mixes."""
        if old is None or old.recipe.quick_pass or not self.recipe.quick_pass:
            return self
        like_old = replace(self, recipe=replace(self.recipe, quick_pass=False))
        if self.replace and like_old._record != old.recipe:
            return self  # no row will be kept
        return like_old

    @cached_property
    def _record(self) -> RecipeRecord:
        return self.recipe.record()

    @cached_property
    def _rows(self) -> pd.DataFrame:
        """The manifest's rows that the data set's reader did not rule out."""
        return self.manifest[self.manifest["_reason"] == ""]

    @cached_property
    def _items(self) -> list[Item]:
        return items_of(self._rows, self.root, self.recipe.align)

    @property
    def _widths(self) -> dict[str, int]:
        return {layer: self.recipe.backbone.widths[layer] for layer in self.recipe.layers}

    @property
    def _shard_size(self) -> int:
        return shard_size(self.devices[0], self.recipe.backbone)

    def _update(self, old: Cache | None, work: Path) -> None:
        protected = None if self.replace else old
        if protected:
            check_same_features(protected, self.dataset, self._record)
        reusable = old if old and old.recipe == self._record else None
        shard_folder = private_folder(work / digest(self._record.to_json())[:16])
        computed = ComputedFeatures(reusable, shard_folder)
        detections = stored_detections(self.data, self._record)

        uses_workers = bool(self.scheduler) or len(self.devices) > 1
        # With nothing to reuse, the keys stay empty, and the decoders hash the files as they read.
        keys = [""] * len(self._items)
        if computed or old or detections or uses_workers:
            keys = self._hash_files()
        if protected:
            rows = self._rows.assign(sha256=file_hashes(keys))
            check_nothing_dropped(protected, rows[rows["sha256"] != ""])
        self._retry_skipped(keys, computed)
        if old and self._is_up_to_date(old, computed, keys):
            log.info("Nothing has changed.")
            return

        reused = sum(key in computed for key in keys)
        if reused:
            log.info(f"Reusing {reused:,} images; {len(keys) - reused:,} to compute.")
        items = self._with_stored_detections(keys, computed, detections)
        if uses_workers:
            self._compute_on_workers(self._batches(items, keys, computed), computed)
        self._write(items, keys, computed, work, protected)

    def _hash_files(self) -> list[str]:
        tasks = chunks(self._items, _FILES_PER_HASHING_TASK)
        keys = []
        for found in prefetch(current_keys, tasks, min(self.cores, _MAX_HASHING_THREADS)):
            keys += found
        return keys

    def _retry_skipped(self, keys: list[str], computed: ComputedFeatures) -> None:
        """Forget the skip of any image that loads now, with more memory or a newer decoder.

        The same detector would miss the same faces again, so those images are not tried.
        """
        skipped = []
        for item, key in zip(self._items, keys, strict=True):
            if key in computed and computed.reason(key) not in ("", NO_FACE):
                skipped.append(item)
        for batch in prefetch(self.recipe.loader(), chunks(skipped, self._shard_size), self.cores):
            for key, reason in zip(batch.keys, batch.reasons, strict=True):
                if not reason:
                    computed.forget_skip(key)

    def _with_stored_detections(
        self, keys: list[str], computed: ComputedFeatures, detections: dict[str, Detection]
    ) -> list[Item]:
        """When faces are detected, an image's key is its SHA-256 alone."""
        items = list(self._items)
        rows = [row for row, key in enumerate(keys) if key in detections and key not in computed]
        for row in rows:
            items[row] = items[row]._replace(detection=detections[keys[row]])
        if rows:
            log.info(f"Reusing the face detector's results for {len(rows):,} images.")
        return items

    def _batches(
        self, items: list[Item], keys: list[str], computed: ComputedFeatures
    ) -> list[list[Item]]:
        """The images still to compute in each stretch of the manifest. A batch may be empty.

        The stretches are fixed, so a resumed job has the same batches as an uninterrupted one,
        and its features round in the same way.
        """
        batches = []
        for rows in chunks(range(len(keys)), self._shard_size):
            batches.append([items[row] for row in rows if keys[row] not in computed])
        return batches

    def _compute_on_workers(self, batches: list[list[Item]], computed: ComputedFeatures) -> None:
        compute_on_workers(
            WorkerRecipe.of(self.recipe, self._record),
            [batch for batch in batches if batch],
            computed.shard_folder,
            devices=self.devices,
            cores=self.cores,
            scheduler=self.scheduler,
        )
        computed.index_shards()

    def _compute_here(
        self, batches: list[list[Item]], shard_folder: Path
    ) -> Generator[Shard, None, None]:
        """A shard for each batch that is not empty. Nothing starts until one is asked for."""
        encoder = self.recipe.encoder(resolve_devices(self.devices[0])[0])
        save = functools.partial(save_shard, shard_folder)
        filled = [batch for batch in batches if batch]
        yield from encoder.stream(filled, self.recipe.loader(), self.cores, save)

    def _write(
        self,
        items: list[Item],
        keys: list[str],
        computed: ComputedFeatures,
        work: Path,
        protected: Cache | None,
    ) -> None:
        """Compute what is still missing, and write it with the reused rows in manifest order."""
        batches = self._batches(items, keys, computed)
        final_keys, reasons, landmarks = [], [], []
        with (
            closing(self._compute_here(batches, computed.shard_folder)) as new_shards,
            progress(sum(map(len, batches)), "images") as advance,
            cache_writer.writing(self.path, work, self._widths) as writer,
        ):
            for batch, wanted in zip(batches, chunks(keys, self._shard_size), strict=True):
                fresh = next(new_shards) if batch else None
                shard = computed.merge(wanted, fresh, self._widths)
                usable = _usable_rows(shard)
                writer.append({layer: values[usable] for layer, values in shard.features.items()})
                landmarks.append(shard.landmarks[usable])
                final_keys += shard.keys
                reasons += shard.reasons
                advance(len(batch))

            labels, skipped = label_tables(self.manifest, final_keys, reasons)
            if labels.empty:
                raise self._no_usable_image(skipped)
            if protected:
                check_nothing_dropped(protected, labels)
            writer.finish(
                labels,
                skipped=skipped,
                landmarks=np.concatenate(landmarks),
                dataset=self.dataset,
                recipe=self._record,
                origin=self._origin(),
            )

    def _is_up_to_date(self, old: Cache, computed: ComputedFeatures, keys: list[str]) -> bool:
        if not computed.old_is_intact or any(key not in computed for key in keys):
            return False
        labels, skipped = label_tables(self.manifest, keys, [computed.reason(key) for key in keys])
        return (
            old.dataset == self.dataset
            and old.origin.root == _absolute(self.root)
            and old.origin.weights == _absolute(self.recipe.backbone.weights)
            and old.origin.detector == _absolute(self.recipe.detector)
            and labels.to_dict("list") == old.labels.to_dict("list")
            and skipped.to_dict("list") == old.skipped.to_dict("list")
        )

    def _origin(self) -> Origin:
        """Where `predict` and `--faces` will look for the files that went into the cache."""
        backbone = self.recipe.backbone
        return Origin(
            root=_absolute(self.root),
            weights=_absolute(backbone.weights),
            weights_sha256=file_sha256(backbone.weights) if backbone.weights else None,
            detector=_absolute(self.recipe.detector),
            torch=TORCH_VERSION if backbone.is_users_module else None,
        )

    def _no_usable_image(self, skipped: pd.DataFrame) -> AadcacheError:
        commonest = skipped["_reason"].value_counts().head(3)
        counts = "; ".join(f"{count:,}: {reason}" for reason, count in commonest.items())
        details = f" ({counts})" if counts else ""
        return AadcacheError(
            f"There is no usable image in {self.root}{details}. "
            f"Expected there: {dataset(self.dataset).expected}."
        )


def _usable_rows(shard: Shard) -> np.ndarray | slice:
    if any(shard.reasons):
        return np.array(shard.reasons) == ""
    return slice(None)  # unlike a mask, a slice does not copy the features


def _absolute(path: Path | None) -> str | None:
    return str(path.absolute()) if path else None
