"""The paper's published figures, and how a run departs from the paper."""

from collections.abc import Sequence

from aadcache.analysis.comparison import Comparison
from aadcache.datasets import dataset
from aadcache.errors import listing
from aadcache.protocol.settings import Settings, plain
from aadcache.reporting import provenance
from aadcache.store.runs import Run

CITATION = (
    "Majumdar, Singh and Vatsa, Attention Aware Debiasing for Unbiased Model Prediction, 2021"
)
METHODS = ("traditional", "mtl", "db", "mam", "aad")

_NONE = (None, None, None, None)
# Tables 2 and 3: the two groups, overall, DoB. None is what we could not read from the paper.
_GROUPS = {
    ("morph", "ethnicity"): ("White", "Black"),
    ("morph", "age"): ("young", "old"),
    ("utkface", "ethnicity"): ("White", "Asian"),
    ("utkface", "age"): ("young", "old"),
}
_ACCURACY: dict[tuple[str, str], dict[str, tuple[float | None, ...]]] = {
    ("morph", "ethnicity"): {
        "traditional": (92.51, 94.20, 93.36, 0.84),
        "mtl": (92.37, 94.63, 93.50, 1.13),
        "db": (93.50, 92.09, 92.80, 0.70),
        "aad": (96.04, 94.77, 95.40, 0.63),
    },
    ("morph", "age"): {
        "traditional": (91.66, 95.05, 93.36, 1.69),
        "mtl": (91.38, 95.62, 93.50, 2.12),
        "db": (91.81, 94.49, 93.15, 1.34),
    },
    ("utkface", "ethnicity"): {
        "traditional": (81.50, 87.00, 84.25, 2.75),
        "mtl": (81.37, 87.50, 84.43, 3.06),
        "db": (81.88, 83.88, 82.88, 1.00),
        "aad": (85.37, 88.12, 86.75, 1.37),
    },
    ("utkface", "age"): {
        "traditional": (82.37, 86.12, 84.25, 1.87),
        "mtl": (82.25, 86.62, 84.43, 2.18),
        "db": (83.25, 79.75, 81.50, 1.75),
        "mam": (None, None, None, 3.81),
        "aad": (84.12, 87.50, 85.81, 1.69),  # the groups follow from Table 4
    },
}
# Table 4, of UTKFace: the recall of male and of female faces.
_RECALL = {
    "traditional": {
        "White": (77.75, 85.25),
        "Asian": (91.00, 83.00),
        "young": (84.75, 80.00),
        "old": (84.00, 88.25),
    },
    "aad": {
        "White": (83.50, 87.25),
        "Asian": (91.25, 85.00),
        "young": (84.50, 83.75),
        "old": (82.50, 92.50),
    },
}


def experiment(comparison: Comparison) -> tuple[str, str] | None:
    """The data set and attribute, if this comparison repeats one of the paper's four."""
    if not comparison.entries[0].runs:
        return None
    run = comparison.entries[0].runs[0]
    key = run.cache.dataset, comparison.main.name
    if key not in _ACCURACY or run.task.protocol != "paper" or comparison.target != "gender":
        return None
    protocol = dataset(key[0]).protocol
    return key if (run.task.keep, run.task.cuts) == (protocol.paper_keep, protocol.cuts) else None


def accuracy(key: tuple[str, str], method: str) -> dict[str, float | None]:
    """By group name, `overall` and `dob`."""
    return dict(
        zip((*_GROUPS[key], "overall", "dob"), _ACCURACY[key].get(method, _NONE), strict=True)
    )


def confusion(key: tuple[str, str], method: str, group: str, truth: str) -> dict[str, float]:
    """By predicted class; empty if the paper has no such figures."""
    if key[0] != "utkface" or method not in _RECALL or truth not in ("male", "female"):
        return {}
    recall = _RECALL[method][group][truth == "female"]
    return {name: recall if name == truth else 100 - recall for name in ("male", "female")}


def deviations(comparison: Comparison) -> list[str]:
    run = comparison.entries[0].runs[0]
    recipe, result = run.cache.recipe, []
    if (recipe.backbone, recipe.variant, recipe.untrained) != (
        "lightcnn29",
        "v1",
        False,
    ):
        result.append(
            f"Features: {provenance.backbone(recipe)}. The paper uses LightCNN-29 trained on "
            "MS-Celeb-1M (v1, on our reading), so its accuracies are not comparable with these."
        )
    result.append(
        f"The paper's split is not published. Ours has {len(comparison.rows):,} test rows "
        "and counts copies of an image once; our figures are means over seeds."
    )
    by_change: dict[str, list[str]] = {}
    for entry in comparison.shown:
        for change in _changes(entry.runs[0]):
            by_change.setdefault(change, []).append(entry.label)
    for change, labels in by_change.items():
        which = "all models" if len(labels) == len(comparison.shown) else listing(labels, 30)
        result.append(f"{change}: {which}.")
    return result


def _changes(run: Run) -> Sequence[str]:
    task, settings = run.task, run.settings
    if settings.method not in METHODS:
        return ["Not a method of the paper"]
    lambda_ = dataset(run.cache.dataset).protocol.lambda_ if settings.method == "aad" else 1
    schedule = [
        getattr(settings, n) == getattr(Settings, n) for n in ("lr", "epochs", "batch_size")
    ]
    checks = {
        "Standardised features, where the paper has raw ones": task.standardize,
        "The 8,192-wide conv layer, where the paper has 256 values": task.layer == "conv",
        "Validation rows taken from the training rows": task.validation > 0,
        "Further targets trained alongside": len(task.targets) > 1,
        f"λ = {plain(settings.lambda_)}, where the paper has {plain(lambda_)}": settings.lambda_
        != lambda_,
        "Another learning rate, batch size or number of epochs": not all(schedule),
        "Our approximation of Diversity Blocks": settings.method == "db",
    }
    return [change for change, applies in checks.items() if applies]
