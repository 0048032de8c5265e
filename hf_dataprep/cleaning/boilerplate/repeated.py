"""Finds the lines of prose that many different pages have, such as a notice about cookies."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.cleaning.boilerplate.lines import split_lines
from hf_dataprep.io.scan.batch import Batch
from hf_dataprep.io.scan.corpus import Corpus
from hf_dataprep.io.scan.grouping import GroupReducer, Groups, RowGroups, store_entries
from hf_dataprep.io.scan.scratch import Scratch, StoredBytes
from hf_dataprep.io.scan.stage import Outcome, Stage

LEAST_PAGES = 10

# "page" is a hash of all the page's prose, so that copies of a page count once.
_ENTRY = np.dtype([("key", np.uint64), ("row", np.int64), ("page", np.uint64)])


@dataclass(frozen=True)
class _HashLines(Stage[Batch, StoredBytes]):
    label = "Counting lines"

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[StoredBytes]:
        lines = split_lines(batch.texts)
        is_prose = lines.scores > 0
        entries = np.zeros(is_prose.sum(), _ENTRY)
        entries["key"] = lines.hashes()[is_prose]
        entries["row"] = np.repeat(np.arange(len(batch)), np.diff(lines.bounds))[is_prose]
        pages = np.zeros(len(batch), np.uint64)
        np.add.at(pages, entries["row"], entries["key"])
        entries["page"] = pages[entries["row"]]
        return Outcome(store_entries(scratch, entries))


@dataclass(frozen=True)
class _KeepRepeated(GroupReducer[np.ndarray]):
    def reduce(self, groups: Groups, scratch: Scratch) -> np.ndarray:
        keys = []
        for group in np.flatnonzero(np.diff(groups.bounds) >= LEAST_PAGES):
            entries = groups.entries[groups.bounds[group] : groups.bounds[group + 1]]
            if len(np.unique(entries["page"])) >= LEAST_PAGES:
                keys.append(entries["key"][0])
        return np.array(keys, np.uint64)


def find_repeated_lines(corpus: Corpus) -> NDArray[np.uint64]:
    """Their hashes, ascending."""
    groups = RowGroups(corpus.workspace, _ENTRY)
    for scanned in corpus.scan(_HashLines()):
        groups.add(scanned.value, scanned.row_numbers)
    return np.sort(np.concatenate(list(groups.reduce(_KeepRepeated()))))
