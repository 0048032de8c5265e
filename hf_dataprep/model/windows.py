"""A random sample of a corpus as windows, and the difference between two models on them.

Windows are cut by bytes, and so are the same for every tokenizer.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import Batch, CombiningStage, Outcome

_HASH_BITS = 63  # so that a hash can be stored as a signed integer

_FEWEST_GROUPS = 10


class Window(NamedTuple):
    draw: int  # a hash, which orders the windows at random
    document: int  # a hash of the row's text, which copies of the row share
    data: bytes  # whole UTF-8 characters

    @property
    def text(self) -> str:
        return self.data.decode()


class Sample(NamedTuple):
    windows: list[Window]  # in random order, so any start of the list is a sample too
    corpus_bytes: int


def cut(data: bytes, window_bytes: int) -> Iterator[bytes]:
    """Cut before a space or a newline in the window's second half if there is one, and else between characters."""
    start = 0
    while len(data) - start > window_bytes:
        limit = start + window_bytes
        middle = start + window_bytes // 2
        end = max(data.rfind(b" ", middle, limit + 1), data.rfind(b"\n", middle, limit + 1))
        if end < 0:
            end = limit
            while data[end] & 0xC0 == 0x80:  # inside a character
                end -= 1
        yield data[start:end]
        start = end
    if start < len(data):
        yield data[start:]


def windows_of(documents: Iterable[bytes], window_bytes: int, seed: int) -> Iterator[Window]:
    for data in documents:
        document = hash_of(data, seed)
        for number, window in enumerate(cut(data, window_bytes)):
            yield Window(hash_of(number.to_bytes(8, "little"), document), document, window)


def first_drawn(windows: Iterable[Window], max_bytes: int) -> list[Window]:
    """The windows with the lowest draws, up to and including the one that reaches `max_bytes`."""
    kept = []
    size = 0
    for window in sorted(windows):
        if size >= max_bytes:
            break
        kept.append(window)
        size += len(window.data)
    return kept


@dataclass(frozen=True)
class _DrawWindows(CombiningStage[Batch, Sample]):
    label = "Sampling"
    window_bytes: int
    max_bytes: int
    seed: int

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[Sample]:
        documents = batch.texts.cast(pa.large_binary()).to_pylist()
        windows = windows_of(documents, self.window_bytes, self.seed)
        return Outcome(Sample(first_drawn(windows, self.max_bytes), sum(map(len, documents))))

    def combine(self, values: Sequence[Sample]) -> Sample:
        windows = (window for sample in values for window in sample.windows)
        return Sample(first_drawn(windows, self.max_bytes), sum(sample.corpus_bytes for sample in values))


def sample_windows(corpus: Corpus, *, window_bytes: int, max_bytes: int, seed: int = 0) -> Sample:
    """Every window has the same chance. The sample depends on the texts alone, not on their order or their files."""
    stage = _DrawWindows(window_bytes, max_bytes, seed)
    sample = Sample([], 0)
    for scanned in corpus.scan(stage):
        sample = stage.combine([sample, scanned.value])
    return within_budget(sample, max_bytes)


def within_budget(sample: Sample, max_bytes: int) -> Sample:
    """Of the `first_drawn`, the last may go over it."""
    windows = sample.windows
    if sum(len(window.data) for window in windows) > max_bytes:
        windows = windows[:-1]
    return Sample(windows, sample.corpus_bytes)


def hash_of(data: bytes, seed: int) -> int:
    return xxhash.xxh3_64_intdigest(data, seed % 2**64) >> (64 - _HASH_BITS)


class Difference(TypedDict):
    bits_per_byte: float  # this model's less the other's
    share: float | None  # of the other's
    margin: float | None  # half the width of a 95% interval; None if there is too little text to tell


def difference(bits: NDArray[np.float64], other_bits: NDArray[np.float64], windows: Sequence[Window]) -> Difference:
    """The windows are paired, so text that is hard for both models adds no uncertainty."""
    groups = _independent_groups(windows)
    gaps = np.bincount(groups, bits - other_bits)
    sizes = np.bincount(groups, [len(window.data) for window in windows])
    gap = float(gaps.sum() / sizes.sum())

    margin = None
    count = len(sizes)
    if count >= _FEWEST_GROUPS:
        residuals = gaps - gap * sizes  # as for any ratio of two sums
        standard_error = math.sqrt(residuals @ residuals * count / (count - 1)) / sizes.sum()
        margin = float(_student_95(count - 1) * standard_error)
    share = float(gaps.sum() / other_bits.sum()) if other_bits.any() else None
    return Difference(bits_per_byte=gap, share=share, margin=margin)


def _independent_groups(windows: Sequence[Window]) -> NDArray[np.intp]:
    """Windows of one document are alike, so documents are the units. With only a few of them, windows have to be."""
    documents, groups = np.unique([window.document for window in windows], return_inverse=True)
    if len(documents) < _FEWEST_GROUPS:
        _, groups = np.unique([window.draw for window in windows], return_inverse=True)
    return groups


def _student_95(degrees: int) -> float:
    """Student's two-sided 95% point, by its series in 1 / degrees. From 9 degrees up it is right to 0.2%."""
    return 1.96 + 2.372 / degrees + 2.823 / degrees**2
