"""A comparison's results, in sentences."""

import numpy as np

from aadcache.errors import listing
from aadcache.metrics.grouping import FEWEST_JUDGED, FEWEST_SHOWN, Grouping
from aadcache.metrics.verdicts import UNDECIDED
from aadcache.reporting.blocks import number, ranged
from aadcache.reporting.comparison import Comparison

METRIC_NAMES = {"accuracy": "accuracy", "worst_cell": "worst cell", "accuracy_gap": "accuracy gap"}
_FAR_BEHIND = 15


def finding(comparison: Comparison) -> str:
    """Two sentences: how the lead model does, and how it compares."""
    lead = comparison.lead
    figures = comparison.summary(lead, comparison.main)
    first = (
        f"{lead.label} predicts {comparison.target} with {number(figures['accuracy'])}% accuracy"
    )
    if np.isfinite(figures["worst_cell"]):
        first += f", and {number(figures['worst_cell'])}% in its worst cell"
        first += f" ({figures['worst_cell_name']})"
    if np.isnan(figures["dob"]):
        first += "; too few groups have test rows to measure a gap."
    else:
        sizes = comparison.main.group_subjects
        place = "above" if figures["dob"] > figures["noise_floor_95"] else "within"
        against = f"{place} the {number(figures['noise_floor_95'], 2)} that chance alone can reach"
        if sizes[sizes >= FEWEST_SHOWN].min() < FEWEST_JUDGED:
            against = "from groups too small to judge"
        first += (
            f"; its DoB across {comparison.main.name} is {number(figures['dob'], 2)}, {against}."
        )
    if not lead.references:
        return f"{first} No other model on these test rows is here to compare it with."

    reference = lead.references[0].label
    tests = [
        v for v in comparison.verdicts if (v["model"], v["against"]) == (lead.label, reference)
    ]
    if any(test["note"] == "one seed" for test in tests):
        return f"{first} One seed cannot tell it from {reference}: fit both with --seeds 5."
    parts = [
        f"{word} in {' and '.join(names)}"
        for word in ("better", "worse", UNDECIDED)
        if (names := [METRIC_NAMES[test["metric"]] for test in tests if test["verdict"] == word])
    ]
    second = ", and ".join(parts).replace("accuracy and worst cell and", "accuracy, worst cell and")
    return f"{first} Against {reference}, it is {second}."


def cautions(comparison: Comparison) -> list[str]:
    """What the headline figures could hide."""
    result = []
    for entry in comparison.shown[:12]:
        figures = comparison.summary(entry, comparison.main)
        behind = figures["accuracy"] - figures["worst_cell_high"]
        if behind > _FAR_BEHIND and figures["dob"] < behind / 4:
            result.append(
                f"{entry.label} has a DoB of only {number(figures['dob'])}, yet its worst cell "
                f"({figures['worst_cell_name']}) scores {number(figures['worst_cell'])}%: "
                "errors of different classes cancel within each group."
            )
    bands = comparison.bands.get(comparison.lead)
    if bands and bands.vanishes and comparison.by is not None:
        table = bands.table
        overall, mixed = (ranged(*table.iloc[i][["gap", "low", "high"]]) for i in (-2, -1))
        band, total = table[table["band"] == bands.culprit].iloc[0], table.iloc[-2]
        best, worst = (band[name] / total[name] for name in ("best_rows", "worst_rows"))
        result.append(
            f"The gap between {bands.best} and {bands.worst} largely goes away inside bands of "
            f"{comparison.by.name}. For {comparison.lead.label} it is {overall} points, but "
            f"{mixed} with the same mix of bands in both groups. The band {bands.culprit} is "
            f"harder, and holds {worst:.0%} of the {bands.worst} rows against {best:.0%} of the "
            f"{bands.best} rows."
        )
    return result


def small_cells(grouping: Grouping) -> str:
    def named(mask: np.ndarray) -> str:
        return listing(
            (f"({grouping.groups[g]}, {grouping.classes[c]})" for g, c in np.argwhere(mask)), 4
        )

    sizes, sentences = grouping.cell_subjects, []
    if (sizes < FEWEST_SHOWN).any():
        sentences.append(
            f"Undefined or too small, with under {FEWEST_SHOWN} test subjects, and left out of the "
            f"worst cell and the gaps: {named(sizes < FEWEST_SHOWN)}."
        )
    if (few := (sizes >= FEWEST_SHOWN) & (sizes < FEWEST_JUDGED)).any():
        sentences.append(
            f"Too small to judge, with under {FEWEST_JUDGED} test subjects: {named(few)}."
        )
    return " ".join(sentences)
