"""A user's scikit-learn-style estimator. It is never stored, so its run keeps predictions only."""

import copy
import inspect
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from aadcache.errors import AadcacheError
from aadcache.protocol.settings import Option, Settings, Value, options_of
from aadcache.training.data import Shape, TrainingData
from aadcache.training.methods.logistic import every_class_has_groups
from aadcache.training.methods.own import OwnMethod, showing_users_line, wrong_result
from aadcache.training.predictor import Fitted, Scores

_SENSITIVE = "sensitive_features"
_LEAST_PROBABILITY = 1e-6  # a tree gives exactly 0, which has no logarithm


class EstimatorMethod(OwnMethod):
    uses = ("seed",)

    def options(self) -> dict[str, Option]:
        """The keywords of a class, or an instance's parameters as `get_params` names them."""
        if self.is_class:
            options = options_of(self.given)
        else:
            plain = {k: v for k, v in _parameters(self.given).items() if isinstance(v, Value)}
            options = {name: Option(name=name, default=value) for name, value in plain.items()}
        return {name: option for name, option in options.items() if not _is_seed(name)}

    def fit(self, data: TrainingData, settings: Sequence[Settings], device: str) -> list[Fitted]:
        return [self._fit_one(data, one) for one in settings]

    def _fit_one(self, data: TrainingData, settings: Settings) -> Fitted:
        estimators = []
        with showing_users_line(self.name), _seeded(settings.seed):
            for labels in data.targets.T:
                estimator = self._build(settings)
                takes_groups = _keywords_for_groups(estimator)
                if takes_groups and not every_class_has_groups(labels, data.groups):
                    raise AadcacheError(
                        f"{self.name} takes {_SENSITIVE}, but some class has no training row with "
                        "an attribute. Give it more labels (see --attr and --labelled)."
                    )
                rows = np.flatnonzero(data.groups >= 0) if takes_groups else np.arange(len(data))
                groups = dict.fromkeys(takes_groups, data.groups[rows])
                estimator.fit(data.features(rows).astype(float), labels[rows], **groups)
                estimators.append(estimator)

        sentences = ["This estimator is not stored, so its run keeps predictions only."]
        if len(rows) < len(data):
            sentences.append(f"It trained on the {len(rows):,} rows that have the attribute.")
        told_the_group = _takes(estimator.predict, _SENSITIVE)
        if told_the_group:
            sentences.append("It is told each row's true group when it predicts.")
        predictor = _Estimators(self.name, estimators, data.shape, data.moments, settings.seed)
        return Fitted(predictor, choice=" ".join(sentences), told_the_group=told_the_group)

    def _build(self, settings: Settings) -> Any:
        """A new estimator, with the run's seed as every `random_state` in it."""
        self.prepare_imports()
        if self.is_class:
            seeds = {name: settings.seed for name in options_of(self.given) if _is_seed(name)}
            return self.given(**settings.options, **seeds)
        estimator = copy.deepcopy(self.given)
        seeds = {name: settings.seed for name in _parameters(estimator) if _is_seed(name)}
        if changes := {**settings.options, **seeds}:
            estimator.set_params(**changes)
        for name in filter(_is_seed, list(vars(estimator))):  # it may have no `get_params`
            setattr(estimator, name, settings.seed)
        return estimator


@dataclass(frozen=True)
class _Estimators:
    """A fitted estimator for each target."""

    name: str
    estimators: list[Any]
    shape: Shape
    moments: tuple[np.ndarray, np.ndarray]
    seed: int

    def tensors(self) -> dict[str, np.ndarray]:
        return {}

    def scores(self, features: np.ndarray, groups: np.ndarray | None = None) -> list[Scores]:
        mean, scale = self.moments
        standardized = ((features - mean) / scale).astype(float)
        with showing_users_line(self.name), _seeded(self.seed):
            return [
                self._predict_one(estimator, classes, standardized, groups)
                for estimator, classes in zip(self.estimators, self.shape.classes, strict=True)
            ]

    def _predict_one(
        self, estimator: Any, classes: int, features: np.ndarray, groups: np.ndarray | None
    ) -> Scores:
        def call(function: Callable[..., Any]) -> np.ndarray:
            offered = {_SENSITIVE: groups, "random_state": self.seed}
            taken = {name: value for name, value in offered.items() if _takes(function, name)}
            return np.asarray(function(features, **taken))

        predicted = call(estimator.predict)
        if predicted.shape != (len(features),) or not np.isin(predicted, range(classes)).all():
            problem = f"must return a class number from 0 to {classes - 1} for each row."
            raise wrong_result(estimator.predict, problem)

        no_guesses = np.zeros((len(features), 0), np.float32)
        # Probabilities are optional in scikit-learn's interface, and this is its way to ask.
        if getattr(estimator, "predict_proba", None) is None:
            return Scores(predicted.astype(int), None, no_guesses)

        probabilities = call(estimator.predict_proba)
        has_shape = probabilities.shape == (len(features), classes)
        if not has_shape or not np.allclose(probabilities.clip(0, 1).sum(axis=1), 1, atol=1e-3):
            problem = f"must return {classes} probabilities for each row, which sum to 1."
            raise wrong_result(estimator.predict_proba, problem)
        logits = np.log(probabilities.clip(min=_LEAST_PROBABILITY)).astype(np.float32)
        return Scores(predicted.astype(int), logits, no_guesses)


def _parameters(estimator: Any) -> dict[str, Any]:
    from sklearn.base import BaseEstimator

    return estimator.get_params() if isinstance(estimator, BaseEstimator) else {}


def _is_seed(name: str) -> bool:
    return name.rpartition("__")[2] in ("random_state", "seed")


def _takes(function: Callable[..., Any], name: str) -> bool:
    return name in inspect.signature(function).parameters


def _keywords_for_groups(estimator: Any) -> list[str]:
    """The keywords under which `fit` wants the rows' groups. Most estimators have none."""
    from sklearn import get_config
    from sklearn.pipeline import Pipeline
    from sklearn.utils.metadata_routing import get_routing_for_object

    if _takes(estimator.fit, _SENSITIVE):
        return [_SENSITIVE]
    parameters = inspect.signature(estimator.fit).parameters.values()
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return []
    if not estimator.fit.__module__.startswith("sklearn."):  # such as fairlearn's reductions
        return [_SENSITIVE]

    # scikit-learn's pipelines and searches pass keywords on to the estimators inside them.
    if get_config()["enable_metadata_routing"]:
        return list(get_routing_for_object(estimator).consumes("fit", [_SENSITIVE]))
    if isinstance(estimator, Pipeline):
        steps = [pair for pair in estimator.steps if pair[1] not in (None, "passthrough")]
        return [f"{name}__{one}" for name, step in steps for one in _keywords_for_groups(step)]
    inner = _parameters(estimator).get("estimator")
    return [] if inner is None else _keywords_for_groups(inner)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the global generators, on which an estimator without a `random_state` draws."""
    numpy_state, python_state = np.random.get_state(), random.getstate()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        np.random.set_state(numpy_state)  # noqa: NPY002
        random.setstate(python_state)
