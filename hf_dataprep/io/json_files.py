"""JSON Lines, JSON arrays, and objects printed over several lines."""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from hf_dataprep.io import blocks
from hf_dataprep.io.arrow_types import Row, rows_to_table
from hf_dataprep.io.blocks import (
    INVALID_UTF8,
    LONE_SURROGATE,
    ROW_TOO_LARGE,
    Block,
    Problem,
    RowsBlock,
    column_names,
    has_lone_surrogate,
    row_blocks,
)
from hf_dataprep.io.json_kernel import read_column
from hf_dataprep.io.streams import DamagedFile, is_utf8, line_runs

MAX_DEPTH = 200
_NOT_AN_OBJECT = Problem("not a JSON object", 'Each row must be an object, such as {"text": "..."}.')
_TOO_DEEP = Problem("nested too deeply", f"A row may nest {MAX_DEPTH} levels. Flatten it.")
_SPREAD_OBJECT = re.compile(rb'\s*\{\s*\n\s*"|\s*\{[^\n]*[,\[{][ \t\r]*\n\s+["{]')
_SEPARATORS = re.compile(r"[\s,]*")


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        children = chain.from_iterable(item.values() if isinstance(item, dict) else item for item in level)
        if not (level := [child for child in children if isinstance(child, dict | list)]):
            return False
    return True


def _checked(value: Any) -> Row | Problem:
    if not isinstance(value, dict):
        return _NOT_AN_OBJECT
    return _TOO_DEEP if _is_too_deep(value) else LONE_SURROGATE if has_lone_surrogate(value) else value


def parse_line(line: bytes) -> Row | Problem:
    try:
        row = msgspec.json.decode(line)
        if not isinstance(row, dict):
            return _NOT_AN_OBJECT
        is_flat = {dict, list}.isdisjoint(map(type, row.values()))
        return row if is_flat or line.count(b"{") + line.count(b"[") <= MAX_DEPTH else _checked(row)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
        pass  # the standard library also takes the NaN that it writes, and explains failures better
    try:
        return _checked(json.loads(line.decode("utf-8-sig")))
    except UnicodeDecodeError:
        return INVALID_UTF8
    except RecursionError:
        return _TOO_DEEP
    except ValueError as error:
        cause = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else str(error)
        return Problem("invalid JSON", f"{cause}. Correct the line.")


def _find_newlines(content: np.ndarray) -> np.ndarray:
    """`np.flatnonzero(content == 10)`, several times faster by passing over eight bytes at once."""
    marks = np.zeros((len(content) // 8 + 1, 8), bool)
    np.equal(content, 10, out=marks.ravel()[: len(content)])
    groups = np.flatnonzero(marks.view(np.uint64).ravel() != 0)
    rows, places = marks[groups].nonzero()
    return np.asarray(groups[rows] * 8 + places)


class JsonLinesBlock(Block):
    def __init__(self, data: bytes, first_line: int) -> None:
        super().__init__(len(data))
        self._data, self._first_line = data, first_line

    def _plain_line_ends(self) -> np.ndarray | None:
        """Where the lines end, if each starts with { and ends with }, so that every parser sees the same rows."""
        content = np.frombuffer(self._data, np.uint8)
        ends = _find_newlines(content)
        last = content[ends - 1 - (content[ends - 1] == 13)] if len(ends) and ends[0] > 1 else None
        is_plain = last is not None and content[0] == 123 and (content[ends[:-1] + 1] == 123).all()
        return ends if is_plain and np.all(last == 125) else None

    def _numbered_lines(self) -> list[tuple[int, bytes]]:
        lines = enumerate(self._data.split(b"\n"), self._first_line)
        return [(number, line) for number, line in lines if line and not line.isspace() and line != b"\x1a"]

    def rows(self) -> list[Row | None]:
        numbered = self._numbered_lines()
        entries = [parse_line(line) for _, line in numbered]
        self.problems = {position: entry for position, entry in enumerate(entries) if isinstance(entry, Problem)}
        rows = [None if isinstance(entry, Problem) else entry for entry in entries]
        self.lines, self.num_rows, self.columns = [number for number, _ in numbered], len(rows), column_names(rows)
        return rows

    def take(self, positions: Sequence[int]) -> pa.Table:
        if (ends := self._plain_line_ends()) is not None:
            lines = [self._data[ends[i - 1] + 1 if i else 0 : ends[i]] for i in positions]
        else:
            numbered = self._numbered_lines()
            lines = [numbered[position][1] for position in positions]
        return rows_to_table([row if isinstance(row := parse_line(line), dict) else {} for line in lines])

    def text_column(self, name: str) -> pa.Array | None:
        column = read_column(self._data, name) if is_utf8(self._data) else None
        if column is None:
            return None
        self.num_rows, self.columns = len(column.texts), column.keys
        self.lines = (column.lines + self._first_line).tolist()
        return column.texts


def _json_values(pieces: Iterator[bytes]) -> Iterator[tuple[Row | Problem, int, int]]:
    """The items of top-level arrays, or top-level objects, holding little more than one in memory."""
    decode, parse = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode, json.JSONDecoder().raw_decode
    text, position, line, in_array = "", 0, 1, False

    def read_more() -> bool:
        nonlocal text, position
        parts, wanted = [text[position:]], len(text) - position  # doubling keeps a long row linear
        wanted = min(wanted, blocks.MAX_ROW_BYTES - wanted)
        try:
            while wanted >= 0 and (piece := next(pieces, None)) is not None:
                parts.append(decode(piece))
                wanted -= len(piece)
        except DamagedFile as error:
            raise DamagedFile(error.cause, line) from None
        text, position = "".join(parts), 0
        return len(parts) > 1

    while True:
        start = _SEPARATORS.match(text, position).end()  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        position = start
        if position == len(text):
            if read_more():
                continue
            if in_array:
                raise DamagedFile("the JSON array is never closed", line)
            return
        if text[position] == "[]"[in_array]:
            position, in_array = position + 1, not in_array
            continue
        try:
            value, end = parse(text, position)
        except RecursionError:
            raise DamagedFile(_TOO_DEEP.detail, line, _TOO_DEEP.reason) from None
        except ValueError as error:
            failed_at = line + text.count("\n", position, getattr(error, "pos", position))
            cut_short = "Unterminated" in str(error) or getattr(error, "pos", 0) > len(text) - 16
            if cut_short and len(text) - position > blocks.MAX_ROW_BYTES:
                raise DamagedFile(ROW_TOO_LARGE.detail, line, ROW_TOO_LARGE.reason) from None
            if cut_short and read_more():
                continue
            raise DamagedFile(f"invalid JSON ({getattr(error, 'msg', error)})", failed_at) from None
        source = text[position:end]
        yield INVALID_UTF8 if has_lone_surrogate(source) else _checked(value), len(source), line
        position, line = end, line + source.count("\n")


def is_line_delimited(head: bytes) -> bool:
    """The content decides between lines and one document, since `.json` and `.jsonl` are used for both."""
    head = head.removeprefix(codecs.BOM_UTF8)
    return not (head.lstrip().startswith(b"[") or _SPREAD_OBJECT.match(head))


def json_line_blocks(pieces: Iterator[bytes]) -> Iterator[Block]:
    for run, line in line_runs(pieces):
        yield RowsBlock([ROW_TOO_LARGE], 0, [line]) if run is None else JsonLinesBlock(run, line)


def json_blocks(pieces: Iterator[bytes]) -> Iterator[Block]:
    try:
        head = next(pieces, b"")
    except DamagedFile as error:
        raise DamagedFile(error.cause, 1) from None
    pieces = chain([head], pieces)
    return json_line_blocks(pieces) if is_line_delimited(head) else row_blocks(_json_values(pieces))
