"""The rows of a JSON file that is one object.

    {"data": [{"text": "a"}, {"text": "b"}], "version": 2}      wrapped
    {"text": ["a", "b"], "n": [1, 2]}                           a list for each column
    {"text": {"0": "a", "1": "b"}}                              pandas' `columns`, its default
    {"0": {"text": "a"}, "1": {"text": "b"}}                    pandas' `index`
    {"columns": ["text"], "data": [["a"], ["b"]]}               pandas' `split`

An object may also be a row itself, as in a folder with a file for each document or chat.
"""

from collections.abc import Iterable, Sequence

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.formats.settings import ReadSettings
from hf_dataprep.io.formats.tables import refuse_repeated_columns
from hf_dataprep.io.rows.arrow import Row

_KEYS_OF_A_MESSAGE = {"role", "from", "content", "value", "text"}
_KEYS_OF_A_SPEAKER = {"role", "from"}


def rows_inside(whole: Row, settings: ReadSettings) -> Sequence[object] | None:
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
