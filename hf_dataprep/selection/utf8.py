"""Python's strings as UTF-8 in Arrow's layout. `as_utf8` in `remote/dsir.py` is the plain twin.

Python's encoder branches on each character's size. Outside the Latin script every space changes that, and encoding
would take a third of the time of scoring. The kernel has no such branch.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.core.kernels import kernel
from hf_dataprep.remote.dsir import as_utf8, offsets_of

# Unsigned indices spare numba a check for negative ones. Code points stay in 32 bits, so that more fit in a vector.
U = np.uint64
POINT = np.uint32

_STRIDE = 1024  # characters that are encoded before any is written
_SAMPLED_TEXTS = 16
_SAMPLED_CHARACTERS = 200  # of each
_LEAST_BYTES_A_CHARACTER = 1.1  # below this, Python's encoder is the quicker


def encode_texts(texts: Sequence[str]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The texts' bytes end to end, and where each starts."""
    with suppress(UnicodeEncodeError):  # a lone surrogate, which `as_utf8` explains
        sample = "".join(text[:_SAMPLED_CHARACTERS] for text in texts[:: len(texts) // _SAMPLED_TEXTS + 1])
        if len(sample.encode()) > _LEAST_BYTES_A_CHARACTER * len(sample):
            return _encode_in_kernel(texts)
    encoded = as_utf8(texts)
    return np.frombuffer(b"".join(encoded), np.uint8), offsets_of(encoded)


def _encode_in_kernel(texts: Sequence[str]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    points = np.frombuffer("".join(texts).encode("utf-32-le"), "<u4")
    data = np.empty(4 * len(points) + 4, np.uint8)
    four_bytes_from = np.ndarray(len(data) - 3, "<u4", data, strides=(1,))
    offsets = _write_characters(points, offsets_of(texts), four_bytes_from)
    data.flags.writeable = False  # as Arrow's is, or numba would compile its readers once more
    return data[: offsets[-1]], offsets


@kernel
def _write_characters(
    points: NDArray[np.uint32], first_points: NDArray[np.int64], four_bytes_from: NDArray[np.uint32]
) -> NDArray[np.int64]:
    """Returns where each text's bytes start. Four bytes are always written, and the next character overwrites some."""
    offsets = np.zeros(len(first_points), np.int64)
    encoded = np.empty(_STRIDE, np.uint32)
    sizes = np.empty(_STRIDE, np.uint32)
    written = U(0)
    for text in range(len(first_points) - 1):
        end = first_points[text + 1]
        for first in range(first_points[text], end, _STRIDE):
            count = U(min(_STRIDE, end - first))
            for step in range(count):
                encoded[step], sizes[step] = _encode(points[U(first) + step])
            for step in range(count):
                four_bytes_from[written] = encoded[step]
                written += sizes[step]
        offsets[text + 1] = written
    return offsets


@kernel
def _encode(point: np.uint32) -> tuple[np.uint32, np.uint32]:
    """A character's bytes as a little-endian number, and how many they are."""
    # Six bits to a byte, laid out as for a character of four. A shorter one drops the first bytes.
    spread = POINT(point >> 18 | (point >> 4) & 0x3F00 | (point << 10) & 0x3F0000 | (point << 24) & 0x3F000000)
    encoded, size = POINT(spread | 0x808080F0), POINT(4)
    if point < 0x10000:
        encoded, size = POINT(spread >> 8 | 0x8080E0), POINT(3)
    if point < 0x800:
        encoded, size = POINT(spread >> 16 | 0x80C0), POINT(2)
    if point < 0x80:
        encoded, size = point, POINT(1)
    return encoded, size
