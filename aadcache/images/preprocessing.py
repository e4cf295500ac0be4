"""How a backbone wants its pixels."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, Self, get_args

import numpy as np
from PIL import Image, ImageOps

from aadcache.errors import AadcacheError, one_of
from aadcache.images.decode import Unusable

Resize = Literal["center", "border", "squash"]
RESIZES: tuple[Resize, ...] = get_args(Resize)

_MAX_ASPECT = 1000
"""Fitting the shorter side of a thinner strip can take gigabytes, however small its file is."""


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """How a module of your own wants its pixels, for `extract`.

    An image is resized to `size / crop`, and its middle `size` pixels are cut out. The module then
    gets `(pixels / 255 - mean) / std`.

    Args:
        size: The side of the square that the module takes, in pixels.
        mode: "RGB", or "L" for grey.
        resize: "center" fits the shorter side and cuts off the rest, "border" fits the longer
            side and pads, and "squash" fits both.
        crop: The share of the resized side that is kept.
        interpolation: One of Pillow's filters, such as "bilinear" or "bicubic".
        mean: One number, or three for R, G and B, on a scale from 0 to 1.
        std: One number, or three, on the same scale.

    Example:
        >>> imagenet = aadcache.Preprocessing(
        ...     size=224, crop=0.875, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)
        ... )
        >>> imagenet.side
        256
    """

    size: int = 224
    mode: Literal["RGB", "L"] = "RGB"
    resize: Resize = "center"
    crop: float = 1.0
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        """Check every field, and store it in the one form that the rest of the code expects."""
        interpolations = [member.name.lower() for member in Image.Resampling]
        size = _one_positive("size", self.size)
        if size != int(size):
            raise AadcacheError(f"The size must be a whole number of pixels, not {size}.")
        checked = {
            "size": int(size),
            "mode": one_of("mode", str(self.mode), ("RGB", "L")),
            "resize": one_of("way to resize", str(self.resize), RESIZES),
            "crop": _one_positive("crop", self.crop),
            "interpolation": one_of("interpolation", str(self.interpolation), interpolations),
            "mean": _numbers("mean", self.mean),
            "std": _numbers("std", self.std),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)  # the only way to set a frozen field
        if len(self.mean) not in (1, 3) or len(self.std) not in (1, 3):
            raise AadcacheError("mean and std each take one number, or three for R, G and B.")
        if 0 in self.std:
            raise AadcacheError("The pixels are divided by std, so it cannot be 0.")

    @property
    def channels(self) -> int:
        return 3 if self.mode == "RGB" else 1

    @property
    def side(self) -> int:
        """The side of the square before the crop."""
        return int(self.size / self.crop)

    @property
    def fill(self) -> tuple[int, ...]:
        """The colour that "border" pads with, which is the mean."""
        mean = np.resize(self.mean, self.channels)  # one number stands for every channel
        return tuple(round(255 * value) for value in mean.tolist())

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """From the arguments as a cache stores them."""
        if stored["resize"] not in RESIZES:  # the first release treated any other word as `center`
            stored = {**stored, "resize": "center"}
        return cls(**stored)

    def to_json(self) -> dict[str, Any]:
        """The arguments as a cache stores them, with lists in place of tuples."""
        return asdict(self) | {"mean": list(self.mean), "std": list(self.std)}

    def describe(self) -> str:
        """In words, so that users can check it against their own training."""
        mean, std = (",".join(f"{one:g}" for one in values) for values in (self.mean, self.std))
        fit = {"center": "the shorter side", "border": "the longer side", "squash": "both sides"}
        text = f"{self.mode} images, with {fit[self.resize]} resized to {self.side}"
        text += f" ({self.interpolation})"
        if self.resize == "center" or self.side != self.size:
            text += f", cropped to {self.size}"
        return f"{text}, and normalised by mean {mean} and std {std}"

    def apply(self, image: Image.Image) -> Image.Image:
        """Resize and crop, pixel for pixel as torchvision does."""
        resample = Image.Resampling[self.interpolation.upper()]
        image = image.convert(self.mode)
        side = self.side
        if self.resize == "border":
            image = ImageOps.pad(image, (side, side), resample, color=self.fill)
        elif self.resize == "squash":
            image = image.resize((side, side), resample)
        else:
            short = min(image.size)
            if max(image.size) > _MAX_ASPECT * short:
                raise Unusable(f"more than {_MAX_ASPECT:,} times as long as it is wide")
            width, height = (int(side * length / short) for length in image.size)
            image = image.resize((width, height), resample)
        if image.size == (self.size, self.size):
            return image
        left, top = (round((length - self.size) / 2) for length in image.size)
        return image.crop((left, top, left + self.size, top + self.size))


def _numbers(name: str, value: object) -> tuple[float, ...]:
    """One number or several, from a list, an array or a tensor, as plain Python numbers."""
    array = np.asarray(value).ravel()
    if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise AadcacheError(f"In Preprocessing, {name} takes finite numbers, not {value!r}.")
    return tuple(array.tolist())


def _one_positive(name: str, value: object) -> float:
    numbers = _numbers(name, value)
    if len(numbers) != 1 or numbers[0] <= 0:
        raise AadcacheError(f"In Preprocessing, {name} takes one positive number, not {value!r}.")
    return numbers[0]
