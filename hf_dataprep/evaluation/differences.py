"""The difference between two models on the same windows, and how far another sample could move it."""

import math
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.scoring.windows import Window

_FEWEST_GROUPS = 10


class Difference(TypedDict):
    bits_per_byte: float  # this model's less the other's
    share: float | None  # of the other's
    margin: float | None  # half the width of a 95% interval; None if there is too little text to tell


def difference(bits: NDArray[np.float64], other_bits: NDArray[np.float64], windows: Sequence[Window]) -> Difference:
    """The windows are paired, so text that is hard for both models adds no uncertainty."""
    groups = _independent_groups(windows)
    gaps = np.bincount(groups, bits - other_bits)
    sizes = np.bincount(groups, [len(window.data) for window in windows])
    gap = float(gaps.sum() / sizes.sum())

    margin = None
    count = len(sizes)
    if count >= _FEWEST_GROUPS:
        residuals = gaps - gap * sizes  # as for any ratio of two sums
        standard_error = math.sqrt(residuals @ residuals * count / (count - 1)) / sizes.sum()
        margin = float(_student_95(count - 1) * standard_error)
    share = float(gaps.sum() / other_bits.sum()) if other_bits.any() else None
    return Difference(bits_per_byte=gap, share=share, margin=margin)


def _independent_groups(windows: Sequence[Window]) -> NDArray[np.intp]:
    """Windows of one document are alike, so documents are the units. With only a few of them, windows have to be."""
    documents, groups = np.unique([window.document for window in windows], return_inverse=True)
    if len(documents) < _FEWEST_GROUPS:
        _, groups = np.unique([window.draw for window in windows], return_inverse=True)
    return groups


def _student_95(degrees: int) -> float:
    """Student's two-sided 95% point, by its series in 1 / degrees. From 9 degrees up it is right to 0.2%."""
    return 1.96 + 2.372 / degrees + 2.823 / degrees**2
