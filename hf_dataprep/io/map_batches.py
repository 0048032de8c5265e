"""What `.map(batched=True)` hands to a function, and what it wants back."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow_types import without_arrays
from hf_dataprep.io.blocks import LONE_SURROGATE, Block, RowsBlock, TableBlock, has_lone_surrogate
from hf_dataprep.io.row_text import block_texts, check_text_columns


def is_table(batch: Any) -> bool:
    """In the Arrow, pandas or Polars format. `.map` then keeps only the columns that it gets back."""
    return hasattr(batch, "__arrow_c_stream__")


def batch_block(batch: Any) -> Block:
    if is_table(batch):
        return TableBlock(pa.table(batch))
    table = getattr(batch, "pa_table", None)
    is_untouched = table is not None and set(batch.keys_to_format) == set(batch.data) == set(table.column_names)
    if is_untouched and type(batch).__name__ == "LazyBatch":  # no column was decoded, so skip Python objects
        return TableBlock(table)
    columns = dict(batch) if isinstance(batch, Mapping) else {}
    if not columns or any(
        isinstance(column, str | dict) or not hasattr(column, "__len__") for column in columns.values()
    ):
        raise DataprepError("This function takes batches. Call .map(function, batched=True).")
    rows = [without_arrays(dict(zip(columns, values, strict=True))) for values in zip(*columns.values(), strict=True)]
    return RowsBlock([LONE_SURROGATE if has_lone_surrogate(row) else row for row in rows], 0)


def raise_first_problem(block: Block) -> None:
    for position, problem in sorted(block.problems.items()):
        raise DataprepError(f"Row {position} of the batch: {problem.reason}. {problem.detail}")


def batch_texts(batch: Any, text_columns: list[str] | None) -> pa.Array:
    block = batch_block(batch)
    texts = block_texts(block, text_columns)
    raise_first_problem(block)
    if block.num_rows:
        check_text_columns("The dataset", block.columns, text_columns)
    return texts


def set_columns(table: pa.Table, columns: Mapping[str, pa.Array]) -> pa.Table:
    """Add columns at the end, in place of any of the same names."""
    table = table.drop_columns([name for name in columns if name in table.column_names])
    for name, column in columns.items():
        table = table.append_column(name, column)
    return table


class _TypedList(list[Any]):
    """`.map` wants lists, and would guess their type from the first batch, which may hold only nulls."""

    def __init__(self, column: pa.Array) -> None:
        super().__init__(column.to_pylist())
        self._type = column.type

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array:
        return pa.array(list(self), type or self._type)


def add_columns(batch: Any, columns: Mapping[str, pa.Array]) -> Any:
    """The result of a function that adds `columns`, in the form that the batch came in."""
    if is_table(batch):
        return set_columns(pa.table(batch), columns)
    return {name: _TypedList(column) for name, column in columns.items()}
