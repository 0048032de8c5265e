"""One pass of a stage over shards, and the ledger that accounts for its every row."""

from array import array
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Generic, TypedDict, TypeVar

from hf_dataprep.core.options import OnErrorChoice
from hf_dataprep.core.workers import NoProgress, Progress, map_ordered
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

# ---
# Accounts for every row of one scan: used, left out with a reason, or an error.


MAX_LISTED_ROWS = 1000  # for each reason, so that a common one cannot crowd out a rare one


class SkippedRow(TypedDict):
    index: int
    input: str
    place: str  # "line 7", or "row 7" where the format has no lines
    reason: str
    detail: str


def stops_the_job(problem: Problem, on_error: OnErrorChoice) -> bool:
    return problem.is_fatal or (on_error == "raise" and not problem.is_expected)


class Ledger:
    def __init__(self, inputs: Sequence[Input], on_error: OnErrorChoice) -> None:
        self._inputs = inputs
        self._on_error = on_error
        self._lines_before = [0] * len(inputs)  # in each input's earlier spans
        self.num_rows = 0
        self.input_rows = [0] * len(inputs)
        self._column_count = ColumnCount()
        self.columns = self._column_count.names
        self.left_out: Counter[str] = Counter()
        self.flagged: Counter[str] = Counter()  # rows that were used although their text is missing or partly unread
        self.skipped: list[SkippedRow] = []
        self.left_out_rows = array("q")  # the number of every one

    def add_block(self, block: BlockRead) -> None:
        for bad_row in block.bad_rows:
            self._leave_out(block.input_number, bad_row)
        self.flagged.update(block.notes)
        self._column_count.add(self._inputs[block.input_number].label, block.columns, block.has_header)
        self.input_rows[block.input_number] += block.num_rows
        self.num_rows += block.num_rows

    def end_extent(self, extent: ExtentRead) -> None:
        self._lines_before[extent.input_number] += extent.lines

    def warning(self) -> str | None:
        """What the user must hear about the rows' texts, beyond the counts in the summary."""
        names = ", ".join(one.label for one in self._inputs[:2]) + (", ..." if len(self._inputs) > 2 else "")
        advice = f"The columns are: {', '.join(list(self.columns)[:30])}. Name those to read with `text_columns`."
        if 2 * self.flagged[NO_TEXT] > self.num_rows:
            return f"{names}: most rows have no text ({self.flagged[NO_TEXT]:,} of {self.num_rows:,}). {advice}"
        if self.flagged[PARTLY_UNREAD]:
            count = self.flagged[PARTLY_UNREAD]
            return f"{names}: {count:,} of {self.num_rows:,} rows hold more than the text that was read. {advice}"
        return None

    def _leave_out(self, input_number: int, bad_row: BadRow) -> None:
        source = self._inputs[input_number]
        problem = bad_row.problem
        row_number = self.num_rows + bad_row.position
        if bad_row.line:
            place = f"line {self._lines_before[input_number] + bad_row.line}"
        else:
            place = f"row {self.input_rows[input_number] + bad_row.position + 1}"

        if stops_the_job(problem, self._on_error):
            hint = "" if problem.is_fatal else ' `on_error="skip"` leaves such rows out.'
            raise DataprepError(f"{source.label}, {place}: {problem.reason}. {problem.detail}{hint}")

        self.left_out[problem.reason] += 1
        self.left_out_rows.append(row_number)
        if problem.is_listed and self.left_out[problem.reason] <= MAX_LISTED_ROWS:
            detail = shorten(problem.detail)
            self.skipped.append(
                SkippedRow(index=row_number, input=source.name, place=place, reason=problem.reason, detail=detail)
            )


# ---
# One pass of a stage over shards: streamed to the driver, or through checkpoints from which a stopped run goes on.


Value = TypeVar("Value")


@dataclass(frozen=True)
class Pass(Generic[Value]):
    processor: Processor[Value]
    on_error: OnErrorChoice

    def stream(
        self, shards: Sequence[Shard], scratch_of: Callable[[Shard], Scratch], threads: int, progress: Progress
    ) -> Generator[Record[Value], None, None]:
        """Read in this thread, and process in `threads` others. The records come in order."""

        def process(load: Load) -> Record[Value]:
            return self.processor.process(load, scratch_of(load.shard))

        if shards:
            self.processor.stage.prepare()
        loads = chain.from_iterable(cut_loads(shard, progress) for shard in shards)
        columns = ColumnCheck(self.processor.stage, self.processor.text_columns, shards)
        with closing(map_ordered(process, loads, threads)) as records:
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
        """Yields each time that a shard's checkpoint is there."""
        writers = {shard.number: CheckpointWriter(checkpoint_at(folder, shard.number)) for shard in shards}
        try:
            with closing(self.stream(shards, lambda shard: writers[shard.number], threads, progress)) as records:
                for shard in shards:
                    self._write(writers[shard.number], len(shard.extents), records)
                    yield
        finally:
            for writer in writers.values():
                writer.discard()

    def _write(self, writer: CheckpointWriter, extents: int, records: Iterator[Record[Value]]) -> None:
        """Take one shard's records, or those up to a row that stops the job."""
        stage = self.processor.stage
        most_held = stage.batches_combined if isinstance(stage, CombiningStage) else 1
        held: list[Record[Value]] = []
        for record in records:
            held.append(record)
            extents -= sum(isinstance(event, ExtentRead) for event in record.events)
            is_stopped = bool(self._stopping_reasons(record))
            is_last = is_stopped or extents == 0
            if is_last or len(held) == most_held:
                combined = self._combined(held)
                writer.add(combined, combined.other_files)
                held = []
            if is_last:
                writer.commit(is_complete=not is_stopped)
                return

    def _combined(self, records: list[Record[Value]]) -> Record[Value]:
        stage = self.processor.stage
        values = [value for record in records for value in record.values]
        if isinstance(stage, CombiningStage) and len(values) > 1:
            values = [stage.combine(values)]
        events = [event for record in records for event in record.events]
        return Record(events, values, [name for record in records for name in record.other_files])

    def _stopping_reasons(self, record: Record[Value]) -> set[str]:
        bad_rows = (bad_row for block in record.blocks for bad_row in block.bad_rows)
        return {bad_row.problem.reason for bad_row in bad_rows if stops_the_job(bad_row.problem, self.on_error)}
