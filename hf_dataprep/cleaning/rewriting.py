"""Puts changed values into a table or a batch, and leaves all its other values as they are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hf_dataprep.io.arrow import Row, number_array, rows_to_table, table_to_rows, take_rows, text_array
from hf_dataprep.io.formats.blocks import Block, Parsed
from hf_dataprep.io.rows import row_text
from hf_dataprep.io.schemas import conform, merge_schemas
from hf_dataprep.pipeline.stage import Segment


def plain_rows(table: pa.Table) -> list[Row]:
    """With the values that a saved table would give, so that they can be stored again."""
    return table_to_rows(conform(table, merge_schemas(table.schema, pa.schema([]))))


def changed_values(old: Row, new: Row) -> Row:
    return {name: value for name, value in new.items() if value is not old[name] and value != old[name]}


def table_with(table: pa.Table, changes: Mapping[int, Row]) -> pa.Table:
    """`changes` has some new values for some rows. A column's type widens if it must, as from numbers to JSON."""
    for name in {name for values in changes.values() for name in values}:
        rows = [row for row, values in changes.items() if name in values]
        old = table.select([name])
        new = rows_to_table([{name: changes[row][name]} for row in rows])
        schema = merge_schemas(old.schema, new.schema)
        both = pa.concat_tables([conform(old, schema), conform(new, schema)])
        order = np.arange(len(table))
        order[rows] = len(table) + np.arange(len(rows))
        table = table.set_column(table.column_names.index(name), name, take_rows(both, order.tolist())[name])
    return table


def segment_with(segment: Segment, rows: Mapping[int, Row], changes: Mapping[int, Row]) -> Segment:
    """Its texts, rows and tables all show the changes. `rows` has the rows that they are for, by the same indices."""
    new_texts = text_array([row_text(rows[index] | values, segment._text_columns) for index, values in changes.items()])
    order = np.arange(len(segment))
    order[list(changes)] = len(segment) + np.arange(len(changes))
    texts = pa.concat_arrays([segment.texts, new_texts]).take(number_array(order))

    block = _ChangedBlock(segment._block, {int(segment.positions[index]): changes[index] for index in changes})
    return replace(segment, _block=block, _parsed_texts=Parsed(texts, segment.columns, {}), _parsed_rows=None)


class _ChangedBlock(Block):
    def __init__(self, block: Block, changes: Mapping[int, Row]) -> None:
        self.size = block.size
        self._block = block
        self._changes = changes  # by position

    def rows(self) -> Parsed[Sequence[Row | None]]:
        parsed = self._block.rows()
        rows = list(parsed.values)
        for position, values in self._changes.items():
            rows[position] = (rows[position] or {}) | values
        return replace(parsed, values=rows)

    def take(self, positions: Sequence[int]) -> pa.Table:
        changes = {row: self._changes[position] for row, position in enumerate(positions) if position in self._changes}
        return table_with(self._block.take(positions), changes)

    def has_padded_objects(self, name: str) -> bool:
        return self._block.has_padded_objects(name)
