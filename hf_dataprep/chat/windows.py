"""A chat that is too long, as shorter chats that fit. It knows nothing of tokens: the caller measures.

A *window* has the chat's tools and system turns, some earlier turns as context, and then answers to learn. It ends
after an answer, which may be a call. With S for system, U user, C a call, R its result, A an answer, and ⟦learned⟧:

    the chat     S U C₁ R₁ C₂ R₂ C₃ R₃ A
    windows      S U ⟦C₁⟧ R₁ ⟦C₂⟧          S U C₂ R₂ ⟦C₃⟧ R₃ ⟦A⟧

Context that starts at an answer keeps the user's turn before it, and no result is shown without its call.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from hf_dataprep.chat.messages import ASSISTANT, SYSTEM, TOOL, USER, Chat, Turn

Fullness = Callable[[Chat], float]  # how much of the room a chat takes. Up to 1, it fits


def first_window(chat: Chat, fullness: Fullness) -> Chat | None:
    """The longest start of the chat that fits, or None if it would have nothing to learn."""
    ends = [answer.stop for answer in _answers_to_learn(chat.turns)]
    fitting = bisect_left(ends, True, key=lambda end: fullness(_window(chat, 0, 0, end)) > 1)
    return _window(chat, 0, 0, ends[fitting - 1]) if fitting else None


def all_windows(chat: Chat, fullness: Fullness) -> Iterator[Chat]:
    """Each answer is learned in one of them, unless it does not fit even with just the turns that it replies to."""
    answers = _answers_to_learn(chat.turns)
    while answers:
        window, count = _next_window(chat, answers, fullness)
        if window:
            yield window
        answers = answers[count:]


def _next_window(chat: Chat, answers: Sequence[range], fullness: Fullness) -> tuple[Chat | None, int]:
    """The window that learns the first of these answers, and how many of them it deals with."""
    first = answers[0]
    starts = _context_starts(chat.turns, first.start)

    def filled(start: int, end: int) -> float:
        return fullness(_window(chat, start, first.start, end))

    def earliest_start(latest: int, end: int, room: float) -> int:
        earlier = starts[: starts.index(latest)]
        return starts[bisect_left(earlier, True, key=lambda start: filled(start, end) <= room)]

    least = filled(starts[-1], first.stop)
    if least > 1:
        return None, 1
    # Context gets half of the room that is free, so that windows advance. Then it gets what the answers leave.
    start = earliest_start(starts[-1], first.stop, room=(1 + least) / 2)
    count = 1 + bisect_left(answers[1:], True, key=lambda answer: filled(start, answer.stop) > 1)
    end = answers[count - 1].stop
    return _window(chat, earliest_start(start, end, room=1), first.start, end), count


def _answers_to_learn(turns: Sequence[Turn]) -> list[range]:
    """The numbers of each one's turns. Neighbouring turns stay together, since some formats join them."""
    answers = []
    for role, run in groupby(range(len(turns)), key=lambda number: turns[number].role):
        numbers = list(run)
        if role == ASSISTANT and any(turns[number].weight != 0 for number in numbers):
            answers.append(range(numbers[0], numbers[-1] + 1))
    return answers


def _context_starts(turns: Sequence[Turn], answer: int) -> list[int]:
    """Where the context of the answer with this number may start, from the earliest."""
    starts = []
    needs_a_call = False
    for number in range(answer - 1, 0, -1):
        role = turns[number].role
        if role in (TOOL, ASSISTANT):
            needs_a_call = role == TOOL
        if role in (USER, ASSISTANT) and role != turns[number - 1].role and not needs_a_call:
            starts.append(number)
    return [0, *reversed(starts)]


def _window(chat: Chat, start: int, first_learned: int, end: int) -> Chat:
    """It shares the chat's notes."""
    turns = chat.turns
    questions = [number for number in range(start + 1) if turns[number].role == USER]
    heading = [turn for number, turn in enumerate(turns[:start]) if turn.role == SYSTEM or number in questions[-1:]]
    context = [replace(turn, weight=0) if turn.role == ASSISTANT else turn for turn in turns[start:first_learned]]
    return replace(chat, turns=[*heading, *context, *turns[first_learned:end]], is_cut=end < len(turns))


@dataclass
class WindowTally:
    """What chats that were too long have cost. Only answers that were to be learned count."""

    tokens_repeated: int = 0  # as context
    answers_left_out: int = 0
    calls_left_out: dict[str, int] = field(default_factory=dict)  # by tool
    calls: dict[str, int] = field(default_factory=dict)  # likewise, of all chats

    def count_calls(self, chat: Chat) -> None:
        for name in _tools_called(chat):
            self.calls[name] = self.calls.get(name, 0) + 1

    def count_loss(self, chat: Chat, windows: Sequence[Chat]) -> None:
        self.answers_left_out += _count_answers(chat) - sum(map(_count_answers, windows))
        kept = Counter(name for window in windows for name in _tools_called(window))
        self.calls_left_out = _summed(self.calls_left_out, Counter(_tools_called(chat)) - kept)

    def add(self, other: "WindowTally") -> None:
        self.tokens_repeated += other.tokens_repeated
        self.answers_left_out += other.answers_left_out
        self.calls_left_out = _summed(self.calls_left_out, other.calls_left_out)
        self.calls = _summed(self.calls, other.calls)


def _tools_called(chat: Chat) -> list[str]:
    return [call.name for turn in chat.turns if turn.calls and turn.weight != 0 for call in turn.calls]


def _count_answers(chat: Chat) -> int:
    return sum(turn.role == ASSISTANT and turn.weight != 0 for turn in chat.turns)


def _summed(first: dict[str, int], second: dict[str, int]) -> dict[str, int]:
    return dict(Counter(first) + Counter(second))
