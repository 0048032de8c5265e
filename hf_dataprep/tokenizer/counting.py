"""The chunk counts of a tokenizer's training data, from its text or from a count table, within a memory limit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import Problem, text_buffers
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.scratch import Scratch, StoredTable
from hf_dataprep.pipeline.stage import Batch, CombiningStage, Outcome
from hf_dataprep.tokenizer import patterns
from hf_dataprep.tokenizer.arrays import Bools
from hf_dataprep.tokenizer.chunk_table import ChunkTable, Counts
from hf_dataprep.tokenizer.count_tables import is_count_table, read_counts
from hf_dataprep.tokenizer.options import TrainOptions
from hf_dataprep.tokenizer.segments import Cutter
from hf_dataprep.tokenizer.splitting import split_texts

# Where nothing is held out, the result is measured on this much of the first text, which lies this near the start.
_SAMPLE_BYTES = 500_000
_NEAR_START_BYTES = 4 << 20
_HELD_OUT = Problem("held out", "Kept for measuring.", is_expected=True, is_listed=False)

# Peak bytes, which the merging phase sets.
_COST_OF_A_CHUNK = 96
_COST_OF_A_CHUNK_BYTE = 48


@dataclass
class Pruned:
    """What the limit cost. A chunk that was dropped, met again and dropped again counts twice."""

    chunks: int = 0
    occurrences: int = 0
    highest_count: int = 0


@dataclass(frozen=True)
class TrainingData:
    chunks: ChunkTable
    pattern: str
    pruned: Pruned
    samples: list[StoredTable]  # of `text`: the share that was held out, or else what lies near the start


def count_chunks(corpus: Corpus, options: TrainOptions) -> TrainingData:
    """The one scan of the training data. It also finds the pattern, and text to measure the result on."""
    pattern = patterns.resolve("persian" if options.pattern is None else options.pattern)
    stage = CountChunks(
        pattern,
        options.held_out_share,
        reads_count_tables=not options.text_columns,
        has_memory_limit=options.memory_limit is not None,
    )
    tally = _Tally(options.bytes_for_chunks)
    samples = []
    should_have_pattern = False
    patterns_used = set() if options.pattern is None else {pattern}
    for scanned in corpus.scan(stage):
        for counts in scanned.value.counts:
            tally.add(counts)
        samples += scanned.value.samples
        patterns_used.update(map(patterns.resolve, scanned.value.patterns_of_tables))
        should_have_pattern |= scanned.value.should_have_pattern
        if scanned.value.has_text:
            patterns_used.add(pattern)

    if should_have_pattern and not patterns_used:
        raise DataprepError(
            "The count table lacks its last row, which holds its pattern. Check that it is whole, or give `pattern`."
        )
    if len(patterns_used) > 1:
        names = " and ".join(repr(patterns.NAMES.get(used, used)) for used in sorted(patterns_used))
        raise DataprepError(f"A count table must be trained with its own pattern, but there are {names}. Use one.")
    chunks = tally.finish()
    if not len(chunks):
        raise DataprepError("There is no text to train on. Check the data, `text_columns` and `memory_limit`.")
    return TrainingData(chunks, patterns_used.pop() if patterns_used else pattern, tally.pruned, samples)


def first_texts(samples: Iterable[StoredTable]) -> list[pa.Array]:
    """The start of the training text, out of the samples from near it."""
    found = []
    bytes_left = _SAMPLE_BYTES
    for sample in samples:
        if bytes_left <= 0:
            break
        texts = _starting_within(sample.load()["text"].chunk(0), bytes_left)
        found.append(texts)
        bytes_left -= _total_bytes(texts)
    return found


@dataclass
class Counted:
    counts: list[Counts] = field(default_factory=list)
    samples: list[StoredTable] = field(default_factory=list)
    patterns_of_tables: list[str] = field(default_factory=list)
    should_have_pattern: bool = False
    has_text: bool = False  # which the stage's own pattern has cut


@dataclass(frozen=True)
class CountChunks(CombiningStage[Batch, Counted]):
    """Each input is counted by itself, since it may be a count table, and a memory limit prunes after each."""

    label = "Counting"
    pattern: str
    held_out_share: float | None
    reads_count_tables: bool
    has_memory_limit: bool

    def expects_text(self, columns: Sequence[str], text_columns: Sequence[str] | None) -> bool:
        return not self._holds_counts(columns)

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[Counted]:
        counted = Counted()
        rejected: dict[int, Problem] = {}
        sampled = []
        for start, segment in batch.numbered_segments():
            if self._holds_counts(segment.columns):
                table = read_counts(segment.rows)
                counted.counts.append(table.counts)
                counted.patterns_of_tables += table.patterns
                counted.should_have_pattern |= table.should_have_pattern
                rejected |= {start + index: problem for index, problem in table.problems.items()}
                continue

            texts = segment.texts
            counted.has_text |= _total_bytes(texts) > 0
            if self.held_out_share is not None:
                is_held_out = _is_held_out(texts, self.held_out_share)
                rejected |= {start + index: _HELD_OUT for index in np.flatnonzero(is_held_out).tolist()}
                sampled.append(texts.filter(is_held_out))
                texts = texts.filter(~is_held_out)
            elif segment.offset < _NEAR_START_BYTES:
                sampled.append(pc.utf8_slice_codeunits(_starting_within(texts, _SAMPLE_BYTES), 0, _SAMPLE_BYTES))
            counted.counts.append(_count_texts(texts, self.pattern))

        if any(len(texts) for texts in sampled):
            counted.samples.append(scratch.store_table(pa.table({"text": pa.concat_arrays(sampled)})))
        return Outcome(counted, rejected)

    @property
    def batches_combined(self) -> int:
        """Adding batches up before they are stored takes memory that a limit may not have."""
        return 1 if self.has_memory_limit else super().batches_combined

    def combine(self, values: Sequence[Counted]) -> Counted:
        total = ChunkTable(1 << 16)
        for value in values:
            for counts in value.counts:
                total.add(*counts)
        return Counted(
            counts=[total.compact()],
            samples=[sample for value in values for sample in value.samples],
            patterns_of_tables=[pattern for value in values for pattern in value.patterns_of_tables],
            should_have_pattern=any(value.should_have_pattern for value in values),
            has_text=any(value.has_text for value in values),
        )

    def _holds_counts(self, columns: Sequence[str]) -> bool:
        return self.reads_count_tables and is_count_table(columns)


def _count_texts(texts: pa.Array, pattern: str) -> Counts:
    data, offsets = text_buffers(texts)
    rules = patterns.KERNEL_RULES.get(pattern)
    if rules is None:
        chunks = split_texts(data, offsets, pattern)
        table = ChunkTable.for_text(len(chunks.bounds))
        table.add(chunks.data, chunks.bounds)
        return table.compact()

    # Segments are far quicker to find than chunks, so only the distinct ones are split. That keeps the chunks' order.
    bounds, _ = Cutter().cut(data, offsets, rules.is_gpt2)
    segments = ChunkTable.for_text(len(bounds))
    segments.add(data, bounds)
    spellings = segments.data
    spellings.flags.writeable = False  # as Arrow's is, or numba would compile its readers once more
    chunks = split_texts(spellings, segments.bounds, pattern)
    table = ChunkTable(len(segments))
    table.add(chunks.data, chunks.bounds, np.repeat(segments.counts, np.diff(chunks.firsts)))
    return table.compact()


def _is_held_out(texts: pa.Array, share: float) -> Bools:
    """By content, so that copies of a text fall on one side, however the files are cut."""
    data, offsets = text_buffers(texts)
    hashes = [xxhash.xxh3_64_intdigest(data.data[start:end]) for start, end in pairwise(offsets.tolist())]
    return np.array(hashes, np.float64) < share * 2**64


def _starting_within(texts: pa.Array, size: int) -> pa.Array:
    """The texts that start in the first `size` bytes."""
    _, offsets = text_buffers(texts)
    return texts[: np.searchsorted(offsets[:-1], size)]


def _total_bytes(texts: pa.Array) -> int:
    data, _ = text_buffers(texts)
    return len(data)


class _Tally:
    """Adds up counts in order, dropping the rarest chunks whenever the memory limit comes near."""

    def __init__(self, budget: int | None) -> None:
        self._budget = budget
        self._table = ChunkTable()
        self.pruned = Pruned()

    def add(self, counts: Counts) -> None:
        self._table.add(*counts)
        self._prune(slack=2)  # the costs are those of merging, and counting needs less

    def finish(self) -> ChunkTable:
        self._prune(slack=1)
        return self._table

    def _prune(self, slack: int) -> None:
        """Cut the table down to the budget, if it costs more than `slack` times that."""
        table = self._table
        cost = _COST_OF_A_CHUNK * len(table) + _COST_OF_A_CHUNK_BYTE * len(table.data)
        if self._budget is None or cost <= slack * self._budget:
            return

        commonest_first = np.argsort(-table.counts, kind="stable")
        costs = _COST_OF_A_CHUNK + _COST_OF_A_CHUNK_BYTE * np.diff(table.bounds)[commonest_first]
        affordable = np.searchsorted(np.cumsum(costs), self._budget, side="right")
        dropped = commonest_first[affordable:]

        self.pruned.chunks += len(dropped)
        self.pruned.occurrences += int(table.counts[dropped].sum())
        self.pruned.highest_count = max(self.pruned.highest_count, int(table.counts[dropped[0]]))
        keep = np.ones(len(table), bool)
        keep[dropped] = False
        self._table = table.subset(keep)
