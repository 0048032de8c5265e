"""Opening encoded pictures: the header alone while packing, the pixels in the collator."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from hf_dataprep.chat.model import Unusable

# Some other formats run outside programs when they are opened.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_ORIENTATION = 0x0112
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Picture(NamedTuple):
    data: bytes
    width: int  # upright
    height: int


def _orientation(image: Image.Image) -> int:
    """From the header only: `getexif` would decode a whole PNG. Pillow turns a TIFF upright by itself."""
    if image.format == "TIFF" or not image.info.get("exif"):
        return 1
    try:
        (exif := Image.Exif()).load(image.info["exif"])
        return int(exif.get(_ORIENTATION, 1))
    except (SyntaxError, ValueError, TypeError, OSError):
        return 1


def check_pixels(width: int, height: int, label: str, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise Unusable(
            "image too large", f"{label} is {width}×{height}. Shrink it, or raise --max-pixels ({max_pixels:,})."
        )


def inspect(data: bytes, label: str, max_pixels: int) -> Picture:
    """Read the size, and check without decoding that a JPEG or a PNG is whole."""
    try:
        with Image.open(file := io.BytesIO(data), formats=_FORMATS) as image:
            width, height = image.size[::-1] if _orientation(image) in (5, 6, 7, 8) else image.size
            check_pixels(width, height, label, max_pixels)
            if image.format in ("JPEG", "MPO") and data.rfind(b"\xff\xd9") < file.tell():
                raise OSError("it is cut short")
            image.verify()
    except Image.DecompressionBombError as error:
        raise Unusable("image too large", f"{label}: {str(error).partition(', could')[0]}. Shrink it.") from None
    except (OSError, SyntaxError, ValueError, IndexError) as error:
        cause = f"it is none of {', '.join(_FORMATS)}" if isinstance(error, Image.UnidentifiedImageError) else error
        raise Unusable("unreadable image", f"{label}: {cause}. Replace the file.") from None
    return Picture(data, width, height)


def encode(image: Image.Image, lossless: bool) -> bytes:
    buffer = io.BytesIO()
    if lossless:
        to_rgb(image).save(buffer, "PNG", compress_level=1, exif=b"")
    else:
        image.save(buffer, "JPEG", quality=95, subsampling=0)
    return buffer.getvalue()


def to_rgb(image: Image.Image) -> Image.Image:
    """Upright, on white where it is transparent, and with 16-bit grey scaled rather than clipped."""
    turn = _UPRIGHT.get(_orientation(image))
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    return image if turn is None else image.transpose(turn)


def decode(data: bytes) -> Image.Image:
    with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
        return to_rgb(image)
