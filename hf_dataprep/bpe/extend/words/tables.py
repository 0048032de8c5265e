"""A text file with `word<TAB>frequency` on each line, as people really write that.

Unlike a corpus's table, it need have no header, so its delimiter must often be told from the entries themselves.
"""

import re
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from hf_dataprep.bpe.extend.words.cells import Row, filled_lines, join_quoted_lines, split_cells, split_entry
from hf_dataprep.bpe.extend.words.entries import FREQUENCY_TITLE, WORD_TITLE, Columns, RawEntry, find_columns

_PUNCTUATION_DELIMITERS = (",", ";", "|")
_MAX_TITLE_LINES = 50
_EXCEL_HINT = re.compile("sep=(.)", re.IGNORECASE)
_ENOUGH_NUMBERED_LINES = 10  # fewer may all be names such as "Route 66"


@dataclass
class WordTable:
    header: str | None = None
    entries: list[RawEntry] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # where the file could mean something else, to warn of


class _Delimiter(NamedTuple):
    character: str
    doubt: str | None = None


def parse_table(lines: list[str], delimiter: str | None, header_line: int | None) -> WordTable:
    """`delimiter` and `header_line` are the user's, where given."""
    filled = filled_lines(lines)
    hint = _EXCEL_HINT.fullmatch(filled[0].text) if filled else None
    if hint:
        delimiter = delimiter or hint[1]
        filled = filled[1:]
    start = header_line or _header_under_title(filled[:_MAX_TITLE_LINES], delimiter) or 1
    filled = [row for row in filled if row.line >= start]
    if not filled:
        return WordTable()

    chosen = _Delimiter(delimiter) if delimiter else _find_delimiter(filled)
    rows = join_quoted_lines(filled, lines, chosen.character)
    table = _read_rows(rows, chosen.character, header_line)
    if chosen.doubt:
        table.doubts.append(chosen.doubt)
    return table


def _read_rows(rows: list[Row], delimiter: str, header_line: int | None) -> WordTable:
    first = rows[0]
    titles = split_cells(first.text, delimiter)
    columns = _unusual_columns(titles)
    is_named_header = first.line == header_line
    has_header = is_named_header or columns is not None or _is_header(*split_entry(first.text, delimiter))

    table = WordTable(header=first.text if has_header else None)
    empty_row = delimiter * (len(titles) - 1)  # as a spreadsheet saves one
    repeated_header = table.header if len(titles) > 1 else None  # where files were joined
    for line, text in rows[1:] if has_header else rows:
        if text == empty_row or text.lstrip("\ufeff") == repeated_header:
            continue
        if columns is None:
            word, frequency = split_entry(text, delimiter)
        else:
            word, frequency = _pick_cells(split_cells(text, delimiter), columns)
        table.entries.append(RawEntry(word, frequency, f"line {line}"))

    if has_header and not is_named_header and len(titles) == 1:
        table.doubts.append(
            f"line {first.line}: {first.text!r} is read as a header. If it is a word, put a tab and a frequency after "
            f"it. If not, `Source(header_line={first.line})` says so."
        )
    if not has_header and _starts_without_frequency(table.entries):
        table.doubts.append(
            f"{table.entries[0].place} has no frequency, and is read as a word. If it is a header, name it with "
            "`Source(header_line=...)`."
        )
    return table


def _is_header(word: str, frequency: str) -> bool:
    """Only by its titles, so that a bad frequency on the first line is still an error."""
    if any(character.isdigit() for character in frequency):
        return False
    return bool(WORD_TITLE.fullmatch(word) or FREQUENCY_TITLE.fullmatch(frequency))


def _unusual_columns(titles: list[str]) -> Columns | None:
    """The columns of a header that puts the word after something else, or that has more than two."""
    if any(title.isdigit() for title in titles):
        return None
    columns = find_columns(titles)
    if columns is None:
        return None
    is_usual = columns.word == 0 and sum(title != "" for title in titles) <= 2
    return None if is_usual else columns


def _pick_cells(cells: list[str], columns: Columns) -> tuple[str, str]:
    def cell(position: int | None) -> str:
        return cells[position] if position is not None and position < len(cells) else ""

    return cell(columns.word).rstrip(" "), cell(columns.frequency).strip()


def _starts_without_frequency(entries: list[RawEntry]) -> bool:
    """Whether the first entry has no frequency, though most entries have one."""
    if not entries or entries[0].frequency:
        return False
    return sum(entry.frequency != "" for entry in entries) > len(entries) / 2


def _header_delimiter(text: str, choices: tuple[str, ...]) -> str | None:
    """The delimiter with which a line has a title for the words and one for their frequencies."""
    for delimiter in choices:
        columns = find_columns(split_cells(text, delimiter))
        if columns is not None and columns.frequency is not None:
            return delimiter
    return None


def _header_under_title(rows: list[Row], delimiter: str | None) -> int | None:
    """The line of a header that has both titles. What stands above it is a title, unless that has frequencies too."""
    choices = (delimiter,) if delimiter else ("\t", *_PUNCTUATION_DELIMITERS)
    for position, row in enumerate(rows):
        found = _header_delimiter(row.text, choices)
        if found is not None:
            frequencies_above = [split_entry(above.text, found)[1] for above in islice(rows, position)]
            is_among_entries = sum(map(str.isdigit, frequencies_above)) > position / 2
            return None if is_among_entries else row.line
    return None


def _find_delimiter(rows: list[Row]) -> _Delimiter:
    """It is chosen for the whole file, so that `Route 66` in a list without frequencies stays whole."""
    first = rows[0].text
    from_header = _header_delimiter(first, ("\t", *_PUNCTUATION_DELIMITERS, " "))
    if from_header is not None:
        return _Delimiter(from_header)

    without_tab = [row for row in rows if "\t" not in row.text]
    for delimiter in (*_PUNCTUATION_DELIMITERS, " "):
        word, frequency = split_entry(first, delimiter)
        if "\t" not in first and frequency and _is_header(word, frequency):
            return _Delimiter(delimiter)

        ends_in_number = re.compile(rf'\S{re.escape(delimiter)} *"?[-+]?\d[\d.]*"?$')
        numbered = [row for row in without_tab if ends_in_number.search(row.text)]
        if delimiter == " " and len(without_tab) == len(rows):
            voters = len(rows)  # words hold spaces too, so every line has a say
        else:
            voters = sum(delimiter in row.text[1:] for row in without_tab)
        if numbered and len(numbered) >= voters / 2:
            return _Delimiter(delimiter, _doubt_about(delimiter, numbered, len(rows)))
    return _Delimiter("\t")


def _doubt_about(delimiter: str, numbered: list[Row], num_rows: int) -> str | None:
    """The numbers that end some rows may be frequencies, or parts of words such as `COVID 19` and `10,000`."""
    if delimiter == " ":
        is_clear = len(numbered) == num_rows and num_rows >= _ENOUGH_NUMBERED_LINES
    else:
        is_clear = len(numbered) > num_rows / 2
    if is_clear:
        return None
    example = numbered[0]
    word, frequency = split_entry(example.text, delimiter)
    return (
        f"line {example.line}: {example.text[:60]!r} is read as the word {word[:60]!r} with frequency "
        f"{frequency[:20]}, and likewise for other lines. If such numbers belong to the words, end each line with a "
        f'tab. If not, `Source(delimiter="{delimiter}")` says so.'
    )
