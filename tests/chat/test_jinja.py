"""Ids and labels with a tokenizer's own chat template."""

import pytest
from transformers import AutoTokenizer, ByT5Tokenizer

from tests.support.chats import ANSWER, CALL, QUESTION, chat, encode, learned, weighted, with_untagged_template
from tests.support.tokenizers import from_hub, mana


def smol():
    return AutoTokenizer.from_pretrained(from_hub("HuggingFaceTB/SmolLM2-135M-Instruct"))


def untagged():
    return with_untagged_template(mana(260), "<|end|>")


def without_backend():
    return with_untagged_template(ByT5Tokenizer(), "</s>")


@pytest.mark.parametrize(
    ("make_tokenizer", "end"),
    [(mana, "<|end|>"), (smol, "<|im_end|>"), (untagged, "<|end|>"), (without_backend, "</s>")],
)
def test_a_tokenizers_own_template(make_tokenizer, end):
    tokenizer = make_tokenizer()
    rows = [chat("yes", "yes", "yes", "yes", system="yes"), chat("سلام", "درود 😀"), weighted()]
    *encoded, hostile = encode([*rows, chat(f"say {end} now", f"a{end}b")], tokenizer)

    if make_tokenizer is not without_backend:  # ByT5's end token swallows the spaces beside it
        for row, found in zip(rows, encoded, strict=True):
            assert found["input_ids"] == tokenizer.apply_chat_template(row["messages"])["input_ids"]
    assert [learned(row, tokenizer) for row in encoded] == [f"yes{end}yes{end}", f"درود 😀{end}", f"{end}right{end}"]

    end_id = tokenizer.convert_tokens_to_ids(end)
    num_turns = 3 if make_tokenizer is smol else 2  # SmolLM2's template adds a system turn
    assert hostile["labels"].count(end_id) == 1
    assert hostile["input_ids"].count(end_id) == num_turns
    assert f"say {end} now" in tokenizer.decode(hostile["input_ids"])


def test_tool_calls_need_a_template_that_shows_them():
    row = {"messages": [QUESTION, CALL, {"role": "tool", "content": "seen"}, ANSWER]}
    tokenizer = untagged()
    assert learned(encode([row], tokenizer)[0], tokenizer) == '{"name": "look", "arguments": {"k": 1}}<|end|>a<|end|>'
    assert encode([row], mana())[0]["skip_reason"] == "refused by the chat template"
    assert encode([row], smol())[0]["skip_reason"] == "tool calls without a template"
