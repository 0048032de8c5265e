"""What `.map(batched=True)` hands to a function, and what it wants back."""

from collections.abc import Mapping, Sequence, Sized
from itertools import pairwise
from types import FrameType

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.formats.blocks import Block
from hf_dataprep.io.formats.tables import RowsBlock, TableBlock
from hf_dataprep.io.formats.texts import check_text_columns, read_texts
from hf_dataprep.io.rows.columns import set_columns
from hf_dataprep.io.rows.problems import Problem
from hf_dataprep.io.sources.memory import checked_row


def is_table(batch: object) -> bool:
    """In the Arrow, pandas or Polars format. `.map` then keeps only the columns that it gets back."""
    return hasattr(batch, "__arrow_c_stream__")


def _untouched_table(batch: object) -> pa.Table | None:
    """The table behind a plain batch, if no column was decoded or changed. Reading it skips Python objects."""
    if type(batch).__name__ != "LazyBatch":
        return None
    state = vars(batch)
    table = state["pa_table"]
    return table if set(state["keys_to_format"]) == set(state["data"]) == set(table.column_names) else None


def _is_column(value: object) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str | dict)


def batch_block(batch: object) -> Block:
    table = pa.table(batch) if is_table(batch) else _untouched_table(batch)
    if table is not None:
        return TableBlock(table)
    columns = dict(batch) if isinstance(batch, Mapping) else {}
    if not columns or not all(map(_is_column, columns.values())):
        raise DataprepError("This function takes batches. Call .map(function, batched=True).")
    rows = (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))
    return RowsBlock([checked_row(row) for row in rows], size=0)


def raise_first_problem(problems: Mapping[int, Problem]) -> None:
    if problems:
        position = min(problems)
        raise DataprepError(f"Row {position} of the batch: {problems[position].reason}. {problems[position].detail}")


def batch_texts(batch: object, text_columns: Sequence[str] | None) -> pa.Array:
    texts = read_texts(batch_block(batch), text_columns)
    if texts.columns:
        check_text_columns("The dataset", texts.columns, text_columns)
    raise_first_problem(texts.problems)
    return texts.values


class _TypedList(list[object]):
    """`.map` wants lists, and would guess their type from the first batch, which may hold only nulls."""

    def __init__(self, column: pa.Array) -> None:
        super().__init__(column.to_pylist())
        self._type = column.type

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array:
        return pa.array(list(self), type or self._type)


def lists_for_the_writer(column: pa.ListArray) -> NDArray[np.object_]:
    """Rows as NumPy arrays, which `Dataset.map` writes without making a Python number of each item."""
    values = column.values.to_numpy()
    rows = (values[start:end] for start, end in pairwise(column.offsets.to_pylist()))
    return np.fromiter(rows, object, len(column))


def goes_to_the_writer(batch: object, caller: FrameType | None) -> bool:
    """Whether `Dataset.map` itself called the function. A user's own function in between may rely on lists."""
    return caller is not None and caller.f_globals["__name__"] == "datasets.arrow_dataset" and not is_table(batch)


def add_columns(batch: object, columns: Mapping[str, pa.Array]) -> pa.Table | dict[str, list[object]]:
    """The result of a function that adds `columns`, in the form that the batch came in."""
    if is_table(batch):
        return set_columns(pa.table(batch), columns)
    return {name: _TypedList(column) for name, column in columns.items()}
