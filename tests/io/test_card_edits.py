"""A card that was edited by hand, and then `overwrite`."""

import random
import shutil
import uuid

import fsspec
import pytest
from huggingface_hub import DatasetCard

import hf_dataprep as hd
from tests.support.files import FIXTURES, corpus_rows

KEPT = "out.kept-1/README.before-overwrite.md"


@pytest.fixture
def card(tmp_path):
    return hd.dedup(corpus_rows(20)).save(tmp_path / "out") / "README.md"


def edit(card, old, new):
    assert old in card.read_text()
    card.write_text(card.read_text().replace(old, new, 1))


def overwrite(card, rows=30):
    hd.dedup(corpus_rows(rows)).save(card.parent, overwrite=True)
    return DatasetCard.load(card)


def test_an_unedited_card_is_simply_replaced(card, tmp_path, caplog):
    overwrite(card)
    assert card.read_bytes() == (hd.dedup(corpus_rows(30)).save(tmp_path / "fresh") / "README.md").read_bytes()
    assert not caplog.text


@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff\n", "\r\n")], ids=["plain", "Notepad"])
def test_every_kind_of_edit_stays_through_several_runs(card, tmp_path, caplog, start, line_end):
    edit(card, "tags:\n", "license: mit\nconfigs_note: mine\ntags:\n- law\n")
    edit(card, "task_categories:\n- text-generation\n", "")
    edit(card, "\n---\n", "\n- config_name: extra\n  data_files: extra/*\n---\nBefore.\n")
    edit(card, "## Use\n", "## Use\n\nInside.\n\n```sh\none\n\ntwo\n```\n")
    edit(card, "## Limits", "## Caveats")
    edit(card, "## Provenance\n\n", "")
    card.write_text(start + card.read_text() + "\nAfter.\n", newline=line_end)

    for rows in (30, 40):
        merged = overwrite(card, rows)
        fresh = DatasetCard.load(hd.dedup(corpus_rows(rows)).save(tmp_path / str(rows)) / "README.md")
        assert (merged.data.license, merged.data.tags[0], merged.data.task_categories) == ("mit", "law", None)
        assert merged.data.configs == [*fresh.data.configs, {"config_name": "extra", "data_files": "extra/*"}]
        expected = fresh.text.replace("## Use\n", "## Use\n\nInside.\n\n```sh\none\n\ntwo\n```\n")
        expected = expected.replace("## Limits", "## Caveats").replace("## Provenance\n\n", "")
        assert merged.text.split() == ["Before.", *expected.split(), "After."]
    assert not caplog.text and not list(tmp_path.glob("*.kept-*"))


def test_paragraphs_added_anywhere_stay_once_and_in_order(card):
    generator = random.Random(0)
    notes = []
    for rows in range(21, 29):
        head, mark, text = card.read_text().partition("## Use\n")
        paragraphs = text.split("\n\n")
        paragraphs.insert(generator.randrange(1, len(paragraphs)), note := f"Note {rows}.")
        card.write_text(head + mark + "\n\n".join(paragraphs))
        notes = sorted([*notes, note], key=card.read_text().index)
        assert [line for line in overwrite(card, rows).text.splitlines() if line.startswith("Note ")] == notes


def test_where_an_edit_meets_a_new_figure_both_stay(card, caplog):
    row = next(line for line in card.read_text().splitlines() if "| data | 20 |" in line)
    edit(card, row, row.replace("| 20 |", "| twenty |"))
    text = overwrite(card).text
    assert "| twenty |" in text and "| 30 |" in text and "it is there twice" in caplog.text


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("tags:\n", "tags: [unclosed\n"),
        ("tags:\n", "# a remark\ntags:\n"),
        ("split: train", "split: all"),
        ("<!-- hf-dataprep: as written", "<!-- damaged"),
    ],
)
def test_a_card_whose_edits_cannot_all_be_carried_over_is_kept(card, tmp_path, caplog, old, new):
    edit(card, old, new)
    edited = card.read_bytes()
    assert overwrite(card).data.configs[0]["data_files"][0]["split"] == "train"
    assert (tmp_path / KEPT).read_bytes() == edited and "may have had edits" in caplog.text


def test_a_card_from_before_stamps_is_kept_and_its_notes_go_on(tmp_path):
    card = shutil.copytree(FIXTURES / "recipe-state-v1" / "made" / "tiny", tmp_path / "out") / "README.md"
    edit(card, "tags:\n", "license: mit\ntags:\n")
    card.write_text(edited := card.read_text() + "\nAfter.\n")
    merged = overwrite(card)
    assert merged.data.license == "mit" and merged.text.endswith("After.\n") and "synthetic seq" not in merged.text
    assert (tmp_path / KEPT).read_text() == edited


def test_an_edit_stays_in_object_storage():
    store = fsspec.filesystem("memory")
    url = hd.dedup(corpus_rows(20)).save(f"memory://{uuid.uuid4().hex}/out")
    store.pipe(f"{url}/README.md", store.cat(f"{url}/README.md").replace(b"## Use\n", b"## Use\n\nMine.\n"))
    hd.dedup(corpus_rows(30)).save(url, overwrite=True)
    assert b"## Use\n\nMine.\n" in store.cat(f"{url}/README.md")
