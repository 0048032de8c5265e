"""Encoding many texts at once with a `tokenizers.Tokenizer`'s ids, on the fastest engine that gives them."""

import json
import logging
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

from hf_dataprep.bpe.chunks.patterns import PROBES, any_of
from hf_dataprep.bpe.chunks.splitting import has_recent_characters
from hf_dataprep.bpe.engines.kernel import ChunkEncoder
from hf_dataprep.engine.choice import Runner
from hf_dataprep.io.arrow_types import text_buffers

logger = logging.getLogger(__name__)

Flat = tuple[np.ndarray, np.ndarray]  # int32 ids end to end, and where each text's start
_CHECK_EVERY_BYTES, _CHECKED_CHARACTERS = 1 << 20, 1000
_BATCH_CHARACTERS = 1 << 20
_fastokens_process: int | None = None


def flatten(lists: Sequence[Sequence[int]]) -> Flat:
    offsets = np.cumsum([0, *map(len, lists)], dtype=np.int64)
    return np.fromiter(chain.from_iterable(lists), np.int32, offsets[-1]), offsets


def as_lists(flat: Flat) -> pa.Array:
    return pa.ListArray.from_arrays(flat[1].astype(np.int32), flat[0])


class _Fastokens:
    def __init__(self, serialized: str) -> None:
        import fastokens

        self._tokenizer = fastokens.Tokenizer.from_json_str(serialized)

    @staticmethod
    def is_safe_here() -> bool:
        """Its threads do not survive a fork, so a child of a process that has used it would wait for ever."""
        global _fastokens_process
        _fastokens_process = _fastokens_process or os.getpid()
        return _fastokens_process == os.getpid()

    def __call__(self, texts: pa.Array) -> Flat:
        ids, offsets = self._tokenizer.encode_batch_flat(texts.to_pylist())
        return np.frombuffer(ids, np.int32), np.frombuffer(offsets, np.int64)


class BulkEncoder:
    """Gives the ids of `tokenizer.encode(text, add_special_tokens=False)`, with no truncation or padding.

    The fast engine never sees a text with an added token in it, or with characters so new that engines class them
    differently: the tokenizer encodes those itself. The engine is compared with the tokenizer on awkward texts at the
    start, and on a piece of every megabyte. If it ever differs or fails, the tokenizer takes over.
    """

    def __init__(self, serialized: str, special_tokens_as_text: bool = False) -> None:
        spec = json.loads(serialized)
        self._tokenizer = Tokenizer.from_str(serialized)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = special_tokens_as_text
        added = [token for token in spec["added_tokens"] if not (special_tokens_as_text and token["special"])]
        self._added = any_of(token["content"] for token in added)
        self._unchecked_bytes, self._lock = 0, threading.Lock()
        self._fast: Callable[[pa.Array], Flat] | None = None
        self.engine = "tokenizers"
        if spec["model"].get("dropout") or (spec.get("normalizer") and any(token["normalized"] for token in added)):
            return  # the ids are random, or added tokens cannot be found in the raw text
        if ChunkEncoder.suits(spec):
            self._adopt("kernel", ChunkEncoder(spec))
        elif "merges" in spec["model"] and _Fastokens.is_safe_here():
            bare = spec | {"added_tokens": [], "truncation": None, "padding": None, "post_processor": None}
            try:
                self._adopt("fastokens", _Fastokens(json.dumps(bare)))
            except (ValueError, RuntimeError) as error:
                logger.info("fastokens cannot take this tokenizer: %s", error)

    def _adopt(self, name: str, fast: Callable[[pa.Array], Flat]) -> None:
        if self._agrees(fast, PROBES):
            self._fast, self.engine = fast, name

    def _own_ids(self, texts: list[str]) -> Flat:
        return flatten([one.ids for one in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)])

    def _needs_tokenizer(self, texts: pa.Array) -> np.ndarray:
        marked = has_recent_characters(*text_buffers(texts))
        return marked | np.asarray(pc.match_substring_regex(texts, self._added)) if self._added else marked

    def _agrees(self, fast: Callable[[pa.Array], Flat], samples: list[str]) -> bool:
        texts = pa.array(samples, pa.large_string())
        texts = texts.filter(~self._needs_tokenizer(texts))
        own = flatten([self._tokenizer.encode(text, add_special_tokens=False).ids for text in texts.to_pylist()])
        return all(map(np.array_equal, fast(texts), own))

    def _is_check_due(self, size: int) -> bool:
        with self._lock:
            is_due = self._unchecked_bytes <= 0
            self._unchecked_bytes = _CHECK_EVERY_BYTES - size if is_due else self._unchecked_bytes - size
        return is_due

    def _fast_ids(self, texts: pa.Array) -> Flat:
        fast = self._fast
        if fast is not None and len(texts) and (self.engine != "fastokens" or _Fastokens.is_safe_here()):
            try:
                sample = texts[len(texts) // 2]
                if not self._is_check_due(texts.nbytes) or self._agrees(fast, [sample.as_py()[:_CHECKED_CHARACTERS]]):
                    return fast(texts)
                logger.warning("%s differs from the tokenizer on this text, so the tokenizer takes over.", self.engine)
                self._fast, self.engine = None, "tokenizers"
            except (ValueError, RuntimeError) as error:  # such as a regex engine's limit, on one extreme text
                logger.info("%s failed on a batch: %s", self.engine, error)
        return self._own_ids(texts.to_pylist())

    def __call__(self, texts: pa.Array) -> Flat:
        """`texts` is a `large_string` array without nulls."""
        if self._fast is None or not (marked := self._needs_tokenizer(texts)).any():
            return self._fast_ids(texts)
        parts = self._fast_ids(texts.filter(~marked)), self._own_ids(texts.filter(marked).to_pylist())
        lists = pa.concat_arrays(list(map(as_lists, parts))).take(np.argsort(np.argsort(marked, kind="stable")))
        return lists.values.to_numpy(), lists.offsets.to_numpy().astype(np.int64)

    def encode_lists(self, texts: Sequence[str]) -> list[list[int]]:
        """For callers that have no workers of their own. Saved tokenizers call this: keep its signature."""
        ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts))) // _BATCH_CHARACTERS
        cuts = [0, *(np.flatnonzero(np.diff(ends)) + 1).tolist(), len(texts)]
        batches = [pa.array(texts[start:end], pa.large_string()) for start, end in pairwise(cuts)]
        lists: list[Any] = []
        with ThreadPoolExecutor(Runner.choose(None).threads) as pool:
            for ids, offsets in (pool.map if len(batches) > 1 else map)(self, batches):
                lists += (ids[start:end].tolist() for start, end in pairwise(offsets.tolist()))
        return lists
