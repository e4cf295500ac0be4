"""One colour for each model, in every chart of a report."""

from collections.abc import Hashable, Sequence
from itertools import cycle

from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry

# Okabe and Ito's colours, which colour-blind readers can tell apart, and then Paul Tol's.
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#332288", "#999933", "#882255", "#44aa99", "#117733", "#aa4499"),
)
_PLAIN_TRAINING = "#6b7480"
_CONDITIONS = ("skew=", "labelled=")


class Palette:
    """A model keeps its colour across sections, skews and numbers of labels."""

    def __init__(self, comparisons: Sequence[Comparison]) -> None:
        colours = cycle(_COLOURS)
        self._names: dict[Entry, str] = {}
        self._colours: dict[str, str] = {}
        for comparison in comparisons:
            for entry in [comparison.lead, *comparison.entries]:
                name = _without_conditions(_selected_setting(comparison, entry).label)
                self._names[entry] = name
                if name not in self._colours:
                    grey_is_free = _PLAIN_TRAINING not in self._colours.values()
                    is_grey = entry.is_plain_training and grey_is_free
                    self._colours[name] = _PLAIN_TRAINING if is_grey else next(colours)

    def name(self, entry: Entry) -> str:
        """What the entries of one colour have in common."""
        return self._names[entry]

    def colour(self, entry: Entry) -> str:
        return self._colours[self.name(entry)]


def _selected_setting(comparison: Comparison, entry: Entry) -> Entry:
    """A setting that lost on the validation rows is drawn as its method's selected one is."""
    if entry.selected:
        return entry
    return next((one for one in comparison.selected if _kind(one) == _kind(entry)), entry)


def _kind(entry: Entry) -> Hashable:
    return entry.method, entry.sampling, entry.operating_point


def _without_conditions(label: str) -> str:
    return " ".join(word for word in label.split() if not word.startswith(_CONDITIONS))
