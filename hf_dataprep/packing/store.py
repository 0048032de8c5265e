"""Sequences wait in scratch while they are packed, so that only a few numbers for each stay in memory.

A worker calls `set_aside` on each batch. The driver joins the results into one `SequenceStore`.
"""

import copy
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from hf_dataprep.chat.messages import EncodedSequence, SignedIds, StoredPicture, input_ids_of
from hf_dataprep.io.arrow import rows_to_table, table_to_rows
from hf_dataprep.pipeline.scratch import Scratch, StoredTable, TemporaryScratch

Numbers = NDArray[np.int64]

_ID_BYTES = 4


class NumberedSequence(NamedTuple):
    row: int  # the row that it came from
    sequence: EncodedSequence


class Stretches(NamedTuple):
    """Sequences, or parts of them. Each array has an entry for every stretch."""

    numbers: Numbers  # of the sequences, in the store
    starts: Numbers  # in tokens
    lengths: Numbers

    def take(self, positions: Numbers) -> "Stretches":
        return Stretches(self.numbers[positions], self.starts[positions], self.lengths[positions])

    @classmethod
    def joined(cls, parts: Sequence["Stretches"]) -> "Stretches":
        return cls(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


@dataclass(frozen=True)
class SetAside:
    """All that packing needs to know of some sequences whose ids are in scratch. Arrays have an entry for each."""

    scratch: Scratch
    rows: Numbers
    starts: Numbers  # in scratch, in bytes
    lengths: Numbers
    learned: Numbers  # how many of its tokens are. The first never is
    is_document: Numbers
    digests: Numbers  # of its ids, learned or not
    tiles: Numbers
    groups: Numbers  # as positions in `group_values`
    stored_group_values: StoredTable | None  # as Arrow, which keeps dates and the like; None if there are no groups
    pictures: dict[int, tuple[StoredPicture, ...]]  # by position, for those that have any
    cuts: dict[int, tuple[int, ...]]  # likewise
    notes: dict[str, int]

    def group_values(self) -> list[Hashable]:
        if self.stored_group_values is None:
            return [None] if len(self.rows) else []
        return [row["group"] for row in table_to_rows(self.stored_group_values.load())]


def group_table(values: Iterable[Hashable]) -> pa.Table:
    """Its one column has the type that these values would have in any other dataset that we write."""
    return rows_to_table([{"group": value} for value in values])


def set_aside(numbered: Sequence[NumberedSequence], scratch: Scratch) -> SetAside:
    """Write the ids to scratch, end to end. Every sequence must have a token."""
    sequences = [sequence for _, sequence in numbered]
    ids = np.concatenate([np.zeros(0, np.int32), *(sequence.signed_ids for sequence in sequences)])
    lengths = np.array([len(sequence.signed_ids) for sequence in sequences], np.int64)
    offsets = np.cumsum(lengths) - lengths
    first_byte = scratch.append(ids.view(np.uint8).data)

    group_numbers: dict[Hashable, int] = {}
    groups = _number_groups((sequence.group for sequence in sequences), group_numbers)
    has_groups = any(group is not None for group in group_numbers)

    return SetAside(
        scratch=scratch,
        rows=np.array([row for row, _ in numbered], np.int64),
        starts=first_byte + _ID_BYTES * offsets,
        lengths=lengths,
        learned=np.add.reduceat(ids >= 0, offsets, dtype=np.int64) - (ids[offsets] >= 0),
        is_document=np.array([sequence.is_document for sequence in sequences], np.int64),
        digests=_digests(input_ids_of(ids), offsets, lengths),
        tiles=np.array([sequence.tiles for sequence in sequences], np.int64),
        groups=groups,
        stored_group_values=scratch.store_table(group_table(group_numbers)) if has_groups else None,
        pictures={position: sequence.pictures for position, sequence in enumerate(sequences) if sequence.pictures},
        cuts={position: sequence.cuts for position, sequence in enumerate(sequences) if sequence.cuts},
        notes=dict(Counter(note for sequence in sequences for note in sequence.notes)),
    )


def _digests(ids: NDArray[np.int32], offsets: Numbers, lengths: Numbers) -> Numbers:
    bounds = zip(offsets.tolist(), (offsets + lengths).tolist(), strict=True)
    return np.array([xxhash.xxh3_64_intdigest(ids[start:end].data) >> 1 for start, end in bounds], np.int64)


def _number_groups(groups: Iterable[Hashable], numbers: dict[Hashable, int]) -> Numbers:
    """Each group's number. One that is new to `numbers` is added to it, with the next."""
    return np.array([numbers.setdefault(group, len(numbers)) for group in groups], np.int64)


@dataclass(frozen=True)
class StoredIds:
    """Where the ids of some sequences are. It is small, and any worker can read through it."""

    scratches: Sequence[Scratch]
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

    def __init__(self, batches: Iterable[SetAside]) -> None:
        self.pictures: dict[int, tuple[StoredPicture, ...]] = {}  # by number, for those that have any
        self.cuts: dict[int, tuple[int, ...]] = {}  # likewise: where the later windows of a split chat start
        self.notes: Counter[str] = Counter()

        columns: defaultdict[str, list[Numbers]] = defaultdict(list)
        group_numbers: dict[Hashable, int] = {}
        scratches: list[Scratch] = []
        num_sequences = 0
        for batch in batches:
            if not scratches or scratches[-1] is not batch.scratch:
                scratches.append(batch.scratch)
            columns["scratch_numbers"].append(np.full(len(batch.rows), len(scratches) - 1, np.int64))
            columns["groups"].append(_number_groups(batch.group_values(), group_numbers)[batch.groups])
            columns["rows"].append(batch.rows)
            columns["starts"].append(batch.starts)
            columns["lengths"].append(batch.lengths)
            columns["learned"].append(batch.learned)
            columns["is_document"].append(batch.is_document)
            columns["digests"].append(batch.digests)
            columns["tiles"].append(batch.tiles)
            for position, pictures in batch.pictures.items():
                self.pictures[num_sequences + position] = pictures
            self.cuts |= {num_sequences + position: cuts for position, cuts in batch.cuts.items()}
            self.notes.update(batch.notes)
            num_sequences += len(batch.rows)

        def joined(name: str) -> Numbers:
            # Each column's parts are let go as it is joined, so only one is ever held twice.
            return np.concatenate([np.zeros(0, np.int64), *columns.pop(name, [])])

        self.rows = joined("rows")
        self.lengths = joined("lengths")
        self.learned = joined("learned")
        self.is_document = joined("is_document").astype(bool)
        self.digests = joined("digests")
        self.tiles = joined("tiles")
        self.groups = joined("groups")  # as positions in `group_values`
        self.group_values = list(group_numbers)
        self.ids = StoredIds(scratches, joined("scratch_numbers"), joined("starts"), self.lengths)

    @classmethod
    def of(cls, numbered: Sequence[NumberedSequence]) -> "SequenceStore":
        """A store for sequences that are in this process."""
        return cls([set_aside(numbered, TemporaryScratch())])

    def __len__(self) -> int:
        return len(self.rows)

    def whole(self, numbers: Numbers | None = None) -> Stretches:
        """These sequences, or else all, each from its start to its end."""
        if numbers is None:
            numbers = np.arange(len(self))
        return Stretches(numbers, np.zeros(len(numbers), np.int64), self.lengths[numbers])

    def by_window(self, stretches: Stretches) -> Stretches:
        """The same, but that a stretch which is the whole of a split chat becomes one for each of its windows."""
        if not self.cuts:
            return stretches
        is_split = np.isin(stretches.numbers, list(self.cuts)) & (stretches.lengths == self.lengths[stretches.numbers])
        counts = np.ones(len(is_split), np.int64)
        counts[is_split] += np.array(
            [len(self.cuts[number]) for number in stretches.numbers[is_split].tolist()], np.int64
        )
        windows = stretches.take(np.repeat(np.arange(len(counts)), counts))
        for first in (np.cumsum(counts) - counts)[is_split].tolist():
            bounds = np.array([0, *self.cuts[int(windows.numbers[first])], windows.lengths[first]])
            windows.starts[first : first + len(bounds) - 1] = bounds[:-1]
            windows.lengths[first : first + len(bounds) - 1] = np.diff(bounds)
        return windows

    def pieces(self, stretches: Stretches) -> "SequenceStore":
        """A store whose sequences are these stretches. Sequences with pictures must stay whole."""
        numbers, starts, lengths = stretches
        pieces = copy.copy(self)
        pieces.rows = self.rows[numbers]
        pieces.lengths = lengths
        pieces.cuts = {}
        pieces.is_document = self.is_document[numbers]
        pieces.digests = self.digests[numbers]
        pieces.tiles = self.tiles[numbers]
        pieces.groups = self.groups[numbers]
        whole = self.ids.take(numbers)
        pieces.ids = StoredIds(whole.scratches, whole.scratch_numbers, whole.starts + _ID_BYTES * starts, lengths)
        with_pictures = np.flatnonzero(np.isin(numbers, list(self.pictures))).tolist()
        pieces.pictures = {piece: self.pictures[int(numbers[piece])] for piece in with_pictures}

        # Of a document every token but a piece's first is learned. Of other sequences that were cut, the ids must tell.
        is_whole = lengths == whole.lengths
        pieces.learned = np.where(is_whole, self.learned[numbers], lengths - 1)
        for piece in np.flatnonzero(~is_whole & (self.learned[numbers] < whole.lengths - 1)):
            pieces.learned[piece] = np.count_nonzero(pieces.ids.take(np.array([piece])).read()[1:] >= 0)
        return pieces

    def load(self, number: int) -> NumberedSequence:
        ids = self.ids.take(np.array([number])).read()
        group = self.group_values[self.groups[number]]
        sequence = EncodedSequence(ids, self.pictures.get(number, ()), int(self.tiles[number]), group)
        return NumberedSequence(int(self.rows[number]), sequence)

    def from_rows(self, rows: Numbers) -> Numbers:
        """The numbers of the sequences that came from `rows`, in that order. A row that gave none is passed over."""
        return np.searchsorted(self.rows, rows[np.isin(rows, self.rows)])

    def pictures_of(self, numbers: Numbers) -> list[StoredPicture]:
        if not self.pictures:
            return []
        return [picture for number in numbers.tolist() for picture in self.pictures.get(number, ())]
