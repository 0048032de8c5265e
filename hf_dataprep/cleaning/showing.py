"""A row as people read it: named by its source, a chat by its turns, and with the part that matters marked.

`examples` prints one line of this, and `inspect` puts it on a page.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from itertools import dropwhile, takewhile
from typing import TYPE_CHECKING, NamedTuple

import regex

from hf_dataprep.io.arrow import Row
from hf_dataprep.io.files import FileInput
from hf_dataprep.io.formats.table import holds_of
from hf_dataprep.io.inputs import Input
from hf_dataprep.pipeline.kept import PASSAGE_COLUMN
from hf_dataprep.pipeline.origins import kinds_of, sources_of
from hf_dataprep.pipeline.stage import Batch, Segment

if TYPE_CHECKING:
    from hf_dataprep.chat.messages import Turn
    from hf_dataprep.cleaning.parsed_rows import ParsedRow

TOOL_CALL = "tool call"
TOOLS = "tools"
SETTING_ROLES = ("system", TOOLS)  # most chats of a corpus share these, so they say little about one

_ONE_ROW_A_FILE = ("document", "code")

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(rf"[{_UNSPACED}]\p{{M}}*|[^\W{_UNSPACED}]+")
_WORD_OR_SIGN = regex.compile(rf"{_WORD.pattern}|\S")
_WORD_SIGN_OR_SPACE = regex.compile(rf"{_WORD_OR_SIGN.pattern}|\s+")
_MISREAD_BYTE = r"[\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]"
_GARBLING = regex.compile(rf"(?:[\ufffd\x00-\x08\x0e-\x1f\x7f-\x9f\p{{Co}}]|[Â-ô]{_MISREAD_BYTE}+|&#?\w+;)+")
_STUTTER = regex.compile(r"(\S.{0,9}?)\1{9,}")

_LONGEST_MARKED = 200_000  # characters of one part
_MOST_WORDS_COMPARED = 4000  # after the start that two texts share
_REPEATED_WORDS = 3
_SHARED_WORDS = 4

Marks = list[tuple[int, int]]


@dataclass(frozen=True)
class Part:
    """A row's text, or a piece of a chat's turn."""

    text: str
    role: str = ""
    turn: int = 0  # from 1, or 0 for what is no turn
    marks: Marks = field(default_factory=list)  # ascending. An empty one stands where something is missing


@dataclass(frozen=True)
class ShownRow:
    name: str
    source: str
    kind: str
    parts: list[Part]

    @property
    def text(self) -> str:
        """What is its own."""
        return "\n\n".join(part.text for part in self.parts if part.role not in SETTING_ROLES)

    @property
    def focus(self) -> int:
        """Which part to look at first."""
        order = [(not part.marks, part.role in SETTING_ROLES) for part in self.parts]
        return order.index(min(order))


class Stretch(NamedTuple):
    text: str
    start: int  # in its part
    is_marked: bool = False
    is_gap: bool = False


def is_one_document(one: Input | None) -> bool:
    return isinstance(one, FileInput) and one._format.holds in _ONE_ROW_A_FILE


def show_rows(batch: Batch, places: Sequence[str], texts: Sequence[str] | None) -> list[ShownRow]:
    """`places` say where each row is in its input, as "row 63" does. With no `texts`, every column of text is shown."""
    kinds = kinds_of(batch)
    segments = [segment for segment in batch.segments for _ in range(len(segment))]
    are_chats = [kind in ("chat", "pair") and not one._text_columns for kind, one in zip(kinds, segments, strict=True)]
    chats = _chats_in(batch, [index for index, is_chat in enumerate(are_chats) if is_chat]) if any(are_chats) else {}

    shown = []
    for index, (segment, source) in enumerate(zip(segments, sources_of(batch), strict=True)):
        name = _name_of(batch.rows[index], source, segment, places[index])
        parts = chats.get(index) or (_columns_of(batch.rows[index]) if texts is None else [Part(texts[index])])
        shown.append(ShownRow(name, source, kinds[index], parts))
    return shown


def _name_of(row: Row, source: str, segment: Segment, place: str) -> str:
    """A document's path is name enough, also after other jobs. Any other source may be that of many rows."""
    if is_one_document(segment.input):
        return source
    if source == segment.input_name:
        return f"{source}, {place}"
    if "kind" in row and "://" not in source and holds_of(source) in _ONE_ROW_A_FILE:
        return f"{source}, passage {row[PASSAGE_COLUMN]}" if row.get(PASSAGE_COLUMN) else source
    return f"{source} ({segment.input_name}, {place})"


def _columns_of(row: Row) -> list[Part]:
    filled = {name: value for name, value in row.items() if value and isinstance(value, str | list | dict)}
    return [Part(_as_text(value), str(name)) for name, value in filled.items()] or [Part("")]


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _chats_in(batch: Batch, indices: Sequence[int]) -> dict[int, list[Part]]:
    """A chat that cannot be read as one has no entry."""
    from hf_dataprep.chat.messages import Unusable
    from hf_dataprep.cleaning.parsed_rows import parse_rows

    chats = {}
    for index, chat in parse_rows(batch, indices).items():
        try:
            chats[index] = _parts_of_chat(chat)
        except Unusable:
            continue
    return chats


def _parts_of_chat(chat: "ParsedRow") -> list[Part]:
    from hf_dataprep.chat.standard import is_pair

    def parts_of(one: "ParsedRow") -> list[Part]:
        return [part for number, turn in enumerate(one.turns, 1) for part in _parts_of_turn(turn, number)]

    row = chat.row
    parts = parts_of(chat)
    if is_pair(row):
        rejected = parts_of(chat.rejected)
        shared = _shared_start(parts[:-1], rejected[:-1])
        parts[shared:] = [*_as_side(parts[shared:], "chosen"), *_as_side(rejected[shared:], "rejected")]
    if system := row.get("system") or row.get("system_prompt"):
        parts.insert(0, Part(_as_text(system), "system"))
    if tools := chat.tools:
        parts.insert(0, Part(", ".join(tool.name for tool in tools), TOOLS))
    return parts


def _as_side(parts: Sequence[Part], side: str) -> list[Part]:
    return [replace(part, role=side) if part.role == "assistant" else part for part in parts]


def _parts_of_turn(turn: "Turn", number: int) -> Iterator[Part]:
    from hf_dataprep.chat.messages import MEDIA_MARK

    if reasoning := turn.reasoning or "".join(part.text for part in turn.parts if part.kind == "reasoning"):
        yield Part(reasoning, "reasoning", number)
    if turn.text or not turn.calls:
        yield Part(turn.text.replace(MEDIA_MARK, "<media>"), turn.role, number)
    for call in turn.calls:
        yield Part(f"{call.name}({_as_text(call.arguments or '')})", TOOL_CALL, number)


def _shared_start(first: Sequence[object], second: Sequence[object]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))


class _Words:
    """Those of all a row's parts, end to end."""

    def __init__(self, row: ShownRow, pattern: regex.Pattern[str], ignoring_case: bool = False) -> None:
        self._row = row
        self._places: list[tuple[int, int, int]] = []  # the part, the start and the end
        self.words: list[str] = []
        for number, part in enumerate(row.parts):
            for word in pattern.finditer(part.text, 0, _LONGEST_MARKED):
                self._places.append((number, *word.span()))
                self.words.append(word[0].casefold() if ignoring_case else word[0])

    def ngrams(self, size: int) -> list[tuple[str, ...]]:
        return list(zip(*(self.words[start:] for start in range(size)), strict=False))

    def marked(self, ranges: Sequence[tuple[int, int]]) -> ShownRow:
        """The row with these ascending ranges of words marked. They may overlap, or be empty."""
        marks: list[Marks] = [[] for _ in self._row.parts]
        following = 0  # the first word that is not marked yet
        if not self.words:
            ranges = []
        for first, end in ranges:
            if first == end:
                part, _, end_of_word = self._places[max(first - 1, 0)]
                position = end_of_word if first else 0  # after the word before, or at the start of the text
                marks[part].append((position, position))
            for word in range(max(first, following), end):
                part, start, stop = self._places[word]
                if word == following and marks[part]:
                    start = marks[part].pop()[0]
                marks[part].append((start, stop))
                following = word + 1
        return _with_marks(self._row, marks)


def _with_marks(row: ShownRow, marks: Sequence[Marks]) -> ShownRow:
    return replace(row, parts=[replace(part, marks=found) for part, found in zip(row.parts, marks, strict=True)])


def mark_differences(row: ShownRow, other: ShownRow) -> tuple[ShownRow, ShownRow]:
    left, right = _Words(row, _WORD_OR_SIGN), _Words(other, _WORD_OR_SIGN)
    if left.words == right.words:
        left, right = _Words(row, _WORD_SIGN_OR_SPACE), _Words(other, _WORD_SIGN_OR_SPACE)
    start = _shared_start(left.words, right.words)
    end = start + _MOST_WORDS_COMPARED
    changes = SequenceMatcher(None, left.words[start:end], right.words[start:end]).get_opcodes()
    if max(len(left.words), len(right.words)) > end and len(changes) > 1:
        changes.pop()  # the cut made that one
    changes = [change for change in changes if change[0] != "equal"]
    return (
        left.marked([(start + first, start + last) for _, first, last, _, _ in changes]),
        right.marked([(start + first, start + last) for _, _, _, first, last in changes]),
    )


def mark_shared(row: ShownRow, other: ShownRow) -> tuple[ShownRow, ShownRow]:
    """The runs of words that both have, whatever their case and punctuation."""
    left, right = _Words(row, _WORD, ignoring_case=True), _Words(other, _WORD, ignoring_case=True)
    size = max(min(_SHARED_WORDS, len(left.words), len(right.words)), 1)
    shared = set(left.ngrams(size)) & set(right.ngrams(size))

    def mark(words: _Words) -> ShownRow:
        starts = [start for start, ngram in enumerate(words.ngrams(size)) if ngram in shared]
        return _from_a_long_mark(words.marked([(start, start + size) for start in starts]))

    return mark(left), mark(right)


def mark_repeats(row: ShownRow) -> ShownRow:
    """Where each part says again what it has said."""
    marks = []
    for part in row.parts:
        words = _Words(replace(row, parts=[part]), _WORD, ignoring_case=True)
        first_seen: dict[tuple[str, ...], int] = {}
        ngrams = enumerate(words.ngrams(_REPEATED_WORDS))
        starts = [start for start, ngram in ngrams if first_seen.setdefault(ngram, start) != start]
        repeats = words.marked([(start, start + _REPEATED_WORDS) for start in starts]).parts[0].marks
        stutters = [found.span() for found in _STUTTER.finditer(part.text, 0, _LONGEST_MARKED)]
        marks.append([] if part.role in SETTING_ROLES else max(repeats, stutters, key=_marked_length))
    return _from_a_long_mark(_with_marks(row, marks))


def _marked_length(marks: Marks) -> int:
    return sum(end - start for start, end in marks)


def _from_a_long_mark(row: ShownRow) -> ShownRow:
    """Any text repeats a few phrases, or shares them with another. So the marks start at the first long one."""
    lengths = [end - start for part in row.parts if part.role not in SETTING_ROLES for start, end in part.marks]
    least = max(lengths, default=0) / 2
    return _with_marks(row, [list(dropwhile(lambda mark: mark[1] - mark[0] < least, part.marks)) for part in row.parts])


def mark_garbling(row: ShownRow) -> ShownRow:
    matches = (_GARBLING.finditer(part.text, 0, _LONGEST_MARKED) for part in row.parts)
    return _with_marks(row, [[found.span() for found in of_part] for of_part in matches])


def mark_turn(row: ShownRow, turn: int, only_calls: bool = False) -> ShownRow:
    def is_meant(part: Part) -> bool:
        return part.turn == turn and (part.role == TOOL_CALL or not only_calls) and part.role != "reasoning"

    return _with_marks(row, [[(0, len(part.text))] if is_meant(part) else [] for part in row.parts])


def stretches(part: Part, most: int) -> list[Stretch]:
    """About `most` characters of it: all, or else what is around its first marks, or else its start."""
    text = part.text
    context = most // 5
    windows = [(0, min(len(text), most))]
    if len(text) > most and part.marks:
        windows = []
        for start, end in part.marks:
            first = max(start - context, 0)
            if windows and first <= windows[-1][1]:
                first = windows.pop()[0]
            room = most - _marked_length(windows)
            windows.append((first, min(end + context, first + room, len(text))))
            if _marked_length(windows) > most - 2 * context:
                break
        first, _ = windows.pop()
        windows.append((first, min(first + most - _marked_length(windows), len(text))))

    found = []
    position = 0
    for first, last in windows:
        if first > position:
            found.append(Stretch("…", position, is_gap=True))
        position = first
        for start, end in part.marks:
            if first <= start and (start < last or start == end == last):
                found.append(Stretch(text[position:start], position))
                position = min(end, last)
                found.append(Stretch(text[start:position], start, is_marked=True))
        found.append(Stretch(text[position:last], position))
        position = last
    if position < len(text):
        found.append(Stretch("…", position, is_gap=True))
    return [stretch for stretch in found if stretch.text or stretch.is_marked]
