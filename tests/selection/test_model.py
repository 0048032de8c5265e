import pickle

import numpy as np
import pyarrow as pa
import pytest
import torch
from datasets import Dataset
from datasets.fingerprint import Hasher
from transformers import AutoConfig, AutoModel, pipeline

import hf_dataprep as hd
from tests.support.files import corpus_rows, golden, target_rows

TEXTS = [row["text"] for row in corpus_rows(40)]


@pytest.fixture
def model():
    return hd.DSIRModel(hd.DSIRConfig(num_buckets=5000)).fit(target_rows(), TEXTS)


def test_golden_mean_log_ratio():
    case = golden("dsir.json")["mean_log_ratio"]
    model = hd.DSIRModel(hd.DSIRConfig.reference(weighting="mean")).fit(case["target"], case["raw"])
    scores = [model.compute_importance_score(tokens) for tokens in case["documents"]]
    assert scores == pytest.approx(case["target_minus_raw"], abs=1e-4)


def test_distributions_and_forward(model):
    assert float(model.prob_dist.sum()) == float(model.raw_dist.sum()) == pytest.approx(1)
    output = model([TEXTS[0], ["court", "shall"], ""])
    assert output["prob_dists"].sum(dim=1).tolist() == pytest.approx([1, 1, 0])
    assert output["weight"].tolist() == model.score([TEXTS[0], "Court shall", ""]).tolist()
    assert output["weight"].isfinite().all()
    model.config.weighting = "sum"
    counts = model.compute_single_prob_dist(["court", "shall"])
    assert counts.sum() == 3
    assert model.compute_importance_score(["court", "shall"]) == pytest.approx(
        float(counts.double() @ model.log_diff_dist)
    )


def test_every_kind_of_data_scores_alike(model):
    dataset = Dataset.from_dict({"text": TEXTS})
    kinds = [iter(TEXTS), [text.split() for text in TEXTS], dataset.to_list(), dataset, dataset.to_iterable_dataset()]
    chats = [{"messages": [{"role": "user", "content": text}]} for text in TEXTS]
    for data in [*kinds, dataset["text"], pa.table({"text": TEXTS}), dataset.with_format("numpy"), chats]:
        assert model.score(data, num_proc=2).tolist() == model.score(TEXTS).tolist()
    assert model.score([]).dtype == np.float64


def test_misuse_is_explained(model):
    for call, message in [
        (lambda: hd.DSIRModel(hd.DSIRConfig()).score(TEXTS), "target is not fitted"),
        (lambda: hd.DSIRModel(hd.DSIRConfig()).fit(TEXTS).score(TEXTS), "fit_raw_dataset"),
        (lambda: model.score("a text"), "not one string"),
        (lambda: model.fit("target.jsonl"), "not one string"),
        (lambda: model.fit([" "]), "no words"),
        (lambda: model.score([{"body": "text"}]), "has text in 'body'"),
        (lambda: model.score([[1, 2]]), "not token ids"),
        (lambda: model.score(["\ud800"]), "lone surrogate"),
        (lambda: hd.DSIRConfig(num_buckets=2**40), "num_buckets"),
        (lambda: hd.DSIRConfig(format_version=2), "Upgrade"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_saving_keeps_every_setting_and_count(model, tmp_path):
    hd.register(), hd.register()
    model.half().save_pretrained(tmp_path)
    assert '"shrink_ngrams"' in (tmp_path / "config.json").read_text()
    assert isinstance(AutoConfig.from_pretrained(tmp_path), hd.DSIRConfig)
    for loaded in (AutoModel.from_pretrained(tmp_path, dtype=torch.bfloat16), pickle.loads(pickle.dumps(model))):
        assert loaded.score(TEXTS).tolist() == model.score(TEXTS).tolist()


def test_loading_new_counts_changes_the_scores(model):
    other = hd.DSIRModel(model.config).fit(TEXTS[1:4], TEXTS)
    before = model.score(TEXTS)
    model.load_state_dict(other.state_dict())
    assert model.score(TEXTS).tolist() == other.score(TEXTS).tolist() != before.tolist()


def test_pipeline(model, tmp_path):
    hd.fit_dsir(target_rows(), corpus_rows(40), config=model.config).save(tmp_path / "model")
    for source in (model, str(tmp_path / "model")):
        scoring = pipeline("dsir-scoring", model=source)
        assert scoring(TEXTS) == list(scoring(text for text in TEXTS)) == model.score(TEXTS).tolist()
        assert scoring(TEXTS[0]) == model.score(TEXTS)[0]


def test_scorer_in_map(model):
    scorer, dataset = hd.DSIRScorer(model), Dataset.from_dict({"text": TEXTS})
    fingerprint, expected = Hasher.hash(scorer), model.score(TEXTS).tolist()
    for mapped in [
        dataset.map(scorer, batched=True, batch_size=7, num_proc=2),
        dataset.with_format("arrow").map(scorer, batched=True).with_format(None),
        dataset.to_iterable_dataset().map(scorer, batched=True),
    ]:
        assert [row["dsir_weight"] for row in mapped] == expected
    assert fingerprint == Hasher.hash(scorer) != Hasher.hash(hd.DSIRScorer(model.fit(TEXTS[:2])))
    with pytest.raises(hd.DataprepError, match="batched=True"):
        dataset.map(scorer)
