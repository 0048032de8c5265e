"""Sequences wait in scratch while they are packed, so that only a few numbers for each stay in memory.

A worker calls `set_aside` on each batch. The driver joins the results into one `SequenceStore`.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.io.stashes import Stash
from hf_dataprep.packing.sequences import EncodedSequence, SignedIds, StoredPicture

Numbers = NDArray[np.int64]

_ID_BYTES = 4


class NumberedSequence(NamedTuple):
    row: int  # the row that it came from
    sequence: EncodedSequence


@dataclass(frozen=True)
class SetAside:
    """All that packing needs to know of some sequences whose ids are in scratch. Arrays have an entry for each."""

    rows: Numbers
    starts: Numbers  # in scratch, in bytes
    lengths: Numbers
    learned: Numbers  # how many of its tokens are
    tiles: Numbers
    groups: list[Hashable]
    pictures: dict[int, Any]  # by position, for those that have any
    notes: dict[str, int]


def set_aside(numbered: Sequence[NumberedSequence], scratch: Any) -> SetAside:
    """Write the ids to scratch, end to end. Every sequence must have a token."""
    sequences = [sequence for _, sequence in numbered]
    ids = np.concatenate([np.zeros(0, np.int32), *(sequence.signed_ids for sequence in sequences)])
    lengths = np.array([len(sequence.signed_ids) for sequence in sequences], np.int64)
    offsets = np.cumsum(lengths) - lengths
    first_byte = scratch.append(ids.view(np.uint8).data)
    return SetAside(
        rows=np.array([row for row, _ in numbered], np.int64),
        starts=first_byte + _ID_BYTES * offsets,
        lengths=lengths,
        learned=np.add.reduceat(ids >= 0, offsets, dtype=np.int64),
        tiles=np.array([sequence.tiles for sequence in sequences], np.int64),
        groups=[sequence.group for sequence in sequences],
        pictures={position: sequence.pictures for position, sequence in enumerate(sequences) if sequence.pictures},
        notes=dict(Counter(note for sequence in sequences for note in sequence.notes)),
    )


class StoredBatch(NamedTuple):
    sequences: SetAside
    scratch: Any
    first_row: int  # its sequences' rows count from here


@dataclass(frozen=True)
class StoredIds:
    """Where the ids of some sequences are. It is small, and any worker can read through it."""

    scratches: Sequence[Any]
    scratch_numbers: Numbers
    starts: Numbers
    lengths: Numbers

    def take(self, numbers: Numbers) -> "StoredIds":
        return StoredIds(self.scratches, self.scratch_numbers[numbers], self.starts[numbers], self.lengths[numbers])

    def read(self) -> SignedIds:
        """The ids of all the sequences, end to end. Each scratch is asked once, for all that it holds."""
        buffers = np.empty(len(self.starts), object)
        for scratch_number in np.unique(self.scratch_numbers).tolist():
            held = np.flatnonzero(self.scratch_numbers == scratch_number)
            sizes = _ID_BYTES * self.lengths[held]
            buffers[held] = self.scratches[scratch_number].read(self.starts[held].tolist(), sizes.tolist())
        return np.frombuffer(b"".join(buffers), np.int32)


class SequenceStore:
    """Sequences are numbered from 0 in the order of their batches. Each array has an entry for every sequence."""

    def __init__(self, batches: Iterable[StoredBatch]) -> None:
        self.pictures: dict[int, tuple[StoredPicture, ...]] = {}  # by number, for those that have any
        self.notes: Counter[str] = Counter()

        # Each batch is reduced to arrays as it comes, since its lists of Python objects take far more memory.
        columns: defaultdict[str, list[Numbers]] = defaultdict(list)
        group_numbers: dict[Hashable, int] = {}
        scratches: list[Any] = []
        num_sequences = 0
        for sequences, scratch, first_row in batches:
            if not scratches or scratches[-1] != scratch:
                scratches.append(scratch)
            groups = [group_numbers.setdefault(group, len(group_numbers)) for group in sequences.groups]
            columns["groups"].append(np.array(groups, np.int64))
            columns["scratch_numbers"].append(np.full(len(groups), len(scratches) - 1, np.int64))
            columns["rows"].append(first_row + sequences.rows)
            columns["starts"].append(sequences.starts)
            columns["lengths"].append(sequences.lengths)
            columns["learned"].append(sequences.learned)
            columns["tiles"].append(sequences.tiles)
            for position, pictures in sequences.pictures.items():
                self.pictures[num_sequences + position] = pictures
            self.notes.update(sequences.notes)
            num_sequences += len(groups)

        def joined(name: str) -> Numbers:
            return np.concatenate([np.zeros(0, np.int64), *columns.pop(name, [])])

        self.rows = joined("rows")
        self.lengths = joined("lengths")
        self.learned = joined("learned")
        self.tiles = joined("tiles")
        self.groups = joined("groups")  # as positions in `group_values`
        self.group_values = list(group_numbers)
        self.ids = StoredIds(scratches, joined("scratch_numbers"), joined("starts"), self.lengths)

    @classmethod
    def of(cls, numbered: Sequence[NumberedSequence]) -> "SequenceStore":
        """A store for sequences that are in this process."""
        scratch = Stash()
        return cls([StoredBatch(set_aside(numbered, scratch), scratch, first_row=0)])

    def __len__(self) -> int:
        return len(self.rows)

    def from_rows(self, rows: Numbers) -> Numbers:
        """The numbers of the sequences that came from `rows`, in that order. A row that gave none is passed over."""
        return np.searchsorted(self.rows, rows[np.isin(rows, self.rows)])

    def pictures_of(self, numbers: Numbers) -> list[StoredPicture]:
        if not self.pictures:
            return []
        return [picture for number in numbers.tolist() for picture in self.pictures.get(number, ())]
