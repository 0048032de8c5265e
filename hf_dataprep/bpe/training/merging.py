"""Batched BPE (Morgan, 2024): each round merges many of the commonest pairs, as long as none can overlap another.

With counts (t, h) 9, (h, e) 8, (e, r) 6 and (i, n) 5, a round of four merges (t, h) and (i, n). (h, e) waits, since
merging (t, h) changes its count, and (e, r) waits behind (h, e).
"""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from hf_dataprep.bpe.training.pairs import PairIndex
from hf_dataprep.errors import check_whole
from hf_dataprep.io.progress import progress_bar


@dataclass
class Batching:
    cap_divisor: int = 2
    max_batch_size: int = 0  # no limit; 1 is classic BPE
    max_token_length: int | None = None  # in bytes

    def __post_init__(self) -> None:
        self.cap_divisor = check_whole("cap_divisor", self.cap_divisor, 1)
        self.max_batch_size = check_whole("max_batch_size", self.max_batch_size, 0)
        if self.max_token_length is not None:
            self.max_token_length = check_whole("max_token_length", self.max_token_length, 2)

    def batch_size(self, entries: int, remaining: int) -> int:
        return max(1, min(remaining // self.cap_divisor, entries, self.max_batch_size or entries))


@dataclass
class Vocabulary:
    """Tokens by symbol, and the merges learned so far."""

    tokens: list[bytes]
    merges: list[tuple[bytes, bytes]] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)  # of each merge's pair, when it was chosen
    rounds: int = 0


def learn_merges(
    vocabulary: Vocabulary,
    pieces: np.ndarray,
    bounds: np.ndarray,
    counts: np.ndarray,
    new_tokens: int,
    batching: Batching,
    forbidden: Collection[bytes] = (),
) -> None:
    """Add `new_tokens` tokens to `vocabulary`, or fewer if pairs run out. A merge that spells a token reuses it."""
    tokens = vocabulary.tokens
    goal = len(tokens) + min(new_tokens, len(pieces))
    sizes = np.zeros(goal, np.int64)
    sizes[: len(tokens)] = list(map(len, tokens))
    index = PairIndex(pieces, bounds, counts, sizes, batching.max_token_length)
    symbols, wanted = {token: symbol for symbol, token in enumerate(tokens)}, len(tokens) + new_tokens
    with progress_bar("Merging", new_tokens, " tokens") as bar:
        while len(tokens) < goal and (pairs := index.propose(batching.batch_size(len(tokens), wanted - len(tokens)))):
            numbers, results, before = [], [], len(tokens)
            for number, left, right in pairs:
                if (token := tokens[left] + tokens[right]) in forbidden:
                    continue
                if token not in symbols:
                    symbols[token] = len(tokens)
                    tokens.append(token)
                vocabulary.merges.append((tokens[left], tokens[right]))
                numbers.append(number)
                results.append(symbols[token])
            vocabulary.counts += index.counts(numbers)
            index.merge(numbers, results)
            vocabulary.rounds += 1
            bar.update(len(tokens) - before)
