"""The paper's Figure 7: misclassified faces, for pages made with `--faces` only."""

import base64
import io
from pathlib import Path

from aadcache.errors import AadcacheError
from aadcache.extraction.decode import Unusable, decode
from aadcache.extraction.loader import Item
from aadcache.reporting.comparison import Comparison
from aadcache.store.runs import column_prefix

_SHOWN = 16
_SIDE = 112


def misclassified(comparison: Comparison) -> list[tuple[str, str]]:
    """The surest mistakes of the lead model's first seed, taken from the cells in turn."""
    run = comparison.lead.runs[0]
    if (root := run.config["cache"]["origin"]["root"]) is None:
        raise AadcacheError("--faces needs images, and this cache was imported. Choose --cache.")
    prefix, attrs = column_prefix(run.task.targets, comparison.target), list(run.task.attrs)
    truth, said = f"{prefix}truth", f"{prefix}prediction"
    rows = run.predictions()
    rows = rows[(rows["split"] == "test") & (rows[truth] != rows[said])]
    sureness = rows[[f"{prefix}p_{name}" for name in comparison.main.classes]].max(axis=1)
    rows = rows.loc[sureness.sort_values(ascending=False, kind="stable").index]
    turns = rows.groupby([*attrs, truth]).cumcount().sort_values(kind="stable")
    images = []
    for _, row in rows.loc[turns.index[:_SHOWN]].iterrows():
        try:
            image = decode(Item(str(Path(root) / row["file"])).read(), "RGB")
        except Unusable as reason:
            raise AadcacheError(f"--faces needs {Path(root) / row['file']}: {reason}.") from None
        image.thumbnail((_SIDE, _SIDE))
        image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
        uri = "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
        images.append((uri, f"{', '.join(row[attrs])}; labelled {row[truth]}, said {row[said]}"))
    return images
