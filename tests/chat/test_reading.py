import copy
import json

import pytest
from datasets import Dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer, ByT5Tokenizer

import hf_dataprep as hd
from tests.support.chats import byte_tokenizer, chat, encode, learned
from tests.support.tokenizers import from_hub, mana

USER, ANSWER = {"role": "user", "content": "q\n\nx"}, {"role": "assistant", "content": "a"}
CALL = {"role": "assistant", "tool_calls": [{"id": "abcdefghi", "function": {"name": "look", "arguments": {"k": 1}}}]}


@pytest.fixture(scope="module")
def tokenizer():
    return byte_tokenizer()


def text_of(row, tokenizer, **options):
    return tokenizer.decode(encode([row], tokenizer, **options)[0]["input_ids"])


@pytest.mark.parametrize(
    "row",
    [
        {"Messages": json.dumps([USER, ANSWER])},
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
        {"prompt": [USER], "completion": [ANSWER]},
        {"prompt": "q\n\nx", "chosen": "a", "rejected": "no"},
        {"prompt": "q\n\nx", "chosen": [USER, ANSWER], "rejected": [USER], "messages": [USER, ANSWER]},
        {"conversations": [USER], "chosen": {"from": "gpt", "value": "a"}},
        {"messages": [USER, ANSWER, USER]},
    ],
)
def test_every_spelling_gives_the_same_chat(tokenizer, row):
    before = copy.deepcopy(row)
    assert text_of(row, tokenizer) == "<s>[INST]q\n\nx[/INST]a</s>"
    assert row == before


def test_system_text(tokenizer):
    last, every = (
        "<s>[INST]a[/INST]b</s>[INST]S\n\nc[/INST]d</s>",
        "<s>[INST]S\n\na[/INST]b</s>[INST]S\n\nc[/INST]d</s>",
    )
    assert text_of(chat(*"abcd") | {"system": "S"}, tokenizer, template="v3") == last
    assert text_of(chat(*"abcd"), tokenizer, template="v3", system_message="S") == last
    assert text_of(chat(*"abcd", system="S"), tokenizer, system_message="other", system_placement="every") == every
    assert text_of({"turns": chat(*"ab", system="S")["messages"]}, tokenizer, messages_column="turns").startswith(
        "<s>[SYSTEM_PROMPT]S"
    )


def weighted():
    row = chat("q", "unlearned", "q", "wrong", "q", "right")
    row["messages"][1]["weight"], row["messages"][3]["type"] = 0, "wrong answer"
    return row


def test_weights_and_wrong_answers(tokenizer):
    assert learned(encode([weighted()], tokenizer)[0], tokenizer) == "</s>right</s>"


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"text": "no chat"}, "not a chat"),
        ({"messages": [USER]}, "no answer"),
        ({"messages": [USER, {"role": "assistant", "content": ""}]}, "empty answer"),
        ({"messages": [{"role": "narrator", "content": "x"}, ANSWER]}, "unknown role"),
        ({"messages": ["hello"]}, "bad message"),
        ({"messages": [{"role": "user", "content": {"a": 1}}, ANSWER]}, "not text"),
        ({"messages": [{"role": "user", "content": [{"type": "audio"}]}, ANSWER]}, "unknown content part"),
        ({"messages": [USER, ANSWER | {"weight": 0.5}]}, "bad weight"),
        ({"messages": [USER, ANSWER | {"weight": 0}]}, "nothing to learn"),
        ({"messages": [USER, {"role": "tool", "content": "x"}, ANSWER]}, "tool result without a call"),
        ({"messages": [USER, {"from": "function_call", "value": "{oops"}]}, "bad tool call"),
        ({"messages": [USER, CALL | {"content": "text"}]}, "text beside tool calls"),
        ({"messages": [USER, ANSWER], "tools": "[oops"}, "bad tool"),
        ({"messages": [USER, ANSWER], "label": False}, "labelled as bad"),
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
        st.sampled_from([USER, ANSWER, CALL, {"role": "tool"}]),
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
    hd.add_media_tokens(own := untagged(mana(260), "<|end|>"))
    return [hd.ChatEncoder(byte_tokenizer(media=True)), hd.ChatEncoder(own)]


def test_nulls_that_arrow_pads_objects_with_are_not_shown(tokenizer):
    rows = [chat("q", "a", tools=[{"name": "f", "parameters": {key: {"type": "string"}}}]) for key in "xy"]
    mapped = Dataset.from_list(rows).map(hd.ChatEncoder(tokenizer), batched=True)
    assert mapped["input_ids"][:] == [row["input_ids"] for row in encode(rows, tokenizer)]


def smol():
    return AutoTokenizer.from_pretrained(from_hub("HuggingFaceTB/SmolLM2-135M-Instruct"))


def untagged(tokenizer, end):
    turn = "{{ m.role }}: {{ m.content | trim }}{% if m.tool_calls %}{{ m.tool_calls[0].function | tojson }}{% endif %}"
    tokenizer.chat_template = (
        f"{{% for m in messages %}}{turn}{end} {{% endfor %}}{{% if add_generation_prompt %}}assistant: {{% endif %}}"
    )
    return tokenizer


OTHERS = {
    "mana": (mana, "<|end|>"),
    "smol": (smol, "<|im_end|>"),
    "untagged": (lambda: untagged(mana(260), "<|end|>"), "<|end|>"),
    "no backend": (lambda: untagged(ByT5Tokenizer(), "</s>"), "</s>"),
}


@pytest.mark.parametrize("name", OTHERS)
def test_a_tokenizers_own_template(name):
    tokenizer, end = OTHERS[name][0](), OTHERS[name][1]
    rows = [
        chat("yes", "yes", "yes", "yes", system="yes"),
        chat("سلام", "درود 😀"),
        weighted(),
        chat(f"say {end} now", f"a{end}b"),
    ]
    twice, persian, partly, hostile = encode(rows, tokenizer)
    for row, found in zip(rows, (twice, persian, partly), strict=False):
        if name != "no backend":  # ByT5's end token swallows the spaces beside it
            assert found["input_ids"] == tokenizer.apply_chat_template(row["messages"])["input_ids"]
    assert [learned(row, tokenizer) for row in (twice, persian, partly)] == [
        f"yes{end}yes{end}",
        f"درود 😀{end}",
        f"{end}right{end}",
    ]
    assert hostile["labels"].count(tokenizer.convert_tokens_to_ids(end)) == 1
    assert hostile["input_ids"].count(tokenizer.convert_tokens_to_ids(end)) == 2 + (name == "smol")
    assert f"say {end} now" in tokenizer.decode(hostile["input_ids"])


def test_tool_calls_need_a_template_that_shows_them():
    row = {"messages": [USER, CALL, {"role": "tool", "content": "seen"}, ANSWER]}
    tokenizer = untagged(mana(260), "<|end|>")
    assert learned(encode([row], tokenizer)[0], tokenizer) == '{"name": "look", "arguments": {"k": 1}}<|end|>a<|end|>'
    assert encode([row], mana())[0]["skip_reason"] == "refused by the chat template"
    assert encode([row], smol())[0]["skip_reason"] == "tool calls without a template"


def test_a_tokenizer_without_a_format_is_refused():
    for options, message in [
        ({}, "no chat template"),
        ({"template": "v3"}, "needs the token"),
        ({"templte": "v3"}, "mean 'template'"),
    ]:
        with pytest.raises(hd.DataprepError, match=message):
            hd.ChatEncoder(mana(special_tokens=[]), **options)


def packed(*rows):
    (pack,) = hd.pack(rows, byte_tokenizer(), strategy="in_order").dataset
    return pack["input_ids"], pack["labels"]


def test_other_spellings_of_a_prompt_are_not_lost():
    turns = [
        {"role": "system", "content": "S"},
        {"role": "user", "content": "q\n\n0"},
        {"role": "assistant", "content": "a"},
    ]
    for extra in ({"input": 0}, {"context": "0", "input": float("nan")}):
        assert packed({"system_prompt": "S", "instruction": "q", "response": "a"} | extra) == packed(
            {"messages": turns}
        )
    assert packed({"messages": [*turns[:2], turns[2] | {"train": False}, *turns[1:]]}) == packed(
        {"messages": [*turns[:2], turns[2] | {"weight": 0}, *turns[1:]]}
    )
    with pytest.raises(hd.DataprepError, match="no answer"):
        packed({"prompt": "q", "completion": float("nan")})


def test_encoded_rows_keep_their_masks_and_need_this_tokenizers_ids():
    row = {"input_ids": [0, 5, 6, 7, 0], "attention_mask": [0, 1, 1, 1, 0]}
    assert packed(row) == ([5, 6, 7], [-100, 6, 7])
    assert packed(row | {"completion_mask": [0, 0, 0, 1, 1]}) == ([5, 6, 7], [-100, -100, 7])
    assert packed(row | chat("a", "b")) == packed(chat("a", "b"))
    with pytest.raises(hd.DataprepError, match="no id 99999"):
        packed({"input_ids": [1, 99999]})
