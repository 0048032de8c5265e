"""Jobs written as a contributor would write them: a row filter, and one that groups rows by key."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import xxhash

from hf_dataprep.core.options import Option, takes
from hf_dataprep.pipeline.filters import KeptRows, Removal, RowFilter, keep_rows, removal_table
from hf_dataprep.pipeline.grouping import GroupReducer, Groups, RowGroups, store_entries
from hf_dataprep.pipeline.options import DataArgument, TextOptions
from hf_dataprep.pipeline.scratch import Scratch, StoredBytes
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage

ENTRY = np.dtype([("key", np.uint64), ("row", np.int64)])


@dataclass(frozen=True)
class DropShortOptions(TextOptions):
    data: DataArgument
    min_length: Annotated[int, Option("Remove rows with fewer characters.", least=1)] = 20


@dataclass(frozen=True)
class IsShort(RowFilter):
    min_length: int

    def decide(self, batch: Batch) -> Mapping[int, Removal]:
        lengths = enumerate(map(len, batch.texts.to_pylist()))
        return {index: Removal("too short", length) for index, length in lengths if length < self.min_length}


@takes(DropShortOptions)
def drop_short(options: DropShortOptions) -> KeptRows:
    return keep_rows(options.open(options.data), IsShort(options.min_length), "drop-short", options)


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
    removals = removal_table(copies, "copy", matches=originals, match_in="data")
    return keep_rows(corpus, removals, "drop-copies", options)
