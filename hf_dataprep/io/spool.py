"""A result's rows, set aside in order."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import pyarrow as pa

from hf_dataprep.engine.choice import Runner
from hf_dataprep.io.schemas import conform, merge_schemas
from hf_dataprep.io.stashes import Stash, StashedTable, stash_table


class Piece(Protocol):
    """Some rows, which a worker can load without the rest."""

    @property
    def num_rows(self) -> int: ...

    @property
    def nbytes(self) -> int: ...

    def load(self) -> pa.Table: ...


class Tables:
    """Pieces may differ in their columns and types; `schema` holds them all. `runner` can reach them."""

    schema: pa.Schema
    pieces: Sequence[Piece]
    runner = Runner()

    @property
    def num_rows(self) -> int:
        return sum(piece.num_rows for piece in self.pieces)

    @property
    def nbytes(self) -> int:
        return sum(piece.nbytes for piece in self.pieces)

    def tables(self) -> Iterator[pa.Table]:
        return (conform(piece.load(), self.schema) for piece in self.pieces)


class Spool(Tables):
    pieces: list[StashedTable]

    def __init__(self, schema: pa.Schema | None = None, runner: Runner = Tables.runner) -> None:
        self.schema, self.runner = pa.schema([]) if schema is None else schema, runner
        self.pieces, self._stash, self._last_schema = [], Stash(), b""

    def append(self, table: pa.Table) -> None:
        self.append_stashed(self._stash, stash_table(self._stash, table))

    def append_stashed(self, stash: Any, place: list[Any]) -> None:
        """`place` is what `stash_table` returned."""
        if place[-1] != self._last_schema:
            self.schema = merge_schemas(self.schema, pa.ipc.read_schema(pa.py_buffer(place[-1])))
            self._last_schema = place[-1]
        self.pieces.append(StashedTable(stash, *place[:-1]))
