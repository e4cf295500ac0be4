"""What caches and runs record about themselves, as typed objects, and the ids taken from that."""

from dataclasses import MISSING, asdict, dataclass, fields
from datetime import UTC, datetime
from typing import Any, Literal, Self, get_args

import msgspec
import numpy as np

from aadcache.protocol.fates import Count
from aadcache.protocol.framing import Alignment
from aadcache.protocol.settings import Settings, Task, Value
from aadcache.store.files import digest
from aadcache.store.upgrade import FIRST_SETTINGS

Precision = Literal["fp32", "tf32", "bf16", "fp16"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)
OwnMethodKind = Literal["estimator", "module", "network"]
ColumnChecksums = list[tuple[str, int]]
"""The name and checksum of each column of a table, in order."""

IMPORTED = "imported"
"""The `backbone` of features that were computed elsewhere."""
ONNX = "onnx"
"""The `backbone` of features from an ONNX file, which is recorded as the weights."""
LOGITS = "logits"
"""The layer that holds the outputs of the network's own classifier."""
DECISIONS = "decisions"
"""For our own exports, a further layer: the logits, with the predicted class as the highest."""
UNKNOWN = 0
"""In `Fingerprints`, the hash of a checksum, file name or subject that a row does not have."""


class RecipeRecord(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that affects a feature. It is part of the cache's digest, and so of run ids."""

    backbone: str
    variant: str = ""
    weights_digest: str = ""
    untrained: bool
    layers: list[str] = []
    preprocessing: dict[str, Any] = {}
    """The arguments of `Preprocessing`, as they were given."""
    align: Alignment = "none"
    detector_sha256: str | None = None
    quick_pass: bool = False
    """Whether the detector tried a thumbnail before its full search, and OpenCV warped faces."""
    precision: Precision = "fp32"
    revision: int = 1
    computation: str | None = None
    """For a user's own module, a digest of the operations that it runs."""
    features: str | None = None
    """For imported features, a digest of their values."""
    classes: list[str] = []
    """The names of the `logits`. A single logit is that of the second class."""

    @property
    def deciding_layer(self) -> str:
        """The layer whose highest value is the class that the network itself predicts."""
        return DECISIONS if DECISIONS in self.layers else LOGITS

    @property
    def is_imported(self) -> bool:
        return self.backbone == IMPORTED

    def to_json(self) -> dict[str, Any]:
        """Keys that were added later are left out at their defaults, so that no digest changes."""
        if self.is_imported:
            return {"backbone": IMPORTED, "untrained": self.untrained, "features": self.features}
        stored = msgspec.to_builtins(self)
        del stored["features"]
        if self.computation is None:
            del stored["computation"]
        for name in ("quick_pass", "classes"):
            if not stored[name]:
                del stored[name]
        return stored


class Origin(msgspec.Struct, frozen=True, kw_only=True):
    """Where a cache's inputs lay. It is outside the digest, so moving them changes no run's id."""

    root: str | None = None
    weights: str | None = None
    weights_sha256: str | None = None
    detector: str | None = None
    subject_column: str | None = None
    """What the user's labels call `subject`."""
    torch: str | None = None
    """For a user's own module, the version of PyTorch under which its operations were recorded."""
    features: str | None = None
    """The file that imported features came from."""
    feature_columns: list[str] | None = None
    checked: bool = False
    """Whether the import looked for codes such as -999, which the first release did not."""

    def to_json(self) -> dict[str, Any]:
        """With only the keys that apply: imported features have no root, weights or detector."""
        stored: dict[str, Any] = {"root": self.root}
        if self.root is None:
            stored["features"] = self.features
        else:
            stored["weights"] = self.weights
            stored["detector"] = self.detector
            stored["weights_sha256"] = self.weights_sha256
        for name in ("subject_column", "torch", "feature_columns", "checked"):
            if value := getattr(self, name):
                stored[name] = value
        return stored


class LayerRecord(msgspec.Struct, frozen=True, kw_only=True):
    width: int
    block_rows: int
    """How many rows share one checksum."""
    checksum: int
    """The checksum of the array that holds the blocks' checksums."""


class CacheRecord(msgspec.Struct, frozen=True, kw_only=True):
    """A cache's `/record`: how it was made, and the checksum of every other array in its file."""

    dataset: str
    recipe: RecipeRecord
    origin: Origin
    rows: int
    layers: dict[str, LayerRecord]
    labels: ColumnChecksums
    skipped: ColumnChecksums
    landmarks: int
    """The checksum of the landmarks."""

    def to_json(self) -> dict[str, Any]:
        stored = msgspec.to_builtins(self)
        stored["recipe"] = self.recipe.to_json()
        stored["origin"] = self.origin.to_json()
        return stored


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
    """How far an input may lie from the training rows. The defaults limit only its distance.

    Distance, direction and length are each about 1 for a usual row: see `training/novelty.py`.
    """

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
    """(group, class) further offsets, each weighted by the model's probability of that group."""
    calibration: str = ""
    rule: str = ""
    """These two say in sentences how the numbers were found."""

    @property
    def explanation(self) -> str:
        return f"{self.calibration} {self.rule}".strip()


class Agreement(msgspec.Struct, frozen=True, kw_only=True):
    """How many training rows have one group as their label, and for how many the words agree."""

    labelled: int
    agreed: int


class WordsRecord(msgspec.Struct, frozen=True, kw_only=True):
    """What came of a task's descriptions. It holds counts, and no row's guess."""

    guessed: dict[str, int]
    """For each group, how many training rows without a label were put in it."""
    agreement: dict[str, Agreement]
    """For each group that has labelled training rows."""
    tested: bool
    """Whether the test rows have true labels, without which no gap can be measured."""


class RunRecord(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A run's `config.json`: enough to report and to predict, after its cache has gone."""

    id: str
    settings: Settings
    uses: tuple[str, ...]
    """The shared settings that the method uses, and `seed` if its result depends on that."""
    option_defaults: dict[str, Value] = {}
    """The method's own options. `settings.options` holds the ones that were changed."""
    revision: int
    """The method's revision, which is raised when its results change."""
    own_method: OwnMethodRecord | None = None
    task: Task
    cache: CacheReference
    reported: tuple[str, ...]
    """The task's attributes, then the others that its data set is usually reported by."""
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
    told_the_group: bool = False
    """Whether a user's estimator takes each row's true group when it predicts."""
    words: WordsRecord | None = None
    """Only for a task with descriptions."""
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


class ProbeAucs(msgspec.Struct, frozen=True, kw_only=True):
    """How well each probe reads one attribute. None where there were too few rows to tell."""

    linear: float | None
    mlp: float | None


class ProbeResult(msgspec.Struct, frozen=True, kw_only=True):
    """What the probes found in one representation of the test rows."""

    auc: dict[str, ProbeAucs]
    """By attribute."""
    tsne: list[list[float]] | None
    """x and y of each plotted row. None where there was too little to plot."""


class ProbeRecord(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A run's `probe.json`."""

    rows: int
    before: ProbeResult
    """On the cached features."""
    after: ProbeResult
    """On what the model's main head reads."""
    labels: dict[str, list[str]]
    """The target and then each attribute, for the plotted rows."""


@dataclass(frozen=True, kw_only=True)
class Fingerprints:
    """Enough to recognise a run's training rows again. It holds no name, label or feature."""

    checksums: np.ndarray
    files: np.ndarray
    subjects: np.ndarray
    """These three have a 64-bit hash for each row."""
    sketches: np.ndarray
    """A few numbers for each row, which are nearly equal where the features are."""
    mean: np.ndarray
    directions: np.ndarray
    """A row's sketch is `(features - mean) @ directions`."""

    def to_bytes(self) -> bytes:
        from safetensors.numpy import save

        return save({name: np.ascontiguousarray(values) for name, values in vars(self).items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        from safetensors.numpy import load

        return cls(**load(content))


def content_digest(stored: dict[str, Any]) -> str:
    """What a run depends on: features, labels and recipe, but not where the images lie.

    It is taken from the JSON as it is stored, so that no change to the classes above can alter it.
    """
    return digest({key: value for key, value in stored.items() if key != "origin"})


def now() -> str:
    """The time, as `created` holds it."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


def run_id(cache: str, cache_digest: str, task: Task, settings: Settings, revision: int) -> str:
    """A hash of all that decides a run's result. `revision` is the method's."""
    parts = [cache, cache_digest, _fields_in_id(task), _fields_in_id(settings), revision]
    return digest(parts)[:12]


def training_id(record: RunRecord) -> str:
    """The id that the run would have with no operating point. Runs of one training share it."""
    cache, settings = record.cache, record.settings.for_training()
    return run_id(cache.name, cache.digest, record.task, settings, record.revision)


def _fields_in_id(record: Task | Settings) -> dict[str, Any]:
    """A field that was added later counts only where it differs from its default.

    Its default must mean "as before the field existed". Adding it then changes no earlier id.
    """
    values = asdict(record)
    for field in fields(record):
        default = field.default if field.default_factory is MISSING else field.default_factory()
        if values[field.name] == default and field.name not in FIRST_SETTINGS:
            del values[field.name]
    return values
