"""Parsing a word list that is a text file.

It cannot be read as a corpus is, since it is not quite a table: it need have no header, a frequency may be missing, a
word may itself be a quote mark, and lists that were joined by hand mix their delimiters. So its delimiter is told from
its entries, and `csv.reader` is given one row at a time.
"""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from hf_dataprep.errors import DataprepError

_WORD_TITLE = re.compile(r"(?:word|token|term)s?", re.IGNORECASE)
_FREQUENCY_TITLE = re.compile(r"freq\w*|\w*counts?|weights?|occurrences|n|词频|频率|频次|تعداد|فراوانی", re.IGNORECASE)

_MAX_LINES_IN_A_ROW = 10
# Few writers of tabs quote anything, so there quotes belong to the word unless the frequency or a title has them too.
_QUOTING_WITH_TABS = re.compile(r'"\t"|\t"\d[^"\t]*"')

_PUNCTUATION_DELIMITERS = (",", ";", "|")
_MAX_TITLE_LINES = 50
_EXCEL_HINT = re.compile("sep=(.)", re.IGNORECASE)
_ENOUGH_NUMBERED_LINES = 10  # fewer may all be names such as "Route 66"


class RawEntry(NamedTuple):
    """An entry as it was given, before any check."""

    word: object
    frequency: str  # empty if none was given
    place: str  # such as "line 3" or "entry 3"


class Columns(NamedTuple):
    """The positions of a table's columns."""

    word: int
    frequency: int | None


def find_columns(titles: Sequence[str]) -> Columns | None:
    """Where the words and their frequencies are, or None if no title shows the words."""

    def first(pattern: re.Pattern[str]) -> int | None:
        return next((position for position, title in enumerate(titles) if pattern.fullmatch(title.strip())), None)

    word = first(_WORD_TITLE)
    return None if word is None else Columns(word, first(_FREQUENCY_TITLE))


def parse_lines(lines: list[str], delimiter: str | None, header_line: int | None) -> tuple[str | None, list[RawEntry]]:
    """Its header and its entries. A file that could mean two things is refused."""
    filled = {number: line.rstrip(" ") for number, line in enumerate(lines, 1) if line.strip()}
    top = min(filled, default=0)
    if hint := _EXCEL_HINT.fullmatch(filled.get(top, "")):
        delimiter = delimiter or hint[1]
        del filled[top]
    if start := header_line or _header_under_title(filled, delimiter):
        filled = {number: text for number, text in filled.items() if number >= start}
    if not filled:
        return None, []
    delimiter = delimiter or _find_delimiter(filled)

    rows = _rows(filled, lines, delimiter)
    first_row = next(rows)
    first_line, first_text, titles = first_row
    columns = _unusual_columns(titles)
    is_named_header = first_line == header_line
    has_header = is_named_header or columns is not None or _is_header(*_split_entry(first_text, titles, delimiter))
    if has_header and not is_named_header and len(titles) == 1 and first_text.lower() not in ("word", "words"):
        raise _word_or_header(first_line, first_text)

    entries = []
    empty_row = delimiter * (len(titles) - 1)  # as a spreadsheet saves one
    repeated_header = first_text if has_header and len(titles) > 1 else None  # where files were joined
    for line, text, cells in rows if has_header else chain([first_row], rows):
        if text != empty_row and text.lstrip("\ufeff") != repeated_header:
            word, frequency = _split_entry(text, cells, delimiter) if columns is None else _pick_cells(cells, columns)
            entries.append(RawEntry(word, frequency, f"line {line}"))
    if not has_header and _starts_without_frequency(entries):
        raise _word_or_header(first_line, first_text)
    return first_text if has_header else None, entries


def _rows(filled: Mapping[int, str], lines: list[str], delimiter: str) -> Iterator[tuple[int, str, list[str]]]:
    """The number and the text of each row's first line, and its cells. A quoted word may run over several lines."""
    next_line = 0
    for number, text in filled.items():
        if number < next_line:
            continue
        if '"' in text and text.count('"') % 2 == 1:
            cells = _cells(text, delimiter, lines[number - 1 : number - 1 + _MAX_LINES_IN_A_ROW])
            next_line = number + 1 + sum(cell.count("\n") for cell in cells)
        else:
            cells = _cells(text, delimiter)
        yield number, text, cells


def _cells(text: str, delimiter: str, lines: Sequence[str] = ()) -> list[str]:
    """Of the row that starts with `text`, and may go on in `lines`. Stray quote marks are part of a word."""
    if '"' in text:
        reader = csv.reader((f"{line}\n" for line in lines or [text]), delimiter=delimiter, strict=True)
        with suppress(csv.Error):
            cells = next(reader)
            if reader.line_num == 1:
                is_quoted = delimiter != "\t" or _QUOTING_WITH_TABS.search(text) is not None
            else:
                swallows_other_rows = any("\t" in cell for cell in cells)
                is_quoted = len(cells) > 1 and delimiter != " " and not swallows_other_rows
            if is_quoted:
                return cells
    return text.split() if delimiter == " " else text.split(delimiter)


def _split_entry(text: str, cells: list[str], delimiter: str) -> tuple[str, str]:
    """The word and the frequency of a row that has only those, in that order. A missing frequency is empty."""
    if delimiter == "\t" and len(cells) == 2:  # nearly every row of a long list, so it takes the short way
        return cells[0].rstrip(" "), cells[1].strip()

    is_in_quoted_word = text.startswith('"') and delimiter in _PUNCTUATION_DELIMITERS
    if delimiter != "\t" and "\t" in text and not is_in_quoted_word:  # a tab parts them in any list
        word, frequency = _split_entry(text, _cells(text, "\t"), "\t")
    elif delimiter != " ":
        word, frequency = cells[0], delimiter.join(cells[1:])  # so that a third cell is an error, and is not dropped
    elif " " in text.lstrip(" "):
        word, _, frequency = text.rpartition(" ")
    else:
        word, frequency = text, ""
    return word.rstrip(" "), frequency.strip().rstrip(delimiter)


def _pick_cells(cells: list[str], columns: Columns) -> tuple[str, str]:
    def cell(position: int | None) -> str:
        return cells[position] if position is not None and position < len(cells) else ""

    return cell(columns.word).rstrip(" "), cell(columns.frequency).strip()


def _word_or_header(line: int, text: str) -> DataprepError:
    return DataprepError(
        f"line {line}: {text[:60]!r} may be a word or a header. If it is a word, put a tab and a frequency "
        f"after it. If not, use `Source(header_line={line})`."
    )


def _is_header(word: str, frequency: str) -> bool:
    """Only by its titles, so that a bad frequency on the first line is still an error."""
    if any(character.isdigit() for character in frequency):
        return False
    return bool(_WORD_TITLE.fullmatch(word) or _FREQUENCY_TITLE.fullmatch(frequency))


def _unusual_columns(titles: list[str]) -> Columns | None:
    """The columns of a header that puts the word after something else, or that has more than two."""
    if any(title.isdigit() for title in titles):
        return None
    columns = find_columns(titles)
    if columns is None:
        return None
    is_usual = columns.word == 0 and sum(title != "" for title in titles) <= 2
    return None if is_usual else columns


def _starts_without_frequency(entries: list[RawEntry]) -> bool:
    """Whether the first entry has no frequency, though most entries have one."""
    if not entries or entries[0].frequency:
        return False
    return sum(entry.frequency != "" for entry in entries) > len(entries) / 2


def _header_delimiter(text: str, choices: tuple[str, ...]) -> str | None:
    """The delimiter with which a line has a title for the words and one for their frequencies."""
    for delimiter in choices:
        columns = find_columns(_cells(text, delimiter))
        if columns is not None and columns.frequency is not None:
            return delimiter
    return None


def _header_under_title(filled: Mapping[int, str], delimiter: str | None) -> int | None:
    """The line of a header that has both titles. What stands above it is a title, unless that has frequencies too."""
    choices = (delimiter,) if delimiter else ("\t", *_PUNCTUATION_DELIMITERS)
    above: list[str] = []
    for number, text in islice(filled.items(), _MAX_TITLE_LINES):
        if found := _header_delimiter(text, choices):
            frequencies = [_split_entry(line, _cells(line, found), found)[1] for line in above]
            is_among_entries = sum(map(str.isdigit, frequencies)) > len(above) / 2
            return None if is_among_entries else number
        above.append(text)
    return None


def _find_delimiter(filled: Mapping[int, str]) -> str:
    """It is chosen for the whole file, so that `Route 66` in a list without frequencies stays whole."""
    first = next(iter(filled.values()))
    if from_header := _header_delimiter(first, ("\t", *_PUNCTUATION_DELIMITERS, " ")):
        return from_header

    without_tab = {number: text for number, text in filled.items() if "\t" not in text}
    for delimiter in (*_PUNCTUATION_DELIMITERS, " "):
        word, frequency = _split_entry(first, _cells(first, delimiter), delimiter)
        if "\t" not in first and frequency and _is_header(word, frequency):
            return delimiter

        ends_in_number = re.compile(rf'\S{re.escape(delimiter)} *"?[-+]?\d[\d.]*"?$')
        numbered = [number for number, text in without_tab.items() if ends_in_number.search(text)]
        if delimiter == " " and len(without_tab) == len(filled):
            voters = len(filled)  # words hold spaces too, so every line has a say
        else:
            voters = sum(delimiter in text[1:] for text in without_tab.values())
        if numbered and len(numbered) >= voters / 2:
            _refuse_doubtful_numbers(delimiter, numbered, filled)
            return delimiter
    return "\t"


def _refuse_doubtful_numbers(delimiter: str, numbered: list[int], filled: Mapping[int, str]) -> None:
    """The numbers that end some rows may be frequencies, or parts of words such as `COVID 19` and `10,000`."""
    if delimiter == " ":
        is_clear = len(numbered) == len(filled) and len(filled) >= _ENOUGH_NUMBERED_LINES
    else:
        is_clear = len(numbered) > len(filled) / 2
    if not is_clear:
        line = numbered[0]
        raise DataprepError(
            f"line {line}: {filled[line][:60]!r} may be one word, or a word and its frequency. If such numbers "
            f'belong to the words, end each line with a tab. If not, use `Source(delimiter="{delimiter}")`.'
        )
