"""JSON files in any layout: lines, arrays, objects printed over several lines, or one object that holds the rows.

    {"data": [{"text": "a"}, {"text": "b"}], "version": 2}      wrapped
    {"text": ["a", "b"], "n": [1, 2]}                           a list for each column
    {"text": {"0": "a", "1": "b"}}                              pandas' `columns`, its default
    {"0": {"text": "a"}, "1": {"text": "b"}}                    pandas' `index`
    {"columns": ["text"], "data": [["a"], ["b"]]}               pandas' `split`

An object may also be a row itself, as in a folder with a file for each document or chat.
"""

import codecs
import json
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import INVALID_UTF8, Row, has_lone_surrogate
from hf_dataprep.io.formats import blocks
from hf_dataprep.io.formats.blocks import Block, Entry, Packed, RowsBlock, refuse_repeated_columns, row_blocks
from hf_dataprep.io.formats.json_lines import TOO_DEEP, JsonLinesBlock, as_row, json_line_blocks
from hf_dataprep.io.formats.plain_text import ROW_TOO_LARGE
from hf_dataprep.io.formats.streams import DamagedFile, OpenFile, ReadSettings

_KEYS_OF_A_MESSAGE = {"role", "from", "content", "value", "text"}
_KEYS_OF_A_SPEAKER = {"role", "from"}

_BRACE_ALONE_AND_THEN_A_KEY = re.compile(rb'\{\s*[\r\n]\s*"')
_INDENTED_VALUE = re.compile(rb'\s+["{]')
_NOT_A_SEPARATOR = re.compile(r"[^\s,]")
_LONGEST_CUT_TOKEN = 16  # an error this near the end may be only a literal or an escape that was cut in two


def _rows_inside(whole: Row, settings: ReadSettings) -> Sequence[object] | None:
    """None if the object is a row itself."""
    wanted = _wanted(whole, settings)
    if not wanted:
        return _split_rows(whole) or _indexed_rows(whole, settings) or _wrapped_rows(whole, settings)
    if settings.format == "jsonl":
        return None
    return _rows_of_lists(whole, wanted, settings) or _rows_of_indexed_columns(whole, settings)


def _wanted(keys: Iterable[str], settings: ReadSettings) -> list[str]:
    return [key for key in keys if key.lower() in settings.wanted_columns]


def _split_rows(whole: Row) -> list[Row] | None:
    names = whole.get("columns")
    records = whole.get("data")
    if not (isinstance(names, list) and isinstance(records, list)):
        return None
    if not all(isinstance(record, list) and len(record) == len(names) for record in records):
        return None
    names = [str(name) for name in names]
    refuse_repeated_columns(names)
    return [dict(zip(names, record, strict=True)) for record in records]


def _indexed_rows(whole: Row, settings: ReadSettings) -> list[Row] | None:
    rows = list(whole.values())
    if not all(isinstance(row, dict) for row in rows):
        return None
    return rows if all(map(str.isdigit, whole)) or _wanted(rows[0], settings) else None


def _is_list_of_rows(value: object) -> bool:
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return False
    return _KEYS_OF_A_SPEAKER.isdisjoint(key.lower() for key in value[0])  # or else it is one chat's turns


def _wrapped_rows(whole: Row, settings: ReadSettings) -> list[object] | None:
    lists = {key: value for key, value in whole.items() if _is_list_of_rows(value)}
    usable = {key: rows for key, rows in lists.items() if _wanted(rows[0], settings)}
    if len(usable) > 1:
        raise DataprepError(
            f"it is one object with several lists of rows: {', '.join(usable)}. "
            "Save the list to read as a file of its own."
        )
    candidates = usable or lists
    return next(iter(candidates.values())) if len(candidates) == 1 else None


def _rows_of_lists(whole: Row, wanted: list[str], settings: ReadSettings) -> list[Row] | None:
    column = whole[wanted[0]]
    if not isinstance(column, list) or len(column) < 2 or any(isinstance(item, dict) for item in column):
        return None
    if not all(isinstance(values, list) and len(values) == len(column) for values in whole.values()):
        return None
    could_be_paragraphs = len(whole) == 1 and isinstance(column[0], str)
    if could_be_paragraphs and not settings.is_format_given:
        raise DataprepError(
            f"it is one object with a list under {wanted[0]!r}. "
            'Use `Source(format="json")` for a row for each item, or `Source(format="jsonl")` for one row.'
        )
    return [dict(zip(whole, values, strict=True)) for values in zip(*whole.values(), strict=True)]


def _rows_of_indexed_columns(whole: Row, settings: ReadSettings) -> list[Row] | None:
    index = next(iter(whole.values()))
    if not all(isinstance(column, dict) and column.keys() == index.keys() for column in whole.values()):
        return None
    names_a_nested_column = any(f"{name}.{key}".lower() in settings.wanted_columns for name in whole for key in index)
    if names_a_nested_column or not _KEYS_OF_A_MESSAGE.isdisjoint(index):
        return None
    return [{name: column[key] for name, column in whole.items()} for key in index]


class _ValuesBlock(RowsBlock):
    def pack(self) -> Packed:
        """As JSON, since a table would give each row the keys of all the others."""
        parsed = self.rows()
        problems = parsed.problems
        lines = None if parsed.lines is None else array("q", parsed.lines)

        def unpack(content: bytes) -> Block:
            entries = [problems.get(position, row) for position, row in enumerate(json.loads(content))]
            return RowsBlock(entries, len(content), lines)

        return Packed(json.dumps(parsed.values, ensure_ascii=False).encode(), unpack)


class _ValueReader:
    """The items of top-level arrays, or top-level objects, holding little more than one of them in memory."""

    def __init__(self, content: Iterator[bytes]) -> None:
        self._content = content
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._parser = json.JSONDecoder()
        self._text = ""
        self._position = 0
        self._line = 1

    def entries(self) -> Iterator[Entry]:
        is_in_array = False
        while self._skip_separators():
            bracket = "]" if is_in_array else "["
            if self._text[self._position] == bracket:
                self._position += 1
                is_in_array = not is_in_array
            else:
                yield self._read_value()
        if is_in_array:
            raise DamagedFile("the JSON array is never closed", self._line)

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _skip_separators(self) -> bool:
        """Whether anything follows them."""
        while True:
            found = _NOT_A_SEPARATOR.search(self._text, self._position)
            self._move_to(found.start() if found else len(self._text))
            if found:
                return True
            if not self._read_more():
                return False

    def _read_more(self) -> bool:
        """Double the text that is not parsed yet, so that a long row costs linear time. False at the end."""
        unparsed = self._text[self._position :]
        wanted_bytes = min(len(unparsed), blocks.MAX_ROW_BYTES - len(unparsed))
        more = []
        try:
            for data in self._content:
                more.append(self._decoder.decode(data))
                wanted_bytes -= len(data)
                if wanted_bytes < 0:
                    break
        except DamagedFile as damage:
            raise DamagedFile(damage.cause, self._line) from None
        self._text = "".join([unparsed, *more])
        self._position = 0
        return bool(more)

    def _read_value(self) -> Entry:
        value, end = self._parse_value()
        written = self._text[self._position : end]
        entry = Entry(INVALID_UTF8 if has_lone_surrogate(written) else as_row(value), len(written), self._line)
        self._move_to(end)
        return entry

    def _parse_value(self) -> tuple[object, int]:
        """The value at the current position, and where it ends."""
        while True:
            try:
                return self._parser.raw_decode(self._text, self._position)
            except RecursionError:
                raise DamagedFile(TOO_DEEP.detail, self._line, TOO_DEEP.reason) from None
            except json.JSONDecodeError as error:
                failed_line = self._line + self._text.count("\n", self._position, error.pos)
                is_cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_CUT_TOKEN
                if is_cut and len(self._text) - self._position > blocks.MAX_ROW_BYTES:
                    raise DamagedFile(ROW_TOO_LARGE.detail, self._line, ROW_TOO_LARGE.reason) from None
                if not (is_cut and self._read_more()):
                    raise DamagedFile(f"invalid JSON ({error.msg})", failed_line) from None
            except ValueError as error:  # a number with thousands of digits
                raise DamagedFile(f"invalid JSON ({error})", self._line) from None


def _is_line_delimited(head: bytes) -> bool:
    """The content decides between lines and one document, since `.json` and `.jsonl` are used for both."""
    head = head.removeprefix(codecs.BOM_UTF8).lstrip()
    if head.startswith(b"[") or _BRACE_ALONE_AND_THEN_A_KEY.match(head):
        return False
    first_line, _, rest = head.partition(b"\n")
    ends_open = first_line.startswith(b"{") and first_line[1:].rstrip(b" \t\r").endswith((b",", b"[", b"{"))
    return not (ends_open and _INDENTED_VALUE.match(rest))


def _has_one_row(block: Block) -> bool:
    return block.has_one_line() if isinstance(block, JsonLinesBlock) else len(block.rows().values) == 1


def _unwrapped(found: Iterator[Block], settings: ReadSettings) -> Iterator[Block]:
    """Where a file is a single object, its rows may be inside that."""
    first = next(found, None)
    if first is None:
        return
    if not _has_one_row(first):
        yield first
        yield from found
        return
    try:
        second = next(found, None)
    except DamagedFile:
        yield first
        raise
    if second is not None:
        yield from chain([first, second], found)
        return
    whole = next(iter(first.rows().values), None)
    rows = _rows_inside(whole, settings) if whole else None
    if rows is None:
        yield first
    else:
        yield from row_blocks((Entry(as_row(row), first.size // len(rows)) for row in rows), kind=_ValuesBlock)


def has_several_lines_of_rows(file: OpenFile) -> bool:
    """A single line may be an object that holds the rows."""
    head = file.plain_head()
    return head is not None and _is_line_delimited(head) and file.has_second_line()


def json_blocks(file: OpenFile, if_not_json: str | None = None) -> Iterator[Block]:
    """`if_not_json` is the error for a file that may hold anything, and does not start as JSON does."""
    content = file.text()
    if not file.is_whole:
        return json_line_blocks(content)
    try:
        head = next(content, b"")
    except DamagedFile as damage:
        raise DamagedFile(damage.cause, line=1) from None
    start = head.lstrip()[:1]
    if if_not_json and start not in (b"", b"{", b"["):
        raise DataprepError(if_not_json)
    content = chain([head], content)
    if _is_line_delimited(head):
        found = json_line_blocks(content)
    else:
        found = row_blocks(_ValueReader(content).entries(), kind=_ValuesBlock)
    return _unwrapped(found, file.settings) if start == b"{" else found
