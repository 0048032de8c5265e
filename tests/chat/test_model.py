"""A `Chat` keeps what the user wrote, and Mistral's rules apply to a copy of it."""

import copy

import pytest
from transformers.utils import chat_template_utils

from hf_dataprep.chat.jinja.probing import Forms, as_messages
from hf_dataprep.chat.messages import MEDIA_MARK, Media, Part
from hf_dataprep.chat.mistral.normalizing import normalize
from tests.support.chats import chat, read
from tests.support.releases import from_transformers

TOOL = {"name": "look", "strict": True, "parameters": '{"type": "object"}', "return": {"type": "string"}}
CALL = {"id": "call_1", "type": "function", "function": {"name": "look", "arguments": '{"k":1}'}}
PARTS = [{"type": "text", "text": "ab"}, {"type": "text", "text": "cd"}]
MESSAGES = [
    {"role": "developer", "content": "S"},
    {"role": "user", "content": PARTS},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "content": "seen", "tool_call_id": "call_1", "name": "look"},
    {"role": "assistant", "content": "a", "reasoning_content": "hm"},
]
TAKES_ANYTHING = Forms(dict.fromkeys(["system", "user", "assistant", "tool"], ("text", "parts")))
ROW = {"messages": MESSAGES, "tools": [TOOL]}


def test_a_chat_gives_back_the_users_messages_and_tools():
    found = read(ROW)
    assert [tool.given for tool in found.tools] == [TOOL]
    # As transformers hands them to a template: without nulls, and with reasoning under both of its names.
    without_nulls = from_transformers("_normalize_chat_messages", chat_template_utils)
    with_both_names = from_transformers("_alias_reasoning_fields", chat_template_utils)
    assert as_messages(found, TAKES_ANYTHING) == with_both_names(without_nulls(MESSAGES))


def test_a_turn_keeps_its_own_spelling_and_unknown_keys():
    question = {"From": "Human", "Value": "q", "speaker": "Ada"}
    first, _ = read({"conversations": [question, {"from": "gpt", "value": "a"}]}).turns
    assert (first.role, first.given_role, first.content) == ("user", "human", "q")
    assert first.given == question


def test_parts_keep_their_order():
    question = [{"type": "text", "text": "<image> or"}, {"type": "video", "video": "b.mp4"}]
    answer = [{"type": "text", "text": "a"}, {"type": "thinking", "thinking": "hm"}, "b"]
    asked, answered = read(chat(question, answer, image="a.png")).turns
    assert asked.content == (Part("text", f"{MEDIA_MARK} or"), Part("video", MEDIA_MARK))
    assert asked.media == (Media("image", "a.png"), Media("video", "b.mp4"))
    assert answered.content == (Part("text", "a"), Part("reasoning", "hm"), Part("text", "b"))


def test_mistrals_rules_change_only_a_copy():
    original = read(ROW)
    before = copy.deepcopy(original)
    normalized = normalize(original)
    assert original == before

    system, question, calling, result, _ = normalized.turns
    [call] = calling.calls
    assert (system.role, system.given_role) == ("system", None)
    assert question.content == "ab\n\ncd"
    assert calling.content == ""
    assert (call.name, call.arguments) == ("look", {"k": 1})
    assert call.id == result.call_id == "GlzT9OlL2"  # as the first release hashed it

    trimmed = {"name": "look", "description": "", "parameters": {"type": "object"}}
    assert [tool.given for tool in normalized.tools] == [{"type": "function", "function": trimmed}]


IMAGE = {"type": "image", "image": "a.png"}


@pytest.mark.parametrize(
    ("parts", "columns", "expected"),
    [
        (["a", "", "b"], {}, "a\n\nb"),
        (["a", IMAGE, "b"], {}, "a▯b"),
        (["a<image>", "b"], {"image": "a.png"}, "a▯\n\nb"),
        (["a", IMAGE, "b<image>"], {}, "ab▯"),
    ],
)
def test_a_blank_line_joins_texts_but_not_pictures(parts, columns, expected):
    question, _ = normalize(read(chat(parts, "answer", **columns))).turns
    assert question.content == expected.replace("▯", MEDIA_MARK)


def test_cutting_a_chat_does_not_change_its_call_ids():
    calling = {"role": "assistant", "tool_calls": [{"name": "look"}]}
    question = {"role": "user", "content": "q"}
    whole = read({"messages": [question, calling, question, calling]})

    _, first, _, last = normalize(whole).turns
    assert len(first.calls[0].id) == 9
    assert last.calls[0].id is None
    assert normalize(whole.cut(2)).turns[-1].calls == first.calls
