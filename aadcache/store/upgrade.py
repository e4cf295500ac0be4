"""The versions of the stored formats, and what the files of earlier releases need.

A field that was added later has a default that means "as before", and so needs nothing here.
"""

from pathlib import Path
from typing import Any

from aadcache.errors import AadcacheError
from aadcache.store.files import digest

CACHE_FORMAT = 1
RUN_FORMAT = 3

FIRST_SETTINGS = {"method", "lambda_", "lr", "epochs", "batch_size", "sampling", "seed"}
"""Every run's id holds these, even at their defaults. Changing the set would change the ids."""


class NewerFormat(AadcacheError):
    """A later release wrote this cache or run."""


def check_version(version: int, newest: int, path: Path) -> None:
    if version > newest:
        raise NewerFormat(
            f"{path} has format {version}, and this aadcache reads up to {newest}. "
            "Upgrade aadcache."
        )


def upgraded_config(stored: dict[str, Any]) -> dict[str, Any]:
    """A run's `config.json` in today's terms. Earlier formats say some things only in words."""
    choice = stored.get("choice", "")
    if stored["format_version"] < 2:
        stored = stored | {"guesses_group": "by the guessed group" in choice}
    # Format 3 began without this field, so the format's number does not tell whether it is there.
    return {"told_the_group": "told each row's true group" in choice} | stored


def upgraded_probe(stored: dict[str, Any]) -> dict[str, Any]:
    """A `probe.json` of the first release has no checksum, so only its shape can be checked."""
    return stored if "checksum" in stored else stored | {"checksum": digest(stored)}
