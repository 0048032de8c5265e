"""Cuts sequences into pieces that fit a pack. With `max_length` 4, sequences of 6, 3 and 2 tokens become:

    best_fit, in_order     [a a a a] [a a] [b b b] [c c]       only what is too long is cut
    concatenate            [a a a a] [a a][b b] [b][c c]       at every fourth token, so that each pack is full

A piece is a sequence of its own: its positions start at 0, and its first token is not learned. So a sequence
of 5 tokens becomes [a a a] [a a], since its end token would be lost in a piece of its own.
"""

from typing import NamedTuple

import numpy as np

from hf_dataprep.packing.options import Strategy
from hf_dataprep.packing.store import Numbers, SequenceStore, Stretches


class Pieces(NamedTuple):
    store: SequenceStore  # with an entry for each piece, in the order of the drawn sequences
    is_in_full_pack: np.ndarray  # False only for what `concatenate` has left over at the end of each group
    teaches: np.ndarray  # whether it has a label. For `concatenate`, whether its pack has


def cut(store: SequenceStore, drawn: Stretches, max_length: int, strategy: Strategy) -> Pieces:
    """`drawn` lists what to pack, in order and with any repeats."""
    if strategy == "concatenate":
        return _cut_into_full_packs(store, drawn, max_length)
    pieces = store.pieces(cut_if_long(drawn, max_length))
    return Pieces(pieces, np.ones(len(pieces), bool), pieces.learned > 0)


def cut_if_long(drawn: Stretches, max_length: int) -> Stretches:
    owners, starts, ends = _bounds(drawn.lengths, np.zeros(len(drawn.lengths), np.int64), max_length)
    lone_ends = np.flatnonzero((ends - starts == 1) & (starts > 0))
    starts[lone_ends] -= 1
    ends[lone_ends - 1] -= 1
    return Stretches(drawn.numbers[owners], drawn.starts[owners] + starts, ends - starts)


def _cut_into_full_packs(store: SequenceStore, drawn: Stretches, max_length: int) -> Pieces:
    groups = store.groups[drawn.numbers]
    tokens_before = _tokens_before_in_group(drawn.lengths, groups)
    owners, starts, ends = _bounds(drawn.lengths, tokens_before % max_length, max_length)
    pieces = store.pieces(Stretches(drawn.numbers[owners], drawn.starts[owners] + starts, ends - starts))

    full_packs = np.bincount(groups, weights=drawn.lengths).astype(np.int64) // max_length  # of each group
    pack_in_group = (tokens_before[owners] + starts) // max_length
    first_packs = np.cumsum(full_packs + 1) - (full_packs + 1)
    packs = first_packs[pieces.groups] + pack_in_group
    labels_in_pack = np.bincount(packs, weights=pieces.learned)
    return Pieces(pieces, pack_in_group < full_packs[pieces.groups], labels_in_pack[packs] > 0)


def _bounds(lengths: Numbers, already_filled: Numbers, max_length: int) -> tuple[Numbers, Numbers, Numbers]:
    """For each piece, which of `lengths` it is of, and where in that it starts and ends."""
    num_pieces = (already_filled + lengths - 1) // max_length + 1
    owners = np.repeat(np.arange(len(lengths)), num_pieces)
    piece_numbers = np.arange(len(owners)) - np.repeat(np.cumsum(num_pieces) - num_pieces, num_pieces)
    starts = np.maximum(piece_numbers * max_length - already_filled[owners], 0)
    ends = np.minimum((piece_numbers + 1) * max_length - already_filled[owners], lengths[owners])
    return owners, starts, ends


def _tokens_before_in_group(lengths: Numbers, groups: Numbers) -> Numbers:
    order = np.argsort(groups, kind="stable")
    before = np.cumsum(lengths[order]) - lengths[order]
    first_of_group = np.searchsorted(groups[order], groups[order])
    tokens_before = np.empty(len(lengths), np.int64)
    tokens_before[order] = before - before[first_of_group]
    return tokens_before
