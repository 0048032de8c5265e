import copy

import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_dataprep as hd
from tests.support import bases
from tests.support.bases import encode
from tests.support.tokenizers import from_hub, mistral, tiny_mistral

FIVE = ["zq", "zx", "qx", "jq", "zqj"]
SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
IDS = torch.tensor([[5, 99, 250, 7]])


def assert_mean(model, old, token_id, pieces):
    for layer in ("get_input_embeddings", "get_output_embeddings"):
        new_rows, old_rows = (getattr(one, layer)().weight for one in (model, old))
        torch.testing.assert_close(new_rows[token_id], old_rows[pieces].float().mean(0).to(old_rows.dtype))


@torch.no_grad()
def assert_same_logits(model, old, size):
    torch.testing.assert_close(model.eval()(IDS).logits[..., :size], old.eval()(IDS).logits[..., :size])


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(("rows", "dtype"), [(320, torch.float32), (300, torch.float32), (302, torch.bfloat16)])
def test_new_rows_are_means_and_padding_stays(tied, rows, dtype):
    base, old = bases.plain(), tiny_mistral(rows, tie_word_embeddings=tied).to(dtype)
    result = hd.extend_vocab(base, words=FIVE)
    model = result.resize(copy.deepcopy(old))
    assert sorted(result.new_tokens.values()) == [300, 301, 302, 303, 304]
    assert len(model.lm_head.weight) == model.config.vocab_size == max(rows, 305)
    assert (model.lm_head.weight is model.get_input_embeddings().weight) == tied
    assert torch.equal(model.lm_head.weight[305:], old.lm_head.weight[305:])
    for token, token_id in result.new_tokens.items():
        assert_mean(model, old, token_id, encode(base, token.decode()))
    assert_same_logits(model, old, 300)


def test_a_head_with_a_bias_and_padding_to_a_multiple():
    old = transformers.PhiForCausalLM(transformers.PhiConfig(vocab_size=300, pad_token_id=None, **SIZES))
    torch.nn.init.normal_(old.lm_head.bias)
    model = hd.extend_vocab(bases.plain(), words=["zq"]).resize(copy.deepcopy(old), pad_to_multiple_of=64)
    assert model.config.vocab_size == len(model.lm_head.bias) == 320
    torch.testing.assert_close(model.lm_head.bias[300], old.lm_head.bias[list(b"zq")].mean())
    assert_same_logits(model, old, 300)


def test_a_head_that_is_tied_only_in_the_config():
    old = tiny_mistral(300, tie_word_embeddings=True)
    old.lm_head.weight = torch.nn.Parameter(torch.randn(300, 16))
    assert_same_logits(hd.extend_vocab(bases.plain(), words=FIVE).resize(copy.deepcopy(old)), old, 300)


def test_a_tiny_mistral_starts_new_characters_from_their_bytes():
    base, old = mistral("v1"), tiny_mistral(32000)
    result = hd.extend_vocab(base, words=["Shiraz", "饕"])
    model = result.resize(copy.deepcopy(old))
    assert_mean(model, old, result.new_tokens["▁Shiraz".encode()], encode(base, "Shiraz"))
    assert_mean(model, old, 32000, base.convert_tokens_to_ids([f"<0x{byte:02X}>" for byte in "饕".encode()]))
    assert_same_logits(model, old, 32000)


def test_a_vision_language_model(tmp_path):
    text = transformers.LlamaConfig(vocab_size=302, **SIZES)
    vision = transformers.CLIPVisionConfig(image_size=8, patch_size=4, **SIZES)
    config = transformers.LlavaConfig(text_config=text, vision_config=vision, image_token_index=301)
    transformers.LlavaForConditionalGeneration(config).save_pretrained(tmp_path / "model")
    (tmp_path / "model" / "preprocessor_config.json").write_text("{}")
    result = hd.extend_vocab(bases.llama3(), words=FIVE, resize_model=tmp_path / "model")
    model = transformers.AutoModelForImageTextToText.from_pretrained(result.save(tmp_path / "out"))
    ids = torch.tensor([AutoTokenizer.from_pretrained(tmp_path / "out").encode("a\nzqj")])
    assert model.config.text_config.vocab_size == 307 and ids[0, -1] == 306
    torch.testing.assert_close(model(ids, labels=ids).loss, result.model(ids, labels=ids).loss)
    assert (tmp_path / "out" / "preprocessor_config.json").exists()


@pytest.mark.parametrize("make", [bases.qwen2, bases.smol])
def test_a_model_type_that_rebuilds_tokenizers_does_not_change_this_one(make, tmp_path):
    model = transformers.Qwen2ForCausalLM(transformers.Qwen2Config(vocab_size=320, num_key_value_heads=1, **SIZES))
    result = hd.extend_vocab(make(), corpus=bases.rows(), new_tokens=60, resize_model=model, init="mean")
    reloaded, texts = AutoTokenizer.from_pretrained(result.save(tmp_path / "out")), [*bases.texts(), "e\u0301 (the"]
    assert reloaded(texts)["input_ids"] == result.tokenizer(texts)["input_ids"]
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "out").config.vocab_size == len(reloaded)


def test_models_that_do_not_fit_are_refused(tmp_path):
    result = hd.extend_vocab(bases.plain(), words=FIVE)
    with pytest.raises(hd.DataprepError, match="280 embedding rows"):
        result.resize(tiny_mistral(280))
    with pytest.raises(hd.DataprepError, match=r"eos_token_id.*start_id=301"):
        result.resize(tiny_mistral(301, eos_token_id=300))
    with pytest.raises(hd.DataprepError, match="did not open as a model"):
        hd.extend_vocab(bases.plain(), words=FIVE, resize_model=tmp_path)


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_real_models(name, tmp_path):
    source = from_hub(name, weights=True)
    result = hd.extend_vocab(source, corpus=bases.rows(), new_tokens=100, resize_model=True, init="mean")
    folder = result.save(tmp_path / "out")
    base, tokenizer = (AutoTokenizer.from_pretrained(one) for one in (source, folder))
    old, model = (AutoModelForCausalLM.from_pretrained(one) for one in (source, folder))
    assert len(tokenizer) == model.config.vocab_size == len(base) + 100 and model.dtype == old.dtype
    assert tokenizer.chat_template == base.chat_template
    assert result.report["options"]["split_digits"] == ("SmolLM2" in name)
    (token_id,) = encode(tokenizer, " شیراز")
    assert_mean(model, old, token_id, encode(base, " شیراز"))
    assert_same_logits(model.double(), old.double(), len(base))  # float32 sums follow the matrix's shape on some CPUs
