import pickle

import pytest
import torch
from datasets import Dataset
from datasets.fingerprint import Hasher
from hypothesis import given
from hypothesis import strategies as st
from transformers import (
    AddedToken,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    DataCollatorWithPadding,
    PreTrainedTokenizer,
    Trainer,
    TrainingArguments,
)

import hf_dataprep as hd
from tests.support.processes import python
from tests.support.tokenizers import AWKWARD, ROWS, SAMPLE, mana, tiny_mistral

TEXTS = [*SAMPLE, "one<|end|>two <|user|>"]
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "سلام"},
    {"role": "assistant", "content": " درود 😀"},
    {"role": "user", "content": [{"type": "text", "text": "yes"}]},
    {"role": "assistant", "content": "yes"},
]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """The same folder as a ManaTokenizer and as a standard fast tokenizer."""
    folder = hd.train_tokenizer(ROWS, 420, stop_list_size=5).save(tmp_path_factory.mktemp("mana") / "out")
    return hd.ManaTokenizer.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"padding": True},
        {"padding": "max_length", "max_length": 9, "truncation": True, "padding_side": "left"},
        {"padding": True, "pad_to_multiple_of": 8, "return_attention_mask": False},
        {"truncation": True, "max_length": 5, "return_overflowing_tokens": True, "stride": 2},
        {"return_offsets_mapping": True, "return_special_tokens_mask": True, "return_length": True},
        {"split_special_tokens": True},
        {"split_special_tokens": True, "return_offsets_mapping": True},
        {"text_pair": "same", "truncation": True, "max_length": 11, "return_token_type_ids": True},
        {"text_target": "same"},
    ],
)
@pytest.mark.parametrize("texts", [TEXTS, TEXTS[-3:], TEXTS[-1]], ids=["bulk", "few", "one"])
def test_it_behaves_as_a_fast_tokenizer_does(pair, texts, options):
    options = {name: texts if value == "same" else value for name, value in options.items()}
    for side in ("left", "right"):
        pair[0].truncation_side = pair[1].truncation_side = side
        assert dict(pair[0](texts, **options)) == dict(pair[1](texts, **options))


@given(AWKWARD | st.text(), st.sampled_from([1, 400]))
def test_any_text_survives_a_round_trip(pair, text, repeats):
    ids = pair[0].encode(text * repeats)
    assert ids == pair[1].encode(text * repeats)
    assert pair[0].decode(ids) == text * repeats


def test_basics(pair):
    tokenizer, fast = pair
    assert isinstance(tokenizer, PreTrainedTokenizer) and fast.is_fast
    assert len(tokenizer) == tokenizer.vocab_size == len(fast) == 420
    assert tokenizer.eos_token_id == tokenizer.pad_token_id == fast.pad_token_id == 416
    assert tokenizer.get_vocab() == fast.get_vocab()
    assert tokenizer.tokenize(TEXTS[-1]) == fast.tokenize(TEXTS[-1])
    assert tokenizer.decode([0xD8, 97, 416, 417, 9999], skip_special_tokens=True) == "\ufffda"
    assert tokenizer.batch_decode(torch.tensor([[97, 416], [98, 99]])) == ["a<|end|>", "bc"]
    assert tokenizer([])["input_ids"] == []
    assert tokenizer(["a", "b"], is_split_into_words=True)["input_ids"] == [97, 98]
    with pytest.raises(ValueError, match="lone surrogate"):
        tokenizer("\ud800")


def test_batch_encode_and_allowed_special():
    tokenizer, text = mana(260), "<|end|><|user|>"
    tokenizer.padding_side = "left"
    batch = tokenizer.batch_encode(["ab", "c", ""])
    assert batch["input_ids"].tolist() == [[97, 98], [256, 99], [256, 256]]
    assert batch["attention_mask"].tolist() == [[1, 1], [0, 1], [0, 0]]
    assert {values.dtype for values in [*batch.values(), *tokenizer.batch_encode([""]).values()]} == {torch.int64}
    for repeats in (1, 200):
        assert tokenizer.encode(text * repeats, allowed_special="all") == [256, 257] * repeats
        assert tokenizer.encode(text * repeats, allowed_special="none") == list(text.encode()) * repeats
        assert tokenizer.encode(text * repeats, allowed_special={"<|user|>"}) == [*b"<|end|>", 257] * repeats
    assert tokenizer.encode("a", allowed_special="none_raise") == [97]
    for allowed, message in [("none_raise", "holds the special token"), ("some", "allowed_special is")]:
        with pytest.raises(ValueError, match=message):
            tokenizer.batch_encode(["a", text], allowed_special=allowed)


def test_added_tokens_survive_pickling_and_saving(tmp_path):
    tokenizer, text = mana(), "a café  <mask> <img>" * 150
    fingerprint = Hasher.hash(tokenizer)
    tokenizer(TEXTS)
    assert Hasher.hash(tokenizer) == fingerprint
    assert tokenizer.add_tokens(["café", "café", AddedToken("<mask>", lstrip=True)]) == 2
    assert tokenizer.add_special_tokens({"pad_token": "<pad>", "extra_special_tokens": ["<img>"]}) == 2
    tokenizer.padding_side = "left"
    tokenizer.save_pretrained(tmp_path)
    ids = tokenizer.encode(text)
    assert ids[:5] == [97, 32, 400, 401, 32]
    assert tokenizer.decode(ids[:6], skip_special_tokens=True) == "a café<mask> "
    for other in (
        pickle.loads(pickle.dumps(tokenizer)),
        hd.ManaTokenizer.from_pretrained(tmp_path),
        AutoTokenizer.from_pretrained(tmp_path),
    ):
        assert (other.encode(text), len(other), other.pad_token, other.padding_side) == (ids, 404, "<pad>", "left")
    with pytest.raises(ValueError, match="cannot be added"):
        tokenizer.add_tokens(["é"])


def test_chat_template_marks_the_answers(pair):
    for tokenizer in pair:
        chat = tokenizer.apply_chat_template(CHAT, return_assistant_tokens_mask=True)
        learned = [token for token, mask in zip(chat["input_ids"], chat["assistant_masks"], strict=True) if mask]
        assert tokenizer.decode(learned) == " درود 😀<|end|>yes<|end|>"
        prompt = tokenizer.apply_chat_template(CHAT[:2], add_generation_prompt=True)["input_ids"]
        assert tokenizer.decode(prompt) == "<|system|>Be brief.<|end|><|user|>سلام<|end|><|assistant|>"
    options = {"return_assistant_tokens_mask": True, "padding": True, "return_tensors": "pt"}
    ours, theirs = (tokenizer.apply_chat_template([CHAT, CHAT[:3]], **options) for tokenizer in pair)
    assert ours["assistant_masks"].tolist() == theirs["assistant_masks"].tolist()


@pytest.mark.parametrize("writer", ["job", "save_pretrained"])
def test_a_folder_opens_three_ways_with_the_same_ids(tmp_path, writer):
    trained = hd.train_tokenizer(ROWS, 400)
    (trained.save if writer == "job" else trained.tokenizer.save_pretrained)(tmp_path / "saved")
    code = f"""
from transformers import AutoTokenizer
both = [AutoTokenizer.from_pretrained("saved", **options) for options in (dict(trust_remote_code=True), dict())]
both[0].save_pretrained("again")
print(json.dumps([[type(one).__name__, one.is_fast, one({TEXTS!r})["input_ids"]] for one in both]))
"""
    remote, plain = python(code, tmp_path, without=["hf_dataprep", "numba"])
    assert remote[0] == "ManaTokenizer" and plain[1]
    for folder in ("saved", "again"):
        loaded = hd.ManaTokenizer.from_pretrained(tmp_path / folder)
        assert remote[2] == plain[2] == loaded(TEXTS)["input_ids"] == trained.tokenizer(TEXTS)["input_ids"]
        assert len(set(loaded(" می‌خواهم کِتاب‌ها", return_offsets_mapping=True).word_ids())) == 2


def test_train_new_from_iterator_keeps_the_set_up():
    old = mana(pattern="qwen")
    new = old.train_new_from_iterator(iter([["xyzzy xyzzy"], "xyzzy"]), 266, new_special_tokens=["<new>"])
    assert (len(new), new.pattern, new.chat_template, new.eos_token) == (266, old.pattern, old.chat_template, "<|end|>")
    assert new.tokenize("xyzzy<new>") == ["xyzzy", "<new>"]


def test_collators_trainer_and_generate(tmp_path):
    tokenizer = mana()
    rows = Dataset.from_dict({"text": SAMPLE[:16]}).map(
        lambda batch: tokenizer(batch["text"]), batched=True, remove_columns="text"
    )
    assert DataCollatorWithPadding(tokenizer)([rows[0], rows[1]])["input_ids"].shape[0] == 2
    model = tiny_mistral(len(tokenizer))
    arguments = TrainingArguments(
        tmp_path, max_steps=12, learning_rate=0.02, logging_steps=1, report_to=[], use_cpu=True
    )
    collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
    trainer = Trainer(model, arguments, collator, rows, processing_class=tokenizer)
    trainer.train()
    assert trainer.state.log_history[-2]["loss"] < trainer.state.log_history[0]["loss"]
    assert (
        AutoTokenizer.from_pretrained(tmp_path / "checkpoint-12")(TEXTS)["input_ids"] == tokenizer(TEXTS)["input_ids"]
    )
    prompt = tokenizer("the court", return_tensors="pt")
    output = model.generate(**prompt, max_new_tokens=4, min_new_tokens=1, stop_strings=["shall"], tokenizer=tokenizer)
    assert tokenizer.decode(output[0]).startswith("the court")
    assert output.shape[1] > prompt["input_ids"].shape[1]
