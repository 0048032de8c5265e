"""JSON Lines. Python's parser decides what a line means, and Arrow's reads the blocks on which both must agree."""

import io
import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.json
import xxhash
from numpy.typing import NDArray

from hf_dataprep.core.workers import unlocked_cached_property
from hf_dataprep.io.arrow import (
    INVALID_UTF8,
    LONE_SURROGATE,
    Problem,
    Row,
    count_fields,
    has_lone_surrogate,
    rows_to_table,
    take_rows,
)
from hf_dataprep.io.formats import blocks
from hf_dataprep.io.formats.blocks import Block, Packed, Parsed, RowsBlock, as_one_array, parsed_rows
from hf_dataprep.io.formats.plain_text import ROW_TOO_LARGE, line_runs

_MAX_DEPTH = 200
TOO_DEEP = Problem("nested too deeply", f"A row may nest {_MAX_DEPTH} levels. Flatten it.")
_NOT_AN_OBJECT = Problem("not a JSON object", 'Each row must be an object, such as {"text": "..."}.')

_DOS_END_OF_FILE = b"\x1a"
_SAMPLED_LINES = 8
_FIRST_INEXACT_FLOAT = 2**53

# Arrow's memory grows as rows times fields, so it gets only modest schemas.
_MOST_ARROW_FIELDS = 64
_DEEPEST_ARROW_TYPE = 8


def _is_too_deep(value: Row) -> bool:
    level: list[dict[str, object] | list[object]] = [value]
    for _ in range(_MAX_DEPTH):
        children = chain.from_iterable(item.values() if isinstance(item, dict) else item for item in level)
        level = [child for child in children if isinstance(child, dict | list)]
        if not level:
            return False
    return True


def as_row(value: object) -> Row | Problem:
    """A parsed JSON value, if it can be a row."""
    if not isinstance(value, dict):
        return _NOT_AN_OBJECT
    if _is_too_deep(value):
        return TOO_DEEP
    if has_lone_surrogate(value):
        return LONE_SURROGATE
    return value


def _parse_line(line: bytes) -> Row | Problem:
    try:
        row = msgspec.json.decode(line)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
        return _parse_refused_line(line)
    if not isinstance(row, dict):
        return _NOT_AN_OBJECT
    is_flat = {dict, list}.isdisjoint(map(type, row.values()))
    return TOO_DEEP if not is_flat and _is_too_deep(row) else row


def _parse_refused_line(line: bytes) -> Row | Problem:
    """The standard library also takes the NaN that it writes, and explains failures better."""
    try:
        return as_row(json.loads(line.decode("utf-8-sig")))
    except UnicodeDecodeError:
        return INVALID_UTF8
    except RecursionError:
        return TOO_DEEP
    except json.JSONDecodeError as error:
        return Problem("invalid JSON", f"{error.msg.removesuffix(' at')} at column {error.colno}. Correct the line.")
    except ValueError as error:  # a number with thousands of digits
        return Problem("invalid JSON", f"{error}. Correct the line.")


class _ObjectLines(NamedTuple):
    """Where each line that is not empty lies in a block."""

    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    numbers: NDArray[np.int64]  # from 0


def _find_newlines(data: bytes) -> NDArray[np.int64]:
    """A file object finds them with `memchr`, which on long lines is several times as fast as NumPy."""
    return np.fromiter(map(len, io.BytesIO(data)), np.int64).cumsum() - 1


def _find_object_lines(data: bytes) -> _ObjectLines | None:
    """None unless each line is empty, or starts with { and ends with }. Then no value can go on to the next line."""
    content = np.frombuffer(data, np.uint8)
    newlines = _find_newlines(data)
    starts = np.concatenate([[0], newlines[:-1] + 1])
    ends = newlines - (content[newlines - 1] == ord("\r"))
    numbers = np.flatnonzero(ends > starts)
    starts = starts[numbers]
    ends = ends[numbers]
    if (content[starts] == ord("{")).all() and (content[ends - 1] == ord("}")).all():
        return _ObjectLines(starts, ends, numbers)
    return None


def _guess_type(values: Sequence[object], whole: pa.DataType, depth: int = 0) -> pa.DataType:
    """A type for values like these, with `whole` for whole numbers. Arrow refuses a wrong guess, which costs time."""
    present = [value for value in values if value is not None]
    if not present or depth > _DEEPEST_ARROW_TYPE:
        return pa.large_string()
    if isinstance(present[0], dict):
        objects = [value for value in present if isinstance(value, dict)]
        keys = dict.fromkeys(chain.from_iterable(objects))
        return pa.struct({key: _guess_type([one.get(key) for one in objects], whole, depth + 1) for key in keys})
    if isinstance(present[0], list):
        items = [item for value in present if isinstance(value, list) for item in value[:_SAMPLED_LINES]]
        return pa.list_(_guess_type(items, whole, depth + 1))
    if isinstance(present[0], bool):
        return pa.bool_()
    if all(isinstance(value, int) for value in present):
        return whole
    return pa.large_string() if isinstance(present[0], str) else pa.float64()


def _has_only_finite_numbers(values: pa.Array) -> bool:
    if pa.types.is_struct(values.type):
        return all(_has_only_finite_numbers(values.field(number)) for number in range(values.type.num_fields))
    if pa.types.is_list(values.type):
        return _has_only_finite_numbers(values.values)
    if pa.types.is_floating(values.type):
        return bool(np.isfinite(np.frombuffer(values.buffers()[1] or b"", np.float64, len(values))).all())
    return True


def _read_with_arrow(data: bytes, schema: pa.Schema, num_rows: int) -> pa.Table | None:
    """The rows, parsed without the GIL, or None wherever Python might read them otherwise.

    Every value has to fit the schema, so no key, and no nesting, can go unseen.
    """
    if b"\0" in data:  # Arrow takes it for the end
        return None
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    parsing = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
    try:
        table = pyarrow.json.read_json(pa.BufferReader(data), reading, parsing)
        table.validate(full=True)  # finds invalid UTF-8 and lone surrogates
    except (pa.ArrowException, UnicodeDecodeError):
        return None
    if table.num_rows != num_rows:  # two objects on one line
        return None
    # Arrow also takes spellings such as Inf, and numbers of any length.
    is_finite = all(_has_only_finite_numbers(as_one_array(column)) for column in table.columns)
    return table if is_finite else None


def _would_python_give(values: pa.Array, kind: pa.DataType) -> bool:
    """Whether Python's rows would give these values as `kind`, which is the type that it gives the first of them."""
    if pa.types.is_struct(values.type):
        if not pa.types.is_struct(kind) or kind.names != values.type.names:
            return False
        inside = [(values.field(field.name), field.type) for field in kind]
    elif pa.types.is_list(values.type):
        if not pa.types.is_list(kind):
            return False
        inside = [(values.values, kind.value_type)]
    elif pa.types.is_floating(values.type):
        # To Python, -0 is a whole number without a sign, and a large whole number is no float.
        numbers = np.frombuffer(values.buffers()[1] or b"", np.float64, len(values))
        is_doubtful = (np.abs(numbers) >= _FIRST_INEXACT_FLOAT) | ((numbers == 0) & np.signbit(numbers))
        return kind == values.type and not is_doubtful.any()
    else:
        return bool(kind == (pa.string() if values.type == pa.large_string() else values.type))
    # A null inside an object may stand for a key that it lacks.
    return all(not part.null_count and _would_python_give(part, part_kind) for part, part_kind in inside)


def _as_python_would_give(table: pa.Table, first_row: Row) -> pa.Table | None:
    """Rows that Arrow parsed, exactly as `rows_to_table` would give them, or None if that is not certain."""
    schema = rows_to_table([first_row]).schema
    if schema.names != table.column_names:
        return None
    is_certain = all(_would_python_give(as_one_array(table[field.name]), field.type) for field in schema)
    return table.cast(schema) if is_certain else None


class JsonLinesBlock(Block):
    """`data` is whole lines, the last with its newline."""

    def __init__(self, data: bytes, first_line: int) -> None:
        self.size = len(data)
        self._data = data
        self._first_line = first_line
        self._arrow_rows: pa.Table | None = None  # once `text_column` has parsed them

    @unlocked_cached_property
    def digest(self) -> bytes:
        return xxhash.xxh3_128_digest(self._data)

    def _filled_lines(self) -> dict[int, bytes]:
        """By line number."""
        numbered = enumerate(self._data.split(b"\n"), self._first_line)
        return {number: line for number, line in numbered if line and not line.isspace() and line != _DOS_END_OF_FILE}

    @unlocked_cached_property
    def _object_lines(self) -> _ObjectLines | None:
        return None if self.size < blocks.TINY_BLOCK_BYTES else _find_object_lines(self._data)

    def _cut(self, lines: _ObjectLines, position: int) -> bytes:
        return self._data[lines.starts[position] : lines.ends[position]]

    def has_one_line(self) -> bool:
        return b"\n" not in self._data.strip()

    def rows(self) -> Parsed[Sequence[Row | None]]:
        return self._parsed

    @unlocked_cached_property
    def _parsed(self) -> Parsed[Sequence[Row | None]]:
        lines = self._filled_lines()
        return parsed_rows([_parse_line(line) for line in lines.values()], list(lines))

    def take(self, positions: Sequence[int]) -> pa.Table:
        if "_parsed" in vars(self):
            return rows_to_table([self._parsed.values[position] or {} for position in positions])
        if (table := self._take_from_arrow(positions)) is not None:
            return table
        if self._object_lines is not None:
            wanted = [self._cut(self._object_lines, position) for position in positions]
        else:
            lines = list(self._filled_lines().values())
            wanted = [lines[position] for position in positions]
        rows = map(_parse_line, wanted)
        return rows_to_table([row if isinstance(row, dict) else {} for row in rows])

    def _take_from_arrow(self, positions: Sequence[int]) -> pa.Table | None:
        """It spares a second parsing, which would hold the GIL."""
        if self._arrow_rows is None or self._object_lines is None or not len(positions):
            return None
        first_row = _parse_line(self._cut(self._object_lines, positions[0]))
        if isinstance(first_row, Problem):
            return None
        is_every_row = list(positions) == list(range(self._arrow_rows.num_rows))
        table = self._arrow_rows if is_every_row else take_rows(self._arrow_rows, positions)
        return _as_python_would_give(table, first_row)

    def pack(self) -> Packed:
        return Packed(self._data, partial(JsonLinesBlock, first_line=self._first_line))

    def text_column(self, name: str) -> Parsed[pa.Array] | None:
        lines = self._object_lines
        if lines is None:
            return None
        num_rows = len(lines.numbers)
        sample = [_parse_line(self._cut(lines, position)) for position in range(min(num_rows, _SAMPLED_LINES))]
        if not sample or any(isinstance(row, Problem) for row in sample):
            return None
        row_type = _guess_type(sample, pa.int64())
        has_text = name in row_type.names and row_type.field(name).type == pa.large_string()
        if not has_text or count_fields(row_type) > _MOST_ARROW_FIELDS:
            return None
        table = _read_with_arrow(self._data, pa.schema(row_type.fields), num_rows)
        if table is None and (with_floats := _guess_type(sample, pa.float64())) != row_type:
            table = _read_with_arrow(self._data, pa.schema(with_floats.fields), num_rows)
        if table is None:
            return None
        self._arrow_rows = table
        return Parsed(as_one_array(table[name]), row_type.names, {}, (lines.numbers + self._first_line).tolist())


def json_line_blocks(content: Iterator[bytes]) -> Iterator[Block]:
    for data, first_line in line_runs(content):
        if data is None:
            yield RowsBlock([ROW_TOO_LARGE], 0, [first_line])
        else:
            yield JsonLinesBlock(data, first_line)
