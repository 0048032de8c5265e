"""Rows to Arrow and back, without changing a value, and why a row may not get there.

Strings stay strings. A column that no Arrow type holds exactly (numbers beside strings, objects with differing keys)
gets Arrow's JSON type, which `datasets` decodes back to the original values.
"""

import json
import logging
import re
from array import array
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from itertools import accumulate, chain
from typing import Any, TypeVar, cast
from uuid import UUID

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.errors import DataprepError

logger = logging.getLogger(__name__)


Row = dict[str, Any]
Value = TypeVar("Value")

JSON = pa.json_()

_MAX_COLUMNS = 1000  # Parquet stores each key of a struct as a column too

_DEEPEST_TYPE = 16  # Arrow and Parquet refuse very deep types
_LARGEST_EXACT_FLOAT = 2**53
_INT64 = range(-(2**63), 2**63)
_INTEGERS_THAT_DATASETS_DECODES = range(-(2**63), 2**64)  # in a JSON column
_DECIMAL_DIGITS = 38
_MANY_DIGITS = re.compile(r"\d{19}")


@dataclass(frozen=True)
class Problem:
    """A short `reason` to count a row under, and a `detail` that says what to do."""

    reason: str
    detail: str
    is_expected: bool = False  # left out by the job's own rules, so never an error
    is_fatal: bool = False  # an error even where bad rows are skipped
    is_listed: bool = True  # in the report, row by row
    is_skipping_advised: bool = True  # not where `detail` names an option that keeps the row


INVALID_UTF8 = Problem(
    "invalid UTF-8", 'Save the file as UTF-8, or name its encoding: `Source(encoding="cp1252")`, say.'
)
LONE_SURROGATE = Problem("lone surrogate", "Half of a UTF-16 pair is not text. Remove it, or add the other half.")


def has_lone_surrogate(value: object) -> bool:
    """Whether any string in a value, however deep, cannot be written as UTF-8."""
    if isinstance(value, dict):
        return any(map(has_lone_surrogate, chain(value, value.values())))
    if isinstance(value, list | tuple):
        return any(map(has_lone_surrogate, value))
    if not isinstance(value, str) or value.isascii():
        return False
    try:
        value.encode()
    except UnicodeEncodeError:
        return True
    return False


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def holds_json(kind: pa.DataType) -> bool:
    """Itself, or at any depth."""
    if isinstance(kind, pa.JsonType):
        return True
    return any(holds_json(kind.field(number).type) for number in range(kind.num_fields))


def count_fields(kind: pa.DataType) -> int:
    """At every depth."""
    return sum(1 + count_fields(kind.field(number).type) for number in range(kind.num_fields))


def _exact_type(values: Iterable[object], depth: int = 0) -> pa.DataType:
    """The plainest type that holds all the values unchanged."""
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    if not kinds:
        return pa.null()
    if depth > _DEEPEST_TYPE:
        return JSON
    if kinds == {str}:
        return pa.string()
    if kinds == {int}:
        return _integer_type(cast(list[int], present))
    if kinds == {int, float}:
        is_exact = all(abs(value) <= _LARGEST_EXACT_FLOAT for value in present if isinstance(value, int))
        return pa.float64() if is_exact else JSON
    if kinds <= {list, tuple}:
        item_type = _exact_type(chain.from_iterable(cast(list[list[object]], present)), depth + 1)
        return JSON if item_type == JSON else pa.list_(item_type)
    if kinds == {dict}:
        return _object_type(cast(list[Row], present), depth)
    if len(kinds) > 1:
        return JSON
    try:
        return pa.array(present).type
    except (pa.ArrowException, OverflowError):
        return JSON


def _integer_type(values: list[int]) -> pa.DataType:
    least = min(values)
    most = max(values)
    if least in _INT64 and most in _INT64:
        return pa.int64()
    if least in _INTEGERS_THAT_DATASETS_DECODES and most in _INTEGERS_THAT_DATASETS_DECODES:
        return JSON
    return pa.decimal128(_DECIMAL_DIGITS, 0) if max(-least, most) < 10**_DECIMAL_DIGITS else JSON


def _object_type(objects: list[Row], depth: int) -> pa.DataType:
    """A struct would add nulls for the keys that an object lacks, so it serves only where all have the same."""
    keys = objects[0].keys()
    has_same_keys = all(one.keys() == keys for one in objects)
    if not 0 < len(keys) <= _MAX_COLUMNS or not has_same_keys or any(type(key) is not str for key in keys):
        return JSON
    fields = {key: _exact_type((one[key] for one in objects), depth + 1) for key in keys}
    kind = pa.struct(fields)
    return JSON if JSON in fields.values() or count_fields(kind) > _MAX_COLUMNS else kind


def _as_json_value(value: object) -> int | str:
    """For the values that `json` does not know."""
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, Decimal) and value.as_tuple().exponent == 0:
        return int(value)
    raise TypeError(f"it mixes values of type {type(value).__name__} with others")


@cache
def _warn_once_of_huge_integers(name: str) -> None:
    logger.warning("Column %r has whole numbers that are too large for `datasets`. They are stored as strings.", name)


def _json_text(name: str, value: object) -> str:
    def integer_or_its_digits(digits: str) -> int | str:
        if int(digits) in _INTEGERS_THAT_DATASETS_DECODES:
            return int(digits)
        _warn_once_of_huge_integers(name)
        return digits

    text = json.dumps(value, ensure_ascii=False, default=_as_json_value)
    if _MANY_DIGITS.search(text):
        return json.dumps(json.loads(text, parse_int=integer_or_its_digits), ensure_ascii=False)
    return text


def json_array(name: str, values: Sequence[object]) -> pa.Array:
    """`name` is the column's, for messages."""
    try:
        texts = [None if value is None else _json_text(name, value) for value in values]
    except TypeError as error:
        raise DataprepError(f"Column {name!r} cannot be stored: {error}. Give it one plain type, or drop it.") from None
    return pa.ExtensionArray.from_storage(JSON, pa.array(texts, pa.string()))


def _plain_array(values: list[object], kind: pa.DataType) -> pa.Array:
    """`pa.array` imports pandas, which outlasts a small job. The usual columns do without it."""
    if kind == pa.null():
        return pa.nulls(len(values))
    if None not in values:
        if kind == pa.string():
            return text_array(cast(list[str], values)).cast(kind)
        if kind in (pa.int64(), pa.float64(), pa.bool_()):
            return number_array(np.array(values, {pa.int64(): np.int64, pa.bool_(): bool}.get(kind, np.float64)))
    return pa.array(values, kind)


def rows_to_table(rows: Sequence[Mapping[str, object]]) -> pa.Table:
    """Columns come in order of first appearance, and a key that a row lacks is null there."""
    columns = {}
    for name in dict.fromkeys(chain.from_iterable(rows)):
        values = [row.get(name) for row in rows]
        kind = _exact_type(values)
        columns[str(name)] = json_array(name, values) if kind == JSON else _plain_array(values, kind)
    if not columns:  # a table keeps its number of rows when it loses its last column
        return pa.table({"": pa.nulls(len(rows))}).select([])
    return pa.table(columns)


def _decode_json(value: object, kind: pa.DataType) -> object:
    if isinstance(value, str) and isinstance(kind, pa.JsonType):
        return json.loads(value)
    if isinstance(value, list) and is_list(kind):
        return [_decode_json(item, kind.value_type) for item in value]
    if isinstance(value, dict) and pa.types.is_struct(kind):
        return {field.name: _decode_json(value[field.name], field.type) for field in kind}
    return value


def column_values(column: pa.Array | pa.ChunkedArray) -> list[object]:
    """With JSON decoded."""
    values: list[object] = column.to_pylist()
    if holds_json(column.type):
        return [_decode_json(value, column.type) for value in values]
    return values


def table_to_rows(table: pa.Table) -> list[Row]:
    if not table.num_columns:
        return [{} for _ in range(table.num_rows)]
    names = table.column_names
    columns = [column_values(column) for column in table.columns]
    return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


def checked_row(row: Mapping[str, object]) -> Row | Problem:
    """A row that Python code made, in plain values."""
    plain = _without_arrays(dict(row))
    return LONE_SURROGATE if has_lone_surrogate(plain) else plain


def _without_arrays(value: Value) -> Value:
    """pandas, and the NumPy format of `datasets`, give arrays and NumPy scalars for lists and values."""
    plain: object = value
    if isinstance(value, dict):
        plain = {key: item if type(item) is str else _without_arrays(item) for key, item in value.items()}
    elif isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "mM":  # times would become integers
        plain = value.tolist()
    # Only the first item is looked at, since a list of ids may be long.
    if isinstance(plain, list) and plain and isinstance(plain[0], dict | list | np.ndarray | np.generic):
        plain = [_without_arrays(item) for item in plain]
    return cast(Value, plain)


def table_to_bytes(table: pa.Table) -> memoryview:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return memoryview(sink.getvalue())


def table_from_bytes(content: bytes) -> pa.Table:
    return pa.ipc.open_stream(content).read_all()


def text_buffers(texts: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The UTF-8 bytes of a null-free `large_string` array, and each text's offset in them, without a copy."""
    _, offset_buffer, data_buffer = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    content = np.frombuffer(data_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    content.flags.writeable = False  # numba would compile once more for a writable array
    return content, offsets - offsets[0]


def number_array(values: np.ndarray) -> pa.Array:
    """`pa.array(values)`, without importing pandas, as giving a NumPy array to `take` or `filter` also would."""
    content = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(content)])


def list_array(values: np.ndarray, offsets: NDArray[np.integer]) -> pa.Array:
    """Lists of numbers, without a copy of the values."""
    if offsets[-1] >= 2**31:
        raise DataprepError("One batch has over two billion tokens. Use smaller batches.")
    items = number_array(values)
    buffers = [None, pa.py_buffer(offsets.astype(np.int32))]
    return pa.Array.from_buffers(pa.list_(items.type), len(offsets) - 1, buffers, children=[items])


def text_array(texts: Sequence[str]) -> pa.Array:
    """As `large_string`. `pa.array` would import pandas, which takes longer than many a whole job."""
    encoded = [text.encode() for text in texts]
    offsets = array("q", accumulate(map(len, encoded), initial=0))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)


class ColumnCount:
    """Refuses too many columns. Each row is stored with all of them, so keys that differ cost rows times keys.

    The widest header is allowed on top of the limit, since its file already holds a value for each column.
    """

    def __init__(self) -> None:
        self.names: dict[str, None] = {}  # in order of first appearance
        self._widest_header = 0

    def add(self, label: str, names: Collection[str], has_header: bool) -> None:
        self.names.update(dict.fromkeys(names))
        if has_header:
            self._widest_header = max(self._widest_header, len(names))
        if len(self.names) > self._widest_header + _MAX_COLUMNS:
            raise DataprepError(
                f"{label}: too many columns, such as {next(reversed(self.names))!r}. Rows may have {_MAX_COLUMNS:,} "
                'different keys in all. Move the keys that vary into one object, such as "metadata".'
            )


def find_column(name: str, columns: Collection[str]) -> str | None:
    """The column of that name, or else of that name in another case."""
    if name in columns:
        return name
    return next((column for column in columns if str(column).lower() == name.lower()), None)


def set_columns(table: pa.Table, columns: Mapping[str, pa.Array]) -> pa.Table:
    """Add columns at the end, in place of any of the same names."""
    table = table.drop_columns([name for name in columns if name in table.column_names])
    if not table.num_columns:
        return pa.table(dict(columns))
    for name, column in columns.items():
        table = table.append_column(name, column)
    return table


def take_rows(table: pa.Table, positions: Collection[int]) -> pa.Table:
    try:
        return table.take(number_array(np.fromiter(positions, np.int64, len(positions))))
    except pa.ArrowException:  # Arrow has no `take` for view types
        rows = [table.slice(position, 1) for position in positions]
        return pa.concat_tables([table.slice(0, 0), *rows])
