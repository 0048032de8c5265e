import random

import pytest
from datasets import Dataset, DatasetDict

import hf_dataprep as hd
from tests.reference.duplicates import overlaps
from tests.support.files import read_rows, shared, write_rows
from tests.support.processes import python


def sentence(seed, length=20):
    rng = random.Random(seed)
    return " ".join(f"w{rng.randrange(500)}" for _ in range(length))


def overlapping(benchmark, texts):
    """For each text that overlaps an item, the share that it holds and the item's row."""
    removed = hd.clean([{"text": text} for text in texts], exclude=benchmark).removed
    return {row["row"]: (row["figure"], row["match"]) for row in removed if row["reason"] == "benchmark overlap"}


def matches(benchmark, texts):
    return {row: match for row, (_, match) in overlapping(benchmark, texts).items()}


def test_the_index_agrees_with_its_twin():
    rng = random.Random(0)
    items = [sentence(seed % 25, rng.randint(3, 40)) for seed in range(40)]  # some begin alike
    texts = []
    for _ in range(300):
        parts = [rng.choice(items).split()[rng.choice([0, 0, 3, 12]) :] for _ in range(rng.randrange(3))]
        texts.append(" ".join(word for part in parts * rng.randint(1, 2) for word in part))
    expected = overlaps(texts, items)
    assert overlapping([{"q": item} for item in items], texts) == expected
    assert 50 < len(expected) < 250


def test_each_column_and_each_choice_is_an_item():
    rows = [{"id": 1, "question": sentence(1), "answer": sentence(2, 90)}, {"choices": {"text": ["no", sentence(3)]}}]
    texts = [f"Quiz: {sentence(1).upper()}?", sentence(2, 90), sentence(3), sentence(4), "no"]
    assert matches(rows, texts) == {0: 0, 1: 0, 2: 1}


def test_every_split_is_read_unless_one_is_named(tmp_path):
    splits = {name: [{"q": sentence(name)}] for name in ("test", "train")}
    for name, rows in splits.items():
        write_rows(tmp_path / f"{name}.jsonl", rows)
    texts = [sentence("test"), sentence("train")]
    assert matches(tmp_path, texts) == matches([str(tmp_path)], texts) == {0: 0, 1: 1}
    assert matches(DatasetDict({name: Dataset.from_list(rows) for name, rows in splits.items()}), texts) == {0: 0, 1: 1}
    assert matches(hd.Source(tmp_path, split="train"), texts) == {1: 0}


def test_every_split_of_a_hub_dataset_is_read_unless_one_is_named(hub, tmp_path):
    files = {f"{name}.csv": f"question,label\n{sentence(name)},1\n".encode() for name in ("train", "test")}
    hub.add("dataset", "me/benchmark", files)
    code = """
import hf_dataprep as hd
names = ["me/benchmark", "me/benchmark::test"]
print(json.dumps([hd.clean([{"text": "a"}], exclude=name).report["exclude"]["items"] for name in names]))
"""
    assert python(code, tmp_path, environment=hub.environment(tmp_path)) == [2, 1]


def test_a_template_that_all_items_share_is_no_overlap():
    prompt = sentence("prompt", 60)
    rows = [{"system": prompt, "input": f"{prompt} {sentence(seed)}"} for seed in range(150)]
    assert matches(rows, [prompt, sentence(7), f"{prompt} {sentence('other')}"]) == {1: 7}
    assert hd.clean([{"text": "a"}], exclude=rows).report["exclude"]["template_texts"] == 150


def test_short_items_match_only_whole_rows_and_the_user_hears_of_it(caplog):
    assert matches([{"q": "Who wrote Hamlet?"}], ["who wrote hamlet", "I forget who wrote Hamlet"]) == {0: 0}
    assert "cannot be found inside longer rows" in caplog.text


@pytest.mark.parametrize(("rows", "cause"), [([{"label": "yes"}], "no text"), ([{"q": sentence(0)}] * 101, "template")])
def test_a_benchmark_that_could_match_nothing_is_refused(rows, cause):
    with pytest.raises(hd.DataprepError, match=cause):
        matches(rows, ["a"])


def test_the_gsm8k_questions_in_the_mixed_corpus():
    benchmark = shared("data/benchmarks/gsm8k_test.jsonl.zst")
    rows = read_rows(shared("data/mixed/corpus.jsonl.zst"))
    questions = [" ".join(row["question"].split()) for row in read_rows(benchmark)]
    maths = {number: " ".join(row["text"].split()) for number, row in enumerate(rows) if row["domain"] == "maths"}
    holders = {number for number, text in maths.items() if any(question in text for question in questions)}
    found = matches(benchmark, [row["text"] for row in rows]).keys()
    assert len(holders) == 368 and holders <= found and len(found - holders) <= 2
