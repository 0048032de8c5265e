"""A saved folder, as programs other than transformers read it."""

import json

import pytest
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer
from transformers import AutoTokenizer

import hf_dataprep as hd
from hf_dataprep.tokenizer.patterns import PROBES
from hf_dataprep.vocab import llama_cpp
from tests.support import bases
from tests.support.bases import encode
from tests.support.processes import run
from tests.support.releases import skip_under_lowest_transformers
from tests.support.tiers import only_in_full_suite
from tests.support.tokenizers import MISTRAL, from_hub, mistral, tiny_mistral

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def file_ids(folder, text):
    return Tokenizer.from_file(f"{folder}/tokenizer.json").encode(text).ids


@pytest.fixture
def like_smol(tmp_path):
    """Its file keeps digits apart, and its class does not."""
    folder = tmp_path / "base"
    bases.smol().save_pretrained(folder)
    config = json.loads((folder / "tokenizer_config.json").read_text())
    config |= {"tokenizer_class": "GPT2Tokenizer", "bos_token": "<|im_end|>", "unk_token": "<|im_end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def test_smollm2_keeps_its_ids_in_both_readers(tmp_path):
    skip_under_lowest_transformers("drops no rule of SmolLM2's file, so its two readers agree")
    source, text = from_hub(SMOL), "a\n\n1. b"
    base = AutoTokenizer.from_pretrained(source)
    assert file_ids(source, text) != encode(base, text)
    folder = hd.extend_vocab(source, words=["شیراز"]).save(tmp_path / "out")
    assert file_ids(folder, text) == file_ids(source, text)
    assert encode(AutoTokenizer.from_pretrained(folder), text) == encode(base, text)


@pytest.mark.parametrize("as_object", [False, True])
def test_the_file_keeps_its_rules_through_two_extensions(as_object, like_smol, tmp_path):
    base = AutoTokenizer.from_pretrained(like_smol) if as_object else like_smol
    folder = hd.extend_vocab(hd.extend_vocab(base, words=["zq"]), words=["qx"]).save(tmp_path / "out")
    old, new = (json.loads((one / "tokenizer.json").read_text()) for one in (like_smol, folder))
    assert new["pre_tokenizer"] == old["pre_tokenizer"] and "Digits" in str(old["pre_tokenizer"])
    assert "Digits" not in str(AutoTokenizer.from_pretrained(folder).backend_tokenizer.pre_tokenizer)
    assert file_ids(folder, "zq\nqx") == [300, 10, 301]


def test_a_word_that_only_the_file_splits_is_warned_of(like_smol, tmp_path, caplog):
    hd.extend_vocab(like_smol, words=["97"]).save(tmp_path / "out")
    assert "Outside transformers, the word '97' is not one token" in caplog.text


def test_tokenizer_model_gives_the_same_ids(tmp_path):
    only_in_full_suite("it checks a whole vocabulary")
    folder = hd.extend_vocab(mistral("v1"), words=["marlinspike", "饕餮"]).save(tmp_path / "out")
    old = SentencePieceProcessor(str(MISTRAL["v1"]))
    new = SentencePieceProcessor(str(folder / "tokenizer.model"))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert len(new) == len(tokenizer) and (new.bos_id(), new.eos_id(), new.unk_id()) == (1, 2, 0)
    assert new.encode("a marlinspike", out_type=str) == ["▁a", "▁marlinspike"]
    assert new.encode(bases.texts()) == [encode(tokenizer, text) for text in bases.texts()]
    assert new.encode(list(PROBES)) == old.encode(list(PROBES))


def test_a_tokenizer_model_with_other_ids_is_not_written(tmp_path, monkeypatch, caplog):
    only_in_full_suite("it checks a whole vocabulary")
    in_order = llama_cpp.merges_of
    monkeypatch.setattr(llama_cpp, "merges_of", lambda spec: in_order(spec)[::-1])
    folder = hd.extend_vocab(mistral("v1"), words=["marlinspike"]).save(tmp_path / "out")
    assert "No tokenizer.model was written" in caplog.text and not (folder / "tokenizer.model").exists()


CONVERTER = """
import sys
from conversion import ModelBase, TextModel

def main():
    print(TextModel().get_vocab_base_pre(None), *sys.argv[2:])
"""
CONVERSION = """
class ModelBase: ...

class TextModel(ModelBase):
    def get_vocab_base_pre(self, tokenizer):
        return tokenizer.encode({text!r})
"""


def test_the_folders_script_shows_llama_cpp_the_first_base_after_three_jobs(tmp_path):
    """The converter here is a stand-in, which prints the ids that the real one hashes."""
    text = llama_cpp._HASHED_TEXT
    (tmp_path / "convert_hf_to_gguf.py").write_text(CONVERTER)
    (tmp_path / "conversion.py").write_text(CONVERSION.format(text=text), encoding="utf-8")
    pruned = hd.prune_vocab(bases.gpt2(), bases.rows(), 280, resize_model=tiny_mistral(301))
    extended = hd.extend_vocab(pruned.save(tmp_path / "pruned"), words=["工作"], resize_model=True)
    start = extended.save(tmp_path / "extended")
    folder = hd.train_model(hd.pack(bases.rows(2), start, 32), start, steps=1).save(tmp_path / "trained")
    assert extended.tokenizer.encode(text) != bases.gpt2().encode(text)
    printed = run([folder / "convert_to_gguf.py", ".", "--outfile", "a.gguf"], tmp_path)
    assert printed.stdout == f"{bases.gpt2().encode(text)} --outfile a.gguf\n", printed.stderr
