"""Photos, for pages made with `--faces` only. The misclassified ones are the paper's Figure 7."""

import base64
import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from aadcache.analysis.comparison import Comparison
from aadcache.errors import AadcacheError
from aadcache.images.decode import Unusable, decode, failure_skips_image
from aadcache.images.loader import Item
from aadcache.progress import log
from aadcache.reporting import wording
from aadcache.store.cache import Cache, open_unchanged
from aadcache.store.runs import Run, column_prefix

_MOST_PHOTOS = 16
_THUMBNAIL_PIXELS = 112


@dataclass(frozen=True)
class Photos:
    """The folder of a cache's photos, and the SHA-256 that each file had at extraction."""

    root: Path
    hashes: dict[str, str]

    @classmethod
    def of(cls, run: Run) -> Self:
        stored = run.cache
        if stored.origin.root is None:
            raise _imported(stored.name)
        with open_unchanged(run.data, stored.name, stored.digest) as cache:
            return cls.of_cache(cache)

    @classmethod
    def of_cache(cls, cache: Cache) -> Self:
        if cache.origin.root is None:
            raise _imported(cache.name)
        root = Path(cache.origin.root)
        if not root.is_dir():
            raise AadcacheError(
                f"The folder {root} is gone. If it moved, extract again with --root."
            )
        return cls(root, dict(zip(cache.labels["file"], cache.labels["sha256"], strict=True)))

    def images(self, files: Sequence[str], texts: Sequence[str]) -> list[tuple[str, str]]:
        """Only photos with the very bytes that the model saw. Any other may be of someone else."""
        images = []
        for file, text in zip(files, texts, strict=True):
            path = self.root / file
            try:
                with failure_skips_image():
                    images.append((_thumbnail(path, self.hashes[file]), text))
            except Unusable as reason:
                log.warning(f"{path} is not shown: {reason}.")
        return images


def _imported(cache: str) -> AadcacheError:
    return AadcacheError(f"The cache '{cache}' was imported, so it has no images.")


def first_photos(runs: Sequence[Run]) -> Photos:
    """The photos of the first run that has any. If none has, `--faces` is refused."""
    problems = []
    for run in runs:
        try:
            return Photos.of(run)
        except AadcacheError as problem:
            problems.append(problem)
    raise AadcacheError(f"--faces cannot be shown. {problems[0]}")


def misclassified(comparison: Comparison) -> list[tuple[str, str]]:
    """The surest mistakes of the selected model's first seed, taken from the cells in turn."""
    run = comparison.run
    try:
        photos, rows = Photos.of(run), run.predictions()
    except AadcacheError as problem:
        log.warning(f"No faces are shown for {wording.title(comparison)}. {problem}")
        return []
    prefix, attrs = column_prefix(run.task.targets, comparison.target), list(run.task.attrs)
    truth, predicted = f"{prefix}truth", f"{prefix}prediction"
    rows = rows[(rows["split"] == "test") & (rows[truth] != rows[predicted])]
    confidence = rows[[f"{prefix}p_{name}" for name in comparison.main.classes]].max(axis=1)
    rows = rows.loc[confidence.sort_values(ascending=False, kind="stable").index]
    # Take each cell's surest mistake first, then each cell's second surest, and so on.
    rank_in_cell = rows.groupby([*attrs, truth]).cumcount()
    rows = rows.loc[rank_in_cell.sort_values(kind="stable").index[:_MOST_PHOTOS]]

    texts = []
    for _, row in rows.iterrows():
        group = ", ".join(row[attrs]) or "no group"
        texts.append(f"{group}; labelled {row[truth]}, predicted {row[predicted]}")
    return photos.images(rows["file"].tolist(), texts)


def _thumbnail(path: Path, sha256: str) -> str:
    """The photo as a small data URI."""
    content = Item(str(path)).read()
    if hashlib.sha256(content).hexdigest() != sha256:
        raise Unusable("it has changed since extraction")
    image = decode(content, "RGB")
    image.thumbnail((_THUMBNAIL_PIXELS, _THUMBNAIL_PIXELS))
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
