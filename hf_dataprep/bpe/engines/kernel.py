"""Our BPE encoder: the trainer's splitter finds a batch's distinct chunks, and each is merged only once."""

import numpy as np
import pyarrow as pa

from hf_dataprep.bpe.chunks import patterns
from hf_dataprep.bpe.chunks.chunk_table import ChunkTable
from hf_dataprep.bpe.chunks.splitting import split_texts
from hf_dataprep.bpe.heap import drop_first, push
from hf_dataprep.bpe.mana.spec import Spec, is_byte_level, merges_of, pattern_of, spell, unspell
from hf_dataprep.engine.jit import kernel
from hf_dataprep.io.arrow_types import text_buffers

U = np.uint64
_NO_MERGE = 2**62
_SHORT = 48  # up to this many bytes, scanning for the earliest merge beats a heap


@kernel
def _slot(table: np.ndarray, left: int, right: int) -> np.uint64:
    key, mask = np.int64(left) << 32 | right, U(len(table) - 1)
    slot = (U(key) * U(0x9E3779B97F4A7C15) >> U(36)) & mask
    while table[slot, 0] != key and table[slot, 0] != -1:
        slot = (slot + U(1)) & mask
    return slot


@kernel
def _fill(table: np.ndarray, merges: np.ndarray) -> None:
    """Rows are (left << 32 | right, rank << 32 | result)."""
    for rank in range(len(merges)):
        slot = _slot(table, merges[rank, 0], merges[rank, 1])
        table[slot, 0], table[slot, 1] = merges[rank, 0] << 32 | merges[rank, 1], rank << 32 | merges[rank, 2]


@kernel
def _merge_short(table: np.ndarray, ids: np.ndarray, ranks: np.ndarray) -> int:
    size = len(ids)
    for i in range(size - 1):
        ranks[i] = table[_slot(table, ids[i], ids[i + 1]), 1]
    while True:
        best, at = _NO_MERGE, 0
        for i in range(size - 1):
            if ranks[U(i)] < best:
                best, at = ranks[U(i)], i
        if best == _NO_MERGE:
            return size
        ids[at] = best & 0xFFFFFFFF
        size -= 1
        for i in range(at + 1, size):
            ids[U(i)], ranks[U(i)] = ids[U(i + 1)], ranks[U(i + 1)]
        for i in range(max(at - 1, 0), min(at + 1, size - 1)):
            ranks[i] = table[_slot(table, ids[i], ids[i + 1]), 1]


@kernel
def _queue(table: np.ndarray, heap: np.ndarray, queued: int, left: int, right: int, at: int) -> int:
    merge = table[_slot(table, left, right), 1]
    return queued if merge == _NO_MERGE else push(heap, queued, merge, at)


@kernel
def _merge_long(table: np.ndarray, ids: np.ndarray) -> int:
    size, queued = len(ids), 0
    before, after, heap = np.arange(-1, size), np.arange(1, size + 1), np.empty((2 * size, 2), np.int64)
    for i in range(size - 1):
        queued = _queue(table, heap, queued, ids[i], ids[i + 1], i)
    while queued:
        merge, at = heap[0, 0], heap[0, 1]
        queued = drop_first(heap, queued)
        if ids[at] < 0 or after[at] == size or table[_slot(table, ids[at], ids[after[at]]), 1] != merge:
            continue
        ids[at], ids[after[at]] = merge & 0xFFFFFFFF, -1
        after[at] = after[after[at]]
        before[after[at]] = at
        for i in (before[at], at):
            if i >= 0 and after[i] < size:
                queued = _queue(table, heap, queued, ids[i], ids[after[i]], i)
    kept = 0
    for i in range(size):
        ids[kept] = ids[i]
        kept += ids[i] >= 0
    return kept


@kernel
def _merge_chunks(
    table: np.ndarray, byte_ids: np.ndarray, data: np.ndarray, bounds: np.ndarray, whole: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    ids, starts, ranks = np.empty(len(data) + 2, np.int32), np.zeros(len(bounds), np.int64), np.empty(_SHORT, np.int64)
    for chunk in range(len(bounds) - 1):
        start, size = starts[chunk], bounds[chunk + 1] - bounds[chunk]
        if whole[chunk] >= 0:
            ids[start], size = whole[chunk], 1
        else:
            mine = ids[start : start + size]
            for i in range(size):
                mine[i] = byte_ids[data[bounds[chunk] + i]]
            size = _merge_short(table, mine, ranks) if size <= _SHORT else _merge_long(table, mine)
        starts[chunk + 1] = start + size
    return ids, starts


@kernel
def _expand(
    ids: np.ndarray, starts: np.ndarray, numbers: np.ndarray, firsts: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """`ids` and `out` have spare room, so that a chunk's first two ids can be copied without a branch."""
    offsets, size = np.zeros(len(firsts), np.int64), U(0)
    for text in range(len(firsts) - 1):
        for chunk in range(U(firsts[text]), U(firsts[text + 1])):
            number = U(numbers[chunk])
            start, length = U(starts[number]), U(starts[number + U(1)] - starts[number])
            out[size], out[size + U(1)] = ids[start], ids[start + U(1)]
            for i in range(U(2), length):
                out[size + i] = ids[start + i]
            size += length
        offsets[text + 1] = size
    return offsets


def merge_table(merges: np.ndarray) -> np.ndarray:
    """`merges` has an int64 row of ids (left, right, result) for each merge, earliest first."""
    table = np.tile(np.array([-1, _NO_MERGE]), (2 << len(merges).bit_length(), 1))
    _fill(table, merges)
    return table


def merge_symbols(
    table: np.ndarray, symbols: np.ndarray, bounds: np.ndarray, whole: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Merge chunks that start as ids, not bytes. A chunk whose entry in `whole` is not -1 becomes that id."""
    same = np.arange(int(symbols.max(initial=0)) + 1, dtype=np.int32)
    ids, starts = _merge_chunks(table, same, symbols, bounds, whole)
    return ids[: starts[-1]], starts


def has_every_byte(spec: Spec) -> bool:
    return all(spell(bytes([byte])) in spec["model"]["vocab"] for byte in range(256))


class ChunkEncoder:
    """For a byte-level BPE that has every byte. It knows nothing of added tokens or normalisers."""

    def __init__(self, spec: Spec) -> None:
        vocabulary = spec["model"]["vocab"]
        merges = [(vocabulary[left], vocabulary[right], vocabulary[left + right]) for left, right in merges_of(spec)]
        self._pattern = pattern_of(spec)
        self._byte_ids = np.array([vocabulary[spell(bytes([byte]))] for byte in range(256)], np.int32)
        self._table = merge_table(np.array(merges, np.int64).reshape(-1, 3))
        # A chunk that is a token needs no merging: always with `ignore_merges`, or else where merging gives it.
        tokens = {unspell(token): token_id for token, token_id in vocabulary.items() if token}
        self._tokens, self._token_ids = ChunkTable(len(tokens)), np.array([*tokens.values(), -1], np.int32)
        self._tokens.add(*text_buffers(pa.array(list(tokens), pa.large_binary())))
        if not spec["model"].get("ignore_merges"):
            no_shortcuts = np.full(len(tokens), -1, np.int32)
            _, starts = _merge_chunks(self._table, self._byte_ids, self._tokens.data, self._tokens.bounds, no_shortcuts)
            self._token_ids[:-1][np.diff(starts) != 1] = -1

    @staticmethod
    def suits(spec: Spec) -> bool:
        is_plain = is_byte_level(spec) and not spec.get("normalizer") and not spec["model"].get("dropout")
        return is_plain and pattern_of(spec) in patterns.NAMES and has_every_byte(spec)

    def encode_chunks(self, chunks: ChunkTable) -> tuple[np.ndarray, np.ndarray]:
        """The ids of all chunks end to end, with spare room after them, and where each chunk's start."""
        whole = self._token_ids[self._tokens.find(chunks)]
        ids, starts = _merge_chunks(self._table, self._byte_ids, chunks.data, chunks.bounds, whole)
        return ids, starts

    def __call__(self, texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        chunks = split_texts(*text_buffers(texts), str(self._pattern))
        distinct = ChunkTable(min(len(chunks.bounds) // 8, 1 << 17))
        numbers = distinct.add(chunks.data, chunks.bounds)
        ids, starts = self.encode_chunks(distinct)
        out = np.empty(int(np.diff(starts) @ distinct.counts) + 1, np.int32)
        return out[:-1], _expand(ids, starts, numbers, chunks.firsts, out)
