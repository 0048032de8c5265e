"""A chat through a tokenizer's own template: the text, and which spans of it are learned."""

import re
from collections.abc import Mapping
from typing import Any

from hf_dataprep.chat.model import ASSISTANT, TOOL, Chat, Turn, Unusable

Span = tuple[int, int]
Message = dict[str, Any]
_OPEN, _CLOSE = "\U0010fdfd", "\U0010fdfe"
_RESERVED = re.compile("[\U0010fdfd\U0010fdfe\U0010fe00-\U0010fffd]")
_GENERATION_TAG = re.compile(r"\{%-?\s*generation\s*-?%\}")


def _message(turn: Turn) -> Message:
    message: Message = {"role": turn.role, "content": turn.text}
    if turn.calls:
        message["tool_calls"] = [
            {"type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            | ({"id": call.id} if call.id else {})
            for call in turn.calls
        ]
    if turn.reasoning:
        message["reasoning_content"] = turn.reasoning
    if turn.role == TOOL:
        message |= {"tool_call_id": turn.call_id} | ({"name": turn.name} if turn.name else {})
    return message


def _shared_length(first: str, second: str) -> int:
    if second.startswith(first):
        return len(first)
    return next((i for i, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1]), len(second))


class Renderer:
    """Keeps a template's special tokens apart from the same strings in users' text.

    In the result, the template's have a private character in place of their first one (see `disguised`), and the
    tokenizer is taught those spellings alone. Lengths do not change, so spans stay true.
    """

    def __init__(self, templates: str | Mapping[str, str], variables: Mapping[str, str], special: list[str]) -> None:
        self._templates = {"default": templates} if isinstance(templates, str) else dict(templates)
        self._variables = dict(variables)
        initials = sorted({token[0] for token in special})
        self._as_control = {initial: chr(0x10FE00 + i) for i, initial in enumerate(initials)}
        self._as_text = {initial: chr(0x10FF00 + i) for i, initial in enumerate(initials)}
        self._special = re.compile("|".join(map(re.escape, sorted(special, key=len, reverse=True))) or "(?!)")
        self._end_of_turn = re.compile(rf"\s*(?:{self._special.pattern})")

    def disguised(self, token: str) -> str:
        return self._as_control[token[0]] + token[1:]

    def _hide(self, value: Any) -> Any:
        if isinstance(value, str):
            if not value.isascii() and _RESERVED.search(value):
                raise Unusable("reserved character", "It holds a private character from U+10FDFD up. Remove it.")
            while (
                hidden := self._special.sub(lambda match: self._as_text[match[0][0]] + match[0][1:], value)
            ) != value:
                value = hidden
        elif isinstance(value, dict):
            return {self._hide(key): self._hide(item) for key, item in value.items()}
        return [self._hide(item) for item in value] if isinstance(value, list) else value

    def _render(self, template: str, messages: list[Message], tools: Any, **options: bool) -> tuple[str, list[Span]]:
        from transformers.utils.chat_template_utils import render_jinja_template

        try:
            texts, spans = render_jinja_template(
                [messages], tools, chat_template=template, **options, **self._variables
            )
        except Exception as error:  # a template can raise anything
            raise Unusable("refused by the chat template", f"It says: {str(error)[:200].rstrip('.')}.") from None
        return texts[0], spans[0] if spans else []

    def __call__(self, chat: Chat) -> tuple[str, list[Span]]:
        template = (chat.tools and self._templates.get("tool_use")) or self._templates.get("default", "")
        messages, tools = self._hide([_message(turn) for turn in chat.turns]), self._hide(chat.tools) or None
        answers = [number for number, turn in enumerate(chat.turns) if turn.role == ASSISTANT]
        has_tags = bool(_GENERATION_TAG.search(template))
        text, spans = self._render(template, messages, tools, return_assistant_tokens_mask=has_tags)
        if len(spans) != len(answers):
            spans = self._marked_spans(template, messages, tools, answers, text) or [
                self._prefix_span(template, messages[: number + 1], tools, text) for number in answers
            ]
        _note_losses(chat, messages, text)
        learned = []
        for number, (start, end) in zip(answers, spans, strict=True):
            if any(call.name not in text[start:end] for call in chat.turns[number].calls):
                raise Unusable("tool calls without a template", "This chat template does not show tool calls.")
            if chat.turns[number].is_wrong:
                start, end = max((match.span() for match in self._special.finditer(text, start, end)), default=(0, 0))
            if chat.turns[number].weight != 0:
                learned.append((start, end))
        text = self._special.sub(lambda match: self.disguised(match[0]), text)
        for initial, hidden in self._as_text.items():
            text = text.replace(hidden, initial)
        return text, learned

    def _marked_spans(
        self, template: str, messages: list[Message], tools: Any, answers: list[int], text: str
    ) -> list[Span]:
        """Render again with marks around each answer, inside its white space, which templates often trim."""
        marked, margins = list(messages), []
        for number in answers:
            content = messages[number]["content"]
            if len(messages[number]) > 2 or not (core := content.strip()):
                return []
            margins.append((content[: len(content) - len(content.lstrip())], content[len(content.rstrip()) :]))
            marked[number] = messages[number] | {"content": f"{margins[-1][0]}{_OPEN}{core}{_CLOSE}{margins[-1][1]}"}
        pieces = re.split(f"[{_OPEN}{_CLOSE}]", self._render(template, marked, tools)[0])
        if "".join(pieces) != text or len(pieces) != 2 * len(answers) + 1:
            return []
        spans, end = [], 0
        for before, core, (lead, trail) in zip(pieces[::2], pieces[1::2], margins, strict=False):
            start, end = end + len(before), end + len(before) + len(core)
            closing = self._end_of_turn.match(text, end)
            stop = closing.end() if closing else end + len(trail) * text.startswith(trail, end)
            spans.append((start - len(lead) * before.endswith(lead), stop))
        return spans

    def _prefix_span(self, template: str, messages: list[Message], tools: Any, text: str) -> Span:
        """What the last of `messages` adds to the prompt for it, as far as its end-of-turn token."""
        prompt = self._render(template, messages[:-1], tools, add_generation_prompt=True)[0] if messages[:-1] else ""
        whole = self._render(template, messages, tools)[0]
        start = _shared_length(prompt, whole)
        end = max((match.end() for match in self._special.finditer(whole, start)), default=len(whole))
        if text.startswith(whole[:end]):
            return start, end
        # Some templates show an earlier answer differently, as without its reasoning: it runs to the same end token.
        closing = self._special.findall(whole, start)[-1:]
        start = _shared_length(prompt, text)
        if closing and start >= prompt.rfind(closing[0]) and (found := text.find(closing[0], start)) > start:
            return start, found + len(closing[0])
        raise Unusable("answer not found", "Put {% generation %} tags around the answers in the chat template.")


def _note_losses(chat: Chat, messages: list[Message], text: str) -> None:
    if chat.tools and chat.tools[0]["function"]["name"] not in text:
        chat.notes.add("tools dropped, as the template has no place for them")
    for message in messages:
        if message.get("reasoning_content", "").strip() not in text:
            chat.notes.add("reasoning dropped, as the template has no place for it")
        if message["role"] == "system" and message["content"].strip() not in text:
            chat.notes.add("system text dropped by the template")
