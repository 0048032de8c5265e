"""One pass of a stage over shards: streamed to the driver, or through checkpoints from which a stopped run goes on."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Generic, TypeVar

from hf_dataprep.engine.progress import NoProgress, Progress
from hf_dataprep.engine.threads import map_ordered
from hf_dataprep.io.row_text import TEXT_ELSEWHERE
from hf_dataprep.io.scan.batching import Load, Processor, cut_loads
from hf_dataprep.io.scan.checkpoints import CheckpointWriter, read_values
from hf_dataprep.io.scan.column_checks import ColumnCheck
from hf_dataprep.io.scan.ledger import stops_the_job
from hf_dataprep.io.scan.records import ExtentRead, Record
from hf_dataprep.io.scan.scratch import Scratch
from hf_dataprep.io.scan.shards import Shard
from hf_dataprep.io.scan.stage import CombiningStage
from hf_dataprep.io.scan.workspace import Workspace, checkpoint_at
from hf_dataprep.io.storage.location import Location
from hf_dataprep.options.common import OnErrorChoice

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
