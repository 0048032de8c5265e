"""What a word is: the chunks that a base's own normaliser and pre-tokenizer make of a text."""

import json
import unicodedata
from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

from hf_dataprep.bpe.chunks import patterns
from hf_dataprep.bpe.chunks.chunk_table import ChunkTable, Counts
from hf_dataprep.bpe.chunks.splitting import split_texts
from hf_dataprep.bpe.mana.spec import Spec, is_byte_level, pattern_of, unspell
from hf_dataprep.io.arrow_types import text_buffers

MARK = "▁".encode()  # SentencePiece's space
_GPT4 = patterns.PATTERNS["gpt4"]
_SPELLINGS = {_GPT4.replace(r"\s*[\r\n]", r"\s*[\r\n]+"): _GPT4}  # Llama 3's cuts in the same places


def pack(chunks: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """The chunks' bytes end to end, and where each starts."""
    return np.frombuffer(b"".join(chunks), np.uint8), np.fromiter(
        chain([0], map(len, chunks)), np.int64, len(chunks) + 1
    ).cumsum()


def unpack(data: np.ndarray, bounds: np.ndarray) -> list[bytes]:
    content = data.tobytes()
    return [content[start:end] for start, end in pairwise(bounds.tolist())]


class Chunker:
    """Cuts by a pattern alone, as tiktoken does. `added` is the tokens that are found in text before that."""

    def __init__(self, pattern: str, added: Sequence[str]) -> None:
        self._pattern = _SPELLINGS.get(pattern, pattern)
        self._added = patterns.any_of(added)

    def holds_added_token(self, texts: Sequence[str]) -> list[bool]:
        if not self._added:
            return [False] * len(texts)
        return list(pc.match_substring_regex(pa.array(texts, pa.large_string()), self._added).to_pylist())

    def split(self, texts: Sequence[str]) -> list[list[bytes]]:
        """Each text's chunks."""
        found = split_texts(*text_buffers(pa.array(texts, pa.large_string())), self._pattern)
        chunks = unpack(found.data, found.bounds)
        return [chunks[start:end] for start, end in pairwise(found.firsts.tolist())]

    def _cut(self, texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        found = split_texts(*text_buffers(texts), self._pattern)
        return found.data, found.bounds

    def count(self, texts: pa.Array) -> tuple[Counts, int]:
        """The distinct chunks of some texts, and the number of added tokens between them."""
        parts = pc.split_pattern_regex(texts, self._added).flatten() if self._added else texts
        data, bounds = self._cut(parts)
        table = ChunkTable(min(len(bounds) // 8, 1 << 17))
        table.add(data, bounds)
        return table.compact(), len(parts) - len(texts)


class PipelineChunker(Chunker):
    """Cuts as a `tokenizer.json` says: in bulk by the kernel, if it knows the pattern, and else by `tokenizers`."""

    def __init__(self, spec: Spec) -> None:
        self._is_bytes = is_byte_level(spec)
        pattern = pattern_of(spec) if self._is_bytes else None
        super().__init__(pattern or "", [token["content"] for token in spec["added_tokens"]])
        empty: Spec = {"added_tokens": [], "post_processor": None, "model": {"type": "BPE", "vocab": {}, "merges": []}}
        steps = Tokenizer.from_str(json.dumps(spec | empty))
        self._normalizer, self._pre_tokenizer = steps.normalizer, steps.pre_tokenizer
        self._is_nfc = spec.get("normalizer") == {"type": "NFC"}

    def _normalize(self, text: str) -> str:
        if self._normalizer is None or (self._is_nfc and unicodedata.is_normalized("NFC", text)):
            return text
        return str(self._normalizer.normalize_str(text))

    def _split_one(self, text: str) -> list[bytes]:
        pieces = [text := self._normalize(text)]
        if self._pre_tokenizer is not None:
            pieces = [piece for piece, _ in self._pre_tokenizer.pre_tokenize_str(text)]
        return [unspell(piece) if self._is_bytes else piece.encode() for piece in pieces if piece]

    def split(self, texts: Sequence[str]) -> list[list[bytes]]:
        return list(map(self._split_one, texts))

    def _cut(self, texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        if self._pattern in patterns.NAMES:
            if self._normalizer is not None:
                texts = pa.array(map(self._normalize, texts.to_pylist()), pa.large_string())
            return super()._cut(texts)
        data, bounds = pack(list(chain.from_iterable(map(self._split_one, texts.to_pylist()))))
        if self._is_bytes:
            return data, bounds
        # Before each run of marks, since the base may have tokens for runs.
        marks = np.flatnonzero((data[:-2] == MARK[0]) & (data[1:-1] == MARK[1]) & (data[2:] == MARK[2]))
        return data, np.union1d(bounds, marks[np.diff(marks, prepend=-9) != len(MARK)])
