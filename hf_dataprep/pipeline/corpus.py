"""The one reader: runs a stage over the inputs, in order, and accounts for every row."""

import logging
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Generic, NotRequired, TypedDict, TypeVar

import numpy as np
import xxhash
from numpy.typing import NDArray

from hf_dataprep.core.cache import fingerprint
from hf_dataprep.core.kernels import expecting
from hf_dataprep.core.options import OnErrorChoice
from hf_dataprep.core.processes import stop_idle_workers
from hf_dataprep.core.workers import NoProgress, Runner, progress_bar
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import Row
from hf_dataprep.io.files import FileInput
from hf_dataprep.io.formats import blocks
from hf_dataprep.io.inputs import Input
from hf_dataprep.io.location import Location
from hf_dataprep.io.resolve import resolve
from hf_dataprep.io.source import Data
from hf_dataprep.pipeline.batching import Mode, Processor
from hf_dataprep.pipeline.checkpoints import Workspace
from hf_dataprep.pipeline.extracting import EXTRACTING, reading_saved, saved_blocks, shards_to_extract
from hf_dataprep.pipeline.passes import Ledger, Pass
from hf_dataprep.pipeline.scratch import Scratch, TemporaryScratch
from hf_dataprep.pipeline.shards import (
    OneShotInput,
    SavedBlocks,
    Shard,
    check_present,
    cut_into_shards,
    first_row,
    peek_at_columns,
)
from hf_dataprep.pipeline.stage import Batch, BlockRead, ExtentRead, NumberedBatch, Outcome, Record, Stage

logger = logging.getLogger(__name__)

Value = TypeVar("Value")
RowNumbers = NDArray[np.int64]


@dataclass(frozen=True)
class Scanned(Generic[Value]):
    """A stage's value, as the driver gets it. A `CombiningStage`'s may stand for several batches."""

    value: Value
    row_numbers: RowNumbers  # of the rows that the stage was given, rejected ones included


class InputEntry(TypedDict):
    """How a report describes an input."""

    name: str
    bytes: int | None
    digest: str | None
    first_row: int
    rows: int
    folder: NotRequired[Mapping[str, object]]  # how the folder or archive that starts with it was read


@dataclass(frozen=True)
class _ReadTexts(Stage[Batch, None]):
    label = "Checking"

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[None]:
        return Outcome(None)


@dataclass(frozen=True)
class _CountRows(_ReadTexts):
    label = "Counting"
    reads = "rows"


class Corpus:
    """Rows are numbered from 0 through all the inputs, unreadable ones included.

    Args:
        runner: Data that lives in this process is worked on here, whatever the engine.
        text_columns: Where a row's text is, if the user said.
        other_columns: Further columns that the job can use, which help to tell a table's header from a title.
        read_once: A promise to scan only once, which spares keeping what was decoded.
    """

    def __init__(
        self,
        data: Data | Sequence[Input],
        *,
        runner: Runner | None = None,
        on_error: OnErrorChoice = "raise",
        text_columns: Sequence[str] | None = None,
        other_columns: Collection[str] = (),
        read_once: bool = False,
    ) -> None:
        resolved = resolve(data, [*(text_columns or ()), *other_columns])
        self.inputs = [one if one.can_be_read_again else OneShotInput(one) for one in resolved]
        self.on_error = on_error
        self.text_columns = text_columns

        runner = runner or Runner()
        if not all(one.can_travel for one in self.inputs):
            runner = runner.in_process()
        self.workspace = Workspace(runner)
        self._will_read_again = not read_once and not runner.is_ray  # Ray's workers share no temporary file
        self._saves_extractions = not read_once and self.workspace.has_folder

        self._saved_blocks: dict[int, SavedBlocks] | None = None  # by extent
        self._ledger: Ledger | None = None
        self.rows_reached: Sequence[int] = ()  # of each input, by the latest scan so far
        self._block_bounds: dict[int, list[int]] = {}  # by extent: each block's first row, and then the end
        self._digests: dict[int, dict[int, str | None]] = defaultdict(dict)  # by input, then by extent
        self._required_columns: list[str] = []
        self._has_warned = False
        self.other_files: set[str] = set()  # those that the stages read or looked for, such as pictures

    @property
    def runner(self) -> Runner:
        return self.workspace.runner

    @property
    def ledger(self) -> Ledger:
        """That of the last scan, which must be over."""
        if self._ledger is None:
            raise RuntimeError("A corpus has a ledger only when a scan has run to its end.")
        return self._ledger

    @property
    def locations(self) -> list[Location]:
        """What an output must not replace."""
        return list(dict.fromkeys(location for one in self.inputs for location in one.locations))

    @cached_property
    def shards(self) -> list[Shard]:
        return cut_into_shards(self.inputs, self._will_read_again)

    def require_columns(self, names: Collection[str]) -> None:
        """Refuse a name that no input has: now if the inputs can be looked into, and otherwise after the next scan."""
        if names and all(one.can_be_read_again for one in self.inputs):
            check_present(names, peek_at_columns(self.inputs, names))
        else:
            self._required_columns += names

    def check_start(self, stage: Stage[Batch, None] | None = None) -> None:
        """Raise now what a scan would raise for the first batch, before the job loads something slow.

        With no stage, the rows must have text. Only a local file is looked into, since that costs next to nothing.
        """
        first = self.inputs[0] if self.inputs else None
        if not isinstance(first, FileInput) or not first.locations[0].is_local:
            return
        work = Pass(Processor(stage or _ReadTexts(), self.text_columns), self.on_error)
        scratch = TemporaryScratch()
        ledger = Ledger(self.inputs, self.on_error)
        with closing(work.stream([self.shards[0].preview()], lambda _: scratch, 1, NoProgress())) as records:
            for block in next(records).blocks:
                ledger.add_block(block)

    def first_rows(self, describe: Callable[[Row | None], Value]) -> list[Value]:
        """What `describe` says of each input's first row. The workers call it, so it must give a plain value."""

        def describe_shard(shard: Shard) -> list[Value]:
            return [describe(first_row(extent)) for extent in shard.extents if extent.starts_its_input]

        shards = [shard for shard in self.shards if shard.extents[0].starts_its_input]
        return list(chain.from_iterable(self.runner.map(describe_shard, shards)))

    def scan(self, stage: Stage[Batch, Value]) -> Iterator[Scanned[Value]]:
        """Give every readable row to the stage."""
        return self._scan(Processor(stage, self.text_columns))

    def count_rows(self) -> list[int]:
        """How many rows each input has. Unless a scan has shown that, it costs one, in which no row counts as bad."""
        if self._ledger is None:
            for _ in self._scan(Processor(_CountRows(), self.text_columns, "count")):
                pass
        return self.ledger.input_rows

    def scan_rows(self, stage: Stage[NumberedBatch, Value], rows: RowNumbers) -> Iterator[Scanned[Value]]:
        """`scan`, for the rows with these ascending numbers. Only they can count as bad."""
        return self._scan(self._numbered(stage, "some rows", rows))

    def fetch(self, stage: Stage[NumberedBatch, Value], rows: RowNumbers) -> Iterator[Scanned[Value]]:
        """Give the stage some rows that the last scan found readable. No others are parsed, and the ledger stays."""
        if np.isin(self.ledger.left_out_rows, rows).any():
            raise RuntimeError("`fetch` was asked for a row that the last scan left out.")
        processor = self._numbered(stage, "readable rows", rows)
        next_rows = {number: bounds[0] for number, bounds in self._block_bounds.items()}  # by extent
        for record in self._records(processor, self._shards_holding(rows)):
            first_rows = []
            for block in record.blocks:
                first_rows.append(next_rows[block.extent_number])
                next_rows[block.extent_number] += block.num_rows
            for value in record.values:
                yield Scanned(value, _row_numbers(record.blocks, first_rows))

    def describe(self) -> list[InputEntry]:
        """The report's entry for each input, with the range of row numbers that it holds."""
        entries = []
        rows_before = 0
        for number, (one, rows) in enumerate(zip(self.inputs, self.ledger.input_rows, strict=True)):
            digest = _digest_of_input(list(self._digests[number].values())) or one.stated_digest
            entries.append(InputEntry(name=one.name, bytes=one.size, digest=digest, first_row=rows_before, rows=rows))
            if one.listing:
                entries[-1]["folder"] = one.listing
            rows_before += rows
        return entries

    def _shards_holding(self, rows: RowNumbers) -> list[Shard]:
        """Each with only those of its extents that hold some of the rows."""
        extents = [extent for shard in self.shards for extent in shard.extents]
        first_rows = [self._block_bounds[extent.number][0] for extent in extents]
        rows_held = np.diff(np.searchsorted(rows, [*first_rows, self.ledger.num_rows]))
        shards = []
        for shard in self.shards:
            wanted = tuple(extent for extent in shard.extents if rows_held[extent.number])
            if wanted:
                shards.append(Shard(shard.number, wanted))
        return shards

    def _numbered(self, stage: Stage[NumberedBatch, Value], mode: Mode, rows: RowNumbers) -> Processor[Value]:
        num_rows = sum(self.count_rows())
        if len(rows) and not (0 <= rows[0] <= rows[-1] < num_rows and (np.diff(rows) > 0).all()):
            raise RuntimeError(f"Row numbers must ascend, from 0 up to {num_rows}.")
        return Processor(stage, self.text_columns, mode, np.asarray(rows, np.int64), self._block_bounds)

    def _scan(self, processor: Processor[Value]) -> Iterator[Scanned[Value]]:
        self._ledger = None
        ledger = Ledger(self.inputs, self.on_error)
        self.rows_reached = ledger.input_rows
        block_bounds: dict[int, list[int]] = {}
        for record in self._records(processor, self.shards):
            self.other_files.update(record.other_files)
            first_rows = []
            for event in record.events:
                bounds = block_bounds.setdefault(event.extent_number, [ledger.num_rows])
                if isinstance(event, BlockRead):
                    first_rows.append(ledger.num_rows)
                    ledger.add_block(event)
                    bounds.append(ledger.num_rows)
                else:
                    ledger.end_extent(event)
            for value in record.values:
                yield Scanned(value, _row_numbers(record.blocks, first_rows))
        if processor.mode == "every row":
            ledger.check_some_document_was_read()
        check_present(self._required_columns, ledger.columns)
        if not self._has_warned and (warning := ledger.warning()):
            logger.warning("%s", warning)
            self._has_warned = True
        self._block_bounds = block_bounds
        self._ledger = ledger

    def _records(self, processor: Processor[Value], shards: list[Shard]) -> Iterator[Record[Value]]:
        if self._saves_extractions and self._saved_blocks is None:
            self._saved_blocks = self._extract(processor)
        if self._saved_blocks:
            shards = [reading_saved(shard, self._saved_blocks) for shard in shards]
        return self._run(processor, shards)

    def _extract(self, waiting: Processor[Value]) -> dict[int, SavedBlocks]:
        shards = shards_to_extract(self.shards)
        if not shards:
            return {}
        first = shards[0].extents[0].input
        if waiting.mode == "every row" and (columns := peek_at_columns([first], self.text_columns or ["text"])):
            waiting.stage.check_columns(first.label, columns, self.text_columns)  # before all that work
        return saved_blocks(self._run(EXTRACTING, shards))

    def _run(self, processor: Processor[Value], shards: list[Shard]) -> Iterator[Record[Value]]:
        work = Pass(processor, self.on_error)
        folder = self._checkpoint_folder(processor)
        sizes = [shard.size for shard in shards]
        total_size = None if None in sizes else sum(filter(None, sizes))
        with progress_bar(processor.stage.label, total_size) as bar, expecting(total_size), ExitStack() as cleanup:
            cleanup.callback(stop_idle_workers)
            if folder is None:
                scratch = self.workspace.scratch
                records = work.stream(shards, lambda _: scratch, self.runner.threads, bar)
                yield from self._with_digests_checked(records)
            else:
                yield from self._with_digests_checked(work.resume(shards, self.workspace, folder, bar))

    def _with_digests_checked(self, records: Iterator[Record[Value]]) -> Iterator[Record[Value]]:
        for record in records:
            for event in record.events:
                if not isinstance(event, ExtentRead):
                    continue
                earlier = self._digests[event.input_number].setdefault(event.extent_number, event.digest)
                if earlier != event.digest:
                    raise DataprepError(
                        f"{self.inputs[event.input_number].label} changed while it was being read. Run again."
                    )
            yield record

    @cached_property
    def _version(self) -> str | None:
        """Of all the inputs, and of how they are cut. None if any could change without a sign."""
        versions = [one.version() for one in self.inputs]
        if None in versions:
            return None
        cuts = [(shard.number, len(shard.extents), shard.extents[0].span) for shard in self.shards]
        return fingerprint(blocks.BLOCK_BYTES, cuts, "\n".join(map(str, versions)))

    def _checkpoint_folder(self, processor: Processor[Value]) -> Location | None:
        if not self.workspace.has_folder:
            return None
        if self._version is None:
            return self.workspace.run_folder(uuid.uuid4().hex)
        key = (processor, self.on_error)
        if processor.stage.is_kept:
            where = "\n".join(one.locations[0].path for one in self.inputs if one.locations)
            return self.workspace.kept_folder(key, where, self._version)
        return self.workspace.run_folder((key, self._version))


def _row_numbers(blocks_read: Sequence[BlockRead], first_rows: Sequence[int]) -> RowNumbers:
    numbers = []
    for block, first in zip(blocks_read, first_rows, strict=True):
        if block.positions is None:
            numbers.append(np.arange(first, first + block.num_rows))
        else:
            numbers.append(first + block.positions)
    return np.concatenate(numbers)


def _digest_of_input(span_digests: list[str | None]) -> str | None:
    """A file that is read in several shards is known by the digest of their digests."""
    if not span_digests or None in span_digests:
        return None
    if len(span_digests) == 1:
        return f"xxh3-128:{span_digests[0]}"
    return f"xxh3-128-of-{len(span_digests)}-shards:{xxhash.xxh3_128_hexdigest(repr(span_digests).encode())}"
