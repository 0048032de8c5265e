"""Getting inputs ready for a scan: cut into shards, kept if they can be read only once, and checked at their start."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeVar, cast

import numpy as np
import pyarrow as pa

from hf_dataprep.core.workers import NoProgress, Progress
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import ColumnCount, Problem, Row, find_column
from hf_dataprep.io.formats.blocks import Block, Parsed, TableBlock
from hf_dataprep.io.inputs import EndOfSpan, Input, Span
from hf_dataprep.pipeline.scratch import StoredTable, TemporaryScratch
from hf_dataprep.pipeline.stage import BlockRead, NumberedBatch, Record, Stage

# ---
# Cuts inputs into shards: the units that a worker reads alone, and that a stopped job does not redo.


SHARD_BYTES = 32 << 20
_MOST_INPUTS_IN_A_SHARD = 4096


@dataclass(frozen=True)
class Extent:
    """A whole input, or one span of it."""

    number: int
    input_number: int
    input: Input
    span: Span | None
    offset: int  # roughly how many bytes of the corpus come before it
    # By digest, what parsing showed of each block without a bad row, less its texts. See `Stage.may_skip_texts`.
    outlines: dict[bytes, Parsed[range]] = field(default_factory=dict, compare=False)

    @property
    def size(self) -> int | None:
        return self.input.size if self.span is None else self.span.end - self.span.start

    @property
    def starts_its_input(self) -> bool:
        return self.span is None or self.span.start == 0


@dataclass(frozen=True)
class Shard:
    """One span of a large input, or several small inputs. An input that cannot be cut is one, however large."""

    number: int
    extents: tuple[Extent, ...]

    @property
    def size(self) -> int | None:
        sizes = [extent.size for extent in self.extents]
        return None if None in sizes else sum(filter(None, sizes))


def cut_into_shards(inputs: Sequence[Input]) -> list[Shard]:
    groups: list[list[Extent]] = []
    room = 0  # for more small inputs in the last group
    for extent in _extents(inputs):
        size = extent.size
        if extent.span is not None or size is None:
            groups.append([extent])
            room = 0
        elif size < room and len(groups[-1]) < _MOST_INPUTS_IN_A_SHARD:
            groups[-1].append(extent)
            room -= size
        else:
            groups.append([extent])
            room = SHARD_BYTES - size
    return [Shard(number, tuple(group)) for number, group in enumerate(groups)]


def _extents(inputs: Sequence[Input]) -> list[Extent]:
    extents: list[Extent] = []
    offset = 0
    for number, one in enumerate(inputs):
        spans: list[Span | None] = [*(one.spans(SHARD_BYTES) or ())]
        for span in spans or [None]:
            extents.append(Extent(len(extents), number, one, span, offset))
            offset += extents[-1].size or 0
    return extents


# ---
# Inputs that can be read only once, such as a pipe or a generator.


@dataclass(frozen=True)
class _StoredBlock:
    readable_rows: StoredTable
    num_rows: int
    problems: Mapping[int, Problem]
    lines: Sequence[int] | None
    has_header: bool

    def load(self) -> Block:
        table = self.readable_rows.load()
        if self.problems:  # each unreadable row gets its position back, as a row of nulls
            is_bad = np.isin(np.arange(self.num_rows), list(self.problems))
            indices = pa.array(np.cumsum(~is_bad) - 1, mask=is_bad)
            table = table.take(indices) if table.num_columns else pa.table({"": indices}).select([])
        return TableBlock(table, self.lines, self.problems, self.has_header)


class OneShotInput(Input):
    """Keeps what is read in scratch, to give it again. Without `keeps_rows`, a second reading is an error."""

    def __init__(self, original: Input, keeps_rows: bool) -> None:
        self.label = original.label
        self.name = original.name
        self.size = original.size
        self.folder = original.folder
        self.locations = original.locations
        self.stated_digest = original.stated_digest
        self.can_be_read_again = False  # not before the first reading is over
        self._unread = original.read(None, NoProgress())
        self._peeked: list[Block | EndOfSpan] = []
        self._keeps_rows = keeps_rows
        self._is_started = False
        self._blocks: list[_StoredBlock] = []
        self._end = EndOfSpan()

    def peek(self) -> Iterator[Block | EndOfSpan]:
        """Read from the start, but so that the first real reading still gets everything."""
        yield from self._peeked
        for item in self._unread:
            self._peeked.append(item)
            yield item

    def _read_original(self, progress: Progress) -> Iterator[Block | EndOfSpan]:
        peeked = self._peeked
        self._peeked = []
        for item in chain(peeked, self._unread):
            if isinstance(item, Block):
                progress.update(item.size)
            yield item

    def read(self, span: Span | None, progress: Progress) -> Iterator[Block | EndOfSpan]:
        if self.can_be_read_again:
            return self._read_again(progress)
        if self._is_started:
            raise RuntimeError(f"{self.label} is used up. Open the corpus without read_once, and finish each scan.")
        self._is_started = True
        if self._keeps_rows:
            return self._read_and_keep(progress)
        return self._read_original(progress)

    def _read_and_keep(self, progress: Progress) -> Iterator[Block | EndOfSpan]:
        scratch = TemporaryScratch()
        columns = ColumnCount()
        for item in self._read_original(progress):
            if isinstance(item, EndOfSpan):
                self._end = item
                self.can_be_read_again = True
            else:
                parsed = item.rows()
                columns.add(self.label, parsed.columns, item.has_header)
                readable = [position for position in range(len(parsed.values)) if position not in parsed.problems]
                rows = scratch.store_table(item.take(readable))
                stored = _StoredBlock(rows, len(parsed.values), parsed.problems, parsed.lines, item.has_header)
                self._blocks.append(stored)
            yield item

    def _read_again(self, progress: Progress) -> Iterator[Block | EndOfSpan]:
        for stored in self._blocks:
            block = stored.load()
            progress.update(block.size)
            yield block
        yield self._end


# ---
# Looks at the start of each input: to find a mistyped column name early, or to tell what its rows are.


Value = TypeVar("Value")


class ColumnCheck:
    """Watches the records of a pass, and has the stage check each input's columns as soon as they are known."""

    def __init__(
        self, stage: Stage[NumberedBatch, Value], text_columns: Sequence[str] | None, scanned: Sequence[Shard]
    ) -> None:
        self._check_columns = stage.check_columns
        self._text_columns = text_columns
        extents = (extent for shard in scanned for extent in shard.extents)
        self._unchecked = {extent.input_number: extent.input.label for extent in extents if extent.starts_its_input}
        self._columns: dict[str, None] = {}
        self._bytes_seen = 0

    def see(self, record: Record[Value]) -> None:
        for event in record.events:
            if event.input_number not in self._unchecked:
                continue
            if isinstance(event, BlockRead):
                self._columns.update(dict.fromkeys(event.columns))
                self._bytes_seen += event.size
                has_header = event.has_header and bool(event.columns)
                if not has_header and self._bytes_seen < SHARD_BYTES:
                    continue  # in JSON, a key may appear late
            self._check(self._unchecked.pop(event.input_number))

    def _check(self, label: str) -> None:
        if self._columns:
            self._check_columns(label, list(self._columns), self._text_columns)
        self._columns = {}
        self._bytes_seen = 0


def peek_at_columns(inputs: Sequence[Input], wanted: Collection[str]) -> list[str]:
    """The columns at the start of each input. It stops reading when it has seen all of `wanted`."""
    columns: dict[str, None] = {}
    for one in inputs:
        bytes_seen = 0
        for block in one.read(None, NoProgress()):
            if not isinstance(block, Block):
                break
            parsed = block.rows()
            columns.update(dict.fromkeys(map(str, parsed.columns)))
            if all(find_column(name, columns) for name in wanted):
                return list(columns)
            bytes_seen += block.size
            if (block.has_header and parsed.columns) or bytes_seen >= SHARD_BYTES:
                break
    return list(columns)


def first_row(source: Input) -> Row | None:
    """The first that is readable and holds anything."""
    is_unread = isinstance(source, OneShotInput) and not source.can_be_read_again
    bytes_seen = 0
    for block in cast(OneShotInput, source).peek() if is_unread else source.read(None, NoProgress()):
        if not isinstance(block, Block) or bytes_seen >= SHARD_BYTES:
            break
        for row in block.rows().values:
            if row and any(value is not None for value in row.values()):
                return row
        bytes_seen += block.size
    return None


def check_present(wanted: Collection[str], columns: Collection[str]) -> None:
    """With no columns at all, the inputs are empty or unreadable, and the scan says so."""
    for name in wanted:
        if columns and find_column(name, columns) is None:
            listed = ", ".join(list(columns)[:30])
            raise DataprepError(f"No input has the column {name!r}. They have: {listed}. Check the name.")
