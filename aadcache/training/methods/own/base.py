"""What the two kinds of a user's own method share."""

import secrets
from functools import cached_property
from typing import Any

from aadcache.errors import AadcacheError
from aadcache.store.run_record import OwnMethodKind, OwnMethodRecord
from aadcache.training.method import Method
from aadcache.training.methods import METHODS
from aadcache.training.methods.own.loading import Reference


class OwnMethod(Method):
    """`given` is the user's class or instance, and `reference` what named it, if anything did."""

    revision = 1

    def __init__(self, given: Any, reference: Reference | None) -> None:
        self.given = given
        self.reference = reference
        # Nothing can tell whether a user's code, and all that it reads, is as it was before.
        # So each fit makes a version of its own, which is trained anew and pooled with no other.
        self.source = secrets.token_hex(8)
        self._files = reference.digest() if reference else ""
        name = self.given_class.__name__
        self.name = f"own-{name}" if name.casefold() in METHODS else name

    def record_as(self, kind: OwnMethodKind) -> OwnMethodRecord:
        return OwnMethodRecord(kind=kind, reference=str(self.reference) if self.reference else None)

    def prepare_imports(self) -> None:
        """For the imports that the method makes only while it runs."""
        if self.reference:
            self.reference.prepare_imports()

    @property
    def is_class(self) -> bool:
        return isinstance(self.given, type)

    @property
    def given_class(self) -> type:
        return self.given if self.is_class else type(self.given)

    @cached_property
    def given(self) -> Any:
        """On a worker, a method from a file is loaded from that file again."""
        assert self.reference is not None
        if self.reference.digest() != self._files:
            raise AadcacheError(f"{self.reference} has changed during the sweep. Start it again.")
        return self.reference.load()

    def __getstate__(self) -> dict[str, Any]:
        is_in_a_file = self.reference is not None
        return {name: v for name, v in vars(self).items() if name != "given" or not is_in_a_file}
