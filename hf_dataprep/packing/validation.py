"""Sets the validation split aside, by the rule of `split`, with its share counted in tokens of each entry of a mix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.cleaning.sides import (
    Groups,
    Ties,
    check_share,
    find_groups,
    in_drawn_order,
    nearest_total,
    read_ties,
    text_or_ids,
)
from hf_dataprep.io.arrow import text_array
from hf_dataprep.packing.drawing import MISS_THAT_IS_REFUSED, MISS_WORTH_A_CUT, draw_pieces
from hf_dataprep.packing.plan import PackLengths
from hf_dataprep.packing.store import Numbers, SequenceStore, Stretches
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import NumberedBatch, Outcome, Stage

_VALIDATION_STREAM = 2  # with the seed, it names the generator that draws pieces. A mix has 0, and the shuffle 1

TextColumns = Sequence[Sequence[str] | None]  # for each input


@dataclass(frozen=True)
class _ReadTies(Stage[NumberedBatch, Ties]):
    label = "Hashing"
    reads = "rows"
    by: str | None
    text_columns: TextColumns

    def process(self, batch: NumberedBatch, scratch: Scratch) -> Outcome[Ties]:
        texts = [
            text_or_ids(row, self.text_columns[segment.input_number])
            for segment in batch.segments
            for row in segment.rows
        ]
        return Outcome(read_ties(batch, scratch, self.by, text_array(texts)))


def group_sequences(corpus: Corpus, store: SequenceStore, by: str | None, text_columns: TextColumns) -> Groups:
    """Which of the store's sequences must stay together. It reads their rows again."""
    return find_groups(corpus, list(corpus.fetch(_ReadTies(by, text_columns), store.rows)), by, store.digests)


def set_aside_for_validation(
    store: SequenceStore,
    groups: Groups,
    sequences_by_entry: Sequence[Numbers],
    tokens_available: Sequence[float],
    tokens_used: Sequence[float],
    share: float,
    lengths: PackLengths,
    seed: int,
) -> tuple[NDArray[np.bool_], Stretches]:
    """Mark the sequences that training may not use, and give the validation split: `share` of what each entry uses.

    A group may span entries. An entry with tokens to spare may give just some pieces of a group, whose rest is then in
    neither split.
    """
    generator = np.random.default_rng([seed, _VALIDATION_STREAM])
    spares = [available - used for available, used in zip(tokens_available, tokens_used, strict=True)]
    is_held_out = np.zeros(len(store), bool)
    for sequences, used, spare in zip(sequences_by_entry, tokens_used, spares, strict=True):
        keys, tokens = in_drawn_order(groups.keys[sequences], store.lengths[sequences], seed)
        is_held_out |= np.isin(groups.keys, keys[_choose_groups(tokens, share * used, spare)])

    parts = []
    for sequences, used, spare in zip(sequences_by_entry, tokens_used, spares, strict=True):
        held_out = sequences[is_held_out[sequences]]
        target = round(share * used)
        excess = store.lengths[held_out].sum() - target
        if MISS_THAT_IS_REFUSED * target < excess <= spare:
            parts.append(draw_pieces(store, held_out, target, MISS_WORTH_A_CUT * target, lengths, generator))
        else:
            parts.append(store.whole(held_out))
    validation = Stretches.joined(parts)
    if len(store):
        given_share = int(validation.lengths.sum()) / max(sum(tokens_used), 1)
        check_share(groups, store.lengths, given_share, share, "validation", "tokens")
    return is_held_out, validation.take(np.lexsort([validation.starts, validation.numbers]))


def _choose_groups(tokens: Numbers, target: float, spare: float) -> Numbers:
    """The positions of groups that have about `target` tokens. One group stays for training."""
    if len(tokens) < 2:
        return np.zeros(0, np.int64)
    taken = nearest_total(tokens, round(target))
    total = tokens[taken].sum()
    if total < (1 - MISS_THAT_IS_REFUSED) * target:
        others = np.setdiff1d(np.arange(len(tokens)), taken)
        affordable = others[total + tokens[others] - target <= spare]
        if len(affordable):
            taken = np.append(taken, affordable[tokens[affordable].argmin()])
    return taken[: len(tokens) - 1]
