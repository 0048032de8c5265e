"""Reads the tool calls in a generated answer.

How a format writes a call is learned from a trial chat, so there is no list of models:

    <tool_call>{"name":"zqfunction","arguments":{"zqkey":"zqvalue"}}</tool_call>
    └────── lead ──────┘          └─ between ──┘└────── JSON ─────┘

A reader is used only if it gives that chat's own calls back.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from hf_dataprep.chat.jinja.answers import MARKUP, UNIT
from hf_dataprep.chat.messages import ASSISTANT, USER, Call, Chat, Tool, Turn, Unusable, parse_if_json
from hf_dataprep.chat.template import Template

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_NAME = "zqfunction"
_KEY = "zqkey"
_VALUE = "zqvalue"
_CALL_ID = "zqcallid1"
_ARGUMENTS = {_KEY: _VALUE, "zqlist": [7, "a b"]}
_PROPERTIES = {_KEY: {"type": "string", "description": "A key."}, "zqlist": {"type": "array", "description": "A list."}}
_FUNCTION = {"name": _NAME, "description": "A tool.", "parameters": {"type": "object", "properties": _PROPERTIES}}
_TOOLS = [Tool(_NAME, _FUNCTION, _FUNCTION)]

_TAG = re.compile(rf"{MARKUP.pattern}|\[[A-Z_]+\]")


class GeneratedCalls(NamedTuple):
    calls: list[Call]  # the arguments of each are a dict
    is_broken: bool  # the text also opens a call that cannot be read


CallReader = Callable[[str, Sequence[Tool]], GeneratedCalls]


def call_reader(template: Template[Any], tokenizer: "PreTrainedTokenizerBase") -> CallReader | None:
    """None if the format has no calls, or writes them in a way that neither we nor the tokenizer can read back.

    The reader takes an answer that was decoded with its special tokens, and the chat's tools.
    """
    for count in (2, 1):  # some formats take one call at a time
        calls = [Call(_NAME, _ARGUMENTS, _CALL_ID, {})] * count
        chat = Chat([Turn(USER, "A question."), Turn(ASSISTANT, None, calls=tuple(calls))], _TOOLS, is_cut=True)
        try:
            [ids] = template.tokenize([template.draft(chat)])
        except Unusable:
            continue
        answer = tokenizer.decode(ids[ids >= 0].tolist(), clean_up_tokenization_spaces=False)
        expected = GeneratedCalls([Call(_NAME, _ARGUMENTS, None, {})] * count, is_broken=False)
        for reader in _candidates(answer, tokenizer):
            if reader(answer, _TOOLS) == expected:
                return reader
    return None


def _candidates(answer: str, tokenizer: "PreTrainedTokenizerBase") -> Iterator[CallReader]:
    """The strictest first."""
    before, _, after = answer.partition(_NAME)
    to_key, _, from_key = after.partition(_KEY)
    to_value, _, from_value = from_key.partition(_VALUE)

    between, brace, _ = to_key.rpartition("{")
    leads = [_from_last_tag(before)]
    if "{" in before:  # in a JSON list, only the first call follows a tag
        leads.append(before[before.rindex("{") :])
    if brace:
        for lead in leads:
            yield _Reader.of(lead, between)

    if closer := _TAG.search(from_value):
        key_lead = to_key[to_key.rfind("<") :]
        pair = rf"{_like(key_lead)}([^<>\n]+?){_like(to_value)}\n?(.*?)\n?{_like(closer[0])}"
        yield _Reader.of(leads[0], "", re.compile(pair, re.DOTALL))

    if getattr(tokenizer, "response_template", None):
        yield lambda text, tools: _by_transformers(tokenizer, text, tools)


def _from_last_tag(text: str) -> str:
    return text[max((tag.start() for tag in _TAG.finditer(text)), default=0) :]


def _like(text: str) -> str:
    """A pattern for the same words and signs, with any white space between them, and any id or number of a call."""
    units = [unit for unit in UNIT.findall(text) if not unit.isspace()]
    return r"\s*".join(r"\w+" if unit == _CALL_ID or unit.isdigit() else re.escape(unit) for unit in units)


@dataclass(frozen=True)
class _Reader:
    opener: re.Pattern[str]  # what starts a call, readable or not
    heading: re.Pattern[str]  # from there to the arguments, with the name as its group
    pair: re.Pattern[str] | None  # a key and its value, if the arguments are not JSON

    @classmethod
    def of(cls, lead: str, between: str, pair: re.Pattern[str] | None = None) -> "_Reader":
        tag = _TAG.match(lead)
        heading = rf"{_like(lead)}\s*([^\"<>\[\]\n]+)\s*{_like(between)}\s*"
        return cls(re.compile(_like(tag[0] if tag else lead)), re.compile(heading), pair)

    def __call__(self, text: str, tools: Sequence[Tool]) -> GeneratedCalls:
        calls = []
        is_broken = False
        end = 0
        for opening in self.opener.finditer(text):
            if opening.start() < end:
                continue  # an argument quotes it
            arguments = None
            if heading := self.heading.match(text, opening.start()):
                name = heading[1].strip()
                with suppress(ValueError, RecursionError):
                    arguments, end = self._arguments(text, heading.end(), _text_keys(name, tools))
            if isinstance(arguments, dict):
                calls.append(Call(name, arguments, None, {}))
            else:
                is_broken = True
        return GeneratedCalls(calls, is_broken)

    def _arguments(self, text: str, start: int, text_keys: set[str]) -> tuple[object, int]:
        """And where they end."""
        if self.pair is None:
            return json.JSONDecoder().raw_decode(text, start)
        next_call = self.opener.search(text, start)
        end = next_call.start() if next_call else len(text)
        pairs = self.pair.findall(text, start, end)
        return {key: value if key in text_keys else parse_if_json(value) for key, value in pairs}, end


def _text_keys(name: str, tools: Sequence[Tool]) -> set[str]:
    """Without quotes, only a tool's schema tells the text "7" from the number."""
    schema = next((parse_if_json(tool.function.get("parameters")) for tool in tools if tool.name == name), None)
    properties = schema.get("properties") if isinstance(schema, Mapping) else None
    if not isinstance(properties, Mapping):
        return set()
    return {key for key, one in properties.items() if isinstance(one, Mapping) and one.get("type") == "string"}


def _by_transformers(tokenizer: "PreTrainedTokenizerBase", text: str, tools: Sequence[Tool]) -> GeneratedCalls:
    schemas = [{"type": "function", "function": dict(tool.function)} for tool in tools]
    try:
        entries = tokenizer.parse_response(text, prefix="", tools=schemas).get("tool_calls") or []
        functions = [entry["function"] for entry in entries]
        calls = [Call(one["name"], dict(one.get("arguments") or {}), None, {}) for one in functions]
    except (ValueError, TypeError, LookupError):
        return GeneratedCalls([], is_broken=True)
    return GeneratedCalls(calls, is_broken=False)
