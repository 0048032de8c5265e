"""One pass over a tokenizer's training data: its chunk counts, its pattern, and text to measure the result on."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from hf_dataprep.bpe import patterns
from hf_dataprep.bpe.chunk_table import Counts
from hf_dataprep.bpe.counting import Tally, count_texts, is_count_table, read_counts
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow_types import text_buffers
from hf_dataprep.io.blocks import Block, Problem
from hf_dataprep.io.corpus import Corpus
from hf_dataprep.io.row_text import block_texts, check_text_columns
from hf_dataprep.io.spool import Spool

_SAMPLE_BYTES = 500_000
_HELD_OUT = Problem("held out", "Kept for measuring.", is_expected=True, is_listed=False)


class _Counted(NamedTuple):
    chunks: Counts
    texts: pa.Array | None  # those to measure on; None for a count table
    last_uncounted: list[str]


class TrainingData:
    """`sample` is the `share` of rows that was held out, or else the start of the training text."""

    def __init__(
        self, corpus: Corpus, pattern: str | None, columns: list[str] | None, memory: int | None, share: float | None
    ) -> None:
        self.columns, self.share = columns, share
        self.pattern = patterns.resolve("persian" if pattern is None else pattern)
        self.tally, self.sample, self._sampled_bytes = Tally(memory), Spool(), 0
        used = set() if pattern is None else {self.pattern}
        for counted in corpus.scan(self._count, "Counting", self._check_columns):
            self.tally.add(counted.chunks)
            if counted.texts is not None and len(counted.chunks.weights):
                used.add(self.pattern)
            if counted.texts is not None:
                self._keep(counted.texts)
            used.update(patterns.resolve(one) for one in counted.last_uncounted if _looks_like_pattern(one))
        if len(used) > 1:
            names = " and ".join(repr(patterns.NAMES.get(one, one)) for one in sorted(used))
            raise DataprepError(f"A count table must be trained with its own pattern, but there are {names}. Use one.")
        self.pattern, self.chunks = used.pop() if used else self.pattern, self.tally.finish()
        if not len(self.chunks):
            raise DataprepError("There is no text to train on. Check the data, --text-column and --memory-limit.")

    def _check_columns(self, label: str, columns: list[str]) -> None:
        if self.columns or not is_count_table(columns):
            check_text_columns(label, columns, self.columns)

    def _count(self, block: Block) -> _Counted:
        texts = block_texts(block, self.columns)
        if not self.columns and is_count_table(block.columns):
            table, last_uncounted = read_counts(block)
            return _Counted(table, None, last_uncounted)
        if self.share is None:
            return _Counted(count_texts(texts, self.pattern), texts, [])
        data, offsets = text_buffers(texts)
        # By content, so that copies of a text fall on one side, however the files are cut.
        hashes = [xxhash.xxh3_64_intdigest(data.data[start:end]) for start, end in pairwise(offsets.tolist())]
        is_held = np.array(hashes, np.float64) < self.share * 2**64
        block.problems = dict.fromkeys(np.flatnonzero(is_held).tolist(), _HELD_OUT) | block.problems
        return _Counted(count_texts(texts.filter(~is_held), self.pattern), texts.filter(is_held), [])

    def _keep(self, texts: pa.Array) -> None:
        if self.share is None:
            offsets = text_buffers(texts)[1]
            texts = texts[: np.searchsorted(offsets[:-1], _SAMPLE_BYTES - self._sampled_bytes)]
            self._sampled_bytes += int(offsets[len(texts)])
            texts = pc.utf8_slice_codeunits(texts, 0, _SAMPLE_BYTES)
        if len(texts):
            self.sample.append(pa.table({"text": texts}))


def _looks_like_pattern(chunk: str) -> bool:
    """A word that happens to have the count 0 is not one."""
    return chunk in patterns.PATTERNS or (len(chunk) > 2 and any(sign in chunk for sign in "\\[|"))
