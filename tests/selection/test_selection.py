import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from data_selection import HashedNgramDSIR
from datasets import ClassLabel, Dataset, load_dataset
from nltk import WordPunctTokenizer

import hf_dataprep as hd
from hf_dataprep.selection.resampling import pick_rows
from tests.support.files import FOOD, LAW, corpus_rows, folder_bytes, read_rows, shared, target_rows, write_rows

RAW, TARGET = corpus_rows(), target_rows()


def compare_with_data_selection(folder, raw, targets, count, **options):
    paths = [str(write_rows(folder / f"{i}.jsonl", rows)) for i, rows in enumerate([raw, *targets])]
    peer = HashedNgramDSIR(paths[:1], paths[1:], folder / "cache", num_proc=1, **options)
    peer.tokenizer = WordPunctTokenizer().tokenize
    peer.fit_importance_estimator("all")
    peer.compute_importance_weights()
    peer.resample(str(folder / "theirs"), count, top_k=True)
    ours = hd.select(paths[0], paths[1:], count, method="top", config=hd.DSIRConfig.reference(), **options)
    assert ours.dataset["id"][:] == [row["id"] for row in read_rows(folder / "theirs" / "0.jsonl")]
    if not options:
        assert ours.model.score(raw) == pytest.approx(np.load(peer.log_importance_weights_dir / "0.npy"), rel=1e-6)


@pytest.mark.parametrize("name", ["mixed/corpus", "persian/test", "multilingual/corpus"])
def test_reference_preset_equals_data_selection(tmp_path, name):
    rows = read_rows(shared(f"data/{name}.jsonl.zst"))[:700]
    compare_with_data_selection(tmp_path, rows[100:], [rows[:100]], 50)


@pytest.mark.parametrize("options", [{}, {"separate_targets": True}])
def test_several_targets_equal_data_selection(tmp_path, options):
    compare_with_data_selection(tmp_path, corpus_rows(words=100), [TARGET, target_rows(FOOD, 9)], 31, **options)


@pytest.mark.parametrize(("size", "least"), [(500, 0.985), (20, 0.95)])
def test_default_picks_the_targets_domain_at_its_usual_length(size, least):
    table = pa.Table.from_pylist(read_rows(shared("data/mixed/corpus.jsonl.zst")))
    domains, lengths = np.array(table["domain"]), np.array([len(text.split()) for text in table["text"].to_pylist()])
    shares = []
    for domain, rows in Counter(domains).items():
        picks = hd.select(table, read_rows(shared(f"data/mixed/targets/{domain}.jsonl.zst"))[:size], rows // 2).indices
        shares.append(np.mean(domains[picks] == domain))
        assert 0.8 < lengths[picks].mean() / lengths[domains == domain].mean() < 1.25
    assert np.mean(shares) >= least


def test_short_documents_are_eligible_by_default_but_not_for_the_reference():
    raw = corpus_rows(1000)
    picked = hd.select(raw, TARGET, count=50)
    assert len(picked.dataset) == 50
    assert not any(picked.indices % 4)
    with pytest.raises(hd.DataprepError, match=r"50 rows, but only 0 .*under 100 words: 1,000.*100-word minimum"):
        hd.select(raw, TARGET, count=50, config=hd.DSIRConfig.reference())


def test_chat_rows_and_named_columns():
    expected = hd.select(RAW, TARGET, 10).indices.tolist()
    halves = [row["text"].split(" ", 1) for row in RAW]
    alpaca = [{"instruction": first, "output": rest} for first, rest in halves]
    chats = [{"messages": [{"role": "user", "content": a}, {"role": "assistant", "content": b}]} for a, b in halves]
    titled = [{"title": first, "body": rest} for first, rest in halves]
    for raw in (alpaca, chats, Dataset.from_list(chats), [{"TEXT": row["text"]} for row in RAW]):
        assert hd.select(raw, TARGET, 10).indices.tolist() == expected
    for key, options in [("text", {}), ("body", {}), ("other", {"target_text_columns": "other"})]:
        target = [{"title": None, key: row["text"]} for row in TARGET]
        assert hd.select(titled, target, 10, text_columns=["title", "body"], **options).indices.tolist() == expected
    with pytest.raises(hd.DataprepError, match=r"columns are: title, body.*`text_columns"):
        hd.select(titled, TARGET, 10)


@pytest.mark.parametrize("options", [{}, {"max_raw_words": 1500}])
def test_the_seed_alone_decides_the_rows(tmp_path, request, options):
    whole = write_rows(tmp_path / "whole.jsonl", RAW)
    split = [str(write_rows(tmp_path / "a.jsonl", RAW[:77])), write_rows(tmp_path / "b.jsonl", RAW[77:])]
    expected = hd.select(whole, TARGET, 20, seed=1, workers=1, **options)
    assert 0 < expected.report["words_counted"]["raw"] <= options.get("max_raw_words", 6000)
    assert hd.select(whole, TARGET, 20, seed=2, **options).indices.tolist() != expected.indices.tolist()
    request.getfixturevalue("small_blocks")
    for raw in (str(whole), split, Dataset.from_list(RAW), iter(RAW)):
        found = hd.select(raw, TARGET, 20, seed=1, workers=3, **options)
        assert found.dataset.to_list() == expected.dataset.to_list()
        assert found.report["ngrams"] == expected.report["ngrams"]


def test_the_raw_sample_is_spread_over_the_corpus():
    ordered = target_rows(LAW, 500) + target_rows(FOOD, 500)
    model = hd.fit_dsir(TARGET, ordered, max_raw_words=8000).model
    court, onion = (
        int((model.compute_single_prob_dist([word]) * model.raw_counts).sum()) for word in ("court", "onion")
    )
    assert 0.6 < court / onion < 1.6


def test_a_dataset_gives_its_visible_rows_and_keeps_its_features():
    texts = pa.array([None if i % 9 == 0 else row["text"] for i, row in enumerate(RAW)], pa.large_string())
    dataset = Dataset(pa.table({"text": texts, "label": [0, 1] * 100}).slice(3))
    dataset = dataset.cast_column("label", ClassLabel(names=["a", "b"])).shuffle(seed=0).select(range(150))
    dataset = dataset.filter(lambda _, i: i % 7, with_indices=True)
    picked = hd.select(dataset, TARGET, 15)
    assert picked.dataset.remove_columns("dsir_weight").to_list() == dataset.select(picked.indices).to_list()
    assert picked.indices.tolist() == hd.select(dataset.to_list(), TARGET, 15).indices.tolist()
    assert picked.dataset.features["label"].names == ["a", "b"]
    assert picked.report["rows_left_out"]["no text"] == dataset["text"][:].count(None)


def test_rows_without_text_are_flagged(caplog):
    raw = [*RAW[:20], *[{"text": None}] * 30]
    assert hd.select(raw, TARGET, 5).report["rows_flagged"] == {"no text": 30}
    assert caplog.text.count("most rows have no text") == 1
    assert hd.fit_dsir(TARGET, raw).report["rows_flagged"] == {"no text": 30}


def test_unspaced_scripts_are_compared_by_character():
    raw = [{"text": "我觉得机器学习很难。"}, {"text": "今天下雨了。"}]
    assert hd.select(raw, [{"text": "机器学习很有趣。"}], 1, method="top").indices.tolist() == [0]


def test_amounts_and_proportions():
    assert len(hd.select(RAW, TARGET, fraction=0.29).indices) == 58
    assert hd.select(RAW, TARGET, max_words=100).report["words"]["selected"]["total"] == 90
    mixed = hd.select(RAW, [TARGET, target_rows(FOOD)], 20, proportions=[3, 1])
    assert Counter(zip(mixed.dataset["dsir_target"], mixed.indices % 4 == 0, strict=True)) == {
        (0, True): 15,
        (1, False): 5,
    }
    for options, message in [
        ({"count": 201}, "only 200 are eligible"),
        ({"max_words": 6001}, "only 6,000"),
        ({"max_words": 5}, "alone is over"),
        ({"fraction": 0.001}, "no row at all"),
        ({"fraction": 20}, "fraction"),
        ({"count": 0}, "count"),
        ({"count": 1, "fraction": 0.5}, "only one of"),
        ({"count": 1, "proportions": [1, 2]}, "each of the 1 targets"),
        ({"count": 1, "method": "best"}, "method"),
        ({"count": 1, "max_raw_words": 1}, "max_raw_words"),
    ]:
        with pytest.raises(hd.DataprepError, match=message):
            hd.select(RAW, TARGET, **options)


def test_a_fraction_stops_at_the_rows_that_have_text():
    raw = [*RAW[:9], {"text": ""}]
    picked = hd.select(raw, TARGET, fraction=1.0)
    assert picked.indices.tolist() == list(range(9))
    assert picked.report["rows_left_out"] == {"no text": 1}
    assert len(hd.select(raw, TARGET, fraction=0.8).indices) == 8
    with pytest.raises(hd.DataprepError, match="2-word minimum"):
        hd.select([*raw, {"text": "court"}], TARGET, fraction=1.0, config=hd.DSIRConfig(min_words=2))


def test_sampling_follows_the_weights():
    weights = np.log([[0.6], [0.3], [0.1]])
    wins = sum(pick_rows(weights, np.ones(3, bool), [1], None, seed) == 0 for seed in range(3000))
    assert wins / 3000 == pytest.approx([0.6, 0.3, 0.1], abs=0.03)


def test_a_saved_model_stands_in_for_the_target(tmp_path):
    direct = hd.select(RAW, TARGET, 10)
    target_only = hd.fit_dsir(TARGET)
    other_raw = hd.fit_dsir(TARGET, RAW[:3]).model
    for model in (direct.save_model(tmp_path / "both"), target_only.save(tmp_path / "target"), target_only.model):
        assert hd.select(RAW, model=model, count=10).dataset.to_list() == direct.dataset.to_list()
    assert not target_only.model.raw_counts.any()
    assert hd.select(RAW, model=other_raw, count=10).dataset.to_list() != direct.dataset.to_list()
    assert hd.select(RAW, model=other_raw, count=10, refit_raw=True).dataset.to_list() == direct.dataset.to_list()
    (tmp_path / "both" / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(hd.DataprepError, match="damaged"):
        hd.select(RAW, model=tmp_path / "both", count=10)


def test_a_result_stands_in_for_its_model_and_its_rows():
    direct = hd.select(RAW, TARGET, 10)
    texts = [row["text"] for row in RAW]
    for result in (direct, hd.fit_dsir(TARGET, RAW)):
        chained = hd.select(RAW, model=result, count=10)
        assert chained.dataset.to_list() == direct.dataset.to_list()
        assert chained.report["options"]["model"] == f"<result of {result.report['command']}>"
        assert hd.DSIRScorer(result)({"text": texts})["dsir_weight"] == direct.model.score(texts).tolist()
    picked_rows = direct.dataset.to_list()
    assert hd.select(direct, TARGET, 3).dataset.to_list() == hd.select(picked_rows, TARGET, 3).dataset.to_list()
    assert hd.select(RAW, direct, 3).dataset.to_list() == hd.select(RAW, picked_rows, 3).dataset.to_list()
    assert "200 rows in, 10 out" in repr(direct)


@pytest.mark.parametrize("options", [{}, {"max_raw_words": 500}, {"proportions": [1, 2]}])
def test_checkpoints_give_the_same_selection(tmp_path, small_shards, options):
    raw = write_rows(tmp_path / "raw.jsonl", [*RAW[:50], "bad", *RAW[50:]])
    targets = [write_rows(tmp_path / "law.jsonl", TARGET), write_rows(tmp_path / "food.jsonl", target_rows(FOOD))]
    expected = hd.select(raw, targets, 12, on_error="skip", **options)
    for _ in range(2):  # the second run reads what the first kept
        engine = hd.Engine(work_dir=str(tmp_path / "work"))
        found = hd.select(raw, targets, 12, on_error="skip", engine=engine, **options)
        assert found.report == expected.report
        assert found.dataset.to_list() == expected.dataset.to_list()


def test_a_replaced_folder_is_not_served_from_the_datasets_cache(tmp_path):
    for raw in (RAW, RAW[::-1]):
        picked = hd.select(raw, TARGET, 5)
        assert (
            load_dataset(str(picked.save(tmp_path / "out", True)), split="train").to_list() == picked.dataset.to_list()
        )


def test_the_folder_holds_the_rows_and_accounts_for_the_rest(tmp_path, small_blocks):
    rows = [row | {"meta": {"a": 1} if i % 8 else "2024-01-02"} for i, row in enumerate(RAW)]
    path = write_rows(tmp_path / "raw.jsonl", [*rows, {"text": " "}, {"text": "onion", "late": 1}, "bad"])
    for workers in (1, 2):
        picked = hd.select(path, TARGET, 30, on_error="skip", workers=workers)
        picked.save(tmp_path / str(workers))
    assert folder_bytes(tmp_path / "1") == folder_bytes(tmp_path / "2")
    weights = picked.model.score(rows)
    expected = [rows[i] | {"dsir_weight": weights[i]} for i in picked.indices]
    assert list(load_dataset(str(tmp_path / "1"), split="train")) == list(picked.dataset) == expected
    report = json.loads((tmp_path / "1" / "report.json").read_text())
    assert report.keys() == picked.report.keys()
    assert report["rows_left_out"] == {"no text": 1, "not a JSON object": 1, "not selected": 171}
    assert report["kl_reduction"]["selected"] > 0.5 > report["kl_reduction"]["random"]
    assert report["weights"]["cut_off"] == weights[picked.indices].min()
    assert picked.report["ngrams"]["favoured"][0]["ngram"] in LAW
    assert picked.report["ngrams"]["disfavoured"][0]["ngram"] in FOOD
    assert str(tmp_path).encode() not in b"".join(folder_bytes(tmp_path / "1").values())
    assert len(hd.select(tmp_path / "1", TARGET, 5).dataset.column_names) == len(expected[0])


def test_a_fit_says_how_much_it_counted():
    target, raw = [{"text": "one two three"}], [{"text": "four five"}]
    assert "Counted 5 n-grams of the target, and 3 of the raw corpus" in str(hd.fit_dsir(target, raw))
    assert "Counted 5 n-grams of the target. Selecting with this model will count" in str(hd.fit_dsir(target))
