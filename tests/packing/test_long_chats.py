"""Chats that are longer than a pack. Each word of these chats is unique, so it shows where its turn went."""

import json
import random
import re
from collections import Counter

import pytest

import hf_dataprep as hd
from tests.packing.test_defaults import all_pieces, every_way, instruct, saved  # noqa: F401
from tests.packing.test_documents import pieces_of
from tests.support.chats import byte_tokenizer, chat
from tests.support.files import write_rows
from tests.support.processes import command

TOOLS = [{"name": "find"}, {"name": "refund"}]


def calling(*numbers, name="find"):
    return {"role": "assistant", "tool_calls": [{"name": name, "arguments": {"n": f"call{n}."}} for n in numbers]}


def agent_chat(generator, steps):
    def said(role, word):
        return {"role": role, "content": word + "x" * generator.randrange(30)}

    messages = [{"role": "system", "content": "Rules."}, said("user", "user0.")]
    for step in range(1, steps + 1):
        if generator.random() < 0.7:
            numbers = [10 * step + one for one in range(generator.choice([1, 1, 2]))]
            messages += [calling(*numbers), *(said("tool", f"result{number}.") for number in numbers)]
        else:
            weight = int(generator.random() < 0.8)
            word = f"answer{step}." if weight else f"context{step}."
            messages += [said("assistant", word) | {"weight": weight}, said("user", f"user{step}.")]
    return {"messages": [*messages, said("assistant", "answer0.")], "tools": TOOLS}


def words(pattern, text):
    return re.findall(rf"(?:{pattern})\d+\.", text)


def decoded(packs, tokenizer):
    """The row, the text and the learned text of each sequence."""
    for row, ids, labels in pieces_of(packs):
        yield row, tokenizer.decode(ids), tokenizer.decode([label for label in labels if label != -100])


@pytest.mark.parametrize("learn", ["answers", "all"])
@pytest.mark.parametrize("format", [{"chat_template": "tools"}, {"template": "v3"}], ids=["jinja", "mistral"])
def test_split_learns_every_answer_once_and_parts_no_result_from_its_call(format, learn):
    tokenizer = instruct() if "chat_template" in format else byte_tokenizer()
    generator = random.Random(0)
    rows = [agent_chat(generator, generator.randint(1, 16)) for _ in range(15)]
    packed = hd.pack(rows, tokenizer, 900, overflow="split", learn=learn, **format)

    learned = [Counter() for _ in rows]
    for row, text, learned_text in decoded(packed.dataset, tokenizer):
        learned[row].update(words("call|answer" if learn == "all" else "call|answer|context|user|result", learned_text))
        assert "Rules." in text and '"refund"' in text and words("user", text)
        assert all(word.replace("result", "call") in text.partition(word)[0] for word in words("result", text))
    assert learned == [Counter(words("call|answer", json.dumps(row))) for row in rows]
    assert max(map(len, packed.dataset["input_ids"])) <= 900

    report = packed.report
    assert report["rows_changed"]["split into several sequences"] > 5 and "truncated" not in report["rows_changed"]
    assert report["tokens_in"] == hd.pack(rows, tokenizer, **format).report["tokens"]
    assert report["tokens_repeated"] > 0 and report["answers_left_out"] == 0


def test_a_window_has_the_context_that_fits():
    row = chat(*(f"turn{number}." for number in range(10, 30)))
    windows = sorted(
        text for _, *text in decoded(hd.pack([row], instruct(), 140, overflow="split").dataset, instruct())
    )
    numbers = [[[int(word[4:-1]) for word in words("turn", text)] for text in window] for window in windows]
    assert numbers[:2] == [
        [[10, 11, 12, 13, 14, 15, 16, 17], [11, 13, 15, 17]],
        [[16, 17, 18, 19, 20, 21, 22, 23], [19, 21, 23]],
    ]
    assert numbers[2] == [[22, 23, 24, 25, 26, 27, 28, 29], [25, 27, 29]]


def test_split_passes_over_an_answer_that_cannot_fit_and_says_so():
    packed = hd.pack([chat("q", "first", "q", "x" * 500, "q", "last")], instruct(), 100, overflow="split")
    assert sorted(text for *_, text in decoded(packed.dataset, instruct())) == ["first<|im_end|>", "last<|im_end|>"]
    assert packed.report["answers_left_out"] == 1 and packed.report["tokens_left_out"]["truncated"] > 500


@every_way
def test_every_way_splits_alike(pack, saved, tmp_path):  # noqa: F811
    rows = [chat(*(f"row {row}, turn {turn}" for turn in range(2 * row + 2))) for row in range(9)]
    options = {"tokenizer": saved, "max_length": 128, "overflow": "split"}
    pieces = all_pieces(pack(write_rows(tmp_path / "a.jsonl", rows), **options))
    assert pieces == all_pieces(hd.pack(rows, **options).dataset) and len(pieces) > 2 * len(rows)


def test_the_windows_of_a_chat_stay_on_one_side_of_a_validation_split():
    rows = [chat(*(f"{random.Random(10 * row + turn).random()}" for turn in range(8))) for row in range(20)]
    packed = hd.pack(rows, instruct(), 128, overflow="split", validation_share=0.2)
    train, validation = ({row for row, *_ in pieces_of(packs)} for packs in (packed.dataset, packed.validation))
    assert train.isdisjoint(validation) and train | validation == set(range(20))


@every_way
def test_packs_grow_to_suit_the_chats(pack, saved, tmp_path):  # noqa: F811
    file = write_rows(tmp_path / "a.jsonl", [chat("q", "a" * length) for length in (2000, 5000, 10_000)])
    assert [len(ids) // 1000 for _, ids, _ in all_pieces(pack(file, tokenizer=saved))] == [2, 5, 10]


def test_packs_grow_only_for_chats_and_only_to_the_context():
    tokenizer = instruct()
    tokenizer.model_max_length = 6000

    def length_for(row, **options):
        return hd.pack([row], tokenizer, **options).report["options"]["max_length"]

    assert length_for(chat("q", "a")) == length_for({"text": "a" * 9000}) == 4096
    assert length_for(chat("q", "a" * 5000)) == 5120
    assert length_for(chat("q", "a" * 5500, "q", "a" * 5500)) == 6000
    assert length_for(chat("q", "a" * 5000), max_length=256) == 256
    assert "of 5,120 tokens, to suit the chats" in str(hd.pack([chat("q", "a" * 5000)], tokenizer))


def test_one_far_longer_chat_gets_a_pack_of_its_own_and_lengthens_no_other(saved):  # noqa: F811
    rows = [*(chat(f"q{row}", "a" * 300) for row in range(40)), {"text": "b" * 9000}, chat("q", "c" * 20_000)]
    packs = hd.pack(rows, saved).dataset.to_list()
    *others, longest = sorted(packs, key=lambda one: len(one["input_ids"]))
    assert longest["source_rows"] == [41] and len(longest["input_ids"]) > 20_000
    assert max(len(one["input_ids"]) for one in others) == 4096
    assert sorted(row for one in others for row in one["source_rows"]) == [*range(40), 40, 40, 40]


def test_the_report_tells_of_a_longer_pack_which_a_mix_does_not_cut(tmp_path):
    rows = [*(chat(f"q{row}", "a" * 300) for row in range(40)), chat("q", "c" * 20_000)]
    packed = hd.pack([{"text": "b" * 30_000}], instruct(), replay=rows, replay_share=0.5)
    longest = max(map(len, packed.dataset["input_ids"]))
    report = packed.report
    assert longest > 20_000 and report["longer_packs"] == {"packs": 1, "longest": longest}
    assert (report["usual_length"], report["options"]["max_length"]) == (4096, longest)
    assert 0.9 < report["fill"] <= 1 and report["fewest_possible_packs"] <= report["packs"]
    assert "Packs hold 4,096 tokens, except for 1 with a single chat" in str(packed)
    packed.save(tmp_path / "packs")


def test_a_chat_that_is_still_too_long_keeps_its_start_and_the_summary_says_what_was_lost(tmp_path):
    result = {"role": "tool", "content": "x" * 200}
    calls = [calling(1), result, calling(2), result, calling(3), result, calling(4, name="refund")]
    row = {"messages": [{"role": "user", "content": "Go."}, *calls], "tools": TOOLS}
    packed = hd.pack([row], instruct(), 700, chat_template="tools")
    [(_, _, learned)] = decoded(packed.dataset, instruct())
    assert words("call", learned) == ["call1.", "call2."] and learned.endswith("</tool_call><|im_end|>")
    assert "2 answers left out, from chats that are too long\n  1 of 1 call of refund\n  1 of 3 calls of find" in str(
        packed
    )

    folder = packed.save(tmp_path / "packs")
    assert "refund" not in (folder / "report.json").read_text() + (folder / "README.md").read_text()


def test_truncating_never_learns_an_answer_that_was_only_context():
    rows = [chat("q", "a"), chat("q", "earlier", "q" * 200, "last")]
    assert hd.pack(rows, instruct(), 100, learn="last").report["rows_left_out"] == {"too long": 1}


def test_windows_and_losses_survive_checkpoints_and_a_mix(tmp_path):
    generator = random.Random(1)
    rows = [agent_chat(generator, 12) for _ in range(6)]
    file = write_rows(tmp_path / "a.jsonl", [*rows, chat("q", "x" * 2000)])
    options = {"chat_template": "tools", "overflow": "split", "replay": file, "replay_share": 0.3}
    in_memory = hd.pack(file, instruct(), 900, **options)
    stored = hd.pack(file, instruct(), 900, engine=hd.Engine(work_dir=tmp_path / "work"), **options)
    assert stored.dataset[:] == in_memory.dataset[:] and stored.report == in_memory.report
    assert all(text.startswith("<|im_start|>system\nRules.") for _, text, _ in decoded(stored.dataset, instruct()))


def test_show_prints_each_window_under_its_file_and_row(saved, tmp_path, monkeypatch, capsys):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "a.jsonl", [chat("q", "a")])
    write_rows(tmp_path / "b.jsonl", [chat("q", "a"), chat(*["x" * 10] * 4)])
    command(f"pack a.jsonl b.jsonl --tokenizer {saved} --max-length 64 --overflow split --show 3")
    places = re.findall(r"--- (.*?):", capsys.readouterr().out)
    assert places == ["a.jsonl, row 1", "b.jsonl, row 1", "b.jsonl, row 2", "b.jsonl, row 2"]
