"""Many short byte strings in two arrays, the form that the kernels take.

[b"to", b" be"]   <->   data = b"to be", bounds = [0, 2, 5]
"""

from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.bpe.arrays import Bounds, Bytes


def flatten(strings: Sequence[bytes]) -> tuple[Bytes, Bounds]:
    data = np.frombuffer(b"".join(strings), np.uint8)
    lengths = np.fromiter(chain([0], map(len, strings)), np.int64, len(strings) + 1)
    return data, lengths.cumsum()


def unflatten(data: Bytes, bounds: Bounds) -> list[bytes]:
    content = data.tobytes()
    return [content[start:end] for start, end in pairwise(bounds.tolist())]


def code_points(data: Bytes) -> NDArray[np.uint32]:
    """The number of each character of some UTF-8."""
    return np.frombuffer(data.tobytes().decode().encode("utf-32-le"), "<u4")


def starts_character(data: Bytes) -> NDArray[np.bool_]:
    """For each byte of some UTF-8, whether it is the first of its character. The others are `10xxxxxx`."""
    return (data & 0b1100_0000) != 0b1000_0000


def distinct(numbers: NDArray[np.uint32]) -> list[int]:
    """The small numbers that occur, in ascending order. Counting them is faster than the sort in `np.unique`."""
    return np.flatnonzero(np.bincount(numbers)).tolist()
