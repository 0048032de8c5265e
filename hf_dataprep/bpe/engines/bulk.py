"""Encoding many texts at once with a `tokenizers.Tokenizer`'s ids, on the fastest engine that gives them."""

import json
import logging
import threading
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

from hf_dataprep.bpe.arrays import Bools, Int32s, Int64s
from hf_dataprep.bpe.chunks.characters import has_recent_characters
from hf_dataprep.bpe.chunks.patterns import PROBES, any_of
from hf_dataprep.bpe.engines.chunk_encoder import ChunkEncoder
from hf_dataprep.bpe.engines.fastokens_encoder import FastokensEncoder
from hf_dataprep.bpe.mana.spec import Spec
from hf_dataprep.engine.choice import Runner
from hf_dataprep.engine.threads import map_ordered
from hf_dataprep.io.rows.arrow import text_buffers

logger = logging.getLogger(__name__)

Flat = tuple[Int32s, Int64s]  # the ids of all texts end to end, and where each text's ids start
FastEngine = ChunkEncoder | FastokensEncoder
EngineName = Literal["kernel", "fastokens", "tokenizers"]

_CHECK_EVERY_BYTES = 1 << 20
_CHECKED_CHARACTERS = 1000
_BATCH_CHARACTERS = 1 << 20


def flatten(lists: Sequence[Sequence[int]]) -> Flat:
    offsets = np.cumsum([0, *map(len, lists)], dtype=np.int64)
    ids = np.fromiter(chain.from_iterable(lists), np.int32, offsets[-1])
    return ids, offsets


def as_lists(flat: Flat) -> pa.Array:
    ids, offsets = flat
    return pa.ListArray.from_arrays(offsets.astype(np.int32), ids)


class BulkEncoder:
    """Gives the ids of `tokenizer.encode(text, add_special_tokens=False)`, with no truncation or padding.

    The fast engine never sees a text with an added token in it, or with characters so new that engines class them
    differently: the tokenizer encodes those itself. The engine is compared with the tokenizer on awkward texts at the
    start, and on a sample of every megabyte. If it ever differs or fails, the tokenizer takes over, and that is logged.
    """

    def __init__(self, serialized: str, special_tokens_as_text: bool = False) -> None:
        self._tokenizer = Tokenizer.from_str(serialized)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = special_tokens_as_text

        spec = json.loads(serialized)
        added_tokens = spec["added_tokens"]
        if special_tokens_as_text:
            added_tokens = [token for token in added_tokens if not token["special"]]
        self._added_pattern = any_of(token["content"] for token in added_tokens)

        self._bytes_until_check = 0
        self._check_lock = threading.Lock()

        # A token that is matched after normalising cannot be found in the raw text.
        may_miss_added_tokens = spec.get("normalizer") and any(token["normalized"] for token in added_tokens)
        self._fast = None if may_miss_added_tokens else self._choose_engine(spec)

    @property
    def engine(self) -> EngineName:
        if self._fast is None:
            return "tokenizers"
        return _name_of(self._fast)

    def __call__(self, texts: pa.Array) -> Flat:
        """`texts` is a `large_string` array without nulls."""
        if self._fast is None:
            return self._tokenizer_ids(texts)
        needs_tokenizer = self._needs_tokenizer(texts)
        if not needs_tokenizer.any():
            return self._fast_ids(texts)

        fast_lists = as_lists(self._fast_ids(texts.filter(~needs_tokenizer)))
        other_lists = as_lists(self._tokenizer_ids(texts.filter(needs_tokenizer)))
        text_of_list = np.argsort(needs_tokenizer, kind="stable")
        lists = pa.concat_arrays([fast_lists, other_lists]).take(np.argsort(text_of_list))
        return lists.values.to_numpy(), lists.offsets.to_numpy().astype(np.int64)

    def encode_lists(self, texts: Sequence[str]) -> list[list[int]]:
        """For callers that have no workers of their own. Saved tokenizers call this: keep its signature."""
        batches = _in_batches(texts)
        threads = min(len(batches), Runner.choose(None).threads)
        lists: list[list[int]] = []
        for ids, offsets in map_ordered(self, batches, threads):
            lists += (ids[start:end].tolist() for start, end in pairwise(offsets.tolist()))
        return lists

    def _choose_engine(self, spec: Spec) -> FastEngine | None:
        if spec["model"].get("dropout"):  # the ids are random
            return None
        if ChunkEncoder.suits(spec):
            return self._if_it_agrees(ChunkEncoder(spec))
        if "merges" in spec["model"] and FastokensEncoder.is_safe_here():
            try:
                return self._if_it_agrees(FastokensEncoder(spec))
            except (ValueError, RuntimeError) as error:
                logger.info("fastokens cannot take this tokenizer: %s", error)
        return None

    def _if_it_agrees(self, fast: FastEngine) -> FastEngine | None:
        if self._agrees(fast, PROBES):
            return fast
        logger.info("%s differs from the tokenizer on the probes, so it is not used.", _name_of(fast))
        return None

    def _agrees(self, fast: FastEngine, samples: list[str]) -> bool:
        texts = pa.array(samples, pa.large_string())
        texts = texts.filter(~self._needs_tokenizer(texts))
        # One by one, since a batch would start the threads of `tokenizers`.
        expected = [self._tokenizer.encode(text, add_special_tokens=False).ids for text in texts.to_pylist()]
        expected_ids, expected_offsets = flatten(expected)
        ids, offsets = fast(texts)
        return np.array_equal(ids, expected_ids) and np.array_equal(offsets, expected_offsets)

    def _needs_tokenizer(self, texts: pa.Array) -> Bools:
        has_recent = has_recent_characters(*text_buffers(texts))
        if not self._added_pattern:
            return has_recent
        return has_recent | np.asarray(pc.match_substring_regex(texts, self._added_pattern))

    def _tokenizer_ids(self, texts: pa.Array) -> Flat:
        encodings = self._tokenizer.encode_batch_fast(texts.to_pylist(), add_special_tokens=False)
        return flatten([encoding.ids for encoding in encodings])

    def _fast_ids(self, texts: pa.Array) -> Flat:
        fast = self._fast  # another thread may drop it meanwhile
        is_unsafe = isinstance(fast, FastokensEncoder) and not FastokensEncoder.is_safe_here()
        if fast is None or is_unsafe or not len(texts):
            return self._tokenizer_ids(texts)
        try:
            if self._passes_spot_check(fast, texts):
                return fast(texts)
            logger.warning("%s differs from the tokenizer on this text, so the tokenizer takes over.", _name_of(fast))
            self._fast = None
        except (ValueError, RuntimeError) as error:  # such as a regex engine's limit, on one extreme text
            logger.info("%s failed on a batch: %s", _name_of(fast), error)
        return self._tokenizer_ids(texts)

    def _passes_spot_check(self, fast: FastEngine, texts: pa.Array) -> bool:
        """Compare the start of a batch's middle text, if a check is due."""
        with self._check_lock:
            is_due = self._bytes_until_check <= 0
            if is_due:
                self._bytes_until_check = _CHECK_EVERY_BYTES
            self._bytes_until_check -= texts.nbytes
        if not is_due:
            return True
        middle_text = texts[len(texts) // 2].as_py()
        return self._agrees(fast, [middle_text[:_CHECKED_CHARACTERS]])


def _name_of(fast: FastEngine) -> EngineName:
    return "kernel" if isinstance(fast, ChunkEncoder) else "fastokens"


def _in_batches(texts: Sequence[str]) -> list[pa.Array]:
    """At least one batch, of about a million characters each."""
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    batch_of_text = np.cumsum(lengths) // _BATCH_CHARACTERS
    later_starts = np.flatnonzero(np.diff(batch_of_text)) + 1
    bounds = [0, *later_starts.tolist(), len(texts)]
    return [pa.array(texts[start:end], pa.large_string()) for start, end in pairwise(bounds)]
