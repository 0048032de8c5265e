"""From encoded rows to the packs of each split, all at once or a window at a time. It works on numbers alone.

Every token is accounted for:

    tokens in + tokens repeated = tokens packed, in both splits + tokens left out, by reason
"""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, islice, pairwise
from typing import NamedTuple

import numpy as np

from hf_dataprep.cleaning.sides import Groups
from hf_dataprep.packing.bins import assign
from hf_dataprep.packing.drawing import cut, draw_rows, draw_tokens, token_targets
from hf_dataprep.packing.mix import Mix, MixEntry
from hf_dataprep.packing.plan import Plan
from hf_dataprep.packing.store import NumberedSequence, Numbers, SequenceStore, Stretches
from hf_dataprep.packing.validation import set_aside_for_validation

logger = logging.getLogger(__name__)

NOT_DRAWN = "not drawn by the mix"
_SKIPPED = "in skipped packs"
LEFT_OVER = "after the last full pack"
_NO_LABEL = "nothing to learn"

_SHUFFLE_STREAM = 1  # with the seed, it names the generator that shuffles packs; a mix draws from stream 0

_DEFAULT_WINDOW = 10_000  # sequences of a stream


class TooFewEncoded(Exception):
    """These entries of a mix by tokens have more rows, which they need."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names


class InputRange(NamedTuple):
    """The rows of one input, and the entry that they belong to."""

    entry: MixEntry
    first_row: int
    end_row: int

    @property
    def rows(self) -> Numbers:
        return np.arange(self.first_row, self.end_row)


@dataclass(frozen=True)
class Arrangement:
    """Pack i holds the sequences `members[bounds[i]:bounds[i + 1]]`, by their numbers in the store."""

    members: Numbers
    bounds: Numbers

    @property
    def num_packs(self) -> int:
        return len(self.bounds) - 1

    def members_by_pack(self) -> list[Numbers]:
        return [self.members[start:end] for start, end in pairwise(self.bounds)]

    def packs(self, first: int, end: int) -> "Arrangement":
        """The packs from `first` up to `end`, as an arrangement of their own."""
        bounds = self.bounds[first : end + 1]
        return Arrangement(self.members[bounds[0] : bounds[-1]], bounds - bounds[0])


@dataclass(frozen=True)
class Split:
    pieces: SequenceStore
    arrangement: Arrangement
    left_over: Numbers  # the pieces that `concatenate` could not make a full pack of
    without_labels: Numbers  # the pieces that would teach nothing

    @property
    def rows(self) -> Numbers:
        """Of each packed piece."""
        return self.pieces.rows[self.arrangement.members]

    @property
    def lengths(self) -> Numbers:
        return self.pieces.lengths[self.arrangement.members]


@dataclass(frozen=True)
class Splits:
    """What became of every sequence in the store."""

    store: SequenceStore
    inputs: Sequence[InputRange]
    drawn: Stretches  # for training, with any repeats
    held_out: Numbers  # the sequences that training may not use
    train: Split
    validation: Split | None
    tokens_unseen: Mapping[str, float]  # an estimate, for each entry of which only a pool was encoded

    @property
    def by_name(self) -> dict[str, Split]:
        return {"train": self.train} | ({"validation": self.validation} if self.validation else {})

    @property
    def rows_out(self) -> Numbers:
        return np.unique(np.concatenate([split.rows for split in self.by_name.values()]))

    @cached_property
    def _tokens_drawn(self) -> Numbers:
        """Of each sequence, for either split, with repeats."""
        tokens = np.zeros(len(self.store), np.int64)
        for split in self.by_name.values():
            np.add.at(tokens, np.searchsorted(self.store.rows, split.pieces.rows), split.pieces.lengths)
        return tokens

    @property
    def tokens_repeated(self) -> int:
        """Nothing is drawn twice until all of its sequence has been drawn once."""
        return int(np.maximum(self._tokens_drawn - self.store.lengths, 0).sum())

    def left_out(self) -> tuple[Counter[str], Counter[str]]:
        """The encoded rows of which nothing was packed, and the tokens that were not, by reason."""
        rows = Counter({NOT_DRAWN: int(np.count_nonzero(self._tokens_drawn == 0))})
        tokens = Counter({NOT_DRAWN: int(np.maximum(self.store.lengths - self._tokens_drawn, 0).sum())})
        for split in self.by_name.values():
            not_skipped = np.concatenate([split.arrangement.members, split.left_over, split.without_labels])
            skipped = np.setdiff1d(np.arange(len(split.pieces)), not_skipped)
            counted = split.rows
            by_reason = {_SKIPPED: skipped, LEFT_OVER: split.left_over, _NO_LABEL: split.without_labels}
            for reason, pieces in by_reason.items():
                tokens[reason] += int(split.pieces.lengths[pieces].sum())
                rows[reason] += len(np.setdiff1d(split.pieces.rows[pieces], counted))
                counted = np.append(counted, split.pieces.rows[pieces])
        return rows, tokens

    def by_entry(self, rows: Numbers, values: Numbers) -> dict[str, int]:
        """The sum of `values` over each entry, given the row that each comes from."""
        input_numbers = np.searchsorted([one.end_row for one in self.inputs], rows, side="right")
        sums = np.bincount(input_numbers, weights=values, minlength=len(self.inputs))
        totals: Counter[str] = Counter()
        for one, total in zip(self.inputs, sums.tolist(), strict=True):
            totals[one.entry.name] += int(total)
        return dict(totals)


def make_splits(
    store: SequenceStore,
    inputs: Sequence[InputRange],
    plan: Plan,
    groups: Groups | None,
    tokens_unseen: Mapping[str, float],
) -> Splits:
    """Validation rows are set aside first, so that a mix cannot repeat one into training. They need `groups`."""
    mix = plan.mix
    by_input = [np.arange(*np.searchsorted(store.rows, [one.first_row, one.end_row])) for one in inputs]
    entries = list(dict.fromkeys(one.entry for one in inputs))
    by_entry = [
        np.concatenate([sequences for one, sequences in zip(inputs, by_input, strict=True) if one.entry is entry])
        for entry in entries
    ]

    is_held_out = np.zeros(len(store), bool)
    validation = None
    if groups is not None:
        _check_enough_is_encoded(store, by_entry, mix, tokens_unseen)
        available = [
            int(store.lengths[sequences].sum()) + tokens_unseen.get(entry.name, 0)
            for entry, sequences in zip(entries, by_entry, strict=True)
        ]
        tokens_used = _tokens_used(available, by_entry, entries, mix)
        is_held_out, for_validation = set_aside_for_validation(
            store, groups, by_entry, available, tokens_used, plan.validation_share, plan.lengths, plan.seed
        )
        # None of it is skipped to resume training, and its last pack may be short.
        validation = make_split(store, for_validation, replace(plan, skip_packs=0), keeps_short_packs=True)
    held_out = np.flatnonzero(is_held_out)

    if mix.is_by_tokens:
        candidates = [sequences[~is_held_out[sequences]] for sequences in by_entry]
        _check_enough_is_encoded(store, candidates, mix, tokens_unseen)
        drawn = draw_tokens(mix, candidates, store, plan.lengths, plan.seed)
    elif mix.entries:
        rows_by_input = [np.setdiff1d(one.rows, store.rows[held_out], assume_unique=True) for one in inputs]
        drawn = store.whole(store.from_rows(draw_rows([one.entry for one in inputs], rows_by_input, plan.seed)))
    else:
        drawn = store.whole(np.flatnonzero(~is_held_out))
    return Splits(store, inputs, drawn, held_out, make_split(store, drawn, plan), validation, tokens_unseen)


def _check_enough_is_encoded(
    store: SequenceStore, by_entry: list[Numbers], mix: Mix, unseen: Mapping[str, float]
) -> None:
    """A pool must neither be repeated nor set the size of the mix."""
    if not unseen:
        return
    encoded = {entry.name: int(store.lengths[some].sum()) for entry, some in zip(mix.entries, by_entry, strict=True)}
    targets = token_targets(mix, [tokens + unseen.get(name, 0) for name, tokens in encoded.items()])
    short = [name for name, target in zip(encoded, targets, strict=True) if name in unseen and encoded[name] < target]
    if short:
        raise TooFewEncoded(short)


def _tokens_used(available: list[float], by_entry: list[Numbers], entries: list[MixEntry], mix: Mix) -> list[float]:
    """About how many of each entry's tokens the mix uses, counting none twice."""
    if mix.is_by_tokens:
        return list(map(min, available, token_targets(mix, available)))
    shares = [
        entry.rows_from(len(sequences)) / max(len(sequences), 1)
        for entry, sequences in zip(entries, by_entry, strict=True)
    ]
    return [tokens * min(share, 1) for tokens, share in zip(available, shares, strict=True)]


def make_split(store: SequenceStore, drawn: Stretches, plan: Plan, keeps_short_packs: bool = False) -> Split:
    pieces, is_in_full_pack, teaches = cut(store, drawn, plan.lengths, plan.strategy)
    has_a_pack = is_in_full_pack | keeps_short_packs
    arrangement = _arrange(pieces, np.flatnonzero(has_a_pack & teaches), plan)
    return Split(pieces, arrangement, np.flatnonzero(~has_a_pack), np.flatnonzero(has_a_pack & ~teaches))


def _arrange(store: SequenceStore, drawn: Numbers, plan: Plan) -> Arrangement:
    """Put these sequences into packs."""
    pack_numbers = _fill_packs(store, drawn, plan)
    pack_numbers = _in_final_order(pack_numbers, plan)

    is_kept = pack_numbers >= plan.skip_packs
    drawn = drawn[is_kept]
    pack_numbers = pack_numbers[is_kept] - plan.skip_packs

    members = drawn[np.argsort(pack_numbers, kind="stable")]
    return Arrangement(members, bounds=np.append(0, np.cumsum(np.bincount(pack_numbers))))


def _fill_packs(store: SequenceStore, drawn: Numbers, plan: Plan) -> Numbers:
    """The number of each drawn sequence's pack."""
    lengths = np.minimum(store.lengths[drawn], plan.limits.tokens)  # a chat that is longer fills a pack by itself
    tiles = store.tiles[drawn]
    pack_numbers = np.zeros(len(drawn), np.int64)
    num_packs = 0
    for pool in _pools(store, drawn, plan):
        in_pool = assign(lengths[pool], tiles[pool], plan.limits.tokens, plan.limits.tiles, plan.strategy)
        pack_numbers[pool] = num_packs + in_pool.astype(np.int64)
        num_packs += int(in_pool.max()) + 1
    return pack_numbers


def _pools(store: SequenceStore, drawn: Numbers, plan: Plan) -> list[Numbers]:
    """Sort the positions in `drawn` into the sets that may share packs: one for each group in each window."""
    if len(drawn) == 0:
        return []
    pool_numbers = store.groups[drawn]
    if plan.window and plan.strategy == "best_fit":
        windows = np.arange(len(drawn)) // plan.window
        pool_numbers = pool_numbers + windows * len(store.group_values)
    by_pool = np.argsort(pool_numbers, kind="stable")
    pool_starts = np.flatnonzero(np.diff(pool_numbers[by_pool])) + 1
    return np.split(by_pool, pool_starts)


def _in_final_order(pack_numbers: Numbers, plan: Plan) -> Numbers:
    """Number the packs anew: at random, or else in the order of their first sequences."""
    _, first_members = np.unique(pack_numbers, return_index=True)
    if plan.shuffle:
        generator = np.random.default_rng([plan.seed, _SHUFFLE_STREAM])
        new_numbers = generator.permutation(len(first_members))
    else:
        new_numbers = np.argsort(np.argsort(first_members))  # the rank of each
    return new_numbers[pack_numbers]


def split_by_windows(sequences: Iterator[NumberedSequence], plan: Plan) -> Iterator[Split]:
    """For a stream. Strategies that keep the order carry their open packs on, so the window's size changes nothing."""
    within_window = replace(plan, window=None, skip_packs=0)
    to_skip = plan.skip_packs
    carried: list[NumberedSequence] = []
    for window_number in count():
        arrived = list(islice(sequences, plan.window or _DEFAULT_WINDOW))
        if not carried and not arrived:
            return
        store = SequenceStore.of(carried + arrived)
        within_window = within_window.suited_to(store)
        split = make_split(store, store.whole(), replace(within_window, seed=plan.seed + window_number))
        arrangement = split.arrangement

        waiting = split.left_over
        if plan.strategy == "in_order" and arrived:
            waiting = _in_open_packs(split)
            arrangement = _arrange(split.pieces, np.setdiff1d(arrangement.members, waiting), within_window)
        skipped = min(to_skip, arrangement.num_packs)
        to_skip -= skipped
        yield replace(split, arrangement=arrangement.packs(skipped, arrangement.num_packs))

        if len(waiting) and not arrived:
            logger.warning("Left out %d tokens after the last full pack.", split.pieces.lengths[waiting].sum())
            return
        carried = [split.pieces.load(number) for number in waiting.tolist()]


def _in_open_packs(split: Split) -> Numbers:
    """The pieces whose packs may still grow, in order. Each group has one such pack, which holds its last piece."""
    arrangement = split.arrangement
    packed = np.sort(arrangement.members)
    pack_of = np.empty(len(split.pieces), np.int64)
    pack_of[arrangement.members] = np.repeat(np.arange(arrangement.num_packs), np.diff(arrangement.bounds))
    last_of_group = dict(zip(split.pieces.groups[packed].tolist(), packed.tolist(), strict=True))
    open_packs = pack_of[list(last_of_group.values())]
    return packed[np.isin(pack_of[packed], open_packs)]
