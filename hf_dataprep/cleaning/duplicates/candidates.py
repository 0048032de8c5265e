"""From buckets, the rows that share a band, to the pairs that are worth comparing.

A row is paired with a bounded number of each bucket's earlier rows, so a bucket of a million costs linear time.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.io.scan.grouping import GroupReducer, Groups, store_entries
from hf_dataprep.io.scan.scratch import Scratch, StoredBytes
from hf_dataprep.io.scan.stage import Task

PAIR_ENTRY = np.dtype([("key", np.uint64), ("row", np.int64), ("earlier", np.int64)])

_ROWS_PER_KEY = 1024  # neighbours are checked together, since their shingles can be read together
_ROWS_AT_ONCE = 1 << 15


@dataclass(frozen=True)
class Buckets:
    """The rows of each bucket, ascending, and then those of the next."""

    rows: StoredBytes
    sizes: StoredBytes


@dataclass(frozen=True)
class KeepSharedBuckets(GroupReducer[Buckets]):
    def reduce(self, groups: Groups, scratch: Scratch) -> Buckets:
        sizes = np.diff(groups.bounds)
        rows = groups.entries["row"][np.repeat(sizes > 1, sizes)]
        return Buckets(scratch.store_bytes(rows.tobytes()), scratch.store_bytes(sizes[sizes > 1].tobytes()))


@dataclass(frozen=True)
class Reach:
    """Which of a bucket's earlier rows a row is paired with."""

    all_up_to: int  # if there are no more than this, all of them. Otherwise:
    first: int
    last: int


# Most duplicates match the first row of a bucket. Only those that do not are worth a wider search.
REACHES = (Reach(all_up_to=1, first=1, last=0), Reach(all_up_to=32, first=2, last=2))


@dataclass(frozen=True)
class ProposePairs(Task[Buckets, list[StoredBytes]]):
    label = "Pairing"
    reach: Reach
    is_unmatched: NDArray[np.uint8]  # a bit for each row: whether it still looks for a match
    num_matchable: int  # only this many rows, the first, can be a match
    num_paired: int  # so many of each bucket's first rows were paired with the rest in an earlier round

    def run(self, item: Buckets, scratch: Scratch) -> list[StoredBytes]:
        rows = np.frombuffer(item.rows.load(), np.int64)
        sizes = np.frombuffer(item.sizes.load(), np.int64)
        bucket_starts = np.repeat(np.cumsum(sizes) - sizes, sizes)
        matchable_before = np.append(0, np.cumsum(rows < self.num_matchable))
        num_earlier = matchable_before[:-1] - matchable_before[bucket_starts]

        is_unmatched = (self.is_unmatched[rows >> 3] >> (7 - (rows & 7))) & 1 == 1
        seekers = np.flatnonzero(is_unmatched & (num_earlier > self.num_paired))
        stored = []
        for start in range(0, len(seekers), _ROWS_AT_ONCE):
            some = seekers[start : start + _ROWS_AT_ONCE]
            owners, places = self._partners(num_earlier[some])
            pairs = np.empty(len(owners), PAIR_ENTRY)
            pairs["row"] = rows[some][owners]
            pairs["earlier"] = rows[bucket_starts[some][owners] + places]
            pairs["key"] = pairs["row"] // _ROWS_PER_KEY
            stored.append(store_entries(scratch, pairs))
        return stored

    def _partners(self, num_earlier: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each pair, its row's index in `num_earlier`, and its partner's place in the bucket."""
        reach = self.reach
        num_reached = np.where(num_earlier <= reach.all_up_to, num_earlier, reach.first + reach.last)
        counts = num_reached - self.num_paired
        owners = np.repeat(np.arange(len(counts)), counts)
        places = self.num_paired + np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
        num_passed_over = (num_earlier - num_reached)[owners]
        return owners, np.where(places < reach.first, places, places + num_passed_over)
