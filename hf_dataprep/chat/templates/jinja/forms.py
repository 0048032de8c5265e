"""Which forms of content and of arguments a template takes, found by giving it each.

A template takes a form if it shows the text, and shows no trace of the form itself, such as `[{'type': 'text', ...`.
"""

from dataclasses import dataclass, replace
from typing import Literal

from hf_dataprep.chat.model import ASSISTANT, DEVELOPER, SYSTEM, TOOL, USER
from hf_dataprep.chat.templates.jinja.rendering import Message, Renderer

ContentForm = Literal["text", "parts"]
ArgumentsForm = Literal["object", "text"]
EmptyForm = Literal["absent", "empty", "null"]  # of the content of an answer that is only calls

# Words that no template holds.
_WORD = "zqword"
_FUNCTION = "zqfunction"
CALL_VALUE = "zqvalue"
_CALL_ID = "zqcallid1"
_PARAMETERS = {"type": "object", "properties": {"zqkey": {"type": "string", "description": "A key."}}, "required": []}
PROBE_TOOLS = [
    {"type": "function", "function": {"name": _FUNCTION, "description": "A tool.", "parameters": _PARAMETERS}}
]


@dataclass(frozen=True)
class Forms:
    """Each tuple has the forms that are taken. Where none was, it has all: the user's own then goes through."""

    contents: dict[str, tuple[ContentForm, ...]]  # by role
    arguments: tuple[ArgumentsForm, ...] = ("object", "text")
    empty_contents: tuple[EmptyForm, ...] = ("absent", "empty", "null")
    needs_call_ids: bool = False
    refuses_developer: bool = False

    def message(self, role: str, text: str) -> Message:
        """In a form that the template takes."""
        return _message(role, text, self.contents[role][0])

    def empty_content(self, form: EmptyForm) -> Message:
        if form == "absent":
            return {}
        return {"content": None if form == "null" else self.message(ASSISTANT, "")["content"]}

    def call_and_result(self, result: str, has_ids: bool = True) -> tuple[Message, Message]:
        arguments = {"zqkey": CALL_VALUE} if self.arguments[0] == "object" else f'{{"zqkey": "{CALL_VALUE}"}}'
        call: Message = {"type": "function", "function": {"name": _FUNCTION, "arguments": arguments}}
        reply = self.message(TOOL, result) | {"name": _FUNCTION}
        if has_ids:
            call["id"] = _CALL_ID
            reply["tool_call_id"] = _CALL_ID
        return {"role": ASSISTANT, **self.empty_content(self.empty_contents[0]), "tool_calls": [call]}, reply


def _message(role: str, text: str, form: ContentForm) -> Message:
    return {"role": role, "content": text if form == "text" else [{"type": "text", "text": text}]}


def find_forms(plain: Renderer, with_tools: Renderer) -> Forms:
    """`with_tools` has `PROBE_TOOLS`."""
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

    developer = forms.message(SYSTEM, _WORD) | {"role": DEVELOPER}
    return replace(
        forms,
        needs_call_ids=shows_result(has_ids=True) and not shows_result(has_ids=False),
        refuses_developer=plain.attempt([developer, question, answer]) is None,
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
        text = renderer.attempt([*before, (fields or {}) | _message(role, _WORD, form), *after]) or ""
        shows_the_form = f"'text': '{_WORD}" in text or f'"text": "{_WORD}' in text
        return _WORD in text and not shows_the_form

    forms.contents[role] = tuple(filter(is_taken, forms.contents[role])) or forms.contents[role]


def _with_call_forms(forms: Forms, renderer: Renderer, question: Message) -> Forms:
    def is_taken(arguments: ArgumentsForm, empty: EmptyForm) -> bool:
        call, _ = replace(forms, arguments=(arguments,), empty_contents=(empty,)).call_and_result("")
        text = renderer.attempt([question, call]) or ""
        answer = text.rpartition("A question.")[2]
        # Such as JSON inside a JSON string, a Python dict, or a null as a word.
        traces = (f'\\"{CALL_VALUE}', f"{{'zqkey': '{CALL_VALUE}", "None")
        return CALL_VALUE in answer and not any(trace in answer for trace in traces)

    taken = [(one, other) for one in forms.arguments for other in forms.empty_contents if is_taken(one, other)]
    if not taken:
        return replace(forms, empty_contents=("empty",))
    arguments = tuple(dict.fromkeys(one for one, _ in taken))
    return replace(
        forms, arguments=arguments, empty_contents=tuple(other for one, other in taken if one == arguments[0])
    )
