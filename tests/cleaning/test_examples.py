"""What `--show` prints: each row by its source, and the part of it that matters."""

import random

import pytest

import hf_dataprep as hd
from hf_dataprep.cleaning.showing import Part, stretches
from tests.support.files import write_rows
from tests.support.processes import command

SYSTEM = "You are the agent of a shop. " + " ".join(
    f"Rule {number} is about case {number * 7}." for number in range(60)
)
STORY = " ".join(f"On day {number} they walked {number * 3} miles to camp {number * 11}." for number in range(40))
TOOLS = [{"type": "function", "function": {"name": "find_order", "parameters": {"type": "object"}}}]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def agent_chat(question, answer, tool="find_order", arguments='{"id": 1}'):
    call = {"type": "function", "id": "a", "function": {"name": tool, "arguments": arguments}}
    messages = [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": question},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "shipped", "tool_call_id": "a"},
        {"role": "assistant", "content": answer},
    ]
    return {"messages": messages, "tools": TOOLS}


def test_agent_chats_show_the_turn_that_matters(tmp_path, capsys):
    chats = [
        agent_chat("Where is my kettle?", STORY),
        agent_chat("Where is my kettle?", STORY.replace("camp 330", "town 330")),
        agent_chat("Has the lamp left?", ""),
        agent_chat("Is my sofa late?", "Yes.", tool="refund"),
        agent_chat("Was the rug sent?", "No.", arguments="{oops"),
        agent_chat("Can I have my money back?", "Well. " + "sorry " * 200),
    ]
    write_rows(tmp_path / "chats.jsonl", chats)
    command("clean chats.jsonl --show 1 --out cleaned")
    printed = capsys.readouterr()
    removed = printed.out[printed.out.index("Removed:") :].partition("Kept, closest")[0]
    assert "chats.jsonl, row 3: turn 5, assistant: '⟦⟧'" in removed
    assert """chats.jsonl, row 4: turn 3, tool call: '⟦refund({"id": 1})⟧'""" in removed
    assert "chats.jsonl, row 5: turn 3, tool call: '⟦find_order({oops)⟧'" in removed
    assert "chats.jsonl, row 6: turn 5, assistant: 'Well. ⟦sorry sorry" in removed
    assert "miles to ⟦town⟧ 330" in removed and "matches chats.jsonl, row 1: turn 5, assistant: '…" in removed
    assert "Rule" not in printed.out
    assert "hold more than" not in printed.err and "partly unread" not in printed.out


def test_documents_are_named_by_path_and_show_the_faulty_stretch(tmp_path):
    (tmp_path / "site" / "docs").mkdir(parents=True)
    (tmp_path / "site" / "docs" / "api.md").write_text(f"{STORY}\n\n" + "spam and eggs " * 140)
    (tmp_path / "site" / "old.md").write_text(STORY[:900].replace("day", "week") + "\x1b\ufffd" * 99, encoding="utf-8")
    examples = hd.clean("site", passage_length=2000).examples()
    assert "Removed: repetitive\n  docs/api.md, passage 1 (" in examples and "eggs ⟦spam and eggs spam" in examples
    assert "Removed: garbled\n  old.md (" in examples and "⟦\\x1b\ufffd\\x1b" in examples


def test_rows_count_from_one_in_their_own_file(tmp_path):
    write_rows(tmp_path / "a.jsonl", [{"text": "Hello."}, {"text": STORY}])
    write_rows(
        tmp_path / "b.jsonl", [{"text": STORY, "url": "https://b.example/1"}, {"text": STORY[: len(STORY) * 3 // 4]}]
    )
    lines = hd.dedup(["a.jsonl", "b.jsonl"]).examples().splitlines()
    assert lines[1].startswith("  https://b.example/1 (b.jsonl, row 1): 'On day 0")
    assert lines[2:4] == ["    matches a.jsonl, row 2", "Kept, closest to the limit for: near duplicate (0.8)"]
    assert (
        lines[4].startswith("  b.jsonl, row 2 (0.7")
        and "On day 30⟦⟧" in lines[4]
        and "On day 30 ⟦they walked" in lines[5]
    )


def test_an_overlap_shows_the_shared_words_on_both_sides(tmp_path):
    question = "Which river runs under the oldest stone bridge of the northern province"
    write_rows(
        tmp_path / "quiz.jsonl", [{"question": "Why?", "answer": "So."}, {"question": f"{question}?", "answer": "X"}]
    )
    examples = hd.clean([{"text": f"{STORY} {question.lower()}, he asked."}], exclude="quiz.jsonl").examples()
    assert f"⟦{question.lower()}⟧, he asked." in examples
    assert "matches quiz.jsonl, row 2: " in examples and f"⟦{question}⟧?" in examples


def test_stretches_are_true_to_the_text_and_hold_the_first_mark():
    generator = random.Random(0)
    for _ in range(2000):
        text = "".join(generator.choices("abc", k=generator.randrange(300)))
        bounds = sorted(generator.choices(range(len(text) + 1), k=2 * generator.randrange(6)))
        part = Part(text, marks=list(zip(bounds[::2], bounds[1::2], strict=True)))
        found = stretches(part, 50)
        shown = [one for one in found if not one.is_gap]
        assert all(text[one.start :].startswith(one.text) for one in shown)
        assert min(len(text), 10) <= sum(len(one.text) for one in shown) <= 50
        assert [one.start for one in shown if one.is_marked][:1] == bounds[:1]
        position = 0
        for before, one in zip([None, *found], found, strict=False):
            assert one.start == position or before.is_gap
            position = one.start + len(one.text)
