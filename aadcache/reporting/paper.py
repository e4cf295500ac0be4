"""The paper's published figures, and how a run departs from the paper."""

from collections import defaultdict
from dataclasses import dataclass, field
from operator import attrgetter

from aadcache.analysis.comparison import Comparison
from aadcache.datasets import dataset
from aadcache.errors import listing
from aadcache.protocol.settings import Settings, plain
from aadcache.reporting import wording
from aadcache.store.runs import Run

CITATION = (
    "Majumdar, Singh and Vatsa, Attention Aware Debiasing for Unbiased Model Prediction, 2021"
)
METHODS = ("traditional", "mtl", "db", "mam", "aad")
ABLATION = ("mam", "aad")
"""The methods of Figure 8."""


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """The published figures for one data set and attribute."""

    table: int
    accuracy: dict[str, dict[str, float]]
    """Table 2 or 3, by method and heading. What we could not read from the paper is left out."""
    recall: dict[tuple[str, str], dict[str, float]] = field(default_factory=dict)
    """Table 4: each class's recall, by method and group."""


_EXPERIMENTS = {
    ("morph", "ethnicity"): Experiment(
        table=2,
        accuracy={
            "traditional": {"White": 92.51, "Black": 94.20, "overall": 93.36, "DoB": 0.84},
            "mtl": {"White": 92.37, "Black": 94.63, "overall": 93.50, "DoB": 1.13},
            "db": {"White": 93.50, "Black": 92.09, "overall": 92.80, "DoB": 0.70},
            "aad": {"White": 96.04, "Black": 94.77, "overall": 95.40, "DoB": 0.63},
        },
    ),
    ("morph", "age"): Experiment(
        table=2,
        accuracy={
            "traditional": {"young": 91.66, "old": 95.05, "overall": 93.36, "DoB": 1.69},
            "mtl": {"young": 91.38, "old": 95.62, "overall": 93.50, "DoB": 2.12},
            "db": {"young": 91.81, "old": 94.49, "overall": 93.15, "DoB": 1.34},
        },
    ),
    ("utkface", "ethnicity"): Experiment(
        table=3,
        accuracy={
            "traditional": {"White": 81.50, "Asian": 87.00, "overall": 84.25, "DoB": 2.75},
            "mtl": {"White": 81.37, "Asian": 87.50, "overall": 84.43, "DoB": 3.06},
            "db": {"White": 81.88, "Asian": 83.88, "overall": 82.88, "DoB": 1.00},
            "aad": {"White": 85.37, "Asian": 88.12, "overall": 86.75, "DoB": 1.37},
        },
        recall={
            ("traditional", "White"): {"male": 77.75, "female": 85.25},
            ("traditional", "Asian"): {"male": 91.00, "female": 83.00},
            ("aad", "White"): {"male": 83.50, "female": 87.25},
            ("aad", "Asian"): {"male": 91.25, "female": 85.00},
        },
    ),
    ("utkface", "age"): Experiment(
        table=3,
        accuracy={
            "traditional": {"young": 82.37, "old": 86.12, "overall": 84.25, "DoB": 1.87},
            "mtl": {"young": 82.25, "old": 86.62, "overall": 84.43, "DoB": 2.18},
            "db": {"young": 83.25, "old": 79.75, "overall": 81.50, "DoB": 1.75},
            "mam": {"DoB": 3.81},
            # The two groups' figures follow from Table 4.
            "aad": {"young": 84.12, "old": 87.50, "overall": 85.81, "DoB": 1.69},
        },
        recall={
            ("traditional", "young"): {"male": 84.75, "female": 80.00},
            ("traditional", "old"): {"male": 84.00, "female": 88.25},
            ("aad", "young"): {"male": 84.50, "female": 83.75},
            ("aad", "old"): {"male": 82.50, "female": 92.50},
        },
    ),
}


def experiment(comparison: Comparison) -> Experiment | None:
    """The published figures, if this comparison repeats one of the paper's four experiments."""
    if not comparison.is_of_stored_rows or comparison.target != "gender":
        return None
    task, name = comparison.run.task, comparison.run.cache.dataset
    published = _EXPERIMENTS.get((name, comparison.main.name))
    if published is None or task.protocol != "paper" or task.recodes:
        return None
    protocol = dataset(name).protocol
    has_the_papers_groups = task.keep == protocol.paper_keep and task.cuts == protocol.cuts
    # An entry's condition is its --skew and its --labelled. The paper has neither.
    has_every_row = any(entry.condition == (None, None) for entry in comparison.entries)
    return published if has_the_papers_groups and has_every_row else None


def methods_in(comparison: Comparison) -> list[str]:
    """The paper's methods that were fitted here, in the paper's order."""
    fitted = {entry.method for entry in comparison.entries}
    return [method for method in METHODS if method in fitted]


def deviations(comparison: Comparison) -> list[str]:
    """A sentence for each way in which these runs differ from the paper's."""
    sentences = []
    recipe = comparison.run.cache.recipe
    if recipe.backbone != "lightcnn29" or recipe.variant != "v1" or recipe.untrained:
        sentences.append(
            f"Features: {wording.backbone(recipe, comparison.run.cache.origin)}. "
            "The paper uses LightCNN-29 trained on "
            "MS-Celeb-1M (v1, on our reading), so its accuracies are not comparable with these."
        )
    sentences.append(
        f"The paper's split is not published. Ours has {len(comparison.rows):,} test rows "
        "and counts copies of an image once; our figures are means over seeds."
    )
    labels_by_change = defaultdict(list)
    for entry in comparison.best_settings:
        for change in _changes(entry.run):
            labels_by_change[change].append(entry.label)
    for change, labels in labels_by_change.items():
        models = (
            "all models" if len(labels) == len(comparison.best_settings) else listing(labels, 30)
        )
        sentences.append(f"{change}: {models}.")
    return sentences


def _changes(run: Run) -> list[str]:
    task, settings = run.task, run.settings
    if settings.method not in METHODS:
        return ["Not a method of the paper"]

    changes = []
    if task.standardize:
        changes.append("Standardised features, where the paper has raw ones")
    if task.layer == "conv":
        changes.append("The 8,192-wide conv layer, where the paper has 256 values")
    if task.validation > 0:
        changes.append("Validation rows taken from the training rows")
    if len(task.targets) > 1:
        changes.append("Further targets trained alongside")
    papers_lambda = dataset(run.cache.dataset).protocol.lambda_ if settings.method == "aad" else 1
    if settings.lambda_ != papers_lambda:
        changes.append(f"λ = {plain(settings.lambda_)}, where the paper has {plain(papers_lambda)}")
    schedule = attrgetter("lr", "epochs", "batch_size")
    if schedule(settings) != schedule(Settings()):
        changes.append("Another learning rate, batch size or number of epochs")
    if settings.method == "db":
        changes.append("Our approximation of Diversity Blocks")
    return changes
