"""Word lists: `word<TAB>frequency` on each line, as people really write them, or a dict."""

import csv
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from hf_dataprep.errors import DataprepError, check_choice
from hf_dataprep.io.blocks import has_lone_surrogate
from hf_dataprep.io.parts import public_name
from hf_dataprep.io.source import Source
from hf_dataprep.io.streams import read_lines

_FREQUENCY = re.compile(r"(\d{1,13})(?:\.0*)?")  # short enough for totals to fit in 64 bits
_WORD_TITLE = re.compile(r"(?:word|token|term)s?", re.IGNORECASE)
_COUNT_TITLE = re.compile(r"freq\w*|\w*counts?|weights?|occurrences|n|词频|频率|频次|تعداد|فراوانی", re.IGNORECASE)


class Entry(NamedTuple):
    word: str
    frequency: int | None  # None where it is bad, and bad rows are skipped
    place: str


@dataclass
class WordList:
    name: str
    entries: list[Entry] = field(default_factory=list)
    path: Path | None = None
    header: str | None = None

    def describe(self) -> dict[str, Any]:
        content = self.path.read_bytes() if self.path else repr([entry[:2] for entry in self.entries]).encode()
        return {
            "name": self.name,
            "role": "words",
            "bytes": len(content) if self.path else None,
            "digest": f"xxh3-128:{xxhash.xxh3_128_hexdigest(content)}",
            "rows": len(self.entries),
            "header": self.header,
        }


def read_words(words: Any, on_error: str = "raise") -> WordList:
    """From a file, a `Source` that names one, a dict of frequencies, or a list of words."""
    check_choice("on_error", on_error, ("raise", "skip"))
    source: Any = Source(words) if isinstance(words, str | os.PathLike) else words
    if isinstance(source, Source):
        path = Path(source.location).expanduser()
        listed, label = WordList(public_name(path), path=path), str(path)
        listed.header, rows = _parse(read_lines(path, source.encoding), source.delimiter)
    elif isinstance(words, Iterable):
        listed, label = WordList(f"<{type(words).__name__}>"), "words"
        pairs = words.items() if isinstance(words, Mapping) else ((word, 1) for word in words)
        rows = [(word, "" if count is None else str(count), f"entry {i}") for i, (word, count) in enumerate(pairs, 1)]
    else:
        raise DataprepError(f"words must be a file, a dict of frequencies or a list; got {type(words).__name__}.")
    for word, count, place in rows:
        if not isinstance(word, str) or has_lone_surrogate(word):
            raise DataprepError(f"{label}, {place}: {word!r} is not text. Give each word as a valid string.")
        match = _FREQUENCY.fullmatch(count or "1")
        if not match and on_error == "raise":
            raise DataprepError(
                f"{label}, {place}: bad frequency {count[:40]!r} for {word[:40]!r}. Give a whole number of up to 13 "
                "digits, or none. --on-error skip leaves such rows out."
            )
        listed.entries.append(Entry(word, int(match[1]) if match else None, place))
    if not listed.entries:
        raise DataprepError(f"{label} holds no words. List one on each line.")
    return listed


def _parse(lines: list[str], delimiter: str | None) -> tuple[str | None, list[tuple[Any, str, str]]]:
    """The header, if there is one, and (word, frequency, place) for each other line that is not blank."""
    numbered = [(number, line.rstrip(" ")) for number, line in enumerate(lines, 1) if line.strip()]
    if not numbered:
        return None, []
    delimiter = delimiter or _find_delimiter([line for _, line in numbered])
    rows = [(*_fields(line, delimiter), f"line {number}") for number, line in numbered]
    return (numbered[0][1], rows[1:]) if _is_header(*rows[0][:2]) else (None, rows)


def _is_header(word: str, count: str) -> bool:
    """Only by its titles, so that a bad frequency on the first line is still an error."""
    return not any(map(str.isdigit, count)) and bool(_WORD_TITLE.fullmatch(word) or _COUNT_TITLE.fullmatch(count))


def _find_delimiter(lines: list[str]) -> str:
    """Chosen for the whole file, so that `Route 66` in a list without frequencies stays whole."""
    untabbed = [line for line in lines if "\t" not in line]
    for delimiter in ",; ":
        word, count = _fields(lines[0], delimiter)
        if "\t" not in lines[0] and count and _is_header(word, count):
            return delimiter
        ending = re.compile(rf"\S{delimiter} *\"?[-+]?\d[\d.]*\"?$")
        has_it = sum(delimiter in line[1:] for line in untabbed)
        counted = sum(bool(ending.search(line)) for line in untabbed)
        if counted and 2 * counted >= (len(lines) if delimiter == " " and len(untabbed) == len(lines) else has_it):
            return delimiter
    return "\t"


def _fields(line: str, delimiter: str) -> tuple[str, str]:
    if "\t" in line:
        word, _, count = line.partition("\t")
    elif delimiter == " ":
        word, _, count = line.rpartition(" ") if " " in line.lstrip(" ") else (line, "", "")
    elif '"' in line and len(delimiter) == 1 and delimiter != "\t" and len(line) < csv.field_size_limit():
        word, *others = next(csv.reader([line], delimiter=delimiter))
        count = delimiter.join(others)
    else:
        word, _, count = line.partition(delimiter)
    return word.rstrip(" "), count.strip().rstrip(delimiter)
