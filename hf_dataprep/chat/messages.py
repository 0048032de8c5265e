"""A chat in one typed form, whatever form its row had, and the sequence of ids that it becomes.

A `Chat` loses nothing and follows no template's rules: content parts stay apart, and call ids, arguments and tools
stay as the user wrote them. What a template needs changed, it changes in a copy.

One array of *signed ids* holds both the ids and the labels. An id that is not learned is stored as its complement,
`~id`, which is negative:

    signed ids    -2   -8    5    2
    input_ids      1    7    5    2
    labels      -100 -100    5    2
"""

import json
import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Final, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.io.arrow import Problem
from hf_dataprep.pipeline.scratch import StoredBytes

SignedIds = NDArray[np.int32]
NOT_LEARNED = -100  # the label that PyTorch's loss ignores


Role = Literal["system", "user", "assistant", "tool"]
SYSTEM: Final = "system"
USER: Final = "user"
ASSISTANT: Final = "assistant"
TOOL: Final = "tool"
DEVELOPER: Final = "developer"  # a `given_role` of system turns, which some templates show differently

MediaKind = Literal["image", "video"]
MEDIA_MARK: Final = "\U0010fdff"  # a private character that stands in a turn's text for each of its media

Fields = Mapping[str, object]  # a row, a message or any other object in users' data


class Unusable(Exception):
    """A row that cannot be packed.

    `is_expected` is for rows that the rules leave out, which are no error. `is_fatal` stops the job even where bad
    rows are skipped.
    """

    def __init__(self, reason: str, detail: str, is_expected: bool = False, is_fatal: bool = False) -> None:
        super().__init__(f"{reason}. {detail}")
        self.problem = Problem(reason, detail, is_expected=is_expected, is_fatal=is_fatal)


class Part(NamedTuple):
    """One entry of a content list.

    The text of an image or a video is `MEDIA_MARK`. It is empty if a tag in another part says where the medium goes.
    """

    kind: Literal["text", "reasoning", "image", "video"]
    text: str


class Media(NamedTuple):
    kind: MediaKind
    value: object  # a path, a URL, bytes, a picture, or a list of frames


class Call(NamedTuple):
    """An assistant's call of a tool."""

    name: str
    arguments: object  # as given: JSON text, an object, or None
    id: str | None
    given: Fields  # the user's own entry


class Tool(NamedTuple):
    """A tool that the assistant may call."""

    name: str
    function: Fields  # its name, description, parameters and whatever else the user wrote
    given: Fields  # the user's own entry: `function` itself, or an object around it


@dataclass(slots=True)
class Turn:
    """One message of a chat."""

    role: Role
    content: str | tuple[Part, ...] | None
    media: tuple[Media, ...] = ()  # one for each `MEDIA_MARK` in the content, in order

    # An answer's details.
    calls: tuple[Call, ...] = ()
    reasoning: str = ""  # given beside the content; reasoning inside the content is a `Part`
    weight: int | None = None  # 0 is not learned; 1 and None are
    is_wrong: bool = False  # only its end is learned

    # A tool result's details.
    call_id: str | None = None
    name: str | None = None

    # The user's own message, with every key. A turn made from a `system` column or an option has none.
    given: Fields | None = None
    given_role: str | None = None  # such as "human" or "developer", in lower case

    @property
    def parts(self) -> tuple[Part, ...]:
        """The content as parts, whatever its form."""
        if isinstance(self.content, str):
            return (Part("text", self.content),)
        return self.content or ()

    @property
    def text(self) -> str:
        """The content end to end, without its reasoning."""
        if isinstance(self.content, str):
            return self.content
        return "".join(part.text for part in self.parts if part.kind != "reasoning")


@dataclass(slots=True)
class Chat:
    """The turns of one row, ending with an answer."""

    turns: list[Turn]
    tools: list[Tool] = field(default_factory=list)
    notes: set[str] = field(default_factory=set)  # what was changed or dropped, for the report
    is_cut: bool = False  # the row has later exchanges, which did not fit
    template_kwargs: Fields = field(default_factory=dict)  # the row's `chat_template_kwargs`

    def with_last_answer_learned(self) -> "Chat":
        """A copy in which the answers before the last other turn have weight 0. It shares the notes."""
        last_other = max((number for number, turn in enumerate(self.turns) if turn.role != ASSISTANT), default=0)
        earlier = [replace(turn, weight=0) if turn.role == ASSISTANT else turn for turn in self.turns[:last_other]]
        return replace(self, turns=earlier + self.turns[last_other:])

    def cut(self, end: int) -> "Chat":
        """A copy with the first `end` turns."""
        return replace(self, turns=self.turns[:end], notes=self.notes | {"truncated"}, is_cut=True)


class StoredPicture(NamedTuple):
    """An encoded picture that waits in scratch."""

    content: StoredBytes
    grid: tuple[int, int]  # columns, rows


@dataclass(slots=True)
class EncodedSequence:
    """Ids that go into one pack together, with the pictures that some of them stand for."""

    signed_ids: SignedIds
    pictures: tuple[StoredPicture, ...] = ()
    tiles: int = 0  # what its pictures count towards a pack's limit
    group: Hashable = None  # sequences of different groups never share a pack
    notes: set[str] = field(default_factory=set)  # what encoding changed, for the report
    is_document: bool = False  # then it may be cut anywhere, however short it is
    cuts: tuple[int, ...] = ()  # where each later window starts, in a chat that was split. Each is packed on its own

    def __reduce__(self) -> tuple[object, ...]:
        """Worker processes send very many, and NumPy is slow to pickle a small array."""
        others = (self.pictures, self.tiles, self.group, self.notes, self.is_document, self.cuts)
        return _sequence_of, (self.signed_ids.astype(np.int32, copy=False).tobytes(), *others)


def _sequence_of(signed_ids: bytes, *others: Any) -> EncodedSequence:
    return EncodedSequence(np.frombuffer(signed_ids, np.int32), *others)


def input_ids_of(signed_ids: SignedIds) -> NDArray[np.int32]:
    # The shift gives all ones for a negative number and zero otherwise, so this undoes ~ without a branch.
    return signed_ids ^ (signed_ids >> 31)


def labels_of(signed_ids: SignedIds) -> NDArray[np.int32]:
    return np.where(signed_ids < 0, np.int32(NOT_LEARNED), signed_ids)


def first_present(fields: Fields, names: Iterable[str]) -> object:
    """The value under the first of these names that has one, or None."""
    for name in names:
        value = fields.get(name)
        if value is not None:
            return value
    return None


def read_text(value: object, owner: str) -> str:
    """A text, or a number as text. `owner` says in an error what held the value."""
    if isinstance(value, str):
        if MEDIA_MARK in value:
            raise Unusable("reserved character", f"{owner} holds U+10FDFF, which stands for media here. Remove it.")
        return value
    is_whole_number = isinstance(value, int) and not isinstance(value, bool)
    if is_whole_number or (isinstance(value, float) and not math.isnan(value)):
        return str(value)
    raise Unusable("not text", f"{owner} holds {type(value).__name__}, not text.")


def join_paragraphs(texts: Iterable[str]) -> str:
    """The texts that are not empty, with a blank line between them."""
    return "\n\n".join(text for text in texts if text)


def parse_if_json(value: object) -> object:
    """What a JSON text stands for. Any other value comes back as it is."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value


def without_nulls(value: object) -> object:
    """A copy without the keys that hold None, at any depth. Arrow pads each object with the keys of other rows."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [without_nulls(item) for item in value]
    return value
