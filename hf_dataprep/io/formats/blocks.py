"""A block is about 2 MB of one input. The reading thread cuts it, and a worker parses it.

A row that cannot be read keeps its position, so row numbers never depend on what was skipped.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import pyarrow as pa

from hf_dataprep.io.rows.arrow import Row
from hf_dataprep.io.rows.problems import Problem

BLOCK_BYTES = 2 << 20
MAX_ROW_BYTES = 256 << 20
TINY_BLOCK_BYTES = 16 << 10  # below this, a call into Arrow costs more than parsing in Python

Values = TypeVar("Values", covariant=True)


@dataclass(frozen=True)
class Parsed(Generic[Values]):
    """What parsing a block gave. `values` has an entry for every row, readable or not."""

    values: Values
    columns: Sequence[str]  # of all its rows, in order of first appearance
    problems: Mapping[int, Problem]  # by position
    lines: Sequence[int] | None = None  # each row's line, counted from 1 at the start of its span
    notes: Mapping[int, str] = field(default_factory=dict)  # by position: what to count about a row that is still used


class Block(ABC):
    """`rows` and `text_column` agree on the number of rows, and on the position of each."""

    size: int  # in bytes, roughly
    has_header: bool = False  # whether its columns are those of the whole input, as in CSV and Parquet

    @property
    def digest(self) -> bytes | None:
        """Of its content, where that is far cheaper than parsing it."""
        return None

    @abstractmethod
    def rows(self) -> Parsed[Sequence[Row | None]]:
        """Every row, with None for those that have a problem."""

    @abstractmethod
    def take(self, positions: Sequence[int]) -> pa.Table:
        """These readable rows, with all their columns. Where it can, it parses no others."""

    def text_column(self, name: str) -> Parsed[pa.Array] | None:
        """A column as `large_string`, where it can be had without building Python rows."""
        return None

    def has_padded_objects(self, name: str) -> bool:
        """Whether a column's objects may hold nulls for keys that only other rows had, as Arrow's structs do."""
        return False
