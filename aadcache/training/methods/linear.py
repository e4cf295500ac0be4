"""Logistic regression with the sampling's weights, and a penalty chosen by cross-validation."""

from collections.abc import Iterable, Sequence

import numpy as np

from aadcache.errors import AadcacheError
from aadcache.protocol.coding import spelled_as
from aadcache.protocol.settings import Sampling, Settings
from aadcache.training.data import Shape, TrainingData, cell_weights
from aadcache.training.decisions.held_out import held_out_on, logits_on, matched
from aadcache.training.layers import Heads, dense_layers
from aadcache.training.methods import logistic
from aadcache.training.model import Model, TrainedModel
from aadcache.training.predictor import Fitted, HeldOut

_NEVER = -1e4
"""The logit of a class that the user's classifier does not know."""


class Linear(Model):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.main = Heads(shape.width, shape.classes, hidden=[])

    def fit(self, data: TrainingData, settings: Settings) -> Fitted:
        rows = data.sample(logistic.MAX_ROWS)
        regressions = fit_regressions(data, rows, data.features(rows), settings.sampling)
        return self.cross_validated(data, rows, regressions)

    def with_heads(self, data: TrainingData, heads: Iterable[np.ndarray]) -> TrainedModel:
        """Take each target's (feature + 1, class) weights, whose last row is the bias."""
        for layer, head in zip(dense_layers(self), heads, strict=True):
            layer.assign(head)
        return TrainedModel(self, *data.moments)

    def cross_validated(
        self,
        data: TrainingData,
        rows: np.ndarray,
        regressions: Sequence[logistic.Regression],
        remarks: Iterable[str] = (),
    ) -> Fitted:
        """The run of each target's regression on these rows. `remarks` go into its `choice`."""
        model = self.with_heads(data, [one.head for one in regressions])
        strengths = ", ".join(f"{one.strength:g}" for one in regressions)
        how = f"by cross-validation on {len(rows):,} of {len(data):,} training rows"
        choice = " ".join([f"C = {strengths}, {how}.", *_remarks_on_labels(data), *remarks])
        return Fitted(model, choice=choice, held_out=_out_of_fold(data, rows, regressions, model))


class Original(Linear):
    """The user's own classifier. Its features are its logits, which it only puts in our order."""

    def fit(self, data: TrainingData, settings: Settings) -> Fitted:
        if not data.logit_names:
            raise AadcacheError(
                "The method `original` needs a cache that `extract --classes` made."
            )
        classes = data.target_columns[0].cat.categories
        meanings = spelled_as(data.logit_names, classes)
        places = classes.get_indexer([meanings[name] for name in data.logit_names])
        # A single output is the logit of the second class, beside 0 for the first.
        placing = np.eye(len(classes))[places[-data.width :]]
        mean, scale = data.moments  # the head undoes the standardising
        bias = np.where(np.isin(range(len(classes)), places), mean @ placing, _NEVER)
        head = np.vstack([scale[:, None] * placing, bias]).astype(np.float32)

        model, rows = self.with_heads(data, [head]), data.sample(logistic.MAX_ROWS)
        held_out = held_out_on(data, rows, 0, logits_on(data, rows, model)[0])
        return Fitted(model, choice="Nothing was trained.", held_out=[held_out], is_given=True)


def _out_of_fold(
    data: TrainingData,
    rows: np.ndarray,
    regressions: Sequence[logistic.Regression],
    model: TrainedModel,
) -> list[HeldOut]:
    """Each target's logits from cross-validation. A fold that lacks a class is of no use."""
    by_target = []
    for target, regression in enumerate(regressions):
        folds = [fold for fold in regression.folds if not len(fold.lacks)]
        if not folds:
            return []
        logits = []
        for fold in folds:
            wanted = logits_on(data, rows[fold.shared_rows], model)[target]
            logits.append(matched(fold.held_out_logits, fold.shared_logits, wanted))
        places = np.concatenate([fold.held_out_rows for fold in folds])
        by_target.append(held_out_on(data, rows[places], target, np.concatenate(logits)))
    return by_target


def _remarks_on_labels(data: TrainingData) -> list[str]:
    """What the choice of C had to do without."""
    labelled = int((data.groups >= 0).sum())
    if not labelled:
        return ["No training row has an attribute, so the worst class stood for the worst cell."]
    remarks = []
    if labelled < len(data):
        remarks.append(f"Only {labelled:,} training rows have the attribute.")
    if not all(logistic.every_class_has_groups(labels, data.groups) for labels in data.targets.T):
        remarks.append("Some class has no such row, so the worst class stood for the worst cell.")
    elif any(logistic.has_empty_cells(labels, data.groups) for labels in data.targets.T):
        remarks.append("Empty cells were left out of that choice.")
    return remarks


def fit_regressions(
    data: TrainingData, rows: np.ndarray, features: np.ndarray, sampling: Sampling
) -> list[logistic.Regression]:
    """One for each target, from the `features` of these training rows."""
    groups, units = data.groups[rows], data.units[rows]
    regressions = []
    for labels, class_count in zip(data.targets.T, data.shape.classes, strict=True):
        weights = cell_weights(labels, data.groups, sampling)[rows] * data.rows_represented(rows)
        weights /= weights.mean()
        regressions.append(
            logistic.fit_regression(features, labels[rows], class_count, weights, groups, units)
        )
    return regressions
