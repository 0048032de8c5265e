"""What a visitor sees: every kind of card, and its snippet run where the package is absent."""

import json
import re

import numpy as np
import pyarrow.parquet as pq
import pytest
from huggingface_hub import DatasetCard, ModelCard
from PIL import Image, ImageColor

import hf_dataprep as hd
from hf_dataprep.publish.plots import BLUE, RED, plot_cut_off
from tests.support.chats import byte_tokenizer, chat, random_chats
from tests.support.files import corpus_rows, target_rows, write_rows
from tests.support.folders import write_files
from tests.support.hub import TOKEN
from tests.support.processes import command, python
from tests.support.tokenizers import ROWS, tiny_mistral

PERSIAN = "دانشجویان دانشگاه تهران امروز برای شرکت در همایش بین‌المللی اقتصاد به کتابخانه مرکزی رفتند و سخنرانی شنیدند"


def every_kind(tmp_path):
    raw = write_rows(tmp_path / "raw.jsonl", corpus_rows())
    trained = hd.train_tokenizer(ROWS, 300)
    trained.save(tmp_path / "mana")
    tiny_mistral(300).save_pretrained(tmp_path / "model")
    extended = hd.extend_vocab(tmp_path / "mana", {"zebra": 1}, resize_model=tmp_path / "model")
    chats = [*random_chats(9), chat("<image>", "a", image=str(tmp_path / "a.png"))]
    return {
        "cleaned": hd.clean(raw),
        "deduplicated": hd.dedup(raw),
        "picked": hd.select(raw, raw, 5),
        "dsir": hd.fit_dsir(raw, raw),
        "target-only": hd.fit_dsir(raw),
        "mana": trained,
        "tokens": hd.tokenize(raw, tmp_path / "mana"),
        "extended": extended,
        "pruned": hd.prune_vocab(tmp_path / "mana", raw, 290),
        "meaning": hd.generate_meaning(64, 500, 20, vocab_size=64, validation_share=0.2),
        "packs": hd.pack(chats, byte_tokenizer(True), 256, on_error="skip"),
        "trained": hd.train_model(hd.pack(raw, extended, 32), extended, steps=2),
        "evaluation": hd.evaluate(extended, raw, max_bytes=300, window_bytes=100),
    }


def test_every_kind_loads_by_its_cards_snippet_without_the_package(hub, tmp_path):
    results = every_kind(tmp_path)
    script = "import datasets; datasets.config.USE_PARQUET_EXPORT = False\nfound = {}\n"
    snippets = {}
    for name, result in results.items():
        pushed = hd.push(result, f"me/{name}")
        kind = "dataset" if "/datasets/" in pushed.url else "model"
        content = hub.repositories[kind, f"me/{name}"].files()
        card = (DatasetCard if kind == "dataset" else ModelCard)(content["README.md"].decode())
        assert pushed.is_private and "hf-dataprep" in card.data.tags and card.data.license is None
        assert all(name in content for name in re.findall(r"!\[.*\]\((.*)\)", card.text))
        assert not [name for name, data in content.items() if str(tmp_path).encode() in data or TOKEN.encode() in data]
        assert sum(name.endswith(".py") for name in content) <= 4
        snippets[name] = "\n".join(re.findall(r"```python\n(.*?)```", card.text, re.DOTALL))
        assert pushed.usage in snippets[name] and "print(" in pushed.usage
        value = "dataset.to_list()" if kind == "dataset" else "None"
        value = {"dsir": "texts, weights.tolist()", "mana": "tokenizer.decode(ids), ids"}.get(name, value)
        script += f"{snippets[name]}\nfound[{name!r}] = {value}\n"

    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    found = python(script + "print(json.dumps(found))", elsewhere, ["hf_dataprep"], hub.environment(elsewhere))
    for name in ("cleaned", "deduplicated", "picked", "tokens", "meaning", "packs"):
        assert found[name] == results[name].dataset.to_list()
    example, ids = found["mana"]
    assert ids == results["mana"].tokenizer.encode(example)
    texts, weights = found["dsir"]
    assert weights == results["dsir"].model.score(texts).tolist()


def test_a_card_says_what_this_one_is_and_what_led_to_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    persian = [{"text": f"{PERSIAN} {' '.join(PERSIAN.split()[number:])} {number}"} for number in range(12)]
    write_rows(tmp_path / "crawl.jsonl", [*corpus_rows(30), *persian])
    write_rows(tmp_path / "news.jsonl", persian)
    tokenizer = byte_tokenizer()
    tokenizer.save_pretrained("base")
    tiny_mistral(len(tokenizer)).save_pretrained("base")
    (tmp_path / "base/report.json").write_text(json.dumps({"made by": "another tool"}))
    command("dedup crawl.jsonl --threshold 1 --out unique")
    command("select unique --target news.jsonl --count 10 --out picked")
    command("extend-vocab base --corpus picked --new-tokens 80 --resize-model --init mean --out extended")
    command("pack picked --tokenizer extended --max-length 64 --out packs")
    command("train packs --model extended --steps 1 --out trained")

    picked = DatasetCard.load("picked/README.md")
    assert "# 10 rows of unique, picked to resemble a target" in picked.text and "> “دانشجویان" in picked.text
    assert (picked.data.language, picked.data.size_categories) == (["fa"], ["n<1K"])
    trained = ModelCard.load("trained/README.md")
    assert (trained.data.language, trained.data.pipeline_tag, trained.data.base_model) == (
        ["fa"],
        "text-generation",
        None,
    )
    assert "after 1 more step of training" in trained.text
    assert re.search(r"# A model, trained on \d+ tokens of text\n", trained.text)
    assert re.findall(r"\| \d\. ([\w-]+) \|", trained.text) == ["dedup", "select", "extend-vocab", "pack"]


def test_a_summary_counts_one_row_in_the_singular():
    assert str(hd.convert(corpus_rows(1))).startswith("1 row in, 1 out")


def test_a_card_of_packs_lists_only_the_options_that_bear_on_its_rows(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    of_pictures = [chat("<image>", "a", image="a.png")]
    asked = {"overflow", "learn", "max_pixels"}
    for name, rows, expected in [
        ("documents", corpus_rows(5), {"overflow"}),
        ("chats", random_chats(9), {"overflow", "learn"}),
        ("pictures", of_pictures, asked),
    ]:
        hd.pack(rows, byte_tokenizer(True), 2048, overflow="split", media_root=tmp_path).save(tmp_path / name)
        card = DatasetCard.load(tmp_path / name / "README.md").text
        assert {option for option in asked if f"| {option} |" in card} == expected


def test_a_base_model_from_the_hub_is_named_through_later_steps(hub, tmp_path):
    tokenizer = byte_tokenizer()
    tokenizer.save_pretrained(tmp_path / "base")
    tiny_mistral(len(tokenizer)).save_pretrained(tmp_path / "base")
    hub.add("model", "them/base", {file.name: file.read_bytes() for file in (tmp_path / "base").iterdir()})
    extended = hd.extend_vocab("them/base", ["zebra"], resize_model="them/base").save(tmp_path / "extended")
    trained = hd.train_model(hd.pack(target_rows(), extended, 32), extended, steps=1).save(tmp_path / "trained")
    card = ModelCard.load(trained / "README.md")
    assert card.data.base_model == "them/base" and "| 1. extend-vocab | 1 | 1 | them/base |" in card.text


def test_the_weights_plot_shows_a_few_picks_and_none_below_the_cut_off(tmp_path):
    series = {"eligible": [900_000, 90_000, 9000, 30], "selected": [0, 0, 20, 30]}
    plot_cut_off(tmp_path / "plot.png", [0, 1, 2, 3, 4], series, 2.5, "weight")
    pixels = np.asarray(Image.open(tmp_path / "plot.png"))[40:]  # below the legend
    picks, line = ((pixels == ImageColor.getrgb(colour)).all(axis=2) for colour in (BLUE, RED))
    assert picks.mean() > 0.03
    assert line.nonzero()[1].max() + 1 == picks.nonzero()[1].min()


@pytest.mark.parametrize(("extra", "needs_newer"), [([1, 2], False), ([1, "a"], True)])
def test_a_card_names_the_datasets_release_that_a_column_needs(tmp_path, extra, needs_newer):
    rows = [{"text": f"row {number}", "extra": value} for number, value in enumerate(extra)]
    folder = hd.dedup(rows).save(tmp_path / "out")
    assert ("It needs `datasets` 4.7 or newer" in (folder / "README.md").read_text()) == needs_newer


def test_parquet_files_have_a_page_index(tmp_path):
    folder = hd.tokenize(corpus_rows(5), byte_tokenizer()).save(tmp_path / "out")
    group = pq.read_metadata(folder / "data/train-00000-of-00001.parquet").row_group(0)
    assert all(group.column(number).has_offset_index for number in range(group.num_columns))


@pytest.mark.parametrize(
    ("working_folder", "sources", "title", "name"),
    [
        (".", ["shelf/papers"], "shelf/papers", "shelf/papers/old/c.md"),
        ("elsewhere", ["../shelf/papers"], "papers", "papers/old/c.md"),
        ("elsewhere", ["../shelf/*/*/*.md"], "papers/old", "papers/old/c.md"),
        ("shelf", ["papers", "notes.md"], "papers and notes.md", "papers/old/c.md"),
        ("shelf/papers", ["."], "5 sources", "old/c.md"),
    ],
)
def test_a_card_names_a_folder_and_the_paths_in_it(tmp_path, monkeypatch, working_folder, sources, title, name):
    names = ["notes", "papers/a", "papers/b", "papers/old/c", "papers/old/d", "papers/old/e"]
    write_files(tmp_path, {f"shelf/{one}.md": f"The text of {one}." for one in names} | {"elsewhere/empty": ""})
    monkeypatch.chdir(tmp_path / working_folder)
    card = (hd.convert(sources).save(tmp_path / "out") / "README.md").read_text()
    assert f"converted rows of {title}\n" in card
    assert f"| {name} | data | 1 |" in card
