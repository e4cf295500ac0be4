"""The CUDA graphs of the gradient loop, with a stand-in that records and replays on the CPU."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import people
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from training_rows import training_data

from aadcache.protocol.settings import Settings, usual_settings
from aadcache.training import data as data_module
from aadcache.training.gradient import loop
from aadcache.training.methods import METHODS

STACKED = [name for name, method in METHODS.items() if method.stacks]
SCHEDULES = {
    "paper": Settings(lr=0.005, epochs=3, weight_decay=0.1),
    "adaptive": replace(usual_settings("all"), epochs=3),
}


class RecordedGraph(TorchDispatchMode):
    """Like a CUDA graph, it changes nothing while it is captured, and replays no Python."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        assert "_local_scalar_dense" not in str(operation), "a graph cannot hand Python a value"
        keywords = keywords or {}
        if operation._schema.is_mutable:
            self.calls.append((operation, arguments, keywords, None))
            return keywords.get("out", arguments[0] if operation._schema.returns else None)
        result = operation(*arguments, **keywords)
        if not operation.is_view:
            self.calls.append((operation, arguments, keywords, result))
        return result

    @torch.no_grad()
    def replay(self):
        RecordedGraph.replays += 1
        for operation, arguments, keywords, result in self.calls:
            new = operation(*arguments, **keywords)
            if result is not None:
                for old, values in zip(tree_leaves(result), tree_leaves(new), strict=True):
                    old.copy_(values)


def replay_on_the_cpu(monkeypatch):
    @contextmanager
    def capturing(graph, device):
        with graph:
            yield

    def replaying(self, *arguments, real=loop.Loop.__init__):
        real(self, *arguments)
        self._replays = True

    monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedGraph)
    monkeypatch.setattr(loop, "_capturing", capturing)
    monkeypatch.setattr(loop.Loop, "__init__", replaying)
    monkeypatch.setattr(RecordedGraph, "replays", 0)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(
    ("name", "streamed"), [*((name, False) for name in STACKED), ("aad", True)]
)
def test_replayed_steps_train_as_plain_ones_do(name, streamed, schedule, monkeypatch):
    if streamed:
        monkeypatch.setattr(data_module, "WINDOW_BYTES", 4 * 16 * 900)
    features, labels = people(1230 if streamed else 230, rare=0.2)
    data = training_data(features, labels)
    stack = [SCHEDULES[schedule], replace(SCHEDULES[schedule], seed=1, lr=0.002)]
    plain = METHODS[name].fit(data, stack, "cpu")

    replay_on_the_cpu(monkeypatch)
    replayed = METHODS[name].fit(data, stack, "cpu")

    assert RecordedGraph.replays > 5
    for ours, theirs in zip(replayed, plain, strict=True):
        assert ours.curves == theirs.curves
        both = [one.predictor.probabilities(features)[0] for one in (ours, theirs)]
        assert np.array_equal(*both)


def test_rates_do_not_go_to_the_device_at_every_step():
    """Such a copy would make Python wait for the GPU, step after step."""

    class Arrivals(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
            self.count += "lift_fresh" in str(operation)  # a tensor made from the host's values
            return operation(*arguments, **(keywords or {}))

    data = training_data(*people(1000))
    with Arrivals() as arrivals:
        METHODS["traditional"].fit(data, [Settings(epochs=1, batch_size=5)], "cpu")
    assert 0 < arrivals.count < 50  # of 200 steps
