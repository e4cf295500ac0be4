import os
import subprocess
import sys
from pathlib import Path

from numba import config

from aadcache.extraction.kernels import winograd
from aadcache.extraction.kernels.simd import kernel

KERNEL = """
from aadcache.extraction.kernels.simd import kernel

@kernel
def double(x):
    return 2 * x

print(double(21))
"""


def double(x):
    return 2 * x


def test_the_real_kernel_is_not_cached_in_the_install():
    package = Path(winograd.__file__).parents[2]
    assert not Path(winograd.convolve.stats.cache_path or "/").is_relative_to(package)


def test_numbas_own_folder_is_respected_and_its_settings_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
    assert Path(kernel(double).stats.cache_path).is_relative_to(tmp_path)
    assert config.CACHE_LOCATOR_CLASSES == ""


def test_a_kernel_runs_without_a_writable_home(tmp_path):
    Path("kernel.py").write_text(KERNEL)
    not_a_folder = str(tmp_path / "kernel.py")
    homeless = {"HOME": not_a_folder, "XDG_CACHE_HOME": not_a_folder, "NUMBA_CACHE_DIR": ""}
    printed = subprocess.check_output([sys.executable, "kernel.py"], env=os.environ | homeless)
    assert printed.strip() == b"42"
    assert not list(tmp_path.rglob("*.nbi"))
