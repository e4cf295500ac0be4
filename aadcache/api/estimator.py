"""The methods as a scikit-learn estimator, on the same training code as `fit`."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from aadcache.devices import resolve_devices
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.progress import log
from aadcache.protocol import groups
from aadcache.protocol.checks import check_cells, check_columns
from aadcache.protocol.sentinels import check_no_sentinels
from aadcache.protocol.settings import SAMPLINGS, Settings
from aadcache.training.data import TrainingData
from aadcache.training.methods import METHODS
from aadcache.training.model import probabilities, representation
from aadcache.training.novelty import TrainingRange


class AADClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):
    """A classifier that is trained against `sensitive_features`, and predicts without them.

    The parameters are those of `aadcache.fit`, and `method` may be any of its methods. After
    fitting, `details_` holds the training curves or what the method chose.
    """

    __metadata_request__fit = {"sensitive_features": True}

    def __init__(
        self,
        *,
        method: str = "aad",
        lambda_: float = Settings.lambda_,
        lr: float = Settings.lr,
        epochs: int = Settings.epochs,
        batch_size: int = Settings.batch_size,
        sampling: str = Settings.sampling,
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
        self.standardize = standardize
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any, *, sensitive_features: Any = None) -> Self:
        """`sensitive_features` has a column for each attribute, with None or NaN where unknown."""
        X, y = validate_data(self, X, y, dtype=np.float32)
        check_classification_targets(y)
        check_no_sentinels(X.__getitem__, len(X), X.shape[1], "The features in X")
        if sensitive_features is None or len(sensitive_features) != len(y):
            raise AadcacheError("fit needs sensitive_features=, with one row for each row of X.")
        classes, codes = np.unique(y, return_inverse=True)
        given = pd.DataFrame(sensitive_features).astype(object).reset_index(drop=True)
        rows = pd.DataFrame(
            {
                f"sensitive feature {name}": groups.grouped(values.fillna("").map(str))
                for name, values in given.items()
            }
        )
        attrs = list(rows)
        rows["y"] = pd.Categorical.from_codes(codes, list(map(str, classes)))
        check_columns(rows, ["y"], attrs)
        check_cells(rows.assign(split="train"), ["y"], attrs)

        settings = Settings(
            lambda_=self.lambda_,
            lr=self.lr,
            epochs=self.epochs,
            batch_size=self.batch_size,
            sampling=one_of("sampling", self.sampling, SAMPLINGS),
            seed=int(np.random.default_rng().integers(2**32))
            if self.random_state is None
            else self.random_state,
        )
        data = TrainingData(
            read=X.__getitem__,
            width=X.shape[1],
            target_columns=[rows["y"]],
            attr_columns=[rows[name] for name in attrs],
            units=np.arange(len(X)),
            blocks=np.arange(len(X)),
            standardize=self.standardize,
        )
        method = METHODS[one_of("method", self.method, METHODS)]
        device = resolve_devices(self.device, mps=False)[0]
        ((model, details),) = method.fit(data, [method.resolve(settings)], device)
        if not all(np.isfinite(values).all() for values in model.tensors().values()):
            raise AadcacheError("The loss became NaN or infinite. Lower lr or lambda_.")
        self.model_, self.details_, self.classes_ = model.cpu(), details, classes
        self.training_range_ = TrainingRange.measured(data)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        X = self._checked(X)
        return probabilities(self.model_, X)[0]

    def predict(self, X: Any) -> np.ndarray:
        scores = self.predict_proba(X)
        if undefined := np.flatnonzero(np.isnan(scores).any(axis=1)).tolist():
            raise AadcacheError(
                f"The probabilities of rows {listing(undefined)} are NaN, so they have no class. "
                "Their features are too large for the model."
            )
        return self.classes_[scores.argmax(axis=1)]

    def transform(self, X: Any) -> np.ndarray:
        """What the main head reads: for AAD, the features after both gates."""
        X = self._checked(X)
        return representation(self.model_, X)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")  # `lambda_` would pass for a fitted attribute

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
