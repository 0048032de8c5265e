import json
import pickle
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import load_dataset

import hf_dataprep as hd
from hf_dataprep.cleaning import duplicates, minhash
from hf_dataprep.cleaning.minhash import Banding, store_shingles
from hf_dataprep.core.workers import Runner
from hf_dataprep.pipeline import grouping
from hf_dataprep.pipeline.checkpoints import Workspace
from hf_dataprep.pipeline.options import CorpusOptions
from tests.reference.duplicates import jaccard, kept_rows, ngrams
from tests.support.duplicates import as_rows, edited, removed_rows, words
from tests.support.files import FIXTURES, folder_bytes, write_rows
from tests.support.processes import command


def families(seed, count=40):
    """Texts with copies and edits of edits, some of which repeat themselves."""
    rng = random.Random(seed)
    texts = []
    for _ in range(count):
        family = [words(rng, rng.choice([2, 20, 60, 120])) * rng.choice([1, 1, 2])]
        for _ in range(rng.randrange(7)):
            family.append(edited(rng, rng.choice(family), rng.randrange(3)))
        texts += map(" ".join, family)
    rng.shuffle(texts)
    return texts


def assert_each_resembles_a_kept_row(result, texts, threshold):
    kept = set(result.indices.tolist())
    for removal in result.removed:
        assert removal["match"] in kept
        similarity = jaccard(ngrams(texts[removal["row"]], 5), ngrams(texts[removal["match"]], 5))
        assert threshold <= removal["figure"] <= similarity


def num_missed(result, threshold):
    kept = result.dataset["text"][:]
    return len(kept) - len(kept_rows(kept, threshold))


@pytest.fixture
def no_templates(monkeypatch):
    """Edits of edits can look like one, which the plain comparison knows nothing of."""
    monkeypatch.setattr(duplicates, "find_forks", lambda *_: np.zeros(0, np.uint64))


@pytest.fixture
def small_parts(small_shards, monkeypatch):
    monkeypatch.setattr(grouping, "PARTITION_BYTES", 10_000)
    monkeypatch.setattr(duplicates, "_ROWS_AT_ONCE", 50)
    monkeypatch.setattr(duplicates, "_ROWS_PER_KEY", 4)
    monkeypatch.setattr(duplicates, "_TOKENS_AT_ONCE", 1000)
    monkeypatch.setattr(minhash, "_LARGEST_GAP", 3)


@pytest.mark.parametrize("threshold", [0.1, 0.5, 0.8, 0.9, 1])
@pytest.mark.usefixtures("no_templates")
def test_it_agrees_with_comparing_every_pair(threshold):
    texts = families(seed=1)
    result = hd.dedup(as_rows(texts), threshold)
    assert_each_resembles_a_kept_row(result, texts, threshold)
    assert num_missed(result, threshold) <= 0.02 * len(result.removed)
    assert result.dataset["text"][:] == [texts[index] for index in result.indices]
    assert sorted([*result.indices, *result.removed["row"]]) == list(range(len(texts)))
    assert sum(part["rows"] for part in result.report["similarities"]) == result.report["rows_left_out"].get(
        "near duplicate", 0
    )


@pytest.mark.parametrize("seed", range(8))
def test_every_removed_row_resembles_a_kept_one(seed):
    """Overlapping windows make long chains, and some have exact copies."""
    rng = random.Random(seed)
    book = words(rng, 600)
    texts = [" ".join(book[start : start + 100]) for start in rng.choices(range(500), k=150)] + families(seed + 100, 10)
    if seed % 2:
        rng.shuffle(texts)
    threshold = rng.choice([0.5, 0.7, 0.8, 0.9])
    result = hd.dedup(as_rows(texts), threshold)
    assert_each_resembles_a_kept_row(result, texts, threshold)
    assert num_missed(result, threshold) <= 0.05 * len(result.removed)
    assert len(set(result.dataset["text"])) == len(result.indices)


@pytest.mark.parametrize("job", [hd.dedup, hd.clean])
def test_overlapping_windows_still_cover_their_text(job):
    book = words(random.Random(0), 412)
    texts = [" ".join(book[start : start + 100]) for start in range(0, 320, 8)]
    result = job(as_rows(texts))
    assert_each_resembles_a_kept_row(result, texts, 0.8)
    assert result.indices.tolist() == kept_rows(texts, 0.8) == list(range(0, 40, 2))


def test_groups_are_connected_and_do_not_depend_on_the_order():
    rng = random.Random(7)
    book = words(rng, 300)
    page = words(rng, 120)
    instruction = words(rng, 100)
    windows = [book[start : start + 100] for start in range(0, 200, 4)]
    copies = [edited(rng, page, 1) for _ in range(100)]
    questions = [instruction + words(rng, 5) for _ in range(50)]
    texts = [" ".join(text) for text in windows + copies + questions]

    def groups(texts):
        workspace = Workspace(CorpusOptions().runner)
        labels = duplicates.duplicate_groups(workspace, [store_shingles(pa.array(texts), workspace.scratch)], 0.8)
        return {frozenset(np.array(texts)[labels == label]) for label in set(labels)}

    expected = {frozenset(texts[:50]), frozenset(texts[50:150]), *(frozenset([text]) for text in texts[150:])}
    assert groups(texts) == groups(rng.sample(texts, len(texts))) == expected


@pytest.mark.usefixtures("no_templates")
def test_against_removes_only_what_the_other_set_has(tmp_path):
    texts = families(seed=2)
    data = texts[:100]
    other = texts[100:]
    engine = hd.Engine(work_dir=tmp_path / "work")
    result = hd.dedup(write_rows(tmp_path / "a.jsonl", as_rows(data)), against=as_rows(other), engine=engine)
    repeats = {removal["row"]: removal for removal in result.removed if "duplicate" in removal["reason"]}
    assert repeats.keys() == set(range(len(data))) - set(kept_rows(data, 0.8, other))
    assert all(
        one["figure"] <= jaccard(ngrams(data[row], 5), ngrams(other[one["match"]], 5)) for row, one in repeats.items()
    )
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


def test_against_finds_the_passages_of_a_row():
    rng = random.Random(8)
    documents = as_rows(". ".join(" ".join(words(rng, 10)) for _ in range(30)) for _ in range(4))
    passages = hd.clean(documents, passage_length=300)
    assert set(passages.indices[hd.dedup(passages, against=documents[:3]).indices]) == {3}


def test_every_split_of_the_other_set_counts(tmp_path):
    rows = [{"text": f"{word} is the only word that differs"} for word in ("red", "green", "blue")]
    write_rows(tmp_path / "train.jsonl", rows[:1])
    write_rows(tmp_path / "test.jsonl", rows[1:2])
    assert hd.dedup(rows, against=tmp_path).indices.tolist() == [2]
