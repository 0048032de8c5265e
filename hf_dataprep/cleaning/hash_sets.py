"""Sets of hashes for kernels, with open addressing. No hash may be 0, which marks an empty slot."""

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.core.kernels import kernel

_Hashes = NDArray[np.uint64]

NOT_ZERO = np.uint64(1 << 63)  # a bit to set in a hash
_EMPTY = np.uint64(0)


@kernel
def new_set(capacity: int) -> _Hashes:
    size = 4
    while size < 4 * capacity:
        size *= 2
    return np.zeros(size, np.uint64)


@kernel
def _slot_of(table: _Hashes, value: np.uint64) -> np.uint64:
    """Where the value is, or else the empty slot where it belongs."""
    mask = np.uint64(len(table) - 1)
    slot = value & mask
    while table[slot] != value and table[slot] != _EMPTY:
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def has(table: _Hashes, value: np.uint64) -> bool:
    return bool(table[_slot_of(table, value)] == value)


@kernel
def add(table: _Hashes, value: np.uint64) -> bool:
    """Returns whether it is new."""
    slot = _slot_of(table, value)
    is_new = table[slot] == _EMPTY
    table[slot] = value
    return bool(is_new)


@kernel
def set_of(values: _Hashes) -> _Hashes:
    table = new_set(len(values))
    for value in values:
        add(table, value)
    return table


@kernel
def copy_distinct(values: _Hashes, destination: _Hashes) -> int:
    """Returns their number."""
    table = new_set(len(values))
    count = 0
    for value in values:
        destination[count] = value
        count += add(table, value)
    return count
