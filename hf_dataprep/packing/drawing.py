"""Cuts sequences into pieces that fit a pack, and draws those for a mix.

With `max_length` 4, sequences of 6, 3 and 2 tokens become:

    best_fit, in_order     [a a a a] [a a] [b b b] [c c]       only what is too long is cut
    concatenate            [a a a a] [a a][b b] [b][c c]       at every fourth token, so that each pack is full

A piece is a sequence of its own: its positions start at 0, and its first token is not learned. So a sequence
of 5 tokens becomes [a a a] [a a], since its end token would be lost in a piece of its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hf_dataprep.cleaning.sides import nearest_total
from hf_dataprep.errors import DataprepError
from hf_dataprep.packing.mix import MAX_EPOCHS, Mix, MixEntry
from hf_dataprep.packing.options import Strategy
from hf_dataprep.packing.plan import PackLengths
from hf_dataprep.packing.store import Numbers, SequenceStore, Stretches

# As parts of the tokens that an entry is to give.
MISS_WORTH_A_CUT = 0.005  # whole pieces that come no nearer are made up with the start of one more
MISS_THAT_IS_REFUSED = 0.1

_DRAW_STREAM = 0  # with the seed, it names the random generator. Packs are shuffled from stream 1


class Pieces(NamedTuple):
    store: SequenceStore  # with an entry for each piece, in the order of the drawn sequences
    is_in_full_pack: np.ndarray  # False only for what `concatenate` has left over at the end of each group
    teaches: np.ndarray  # whether it has a label. For `concatenate`, whether its pack has


def cut(store: SequenceStore, drawn: Stretches, lengths: PackLengths, strategy: Strategy) -> Pieces:
    """`drawn` lists what to pack, in order and with any repeats."""
    if strategy == "concatenate":
        return _cut_into_full_packs(store, drawn, lengths.usual)
    pieces = store.pieces(_cut_if_long(store, drawn, lengths))
    return Pieces(pieces, np.ones(len(pieces), bool), pieces.learned > 0)


def _cut_if_long(store: SequenceStore, stretches: Stretches, lengths: PackLengths) -> Stretches:
    drawn = store.by_window(stretches)
    limits = np.where(store.is_document[drawn.numbers], lengths.usual, lengths.longest)
    owners, starts, ends = _bounds(drawn.lengths, np.zeros(len(drawn.lengths), np.int64), limits)
    lone_ends = np.flatnonzero((ends - starts == 1) & (starts > 0))
    starts[lone_ends] -= 1
    ends[lone_ends - 1] -= 1
    return Stretches(drawn.numbers[owners], drawn.starts[owners] + starts, ends - starts)


def _cut_into_full_packs(store: SequenceStore, drawn: Stretches, max_length: int) -> Pieces:
    groups = store.groups[drawn.numbers]
    tokens_before = _tokens_before_in_group(drawn.lengths, groups)
    owners, starts, ends = _bounds(drawn.lengths, tokens_before % max_length, np.full(len(groups), max_length))
    pieces = store.pieces(Stretches(drawn.numbers[owners], drawn.starts[owners] + starts, ends - starts))

    full_packs = np.bincount(groups, weights=drawn.lengths).astype(np.int64) // max_length  # of each group
    pack_in_group = (tokens_before[owners] + starts) // max_length
    first_packs = np.cumsum(full_packs + 1) - (full_packs + 1)
    packs = first_packs[pieces.groups] + pack_in_group
    labels_in_pack = np.bincount(packs, weights=pieces.learned)
    return Pieces(pieces, pack_in_group < full_packs[pieces.groups], labels_in_pack[packs] > 0)


def _bounds(lengths: Numbers, already_filled: Numbers, limits: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """For each piece, which of `lengths` it is of, and where in that it starts and ends."""
    num_pieces = (already_filled + lengths - 1) // limits + 1
    owners = np.repeat(np.arange(len(lengths)), num_pieces)
    piece_numbers = np.arange(len(owners)) - np.repeat(np.cumsum(num_pieces) - num_pieces, num_pieces)
    starts = np.maximum(piece_numbers * limits[owners] - already_filled[owners], 0)
    ends = np.minimum((piece_numbers + 1) * limits[owners] - already_filled[owners], lengths[owners])
    return owners, starts, ends


def _tokens_before_in_group(lengths: Numbers, groups: Numbers) -> Numbers:
    order = np.argsort(groups, kind="stable")
    before = np.cumsum(lengths[order]) - lengths[order]
    first_of_group = np.searchsorted(groups[order], groups[order])
    tokens_before = np.empty(len(lengths), np.int64)
    tokens_before[order] = before - before[first_of_group]
    return tokens_before


def draw_rows(entries: Sequence[MixEntry], rows_by_input: Sequence[Numbers], seed: int) -> Numbers:
    """The rows to pack, shuffled, given each input's entry. A ratio above 1 goes through an input's rows again."""
    generator = np.random.default_rng([seed, _DRAW_STREAM])
    drawn = [np.zeros(0, np.int64)]
    for entry, rows in zip(entries, rows_by_input, strict=True):
        shuffled = rows[generator.permutation(len(rows))]
        drawn.append(np.resize(shuffled, entry.rows_from(len(rows))))  # which cuts or repeats
    return generator.permutation(np.concatenate(drawn))


def token_targets(mix: Mix, tokens_by_entry: Sequence[float]) -> list[float]:
    """How many tokens each entry is to give. Without a budget, it is the largest mix that repeats nothing."""
    shares = [entry.share or 0 for entry in mix.entries]
    for entry, tokens in zip(mix.entries, tokens_by_entry, strict=True):
        if not tokens and mix.leader:
            name = "The data" if entry is mix.leader else "`replay`"
            raise DataprepError(f"{name} has no row that can be packed. Check it, or leave out `replay`.")
        if not tokens:
            raise DataprepError(f"The mix's entry {entry.name!r} has no row that can be packed. Mend it, or remove it.")
    # The size of the mix in which an entry is used exactly once.
    sizes = [tokens / share for tokens, share in zip(tokens_by_entry, shares, strict=True)]
    budget = sizes[mix.entries.index(mix.leader)] if mix.leader else mix.tokens or min(sizes)
    return [share * budget for share in shares]


def draw_tokens(
    mix: Mix, candidates_by_entry: Sequence[Numbers], store: SequenceStore, lengths: PackLengths, seed: int
) -> Stretches:
    """What to pack, shuffled. An entry that is short of its target is gone through again."""
    generator = np.random.default_rng([seed, _DRAW_STREAM])
    available = [int(store.lengths[candidates].sum()) for candidates in candidates_by_entry]
    drawn = []
    for entry, candidates, tokens, target in zip(
        mix.entries, candidates_by_entry, available, token_targets(mix, available), strict=True
    ):
        epochs, rest = divmod(round(target), tokens)
        if epochs > MAX_EPOCHS:
            raise DataprepError(
                f"The mix would repeat {entry.name!r} {epochs:,} times. Lower its share, or the tokens."
            )
        some = draw_pieces(store, candidates, rest, MISS_WORTH_A_CUT * target, lengths, generator)
        given = epochs * tokens + int(some.lengths.sum())
        if abs(given - target) > MISS_THAT_IS_REFUSED * target:
            fix = "Give more data, or raise `replay_share`." if mix.leader else "Raise its share, or the tokens."
            raise DataprepError(
                f"{entry.name!r} is to give {target:,.0f} tokens, and its rows, which cannot be cut so small, "
                f"give {given:,}. {fix}"
            )
        drawn += [store.whole(np.tile(candidates, epochs)), some]
    everything = Stretches.joined(drawn)
    return everything.take(generator.permutation(len(everything.numbers)))


def draw_pieces(
    store: SequenceStore,
    candidates: Numbers,
    target: int,
    slack: float,
    lengths: PackLengths,
    generator: np.random.Generator,
) -> Stretches:
    """About `target` tokens. Long rows are drawn piece by piece, so that a few books can give any amount."""
    pieces = _cut_if_long(store, store.whole(candidates), lengths)
    pieces = pieces.take(generator.permutation(len(pieces.numbers)))
    nearest = pieces.take(nearest_total(pieces.lengths, target))
    if abs(nearest.lengths.sum() - target) <= slack:
        return nearest

    count = np.searchsorted(np.cumsum(pieces.lengths), target, side="right")
    missing = target - int(pieces.lengths[:count].sum())
    can_give_it = store.is_document[pieces.numbers[count:]] & (pieces.lengths[count:] >= missing)
    if missing < 2 or not can_give_it.any():  # one token alone has no label
        return nearest
    exact = pieces.take(np.append(np.arange(count), count + can_give_it.argmax()))
    exact.lengths[-1] = missing
    return exact
