"""Reading a word list from a file, a table, a dict or a list, and checking its entries."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import xxhash

from hf_dataprep.bpe.chunks.frequencies import parse_count
from hf_dataprep.bpe.extend.options import WordSource
from hf_dataprep.bpe.extend.words.entries import Entry, RawEntry, find_columns
from hf_dataprep.bpe.extend.words.tables import parse_table
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.formats.names import format_of
from hf_dataprep.io.rows.problems import INVALID_UTF8, LONE_SURROGATE, Problem, has_lone_surrogate
from hf_dataprep.io.scan.batch import Batch
from hf_dataprep.io.scan.corpus import Corpus
from hf_dataprep.io.scan.scratch import Scratch
from hf_dataprep.io.scan.stage import Outcome, Stage
from hf_dataprep.io.sources.small_files import read_text
from hf_dataprep.io.sources.source import Data, Source, as_source
from hf_dataprep.io.storage.location import Location
from hf_dataprep.options.common import OnErrorChoice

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
