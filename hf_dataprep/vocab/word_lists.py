"""Reading a word list from a file, a table, a dict or a list, and checking its entries."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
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
from hf_dataprep.vocab.word_files import RawEntry, find_columns, parse_lines

_FREQUENCY_LIMIT = 10**13  # low enough for totals to fit in 64 bits
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


class Entry(NamedTuple):
    word: str
    frequency: int
    place: str
    fault: str | None = None  # why a bad entry is left out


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


def _from_file(source: Source, file: Location, listed: WordList, on_error: OnErrorChoice) -> list[RawEntry]:
    file_format = source.format or format_of(file.name)
    if file_format in ("parquet", "arrow", "excel"):
        return _from_table(source, listed, on_error)

    text = read_text(source, keeps_invalid=True)
    if file_format in ("json", "jsonl"):
        return _from_json(text, source, listed, on_error)
    try:
        listed.header, entries = parse_lines(text.split("\n"), source.delimiter, source.header_line)
    except DataprepError as error:
        raise DataprepError(f"{listed.label}, {error}") from None
    return entries


def _from_object(words: object, listed: WordList, on_error: OnErrorChoice) -> list[RawEntry]:
    is_frame_or_dataset = hasattr(words, "columns") or hasattr(words, "with_format")
    if is_frame_or_dataset:
        return _from_table(cast(Data, words), listed, on_error)
    if hasattr(words, "readline") or isinstance(words, bytes):
        raise DataprepError("`words` cannot be an open file. Give its path.")
    if not isinstance(words, Iterable):
        raise DataprepError(f"`words` must be a file, a dict of frequencies or a list; got {type(words).__name__}.")
    return _from_collection(words)


def _from_json(text: str, source: Source, listed: WordList, on_error: OnErrorChoice) -> list[RawEntry]:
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


def _from_table(source: Data, listed: WordList, on_error: OnErrorChoice) -> list[RawEntry]:
    """Rows that cannot be read go straight into `listed`, as entries with a fault."""
    corpus = Corpus(source, on_error=on_error, other_columns=["word"], read_once=True)
    rows = [row for scanned in corpus.scan(_ReadRows()) for row in scanned.value]
    ledger = corpus.ledger
    names = [str(name) for name in ledger.columns]
    if rows and find_columns(names) is None:
        raise DataprepError(f"{listed.label} has no column 'word'. Its columns are: {', '.join(names)}. Rename one.")
    listed.entries += [Entry("", 0, row["place"], row["reason"]) for row in ledger.skipped]
    unlisted = ledger.left_out - Counter(row["reason"] for row in ledger.skipped)
    listed.entries += [Entry("", 0, "a later row", reason) for reason in unlisted.elements()]
    return _from_collection(rows)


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
