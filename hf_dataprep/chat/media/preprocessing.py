"""From a decoded picture to the pixels that a model takes: resizing, cutting into tiles, and standardising."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hf_dataprep.chat.media.layouts import ONE_TILE, Grid


class Normalization(NamedTuple):
    """For red, green and blue, on a scale from 0 to 1."""

    mean: tuple[float, float, float]
    deviation: tuple[float, float, float]


NORMALIZATIONS = {
    "imagenet": Normalization(mean=(0.485, 0.456, 0.406), deviation=(0.229, 0.224, 0.225)),
    "clip": Normalization(mean=(0.48145466, 0.4578275, 0.40821073), deviation=(0.26862954, 0.26130258, 0.27577711)),
    "siglip": Normalization(mean=(0.5, 0.5, 0.5), deviation=(0.5, 0.5, 0.5)),
}

_BLACK = (0, 0, 0)
_LONGEST_STRIP = 8192  # pixels


def resize(image: Image.Image, width: int, height: int) -> Image.Image:
    return image.resize((width, height), Image.Resampling.BICUBIC)


def tiles_of(image: Image.Image, grid: Grid, size: int, stretch: bool, normalize_type: str) -> list[Image.Image]:
    """The overview, and then the grid's tiles row by row, each `size` pixels square.

    `stretch` is for `dynamic` grids. Without it the picture keeps its shape, as `anyres` wants.
    """
    overview = resize(image, size, size) if stretch else _padded_to_square(image, size, normalize_type)
    tiles = [overview]
    if grid == ONE_TILE:
        return tiles

    columns, rows = grid
    width = columns * size
    height = rows * size
    canvas = resize(image, width, height) if stretch else _fitted_on_black(image, width, height)
    for top in range(0, height, size):
        for left in range(0, width, size):
            tiles.append(canvas.crop((left, top, left + size, top + size)))
    return tiles


def standardize(image: Image.Image, normalize_type: str) -> NDArray[np.float32]:
    """An array of shape [3, height, width], with each channel's mean taken off and divided by its deviation."""
    normalization = NORMALIZATIONS[normalize_type]
    mean = np.array(normalization.mean, np.float32).reshape(3, 1, 1)
    deviation = np.array(normalization.deviation, np.float32).reshape(3, 1, 1)
    channels = np.asarray(image).transpose(2, 0, 1) / np.float32(255)
    return (channels - mean) / deviation


def _padded_to_square(image: Image.Image, size: int, normalize_type: str) -> Image.Image:
    """The padding has the mean colour, which is about zero once it is standardised."""
    long_side = max(image.size)
    if long_side > _LONGEST_STRIP and long_side > 4 * min(image.size):
        # The square around a long strip would take gigabytes, so shrink the strip first.
        scale = _LONGEST_STRIP / long_side
        image = resize(image, max(round(image.width * scale), 1), max(round(image.height * scale), 1))

    side = max(image.size)
    mean_colour = tuple(int(255 * mean) for mean in NORMALIZATIONS[normalize_type].mean)
    return resize(_centred(image, side, side, mean_colour), size, size)


def _fitted_on_black(image: Image.Image, width: int, height: int) -> Image.Image:
    """The picture as large as fits on a canvas of this size, keeping its shape."""
    scale_to_width = width / image.width
    scale_to_height = height / image.height
    if scale_to_width < scale_to_height:
        fitted = resize(image, width, min(math.ceil(image.height * scale_to_width), height))
    else:
        fitted = resize(image, min(math.ceil(image.width * scale_to_height), width), height)
    return _centred(fitted, width, height, _BLACK)


def _centred(image: Image.Image, width: int, height: int, background: tuple[int, ...]) -> Image.Image:
    canvas = Image.new("RGB", (width, height), background)
    left = (width - image.width) // 2
    top = (height - image.height) // 2
    canvas.paste(image, (left, top))
    return canvas
