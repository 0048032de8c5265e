"""`split`, and the rule that it shares with `pack`'s validation split."""

import random
import re

import numpy as np
import pytest
from datasets import load_dataset
from hypothesis import given
from hypothesis import strategies as st

import hf_dataprep as hd
from hf_dataprep.cleaning.sides import nearest_total
from tests.support.chats import byte_tokenizer, chat
from tests.support.crawls import prose
from tests.support.files import folder_bytes, write_rows
from tests.support.folders import write_files
from tests.support.processes import command

TEXTS = prose(200, sentences=8)
ROWS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]
SYSTEM = " ".join(prose(8, seed=5))


def by_split(data, share=0.2, by=None, seed=0):
    return set(hd.split(data, share, by, seed).test_indices.tolist())


def by_pack(data, share=0.2, by=None, seed=0):
    packed = hd.pack(data, byte_tokenizer(), 8192, validation_share=share, split_by=by, seed=seed, trust_ids="whole")
    return {row for rows in packed.validation["source_rows"] for row in rows}


@pytest.fixture(params=[by_split, by_pack])
def held_out(request):
    return request.param


def assert_apart(held, groups, share=0.2):
    """`groups` has each row's."""
    sides = [{group for row, group in enumerate(groups) if (row in held) == side} for side in (True, False)]
    assert sides[0].isdisjoint(sides[1])
    assert len(held) / len(groups) == pytest.approx(share, abs=0.05)


@pytest.fixture(scope="module")
def passages(tmp_path_factory):
    pages = {f"page{number}.md": "\n\n".join(prose(5, seed=number, sentences=4)) for number in range(30)}
    write_files(folder := tmp_path_factory.mktemp("pages"), pages)
    return hd.clean(folder, passage_length=250)


def test_passages_stay_with_their_document_through_other_jobs(held_out, passages, tmp_path):
    assert len(passages.indices) > 120
    again = hd.dedup(passages.save(tmp_path / "passages"))
    tokenized = hd.tokenize(passages, byte_tokenizer())
    for data in (passages, again.save(tmp_path / "again"), tokenized, tokenized.save(tmp_path / "tokenized")):
        assert_apart(held_out(data), passages.indices.tolist())


def test_passages_that_have_lost_their_documents_are_refused(held_out, passages):
    with pytest.raises(hd.DataprepError, match="not which document each is from"):
        held_out(passages.dataset)
    assert_apart(held_out(passages.dataset, by="source"), passages.indices.tolist())


def test_near_duplicates_stay_together(held_out):
    rows = [{"text": edit(text)} for edit in (str, str.upper, "{} Share this".format) for text in TEXTS[:60]]
    assert_apart(held_out(iter(rows)), 3 * list(range(60)))


def test_a_row_stays_with_the_one_that_holds_it(held_out):
    pieces = [{"text": " ".join(text.split()[10:50])} for text in TEXTS[:100]]
    assert_apart(held_out([{"text": text} for text in TEXTS[:100]] + pieces), [*range(100)] * 2)


def test_chats_with_one_request_stay_together_unless_it_is_an_instruction(held_out):
    chats = [chat(f"Plan trip number {number % 50}.", text) for number, text in enumerate(TEXTS)]
    assert_apart(held_out(chats), [number % 50 for number in range(200)])
    assert_apart(held_out([chat("Write a story for me.", text) for text in TEXTS]), range(200))


def words_of(number, count):
    return " ".join(re.findall("[a-z]+", TEXTS[number])[:count])


def test_chats_that_differ_in_their_greetings_stay_together(held_out):
    chats = [
        chat(form.format(words_of(number, 8)), f"Try {answer} {number}.")
        for form, answer in [("{}?", "plan"), ("Hi, {}?? Thanks", "room")]
        for number in range(60)
    ]
    assert_apart(held_out(chats), 2 * list(range(60)))


def test_short_chats_with_one_answer_stay_together(held_out):
    chats = [chat(f"Error {number} again?", words_of(number % 60, 14)) for number in range(120)]
    assert_apart(held_out(chats), 2 * list(range(60)))


def test_stock_answers_and_chains_of_likeness_make_no_large_group():
    stock = [chat(words_of(number, 8), words_of(199, 14)) for number in range(100)]
    assert sum(side["groups"] for side in hd.split(stock).report["splits"].values()) == 100
    # Each shares its request with one neighbour, and its answer with the other.
    chain = [chat(words_of(number // 2, 8), words_of(100 + (number + 1) // 2, 12)) for number in range(100)]
    assert_apart(by_split(chain), [number // 2 for number in range(100)])


def test_chapters_beside_their_book_are_pointed_out(tmp_path):
    others = {f"note{number}.txt": text for number, text in enumerate(TEXTS[20:60])}
    chapters = {f"chapters/{number}.txt": text for number, text in enumerate(TEXTS[:20])}
    write_files(tmp_path, others | chapters | {"book.txt": "\n\n".join(TEXTS[:20])})
    said = str(hd.split(hd.clean(tmp_path)))
    assert re.search(r"Warning: 2\d% of the text .* book.txt holds most of chapters/\d+.txt.*`clean --skip`", said)
    assert "Warning" not in str(hd.split(hd.clean(hd.Source(tmp_path, skip="chapters/"))))


def test_rows_of_ids_alone_are_compared_too(held_out):
    rows = [{"input_ids": [*text.encode(), *end]} for end in ([], [33, 33]) for text in TEXTS[:60]]
    assert_apart(held_out(rows), 2 * list(range(60)))


def test_ties_are_transitive(held_out):
    """A document ties two rows, the second's task a third, and its text a fourth."""
    rows = []
    for number in range(40):
        first, second, third = TEXTS[3 * number :][:3]
        rows += [
            {"text": first, "document": f"a{number}", "task": None},
            {"text": second, "document": f"a{number}", "task": number},
            {"text": third, "document": f"b{number}", "task": number},
            {"text": f"{third} Amen", "document": f"c{number}", "task": None},
        ]
    assert_apart(held_out(rows, by="task"), [row // 4 for row in range(160)])


def test_tries_of_a_task_stay_together_and_a_system_prompt_ties_nothing(held_out):
    rows = [chat(text[:90], text[90:], system=SYSTEM, meta={"task": number % 25}) for number, text in enumerate(TEXTS)]
    tasks = [number % 25 for number in range(200)]
    assert_apart(held_out(rows, by="meta.task"), tasks)
    assert len({tasks[row] for row in held_out(rows)}) > 15


def test_the_good_and_the_bad_twin_of_a_chat_stay_together():
    rows = [chat(text[:90], text[90:], label=label) for label in (True, False) for text in TEXTS[:50]]
    assert_apart(by_split(rows), 2 * list(range(50)))


def test_a_source_that_only_the_origins_have(held_out, tmp_path):
    files = [write_rows(tmp_path / f"{number}.jsonl", ROWS[20 * number :][:20]) for number in range(10)]
    merged = hd.dedup(files).save(tmp_path / "merged")
    assert_apart(held_out(merged, by="source"), [row // 20 for row in range(200)])


def test_a_value_is_the_same_in_any_format(tmp_path):
    (tmp_path / "a.csv").write_text("text,task\n" + "".join(f'"{TEXTS[task]}",{task}\n' for task in range(50)))
    write_rows(tmp_path / "b.jsonl", [{"text": TEXTS[50 + task], "task": float(task)} for task in range(50)])
    assert_apart(by_split([tmp_path / "a.csv", tmp_path / "b.jsonl"], by="task"), 2 * list(range(50)))


def test_a_side_follows_the_seed_and_not_the_order(held_out, tmp_path):
    rows = [row | {"task": row["id"] // 3} for row in [*ROWS, *ROWS[:30]]]
    expected = {rows[row]["id"] for row in held_out(rows, by="task")}
    assert expected != {rows[row]["id"] for row in held_out(rows, by="task", seed=1)}
    random.Random(0).shuffle(rows)
    files = [write_rows(tmp_path / "z.jsonl", rows[:70]), write_rows(tmp_path / "a.jsonl", rows[70:])]
    assert {rows[row]["id"] for row in held_out(files, by="task")} == expected


def test_most_rows_keep_their_side_when_more_arrive():
    before = by_split(ROWS[:180])
    assert len(before & by_split(ROWS)) > 0.8 * len(before)


@pytest.mark.parametrize(
    ("rows", "by", "message"),
    [
        (ROWS[:1] * 9, None, "two different rows.*9 as duplicates"),
        (ROWS[:2], None, "split of 20%.*2 rows in 2 groups"),
        (ROWS, "source", "two different rows.*200 by the column"),
        ([row | {"site": max(row["id"], 195)} for row in ROWS], "site", "5 groups.*longest 98.*196 by the column"),
        ([row | {"site": None} for row in ROWS], "site", "No row has a value in 'site'"),
        (ROWS, "tsak", "No input has the column 'tsak'"),
    ],
)
def test_a_split_that_cannot_be_had_is_refused(held_out, rows, by, message):
    with pytest.raises(hd.DataprepError, match=message):
        held_out(rows, by=by)


def test_no_rows_are_refused_and_so_is_split_by_alone(tmp_path):
    with pytest.raises(hd.DataprepError, match="has 0 in all"):
        hd.split(write_rows(tmp_path / "empty.jsonl", []))
    with pytest.raises(hd.DataprepError, match="goes with `validation_share`"):
        hd.pack(ROWS, byte_tokenizer(), split_by="id")


def test_a_group_may_span_the_entries_of_a_mix_and_their_columns(tmp_path):
    write_rows(tmp_path / "a.jsonl", ROWS[:100])
    write_rows(tmp_path / "b.jsonl", [{"body": f"{text} Amen"} for text in TEXTS[:100]])
    entries = "a: {data_paths: [a.jsonl], share: 0.5}, b: {data_paths: [b.jsonl], share: 0.5, text_column: body}"
    (tmp_path / "mix.yaml").write_text(f"tokens: 100k\ndataset: {{{entries}}}")
    for options in [{"mix": tmp_path / "mix.yaml"}, {"replay": [{"text": f"{text} Amen"} for text in TEXTS[:100]]}]:
        packed = hd.pack(None if "mix" in options else ROWS[:100], byte_tokenizer(), validation_share=0.1, **options)
        train, validation = (
            {row % 100 for rows in packs["source_rows"] for row in rows}
            for packs in (packed.dataset, packed.validation)
        )
        assert validation and train.isdisjoint(validation)


@given(st.lists(st.integers(1, 12), max_size=8), st.integers(0, 40))
def test_the_drawn_total_cannot_be_bettered_by_one_more(sizes, target):
    taken = nearest_total(np.array(sizes, np.int64), target).tolist()
    total = sum(sizes[place] for place in taken)
    assert len(set(taken)) == len(taken)
    if len(taken) > 1:
        assert all(
            abs(total - target) <= abs(total + sizes[place] - target) for place in set(range(len(sizes))) - set(taken)
        )


def test_the_folder_has_both_splits_whatever_the_workers(tmp_path, small_blocks):
    file = write_rows(tmp_path / "rows.jsonl", [*ROWS[:199], ROWS[199] | {"note": "only here"}, "bad"])
    for workers in (1, 2):
        parts = hd.split(file, on_error="skip", workers=workers)
        folder = parts.save(tmp_path / str(workers))
    assert folder_bytes(tmp_path / "1") == folder_bytes(tmp_path / "2")
    loaded = load_dataset(str(folder))
    assert (loaded["train"].to_list(), loaded["test"].to_list()) == (parts.dataset.to_list(), parts.test.to_list())
    assert (loaded["train"]["id"][:], loaded["test"]["id"][:]) == (parts.indices.tolist(), parts.test_indices.tolist())
    assert sorted([*parts.indices, *parts.test_indices]) == list(range(200))
    assert "test: 20 rows (10.0%)" in str(parts) and "201 rows in, 200 out" in str(parts)


def test_later_jobs_get_the_training_side_unless_they_name_the_other(passages, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    parts = hd.split(passages, 0.2)
    parts.save("parts")
    for source in (parts, "parts", "parts:train"):
        assert hd.dedup(source).dataset["text"][:] == parts.dataset["text"][:]
    assert not caplog.text
    test = hd.dedup("parts:test")
    assert test.dataset["text"][:] == parts.test["text"][:]
    assert len(set(test.origins["document"])) == parts.report["splits"]["test"]["groups"]
    assert test.report["history"][-1]["command"] == "split"
    for other_set in (parts, "parts"):
        assert hd.dedup(passages, against=other_set).report["rows_out"] == 0
    with pytest.raises(hd.DataprepError, match="no files of the split 'tset'"):
        hd.dedup("parts:tset")


def test_a_recipe_names_either_split_and_is_not_run_twice(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "rows.jsonl", ROWS)
    (tmp_path / "recipe.yaml").write_text(
        "out: made\nsteps:\n"
        "  parts: {command: split, data: rows.jsonl, test-share: 0.25}\n"
        "  train: {command: dedup, data: '${parts}'}\n"
        "  test: {command: dedup, data: '${parts}:test'}\n"
    )
    command("run recipe.yaml")
    assert [hd.dedup(f"made/{name}").report["rows_in"] for name in ("train", "test")] == [150, 50]
    command("run recipe.yaml")
    assert capsys.readouterr().out.count("Unchanged") == 3
