"""Reading a word list from a file, a table, a dict or a list, and checking it."""

import csv
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, cast

import xxhash

from hf_dataprep.core.options import OnErrorChoice
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import INVALID_UTF8, LONE_SURROGATE, Problem, has_lone_surrogate
from hf_dataprep.io.formats.table import format_of
from hf_dataprep.io.location import Location
from hf_dataprep.io.small_files import read_text
from hf_dataprep.io.source import Data, Source, as_source
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage
from hf_dataprep.tokenizer.chunk_table import parse_count
from hf_dataprep.vocab.options import WordSource

# ---
# What a word list holds, whatever it was read from.


WORD_TITLE = re.compile(r"(?:word|token|term)s?", re.IGNORECASE)
FREQUENCY_TITLE = re.compile(r"freq\w*|\w*counts?|weights?|occurrences|n|词频|频率|频次|تعداد|فراوانی", re.IGNORECASE)


class RawEntry(NamedTuple):
    """An entry as it was given, before any check."""

    word: object
    frequency: str  # empty if none was given
    place: str  # such as "line 3" or "entry 3"


class Entry(NamedTuple):
    word: str
    frequency: int
    place: str
    fault: str | None = None  # why a bad entry is left out


class Columns(NamedTuple):
    """The positions of a table's columns."""

    word: int
    frequency: int | None


def find_columns(titles: Sequence[str]) -> Columns | None:
    """Where the words and their frequencies are, or None if no title shows the words."""
    word = _first_match(WORD_TITLE, titles)
    if word is None:
        return None
    return Columns(word, _first_match(FREQUENCY_TITLE, titles))


def _first_match(pattern: re.Pattern[str], titles: Sequence[str]) -> int | None:
    for position, title in enumerate(titles):
        if pattern.fullmatch(title.strip()):
            return position
    return None


# ---
# Cutting one row of a word list into cells.
#
# `csv.reader` reads whatever is quoted. It cannot simply be given the file, because a word list is not quite a table: a
# word may itself be a quote mark, and lists that were joined by hand mix their delimiters.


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


# ---
# A text file with `word<TAB>frequency` on each line, as people really write that.
#
# Unlike a corpus's table, it need have no header, so its delimiter must often be told from the entries themselves.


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


# ---
# Reading a word list from a file, a table, a dict or a list, and checking its entries.


_FREQUENCY_LIMIT = 10**13  # low enough for totals to fit in 64 bits
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
_NOT_SPACE = re.compile(r"\S")


@dataclass
class WordList:
    name: str  # for the report
    file: Location | None = None
    header: str | None = None
    entries: list[Entry] = field(default_factory=list)

    @property
    def label(self) -> str:
        """For messages."""
        return "words" if self.file is None else str(self.file)

    def describe(self) -> dict[str, object]:
        """Its entry among the report's inputs."""
        if self.file is None:
            content = repr([(entry.word, entry.frequency) for entry in self.entries]).encode()
        else:
            content = self.file.read_bytes()
        return {
            "name": self.name,
            "role": "words",
            "bytes": None if self.file is None else len(content),
            "digest": f"xxh3-128:{xxhash.xxh3_128_hexdigest(content)}",
            "rows": len(self.entries),
            "header": self.header,
        }


def read_words(words: WordSource, on_error: OnErrorChoice = "raise") -> WordList:
    if isinstance(words, str | os.PathLike | Source):
        listed, raw_entries = _from_file(as_source(words))
    else:
        listed = WordList(f"<{type(words).__name__}>")
        raw_entries = _from_object(words)
    listed.entries = [_checked(raw, listed, on_error) for raw in raw_entries]
    if not listed.entries:
        raise DataprepError(f"{listed.label} holds no words. List one on each line.")
    return listed


def _from_file(source: Source) -> tuple[WordList, list[RawEntry]]:
    file = Location.parse(source.location)
    listed = WordList(file.public_name, file)
    file_format = source.format or format_of(file.name)
    if file_format in ("parquet", "arrow", "excel"):
        return listed, _from_typed_table(source, listed.label)

    text = read_text(source, keeps_invalid=True)
    if file_format in ("json", "jsonl"):
        return listed, _from_json(text, listed.label)

    try:
        table = parse_table(text.split("\n"), source.delimiter, source.header_line)
    except DataprepError as error:
        raise DataprepError(f"{listed.label}, {error}") from None
    listed.header = table.header
    return listed, table.entries


def _from_object(words: object) -> list[RawEntry]:
    is_frame_or_dataset = hasattr(words, "columns") or hasattr(words, "with_format")
    if is_frame_or_dataset:
        return _from_typed_table(cast(Data, words), "words")
    if hasattr(words, "readline") or isinstance(words, bytes):
        raise DataprepError("`words` cannot be an open file. Give its path.")
    if not isinstance(words, Iterable):
        raise DataprepError(f"`words` must be a file, a dict of frequencies or a list; got {type(words).__name__}.")
    return _from_collection(words)


@dataclass(frozen=True)
class _ReadRows(Stage[Batch, Sequence[Mapping[str, object]]]):
    label = "Reading"
    reads = "rows"

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[Sequence[Mapping[str, object]]]:
        return Outcome(batch.rows)


def _from_typed_table(source: Data, label: str) -> list[RawEntry]:
    """Parquet, Arrow, a spreadsheet, a data frame or a dataset, read as a corpus is."""
    corpus = Corpus(source, other_columns=["word"], read_once=True)
    rows = [row for scanned in corpus.scan(_ReadRows()) for row in scanned.value]
    names = [str(name) for name in corpus.ledger.columns]
    if rows and find_columns(names) is None:
        raise DataprepError(f"{label} has no column 'word'. Its columns are: {', '.join(names)}. Rename one.")
    return _from_collection(rows)


def _from_json(text: str, label: str) -> list[RawEntry]:
    """One list, one dict of frequencies, or one entry after another."""
    values = _json_values(text, label)
    if len(values) == 1:
        [only] = values
        # {"word": "kiwi"} is one entry, and {"word": 2} is a dict of frequencies.
        is_frequencies = isinstance(only, dict) and not isinstance(_word_and_frequency(only)[0], str)
        if is_frequencies or isinstance(only, list):
            return _from_collection(only)
    return _from_collection(values)


def _json_values(text: str, label: str) -> list[Any]:
    """`json.loads` for any number of values, on one line each or indented."""
    decoder = json.JSONDecoder()
    values = []
    position = _skip_space(text, 0)
    while position < len(text):
        try:
            value, end = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise DataprepError(f"{label}, line {error.lineno}: invalid JSON ({error.msg}). Correct it.") from None
        except (ValueError, RecursionError) as error:  # a huge number, or deep nesting
            line = text.count("\n", 0, position) + 1
            raise DataprepError(f"{label}, line {line}: invalid JSON ({error}). Correct it.") from None
        values.append(value)
        position = _skip_space(text, end)
    return values


def _skip_space(text: str, position: int) -> int:
    following = _NOT_SPACE.search(text, position)
    return following.start() if following else len(text)


def _from_collection(words: Iterable[object]) -> list[RawEntry]:
    entries = []
    for number, (word, frequency) in enumerate(_pairs(words), 1):
        entries.append(RawEntry(word, "" if frequency is None else str(frequency), f"entry {number}"))
    return entries


def _pairs(words: Iterable[object]) -> Iterable[tuple[object, object]]:
    # A pandas Series of numbers, as `value_counts` gives, has its words in the index.
    holds_numbers = getattr(getattr(words, "dtype", None), "kind", None) in ("i", "u", "f")
    if hasattr(words, "items") and (isinstance(words, Mapping) or holds_numbers):
        return words.items()
    return map(_word_and_frequency, words)


def _word_and_frequency(item: object) -> tuple[object, object]:
    """Of a word alone, of a pair, or of a dict that has them under their usual titles."""
    if isinstance(item, list | tuple) and len(item) == 2:
        return item[0], item[1]
    if isinstance(item, Mapping):
        columns = find_columns([str(key) for key in item])
        if columns is not None:
            cells = list(item.values())
            return cells[columns.word], None if columns.frequency is None else cells[columns.frequency]
    return item, None


def _checked(raw: RawEntry, listed: WordList, on_error: OnErrorChoice) -> Entry:
    frequency = parse_count(raw.frequency or "1", _FREQUENCY_LIMIT)
    if isinstance(raw.word, str) and not has_lone_surrogate(raw.word) and frequency is not None:
        return Entry(raw.word, frequency, raw.place)

    problem = _problem(raw, is_from_file=listed.file is not None)
    if on_error == "raise":
        raise DataprepError(
            f'{listed.label}, {raw.place}: {problem.reason}. {problem.detail} `on_error="skip"` leaves such rows out.'
        )
    printable = str(raw.word).encode(errors="replace").decode()
    return Entry(printable, 0, raw.place, problem.reason)


def _problem(raw: RawEntry, is_from_file: bool) -> Problem:
    if not isinstance(raw.word, str):
        return Problem("not text", f"A word is a string; got {raw.word!r:.40}.")
    if is_from_file and _UNDECODED_BYTE.search(raw.word):
        return INVALID_UTF8
    if has_lone_surrogate(raw.word):
        return LONE_SURROGATE
    return Problem(
        "bad frequency",
        f"{raw.word[:40]!r} has {raw.frequency[:40]!r}. Give up to 13 digits without separators, or none, or check "
        "`Source(delimiter=...)` and `Source(header_line=...)`.",
    )
