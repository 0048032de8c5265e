import json
import os
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import fsspec
import numpy as np
import pyarrow.parquet as pq
import pytest
from datasets import load_dataset
from tokenizers import Tokenizer, models

import hf_dataprep as hd
from tests.support.files import FIXTURES, corpus_rows, folder_bytes, write_rows
from tests.support.processes import command
from tests.support.tokenizers import mana

ROWS = [*corpus_rows(40), {"text": ""}, {"text": "سلام"}, {"text": ""}]
TEXTS = [row["text"] for row in ROWS]


def tokenized(rows=ROWS, **options):
    return hd.tokenize(rows, mana(), **{"append_eos": True} | options)


def with_highest_id(folder, highest_id):
    """A tokenizer of few tokens, whose end token has that id."""
    return hd.ManaTokenizer.from_file(
        mana().export(folder / "a.tiktoken"), pattern="persian", special_tokens={"<|end|>": highest_id}
    )


def pair(prefix):
    return [Path(f"{prefix}{ending}").read_bytes() for ending in (".bin", ".idx")]


@pytest.mark.parametrize("append_eos", [True, False])
@pytest.mark.parametrize(("highest_id", "dtype"), [(65_535, np.uint16), (65_536, np.int32)])
def test_megatron_reads_them_and_writes_the_same_bytes(megatron, tmp_path, small_shards, highest_id, dtype, append_eos):
    tokenizer = with_highest_id(tmp_path, highest_id)
    expected = [[*ids, highest_id] for ids in tokenizer(TEXTS)["input_ids"]]
    write_rows(tmp_path / "a.jsonl", ROWS)
    prefix = hd.tokenize(tmp_path / "a.jsonl", tokenizer, append_eos=append_eos).save_megatron(tmp_path / "new/v1.2")

    dataset = megatron.indexed_dataset.IndexedDataset(str(prefix))
    assert dataset.index.dtype == dtype
    assert [dataset[number].tolist() for number in range(len(dataset))] == expected

    builder = megatron.indexed_dataset.IndexedDatasetBuilder(str(tmp_path / "theirs.bin"), dtype=dtype)
    for ids in expected:
        builder.add_document(ids, [len(ids)])
    builder.finalize(str(tmp_path / "theirs.idx"))
    assert pair(prefix) == pair(tmp_path / "theirs")


def test_megatrons_training_samples_hold_the_documents(megatron, tmp_path):
    result = tokenized()
    end_id = mana().eos_token_id
    config = megatron.gpt_dataset.GPTDatasetConfig(
        random_seed=0,
        sequence_length=64,
        blend=([str(result.save_megatron(tmp_path / "a"))], None),
        split="1,0,0",
        path_to_cache=str(tmp_path / "cache"),
        tokenizer=SimpleNamespace(eod=end_id, vocab_size=len(mana()), unique_identifiers={}),
        reset_position_ids=True,
        reset_attention_mask=True,
        eod_mask_loss=True,
    )
    builder = megatron.blended_megatron_dataset_builder.BlendedMegatronDatasetBuilder
    train, _, _ = builder(megatron.gpt_dataset.GPTDataset, [None] * 3, lambda: True, config).build()

    in_order = np.argsort(train.shuffle_index)
    stream = [token for number in in_order for token in train[number]["tokens"].tolist()]
    documents = list(result.dataset["input_ids"])
    expected = [token for number in train.document_index for token in documents[number]]
    assert stream == expected[: (len(expected) - 1) // 64 * 64]


def test_the_fixture_which_megatrons_builder_wrote(tmp_path):
    result = hd.tokenize([{"text": "ab cd"}, {"text": "ab"}], FIXTURES / "tokenizer-v1", append_eos=True)
    assert pair(result.save_megatron(tmp_path / "a")) == pair(FIXTURES / "megatron-v1/tokens")


def test_the_command_adds_them_to_a_folder_that_still_opens(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "a.jsonl", ROWS)
    mana().save_pretrained("mana")
    command("tokenize a.jsonl --tokenizer mana --megatron --out out")
    assert "data path is out/megatron/tokens" in capsys.readouterr().out
    assert pair("out/megatron/tokens") == pair(tokenized().save_megatron("direct"))
    report = json.loads(Path("out/report.json").read_text())
    assert report["megatron"] == {"prefix": "megatron/tokens", "dtype": "uint16"}
    assert {"megatron/tokens.bin", "megatron/tokens.idx"} < set(report["files"])
    assert "`megatron/tokens`" in Path("out/README.md").read_text()
    assert len(load_dataset("out", split="train")) == tokenized("out").report["rows_in"] == len(ROWS)

    assert report["tokens"] == len(Path("out/megatron/tokens.bin").read_bytes()) // 2


def test_each_document_ends_once(tmp_path):
    assert pair(tokenized(append_eos=False).save_megatron(tmp_path / "a")) == pair(
        tokenized().save_megatron(tmp_path / "b")
    )
    assert np.fromfile(tmp_path / "a.bin", np.uint16).tolist().count(mana().eos_token_id) == len(ROWS)


def test_a_url(tmp_path):
    url = f"memory://{tmp_path.name}/a"
    tokenized(ROWS[:2]).save_megatron(url)
    assert tokenized().save_megatron(url, overwrite=True) == url
    stored = fsspec.filesystem("memory").cat(f"/{tmp_path.name}", recursive=True, on_error="omit")
    assert [stored[name] for name in sorted(stored)] == pair(tokenized().save_megatron(tmp_path / "a"))


@pytest.mark.parametrize("ending", [".bin", ".idx"])
def test_neither_an_existing_file_nor_an_input_is_replaced(tmp_path, ending):
    write_rows(file := tmp_path / f"a{ending}", ROWS)
    before = folder_bytes(tmp_path)
    with pytest.raises(hd.DataprepError, match="already exists"):
        tokenized().save_megatron(tmp_path / "a")
    with pytest.raises(hd.DataprepError, match="would replace an input"):
        tokenized(hd.Source(file, format="jsonl")).save_megatron(tmp_path / "a", overwrite=True)
    assert folder_bytes(tmp_path) == before


def test_what_megatron_could_not_open_is_refused(tmp_path):
    for name in ("a.bin", "a.idx", "folder/", "."):
        with pytest.raises(hd.DataprepError, match="is no prefix"):
            tokenized().save_megatron(f"{tmp_path}/{name}")
    with pytest.raises(hd.DataprepError, match="need an end token"):
        hd.tokenize(ROWS, Tokenizer(models.WordLevel({"a": 0}, "a"))).save_megatron(tmp_path / "a")
    assert not list(tmp_path.iterdir())


def test_a_failure_while_writing_keeps_the_old_pair(tmp_path, monkeypatch):
    tokenized(ROWS[:2]).save_megatron(tmp_path / "a")
    before = folder_bytes(tmp_path)

    def fill_the_disk(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("hf_dataprep.tokenizer.megatron._write_entries", fill_the_disk)
    with pytest.raises(hd.DataprepError, match="No space left"):
        tokenized().save_megatron(tmp_path / "a", overwrite=True)
    assert folder_bytes(tmp_path) == before


@pytest.mark.parametrize("failing", [".bin", ".idx"])
def test_a_failure_while_placing_leaves_neither_file(tmp_path, monkeypatch, failing):
    tokenized(ROWS[:2]).save_megatron(tmp_path / "a")
    replace = os.replace
    had_index = []

    def replace_or_fail(draft, target):
        had_index.append((tmp_path / "a.idx").exists())  # what a kill at this moment would leave
        if Path(target).suffix == failing:
            raise OSError(5, "Input/output error")
        return replace(draft, target)

    monkeypatch.setattr(os, "replace", replace_or_fail)
    with pytest.raises(hd.DataprepError, match="was not written"):
        tokenized().save_megatron(tmp_path / "a", overwrite=True)
    assert not list(tmp_path.iterdir())
    assert not any(had_index)


def peak_bytes(folder, row_count):
    (folder / "a.jsonl").write_text('{"text": "the court shall"}\n' * row_count)
    result = tokenized(folder / "a.jsonl")
    tracemalloc.start()
    try:
        result.save_megatron(folder / "a", overwrite=True)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_does_not_grow_with_the_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_dataprep.io.formats.blocks.BLOCK_BYTES", 50_000)
    monkeypatch.setattr("hf_dataprep.io.formats.streams.READ_BYTES", 50_000)
    few, many = 40_000, 240_000
    before = peak_bytes(tmp_path, few)
    assert peak_bytes(tmp_path, many) - before < many - few  # under a byte a row, where the index has 20


@pytest.mark.parametrize("highest_id", [65_535, 65_536])
def test_the_rows_have_32_bit_ids_however_they_were_stored(tmp_path, highest_id):
    result = hd.tokenize(ROWS, with_highest_id(tmp_path, highest_id), append_eos=True)
    result.save(tmp_path / "out")
    for table in (result.dataset.data.table, pq.read_table(tmp_path / "out/data")):
        assert table.schema.field("input_ids").type.value_type == "int32"
        assert {ids[-1] for ids in table["input_ids"].to_pylist()} == {highest_id}
