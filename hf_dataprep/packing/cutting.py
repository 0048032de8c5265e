"""Cuts sequences into pieces that fit a pack. With `max_length` 4, sequences of 6, 3 and 2 tokens become:

    best_fit, in_order     [a a a a] [a a] [b b b] [c c]       only what is too long is cut
    concatenate            [a a a a] [a a][b b] [b][c c]       at every fourth token, so that each pack is full

A piece is a sequence of its own: its positions start at 0, and its first token is not learned.
"""

from typing import NamedTuple

import numpy as np

from hf_dataprep.packing.options import Strategy
from hf_dataprep.packing.store import Numbers, SequenceStore


class Pieces(NamedTuple):
    store: SequenceStore  # with an entry for each piece, in the order of the drawn sequences
    is_in_full_pack: np.ndarray  # False only for what `concatenate` has left over at the end of each group


def cut(store: SequenceStore, drawn: Numbers, max_length: int, strategy: Strategy) -> Pieces:
    """`drawn` lists the sequences to pack, in order and with any repeats."""
    lengths = store.lengths[drawn]
    groups = store.groups[drawn]
    is_concatenated = strategy == "concatenate"
    tokens_before = _tokens_before_in_group(lengths, groups) if is_concatenated else np.zeros(len(drawn), np.int64)

    already_filled = tokens_before % max_length
    num_pieces = (already_filled + lengths - 1) // max_length + 1
    owners = np.repeat(np.arange(len(drawn)), num_pieces)
    piece_numbers = np.arange(len(owners)) - np.repeat(np.cumsum(num_pieces) - num_pieces, num_pieces)
    starts = np.maximum(piece_numbers * max_length - already_filled[owners], 0)
    ends = np.minimum((piece_numbers + 1) * max_length - already_filled[owners], lengths[owners])

    is_in_full_pack = np.ones(len(owners), bool)
    if is_concatenated:
        totals = np.bincount(groups, weights=lengths).astype(np.int64)
        is_in_full_pack = tokens_before[owners] + ends <= (totals - totals % max_length)[groups[owners]]
    return Pieces(store.pieces(drawn[owners], starts, ends - starts), is_in_full_pack)


def _tokens_before_in_group(lengths: Numbers, groups: Numbers) -> Numbers:
    order = np.argsort(groups, kind="stable")
    before = np.cumsum(lengths[order]) - lengths[order]
    first_of_group = np.searchsorted(groups[order], groups[order])
    tokens_before = np.empty(len(lengths), np.int64)
    tokens_before[order] = before - before[first_of_group]
    return tokens_before
