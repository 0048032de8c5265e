"""How every numba kernel is compiled."""

from collections.abc import Callable
from typing import Any

from numba import njit


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL, and keep the machine code on disk where any cache folder is writable.

    The result is untyped, because kernels call one another with numba's integer types, which mypy does not know.
    """
    try:
        return njit(cache=True, nogil=True, error_model="numpy")(function)
    except RuntimeError:  # numba found no folder to cache in
        return njit(nogil=True, error_model="numpy")(function)
