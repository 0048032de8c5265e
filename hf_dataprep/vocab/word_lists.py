"""Reading a word list from a file, a table, a dict or a list, and checking its entries.

Tables and JSON lines are read as a corpus is. A text file cannot be, since it is not quite a table: it need have no
header, a frequency may be missing, a word may itself be a quote mark, and lists that were joined by hand mix their
delimiters. So its delimiter is told from its entries, and `csv.reader` is given one row at a time.
"""

import csv
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple, cast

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

_WORD_TITLE = re.compile(r"(?:word|token|term)s?", re.IGNORECASE)
_FREQUENCY_TITLE = re.compile(r"freq\w*|\w*counts?|weights?|occurrences|n|词频|频率|频次|تعداد|فراوانی", re.IGNORECASE)

_MAX_LINES_IN_A_ROW = 10
# Few writers of tabs quote anything, so there quotes belong to the word unless the frequency or a title has them too.
_QUOTING_WITH_TABS = re.compile(r'"\t"|\t"\d[^"\t]*"')

_PUNCTUATION_DELIMITERS = (",", ";", "|")
_MAX_TITLE_LINES = 50
_EXCEL_HINT = re.compile("sep=(.)", re.IGNORECASE)
_ENOUGH_NUMBERED_LINES = 10  # fewer may all be names such as "Route 66"

_FREQUENCY_LIMIT = 10**13  # low enough for totals to fit in 64 bits
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


class _RawEntry(NamedTuple):
    """An entry as it was given, before any check."""

    word: object
    frequency: str  # empty if none was given
    place: str  # such as "line 3" or "entry 3"


class Entry(NamedTuple):
    word: str
    frequency: int
    place: str
    fault: str | None = None  # why a bad entry is left out


class _Columns(NamedTuple):
    """The positions of a table's columns."""

    word: int
    frequency: int | None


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


@dataclass(frozen=True)
class _ReadRows(Stage[Batch, Sequence[Mapping[str, object]]]):
    label = "Reading"
    reads = "rows"

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[Sequence[Mapping[str, object]]]:
        return Outcome(batch.rows)


def read_words(words: WordSource, on_error: OnErrorChoice = "raise") -> WordList:
    if isinstance(words, str | os.PathLike | Source):
        source = as_source(words)
        file = Location.parse(source.location)
        listed = WordList(file.public_name, file)
        raw_entries = _from_file(source, file, listed, on_error)
    else:
        listed = WordList(f"<{type(words).__name__}>")
        raw_entries = _from_object(words, listed, on_error)
    listed.entries += [_checked(raw, listed, on_error) for raw in raw_entries]
    if not listed.entries:
        raise DataprepError(f"{listed.label} holds no words. List one on each line.")
    return listed


def _from_file(source: Source, file: Location, listed: WordList, on_error: OnErrorChoice) -> list[_RawEntry]:
    file_format = source.format or format_of(file.name)
    if file_format in ("parquet", "arrow", "excel"):
        return _from_table(source, listed, on_error)

    text = read_text(source, keeps_invalid=True)
    if file_format in ("json", "jsonl"):
        return _from_json(text, source, listed, on_error)
    try:
        listed.header, entries = _from_text(text.split("\n"), source.delimiter, source.header_line)
    except DataprepError as error:
        raise DataprepError(f"{listed.label}, {error}") from None
    return entries


def _from_object(words: object, listed: WordList, on_error: OnErrorChoice) -> list[_RawEntry]:
    is_frame_or_dataset = hasattr(words, "columns") or hasattr(words, "with_format")
    if is_frame_or_dataset:
        return _from_table(cast(Data, words), listed, on_error)
    if hasattr(words, "readline") or isinstance(words, bytes):
        raise DataprepError("`words` cannot be an open file. Give its path.")
    if not isinstance(words, Iterable):
        raise DataprepError(f"`words` must be a file, a dict of frequencies or a list; got {type(words).__name__}.")
    return _from_collection(words)


def _from_json(text: str, source: Source, listed: WordList, on_error: OnErrorChoice) -> list[_RawEntry]:
    """One list, one dict of frequencies, or rows."""
    try:
        value = json.loads(text) if text.strip() else []
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            return _from_table(source, listed, on_error)
        raise DataprepError(f"{listed.label}, line {error.lineno}: invalid JSON ({error.msg}). Correct it.") from None
    except (ValueError, RecursionError) as error:  # a huge number, or deep nesting
        raise DataprepError(f"{listed.label}: invalid JSON ({error}). Correct it.") from None
    # {"word": "kiwi"} is one entry, and {"word": 2} is a dict of frequencies.
    is_frequencies = isinstance(value, dict) and not isinstance(_word_and_frequency(value)[0], str)
    return _from_collection(value if is_frequencies or isinstance(value, list) else [value])


def _from_table(source: Data, listed: WordList, on_error: OnErrorChoice) -> list[_RawEntry]:
    """Rows that cannot be read go straight into `listed`, as entries with a fault."""
    corpus = Corpus(source, on_error=on_error, other_columns=["word"], read_once=True)
    rows = [row for scanned in corpus.scan(_ReadRows()) for row in scanned.value]
    ledger = corpus.ledger
    names = [str(name) for name in ledger.columns]
    if rows and _find_columns(names) is None:
        raise DataprepError(f"{listed.label} has no column 'word'. Its columns are: {', '.join(names)}. Rename one.")
    listed.entries += [Entry("", 0, row["place"], row["reason"]) for row in ledger.skipped]
    unlisted = ledger.left_out - Counter(row["reason"] for row in ledger.skipped)
    listed.entries += [Entry("", 0, "a later row", reason) for reason in unlisted.elements()]
    return _from_collection(rows)


def _from_collection(words: Iterable[object]) -> list[_RawEntry]:
    entries = []
    for number, (word, frequency) in enumerate(_pairs(words), 1):
        entries.append(_RawEntry(word, "" if frequency is None else str(frequency), f"entry {number}"))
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
        columns = _find_columns([str(key) for key in item])
        if columns is not None:
            cells = list(item.values())
            return cells[columns.word], None if columns.frequency is None else cells[columns.frequency]
    return item, None


def _checked(raw: _RawEntry, listed: WordList, on_error: OnErrorChoice) -> Entry:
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


def _problem(raw: _RawEntry, is_from_file: bool) -> Problem:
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


def _find_columns(titles: Sequence[str]) -> _Columns | None:
    """Where the words and their frequencies are, or None if no title shows the words."""

    def first(pattern: re.Pattern[str]) -> int | None:
        return next((position for position, title in enumerate(titles) if pattern.fullmatch(title.strip())), None)

    word = first(_WORD_TITLE)
    return None if word is None else _Columns(word, first(_FREQUENCY_TITLE))


def _from_text(lines: list[str], delimiter: str | None, header_line: int | None) -> tuple[str | None, list[_RawEntry]]:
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
            entries.append(_RawEntry(word, frequency, f"line {line}"))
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


def _pick_cells(cells: list[str], columns: _Columns) -> tuple[str, str]:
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


def _unusual_columns(titles: list[str]) -> _Columns | None:
    """The columns of a header that puts the word after something else, or that has more than two."""
    if any(title.isdigit() for title in titles):
        return None
    columns = _find_columns(titles)
    if columns is None:
        return None
    is_usual = columns.word == 0 and sum(title != "" for title in titles) <= 2
    return None if is_usual else columns


def _starts_without_frequency(entries: list[_RawEntry]) -> bool:
    """Whether the first entry has no frequency, though most entries have one."""
    if not entries or entries[0].frequency:
        return False
    return sum(entry.frequency != "" for entry in entries) > len(entries) / 2


def _header_delimiter(text: str, choices: tuple[str, ...]) -> str | None:
    """The delimiter with which a line has a title for the words and one for their frequencies."""
    for delimiter in choices:
        columns = _find_columns(_cells(text, delimiter))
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
