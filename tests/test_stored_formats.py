"""What a release stored opens in every later one. Never rewrite a fixture: a new format gets a new one beside it."""

import json
import pickle
import re
import shutil
import zipfile
from functools import partial

import numpy as np
import pytest
from datasets import load_dataset
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

import hf_dataprep as hd
from tests.support.chats import byte_tokenizer
from tests.support.files import FIXTURES, corpus_rows, golden
from tests.support.processes import python
from tests.support.releases import skip_under_lowest_transformers

TEXTS, WEIGHTS = ["the court shall", "whisk the sauce"], [-71.038998, -111.760009]


@pytest.fixture
def stored(tmp_path):
    """The fixtures, with the code that was saved in them."""
    folder = shutil.copytree(FIXTURES, tmp_path / "stored")
    with zipfile.ZipFile(FIXTURES / "saved-code-v1.zip") as code:
        code.extractall(folder)
    return folder


def rows(folder):
    return load_dataset(str(folder), split="train")


def test_a_dsir_model(stored):
    hd.register()
    assert AutoModel.from_pretrained(stored / "dsir-model-v1").score(TEXTS) == pytest.approx(WEIGHTS)
    assert hd.DSIRScorer(stored / "dsir-model-v1")({"text": TEXTS})["dsir_weight"] == pytest.approx(WEIGHTS)


def test_tokenizers_and_counts(stored):
    for load in (hd.ManaTokenizer.from_pretrained, partial(AutoTokenizer.from_pretrained, trust_remote_code=False)):
        assert load(stored / "tokenizer-v1").encode("ab cd<|end|>") == [256, 258, 260]
        assert load(stored / "extended-v1").encode("cat<|end|>") == [265, 260]
    for counts in ("counts-v1.csv", "counts-v2.csv"):
        assert hd.train_tokenizer(stored / counts, 264).tokenizer.encode("ab cd<|end|>") == [256, 258, 260]
    again = hd.extend_vocab(stored / "extended-ranks-v1", words=["cats"])
    assert again.encoding.encode("cat<|endoftext|>cats", allowed_special="all") == [258, 256, 259]


@pytest.mark.parametrize("without", [[], ["hf_dataprep", "numba"]])
def test_the_first_release_s_saved_model_code(stored, without):
    skip_under_lowest_transformers("copies only the direct imports of a local folder's code")
    code = f"""
from transformers import AutoModel
model = AutoModel.from_pretrained("dsir-model-v1", trust_remote_code=True)
print(json.dumps([type(model).__module__, model.score({TEXTS}).tolist()]))
"""
    module, weights = python(code, stored, without)
    assert module.startswith("transformers_modules.")
    assert weights == pytest.approx(WEIGHTS)


@pytest.mark.parametrize("without", [[], ["hf_dataprep", "numba"]])
def test_the_first_release_s_saved_tokenizer_code(stored, without):
    code = """
from transformers import AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained("tokenizer-v1", trust_remote_code=True)
ids = sorted(set(tokenizer.encode(" cd" * 1000)))  # enough for it to look for the package's encoder
print(json.dumps([type(tokenizer).__module__, ids]))
"""
    module, ids = python(code, stored, without)
    assert module.startswith("transformers_modules.")
    assert ids == [258]


def test_an_old_folder_gives_the_package_s_classes_and_is_saved_with_today_s_code(stored, tmp_path):
    hd.register()
    model = AutoModel.from_pretrained(stored / "dsir-model-v1")
    assert type(model) is hd.DSIRModel
    assert model.score([{"messages": [{"content": text}]} for text in TEXTS]) == pytest.approx(WEIGHTS)
    model.save_pretrained(stored / "dsir-model-v1")
    code = (stored / "dsir-model-v1" / "modeling_dsir.py").read_text(encoding="utf-8")
    assert "from hf_dataprep" not in code
    for reference in stored_json(stored / "dsir-model-v1" / "config.json")["auto_map"].values():
        assert f"class {reference.removeprefix('modeling_dsir.')}(" in code

    tokenizer = hd.ManaTokenizer.from_pretrained(stored / "tokenizer-v1")
    imported = hd.ManaTokenizer.from_file(tokenizer.export(tmp_path / "a.model"))
    assert imported.train_new_from_iterator(["ab"], 261).encode("ab") == [256]


def test_datasets(stored):
    picked = hd.select(stored / "selection-v1", model=stored / "dsir-model-v1", count=3).dataset
    assert picked.to_list() == [pytest.approx(row) for row in rows(stored / "selection-v1")]
    assert rows(stored / "tokenized-v1").to_list() == [{"id": "007", "text": "ab cd", "input_ids": [256, 258, 260]}]
    batch = hd.PackedCollator(byte_tokenizer(media=True), unpack=False)(list(rows(stored / "packs-v1")))
    assert batch["images"].shape == (3, 3, 4, 4) and batch["position_ids"].eq(0).sum() == 2


def test_the_meaning_language(stored):
    meanings = pickle.loads(pickle.dumps(hd.MeaningMap.from_pretrained(stored / "meaning-v1")))
    assert repr(meanings) == "MeaningMap(num_meanings=40, vocab_size=8, max_subitem=4, seed=42)"
    assert list(map(meanings.sequence, range(40))) == golden("meaning.json")["map"]["sequences"]
    train = rows(stored / "meaning-v1")
    assert train["input_ids"][:] == list(map(meanings.sequence, train["meaning"])) != []


@pytest.mark.parametrize("name", sorted(report.parent.name for report in FIXTURES.glob("*/report.json")))
def test_every_folder_can_be_pushed(name, stored, hub):
    listed = json.loads((stored / name / "report.json").read_text(encoding="utf-8"))["files"]
    assert sorted(hd.push(stored / name, "me/it", dry_run=True).files) == listed


@pytest.fixture
def second_release(tmp_path, monkeypatch):
    """What one chain of commands wrote at commit 47ebd10, with its inputs and the code that it saved."""
    with zipfile.ZipFile(FIXTURES / "release-47ebd10.zip") as archive:
        archive.extractall(tmp_path / "second")
    monkeypatch.chdir(tmp_path / "second")
    return tmp_path / "second"


def stored_json(path):
    with open(path, encoding="utf-8") as file:
        return json.load(file)


def test_the_second_release_s_rows_counts_and_maps(second_release):
    removed = load_dataset("parquet", data_files="cleaned/removed/*.parquet", split="train")
    assert set(removed["reason"]) == {"exact duplicate", "repetitive"} and set(removed["row"]) == {12, 13}
    picked = hd.select("cleaned", model="dsir", count=3).dataset
    assert picked["dsir_weight"][:] == pytest.approx(rows("picked")["dsir_weight"][:])
    assert hd.train_tokenizer("counts.csv", 300).spec["model"] == stored_json("mana/tokenizer.json")["model"]

    ids = [one for row in rows("tokens") for one in row["input_ids"]]
    assert np.fromfile("tokens/megatron/tokens.bin", np.uint16).tolist() == ids
    assert hd.pack("tokens", "mana", 512).report["rows_out"] == 3

    base, pruned = (hd.ManaTokenizer.from_pretrained(name) for name in ("mana", "pruned"))
    old_ids = stored_json("pruned/id_map.json")["old_ids"]
    assert base.convert_ids_to_tokens(old_ids) == pruned.convert_ids_to_tokens(list(range(len(pruned))))


def test_the_second_release_s_mixes_packs_and_models(second_release, hub):
    mixed = hd.pack(None, "pruned", 64, mix="mix.yaml")
    assert [source["share_asked"] for source in mixed.report["sources"]] == [0.4, 0.6]
    trained_on = hd.train_model("packs", "trained", steps=1)
    assert [step["command"] for step in trained_on.report["history"]][-1] == "train"
    assert AutoModelForCausalLM.from_pretrained("trained").config.vocab_size == 280

    again = hd.evaluate("trained", "target.jsonl", window_bytes=100).report["bits_per_byte"]["trained"]
    assert again == pytest.approx(stored_json("measured/report.json")["bits_per_byte"]["trained"], rel=1e-4)
    for report in second_release.glob("*/report.json"):
        assert sorted(hd.push(report.parent, "me/it", dry_run=True).files) == stored_json(report)["files"]


@pytest.mark.parametrize("without", [[], ["hf_dataprep"]])
def test_the_second_release_s_saved_code(second_release, without):
    texts = rows("picked")["text"][:]
    code = f"""
from transformers import AutoModel, AutoTokenizer
model = AutoModel.from_pretrained("dsir", trust_remote_code=True)
tokenizer = AutoTokenizer.from_pretrained("mana", trust_remote_code=True)
print(json.dumps([model.score({texts}).tolist(), tokenizer({texts} * 50)["input_ids"]]))  # in bulk
"""
    weights, ids = python(code, second_release, without)
    assert weights == pytest.approx(rows("picked")["dsir_weight"][:])
    assert ids == [row["input_ids"][:-1] for row in rows("tokens")] * 50


def tokenize(folder):
    return hd.tokenize([{"text": "ab cd"}], folder)


def extend(folder):
    return hd.extend_vocab(folder, ["dog"])


def pack(folder):
    return hd.pack([{"prompt": "ab", "completion": "cd"}], folder)


def score(folder):
    return hd.select(corpus_rows(8), model=folder, count=1)


def push(folder):
    return hd.push(folder, "me/it", dry_run=True)


USES = {
    "dsir-model-v1/config.json": [score],
    "dsir-model-v1/model.safetensors": [score],
    "dsir-model-v1/report.json": [push],
    "tokenizer-v1/tokenizer.json": [tokenize, extend, pack, lambda folder: tokenize(folder / "tokenizer.json")],
    "tokenizer-v1/tokenizer_config.json": [tokenize, extend, pack],
    "tokenizer-v1/chat_template.jinja": [pack],
    "extended-ranks-v1/tiktoken_config.json": [extend],
    "extended-ranks-v1/extended.tiktoken": [extend],
    "selection-v1/report.json": [hd.fit_dsir, push],
    "selection-v1/README.md": [push],
    "selection-v1/data/train-00000-of-00001.parquet": [hd.fit_dsir],
}


def with_wrong_values(value, depth):
    for key in list(value)[:12] if isinstance(value, dict) else range(min(len(value), 1)):
        inner = with_wrong_values(value[key], depth - 1) if depth and isinstance(value[key], dict | list) else ()
        for wrong in [None, -1, "?", [[]], *inner]:
            (changed := value.copy())[key] = wrong
            yield changed


def damages(content, name):
    yield from (b"", content[: len(content) // 2], b"\xff" + content[1:], content[:-60] + bytes(60))
    if name.endswith(".json"):
        yield from (json.dumps(value).encode() for value in with_wrong_values(json.loads(content), 1))


@pytest.mark.parametrize("name", USES)
def test_a_damaged_file_gets_our_own_error_where_it_matters(name, stored, hub):
    folder, content = stored / name.partition("/")[0], (stored / name).read_bytes()
    for use in USES[name]:
        refused = 0
        for damaged in damages(content, name):
            (stored / name).write_bytes(damaged)
            try:
                use(folder)
            except hd.DataprepError:
                refused += 1
            except Exception as error:
                raise AssertionError(damaged[:1500]) from error
        assert refused


@pytest.mark.parametrize("name", [name for name in USES if name.endswith(("config.json", "report.json"))])
def test_a_newer_format_says_to_upgrade(name, stored, hub):
    (file := stored / name).write_bytes(re.sub(rb'format_version": \d', b'format_version": 99', file.read_bytes()))
    for use in USES[name]:
        with pytest.raises(hd.DataprepError, match="Upgrade hf_dataprep"):
            use(file.parent)


def test_a_dataset_with_a_changed_byte_or_without_a_shard_is_refused(stored):
    shard = stored / "tokenized-v1" / "data" / "train-00000-of-00001.parquet"
    shard.write_bytes(shard.read_bytes().replace(b"ab cd", b"ab ce"))
    with pytest.raises(hd.DataprepError, match="damaged file"):
        hd.fit_dsir(stored / "tokenized-v1")
    (stored / "meaning-v1" / "data" / "train-00000-of-00001.parquet").unlink()
    with pytest.raises(hd.DataprepError, match="lacks data/train-00000"):
        hd.fit_dsir(stored / "meaning-v1")
