"""Which sequences go into the validation split, and which a mix draws for training. It works on numbers alone."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.errors import DataprepError
from hf_dataprep.packing.mix import MAX_EPOCHS, Mix, MixEntry
from hf_dataprep.packing.store import Numbers, SequenceStore

logger = logging.getLogger(__name__)

_MOST_REPLAY_EPOCHS = 4  # a rule of thumb, beyond which there is a warning

# With the seed, these name the random generators. Packs are shuffled from stream 1.
_DRAW_STREAM = 0
_VALIDATION_STREAM = 2


def draw_rows(entries: Sequence[MixEntry], rows_by_input: Sequence[Numbers], seed: int) -> Numbers:
    """The rows to pack, shuffled, given each input's entry. A ratio above 1 goes through an input's rows again."""
    generator = np.random.default_rng([seed, _DRAW_STREAM])
    drawn = [np.zeros(0, np.int64)]
    for entry, rows in zip(entries, rows_by_input, strict=True):
        shuffled = rows[generator.permutation(len(rows))]
        drawn.append(np.resize(shuffled, entry.rows_from(len(rows))))  # which cuts or repeats
    return generator.permutation(np.concatenate(drawn))


def token_targets(mix: Mix, tokens_by_entry: Sequence[int]) -> list[float]:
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


def draw_tokens(mix: Mix, candidates_by_entry: Sequence[Numbers], lengths: Numbers, seed: int) -> Numbers:
    """The sequences to pack, shuffled. An entry that is short of its target is gone through again."""
    generator = np.random.default_rng([seed, _DRAW_STREAM])
    available = [int(lengths[candidates].sum()) for candidates in candidates_by_entry]
    drawn = []
    for entry, candidates, tokens, target in zip(
        mix.entries, candidates_by_entry, available, token_targets(mix, available), strict=True
    ):
        epochs, rest = divmod(round(target), tokens)
        if epochs > MAX_EPOCHS:
            raise DataprepError(
                f"The mix would repeat {entry.name!r} {epochs:,} times. Lower its share, or the tokens."
            )
        if mix.leader and target > _MOST_REPLAY_EPOCHS * tokens:
            logger.warning(
                f"The replay text is repeated {target / tokens:,.1f} times, so a model may learn it by heart. "
                "Give more of it, or lower `replay_share`."
            )
        shuffled = generator.permutation(candidates)
        drawn += [np.tile(candidates, epochs), shuffled[_nearest_total(lengths[shuffled], rest)]]
    return generator.permutation(np.concatenate(drawn))


def set_aside_for_validation(
    store: SequenceStore, sequences_by_source: Sequence[Numbers], targets: Sequence[float], seed: int
) -> NDArray[np.bool_]:
    """Mark about so many tokens of each source. Sequences with the same ids fall on the same side, in any source."""
    generator = np.random.default_rng([seed, _VALIDATION_STREAM])
    chosen = [np.zeros(0, np.int64)]
    for sequences, target in zip(sequences_by_source, targets, strict=True):
        digests, copies = np.unique(store.digests[sequences], return_inverse=True)
        if len(digests) < 2:
            continue  # its one text is needed for training
        tokens = np.bincount(copies, weights=store.lengths[sequences]).astype(np.int64)
        order = generator.permutation(len(digests))
        taken = order[_nearest_total(tokens[order], round(target))][: len(digests) - 1]
        chosen.append(digests[taken] if len(taken) else digests[[tokens.argmin()]])
    return np.isin(store.digests, np.concatenate(chosen))


def _nearest_total(lengths: Numbers, target: int) -> Numbers:
    """The positions of the first lengths that add up to about `target`. One that would overshoot it is passed over."""
    taken = np.arange(np.searchsorted(np.cumsum(lengths), target, side="right"))
    missing = target - int(lengths[taken].sum())
    later = []
    position = len(taken)
    while missing > 0:
        # One that is under twice what is missing leaves the total nearer than it was.
        helps = lengths[position:] <= missing
        if not helps.any():
            helps = lengths[position:] < 2 * missing
        if not helps.any():
            break
        position += int(helps.argmax())
        later.append(position)
        missing -= int(lengths[position])
        position += 1
    return np.append(taken, later).astype(np.int64)
