"""How few tokens each of several tokenizers needs for the same text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dataprep.pipeline.scratch import Scratch, StoredTable
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage, Task
from hf_dataprep.remote.spec import Spec
from hf_dataprep.tokenizer.fast_encoder import ChunkEncoder
from hf_dataprep.tokenizer.loading import tokenizer_name
from hf_dataprep.tokenizer.options import TokenizerLike, Tokenizers
from hf_dataprep.tokenizer.text_encoder import TextEncoder

TextKind = Literal["held-out text", "training text"]


class TokenizerFigures(TypedDict):
    name: str
    tokens: int
    bytes_per_token: float
    tokens_per_word: float


class Compression(TypedDict):
    """The report's section."""

    text: TextKind
    bytes: int
    words: int
    tokenizers: list[TokenizerFigures]


class Sizes(NamedTuple):
    """Of some texts. These add up across batches."""

    text_bytes: int
    words: int  # as white space parts them
    tokens: dict[str, int]  # by the tokenizer's name


class TokenCounter(Protocol):
    def count(self, texts: pa.Array) -> int: ...


class NewTokenizerCounter:
    """For the tokenizer that was just trained. A custom pattern goes through `regex` here, as it did in training."""

    def __init__(self, spec: Spec, digest: str) -> None:
        self._encoder = ChunkEncoder(spec)
        self._digest = digest

    def count(self, texts: pa.Array) -> int:
        ids, _ = self._encoder(texts)
        return len(ids)

    def cache_key(self) -> str:
        return self._digest


@dataclass(frozen=True)
class _OtherTokenizerCounter:
    encoder: TextEncoder

    def count(self, texts: pa.Array) -> int:
        return len(self.encoder.encode(texts).values)


def counters_for(tokenizers: Tokenizers | None) -> dict[str, TokenCounter]:
    """They count the tokens of the text alone, as the new tokenizer's counter does."""
    return {
        name: _OtherTokenizerCounter(TextEncoder(tokenizer, add_special_tokens=False, split_special_tokens=True))
        for name, tokenizer in _by_name(tokenizers).items()
    }


def _by_name(tokenizers: Tokenizers | None) -> Mapping[str, TokenizerLike]:
    if tokenizers is None:
        return {}
    if isinstance(tokenizers, Mapping):
        return tokenizers
    listed = tokenizers if isinstance(tokenizers, list | tuple) else [tokenizers]
    names = [tokenizer_name(tokenizer) for tokenizer in listed]
    named = {}
    for number, (name, tokenizer) in enumerate(zip(names, listed, strict=True), 1):
        is_shared = names.count(name) > 1
        named[f"{name} ({number})" if is_shared else name] = tokenizer
    return named


def measure(texts: pa.Array, counters: Mapping[str, TokenCounter]) -> Sizes:
    text_bytes = pc.sum(pc.binary_length(texts)).as_py() or 0
    word_lengths = pc.binary_length(pc.utf8_split_whitespace(texts).values)  # 0 beside a leading or a trailing space
    tokens = {name: counter.count(texts) for name, counter in counters.items()}
    return Sizes(text_bytes, int(np.count_nonzero(word_lengths)), tokens)


@dataclass(frozen=True)
class MeasureBatches(Stage[Batch, Sizes]):
    label = "Measuring"
    counters: Mapping[str, TokenCounter]

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[Sizes]:
        return Outcome(measure(batch.texts, self.counters))


@dataclass(frozen=True)
class MeasureSamples(Task[StoredTable, Sizes]):
    label = "Measuring"
    counters: Mapping[str, TokenCounter]

    def run(self, item: StoredTable, scratch: Scratch) -> Sizes:
        return measure(item.load()["text"].chunk(0), self.counters)


def report_section(measured: Sequence[Sizes], text: TextKind) -> Compression | None:
    """None if there were no words to measure on."""
    words = sum(sizes.words for sizes in measured)
    if not words:
        return None
    text_bytes = sum(sizes.text_bytes for sizes in measured)
    figures = []
    for name in measured[0].tokens:
        tokens = sum(sizes.tokens[name] for sizes in measured)
        figures.append(
            TokenizerFigures(
                name=name, tokens=tokens, bytes_per_token=text_bytes / max(tokens, 1), tokens_per_word=tokens / words
            )
        )
    return Compression(text=text, bytes=text_bytes, words=words, tokenizers=figures)
