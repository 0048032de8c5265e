"""How few tokens each of several tokenizers needs for the same text."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dataprep.bpe.encoding.job import TextEncoder
from hf_dataprep.bpe.loading import tokenizer_name

CountTokens = Callable[[pa.Array], int]


def token_counters(tokenizers: Any) -> dict[str, CountTokens]:
    """For one tokenizer, a list of them, or a dict of them by name."""
    if not isinstance(tokenizers, Mapping):
        listed = tokenizers if isinstance(tokenizers, list | tuple) else [] if tokenizers is None else [tokenizers]
        names = [tokenizer_name(one) for one in listed]
        names = [f"{name} ({i + 1})" if names.count(name) > 1 else name for i, name in enumerate(names)]
        tokenizers = dict(zip(names, listed, strict=True))
    return {name: _counter(tokenizer) for name, tokenizer in tokenizers.items()}


def _counter(tokenizer: Any) -> CountTokens:
    encoder = TextEncoder(tokenizer, add_special_tokens=False, split_special_tokens=True)
    return lambda texts: len(encoder.encode(texts).values)


def measure(texts: pa.Array, counters: Mapping[str, CountTokens]) -> np.ndarray:
    """Bytes, words (as white space parts them), then each tokenizer's tokens. These add up across batches."""
    words = pc.binary_length(pc.utf8_split_whitespace(texts).values)
    sizes = pc.sum(pc.binary_length(texts)).as_py() or 0, np.count_nonzero(words)
    return np.array([*sizes, *(count(texts) for count in counters.values())], np.int64)


def describe(measures: Iterable[np.ndarray], names: Iterable[str], text: str) -> dict[str, Any] | None:
    totals = np.sum([*measures], axis=0)
    if not totals.ndim or not totals[1]:
        return None
    size, words, *tokens = totals.tolist()
    figures = [
        {"name": name, "tokens": count, "bytes_per_token": size / max(count, 1), "tokens_per_word": count / words}
        for name, count in zip(names, tokens, strict=True)
    ]
    return {"text": text, "bytes": size, "words": words, "tokenizers": figures}
