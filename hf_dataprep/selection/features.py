"""Texts as hashed n-grams: plainly, or in kernels once those are worth their start-up. Both give the same answers."""

import subprocess
import sys
import threading
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import xxhash

from hf_dataprep.core.kernels import TwinChoice
from hf_dataprep.core.workers import Runner
from hf_dataprep.io.arrow import text_buffers
from hf_dataprep.pipeline.scratch import SpareScratch, StoredBytes
from hf_dataprep.pipeline.stage import Batch
from hf_dataprep.remote.dsir import Document, Features, Words, split_documents
from hf_dataprep.remote.dsir_settings import Settings, Splitter
from hf_dataprep.selection.utf8 import encode_texts

_CHOICE = TwinChoice("selection/ngram_kernels.py", twin_speed=1.5e6, load_seconds=0.5, compile_seconds=5)
_MOST_REMEMBERED_BYTES = 2 << 30
_LOCK = threading.Lock()
_is_ready = threading.Event()


def featurize(texts: pa.Array, settings: Settings) -> Features:
    data, offsets = text_buffers(texts)
    if _wants_kernels(len(data)) and settings.splitter != "word_tokenize":
        from hf_dataprep.selection.word_kernels import split_utf8

        return hash_words(split_utf8(data, offsets, settings.splitter), settings)
    decoded = [data[start:end].tobytes().decode() for start, end in pairwise(offsets)]
    return hash_words(split_documents(decoded, settings.splitter), settings)


def words_of(documents: Sequence[Document], splitter: Splitter) -> Words:
    """Texts are lowered and split. Lists of words are used as given."""
    texts = [document for document in documents if isinstance(document, str)]
    if _wants_kernels(sum(map(len, documents))) and splitter != "word_tokenize" and len(texts) == len(documents):
        from hf_dataprep.selection.word_kernels import split_utf8

        return split_utf8(*encode_texts(texts), splitter)
    return split_documents(documents, splitter)


def hash_words(words: Words, settings: Settings) -> Features:
    return _features_class().of(words, settings)


class FeatureMemory:
    """Keeps the features of the batches that are counted in a temporary file, so that scoring need not hash them again.

    It changes no result. So it is no part of a stage's cache key, and a copy in another process is empty and stays so.
    """

    def __init__(self, is_on: bool = True) -> None:
        self._scratch = SpareScratch(_MOST_REMEMBERED_BYTES) if is_on else None
        self._entries: dict[tuple[bytes, Settings], tuple[StoredBytes, StoredBytes]] = {}

    def __reduce__(self) -> tuple[type, tuple[bool]]:
        return FeatureMemory, (False,)

    def cache_key(self) -> None:
        return None

    def keep(self, batch: Batch, settings: Settings, features: Features) -> None:
        if self._scratch is None or not features.num_words:
            return
        buckets = self._scratch.store_if_room(features.buckets.astype(_stored_type(settings), copy=False).data)
        first_words = self._scratch.store_if_room(features.first_words.data)
        if buckets and first_words:
            self._entries[_digest_of(batch), settings] = buckets, first_words

    def recall(self, batch: Batch, settings: Settings) -> Features | None:
        entry = self._entries.get((_digest_of(batch), settings)) if self._entries else None
        if entry is None:
            return None
        stored_buckets, stored_first_words = entry
        buckets = np.frombuffer(stored_buckets.load(), _stored_type(settings)).astype(np.uint32, copy=False)
        first_words = np.frombuffer(stored_first_words.load(), np.int64)
        return _features_class()(buckets.reshape(settings.n, -1), first_words, settings.num_buckets)


def _stored_type(settings: Settings) -> type[np.unsignedinteger]:
    return np.uint16 if settings.num_buckets < 2**16 else np.uint32


def _digest_of(batch: Batch) -> bytes:
    if digest := batch.digest:
        return digest
    data, offsets = text_buffers(batch.texts)
    return xxhash.xxh3_128_digest(data.data) + xxhash.xxh3_128_digest(offsets.data)


def _features_class() -> type[Features]:
    if not _wants_kernels(0):  # the work was counted when its words were split
        return Features
    from hf_dataprep.selection.ngram_kernels import KernelFeatures

    return KernelFeatures


def _wants_kernels(num_bytes: int) -> bool:
    if not _CHOICE.wants_kernel(num_bytes):
        return False
    if not _is_ready.is_set():
        with _LOCK:
            if not _is_ready.is_set() and not _CHOICE.is_compiled() and Runner.choose(None).threads > 1:
                _compile_side_by_side()
            _is_ready.set()
    return True


def _compile_side_by_side() -> None:
    """numba compiles one function at a time in a process. So another puts half of the kernels in the cache."""
    from hf_dataprep.selection.word_kernels import split_utf8

    code = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as features; features._compile_hashing()"
    command = [sys.executable, "-c", code, *map(str, sys.path)]
    # If it fails, or cannot write to the cache, those kernels are compiled here when they are first called.
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        split_utf8(np.frombuffer(b"a b", np.uint8), np.array([0, 3]), "wordpunct")


def _compile_hashing() -> None:
    from hf_dataprep.selection.ngram_kernels import KernelFeatures

    KernelFeatures.of(split_documents(["a b"], "wordpunct"), Settings())
