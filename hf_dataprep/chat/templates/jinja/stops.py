"""Which tokens stop generation under a template, found by comparing how it ends a chat with how it goes on.

the chat ends        A<|im_end|>⏎                        A<|end|><eos>          A
a user follows       A<|im_end|>⏎<|im_start|>user⏎       A<|end|><|user|>       A<|user|>
the stop              <|im_end|>                          <|end|>                <|user|>, which we append
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, takewhile
from typing import cast

from hf_dataprep.chat.model import ASSISTANT, SYSTEM, USER, Unusable
from hf_dataprep.chat.templates.jinja.forms import CALL_VALUE, Forms
from hf_dataprep.chat.templates.jinja.rendering import Message, Renderer
from hf_dataprep.chat.templates.jinja.special_tokens import any_token_pattern

_ANSWER = "zqanswer"
_NEXT = "zqnext"


@dataclass(frozen=True)
class Stops:
    after_text: tuple[str, ...]
    after_calls: tuple[str, ...]  # these include the others
    appended_after_text: str | None  # where a chat's text ends without one
    appended_after_calls: str | None
    is_between_turns: bool  # False for a template of plain text, under which only the last answer can have a stop
    turn_opener: str | None  # the token that follows the stop when a user speaks next
    any_token: re.Pattern[str]  # finds the added tokens, stops or not

    @cached_property
    def _text_pattern(self) -> re.Pattern[str]:
        return any_token_pattern(self.after_text)

    @cached_property
    def _calls_pattern(self) -> re.Pattern[str]:
        return any_token_pattern(self.after_calls)

    def pattern(self, has_calls: bool) -> re.Pattern[str]:
        return self._calls_pattern if has_calls else self._text_pattern

    def appended(self, has_calls: bool) -> str | None:
        return self.appended_after_calls if has_calls else self.appended_after_text


@dataclass(frozen=True)
class _Ending:
    """The added tokens that follow an answer."""

    at_the_end: list[str]
    before_next_turn: list[str]

    @property
    def shared(self) -> list[str]:
        pairs = zip(self.at_the_end, self.before_next_turn, strict=False)
        return [token for token, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]

    @property
    def first_unshared(self) -> list[str]:
        """Of each of the two, if it goes on."""
        index = len(self.shared)
        return [*self.before_next_turn[index : index + 1], *self.at_the_end[index : index + 1]]


def find_stops(
    plain: Renderer, with_tools: Renderer, forms: Forms, added_tokens: Collection[str], eos: str | None
) -> Stops:
    tokens = any_token_pattern([token for token in added_tokens if token.strip()])
    start = [forms.message(USER, "A question.")]
    answer = forms.message(ASSISTANT, _ANSWER)
    if plain.attempt([*start, answer]) is None:  # it may insist on system text
        start.insert(0, forms.message(SYSTEM, "An instruction."))
    last = forms.message(ASSISTANT, "An answer.")

    ending = _ending(plain, [*start, answer], _ANSWER, [forms.message(USER, _NEXT), last], tokens)
    after_text = _stops_after_text(ending, eos, _always_prompts(plain, start))
    is_open_ended = not ending.at_the_end
    appended = after_text[0] if after_text else eos

    call, result = forms.call_and_result(_NEXT)
    call_ending = _ending(with_tools, [*start, call], CALL_VALUE, [result, last], tokens)
    after_calls = _stops_after_calls(call_ending, after_text, is_open_ended)

    # Some templates close several calls with the usual stop, and forget it after one. What ends that one is no stop.
    two_calls = call | {"tool_calls": 2 * cast(list[Message], call["tool_calls"])}
    after_two = _ending(with_tools, [*start, two_calls], CALL_VALUE, [result, last], tokens)
    if not set(after_text).isdisjoint(after_two.before_next_turn):
        after_calls = []

    always = [eos] if eos else []
    return Stops(
        after_text=(*after_text, *always),
        after_calls=(*after_calls, *after_text, *always),
        appended_after_text=appended,
        appended_after_calls=after_calls[0] if after_calls else appended,
        is_between_turns=bool(ending.before_next_turn),
        turn_opener=_turn_opener(ending, after_two, after_text),
        any_token=tokens,
    )


def _ending(
    renderer: Renderer, chat: list[Message], last_word: str, sequel: list[Message], tokens: re.Pattern[str]
) -> _Ending:
    at_the_end = (renderer.attempt(chat) or "").partition(last_word)[2]
    going_on = (renderer.attempt([*chat, *sequel]) or "").partition(last_word)[2]
    return _Ending(tokens.findall(at_the_end), tokens.findall(going_on.partition(_NEXT)[0]))


def _turn_opener(ending: _Ending, two_calls_ending: _Ending, stops: list[str]) -> str | None:
    """None if the same token also opens the parts of an answer."""
    inside_a_call = list(takewhile(lambda token: token not in stops, two_calls_ending.at_the_end))
    after_stops = (token for before, token in pairwise(ending.before_next_turn) if before in stops)
    opener = next((token for token in after_stops if token not in stops), None)
    return None if opener in inside_a_call else opener


def _always_prompts(renderer: Renderer, start: list[Message]) -> bool:
    """Some templates open another answer at the end of every chat."""
    try:
        return renderer.prompt(start) == renderer.text(start)
    except Unusable:
        return False


def _stops_after_text(ending: _Ending, eos: str | None, always_prompts: bool) -> list[str]:
    shared = ending.shared
    if not shared:
        return ending.first_unshared
    if eos in shared:
        return [eos]
    return [shared[0] if always_prompts else shared[-1]]


def _stops_after_calls(ending: _Ending, after_text: list[str], is_open_ended: bool) -> list[str]:
    """The tokens that close a call's own syntax come first, and are no stops."""
    if not ending.before_next_turn or not set(after_text).isdisjoint(ending.before_next_turn):
        return []
    ends_alike = ending.shared == ending.at_the_end
    if ends_alike and ending.shared and not is_open_ended:
        return ending.shared[-1:]
    return ending.first_unshared
