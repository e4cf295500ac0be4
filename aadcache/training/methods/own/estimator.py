"""A user's scikit-learn-style estimator. It is never stored, so its run keeps predictions only."""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from aadcache.errors import AadcacheError
from aadcache.protocol.options import Option, Value, options_of
from aadcache.protocol.settings import Settings
from aadcache.store.run_record import OwnMethodRecord
from aadcache.training.data import Shape, TrainingData
from aadcache.training.methods.own.base import OwnMethod
from aadcache.training.methods.own.mistakes import showing_users_line, wrong_result
from aadcache.training.predictor import Fitted, Predicted

_SENSITIVE = "sensitive_features"


class EstimatorMethod(OwnMethod):
    uses = ("seed",)

    def __init__(self, given: Any, reference: str | None) -> None:
        super().__init__(given, reference)
        self.own_record = OwnMethodRecord(kind="estimator", reference=self.reference)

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

    def load(
        self, shape: Shape, options: Mapping[str, Value], tensors: Mapping[str, np.ndarray]
    ) -> NoReturn:
        raise AadcacheError(f"{self.name} is an estimator, and its runs keep predictions only.")

    def _fit_one(self, data: TrainingData, settings: Settings) -> Fitted:
        estimators = []
        with showing_users_line(self.name), _seeded(settings.seed):
            for labels in data.targets.T:
                estimator = self._build(settings)
                takes_groups = _takes(estimator.fit, _SENSITIVE, or_any_keyword=True)
                rows = np.flatnonzero(data.groups >= 0) if takes_groups else np.arange(len(data))
                groups = {_SENSITIVE: data.groups[rows]} if takes_groups else {}
                estimator.fit(data.features(rows).astype(float), labels[rows], **groups)
                estimators.append(estimator)

        sentences = ["This estimator is not stored, so its run keeps predictions only."]
        if len(rows) < len(data):
            sentences.append(f"It trained on the {len(rows):,} rows that have the attribute.")
        if _takes(estimator.predict, _SENSITIVE):
            sentences.append("It is told each row's true group when it predicts.")
        predictor = _Estimators(self.name, estimators, data.shape, data.moments, settings.seed)
        return Fitted(predictor, choice=" ".join(sentences))

    def _build(self, settings: Settings) -> Any:
        """A new estimator, with the run's seed as every `random_state` in it."""
        if self.is_class:
            seeds = {name: settings.seed for name in options_of(self.given) if _is_seed(name)}
            return self.given(**settings.options, **seeds)
        estimator = copy.deepcopy(self.given)
        seeds = {name: settings.seed for name in _parameters(estimator) if _is_seed(name)}
        if changes := {**settings.options, **seeds}:
            estimator.set_params(**changes)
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

    def predict(self, features: np.ndarray, groups: np.ndarray | None = None) -> list[Predicted]:
        mean, scale = self.moments
        standardized = ((features - mean) / scale).astype(float)
        with showing_users_line(self.name), _seeded(self.seed):
            return [
                self._predict_one(estimator, classes, standardized, groups)
                for estimator, classes in zip(self.estimators, self.shape.classes, strict=True)
            ]

    def _predict_one(
        self, estimator: Any, classes: int, features: np.ndarray, groups: np.ndarray | None
    ) -> Predicted:
        def call(function: Callable[..., Any]) -> np.ndarray:
            offered = {_SENSITIVE: groups, "random_state": self.seed}
            taken = {name: value for name, value in offered.items() if _takes(function, name)}
            return np.asarray(function(features, **taken))

        predicted = call(estimator.predict)
        if predicted.shape != (len(features),) or not np.isin(predicted, range(classes)).all():
            problem = f"must return a class number from 0 to {classes - 1} for each row."
            raise wrong_result(estimator.predict, problem)

        # Probabilities are optional in scikit-learn's interface, and this is its way to ask.
        predict_proba = getattr(estimator, "predict_proba", None)
        probabilities = None if predict_proba is None else call(predict_proba)
        if probabilities is not None and probabilities.shape != (len(features), classes):
            problem = f"must return {classes} probabilities for each row."
            raise wrong_result(estimator.predict_proba, problem)
        return Predicted(predicted.astype(int), probabilities)


def _parameters(estimator: Any) -> dict[str, Any]:
    from sklearn.base import BaseEstimator

    return estimator.get_params() if isinstance(estimator, BaseEstimator) else {}


def _is_seed(name: str) -> bool:
    return name.rpartition("__")[2] == "random_state"


def _takes(function: Callable[..., Any], name: str, *, or_any_keyword: bool = False) -> bool:
    """fairlearn's reductions take the groups through `**kwargs`.

    scikit-learn's own pipelines and searches have `**params` too, but would refuse them.
    """
    parameters = inspect.signature(function).parameters
    if name in parameters:
        return True
    has_kwargs = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    return or_any_keyword and has_kwargs and not function.__module__.startswith("sklearn.")


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed NumPy's global generator, on which an estimator without a `random_state` draws."""
    before = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(before)  # noqa: NPY002
