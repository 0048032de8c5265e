"""One pass of a stage over shards, and the ledger that accounts for its every row.

A pass is streamed to the driver, or goes through checkpoints, from which a stopped run goes on.
"""

import math
from array import array
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, TypedDict, TypeVar

from hf_dataprep.core.options import OnErrorChoice
from hf_dataprep.core.wording import counted
from hf_dataprep.core.workers import NoProgress, Progress, map_ordered, take_turns
from hf_dataprep.errors import DataprepError, shorten
from hf_dataprep.io.arrow import ColumnCount, Problem
from hf_dataprep.io.inputs import Input
from hf_dataprep.io.location import Location
from hf_dataprep.io.rows import NO_TEXT, PARTLY_UNREAD, TEXT_ELSEWHERE
from hf_dataprep.pipeline.batching import Load, Processor, cut_loads
from hf_dataprep.pipeline.checkpoints import CheckpointWriter, Workspace, checkpoint_at, read_values
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.shards import ColumnCheck, Shard
from hf_dataprep.pipeline.stage import BadRow, BlockRead, CombiningStage, ExtentRead, Record

Value = TypeVar("Value")

_MAX_LISTED_ROWS = 1000  # for each reason, so that a common one cannot crowd out a rare one
_WORKERS_FOR_EACH_READER = 2


class SkippedRow(TypedDict):
    index: int
    input: str
    place: str  # "line 7", or "row 7" where the format has no lines
    reason: str
    detail: str


def _stops_the_job(problem: Problem, on_error: OnErrorChoice) -> bool:
    return problem.is_fatal or (on_error == "raise" and not problem.is_expected)


class Ledger:
    """Each row of one scan is used, or left out with a reason, or an error."""

    def __init__(self, inputs: Sequence[Input], on_error: OnErrorChoice) -> None:
        self._inputs = inputs
        self._on_error = on_error
        self._lines_before = [0] * len(inputs)  # in each input's earlier spans
        self.num_rows = 0
        self._num_readable = 0
        self.input_rows = [0] * len(inputs)
        self._column_count = ColumnCount()
        self.columns = self._column_count.names
        self.headers: dict[int, list[str]] = {}  # by input, for those that are tables
        self.left_out: Counter[str] = Counter()
        self.flagged: Counter[str] = Counter()  # rows that were used although their text is missing or partly unread
        self.skipped: list[SkippedRow] = []
        self.left_out_rows = array("q")  # the number of every one

    def add_block(self, block: BlockRead) -> None:
        for bad_row in block.bad_rows:
            self._leave_out(block.input_number, bad_row)
        self.flagged.update(block.notes)
        self._column_count.add(self._inputs[block.input_number].label, block.columns, block.has_header)
        if block.has_header:
            self.headers[block.input_number] = block.columns
        self.input_rows[block.input_number] += block.num_rows
        self.num_rows += block.num_rows
        self._num_readable += block.num_rows if block.positions is None else len(block.positions)

    def end_extent(self, extent: ExtentRead) -> None:
        self._lines_before[extent.input_number] += extent.lines

    def check_some_document_was_read(self) -> None:
        """A document that gives no text stops no job, unless there is nothing else."""
        if self._num_readable or not self.skipped or not any(one.has_documents for one in self._inputs):
            return
        counts = ", ".join(f"{reason} ({count:,})" for reason, count in self.left_out.most_common())
        [(commonest, _)] = self.left_out.most_common(1)
        example = next((row for row in self.skipped if row["reason"] == commonest), self.skipped[0])
        raise DataprepError(f"No document could be read: {counts}. {example['input']}: {example['detail']}")

    def warning(self) -> str | None:
        """What the user must hear about the rows' texts, beyond the counts in the summary."""
        names = ", ".join(one.label for one in self._inputs[:2]) + (", ..." if len(self._inputs) > 2 else "")
        advice = f"The columns are: {', '.join(list(self.columns)[:30])}. Name those to read with `text_columns`."
        if 2 * self.flagged[NO_TEXT] > self.num_rows:
            return f"{names}: most rows have no text ({self.flagged[NO_TEXT]:,} of {self.num_rows:,}). {advice}"
        if self.flagged[PARTLY_UNREAD]:
            count = self.flagged[PARTLY_UNREAD]
            rows = counted(self.num_rows, "row holds", "rows hold")
            return f"{names}: {count:,} of {rows} more than the text that was read. {advice}"
        return None

    def _leave_out(self, input_number: int, bad_row: BadRow) -> None:
        source = self._inputs[input_number]
        problem = bad_row.problem
        row_number = self.num_rows + bad_row.position
        if bad_row.line:
            place = f"line {self._lines_before[input_number] + bad_row.line}"
        else:
            place = f"row {self.input_rows[input_number] + bad_row.position + 1}"

        if _stops_the_job(problem, self._on_error):
            may_skip = problem.is_skipping_advised and not problem.is_fatal
            hint = ' `on_error="skip"` leaves such rows out.' if may_skip else ""
            raise DataprepError(f"{source.label}, {place}: {problem.reason}. {problem.detail}{hint}")

        self.left_out[problem.reason] += 1
        self.left_out_rows.append(row_number)
        if problem.is_listed and self.left_out[problem.reason] <= _MAX_LISTED_ROWS:
            detail = shorten(problem.detail)
            self.skipped.append(
                SkippedRow(index=row_number, input=source.name, place=place, reason=problem.reason, detail=detail)
            )


@dataclass(frozen=True)
class _Part(Generic[Value]):
    """Consecutive records of one shard, which its checkpoint stores as one."""

    shard_number: int
    records: list[Record[Value]]
    is_last: bool
    is_stopped: bool  # by a bad row


@dataclass(frozen=True)
class Pass(Generic[Value]):
    processor: Processor[Value]
    on_error: OnErrorChoice

    def stream(
        self,
        shards: Sequence[Shard],
        scratch_of: Callable[[Shard], Scratch],
        threads: int,
        progress: Progress,
        shards_at_once: int = 1,
    ) -> Generator[Record[Value], None, None]:
        """Each shard's records come in order. With `shards_at_once`, those of several shards take turns."""

        def process(load: Load) -> Record[Value]:
            return self.processor.process(load, scratch_of(load.shard))

        if shards:
            self.processor.stage.prepare()
        inputs = [extent.input for shard in shards for extent in shard.extents]
        readers = (cut_loads(shard, progress) for shard in shards)
        # A user's generator, or a pipe that may never answer, is read in this thread.
        if threads > 1 and all(one.can_travel for one in inputs):
            loads = take_turns(readers, shards_at_once)
        else:
            loads = (load for reader in readers for load in reader)
        columns = ColumnCheck(self.processor.stage, self.processor.text_columns, shards)
        with closing(loads), closing(map_ordered(process, loads, threads)) as records:
            for record in records:
                # Where no row has the column, its check says more than the first row's problem would.
                if self.processor.mode == "every row" and self._stopping_reasons(record) <= {TEXT_ELSEWHERE}:
                    columns.see(record)
                yield record

    def resume(
        self, shards: Sequence[Shard], workspace: Workspace, folder: Location, progress: Progress
    ) -> Iterator[Record[Value]]:
        """`stream`, by way of a checkpoint for each shard. Only the missing ones are made."""
        runner = workspace.runner
        finished = workspace.finished(folder, [shard.number for shard in shards])
        missing = [shard for shard in shards if shard.number not in finished]
        if runner.is_ray:
            storing = runner.map(partial(self._store_one, folder), missing)
        else:
            storing = self._store(missing, folder, runner.threads, progress)

        record_type = Record[self.processor.stage.value_type]  # type: ignore[name-defined]
        with closing(storing):
            for shard in shards:
                if shard.number not in finished:
                    next(storing)
                if shard.number in finished or runner.is_ray:
                    progress.update(shard.size or 0)
                yield from read_values(checkpoint_at(folder, shard.number), record_type)

    def _store_one(self, folder: Location, shard: Shard) -> None:
        for _ in self._store([shard], folder, 1, NoProgress()):
            pass

    def _store(
        self, shards: Sequence[Shard], folder: Location, threads: int, progress: Progress
    ) -> Generator[None, None, None]:
        """Yields for each shard, in order, when its checkpoint is there. One may end at a row that stops the job."""
        writers = {shard.number: CheckpointWriter(checkpoint_at(folder, shard.number)) for shard in shards}
        awaited = deque(writers)
        committed = set()
        records = self.stream(shards, lambda shard: writers[shard.number], threads, progress, _at_once(shards, threads))
        combining_threads = threads if isinstance(self.processor.stage, CombiningStage) else 1
        parts = map_ordered(self._combined, self._parts(shards, records), combining_threads)
        try:
            for part in parts:
                writer = writers[part.shard_number]
                for record in part.records:
                    writer.add(record, record.other_files)
                if part.is_last:
                    writer.commit(is_complete=not part.is_stopped)
                    committed.add(part.shard_number)
                while awaited and awaited[0] in committed:
                    awaited.popleft()
                    yield
        finally:
            parts.close()
            records.close()
            for writer in writers.values():
                writer.discard()

    def _parts(self, shards: Sequence[Shard], records: Iterator[Record[Value]]) -> Iterator[_Part[Value]]:
        stage = self.processor.stage
        most_held = stage.batches_combined if isinstance(stage, CombiningStage) else 1
        shard_of = {extent.number: shard.number for shard in shards for extent in shard.extents}
        extents_left = Counter(shard_of.values())
        held: dict[int, list[Record[Value]]] = defaultdict(list)
        for record in records:
            if not record.events or not extents_left[number := shard_of[record.events[0].extent_number]]:
                continue
            held[number].append(record)
            is_stopped = bool(self._stopping_reasons(record))
            extents_ended = sum(isinstance(event, ExtentRead) for event in record.events)
            extents_left[number] = 0 if is_stopped else extents_left[number] - extents_ended
            if not extents_left[number] or len(held[number]) == most_held:
                yield _Part(number, held.pop(number), not extents_left[number], is_stopped)

    def _combined(self, part: _Part[Value]) -> _Part[Value]:
        """With one record that stands for all of its own."""
        stage = self.processor.stage
        values = [value for record in part.records for value in record.values]
        if isinstance(stage, CombiningStage) and len(values) > 1:
            values = [stage.combine(values)]
        events = [event for record in part.records for event in record.events]
        other_files = [name for record in part.records for name in record.other_files]
        return replace(part, records=[Record(events, values, other_files)])

    def _stopping_reasons(self, record: Record[Value]) -> set[str]:
        bad_rows = (bad_row for block in record.blocks for bad_row in block.bad_rows)
        return {bad_row.problem.reason for bad_row in bad_rows if _stops_the_job(bad_row.problem, self.on_error)}


def _at_once(shards: Sequence[Shard], threads: int) -> int:
    """How many shards take turns. Each has a reader, and a checkpoint that takes one write at a time.

    With no more of them than are needed, the first ones end sooner, and the driver can start on their values.
    """
    is_decoded = any(extent.input.needs_decoding for shard in shards for extent in shard.extents)
    return threads if is_decoded else math.ceil(threads / _WORKERS_FOR_EACH_READER)
