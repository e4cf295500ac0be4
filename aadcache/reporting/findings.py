"""What a comparison's headline figures could hide, in sentences."""

import numpy as np

from aadcache.analysis.comparison import Comparison
from aadcache.errors import listing
from aadcache.metrics.contrasts import FEWEST_JUDGED
from aadcache.metrics.grouping import FEWEST_SHOWN, Grouping
from aadcache.reporting.blocks import number, ranged

_FAR_BEHIND = 15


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
    few = (sizes >= FEWEST_SHOWN) & (grouping.effective_cell_subjects < FEWEST_JUDGED)
    if few.any():
        sentences.append(
            f"Very uncertain, with under {FEWEST_JUDGED} effective test subjects: {named(few)}."
        )
    return " ".join(sentences)
