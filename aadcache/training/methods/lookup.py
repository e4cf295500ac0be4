"""From what a user gives as `method` to a method, and from a stored run to its model."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from aadcache.errors import AadcacheError, listing, one_of
from aadcache.store.cache import Cache, cache_path, current_digest
from aadcache.store.runs import Run, column_prefix
from aadcache.training.data import Shape
from aadcache.training.methods import METHODS, CodeDiffers, Method

if TYPE_CHECKING:
    from aadcache.training.model import TrainedModel


def find_methods(given: Any) -> list[Method]:
    """From one method or a list of them. A pipeline or a module can be iterated, yet is one."""
    is_several = isinstance(given, list | tuple | set | dict) or type(given).__module__ == "numpy"
    listed = given if is_several else [given]
    distinct = {one if isinstance(one, str) else id(one): one for one in listed}
    return list(dict.fromkeys(find_method(one) for one in distinct.values()))


def find_method(given: Any) -> Method:
    """From a built-in name, `FILE.py:CLASS`, `module:CLASS`, a class or an instance."""
    if isinstance(given, Method):
        return given
    reference = None
    if isinstance(given, str):
        if ":" not in given and given.endswith(".py"):
            raise AadcacheError(f"Name the class as well, as in --method {given}:Mine.")
        if ":" not in given:
            return METHODS[one_of("method", given, METHODS)]
        from aadcache.training.methods.own import Reference

        reference = Reference.parse(given)
        given = reference.load()

    kind = given if isinstance(given, type) else type(given)
    torch = sys.modules.get("torch")  # a user's module has imported it already
    if torch and issubclass(kind, torch.nn.Module):
        from aadcache.training.methods.own.module import ModuleMethod

        return ModuleMethod(given, reference)
    if all(callable(getattr(kind, name, None)) for name in ("fit", "predict")):
        from aadcache.training.methods.own.estimator import EstimatorMethod

        return EstimatorMethod(given, reference, "estimator")
    raise AadcacheError(
        f"{reference or kind.__name__} is no method. Give a torch.nn.Module with a loss, "
        "or an estimator with fit and predict. Its options go in --set."
    )


def own_methods_for(runs: Sequence[Run], given: Any) -> list[Method]:
    """The code that the user supplies for stored runs of their own methods."""
    methods = [] if given is None else find_methods(given)
    names = {run.settings.method for run in runs if run.record.own_method}
    unused = [method.name for method in methods if method.name not in names]
    if unused:
        raise AadcacheError(
            f"No run here is of your own method {listing(unused)}. "
            "--method only supplies the code for such runs."
        )
    return methods


def methods_of(run: Run, offered: Sequence[Method] = ()) -> list[Method]:
    """A run never brings code of its own, so a user's method must be among the `offered` ones."""
    own = run.record.own_method
    if own is None:
        return [METHODS[one_of("method", run.settings.method, METHODS)]]
    if own.kind == "estimator":
        raise AadcacheError(
            f"Run {run.id} is of the estimator {run.settings.method}, and keeps predictions only. "
            "Estimators are never stored, since opening one could run any code."
        )
    if namesakes := [method for method in offered if method.name == run.settings.method]:
        return namesakes
    how = f"--method {own.reference}" if own.reference else "method= in Python"
    raise AadcacheError(
        f"Run {run.id} is of your own method, and a run holds no code. Name it again, with {how}."
    )


def load_model(run: Run, offered: Sequence[Method] = ()) -> "TrainedModel":
    def sizes(columns: Sequence[str]) -> tuple[int, ...]:
        return tuple(len(run.record.categories[name]) for name in columns)

    shape = Shape(run.cache.width, sizes(run.task.targets), sizes(run.task.attrs))
    for method in methods_of(run, offered):
        with suppress(CodeDiffers):
            model = method.load(shape, run.settings.options, run.tensors())
            if run.record.decisions:
                model.decide_by(run.record.decisions)
            if run.record.own_method and not run.record.fates:
                _check_on_stored_rows(run, model)
            return model
    raise AadcacheError(
        f"That is not the {run.settings.method} that run {run.id} was trained with, or it "
        "has changed since. Restore that version, or fit again."
    )


def _check_on_stored_rows(run: Run, model: "TrainedModel") -> None:
    """A run from before format 3 has no logits on noise, so only its cache can vouch for code."""
    if current_digest(run.data, run.cache.name) != run.cache.digest:
        return
    target = run.task.targets[0]
    stored = run.predictions().drop_duplicates("file").set_index("file")
    with Cache(cache_path(run.data, run.cache.name)) as cache:
        files = cache.labels["file"].drop_duplicates(keep=False)
        files = files[files.isin(stored.index)].head(64)
        now = model.probabilities(cache.features(run.task.layer, files.index.to_numpy()))[0]
    prefix = column_prefix(run.task.targets, target)
    then = stored.loc[files, [f"{prefix}p_{name}" for name in run.record.categories[target]]]
    if not np.allclose(now, then, atol=0.01):
        raise CodeDiffers
