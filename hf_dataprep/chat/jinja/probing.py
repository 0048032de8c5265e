"""What a template takes and how it stops, found by rendering small chats, and a chat in the form that it takes.

A message is changed only if the template does not take it as it is: between text and typed parts, between arguments as
JSON text and as an object, among the three ways to give a call no content, by giving a call an id, and from the role
`developer` to `system`.
"""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, takewhile
from typing import Literal, cast

from hf_dataprep.chat.jinja.rendering import Message, Renderer, any_token_pattern
from hf_dataprep.chat.messages import (
    ASSISTANT,
    DEVELOPER,
    SYSTEM,
    TOOL,
    USER,
    Call,
    Chat,
    Fields,
    Tool,
    Turn,
    Unusable,
    parse_if_json,
)
from hf_dataprep.chat.mistral.normalizing import made_up_call_id

ContentForm = Literal["text", "parts"]
ArgumentsForm = Literal["object", "text"]
EmptyForm = Literal["absent", "empty", "null"]  # of the content of an answer that is only calls

# Words that no template holds.
_WORD = "zqword"
_ANSWER = "zqanswer"
_NEXT = "zqnext"
_FUNCTION = "zqfunction"
_CALL_VALUE = "zqvalue"
_CALL_ID = "zqcallid1"
_PARAMETERS = {"type": "object", "properties": {"zqkey": {"type": "string", "description": "A key."}}, "required": []}
PROBE_TOOLS = [
    {"type": "function", "function": {"name": _FUNCTION, "description": "A tool.", "parameters": _PARAMETERS}}
]

# What a `Turn` has read out of a message. Any other key, such as `name`, reaches the template as it is.
_READ_KEYS = frozenset(["role", "from", "content", "value", "tool_calls", "function_call"])
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


@dataclass(frozen=True)
class Forms:
    """Each tuple has the forms that are taken. Where none was, it has all: the user's own then goes through."""

    contents: dict[str, tuple[ContentForm, ...]]  # by role
    arguments: tuple[ArgumentsForm, ...] = ("object", "text")
    empty_contents: tuple[EmptyForm, ...] = ("absent", "empty", "null")
    needs_call_ids: bool = False
    refuses_developer: bool = False
    shows_system: bool = True
    shows_tool_use: bool = True  # the list of tools, a call, and its result

    def message(self, role: str, text: str) -> Message:
        """In a form that the template takes."""
        return _probe_message(role, text, self.contents[role][0])

    def empty_content(self, form: EmptyForm) -> Message:
        if form == "absent":
            return {}
        return {"content": None if form == "null" else self.message(ASSISTANT, "")["content"]}

    def call_and_result(self, result: str, has_ids: bool = True) -> tuple[Message, Message]:
        arguments = {"zqkey": _CALL_VALUE} if self.arguments[0] == "object" else f'{{"zqkey": "{_CALL_VALUE}"}}'
        call: Message = {"type": "function", "function": {"name": _FUNCTION, "arguments": arguments}}
        reply = self.message(TOOL, result) | {"name": _FUNCTION}
        if has_ids:
            call["id"] = _CALL_ID
            reply["tool_call_id"] = _CALL_ID
        return {"role": ASSISTANT, **self.empty_content(self.empty_contents[0]), "tool_calls": [call]}, reply


def _probe_message(role: str, text: str, form: ContentForm) -> Message:
    return {"role": role, "content": text if form == "text" else [{"type": "text", "text": text}]}


def find_forms(plain: Renderer, with_tools: Renderer) -> Forms:
    """Which forms of content and of arguments a template takes, found by giving it each.

    It takes a form if it shows the text, and no trace of the form itself, such as `[{'type': 'text', ...`.
    `with_tools` has `PROBE_TOOLS`.
    """
    forms = Forms(dict.fromkeys((SYSTEM, USER, ASSISTANT, TOOL), ("text", "parts")))
    _learn_contents(forms, plain, USER, before=[], after=[])
    question = forms.message(USER, "A question.")
    _learn_contents(forms, plain, ASSISTANT, before=[question], after=[])
    answer = forms.message(ASSISTANT, "An answer.")
    _learn_contents(forms, plain, SYSTEM, before=[], after=[question, answer])

    forms = _with_call_forms(forms, with_tools, question)
    call, result = forms.call_and_result(_WORD)
    _learn_contents(forms, with_tools, TOOL, before=[question, call], after=[answer], fields=result)

    def shows_result(has_ids: bool) -> bool:
        return _WORD in (with_tools.attempt([question, *forms.call_and_result(_WORD, has_ids), answer]) or "")

    system = forms.message(SYSTEM, _WORD)
    tool_chat = with_tools.attempt([question, *forms.call_and_result(_WORD), answer]) or ""
    return replace(
        forms,
        needs_call_ids=shows_result(has_ids=True) and not shows_result(has_ids=False),
        refuses_developer=plain.attempt([system | {"role": DEVELOPER}, question, answer]) is None,
        shows_system=_WORD in (plain.attempt([system, question, answer]) or ""),
        shows_tool_use=all(word in tool_chat for word in ("A tool.", _CALL_VALUE, _WORD)),
    )


def _learn_contents(
    forms: Forms,
    renderer: Renderer,
    role: str,
    before: list[Message],
    after: list[Message],
    fields: Message | None = None,
) -> None:
    def is_taken(form: ContentForm) -> bool:
        text = renderer.attempt([*before, (fields or {}) | _probe_message(role, _WORD, form), *after]) or ""
        shows_the_form = f"'text': '{_WORD}" in text or f'"text": "{_WORD}' in text
        return _WORD in text and not shows_the_form

    forms.contents[role] = tuple(filter(is_taken, forms.contents[role])) or forms.contents[role]


def _with_call_forms(forms: Forms, renderer: Renderer, question: Message) -> Forms:
    def is_taken(arguments: ArgumentsForm, empty: EmptyForm) -> bool:
        call, _ = replace(forms, arguments=(arguments,), empty_contents=(empty,)).call_and_result("")
        text = renderer.attempt([question, call]) or ""
        answer = text.rpartition("A question.")[2]
        # Such as JSON inside a JSON string, a Python dict, or a null as a word.
        traces = (f'\\"{_CALL_VALUE}', f"{{'zqkey': '{_CALL_VALUE}", "None")
        return _CALL_VALUE in answer and not any(trace in answer for trace in traces)

    taken = [(one, other) for one in forms.arguments for other in forms.empty_contents if is_taken(one, other)]
    if not taken:
        return replace(forms, empty_contents=("empty",))
    arguments = tuple(dict.fromkeys(one for one, _ in taken))
    return replace(
        forms, arguments=arguments, empty_contents=tuple(other for one, other in taken if one == arguments[0])
    )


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
    """Which tokens stop generation under a template, found by comparing how it ends a chat with how it goes on.

    the chat ends        A<|im_end|>⏎                        A<|end|><eos>          A
    a user follows       A<|im_end|>⏎<|im_start|>user⏎       A<|end|><|user|>       A<|user|>
    the stop              <|im_end|>                          <|end|>                <|user|>, which we append
    """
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
    call_ending = _ending(with_tools, [*start, call], _CALL_VALUE, [result, last], tokens)
    after_calls = _stops_after_calls(call_ending, after_text, is_open_ended)

    # Some templates close several calls with the usual stop, and forget it after one. What ends that one is no stop.
    two_calls = call | {"tool_calls": 2 * cast(list[Message], call["tool_calls"])}
    after_two = _ending(with_tools, [*start, two_calls], _CALL_VALUE, [result, last], tokens)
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


def generation_stops(plain: Renderer, forms: Forms, stops: Stops) -> list[str]:
    """Without a stop that also closes an answer's reasoning, as gpt-oss's `<|end|>` does."""
    answer = forms.message(ASSISTANT, _ANSWER) | dict.fromkeys(_REASONING_KEYS, _WORD)
    text = plain.attempt([forms.message(USER, "A question."), answer]) or ""
    inside = text.partition(_WORD)[2].partition(_ANSWER)[0]
    return [stop for stop in dict.fromkeys([*stops.after_text, *stops.after_calls]) if stop not in inside]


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


def as_messages(chat: Chat, forms: Forms) -> list[Message]:
    """The dicts that a template is given: the user's own, changed only into a form that the template takes."""
    messages = []
    open_ids: list[str] = []  # those that we made up, of calls that have no result yet
    for turn_number, turn in enumerate(chat.turns):
        message = _message(turn, forms)
        if turn.calls:
            if turn_number and chat.turns[turn_number - 1].role != ASSISTANT:
                open_ids = []
            entries = []
            for call_number, call in enumerate(turn.calls):
                entries.append(entry := _call_entry(call, forms))
                # A call in OpenAI's form is left as it is, unless the template cannot do without an id.
                if call.id is None and (forms.needs_call_ids or "function" not in call.given):
                    entry["id"] = call_id = made_up_call_id(call, turn_number, call_number)
                    open_ids.append(call_id)
            message["tool_calls"] = entries
        elif turn.role == TOOL and open_ids:
            message["tool_call_id"] = open_ids.pop(0)
        messages.append(message)
    return messages


def as_tool(tool: Tool, fills_gaps: bool = False) -> Fields:
    """Templates expect `{"type": "function", "function": ...}`. Some also insist on a description and parameters."""
    function = dict(tool.function)
    if fills_gaps:
        function["description"] = function.get("description") or ""
        function["parameters"] = function.get("parameters") or {}
    if "parameters" in function:
        function["parameters"] = parse_if_json(function["parameters"])
    if tool.given.get("function"):
        return {**tool.given, "function": function}
    return {"type": "function", "function": function}


def reasoning_of(turn: Turn) -> str:
    """Templates look for reasoning beside the content, never among its parts."""
    if turn.reasoning or isinstance(turn.content, str):
        return turn.reasoning
    return "".join(part.text for part in turn.parts if part.kind == "reasoning")


def _message(turn: Turn, forms: Forms) -> Message:
    is_developer = turn.given_role == DEVELOPER and not forms.refuses_developer
    message: Message = {"role": DEVELOPER if is_developer else turn.role}
    if turn.calls and not turn.text:
        message |= _empty_content(turn, forms)
    else:
        message["content"] = _content(turn, forms)

    if turn.given is not None and len(turn.given) > 2:
        others = turn.given.items()
        message |= {key: value for key, value in others if value is not None and str(key).lower() not in _READ_KEYS}
    if turn.role == TOOL and turn.call_id:
        message["tool_call_id"] = turn.call_id

    # transformers gives reasoning under both of the names that templates use.
    reasoning = reasoning_of(turn)
    if reasoning or (len(message) > 2 and not message.keys().isdisjoint(_REASONING_KEYS)):
        message.setdefault("thinking", reasoning)
        message["reasoning_content"] = reasoning
    return message


def _content(turn: Turn, forms: Forms) -> object:
    taken = forms.contents[turn.role]
    prefers_parts = isinstance(turn.content, tuple)
    if "text" in taken and not (prefers_parts and "parts" in taken):
        return turn.text
    # A medium goes in as its mark, which is text: the media layout decides its tokens, and the template does not.
    texts = [part.text for part in turn.parts if part.kind != "reasoning"] or [""]
    return [{"type": "text", "text": text} for text in texts]


def _empty_content(turn: Turn, forms: Forms) -> Message:
    """transformers drops a null, so the user's own form is either absent or empty."""
    own: EmptyForm = "absent" if turn.content is None else "empty"
    return forms.empty_content(own if own in forms.empty_contents else forms.empty_contents[0])


def _call_entry(call: Call, forms: Forms) -> Message:
    given_function = call.given.get("function")
    if isinstance(given_function, Mapping):
        entry = {"type": "function", **call.given}
        return entry | {"function": {**given_function, "arguments": _arguments(call, forms)}}
    entry = {"type": "function", "function": {"name": call.name, "arguments": _arguments(call, forms, is_own=False)}}
    return entry | {"id": call.id} if call.id else entry


def _arguments(call: Call, forms: Forms, is_own: bool = True) -> object:
    arguments = {} if call.arguments in (None, "") else call.arguments
    if isinstance(arguments, str):
        stays_text = "text" in forms.arguments and (is_own or "object" not in forms.arguments)
        return arguments if stays_text else parse_if_json(arguments)
    return arguments if "object" in forms.arguments else json.dumps(arguments, ensure_ascii=False)
