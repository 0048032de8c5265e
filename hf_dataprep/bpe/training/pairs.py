"""The trainer's core: adjacent pairs with their counts and places, kept up to date as merges are applied.

All chunks lie end to end, and a token keeps the position of its first piece. `cells[p]` holds the chunk's number and
the pair that starts at p: 0 for a chunk's last token, and inside a token, minus its width.

    pieces   l    o    w    e    r           after (l, o) and (lo, w):
    pair     1    2    3    4    0           6   -3   -3    4    0

A pair is born in one merge, with all its places in order, and can only lose places afterwards. So pairs need no hash
table, stale places are simply skipped, and a heap entry is never too pessimistic: it is corrected when it surfaces.
"""

from typing import NamedTuple

import numpy as np

from hf_dataprep.bpe.heap import drop_first, push
from hf_dataprep.engine.jit import kernel
from hf_dataprep.errors import DataprepError

PAIR = np.dtype([("count", "i8"), ("left", "i4"), ("right", "i4"), ("first", "i4"), ("end", "i4")], align=True)
MAX_PIECES = 700_000_000  # places, at most three for each piece, are numbered in 32 bits
_PAIRS, _PLACES, _QUEUED, _ROUND = range(4)


class _State(NamedTuple):
    cells: np.ndarray
    weights: np.ndarray  # by chunk
    pairs: np.ndarray
    places: np.ndarray  # each pair's are at [first, end)
    heap: np.ndarray  # (-count, first place << 32 | pair)
    sizes: np.ndarray  # by symbol, to be held under max_size
    notes: np.ndarray  # by symbol: two pairs being born, and the last rounds in which it was a left and a right member
    used: np.ndarray
    max_size: int


@kernel
def _file_new_pairs(state: _State, first_new: int, births: np.ndarray) -> None:
    """Give the pairs from `first_new` their places, which `births` lists in order, and queue them."""
    cells, pairs, places, used = state.cells, state.pairs, state.places, state.used
    for place in births:
        if cells[place, 0] >= first_new:
            pairs[cells[place, 0]].end += 1
    for number in range(first_new, used[_PAIRS]):
        pair = pairs[number]
        pair.first = used[_PLACES]
        used[_PLACES] += pair.end
        pair.end = pair.first
    for place in births:
        if cells[place, 0] >= first_new:
            pair = pairs[cells[place, 0]]
            places[pair.end] = place
            pair.end += 1
    for number in range(first_new, used[_PAIRS]):
        pair = pairs[number]
        if pair.count > 0 and state.sizes[pair.left] + state.sizes[pair.right] <= state.max_size:
            used[_QUEUED] = push(state.heap, used[_QUEUED], -pair.count, np.int64(places[pair.first]) << 32 | number)


@kernel
def _new_pair(pairs: np.ndarray, used: np.ndarray, left: int, right: int) -> int:
    pair = pairs[used[_PAIRS]]
    pair.count, pair.left, pair.right, pair.first, pair.end = 0, left, right, 0, 0
    used[_PAIRS] += 1
    return used[_PAIRS] - 1


@kernel
def _count_pairs(state: _State, pieces: np.ndarray, bounds: np.ndarray, slots: np.ndarray) -> None:
    cells, pairs, mask = state.cells, state.pairs, len(slots) - 1
    for chunk in range(len(bounds) - 1):
        for place in range(bounds[chunk], bounds[chunk + 1]):
            cells[place, 0], cells[place, 1] = 0, chunk
            if place + 1 < bounds[chunk + 1]:
                left, right = np.int64(pieces[place]), np.int64(pieces[place + 1])
                slot = ((left << 24 ^ right) * 0x2545F4914F6CDD1D >> 32) & mask
                while slots[slot] and (pairs[slots[slot]].left != left or pairs[slots[slot]].right != right):
                    slot = (slot + 1) & mask
                if not slots[slot]:
                    slots[slot] = _new_pair(pairs, state.used, left, right)
                cells[place, 0] = slots[slot]
                pairs[slots[slot]].count += state.weights[chunk]
    _file_new_pairs(state, 1, np.arange(len(cells), dtype=np.int32))


@kernel
def _propose(state: _State, limit: int) -> np.ndarray:
    cells, pairs, places, heap, notes = state.cells, state.pairs, state.places, state.heap, state.notes
    state.used[_ROUND] += 1
    this_round, queued = state.used[_ROUND], state.used[_QUEUED]
    accepted, rejected = np.empty((limit, 3), np.int64), np.empty((limit, 2), np.int64)
    num_accepted = num_rejected = 0
    while queued and num_accepted + num_rejected < limit:
        key, tie = heap[0, 0], heap[0, 1]
        queued = drop_first(heap, queued)
        number = tie & 0xFFFFFFFF
        pair = pairs[number]
        if pair.count == 0:
            continue
        if pair.count != -key:
            while cells[places[pair.first], 0] != number:
                pair.first += 1
            queued = push(heap, queued, -pair.count, np.int64(places[pair.first]) << 32 | number)
            continue
        if notes[pair.left, 3] == this_round or notes[pair.right, 2] == this_round:
            rejected[num_rejected, 0], rejected[num_rejected, 1] = key, tie
            num_rejected += 1
        else:
            accepted[num_accepted, 0], accepted[num_accepted, 1] = number, pair.left
            accepted[num_accepted, 2] = pair.right
            num_accepted += 1
        notes[pair.left, 2] = notes[pair.right, 3] = this_round
    for i in range(num_rejected):
        queued = push(heap, queued, rejected[i, 0], rejected[i, 1])
    state.used[_QUEUED] = queued
    return accepted[:num_accepted]


@kernel
def _merge(state: _State, numbers: np.ndarray, symbols: np.ndarray) -> None:
    cells, pairs, notes, used = state.cells, state.pairs, state.notes, state.used
    for i in range(len(numbers)):
        number, symbol, first_new = numbers[i], symbols[i], used[_PAIRS]
        merged = pairs[number]
        state.sizes[symbol] = state.sizes[merged.left] + state.sizes[merged.right]
        births, born = np.empty(2 * (merged.end - merged.first), np.int32), 0
        for place in state.places[merged.first : merged.end]:
            if cells[place, 0] != number:
                continue
            weight = state.weights[cells[place, 1]]
            second = place + max(1, -cells[place + 1, 0])
            end = second + (max(1, -cells[second + 1, 0]) if second + 1 < len(cells) else 1)
            before = place - max(1, -cells[place - 1, 0]) if place else 0
            if place and cells[before, 0]:
                old = pairs[cells[before, 0]]
                old.count -= weight
                if notes[old.left, 0] < first_new:
                    notes[old.left, 0] = _new_pair(pairs, used, old.left, symbol)
                cells[before, 0] = notes[old.left, 0]
                pairs[cells[before, 0]].count += weight
                if born == 0 or births[born - 1] != before:
                    births[born] = before
                    born += 1
            cells[place, 0] = 0
            if cells[second, 0]:
                old = pairs[cells[second, 0]]
                old.count -= weight
                if notes[old.right, 1] < first_new:
                    notes[old.right, 1] = _new_pair(pairs, used, symbol, old.right)
                cells[place, 0] = notes[old.right, 1]
                pairs[cells[place, 0]].count += weight
                births[born] = place
                born += 1
            cells[second, 0] = cells[place + 1, 0] = cells[end - 1, 0] = place - end
        merged.count = 0
        _file_new_pairs(state, first_new, births[:born])


class PairIndex:
    """Chunk i is the symbols `pieces[bounds[i]:bounds[i + 1]]`. `sizes` has room for every symbol to come."""

    def __init__(
        self, pieces: np.ndarray, bounds: np.ndarray, weights: np.ndarray, sizes: np.ndarray, max_size: int | None
    ) -> None:
        total = len(pieces)
        if total > MAX_PIECES:
            raise DataprepError(
                f"The distinct chunks hold {total:,} bytes, and the trainer takes {MAX_PIECES:,}. "
                "Raise freq_cutoff, or set memory_limit."
            )
        if float(np.dot(weights.astype(np.float64), np.diff(bounds).astype(np.float64))) >= 2.0**63:
            raise DataprepError("The counts add up to more than 64 bits hold. Scale them down.")
        first_pairs = min(total, (int(pieces.max(initial=0)) + 1) ** 2)
        most_pairs = 1 + first_pairs + 2 * total  # pages that are never reached cost nothing
        self._state = _State(
            cells=np.empty((total, 2), np.int32),
            weights=weights,
            pairs=np.empty(most_pairs, PAIR),
            places=np.empty(3 * total, np.int32),
            heap=np.empty((most_pairs, 2), np.int64),
            sizes=sizes,
            notes=np.zeros((len(sizes), 4), np.int32),
            used=np.array([1, 0, 0, 0], np.int64),
            max_size=max_size or 2**62,
        )
        _count_pairs(self._state, pieces, bounds, np.zeros(2 << first_pairs.bit_length(), np.int32))

    def propose(self, limit: int) -> list[list[int]]:
        """Take the `limit` commonest pairs, ties going to the first met, and return those that cannot overlap.

        Each is [its number, left, right], and leaves the queue for good whether or not it is merged.
        """
        return list(_propose(self._state, limit).tolist())

    def counts(self, numbers: list[int]) -> list[int]:
        return list(self._state.pairs["count"][numbers].tolist())

    def merge(self, numbers: list[int], symbols: list[int]) -> None:
        """Join each of these pairs everywhere, left to right, into its symbol."""
        _merge(self._state, np.array(numbers, np.int64), np.array(symbols, np.int64))
