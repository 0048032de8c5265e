"""Rows to Arrow and back, without changing a value.

Strings stay strings. A column that no Arrow type holds exactly (numbers beside strings, objects with differing keys)
gets Arrow's JSON type, which `datasets` decodes back to the original values.
"""

import json
from array import array
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np
import pyarrow as pa

from hf_dataprep.errors import DataprepError

Row = dict[str, Any]
JSON = pa.json_()
_DEEPEST_TYPE = 16  # Arrow and Parquet refuse very deep types


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _exact_type(values: Iterable[Any], depth: int = 0) -> pa.DataType:
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    if not kinds:
        return pa.null()
    if depth > _DEEPEST_TYPE:
        return JSON
    if kinds == {str}:
        return pa.string()
    if kinds == {int}:
        return pa.int64() if min(present) >= -(2**63) and max(present) < 2**63 else JSON
    if kinds == {int, float}:
        return pa.float64() if all(abs(value) <= 2**53 for value in present if type(value) is int) else JSON
    if kinds <= {list, tuple}:
        item = _exact_type(chain.from_iterable(present), depth + 1)
        return JSON if item == JSON else pa.list_(item)
    if kinds == {dict}:
        keys = present[0].keys()
        if not keys or any(value.keys() != keys for value in present) or set(map(type, keys)) != {str}:
            return JSON
        fields = {key: _exact_type((value[key] for value in present), depth + 1) for key in keys}
        return JSON if JSON in fields.values() else pa.struct(fields)
    try:
        return pa.array(present).type if len(kinds) == 1 else JSON
    except pa.ArrowException:
        return JSON


def json_array(name: str, values: Sequence[Any]) -> pa.Array:
    try:
        texts = [None if value is None else json.dumps(value, ensure_ascii=False) for value in values]
    except TypeError as error:
        raise DataprepError(f"Column {name!r} cannot be stored: {error}. Give it one plain type, or drop it.") from None
    return pa.ExtensionArray.from_storage(JSON, pa.array(texts, pa.string()))


def rows_to_table(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    """Columns come in order of first appearance, and a key that a row lacks is null there."""
    columns = {}
    for name in dict.fromkeys(chain.from_iterable(rows)):
        values = [row.get(name) for row in rows]
        kind = _exact_type(values)
        columns[str(name)] = json_array(name, values) if kind == JSON else pa.array(values, kind)
    return pa.table(columns) if columns else pa.table({"": pa.nulls(len(rows))}).select([])


def holds_json(kind: pa.DataType) -> bool:
    return kind == JSON or any(holds_json(kind.field(i).type) for i in range(kind.num_fields))


def _decode_json(value: Any, kind: pa.DataType) -> Any:
    if value is None:
        return None
    if kind == JSON:
        return json.loads(value)
    if is_list(kind):
        return [_decode_json(item, kind.value_type) for item in value]
    if pa.types.is_struct(kind):
        return {field.name: _decode_json(value[field.name], field.type) for field in kind}
    return value


def column_values(column: pa.ChunkedArray) -> list[Any]:
    values: list[Any] = column.to_pylist()
    return [_decode_json(value, column.type) for value in values] if holds_json(column.type) else values


def table_to_rows(table: pa.Table) -> list[Row]:
    if not table.num_columns:
        return [{} for _ in range(table.num_rows)]
    names = table.column_names
    return [dict(zip(names, row, strict=True)) for row in zip(*map(column_values, table.columns), strict=True)]


def without_arrays(value: Any) -> Any:
    """pandas, and the NumPy format of `datasets`, give arrays and NumPy scalars for lists and values."""
    if isinstance(value, dict):
        return {key: item if type(item) is str else without_arrays(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "mM":
        value = value.tolist()
    is_nested = isinstance(value, list) and value and isinstance(value[0], dict | list | np.ndarray | np.generic)
    return list(map(without_arrays, value)) if is_nested else value


def text_buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The UTF-8 bytes of a null-free `large_string` array, and each text's offset in them, without a copy."""
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    content = np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]]
    content.flags.writeable = False  # numba would compile once more for a writable array
    return content, bounds - bounds[0]


def text_array(texts: Sequence[str]) -> pa.Array:
    """As `large_string`. `pa.array` would import pandas, which takes longer than many a whole job."""
    encoded = [text.encode() for text in texts]
    offsets = array("q", accumulate(map(len, encoded), initial=0))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)
