"""What a word is: the chunks that a base's own normaliser and pre-tokenizer make of a text."""

import json
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer
from tokenizers.normalizers import Normalizer
from tokenizers.pre_tokenizers import PreTokenizer

from hf_dataprep.io.arrow import text_array, text_buffers
from hf_dataprep.remote.spec import Spec, is_byte_level, pattern_of, unspell
from hf_dataprep.tokenizer import patterns
from hf_dataprep.tokenizer.arrays import Bounds, Bytes, flatten, unflatten
from hf_dataprep.tokenizer.chunk_table import ChunkTable, Counts
from hf_dataprep.tokenizer.splitting import split_texts

SPACE_MARK = "▁".encode()  # how SentencePiece spells a space


class CountedText(NamedTuple):
    """No merge crosses a chunk, so this is enough to count a text's tokens under any extension."""

    chunks: Counts
    added_tokens: int = 0  # how many special and other added tokens stand between the chunks


@dataclass(frozen=True)
class Chunker:
    """Cuts by a pattern alone, as tiktoken does, after taking out the added tokens."""

    pattern: str
    added_tokens: tuple[str, ...]

    def holds_added_token(self, texts: Sequence[str]) -> list[bool]:
        if not self._added_token_pattern:
            return [False] * len(texts)
        return pc.match_substring_regex(text_array(texts), self._added_token_pattern).to_pylist()

    def split(self, texts: Sequence[str]) -> list[list[bytes]]:
        """Each text's chunks."""
        found = split_texts(*text_buffers(text_array(texts)), self.pattern)
        chunks = unflatten(found.data, found.bounds)
        return [chunks[start:end] for start, end in pairwise(found.firsts.tolist())]

    def count(self, texts: pa.Array) -> CountedText:
        ordinary = texts
        if self._added_token_pattern:
            ordinary = pc.split_pattern_regex(texts, self._added_token_pattern).flatten()
        data, bounds = self._cut_all(ordinary)
        table = ChunkTable.for_text(len(bounds))
        table.add(data, bounds)
        return CountedText(table.compact(), added_tokens=len(ordinary) - len(texts))

    def _cut_all(self, texts: pa.Array) -> tuple[Bytes, Bounds]:
        """The chunks of all the texts, end to end."""
        found = split_texts(*text_buffers(texts), self.pattern)
        return found.data, found.bounds

    @cached_property
    def _added_token_pattern(self) -> str:
        return patterns.any_of(self.added_tokens)


@dataclass(frozen=True)
class PipelineChunker(Chunker):
    """Cuts as a `tokenizer.json` says: in bulk by the kernel if it knows the pattern, and otherwise by `tokenizers`.

    `pattern` is empty where no single pattern decides the chunks.
    """

    pipeline: str  # the `tokenizer.json` without its vocabulary
    is_byte_level: bool
    normalizes_to_nfc: bool

    @classmethod
    def from_spec(cls, spec: Spec) -> "PipelineChunker":
        blank: Spec = {"added_tokens": [], "post_processor": None, "model": {"type": "BPE", "vocab": {}, "merges": []}}
        pattern = pattern_of(spec) if is_byte_level(spec) else None
        return cls(
            pattern=pattern or "",
            added_tokens=tuple(token["content"] for token in spec["added_tokens"]),
            pipeline=json.dumps({**spec, **blank}),
            is_byte_level=is_byte_level(spec),
            normalizes_to_nfc=spec.get("normalizer") == {"type": "NFC"},
        )

    def split(self, texts: Sequence[str]) -> list[list[bytes]]:
        return [self._split_one(text) for text in texts]

    def _cut_all(self, texts: pa.Array) -> tuple[Bytes, Bounds]:
        if self.pattern in patterns.KERNEL_RULES:
            if self._normalizer is not None:
                texts = text_array([self._normalize(text) for text in texts.to_pylist()])
            return super()._cut_all(texts)
        data, bounds = flatten([chunk for text in texts.to_pylist() for chunk in self._split_one(text)])
        if self.is_byte_level:
            return data, bounds
        # A SentencePiece-style base may leave a whole text as one chunk. It may also have tokens for several spaces,
        # so a run of them stays together.
        return data, np.union1d(bounds, _starts_of_space_runs(data))

    def _split_one(self, text: str) -> list[bytes]:
        normal = self._normalize(text)
        if self._pre_tokenizer is None:
            chunks = [normal]
        else:
            chunks = [chunk for chunk, _ in self._pre_tokenizer.pre_tokenize_str(normal)]
        to_bytes = unspell if self.is_byte_level else str.encode
        return [to_bytes(chunk) for chunk in chunks if chunk]

    def _normalize(self, text: str) -> str:
        if self._normalizer is None:
            return text
        if self.normalizes_to_nfc and unicodedata.is_normalized("NFC", text):  # far quicker than normalising
            return text
        return self._normalizer.normalize_str(text)

    @cached_property
    def _normalizer(self) -> Normalizer | None:
        return Tokenizer.from_str(self.pipeline).normalizer

    @cached_property
    def _pre_tokenizer(self) -> PreTokenizer | None:
        return Tokenizer.from_str(self.pipeline).pre_tokenizer


def _starts_of_space_runs(data: Bytes) -> Bounds:
    first, second, third = SPACE_MARK
    marks = np.flatnonzero((data[:-2] == first) & (data[1:-1] == second) & (data[2:] == third))
    follows_a_mark = np.zeros(len(marks), bool)
    follows_a_mark[1:] = np.diff(marks) == len(SPACE_MARK)
    return marks[~follows_a_mark]
