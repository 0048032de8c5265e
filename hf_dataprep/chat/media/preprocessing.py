"""Encoded pictures to the pixels that a model takes."""

import math

import numpy as np
from PIL import Image

from hf_dataprep.chat.media.layouts import Grid

Colour = tuple[float, float, float]
NORMALIZATIONS: dict[str, tuple[Colour, Colour]] = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "clip": ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    "siglip": ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
}


def resize(image: Image.Image, width: int, height: int) -> Image.Image:
    return image.resize((width, height), Image.Resampling.BICUBIC)


def _centred(image: Image.Image, width: int, height: int, colour: tuple[int, ...]) -> Image.Image:
    canvas = Image.new("RGB", (width, height), colour)
    canvas.paste(image, ((width - image.width) // 2, (height - image.height) // 2))
    return canvas


def _squared(image: Image.Image, size: int, normalize_type: str) -> Image.Image:
    if max(image.size) > 8192 and max(image.size) > 4 * min(
        image.size
    ):  # or a long strip's square would take gigabytes
        scale = 8192 / max(image.size)
        image = resize(image, max(round(image.width * scale), 1), max(round(image.height * scale), 1))
    colour = tuple(int(255 * mean) for mean in NORMALIZATIONS[normalize_type][0])
    return resize(_centred(image, max(image.size), max(image.size), colour), size, size)


def _fitted(image: Image.Image, width: int, height: int) -> Image.Image:
    across, down = width / image.width, height / image.height
    if across < down:
        return _centred(resize(image, width, min(math.ceil(image.height * across), height)), width, height, (0, 0, 0))
    return _centred(resize(image, min(math.ceil(image.width * down), width), height), width, height, (0, 0, 0))


def tiles_of(image: Image.Image, grid: Grid, size: int, stretch: bool, normalize_type: str) -> list[Image.Image]:
    """The overview, then the grid's tiles row by row. `stretch` is for `dynamic` images; `anyres` keeps the shape."""
    tiles = [resize(image, size, size) if stretch else _squared(image, size, normalize_type)]
    if grid != (1, 1):
        canvas = (resize if stretch else _fitted)(image, grid[0] * size, grid[1] * size)
        corners = [(column * size, row * size) for row in range(grid[1]) for column in range(grid[0])]
        tiles += [canvas.crop((left, top, left + size, top + size)) for left, top in corners]
    return tiles


def standardize(image: Image.Image, normalize_type: str) -> np.ndarray:
    """float32 [3, height, width]."""
    mean, deviation = (np.array(values, np.float32)[:, None, None] for values in NORMALIZATIONS[normalize_type])
    return np.asarray((np.asarray(image).transpose(2, 0, 1) / np.float32(255) - mean) / deviation)
