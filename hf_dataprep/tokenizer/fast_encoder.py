"""Our fast encoder. Most of a text's segments have been met before, and only the new ones are merged."""

import unicodedata
from itertools import pairwise

import numpy as np
import pyarrow as pa
from tokenizers import normalizers

from hf_dataprep.core.kernels import kernel
from hf_dataprep.io.arrow import text_buffers
from hf_dataprep.remote.spec import BYTE_TOKENS, Spec, merges_of, pattern_of, spell
from hf_dataprep.tokenizer.arrays import ONE, TWO, ZERO, Bools, Bytes, Int32s, Int64s
from hf_dataprep.tokenizer.chunk_table import ChunkTable
from hf_dataprep.tokenizer.merging import NOT_A_TOKEN, merge_chunks, merge_table
from hf_dataprep.tokenizer.patterns import KERNEL_RULES, is_nfc
from hf_dataprep.tokenizer.segment_cache import SegmentCache
from hf_dataprep.tokenizer.splitting import has_recent_characters, may_change_under_nfc, split_texts


class CachedEncoder:
    """It knows nothing of added tokens. Threads may share it: each call takes a cache that no other is using."""

    def __init__(self, spec: Spec) -> None:
        self._chunk_encoder = ChunkEncoder(spec)
        self._is_gpt2 = KERNEL_RULES[str(pattern_of(spec))].is_gpt2
        self._normalizer = normalizers.NFC() if is_nfc(spec) else None
        self._idle_caches: list[SegmentCache] = []

    def __call__(self, texts: pa.Array) -> tuple[Int32s, Int64s, Bools]:
        """The ids of all texts end to end, where each text's ids start, and which texts' ids are not to be trusted."""
        try:
            cache = self._idle_caches.pop()
        except IndexError:
            cache = SegmentCache()
        text, text_offsets = text_buffers(texts)
        numbers, firsts = cache.look_up(text, text_offsets, self._is_gpt2)
        data, offsets = cache.new_segments()
        if len(data):
            if self._normalizer:
                data, offsets = self._normalized(data, offsets)
            is_declined = has_recent_characters(data, offsets) | self._chunk_encoder.lacks_bytes(data, offsets)
            cache.learn(*self._chunk_encoder.encode(data, offsets, are_distinct=True), is_declined)
        ids, id_offsets = cache.ids.expand(numbers, firsts)
        declined = cache.declined_texts(numbers, firsts)
        self._idle_caches.append(cache.successor() if cache.is_full else cache)
        return ids, id_offsets, declined

    def _normalized(self, data: Bytes, offsets: Int64s) -> tuple[Bytes, Int64s]:
        """By `tokenizers` itself, whose Unicode data is older than Python's. What Python leaves alone, it does too."""
        content = data.tobytes()
        changed = {}
        for number in np.flatnonzero(may_change_under_nfc(data, offsets)).tolist():
            segment = content[offsets[number] : offsets[number + 1]].decode()
            if not unicodedata.is_normalized("NFC", segment):
                changed[number] = self._normalizer.normalize_str(segment).encode()  # type: ignore[union-attr]
        if not changed:
            return data, offsets

        parts = []
        sizes = np.diff(offsets)
        for earlier, number in pairwise([-1, *changed]):
            parts += [content[offsets[earlier + 1] : offsets[number]], changed[number]]
            sizes[number] = len(changed[number])
        parts.append(content[offsets[max(changed) + 1] :])
        return np.frombuffer(b"".join(parts), np.uint8), np.append(0, np.cumsum(sizes))


class ChunkEncoder:
    """With no memory of earlier batches: each of a batch's distinct chunks is merged once.

    It is for a byte-level BPE, and knows nothing of added tokens or normalisers.
    """

    def __init__(self, spec: Spec) -> None:
        vocabulary = spec["model"]["vocab"]
        merges = (vocabulary[token] for left, right in merges_of(spec) for token in (left, right, left + right))
        self._pattern = str(pattern_of(spec))
        self._is_missing = np.array([spell(byte) not in vocabulary for byte in BYTE_TOKENS])
        self._byte_ids = np.array([vocabulary.get(spell(byte), 0) for byte in BYTE_TOKENS], np.int32)
        self._merges = merge_table(np.fromiter(merges, np.int64).reshape(-1, 3))

        # Most chunks are a token, and can be looked up with no merging.
        data, bounds, whole_ids = _tokens_of_bytes(vocabulary)
        self._tokens = ChunkTable(len(whole_ids))
        self._tokens.add(data, bounds)
        if not spec["model"].get("ignore_merges"):
            whole_ids[~self._is_reached_by_merges()] = NOT_A_TOKEN
        self._whole_ids = np.append(whole_ids, np.int32(NOT_A_TOKEN))  # the last is for any chunk that is not found

    def lacks_bytes(self, data: Bytes, offsets: Int64s) -> Bools:
        """For each text, whether it has a byte that is no token. Tokenizers differ in what they do with one."""
        found = np.zeros(len(offsets) - 1, bool)
        if self._is_missing.any():
            found[np.searchsorted(offsets, np.flatnonzero(self._is_missing[data]), side="right") - 1] = True
        return found

    def __call__(self, texts: pa.Array) -> tuple[Int32s, Int64s]:
        return self.encode(*text_buffers(texts))

    def encode(self, data: Bytes, offsets: Int64s, are_distinct: bool = False) -> tuple[Int32s, Int64s]:
        """The ids of all texts end to end, and where each text's ids start."""
        chunks = split_texts(data, offsets, self._pattern)
        distinct = ChunkTable(len(chunks.bounds)) if are_distinct else ChunkTable.for_text(len(chunks.bounds))
        numbers = distinct.add(chunks.data, chunks.bounds)

        whole_ids = self._whole_ids[self._tokens.find(distinct)]
        distinct_ids, starts = merge_chunks(self._merges, self._byte_ids, distinct.data, distinct.bounds, whole_ids)

        total = int(np.diff(starts) @ distinct.counts)
        ids = np.empty(total + 1, np.int32)
        offsets = _expand(distinct_ids, starts, numbers, chunks.firsts, ids)
        return ids[:total], offsets

    def _is_reached_by_merges(self) -> Bools:
        """For each token, whether merging its bytes gives one token."""
        tokens = self._tokens
        no_shortcuts = np.full(len(tokens), NOT_A_TOKEN, np.int32)
        _, starts = merge_chunks(self._merges, self._byte_ids, tokens.data, tokens.bounds, no_shortcuts)
        return np.diff(starts) == 1


def _tokens_of_bytes(vocabulary: dict[str, int]) -> tuple[Bytes, Int64s, Int32s]:
    """The tokens that spell bytes, end to end, with their bounds and their ids. No chunk can be one of the others."""
    byte_of_character = np.full(0x110000, -1, np.int16)
    byte_of_character[[ord(spell(byte)) for byte in BYTE_TOKENS]] = range(256)
    spelled = byte_of_character[np.frombuffer("".join(vocabulary).encode("utf-32-le"), "<u4")]
    lengths = np.fromiter(map(len, vocabulary), np.int64, len(vocabulary))
    is_kept = lengths > 0
    is_kept[np.searchsorted(np.cumsum(lengths), np.flatnonzero(spelled < 0), side="right")] = False
    data = spelled[np.repeat(is_kept, lengths)].astype(np.uint8)
    ids = np.fromiter(vocabulary.values(), np.int32, len(vocabulary))
    return data, np.append(0, np.cumsum(lengths[is_kept])), ids[is_kept]


@kernel
def _expand(distinct_ids: Int32s, starts: Int64s, numbers: Int32s, firsts: Int64s, ids: Int32s) -> Int64s:
    """Copy each chunk's ids from its distinct chunk into `ids`, and return where each text's ids start.

    Nearly every chunk has one id or two. Both arrays have spare room, so two are always copied, without a branch.
    """
    offsets = np.zeros(len(firsts), np.int64)
    written = ZERO
    for text in range(len(firsts) - 1):
        for chunk in range(np.uint64(firsts[text]), np.uint64(firsts[text + 1])):
            number = np.uint64(numbers[chunk])
            start = np.uint64(starts[number])
            length = np.uint64(starts[number + ONE]) - start
            ids[written] = distinct_ids[start]
            ids[written + ONE] = distinct_ids[start + ONE]
            for at in range(TWO, length):
                ids[written + at] = distinct_ids[start + at]
            written += length
        offsets[text + 1] = written
    return offsets
