"""The forms that a row may have, and the reasons why one cannot be used."""

import copy
import json

import pytest
from datasets import Dataset
from hypothesis import given, settings
from hypothesis import strategies as st

import hf_dataprep as hd
from tests.support.chats import (
    ANSWER,
    CALL,
    QUESTION,
    byte_tokenizer,
    chat,
    encode,
    learned,
    weighted,
    with_untagged_template,
)
from tests.support.tokenizers import mana


@pytest.fixture(scope="module")
def tokenizer():
    return byte_tokenizer()


def text_of(row, tokenizer, **options):
    return tokenizer.decode(encode([row], tokenizer, **options)[0]["input_ids"])


@pytest.mark.parametrize(
    "row",
    [
        {"Messages": json.dumps([QUESTION, ANSWER])},
        {
            "conversations": [
                {"from": "human", "value": "q"},
                {"from": "Human", "value": "x"},
                {"from": "gpt", "value": "a"},
            ]
        },
        {
            "messages": [
                {"role": "user", "content": [{"type": "text", "text": "q"}, {"type": "text", "value": "x"}]},
                ANSWER,
            ]
        },
        {"instruction": "q", "input": "x", "output": "a"},
        {"instruction": "q\n\nx", "input": "", "response": "a", "label": True},
        {"prompt": "q\n\nx", "completion": "a"},
        {"prompt": [QUESTION], "completion": [ANSWER]},
        {"prompt": "q\n\nx", "chosen": "a", "rejected": "no"},
        {"prompt": "q\n\nx", "chosen": [QUESTION, ANSWER], "rejected": [QUESTION], "messages": [QUESTION, ANSWER]},
        {"conversations": [QUESTION], "chosen": {"from": "gpt", "value": "a"}},
        {"messages": [QUESTION, ANSWER, QUESTION]},
    ],
)
def test_every_spelling_gives_the_same_chat(tokenizer, row):
    before = copy.deepcopy(row)
    assert text_of(row, tokenizer) == "<s>[INST]q\n\nx[/INST]a</s>"
    assert row == before


def test_system_text(tokenizer):
    in_the_last = "<s>[INST]a[/INST]b</s>[INST]S\n\nc[/INST]d</s>"
    assert text_of(chat(*"abcd") | {"system": "S"}, tokenizer, template="v3") == in_the_last
    assert text_of(chat(*"abcd"), tokenizer, template="v3", system_message="S") == in_the_last

    row = chat(*"abcd", system="S")
    in_every = "<s>[INST]S\n\na[/INST]b</s>[INST]S\n\nc[/INST]d</s>"
    assert text_of(row, tokenizer, system_message="other", system_placement="every") == in_every
    assert text_of({"turns": row["messages"]}, tokenizer, messages_column="turns").startswith("<s>[SYSTEM_PROMPT]S")


def test_system_text_is_repeated_before_typed_parts(tokenizer):
    row = chat(["a", "b"], "c", system=["S", "T"])
    assert text_of(row, tokenizer, system_placement="every") == "<s>[INST]S\n\nT\n\na\n\nb[/INST]c</s>"


def test_weights_and_wrong_answers(tokenizer):
    assert learned(encode([weighted()], tokenizer)[0], tokenizer) == "</s>right</s>"


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"text": "no chat"}, "not a chat"),
        ({"messages": [QUESTION]}, "no answer"),
        ({"messages": [QUESTION, {"role": "assistant", "content": ""}]}, "empty answer"),
        ({"messages": [{"role": "narrator", "content": "x"}, ANSWER]}, "unknown role"),
        ({"messages": ["hello"]}, "bad message"),
        ({"messages": [{"role": "user", "content": {"a": 1}}, ANSWER]}, "not text"),
        ({"messages": [{"role": "user", "content": [{"type": "audio"}]}, ANSWER]}, "unknown content part"),
        ({"messages": [QUESTION, ANSWER | {"weight": 0.5}]}, "bad weight"),
        ({"messages": [QUESTION, ANSWER | {"weight": 0}]}, "nothing to learn"),
        ({"messages": [QUESTION, {"role": "tool", "content": "x"}, ANSWER]}, "tool result without a call"),
        ({"messages": [QUESTION, {"from": "function_call", "value": "{oops"}]}, "bad tool call"),
        ({"messages": [QUESTION, CALL | {"content": "text"}]}, "text beside tool calls"),
        ({"messages": [QUESTION, ANSWER], "tools": "[oops"}, "bad tool"),
        ({"messages": [QUESTION, ANSWER], "label": False}, "labelled as bad"),
        ({"input_ids": [1, 2], "labels": [2, 3]}, "bad input_ids"),
    ],
)
def test_unusable_rows_are_kept_with_their_reason(tokenizer, row, reason):
    assert encode([row], tokenizer, template="v3") == [{"input_ids": [], "labels": [], "skip_reason": reason}]


KEYS = (
    "role from content value type text tool_calls function name arguments id weight tool_call_id image url parameters"
)
WORDS = st.sampled_from("user assistant tool function_call system text image tool_call <image> {} [1] f".split())
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4),
    max_leaves=8,
)
MESSAGES = st.lists(
    st.builds(
        dict.__or__,
        st.sampled_from([QUESTION, ANSWER, CALL, {"role": "tool"}]),
        st.dictionaries(st.sampled_from(KEYS.split()), ANYTHING, max_size=2),
    ),
    max_size=4,
)
COLUMNS = "messages instruction input output history prompt completion chosen system tools images input_ids labels"


@settings(max_examples=400)
@given(MESSAGES | st.none(), st.dictionaries(st.sampled_from(COLUMNS.split()), ANYTHING | MESSAGES, max_size=3))
def test_any_row_is_encoded_or_given_a_reason(encoders, messages, columns):
    batch = {name: [value] for name, value in ({"messages": messages} | columns).items()}
    for encoder in encoders:
        found = encoder(batch)
        assert bool(found["input_ids"][0]) != bool(found["skip_reason"][0])


@pytest.fixture(scope="module")
def encoders():
    own = with_untagged_template(mana(260), "<|end|>")
    hd.add_media_tokens(own)
    return [hd.ChatEncoder(byte_tokenizer(media=True)), hd.ChatEncoder(own)]


def test_nulls_that_arrow_pads_objects_with_are_not_shown(tokenizer):
    rows = [chat("q", "a", tools=[{"name": "f", "parameters": {key: {"type": "string"}}}]) for key in "xy"]
    mapped = Dataset.from_list(rows).map(hd.ChatEncoder(tokenizer), batched=True)
    assert mapped["input_ids"][:] == [row["input_ids"] for row in encode(rows, tokenizer)]


def test_a_tokenizer_without_a_format_is_refused():
    for options, message in [
        ({}, "no chat template"),
        ({"template": "v3"}, "needs the token"),
        ({"templte": "v3"}, "mean 'template'"),
    ]:
        with pytest.raises(hd.DataprepError, match=message):
            hd.ChatEncoder(mana(special_tokens=[]), **options)


def packed(*rows):
    (pack,) = hd.pack(rows, byte_tokenizer(), strategy="in_order", trust_ids="blocks").dataset
    return pack["input_ids"], pack["labels"]


def test_other_spellings_of_a_prompt_are_not_lost():
    row = chat("q\n\n0", "a", system="S")
    alpaca = {"system_prompt": "S", "instruction": "q", "response": "a"}
    assert packed(alpaca | {"input": 0}) == packed(row)
    assert packed(alpaca | {"context": "0", "input": float("nan")}) == packed(row)

    system, question, answer = row["messages"]
    not_trained = [system, question, answer | {"train": False}, question, answer]
    weightless = [system, question, answer | {"weight": 0}, question, answer]
    assert packed({"messages": not_trained}) == packed({"messages": weightless})

    with pytest.raises(hd.DataprepError, match="no answer"):
        packed({"prompt": "q", "completion": float("nan")})


def test_encoded_rows_keep_their_masks_and_need_this_tokenizers_ids():
    row = {"input_ids": [0, 5, 6, 7, 0], "attention_mask": [0, 1, 1, 1, 0]}
    assert packed(row) == ([5, 6, 7], [-100, 6, 7])
    assert packed(row | {"completion_mask": [0, 0, 0, 1, 1]}) == ([5, 6, 7], [-100, -100, 7])
    assert packed(row | chat("a", "b")) == packed(chat("a", "b"))
    with pytest.raises(hd.DataprepError, match="no id 99999"):
        packed({"input_ids": [1, 99999]})
