"""What a cell's text means: a number, a missing value, or one spelling of a label."""

import re
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError, listing

NO_VALUE = frozenset(
    {"", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "null", "\\n"}
    | {"#n/a", "#na", "#null!", "#num!", "#ref!", "#value!", "#div/0!"}
)
"""How R, pandas, databases and spreadsheets write a missing value, in lower case."""
NO_NUMBER = NO_VALUE | {"none", "?", ".", "-", "--"}
"""Where a number belongs, these are missing too."""

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_WHOLE_FLOAT = re.compile(r"-?\d+\.0+|-?\d\.\d+e[-+]\d\d")  # as `%f` and numpy.savetxt write them
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.000")
_EXTENSION = re.compile(r".\.(jpe?g?|jfif|png|bmp|webp|avif|hei[cf]|tiff?|gif|p[bgpn]m)$", re.I)


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def is_file_name(text: str) -> bool:
    """Whether a cell names a picture."""
    return bool(_EXTENSION.search(text))


def plain_number(text: str) -> str:
    """`1` for `1.000000` and `1.000000000000000000e+00`. Any other text stays."""
    if _WHOLE_FLOAT.fullmatch(text) and float(text).is_integer() and abs(float(text)) < 2**63:
        return str(int(Decimal(text)))
    return text


def without_float_suffix(identifiers: pd.Series) -> pd.Series:
    """Undo pandas' writing of whole numbers as `7.0`, which one blank cell in a column causes.

    A table joined from two files may have both `7.0` and `7`. Beside `7.1`, `7.0` is a name.
    """
    present = (text for text in identifiers if text.casefold() not in NO_VALUE)
    if all(re.fullmatch(r"-?\d+(\.0)?", text) for text in present):
        return identifiers.str.removesuffix(".0")
    return identifiers


def label_key(text: str) -> str:
    """What all spellings of one label share. Single letters keep their case: `a` is not `A`."""
    if len(text) > 1:
        text = text.removesuffix(".")  # the test rows of UCI's Adult table have `>50K.`
    if len(text) < 2:
        return text
    text = unicodedata.normalize("NFKC", text)  # full-width letters, as Asian keyboards type them
    return plain_number(text).casefold()


def numbers(values: pd.Series) -> np.ndarray:
    """A text column as floats, with NaN where it is missing. Decimal commas are understood."""
    codes, found = pd.factorize(values)
    texts = ["" if text.casefold() in NO_NUMBER else text for text in found.tolist()]
    filled = [text for text in texts if text]
    if bad := [text for text in filled if not _NUMBER.fullmatch(text)]:
        raise AadcacheError(f"Column '{values.name}' must hold numbers, but has {listing(bad, 3)}.")
    commas = [text for text in filled if "," in text]
    if commas and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text) for text in commas):
        raise AadcacheError(
            f"Column '{values.name}' has {commas[0]}, which may be a decimal or thousands. "
            "Save it with a decimal point and no thousands separator."
        )
    return np.array([float(text.replace(",", ".") or "nan") for text in texts])[codes]


def is_numeric(values: pd.Series) -> bool:
    """Whether every cell is a number or missing."""
    texts = values.unique().tolist()
    return all(text.casefold() in NO_NUMBER or _NUMBER.fullmatch(text) for text in texts)


def one_spelling(values: pd.Series, *, lower: bool = False) -> pd.Series:
    """Give each label its commonest spelling. The names of files stay as they are.

    With `lower`, `Male` and `Female` are always written in lower case.
    """
    chosen: dict[str, str] = {}
    changes = {}
    counts = values.value_counts().to_dict()
    # The commonest spelling comes first. Of equally common ones, lower case does.
    for text in sorted(counts, key=lambda text: (-counts[text], text.swapcase())):
        if is_file_name(text):
            continue
        tidy = _tidied(text)
        key = tidy if _MAYBE_THOUSANDS.fullmatch(tidy) else label_key(tidy)
        if key in ("true", "false") or (lower and key in ("male", "female")):
            tidy = key
        spelling = chosen.setdefault(key, tidy)
        if spelling != text:
            changes[text] = spelling
    if not changes:
        return values
    return values.map(lambda text: changes.get(text, text))


def _tidied(text: str) -> str:
    """With single spaces, one encoding for accents, and no `.0` after a whole number."""
    words = unicodedata.normalize("NFC", text).replace("\0", " ").split()
    tidy = re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", " ".join(words))
    return tidy if _MAYBE_THOUSANDS.fullmatch(tidy) else plain_number(tidy)
