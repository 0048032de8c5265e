import numpy as np
import pytest
from datasets import Dataset, load_dataset
from datasets.fingerprint import Hasher
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer, ByT5Tokenizer

import hf_dataprep as hd
from hf_dataprep.bpe.engines.chunk_encoder import ChunkEncoder
from tests.support.files import read_rows, shared, write_rows
from tests.support.processes import assert_clean_error, cli
from tests.support.tokenizers import AWKWARD, ROWS, SAMPLE, from_hub, mana, mistral

TEXTS = [*SAMPLE, "a<|end|>b </s> [INST] [SEP]<|endoftext|>", "x\U00011db0y\U00010d50 1", "a" * 200_000, "ه" * 200_000]
TOKENIZERS = {
    "mana": (mana, "kernel"),
    "stop words": (lambda: mana(stop_list_size=9), "kernel"),
    "custom pattern": (lambda: mana(pattern=r"\p{L}+|[0-9]"), "fastokens"),
    "gpt2": (lambda: AutoTokenizer.from_pretrained(from_hub("openai-community/gpt2")), "kernel"),
    "smol": (lambda: AutoTokenizer.from_pretrained(from_hub("HuggingFaceTB/SmolLM2-135M-Instruct")), None),
    "bert": (lambda: AutoTokenizer.from_pretrained(from_hub("google-bert/bert-base-uncased")), "tokenizers"),
    "mistral v3": (lambda: mistral("v3"), None),
    "tekken": (lambda: mistral("tekken"), "fastokens"),
    "no backend": (ByT5Tokenizer, "transformers"),
}


@pytest.mark.parametrize("name", TOKENIZERS)
@pytest.mark.parametrize("options", [{}, {"add_special_tokens": False, "split_special_tokens": True}])
def test_ids_are_the_tokenizers_own(name, options):
    tokenizer, engine = TOKENIZERS[name][0](), TOKENIZERS[name][1]
    encoder = hd.TextEncoder(tokenizer, **options)
    assert encoder.engine == (engine or encoder.engine)

    def check(texts):
        assert encoder.encode(texts).to_pylist() == tokenizer(texts, return_length=True, **options)["input_ids"]

    check(TEXTS)
    given(st.lists(AWKWARD | st.text(), min_size=1))(check)()


def test_real_text_in_many_scripts():
    rows = read_rows(shared("data/multilingual/corpus.jsonl.zst"))[:600]
    texts = [row["text"] for row in rows]
    for tokenizer in (hd.train_tokenizer(rows[:300], 5000).tokenizer, mistral("tekken"), mistral("v3")):
        assert hd.TextEncoder(tokenizer).encode(texts).to_pylist() == tokenizer(texts, return_length=True)["input_ids"]


def test_a_million_spaces():
    tokenizer = mana()
    assert tokenizer.decode(tokenizer.encode(" " * 1_000_000 + "x")) == " " * 1_000_000 + "x"


def test_an_engine_that_differs_is_dropped(monkeypatch, caplog):
    encoder, expected = hd.TextEncoder(tokenizer := mana()), tokenizer(SAMPLE)["input_ids"]
    assert encoder.engine == "kernel"
    monkeypatch.setattr(
        ChunkEncoder, "__call__", lambda _, texts: (np.zeros(0, np.int32), np.zeros(len(texts) + 1, int))
    )
    assert encoder.encode(SAMPLE).to_pylist() == expected
    assert encoder.engine == hd.TextEncoder(tokenizer).engine == "tokenizers"
    assert "differs" in caplog.text


@pytest.mark.parametrize("name", ["mana", "custom pattern"])
def test_in_map_with_processes_after_use_in_the_parent(name):
    tokenizer, dataset = TOKENIZERS[name][0](), Dataset.from_list(ROWS)
    encoder = hd.TextEncoder(tokenizer, append_eos=True)
    fingerprint, expected = (
        Hasher.hash(encoder),
        [[*ids, tokenizer.eos_token_id] for ids in tokenizer(SAMPLE)["input_ids"]],
    )
    for mapped in (
        dataset.map(encoder, batched=True),
        dataset.map(encoder, batched=True, num_proc=2),
        dataset.to_iterable_dataset().map(encoder, batched=True),
    ):
        assert [row["input_ids"] for row in mapped] == expected
    assert Hasher.hash(encoder) == fingerprint


def test_the_command_keeps_columns_and_accounts_for_rows(tmp_path):
    trained = hd.train_tokenizer(ROWS, 400)
    trained.save(tmp_path / "mana")
    rows = [{"id": f"{i:03}", "text": text} for i, text in enumerate(SAMPLE)]
    write_rows(tmp_path / "a.jsonl", [*rows[:5], "bad", *rows[5:]])
    words = ["tokenize", "a.jsonl", "--tokenizer", "mana", "--out", "out"]
    assert_clean_error(cli(*words, cwd=tmp_path), "a.jsonl, line 6")
    assert "1 left out: not a JSON object" in cli(*words, "--on-error", "skip", cwd=tmp_path).stdout
    expected = [row | {"input_ids": trained.tokenizer.encode(row["text"])} for row in rows]
    assert load_dataset(str(tmp_path / "out"), split="train").to_list() == expected
    for kept, names in [([], ["input_ids"]), (["id"], ["id", "input_ids"])]:
        assert hd.tokenize(rows, tmp_path / "mana" / "tokenizer.json", keep_columns=kept).dataset.column_names == names
    for tokenizer, message in [(tmp_path / "a.jsonl", "did not open"), (tmp_path / "absent", "not the folder")]:
        with pytest.raises(hd.DataprepError, match=message):
            hd.tokenize(rows, tokenizer)
