"""What the workers tell the driver: a stage's value for a batch, and what reading that batch showed."""

from typing import Generic, NamedTuple, TypeVar

import msgspec
import numpy as np

from hf_dataprep.io.rows.problems import Problem

Value = TypeVar("Value")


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
    events: list[BlockRead | ExtentRead]
    values: list[Value]  # one, or none where the stage was given no rows
    other_files: list[str] = []

    @property
    def blocks(self) -> list[BlockRead]:
        return [event for event in self.events if isinstance(event, BlockRead)]
