"""A batch of documents as words."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from .errors import DataprepError
from .settings import Splitter
from .splitters import character_table, split_text

try:
    from hf_dataprep.for_saved_code import wants_dsir_kernels as wants_kernels
except ImportError:  # a saved model, where the package is absent

    def wants_kernels(num_bytes: int) -> bool:
        return find_spec("numba") is not None


Document = str | Sequence[str]  # a text, or its words

SLACK = 128  # spare entries after an array's content, since the kernels read and write 64 at a time
_MAX_BATCH_BYTES = 320 << 20  # keeps positions, and lengths in bits, within 32 bits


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
    is_for_kernels: bool  # whether they are worth their start-up, for this batch

    def ngram(self, first_word: int, size: int) -> str:
        start = self.starts[first_word]
        end = self.starts[first_word + size] - 1
        return self.joined[start:end].tobytes().decode()


def words_of_documents(documents: Sequence[Document], splitter: Splitter) -> Words:
    """Texts are lowered and split. Lists of words are used as given."""
    texts = [document for document in documents if isinstance(document, str)]
    is_for_kernels = wants_kernels(sum(map(len, documents)))
    if not is_for_kernels or splitter == "word_tokenize" or len(texts) < len(documents):
        return split_in_python(documents, splitter, is_for_kernels)
    encoded = _encode(texts)
    return split_in_kernel(np.frombuffer(b"".join(encoded), np.uint8), _offsets(encoded), splitter)


def words_of_utf8(data: NDArray[np.uint8], offsets: NDArray[np.int64], splitter: Splitter) -> Words:
    """Lower and split texts in Arrow's layout, which must be valid UTF-8."""
    is_for_kernels = wants_kernels(len(data))
    if is_for_kernels and splitter != "word_tokenize":
        return split_in_kernel(data, offsets, splitter)
    texts = [data[start:end].tobytes().decode() for start, end in pairwise(offsets)]
    return split_in_python(texts, splitter, is_for_kernels)


def split_in_python(documents: Sequence[Document], splitter: Splitter, is_for_kernels: bool) -> Words:
    word_lists = [split_text(document, splitter) if isinstance(document, str) else document for document in documents]
    words = _encode([word for word_list in word_lists for word in word_list])
    joined = np.frombuffer(bytearray(b" ").join([*words, bytes(SLACK)]), np.uint8)
    _check_size(len(joined) // 2)  # the spaces can double a text's size
    return Words(joined, _offsets(words, gap=1).astype(np.int32), _offsets(word_lists), is_for_kernels)


def split_in_kernel(data: NDArray[np.uint8], offsets: NDArray[np.int64], splitter: Splitter) -> Words:
    try:  # only inside `try` is this no requirement of a saved model
        from .words_kernel import classify, join_words, pair_table
    except ImportError:  # numba is there, but does not work with this NumPy
        texts = [data[start:end].tobytes().decode() for start, end in pairwise(offsets)]
        return split_in_python(texts, splitter, is_for_kernels=False)

    _check_size(len(data))
    _keep_freed_memory()
    characters = character_table(splitter)
    pairs = pair_table(splitter)
    lowered, kinds = np.empty((2, len(data) + SLACK), np.uint8)
    needs_python = classify(data, offsets, characters, pairs, lowered, kinds)
    if needs_python.any():
        data, offsets = _lower_in_python(data, offsets, np.flatnonzero(needs_python).tolist())
        lowered, kinds = np.empty((2, len(data) + SLACK), np.uint8)
        classify(data, offsets, characters, pairs, lowered, kinds)

    joined = np.empty(2 * len(data) + SLACK, np.uint8)  # at worst, each byte is a word and gets a space
    starts = np.empty(len(data) + SLACK, np.int32)
    first_words = join_words(lowered, kinds, offsets, joined, starts)
    num_words = first_words[-1]
    return Words(joined, starts[: num_words + 1], first_words, is_for_kernels=True)


@cache
def _keep_freed_memory() -> None:
    """Allocate and free one large array, so that later batches reuse memory and do not fault it in anew.

    glibc holds on to twice the largest allocation yet freed, up to 32 MB, and gives the rest back to the system.
    A batch's arrays add up to more than twice their largest.
    """
    np.empty(30 << 20, np.uint8)


def _lower_in_python(
    data: NDArray[np.uint8], offsets: NDArray[np.int64], text_numbers: list[int]
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """New data and offsets, in which the numbered texts are lowered. That can change their sizes."""
    view = data.data
    bounds = offsets.tolist()
    sizes = np.diff(offsets)
    segments: list[bytes | memoryview] = []
    copied = 0
    for number in text_numbers:
        start, end = bounds[number : number + 2]
        lowered = str(view[start:end], "utf-8").lower().encode()
        segments += [view[copied:start], lowered]
        sizes[number] = len(lowered)
        copied = end
    segments.append(view[copied:])
    return np.frombuffer(b"".join(segments), np.uint8), np.append(0, np.cumsum(sizes))


def _encode(texts: Sequence[str]) -> list[bytes]:
    try:
        return [text.encode() for text in texts]
    except UnicodeEncodeError as error:
        nearby = error.object[max(error.start - 20, 0) : error.end + 20]
        raise DataprepError(f"A document holds a lone surrogate, which is not text: {nearby!r}. Remove it.") from None
    except AttributeError:
        raise DataprepError("Tokens must be strings. Pass texts or lists of words, not token ids.") from None


def _offsets(items: Sequence[Sized], gap: int = 0) -> NDArray[np.int64]:
    """Where each item starts when they are laid end to end with `gap` after each, and where the last gap ends."""
    sizes = np.fromiter(map(len, items), np.int64, len(items))
    offsets = np.zeros(len(items) + 1, np.int64)
    np.cumsum(sizes + gap, out=offsets[1:])
    return offsets


def _check_size(size: int) -> None:
    if size > _MAX_BATCH_BYTES:
        raise DataprepError(f"A document may have 256 MB; this one has about {size >> 20} MB. Split it.")
