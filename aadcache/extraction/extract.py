"""From a manifest (a table with a row for each image) to a cache, computing only what is new.

1. Give each image its *key*: the SHA-256 of its file, and any landmarks from the label table.
2. Look the keys up in the old cache, and in the *shards* (saved batches) of an interrupted attempt.
3. Compute the other images, here or on workers, and save each batch as a shard.
4. Write the reused and the new rows in manifest order.

An image's *reason* says why it is skipped, and is "" if it is usable.
"""

import dataclasses
import functools
from collections.abc import Generator, Sequence
from contextlib import closing, nullcontext
from pathlib import Path

import numpy as np
import pandas as pd

from aadcache.datasets import dataset
from aadcache.devices import TORCH_VERSION
from aadcache.errors import AadcacheError
from aadcache.extraction.encoder import NOT_FINITE, shard_size
from aadcache.extraction.recipe import Recipe, Task, Worker
from aadcache.extraction.reuse import Computed, stored_faces
from aadcache.images.decode import NO_FACE
from aadcache.images.loader import Item, KnownFaces, current_keys, items_of
from aadcache.progress import log, progress
from aadcache.store import cache_writer
from aadcache.store.cache import Cache
from aadcache.store.cache_writer import check_nothing_dropped, check_same_features
from aadcache.store.files import digest, file_sha256, private_folder
from aadcache.store.records import Origin
from aadcache.store.shards import Shard, save_shard
from aadcache.workers import chunks, prefetch, spread

_FILES_PER_HASHING_TASK = 256
_MAX_HASHING_THREADS = 4
_BATCHES_PER_WORKER_TASK = 8
_SHA256_LENGTH = 64  # every image key starts with one


@dataclasses.dataclass(kw_only=True)
class Extraction:
    manifest: pd.DataFrame
    image_root: Path  # where the manifest's paths start
    dataset: str
    subject_column: str | None = None  # the user's name for `subject`
    recipe: Recipe  # how the features are made
    data_folder: Path  # its caches may already know where the faces are
    cache_path: Path  # the file to write
    may_replace: bool  # whether an old cache may lose rows, or get features of another recipe
    devices: Sequence[str]
    cores: int
    scheduler: str | None  # the address of a Dask cluster

    def run(self) -> None:
        """Write the cache, unless it is up to date."""
        with cache_writer.claim(self.cache_path) as work:
            old = cache_writer.existing(self.cache_path, self.may_replace)
            with old or nullcontext():
                self._keep_old_face_search(old)
                self._update(old, work)

    def _keep_old_face_search(self, old: Cache | None) -> None:
        """Leave out the face detector's shortcut, the quick pass, if the old cache did.

        It places faces a little differently, so new rows would not match the old ones.
        """
        if old and self.recipe.quick_pass and not old.recipe.quick_pass:
            like_old = dataclasses.replace(self.recipe, quick_pass=False)
            starts_afresh = self.may_replace and like_old.record != old.recipe
            if not starts_afresh:
                self.recipe = like_old

    def _update(self, old: Cache | None, work: Path) -> None:
        """`old` is the cache as it is now, if any, and `work` a folder for unfinished work."""
        record = self.recipe.record
        if old and not self.may_replace:
            check_same_features(old, self.dataset, record)
        shard_folder = private_folder(work / digest(record.to_json())[:16])
        computed = Computed(old if old and old.recipe == record else None, shard_folder)

        rows = self.manifest[self.manifest["_reason"] == ""]
        items = items_of(rows, self.image_root, self.recipe.align)
        uses_workers = bool(self.scheduler) or len(self.devices) > 1
        # With nothing to reuse, the keys stay empty, and the decoders hash the files as they read.
        keys = [""] * len(items)
        if not computed.is_empty or old or uses_workers:
            keys = self._hash(items)
        if old and not self.may_replace:
            rows = rows.assign(sha256=[key[:_SHA256_LENGTH] for key in keys])
            check_nothing_dropped(old, rows[rows["sha256"] != ""])
        self._retry_skipped(items, keys, computed)
        if old and self._is_up_to_date(old, keys, computed):
            log.info("Nothing has changed.")
            return

        if reused := sum(key in computed for key in keys):
            log.info(f"Reusing {reused:,} images; {len(keys) - reused:,} to compute.")
        if uses_workers:
            self._compute_on_workers(items, keys, computed)
            computed.add_shards()
        self._write(items, keys, computed, work, old)

    @property
    def _shard_size(self) -> int:
        return shard_size(self.devices[0], self.recipe.backbone)

    def _known_faces(self) -> KnownFaces:
        return stored_faces(self.data_folder, self.recipe.record)

    def _hash(self, items: list[Item]) -> list[str]:
        tasks = chunks(items, _FILES_PER_HASHING_TASK)
        by_task = prefetch(current_keys, tasks, min(self.cores, _MAX_HASHING_THREADS))
        return [key for keys in by_task for key in keys]

    def _retry_skipped(self, items: list[Item], keys: list[str], computed: Computed) -> None:
        """Forget the skip of any image that loads now, with more memory or a newer decoder.

        The same detector and backbone would fail again, so what they refused is not tried.
        """
        skipped = [
            item
            for item, key in zip(items, keys, strict=True)
            if computed.reason(key) not in ("", NO_FACE, NOT_FINITE)
        ]
        for batch in prefetch(self.recipe.loader(), chunks(skipped, self._shard_size), self.cores):
            for key, reason in zip(batch.keys, batch.reasons, strict=True):
                if not reason and computed.reason(key):
                    computed.forget_skip(key)

    def _is_up_to_date(self, old: Cache, keys: list[str], computed: Computed) -> bool:
        if not computed.old_is_intact or any(key not in computed for key in keys):
            return False
        labels, skipped = self._tables(keys, [computed.reason(key) for key in keys])
        return (
            old.dataset == self.dataset
            and old.origin.root == _absolute(self.image_root)
            and old.origin.weights == _absolute(self.recipe.backbone.weights)
            and old.origin.detector == _absolute(self.recipe.detector)
            and labels.to_dict("list") == old.labels.to_dict("list")
            and skipped.to_dict("list") == old.skipped.to_dict("list")
        )

    def _batches(self, items: list[Item], keys: list[str], computed: Computed) -> list[list[Item]]:
        """The images still to compute in each stretch of the manifest. A batch may be empty.

        The stretches are fixed, so a resumed job has the same batches as an uninterrupted one,
        and its features round in the same way.
        """
        stretches = chunks(range(len(keys)), self._shard_size)
        return [[items[row] for row in rows if keys[row] not in computed] for rows in stretches]

    def _compute_on_workers(self, items: list[Item], keys: list[str], computed: Computed) -> None:
        cores = 1 if self.scheduler else max(self.cores // len(self.devices), 1)
        worker = Worker.of(self.recipe, computed.shard_folder, cores)
        batches = [batch for batch in self._batches(items, keys, computed) if batch]
        known = self._known_faces()
        key_of = dict(zip(items, keys, strict=True))  # with a detector, a key is the SHA-256 alone
        tasks = []
        for share in chunks(batches, _BATCHES_PER_WORKER_TASK):
            wanted = (key_of[item] for batch in share for item in batch)
            tasks.append(Task(share, {key: known[key] for key in wanted if key in known}))
        with progress(sum(map(len, batches)), "images") as advance:
            for count in spread(worker.compute, tasks, self.devices, self.scheduler):
                advance(count)

    def _compute_here(
        self, batches: list[list[Item]], shard_folder: Path
    ) -> Generator[Shard, None, None]:
        """A shard for each batch that is not empty. Nothing starts until one is asked for."""
        encoder = self.recipe.encoder(self.devices[0])
        save = functools.partial(save_shard, shard_folder)
        filled = [batch for batch in batches if batch]
        loader = dataclasses.replace(self.recipe.loader(), known_faces=self._known_faces())
        yield from encoder.stream(filled, loader, self.cores, save)

    def _write(
        self,
        items: list[Item],
        keys: list[str],
        computed: Computed,
        work: Path,
        old: Cache | None,
    ) -> None:
        """Compute what is still missing, and write it with the reused rows in manifest order."""
        widths = {layer: self.recipe.backbone.widths[layer] for layer in self.recipe.layers}
        batches = self._batches(items, keys, computed)
        final_keys, reasons, landmarks = [], [], []
        with (
            closing(self._compute_here(batches, computed.shard_folder)) as new_shards,
            progress(sum(map(len, batches)), "images") as advance,
            cache_writer.writing(self.cache_path, work, widths) as writer,
        ):
            for batch, wanted in zip(batches, chunks(keys, self._shard_size), strict=True):
                shard = computed.merge(wanted, next(new_shards) if batch else None, widths)
                # Unlike a mask, a slice does not copy the features.
                usable = np.array(shard.reasons) == "" if any(shard.reasons) else slice(None)
                writer.append({layer: values[usable] for layer, values in shard.features.items()})
                landmarks.append(shard.landmarks[usable])
                final_keys += shard.keys
                reasons += shard.reasons
                advance(len(batch))

            labels, skipped = self._tables(final_keys, reasons)
            if labels.empty:
                raise self._no_usable_image(skipped)
            if old and not self.may_replace:  # again, since an image may have failed to load
                check_nothing_dropped(old, labels)
            writer.finish(
                labels,
                skipped=skipped,
                landmarks=np.concatenate(landmarks),
                dataset=self.dataset,
                recipe=self.recipe.record,
                origin=self._origin(),
            )

    def _tables(self, keys: list[str], reasons: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The rows that have features, and the skipped ones.

        `keys` and `reasons` cover the manifest's rows that had no `_reason` to begin with.
        """
        rows = self.manifest.drop(columns="sha256", errors="ignore").astype(object)
        rows.insert(1, "sha256", pd.Series("", rows.index, dtype=object))
        attempted = rows["_reason"] == ""
        rows.loc[attempted, "sha256"] = [key[:_SHA256_LENGTH] for key in keys]
        rows.loc[attempted, "_reason"] = reasons
        usable = rows["_reason"] == ""
        return rows[usable].drop(columns="_reason"), rows[~usable]

    def _origin(self) -> Origin:
        """Where `predict` and `--faces` will look for the files that went into the cache."""
        backbone = self.recipe.backbone
        return Origin(
            root=_absolute(self.image_root),
            weights=_absolute(backbone.weights),
            weights_sha256=file_sha256(backbone.weights) if backbone.weights else None,
            detector=_absolute(self.recipe.detector),
            subject_column=self.subject_column,
            torch=TORCH_VERSION if backbone.is_users_module else None,
        )

    def _no_usable_image(self, skipped: pd.DataFrame) -> AadcacheError:
        commonest = skipped["_reason"].value_counts().head(3)
        counts = "; ".join(f"{count:,}: {reason}" for reason, count in commonest.items())
        details = f" ({counts})" if counts else ""
        return AadcacheError(
            f"There is no usable image in {self.image_root}{details}. "
            f"Expected there: {dataset(self.dataset).expected}."
        )


def _absolute(path: Path | None) -> str | None:
    return str(path.absolute()) if path else None
