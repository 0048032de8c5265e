"""Which rows are more like the target than the corpus, and which may never be picked."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hf_dataprep as hd
from hf_dataprep.selection.likeness import Yardstick
from tests.support.chats import chat
from tests.support.crawls import prose
from tests.support.files import FOOD, corpus_rows, read_rows, shared, target_rows, write_rows
from tests.support.processes import command
from tests.support.tiers import only_in_full_suite

GREEK = str.maketrans("abcdefghijklmnopqrstuvwxyz", "αβψδεφγηιξκλμνοπϙρστθωςχυζ")
LAW_ROWS = list(range(0, 200, 4))


def english(count, seed=0):
    return [{"text": text} for text in prose(count, seed, sentences=2)]


def greek(count, seed):
    return [{"text": row["text"].lower().translate(GREEK)} for row in english(count, seed)]


def test_sixty_greek_rows_among_ten_thousand(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = english(10_000)
    rows[500:500] = greek(60, seed=1)
    write_rows(tmp_path / "raw.jsonl", rows)
    write_rows(tmp_path / "target.jsonl", greek(20, seed=2))
    command("select raw.jsonl --target target.jsonl --out fitting")
    assert pq.read_table("fitting/data")["text"].to_pylist() == [row["text"] for row in rows[500:560]]

    command("select raw.jsonl --target target.jsonl --count 600 --out picked")
    printed = capsys.readouterr().out
    assert "than the corpus: 60 of the 600 picks, and 0 other rows" in printed and "KL" not in printed
    card = (tmp_path / "picked/README.md").read_text(encoding="utf-8")
    assert "**60** of the 600 picks" in card and "KL" not in card
    assert json.loads((tmp_path / "picked/report.json").read_text())["fit"]["picks"] == 60


def test_a_corpus_with_nothing_of_the_kind_is_refused_unless_an_amount_is_given():
    with pytest.raises(hd.DataprepError, match="No row is more like the target.*`count`"):
        hd.select(english(300), greek(20, seed=2))
    assert hd.select(english(300), greek(20, seed=2), 10).report["fit"]["picks"] == 0


@pytest.mark.parametrize("config", ["default", "reference"])
def test_the_same_rows_fit_whatever_the_weighting_and_with_a_saved_model(config, tmp_path):
    raw = corpus_rows(words=100)
    picked = hd.select(raw, target_rows(), config=config)
    assert picked.indices.tolist() == LAW_ROWS
    assert hd.select(raw, model=picked.save_model(tmp_path / "model")).indices.tolist() == LAW_ROWS
    few = hd.select(raw, target_rows(), 10, config=config).report["fit"]
    assert (few["picks"], few["eligible"]) == (10, 50)


@pytest.mark.parametrize(
    ("spread", "own_mean", "own_spread", "least_recall"),
    [(0.15, 0.6, 0.2, 0.5), (0.07, 0.38, 0.1, 0.8)],
    ids=["a broad target", "a small target"],
)
def test_rows_fit_that_score_well_below_the_targets_own_text(spread, own_mean, own_spread, least_recall):
    generator = np.random.default_rng(0)
    rest, own = generator.normal(-0.05, spread, 10_000), generator.normal(own_mean, own_spread, 1200)
    yardstick = Yardstick(None, chance_mean=0, target_mean=1.15)
    boundary = yardstick.boundary(np.append(rest, own))
    assert (own >= boundary).mean() > least_recall
    assert (rest >= boundary).sum() < 60
    assert (rest >= yardstick.boundary(rest)).sum() < 5


def test_the_reported_weight_gives_the_same_rows():
    [least] = hd.select(corpus_rows(), target_rows(), 5).report["fit"]["least_weight"]
    assert hd.select(corpus_rows(), target_rows(), min_weight=least).indices.tolist() == LAW_ROWS


def test_each_separate_target_takes_its_own_rows():
    raw = [*corpus_rows(40), *english(200)]
    picked = hd.select(raw, [target_rows(), target_rows(FOOD)], separate_targets=True)
    assert (picked.indices.tolist(), picked.dataset["dsir_target"][:]) == (list(range(40)), [0, 1, 1, 1] * 10)
    with pytest.raises(hd.DataprepError, match="not `proportions`"):
        hd.select(raw, [target_rows(), target_rows(FOOD)], proportions=[1, 1])


def labelled(column, labels, as_chats=True):
    """Every fourth row is about law, and those take the labels in turn."""
    return [
        (chat("Go on.", row["text"]) if as_chats else row) | {column: labels[number // 4 % len(labels)]}
        for number, row in enumerate(corpus_rows(160))
    ]


@pytest.mark.parametrize("amount", [{}, {"count": 20}, {"fraction": 1.0}, {"max_words": 2000}, {"min_weight": -1e9}])
@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (labelled("label", [True, False]), {}),
        (labelled("label", [True, False], as_chats=False), {}),
        (labelled("kto_tag", ["true", "false"]), {}),
        (labelled("label", [1, 0]), {"label_column": "label"}),
        (labelled("verdict", ["good", "bad"]), {"label_column": "verdict"}),
    ],
)
def test_a_row_that_is_labelled_bad_is_never_picked(rows, options, amount, tmp_path):
    picked = hd.select(write_rows(tmp_path / "raw.jsonl", rows), target_rows(), **options, **amount)
    assert set(range(0, 160, 8)) <= set(picked.indices.tolist())
    assert not (picked.indices // 4 % 2).any()
    assert picked.report["rows_left_out"]["labelled as bad"] == 80


def test_a_class_is_no_preference_and_a_doubtful_label_is_asked_about():
    for rows, options in [
        (labelled("label", [0, 1, 2]), {}),
        (labelled("label", [0, 1], as_chats=False), {}),
        (labelled("label", [True, False]), {"label_column": ""}),
    ]:
        assert len(hd.select(rows, target_rows(), **options).indices) == 40
    with pytest.raises(hd.DataprepError, match="only 0 and 1.*label_column"):
        hd.select(labelled("label", [0, 1]), target_rows())
    with pytest.raises(hd.DataprepError, match="No input has the column 'verdict'"):
        hd.select(corpus_rows(), target_rows(), label_column="verdict")


def test_examples_are_named_by_their_source(tmp_path):
    rows = [row | {"source": f"docs/{row['id']}.md"} for row in corpus_rows(8)]
    picked = hd.select(write_rows(tmp_path / "raw.jsonl", rows), target_rows(), 2)
    assert "docs/004.md (raw.jsonl, row 5), weight" in picked.examples()


def test_an_example_of_a_chat_starts_after_its_system_prompt():
    rows = [chat("Go on.", row["text"], system="Be brief. " * 30) for row in corpus_rows(8)]
    assert hd.select(rows, target_rows(), 2).examples(1).count(": 'Go on. ") == 2


@pytest.mark.parametrize("domain", ["legal", "speeches"])
def test_real_domains_that_the_rule_was_not_tuned_on(domain):
    only_in_full_suite("it selects from real text")
    table = pa.Table.from_pylist(read_rows(shared("data/mixed/corpus.jsonl.zst"))[:2000])
    is_right = np.array(table["domain"].to_pylist()) == domain
    picks = hd.select(table, shared(f"data/mixed/targets/{domain}.jsonl.zst")).indices
    assert is_right[picks].mean() > 0.85 and is_right[picks].sum() > 0.85 * is_right.sum()
