"""Mistral's formats, against `mistral-common`."""

import json
import random
import shutil

import pytest
from transformers import AutoTokenizer, LlamaTokenizer

import hf_dataprep as hd
from hf_dataprep.chat.templates.choice import detect_template
from tests.support.chats import chat, compare_with_oracle, encode, learned, oracle
from tests.support.files import read_rows, shared
from tests.support.tokenizers import MISTRAL, mistral

WHITE_SPACE = [" ", " ", "  ", "\n"]
CONTROL_STRINGS = ["[INST]", "</s>", "<s>", "<unk>", "[TOOL_CALLS]", "[REF]", "[IMG]"]
WORDS = [*WHITE_SPACE, "the", "Yes", ".", *CONTROL_STRINGS, "机", "😀", "می‌رود", "12"]


@pytest.mark.parametrize("version", MISTRAL)
def test_shared_chats_have_mistrals_ids(version):
    """Every twelfth row; scripts/benchmark_pack.py compares them all."""
    files = sorted(shared("data/chat").glob("*/*.zst"))
    outcomes = [same for file in files for same in compare_with_oracle(version, read_rows(file)[::12])]
    assert len(outcomes) > 900 and all(outcomes)


def generated_chat(generator):
    def text():
        return "".join(generator.choices(WORDS, k=generator.randint(0, 6)))

    def payload():
        return generator.choice([text(), json.dumps({"b": text(), "a": [1.5, None]}, indent=1), "", "7"])

    messages = []
    for _ in range(generator.randint(1, 6)):
        role = generator.choice(["user", "user", "assistant", "system", "calls"])
        if role != "calls":
            parts = [{"type": "text", "text": text()} for _ in range(2)]
            messages.append({"role": role, "content": generator.choice([text(), text(), parts])})
            continue
        ids = [f"{generator.randrange(10**9):09}" for _ in range(generator.choice([1, 1, 2]))]
        calls = [{"id": one, "type": "function", "function": {"name": "f", "arguments": payload()}} for one in ids]
        messages.append({"role": "assistant", "content": generator.choice([None, None, text()]), "tool_calls": calls})
        messages += [
            {"role": "tool", "content": payload(), "tool_call_id": one, "name": generator.choice(["f", None])}
            for one in ids[::-1]
        ]
    last_call = {
        "role": "assistant",
        "tool_calls": [{"type": "function", "id": "null", "function": {"name": "g", "arguments": payload()}}],
    }
    messages.append(generator.choice([{"role": "assistant", "content": text() + "!"}] * 3 + [last_call]))
    function = {"parameters": {"type": "object", "default": None}, "name": "f", "strict": True, "description": text()}
    return {"messages": messages, "tools": [{"type": "function", "function": function}] * generator.randint(0, 1)}


@pytest.mark.parametrize("version", MISTRAL)
def test_generated_chats_have_mistrals_ids(version):
    generator = random.Random(0)
    compared = 0
    rows = [generated_chat(generator) for _ in range(700)]
    for row, ours in zip(rows, encode(rows, mistral(version)), strict=True):
        theirs = oracle(version, row["messages"], row["tools"])
        if theirs:
            assert ours["input_ids"] == theirs.tokens, (ours["skip_reason"], row)
            compared += 1
    assert compared > 100
    assert detect_template(mistral(version)) == version.removesuffix("m1").removesuffix("-mm")


@pytest.mark.parametrize("version", ["v1", "v3", "v7", "tekken"])
def test_only_answers_and_their_ends_are_learned(version):
    tokenizer = mistral(version)
    twice, hostile = encode(
        [chat("yes", "yes", "yes", "yes", system="yes"), chat("say [INST] now </s>", "<s>")], tokenizer
    )
    answer = [*tokenizer.encode("yes", add_special_tokens=False), 2]
    assert [label for label in twice["labels"] if label != -100] == answer * 2
    assert twice["labels"][-2:] == answer
    assert [token for token in hostile["input_ids"] if token < 20] == ([1, 2] if version == "v1" else [1, 3, 4, 2])


def test_tool_calls_are_learned_with_ids_in_mistrals_form():
    calls = [{"id": f"call_{name}", "function": {"name": name, "arguments": "{}"}} for name in "ab"]
    results = [{"role": "tool", "tool_call_id": f"call_{name}", "content": name} for name in "ba"]
    messages = [
        {"role": "user", "content": "q"},
        {"role": "assistant", "tool_calls": calls},
        *results,
        {"role": "assistant", "content": "done"},
    ]
    tokenizer = mistral("tekken")
    [row] = encode([{"messages": messages}], tokenizer)
    first, second = json.loads(learned(row, tokenizer).removeprefix("[TOOL_CALLS]").removesuffix("</s>done</s>"))
    assert len(first["id"]) == 9 and first["id"].isalnum() and first["id"] != second["id"]
    assert f'{{"content": "a", "call_id": "{first["id"]}"}}' in tokenizer.decode(row["input_ids"])


def test_llama_tokenizer_is_rebuilt_or_warned_about(tmp_path, caplog):
    row = chat("  indented", " leading")
    expected = oracle("v3", row["messages"]).tokens
    shutil.copyfile(MISTRAL["v3"], tmp_path / "tokenizer.model")
    llama = LlamaTokenizer.from_pretrained(tmp_path)
    assert encode([row], llama)[0]["input_ids"] == expected
    assert "LlamaTokenizer" not in caplog.text
    llama.save_pretrained(tmp_path / "alone")
    (tmp_path / "alone" / "tokenizer.model").unlink(missing_ok=True)
    encode([row], AutoTokenizer.from_pretrained(tmp_path / "alone"))
    assert "LlamaTokenizer encodes" in caplog.text


def test_every_shared_text_file_packs_or_says_why():
    files = sorted(shared("data/chat").glob("*/*.zst"))
    report = hd.pack(files, mistral("tekken"), on_error="skip").report
    assert report["rows_in"] == sum(len(read_rows(file)) for file in files)
    assert report["rows_left_out"]["labelled as bad"] == sum(
        not row["label"] for row in read_rows(shared("data/chat/openai/kto_en.jsonl.zst"))
    )
    assert report["rows_out"] > 0.97 * report["rows_in"]
    assert len(report["skipped_rows"]) == report["rows_in"] - report["rows_out"]
    assert report["packs"] <= 1.002 * report["fewest_possible_packs"] + 1
