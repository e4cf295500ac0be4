import argparse
import pickle
import struct
from pathlib import Path

import pytest
import torch

from aadcache import AadcacheError
from aadcache.extraction.checkpoints import read_state, read_tensors

PATH = Path("old.pth")


def save(contents):
    torch.save(contents, PATH, _use_new_zipfile_serialization=False)


def test_tensors_of_every_kind_come_back_as_they_were_saved():
    whole = torch.arange(24.0).view(4, 6)
    tensors = {
        "whole": whole,
        "view": whole[1:, ::2].T,
        "scalar": torch.tensor(7),
        "empty": torch.empty(0, 3),
        "parameter": torch.nn.Parameter(whole * 2),
    }
    for dtype in (torch.float64, torch.float16, torch.bfloat16, torch.int32, torch.bool):
        tensors[str(dtype)] = whole.to(dtype)
    flags = argparse.Namespace(device=torch.device("cuda:0"), shape=whole.shape, key=b"\xff")
    save({"state_dict": tensors, "files": ["é.jpg"], "args": flags, "seen": {1}})
    torch.testing.assert_close(read_state(PATH), tensors, rtol=0, atol=0)
    assert read_tensors(PATH)["files"] == ["é.jpg"]


def write_as_in_2017(length):
    """One tensor over three stored values, as Python 2 and PyTorch 0.2 wrote it from a GPU."""
    storage = b"(U\x07storagectorch\nFloatStorage\nU\x0242U\x06cuda:0K\x03NtQ"
    shape = b"K" + bytes([length]) + b"\x85"
    tensor = b"ctorch._utils\n_rebuild_tensor\n(" + storage + b"K\x01" + shape + b"K\x01\x85tR"
    state = b"\x80\x02ccollections\nOrderedDict\n]](U\x08module.w" + tensor + b"ea\x85R."
    header = b"".join(pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {}))
    PATH.write_bytes(header + state + b"\x80\x02]U\x0242a." + struct.pack("<q3f", 3, 1, 2, 3))


def test_a_file_from_python_2_loads():
    write_as_in_2017(length=2)
    assert read_state(PATH)["w"].tolist() == [2, 3]


def test_a_tensor_larger_than_its_stored_values_is_refused():
    write_as_in_2017(length=3)
    with pytest.raises(AadcacheError, match="truncated"):
        read_state(PATH)


def test_a_file_cut_off_anywhere_is_refused():
    save({"a": torch.ones(3), "b": torch.ones(2)})
    whole = PATH.read_bytes()
    for length in range(1, len(whole)):
        PATH.write_bytes(whole[:length])
        with pytest.raises(AadcacheError, match="truncated"):
            read_state(PATH)


@pytest.mark.parametrize("contents", [torch.nn.Linear(2, 2), {"where": Path("a")}])
def test_other_objects_are_never_built(contents):
    save(contents)
    with pytest.raises(AadcacheError, match="never loaded"):
        read_state(PATH)


def test_a_schedulers_state_beside_the_weights_does_no_harm():
    layer = torch.nn.Linear(2, 2)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(torch.optim.SGD(layer.parameters()), [30])
    save({"model": layer.state_dict(), "scheduler": scheduler.state_dict(), "dtype": torch.half})
    assert torch.equal(read_state(PATH)["weight"], layer.weight)
