"""The tables of a report."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from aadcache.analysis.comparison import Comparison, Entry, Record
from aadcache.errors import listing
from aadcache.metrics.grouping import Grouping
from aadcache.metrics.verdicts import METRICS, ONE_SEED
from aadcache.reporting import paper
from aadcache.reporting.blocks import Table, number, ranged
from aadcache.reporting.findings import small_cells
from aadcache.reporting.headline import METRIC_NAMES

_FIGURES = {
    "accuracy": "overall",
    "dob": "DoB",
    "worst_cell": "worst cell",
    "equalized_odds_gap": "EO gap",
    "demographic_parity_gap": "DP gap",
}
_MOST_GROUP_COLUMNS = 8


def accuracy(comparison: Comparison, published: bool) -> Table:
    """The paper's Tables 2 and 3, with the figures that they lack."""
    main = comparison.main
    groups = main.groups if len(main.groups) <= _MOST_GROUP_COLUMNS else []
    rows = []
    for entry in comparison.shown:
        estimate = comparison.estimate(entry)
        values = [*estimate.rates.accuracy[: len(groups)], *map(estimate.figures.get, _FIGURES)]
        rows.append([entry.label, *(number(value, 2) for value in values)])
    note = "EO: equalised odds. DP: demographic parity. " + small_cells(main)
    if published and (key := paper.experiment(comparison)):
        for method in _paper_methods(comparison):
            figures = paper.accuracy(key, method)
            values = [*map(figures.get, [*groups, "overall", "dob"]), None, None, None]
            rows.append([f"{method} (published)", *(number(value, 2) for value in values)])
        note = f"{note.strip()} Published: {paper.CITATION}, Table {2 if key[0] == 'morph' else 3}."
        note += " n/a: not available."
    header = ["model", *groups, *_FIGURES.values()]
    return Table(f"Accuracy across {main.name} (%)", header, rows, note=note.strip())


def intervals(comparison: Comparison, grouping: Grouping) -> Table:
    rows = []
    for entry in comparison.shown:
        f = comparison.summary(entry, grouping)
        cells = [ranged(f[name], f[f"{name}_low"], f[f"{name}_high"]) for name in _FIGURES]
        floor = f"{number(f['noise_floor_mean'])} / {number(f['noise_floor_95'])}"
        rows.append([entry.label, *cells[:2], floor, *cells[2:]])
    names = list(_FIGURES.values())
    return Table(
        f"Across {grouping.name}, with 95% intervals over test subjects",
        ["model", *names[:2], "noise floor", *names[2:]],
        rows,
        note="Noise floor: the mean / 95th percentile of DoB if all groups were equally accurate. "
        + ("" if grouping is comparison.main else small_cells(grouping)),
    )


def verdicts(comparison: Comparison) -> Table:
    rows = [
        [
            v["model"],
            v["against"],
            METRIC_NAMES[v["metric"]] + (" *" if v["left_out"] else ""),
            v["verdict"] + (f" ({v['note']})" if v["note"] else ""),
            ranged(v["difference"], v["low"], v["high"], "+"),
        ]
        for v in comparison.verdicts
    ]
    for row in (row for index, row in enumerate(rows) if index % len(METRICS)):
        row[:2] = "", ""
    notes = [
        "The 95% intervals count test subjects and seeds. The verdicts are also corrected for the "
        f"{len(rows)} comparisons (Holm). Accuracy gap: the best group minus the worst."
    ]
    if any(v["note"] == ONE_SEED for v in comparison.verdicts):
        notes.append("One seed: about these trained models only. Use --seeds 5 to judge methods.")
    if left_out := dict.fromkeys(name for v in comparison.verdicts for name in v["left_out"]):
        names = listing((f"({name})" for name in left_out), 6)
        notes.append(
            f"* Among the larger groups or cells only. These are too small to prove it: {names}."
        )
    return Table(
        "Paired differences",
        ["model", "against", "metric", "verdict", "difference"],
        rows,
        labels=4,
        note=" ".join(notes),
    )


def settings(comparison: Comparison) -> Table:
    """Every setting, with the spread over its seeds."""
    swept = len(comparison.shown) < len(comparison.entries)
    rows = []
    for entry in comparison.entries:
        f = comparison.estimate(entry).seed_figures
        chosen = [
            number(entry.validation_worst_cell) + (" *" if entry.put_forward else "  ")
        ] * swept
        rows.append(
            [entry.label, str(len(entry.runs)), *chosen, *(_spread(f[n]) for n in _FIGURES)]
        )
    return Table(
        "Every setting: mean ± standard deviation over seeds",
        ["model", "seeds", *["val. worst"] * swept, *_FIGURES.values()],
        rows,
        note="* Put forward for its method, by the worst cell on validation rows." * swept,
    )


def splits(family: Sequence[Comparison]) -> Table:
    by_setting = defaultdict(list)
    labels: dict[object, str] = {}
    for comparison in family:
        for entry in comparison.entries:
            by_setting[entry.setting].append(comparison.estimate(entry).figures)
            labels[entry.setting] = max(labels.get(entry.setting, ""), entry.label, key=len)
    rows = [
        [
            labels[key],
            str(len(each)),
            *(_span([figures[name] for figures in each]) for name in _FIGURES),
        ]
        for key, each in by_setting.items()
        if len(each) > 1
    ]
    note = "Splits share rows, so they are not independent and are not averaged."
    return Table(
        "Lowest to highest over splits", ["model", "splits", *_FIGURES.values()], rows, note=note
    )


def groups(comparison: Comparison, grouping: Grouping, entries: Sequence[Entry]) -> Table:
    columns = [comparison.by_group(entry, grouping) for entry in entries]

    def cell(record: Record) -> str:
        auc = f", AUC {number(record['auc'])}" if "auc" in record else ""
        return ranged(record["accuracy"], record["low"], record["high"]) + auc

    rows = [
        [line[0]["group"], f"{line[0]['rows']:,}", *map(cell, line)]
        for line in zip(*columns, strict=True)
    ]
    header = [grouping.name, "rows", *(entry.label for entry in entries)]
    return Table(f"Accuracy of each group of {grouping.name}, with 95% intervals", header, rows)


def cells(comparison: Comparison, grouping: Grouping, entries: Sequence[Entry]) -> Table:
    def cell(record: Record) -> str:
        return " /".join(
            f"{number(record[n]):>5}" for n in ("recall", "false_positive_rate", "precision")
        )

    columns = [comparison.by_cell(entry, grouping) for entry in entries]
    return Table(
        f"Recall / false-positive rate / precision by {grouping.name}",
        [grouping.name, comparison.target, "rows", *(entry.label for entry in entries)],
        [
            [c[0]["group"], c[0]["class"], f"{c[0]['rows']:,}", *map(cell, c)]
            for c in zip(*columns, strict=True)
        ],
        labels=2,
    )


def confusion(comparison: Comparison, entries: Sequence[Entry]) -> Table:
    """The paper's Table 4."""
    main, rows = comparison.main, []
    places = [(g, c) for g in range(len(main.groups)) for c in range(len(main.classes))]
    for entry in entries:
        matrix = main.confusion(entry.predictions)
        rows += [
            [entry.label, main.groups[g], main.classes[c], *map(number, matrix[g, c])]
            for g, c in places
        ]
    key = paper.experiment(comparison)
    for method in _paper_methods(comparison):
        for g, c in places:
            if key and (shares := paper.confusion(key, method, main.groups[g], main.classes[c])):
                said = [number(shares.get(name), 2) for name in main.classes]
                rows.append([f"{method} (published)", main.groups[g], main.classes[c], *said])
    header = ["model", main.name, "truth", *(f"said {name}" for name in main.classes)]
    return Table("Confusion matrices by group (% of each row)", header, rows, labels=3)


def bands(comparison: Comparison, entry: Entry) -> Table:
    found, by = comparison.bands[entry], "" if comparison.by is None else str(comparison.by.name)
    rows = [
        [
            line.band,
            *(f"{line.best_rows:,}", number(line.best_accuracy)),
            *(f"{line.worst_rows:,}", number(line.worst_accuracy)),
            ranged(line.gap, line.low, line.high, "+"),
        ]
        for line in found.table.itertuples()
    ]
    header = [by, f"{found.best} rows", found.best, f"{found.worst} rows", found.worst, "gap"]
    title = f"{entry.label}: {found.best} minus {found.worst}, within bands of {by}"
    notes = []
    if len(comparison.main.groups) > 2:
        notes.append("These two groups differ most surely. The intervals allow for that choice.")
    sizes = found.table["best_rows"] + found.table["worst_rows"]
    if without_band := sizes.iloc[-2] - sizes.iloc[:-2].sum():
        notes.append(f"{without_band:,} of their rows have no {by}.")
    return Table(title, header, rows, note=" ".join(notes))


def probes(comparison: Comparison) -> Table:
    names = ("linear_before", "linear_after", "mlp_before", "mlp_after")
    return Table(
        "How well probes read the attribute (AUC)",
        ["model", "attribute", "linear before", "linear after", "MLP before", "MLP after"],
        [
            [p["model"], p["attribute"], *(number(p[n], 2) for n in names)]
            for p in comparison.probes()
        ],
        labels=2,
        note="0.5 is chance. Before: the features. After: what the main head reads.",
    )


def _paper_methods(comparison: Comparison) -> list[str]:
    fitted = {run.settings.method for entry in comparison.entries for run in entry.runs}
    return [method for method in paper.METHODS if method in fitted]


def _spread(values: np.ndarray) -> str:
    return number(values.mean()) + (f" ± {number(values.std(ddof=1))}" if len(values) > 1 else "")


def _span(values: Sequence[float]) -> str:
    return f"{number(np.min(values))} to {number(np.max(values))}"
