"""Training one stack of runs on a cache, and storing each with its predictions."""

import math
import shlex
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
import pandas as pd

from aadcache import __version__
from aadcache.protocol.experiment import Experiment
from aadcache.protocol.sentinels import check_no_sentinels
from aadcache.protocol.settings import Task
from aadcache.store.cache import Cache
from aadcache.store.run_record import RunRecord
from aadcache.store.runs import save_run
from aadcache.training import records
from aadcache.training.data import WINDOW_BYTES, TrainingData
from aadcache.training.novelty import TrainingRange
from aadcache.training.plan import PlannedRun, Stack
from aadcache.training.prediction_table import PredictionTable
from aadcache.training.predictor import Fitted, Predicted, Predictor

Outcomes = dict[str, str]
"""By run id: why the run failed, or "" if it is stored."""
_DIVERGED = "the loss became NaN or infinite; lower --lr or --lambda, or standardise the features"


class Trainer:
    """One task on one cache. What its runs share is read and worked out once."""

    def __init__(self, cache: Cache, task: Task, experiment: Experiment) -> None:
        self._cache, self._task, self._reported = cache, task, experiment.reported
        self._cache_record = records.cache_reference(cache, task)
        if self._cache_record.recipe.is_imported:  # the first release did not check at import
            check_no_sentinels(
                lambda rows: cache.features(task.layer, rows),
                cache.rows,
                cache.widths[task.layer],
                f"The features in the cache '{cache.name}'",
            )
        self._data = _training_data(cache, task, experiment)
        # This also reads the features, before several threads ask for them at once.
        self._range = TrainingRange.measured(self._data).record(with_moments=not task.standardize)
        self._split = records.split_record(task, experiment)
        self._categories = records.categories(task, experiment)
        self._skipped = records.skip_counts(cache, task, experiment)

        held_out = experiment.side("val", "test").sort_index()
        self._held_out_places = held_out.index.to_numpy()
        self._held_out_groups = experiment.group_numbers(task.attrs).loc[held_out.index].to_numpy()
        self._table = PredictionTable(held_out, task, experiment.reported)

    def train(self, stack: Stack, device: str) -> Outcomes:
        all_fitted = stack.method.fit(self._data, [run.settings for run in stack.runs], device)
        all_predicted = self._predict([fitted.predictor for fitted in all_fitted])
        outcomes = {}
        for run, fitted, predicted in zip(stack.runs, all_fitted, all_predicted, strict=True):
            if fitted.is_finite() and all((target.classes >= 0).all() for target in predicted):
                record = self._record(run, fitted, device)
                save_run(stack.data, record, fitted.predictor.tensors(), self._table.csv(predicted))
                outcomes[run.id] = ""
            else:
                flags = ["--method", run.method.name, *run.settings.flags(run.method.uses)]
                outcomes[run.id] = f"{shlex.join(flags)}: {_DIVERGED}"
        return outcomes

    def _predict(self, predictors: Sequence[Predictor]) -> list[list[Predicted]]:
        """For each predictor and target. The held-out rows are read once, a batch at a time."""
        count = len(self._held_out_places)
        batches = math.ceil(16 * self._data.width * count / WINDOW_BYTES)
        by_predictor: list[list[list[Predicted]]] = [[] for _ in predictors]
        for rows in np.array_split(np.arange(count), batches):
            features = self._cache.features(self._task.layer, self._held_out_places[rows])
            for predictor, by_batch in zip(predictors, by_predictor, strict=True):
                by_batch.append(predictor.predict(features, self._held_out_groups[rows]))
        return [
            [Predicted.concatenate(list(target)) for target in zip(*by_batch, strict=True)]
            for by_batch in by_predictor
        ]

    def _record(self, run: PlannedRun, fitted: Fitted, device: str) -> RunRecord:
        options = run.method.options()
        return RunRecord(
            id=run.id,
            settings=run.settings,
            uses=run.method.uses,
            option_defaults={name: option.default for name, option in options.items()},
            revision=run.method.revision,
            own_method=run.method.own_record,
            task=self._task,
            cache=self._cache_record,
            reported=self._reported,
            categories=self._categories,
            split=self._split,
            skipped=self._skipped,
            training_range=self._range,
            curves=fitted.curves,
            choice=fitted.choice,
            converged=bool(fitted.converged),
            device=device,
            aadcache=__version__,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
        )


def _training_data(cache: Cache, task: Task, experiment: Experiment) -> TrainingData:
    train = experiment.side("train")
    places = train.index.to_numpy()
    return TrainingData(
        read=lambda rows: cache.features(task.layer, places[rows]),
        width=cache.widths[task.layer],
        target_columns=[train[name] for name in task.targets],
        attr_columns=[train[name] for name in task.attrs],
        units=pd.factorize(experiment.units[places])[0],
        blocks=places // cache.block_rows(task.layer),
        standardize=task.standardize,
        group_numbers=experiment.group_numbers(task.attrs).loc[places].to_numpy(copy=True),
    )
