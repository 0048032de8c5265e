"""Our fast encoder. Most of a text's segments have been met before, and only new ones are split and merged."""

import unicodedata
from itertools import pairwise

import numpy as np
import pyarrow as pa
from tokenizers import normalizers

from hf_dataprep.bpe.arrays import Bools, Bytes, Int32s, Int64s
from hf_dataprep.bpe.chunks.characters import has_recent_characters, may_change_under_nfc
from hf_dataprep.bpe.chunks.patterns import KERNEL_RULES
from hf_dataprep.bpe.engines.chunk_encoder import ChunkEncoder
from hf_dataprep.bpe.engines.segment_cache import SegmentCache
from hf_dataprep.bpe.engines.suitability import is_nfc
from hf_dataprep.bpe.mana.spec import Spec, pattern_of
from hf_dataprep.io.rows.arrow import text_buffers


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
        if not cache.is_full:
            self._idle_caches.append(cache)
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
