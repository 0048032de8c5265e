"""Opening encoded pictures: the header alone while packing, and the pixels in the collator."""

import io
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from hf_dataprep.chat.model import Unusable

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


class Picture(NamedTuple):
    """An image file's bytes, and its size once it is turned upright."""

    data: bytes
    width: int
    height: int


def check_pixels(width: int, height: int, label: str, max_pixels: int) -> None:
    if width * height > max_pixels:
        detail = f"{label} is {width}×{height}. Shrink it, or raise `max_pixels` ({max_pixels:,})."
        raise Unusable("image too large", detail)


def inspect(data: bytes, label: str, max_pixels: int) -> Picture:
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
