"""The methods as a scikit-learn estimator, on the same training code as `fit`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    OneToOneFeatureMixin,
    TransformerMixin,
)
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from aadcache.api.fitting import SetRules, given_settings
from aadcache.devices import resolve_devices
from aadcache.errors import AadcacheError, listing
from aadcache.progress import log
from aadcache.protocol import groups
from aadcache.protocol.experiment import check_cells, check_columns
from aadcache.protocol.operating_points import parse_operating_points, positive_class
from aadcache.protocol.sentinels import check_no_sentinels
from aadcache.protocol.settings import Settings
from aadcache.training import plan
from aadcache.training.data import TrainingData
from aadcache.training.decisions.calibration import NOT_CALIBRATED, calibrate
from aadcache.training.decisions.held_out import fit_with_held_out
from aadcache.training.decisions.rules import with_rule
from aadcache.training.methods import DEFAULT_METHOD, Method
from aadcache.training.methods.baselines import Mtl
from aadcache.training.methods.lookup import find_method
from aadcache.training.model import TrainedModel
from aadcache.training.novelty import TrainingRange

_DEFAULTS = {"recipe": "adaptive"}
_NEARLY_EVEN = 1.1  # the largest class's size over the smallest's


@contextmanager
def _errors_without_flags() -> Iterator[None]:
    """Reword the messages that we share with the command line, for a user who has parameters."""
    try:
        yield
    except AadcacheError as error:
        sentences = re.split(r"(?<=[.?]) ", str(error))
        kept = [one for one in sentences if not re.search(r"--(keep|cut|attr|labelled)\b", one)]
        message = " ".join(kept or sentences).replace("--set ", "").replace("--lambda", "lambda_")
        error.args = (re.sub(r"--([a-z-]+)", lambda flag: flag[1].replace("-", "_"), message),)
        raise


class AADClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):
    """A classifier that is trained against `sensitive_features`, and predicts without them.

    As is usual in scikit-learn, a parameter that the chosen method does not use has no effect.
    After fitting, `details_` holds the training `curves` or the method's `choice`.

    Args:
        method: A built-in method's name, or your own PyTorch module as `aadcache.fit` takes it.
        lambda_: The main loss's weight.
        lr: The learning rate.
        epochs: The number of passes over the training rows. By default it is chosen.
        batch_size: The number of rows in each step. By default it is chosen.
        sampling: What the batches even out: `"groups"`, `"cells"` or `"natural"`.
        set: One value for each further option of the method, as `{"step": 0.1}`.
        operating_point: How probabilities become decisions, as for `aadcache.fit`. By default the
            method's own rule, which need not pick the most probable class.
        positive: The class that `fpr` and `recall` are about.
        standardize: Whether to scale the features by the training rows' mean and deviation.
        random_state: The seed, or None for a new one in each fit.
        device: `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"`.

    Example:
        >>> model = aadcache.AADClassifier(epochs=1)
        >>> model = model.fit(features, labels["gender"], sensitive_features=labels["ethnicity"])
        >>> model.predict_proba(features[:3]).shape
        (3, 2)
    """

    __metadata_request__fit = {"sensitive_features": True}

    def __init__(
        self,
        *,
        method: Any = DEFAULT_METHOD,
        lambda_: float = Settings.lambda_,
        lr: float = Settings.lr,
        epochs: int | None = None,
        batch_size: int | None = None,
        sampling: str = Settings.sampling,
        set: SetRules = None,
        operating_point: str | None = None,
        positive: Any = None,
        standardize: bool = True,
        random_state: int | None = 0,
        device: str = "auto",
    ) -> None:
        self.method = method
        self.lambda_ = lambda_
        self.lr = lr
        self.epochs = epochs
        self.batch_size = batch_size
        self.sampling = sampling
        self.set = set
        self.operating_point = operating_point
        self.positive = positive
        self.standardize = standardize
        self.random_state = random_state
        self.device = device

    @_errors_without_flags()
    def fit(self, X: Any, y: Any, *, sensitive_features: Any = None) -> Self:
        """Train the model.

        Args:
            X: The (row, feature) features.
            y: Each row's class.
            sensitive_features: A column for each attribute, with None or NaN where unknown.
                Without them it trains as `fit --attr none` does.
        """
        X, y = validate_data(self, X, y, dtype=np.float32)
        check_classification_targets(y)
        check_no_sentinels(X.__getitem__, len(X), X.shape[1], "The features in X")
        if sensitive_features is None:
            log.warning("No sensitive_features were given, so no groups are evened out.")
        classes, codes = np.unique(y, return_inverse=True)
        target = pd.Categorical.from_codes(codes, [str(name) for name in classes])
        data = _training_data(X, target, sensitive_features, self.standardize)

        class_names = target.categories.tolist()
        method, settings = self._method_and_settings(class_names)
        device = resolve_devices(self.device, mps=False)[0]
        fit = partial(method.fit, device=device)
        (fitted,) = fit_with_held_out(fit, data, [settings])
        if not fitted.is_finite():
            raise AadcacheError("The loss became NaN or infinite. Lower lr or lambda_.")
        assert isinstance(fitted.predictor, TrainedModel)
        held_out = fitted.held_out
        if held_out and not settings.operating_point and _evens_nothing_out(method, settings, data):
            # Predict the most probable class, as scikit-learn's own classifiers do.
            settings = replace(settings, operating_point="accuracy")
        if held_out:
            decision = with_rule(calibrate(held_out[0]), held_out[0], settings, class_names)
        elif settings.operating_point:
            raise AadcacheError("There are too few rows to choose an operating point on.")
        else:
            decision = NOT_CALIBRATED
        self.model_ = fitted.predictor.cpu().decide_by([decision])
        if not method.source:  # a built-in method
            self.model_.double()  # or a row's rounding would depend on its place among the rows
        self.classes_ = classes
        self._n_features_out = self.model_.representation(X[:2]).shape[1]
        self.details_ = {
            "curves": fitted.curves,
            "choice": fitted.choice,
            "decision": decision.explanation,
        }
        self.training_range_ = TrainingRange.measured(data)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The calibrated probability of each of `classes_`.

        Args:
            X: The (row, feature) features.
        """
        X = self._checked(X)
        return self.model_.probabilities(X)[0].astype(np.float32)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's class, at the operating point.

        Args:
            X: The (row, feature) features.
        """
        X = self._checked(X)
        classes = self.model_.predict(X)[0].classes
        if undefined := np.flatnonzero(classes < 0).tolist():
            raise AadcacheError(
                f"The probabilities of rows {listing(undefined)} are NaN, so they have no class. "
                "Their features are too large for the model."
            )
        return self.classes_[classes]

    def transform(self, X: Any) -> np.ndarray:
        """What the main head reads: for AAD, the features after both gates.

        Args:
            X: The (row, feature) features.
        """
        X = self._checked(X)
        return self.model_.representation(X).astype(np.float32)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of `transform`'s columns: the features' own, unless it gives a hidden layer.

        Args:
            input_features: The features' names, if `fit` was not given any.
        """
        check_is_fitted(self)
        if isinstance(self.model_.model, Mtl) or self._n_features_out != self.n_features_in_:
            return ClassNamePrefixFeaturesOutMixin.get_feature_names_out(self, input_features)
        return OneToOneFeatureMixin.get_feature_names_out(self, input_features)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")  # by default, the _ of `lambda_` would count as fitted

    def _method_and_settings(self, classes: list[str]) -> tuple[Method, Settings]:
        method = find_method(self.method)
        if method.own_record and method.own_record.kind == "estimator":
            raise AadcacheError(f"{method.name} is an estimator already. Use it directly.")
        defaults = type(self)().get_params()
        changed = {
            name: value
            for name, value in self.get_params(deep=False).items()
            if name in method.uses and value != defaults[name]
        }
        trials = plan.trials([method], given_settings(self.set, **changed), defaults=_DEFAULTS)
        points = parse_operating_points(self.operating_point)
        positive = ""
        if any(point and point.needs_positive for point in points):
            positive = positive_class(self.positive, classes, "The operating point")
        trials = plan.at_operating_points(trials, points, positive)
        if len(trials) > 1:
            raise AadcacheError("Give one value for each parameter, and search with GridSearchCV.")
        seed = self.random_state
        if not isinstance(seed, Integral):  # None or a generator
            seed = check_random_state(seed).randint(2**31)
        return method, replace(trials[0].settings, seed=int(seed))

    def _checked(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float32, reset=False)
        far = int(self.training_range_.is_far(X).sum())
        if far > len(X) / 2:
            log.warning(
                f"{far:,} of {len(X):,} rows of X are far from all the training rows. "
                "Check that they come from the same backbone, scaled in the same way."
            )
        return X


def _evens_nothing_out(method: Method, settings: Settings, data: TrainingData) -> bool:
    """Whether there are no groups, and the classes keep their shares or are even already."""
    keeps_shares = "sampling" in method.uses and settings.sampling != "cells"
    sizes = np.bincount(data.classes)
    return not data.attr_columns and (keeps_shares or sizes.max() <= _NEARLY_EVEN * sizes.min())


def _training_data(
    X: np.ndarray, target: pd.Categorical, sensitive_features: Any, standardize: bool
) -> TrainingData:
    """Each row counts as a subject of its own."""
    is_one_value = np.isscalar(sensitive_features)
    given = pd.DataFrame([sensitive_features] if is_one_value else sensitive_features)
    if sensitive_features is not None and len(given) != len(X):
        raise AadcacheError("sensitive_features needs one row for each row of X.")
    given = given.astype(object).reset_index(drop=True)
    rows = pd.DataFrame({"y": target})
    for name, values in given.items():
        rows[f"sensitive feature {name}"] = groups.grouped(values.map(str).mask(values.isna(), ""))
    attrs = list(rows.columns[1:])
    check_columns(rows, ["y"], attrs)
    check_cells(rows.assign(split="train"), ["y"], attrs)
    if attrs:
        _, group_names = groups.combine([rows[name] for name in attrs])
        _, present = groups.combine([rows[name] for name in (*attrs, "y")])
        if empty := groups.empty_cells(group_names, target.categories, present):
            log.warning(f"These cells have no training rows: {listing(empty, 20)}.")
    return TrainingData(
        read=X.__getitem__,
        width=X.shape[1],
        target_columns=[rows["y"]],
        attr_columns=[rows[name] for name in attrs],
        units=np.arange(len(X)),
        blocks=np.arange(len(X)),
        standardize=standardize,
    )
