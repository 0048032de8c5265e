"""A rank file holds no pattern, so one is known, named or refused."""

import random

import pytest
from tiktoken_ext import openai_public
from transformers import AutoTokenizer

import hf_dataprep as hd
from hf_dataprep.tokenizer import patterns
from hf_dataprep.tokenizer.formats import KNOWN_RANKS
from hf_dataprep.tokenizer.loading import load_tokenizer
from tests.support.files import shared, write_rows
from tests.support.processes import command
from tests.support.tokenizers import SAMPLE, from_hub, mana

TEXTS = ["in 2024", *SAMPLE]
ROWS = [{"text": text} for text in TEXTS]


def ids(tokenizer, **options):
    return list(hd.tokenize(ROWS, tokenizer, **options).dataset["input_ids"])


def extend(base):
    return hd.extend_vocab(base, words=["estoppel"])


def test_gpt2s_ranks_get_its_pattern_whatever_the_name_and_order(tmp_path):
    folder = from_hub("openai-community/gpt2")
    exported = hd.ManaTokenizer.from_file(f"{folder}/tokenizer.json").export(tmp_path / "a.tiktoken")
    lines = exported.read_bytes().splitlines()
    random.Random(0).shuffle(lines)
    (file := tmp_path / "qwen.tiktoken").write_bytes(b"\r\n".join(lines))
    assert ids(file) == AutoTokenizer.from_pretrained(folder)(TEXTS)["input_ids"]
    assert min(extend(file).new_tokens.values()) == 50257  # after <|endoftext|>, which the file does not list
    assert extend(file).encoding.encode("in 2024") == ids(file)[0]


def test_qwens_ranks_need_no_pattern():
    assert load_tokenizer(shared("golden/extend/qwen.tiktoken")).pattern == patterns.PATTERNS["qwen"]


@pytest.mark.parametrize("name", ["r50k_base", "p50k_base", "cl100k_base", "o200k_base"])
def test_openais_ranks_have_tiktokens_checksum_and_chunks(name, monkeypatch):
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda url, expected_hash: expected_hash)
    theirs = getattr(openai_public, name)()
    known = KNOWN_RANKS[name]
    assert known.sha256 == theirs["mergeable_ranks"]
    assert known.first_free_id > max(theirs["special_tokens"].values())
    for text in patterns.PROBES:
        # tiktoken keeps the white space that ends a text whole, where none of these vocabularies has a merge to make.
        text += "."
        assert patterns.split(text, patterns.resolve(known.pattern)) == patterns.split(text, theirs["pat_str"])


def test_unknown_ranks_take_a_pattern_and_are_refused_without_one(tmp_path):
    tokenizer = mana(600, pattern="gpt2")
    file = tokenizer.export(tmp_path / "gpt2.tiktoken")
    expected = tokenizer(TEXTS, split_special_tokens=True)["input_ids"]
    assert ids(file, pattern="gpt2") == hd.TextEncoder(file, pattern="gpt2").encode(TEXTS).to_pylist() == expected

    assert ids(file, pattern="qwen") != expected
    for open_it in (ids, hd.TextEncoder, hd.ManaTokenizer.from_file, load_tokenizer, extend):
        with pytest.raises(hd.DataprepError, match="holds no pattern"):
            open_it(file)


def test_the_command_names_its_flag(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mana().export("a.tiktoken")
    write_rows(tmp_path / "a.jsonl", ROWS)
    with pytest.raises(hd.DataprepError, match="Give --pattern"):
        command("tokenize a.jsonl --tokenizer a.tiktoken --out guessed")
    command("tokenize a.jsonl --tokenizer a.tiktoken --pattern persian --out named")
    assert (tmp_path / "named").is_dir()


def test_a_pattern_is_refused_where_it_would_be_ignored(tmp_path):
    tokenizer = mana()
    tokenizer.save_pretrained(tmp_path / "folder")
    for given in (tokenizer, tmp_path / "folder", tmp_path / "folder/tokenizer.json"):
        with pytest.raises(hd.DataprepError, match="has its own pattern"):
            ids(given, pattern="gpt2")
    with pytest.raises(hd.DataprepError, match="`pattern` must be"):
        ids(tokenizer.export(tmp_path / "a.tiktoken"), pattern="gtp2")
