"""Word lists: a table, a JSON file, a dict or a list."""

import json
import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from hf_dataprep.bpe.chunks.frequencies import parse_count
from hf_dataprep.bpe.extend.word_tables import Row, parse_table, titled_columns
from hf_dataprep.errors import DataprepError, check_choice
from hf_dataprep.io.blocks import INVALID_UTF8, LONE_SURROGATE, Problem, has_lone_surrogate
from hf_dataprep.io.corpus import Corpus
from hf_dataprep.io.file_parts import format_of
from hf_dataprep.io.parts import public_name
from hf_dataprep.io.small_files import read_lines
from hf_dataprep.io.source import Source, as_source

logger = logging.getLogger(__name__)

_FREQUENCY_LIMIT = 10**13  # low enough for totals to fit in 64 bits
_STRAY_BYTE, _NOT_SPACE = re.compile("[\udc80-\udcff]"), re.compile(r"\S")


class Entry(NamedTuple):
    word: str
    frequency: int
    place: str
    fault: str | None = None  # the reason, for a bad row that is skipped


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
    if isinstance(words, str | os.PathLike | Source):
        source = as_source(words)
        path = Path(source.location).expanduser()
        listed, label, kind = WordList(public_name(path), path=path), str(path), format_of(path.name) or source.format
        if kind in ("parquet", "arrow"):
            rows = _table_rows(source, label)
        elif kind in ("json", "jsonl"):
            rows = _json_rows("\n".join(read_lines(source, keeps_invalid=True)), label)
        else:
            listed.header, rows = parse_table(
                read_lines(source, keeps_invalid=True), source.delimiter, source.header_line
            )
            if rows and not listed.header and not rows[0][1] and 2 * sum(bool(row[1]) for row in rows) > len(rows):
                logger.warning(f"{label}, {rows[0][2]} has no frequency, and is read as a word. Is it a --header-line?")
    elif hasattr(words, "columns") or hasattr(words, "with_format"):
        listed, label, rows = WordList(f"<{type(words).__name__}>"), "words", _table_rows(words, "words")
    elif hasattr(words, "readline") or isinstance(words, bytes):
        raise DataprepError("words cannot be an open file. Give its path.")
    elif isinstance(words, Iterable):
        listed, label, rows = WordList(f"<{type(words).__name__}>"), "words", _object_rows(words)
    else:
        raise DataprepError(f"words must be a file, a dict of frequencies or a list; got {type(words).__name__}.")
    for word, count, place in rows:
        frequency = parse_count(count or "1", _FREQUENCY_LIMIT)
        if isinstance(word, str) and not has_lone_surrogate(word) and frequency is not None:
            listed.entries.append(Entry(word, frequency, place))
            continue
        problem = _problem(word, count, is_file=listed.path is not None)
        if on_error == "raise":
            raise DataprepError(
                f"{label}, {place}: {problem.reason}. {problem.detail} --on-error skip leaves such rows out."
            )
        listed.entries.append(Entry(str(word).encode(errors="replace").decode(), 0, place, problem.reason))
    if not listed.entries:
        raise DataprepError(f"{label} holds no words. List one on each line.")
    return listed


def _problem(word: Any, count: str, is_file: bool) -> Problem:
    if not isinstance(word, str):
        return Problem("not text", f"A word is a string; got {word!r:.40}.")
    if has_lone_surrogate(word):
        return INVALID_UTF8 if is_file and _STRAY_BYTE.search(word) else LONE_SURROGATE
    fix = "Give up to 13 digits without separators, or none, or check --delimiter and --header-line."
    return Problem("bad frequency", f"{word[:40]!r} has {count[:40]!r}. {fix}")


def _is_counts_series(words: Any) -> bool:
    """As pandas's `value_counts` gives."""
    return hasattr(words, "items") and getattr(getattr(words, "dtype", None), "kind", "O") in "iuf"


def _object_rows(words: Any) -> list[Row]:
    pairs = words.items() if isinstance(words, Mapping) or _is_counts_series(words) else map(_pair, words)
    return [(word, "" if count is None else str(count), f"entry {i}") for i, (word, count) in enumerate(pairs, 1)]


def _table_rows(source: Any, label: str) -> list[Row]:
    corpus = Corpus(source)
    rows = [row for block in corpus.scan(lambda block: block.rows(), "Reading") for row in block]
    if rows and not titled_columns(names := list(map(str, corpus.ledger.columns))):
        raise DataprepError(f"{label} has no column 'word'. Its columns are: {', '.join(names)}. Rename one.")
    return _object_rows(rows)


def _pair(item: Any) -> Sequence[Any]:
    """Of a word, of a word and its frequency, or of an object with those under their usual titles."""
    if isinstance(item, Mapping) and (columns := titled_columns(list(map(str, item)))):
        return [None if column is None else list(item.values())[column] for column in columns]
    return item if isinstance(item, list | tuple) and len(item) == 2 else (item, 1)


def _json_rows(text: str, label: str) -> list[Row]:
    """One list or dict, or an entry on each line."""
    values, position, decode = [], len(text) - len(text.lstrip()), json.JSONDecoder().raw_decode
    try:
        while position < len(text):
            value, end = decode(text, position)
            values.append(value)
            position = next((found.start() for found in _NOT_SPACE.finditer(text, end)), len(text))
    except (ValueError, RecursionError) as error:
        line = text.count("\n", 0, getattr(error, "pos", position)) + 1
        raise DataprepError(
            f"{label}, line {line}: invalid JSON ({getattr(error, 'msg', error)}). Correct it."
        ) from None
    first = values[0] if len(values) == 1 else None
    is_whole = isinstance(first, list) or (isinstance(first, dict) and not isinstance(_pair(first)[0], str))
    return _object_rows(values[0] if is_whole else values)
