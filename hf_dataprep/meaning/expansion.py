"""Meanings to flat arrays of tokens and ground truth.

Lengths are known, so no stack is needed: a meaning waits in the first slot of its span, and is replaced by its
children, each in the first slot of its own span, until the slot holds a token.

    [90, ., ., .]  ->  [21, ., ., 5]  ->  [3, 1, 4, 5]
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hf_dataprep.engine.jit import kernel
from hf_dataprep.meaning.growing import Arrays

_BLOCK_ROWS, _BLOCK_TOKENS = 1024, 1 << 18


class Truth(NamedTuple):
    """One entry for each token, except `ancestors`: token p has those from `ancestor_starts[p]`, root first."""

    depth: np.ndarray
    sibling_position: np.ndarray
    ancestors: np.ndarray
    ancestor_starts: np.ndarray


def starts_of(lengths: np.ndarray) -> np.ndarray:
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=starts[1:])
    return starts


def _roots(arrays: Arrays, meanings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lengths = arrays.lengths[meanings]
    starts = starts_of(lengths)
    slots = np.empty(starts[-1], np.int32)
    slots[starts[:-1][lengths > 0]] = meanings[lengths > 0]
    return slots, starts


@kernel
def _unfold(offsets: np.ndarray, children: np.ndarray, lengths: np.ndarray, vocab_size: int, slots: np.ndarray) -> None:
    for slot in range(len(slots)):
        while slots[slot] >= vocab_size:
            meaning, place = np.uint32(slots[slot]), np.uint64(slot)
            for edge in range(offsets[meaning], offsets[meaning + 1]):
                child = np.uint32(children[np.uint64(edge)])
                if lengths[child]:
                    slots[place] = child
                    place += np.uint64(lengths[child])


@kernel
def _trace(
    offsets: np.ndarray,
    children: np.ndarray,
    lengths: np.ndarray,
    vocab_size: int,
    slots: np.ndarray,
    ancestors: np.ndarray,
    ancestor_starts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`_unfold`, giving depths and positions. It fills `ancestors` too, if there is room for any."""
    depths, positions = np.zeros(len(slots), np.int16), np.zeros(len(slots), np.int16)
    for slot in range(len(slots)):
        while slots[slot] >= vocab_size:
            meaning, depth, place = slots[slot], depths[slot], slot
            if len(ancestors):
                for below in range(slot, slot + lengths[meaning]):
                    ancestors[ancestor_starts[below] + depth] = meaning
            for edge in range(offsets[meaning], offsets[meaning + 1]):
                child = children[edge]
                if lengths[child]:
                    slots[place], depths[place], positions[place] = child, depth + 1, edge - offsets[meaning]
                    place += lengths[child]
    return depths, positions


def expand(arrays: Arrays, vocab_size: int, meanings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sequences, joined, and where each starts. The meanings must be in the map."""
    slots, starts = _roots(arrays, meanings)
    _unfold(*arrays, vocab_size, slots)
    return slots, starts


def trace(arrays: Arrays, vocab_size: int, meanings: np.ndarray) -> Truth:
    slots, _ = _roots(arrays, meanings)
    depths, positions = _trace(*arrays, vocab_size, slots.copy(), np.empty(0, np.int32), np.empty(0, np.int64))
    starts = starts_of(depths)  # only now is the room for the ancestors known
    ancestors = np.empty(starts[-1], np.int32)
    _trace(*arrays, vocab_size, slots, ancestors, starts)
    return Truth(depths, positions, ancestors, starts)


def row_schema(ground_truth: bool) -> pa.Schema:
    ids, small = pa.list_(pa.int32()), pa.list_(pa.int16())
    columns = {"meaning": pa.int64(), "input_ids": ids, "labels": ids, "token_type_ids": pa.list_(pa.int8())}
    truth = {"depth": small, "sibling_position": small, "ancestors": pa.list_(ids)}
    return pa.schema(columns | truth if ground_truth else columns)


def _lists(starts: np.ndarray, values: np.ndarray | pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(starts, pa.int32()), values)


def row_table(arrays: Arrays, vocab_size: int, meanings: np.ndarray, ground_truth: bool) -> pa.Table:
    tokens, starts = expand(arrays, vocab_size, meanings)
    ids = _lists(starts, tokens)
    columns = [pa.array(meanings), ids, ids, _lists(starts, np.zeros(len(tokens), np.int8))]
    if ground_truth:
        truth = trace(arrays, vocab_size, meanings)
        ancestors = _lists(truth.ancestor_starts, truth.ancestors)
        columns += [_lists(starts, values) for values in (truth.depth, truth.sibling_position, ancestors)]
    return pa.table(columns, schema=row_schema(ground_truth))


def blocks(arrays: Arrays, meanings: np.ndarray) -> Iterator[np.ndarray]:
    """The meanings in order, in runs that are small once expanded."""
    first = 0
    while first < len(meanings):
        ends = np.cumsum(arrays.lengths[meanings[first : first + _BLOCK_ROWS]])
        count = max(1, int(np.searchsorted(ends, _BLOCK_TOKENS, "right")))
        yield meanings[first : first + count]
        first += count
