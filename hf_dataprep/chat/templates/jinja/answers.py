"""Finds each answer in a rendered chat, from its first character through the special token that ends it.

Three methods are tried in turn:

1. The template's `{% generation %}` tags, if they give one span for each answer.
2. Marks around each answer's text, in one more rendering. This is for answers that are plain text.
3. Comparing the chat up to each answer with the prompt for that answer, which takes two renderings an answer.
"""

import re

from hf_dataprep.chat.model import ASSISTANT, Unusable
from hf_dataprep.chat.templates.jinja.messages import Message
from hf_dataprep.chat.templates.jinja.rendering import Rendered, Renderer, Span
from hf_dataprep.chat.templates.jinja.special_tokens import ANSWER_END, ANSWER_START, SpecialTokens

_ANSWER_MARK = re.compile(f"[{ANSWER_START}{ANSWER_END}]")


def render_with_answers(renderer: Renderer, messages: list[Message], special: SpecialTokens) -> Rendered:
    """The chat's text, with one span for each of the assistant's messages."""
    answers = [number for number, message in enumerate(messages) if message["role"] == ASSISTANT]
    text, tagged_spans = renderer.text_and_tagged_spans(messages)
    if len(tagged_spans) == len(answers):
        return Rendered(text, tagged_spans)

    spans = _spans_by_marks(renderer, messages, answers, text, special)
    if spans is None:
        spans = [_span_by_prompt(renderer, messages[: number + 1], text, special) for number in answers]
    return Rendered(text, spans)


def _spans_by_marks(
    renderer: Renderer, messages: list[Message], answers: list[int], text: str, special: SpecialTokens
) -> list[Span] | None:
    """None if an answer is more than plain text, or if the marks change what the template does."""
    marked_messages = list(messages)
    margins = []
    for number in answers:
        content = messages[number]["content"]
        is_plain_text = messages[number].keys() == {"role", "content"}
        if not is_plain_text or not isinstance(content, str) or not content.strip():
            return None
        # The marks go inside the answer's white space, as templates often trim that.
        leading, core, trailing = content.partition(content.strip())
        marked_content = f"{leading}{ANSWER_START}{core}{ANSWER_END}{trailing}"
        marked_messages[number] = {"role": ASSISTANT, "content": marked_content}
        margins.append((leading, trailing))

    # These alternate: the text before an answer, the answer, the text before the next, and so on.
    stretches = _ANSWER_MARK.split(renderer.text(marked_messages))
    if len(stretches) != 2 * len(answers) + 1 or "".join(stretches) != text:
        return None

    spans = []
    core_end = 0
    for answer_number, (leading, trailing) in enumerate(margins):
        before = stretches[2 * answer_number]
        core = stretches[2 * answer_number + 1]
        core_start = core_end + len(before)
        core_end = core_start + len(core)
        start = core_start - len(leading) if before.endswith(leading) else core_start
        spans.append(Span(start, _end_of_answer(text, core_end, trailing, special)))
    return spans


def _end_of_answer(text: str, core_end: int, trailing: str, special: SpecialTokens) -> int:
    """After the special token that follows the answer, or else after its own white space if the template kept that."""
    end_of_turn = special.after_white_space.match(text, core_end)
    if end_of_turn:
        return end_of_turn.end()
    if text.startswith(trailing, core_end):
        return core_end + len(trailing)
    return core_end


def _span_by_prompt(renderer: Renderer, messages: list[Message], text: str, special: SpecialTokens) -> Span:
    """What the last of `messages` adds to the prompt for it, as far as its last special token."""
    earlier = messages[:-1]
    prompt = renderer.prompt(earlier) if earlier else ""
    answered = renderer.text(messages)

    start = _shared_length(prompt, answered)
    tokens = list(special.pattern.finditer(answered, start))
    end = tokens[-1].end() if tokens else len(answered)
    if text.startswith(answered[:end]):
        return Span(start, end)

    # Some templates show an answer differently once more turns follow, as without its reasoning. It then starts where
    # the whole text leaves the prompt, and runs to the same end token.
    if tokens:
        end_token = tokens[-1][0]
        start = _shared_length(prompt, text)
        end_token_start = text.find(end_token, start)
        earlier_turns_are_unchanged = start >= prompt.rfind(end_token)
        if earlier_turns_are_unchanged and end_token_start > start:
            return Span(start, end_token_start + len(end_token))
    raise Unusable("answer not found", "Put {% generation %} tags around the answers in the chat template.")


def _shared_length(prompt: str, text: str) -> int:
    """How many characters the two have in common at their start."""
    if text.startswith(prompt):  # the usual case, and much faster to check
        return len(prompt)
    for position, (in_prompt, in_text) in enumerate(zip(prompt, text, strict=False)):
        if in_prompt != in_text:
            return position
    return len(text)
