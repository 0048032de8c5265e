"""CSV files, and Excel and OpenDocument workbooks. Every value is read as a string, so `007` stays `007`.

Arrow's CSV reader is faster, but it reads an unclosed quote to the end of the file without a word, losing those rows.
"""

import csv
import io
from collections import deque
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

from hf_dataprep.core.wording import counted
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import INVALID_UTF8, Problem, Row, has_lone_surrogate
from hf_dataprep.io.formats.blocks import MAX_ROW_BYTES, Block, Entry, refuse_repeated_columns, row_blocks
from hf_dataprep.io.formats.names import names_held_out_split
from hf_dataprep.io.formats.plain_text import ROW_TOO_LARGE, line_runs
from hf_dataprep.io.formats.streams import DamagedFile, OpenFile, ReadSettings

_MAX_TITLE_LINES = 50
_DELIMITERS = ",\t;|"
_FIX = "Quote values that hold the delimiter, or set `Source(delimiter=...)` or `Source(header_line=...)`."


def _has_wanted_column(cells: Sequence[str], settings: ReadSettings) -> bool:
    return any(cell.strip().lower() in settings.wanted_columns for cell in cells)


def _is_title(top: Sequence[str], header: Sequence[str]) -> bool:
    """Or else `top` is the header, and `header` a row that happens to hold a column's name."""
    filled_on_top = sum(1 for cell in top if cell.strip())
    filled_in_header = sum(1 for cell in header if cell.strip())
    if filled_on_top >= filled_in_header or any(cell.strip().isdigit() for cell in header):
        return False
    return filled_on_top == 1 or len(top) != len(header)


def _warn_of_title(header_line: int, settings: ReadSettings) -> None:
    settings.warn(f"the header is on line {header_line}, so the lines above it are not read as rows.")


def _header_past_the_end(settings: ReadSettings) -> DataprepError:
    return DataprepError(f"it ends before line {settings.header_line}. Check `Source(header_line=...)`.")


def _column_names(header: Sequence[str]) -> list[str]:
    if has_lone_surrogate(header):
        raise DataprepError(f"the header is invalid UTF-8. {INVALID_UTF8.detail}")
    names = [cell.strip() or f"column_{number}" for number, cell in enumerate(header, 1)]
    refuse_repeated_columns(names)
    return names


class _Lines:
    """Decoded lines. Those of a record that fails to parse can be put back, so that it costs only its first line."""

    def __init__(self, content: Iterator[bytes]) -> None:
        self._runs = line_runs(content, has_quoted_newlines=True)
        self._ahead: deque[str] = deque()
        self.taken: list[str] = []  # since the last record began
        self.first_taken = 1  # the line number of `taken[0]`

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        while not self._ahead:
            data, first_line = next(self._runs)
            if data is None:
                raise DamagedFile(ROW_TOO_LARGE.detail, first_line, ROW_TOO_LARGE.reason)
            self._ahead.extend(io.StringIO(data.decode(errors="surrogateescape"), newline="\n"))
        line = self._ahead.popleft()
        self.taken.append(line)
        return line

    def begin_record(self) -> None:
        self.first_taken += len(self.taken)
        self.taken.clear()

    def put_back(self, keep: int) -> None:
        """All but the first `keep` of the lines taken."""
        self._ahead.extendleft(reversed(self.taken[keep:]))
        del self.taken[keep:]


class _Header(NamedTuple):
    line: int
    text: str
    delimiter: str


def _find_delimiter(line: str, settings: ReadSettings) -> str:
    usual = "\t" if settings.format == "tsv" else ","
    outside_quotes = "".join(line.split('"')[::2])
    if usual in outside_quotes:
        return usual
    return max(usual + _DELIMITERS, key=outside_quotes.count)


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter))
    except csv.Error:
        return []


def _possible_headers(lines: _Lines, settings: ReadSettings) -> Iterator[_Header]:
    """The line that the user named, or else every line that holds something."""
    delimiter = settings.delimiter
    has_begun = False
    for number, line in enumerate(lines, 1):
        text = line.rstrip("\r\n")
        is_excel_hint = text[:-1].lower() == "sep=" and not has_begun
        if is_excel_hint:
            if delimiter is None and text[-1] != '"':
                delimiter = text[-1]
            continue
        is_filled = bool(text.strip(" \r" + _DELIMITERS))
        if number == settings.header_line or (is_filled and not settings.header_line):
            has_begun = True
            yield _Header(number, line, delimiter or _find_delimiter(line, settings))


def _find_header(lines: _Lines, settings: ReadSettings) -> _Header | None:
    """None for a file with nothing in it."""
    candidates = _possible_headers(lines, settings)
    top = next(candidates, None)
    if top is None and settings.header_line:
        raise _header_past_the_end(settings)
    if top is None or settings.header_line or _has_wanted_column(_cells(top.text, top.delimiter), settings):
        return top
    for later in candidates:
        if later.line > top.line + _MAX_TITLE_LINES:
            break
        cells = _cells(later.text, later.delimiter)
        if _has_wanted_column(cells, settings) and _is_title(_cells(top.text, later.delimiter), cells):
            _warn_of_title(later.line, settings)
            return later
    return top


class _RecordReader:
    def __init__(self, lines: _Lines, header: _Header, settings: ReadSettings) -> None:
        self._lines = lines
        self._delimiter = header.delimiter
        self._warn = settings.warn
        self._reader = csv.reader(lines, delimiter=header.delimiter, strict=True)
        lines.put_back(keep=header.line - 1)
        try:
            self._names = _column_names(next(self._reader))
        except csv.Error as error:
            raise DataprepError(f"the header cannot be read ({error}). Correct its quotes.") from None

    def entries(self) -> Iterator[Entry]:
        lines = self._lines
        while self._names:
            lines.begin_record()
            try:
                row = self._read_fields(next(self._reader))
            except StopIteration:
                return
            except csv.Error as error:
                row = self._read_first_line_alone(f"Its quotes do not pair up ({error})")
            if row is not None:
                yield Entry(row, sum(map(len, lines.taken)), lines.first_taken)

    def _read_fields(self, fields: list[str]) -> Row | Problem | None:
        """None for a record that is no row."""
        if not any(map(str.strip, fields)):
            return None
        if self._repeats_header(fields):
            self._warn(f"line {self._lines.first_taken} repeats the header, so it is not read as a row.")
            return None
        if len(fields) == len(self._names) and not self._is_rows_between_stray_quotes():
            return self._as_row(fields)
        fault = f"It has {counted(len(fields), 'field')}, and the header has {len(self._names)}"
        if self._unquoted_fields(self._lines.taken[0]):
            return self._read_first_line_alone(fault)
        return _malformed(fault)

    def _read_first_line_alone(self, fault: str) -> Row | Problem:
        self._lines.put_back(keep=1)
        fields = self._unquoted_fields(self._lines.taken[0])
        return self._as_row(fields) if fields else _malformed(fault)

    def _unquoted_fields(self, line: str) -> list[str] | None:
        """Many TSV writers never quote. These are the line's fields, if it is a whole row when read that way."""
        fields = line.rstrip("\r\n").split("\t")
        return fields if self._delimiter == "\t" and len(fields) == len(self._names) else None

    def _is_rows_between_stray_quotes(self) -> bool:
        taken = self._lines.taken
        return len(taken) > 1 and len(self._names) > 1 and all(map(self._unquoted_fields, taken))

    def _repeats_header(self, fields: list[str]) -> bool:
        """As where files were joined. In a table of one column, it may as well be a row."""
        names = self._names
        return len(names) > 1 and fields[1:] == names[1:] and fields[0].lstrip("\ufeff").strip('"') == names[0]

    def _as_row(self, fields: list[str]) -> Row | Problem:
        if has_lone_surrogate("".join(fields)):
            return INVALID_UTF8
        return dict(zip(self._names, fields, strict=True))


def _malformed(fault: str) -> Problem:
    return Problem("malformed CSV row", f"{fault}. {_FIX}")


def csv_blocks(file: OpenFile) -> Iterator[Block]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))  # Python has only one, for the whole process
    settings = file.settings
    lines = _Lines(file.text())
    header = _find_header(lines, settings)
    if header is not None:
        yield from row_blocks(_RecordReader(lines, header, settings).entries(), has_header=True)


class _Sheet(NamedTuple):
    name: str
    rows: dict[int, list[str]]  # those that hold something, by the number that a spreadsheet shows


def _cell_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:  # a sheet has only floats
        return str(int(value))
    return str(value)


def _read_sheets(file: BinaryIO) -> list[_Sheet]:
    """Those that are not empty."""
    sheets = []
    try:
        workbook = CalamineWorkbook.from_filelike(file)
        for about in workbook.sheets_metadata:
            if about.typ != SheetTypeEnum.WorkSheet:
                continue
            sheet = workbook.get_sheet_by_name(about.name)
            first_number = sheet.start[0] + 1 if sheet.start else 1
            texts = ([_cell_text(value) for value in row] for row in sheet.to_python())
            rows = {number: cells for number, cells in enumerate(texts, first_number) if any(map(str.strip, cells))}
            if rows:
                sheets.append(_Sheet(about.name, rows))
    except CalamineError as error:
        raise DamagedFile(f"it does not open as a spreadsheet ({error})") from None
    return sheets


def _find_sheet_header(sheet: _Sheet, settings: ReadSettings) -> int:
    if settings.header_line:
        return settings.header_line
    top = min(sheet.rows)
    if _has_wanted_column(sheet.rows[top], settings):
        return top
    for number in range(top + 1, top + _MAX_TITLE_LINES + 1):
        cells = sheet.rows.get(number, [])
        if _has_wanted_column(cells, settings) and _is_title(sheet.rows[top], cells):
            return number
    return top


def _is_usable(sheet: _Sheet, settings: ReadSettings) -> bool:
    return _has_wanted_column(sheet.rows.get(_find_sheet_header(sheet, settings), []), settings)


def _of_split(sheets: list[_Sheet], split: str | None) -> list[_Sheet]:
    if split:
        return [sheet for sheet in sheets if sheet.name.lower() == split.lower()]
    return [sheet for sheet in sheets if not names_held_out_split(sheet.name)]


def _entries(sheet: _Sheet, settings: ReadSettings) -> Iterator[Entry]:
    header_number = _find_sheet_header(sheet, settings)
    if header_number not in sheet.rows:
        raise _header_past_the_end(settings)
    if not settings.header_line and header_number != min(sheet.rows):
        _warn_of_title(header_number, settings)
    names = _column_names(sheet.rows[header_number])
    for number, cells in sheet.rows.items():
        if number > header_number:
            yield Entry(dict(zip(names, cells, strict=True)), sum(map(len, cells)), number)


def _chosen_sheets_blocks(file: BinaryIO, settings: ReadSettings) -> Iterator[Block]:
    """The rows of every sheet that has a column which the job can use, or else of the first, but for test sheets."""
    sheets = _read_sheets(file)
    chosen = [sheet for sheet in sheets if _is_usable(sheet, settings)] or sheets[:1]
    chosen = _of_split(chosen, settings.split) or chosen
    if len(sheets) > 1:
        chosen_names = ", ".join(repr(sheet.name) for sheet in chosen)
        settings.warn(f"of its {len(sheets)} sheets, reading {chosen_names}.")
    for sheet in chosen:
        yield from row_blocks(_entries(sheet, settings), has_header=len(chosen) == 1)


def workbook_blocks(file: OpenFile) -> Iterator[Block]:
    return file.out_of_order(lambda stored: _chosen_sheets_blocks(stored, file.settings), magic=b"PK")
