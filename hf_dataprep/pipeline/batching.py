"""The workers' side of a scan: cut shards into blocks, make batches of them, and give each batch to the stage."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from typing import Generic, Literal, TypeVar, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.core.workers import Progress
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import ColumnCount, Problem, Row
from hf_dataprep.io.formats import blocks
from hf_dataprep.io.formats.blocks import Block, Parsed, TableBlock, read_texts
from hf_dataprep.io.inputs import EndOfSpan
from hf_dataprep.io.rows import TEXT_ELSEWHERE
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.shards import Extent, KeptBlocks, Shard
from hf_dataprep.pipeline.stage import BadRow, Batch, BlockRead, ExtentRead, NumberedBatch, Record, Segment, Stage

Value = TypeVar("Value")

_NO_ROWS = pa.table({})

Mode = Literal[
    "every row",
    "some rows",  # whole blocks are parsed, but only the wanted rows' problems count
    "readable rows",  # an earlier scan has checked the wanted rows, so no others are parsed
    "count",  # the stage sees nothing, and no problem counts
]


@dataclass(frozen=True)
class _CutBlock:
    extent: Extent
    block: Block
    offset: int
    number_in_extent: int


@dataclass
class Load:
    """What one thread takes at a time: a block, or the blocks of several small inputs."""

    shard: Shard
    items: list[_CutBlock | ExtentRead] = field(default_factory=list)
    size: int = 0


def cut_loads(shard: Shard, progress: Progress) -> Iterator[Load]:
    """At least one, and the same ones each time."""
    load = Load(shard)
    try:
        for item in _read_shard(shard, progress):
            is_block = isinstance(item, _CutBlock)
            follows_own_input = bool(load.items) and isinstance(load.items[-1], _CutBlock)
            if is_block and (follows_own_input or load.size >= blocks.BLOCK_BYTES):
                yield load
                load = Load(shard)
            load.items.append(item)
            if isinstance(item, _CutBlock):
                load.size += item.block.size
    except Exception:
        yield load  # a bad row that came before the failure is reported first
        raise
    yield load


def _read_shard(shard: Shard, progress: Progress) -> Iterator[_CutBlock | ExtentRead]:
    for extent in shard.extents:
        number = 0
        offset = extent.offset
        for item in extent.read(progress):
            if isinstance(item, EndOfSpan):
                yield ExtentRead(extent.number, extent.input_number, item.digest, item.lines)
                continue
            yield _CutBlock(extent, item, offset, number)
            offset += item.size
            number += 1


@dataclass(frozen=True)
class _Opened:
    """A block that has been parsed as far as the stage needs."""

    segment: Segment
    event: BlockRead
    lines: Sequence[int] | None = None
    row_numbers: NDArray[np.int64] | None = None

    def note_bad_row(self, position: int, problem: Problem) -> None:
        line = 0 if self.lines is None else int(self.lines[position])
        self.event.bad_rows.append(BadRow(position, line, problem))


@dataclass(frozen=True)
class Processor(Generic[Value]):
    """Runs a stage on loads."""

    stage: Stage[NumberedBatch, Value]
    text_columns: Sequence[str] | None
    mode: Mode = "every row"
    wanted_rows: NDArray[np.int64] | None = None  # ascending
    block_bounds: Mapping[int, Sequence[int]] = field(default_factory=dict)  # for each extent, its blocks' first rows

    def process(self, load: Load, scratch: Scratch) -> Record[Value]:
        record: Record[Value] = Record([], [])
        opened = []
        columns = ColumnCount()  # the ledger counts them too, but only after the stage has built its tables
        for item in load.items:
            if isinstance(item, ExtentRead):
                record.events.append(item)
                continue
            one = self._open(item)
            columns.add(item.extent.input.label, one.event.columns, one.event.has_header)
            if isinstance(item.extent.kept, KeptBlocks) and self.mode != "readable rows":
                item.extent.kept.keep(item.number_in_extent, item.block)
            record.events.append(one.event)
            if len(one.segment):
                opened.append(one)
        if opened:
            self._run_stage(opened, scratch, record)
        return record

    def _run_stage(self, opened: list[_Opened], scratch: Scratch, record: Record[Value]) -> None:
        segments = [one.segment for one in opened]
        numbers = [one.row_numbers for one in opened if one.row_numbers is not None]
        batch = NumberedBatch(segments, np.concatenate(numbers)) if numbers else Batch(segments)
        outcome = self.stage.process(cast(NumberedBatch, batch), scratch)
        record.values.append(outcome.value)
        record.other_files.extend(outcome.other_files)
        if not outcome.rejected:
            return
        if self.mode == "readable rows":
            raise RuntimeError("A stage cannot reject rows in `fetch`, which accounts for none. Use `scan_rows`.")
        rows = [(one, position) for one in opened for position in one.segment.positions.tolist()]
        for index, problem in outcome.rejected.items():
            block, position = rows[index]
            block.note_bad_row(position, problem)
        for one in opened:
            one.event.bad_rows.sort(key=lambda bad_row: bad_row.position)

    def _open(self, cut: _CutBlock) -> _Opened:
        if self.wanted_rows is None:
            return self._parse(cut)
        bounds = self.block_bounds[cut.extent.number][cut.number_in_extent : cut.number_in_extent + 2]
        if len(bounds) < 2:
            raise DataprepError(f"{cut.extent.input.label} changed while it was being read. Run again.")
        first_row, end_row = bounds
        start, stop = np.searchsorted(self.wanted_rows, bounds)
        positions = self.wanted_rows[start:stop] - first_row
        if self.mode == "some rows":
            return self._parse(cut, positions, first_row)
        return self._take(cut, positions, first_row, end_row - first_row)

    def _parse(self, cut: _CutBlock, wanted: NDArray[np.int64] | None = None, first_row: int = 0) -> _Opened:
        texts: Parsed[pa.Array] | None = None
        rows: Parsed[Sequence[Row | None]] | None = None
        parsed: Parsed[Sized]
        digest = cut.block.digest if self.stage.may_skip_texts else None
        if digest in cut.extent.outlines:
            parsed = cut.extent.outlines[digest]
        elif self.stage.reads == "texts":
            parsed = texts = read_texts(cut.block, self.text_columns)
            if digest and not texts.problems:
                cut.extent.outlines[digest] = replace(texts, values=range(len(texts.values)), lines=None)
        else:
            parsed = rows = cut.block.rows()

        columns = [str(column) for column in parsed.columns]
        problems = parsed.problems
        if problems and not self.stage.expects_text(columns, self.text_columns):
            problems = {position: one for position, one in problems.items() if one.reason != TEXT_ELSEWHERE}

        num_rows = len(parsed.values)
        if self.mode == "count":
            positions = np.zeros(0, np.int64)
        else:
            positions = np.arange(num_rows) if wanted is None else wanted[wanted < num_rows]
        bad_positions = []
        if problems:
            is_bad = np.isin(positions, list(problems))
            bad_positions = positions[is_bad].tolist()
            positions = positions[~is_bad]

        segment = replace(self._segment(cut, columns, positions), _parsed_texts=texts, _parsed_rows=rows)
        row_numbers = None if wanted is None else first_row + positions
        opened = _Opened(segment, _event(cut, num_rows, columns, positions), parsed.lines, row_numbers)
        if parsed.notes and self.stage.expects_text(columns, self.text_columns):
            noted = (parsed.notes.get(position) for position in positions.tolist())
            opened.event.notes.update(Counter(filter(None, noted)))
        if flags := cut.block.flags():
            opened.event.notes.update(Counter(filter(None, map(flags.get, positions.tolist()))))
        for position in bad_positions:
            opened.note_bad_row(position, problems[position])
        return opened

    def _take(self, cut: _CutBlock, positions: NDArray[np.int64], first_row: int, num_rows: int) -> _Opened:
        try:
            table = cut.block.take(positions.tolist()) if len(positions) else _NO_ROWS
        except IndexError:
            raise DataprepError(f"{cut.extent.input.label} changed while it was being read. Run again.") from None
        segment = self._segment(cut, table.column_names, positions)
        segment = replace(segment, positions=np.arange(len(positions)), _block=TableBlock(table))
        return _Opened(segment, _event(cut, num_rows, [], positions), row_numbers=first_row + positions)

    def _segment(self, cut: _CutBlock, columns: list[str], positions: NDArray[np.int64]) -> Segment:
        source = cut.extent.input
        first_row = cut.block.first_row
        return Segment(
            input_number=cut.extent.input_number,
            input_name=source.name,
            folder=source.folder,
            offset=cut.offset,
            columns=columns,
            positions=positions,
            _block=cut.block,
            _text_columns=self.text_columns,
            input=source,
            rows_in_input=None if first_row is None else first_row + positions,
        )


def _event(cut: _CutBlock, num_rows: int, columns: list[str], positions: NDArray[np.int64]) -> BlockRead:
    return BlockRead(
        extent_number=cut.extent.number,
        input_number=cut.extent.input_number,
        size=cut.block.size,
        num_rows=num_rows,
        columns=columns,
        has_header=cut.block.has_header,
        bad_rows=[],
        notes={},
        positions=None if len(positions) == num_rows else positions,
    )
