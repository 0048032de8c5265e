"""Finding and reading the header of a table, in CSV files and spreadsheets alike."""

from collections.abc import Sequence

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.formats.settings import ReadSettings
from hf_dataprep.io.formats.tables import refuse_repeated_columns
from hf_dataprep.io.rows.problems import INVALID_UTF8, has_lone_surrogate

MAX_TITLE_LINES = 50


def has_wanted_column(cells: Sequence[str], settings: ReadSettings) -> bool:
    return any(cell.strip().lower() in settings.wanted_columns for cell in cells)


def is_title(top: Sequence[str], header: Sequence[str]) -> bool:
    """Or else `top` is the header, and `header` a row that happens to hold a column's name."""
    filled_on_top = sum(1 for cell in top if cell.strip())
    filled_in_header = sum(1 for cell in header if cell.strip())
    if filled_on_top >= filled_in_header or any(cell.strip().isdigit() for cell in header):
        return False
    return filled_on_top == 1 or len(top) != len(header)


def warn_of_title(header_line: int, settings: ReadSettings) -> None:
    settings.warn(f"the header is on line {header_line}, so the lines above it are not read as rows.")


def header_past_the_end(settings: ReadSettings) -> DataprepError:
    return DataprepError(f"it ends before line {settings.header_line}. Check `Source(header_line=...)`.")


def column_names(header: Sequence[str]) -> list[str]:
    if has_lone_surrogate(header):
        raise DataprepError(f"the header is invalid UTF-8. {INVALID_UTF8.detail}")
    names = [cell.strip() or f"column_{number}" for number, cell in enumerate(header, 1)]
    refuse_repeated_columns(names)
    return names
