"""The endings of image files' names, for every format that `aadcache.images.decode` reads."""

IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".png",
    ".bmp",
    ".webp",
    ".avif",
    ".tif",
    ".tiff",
    ".gif",
    ".pbm",
    ".pgm",
    ".ppm",
    ".pnm",
)
