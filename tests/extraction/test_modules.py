"""A user's own module as the backbone."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, features_of, photo_folder
from torch import nn

import aadcache
from aadcache import AadcacheError, Preprocessing

SMALL = Preprocessing(size=8)


class Net(nn.Module):
    def __init__(self, pool=2, scale=1.0, shift=0.0, channels=3):
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            self.conv = nn.Conv2d(channels, 4, 3)
        self.pool, self.scale, self.calls = nn.MaxPool2d(pool, stride=4), scale, 0
        self.register_buffer("shift", torch.tensor(shift), persistent=False)

    def forward(self, x):
        self.calls += 1
        x = self.pool(self.conv(x)) * self.scale + self.shift
        return x.view(len(x), -1)


class InNumPy(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, x):
        return torch.from_numpy(np.tanh(x.numpy() * self.scale))


def with_other_forward():
    def forward(self, x):
        return Net.forward(self, x).abs()

    return type("Net", (Net,), {"forward": forward})()


CHANGED = {
    "argument": lambda: Net(pool=1),
    "attribute": lambda: Net(scale=1.001),
    "buffer": lambda: Net(shift=1.0),
    "forward": with_other_forward,
}


@pytest.fixture(autouse=True)
def photos():
    photo_folder(Path("data/table"), 24)


def extract(module, preprocessing=SMALL, **options):
    options = {"device": "cpu", **options}
    return aadcache.extract("table", backbone=module, preprocessing=preprocessing, **options)


def computation(module):
    return extract(module, replace=True).recipe["computation"]


@pytest.mark.parametrize("changed", CHANGED.values(), ids=CHANGED)
def test_a_changed_module_is_never_answered_from_the_old_cache(changed):
    before = features_of(extract(Net()))
    with pytest.raises(AadcacheError, match="other features.*replace=True"):
        extract(changed())
    after = features_of(extract(changed(), replace=True))
    assert not np.array_equal(after, before)
    assert np.array_equal(after, features_of(extract(changed(), name="fresh")))


def test_an_unchanged_module_is_reused_whatever_it_did_meanwhile():
    module = Net()
    path = extract(module).path
    written = path.stat().st_mtime_ns
    module(torch.ones(2, 3, 8, 8))
    extract(module.eval())
    assert path.stat().st_mtime_ns == written


def test_another_process_knows_the_same_module():
    script = (
        f"import sys; sys.path += [{str(ROOT / 'tests')!r}, {str(Path(__file__).parent)!r}]\n"
        "from test_modules import Net, computation; print(computation(Net()))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    shutil.rmtree("data/cache")
    assert printed.strip() == computation(Net())


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="PyTorch 2.16 has no TorchScript")
def test_torchscript_is_seen_through():
    first, same, other = (computation(torch.jit.script(Net(pool))) for pool in (2, 2, 1))
    assert first == same != other


def test_work_outside_torch_counts_too():
    assert computation(InNumPy(1)) == computation(InNumPy(1)) != computation(InNumPy(2))


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_module_that_calls_view_runs(mode):
    info = extract(Net(channels=len(mode)), Preprocessing(size=8, mode=mode))
    assert features_of(info).shape == (24, 16)


def test_predict_refuses_a_changed_module():
    extract(Net())
    id_ = aadcache.fit(attr="ethnicity", method="linear").runs["id"][0]
    assert len(aadcache.predict(id_, "data/table", weights=Net())) == 24
    with pytest.raises(AadcacheError, match="computes something else"):
        aadcache.predict(id_, "data/table", weights=Net(scale=2.0))


def test_preprocessing_is_used_as_meant():
    loose = Preprocessing(size=np.int64(8), mode="rgb", resize="Squash", mean=np.zeros(3), std=2)
    exact = Preprocessing(size=8, resize="squash", mean=(0.0, 0.0, 0.0), std=(2.0,))
    assert loose == exact
    assert np.array_equal(
        features_of(extract(Net(), loose)), features_of(extract(Net(), exact, name="b"))
    )


@pytest.mark.parametrize(
    "wrong",
    [{"size": (8, 8)}, {"size": 7.5}, {"crop": 0}, {"std": 0}, {"mean": (0, 0)}, {"mean": "x"}],
    ids=str,
)
def test_bad_preprocessing_is_refused(wrong):
    with pytest.raises(AadcacheError, match=next(iter(wrong))):
        Preprocessing(**wrong)
