"""What makes two rows of each kind the same, and what sets them apart."""

import copy
import json
import random
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from datasets import Dataset

import hf_dataprep as hd
from hf_dataprep.cleaning.tokens import CODE, PROSE, TURN, hash_tokens
from hf_dataprep.cleaning.words import fold_words
from tests.support.duplicates import as_rows, edited, removed_rows, words
from tests.support.files import write_rows

LONG = " ".join(words(random.Random(0), 200)) + "."


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Hello, world!", "hello world"),
        ("A well-known café", "a well known CAFE\u0301"),
        ("علي كتاب را خواند", "علی کتاب را خواند."),
        ("كَتَبَ الوَلَدُ", "كتب الولد"),
        ("שָׁלוֹם עוֹלָם", "שלום עולם"),
        ("今天天气很好，我们去公园散步，然后一起回家做晚饭吧", "今天天气很好。我们去公园散步，然后一起回家做晚饭"),
        ("# Fruit\n- **a pear**\n> (ripe)", "Fruit: a pear, ripe"),
        ("What is 12+7?", "what is 12 + 7"),
        ("Fruit\n=====\n\nA pear\n^^^^^^\n", "# Fruit\n\n## A pear"),
        ("???", "???"),
        (f"Updated 2024-05-17 10:32. {LONG}", f"Updated 2025-01-02 08:15. {LONG}"),
    ],
    ids=lambda text: text[:20],
)
def test_prose_that_is_the_same(first, second):
    assert removed_rows([first, second]) == [1]


FORMULAS = [
    ("84 + 12", "84 - 12"),
    ("84 + 12", "85 + 12"),
    ("(2+3)*4", "2+(3*4)"),
    ("12 * 7", "12 / 7"),
    ("3/4", "3/5"),
    ("10³", "103"),
    ("2½", "212"),
    ("It is -5", "It is 5"),
    ("x ≤ y", "x ≥ y"),
    ("one === two", "one == two"),
    ("(a+b)*c", "a+(b*c)"),
    ("price * amount", "price / amount"),
    ("It costs 5 €", "It costs 5 £"),
    ("Learn C++", "Learn C#"),
    ("My day 😀", "My day 😢"),
    ("def low(one, two): return one < two", "def high(one, two): return one > two"),
]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("バスがほしいです。", "パスがほしいです。"),
        ("dưa", "dừa"),
        ("мой", "мои"),
        ("año", "ano"),
        ("今天天气很好", "今天天气不好"),
        ("What is 12 + 7?", "What is 12 + 8?"),
        ("dog bites man", "man bites dog"),
        (
            "On the whole the people who saw this film last week found it good",
            "On the whole the people who saw this film last week found it bad",
        ),
        ("???", "..."),
        ("", ""),
    ],
)
def test_prose_that_differs(first, second):
    assert removed_rows([first, second]) == []


@pytest.mark.parametrize(("first", "second"), FORMULAS)
def test_formulas_set_lines_and_paragraphs_apart(first, second):
    assert removed_rows([first, second, f"{LONG} {first}", f"{LONG} {second}"]) == []


def test_a_manual_is_the_same_in_any_format_but_long_code_and_chats_keep_their_signs():
    manual = " ".join(words(random.Random(1), 1200))
    formats = [f"{manual} See <the index> name | size", f"{manual} See the index: name + size"]
    assert removed_rows(formats) == [1]
    assert removed_code(*formats) == []
    chats = [{"prompt": "Write a manual.", "completion": text} for text in formats]
    assert hd.dedup(chats).report["rows_out"] == 2


def test_tables_differ_by_their_numbers():
    rng = random.Random(3)
    grids = [" ".join(rng.choices("01", k=400)) for _ in range(3)]
    assert removed_rows([*grids, grids[0].replace(" ", ", ")]) == [3]
    assert removed_code(*(f"GRID_{name} = '{grid}'" for name, grid in zip("ABC", grids, strict=True))) == []


def test_the_composed_copy_stays():
    text = "한국어 문장은 자모로 나뉠 수 있습니다."
    decomposed = unicodedata.normalize("NFD", text)
    result = hd.dedup(as_rows([decomposed, text, decomposed]))
    assert result.dataset["text"][:] == [text]
    assert [(removal["row"], removal["match"]) for removal in result.removed] == [(0, 1), (2, 1)]
    assert hd.clean(as_rows([decomposed, text])).dataset["text"][:] == [text]
    assert hd.dedup(as_rows([text]), against=as_rows([decomposed])).removed["reason"][:] == ["exact duplicate"]


def test_tokens_follow_the_words_and_do_not_depend_on_other_texts():
    rng = random.Random(1)
    alphabet = "aAb1290  \n\t.:-/*#(+<é\u0301۱ハ\u3099³€😀\u1112\u1161"
    texts = ["".join(rng.choices(alphabet, k=rng.randrange(25))) for _ in range(600)]
    styles = np.array(rng.choices([PROSE, CODE, TURN], k=len(texts)), np.uint8)
    tokens, may_compose = hash_tokens(pa.array(texts), styles)
    pairs = set()
    for row, text in enumerate(texts):
        pairs.update(zip(fold_words(text), (tokens.row(row) >> 24).tolist(), strict=True))
        assert hash_tokens(pa.array([text]), styles[row : row + 1]).tokens.values.tolist() == tokens.row(row).tolist()
        assert may_compose[row] or len(unicodedata.normalize("NFC", text)) == len(text)
    assert len(pairs) == len({word for word, _ in pairs}) == len({value for _, value in pairs})


FUNCTION = f'''def pick(items, limit):
    """{LONG}"""
    total = 0
    for item in items:
        if item.size < limit:
            total += item.size
        print(total)
    return total
'''


def removed_code(*texts):
    return hd.dedup([{"text": text, "path": "a.py"} for text in texts]).removed["row"][:]


@pytest.mark.parametrize(
    ("old", "new", "is_duplicate"),
    [
        (" < ", " > ", False),
        ("+=", "-=", False),
        ("print(total)", "print[total]", False),
        ("print", "Print", False),
        ("        print", "    print", False),
        ("total = 0", "total = 1", False),
        ("    ", "\t", True),
        (" < ", "<", True),
        ('"""', "'''", True),
        ("\n", "\r\n\r\n", True),
        ("    total = 0", "    total = 0  # so far", True),
        ("def ", "# Copyright the authors\n\ndef ", True),
    ],
)
def test_code(old, new, is_duplicate):
    assert removed_code(FUNCTION, FUNCTION.replace(old, new)) == ([1] if is_duplicate else [])


@pytest.mark.parametrize("header", [f"#!/bin/env python\n\n# Licence: {LONG}\n", f"/* Copyright {LONG} */\n"])
def test_a_licence_does_not_make_two_files_alike(header):
    assert removed_code(header + "import red\n", header + "import blue\n", header, header) == [3]


def chat(*texts, **columns):
    roles = ["user", "assistant"] * len(texts)
    return {"messages": [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)], **columns}


def calling(name="weather", call_id="a", **arguments):
    row = chat(LONG, "")
    function = {"name": name, "arguments": json.dumps(arguments)}
    row["messages"][1]["tool_calls"] = [{"id": call_id, "type": "function", "function": function}]
    return row


def with_turn(number, **fields):
    row = copy.deepcopy(chat(LONG, LONG, "Thanks", "Welcome"))
    row["messages"][number] |= fields
    return row


DIFFERENT_CHATS = {
    "argument": (calling(city="Oslo"), calling(city="Rome")),
    "tool called": (calling("weather"), calling("time")),
    "tools": (chat("Hi", LONG, tools=[{"name": "weather"}]), chat("Hi", LONG, tools=[{"name": "time"}])),
    "picture": (chat("<image>What?", LONG, images=["a.png"]), chat("<image>What?", LONG, images=["b.png"])),
    "inline picture": (chat(f"<img>a.png</img>{LONG}", "Yes"), chat(f"<img>b.png</img>{LONG}", "Yes")),
    "rejected": tuple({"prompt": LONG, "chosen": LONG, "rejected": text} for text in ("No.", "Never.")),
    "which is chosen": (
        {"prompt": LONG, "chosen": "A", "rejected": "B"},
        {"prompt": LONG, "chosen": "B", "rejected": "A"},
    ),
    "label": (chat("Hi", LONG, label=False), chat("Hi", LONG, label=True)),
    "short answer": (chat(LONG, "Yes"), chat(LONG, "No")),
    "wordless answer": (chat(LONG, "👍"), chat(LONG, "👎")),
    "short question": (chat("Who wrote Emma?", LONG), chat("Who wrote Ulysses?", LONG)),
    "number": (chat(f"{LONG} Is 97 prime", "Yes"), chat(f"{LONG} Is 89 prime", "Yes")),
    "system prompt": (chat("Hi", LONG, system="Be a pirate."), chat("Hi", LONG, system="Be a poet.")),
    "role": (with_turn(2), with_turn(2, role="assistant")),
    "reasoning": (with_turn(3, reasoning_content="Be polite."), with_turn(3, reasoning_content="Be brief.")),
    "weight": (with_turn(1), with_turn(1, weight=0)),
    "unread answer": ({"prompt": LONG, "answer": "Yes"}, {"prompt": LONG, "answer": "No"}),
    "unknown role": (with_turn(2, role="judge"), with_turn(2, role="critic")),
}


@pytest.mark.parametrize("difference", DIFFERENT_CHATS)
def test_chats_that_differ_in_one_thing_stay_and_their_copies_go(difference):
    first, second = DIFFERENT_CHATS[difference]
    result = hd.dedup([first, second, second | {"id": 7}])
    assert [(one["row"], one["match"], one["reason"]) for one in result.removed] == [(2, 1, "exact duplicate")]


def test_clean_keeps_them_too():
    rows = [row for name in ("argument", "picture", "rejected", "label") for row in DIFFERENT_CHATS[name]]
    assert len(hd.clean(rows).indices) == len(rows)


def test_chats_are_the_same_in_any_form():
    turns = [{"from": "human", "value": "name a fruit"}, {"from": "gpt", "value": "a pear"}]
    rows = [
        chat("Name a fruit.", "A pear."),
        {"conversations": turns},
        {"instruction": "Name a fruit", "output": "A pear"},
    ]
    assert hd.dedup(rows).indices.tolist() == hd.dedup(Dataset.from_list(rows[:1] * 2)).indices.tolist() == [0]
    assert hd.dedup([calling(city="Oslo", days=2), calling(call_id="b", days=2, city="Oslo")]).indices.tolist() == [0]
    near = " ".join(edited(random.Random(2), LONG.split(), 1))
    assert hd.dedup([chat("Hi", LONG), chat("Hi!", near)]).indices.tolist() == [0]


def test_named_columns_are_all_that_is_compared():
    rows = [{"prompt": "Name a fruit.", "completion": fruit} for fruit in ("A pear.", "A plum.")]
    assert hd.dedup(rows, text_columns="prompt").indices.tolist() == [0]
    assert hd.dedup(list(DIFFERENT_CHATS["argument"]), text_columns="messages").indices.tolist() == [0, 1]


@pytest.mark.parametrize("row", [chat("<image>What?", "A dog."), {"text": "A dog."}])
def test_pictures_count_by_their_content_even_when_resuming(row, tmp_path):
    for name, content in {"a.png": b"one", "b.png": b"two", "c.png": b"one"}.items():
        (tmp_path / name).write_bytes(content)
    file = write_rows(tmp_path / "a.jsonl", [row | {"image": f"{name}.png"} for name in "abc"])
    engine = hd.Engine(work_dir=tmp_path / "work")
    assert hd.dedup(file, engine=engine).indices.tolist() == [0, 1]
    (tmp_path / "c.png").write_bytes(b"three")
    assert hd.dedup(file, engine=engine).indices.tolist() == [0, 1, 2]
