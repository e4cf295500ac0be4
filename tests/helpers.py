"""Made-up data, and readers of the files in docs/formats.md. Nothing here is internal."""

import csv
import hashlib
import io
import json
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from click.testing import CliRunner
from PIL import Image

import aadcache
from aadcache.cli import cli

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the real data in ../shared")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
DEVICES = ["cpu", pytest.param("cuda:0", marks=needs_cuda)]
FORMATS = {
    "text": ".txt",
    "json": ".json",
    "csv": ".csv",
    "markdown": ".md",
    "latex": ".tex",
    "html": ".html",
}
LANDMARKS = ("left_eye_x", "left_eye_y", "right_eye_x", "right_eye_y", "mouth_x", "mouth_y")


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


def features_of(cache, layer="embedding"):
    """A layer of a cache that passes its checksums."""
    aadcache.info(cache.name, verify=True, data=cache.path.parents[1])
    with h5py.File(cache.path) as file:
        return file["features"][layer][:]


def landmarks_of(cache):
    with h5py.File(cache.path) as file:
        return file["landmarks"][:]


def checksum_of(config):
    return hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()


def config_of(id_, data="data"):
    config = json.loads(Path(data, "runs", id_, "config.json").read_bytes())
    checksum = config.pop("checksum")
    assert checksum == checksum_of(config)
    return config


@contextmanager
def editing_config(id_):
    """Change a run's config.json, as another release would have written it."""
    config = config_of(id_)
    yield config
    content = json.dumps({**config, "checksum": checksum_of(config)})
    Path("data/runs", id_, "config.json").write_text(content)


def file_of(id_, name, data="data"):
    content = Path(data, "runs", id_, name).read_bytes()
    assert hashlib.sha256(content).hexdigest() == config_of(id_, data)["files"][name]
    return content


def predictions_of(id_, data="data"):
    """A run's predictions.csv, with probabilities as floats and everything else as text."""
    text = file_of(id_, "predictions.csv", data).decode()
    header, *rows = csv.reader(io.StringIO(text, newline=""))
    table = pd.DataFrame(rows, columns=header, dtype=object)
    return table.astype({name: float for name in header if re.match(r"(.+\.)?p_", name)})


def weights_of(id_, data="data"):
    return safetensors.numpy.load(file_of(id_, "model.safetensors", data))


def offered_flags(refusal):
    """The flags that each line of a refusal offers, ready to add to the command."""
    return re.findall(r"give (--.*)", refusal)


def choices(request):
    """The names that a request for an unknown one is told to choose from."""
    with pytest.raises(aadcache.AadcacheError) as refusal:
        request()
    return re.search(r"Choose from: (.*?)\.(\s|$)", str(refusal.value))[1].split(", ")


def built_in_methods():
    """Those that train, as `aadcache fit --help` lists them."""
    words = " ".join(CliRunner().invoke(cli, ["fit", "--help"]).stdout.split())
    names = re.search(r"--method LIST (.*?), or your own", words)[1].split(", ")
    return [name for name in names if name != "original"]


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


def noise_by_patient():
    """Each of 100 patients has six rows that look alike, and a label that is a coin flip."""
    rng = np.random.default_rng(0)
    patient = np.arange(600) // 6
    features = rng.standard_normal((100, 128))[patient] + 0.1 * rng.standard_normal((600, 128))
    labels = {"patient_id": patient, "ill": rng.integers(2, size=100)[patient], "site": patient % 2}
    return features, pd.DataFrame(labels)
