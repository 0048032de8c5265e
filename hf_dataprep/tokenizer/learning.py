"""Batched BPE (Morgan, 2024): each round merges many of the commonest pairs, as long as none can overlap another.

With counts (t, h) 9, (h, e) 8, (e, r) 6 and (i, n) 5, a round of four merges (t, h) and (i, n). (h, e) waits, since
merging (t, h) changes its count, and (e, r) waits behind (h, e).
"""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hf_dataprep.core.wording import counted
from hf_dataprep.core.workers import progress_bar
from hf_dataprep.remote.spec import BYTE_TOKENS, Spec, build_spec, unspell
from hf_dataprep.tokenizer.arrays import Bounds, Bytes, Int32s, Int64s
from hf_dataprep.tokenizer.chunk_table import ChunkTable
from hf_dataprep.tokenizer.counting import TrainingData
from hf_dataprep.tokenizer.options import TrainOptions
from hf_dataprep.tokenizer.pairs import PairIndex

logger = logging.getLogger(__name__)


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


class Learned(NamedTuple):
    spec: Spec
    size: int  # special tokens included
    merges: int
    rounds: int
    stop_words: int
    chunks_below_cutoff: int


def learn_spec(data: TrainingData, options: TrainOptions) -> Learned:
    """Ids go to the bytes, then the stop words, then the merged tokens, and last the special tokens."""
    # No token may have a special token's text, nor be spelled as that text in tokenizer.json.
    forbidden = {token.encode() for token in options.special_tokens} | set(map(unspell, options.special_tokens))

    frequent = data.chunks.subset(data.chunks.counts >= options.freq_cutoff)
    stop_words = _stop_words(frequent, options, forbidden)
    is_stop_word = np.zeros(len(frequent), bool)
    is_stop_word[list(stop_words)] = True
    chunks = frequent.subset(~is_stop_word)
    chunks_below_cutoff = len(data.chunks) - len(frequent)
    del frequent  # merging is when memory peaks

    vocabulary = Vocabulary([*BYTE_TOKENS, *stop_words.values()])
    new_tokens = options.vocab_size - len(options.special_tokens) - len(vocabulary.tokens)
    batching = Batching(options.cap_divisor, options.max_batch_size, options.max_token_length)
    learn_merges(vocabulary, chunks.data, chunks.bounds, chunks.counts, new_tokens, batching, forbidden)

    ids = {token: token_id for token_id, token in enumerate(vocabulary.tokens)}
    special_ids = {token: token_id for token_id, token in enumerate(options.special_tokens, len(ids))}
    size = len(ids) + len(special_ids)
    if size < options.vocab_size:
        logger.warning(
            f"Pairs ran out: the vocabulary has {size:,} entries, not {options.vocab_size:,}. Add more text."
        )
    if data.pruned.chunks:
        logger.warning(
            f"Dropped {counted(data.pruned.chunks, 'rare chunk')} to stay under `memory_limit={options.memory_limit}`."
        )

    return Learned(
        spec=build_spec(ids, vocabulary.merges, data.pattern, special_ids, ignore_merges=bool(stop_words)),
        size=size,
        merges=len(vocabulary.merges),
        rounds=vocabulary.rounds,
        stop_words=len(stop_words),
        chunks_below_cutoff=chunks_below_cutoff,
    )


def _stop_words(chunks: ChunkTable, options: TrainOptions, forbidden: set[bytes]) -> dict[int, bytes]:
    """The first `stop_list_size` chunks of more than one character among twice as many of the commonest, by number."""
    words: dict[int, bytes] = {}
    if not options.stop_list_size:
        return words
    commonest = np.argsort(-chunks.counts, kind="stable")[: 2 * options.stop_list_size]
    for number in commonest.tolist():
        word = chunks.chunk(number)
        is_too_long = options.max_token_length is not None and len(word) > options.max_token_length
        if len(word.decode()) > 1 and word not in forbidden and not is_too_long:
            words[number] = word
        if len(words) == options.stop_list_size:
            break
    return words
