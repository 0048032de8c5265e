"""Cutting one row of a word list into cells.

`csv.reader` reads whatever is quoted. It cannot simply be given the file, because a word list is not quite a table: a
word may itself be a quote mark, and lists that were joined by hand mix their delimiters.
"""

import csv
import re
from contextlib import suppress
from typing import NamedTuple

_MAX_LINES_IN_A_ROW = 10
# Few writers of tabs quote anything, so there quotes belong to the word unless the frequency or a title has them too.
_QUOTING_WITH_TABS = re.compile(r'"\t"|\t"\d[^"\t]*"')


class Row(NamedTuple):
    line: int  # where it starts, from 1
    text: str  # without spaces at its end


def filled_lines(lines: list[str]) -> list[Row]:
    """A row for each line that is not blank."""
    return [Row(number, line.rstrip(" ")) for number, line in enumerate(lines, 1) if line.strip()]


def join_quoted_lines(filled: list[Row], all_lines: list[str], delimiter: str) -> list[Row]:
    """Where a quoted word runs over several lines, make them one row."""
    rows = []
    next_line = 1
    for row in filled:
        if row.line < next_line:
            continue
        if row.text.count('"') % 2 == 1:
            ahead = all_lines[row.line - 1 : row.line - 1 + _MAX_LINES_IN_A_ROW]
            length = _lines_in_quoted_row(ahead, delimiter)
            row = Row(row.line, "\n".join(ahead[:length]).rstrip(" "))
            next_line = row.line + length
        rows.append(row)
    return rows


def split_cells(text: str, delimiter: str) -> list[str]:
    if _is_quoted(text, delimiter):
        with suppress(csv.Error):
            return next(csv.reader([text], delimiter=delimiter))
    return text.split() if delimiter == " " else text.split(delimiter)


def split_entry(text: str, delimiter: str) -> tuple[str, str]:
    """The word and the frequency of a row that has only those, in that order. A missing frequency is empty."""
    if "\t" in text and '"' not in text:  # nearly every row of a long list, so it takes the short way
        word, _, frequency = text.partition("\t")
        return word.rstrip(" "), frequency.strip().rstrip(delimiter)

    is_in_quoted_word = text.startswith('"') and delimiter in ",;|"
    if "\t" in text and not is_in_quoted_word:  # a tab parts them in any list
        word, *others = split_cells(text, "\t")
        frequency = "\t".join(others)
    elif delimiter != " ":
        word, *others = split_cells(text, delimiter)
        frequency = delimiter.join(others)  # so that a third cell is an error, and is not dropped
    elif " " in text.lstrip(" "):
        word, _, frequency = text.rpartition(" ")
    else:
        word, frequency = text, ""
    return word.rstrip(" "), frequency.strip().rstrip(delimiter)


def _is_quoted(text: str, delimiter: str) -> bool:
    if '"' not in text:
        return False
    return delimiter != "\t" or "\n" in text or _QUOTING_WITH_TABS.search(text) is not None


def _lines_in_quoted_row(lines: list[str], delimiter: str) -> int:
    """How many of the lines the first row takes: 1 if its odd quote mark is only a character of the word."""
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        return 1
    swallows_other_rows = any("\t" in cell for cell in cells)
    is_one_row = len(cells) > 1 and delimiter != " " and not swallows_other_rows
    return reader.line_num if is_one_row else 1
