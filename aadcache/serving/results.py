"""The table that `predict` returns: the values of its `reason` column, and the warnings."""

import pandas as pd

from aadcache.progress import log

FAR = "far from the training data"
UNDEFINED = "the probabilities are NaN"


def mostly_far(table: pd.DataFrame) -> bool:
    """Whether most of the inputs that reached the model are unlike all that it trained on."""
    far = table["reason"].isin([FAR, UNDEFINED]).sum()
    return bool(far > (table["reason"] == "").sum())


def warn_of_reasons(table: pd.DataFrame, advice: str) -> None:
    """`advice` says what to check if most inputs are far from the training data."""
    if missing := table["prediction"].isna().sum():
        log.warning(f"{missing:,} of {len(table):,} inputs have no prediction; see `reason`.")
    if far := (table["reason"] == FAR).sum():
        message = (
            f"{far:,} of {len(table):,} inputs are {FAR}, so their predictions cannot be trusted; "
            "see `reason`."
        )
        if mostly_far(table):
            message += f" {advice}"
        log.warning(message)
