"""From encoded rows to the packs of each split, with every token accounted for.

tokens in + tokens repeated = tokens packed, in both splits + tokens left out, by reason
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hf_dataprep.packing.bins import Arrangement, PackLimits, arrange
from hf_dataprep.packing.drawing import cut, draw_rows, draw_tokens, set_aside_for_validation, token_targets
from hf_dataprep.packing.mix import Mix, MixEntry
from hf_dataprep.packing.options import PackingOptions
from hf_dataprep.packing.store import Numbers, SequenceStore, Stretches

NOT_DRAWN = "not drawn by the mix"
SKIPPED = "in skipped packs"
LEFT_OVER = "after the last full pack"
NO_LABEL = "nothing to learn"


class InputRange(NamedTuple):
    """The rows of one input, and the entry that they belong to."""

    entry: MixEntry
    first_row: int
    end_row: int

    @property
    def rows(self) -> Numbers:
        return np.arange(self.first_row, self.end_row)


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
class Plan:
    store: SequenceStore
    inputs: Sequence[InputRange]
    drawn: Stretches  # for training, with any repeats
    held_out: Numbers  # the sequences that training may not use
    train: Split
    validation: Split | None

    @property
    def splits(self) -> dict[str, Split]:
        return {"train": self.train} | ({"validation": self.validation} if self.validation else {})

    @property
    def rows_out(self) -> Numbers:
        return np.unique(np.concatenate([split.rows for split in self.splits.values()]))

    @cached_property
    def _tokens_drawn(self) -> Numbers:
        """Of each sequence, for either split, with repeats."""
        tokens = np.zeros(len(self.store), np.int64)
        for split in self.splits.values():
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
        for split in self.splits.values():
            not_skipped = np.concatenate([split.arrangement.members, split.left_over, split.without_labels])
            skipped = np.setdiff1d(np.arange(len(split.pieces)), not_skipped)
            counted = split.rows
            for reason, pieces in {
                SKIPPED: skipped,
                LEFT_OVER: split.left_over,
                NO_LABEL: split.without_labels,
            }.items():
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


def plan_packs(
    store: SequenceStore,
    inputs: Sequence[InputRange],
    mix: Mix,
    limits: PackLimits,
    options: PackingOptions,
    validation_share: float,
) -> Plan:
    """Validation rows are set aside first, so that a mix cannot repeat one into training."""
    by_input = [np.arange(*np.searchsorted(store.rows, [one.first_row, one.end_row])) for one in inputs]
    entries = list(dict.fromkeys(one.entry for one in inputs))
    by_entry = [
        np.concatenate([sequences for one, sequences in zip(inputs, by_input, strict=True) if one.entry is entry])
        for entry in entries
    ]

    is_held_out = np.zeros(len(store), bool)
    validation = None
    if validation_share:
        tokens_used = _tokens_used(store, by_entry, entries, mix)
        is_held_out, for_validation = set_aside_for_validation(
            store, by_entry, tokens_used, validation_share, limits.tokens, options.seed
        )
        # None of it is skipped to resume training, and its last pack may be short.
        validation = plan_split(store, for_validation, limits, replace(options, skip_packs=0), keeps_short_packs=True)
    held_out = np.flatnonzero(is_held_out)

    if mix.is_by_tokens:
        candidates = [sequences[~is_held_out[sequences]] for sequences in by_entry]
        drawn = draw_tokens(mix, candidates, store, limits.tokens, options.seed)
    elif mix.entries:
        rows_by_input = [np.setdiff1d(one.rows, store.rows[held_out], assume_unique=True) for one in inputs]
        drawn = store.whole(store.from_rows(draw_rows([one.entry for one in inputs], rows_by_input, options.seed)))
    else:
        drawn = store.whole(np.flatnonzero(~is_held_out))
    return Plan(store, inputs, drawn, held_out, plan_split(store, drawn, limits, options), validation)


def plan_split(
    store: SequenceStore, drawn: Stretches, limits: PackLimits, options: PackingOptions, keeps_short_packs: bool = False
) -> Split:
    pieces, is_in_full_pack, teaches = cut(store, drawn, limits.tokens, options.strategy)
    has_a_pack = is_in_full_pack | keeps_short_packs
    arrangement = arrange(pieces, limits, options, np.flatnonzero(has_a_pack & teaches))
    return Split(pieces, arrangement, np.flatnonzero(~has_a_pack), np.flatnonzero(has_a_pack & ~teaches))


def _tokens_used(store: SequenceStore, by_entry: list[Numbers], entries: list[MixEntry], mix: Mix) -> list[float]:
    """About how many of each entry's tokens the mix uses, counting none twice."""
    available = [int(store.lengths[sequences].sum()) for sequences in by_entry]
    if mix.is_by_tokens:
        return list(map(min, available, token_targets(mix, available)))
    shares = [
        entry.rows_from(len(sequences)) / max(len(sequences), 1)
        for entry, sequences in zip(entries, by_entry, strict=True)
    ]
    return [tokens * min(share, 1) for tokens, share in zip(available, shares, strict=True)]
