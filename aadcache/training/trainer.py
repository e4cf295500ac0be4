"""Training a plan's stacks on a cache, and storing each run with its predictions.

A *stack* is models of one method that train together on one *task*: what to learn, from which rows.
They are fitted, scored on the validation and test rows, calibrated on held-out rows, and stored.
"""

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, repeat
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import save

from aadcache.devices import resolve_devices, torch_threads
from aadcache.errors import AadcacheError
from aadcache.protocol.experiment import Experiment
from aadcache.protocol.settings import Task
from aadcache.store.cache import Cache
from aadcache.store.records import now
from aadcache.store.runs import MODEL, PREDICTIONS, SCORES, TRAINED_ON, Run, save_run
from aadcache.training.data import WINDOW_BYTES, TrainingData
from aadcache.training.decisions.calibration import NOT_CALIBRATED, as_given, calibrate
from aadcache.training.decisions.held_out import fit_with_held_out
from aadcache.training.decisions.redeciding import Outcomes, encode_scores, save_each_point
from aadcache.training.fingerprinting import training_fingerprints
from aadcache.training.guessing import Guesses
from aadcache.training.model import Decision
from aadcache.training.novelty import TrainingRange
from aadcache.training.plan import PlannedModel, Stack, experiment_of
from aadcache.training.predictor import Fitted, HeldOut, Predictor, Scores
from aadcache.training.records import PredictionTable, shared_record
from aadcache.workers import prefetch

_DIVERGED = "the loss became NaN or infinite; lower --lr or --lambda, or standardise the features"
_PLENTY_OF_VALIDATION_ROWS = 1000
_LEAST_VALIDATION_SHARE = 0.1
_WIDTH_WORTH_THREADS = 1024
_ROWS_WORTH_THREADS = 50_000
_MOST_THREADS_IF_NARROW = 4
_FLOAT_BYTES = 4


class Trainer:
    """One task on one cache. What its runs share is read and worked out once."""

    def __init__(
        self, cache: Cache, task: Task, experiment: Experiment, guesses: Guesses | None
    ) -> None:
        self._cache, self._task = cache, task
        self._data = _training_data(cache, task, experiment)
        self._words = guesses.record if guesses else None
        if guesses:  # only the methods see them, and the experiment keeps the true labels
            numbers = guesses.column.cat.codes.to_numpy(np.int64)
            self._data = replace(
                self._data,
                attr_columns=[guesses.column],
                group_numbers=numbers,
                labelled_groups=self._data.groups,
            )
        # This also reads the features, before several threads ask for them at once.
        self._range = TrainingRange.measured(self._data).record(with_moments=not task.standardize)
        self._shared_record = shared_record(cache, task, experiment)
        learned_from = experiment.side("train", "val").index.to_numpy()
        self._trained_on = training_fingerprints(cache, task.layer, learned_from).to_bytes()

        scored = experiment.side("val", "test").sort_index()
        self._scored_places = scored.index.to_numpy()
        self._scored_groups = experiment.group_numbers(task.attrs).loc[scored.index].to_numpy()
        self._scored_units = experiment.units[self._scored_places]
        self._scored_targets = np.column_stack([scored[name].cat.codes for name in task.targets])
        self._is_validation = (scored["split"] == "val").to_numpy()
        self._table = PredictionTable(scored, task, experiment.reported)

    def train(self, stack: Stack, device: str, *, has_spare_core: bool = False) -> Outcomes:
        settings = [model.settings for model in stack.models]
        fit = partial(stack.method.fit, device=device)
        validation = self._scored_targets[self._is_validation]
        enough = min(_PLENTY_OF_VALIDATION_ROWS, _LEAST_VALIDATION_SHARE * len(self._data))
        validates = len(validation) >= enough and self._data.has_every_class(validation)
        if validates:
            all_fitted = fit(self._data, settings)
        else:
            has_no_pilot = stack.method.stacks and settings[0].epochs is not None
            side_by_side = has_no_pilot and has_spare_core and not self._data.streamed
            all_fitted = fit_with_held_out(fit, self._data, settings, side_by_side=side_by_side)

        all_scores = self._scores([fitted.predictor for fitted in all_fitted])
        all_held_out = [fitted.held_out for fitted in all_fitted]
        if validates:
            all_held_out = list(map(self._held_out_with_validation, all_fitted, all_scores))

        outcomes: Outcomes = {}
        for results in zip(stack.models, all_fitted, all_scores, all_held_out, strict=True):
            outcomes |= self._store(stack.data, device, *results)
        return outcomes

    def _held_out_with_validation(self, fitted: Fitted, scores: list[Scores]) -> Sequence[HeldOut]:
        """For each target of a run. An estimator without probabilities gives none."""
        rows = self._is_validation
        # Validation rows are scored by the final model, so the method's own held-out rows are
        # taken only if there are over twice as many. But a user's own network may know those.
        has_more = fitted.held_out and len(fitted.held_out[0].labels) > 2 * rows.sum()
        if has_more and not self._data.logit_names:
            return fitted.held_out
        held_out = []
        for target, (_, logits, guesses) in enumerate(scores):
            if logits is None:
                return []
            labels = self._scored_targets[rows, target].astype(int)
            weights = self._data.with_real_shares(np.ones(len(labels)), labels, target)
            guesses = guesses[rows] if fitted.guesses_group else guesses[rows, :0]
            groups, units = self._scored_groups[rows], self._scored_units[rows]
            held_out.append(HeldOut(logits[rows], guesses, labels, groups, weights, units))
        return held_out

    def _store(
        self,
        folder: Path,
        device: str,
        model: PlannedModel,
        fitted: Fitted,
        scores: list[Scores],
        held_out: Sequence[HeldOut],
    ) -> Outcomes:
        """Calibrate one model, and save it at each operating point that is wanted."""
        method = model.method
        logits = [target.logits for target in scores if target.logits is not None]
        if not fitted.is_finite() or not all(map(_give_probabilities, logits)):
            flags = ["--method", method.name, *model.settings.flags(method.uses)]
            return dict.fromkeys(model.wanted, f"{shlex.join(flags)}: {_DIVERGED}")

        calibrated = as_given if fitted.is_given else calibrate
        decisions = list(map(calibrated, held_out)) if held_out else [NOT_CALIBRATED] * len(scores)
        by_target = zip(decisions, scores, strict=True)
        predicted = [Decision(decision).predict(target) for decision, target in by_target]
        contents = {
            MODEL: save(fitted.predictor.tensors()),
            PREDICTIONS: self._table.csv(predicted),
            TRAINED_ON: self._trained_on,
        }
        if held_out:
            contents[SCORES] = encode_scores(held_out, scores)
        record = self._shared_record(
            id=model.id,
            settings=model.settings,
            uses=method.uses,
            option_defaults={name: option.default for name, option in method.options().items()},
            revision=method.revision,
            own_method=method.own_record,
            training_range=self._range,
            curves=fitted.curves,
            choice=fitted.choice,
            converged=bool(fitted.converged),
            decisions=decisions,
            guesses_group=fitted.guesses_group,
            told_the_group=fitted.told_the_group,
            words=self._words,
            device=device,
            created=now(),
        )
        trained = Run(folder / "runs" / model.id, record, folder, unsaved=contents)
        outcomes = save_each_point(trained, model.wanted)
        if all(outcomes.values()):  # every point failed, so keep the model at its own rule
            save_run(trained)
        return outcomes

    def _scores(self, predictors: Sequence[Predictor]) -> list[list[Scores]]:
        """For each predictor and target, on validation and test rows, which are read only once."""
        count = len(self._scored_places)
        batches = math.ceil(_FLOAT_BYTES * self._data.width * count / (WINDOW_BYTES / 4))
        by_predictor: list[list[list[Scores]]] = [[] for _ in predictors]
        for rows in np.array_split(np.arange(count), batches):
            features = self._cache.features(self._task.layer, self._scored_places[rows])
            for predictor, by_batch in zip(predictors, by_predictor, strict=True):
                by_batch.append(predictor.scores(features, self._scored_groups[rows]))
        return [
            [Scores.concatenate(target) for target in zip(*by_batch, strict=True)]
            for by_batch in by_predictor
        ]


def _give_probabilities(logits: np.ndarray) -> bool:
    """Whether their softmax is a number: each row's highest logit is finite, and none is NaN."""
    return bool(np.isfinite(logits.max(axis=1)).all())


def _training_data(cache: Cache, task: Task, experiment: Experiment) -> TrainingData:
    train = experiment.side("train")
    places = train.index.to_numpy()
    unthinned = train
    if task.skew is not None:
        unthinned = experiment_of(cache, replace(task, skew=None)).side("train")
    return TrainingData(
        read=lambda rows: cache.features(task.layer, places[rows]),
        width=cache.widths[task.layer],
        target_columns=[train[name] for name in task.targets],
        attr_columns=[train[name] for name in task.attrs],
        unthinned_targets=[unthinned[name] for name in task.targets],
        units=pd.factorize(experiment.units[places])[0],
        blocks=places // cache.block_rows(task.layer),
        standardize=task.standardize,
        logit_names=cache.recipe.classes,
        group_numbers=experiment.group_numbers(task.attrs).loc[places].to_numpy(copy=True),
    )


def train_here(
    plan: Sequence[Stack],
    cache: Cache,
    first: Experiment,
    device: str,
    cores: int,
    guesses: Mapping[str, Guesses],
) -> Iterator[Outcomes]:
    """On this machine's cores or its one GPU. `first` is the experiment of the first task.

    `guesses` are those of each task that has descriptions, under its `repr`.
    """

    def with_trainers() -> Iterator[tuple[Trainer, Stack]]:
        """A task's features are read only when its first stack comes up."""
        for task, stacks in groupby(plan, lambda stack: stack.task):
            experiment = first if task == plan[0].task else experiment_of(cache, task)
            trainer = Trainer(cache, task, experiment, guesses.get(repr(task)))
            yield from zip(repeat(trainer), stacks)

    def train(work: tuple[Trainer, Stack], has_spare_core: bool = False) -> Outcomes:
        trainer, stack = work
        return trainer.train(stack, device, has_spare_core=has_spare_core)

    # Threads on one task share its features, but each queued task holds a copy of its own.
    width, rows = max(cache.widths[stack.task.layer] for stack in plan), len(first.side("train"))
    copies = 1 if plan[0].task == plan[-1].task else 2 * cores + 1
    copies_fit = _FLOAT_BYTES * width * rows * copies <= WINDOW_BYTES
    side_by_side = device == "cpu" and len(plan) > 1 and copies_fit

    for takes_steps, work in groupby(with_trainers(), lambda pair: pair[1].method.stacks):
        if takes_steps and side_by_side:
            with torch_threads(1):
                yield from prefetch(train, work, cores)
        else:
            threads = _threads_for_steps(width, rows, cores) if takes_steps else cores
            has_spare_core = device == "cpu" and threads < cores
            with torch_threads(threads):
                yield from map(partial(train, has_spare_core=has_spare_core), work)


def train_on_worker(stack: Stack, device: str, guesses: Mapping[str, Guesses]) -> Outcomes:
    with Cache(stack.cache) as cache:
        if cache.digest != stack.cache_digest:
            raise AadcacheError(f"{stack.cache} changed during the sweep. Run the command again.")
        task = stack.task
        trainer = Trainer(cache, task, experiment_of(cache, task), guesses.get(repr(task)))
        with torch_threads(1):
            return trainer.train(stack, resolve_devices(device, mps=False)[0])


def _threads_for_steps(width: int, rows: int, cores: int) -> int:
    """A narrow step's matrix products are too short to share, unless its batch is large."""
    if width >= _WIDTH_WORTH_THREADS:
        return cores
    return min(cores, _MOST_THREADS_IF_NARROW) if rows >= _ROWS_WORTH_THREADS else 1
