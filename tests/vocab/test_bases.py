import json

import pytest
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer

import hf_dataprep as hd
from hf_dataprep.tokenizer.loading import load_tokenizer, serialize
from hf_dataprep.tokenizer.patterns import PROBES
from tests.support import bases
from tests.support.bases import count_tokens, encode
from tests.support.tokenizers import from_hub, mana, mistral

STYLES = {"gpt2": bases.gpt2, "qwen2": bases.qwen2, "llama3": bases.llama3, "smol": bases.smol, "mana": mana}
STYLES["stop words"] = lambda: mana(stop_list_size=10)


def assert_extends(base, extended):
    old, new = (json.loads(serialize(one))["model"]["merges"] for one in (base, extended))
    assert new[: len(old)] == old
    assert base.get_vocab().items() <= extended.get_vocab().items()
    assert sorted(extended.get_vocab().values()) == list(range(len(extended)))
    assert extended.get_added_vocab() == base.get_added_vocab()
    for name in ("special_tokens_map", "eos_token_id", "chat_template", "padding_side", "model_max_length"):
        assert getattr(extended, name) == getattr(base, name)
    for text in [*PROBES, *bases.texts(5, seed=1)]:
        assert len(extended.encode(text)) <= len(base.encode(text))
        assert extended.decode(extended.encode(text)) == base.decode(base.encode(text))


@pytest.mark.parametrize("style", STYLES)
def test_extending_twice_keeps_everything(style, tmp_path):
    base = STYLES[style]()
    before = serialize(base)
    first = hd.extend_vocab(base, corpus=bases.rows(), new_tokens=100)
    assert len(first.tokenizer) == len(base) + 100 and type(first.tokenizer) is type(base)
    assert first.report["savings"]["tokens_before"] == count_tokens(base, bases.texts())
    assert first.report["savings"]["tokens_after"] == count_tokens(first.tokenizer, bases.texts())
    second = hd.extend_vocab(first.save(tmp_path / "first"), words=[" Isfahan", "اصفهان"])
    reloaded = AutoTokenizer.from_pretrained(second.save(tmp_path / "second"))
    assert_extends(base, reloaded)
    assert_extends(first.tokenizer, reloaded)
    assert len(encode(reloaded, "اصفهان Isfahan")) == 2
    assert serialize(base) == before


def test_the_end_id_of_a_qwen2_style_base_survives_a_reload(tmp_path):
    base = bases.qwen2()
    assert "<|im_end|>" not in json.loads(serialize(base))["model"]["vocab"]
    folder = hd.extend_vocab(base, corpus=bases.rows(), new_tokens=100).save(tmp_path / "out")
    reloaded = AutoTokenizer.from_pretrained(folder)
    assert reloaded.eos_token_id == base.eos_token_id == 301 and len(reloaded) == len(base) + 100
    assert Tokenizer.from_file(str(folder / "tokenizer.json")).encode("<|im_end|>").ids == [301]


def test_a_new_word_does_not_break_its_neighbours():
    base = load_tokenizer(from_hub("openai-community/gpt2"))
    extended = hd.extend_vocab(base, words=["cardio"]).tokenizer
    assert len(encode(extended, "cardio")) == 1
    assert len(encode(extended, " the cardiology")) <= len(encode(base, " the cardiology")) == 3


@pytest.mark.parametrize("version", ["v1", "v3"])
def test_mistral_words(version, tmp_path):
    base = mistral(version)
    result = hd.extend_vocab(base, words=["Shiraz", "饕餮", "the", "New York", "<0x41>"], leading_space=True)
    reloaded = AutoTokenizer.from_pretrained(result.save(tmp_path / "out"))
    assert reloaded.tokenize("to Shiraz now") == ["▁to", "▁Shiraz", "▁now"]
    assert reloaded.decode(encode(reloaded, "to Shiraz now")) == "to Shiraz now"
    assert reloaded.tokenize("(饕餮 饕餮") == ["▁(", "饕餮", "▁饕餮"]
    assert list(result.new_tokens)[:2] == ["饕".encode(), "餮".encode()]
    assert [row["word"] for row in result.report["skipped_rows"]] == ["the", "New York", "<0x41>"]
    sentencepiece = SentencePieceProcessor(str(tmp_path / "out" / "tokenizer.model"))
    assert sentencepiece.encode("to Shiraz (饕餮") == encode(reloaded, "to Shiraz (饕餮")
    assert_extends(base, reloaded)


def test_mistral_corpus():
    base, texts = mistral("v1"), [*bases.texts(), "rare 🦩", *["<0x4a> <0x4a>\n\n   x"] * 50]
    result = hd.extend_vocab(base, corpus=[{"text": text} for text in texts], new_tokens=120)
    tokens = [token.decode() for token in result.new_tokens]
    assert len(tokens) == 120 and set(tokens[:2]) == set("饕餮") and "🦩" not in tokens
    assert not any("▁" in token[1:] or "\n" in token or "<0x0A>" in token or token == "<0x4a>" for token in tokens)
    assert result.report["savings"]["tokens_before"] == count_tokens(base, texts)
    assert result.report["savings"]["tokens_after"] == count_tokens(result.tokenizer, texts)
    assert [result.tokenizer.decode(encode(result.tokenizer, text)) for text in texts] == texts


def test_tekken():
    base = mistral("tekken")
    extended = hd.extend_vocab(base, words=[" Shirazology"]).tokenizer
    assert encode(extended, "[INST] Shirazology[/INST]") == [3, len(extended) - 1, 4]
    assert extended.get_added_vocab() == base.get_added_vocab()


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (models.WordPiece({"[UNK]": 0, "a": 1}), "WordPiece"),
        (models.Unigram([("<unk>", 0.0), ("a", -1.0)], 0), "Unigram"),
        (models.BPE({"a": 0}, []), "without byte fallback"),
        (models.BPE({"a": 0}, [], end_of_word_suffix="</w>"), "ends of words"),
        (models.BPE({"a": 0}, [], dropout=0.1), "dropout"),
    ],
)
def test_other_tokenizers_are_refused(model, cause):
    backend = Tokenizer(model)
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    with pytest.raises(hd.DataprepError, match=f"cannot be extended.*{cause}"):
        hd.extend_vocab(backend, words=["aa"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either"),
        ({"words": ["a"], "corpus": [{"text": "a"}]}, "either"),
        ({"corpus": [{"text": "a"}]}, "needs `new_tokens`"),
        ({"corpus": [{"text": "a"}], "new_tokens": 0}, "new_tokens"),
        ({"corpus": [{"text": ""}], "new_tokens": 1}, "empty"),
        ({"words": ["a"], "new_tokens": 3}, "for a corpus"),
        ({"words": {}}, "no words"),
        ({"words": {"a\udc80": 1}}, "not text"),
        ({"words": "absent.tsv"}, "absent.tsv"),
        ({"words": ["a"], "pattern": "gpt2"}, "for rank files"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(hd.DataprepError, match=message):
        hd.extend_vocab(bases.gpt2(), **options)


@pytest.mark.parametrize(
    ("make", "damage", "fault"),
    [
        (bases.gpt2, lambda extension: extension.merges.pop(), "cannot be reached"),
        (bases.gpt2, lambda extension: setattr(extension, "start_id", 299), "share an id"),
        (bases.encoding, lambda extension: extension.tokens.pop(), "not one token"),
    ],
)
def test_a_faulty_extension_is_not_written(make, damage, fault, tmp_path):
    result = hd.extend_vocab(make(), words=["Shiraz"])
    damage(result._extension)
    with pytest.raises(hd.DataprepError, match=fault):
        result.save(tmp_path / "out")
    assert not list(tmp_path.glob("*out*"))
