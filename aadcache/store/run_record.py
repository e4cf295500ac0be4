"""What a run's `config.json` holds, as typed objects."""

from dataclasses import MISSING, Field, asdict, fields
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

from aadcache.protocol.fates import Count
from aadcache.protocol.options import Value
from aadcache.protocol.settings import Settings, Task
from aadcache.store import files
from aadcache.store.recipe_record import Origin, RecipeRecord

OwnMethodKind = Literal["estimator", "module", "network"]

# The fields of the first release, which every id holds. These sets never change.
_FIRST_TASK_FIELDS = {
    *("layer", "targets", "attrs", "protocol", "keep", "cuts"),
    *("split_seed", "validation", "standardize"),
}
_FIRST_SETTINGS = {"method", "lambda_", "lr", "epochs", "batch_size", "sampling", "seed"}


class CacheReference(msgspec.Struct, frozen=True, kw_only=True):
    """The cache as it was when the run was trained. It may have changed or gone since."""

    name: str
    digest: str
    dataset: str
    width: int
    recipe: RecipeRecord
    origin: Origin


class SplitRecord(msgspec.Struct, frozen=True, kw_only=True):
    unit: Literal["subject", "image"]
    given: bool
    """Whether the split came with the data."""
    digest: str
    test_digest: str
    n_train: int
    n_val: int
    n_test: int
    train_cells: dict[str, int]
    """The training rows of each cell that has any, for the first target."""
    train_without_attribute: int
    left_out: dict[str, int]
    """How many rows were left out, by reason."""
    overlap: dict[str, int]
    """How many `images` and `subjects` a given split has on more than one side."""


class SkipCount(msgspec.Struct, frozen=True, kw_only=True):
    """How many of one group's images are in the cache, and how many extraction skipped."""

    column: str
    group: str
    rows: int
    skipped: int


class RangeLimits(msgspec.Struct, frozen=True, kw_only=True):
    """How far an input may lie from the training rows. The defaults limit only its distance."""

    max_distance: float = 4.0
    min_direction: float | None = None
    min_length: float = 0.0
    max_length: float | None = None


class RangeRecord(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    limits: RangeLimits
    mean: list[float] | None = None
    scale: list[float] | None = None
    """Only for a model on raw features. A standardising model holds its mean and scale itself."""


class OwnMethodRecord(msgspec.Struct, frozen=True, kw_only=True):
    """What is known of a user's own method without its code. None of this is ever run."""

    kind: OwnMethodKind
    """A `network` is a module that extends one of ours, so what its head reads is known."""
    reference: str | None
    """As `--method` takes it, without folders. None for a class or instance from Python."""


class DecisionRecord(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How one target's logits become probabilities and a class. The defaults change nothing."""

    slope: float = 1.0
    intercepts: list[float] = []
    """The probabilities are the softmax of `slope * logits + intercepts`."""
    offsets: list[float] = []
    """The class is the highest of that sum plus these. Without them, it is the method's own."""
    guess_offsets: list[list[float]] = []
    """(group, class) further offsets, which count by the model's guess of the group."""
    calibration: str = ""
    rule: str = ""
    """These two say in sentences how the numbers were found."""

    @property
    def explanation(self) -> str:
        return f"{self.calibration} {self.rule}".strip()


class RunRecord(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Enough to report on a run, and to predict with it, after its cache has gone."""

    id: str
    settings: Settings
    uses: tuple[str, ...]
    """The shared settings that the method uses, and `seed` if its result depends on that."""
    option_defaults: dict[str, Value] = {}
    """The method's own options. `settings.options` holds the ones that were changed."""
    revision: int
    """The method's."""
    own_method: OwnMethodRecord | None = None
    task: Task
    cache: CacheReference
    reported: tuple[str, ...]
    """The task's attributes, then the protocol's other ones."""
    categories: dict[str, list[str]]
    """The classes of each target and the groups of each reported attribute, in order."""
    split: SplitRecord
    skipped: list[SkipCount]
    fates: dict[str, list[Count]] = {}
    """For each target, what became of the cache's rows. Runs before format 3 have none."""
    training_range: RangeRecord | None = None
    curves: dict[str, list[float]] = {}
    """Each loss's mean, by epoch."""
    choice: str = ""
    """What the method chose by itself, in sentences."""
    converged: bool = True
    """False if the loss was still falling when training ended."""
    decisions: list[DecisionRecord] = []
    """One for each target. A run of format 1 has none, and is not calibrated."""
    guesses_group: bool = False
    """Whether the model guesses the group from the features, and decides by that guess."""
    device: str
    aadcache: str
    created: str
    files: dict[str, str] = {}
    """The SHA-256 of each of the run's other files, by name."""

    def to_json(self) -> dict[str, Any]:
        stored = msgspec.json.decode(msgspec.json.encode(self))
        stored["settings"] = _fields_in_id(self.settings)
        stored["task"] = _fields_in_id(self.task)
        stored["cache"]["recipe"] = self.cache.recipe.to_json()
        return stored


def now() -> str:
    """The time, as `created` holds it."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


def run_id(cache: str, cache_digest: str, task: Task, settings: Settings, revision: int) -> str:
    """A hash of all that decides a run's result. `revision` is the method's."""
    parts = [cache, cache_digest, _fields_in_id(task), _fields_in_id(settings), revision]
    return files.digest(parts)[:12]


def training_id(record: RunRecord) -> str:
    """The run's id at its method's own rule, which all its operating points have in common."""
    cache, settings = record.cache, record.settings.for_training()
    return run_id(cache.name, cache.digest, record.task, settings, record.revision)


def _fields_in_id(record: Task | Settings) -> dict[str, Any]:
    """A field that was added later counts only where it differs from its default.

    Its default must mean "as before the field existed". Adding it then changes no earlier id.
    """
    values = asdict(record)
    return {
        field.name: values[field.name]
        for field in fields(record)
        if field.name in _FIRST_TASK_FIELDS | _FIRST_SETTINGS
        or values[field.name] != _default(field)
    }


def _default(field: Field) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()
