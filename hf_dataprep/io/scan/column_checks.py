"""Looks at the start of each input: to find a mistyped column name early, or to tell what its rows are."""

from collections.abc import Collection, Sequence
from typing import TypeVar, cast

from hf_dataprep.engine.progress import NoProgress
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.formats.blocks import Block
from hf_dataprep.io.rows.arrow import Row
from hf_dataprep.io.rows.columns import find_column
from hf_dataprep.io.scan import shards
from hf_dataprep.io.scan.batch import NumberedBatch
from hf_dataprep.io.scan.one_shot import OneShotInput
from hf_dataprep.io.scan.records import BlockRead, Record
from hf_dataprep.io.scan.shards import Shard
from hf_dataprep.io.scan.stage import Stage
from hf_dataprep.io.sources.inputs import Input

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
                if not has_header and self._bytes_seen < shards.SHARD_BYTES:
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
            if (block.has_header and parsed.columns) or bytes_seen >= shards.SHARD_BYTES:
                break
    return list(columns)


def first_row(source: Input) -> Row | None:
    """The first that is readable and holds anything."""
    is_unread = isinstance(source, OneShotInput) and not source.can_be_read_again
    bytes_seen = 0
    for block in cast(OneShotInput, source).peek() if is_unread else source.read(None, NoProgress()):
        if not isinstance(block, Block) or bytes_seen >= shards.SHARD_BYTES:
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
