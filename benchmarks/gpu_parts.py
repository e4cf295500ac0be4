"""The parts of gpu.py. Each takes its options, raises if it fails, and may yield timed rows."""

import importlib.util
import re
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from common import photos
from portraits import SIZES, lay_out_as_morph, made_up_portraits, portraits

from aadcache.extraction.downloads import DETECTOR_FILE, DETECTOR_REPOSITORY, HUB, find_detector
from aadcache.store.files import data_folder

PROJECT = Path(__file__).absolute().parents[1]
DIFFERENT_PORTRAITS = 500


class Row(NamedTuple):
    name: str
    script: float
    ours: float
    unit: str = "images/s"
    error: float | None = None  # against fp32


class Skipped(Exception):
    """A part cannot run here. The message says what it needs."""


def cuda_tests(options: Namespace) -> None:
    require("pytest", "xdist", "hypothesis", "timm", extra="test")
    tests = "tests/extraction/test_extract.py" if options.small else "tests"
    flags = ["-m", "cuda", "-n", "0", "-q", "-p", "no:cacheprovider"]
    run("-m", "pytest", tests, *flags, folder=PROJECT)


def readme_commands(options: Namespace) -> None:
    count = options.images or (32 if options.small else 2048)
    try:
        detector = local_detector(options)
        align = ["--detector", detector]
        files = faces(options, detector, count)
    except Skipped as reason:
        print(f"The faces are made up, and are not aligned. {reason}", flush=True)
        align = ["--align", "none"]
        files = made_up_portraits(SIZES[0], count)
    lay_out_as_morph(options.folder / "morph", files, count)

    aadcache = ["-m", "aadcache", "--data", options.folder]
    device = ["--device", options.device]
    run(*aadcache, "extract", "--dataset", "morph", "--weights", "random", *align, *device)
    run(*aadcache, "fit", "--attr", "ethnicity", "--lambda", "6", *device)
    run(*aadcache, "report")


def alignment(options: Namespace) -> Iterator[Row]:
    detector = local_detector(options)
    counts = image_counts(options, 15_000)
    files = faces(options, detector, min(counts["all"], DIFFERENT_PORTRAITS))
    for name, count in counts.items():
        lay_out_as_morph(options.folder / name, files, count)

    # These import torch, which takes seconds that the other parts can do without.
    from plain_extract import aligning_reader
    from timed_extraction import Contest

    contest = Contest("lightcnn29", "morph", options)
    script = contest.script_speed(aligning_reader(detector, SIZES[0]))
    yield Row("portraits, with alignment", script, contest.our_speed(detector=detector))
    yield Row("  a second cache of them", script, contest.our_speed("second", detector=detector))


def lightcnn_crops(options: Namespace) -> Iterator[Row]:
    from plain_extract import read_grey_crop
    from timed_extraction import Contest

    write_crops(options, 55_000)
    contest = Contest("lightcnn29", "table", options)
    script = contest.script_speed(read_grey_crop)
    yield Row("LightCNN-29 on crops", script, contest.our_speed(), error=contest.error())
    for precision in ("tf32", "bf16", "fp32") if options.device == "cuda" else ():
        speed = contest.our_speed(precision=precision)
        yield Row(f"  with --precision {precision}", script, speed, error=contest.error())


def resnet_crops(options: Namespace) -> Iterator[Row]:
    require("timm", extra="timm")
    from plain_extract import timm_reader
    from timed_extraction import Contest

    write_crops(options, 12_000)
    contest = Contest("timm:test_resnet" if options.small else "timm:resnet50", "table", options)
    script = contest.script_speed(timm_reader(contest.network))
    yield Row("ResNet-50 on crops", script, contest.our_speed(), error=contest.error())


def fits(options: Namespace) -> Iterator[Row]:
    command = [sys.executable, "-u", PROJECT / "benchmarks" / "fit.py", "--device", options.device]
    command += ["--repeats", str(options.repeats), *(["--small"] if options.small else [])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            if times := re.match(r"(.+): script ([\d.]+) s, aadcache ([\d.]+) s", line):
                yield Row(times[1], float(times[2]), float(times[3]), "s")
    if process.returncode:
        sys.exit(process.returncode)


PARTS = {
    "tests": (cuda_tests, 100),
    "commands": (readme_commands, 60),
    "alignment": (alignment, 50),
    "crops": (lightcnn_crops, 80),
    "resnet": (resnet_crops, 40),
    "fits": (fits, 250),
}
"""Each part, and its share of the ten minutes in seconds."""


def run(*arguments: object, folder: Path | None = None) -> None:
    """Run Python with its output in view, and end this part if it fails."""
    if status := subprocess.call([sys.executable, *map(str, arguments)], cwd=folder):
        sys.exit(status)


def require(*modules: str, extra: str) -> None:
    for module in modules:
        if not importlib.util.find_spec(module):
            raise Skipped(f'It needs {module}: pip install -e ".[{extra}]"')


def local_detector(options: Namespace) -> Path:
    """As `extract` finds it, but without a download."""
    path = (data_folder(None) / "weights" / DETECTOR_FILE).absolute()
    if not options.detector and not path.is_file():
        raise Skipped(
            f"Finding faces needs YuNet's file, which is not at {path}. Run `aadcache download` "
            f"with a network, or fetch it from {HUB}/{DETECTOR_REPOSITORY} and give --detector."
        )
    return find_detector(options.detector, path.parent)


def faces(options: Namespace, detector: Path, count: int) -> list[bytes]:
    if options.source:
        return portraits(options.source, detector, SIZES[0], count)
    return made_up_portraits(SIZES[0], count)


def image_counts(options: Namespace, usual: int) -> dict[str, int]:
    """The sizes of the folder that is timed, and of the one that warms up."""
    count = options.images or (2 if options.small else usual)
    # The last, shorter batch has the same length in both, so that its kernels are ready too.
    return {"all": count, "few": min(count, 2048 + count % 512)}


def write_crops(options: Namespace, usual: int) -> None:
    for name, count in image_counts(options, usual).items():
        photos(options.folder / name, count, options.source)
