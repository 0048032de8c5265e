"""Excel and OpenDocument workbooks. Every value is read as a string, as from the CSV file of the same sheet."""

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

from hf_dataprep.io.formats import headers
from hf_dataprep.io.formats.blocks import Block
from hf_dataprep.io.formats.names import names_held_out_split
from hf_dataprep.io.formats.settings import ReadSettings
from hf_dataprep.io.formats.streams import DamagedFile
from hf_dataprep.io.formats.tables import Entry, row_blocks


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


def _find_header(sheet: _Sheet, settings: ReadSettings) -> int:
    if settings.header_line:
        return settings.header_line
    top = min(sheet.rows)
    if headers.has_wanted_column(sheet.rows[top], settings):
        return top
    for number in range(top + 1, top + headers.MAX_TITLE_LINES + 1):
        cells = sheet.rows.get(number, [])
        if headers.has_wanted_column(cells, settings) and headers.is_title(sheet.rows[top], cells):
            return number
    return top


def _is_usable(sheet: _Sheet, settings: ReadSettings) -> bool:
    return headers.has_wanted_column(sheet.rows.get(_find_header(sheet, settings), []), settings)


def _of_split(sheets: list[_Sheet], split: str | None) -> list[_Sheet]:
    if split:
        return [sheet for sheet in sheets if sheet.name.lower() == split.lower()]
    return [sheet for sheet in sheets if not names_held_out_split(sheet.name)]


def _entries(sheet: _Sheet, settings: ReadSettings) -> Iterator[Entry]:
    header_number = _find_header(sheet, settings)
    if header_number not in sheet.rows:
        raise headers.header_past_the_end(settings)
    if not settings.header_line and header_number != min(sheet.rows):
        headers.warn_of_title(header_number, settings)
    names = headers.column_names(sheet.rows[header_number])
    for number, cells in sheet.rows.items():
        if number > header_number:
            yield Entry(dict(zip(names, cells, strict=True)), sum(map(len, cells)), number)


def spreadsheet_blocks(file: BinaryIO, settings: ReadSettings) -> Iterator[Block]:
    """The rows of every sheet that has a column which the job can use, or else of the first, but for test sheets."""
    sheets = _read_sheets(file)
    chosen = [sheet for sheet in sheets if _is_usable(sheet, settings)] or sheets[:1]
    chosen = _of_split(chosen, settings.split) or chosen
    if len(sheets) > 1:
        chosen_names = ", ".join(repr(sheet.name) for sheet in chosen)
        settings.warn(f"of its {len(sheets)} sheets, reading {chosen_names}.")
    for sheet in chosen:
        yield from row_blocks(_entries(sheet, settings), has_header=len(chosen) == 1)
