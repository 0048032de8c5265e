"""The contract between a job and the scan: what a stage is given, what it gives back, and what the driver is told.

A stage is a frozen dataclass that turns a batch into a value. A job runs it with `Corpus.scan`, or with `Corpus.fetch`
for some rows that were scanned before:

    @dataclass(frozen=True)
    class CountWords(Stage[Batch, int]):
        label = "Counting"
        separator: str

        def process(self, batch: Batch, scratch: Scratch) -> Outcome[int]:
            return Outcome(sum(len(text.split(self.separator)) for text in batch.texts.to_pylist()))

    total = sum(scanned.value for scanned in corpus.scan(CountWords(" ")))

- Its fields are its cache key. Its `Outcome` names any other file that it reads, and the rows that it rejects.
- It never sees an unreadable row, nor its rows' numbers. The driver, the process that runs the job, has those.
- It returns small values, and stores large ones in its scratch.
- Any corpus can be scanned twice. What was dear to decode is kept, unless the job promises `read_once`.

For a row's kind, source and document, see `origins.py`. To keep some rows, see `kept.py`, and to compare rows across
shards, `grouping.py`.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import chain
from typing import ClassVar, Generic, Literal, NamedTuple, TypeVar, cast, get_args, get_type_hints

import msgspec
import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from hf_dataprep.core.workers import unlocked_cached_property
from hf_dataprep.io.arrow import Problem, Row, number_array
from hf_dataprep.io.formats.blocks import Block, Parsed, check_text_columns, read_texts
from hf_dataprep.io.inputs import Input
from hf_dataprep.io.schemas import conform, merge_schemas
from hf_dataprep.pipeline.scratch import Scratch

Value = TypeVar("Value")
Item = TypeVar("Item")
BatchKind = TypeVar("BatchKind", bound="Batch", contravariant=True)


@dataclass(frozen=True, eq=False)
class Segment:
    """The rows of a batch that come from one input. A batch has several only where inputs are small."""

    input_number: int
    input_name: str  # as reports give it
    folder: str | None  # from which the paths in its rows start
    offset: int  # roughly how many bytes of the corpus come before it
    columns: Sequence[str]
    positions: NDArray[np.int64]  # of its rows in the block
    _block: Block
    _text_columns: Sequence[str] | None
    _parsed_texts: Parsed[pa.Array] | None = None
    _parsed_rows: Parsed[Sequence[Row | None]] | None = None
    input: Input | None = None
    rows_in_input: NDArray[np.int64] | None = None  # its rows' numbers in its input, where the format knows them

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def digest(self) -> bytes | None:
        if self._block.digest is None:
            return None
        reading = repr((type(self._text_columns), self._text_columns)).encode()
        return xxhash.xxh3_128_digest(self._block.digest + self.positions.tobytes() + reading)

    @unlocked_cached_property
    def texts(self) -> pa.Array:
        parsed = self._parsed_texts or read_texts(self._block, self._text_columns)
        if len(parsed.values) == len(self) and not parsed.problems:
            return parsed.values
        if not parsed.problems.keys().isdisjoint(self.positions.tolist()):
            raise RuntimeError('A stage that uses texts must say so, with reads = "texts".')
        return parsed.values.take(number_array(self.positions))

    @unlocked_cached_property
    def rows(self) -> Sequence[Row]:
        every_row = (self._parsed_rows or self._block.rows()).values
        return [cast(Row, every_row[position]) for position in self.positions.tolist()]

    @unlocked_cached_property
    def table(self) -> pa.Table:
        return self.take(range(len(self)))

    def take(self, indices: Sequence[int]) -> pa.Table:
        return self._block.take(self.positions[np.asarray(indices, np.int64)].tolist())

    def has_padded_objects(self, column: str) -> bool:
        """Whether a column's objects may hold nulls for keys that only other rows had, as Arrow's structs do."""
        return self._block.has_padded_objects(column)


@dataclass(frozen=True, eq=False)
class Batch:
    """About 2 MB of rows. Unreadable ones are already counted and gone.

    `texts`, `rows` and `table` are three views of the same rows, each built when it is first used.

    A batch does not know its rows' numbers, since earlier batches may not have been read yet. The driver does: see
    `Scanned.row_numbers`.
    """

    segments: Sequence[Segment]

    def __len__(self) -> int:
        return sum(map(len, self.segments))

    @property
    def digest(self) -> bytes | None:
        """Batches with the same one have the same texts. It takes no parsing, and not every format has one."""
        digests = [segment.digest for segment in self.segments]
        return None if None in digests else b"".join(filter(None, digests))

    @unlocked_cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(chain.from_iterable(segment.columns for segment in self.segments)))

    @unlocked_cached_property
    def texts(self) -> pa.Array:
        """As `large_string`, with no nulls."""
        if len(self.segments) == 1:
            return self.segments[0].texts
        return pa.concat_arrays([segment.texts for segment in self.segments])

    @unlocked_cached_property
    def rows(self) -> Sequence[Row]:
        return [row for segment in self.segments for row in segment.rows]

    @unlocked_cached_property
    def table(self) -> pa.Table:
        """With every column."""
        return self.take(range(len(self)))

    def take(self, indices: Sequence[int] | NDArray[np.int64]) -> pa.Table:
        """The rows at these ascending indices, which is cheaper than taking them from `table`."""
        wanted = np.asarray(indices, np.int64)
        tables = []
        for start, segment in self.numbered_segments():
            first, last = np.searchsorted(wanted, [start, start + len(segment)])
            if first < last:
                tables.append(segment.take((wanted[first:last] - start).tolist()))
        return _joined(tables or [self.segments[0].take([])])

    def numbered_segments(self) -> list[tuple[int, Segment]]:
        """Each segment, after the index in this batch of its first row."""
        numbered = []
        start = 0
        for segment in self.segments:
            numbered.append((start, segment))
            start += len(segment)
        return numbered


@dataclass(frozen=True, eq=False)
class NumberedBatch(Batch):
    """Rows that were asked for by number, in `Corpus.scan_rows` or `Corpus.fetch`."""

    row_numbers: NDArray[np.int64]

    def is_among(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        """For each of its rows, whether these ascending numbers have it. `np.isin` would sort them for every batch."""
        return np.asarray(np.searchsorted(rows, self.row_numbers, "right") > np.searchsorted(rows, self.row_numbers))


def _joined(tables: list[pa.Table]) -> pa.Table:
    if len(tables) == 1:
        return tables[0]
    schemas = [table.schema for table in tables]
    if all(schema.equals(schemas[0], check_metadata=True) for schema in schemas):
        return pa.concat_tables(tables).combine_chunks()
    schema = reduce(merge_schemas, schemas, pa.schema([]))
    return pa.concat_tables([conform(table, schema) for table in tables]).combine_chunks()


@dataclass(frozen=True)
class Outcome(Generic[Value]):
    """What a stage makes of one batch."""

    value: Value
    rejected: Mapping[int, Problem] = field(default_factory=dict)  # by index in the batch; the ledger counts them
    other_files: Collection[str] = ()  # paths or URLs that it read or looked for, such as pictures


@dataclass(frozen=True)
class Work(ABC):
    """Something that workers do. Its fields are its cache key, so they must be all that its values depend on.

    A field is anything that `fingerprint` takes. What is derived from the fields, and costly, is a `cached_property`.

    Its values may be stored and read back, by the type that its method is annotated with. That type is built from
    numbers, strings, bytes, NumPy arrays, `Scratch`, lists, dicts, named tuples and dataclasses.
    """

    label: ClassVar[str]  # for the progress bar

    def __getstate__(self) -> dict[str, object]:
        """Only the fields travel to Ray's workers, which rebuild what was cached."""
        return {one.name: getattr(self, one.name) for one in dataclasses.fields(self)}

    def prepare(self) -> None:  # noqa: B027 (it is optional)
        """Build what is costly before the threads start, so that they do not each build it."""


@dataclass(frozen=True)
class Stage(Work, Generic[BatchKind, Value]):
    """Turns a batch into a value. Small values are returned, and bulky ones go to `scratch`."""

    # With "texts", a row whose text cannot be had counts as unreadable. With "rows", texts are not looked at.
    reads: ClassVar[Literal["texts", "rows"]] = "texts"

    # Whether it may know a batch by its `digest`. A block that such a stage has seen is then parsed again only if its
    # texts are asked for. The stage must reject no rows.
    may_skip_texts: ClassVar[bool] = False

    # Whether its checkpoints outlast the run, for later jobs on the same input. Only for small values.
    is_kept: ClassVar[bool] = False

    @abstractmethod
    def process(self, batch: BatchKind, scratch: Scratch) -> Outcome[Value]: ...

    def expects_text(self, columns: Sequence[str], text_columns: Sequence[str] | None) -> bool:
        """Whether rows with these columns should have text. Those of a count table, say, should not."""
        return self.reads == "texts"

    def check_columns(self, label: str, columns: Sequence[str], text_columns: Sequence[str] | None) -> None:
        """Refuse an input that lacks what this stage needs. It is called once for each, early."""
        if self.expects_text(columns, text_columns):
            check_text_columns(label, columns, text_columns)

    @property
    def value_type(self) -> type[Value]:
        value_type: type[Value] = get_args(get_type_hints(self.process)["return"])[0]
        return value_type


@dataclass(frozen=True)
class CombiningStage(Stage[BatchKind, Value]):
    """A stage whose values add up, such as counts. A checkpoint stores sums, which are far smaller."""

    @abstractmethod
    def combine(self, values: Sequence[Value]) -> Value:
        """One value that stands for these, which are in order. It may reuse their memory."""

    @property
    def batches_combined(self) -> int:
        return 16


@dataclass(frozen=True)
class Task(Work, Generic[Item, Value]):
    """Work on something other than a batch. An item is anything that `fingerprint` takes."""

    @abstractmethod
    def run(self, item: Item, scratch: Scratch) -> Value: ...

    @property
    def value_type(self) -> type[Value]:
        value_type: type[Value] = get_type_hints(self.run)["return"]
        return value_type


class BadRow(NamedTuple):
    position: int  # in its block
    line: int  # in its span, or 0 where the format has no lines
    problem: Problem


class BlockRead(msgspec.Struct, tag=True, array_like=True):
    extent_number: int
    input_number: int
    size: int
    num_rows: int  # readable or not
    columns: list[str]
    has_header: bool
    bad_rows: list[BadRow]
    notes: dict[str, int]  # how many of the readable rows have each, such as "no text"
    positions: np.ndarray | None  # of the rows that the stage was given; None for all


class ExtentRead(msgspec.Struct, tag=True, array_like=True):
    """It follows the last block of a span, or of a whole input."""

    extent_number: int
    input_number: int
    digest: str | None
    lines: int


class Record(msgspec.Struct, Generic[Value], array_like=True):
    """What a worker tells the driver: a stage's value for a batch, and what reading that batch showed."""

    events: list[BlockRead | ExtentRead]
    values: list[Value]  # one, or none where the stage was given no rows
    other_files: list[str] = []

    @property
    def blocks(self) -> list[BlockRead]:
        return [event for event in self.events if isinstance(event, BlockRead)]
