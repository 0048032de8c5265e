"""CSV and TSV. Every value is read as a string, so `007` stays `007`.

Arrow's reader is faster, but it reads an unclosed quote to the end of the file without a word, losing those rows.
"""

import csv
import io
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow_types import Row
from hf_dataprep.io.blocks import (
    INVALID_UTF8,
    MAX_ROW_BYTES,
    ROW_TOO_LARGE,
    Block,
    Problem,
    has_lone_surrogate,
    row_blocks,
)
from hf_dataprep.io.streams import DamagedFile, line_runs

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
_DELIMITERS = ",\t;|"
MAX_TITLE_LINES = 50


class Layout(NamedTuple):
    usual_delimiter: str  # as the file's name suggests
    delimiter: str | None  # this and the next are the user's choices
    header_line: int | None
    wanted_columns: Collection[str]  # in lower case
    note: Callable[[str], None]


class _Lines:
    """Decoded lines. Those of a record that fails to parse can be put back, so that it costs only its first line."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._runs = line_runs(pieces, has_quoted_newlines=True)
        self._ahead: deque[str] = deque()
        self.taken: list[str] = []

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        while not self._ahead:
            run, line = next(self._runs)
            if run is None:
                raise DamagedFile(ROW_TOO_LARGE.detail, line, ROW_TOO_LARGE.reason)
            self._ahead.extend(io.StringIO(run.decode(errors="surrogateescape"), newline="\n"))
        self.taken.append(self._ahead.popleft())
        return self.taken[-1]

    def put_back(self, keep: int) -> None:
        self._ahead.extendleft(reversed(self.taken[keep:]))
        del self.taken[keep:]


def _find_delimiter(header: str, usual: str) -> str:
    unquoted = "".join(header.split('"')[::2])
    return usual if usual in unquoted else max(usual + _DELIMITERS, key=unquoted.count)


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip().lower() for cell in next(csv.reader([line], delimiter=delimiter))]
    except csv.Error:
        return []


def _is_title(line: list[str], header: list[str]) -> bool:
    """Or else `line` is the header, and `header` a row that happens to hold a column's name."""
    filled = len(list(filter(None, line)))
    is_narrower = filled < len(list(filter(None, header))) and (filled == 1 or len(line) != len(header))
    return is_narrower and not any(map(str.isdigit, header))


def _find_header(lines: _Lines, layout: Layout) -> tuple[int, str] | None:
    """How many lines come before the header, and its delimiter."""
    chosen, first, top = layout.delimiter, None, ""
    for before, line in enumerate(lines):
        if line.lower().startswith("sep=") and len(hint := line.rstrip("\r\n")[4:]) == 1 and first is None:  # Excel's
            chosen = chosen or hint.strip('"\r') or None
        elif before + 1 == layout.header_line or (not layout.header_line and line.strip(" \r\n" + _DELIMITERS)):
            found = before, (delimiter := chosen or _find_delimiter(line, layout.usual_delimiter))
            has_wanted = not set(cells := _cells(line, delimiter)).isdisjoint(layout.wanted_columns)
            if layout.header_line or (has_wanted and not first):
                return found
            if has_wanted and _is_title(_cells(top, delimiter), cells):
                layout.note(f"the header is on line {before + 1}, so the lines above it are not read as rows.")
                return found
            first, top = first or found, top or line
        if first and before >= first[0] + MAX_TITLE_LINES:
            break
    if layout.header_line:
        raise DataprepError(f"it ends before line {layout.header_line}. Check --header-line.")
    return first


def _read_header(lines: _Lines, layout: Layout) -> tuple[list[str], str]:
    if (found := _find_header(lines, layout)) is None:
        return [], layout.usual_delimiter
    before, delimiter = found
    lines.put_back(before)
    try:
        names = [name.strip() for name in next(csv.reader(lines, delimiter=delimiter, strict=True))]
    except csv.Error as error:
        raise DataprepError(f"the header cannot be read ({error}). Correct its quotes.") from None
    if has_lone_surrogate(names):
        raise DataprepError(f"the header is invalid UTF-8. {INVALID_UTF8.detail}")
    names = [name or f"column_{number}" for number, name in enumerate(names, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataprepError(f"the header has the column {repeated[0]!r} twice. Rename one.")
    return names, delimiter


def _repeats_header(fields: list[str], names: list[str]) -> bool:
    """As where files were joined. In a table of one column, it may as well be a row."""
    return len(names) > 1 and fields[1:] == names[1:] and fields[0].lstrip("\ufeff").strip('"') == names[0]


def _records(pieces: Iterator[bytes], layout: Layout) -> Iterator[tuple[Row | Problem, int, int]]:
    lines = _Lines(pieces)
    names, delimiter = _read_header(lines, layout)
    reader, line = csv.reader(lines, delimiter=delimiter, strict=True), 1
    while names:
        line += len(lines.taken)
        lines.taken.clear()
        try:
            fields = next(reader)
            fault = f"It has {len(fields)} fields, and the header has {len(names)}"
        except StopIteration:
            return
        except csv.Error as error:
            fields, fault = None, f"Its quotes do not pair up ({error})"
        if fields is not None and not "".join(fields).strip():
            continue
        if fields is not None and _repeats_header(fields, names):
            layout.note(f"line {line} repeats the header, so it is not read as a row.")
            continue
        if (
            delimiter == "\t"
            and len(lines.taken) > 1
            and {one.count("\t") + 1 for one in lines.taken} == {len(names)} != {1}
        ):
            fields = None  # whole rows between two stray quotes
        if fields is None or len(fields) != len(names):
            literal = lines.taken[0].rstrip("\r\n").split(delimiter)
            is_bare_tsv = delimiter == "\t" and len(literal) == len(names)  # many TSV writers never quote
            if fields is None or is_bare_tsv:
                lines.put_back(1)
            fields = literal if is_bare_tsv else None
        size = sum(map(len, lines.taken))
        if fields is None:
            fix = "Quote values that hold the delimiter, or set --delimiter or --header-line."
            yield Problem("malformed CSV row", f"{fault}. {fix}"), size, line
        else:
            yield INVALID_UTF8 if has_lone_surrogate(fields) else dict(zip(names, fields, strict=True)), size, line


def csv_blocks(pieces: Iterator[bytes], layout: Layout) -> Iterator[Block]:
    return row_blocks(_records(pieces, layout))
