"""A text file with `word<TAB>frequency` on each line, as people really write that.

Unlike a corpus's table, it need have no header, so its delimiter must often be told from the entries themselves.
"""

import re
from dataclasses import dataclass, field
from itertools import islice

from hf_dataprep.bpe.extend.words.cells import Row, filled_lines, join_quoted_lines, split_cells, split_entry
from hf_dataprep.bpe.extend.words.entries import FREQUENCY_TITLE, WORD_TITLE, Columns, RawEntry, find_columns
from hf_dataprep.errors import DataprepError

_PUNCTUATION_DELIMITERS = (",", ";", "|")
_MAX_TITLE_LINES = 50
_EXCEL_HINT = re.compile("sep=(.)", re.IGNORECASE)
_ENOUGH_NUMBERED_LINES = 10  # fewer may all be names such as "Route 66"


@dataclass
class WordTable:
    header: str | None = None
    entries: list[RawEntry] = field(default_factory=list)


def parse_table(lines: list[str], delimiter: str | None, header_line: int | None) -> WordTable:
    """`delimiter` and `header_line` are the user's, where given. A file that could mean two things is refused."""
    filled = filled_lines(lines)
    hint = _EXCEL_HINT.fullmatch(filled[0].text) if filled else None
    if hint:
        delimiter = delimiter or hint[1]
        filled = filled[1:]
    start = header_line or _header_under_title(filled[:_MAX_TITLE_LINES], delimiter) or 1
    filled = [row for row in filled if row.line >= start]
    if not filled:
        return WordTable()

    delimiter = delimiter or _find_delimiter(filled)
    return _read_rows(join_quoted_lines(filled, lines, delimiter), delimiter, header_line)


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

    if has_header and not is_named_header and len(titles) == 1 and first.text.lower() not in ("word", "words"):
        raise _word_or_header(first)
    if not has_header and _starts_without_frequency(table.entries):
        raise _word_or_header(first)
    return table


def _word_or_header(row: Row) -> DataprepError:
    return DataprepError(
        f"line {row.line}: {row.text[:60]!r} may be a word or a header. If it is a word, put a tab and a frequency "
        f"after it. If not, use `Source(header_line={row.line})`."
    )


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


def _find_delimiter(rows: list[Row]) -> str:
    """It is chosen for the whole file, so that `Route 66` in a list without frequencies stays whole."""
    first = rows[0].text
    from_header = _header_delimiter(first, ("\t", *_PUNCTUATION_DELIMITERS, " "))
    if from_header is not None:
        return from_header

    without_tab = [row for row in rows if "\t" not in row.text]
    for delimiter in (*_PUNCTUATION_DELIMITERS, " "):
        word, frequency = split_entry(first, delimiter)
        if "\t" not in first and frequency and _is_header(word, frequency):
            return delimiter

        ends_in_number = re.compile(rf'\S{re.escape(delimiter)} *"?[-+]?\d[\d.]*"?$')
        numbered = [row for row in without_tab if ends_in_number.search(row.text)]
        if delimiter == " " and len(without_tab) == len(rows):
            voters = len(rows)  # words hold spaces too, so every line has a say
        else:
            voters = sum(delimiter in row.text[1:] for row in without_tab)
        if numbered and len(numbered) >= voters / 2:
            _refuse_doubtful_numbers(delimiter, numbered, len(rows))
            return delimiter
    return "\t"


def _refuse_doubtful_numbers(delimiter: str, numbered: list[Row], num_rows: int) -> None:
    """The numbers that end some rows may be frequencies, or parts of words such as `COVID 19` and `10,000`."""
    if delimiter == " ":
        is_clear = len(numbered) == num_rows and num_rows >= _ENOUGH_NUMBERED_LINES
    else:
        is_clear = len(numbered) > num_rows / 2
    if not is_clear:
        example = numbered[0]
        raise DataprepError(
            f"line {example.line}: {example.text[:60]!r} may be one word, or a word and its frequency. If such numbers "
            f'belong to the words, end each line with a tab. If not, use `Source(delimiter="{delimiter}")`.'
        )
