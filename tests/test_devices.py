"""PyTorch has an old and a new set of TF32 switches. Both can be set and read without a GPU."""

import pytest
import torch
from torch import backends

from aadcache.devices import cuda_arithmetic

NEW_SWITCHES = {
    "everything": backends,
    "cudnn": backends.cudnn,
    "conv": backends.cudnn.conv,
    "rnn": backends.cudnn.rnn,
    "matmul": backends.cuda.matmul,
    "cpu matmul": backends.mkldnn.matmul,
}
OLD_SWITCHES = {
    "old cudnn": lambda: backends.cudnn.allow_tf32,
    "old matmul": lambda: backends.cuda.matmul.allow_tf32,
    "old precision": torch.get_float32_matmul_precision,
}
USERS_PROGRAMS = [
    "pass",
    "backends.cudnn.allow_tf32 = False",
    "backends.cuda.matmul.allow_tf32 = True",
    "torch.set_float32_matmul_precision('high')",
    "torch.set_float32_matmul_precision('medium')",
    "backends.fp32_precision = 'tf32'",
    "backends.fp32_precision = 'ieee'",
    "backends.cudnn.fp32_precision = 'tf32'",
    "backends.cudnn.conv.fp32_precision = 'ieee'",
    "backends.cuda.matmul.fp32_precision = 'tf32'",
    "backends.mkldnn.matmul.fp32_precision = 'bf16'",
    "backends.cudnn.allow_tf32 = False; backends.cudnn.conv.fp32_precision = 'tf32'",
    "torch.set_float32_matmul_precision('high'); backends.cuda.matmul.fp32_precision = 'ieee'",
]


@pytest.fixture(autouse=True)
def defaults_afterwards():
    yield
    torch.set_float32_matmul_precision("highest")
    for switch in NEW_SWITCHES.values():
        switch.fp32_precision = "none"
    backends.cudnn.allow_tf32 = True


def switches():
    found = {name: switch.fp32_precision for name, switch in NEW_SWITCHES.items()}
    for name, read in OLD_SWITCHES.items():
        try:
            found[name] = read()
        except RuntimeError:
            found[name] = "refuses to be read"
    return found


@pytest.mark.parametrize("program", USERS_PROGRAMS)
@pytest.mark.parametrize("precision", ["tf32", "fp32"])
def test_both_sets_of_switches_agree_and_are_put_back(precision, program):
    exec(program)
    before = switches()
    allowed = precision == "tf32"

    with cuda_arithmetic(precision):
        with backends.cudnn.flags(enabled=False):  # as a user's module may do
            pass
        assert torch.get_float32_matmul_precision() == ("high" if allowed else "highest")
        assert backends.cudnn.allow_tf32 == backends.cuda.matmul.allow_tf32 == allowed
        for name in ("conv", "rnn", "matmul"):
            assert NEW_SWITCHES[name].fp32_precision == ("tf32" if allowed else "ieee")

    assert switches() == before


def test_a_switch_that_followed_the_general_one_still_does_after_a_failure():
    backends.fp32_precision = "tf32"
    with pytest.raises(ZeroDivisionError), cuda_arithmetic("fp32"):
        raise ZeroDivisionError
    assert backends.cuda.matmul.fp32_precision == "tf32"

    backends.fp32_precision = "ieee"
    assert backends.cuda.matmul.fp32_precision == "ieee"
