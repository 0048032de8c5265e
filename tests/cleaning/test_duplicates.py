import json
import pickle
import random

import numpy as np
import pyarrow.parquet as pq
import pytest
from datasets import Dataset, load_dataset

import hf_dataprep as hd
from hf_dataprep.cleaning import duplicates, minhash
from hf_dataprep.cleaning.minhash import Banding
from hf_dataprep.core.workers import Runner
from hf_dataprep.pipeline import grouping
from tests.reference.duplicates import jaccard, ngrams, similar_rows
from tests.support.files import FIXTURES, folder_bytes, write_rows
from tests.support.processes import command


def as_rows(texts):
    return [{"text": text} for text in texts]


def words(rng, count):
    return [f"w{rng.randrange(5000)}" for _ in range(count)]


def edited(rng, original, num_edits):
    copy = list(original)
    for _ in range(num_edits):
        start = rng.randrange(len(copy))
        copy[start : start + rng.randrange(3)] = words(rng, rng.randrange(1, 3))
    return copy


def families(seed, count=40):
    """Texts with copies and edits of edits, some of which repeat themselves."""
    rng = random.Random(seed)
    texts = []
    for _ in range(count):
        family = [words(rng, rng.choice([2, 9, 60, 120])) * rng.choice([1, 1, 2])]
        for _ in range(rng.randrange(7)):
            family.append(edited(rng, rng.choice(family), rng.randrange(3)))
        texts += map(" ".join, family)
    rng.shuffle(texts)
    return texts


def removed_rows(texts, **options):
    return hd.dedup(as_rows(texts), **options).removed["row"][:]


def assert_agrees(result, expected, threshold):
    """Every removal is right, with its exact figure. Only a pair close to the threshold may be missed."""
    found = {removal["row"]: removal for removal in result.removed}
    for row, removal in found.items():
        assert removal["figure"] == expected[row][removal["match"]]
    assert all(max(expected[row].values()) < threshold + 0.03 for row in expected.keys() - found.keys())
    assert len(found) >= 0.98 * len(expected) > 10


@pytest.fixture
def small_parts(small_shards, monkeypatch):
    monkeypatch.setattr(grouping, "PARTITION_BYTES", 10_000)
    monkeypatch.setattr(duplicates, "_ROWS_AT_ONCE", 50)
    monkeypatch.setattr(duplicates, "_ROWS_PER_KEY", 4)
    monkeypatch.setattr(duplicates, "_SHINGLES_AT_ONCE", 1000)
    monkeypatch.setattr(minhash, "_LARGEST_GAP", 3)


@pytest.mark.parametrize("threshold", [0.1, 0.5, 0.8, 0.9, 1])
def test_it_agrees_with_comparing_every_pair(threshold):
    texts = families(seed=1)
    result = hd.dedup(as_rows(texts), threshold)
    assert_agrees(result, similar_rows(texts, threshold), threshold)
    assert result.dataset["text"][:] == [texts[index] for index in result.indices]
    assert sorted([*result.indices, *result.removed["row"]]) == list(range(len(texts)))
    assert sum(part["rows"] for part in result.report["similarities"]) == result.report["rows_left_out"].get(
        "near duplicate", 0
    )


def test_against_removes_only_what_the_other_set_has(tmp_path):
    texts = families(seed=2)
    data = texts[:100]
    other = texts[100:]
    engine = hd.Engine(work_dir=tmp_path / "work")
    result = hd.dedup(write_rows(tmp_path / "a.jsonl", as_rows(data)), against=as_rows(other), engine=engine)
    assert_agrees(result, similar_rows(data, 0.8, other), 0.8)
    assert set(result.removed["match_in"]) == {"against"}
    assert len(set(result.dataset["text"])) < len(result.dataset)
    assert [one.get("role") for one in result.report["inputs"]] == [None, "against"]
    assert f"Compared with {len(other)} other rows" in str(result)


def test_the_other_set_may_have_the_usual_column_and_is_never_replaced(tmp_path):
    (tmp_path / "held").mkdir()
    write_rows(tmp_path / "held" / "b.jsonl", as_rows(["x", "two"]))
    result = hd.dedup([{"body": "one"}, {"body": "two"}], against=tmp_path / "held" / "*.jsonl", text_columns="body")
    assert [(removal["row"], removal["match"]) for removal in result.removed] == [(1, 1)]
    with pytest.raises(hd.DataprepError, match="would replace the input"):
        result.save(tmp_path / "held", overwrite=True)


def test_the_rows_do_not_depend_on_workers_cuts_or_checkpoints(tmp_path, request):
    rows = as_rows(families(seed=3))
    rows[5::40] = [[]] * len(rows[5::40])
    whole = hd.dedup(write_rows(tmp_path / "all.jsonl", rows), on_error="skip", workers=1)
    assert all(rows[removal["row"]] and rows[removal["match"]] for removal in whole.removed)

    request.getfixturevalue("small_parts")
    files = [write_rows(tmp_path / "a.jsonl", rows[:70]), write_rows(tmp_path / "b.jsonl", rows[70:])]
    resumable = hd.Engine(work_dir=tmp_path / "work")
    for engine in ["local", resumable, resumable]:
        cut = hd.dedup(files, on_error="skip", workers=2, engine=engine)
        assert cut.removed.to_list() == whole.removed.to_list() != []
        assert cut.dataset.to_list() == whole.dataset.to_list()


def test_every_task_survives_the_trip_to_another_machine(tmp_path, monkeypatch):
    """Ray pickles them."""
    rows = as_rows(families(seed=3))
    expected = hd.dedup(rows).removed.to_list()

    def map_copies(self, function, items):
        if self.engine.work_dir:  # any other runner keeps its work in this process
            function, items = pickle.loads(pickle.dumps((function, items)))
        yield from map(function, items)

    monkeypatch.setattr(Runner, "map", map_copies)
    result = hd.dedup(write_rows(tmp_path / "a.jsonl", rows), engine=hd.Engine(work_dir=tmp_path / "work"))
    assert result.removed.to_list() == expected
    assert load_dataset(str(result.save(tmp_path / "out")))["train"].to_list() == result.dataset.to_list()


def test_planted_edits_are_told_apart_at_the_threshold():
    rng = random.Random(4)
    originals = [words(rng, 200) for _ in range(600)]
    copies = [edited(rng, original, rng.randint(2, 6)) for original in originals]
    texts = [" ".join(text) for text in originals + copies]
    similarities = np.array(
        [jaccard(ngrams(a, 5), ngrams(b, 5)) for a, b in zip(texts[:600], texts[600:], strict=True)]
    )
    is_removed = np.isin(np.arange(600, 1200), removed_rows(texts))
    assert (similarities >= 0.83).sum() > 150 < (similarities < 0.8).sum()
    assert is_removed[similarities >= 0.83].mean() >= 0.99
    assert not is_removed[similarities < 0.8].any()


def test_duplicates_are_found_among_many_rows_of_one_template():
    rng = random.Random(5)
    template = words(rng, 150)
    pages = [template + words(rng, 50) for _ in range(1000)]
    copies = [edited(rng, page, 2) for page in pages[500:700]]
    removed = removed_rows(map(" ".join, pages + copies))
    assert min(removed) >= 1000 and len(removed) >= 198


@pytest.mark.parametrize("own_words", [0, 1, 12])
def test_the_pairs_of_one_huge_group_grow_linearly(own_words, monkeypatch):
    """Copies, near-copies, and rows that share most bands but are no duplicates."""
    num_pairs = []
    reduce = duplicates.CheckPairs.reduce

    def counting(self, groups, scratch) -> duplicates.Matches:
        num_pairs.append(len(groups.entries))
        return reduce(self, groups, scratch)

    monkeypatch.setattr(duplicates.CheckPairs, "reduce", counting)
    page = " ".join(words(random.Random(6), 60))
    result = hd.dedup(as_rows(page + f" n{number}" * own_words for number in range(5000)), 0.9)
    assert len(result.indices) == (5000 if own_words == 12 else 1)
    assert sum(num_pairs) <= 5000 * 5 * Banding.for_threshold(0.9).num_bands


@pytest.mark.parametrize(
    ("first", "second", "is_duplicate"),
    [
        ("Hello, world!", "hello world", True),
        ("A well-known café", "a well known cafe", True),
        ("علي كتاب را خواند", "علی کتاب را خواند.", True),
        (
            "今天天气很好，我们去公园散步，然后一起回家做晚饭吧",
            "今天天气很好。我们去公园散步，然后一起回家做晚饭",
            True,
        ),
        ("今天天气很好", "今天天气不好", False),
        ("What is 12 + 7?", "What is 12 + 8?", False),
        ("What is 12 * 7?", "What is 12 / 7?", False),
        ("It is -5", "It is 5", False),
        ("Learn C++", "Learn C#", False),
        ("My day 😀", "My day 😢", False),
        ("dog bites man", "man bites dog", False),
        ("???", "...", False),
        ("???", "???", True),
        ("", "", False),
    ],
)
def test_short_rows_in_any_script(first, second, is_duplicate):
    assert removed_rows([first, second]) == ([1] if is_duplicate else [])


def test_chats_are_compared_by_their_text_and_kept_whole():
    messages = [{"role": "user", "content": "Name a fruit."}, {"role": "assistant", "content": "A pear."}]
    turns = [{"from": "human", "value": "name a fruit"}, {"from": "gpt", "value": "a pear"}]
    chats = Dataset.from_list([{"messages": messages}, {"messages": messages[:1]}, {"messages": messages}])
    assert hd.dedup(chats).dataset.to_list() == chats.to_list()[:2]
    assert hd.dedup(chats, against=[{"conversations": turns}]).indices.tolist() == [1]


def test_bad_arguments_are_refused():
    for threshold in (0, 80, float("nan")):
        with pytest.raises(hd.DataprepError, match="threshold"):
            hd.dedup(as_rows("ab"), threshold)
    with pytest.raises(hd.DataprepError, match="`against` holds no text"):
        hd.dedup(as_rows("ab"), against=as_rows([""]))


SMALL = ["Red fox", "Blue jay", "Red fox", "red fox!!"]
SMALL_REMOVED = [
    {"row": 2, "reason": "exact duplicate", "figure": 1.0, "match": 0, "match_in": "data"},
    {"row": 3, "reason": "near duplicate", "figure": 1.0, "match": 0, "match_in": "data"},
]


def test_the_command_shows_rows_and_bytes_by_reason(tmp_path, capsys):
    out = tmp_path / "out"
    command(["dedup", write_rows(tmp_path / "a.jsonl", as_rows(SMALL)), "--out", out])
    assert "1 left out: near duplicate (9 bytes)" in capsys.readouterr().out
    report = json.loads((out / "report.json").read_text())
    assert (report["bytes_in"], report["bytes_out"]) == (31, 15)
    assert report["bytes_left_out"] == {"exact duplicate": 7, "near duplicate": 9}
    assert "| exact duplicate | 1 | 25.00% | 7 | 22.58% |" in (out / "README.md").read_text()
    assert folder_bytes(out)["reasons.png"].startswith(b"\x89PNG")
    assert pq.read_table(out / "removed").to_pylist() == SMALL_REMOVED


def test_a_stored_folder_opens(tmp_path):
    folder = FIXTURES / "dedup-v1"
    assert load_dataset(str(folder), cache_dir=str(tmp_path))["train"]["text"][:] == SMALL[:2]
    assert hd.dedup(folder).dataset["text"][:] == SMALL[:2]
    assert pq.read_table(folder / "removed").to_pylist() == SMALL_REMOVED


def test_keys_that_differ_only_in_the_bits_that_sorting_drops_stay_apart():
    inverse = pow(int(grouping._SCRAMBLE), -1, 2**64)
    keys = np.array([number % 3 * inverse % 2**64 for number in range(9)], np.uint64)
    assert grouping.order_by_key(keys).tolist() == [0, 3, 6, 1, 4, 7, 2, 5, 8]


def test_every_split_of_the_other_set_counts(tmp_path):
    rows = [{"text": f"{word} is the only word that differs"} for word in ("red", "green", "blue")]
    write_rows(tmp_path / "train.jsonl", rows[:1])
    write_rows(tmp_path / "test.jsonl", rows[1:2])
    assert hd.dedup(rows, against=tmp_path).indices.tolist() == [2]
