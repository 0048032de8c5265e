"""`pack` with `replay`: the data exactly once, and as much of the replay text as its share asks for."""

import re
from collections import Counter

import pyarrow.parquet as pq
import pytest

import hf_dataprep as hd
from tests.support.chats import byte_tokenizer, random_chats
from tests.support.files import FOOD, LAW, documents, write_rows
from tests.support.processes import command

DATA_ROWS = 100
DATA = [{"text": text} for text in documents(LAW, DATA_ROWS, words=8)]


def replay_rows(count):
    return [{"text": text} for text in documents(FOOD, count, words=8)]


def sequences(dataset):
    """The row that each came from, and its length."""
    return [pair for pack in dataset or () for pair in zip(pack["source_rows"], pack["seq_lengths"], strict=True)]


def share_of_replay(dataset, data_rows=DATA_ROWS):
    found = sequences(dataset)
    return sum(length for row, length in found if row >= data_rows) / sum(length for _, length in found)


@pytest.mark.parametrize("validation_share", [0, 0.2])
@pytest.mark.parametrize(("available", "share"), [(400, 0.2), (400, 0.7), (10, 0.5)])
def test_the_data_is_used_once_and_the_replay_holds_its_share(available, share, validation_share):
    packs = hd.pack(
        DATA,
        byte_tokenizer(),
        256,
        replay=replay_rows(available),
        replay_share=share,
        validation_share=validation_share,
    )
    train = Counter(row for row, _ in sequences(packs.dataset))
    validation = Counter(row for row, _ in sequences(packs.validation))
    assert [(train + validation)[row] for row in range(len(DATA))] == [1] * len(DATA)
    assert not train.keys() & validation.keys() and bool(validation) == bool(validation_share)
    assert (max(train.values()) > 1) == (available == 10)
    assert share_of_replay(packs.dataset) == pytest.approx(share, abs=0.005)
    assert packs.report["sources"][1]["share"] == pytest.approx(share_of_replay(packs.dataset))
    assert packs.report["sources"][1]["share_asked"] == share
    if validation_share and available > 10:
        assert share_of_replay(packs.validation) == pytest.approx(share, abs=0.03)


def test_documents_can_be_replayed_among_chats():
    packs = hd.pack(random_chats(60), byte_tokenizer(), 512, replay=replay_rows(200))
    assert packs.report["kinds"] == ["chats", "documents"]
    assert share_of_replay(packs.dataset, 60) == pytest.approx(0.2, abs=0.01)


def test_the_command_gives_the_same_packs_and_warns_of_much_repeating(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    byte_tokenizer().save_pretrained("tokenizer")
    write_rows(tmp_path / "law.jsonl", DATA)
    write_rows(tmp_path / "food.jsonl", replay_rows(5))
    command("pack law.jsonl --replay food.jsonl --replay-share 0.3 --tokenizer tokenizer --max-length 256 --out packs")
    assert re.search(r"replay text is repeated 10\.\d times.*lower --replay-share", capsys.readouterr().err)
    expected = hd.pack(DATA, "tokenizer", 256, replay=replay_rows(5), replay_share=0.3).dataset
    assert pq.read_table("packs/data")["input_ids"].to_pylist() == expected["input_ids"][:]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA, {"replay_share": 0.5}, "goes with `replay`"),
        (DATA, {"replay": DATA, "mix": "mix.yaml"}, "not both"),
        (None, {"replay": DATA}, "Name that too"),
        (DATA, {"replay": DATA, "replay_share": 20}, "below 1"),
        (DATA, {"replay": [{"text": None}], "on_error": "skip"}, "`replay` has no row that can be packed"),
        ([{"text": None}], {"replay": DATA, "on_error": "skip"}, "The data has no row that can be packed"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(hd.DataprepError, match=message):
        hd.pack(data, byte_tokenizer(), 256, **options)
