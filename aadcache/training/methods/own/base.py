"""What the two kinds of a user's own method share."""

from functools import cached_property
from typing import Any

from aadcache.errors import AadcacheError
from aadcache.training.method import Method
from aadcache.training.methods import METHODS
from aadcache.training.methods.own.fingerprint import fingerprint
from aadcache.training.methods.own.loading import (
    load_reference,
    with_absolute_path,
    without_folders,
)


class OwnMethod(Method):
    """`given` is the user's class or instance, and `reference` the text that named it, if any."""

    revision = 1

    def __init__(self, given: Any, reference: str | None) -> None:
        self.given = given
        self._reference = reference and with_absolute_path(reference)
        self.reference = reference and without_folders(reference)
        self.source = fingerprint(given)
        name = self.given_class.__name__
        self.name = f"own-{name}" if name.casefold() in METHODS else name

    @property
    def is_class(self) -> bool:
        return isinstance(self.given, type)

    @property
    def given_class(self) -> type:
        return self.given if self.is_class else type(self.given)

    @cached_property
    def given(self) -> Any:
        """On a worker, a method from a file is loaded from that file again."""
        assert self._reference is not None
        given = load_reference(self._reference)
        if fingerprint(given) != self.source:
            raise AadcacheError(f"{self.reference} has changed during the sweep. Start it again.")
        return given

    def __getstate__(self) -> dict[str, Any]:
        is_in_a_file = self._reference is not None
        return {name: v for name, v in vars(self).items() if name != "given" or not is_in_a_file}
