"""Made-up data that the tests share."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import aadcache
from aadcache.protocol.groups import grouped
from aadcache.store.runs import Run, find_folder
from aadcache.training.data import TrainingData

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the real data in ../shared")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
DEVICES = ["cpu", pytest.param("cuda:0", marks=needs_cuda)]


def people(rows=400, width=16, seed=0, rare=0.5):
    """Features that carry gender, ethnicity and age. `rare` is the share against the skew."""
    rng = np.random.default_rng(seed)
    white, age = rng.random(rows) < 0.5, rng.integers(1, 51, rows)
    male = white ^ (rng.random(rows) < rare)
    features = rng.standard_normal((rows, width)).astype(np.float32)
    features[:, :4] += 1.6 * male[:, None]
    features[:, 3:9] += 2.0 * white[:, None]
    features[:, 9] += age / 10
    labels = {
        "file": [f"{row}.jpg" for row in range(rows)],
        "gender": np.where(male, "male", "female"),
        "ethnicity": np.where(white, "White", "Asian"),
        "age": age,
    }
    return features, pd.DataFrame(labels)


def training_data(features, labels, targets=("gender",), attrs=("ethnicity",), **changes):
    def column(name):
        return pd.Series(grouped(labels[name].astype(str)), name=name)

    return TrainingData(
        **{
            "read": features.__getitem__,
            "width": features.shape[1],
            "target_columns": list(map(column, targets)),
            "attr_columns": list(map(column, attrs)),
            "units": np.arange(len(labels)),
            "blocks": np.arange(len(labels)) // 8,
            "standardize": True,
            **changes,
        }
    )


def noise_image(path, seed, size=(40, 48)):
    path.parent.mkdir(parents=True, exist_ok=True)
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC).save(path)
    return path


def photo_folder(root, count):
    """Images with labels.csv, whose four cells are even."""
    rows = [
        (f"{i}.jpg", ["male", "female"][i % 2], ["White", "Asian"][i // 2 % 2])
        for i in range(count)
    ]
    for seed, (file, *_) in enumerate(rows):
        noise_image(root / file, seed)
    labels = pd.DataFrame(rows, columns=["file", "gender", "ethnicity"])
    labels.to_csv(root / "labels.csv", index=False)
    return labels


class Tiny(torch.nn.Module):
    """A backbone that counts the images it is given."""

    seen = []

    def __init__(self, seed=0):
        super().__init__()
        weight = torch.randn(12, 192, generator=torch.Generator().manual_seed(seed))
        self.weight = torch.nn.Parameter(weight)

    def forward(self, x):
        if not torch.compiler.is_exporting():
            Tiny.seen.append(int(x.flatten(1).any(1).sum()))
        return (x.flatten(1)[:, None] * self.weight).sum(-1)


def extract_tiny(dataset="table", **options):
    """The cache's description, and how many images went through the network."""
    Tiny.seen.clear()
    defaults = {
        "backbone": Tiny(),
        "preprocessing": aadcache.Preprocessing(size=8),
        "device": "cpu",
    }
    return aadcache.extract(dataset, **{**defaults, **options}), sum(Tiny.seen)


def stored(id_, data="data"):
    return Run.load(find_folder(Path(data), id_))


def offered_flags(refusal):
    """The flags that each line of a refusal offers, ready to add to the command."""
    return re.findall(r"give (--.*)", refusal)


def runs_of(result):
    return json.loads(result.stdout)["runs"]


def process(*arguments, **options):
    command = [sys.executable, "-m", "aadcache", *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def imports_torch(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "aadcache", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return any(line.endswith(" torch") for line in done.stderr.splitlines())
