"""Batched BPE (Morgan, 2024): each round merges many of the commonest pairs, as long as none can overlap another.

With counts (t, h) 9, (h, e) 8, (e, r) 6 and (i, n) 5, a round of four merges (t, h) and (i, n). (h, e) waits, since
merging (t, h) changes its count, and (e, r) waits behind (h, e).
"""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from hf_dataprep.bpe.arrays import Bounds, Bytes, Int32s, Int64s
from hf_dataprep.bpe.training.pairs import PairIndex
from hf_dataprep.engine.progress import progress_bar


@dataclass(frozen=True)
class Batching:
    """How many pairs a round looks at, and which."""

    cap_divisor: int = 2
    max_batch_size: int = 0  # no limit; 1 is classic BPE
    max_token_length: int | None = None  # in bytes

    def batch_size(self, entries: int, remaining: int) -> int:
        """For a vocabulary that has `entries` tokens, and room for `remaining` more."""
        size = min(remaining // self.cap_divisor, entries)
        if self.max_batch_size:
            size = min(size, self.max_batch_size)
        return max(size, 1)


@dataclass
class Vocabulary:
    """The tokens, and the merges learned so far. A symbol is a token's position in `tokens`."""

    tokens: list[bytes]
    merges: list[tuple[bytes, bytes]] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)  # of each merge's pair, when it was chosen
    rounds: int = 0


def learn_merges(
    vocabulary: Vocabulary,
    symbols: Bytes | Int32s,
    bounds: Bounds,
    counts: Int64s,
    new_tokens: int,
    batching: Batching,
    forbidden: Collection[bytes] = (),
) -> None:
    """Add `new_tokens` tokens to `vocabulary`, or fewer if pairs run out.

    Chunk i is `symbols[bounds[i]:bounds[i + 1]]`, seen `counts[i]` times. A merge that spells an existing token reuses
    it, and one that spells a forbidden token is passed over.
    """
    tokens = vocabulary.tokens
    symbol_of = {token: symbol for symbol, token in enumerate(tokens)}
    wanted_size = len(tokens) + new_tokens
    possible_size = len(tokens) + min(new_tokens, len(symbols))  # each merge leaves a symbol fewer in the chunks

    lengths = np.zeros(possible_size, np.int64)
    lengths[: len(tokens)] = [len(token) for token in tokens]
    index = PairIndex(symbols, bounds, counts, lengths, batching.max_token_length)

    with progress_bar("Merging", new_tokens, " tokens") as bar:
        while len(tokens) < possible_size:
            size_before = len(tokens)
            candidates = index.propose(batching.batch_size(size_before, wanted_size - size_before))
            if not candidates:
                break

            pair_numbers = []
            new_symbols = []
            for number, left, right in candidates:
                token = tokens[left] + tokens[right]
                if token in forbidden:
                    continue
                if token not in symbol_of:
                    symbol_of[token] = len(tokens)
                    tokens.append(token)
                vocabulary.merges.append((tokens[left], tokens[right]))
                pair_numbers.append(number)
                new_symbols.append(symbol_of[token])

            vocabulary.counts += index.counts(pair_numbers)
            index.merge(pair_numbers, new_symbols)
            vocabulary.rounds += 1
            bar.update(len(tokens) - size_before)
