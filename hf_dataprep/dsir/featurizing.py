"""From a batch's texts, as Arrow holds them, to hashed n-grams."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from hf_dataprep.dsir.model.features import Features
from hf_dataprep.dsir.model.settings import Settings
from hf_dataprep.dsir.model.words import words_of_utf8
from hf_dataprep.io.rows.arrow import text_buffers
from hf_dataprep.io.scan.batch import Batch
from hf_dataprep.io.storage.spill import Spill, Spilled

_MOST_REMEMBERED_BYTES = 2 << 30


class _Remembered(NamedTuple):
    buckets: Spilled
    first_words: Spilled
    is_for_kernels: bool


class _Memory:
    """The features of batches, in a temporary file, by the batches' content."""

    def __init__(self) -> None:
        self.spill = Spill(_MOST_REMEMBERED_BYTES)
        self.entries: dict[tuple[bytes, Settings], _Remembered] = {}
        self.is_learning = True

    def featurize(self, batch: Batch, settings: Settings) -> Features:
        key = (batch.digest or _digest_of(batch.texts), settings)
        stored_type = np.uint16 if settings.num_buckets < 2**16 else np.uint32
        if entry := self.entries.get(key):
            buckets = self.spill.read(entry.buckets).view(stored_type).astype(np.uint32, copy=False)
            first_words = self.spill.read(entry.first_words).view(np.int64)
            return Features.of_buckets(
                buckets.reshape(settings.n, -1), first_words, settings.num_buckets, entry.is_for_kernels
            )

        features = featurize(batch.texts, settings)
        if self.is_learning and features.num_words:
            stored_buckets = self.spill.write(features.buckets.astype(stored_type, copy=False).data)
            stored_words = self.spill.write(features.first_words.data)
            if stored_buckets and stored_words:
                self.entries[key] = _Remembered(stored_buckets, stored_words, features.is_for_kernels)
        return features


def _digest_of(texts: pa.Array) -> bytes:
    data, offsets = text_buffers(texts)
    return xxhash.xxh3_128_digest(data.data) + xxhash.xxh3_128_digest(offsets.data)


_memories: list[_Memory] = []


@contextmanager
def hashing_once() -> Iterator[_Memory]:
    """Within it, a batch that comes again is not hashed again. Counting and scoring see the same batches."""
    memory = _Memory()
    _memories.append(memory)
    try:
        yield memory
    finally:
        _memories.remove(memory)


def featurize_batch(batch: Batch, settings: Settings) -> Features:
    for memory in _memories[-1:]:
        return memory.featurize(batch, settings)
    return featurize(batch.texts, settings)


def featurize(texts: pa.Array, settings: Settings) -> Features:
    data, offsets = text_buffers(texts)
    return Features(words_of_utf8(data, offsets, settings.splitter), settings)
