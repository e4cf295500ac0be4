"""How a backbone wants its pixels."""

from dataclasses import dataclass

from PIL import Image, ImageOps

from aadcache.errors import one_of


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """Resize to `size / crop`, cut out the middle `size`, then `(pixels / 255 - mean) / std`."""

    size: int = 224
    mode: str = "RGB"
    """`RGB`, or `L` for grey."""
    resize: str = "center"
    """`center` scales the shorter side, `border` the longer one, and `squash` both."""
    crop: float = 1.0
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        one_of("mode", self.mode, ("RGB", "L"))
        one_of("way to resize", self.resize, ("center", "border", "squash"))

    @property
    def channels(self) -> int:
        return len(self.mode)

    @property
    def side(self) -> int:
        """The side of the square before the crop."""
        return int(self.size / self.crop)

    def apply(self, image: Image.Image) -> Image.Image:
        """Resize and crop, pixel for pixel as torchvision does."""
        resample = Image.Resampling[self.interpolation.upper()]
        image, side = image.convert(self.mode), self.side
        if self.resize == "border":
            fill = tuple(round(255 * value) for value in (self.mean * 3)[: self.channels])
            image = ImageOps.pad(image, (side, side), resample, color=fill)
        elif self.resize == "squash":
            image = image.resize((side, side), resample)
        else:
            short = min(image.size)
            width, height = (int(side * length / short) for length in image.size)
            image = image.resize((width, height), resample)
        if image.size == (self.size, self.size):
            return image
        left, top = (round((length - self.size) / 2) for length in image.size)
        return image.crop((left, top, left + self.size, top + self.size))
