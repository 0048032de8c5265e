"""Jobs written as a contributor would write them: one that judges each row alone, and one that groups rows by key."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import xxhash

from hf_dataprep.core.options import Option, takes
from hf_dataprep.pipeline.grouping import GroupReducer, Groups, RowGroups, store_entries
from hf_dataprep.pipeline.kept import Judged, KeptRows, Removal, Verdicts
from hf_dataprep.pipeline.options import DataArgument, TextOptions
from hf_dataprep.pipeline.scratch import Scratch, StoredBytes
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage

ENTRY = np.dtype([("key", np.uint64), ("row", np.int64)])


@dataclass(frozen=True)
class DropShortOptions(TextOptions):
    data: DataArgument
    min_length: Annotated[int, Option("Remove rows with fewer characters.", least=1)] = 20


@dataclass(frozen=True)
class JudgeLengths(Stage[Batch, Judged]):
    label = "Measuring"
    min_length: int

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[Judged]:
        texts = batch.texts.to_pylist()
        lengths = np.array([len(text) for text in texts])
        sizes = np.array([len(text.encode()) for text in texts])
        short = np.flatnonzero(lengths < self.min_length)
        passed = scratch.store_table(batch.take(np.flatnonzero(lengths >= self.min_length)))
        return Outcome(Judged(np.arange(len(batch)), sizes, [Removal("too short", short, lengths[short])], passed))


@takes(DropShortOptions)
def drop_short(options: DropShortOptions) -> KeptRows:
    corpus = options.open(options.data)
    return KeptRows("drop-short", options, corpus, Verdicts(list(corpus.scan(JudgeLengths(options.min_length)))))


@dataclass(frozen=True)
class DropCopiesOptions(TextOptions):
    data: DataArgument


@dataclass(frozen=True)
class HashTexts(Stage[Batch, StoredBytes]):
    label = "Hashing"

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[StoredBytes]:
        keys = [xxhash.xxh3_64_intdigest(text.encode()) for text in batch.texts.to_pylist()]
        return Outcome(store_entries(scratch, np.array([(key, row) for row, key in enumerate(keys)], ENTRY)))


@dataclass(frozen=True)
class PairWithTheFirst(GroupReducer[np.ndarray]):
    def reduce(self, groups: Groups, scratch: Scratch) -> np.ndarray:
        rows = groups.entries["row"]
        firsts = np.repeat(rows[groups.bounds[:-1]], np.diff(groups.bounds))
        return np.stack([rows, firsts], axis=1)[rows != firsts]


@takes(DropCopiesOptions)
def drop_copies(options: DropCopiesOptions) -> KeptRows:
    corpus = options.open(options.data)
    groups = RowGroups(corpus.workspace, ENTRY)
    for scanned in corpus.scan(HashTexts()):
        groups.add(scanned.value, scanned.row_numbers)
    copies, originals = np.concatenate(list(groups.reduce(PairWithTheFirst()))).T
    verdicts = Verdicts(list(corpus.scan(JudgeLengths(0))))
    texts, matches = np.searchsorted(verdicts.rows, [copies, originals])
    verdicts.remove([Removal("copy", texts, np.ones(len(texts)), matches, "data")])
    return KeptRows("drop-copies", options, corpus, verdicts)
