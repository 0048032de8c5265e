"""Chunks to ids, in the two ways that BPE is run: by the ranks of tokens, or by a list of merges."""

import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress, pairwise
from typing import NamedTuple

import numpy as np
import tiktoken

from hf_dataprep.tokenizer.arrays import (
    Bounds,
    Bytes,
    Int32s,
    Int64s,
    Records,
    code_points,
    distinct,
    flatten,
    starts_character,
    unflatten,
)
from hf_dataprep.tokenizer.formats import segment
from hf_dataprep.tokenizer.merging import merge_symbols, merge_table

Pair = tuple[bytes, bytes]

SubTokens = tuple[bytes, ...]  # the tokens that one chunk is cut into
NO_ID = -1

# Within both limits, plain Python has finished before tiktoken has copied a large vocabulary.
_FEW_BYTES = 50_000
_SHORT_CHUNK = 2000


@dataclass
class Extension:
    """New tokens in the order of their ids, and new merges in the order that they apply.

    The two lists need not match. A merge may spell a token that the base already has, and a character that is added
    to a SentencePiece-style base has no merge. Such characters come first among the tokens.
    """

    start_id: int
    tokens: list[bytes] = field(default_factory=list)
    merges: list[Pair] = field(default_factory=list)

    @property
    def ids(self) -> dict[bytes, int]:
        return {token: token_id for token_id, token in enumerate(self.tokens, self.start_id)}

    @property
    def end_id(self) -> int:
        """The first id after the new tokens."""
        return self.start_id + len(self.tokens)


class Segmented(NamedTuple):
    """Chunk i has the tokens `ids[bounds[i]:bounds[i + 1]]`."""

    ids: Int32s
    bounds: Int64s

    @property
    def lengths(self) -> Int64s:
        """The number of tokens in each chunk."""
        return np.diff(self.bounds)

    def uses(self, weights: Int64s, vocab_size: int) -> Int64s:
        """How often each id occurs, where chunk i occurs `weights[i]` times."""
        uses = np.zeros(vocab_size, np.int64)
        np.add.at(uses, self.ids, np.repeat(weights, self.lengths))
        return uses


@dataclass
class Segmenter(ABC):
    """A tokenizer's BPE step alone, with no normaliser, pre-tokenizer or added tokens."""

    ids: dict[bytes, int]

    @cached_property
    def tokens(self) -> dict[int, bytes]:
        return _inverted(self.ids)

    @abstractmethod
    def segment(self, data: Bytes, bounds: Bounds) -> Segmented:
        """The ids of the chunks `data[bounds[i]:bounds[i + 1]]`."""

    @abstractmethod
    def extended(self, extension: Extension) -> "Segmenter":
        """A copy that also has the new tokens and merges."""

    def sub_tokens(self, chunks: list[bytes]) -> list[SubTokens]:
        """Each chunk's tokens. For a byte-level base, a chunk may hold parts of characters."""
        ids, bounds = self.segment(*flatten(chunks))
        tokens = tuple(map(self.tokens.__getitem__, ids.tolist()))
        return [tokens[start:end] for start, end in pairwise(bounds.tolist())]


@dataclass
class RankSegmenter(Segmenter):
    """As tiktoken: any two neighbours that spell a token are joined, the lowest rank first."""

    # Words are segmented once to learn from them, and again to measure the saving.
    _segmented: dict[bytes, SubTokens] = field(default_factory=dict)

    def segment(self, data: Bytes, bounds: Bounds) -> Segmented:
        chunks = self.sub_tokens(unflatten(data, bounds))
        ids = np.fromiter(map(self.ids.__getitem__, chain.from_iterable(chunks)), np.int32)
        return Segmented(ids, np.cumsum([0, *map(len, chunks)], dtype=np.int64))

    def extended(self, extension: Extension) -> "RankSegmenter":
        return RankSegmenter(self.ids | extension.ids)

    def sub_tokens(self, chunks: list[bytes]) -> list[SubTokens]:
        # A chunk that is itself a token is never cut.
        unseen = [chunk for chunk in chunks if chunk not in self._segmented and chunk not in self.ids]
        self._segmented.update(zip(unseen, self._merge(unseen), strict=True))
        return [self._segmented.get(chunk) or (chunk,) for chunk in chunks]

    def _merge(self, chunks: list[bytes]) -> list[SubTokens]:
        lengths = list(map(len, chunks))
        if sum(lengths) <= _FEW_BYTES and max(lengths, default=0) < _SHORT_CHUNK:
            return [tuple(segment(chunk, self.ids)) for chunk in chunks]
        ranks = self._ranks_spelled_with(b"".join(chunks))  # tiktoken copies its ranks, so fewer are faster
        encoding = tiktoken.Encoding("chunks", pat_str="", mergeable_ranks=ranks, special_tokens={})
        token_of = _inverted(ranks).__getitem__
        return [tuple(map(token_of, encoding._encode_single_piece(chunk))) for chunk in chunks]

    def _ranks_spelled_with(self, text: bytes) -> dict[bytes, int]:
        """The ranks of the tokens whose bytes all occur in the text."""
        is_absent = np.bincount(np.frombuffer(text, np.uint8), minlength=256) == 0
        data, bounds = flatten(list(self.ids))
        has_absent_byte = np.logical_or.reduceat(is_absent[data], bounds[:-1])
        return dict(compress(self.ids.items(), (~has_absent_byte).tolist()))


@dataclass
class MergeSegmenter(Segmenter):
    """As `tokenizers`: only the listed pairs are joined, the earliest in the list first."""

    merges: Int64s  # a row of ids for each merge: left, right, result
    byte_ids: Int32s  # the id of each byte, or NO_ID for a byte that the base drops
    by_character: bool  # starts from characters, and falls back on bytes for those that it lacks
    looks_up_chunks: bool  # `ignore_merges`: a chunk that is a token is never cut

    @cached_property
    def merge_order(self) -> dict[Pair, int]:
        pairs = self.merges[:, :2].tolist()
        return {(self.tokens[left], self.tokens[right]): order for order, (left, right) in enumerate(pairs)}

    def segment(self, data: Bytes, bounds: Bounds) -> Segmented:
        whole_chunk_ids = np.full(len(bounds) - 1, NO_ID, np.int32)
        if self.looks_up_chunks:
            whole_chunk_ids[:] = [self.ids.get(chunk, NO_ID) for chunk in unflatten(data, bounds)]
        symbols = self._first_symbols(data)
        is_kept = symbols != NO_ID
        kept_before = np.append(0, np.cumsum(is_kept))
        return Segmented(*merge_symbols(self._merge_table, symbols[is_kept], kept_before[bounds], whole_chunk_ids))

    def extended(self, extension: Extension) -> "MergeSegmenter":
        ids = self.ids | extension.ids
        new_merges = merge_rows([(ids[left], ids[right], ids[left + right]) for left, right in extension.merges])
        return replace(self, ids=ids, merges=np.concatenate([self.merges, new_merges]))

    @cached_property
    def _merge_table(self) -> Records:
        return merge_table(self.merges)

    def _first_symbols(self, data: Bytes) -> Int32s:
        """The id that each byte starts as. A character's id stands at its first byte, and NO_ID at its others."""
        byte_ids = self.byte_ids[data]
        if not self.by_character:
            return byte_ids
        points = code_points(data)
        id_of_point = np.full(sys.maxunicode + 1, NO_ID, np.int32)
        for point in distinct(points):
            id_of_point[point] = self.ids.get(chr(point).encode(), NO_ID)
        is_first_byte = starts_character(data)
        character_ids = id_of_point[points][np.cumsum(is_first_byte) - 1]  # at every byte of the character
        once_each = np.where(is_first_byte, character_ids, NO_ID)
        return np.where(character_ids == NO_ID, byte_ids, once_each).astype(np.int32)


def merge_rows(merges: list[tuple[int, int, int]]) -> Int64s:
    """An array with three columns, even if there are no merges."""
    return np.array(merges, np.int64).reshape(-1, 3)


def _inverted(ids: dict[bytes, int]) -> dict[int, bytes]:
    return dict(zip(ids.values(), ids, strict=True))
