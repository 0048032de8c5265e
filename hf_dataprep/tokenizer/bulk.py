"""Encoding many texts at once with a `tokenizers.Tokenizer`'s ids, on the fastest engine that gives them."""

import json
import logging
import os
import re
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import ClassVar, Literal

import msgspec
import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from hf_dataprep.core.kernels import TwinChoice, kernel
from hf_dataprep.core.workers import Runner, map_ordered
from hf_dataprep.io.arrow import list_array, text_array, text_buffers
from hf_dataprep.remote.spec import Spec
from hf_dataprep.tokenizer.arrays import ONE, Bools, Bytes, Int32s, Int64s
from hf_dataprep.tokenizer.patterns import PROBES, suits_kernel
from hf_dataprep.tokenizer.splitting import has_recent_characters

logger = logging.getLogger(__name__)


Flat = tuple[Int32s, Int64s]  # the ids of all texts end to end, and where each text's ids start
FastEngine = Callable[[pa.Array], tuple[Int32s, Int64s, Bools]]  # it also says which texts it declines
EngineName = Literal["kernel", "fastokens", "tokenizers"]

_CHECK_EVERY_BYTES = 8 << 20
_CHECKED_CHARACTERS = 1000
_BATCH_CHARACTERS = 1 << 20
_CHOICE = TwinChoice("tokenizer/segment_cache.py", twin_speed=3e6, load_seconds=0.7, compile_seconds=8)


def flatten(lists: Sequence[Sequence[int]]) -> Flat:
    offsets = np.cumsum([0, *map(len, lists)], dtype=np.int64)
    ids = np.fromiter(chain.from_iterable(lists), np.int32, offsets[-1])
    return ids, offsets


def as_lists(flat: Flat) -> pa.Array:
    ids, offsets = flat
    return list_array(ids.astype(np.int32, copy=False), offsets)


class BulkEncoder:
    """Gives the ids of `tokenizer.encode(text, add_special_tokens=False)`, with no truncation or padding.

    The tokenizer itself encodes a small input, a text with an added token in it, and one that the fast engine declines.
    The engine is compared with the tokenizer on awkward texts at the start, and on a sample of every 8 MB. If
    it ever differs or fails, the tokenizer takes over, and that is logged.

    `tokenizer` is that of `serialized`, if the caller has one to spare.
    """

    def __init__(
        self, serialized: str, special_tokens_as_text: bool = False, tokenizer: Tokenizer | None = None
    ) -> None:
        self._serialized = serialized
        self._special_tokens_as_text = special_tokens_as_text
        self._tokenizer = tokenizer or Tokenizer.from_str(serialized)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = special_tokens_as_text

        self._lock = threading.Lock()
        self._bytes_until_check = 0
        self._is_built = False
        self._fast: FastEngine | None = None
        self._added = _TokenFinder([])

    @property
    def engine(self) -> EngineName:
        """The one for large inputs."""
        if self._candidate == "fastokens":
            self._build()  # only trying shows whether it takes the tokenizer
        return "tokenizers" if self._is_built and self._fast is None else self._candidate

    def __call__(self, texts: pa.Array) -> Flat:
        """`texts` is a `large_string` array without nulls."""
        if self._is_built or _CHOICE.wants_kernel(texts.nbytes):
            self._build()
        fast = self._fast  # another thread may drop it meanwhile
        is_unsafe = isinstance(fast, _FastokensEncoder) and not _FastokensEncoder.is_safe_here()
        if fast is None or is_unsafe or not len(texts):
            return self._tokenizer_ids(texts)
        try:
            flat = self._ids_with(fast, texts)
            if self._passes_spot_check(fast, texts):
                return flat
            logger.warning("%s differs from the tokenizer on this text, so the tokenizer takes over.", self._candidate)
            self._fast = None
        except (ValueError, RuntimeError) as error:  # such as a regex engine's limit, on one extreme text
            logger.info("%s failed on a batch: %s", self._candidate, error)
        return self._tokenizer_ids(texts)

    def vocabulary(self) -> dict[str, int]:
        """With the added tokens."""
        return dict(self._tokenizer.get_vocab())

    def encode_lists(self, texts: Sequence[str]) -> list[list[int]]:
        """For callers that have no workers of their own."""
        batches = _in_batches(texts)
        threads = min(len(batches), Runner.choose(None).threads)
        lists: list[list[int]] = []
        for ids, offsets in map_ordered(self, batches, threads):
            lists += (ids[start:end].tolist() for start, end in pairwise(offsets.tolist()))
        return lists

    @cached_property
    def _spec(self) -> Spec:
        spec: Spec = msgspec.json.decode(self._serialized)
        return spec

    @cached_property
    def _candidate(self) -> EngineName:
        spec = self._spec
        # A token that is matched after normalising cannot be found in the raw text.
        may_miss_added_tokens = spec.get("normalizer") and any(token["normalized"] for token in self._added_tokens())
        if may_miss_added_tokens or spec["model"].get("dropout") or "merges" not in spec["model"]:
            return "tokenizers"
        return "kernel" if suits_kernel(spec) else "fastokens"

    def _added_tokens(self) -> list[Spec]:
        """Those that are read in text."""
        return [
            token for token in self._spec["added_tokens"] if not (self._special_tokens_as_text and token["special"])
        ]

    def _build(self) -> None:
        with self._lock:
            if self._is_built:
                return
            self._added = _TokenFinder([token["content"] for token in self._added_tokens()])
            fast = self._new_engine()
            if fast is not None and not self._agrees(fast, PROBES):
                logger.info("%s differs from the tokenizer on the probes, so it is not used.", self._candidate)
                fast = None
            self._fast = fast
            self._is_built = True
            del self._spec  # which is large, and no longer needed

    def _new_engine(self) -> FastEngine | None:
        if self._candidate == "kernel":
            from hf_dataprep.tokenizer.fast_encoder import CachedEncoder

            return CachedEncoder(self._spec)
        if self._candidate == "fastokens" and _FastokensEncoder.is_safe_here():
            try:
                engine = _FastokensEncoder(self._spec)
                engine(text_array(PROBES))
            except (ImportError, ValueError, RuntimeError) as error:
                logger.info("fastokens cannot take this tokenizer: %s", error)
            else:
                return engine
        return None

    def _ids_with(self, fast: FastEngine, texts: pa.Array) -> Flat:
        ids, offsets, is_declined = fast(texts)
        others = np.flatnonzero(is_declined | self._added.texts_with_any(texts)).tolist()
        if not others:
            return ids, offsets

        parts = []
        lengths = np.diff(offsets)
        encodings = self._tokenizer.encode_batch_fast([texts[at].as_py() for at in others], add_special_tokens=False)
        for (earlier, number), encoding in zip(pairwise([-1, *others]), encodings, strict=True):
            parts += [ids[offsets[earlier + 1] : offsets[number]], np.array(encoding.ids, np.int32)]
            lengths[number] = len(encoding)
        parts.append(ids[offsets[others[-1] + 1] :])
        return np.concatenate(parts), np.append(0, np.cumsum(lengths))

    def _agrees(self, fast: FastEngine, samples: list[str]) -> bool:
        # One by one, since a batch would start the threads of `tokenizers`.
        encodings = [self._tokenizer.encode(text, add_special_tokens=False) for text in samples]
        expected_ids, expected_offsets = flatten([encoding.ids for encoding in encodings])
        ids, offsets = self._ids_with(fast, text_array(samples))
        return np.array_equal(ids, expected_ids) and np.array_equal(offsets, expected_offsets)

    def _tokenizer_ids(self, texts: pa.Array) -> Flat:
        encodings = self._tokenizer.encode_batch_fast(texts.to_pylist(), add_special_tokens=False)
        return flatten([encoding.ids for encoding in encodings])

    def _passes_spot_check(self, fast: FastEngine, texts: pa.Array) -> bool:
        """Compare the start of a batch's middle text, if a check is due."""
        with self._lock:
            is_due = self._bytes_until_check <= 0
            if is_due:
                self._bytes_until_check = _CHECK_EVERY_BYTES
            self._bytes_until_check -= texts.nbytes
        if not is_due:
            return True
        middle_text = texts[len(texts) // 2].as_py()
        return self._agrees(fast, [middle_text[:_CHECKED_CHARACTERS]])


def _in_batches(texts: Sequence[str]) -> list[pa.Array]:
    """At least one batch, of about a million characters each."""
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    batch_of_text = np.cumsum(lengths) // _BATCH_CHARACTERS
    later_starts = np.flatnonzero(np.diff(batch_of_text)) + 1
    bounds = [0, *later_starts.tolist(), len(texts)]
    return [text_array(texts[start:end]) for start, end in pairwise(bounds)]


class _TokenFinder:
    """Finds the texts that spell an added token. Nearly all spell none, which is quick to show."""

    def __init__(self, tokens: Sequence[str]) -> None:
        spelled = [token.encode() for token in tokens if token]
        self._pattern = re.compile(b"|".join(map(re.escape, spelled))) if spelled else None
        self._first_bytes = np.array(sorted({token[0] for token in spelled}), np.uint8)
        self._starts_token = np.zeros((256, 256), bool)  # by the first two bytes
        for token in spelled:
            self._starts_token[token[0], token[1] if len(token) > 1 else slice(None)] = True

    def texts_with_any(self, texts: pa.Array) -> Bools:
        if self._pattern is None:
            return np.zeros(len(texts), bool)
        data, offsets = text_buffers(texts)
        found: Bools = _may_have_token(data, offsets, self._first_bytes, self._starts_token)
        for number in np.flatnonzero(found).tolist():
            found[number] = self._pattern.search(data.data, offsets[number], offsets[number + 1]) is not None
        return found


@kernel
def _may_have_token(data: Bytes, offsets: Int64s, first_bytes: Bytes, starts_token: Bools) -> Bools:
    found = np.zeros(len(offsets) - 1, np.bool_)
    for text in range(len(found)):
        start = np.uint64(offsets[text])
        end = np.uint64(offsets[text + 1])
        has_first_byte = False
        for first_byte in first_bytes:
            if not has_first_byte:
                for at in range(start, end):  # with no branch, so it vectorises
                    has_first_byte |= data[at] == first_byte
        if has_first_byte:
            for at in range(start, end):
                found[text] |= starts_token[data[at], data[min(at + ONE, end - ONE)]]
    return found


class _FastokensEncoder:
    """The engine for the BPE tokenizers that our own does not suit, on the platforms that have the library.

    It is given the model alone: no added tokens, and nothing around or after a text.
    """

    _first_process: ClassVar[int | None] = None

    def __init__(self, spec: Spec) -> None:
        import fastokens

        bare: Spec = spec | {"added_tokens": [], "truncation": None, "padding": None, "post_processor": None}
        self._tokenizer = fastokens.Tokenizer.from_json_str(json.dumps(bare))

    @classmethod
    def is_safe_here(cls) -> bool:
        """Its threads do not survive a fork, so a child of a process that has used it would wait for ever."""
        if cls._first_process is None:
            cls._first_process = os.getpid()
        return cls._first_process == os.getpid()

    def __call__(self, texts: pa.Array) -> tuple[Int32s, Int64s, Bools]:
        """It declines texts with characters so new that engines class them differently."""
        ids, offsets = self._tokenizer.encode_batch_flat(texts.to_pylist())
        return (
            np.frombuffer(ids, np.int32),
            np.frombuffer(offsets, np.int64),
            has_recent_characters(*text_buffers(texts)),
        )
