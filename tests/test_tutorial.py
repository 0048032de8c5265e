"""The recipe for a language, as it is written, on a tiny model that a loopback Hub serves under the real one's id."""

import json
import shutil
import socket

import huggingface_hub
import pytest

import hf_dataprep as hd
from hf_dataprep.cli.running import run_recipe
from tests.support.crawls import prose
from tests.support.files import ROOT, write_rows
from tests.support.hub import TOKEN
from tests.support.tiers import only_in_full_suite
from tests.support.tokenizers import tiny_mistral

MODEL = "HuggingFaceTB/SmolLM2-135M"
IN_PERSIAN_LETTERS = str.maketrans("abcdefghijklmnopqrstuvwxyz", "ابچدهفگحیجکلمنوپقرستعضشخظز")


def rows(texts):
    return [{"text": text} for text in texts]


def english(count, seed):
    return prose(count, seed, sentences=8)


def wanted(count, seed):
    return [text.lower().translate(IN_PERSIAN_LETTERS) for text in english(count, seed)]


@pytest.fixture
def served_model(hub, monkeypatch, tmp_path):
    downloads = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    settings = {"ENDPOINT": hub.url, "HUGGINGFACE_CO_URL_TEMPLATE": downloads, "HF_HUB_CACHE": str(tmp_path / "cache")}
    for name, value in (settings | {"HF_HUB_DISABLE_XET": True}).items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    look_up = socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        assert host == "127.0.0.1"
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)

    tokenizer = hd.train_tokenizer(rows(english(50, 0)), 400).tokenizer
    tokenizer.save_pretrained(tmp_path / "model")
    tiny_mistral(len(tokenizer)).save_pretrained(tmp_path / "model")
    hub.add("model", MODEL, {file.name: file.read_bytes() for file in (tmp_path / "model").iterdir()})


def test_the_language_recipe_goes_from_a_crawl_to_a_better_model_on_the_hub(
    served_model, hub, tmp_path, monkeypatch, capsys
):
    only_in_full_suite("it runs every job of a recipe")
    sample = wanted(120, 3)
    write_rows(tmp_path / "sample.jsonl", rows(sample))
    write_rows(tmp_path / "crawl.jsonl", rows([*sample, *wanted(200, 1), *english(600, 2)]))
    write_rows(tmp_path / "general.jsonl", rows(english(200, 4)))
    file = shutil.copyfile(ROOT / "recipes/language.yaml", tmp_path / "language.yaml")
    run_recipe(file, check=True)
    assert not (tmp_path / "cleaned").exists()

    run_recipe(file)
    report = json.loads((tmp_path / "measured/report.json").read_text(encoding="utf-8"))
    gain = report["differences"]["model 2"][MODEL]["text 1"]
    assert gain["bits_per_byte"] + gain["margin"] < 0
    assert report["seen_in_training"]["model 2"]["text 1"]["seen"] == 0  # though the crawl holds the whole sample
    pushed = hub.repositories["model", "me/my-language"].files()
    assert pushed["model.safetensors"] == (tmp_path / "trained/model.safetensors").read_bytes()
    assert f"base_model: {MODEL}" in pushed["README.md"].decode()

    for is_offline in (False, True):
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", is_offline)
        capsys.readouterr()
        run_recipe(file)
        assert capsys.readouterr().out.count("not run again") == 9


def test_a_reference_in_brackets_gets_a_hint(tmp_path):
    (file := tmp_path / "r.yaml").write_text("steps:\n  measured:\n    models: [base, ${trained}]\n")
    with pytest.raises(hd.DataprepError, match="line 3.* a reference needs quotes"):
        run_recipe(file, check=True)
