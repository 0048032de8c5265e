"""DSIR in plain NumPy, without torch: documents ▶ words ▶ hashed n-grams ▶ weights. Higher is more like the target."""

import hashlib
import json
import os
import shutil
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import regex
from numpy.typing import NDArray

from .dsir_settings import Settings, Splitter
from .errors import DataprepError

_CODE_FILES = ("dsir.py", "dsir_settings.py", "errors.py", "modeling_dsir.py")

Document = str | Sequence[str]  # a text, or its words

# These scripts are written without spaces, so each character counts as a word.
# U+30FC, the kana length mark, belongs to no script.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_PATTERNS = {
    "default": regex.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+|[^\w\s{UNSPACED}]+"),
    "wordpunct": regex.compile(r"\w+|[^\w\s]+"),
}
_PERSIAN_FORMS = {"\u064a": "\u06cc", "\u0649": "\u06cc", "\u0643": "\u06a9"}  # yeh, dotless yeh, kaf

SLACK = 128  # spare entries after an array's content, since the package's kernels read and write 64 at a time
_MAX_BATCH_BYTES = 320 << 20  # keeps positions, and lengths in bits, within 32 bits

_METADATA = "__metadata__"
_CHECKSUM = "dsir_sha256_v1"
_SIZE_BYTES = 8


@dataclass(frozen=True)
class Words:
    """All the words in one buffer with a space after each, so that every n-gram is a slice of it.

    texts        "The cat."  "Dog"
    joined       the cat . dog␣
    starts       0   4   8 10  14
    first_words  0         3   4
    """

    joined: NDArray[np.uint8]
    starts: NDArray[np.int32]
    first_words: NDArray[np.int64]

    def ngram(self, first_word: int, size: int) -> str:
        start = self.starts[first_word]
        end = self.starts[first_word + size] - 1
        return self.joined[start:end].tobytes().decode()


def split_documents(documents: Sequence[Document], splitter: Splitter) -> Words:
    """Texts are lowered and split. Lists of words are used as given."""
    word_lists = [split_text(document, splitter) if isinstance(document, str) else document for document in documents]
    words = as_utf8([word for word_list in word_lists for word in word_list])
    joined = np.frombuffer(bytearray(b" ").join([*words, bytes(SLACK)]), np.uint8)
    check_batch_size(len(joined) // 2)  # the spaces can double a text's size
    return Words(joined, offsets_of(words, gap=1).astype(np.int32), offsets_of(word_lists))


def split_text(text: str, splitter: Splitter) -> list[str]:
    """Lower a text and split it into words."""
    text = normalize_text(text, splitter)
    if splitter == "word_tokenize":
        return _word_tokenize(text)
    return _PATTERNS[splitter].findall(text)


def normalize_text(text: str, splitter: Splitter) -> str:
    text = text.lower()
    if splitter == "default":
        for arabic, persian in _PERSIAN_FORMS.items():
            text = text.replace(arabic, persian)
    return text


def _word_tokenize(text: str) -> list[str]:
    try:
        from nltk import word_tokenize

        return list(word_tokenize(text))
    except (ImportError, LookupError):
        raise DataprepError(
            "The word_tokenize splitter needs nltk and its sentence model. "
            "Run: pip install nltk && python -m nltk.downloader punkt_tab"
        ) from None


def as_utf8(texts: Sequence[str]) -> list[bytes]:
    try:
        return [text.encode() for text in texts]
    except UnicodeEncodeError as error:
        nearby = error.object[max(error.start - 20, 0) : error.end + 20]
        raise DataprepError(f"A document holds a lone surrogate, which is not text: {nearby!r}. Remove it.") from None
    except AttributeError:
        raise DataprepError("Tokens must be strings. Pass texts or lists of words, not token ids.") from None


def offsets_of(items: Sequence[Sized], gap: int = 0) -> NDArray[np.int64]:
    """Where each item starts when they are laid end to end with `gap` after each, and where the last gap ends."""
    sizes = np.fromiter(map(len, items), np.int64, len(items))
    offsets = np.zeros(len(items) + 1, np.int64)
    np.cumsum(sizes + gap, out=offsets[1:])
    return offsets


def check_batch_size(size: int) -> None:
    if size > _MAX_BATCH_BYTES:
        raise DataprepError(f"A document may have 256 MB; this one has about {size >> 20} MB. Split it.")


@dataclass(frozen=True, eq=False)
class Features:
    """The bucket of every n-gram in a batch.

    `buckets[k, i]` is for the k + 1 words from word i. Where the document ends first, it is the spare bucket, whose
    number is `num_buckets`. Tables of counts and of values have an entry for it, so that no loop has to test for it.

        words         the  cat  .      dog
        buckets[0]    17   4    9      2
        buckets[1]    30   11   spare  spare
    """

    buckets: NDArray[np.uint32]
    first_words: NDArray[np.int64]
    num_buckets: int

    @classmethod
    def of(cls, words: Words, settings: Settings) -> Self:
        buckets = np.empty((settings.n, len(words.starts) - 1), np.uint32)
        features = cls(buckets, words.first_words, settings.num_buckets)
        features._hash_ngrams(words)
        features._drop_ngrams_across_documents()
        return features

    @property
    def num_words(self) -> int:
        return self.buckets.shape[1]

    @cached_property
    def word_counts(self) -> NDArray[np.int64]:
        return np.diff(self.first_words)

    @property
    def ngram_counts(self) -> NDArray[np.int64]:
        return np.sum([np.maximum(self.word_counts - k, 0) for k in range(len(self.buckets))], axis=0)

    def count_into(self, counts: NDArray[np.int64]) -> None:
        """Add the batch's n-grams to `counts`, which ends with the spare bucket."""
        self._add_counts(self.buckets.ravel(), counts)

    def sums(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Each document's sum of `values` over its n-grams. `values` ends with a zero for the spare bucket."""
        sums = np.zeros(len(self.word_counts))
        for row in self.buckets:
            self._add_values(row, values, sums)
        return sums

    def dense_counts(self) -> NDArray[np.int64]:
        """Each document's count of each bucket, as [documents, buckets]."""
        counts = np.zeros((len(self.word_counts), self.num_buckets + 1), np.int64)
        for document_counts, (start, end) in zip(counts, pairwise(self.first_words), strict=True):
            self._add_counts(self.buckets[:, start:end].ravel(), document_counts)
        return counts[:, :-1]

    def _drop_ngrams_across_documents(self) -> None:
        document_ends = self.first_words[1:]
        for size, row in enumerate(self.buckets, 1):
            for words_left in range(1, size):
                too_late = document_ends[self.word_counts >= words_left] - words_left
                row[too_late] = self.num_buckets

    # The package replaces these three with kernels.

    def _hash_ngrams(self, words: Words) -> None:
        """Set `buckets[k, i]` to the bucket of the k + 1 words from word i, wherever there are that many."""
        text = words.joined.tobytes()
        bounds = words.starts.tolist()
        for size, row in enumerate(self.buckets, 1):
            # An n-gram ends one space before the word that follows it.
            ngrams = (text[start : following - 1] for start, following in zip(bounds, bounds[size:], strict=False))
            found = [_digest(ngram) % self.num_buckets for ngram in ngrams]
            row[: len(found)] = found

    def _add_counts(self, buckets: NDArray[np.uint32], counts: NDArray[np.int64]) -> None:
        np.add.at(counts, buckets, 1)

    def _add_values(self, buckets: NDArray[np.uint32], values: NDArray[np.float64], sums: NDArray[np.float64]) -> None:
        """Add the values of each document's buckets to its sum."""
        document_of_word = np.repeat(np.arange(len(sums)), self.word_counts)
        # bincount adds one at a time, as the kernel does, so the sums agree to the last bit.
        sums += np.bincount(document_of_word, values[buckets], len(sums))


@lru_cache(maxsize=1 << 16)
def _digest(ngram: bytes) -> int:
    return int.from_bytes(hashlib.sha256(ngram).digest(), "big")


def normalize(counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """Each row as shares of its sum. An empty row stays zero."""
    return counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1)


def witten_bell(counts: NDArray[np.int64], background: NDArray[np.float64] | None = None) -> NDArray[np.float64]:
    """Shares of `counts`, smoothed toward `background`, or toward even shares.

    The background weighs as many n-grams as the text has distinct buckets. A text that kept meeting new buckets has
    probably missed many more.
    """
    prior = 1 / len(counts) if background is None else background
    distinct = max(int(np.count_nonzero(counts)), 1)
    return (counts + distinct * prior) / (counts.sum() + distinct)


def _log_ratios(
    settings: Settings, target_counts: NDArray[np.int64], raw_counts: NDArray[np.int64]
) -> NDArray[np.float64]:
    if settings.smoothing == "epsilon":
        raw = normalize(raw_counts) + settings.epsilon
        target = normalize(target_counts) + settings.epsilon
    else:
        raw = witten_bell(raw_counts)
        target = witten_bell(target_counts, background=raw)
    return np.log(target / raw)


class Weigher:
    """Scores documents against one target."""

    def __init__(self, settings: Settings, target_counts: NDArray[np.int64], raw_counts: NDArray[np.int64]) -> None:
        if not target_counts.any():
            raise DataprepError("The target is not fitted. Call fit(target_texts, raw_texts) first.")
        if not raw_counts.any():
            raise DataprepError("Only the target is fitted. Call fit_raw_dataset(your_corpus) before scoring.")
        self.settings = settings
        self._values = np.append(_log_ratios(settings, target_counts, raw_counts), 0.0)  # with the spare bucket
        self.raw_mean = float((normalize(raw_counts) * self.log_ratios).sum())  # of an average raw n-gram

    @property
    def log_ratios(self) -> NDArray[np.float64]:
        """ln(target share / raw share) for each bucket."""
        return self._values[:-1]

    def weigh(self, features: Features) -> NDArray[np.float64]:
        """Each document's weight."""
        settings = self.settings
        sums = features.sums(self._values)
        if settings.weighting == "sum":
            return sums
        if settings.weighting == "mean":
            return sums / np.maximum(features.ngram_counts, 1)
        # A short document's mean is noisy, so each document is padded with some average raw n-grams.
        means = (sums + settings.shrink_ngrams * self.raw_mean) / (features.ngram_counts + settings.shrink_ngrams)
        return settings.scale_ngrams * means


def copy_model_code(folder: str | os.PathLike[str]) -> None:
    for name in _CODE_FILES:
        shutil.copyfile(Path(__file__).with_name(name), Path(folder, name))


def with_checksum(content: bytes) -> bytes:
    """The same safetensors file, with a checksum of its counts in its metadata.

    There it cannot go stale. The config may be edited or replaced, and a program that knows nothing of the checksum
    drops it when it writes other counts. The library would write the metadata's keys in a random order.

        8 bytes          JSON header                                   payload
        header's size    {"__metadata__": {...}, "raw_counts": ...}    the tensors' bytes
    """
    header, payload = _header_and_payload(content)
    header.setdefault(_METADATA, {})[_CHECKSUM] = _checksum(header, payload)
    encoded = json.dumps(header, sort_keys=True, separators=(",", ":")).encode()
    encoded += b" " * (-len(encoded) % 8)  # keeps the tensors aligned
    return len(encoded).to_bytes(_SIZE_BYTES, "little") + encoded + payload


def verify_checksum(file: Path) -> None:
    """A file without one passes. Call it once safetensors has opened the file, which proves that its header parses."""
    header, payload = _header_and_payload(file.read_bytes())
    stated = (header.get(_METADATA) or {}).get(_CHECKSUM)
    if stated is not None and stated != _checksum(header, payload):
        raise DataprepError(f"{file} is damaged: its counts do not match their checksum. Fetch or write it again.")


def _header_and_payload(content: bytes) -> tuple[dict[str, Any], memoryview]:
    header_end = _SIZE_BYTES + int.from_bytes(content[:_SIZE_BYTES], "little")
    return json.loads(content[_SIZE_BYTES:header_end]), memoryview(content)[header_end:]


def _checksum(header: dict[str, Any], payload: memoryview) -> str:
    """It covers the tensors' names, types and shapes too."""
    layout = {name: entry for name, entry in header.items() if name != _METADATA}
    digest = hashlib.sha256(json.dumps(layout, sort_keys=True).encode())
    digest.update(payload)
    return digest.hexdigest()
