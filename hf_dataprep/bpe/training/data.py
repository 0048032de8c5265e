"""One pass over a tokenizer's training data: its chunk counts, its pattern, and text to measure the result on."""

from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from hf_dataprep.bpe.chunks import patterns
from hf_dataprep.bpe.chunks.chunk_table import Counts
from hf_dataprep.bpe.training.counting import Tally, add_counts, count_texts, is_count_table, read_counts
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow_types import text_buffers
from hf_dataprep.io.blocks import Block, Problem
from hf_dataprep.io.corpus import Corpus
from hf_dataprep.io.row_text import block_texts, check_text_columns
from hf_dataprep.io.spool import Spool
from hf_dataprep.io.stashes import StashedTable, stash_table

_SAMPLE_BYTES = 500_000
_HELD_OUT = Problem("held out", "Kept for measuring.", is_expected=True, is_listed=False)


_NEAR_START = 4 << 20  # bytes of input from which the sample is taken


class _Counted(NamedTuple):
    chunks: Counts
    has_text: bool
    samples: list[Any]  # the places of texts to measure on
    last_uncounted: list[str]


def _count(pattern: str, columns: list[str] | None, share: float | None, block: Block) -> _Counted:
    texts, sample = block_texts(block, columns), None
    if not columns and is_count_table(block.columns):
        table, last_uncounted = read_counts(block)
        return _Counted(table, False, [], last_uncounted)
    data, offsets = text_buffers(texts)
    if share is not None:
        # By content, so that copies of a text fall on one side, however the files are cut.
        hashes = [xxhash.xxh3_64_intdigest(data.data[start:end]) for start, end in pairwise(offsets.tolist())]
        is_held = np.array(hashes, np.float64) < share * 2**64
        block.problems = dict.fromkeys(np.flatnonzero(is_held).tolist(), _HELD_OUT) | block.problems
        texts, sample = texts.filter(~is_held), texts.filter(is_held)
    elif block.offset < _NEAR_START:
        sample = pc.utf8_slice_codeunits(texts[: np.searchsorted(offsets[:-1], _SAMPLE_BYTES)], 0, _SAMPLE_BYTES)
    samples = [stash_table(block.stash, pa.table({"text": sample}))] if sample is not None and len(sample) else []
    return _Counted(count_texts(texts, pattern), len(data) > 0, samples, [])


def _combine(results: list[_Counted]) -> _Counted:
    chunks, has_text, samples, uncounted = zip(*results, strict=True)
    return _Counted(add_counts(chunks), any(has_text), list(chain(*samples)), list(chain(*uncounted)))


class TrainingData:
    """`sample` is the `share` of rows that was held out, or else the start of the training text."""

    def __init__(
        self, corpus: Corpus, pattern: str | None, columns: list[str] | None, memory: int | None, share: float | None
    ) -> None:
        self.columns, self.share = columns, share
        self.pattern = patterns.resolve("persian" if pattern is None else pattern)
        self.tally, self.sample, self._sampled_bytes = Tally(memory), Spool(), 0
        used = set() if pattern is None else {self.pattern}
        self.sample.runner, key = corpus.runner, (self.pattern, columns, share, memory is None)
        # Adding blocks up before they are stored takes memory that a limit may not have.
        combine = _combine if memory is None else None
        for result in corpus.scan(partial(_count, *key[:3]), "Counting", self._check_columns, key=key, combine=combine):
            counted = _Counted(*result)
            self.tally.add(counted.chunks)
            used.update([self.pattern] * counted.has_text)
            for place in counted.samples:
                self._keep(corpus.stash, place)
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

    def _keep(self, stash: Any, place: list[Any]) -> None:
        if self.share is not None:
            self.sample.append_stashed(stash, place)
        elif self._sampled_bytes < _SAMPLE_BYTES:
            texts = StashedTable(stash, *place[:-1]).load()["text"].chunk(0)
            offsets = text_buffers(texts)[1]
            texts = texts[: np.searchsorted(offsets[:-1], _SAMPLE_BYTES - self._sampled_bytes)]
            self._sampled_bytes += int(offsets[len(texts)])
            self.sample.append(pa.table({"text": texts}))


def _looks_like_pattern(chunk: str) -> bool:
    """A word that happens to have the count 0 is not one."""
    return chunk in patterns.PATTERNS or (len(chunk) > 2 and any(sign in chunk for sign in "\\[|"))
