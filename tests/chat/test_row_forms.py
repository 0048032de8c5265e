"""Prompts with answers inside, preferences, transcripts, questions, Hermes' tags and a row's template arguments."""

import copy
import json

import pytest
import transformers
from datasets import Dataset

import hf_dataprep as hd
from hf_dataprep.chat.messages import Unusable
from tests.support.chats import byte_tokenizer, chat, encode, learned, read, with_untagged_template

WHOLE = chat("q1", "a1", "q2", "a2")["messages"]
PROMPT = WHOLE[:3]
OPEN_TRANSCRIPT = "\n\nHuman: q1\n\nAssistant: a1\n\nHuman: q2\n\nAssistant:"
TRANSCRIPT = f"{OPEN_TRANSCRIPT} a2"
TOOLS = [{"name": "add", "description": "Adds.", "parameters": {}}]
CALLS = [{"name": "add", "arguments": {"a": 1}}, {"name": "add", "arguments": {"a": 2}}]


@pytest.fixture(scope="module")
def tokenizer():
    return byte_tokenizer()


def assert_same(row, plain_row, tokenizer):
    before = copy.deepcopy(row)
    found, expected = encode([row, plain_row], tokenizer)
    assert found == expected
    assert found["input_ids"]
    assert row == before


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": PROMPT, "completion": "a2"},
        {"prompt": PROMPT, "completion": WHOLE[3:]},
        {"prompt": PROMPT, "chosen": WHOLE[3:], "rejected": "no"},
        {"prompt": PROMPT, "chosen": WHOLE},
        {"prompt": OPEN_TRANSCRIPT, "chosen": " a2"},
        {"prompt": OPEN_TRANSCRIPT + " ", "response": "a2"},
        {"prompt": OPEN_TRANSCRIPT, "chosen": TRANSCRIPT},
    ],
)
def test_an_answer_inside_a_prompt_is_not_learned(tokenizer, row):
    found, whole = encode([row, {"messages": WHOLE}], tokenizer)
    assert found["input_ids"] == whole["input_ids"]
    assert learned(found, tokenizer) == "a2</s>"


def test_nor_is_it_learned_with_a_jinja_template():
    tokenizer = with_untagged_template(byte_tokenizer(), "</s>")
    [found] = encode([{"prompt": PROMPT, "completion": "a2"}], tokenizer, template="chat_template")
    assert learned(found, tokenizer).strip() == "a2</s>"


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": WHOLE},
        {"prompt": "q1", "chosen": WHOLE},
        {"chosen": TRANSCRIPT, "rejected": f"{OPEN_TRANSCRIPT} no"},
        {"text": TRANSCRIPT},
        {"text": TRANSCRIPT.strip()},
        {"conversation": TRANSCRIPT},
        {"query": "q2", "response": "a2", "history": [["q1", "a1"]]},
    ],
)
def test_whole_chats_learn_every_answer(tokenizer, row):
    assert_same(row, {"messages": WHOLE}, tokenizer)


def test_a_prompt_that_only_quotes_a_transcript_stays_text(tokenizer):
    assert_same({"prompt": TRANSCRIPT, "completion": "a"}, chat(TRANSCRIPT, "a"), tokenizer)


@pytest.mark.parametrize(
    "row",
    [
        {"question": "q\n\nc", "response": "4"},
        {"Question": "q\n\nc", "Answer": 4},
        {"question": "q\n\nc", "chosen": "4", "rejected": "5"},
        {"question": "q", "context": "c", "answers": {"text": ["4", "four"], "answer_start": [0, 0]}},
        {"query": "q\n\nc", "answers": ["4"]},
        {"query": "q\n\nc", "answers": "4"},
    ],
)
def test_questions_and_queries(tokenizer, row):
    assert_same(row | {"system_prompt": "S"}, chat("q\n\nc", "4", system="S"), tokenizer)


def test_answers_that_are_tool_calls(tokenizer):
    plain = chat("q", tools=TOOLS)
    plain["messages"].append({"role": "assistant", "tool_calls": CALLS})
    assert_same({"query": "q", "answers": json.dumps(CALLS), "tools": json.dumps(TOOLS)}, plain, tokenizer)


def hermes(call_text, result_text):
    turns = [("human", "q"), ("gpt", call_text), ("tool", result_text), ("gpt", "a")]
    return {"conversations": [{"from": role, "value": text} for role, text in turns], "tools": json.dumps(TOOLS)}


def test_hermes_tags_are_calls_and_results(tokenizer):
    calls = "".join(f"<tool_call>\n{json.dumps(call)}\n</tool_call>\n" for call in CALLS)
    results = "<tool_response>\none\n</tool_response>\n<tool_response>\ntwo\n</tool_response>"
    plain = chat("q", "a", tools=TOOLS)
    plain["messages"][1:1] = [
        {"role": "assistant", "content": "I use <tool_call> now.", "tool_calls": CALLS},
        {"role": "tool", "content": "one"},
        {"role": "tool", "content": "two"},
    ]
    assert_same(hermes(f"I use <tool_call> now.\n{calls}", results), plain, tokenizer)
    assert read(hermes(calls, "bare")).turns[2].text == "bare"
    assert read(chat("q", calls)).turns[1].text == calls


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (hermes("<tool_call>{oops</tool_call>", "one"), "bad tool call"),
        (hermes("<tool_call> and no more", "one"), "tool result without a call"),
        ({"question": "q", "choices": ["x", "y"], "answer": 1}, "not a chat"),
        ({"question": "q", "answers": {"text": []}}, "no answer"),
        ({"query": "q", "answers": "[]"}, "no answer"),
        ({"chosen": OPEN_TRANSCRIPT}, "empty answer"),
        (chat("q", "a", chat_template_kwargs="thinking"), "bad chat_template_kwargs"),
    ],
)
def test_refusals(row, reason):
    with pytest.raises(Unusable, match=reason):
        read(row)


def test_what_is_ignored_is_counted(tokenizer):
    rows = [
        {"prompt": "q", "chosen": "a", "rejected": "no"},
        {"prompt": "q", "chosen": "a", "rejected": None},
        {"question": "q", "answers": ["a", "b"]},
    ]
    changed = hd.pack(rows, tokenizer).report["rows_changed"]
    assert changed == {"rejected answer ignored": 1, "answers after the first ignored": 1}


def test_a_rows_template_arguments():
    given = [{"enable_thinking": False}, {"reasoning_effort": "low"}]
    rows = [chat("q", "a", chat_template_kwargs=arguments) for arguments in given]
    assert [read(row).template_kwargs for row in Dataset.from_list(rows)] == given
    assert read(chat("q", "a", chat_template_kwargs=json.dumps(given[0]))).template_kwargs == given[0]


def test_reasoning_alone_is_an_answer_and_a_result_may_hold_a_picture():
    row = chat("q")
    row["messages"] += [
        {"role": "assistant", "tool_calls": CALLS},
        {"role": "tool", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]},
        {"role": "tool", "content": [{"type": "image", "title": "found"}]},
        {"role": "assistant", "content": "", "reasoning_content": "Hm."},
    ]
    _, _, picture, data, answer = read(row).turns
    assert picture.media == (("image", "a.png"),)
    assert json.loads(data.text) == [{"type": "image", "title": "found"}]
    assert answer.reasoning == "Hm."


def test_chat_packer_groups_by_a_column_in_another_case(tokenizer):
    chats = Dataset.from_list([chat("q", "a", LANG=language) for language in ("en", "fa", "en")])
    packer = hd.ChatPacker(tokenizer, group_by="lang")
    packs = chats.map(packer, batched=True, remove_columns=chats.column_names)
    assert sorted(packs["source_rows"]) == [[0, 2], [1]]
    assert packs.to_list() == hd.pack(chats, tokenizer, group_by="lang", shuffle=False).dataset.to_list()


def test_a_processor_stands_for_its_tokenizer_with_its_own_template():
    tokenizer = with_untagged_template(byte_tokenizer(), "</s>")
    expected = hd.pack([chat("q", "a")], tokenizer, template="chat_template").dataset.to_list()
    on_pillow = getattr(transformers, "CLIPImageProcessorPil", None) or transformers.CLIPImageProcessor
    processor = transformers.LlavaProcessor(on_pillow(), tokenizer, chat_template=tokenizer.chat_template)
    tokenizer.chat_template = None
    assert hd.pack([chat("q", "a")], processor, template="chat_template").dataset.to_list() == expected
    assert hd.PackedCollator(processor, unpack=True)(expected)["input_ids"].tolist() == [expected[0]["input_ids"]]
    assert tokenizer.chat_template is None
