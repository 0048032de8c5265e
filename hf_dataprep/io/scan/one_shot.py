"""Inputs that can be read only once, such as a pipe or a generator."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa

from hf_dataprep.engine.progress import NoProgress, Progress
from hf_dataprep.io.formats.blocks import Block
from hf_dataprep.io.formats.tables import TableBlock
from hf_dataprep.io.rows.columns import ColumnCount
from hf_dataprep.io.rows.problems import Problem
from hf_dataprep.io.scan.scratch import StoredTable, TemporaryScratch
from hf_dataprep.io.sources.inputs import EndOfSpan, Input, Span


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
