"""The tutorial's recipes, as they are written, on a tiny model that a loopback Hub serves under the real one's id."""

import json
import re
import shutil
import socket

import huggingface_hub
import pytest

import hf_dataprep as hd
from hf_dataprep.cli.running import run_recipe
from tests.support.crawls import planted_crawl, prose
from tests.support.files import ROOT, write_rows
from tests.support.hub import TOKEN
from tests.support.tiers import only_in_full_suite
from tests.support.tokenizers import tiny_mistral

MODEL = "HuggingFaceTB/SmolLM2-135M"
RECIPES = [ROOT / "recipes" / name for name in ("law.yaml", "persian.yaml")]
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


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.stem)
def test_a_recipe_goes_from_a_crawl_to_a_better_model_on_the_hub(
    recipe, served_model, hub, tmp_path, monkeypatch, capsys
):
    only_in_full_suite("it runs every job of a recipe")
    good = wanted(640, 1)
    write_rows(tmp_path / "crawl.jsonl", planted_crawl([*good, *english(50, 2)], good, 3))
    write_rows(tmp_path / "target.jsonl", rows(wanted(120, 3)))
    write_rows(tmp_path / "english.jsonl", rows(english(200, 4)))
    write_rows(tmp_path / "held-out.jsonl", rows(wanted(12, 5)))
    write_rows(tmp_path / "control.jsonl", rows(english(12, 6)))
    file = shutil.copyfile(recipe, tmp_path / recipe.name)
    run_recipe(file, check=True)
    assert not (tmp_path / "cleaned").exists()

    run_recipe(file)
    report = json.loads((tmp_path / "measured/report.json").read_text(encoding="utf-8"))
    gain = report["differences"]["model 2"][MODEL]["text 1"]
    assert gain["bits_per_byte"] + gain["margin"] < 0
    pushed = hub.repositories["model", f"me/smollm2-{recipe.stem}"].files()
    assert pushed["model.safetensors"] == (tmp_path / "trained/model.safetensors").read_bytes()
    assert f"base_model: {MODEL}" in pushed["README.md"].decode()

    for is_offline in (False, True):
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", is_offline)
        capsys.readouterr()
        run_recipe(file)
        assert capsys.readouterr().out.count("not run again") == 7


def test_the_page_shows_the_recipes_as_they_are():
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    shown = re.findall(r"^```yaml\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert sorted(shown) == sorted(recipe.read_text(encoding="utf-8") for recipe in RECIPES)


def test_a_reference_in_brackets_gets_a_hint(tmp_path):
    (file := tmp_path / "r.yaml").write_text("steps:\n  measured:\n    models: [base, ${trained}]\n")
    with pytest.raises(hd.DataprepError, match="line 3.* a reference needs quotes"):
        run_recipe(file, check=True)
