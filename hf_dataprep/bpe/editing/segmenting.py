"""Chunks to ids, in the two ways that BPE is run: by the ranks of tokens, or by a list of merges."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress, count, pairwise

import numpy as np
import tiktoken

from hf_dataprep.bpe.editing.chunking import pack, unpack
from hf_dataprep.bpe.engines.bulk import Flat
from hf_dataprep.bpe.engines.kernel import merge_symbols, merge_table
from hf_dataprep.bpe.formats.ranks import segment

Pair = tuple[bytes, bytes]
Pieces = tuple[bytes, ...]
# Below these, Python has finished before tiktoken has copied a large vocabulary.
_FEW_BYTES, _SHORT_CHUNK = 50_000, 2000


@dataclass
class Extension:
    """New tokens in id order, and new merges in order. A merge may spell an old token; a character has no merge."""

    start_id: int
    tokens: list[bytes] = field(default_factory=list)
    merges: list[Pair] = field(default_factory=list)

    @property
    def ids(self) -> dict[bytes, int]:
        return dict(zip(self.tokens, count(self.start_id), strict=False))


@dataclass
class Segmenter(ABC):
    ids: dict[bytes, int]

    @cached_property
    def tokens(self) -> dict[int, bytes]:
        return dict(zip(self.ids.values(), self.ids, strict=True))

    @abstractmethod
    def __call__(self, data: np.ndarray, bounds: np.ndarray) -> Flat:
        """The ids of chunks of text, end to end, and where each chunk's start."""

    @abstractmethod
    def extended(self, extension: Extension) -> "Segmenter": ...

    def pieces(self, chunks: list[bytes]) -> list[Pieces]:
        """Each chunk's tokens. For a byte-level base, a chunk may hold parts of characters."""
        ids, starts = self(*pack(chunks))
        flat = tuple(map(self.tokens.__getitem__, ids.tolist()))
        return [flat[start:end] for start, end in pairwise(starts.tolist())]


@dataclass
class RankSegmenter(Segmenter):
    _seen: dict[bytes, Pieces] = field(default_factory=dict)  # words are segmented to learn, and again to measure

    def _segment(self, chunks: list[bytes]) -> list[Pieces]:
        """tiktoken must copy the ranks first, so it is given only those that these chunks have the bytes for."""
        if sum(map(len, chunks)) <= _FEW_BYTES and max(map(len, chunks), default=0) < _SHORT_CHUNK:
            return [tuple(segment(chunk, self.ids)) for chunk in chunks]
        is_absent = np.bincount(np.frombuffer(b"".join(chunks), np.uint8), minlength=256) == 0
        data, bounds = pack(list(self.ids))
        ranks = dict(compress(self.ids.items(), (~np.logical_or.reduceat(is_absent[data], bounds[:-1])).tolist()))
        encode = tiktoken.Encoding("chunks", pat_str="", mergeable_ranks=ranks, special_tokens={})._encode_single_piece
        spell = dict(zip(ranks.values(), ranks, strict=True)).__getitem__
        return [tuple(map(spell, ids)) for ids in map(encode, chunks)]

    def pieces(self, chunks: list[bytes]) -> list[Pieces]:
        ids, seen = self.ids, self._seen
        new = [chunk for chunk in chunks if chunk not in seen and chunk not in ids]
        seen.update(zip(new, self._segment(new), strict=True))
        return [seen.get(chunk) or (chunk,) for chunk in chunks]

    def __call__(self, data: np.ndarray, bounds: np.ndarray) -> Flat:
        pieces = self.pieces(unpack(data, bounds))
        ids = np.fromiter(map(self.ids.__getitem__, chain.from_iterable(pieces)), np.int32)
        return ids, np.cumsum([0, *map(len, pieces)], dtype=np.int64)

    def extended(self, extension: Extension) -> "RankSegmenter":
        return RankSegmenter(self.ids | extension.ids)


@dataclass
class MergeSegmenter(Segmenter):
    merges: np.ndarray  # ids: left, right, result
    byte_ids: np.ndarray  # -1 for a byte that the base drops
    by_character: bool  # starts from characters, and falls back on `byte_ids`
    looks_up_chunks: bool  # `ignore_merges`

    @cached_property
    def _table(self) -> np.ndarray:
        return merge_table(self.merges)

    @cached_property
    def order(self) -> dict[Pair, int]:
        pairs = self.merges[:, :2].tolist()
        return {(self.tokens[left], self.tokens[right]): rank for rank, (left, right) in enumerate(pairs)}

    def _symbols(self, data: np.ndarray) -> np.ndarray:
        """The id that each byte starts as, or -1."""
        symbols = self.byte_ids[data]
        if self.by_character:
            points, is_lead = code_points(data), data & 0xC0 != 0x80
            table = np.full(0x110000, -1, np.int32)
            for point in np.flatnonzero(np.bincount(points)).tolist():
                table[point] = self.ids.get(chr(point).encode(), -1)
            own = table[points][np.cumsum(is_lead) - 1]
            symbols = np.where(own < 0, symbols, np.where(is_lead, own, -1))
        return symbols.astype(np.int32)

    def __call__(self, data: np.ndarray, bounds: np.ndarray) -> Flat:
        symbols, whole = self._symbols(data), np.full(len(bounds) - 1, -1, np.int32)
        if self.looks_up_chunks:
            whole[:] = [self.ids.get(chunk, -1) for chunk in unpack(data, bounds)]
        is_kept = symbols >= 0
        return merge_symbols(self._table, symbols[is_kept], np.append(0, np.cumsum(is_kept))[bounds], whole)

    def extended(self, extension: Extension) -> "MergeSegmenter":
        ids = self.ids | extension.ids
        rows = np.array([(ids[left], ids[right], ids[left + right]) for left, right in extension.merges], np.int64)
        return replace(self, ids=ids, merges=np.concatenate([self.merges, rows.reshape(-1, 3)]))


def code_points(data: np.ndarray) -> np.ndarray:
    return np.frombuffer(data.tobytes().decode().encode("utf-32-le"), "<u4")
