"""Mistral's formats, against `mistral-common`."""

import json
import random
import shutil
from functools import cache

import pytest
from transformers import AutoTokenizer, LlamaTokenizer

import hf_dataprep as hd
from hf_dataprep.chat.template_choice import detect_template
from tests.support.chats import chat, compare_with_oracle, encode, learned, oracle
from tests.support.files import read_rows, shared
from tests.support.tekken import CUT_DOWN, without_mistral_common
from tests.support.tokenizers import EVERY_MISTRAL, MISTRAL, mistral

WHITE_SPACE = [" ", " ", "  ", "\n"]
CONTROL_STRINGS = ["[INST]", "</s>", "<s>", "<unk>", "[TOOL_CALLS]", "[REF]", "[IMG]", "[THINK]", "[ARGS]"]
WORDS = [*WHITE_SPACE, "the", "Yes", ".", *CONTROL_STRINGS, "机", "😀", "می‌رود", "12"]


# "v7m1" and "tekken-mm" differ from their twins only in pictures. test_pixtral.py has them.
VERSIONS = [version for version in EVERY_MISTRAL if version not in ("v7m1", "tekken-mm")]
SCHEMA = {"type": "object", "properties": {"z": {"default": None, "title": "机"}, "a": {}}}
RESPONSE_FORMATS = [
    {"type": "text"},
    {"type": "json_object"},
    {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}},
]


@cache
def shared_rows():
    return [row for file in sorted(shared("data/chat").glob("*/*.zst")) for row in read_rows(file)]


@pytest.mark.parametrize("version", VERSIONS)
def test_shared_chats_have_mistrals_ids(version):
    """Each version has its own sample; scripts/benchmarks/benchmark_pack.py compares all the rows with all of them."""
    outcomes = list(compare_with_oracle(version, shared_rows()[VERSIONS.index(version) :: 60]))
    assert len(outcomes) > 170 and all(outcomes)


def generated_chat(generator, version):
    def text():
        return "".join(generator.choices(WORDS, k=generator.randint(0, 6)))

    def payload():
        return generator.choice([text(), json.dumps({"b": text(), "a": [1.5, None]}, indent=1), "", "7"])

    def part(role):
        if reasons and role in ("assistant", "system") and generator.random() < 0.4:
            return {"type": "thinking", "thinking": text(), "closed": generator.random() < 0.8}
        return {"type": "text", "text": text()}

    reasons = version in ("v13-tekken", "v15-tekken")
    messages = []
    for _ in range(generator.randint(1, 6)):
        role = generator.choice(["user", "user", "assistant", "system", "calls"])
        if role != "calls":
            parts = [part(role) for _ in range(generator.randint(2, 3))]
            messages.append({"role": role, "content": generator.choice([text(), text(), parts])})
            continue
        ids = [f"{generator.randrange(10**9):09}" for _ in range(generator.choice([1, 1, 2, 3]))]
        calls = [{"id": one, "type": "function", "function": {"name": "f", "arguments": payload()}} for one in ids]
        messages.append({"role": "assistant", "content": generator.choice([None, None, text()]), "tool_calls": calls})
        messages += [
            {"role": "tool", "content": payload(), "tool_call_id": one, "name": generator.choice(["f", None])}
            for one in generator.sample(ids, len(ids))
        ]
    last_call = {
        "role": "assistant",
        "tool_calls": [{"type": "function", "id": "null", "function": {"name": "g", "arguments": payload()}}],
    }
    messages.append(generator.choice([{"role": "assistant", "content": text() + "!"}] * 3 + [last_call]))
    for message in messages:
        if reasons and message["role"] == "assistant" and generator.random() < 0.2:
            message[generator.choice(["reasoning", "reasoning_content"])] = text()

    settings = {}
    if version == "v15-tekken":
        choices = {"reasoning_effort": ["none", "high"], "response_format": RESPONSE_FORMATS}
        settings = {name: generator.choice(values) for name, values in choices.items() if generator.random() < 0.5}
    function = {"parameters": {"type": "object", "default": None}, "name": "f", "strict": True, "description": text()}
    tools = [{"type": "function", "function": function}] * generator.randint(0, 1)
    return {"messages": messages, "tools": tools, "chat_template_kwargs": settings}


@pytest.mark.parametrize("version", VERSIONS)
def test_generated_chats_have_mistrals_ids(version):
    generator = random.Random(0)
    rows = [generated_chat(generator, version) for _ in range(700)]
    with without_mistral_common():
        encoded = encode(rows, mistral(version))

    compared = 0
    for row, ours in zip(rows, encoded, strict=True):
        theirs = oracle(version, row["messages"], row["tools"], **row["chat_template_kwargs"])
        if theirs:
            assert ours["input_ids"] == theirs.tokens, (ours["skip_reason"], row)
            compared += 1
    assert compared > 100


@pytest.mark.parametrize("version", EVERY_MISTRAL)
def test_the_version_is_told_from_the_tokenizer(version):
    expected = {"v7m1": "v7", "tekken-mm": "tekken", "v3-tekken": "tekken"}.get(version, version.split("-")[0])
    assert detect_template(mistral(version)) == expected


@pytest.mark.parametrize("version", ["v1", "v3", "v7", "v3-tekken"])
def test_only_answers_and_their_ends_are_learned(version):
    tokenizer = mistral(version)
    twice, hostile = encode(
        [chat("yes", "yes", "yes", "yes", system="yes"), chat("say [INST] now </s>", "<s>")], tokenizer
    )
    answer = [*tokenizer.encode("yes", add_special_tokens=False), 2]
    assert [label for label in twice["labels"] if label != -100] == answer * 2
    assert twice["labels"][-len(answer) :] == answer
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
    tokenizer = mistral("v3-tekken")
    [row] = encode([{"messages": messages}], tokenizer)
    first, second = json.loads(learned(row, tokenizer).removeprefix("[TOOL_CALLS]").removesuffix("</s>done</s>"))
    assert len(first["id"]) == 9 and first["id"].isalnum() and first["id"] != second["id"]
    assert f'{{"content": "a", "call_id": "{first["id"]}"}}' in tokenizer.decode(row["input_ids"])


def tool_chat(result_ids=("bbbbbbbbb", "aaaaaaaaa")):
    calls = [{"id": name * 9, "function": {"name": name, "arguments": {"k": 1}}} for name in "ab"]
    messages = [
        {"role": "system", "content": "rules"},
        {"role": "user", "content": "question"},
        {"role": "assistant", "content": "so", "reasoning_content": "hm", "tool_calls": calls},
        *({"role": "tool", "tool_call_id": call_id, "content": "result"} for call_id in result_ids),
        {"role": "assistant", "content": "done"},
    ]
    return {"messages": messages, "tools": [{"name": "a"}, {"name": "b"}]}


WITH_IDS = '[TOOL_CALLS]a[CALL_ID]aaaaaaaaa[ARGS]{"k": 1}[TOOL_CALLS]b[CALL_ID]bbbbbbbbb[ARGS]{"k": 1}'
WITHOUT_IDS = '[TOOL_CALLS]a[ARGS]{"k": 1}[TOOL_CALLS]b[ARGS]{"k": 1}'


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("v11-tekken", f"so{WITH_IDS}</s>done</s>"),
        ("v13-tekken", f"[THINK]hm[/THINK]so{WITHOUT_IDS}</s>done</s>"),
        ("v15-tekken", f"[THINK]hm[/THINK]so{WITHOUT_IDS}</s>done</s>"),
    ],
)
def test_later_versions_learn_reasoning_and_calls(version, expected):
    [row] = encode([tool_chat()], mistral(version))
    assert learned(row, mistral(version)) == expected

    unlearned = tool_chat()
    unlearned["messages"][2]["weight"] = 0
    [row] = encode([unlearned], mistral(version))
    assert learned(row, mistral(version)) == "done</s>"


@pytest.mark.parametrize("version", CUT_DOWN)
def test_dropped_reasoning_is_counted(version):
    row = chat("q", [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "a"}])
    changes = hd.pack([row], mistral(version)).report["rows_changed"]
    assert any("reasoning dropped" in change for change in changes) == (CUT_DOWN[version] < 13)


def test_an_answer_of_only_reasoning_needs_a_version_that_shows_it():
    row = chat("q", [{"type": "thinking", "thinking": "hm"}])
    assert encode([row], mistral("v13-tekken"))[0]["input_ids"] == oracle("v13-tekken", row["messages"]).tokens
    assert encode([row], mistral("v11-tekken"))[0]["skip_reason"] == "empty answer"


@pytest.mark.parametrize("result_ids", [["bbbbbbbbb"], ["bbbbbbbbb", "bbbbbbbbb"], ["aaaaaaaaa", "ccccccccc"]])
def test_results_that_order_alone_would_link_wrongly_are_refused(result_ids):
    report = hd.pack([tool_chat(), tool_chat(result_ids)], mistral("v13-tekken"), on_error="skip").report
    assert report["rows_out"] == 1
    assert report["rows_left_out"] == {"results do not match calls": 1}


def test_llama_tokenizer_gives_mistrals_ids_with_or_without_its_original_file(tmp_path):
    generator = random.Random(0)
    pieces = [" ", "  ", " " * 5, " " * 17, "\n", "\t", "the", "indented", "▁", "é", "1"]
    rows = [chat(*("".join(generator.choices(pieces, k=5)) + "." for _ in range(4))) for _ in range(50)]
    expected = [oracle("v3", row["messages"]).tokens for row in rows]
    shutil.copyfile(MISTRAL["v3"], tmp_path / "tokenizer.model")
    llama = LlamaTokenizer.from_pretrained(tmp_path)
    llama.save_pretrained(tmp_path / "alone")
    (tmp_path / "alone" / "tokenizer.model").unlink(missing_ok=True)
    for tokenizer in (llama, AutoTokenizer.from_pretrained(tmp_path / "alone")):
        assert [row["input_ids"] for row in encode(rows, tokenizer)] == expected


def test_every_shared_text_file_packs_or_says_why():
    files = sorted(shared("data/chat").glob("*/*.zst"))
    report = hd.pack(files, mistral("tekken"), on_error="skip").report
    assert report["rows_in"] == len(shared_rows())
    assert report["rows_left_out"]["labelled as bad"] == sum(
        not row["label"] for row in read_rows(shared("data/chat/openai/kto_en.jsonl.zst"))
    )
    assert report["rows_out"] > 0.97 * report["rows_in"]
    assert len(report["skipped_rows"]) == report["rows_in"] - report["rows_out"]
    assert report["packs"] <= 1.002 * report["fewest_possible_packs"] + 1
