"""Check the smallest model of each of timm's families against timm itself. Nothing is downloaded.

Each is saved as a checkpoint with seeded weights, and extracted with and without its classifier.
The exit status is 1 if some logits or features differ by over 1e-4, or an extraction fails.
"""

import argparse
import logging
import sys
import tempfile
import warnings
from pathlib import Path

import h5py
import numpy as np
import timm
import torch
from common import photos
from PIL import Image

import aadcache

TOLERANCE = 1e-4
SIZES_IN_NAMES = ("test", "atto", "xxs", "femto", "pico", "nano", "tiny", "_t", "small", "_s", "b0")
CANDIDATES = 4


def smallest(family: str) -> tuple[str, int]:
    """Of the few names that sound smallest, the one with the fewest weights, and their number."""

    def weights(name: str) -> int:
        try:
            with torch.device("meta"):
                return sum(one.numel() for one in timm.create_model(name).parameters())
        except Exception:  # some cannot be built without memory
            return sum(one.numel() for one in timm.create_model(name).parameters())

    def rank(name: str) -> int:
        return [word in name for word in (*SIZES_IN_NAMES, "")].index(True)

    names = sorted(timm.list_models(module=family), key=rank)[:CANDIDATES]
    return min(((name, weights(name)) for name in names), key=lambda pair: pair[1])


def seeded(name: str, images: list[Path]) -> tuple[torch.nn.Module, torch.Tensor]:
    """With no layer that is all zeros, and with batch norms that suit the images."""
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=3).requires_grad_(False)
    for weight in model.parameters():
        if not weight.any():
            weight.normal_(std=0.05)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    inputs = torch.stack([transform(Image.open(path)) for path in images])
    for layer in model.modules():
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            layer.momentum = 0.9
    model.train()(torch.cat([inputs, torch.randn_like(inputs)]))
    return model.eval(), inputs


def errors(name: str, folder: Path, images: list[Path]) -> dict[str, float]:
    """The largest differences from timm, as shares of the largest value where that is over 1."""
    model, inputs = seeded(name, images)
    torch.save(model.state_dict(), folder / "mine.pt")
    embedding = model.forward_head(model.forward_features(inputs), pre_logits=True).flatten(1)
    wanted = {"logits": model(inputs).numpy(), "embedding": embedding.numpy()}

    found = {}
    source = {"root": images[0].parent, "backbone": f"timm:{name}", "weights": folder / "mine.pt"}
    for classes in ("a,b,c", None):
        cache = aadcache.extract("table", **source, classes=classes, replace=True, data=folder)
        with h5py.File(cache.path) as file:
            for layer, values in file["features"].items():
                scale = max(np.abs(wanted[layer]).max(), 1)
                error = np.abs(values[:] - wanted[layer]).max() / scale
                found[layer if classes else "without classes"] = error
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=timm.list_modules())
    families, failed = parser.parse_args().families, []
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        images = photos(Path(folder) / "photos", 2)
        for family in families:
            name, count = smallest(family)
            try:
                found = errors(name, Path(folder), images)
                outcome = ", ".join(f"{layer} {error:.0e}" for layer, error in found.items())
                is_right = max(found.values()) <= TOLERANCE
            except Exception as error:
                outcome, is_right = repr(error), False
            failed += [] if is_right else [name]
            print(f"{'ok' if is_right else 'FAILED':7}{name} ({count / 1e6:.0f}M): {outcome:.250}")
    print(f"{len(families) - len(failed)} of {len(families)} families passed. {' '.join(failed)}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
