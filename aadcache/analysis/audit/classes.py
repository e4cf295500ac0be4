"""The truth and every model's predictions, in one set of classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from aadcache.analysis.audit import spelling
from aadcache.analysis.audit.request import Request
from aadcache.errors import AadcacheError, listing
from aadcache.protocol import coding, groups


@dataclass(frozen=True, kw_only=True)
class Predictions:
    """One column's values, with "" where there is none."""

    name: str
    written: pd.Series
    """As the table has them, which is how --map names them."""
    classes: pd.Series
    """In the truth's words, where it has one for them."""

    def only(self, rows: np.ndarray) -> "Predictions":
        return Predictions(name=self.name, written=self.written[rows], classes=self.classes[rows])


def read_truth(table: pd.DataFrame, request: Request) -> pd.Series:
    """The true classes as a category, with NaN where they are missing."""
    values = table[request.truth]
    missing = coding.is_missing(values)
    # `None` is a class if a model predicts it too, or if there would be no two classes without it.
    predicted = [text for name in request.predictions for text in table[name].unique()]
    unconfirmed = missing | coding.is_missing(values, classes=predicted)
    if values[~unconfirmed].nunique() >= 2:
        missing = unconfirmed

    classes = groups.grouped(values.where(~missing, ""), request.cuts.get(request.truth))
    return pd.Series(classes, index=table.index, name=request.truth)


def read_predictions(
    table: pd.DataFrame, truth: pd.Series, request: Request, renames: Mapping[str, str]
) -> list[Predictions]:
    """The predictions for the rows of `table` that `truth` covers."""
    classes = truth.cat.categories.tolist()
    # A class such as `none` is still a class where --keep has left out its rows.
    labels = table[request.truth].drop_duplicates()
    labels = labels[~coding.is_missing(labels)]
    result = []
    for name in request.predictions:
        written = table.loc[truth.index, name]
        distinct = written.drop_duplicates()
        meanings = dict.fromkeys(distinct[coding.is_missing(distinct, classes=labels)], "")
        meanings |= spelling.find(distinct, classes)
        meanings |= renames
        values = spelling.respell(written, meanings)
        if request.truth in request.cuts:
            values = _cut_like_the_truth(values, request, classes)
        result.append(Predictions(name=name, written=written, classes=values))
    return result


def _cut_like_the_truth(values: pd.Series, request: Request, bands: Sequence[str]) -> pd.Series:
    """Put predicted numbers into the truth's bands. Those that --map gave a band stay in it."""
    edges = request.cuts[request.truth]
    uncut = ~values.isin([*bands, ""])
    numbers = set(values[uncut].unique())
    # 0 and 1 are codes for the bands, unless the first edge lies between them.
    are_codes = numbers <= {"0", "1"} and not 0 < edges[0] <= 1
    if numbers and (are_codes or not groups.can_cut(values[uncut])):
        example = spelling.map_flags({min(numbers): bands[0]})
        raise AadcacheError(
            f"'{values.name}' has {listing(sorted(numbers), 5)}, but '{request.truth}' is cut into "
            f"{listing(bands)}. Say which band each value means, as in {example}."
        )
    cut = pd.Series(groups.grouped(values.where(uncut, ""), edges), index=values.index)
    return values.where(~uncut, cut.astype(object))
