"""From an encoded picture to its header while packing, and to the pixels that a model takes in the collator."""

import io
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from hf_dataprep.chat.media_layouts import ONE_TILE, Grid
from hf_dataprep.chat.messages import Unusable

# Some other formats run outside programs when they are opened.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_JPEG_END_MARKER = b"\xff\xd9"
_OVERSHOOT = 0.25  # how far resampling may push floats outside the range from 0 to 1

# EXIF orientations, and what turns each of them upright.
_ALREADY_UPRIGHT = 1
_SIDEWAYS = (5, 6, 7, 8)
_CORRECTIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

_BLACK = (0, 0, 0)
_LONGEST_STRIP = 8192  # pixels


class _Normalization(NamedTuple):
    """For red, green and blue, on a scale from 0 to 1."""

    mean: tuple[float, float, float]
    deviation: tuple[float, float, float]


_NORMALIZATIONS = {
    "imagenet": _Normalization(mean=(0.485, 0.456, 0.406), deviation=(0.229, 0.224, 0.225)),
    "clip": _Normalization(mean=(0.48145466, 0.4578275, 0.40821073), deviation=(0.26862954, 0.26130258, 0.27577711)),
    "siglip": _Normalization(mean=(0.5, 0.5, 0.5), deviation=(0.5, 0.5, 0.5)),
}


class Picture(NamedTuple):
    """An image file's bytes, and its size once it is turned upright."""

    data: bytes
    width: int
    height: int


def check_pixels(width: int, height: int, label: str, max_pixels: int) -> None:
    if width * height > max_pixels:
        detail = f"{label} is {width}×{height}. Shrink it, or raise `max_pixels` ({max_pixels:,})."
        raise Unusable("image too large", detail)


def read_header(data: bytes, label: str, max_pixels: int) -> Picture:
    """Read the size, and check without decoding that a JPEG or a PNG is whole. `label` names it in errors."""
    file = io.BytesIO(data)
    try:
        with Image.open(file, formats=_FORMATS) as image:
            width, height = _upright_size(image)
            check_pixels(width, height, label, max_pixels)
            # A thumbnail in the header has an end marker too, so only one after the header counts.
            header_end = file.tell()
            if image.format in ("JPEG", "MPO") and data.rfind(_JPEG_END_MARKER) < header_end:
                raise _unreadable(label, "it is cut short")
            image.verify()
    except Image.DecompressionBombError as error:
        sizes, _, _ = str(error).partition(", could")  # Pillow goes on to suggest an attack
        raise Unusable("image too large", f"{label}: {sizes}. Shrink it.") from None
    except Image.UnidentifiedImageError:
        raise _unreadable(label, f"it is none of {', '.join(_FORMATS)}") from None
    except (OSError, SyntaxError, ValueError, IndexError) as error:  # Pillow raises all of these for damaged files
        raise _unreadable(label, str(error)) from None
    return Picture(data, width, height)


def _unreadable(label: str, cause: str) -> Unusable:
    return Unusable("unreadable image", f"{label}: {cause}. Replace the file.")


def _upright_size(image: Image.Image) -> tuple[int, int]:
    if _orientation(image) in _SIDEWAYS:
        return image.height, image.width
    return image.size


def _orientation(image: Image.Image) -> int:
    """From the header only: `getexif` would decode a whole PNG. Pillow turns a TIFF upright by itself."""
    if image.format == "TIFF" or not image.info.get("exif"):
        return _ALREADY_UPRIGHT
    exif = Image.Exif()
    try:
        exif.load(image.info["exif"])
        return int(exif.get(ExifTags.Base.Orientation, _ALREADY_UPRIGHT))
    except (SyntaxError, ValueError, TypeError, OSError):  # damaged EXIF data does not spoil the picture
        return _ALREADY_UPRIGHT


def encode_png(image: Image.Image) -> bytes:
    """For a picture that was given in memory, whose pixels must not change."""
    buffer = io.BytesIO()
    _to_rgb(image).save(buffer, "PNG", compress_level=1, exif=b"")  # it is upright now, and must not be turned again
    return buffer.getvalue()


def encode_jpeg(image: Image.Image) -> bytes:
    """For a video's frame."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=95, subsampling=0)
    return buffer.getvalue()


def decode(data: bytes) -> Image.Image:
    """The picture as upright RGB."""
    with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
        return _to_rgb(image)


def _to_rgb(image: Image.Image) -> Image.Image:
    """Upright, on white where it is transparent, and with deep grey scaled rather than clipped."""
    correction = _CORRECTIONS.get(_orientation(image))
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    image = image.convert("RGB")
    if correction is not None:
        image = image.transpose(correction)
    return image


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """32-bit integers and floats state no white, so it is taken from the smallest usual range that holds them."""
    values = np.asarray(image, np.float64)
    finite = values[np.isfinite(values)]
    darkest = finite.min(initial=0)
    brightest = finite.max(initial=0)

    if image.mode.startswith("I;16"):
        levels = values // 256
    elif image.mode == "F" and darkest > -_OVERSHOOT and brightest < 1 + _OVERSHOOT:
        levels = values * 255
    elif darkest < 0 or brightest > 65535:
        levels = (values - darkest) / (brightest - darkest) * 255
    elif brightest > 255:
        levels = values // 256
    else:
        levels = values
    return Image.fromarray(np.nan_to_num(levels).clip(0, 255).round().astype(np.uint8))


def resize(image: Image.Image, width: int, height: int) -> Image.Image:
    """As transformers does it. `mistral-common` uses OpenCV, whose pixels differ slightly."""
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
    normalization = _NORMALIZATIONS[normalize_type]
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
    mean_colour = tuple(int(255 * mean) for mean in _NORMALIZATIONS[normalize_type].mean)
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
