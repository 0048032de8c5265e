"""Brings together the rows that share a key, wherever they are in a corpus. The keys never pass through the driver.

1. A stage makes an entry for each key of each row, and stores the entries with `store_entries`.
2. Workers gather those into runs, and order each run by partition. A key's partition is a hash of it.
3. A worker reads one partition out of every run, sorts it by key, and hands the groups to a `GroupReducer`.

Entries are a NumPy structured array. It has the fields "key" (uint64) and "row" (int64), and any others:

    ENTRY = np.dtype([("key", np.uint64), ("row", np.int64), ("length", np.int32)])
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Generic, TypeVar, get_type_hints

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.core.kernels import kernel
from hf_dataprep.core.workers import in_groups_of
from hf_dataprep.pipeline.checkpoints import Workspace
from hf_dataprep.pipeline.scratch import Scratch, StoredBytes
from hf_dataprep.pipeline.stage import Task, Work

Value = TypeVar("Value")
Entries = NDArray[np.void]

PARTITION_BYTES = 32 << 20  # at most, and also of a run. A worker holds about four times this
_LEAST_PARTITION_BYTES = 512 << 10
_NUM_PARTITIONS = 32  # between those sizes. Each is read out of every run, so the reads grow as the square of this
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)  # spreads keys that are not hashes already


def store_entries(scratch: Scratch, entries: Entries) -> StoredBytes:
    """For a stage. "row" is an index in its batch here, and `RowGroups` turns that into a row number."""
    return scratch.store_bytes(np.ascontiguousarray(entries).reshape(-1).view(np.uint8).data)


def partition_bytes(total_bytes: int) -> int:
    """How much of some work makes one task, so that many workers can share it. Their number makes no difference."""
    return min(max(total_bytes // _NUM_PARTITIONS + 1, _LEAST_PARTITION_BYTES), PARTITION_BYTES)


def order_by_key(keys: NDArray[np.uint64]) -> NDArray[np.int64]:
    """An order that brings equal keys together, and keeps them as they came. Different keys come in no useful order."""
    scrambled = keys * _SCRAMBLE
    index_bits = np.uint64(len(keys).bit_length())
    order = _stable_order(scrambled >> index_bits)
    # That left out the keys' lowest bits. A merge sort mends the few places where they matter, in linear time.
    nearly_sorted = scrambled[order]
    if (nearly_sorted[1:] < nearly_sorted[:-1]).any():
        return order[np.argsort(nearly_sorted, kind="stable")]
    return order


def _stable_order(values: NDArray[np.uint64]) -> NDArray[np.int64]:
    """A stable `argsort` of values that leave room for an index in 64 bits. Sorting both as one is much faster."""
    index_bits = len(values).bit_length()
    packed = values << np.uint64(index_bits)
    packed |= np.arange(len(values), dtype=np.uint64)
    packed.sort()
    packed &= np.uint64((1 << index_bits) - 1)
    return packed.view(np.int64)


def bounds_of_groups(keys: NDArray[np.uint64]) -> NDArray[np.int64]:
    """Where each run of equal keys starts, and where the last one ends."""
    is_bound = np.ones(len(keys) + 1, bool)
    is_bound[1:-1] = keys[1:] != keys[:-1]
    return np.flatnonzero(is_bound)


@kernel
def connected(count: int, first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each number below `count`, the lowest that these pairs connect it with."""
    parents = np.arange(count)
    for pair in range(len(first)):
        one = _root(parents, first[pair])
        other = _root(parents, second[pair])
        parents[max(one, other)] = min(one, other)
    for number in range(count):
        parents[number] = parents[parents[number]]
    return parents


@kernel
def _root(parents: NDArray[np.int64], number: int) -> int:
    while parents[number] != number:
        parents[number] = parents[parents[number]]
        number = parents[number]
    return number


@dataclass(frozen=True)
class Groups:
    """Whole groups. Group i is `entries[bounds[i]:bounds[i + 1]]`, in order of row number."""

    entries: Entries
    bounds: NDArray[np.int64]


@dataclass(frozen=True)
class GroupReducer(Work, Generic[Value]):
    """Turns some whole groups into a value. What the job concludes must not depend on which groups come together."""

    @abstractmethod
    def reduce(self, groups: Groups, scratch: Scratch) -> Value: ...


@dataclass(frozen=True)
class _BatchEntries:
    stored: StoredBytes
    first_row: int
    row_numbers: NDArray[np.int64] | None  # None where they simply count up from `first_row`

    def load(self, entry_type: np.dtype[np.void]) -> Entries:
        entries = np.frombuffer(self.stored.load(), entry_type)
        if self.row_numbers is None and not self.first_row:
            return entries
        entries = entries.view(np.uint8).copy().view(entry_type)
        if self.row_numbers is None:
            entries["row"] += self.first_row
        else:
            entries["row"] = self.row_numbers[entries["row"]]
        return entries


@dataclass(frozen=True)
class _Run:
    scratch: Scratch
    bounds: np.ndarray  # where each partition's bytes start, and where the last one's end

    def partition(self, number: int) -> bytes:
        start, end = self.bounds[number : number + 2].tolist()
        return self.scratch.read([start], [end - start])[0] if start < end else b""


@dataclass(frozen=True)
class _MakeRun(Task[Sequence[_BatchEntries], _Run]):
    label = "Sorting keys"
    entry_type: np.dtype[np.void]
    num_partitions: int

    def run(self, item: Sequence[_BatchEntries], scratch: Scratch) -> _Run:
        # NumPy would join structured arrays field by field, which is slow.
        entries = np.concatenate([batch.load(self.entry_type).view(np.uint8) for batch in item]).view(self.entry_type)
        partitions = ((entries["key"] * _SCRAMBLE) >> np.uint64(32)) % np.uint64(self.num_partitions)
        partitions = partitions.astype(np.min_scalar_type(self.num_partitions))  # small integers get a radix sort
        start = scratch.append(entries.take(np.argsort(partitions, kind="stable")).view(np.uint8).data)
        sizes = np.bincount(partitions, minlength=self.num_partitions) * self.entry_type.itemsize
        return _Run(scratch, start + np.append(0, np.cumsum(sizes)))


@dataclass(frozen=True)
class _ReducePartition(Task[int, Value]):
    label = "Grouping"
    entry_type: np.dtype[np.void]
    runs: Sequence[_Run]
    reducer: GroupReducer[Value]

    def prepare(self) -> None:
        self.reducer.prepare()

    def run(self, item: int, scratch: Scratch) -> Value:
        entries = np.frombuffer(b"".join(run.partition(item) for run in self.runs), self.entry_type)
        rows = entries["row"]
        if (rows[1:] < rows[:-1]).any():
            fits = int(rows.max()).bit_length() + len(rows).bit_length() <= 64
            entries = entries.take(_stable_order(rows.astype(np.uint64)) if fits else np.argsort(rows, kind="stable"))
        entries = entries.take(order_by_key(entries["key"]))
        return self.reducer.reduce(Groups(entries, bounds_of_groups(entries["key"])), scratch)

    @property
    def value_type(self) -> type[Value]:
        value_type: type[Value] = get_type_hints(self.reducer.reduce)["return"]
        return value_type


class RowGroups:
    """The driver's side. It holds only references, a few for each batch.

    groups = RowGroups(corpus.workspace, ENTRY)
    for scanned in corpus.scan(HashTexts()):
        groups.add(scanned.value, scanned.row_numbers)
    copies = np.concatenate(list(groups.reduce(AllButTheFirst())))
    """

    def __init__(self, workspace: Workspace, entry_type: np.dtype[np.void]) -> None:
        self._workspace = workspace
        self._entry_type = entry_type
        self._batches: list[_BatchEntries] = []

    @classmethod
    def of(
        cls, workspace: Workspace, entry_type: np.dtype[np.void], stored: Iterable[list[StoredBytes]]
    ) -> "RowGroups":
        """Of the entries that a task stored, with their row numbers."""
        groups = cls(workspace, entry_type)
        for entries in chain.from_iterable(stored):
            groups.add(entries)
        return groups

    def add(self, entries: StoredBytes, row_numbers: NDArray[np.int64] | None = None) -> None:
        """`row_numbers` ascend, and are those of the entries' batch. Without them, "row" is a row number already."""
        if entries.size % self._entry_type.itemsize:
            raise TypeError(f"These entries are not of the type {self._entry_type}.")
        if not entries.size:
            return
        if row_numbers is None:
            self._batches.append(_BatchEntries(entries, 0, None))
            return
        first_row = int(row_numbers[0])
        has_gaps = row_numbers[-1] - first_row + 1 != len(row_numbers)
        self._batches.append(_BatchEntries(entries, first_row, row_numbers if has_gaps else None))

    @property
    def is_empty(self) -> bool:
        return not self._batches

    def reduce(self, reducer: GroupReducer[Value]) -> Iterator[Value]:
        """A value for each partition, of which there is at least one. Every entry of a key is in the same one."""
        total_bytes = sum(batch.stored.size for batch in self._batches)
        size = partition_bytes(total_bytes)
        num_partitions = total_bytes // size + 1
        batches_by_run = list(in_groups_of(self._batches, size, lambda batch: batch.stored.size))
        runs = list(self._workspace.run(_MakeRun(self._entry_type, num_partitions), batches_by_run))
        return self._workspace.run(_ReducePartition(self._entry_type, runs, reducer), range(num_partitions))
