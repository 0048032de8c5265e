import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hf_dataprep as hd
from hf_dataprep.io.arrow import text_array
from hf_dataprep.remote.dsir_settings import Settings
from hf_dataprep.selection.checks import sketch_rows
from hf_dataprep.selection.features import featurize
from tests.support.crawls import looped_sentence, prose
from tests.support.files import FOOD, corpus_rows, read_rows, shared, target_rows
from tests.support.tiers import only_in_full_suite

GOOD = prose(200)
FOREIGN = str.maketrans("abcdefghijklmnopqrstuvwxyz", "ابپتثجچحخدذرزژسشصضطظعغفقکگ")


def rows(texts):
    return [{"text": text} for text in texts]


TARGET = rows(prose(30, seed=1))
FOREIGN_TARGET = rows(row["text"].lower().translate(FOREIGN) for row in TARGET)


def pick_all(texts):
    return hd.select(rows(texts), TARGET, fraction=1.0)


def only_warning(picked):
    [warning] = picked.report["warnings"]
    assert f"Warning: {warning}" in str(picked)
    return warning


@pytest.mark.parametrize("count", [1, 2, 5, 200])
def test_good_picks_get_no_warning(count):
    picked = hd.select(rows(GOOD), TARGET, count)
    assert picked.report["warnings"] == []
    assert picked.report["checks"]["duplicate_share"] == picked.report["checks"]["repetitive_share"] == 0


def test_exact_and_near_copies_are_counted_once_each(small_blocks):
    copies = [GOOD[0]] * 10 + [f"{text.upper()} Share" for text in GOOD[1:11]]
    halves = [text[: len(text) // 2] + other[len(other) // 2 :] for text, other in zip(GOOD, GOOD[20:30], strict=False)]
    picked = pick_all(GOOD[:70] + halves + copies)
    assert picked.report["checks"]["duplicate_share"] == pytest.approx(0.2)
    assert only_warning(picked).startswith("20% of the picks are duplicates")


def test_exact_copies_are_counted_beyond_the_sample(monkeypatch):
    monkeypatch.setattr("hf_dataprep.selection.figures._SAMPLE_ROWS", 10)
    checks = pick_all(GOOD + GOOD).report["checks"]
    assert (checks["duplicate_share"], checks["rows_measured"]) == (0.5, 10)


def test_rows_too_short_for_a_3_gram_are_not_all_copies():
    checks = pick_all(["the", "of the", "a", "a"]).report["checks"]
    assert (checks["duplicate_share"], checks["repetitive_share"]) == (0.25, 0)


@given(st.lists(st.lists(st.sampled_from(["a", "b"]), max_size=40), max_size=5))
def test_sketches_agree_with_sets_of_3_grams(documents):
    sketches = sketch_rows(featurize(text_array([" ".join(words) for words in documents]), Settings()))
    for words, hashes, is_repetitive in zip(documents, sketches.lowest_hashes, sketches.is_repetitive, strict=True):
        ngrams = list(zip(words, words[1:], words[2:], strict=False))
        assert np.count_nonzero(hashes != 2**32 - 1) == len(set(ngrams))
        assert is_repetitive == (len(set(ngrams)) < 0.3 * len(ngrams))


def test_repetitive_picks_are_counted():
    generator = random.Random(0)
    spam = ["arthritis " * 200, *(looped_sentence(GOOD, generator) for _ in range(9))]
    picked = pick_all(GOOD[:90] + spam)
    assert picked.report["checks"]["repetitive_share"] == 0.1
    assert only_warning(picked).startswith("10% of the picks repeat")


def test_a_book_among_pages_is_named():
    [book] = prose(1, seed=2, sentences=700)
    picked = pick_all([*GOOD[:7], book, *GOOD[7:]])
    share = len(book) / (len(book) + sum(map(len, GOOD)))
    assert picked.report["checks"]["largest_row"] == {"row": 7, "bytes": len(book), "share": pytest.approx(share)}
    assert f"row 7 (counted from 0), is {share:.0%} of the picked bytes" in only_warning(picked)


def test_the_advice_ends_the_warnings():
    only_in_full_suite("it compiles the kernels of `clean`")
    raw = rows([*GOOD, *[GOOD[0]] * 20, *(f"{word} " * 200 for word in "abcdefgh"), *prose(1, 2, sentences=700)])
    assert len(hd.select(raw, TARGET, fraction=1.0).report["warnings"]) == 3
    cleaned = hd.clean(raw, like=rows(prose(200, seed=1)), passage_length=2000)
    assert hd.select(cleaned, TARGET, fraction=1.0).report["warnings"] == []


def test_a_target_that_nothing_resembles(tmp_path):
    picked = hd.select(rows(GOOD), FOREIGN_TARGET, 20)
    warning = only_warning(picked)
    assert warning.startswith("Nothing that was picked resembles the target")
    assert f"> **Warning:** {warning}\n" in (picked.save(tmp_path / "out") / "README.md").read_text(encoding="utf-8")


def test_separate_targets_are_judged_apart(tmp_path):
    targets = [TARGET, FOREIGN_TARGET]
    assert "resembles target 1" in only_warning(hd.select(rows(GOOD), targets, 40, proportions=[1, 1]))
    picked = hd.select(rows(GOOD), targets, 40, proportions=[1, 0])
    assert picked.report["warnings"] == []
    card = (picked.save(tmp_path / "out") / "README.md").read_text(encoding="utf-8")
    assert "picks to target 0" in card and "target 1" not in card


@pytest.mark.parametrize("size", [20, 500])
def test_real_text_is_warned_of_only_when_its_language_is_absent(size):
    only_in_full_suite("it selects eight times from real text")
    table = pa.Table.from_pylist(read_rows(shared("data/mixed/corpus.jsonl.zst"))[:2000])
    for domain, count in Counter(table["domain"].to_pylist()).items():
        target = read_rows(shared(f"data/mixed/targets/{domain}.jsonl.zst"))[:size]
        report = hd.select(table, target, count // 2).report
        assert report["warnings"] == []
        assert 0 <= report["kl_reduction"]["blended"]["random"] < 0.01 < report["kl_reduction"]["blended"]["selected"]
    persian = read_rows(shared("data/persian/test.jsonl.zst"))[:size]
    assert "Nothing that was picked" in only_warning(hd.select(table, persian, 100))


def test_the_reported_kl_reduction_is_that_of_the_best_blend():
    raw = corpus_rows()
    picked = hd.select(raw, target_rows(), 10)
    target, corpus = picked.model.prob_dist.numpy(), picked.model.raw_dist.numpy()
    picks = hd.DSIRModel().fit(picked.dataset).prob_dist.numpy()
    used = (target > 0) & (corpus > 0)
    best = max(
        (target[used] * np.log(part * picks[used] / corpus[used] + 1 - part)).sum() for part in np.arange(0, 1, 0.01)
    )
    blended = picked.report["kl_reduction"]["blended"]
    assert blended["selected"] == pytest.approx(best, rel=0.1)


def test_min_weight_picks_every_row_that_reaches_it():
    raw = [*corpus_rows(), {"text": ""}]
    top = hd.select(raw, target_rows(), 30, method="top")
    for seed in (0, 1):
        picked = hd.select(raw, target_rows(), min_weight=top.report["weights"]["cut_off"], seed=seed)
        assert picked.dataset.to_list() == top.dataset.to_list()
    assert len(hd.select(raw, target_rows(), min_weight=-1e9).indices) == 200
    apart = hd.select(raw, [target_rows(), target_rows(FOOD)], min_weight=-1e9, separate_targets=True)
    assert apart.dataset["dsir_target"][:] == [0, 1, 1, 1] * 50
    assert hd.select(raw, target_rows(), min_weight=0).report["options"]["count"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_weight": 1e9}, "the highest weight is"),
        ({"min_weight": float("nan")}, "finite"),
        ({"min_weight": 0, "count": 1}, "only one of"),
        ({"min_weight": 0, "proportions": [1]}, "not `proportions`"),
        ({"min_weight": 0, "config": "reference"}, "No row is eligible.*under 100 words: 200"),
    ],
)
def test_min_weight_refusals(options, message):
    with pytest.raises(hd.DataprepError, match=message):
        hd.select(corpus_rows(), target_rows(), **options)


def test_examples_lie_on_both_sides_of_the_cut_off_and_only_picks_are_published(tmp_path):
    raw = [{"text": f"<b>|mark{number}x\n{row['text']}"} for number, row in enumerate(corpus_rows())]
    picked = hd.select(raw, target_rows(), 20, method="top")
    ranked = np.argsort(-picked.model.score(raw)).tolist()
    near = picked.report["near_cut_off"]
    assert [example["row"] for example in near["picked"]] == ranked[19:16:-1]
    assert [example["row"] for example in near["not_picked"]] == ranked[20:23]
    last, missed = f"mark{ranked[19]}x", f"mark{ranked[20]}x"
    assert last in picked.examples(1) and missed in picked.examples(1)
    assert len(picked.examples(4).splitlines()) == 12
    card = (picked.save(tmp_path / "out") / "README.md").read_text(encoding="utf-8")
    assert last in card and "<b>" not in card
    assert missed not in card and missed not in str(near)
