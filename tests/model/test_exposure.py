"""`evaluate` says when it measures training text."""

import gc
import shutil

import pytest

import hf_dataprep as hd
from hf_dataprep.model.exposure import check_exposure
from tests.support.chats import byte_tokenizer, chat
from tests.support.crawls import prose
from tests.support.files import folder_bytes, write_rows
from tests.support.processes import python
from tests.support.tiers import only_in_full_suite
from tests.support.tokenizers import tiny_mistral

TEXTS = [{"text": text} for text in prose(20, sentences=8)]
SEEN, UNSEEN = TEXTS[:10], TEXTS[10:]
MIXED = SEEN[:4] + UNSEEN[:6]


@pytest.fixture(scope="module")
def tokenizer():
    return byte_tokenizer()


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_DATAPREP_CACHE", str(tmp_path / "cache"))


def train(packs, tokenizer, model=None):
    start = model or (tiny_mistral(len(tokenizer), max_position_embeddings=1024), tokenizer)
    return hd.train_model(packs, start, steps=1, batch_size=1, device="cpu", precision="float32")


def exposure(model, tokenizer, rows=MIXED):
    found = check_exposure(model, tokenizer, {"rows": rows})
    return found.status, found.seen.get("rows", {}).get("seen")


def test_the_share_of_training_text_is_said_and_saved_without_a_name(tokenizer, tmp_path):
    hd.pack(write_rows(tmp_path / "secret-rows.jsonl", SEEN), tokenizer, 256).save("secret-packs")
    train("secret-packs", tokenizer).save("trained")
    stranger = (tiny_mistral(len(tokenizer), max_position_embeddings=1024), tokenizer)
    result = hd.evaluate({"other": stranger, "ours": "trained"}, {"mixed": MIXED, "new": UNSEEN})
    seen = {"mixed": {"seen": 4, "of": 10}, "new": {"seen": 0, "of": 10}}
    assert result.report["seen_in_training"] == {"other": {}, "ours": seen}

    card = (result.save(tmp_path / "measured") / "README.md").read_text()
    for said in (str(result), card):
        assert "ours was trained on 40.0% of mixed (4 of the 10" in said
        assert "Not checked whether other was trained on this text" in said
    assert "`clean --exclude`" in str(result)
    [quoted] = [row["text"][:40] for row in TEXTS if row["text"][:40] in str(result)]
    assert any(row["text"].startswith(quoted) for row in SEEN)
    assert not any(quoted.encode() in content for content in folder_bytes("measured").values())
    for folder in ("trained", "measured"):
        assert not any(b"secret" in content for content in folder_bytes(folder).values())

    hd.pack(UNSEEN, tokenizer, 256).save("secret-packs", overwrite=True)
    assert exposure("trained", tokenizer) == ("out of reach", None)
    shutil.rmtree("secret-packs")
    assert "its training data is out of reach" in str(hd.evaluate("trained", MIXED))


def test_packs_in_memory_are_checked_and_their_validation_rows_are_unseen(tokenizer):
    packs = hd.pack(SEEN, tokenizer, 256, validation_share=0.3)
    trained = train(packs, tokenizer)
    expected = ("checked", 10 - packs.report["validation"]["rows"])
    del packs
    gc.collect()
    assert exposure(trained, tokenizer, SEEN) == exposure((trained.model, tokenizer), tokenizer, SEEN) == expected


def test_files_stand_in_for_packs_that_were_never_saved(tokenizer, tmp_path):
    train(hd.pack(write_rows(tmp_path / "rows.jsonl", SEEN), tokenizer, 256), tokenizer).save("trained")
    gc.collect()
    assert exposure("trained", tokenizer) == ("checked", 4)
    write_rows(tmp_path / "rows.jsonl", UNSEEN)
    assert exposure("trained", tokenizer) == ("out of reach", None)


def test_every_run_of_training_counts(tokenizer):
    hd.pack(SEEN, tokenizer, 256).save("first")
    hd.pack(UNSEEN[:2], tokenizer, 256).save("second")
    train("first", tokenizer).save("once")
    train("second", tokenizer, "once").save("twice")
    assert exposure("twice", tokenizer) == ("checked", 6)
    shutil.rmtree("first")
    assert exposure("twice", tokenizer) == ("partly checked", 2)


def test_chats_are_found_and_their_system_prompt_is_no_sign(tokenizer):
    system, *turns = prose(21, seed=1, sentences=3)
    chats = [chat(question, answer, system=system) for question, answer in zip(turns[::2], turns[1::2], strict=True)]
    trained = train(hd.pack(chats[:6], tokenizer, 1024), tokenizer)
    result = hd.evaluate({"ours": trained}, {"chats": chats[3:]})
    assert result.report["seen_in_training"]["ours"] == {"chats": {"seen": 3, "of": 7}}
    assert any(f"For example: {question[:40]}" in str(result) for question in turns[6:12:2])


def test_the_lineage_leads_to_the_hub_from_another_machine(hub, tokenizer, tmp_path):
    only_in_full_suite("it trains in a new process")
    hub.add("dataset", "me/texts", {"train.jsonl": write_rows(tmp_path / "rows.jsonl", SEEN).read_bytes()})
    write_rows(tmp_path / "mixed.jsonl", MIXED)
    tokenizer.save_pretrained("base")
    tiny_mistral(len(tokenizer), max_position_embeddings=1024).save_pretrained("base")
    code = """
import os, shutil, hf_dataprep as hd
hd.push(hd.pack("me/texts", "base", 256).save("packs"), "me/packs")
for seed, (packs, name) in enumerate([("me/packs", "a"), ("packs", "b")]):
    hd.train_model(packs, "base", steps=1, batch_size=1, seed=seed).save(name)
shutil.rmtree("packs")
os.environ["HF_DATAPREP_CACHE"] = "another"
report = hd.evaluate(["a", "b"], "mixed.jsonl").report
print(json.dumps([[report["training_data"][name], report["seen_in_training"][name]] for name in "ab"]))
"""
    seen = {"mixed.jsonl": {"seen": 4, "of": 10}}
    assert python(code, tmp_path, environment=hub.environment(tmp_path)) == [
        ["checked", seen],
        ["partly checked", seen],
    ]
