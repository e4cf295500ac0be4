"""benchmarks/gpu.py on the CPU. It runs only the tests marked `cuda`, so never these again."""

import re
import subprocess
import sys

import pytest
from helpers import ROOT
from made_up_yunet import save_yunet

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the script is for Linux")


def gpu_script(*arguments, status):
    """The output before the summary, and the summary."""
    command = [sys.executable, ROOT / "benchmarks" / "gpu.py", "--device", "cpu", "--small"]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout.split("== summary")


def targets_in(summary):
    """Of the rows that have both figures, a ratio and a verdict."""
    row = r"^(\S.+?) +[\d,.]+ +[\d,.]+ (?:images/s|s) +[\d.]+x +([\d.]+)x, (?:met|missed)"
    return {name: float(target) for name, target in re.findall(row, summary, re.MULTILINE)}


def test_offline_every_part_passes_but_the_one_that_needs_the_detector():
    output, summary = gpu_script("--patience", "10", status=0)

    passed = re.findall(r"^(\w+) +passed$", summary, re.MULTILINE)
    assert passed == ["tests", "commands", "crops", "resnet", "fits"]
    assert re.search("alignment +skipped: .*YuNet.*aadcache download.*--detector", summary)
    assert "needs a CUDA GPU" in output and "deselected" in output
    assert "Cache morph: 32 rows" in output and "Who is served worst?" in output
    assert targets_in(summary) == {
        "LightCNN-29 on crops": 2.4,
        "ResNet-50 on crops": 1.5,
        "one fit": 2.5,
        "30 runs": 12,
    }


def test_with_a_detector_alignment_is_timed():
    flags = ["--detector", save_yunet(), "--patience", "10"]
    _, summary = gpu_script("--only", "alignment", *flags, status=0)
    assert targets_in(summary) == {"portraits, with alignment": 2}
    assert "a second cache of them" in summary


def test_a_part_that_fails_does_not_stop_the_next():
    _, summary = gpu_script("--only", "commands", "alignment", "--detector", "absent", status=1)
    assert re.findall(r"(\w+) +FAILED with exit status 1", summary) == ["commands", "alignment"]


def test_a_part_that_runs_out_of_time_does_not_stop_the_next():
    _, summary = gpu_script("--only", "tests", "fits", "--patience", "0", status=1)
    assert re.findall(r"(\w+) +FAILED: it ran out of time", summary) == ["tests", "fits"]
