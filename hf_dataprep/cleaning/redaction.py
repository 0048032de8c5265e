"""Replaces the personal data in rows with numbered placeholders, such as <EMAIL_1>.

A row is gone through twice. The first pass learns its values, and the second replaces them in every column, also where
no word says what they are. JSON inside a string is edited token by token, so it stays valid and keeps its layout.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dataprep.cleaning import personal
from hf_dataprep.cleaning.personal import Found, digits_of, find_personal, replace_spans, without_overlaps
from hf_dataprep.cleaning.rewriting import changed_values, plain_rows, table_with
from hf_dataprep.io.arrow import Row, text_array

_PLACEHOLDERS = {
    personal.EMAIL: "EMAIL",
    personal.PHONE: "PHONE",
    personal.CARD: "CARD",
    personal.BANK: "BANK_ACCOUNT",
    personal.SSN: "SSN",
    personal.IP: "IP",
    personal.SECRET: "SECRET",
}
PLACEHOLDER = re.compile(rf"<(?:{'|'.join(_PLACEHOLDERS.values())})_\d+>")
_NUMBER_KINDS = (personal.PHONE, personal.CARD, personal.BANK, personal.SSN)
_LEAST_DIGITS = 7
_MOST_PREFIX_DIGITS = 3  # a telephone number may come with its country's code or without
_MOST_GROUPS = 8
_DIGIT_GROUP = re.compile(r"(?:\+|\((?=\d+\)))?\d+")
_BETWEEN_GROUPS = re.compile(r"[ ./()-]{0,3}")
_EXTENSION = re.compile(r" ?(?:x|ext).*")

_ORDINARY_WORD = re.compile(r"[A-Za-z_-]{,15}|.{,5}")

# A tool's description may give an example, which should read the same in every row.
_DECLARATION_COLUMNS = ("tools", "functions")
_EXAMPLE_ADDRESS = re.compile(r".*@example\.(?:com|org|net)")

_JSON_START = re.compile(r'\{\s*"|\[\s*["\d]')
_JSON_TOKEN = re.compile(r'(?P<string>"(?:[^"\\]|\\.)*+")(?P<colon>\s*:)?|-?\d[\d.eE+-]*', re.DOTALL)
_DECODER = json.JSONDecoder(strict=False, parse_int=str)
_MOST_FALSE_STARTS = 1000  # each failure costs a pass over the text before it


class Passages(NamedTuple):
    """Where a table's rows were cut from."""

    column: str
    documents: Sequence[Sequence[str]]  # for each row, all its document's passages; one list for each document
    numbers: Sequence[int]  # each row's place among those


def redact_table(table: pa.Table, passages: Passages | None = None) -> tuple[pa.Table, dict[str, NDArray[np.int64]]]:
    """Also returns, for each kind, how many values were replaced in each row."""
    rows = plain_rows(table)
    counts = {kind: np.zeros(len(rows), np.int64) for kind in personal.KINDS}
    changes: dict[int, Row] = {}
    for index, new, replaced in _redact_passages(rows, passages) if passages else _redact_rows(rows):
        changes[index] = changed_values(rows[index], new) if replaced else {}
        for kind, count in replaced.items():
            counts[kind][index] = count
    return table_with(table, changes), counts


def redact_texts(texts: Sequence[str]) -> list[str]:
    """Each as a row of its own."""
    redacted = {index: row["text"] for index, row, _ in _redact_rows([{"text": text} for text in texts])}
    return [redacted.get(index, text) for index, text in enumerate(texts)]


def _may_hold(values: Sequence[object]) -> list[bool]:
    dumped = [json.dumps(value, ensure_ascii=False, skipkeys=True, default=_if_number) for value in values]
    return list(pc.match_substring_regex(text_array(dumped), personal.MAY_HOLD).to_pylist())


def _if_number(value: object) -> str:
    return "" if isinstance(value, bytes) else str(value)


def _redact_rows(rows: Sequence[Row]) -> Iterator[tuple[int, Row, Counter[str]]]:
    for index in np.flatnonzero(_may_hold(rows)).tolist():
        redactor = _Redactor()
        redactor.row(rows[index])
        if redactor.finish_learning():
            yield index, redactor.row(rows[index]), redactor.replaced


def _redact_passages(rows: Sequence[Row], passages: Passages) -> Iterator[tuple[int, Row, Counter[str]]]:
    """A document is searched whole, since a cut may divide a value, or part it from the word that tells what it is."""
    column, parts, numbers = passages
    firsts = [index for index in range(len(rows)) if not index or parts[index] is not parts[index - 1]]
    documents = [rows[first] | {column: "".join(parts[first])} for first in firsts]
    ranges = pairwise([*firsts, len(rows)])
    for document, may_hold, (first, last) in zip(documents, _may_hold(documents), ranges, strict=True):
        redactor = _Redactor()
        if may_hold:
            redactor.row(document)
        if not redactor.finish_learning():
            continue
        texts = redactor.passages(parts[first])
        redactor.replaced = Counter()
        others = redactor.row({name: value for name, value in document.items() if name != column})
        for index in range(first, last):
            text, replaced = texts[numbers[index]]
            yield index, rows[index] | changed_values(document, others) | {column: text}, replaced + redactor.replaced


class _Redactor:
    """For one row. Until `finish_learning`, its methods change nothing."""

    def __init__(self) -> None:
        self.replaced: Counter[str] = Counter()
        self._is_learning = True
        self._is_in_declarations = False
        self._numbers_given: Counter[str] = Counter()
        self._words: dict[str, tuple[str, str]] = {}  # each value's kind and placeholder
        self._numbers: dict[str, list[tuple[str, str, str]]] = defaultdict(list)  # with its digits, by the last few
        self._secrets: set[str] = set()
        self._found: dict[tuple[str, str], list[Found]] = {}

    def finish_learning(self) -> bool:
        """Returns whether there is anything to replace."""
        self._is_learning = False
        return bool(self._numbers_given)

    def row(self, row: Row) -> Row:
        new = {}
        for name, value in row.items():
            self._is_in_declarations = name in _DECLARATION_COLUMNS
            new[name] = self._value(value, name)
        self._is_in_declarations = False
        return new

    def passages(self, passages: Sequence[str]) -> list[tuple[str, Counter[str]]]:
        """Each, with what was replaced in it. Both sides of a cut through a value get its placeholder."""
        text = "".join(passages)
        edits = list(self._edits(text, ""))
        ends = np.array([span.end for span, _ in edits], np.int64)
        starts = np.array([span.start for span, _ in edits], np.int64)
        redacted = []
        for start, end in pairwise(accumulate(map(len, passages), initial=0)):
            inside = edits[np.searchsorted(ends, start, "right") : np.searchsorted(starts, end)]
            news = {Found(max(one.start - start, 0), one.end - start, one.kind): new for one, new in inside}
            redacted.append((replace_spans(text[start:end], news, news.__getitem__), Counter(one.kind for one in news)))
        return redacted

    def _value(self, value: object, label: str) -> object:
        if isinstance(value, str):
            return self._text(value, label)
        if isinstance(value, list):
            return [self._value(item, label) for item in value]
        if isinstance(value, dict):
            return {self._value(key, ""): self._value(item, str(key)) for key, item in value.items()}
        # A table with a gap in a column of whole numbers often holds them as floats.
        if type(value) in (int, float) and abs(value) >= 10 ** (_LEAST_DIGITS - 1) and value % 1 == 0:  # type: ignore[arg-type, operator]
            digits = f"{value:.0f}" if isinstance(value, float) else str(value)
            new = self._text(digits, label)
            return value if new == digits else new
        return value

    def _text(self, text: str, label: str) -> str:
        news = dict(self._edits(text, label))
        self.replaced.update(span.kind for span in news)
        return replace_spans(text, news, news.__getitem__)

    def _edits(self, text: str, label: str) -> Iterator[tuple[Found, str]]:
        """In order, each span with what replaces it."""
        position = 0
        for start, end in _json_stretches(text):
            yield from self._plain_edits(text[position:start], label, position)
            yield from self._json_edits(text, start, end, label or text[max(start - 40, position) : start])
            position = end
        yield from self._plain_edits(text[position:], label, position)

    def _json_edits(self, text: str, start: int, end: int, label: str) -> Iterator[tuple[Found, str]]:
        for token in _JSON_TOKEN.finditer(text, start, end):
            if not token["string"]:
                if token[0].removesuffix(".0").isdecimal():
                    for span, new in self._plain_edits(token[0].removesuffix(".0"), label, 0):
                        yield Found(*token.span(), span.kind), json.dumps(new)
                continue
            content = _DECODER.decode(token["string"])
            places: list[int] = []
            for span, new in self._edits(content, "" if token["colon"] else label):
                places = places or _places_in_json(token["string"], token.start())
                yield Found(places[span.start], places[span.end], span.kind), json.dumps(new)[1:-1]
            if token["colon"]:
                label = content

    def _plain_edits(self, text: str, label: str, offset: int) -> Iterator[tuple[Found, str]]:
        if len(text) < 6:  # shorter than any value
            return
        if (text, label) not in self._found:
            self._found[text, label] = find_personal(text, label)
        spans = self._found[text, label]
        if not self._is_learning:
            spans = without_overlaps([*spans, *self._known_in(text)])
        for start, end, kind in spans:
            value = text[start:end]
            if self._is_in_declarations and _EXAMPLE_ADDRESS.fullmatch(value) and value.lower() not in self._words:
                continue
            kind, placeholder = self._placeholder(value, kind)
            if not self._is_learning:
                yield Found(offset + start, offset + end, kind), placeholder

    def _placeholder(self, value: str, kind: str) -> tuple[str, str]:
        """With the kind that the value was first seen as."""
        if kind in _NUMBER_KINDS:
            digits = digits_of(_EXTENSION.sub("", value).replace("(0)", "")).lstrip("0")
            if known := self._known_number(digits):
                return known
            placeholder = self._new_placeholder(kind)
            self._numbers[digits[-6:]].append((digits, kind, placeholder))
            return kind, placeholder
        if kind == personal.SECRET:
            if not _ORDINARY_WORD.fullmatch(value):  # as the password "postgres" is, wherever else it stands
                self._secrets.add(value)
        else:
            value = unquote(value).lower()
        if value not in self._words:
            self._words[value] = kind, self._new_placeholder(kind)
        return self._words[value]

    def _new_placeholder(self, kind: str) -> str:
        self._numbers_given[kind] += 1
        return f"<{_PLACEHOLDERS[kind]}_{self._numbers_given[kind]}>"

    def _known_number(self, digits: str, may_have_code: bool = True) -> tuple[str, str] | None:
        for known, kind, placeholder in self._numbers.get(digits[-6:], ()):
            short, long = sorted([known, digits], key=len)
            most_extra = _MOST_PREFIX_DIGITS if kind == personal.PHONE and (may_have_code or long == known) else 0
            if long.endswith(short) and len(long) - len(short) <= most_extra:
                return kind, placeholder
        return None

    def _known_in(self, text: str) -> Iterator[Found]:
        """The row's values, however they are grouped, and whatever stands around them."""
        for secret in self._secrets:
            start = text.find(secret)
            while start >= 0:
                yield Found(start, start + len(secret), personal.SECRET)
                start = text.find(secret, start + len(secret))
        if self._numbers_given[personal.IP]:
            for match in personal.IPV4.finditer(text):
                if match[0] in self._words:
                    yield Found(*match.span(), personal.IP)
        if self._numbers:
            yield from self._known_numbers_in(personal.plain_separators(text))

    def _known_numbers_in(self, text: str) -> Iterator[Found]:
        groups = list(_DIGIT_GROUP.finditer(text))
        for first, group in enumerate(groups):
            if not group[0].strip("0"):
                continue
            digits = ""
            end = group.start()
            for following in groups[first : first + _MOST_GROUPS]:
                if not _BETWEEN_GROUPS.fullmatch(text, end, following.start()):
                    break
                digits += digits_of(following[0])
                end = following.end()
                # Or else the 12 of "room 12 415 555 0132" would pass for a country's code.
                may_have_code = following is group or group[0].startswith(("+", "00"))
                if len(digits) >= _LEAST_DIGITS and (known := self._known_number(digits.lstrip("0"), may_have_code)):
                    yield Found(group.start(), end, known[0])


def _json_stretches(text: str) -> Iterator[tuple[int, int]]:
    """The objects and arrays in a text, such as a call's arguments, or a call between tags."""
    position = 0
    false_starts = 0
    while false_starts < _MOST_FALSE_STARTS and (start := _JSON_START.search(text, position)):
        try:
            _, position = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            position = start.start() + 1
            false_starts += 1
        else:
            yield start.start(), position


def _places_in_json(literal: str, offset: int) -> list[int]:
    """Where each character of a JSON string's value starts, and then where its closing quote is."""
    characters = re.finditer(r"(?is)\\ud[89ab]..\\ud[c-f]..|\\u....|\\.|.", literal[1:])
    return [offset + 1 + character.start() for character in characters]
