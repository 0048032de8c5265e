"""Telling tokenizers apart by what they do, and finding the tokens that start and end a text."""

import json
import shutil

import pytest
from tokenizers import Tokenizer
from transformers import AutoTokenizer, ByT5Tokenizer, PreTrainedTokenizerFast

import hf_dataprep as hd
from hf_dataprep.tokenizer.identity import (
    end_of_text_id,
    has_digest,
    has_other_tokens,
    start_of_text_id,
    tokenizer_digest,
)
from hf_dataprep.tokenizer.loading import load_tokenizer, serialize
from hf_dataprep.tokenizer.patterns import PROBES
from hf_dataprep.tokenizer.snapshots import TokenizerSnapshot, load_quickly
from tests.support.files import FIXTURES
from tests.support.processes import python
from tests.support.tokenizers import ROWS, from_hub, mana, mistral

BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
TEXT = {"Sequence": {"id": "A", "type_id": 0}}


@pytest.fixture(scope="module")
def serialized():
    return serialize(mana(300))


def template(*pieces):
    special = {"s": {"id": "s", "ids": [5], "tokens": ["s"]}}
    return {"type": "TemplateProcessing", "single": list(pieces), "pair": [TEXT], "special_tokens": special}


def swap_two_tokens(spec):
    vocabulary = spec["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]


SAME = {
    "an idle template": lambda spec: spec.update(post_processor=template(TEXT)),
    "offsets": lambda spec: spec.update(post_processor=BYTE_LEVEL),
    "an empty normaliser": lambda spec: spec.update(normalizer={"type": "Sequence", "normalizers": []}),
    "merges as strings": lambda spec: spec["model"].update(merges=[" ".join(m) for m in spec["model"]["merges"]]),
    "the vocabulary's order": lambda spec: spec["model"].update(vocab=dict(reversed(spec["model"]["vocab"].items()))),
    "an empty prefix": lambda spec: spec["model"].update(continuing_subword_prefix=""),
    "truncation": lambda spec: spec.update(truncation={"max_length": 9999, "strategy": "LongestFirst", "stride": 0}),
    "no decoder": lambda spec: spec.update(decoder=None),
}
OTHER = {
    "two tokens swapped": swap_two_tokens,
    "a merge less": lambda spec: spec["model"]["merges"].pop(),
    "the merges' order": lambda spec: spec["model"]["merges"].reverse(),
    "a normaliser": lambda spec: spec.update(normalizer={"type": "NFC"}),
    "a pre-tokenizer": lambda spec: spec.update(pre_tokenizer=BYTE_LEVEL | {"use_regex": False}),
    "a start token": lambda spec: spec.update(post_processor=template({"SpecialToken": {"id": "s"}}, TEXT)),
    "a token that takes a space": lambda spec: spec["added_tokens"][0].update(lstrip=True),
}


def changed(serialized, change):
    spec = json.loads(serialized)
    change(spec)
    return json.dumps(spec, indent=1)


@pytest.mark.parametrize("name", SAME)
def test_the_spelling_of_a_file_does_not_count(serialized, name):
    respelled = changed(serialized, SAME[name])
    one, other = ([Tokenizer.from_str(file).encode(text).ids for text in PROBES] for file in (serialized, respelled))
    assert one == other
    assert tokenizer_digest(respelled) == tokenizer_digest(serialized)


@pytest.mark.parametrize("name", OTHER)
def test_whatever_decides_the_ids_counts(serialized, name):
    assert not has_digest(changed(serialized, OTHER[name]), tokenizer_digest(serialized))


@pytest.mark.parametrize("name", ["mana", "v3", "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_tokenizer_that_is_loaded_and_saved_again_is_the_same(name, tmp_path):
    first = mana(300) if name == "mana" else mistral(name) if name == "v3" else load_tokenizer(from_hub(name))
    first.save_pretrained(tmp_path / "once")
    again = AutoTokenizer.from_pretrained(tmp_path / "once", trust_remote_code=False)
    again(["a", "b c"], truncation=True, max_length=1)
    again.save_pretrained(tmp_path / "twice")
    forms = [again, load_quickly(tmp_path / "twice"), load_tokenizer(tmp_path / "twice" / "tokenizer.json")]
    assert {tokenizer_digest(form) for form in forms} == {tokenizer_digest(first)}


def test_stored_digests_keep_their_meaning():
    report = json.loads((FIXTURES / "tokenized-v1" / "report.json").read_text(encoding="utf-8"))
    for stated in (report["options"]["tokenizer_digest"], "tokens:264:11f31c9e66a5d53d:e42160ad05d90182"):
        assert has_digest(load_tokenizer(FIXTURES / "tokenizer-v1"), stated)
        assert not has_digest(load_tokenizer(FIXTURES / "extended-v1"), stated)


def test_a_tokenizer_without_a_file_has_a_digest_too(serialized):
    stated = tokenizer_digest(ByT5Tokenizer())
    assert has_digest(ByT5Tokenizer(), stated)
    assert not has_digest(ByT5Tokenizer(extra_ids=5), stated)
    assert not has_digest(ByT5Tokenizer(), tokenizer_digest(serialized))


def test_tokens_that_were_added_since_leave_the_ids_their_meaning(serialized):
    longer, swapped = (
        PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(file))
        for file in (serialized, changed(serialized, swap_two_tokens))
    )
    longer.add_tokens(["<pad>"])
    stated = tokenizer_digest(serialized)
    assert not has_digest(longer, stated) and not has_other_tokens(longer, stated)
    assert has_other_tokens(swapped, stated)


@pytest.mark.parametrize(
    ("bos", "eos", "others", "start", "end"),
    [
        ("<|im_start|>", "<|im_end|>", ["<|endoftext|>"], "<|endoftext|>", "<|endoftext|>"),  # SmolLM2-Instruct
        (None, "<|im_end|>", ["<|endoftext|>"], "<|endoftext|>", "<|endoftext|>"),  # Qwen
        ("<|begin_of_text|>", "<|eot_id|>", ["<|end_of_text|>"], "<|begin_of_text|>", "<|end_of_text|>"),  # Llama 3
        ("<bos>", "<end_of_turn>", ["</s>", "<eos>"], "<bos>", "<eos>"),  # Gemma
        ("<s>", "<|end|>", ["</s>", "<|endoftext|>"], "<s>", "<|endoftext|>"),  # Phi
        ("<s>", "</s>", ["<|endoftext|>"], "<s>", "</s>"),
        (None, "<in the template>", ["</s>"], "</s>", "</s>"),
        (None, "<chosen>", ["<|endoftext|>"], "<chosen>", "<chosen>"),
        (None, "<|im_end|>", [], "<|im_end|>", "<|im_end|>"),
        (None, None, [], None, None),
    ],
)
def test_the_start_and_the_end_of_a_text(serialized, tmp_path, bos, eos, others, start, end):
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(serialized),
        bos_token=bos,
        eos_token=eos,
        extra_special_tokens=others,
        chat_template="{{ messages[0].content }}<in the template>",
    )
    tokenizer.save_pretrained(tmp_path)
    snapshot = load_quickly(tmp_path)
    assert isinstance(snapshot, TokenizerSnapshot)
    ids = tokenizer.get_vocab()
    for form in (tokenizer, snapshot):
        assert (start_of_text_id(form), end_of_text_id(form)) == (ids.get(start), ids.get(end))


@pytest.mark.parametrize(
    "change",
    [{}, {"bos_token": "<|user|>", "split_special_tokens": True}, {"eos_token": "<new>"}, {"chat_template": "a"}],
)
def test_a_mana_folder_s_snapshot_is_what_transformers_makes_of_it(tmp_path, change):
    folder = shutil.copytree(FIXTURES / "tokenizer-v1", tmp_path / "mana")
    config = folder / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    snapshot, loaded = load_quickly(folder), load_tokenizer(folder)
    names = (
        "chat_template special_tokens_map all_special_tokens bos_token_id eos_token_id split_special_tokens vocab_size"
    )
    for name in names.split():
        assert getattr(snapshot, name) == getattr(loaded, name), name
    assert (snapshot.get_vocab(), len(snapshot)) == (loaded.get_vocab(), len(loaded))
    assert serialize(snapshot) == serialize(loaded)


def test_a_trained_tokenizer_encodes_without_transformers(tmp_path):
    trained = hd.train_tokenizer(ROWS, 300)
    trained.save(tmp_path / "mana")
    code = "import hf_dataprep as hd; print(hd.TextEncoder('mana').encode(['the court']).to_pylist())"
    ids = python(code, tmp_path, without=["transformers"], environment={"HF_DATAPREP_CACHE": str(tmp_path / "cache")})
    assert ids == [trained.tokenizer.encode("the court")]
