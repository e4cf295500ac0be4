"""Steps that the data sets share in decoding their label files."""

from collections.abc import Mapping

import pandas as pd

from aadcache.errors import AadcacheError, listing
from aadcache.tables import column, has_column


def structural_columns(labels: pd.DataFrame, **published: str) -> pd.DataFrame:
    """Those of `file`, `subject` and `split` that the table has.

    `published` gives the data set's own names, as in `file="photo"`. A column with the standard
    name comes first, since that is the name that the --*-column flags give it.
    """
    found = pd.DataFrame(index=labels.index)
    for standard in ("file", "subject", "split"):
        if standard in labels:
            found[standard] = labels[standard]
        elif standard in published and has_column(labels, published[standard]):
            found[standard] = labels[column(labels, published[standard])]
    return found


def decode(table: pd.DataFrame, name: str, words: Mapping[str, str]) -> pd.Series:
    """A coded column in words. Empty stays empty, and an unknown code is refused."""
    values = table[column(table, name)]
    known = {"": ""}
    known |= {word.casefold(): word for word in words.values()}  # already decoded
    known |= {code.casefold(): word for code, word in words.items()}
    decoded = values.map({text: known.get(text.casefold()) for text in values.unique()})
    if decoded.isna().any():
        raise AadcacheError(
            f"Column '{name}' has {listing(values[decoded.isna()].unique(), 5)}, "
            f"but may only hold {listing(words)}."
        )
    return decoded
