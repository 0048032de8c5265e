"""Adjacent pairs with their counts and places, kept up to date as merges are applied.

All chunks lie end to end, with one cell for each symbol that they start as. A token's place is that of its first
cell, which holds the number of the pair that starts there, or 0 for a chunk's last token. The token's second and
last cells hold minus its width, so one step leads to the next token or to the one before.

    symbols  l    o    w    e    r           after (l, o) and (lo, w):
    pair     1    2    3    4    0           6   -3   -3    4    0

A pair is born in one merge, with all its places in order, and can only lose places afterwards. So pairs need no
hash table, stale places are simply skipped, and a heap entry is never too pessimistic: it is corrected when it
surfaces.
"""

from typing import NamedTuple

import numpy as np

from hf_dataprep.core.intrinsics import prefetch
from hf_dataprep.core.kernels import kernel
from hf_dataprep.errors import DataprepError
from hf_dataprep.tokenizer.arrays import KEY, TIE, Bounds, Bytes, Int32s, Int64s, Records, drop_first, push

_MAX_CELLS = 700_000_000  # places, at most three for each cell, are numbered in 32 bits
_NO_PAIR = 0
_NUMBER_BITS = 0xFFFFFFFF
_STRIDE = 32  # places whose memory is asked for before any is joined
_MIX = 0x2545F4914F6CDD1D  # an odd number whose multiples look random

_CELL = np.dtype([("pair", "i4"), ("chunk", "i4")], align=True)
_PAIR = np.dtype(
    [
        ("count", "i8"),
        ("left", "i4"),
        ("right", "i4"),
        ("first", "i4"),  # its places are `places[first:end]`
        ("end", "i4"),
    ],
    align=True,
)
_SYMBOL = np.dtype(
    [
        ("pair_before_new", "i4"),  # the pair (this symbol, the newest one), if the current merge has made it
        ("pair_after_new", "i4"),  # the same for (the newest one, this symbol)
        ("round_as_left", "i4"),  # the last round that looked at a pair with this symbol on the left
        ("round_as_right", "i4"),
    ],
    align=True,
)
_TOTALS = np.dtype([("pairs", "i8"), ("places", "i8"), ("queued", "i8"), ("rounds", "i8")], align=True)


class Candidate(NamedTuple):
    number: int  # the pair's
    left: int
    right: int


class _State(NamedTuple):
    cells: Records
    weights: Int64s  # how often each chunk was seen
    pairs: Records
    places: Int32s
    heap: Int64s  # rows of (-count, first place << 32 | the pair's number), so a tie goes to the pair met first
    symbols: Records
    lengths: Int64s  # of each symbol's token, in bytes
    max_length: int
    totals: Records  # one record: how much of the arrays above is in use


class PairIndex:
    """Chunk i is `symbols[bounds[i]:bounds[i + 1]]`, seen `weights[i]` times. `lengths` has the length in bytes of each
    symbol's token, and room for every symbol to come.
    """

    def __init__(
        self, symbols: Bytes | Int32s, bounds: Bounds, weights: Int64s, lengths: Int64s, max_length: int | None
    ) -> None:
        cell_count = len(symbols)
        if cell_count > _MAX_CELLS:
            raise DataprepError(
                f"The distinct chunks hold {cell_count:,} bytes, and the trainer takes {_MAX_CELLS:,}. "
                "Raise `freq_cutoff`, or set `memory_limit`."
            )
        weighted_cells = np.dot(weights.astype(np.float64), np.diff(bounds).astype(np.float64))
        if weighted_cells >= 2.0**63:
            raise DataprepError("The counts add up to more than 64 bits hold. Scale them down.")

        alphabet_size = int(symbols.max(initial=0)) + 1
        most_first_pairs = min(cell_count, alphabet_size**2)
        # Each join ends a token and makes at most two pairs. Pages of memory that are never reached cost nothing.
        most_pairs = 1 + most_first_pairs + 2 * cell_count
        totals = np.zeros(1, _TOTALS)
        totals["pairs"] = _NO_PAIR + 1
        self._state = _State(
            cells=np.empty(cell_count, _CELL),
            weights=weights,
            pairs=np.empty(most_pairs, _PAIR),
            places=np.empty(3 * cell_count, np.int32),
            heap=np.empty((most_pairs, 2), np.int64),
            symbols=np.zeros(len(lengths), _SYMBOL),
            lengths=lengths,
            max_length=max_length or 2**62,
            totals=totals,
        )
        self._waiting = np.empty((0, 2), np.int64)  # the heap's rows that the last round passed over, in order
        slots = np.zeros(2 << most_first_pairs.bit_length(), np.int32)
        _count_first_pairs(self._state, symbols, bounds, slots)

    def propose(self, limit: int) -> list[Candidate]:
        """Take the `limit` commonest pairs, ties going to the first met, and return those that cannot overlap.

        Those leave the queue for good, whether or not they are merged.
        """
        accepted, self._waiting = _propose(self._state, self._waiting, limit)
        return [Candidate(*row) for row in accepted.tolist()]

    def counts(self, numbers: list[int]) -> list[int]:
        return self._state.pairs["count"][numbers].tolist()

    def merge(self, numbers: list[int], new_symbols: list[int]) -> None:
        """Join each of these pairs everywhere, left to right, into its symbol."""
        _merge_all(self._state, np.array(numbers, np.int64), np.array(new_symbols, np.int64))


@kernel
def _new_pair(pairs: Records, totals: Records, left: int, right: int) -> int:
    number = totals[0].pairs
    totals[0].pairs += 1
    pair = pairs[number]
    pair.left = left
    pair.right = right
    pair.count = pair.first = pair.end = 0
    return number


@kernel
def _tie_break(first_place: int, number: int) -> int:
    return np.int64(first_place) << 32 | number  # type: ignore[return-value]


@kernel
def _file_new_pairs(state: _State, first_new: int, births: Int32s) -> None:
    """Give the pairs from `first_new` on their places, and queue them. `births` lists those places in order.

    It is a counting sort: count each pair's places, set room aside for them, and fill it.
    """
    cells = state.cells
    pairs = state.pairs
    totals = state.totals[0]
    for place in births:
        if cells[place].pair >= first_new:  # or else a later join has taken the place
            pairs[cells[place].pair].end += 1

    for number in range(first_new, totals.pairs):
        pair = pairs[number]
        place_count = pair.end
        pair.first = pair.end = totals.places
        totals.places += place_count

    places = state.places
    for place in births:
        if cells[place].pair >= first_new:
            pair = pairs[cells[place].pair]
            places[pair.end] = place
            pair.end += 1

    for number in range(first_new, totals.pairs):
        pair = pairs[number]
        if pair.count > 0 and state.lengths[pair.left] + state.lengths[pair.right] <= state.max_length:
            totals.queued = push(state.heap, totals.queued, -pair.count, _tie_break(places[pair.first], number))


@kernel
def _count_first_pairs(state: _State, symbols: Bytes | Int32s, bounds: Bounds, slots: Int32s) -> None:
    """Fill the cells. `slots` is a hash table of pairs' numbers, which only this first count needs."""
    cells = state.cells
    pairs = state.pairs
    mask = len(slots) - 1
    for chunk in range(len(bounds) - 1):
        for place in range(bounds[chunk], bounds[chunk + 1]):
            cells[place].chunk = chunk
            if place + 1 == bounds[chunk + 1]:
                cells[place].pair = _NO_PAIR
                continue

            left = np.int64(symbols[place])
            right = np.int64(symbols[place + 1])
            slot = (((left << 24) ^ right) * _MIX >> 32) & mask
            while slots[slot] != _NO_PAIR:
                if pairs[slots[slot]].left == left and pairs[slots[slot]].right == right:
                    break
                slot = (slot + 1) & mask
            if slots[slot] == _NO_PAIR:
                slots[slot] = _new_pair(pairs, state.totals, left, right)
            cells[place].pair = slots[slot]
            pairs[slots[slot]].count += state.weights[chunk]
    _file_new_pairs(state, _NO_PAIR + 1, np.arange(len(cells), dtype=np.int32))


@kernel
def _propose(state: _State, waited: Int64s, limit: int) -> tuple[Int64s, Int64s]:
    """A row (number, left, right) for each pair that may be merged in this round, and the queue's rows that must wait.

    Most pairs wait for many rounds. They stay in order, so they are kept out of the heap, and come back as `waited`.
    """
    heap = state.heap
    cells = state.cells
    pairs = state.pairs
    symbols = state.symbols
    places = state.places
    totals = state.totals[0]
    totals.rounds += 1
    this_round = totals.rounds
    queued = totals.queued

    accepted = np.empty((limit, 3), np.int64)
    waiting = np.empty((limit, 2), np.int64)
    accepted_count = waiting_count = taken = 0
    while (queued or taken < len(waited)) and accepted_count + waiting_count < limit:
        has_waited = taken < len(waited)
        if has_waited and queued:
            has_waited = (waited[taken, KEY], waited[taken, TIE]) < (heap[0, KEY], heap[0, TIE])
        if has_waited:
            key = waited[taken, KEY]
            tie = waited[taken, TIE]
            taken += 1
        else:
            key = heap[0, KEY]
            tie = heap[0, TIE]
            queued = drop_first(heap, queued)
        number = tie & _NUMBER_BITS
        pair = pairs[number]
        if pair.count == 0:
            continue
        if pair.count != -key:  # it has lost places since it was queued, and perhaps its first one
            while cells[places[pair.first]].pair != number:
                pair.first += 1
            queued = push(heap, queued, -pair.count, _tie_break(places[pair.first], number))
            continue

        left = symbols[pair.left]
        right = symbols[pair.right]
        may_overlap = left.round_as_right == this_round or right.round_as_left == this_round
        if may_overlap:
            waiting[waiting_count] = (key, tie)
            waiting_count += 1
        else:
            accepted[accepted_count] = (number, np.int64(pair.left), np.int64(pair.right))
            accepted_count += 1
        left.round_as_left = this_round
        right.round_as_right = this_round

    for row in range(taken, len(waited)):
        queued = push(heap, queued, waited[row, KEY], waited[row, TIE])
    totals.queued = queued
    return accepted[:accepted_count], waiting[:waiting_count]


@kernel
def _merge_all(state: _State, numbers: Int64s, new_symbols: Int64s) -> None:
    for index in range(len(numbers)):
        _merge(state, numbers[index], new_symbols[index])


@kernel
def _width(inner_cell: int) -> int:
    """A token's width, from what its second or last cell holds. Any other content means a token of one cell."""
    return max(1, -inner_cell)


@kernel
def _ask_for_places(cells: Records, weights: Int64s, pairs: Records, places: Int32s, number: int) -> None:
    """Have the processor fetch what joining a pair at these places will read. All of it lies far apart."""
    for place in places:
        prefetch(cells, np.uint64(max(place - 2, 0)))
        prefetch(cells, np.uint64(place + 3))
    for place in places:
        if cells[place].pair == number:
            prefetch(weights, np.uint64(cells[place].chunk))
            prefetch(pairs, np.uint64(cells[place + _width(cells[place + 1].pair)].pair))
            if place > 0:
                prefetch(pairs, np.uint64(cells[place - _width(cells[place - 1].pair)].pair))


@kernel
def _merge(state: _State, number: int, new_symbol: int) -> None:
    """Join one pair at all its places. In `x a b y`, joining (a, b) turns (x, a) into (x, ab), and (b, y) likewise."""
    cells = state.cells
    pairs = state.pairs
    symbols = state.symbols
    weights = state.weights
    totals = state.totals
    merged = pairs[number]
    state.lengths[new_symbol] = state.lengths[merged.left] + state.lengths[merged.right]

    first_new = totals[0].pairs  # a pair with a lower number was made by an earlier merge
    births = np.empty(2 * (merged.end - merged.first), np.int32)  # the places of the new pairs
    birth_count = 0
    places = state.places[merged.first : merged.end]
    for index, place in enumerate(places):
        if index % _STRIDE == 0:
            _ask_for_places(cells, weights, pairs, places[index : index + _STRIDE], number)
        if cells[place].pair != number:
            continue
        weight = weights[cells[place].chunk]
        right_place = place + _width(cells[place + 1].pair)
        right_width = _width(cells[right_place + 1].pair) if right_place + 1 < len(cells) else 1
        end = right_place + right_width
        previous_place = place - _width(cells[place - 1].pair) if place > 0 else 0

        if place > 0 and cells[previous_place].pair != _NO_PAIR:
            lost = pairs[cells[previous_place].pair]
            lost.count -= weight
            neighbour = symbols[lost.left]
            if neighbour.pair_before_new < first_new:
                neighbour.pair_before_new = _new_pair(pairs, totals, lost.left, new_symbol)
            cells[previous_place].pair = neighbour.pair_before_new
            pairs[neighbour.pair_before_new].count += weight
            if birth_count == 0 or births[birth_count - 1] != previous_place:  # in `a b a b` it is listed already
                births[birth_count] = previous_place
                birth_count += 1

        cells[place].pair = _NO_PAIR
        if cells[right_place].pair != _NO_PAIR:
            lost = pairs[cells[right_place].pair]
            lost.count -= weight
            neighbour = symbols[lost.right]
            if neighbour.pair_after_new < first_new:
                neighbour.pair_after_new = _new_pair(pairs, totals, new_symbol, lost.right)
            cells[place].pair = neighbour.pair_after_new
            pairs[neighbour.pair_after_new].count += weight
            births[birth_count] = place
            birth_count += 1

        minus_width = place - end
        cells[place + 1].pair = minus_width
        cells[end - 1].pair = minus_width
        cells[right_place].pair = minus_width  # no pair starts here any more

    merged.count = 0
    _file_new_pairs(state, first_new, births[:birth_count])
