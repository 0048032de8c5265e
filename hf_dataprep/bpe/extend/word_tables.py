"""`word<TAB>frequency` on each line, as people really write that."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from hf_dataprep.io.csv_files import MAX_TITLE_LINES

Row = tuple[Any, str, str]  # a word, its frequency as written, and its place

_WORD_TITLE = re.compile(r"(?:word|token|term)s?", re.IGNORECASE)
_COUNT_TITLE = re.compile(r"freq\w*|\w*counts?|weights?|occurrences|n|词频|频率|频次|تعداد|فراوانی", re.IGNORECASE)
_QUOTED = r'"(?:[^"\t]|"")++"'
_SPREAD_WORD = re.compile(rf'{_QUOTED}[\t,;|]"?\d.*|[^"\n]+[\t,;|]{_QUOTED}.*')
_DELIMITERS = "\t,;| "


def titled_columns(titles: list[str]) -> tuple[int, int | None] | None:
    """Where the words and their frequencies are, if a title shows the words."""
    word, count = (
        next((number for number, title in enumerate(titles) if known.fullmatch(title.strip())), None)
        for known in (_WORD_TITLE, _COUNT_TITLE)
    )
    return None if word is None else (word, count)


def parse_table(lines: list[str], delimiter: str | None, header_line: int | None) -> tuple[str | None, list[Row]]:
    """The header, if there is one, and a row for each later line that is not empty."""
    numbered = [(number, line.rstrip(" ")) for number, line in _records(lines) if line.strip()]
    if numbered and re.fullmatch("sep=.", numbered[0][1], re.IGNORECASE):  # Excel's hint
        hint = numbered.pop(0)[1][-1]
        delimiter = delimiter or hint
    start = header_line or _line_under_title(numbered, delimiter) or 1
    if not (numbered := [(number, line) for number, line in numbered if number >= start]):
        return None, []
    first = numbered[0][1]
    delimiter = delimiter or _header_delimiter(first) or _find_delimiter([line for _, line in numbered])
    titles = _cells(first, delimiter)
    columns = titled_columns(titles) if len(titles) > 1 and not any(map(str.isdigit, titles)) else None
    is_reordered = columns is not None and (columns[0] > 0 or len(list(filter(None, titles))) > 2)
    has_header = is_reordered or header_line == numbered[0][0] or _is_header(*_fields(first, delimiter))
    rows = []
    for number, line in numbered[has_header:]:
        if (has_header and line.lstrip("\ufeff") == first and len(titles) > 1) or _is_empty_row(
            line, delimiter, titles
        ):
            continue
        if columns and is_reordered:
            cells = _cells(line, delimiter) + [""] * len(titles)
            word, count = cells[columns[0]].rstrip(" "), "" if columns[1] is None else cells[columns[1]].strip()
        else:
            word, count = _fields(line, delimiter)
        rows.append((word, count, f"line {number}"))
    return first if has_header else None, rows


def _records(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Lines with their numbers. A quoted word that runs over a few of them is one."""
    following = 0
    for number, line in enumerate(lines):
        if number >= following:
            spread = line.count('"') % 2 and _SPREAD_WORD.match("\n".join(lines[number : number + 10]))
            following = number + 1 + (spread[0].count("\n") if spread else 0)
            yield number + 1, spread[0] if spread else line


def _is_empty_row(line: str, delimiter: str, titles: list[str]) -> bool:
    """As a spreadsheet saves one."""
    return line == delimiter * (len(titles) - 1)


def _cells(line: str, delimiter: str) -> list[str]:
    if '"' in line and delimiter != "\t":
        with suppress(csv.Error):
            return next(csv.reader([line], delimiter=delimiter))
    return line.split(None if delimiter == " " else delimiter)


def _header_delimiter(line: str, choices: str = _DELIMITERS) -> str | None:
    """Of a line that has a title for the words and one for their frequencies."""
    return next((one for one in choices if None not in (titled_columns(_cells(line, one)) or [None])), None)


def _line_under_title(numbered: list[tuple[int, str]], delimiter: str | None) -> int | None:
    """Such a header is no entry, so what stands above it is a title, unless that has frequencies too."""
    for number, line in numbered[:MAX_TITLE_LINES]:
        if found := _header_delimiter(line, delimiter or _DELIMITERS[:-1]):
            above = [
                _fields(text, found)[1].isdigit() for earlier, text in numbered[:MAX_TITLE_LINES] if earlier < number
            ]
            return None if 2 * sum(above) > len(above) else number
    return None


def _is_header(word: str, count: str) -> bool:
    """Only by its titles, so that a bad frequency on the first line is still an error."""
    return not any(map(str.isdigit, count)) and bool(_WORD_TITLE.fullmatch(word) or _COUNT_TITLE.fullmatch(count))


def _find_delimiter(lines: list[str]) -> str:
    """Chosen for the whole file, so that `Route 66` in a list without frequencies stays whole."""
    untabbed = [line for line in lines if "\t" not in line]
    for delimiter in _DELIMITERS[1:]:
        word, count = _fields(lines[0], delimiter)
        if "\t" not in lines[0] and count and _is_header(word, count):
            return delimiter
        ending = re.compile(rf"\S{re.escape(delimiter)} *\"?[-+]?\d[\d.]*\"?$")
        has_it = sum(delimiter in line[1:] for line in untabbed)
        counted = sum(bool(ending.search(line)) for line in untabbed)
        if counted and 2 * counted >= (len(lines) if delimiter == " " and len(untabbed) == len(lines) else has_it):
            return delimiter
    return "\t"


def _fields(line: str, delimiter: str) -> tuple[str, str]:
    if "\t" in line and not (line[0] == '"' and delimiter in ",;|"):
        word, _, count = line.partition("\t")
        if count[:1] == '"':  # a quoted frequency shows that the word's quotes are not its own
            word, count = word.removeprefix('"').removesuffix('"').replace('""', '"'), count.strip('"')
    elif delimiter == " ":
        word, _, count = line.rpartition(" ") if " " in line.lstrip(" ") else (line, "", "")
    else:
        word, *others = _cells(line, delimiter)
        count = delimiter.join(others)
    return word.rstrip(" "), count.strip().rstrip(delimiter)
