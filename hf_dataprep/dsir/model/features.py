"""Documents as hashed n-grams.

A batch's words are laid out in one buffer with a space after each, so that every n-gram is a slice of it:

    texts        "The cat."  "Dog"
    joined       the cat . dog␣
    starts       0   4   8 10  14
    first_words  0         3   4
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from .errors import DataprepError
from .settings import Settings
from .splitters import character_table, split_text

try:
    from .ngrams_kernel import add_counts, add_values, hash_ngrams
    from .words_kernel import classify, encode_utf8, join_words, pair_table

    HAS_KERNEL = True
except ImportError:
    from .ngrams_plain import add_counts, add_values, hash_ngrams

    HAS_KERNEL = False

Document = str | Sequence[str]
_SLACK = 128  # the kernel reads whole 64-byte blocks
_MAX_BATCH_BYTES = 320 << 20  # keeps positions, and lengths in bits, within 32 bits


@dataclass
class Words:
    joined: np.ndarray
    starts: np.ndarray
    first_words: np.ndarray

    def ngram(self, word: int, size: int) -> str:
        return self.joined[self.starts[word] : self.starts[word + size] - 1].tobytes().decode()


class Features:
    """`buckets[k, i]` is for the k + 1 words from word i, or is `num_buckets` where the document ends first."""

    def __init__(self, words: Words, settings: Settings) -> None:
        self.first_words = words.first_words
        self.word_counts = np.diff(words.first_words)
        self.ngram_counts = sum(np.maximum(self.word_counts - k, 0) for k in range(settings.n))
        self.buckets = np.empty((settings.n, len(words.starts) - 1), np.uint32)
        hash_ngrams(words.joined, words.starts, settings.num_buckets, self.buckets)
        for k, buckets in enumerate(self.buckets):
            for back in range(1, k + 1):
                buckets[words.first_words[1:][self.word_counts >= back] - back] = settings.num_buckets

    def count_into(self, counts: np.ndarray) -> None:
        """`counts` has one spare entry at its end."""
        add_counts(self.buckets.ravel(), counts)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Each document's sum of `values` over its n-grams. `values` has a spare zero at its end."""
        sums = np.zeros(len(self.word_counts))
        for buckets in self.buckets:
            add_values(buckets, self.first_words, values, sums)
        return sums

    def dense_counts(self, num_buckets: int) -> np.ndarray:
        counts = np.zeros((len(self.word_counts), num_buckets + 1), np.int64)
        for row, (start, end) in zip(counts, pairwise(self.first_words), strict=True):
            add_counts(self.buckets[:, start:end].ravel(), row)
        return counts[:, :-1]


def _encode(texts: Sequence[str], encoding: str = "utf-8") -> list[bytes]:
    try:
        return [text.encode(encoding) for text in texts]
    except UnicodeEncodeError as error:
        nearby = error.object[max(error.start - 20, 0) : error.end + 20]
        raise DataprepError(f"A document holds a lone surrogate, which is not text: {nearby!r}. Remove it.") from None
    except AttributeError:
        raise DataprepError("Tokens must be strings. Pass texts or lists of words, not token ids.") from None


def _offsets(pieces: Sequence[Sequence[object]], gap: int = 0) -> np.ndarray:
    offsets = np.zeros(len(pieces) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, pieces), np.int64, len(pieces)) + gap, out=offsets[1:])
    return offsets


def _as_utf8(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Python's encoder is quick on ASCII, but guesses wrong at every space of another script."""
    sample = "".join(text[:200] for text in texts[:: len(texts) // 16 + 1])
    if 4 * len(sample.encode(errors="replace")) <= 5 * len(sample):
        encoded = _encode(texts)
        return np.frombuffer(b"".join(encoded), np.uint8), _offsets(encoded)
    points, offsets = np.frombuffer(_encode(["".join(texts)], "utf-32")[0], np.uint32)[1:], _offsets(texts)
    data = encode_utf8(points, offsets)
    data.flags.writeable = False  # numba would compile once more for a writable array
    return data, offsets


def _check_size(size: int) -> None:
    if size > _MAX_BATCH_BYTES:
        raise DataprepError(f"A document may have 256 MB; this one has about {size >> 20} MB. Split it.")


def words_of_documents(documents: Sequence[Document], splitter: str) -> Words:
    """Texts are lowered and split. Token lists are used as given."""
    if HAS_KERNEL and splitter != "word_tokenize" and all(isinstance(text, str) for text in documents):
        return words_of_utf8(*_as_utf8(documents), splitter)  # type: ignore[arg-type]
    lists = [split_text(document, splitter) if isinstance(document, str) else document for document in documents]
    words = _encode([word for tokens in lists for word in tokens])
    joined = np.frombuffer(bytearray(b" ").join([*words, bytes(_SLACK)]), np.uint8)
    _check_size(len(joined) // 2)
    return Words(joined, _offsets(words, gap=1).astype(np.int32), _offsets(lists))


def _with_lowered_texts(data: np.ndarray, offsets: np.ndarray, texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pieces: list[Any] = []
    sizes, done = np.diff(offsets), 0
    for text, start, end in zip(texts.tolist(), offsets[texts].tolist(), offsets[texts + 1].tolist(), strict=True):
        pieces += data.data[done:start], str(data.data[start:end], "utf-8").lower().encode()
        sizes[text], done = len(pieces[-1]), end
    return np.frombuffer(b"".join([*pieces, data.data[done:]]), np.uint8), np.append(0, np.cumsum(sizes))


def words_of_utf8(data: np.ndarray, offsets: np.ndarray, splitter: str) -> Words:
    """The same for texts in Arrow's layout, which must be valid UTF-8."""
    if not HAS_KERNEL or splitter == "word_tokenize":
        return words_of_documents([data[start:end].tobytes().decode() for start, end in pairwise(offsets)], splitter)
    _check_size(len(data))
    tables = character_table(splitter), pair_table(splitter)
    lowered, kinds = np.empty((2, len(data) + _SLACK), np.uint8)
    if len(unfinished := classify(data, offsets, *tables, lowered, kinds)):
        data, offsets = _with_lowered_texts(data, offsets, unfinished)
        lowered, kinds = np.empty((2, len(data) + _SLACK), np.uint8)
        classify(data, offsets, *tables, lowered, kinds)
    joined, starts = np.empty(2 * len(data) + _SLACK, np.uint8), np.empty(len(data) + _SLACK, np.int32)
    first_words = join_words(lowered, kinds, offsets, joined, starts)
    return Words(joined, starts[: first_words[-1] + 1], first_words)
