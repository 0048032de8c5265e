"""Generated templates whose turns depend on their position, against transformers' mask for their generation tags."""

import random
import re

import pytest

from hf_dataprep.chat.jinja.rendering import Span
from hf_dataprep.chat.jinja.template import JinjaTemplate
from tests.support import stock_templates as stock
from tests.support.stock_templates import CHATS, answer, call, pack, result, user

NUM_TEMPLATES = 60

# A header, in which ROLE and NUMBER vary, and the token that closes a turn.
STYLES = [
    ("<|im_start|>ROLE\n", "<|im_end|>"),
    ("<|start_header_id|>ROLE<|end_header_id|>\n\n", "<|eot_id|>"),
    ("<|start|>ROLE<|message|>", "<|end|>"),
    ("### ROLE:\n", "<|eot|>"),
    ("<|start|>NUMBER. ROLE: ", "<|end|>"),
]
CONDITIONS = [
    "loop.first",
    "loop.last",
    "not loop.last",
    "not loop.first",
    "loop.index is even",
    "loop.index > 3",
    "loop.revindex == 2",
    "loop.revindex <= 3",
    "not loop.first and loop.previtem.role == 'tool'",
    "not loop.first and loop.previtem.role != m.role",
    "not loop.last and loop.nextitem.role == 'assistant'",
    "not loop.last and loop.nextitem.role != 'tool'",
]
CALLS = "{% for c in m.tool_calls or [] %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}"


def literal(text):
    return "{{ " + repr(text) + " }}"


def generated_template(seed):
    """With generation tags around what a model writes after an answer's header, through its stop."""
    generator = random.Random(seed)
    header, stop = generator.choice(STYLES)

    def heading(role, number="loop.index"):
        return literal(header.replace("ROLE", role)).replace("NUMBER", f"' ~ ({number}) ~ '")

    def sometimes(*choices):
        if generator.random() < 0.4:
            return ""
        return "{% if " + generator.choice(CONDITIONS) + " %}" + generator.choice(choices) + "{% endif %}"

    spacing = [literal("\n"), literal("\n\n"), literal(" ")]
    remarks = [*spacing, literal(" (latest)"), literal("\n---\n"), literal("<note>Mind the assistant.</note>")]
    reminder = heading("system") + literal("Be brief." + stop)

    def context(role, opening="", closing=""):
        body = literal(opening) + sometimes(*remarks) + "{{ m.content }}" + sometimes(*remarks) + literal(closing)
        return heading(role) + body + sometimes(*remarks) + literal(stop) + sometimes(*remarks, reminder)

    # As in reasoning models, the prompt opens a thought, which earlier answers do not show.
    thought = literal(generator.choice(["", "", "<think>\n"]))
    opening = sometimes(literal("<reply>"), literal("Final> "))
    ending = sometimes(literal("</reply>"), *spacing)
    last_stop = generator.choice([stop, stop, "<|return|>"])
    closing = "{% if loop.last %}" + literal(last_stop) + "{% else %}" + literal(stop) + "{% endif %}"
    assistant = (
        sometimes(*spacing, reminder)
        + heading("assistant")
        + ("{% if loop.last %}" + thought + "{% endif %}")
        + ("{% generation %}" + opening + "{{ m.content }}" + CALLS + ending + closing + "{% endgeneration %}")
        + sometimes(*spacing)
    )
    return (
        "{% for m in messages %}"
        + ("{% if m.role == 'assistant' %}" + assistant)
        + ("{% elif m.role == 'tool' %}" + context("tool", "<result>\n", "\n</result>"))
        + ("{% elif m.role == 'user' %}" + context("user"))
        + ("{% else %}" + context("system"))
        + "{% endif %}{% endfor %}"
        + ("{% if add_generation_prompt %}" + heading("assistant", "messages | length + 1") + thought + "{% endif %}")
    )


def generated_chats(seed):
    generator = random.Random(seed)
    rows = [CHATS["tool"], CHATS["system"]]
    for _ in range(3):
        messages = []
        for number in range(generator.randint(1, 3)):
            messages.append(user(number))
            for _ in range(generator.choice([0, 0, 1, 2])):
                tools = generator.choice([(1,), (2,), (1, 2)])
                messages += [call(*tools, content=generator.choice(["", "Answer0."])), *map(result, tools)]
            messages += [answer(number)] * generator.choice([1, 1, 1, 2])
        rows.append({"messages": messages})
    return rows


def without_tags(source):
    return re.sub(r"\{% (end)?generation %\}", "", source)


def tagged_by_transformers(source, row):
    encoded = stock.tokenizer().apply_chat_template(
        row["messages"], chat_template=source, return_assistant_tokens_mask=True
    )
    return stock.Packed(encoded["input_ids"], list(map(bool, encoded["assistant_masks"])), None)


@pytest.mark.parametrize("first_seed", range(0, NUM_TEMPLATES, 20))
def test_just_the_answers_are_learned_each_with_its_stop(first_seed):
    for seed in range(first_seed, first_seed + 20):
        source, rows = generated_template(seed), generated_chats(seed)
        for row, packed in zip(rows, pack(without_tags(source), rows), strict=True):
            assert packed.skip_reason is None, seed
            assert packed.shown == tagged_by_transformers(source, row).shown, seed


def test_the_check_fails_on_every_shifted_span(monkeypatch):
    find = JinjaTemplate._find_answers
    generator = random.Random(0)
    shifts = []

    def find_and_shift(template, chat, messages, renderer, text):
        answers = find(template, chat, messages, renderer, text)
        spans = generator.choice(answers)
        start, end = spans[0]
        shift = generator.choice([-1, 1]) * generator.choice([1, 2, generator.randint(3, 40)])
        if generator.random() < 0.5 or end == len(text):  # at the very end, a missing stop would be appended
            spans[0] = Span(min(max(start + shift, 0), end - 1), end)
        else:
            spans[0] = Span(start, min(max(end + shift, start + 1), len(text)))
        shifts.append(f"{text[start:end]!r} became {text[spans[0].start : spans[0].end]!r}")
        return answers

    monkeypatch.setattr(JinjaTemplate, "_find_answers", find_and_shift)
    for seed in range(NUM_TEMPLATES):
        shifts.clear()
        all_packed = pack(without_tags(generated_template(seed)), generated_chats(seed) * 4)
        missed = [shift for shift, packed in zip(shifts, all_packed, strict=True) if packed.skip_reason is None]
        assert missed == [], seed


# In the manner of Hermes' templates: it fails without tools, and a result lacks a newline if it is the last turn.
HERMES_LIKE = (
    "{% for tool in tools %}{{ tool | tojson }}{% endfor %}"
    "{% for m in messages %}"
    "{% if m.role == 'tool' %}"
    "{% if loop.previtem.role != 'tool' %}{{ '<|im_start|>tool\\n' }}{% endif %}"
    "{{ '<tool_response>\\n' + m.content + '\\n</tool_response>' }}"
    "{% if not loop.last %}{{ '\\n' }}{% endif %}"
    "{% if loop.last or loop.nextitem.role != 'tool' %}<|im_end|>{% endif %}"
    "{% else %}"
    "{{ '<|im_start|>' + m.role + '\\n' + m.content }}" + CALLS + "{{ '<|im_end|>\\n' }}"
    "{% endif %}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def test_a_result_that_is_written_differently_as_the_last_turn():
    messages = [user(1), call(1), result(1), call(2), result(2), answer(1), user(2), answer(2)]
    [packed] = pack(HERMES_LIKE, [CHATS["tool"] | {"messages": messages}])
    assert [text for is_learned, text in packed.runs if is_learned] == [
        '<tool_call>{"name": "tool1", "arguments": {"city": "Place1"}}</tool_call><|im_end|>',
        '<tool_call>{"name": "tool2", "arguments": {"city": "Place2"}}</tool_call><|im_end|>',
        "Answer1.<|im_end|>",
        "Answer2.<|im_end|>",
    ]


def test_a_stop_that_small_chats_do_not_show_is_not_lost_in_silence():
    source = (
        "{% for m in messages %}{{ m.role }}: {{ m.content }}{% if loop.index > 3 %}<|end|>{% endif %}{{ '\\n' }}"
        "{% endfor %}{% if add_generation_prompt %}assistant: {% endif %}"
    )
    assert pack(source, [CHATS["several turns"]])[0].skip_reason == "wrong labels"


def test_an_answer_with_no_stop_does_not_borrow_that_of_the_templates_own_turn():
    source = (
        "{% for m in messages %}"
        "<|start|>{{ m.role }}<|message|>{{ m.content }}"
        "{% if loop.index == 4 and not loop.last %}<|start|>system<|message|>Be brief.{% endif %}<|end|>"
        "{% endfor %}"
        "{% if add_generation_prompt %}<|start|>assistant<|message|>{% endif %}"
    )
    assert [one.skip_reason for one in pack(source, [CHATS["one turn"], CHATS["several turns"]])] == [
        None,
        "wrong labels",
    ]
