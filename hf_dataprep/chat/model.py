"""A chat in one form, whatever form its row had."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from hf_dataprep.io.blocks import Problem

SYSTEM, USER, ASSISTANT, TOOL = "system", "user", "assistant", "tool"
MEDIA_MARK = "\U0010fdff"  # stands in a turn's text for each of its media


class Unusable(Exception):
    """A row that cannot be packed. `is_expected` is for rows that the rules leave out, which are no error."""

    def __init__(self, reason: str, detail: str, is_expected: bool = False, is_fatal: bool = False) -> None:
        super().__init__(f"{reason}. {detail}")
        self.problem = Problem(reason, detail, is_expected, is_fatal)


class Call(NamedTuple):
    name: str
    arguments: Any  # parsed where it was JSON
    id: str | None


class Media(NamedTuple):
    kind: str  # "image" or "video"
    value: Any  # a path, a URL, bytes or a picture


@dataclass(slots=True)
class Turn:
    role: str
    text: str
    calls: tuple[Call, ...] = ()
    media: tuple[Media, ...] = ()
    reasoning: str = ""
    weight: float | None = None
    is_wrong: bool = False  # only its end is learned
    had_parts: bool = False  # then Mistral counts it as a system text even if it is empty
    call_id: str | None = None  # of a tool result
    name: str | None = None


@dataclass(slots=True)
class Chat:
    turns: list[Turn]
    tools: list[dict[str, Any]] = field(default_factory=list)
    notes: set[str] = field(default_factory=set)  # what was changed or dropped, for the report

    def exchange_ends(self) -> list[int]:
        """Where the chat may be cut: after each answer that a user's turn, or nothing, follows."""
        roles = [turn.role for turn in self.turns] + [USER]
        return [end for end in range(1, len(roles)) if roles[end - 1] == ASSISTANT and roles[end] in (USER, SYSTEM)]

    def cut(self, end: int) -> "Chat":
        return replace(self, turns=self.turns[:end], notes=self.notes | {"truncated"})


def join_texts(first: str, second: str) -> str:
    """As `mistral-common` joins parts and turns: by a blank line, but not next to a picture."""
    is_plain = first and second and first[-1] != MEDIA_MARK and second[0] != MEDIA_MARK
    return f"{first}\n\n{second}" if is_plain else first + second
