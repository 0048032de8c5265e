"""Models with more, or stranger, per-token tables than an embedding and a head. The script tries all the others."""

import copy
import os

import pytest
import torch
import transformers

import hf_dataprep as hd
from scripts import sweep_architectures as sweep
from tests.support import bases
from tests.support.releases import from_transformers
from tests.support.tiers import only_in_full_suite
from tests.support.tokenizers import tiny_mistral

WORDS = ["zq", "zx", "qx", "jq"]


def extend(**options):
    return hd.extend_vocab(bases.plain(), words=WORDS, **options)


@pytest.mark.parametrize(
    "name",
    [
        "BertLMHeadModel",  # two tied biases
        "DeepseekV4ForCausalLM",  # a table of experts
        "DoryForCausalLM",  # a scale for each logit
        "Gemma3nForCausalLM",  # a second table that is shorter
    ],
)
def test_an_architecture_is_resized_rightly(name):
    only_in_full_suite("it builds, saves and loads a model")
    from_transformers(name)
    assert sweep.try_architecture(name) == sweep.Outcome(sweep.RESIZED)


def test_the_sweep_notices_a_wrong_row(monkeypatch):
    monkeypatch.setattr("hf_dataprep.model.resizing._set_rows_to_means", lambda *_: None)
    assert sweep.try_architecture("GPT2LMHeadModel").kind == sweep.WRONG


def test_gemma_4_gets_the_mean_in_its_table_for_each_layer():
    model = sweep.tiny_model(from_transformers("Gemma4ForCausalLM").__name__)
    old = model.model.embed_tokens_per_layer.weight.clone()
    result = hd.extend_vocab(bases.plain(), words=[" lantern"])
    table = result.resize(model).model.embed_tokens_per_layer.weight
    sub_tokens = bases.encode(bases.plain(), " lantern")
    torch.testing.assert_close(table[result.new_tokens[b" lantern"]], old[sub_tokens].mean(0))
    assert torch.equal(table[:300], old) and len(table) == model.config.vocab_size_per_layer_input


def test_mllama_keeps_its_eight_spare_rows(tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
    token_ids = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}
    text = {"vocab_size": 300, "num_attention_heads": 2, "num_key_value_heads": 1, "cross_attention_layers": [1]}
    vision = {"attention_heads": 2, "num_global_layers": 1, "image_size": 28, "vision_output_dim": 32}
    config = transformers.MllamaConfig(
        text_config=text | sizes | token_ids, vision_config=vision | sizes, image_token_index=300
    )
    old = transformers.MllamaForConditionalGeneration(config)
    with pytest.raises(hd.DataprepError, match=r"image_token_index.*start_id=301"):
        extend().resize(old)

    base = bases.plain(special={"<|image|>": 300})
    folder = hd.extend_vocab(base, words=WORDS, resize_model=copy.deepcopy(old)).save(tmp_path / "out")
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    assert (len(model.lm_head.weight), len(model.get_input_embeddings().weight)) == (305, 313)
    assert torch.equal(model.get_input_embeddings().weight[:301], old.get_input_embeddings().weight[:301])


def test_a_bias_with_tokens_along_its_second_axis():
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    model = transformers.BartForConditionalGeneration(transformers.BartConfig(vocab_size=300, **sizes))
    old = model.final_logits_bias.normal_().clone()
    result = extend()
    bias = result.resize(model).final_logits_bias
    assert bias.shape == (1, 304)
    torch.testing.assert_close(bias[0, result.new_tokens[b"zq"]], old[0, list(b"zq")].mean())


def test_a_head_without_padding_grows_inside_a_padded_vocabulary(monkeypatch):
    monkeypatch.setitem(sweep.SETTINGS, "inkling2_text", {"vocab_size": 320})
    model = extend().resize(sweep.build(from_transformers("Inkling2ForCausalLM"), sweep.RECIPES[0]))
    assert (model.config.vocab_size, model.config.unpadded_vocab_size) == (320, 304)
    assert sweep.run(model, 303).logits.shape[-1] == 304


def test_a_matrix_that_only_happens_to_have_as_many_rows_is_left_alone():
    config = transformers.GPT2Config(vocab_size=300, n_positions=300, n_inner=300, n_embd=16, n_layer=1, n_head=2)
    model = transformers.GPT2LMHeadModel(config)
    old = copy.deepcopy(model.state_dict())
    changed = {name for name, weight in extend().resize(model).state_dict().items() if not weight.equal(old[name])}
    assert changed == {"transformer.wte.weight", "lm_head.weight"}


def test_a_subclass_that_needs_more_than_a_config():
    class Scaled(transformers.MistralForCausalLM):
        def __init__(self, config, scale):
            super().__init__(config)
            self.scale = scale

    assert extend().resize(Scaled(tiny_mistral(300).config, 2)).lm_head.out_features == 304


@pytest.mark.parametrize(
    ("name", "cause"),
    [("MoshiForCausalLM", "301 rows for 300 tokens"), ("Apertus1p5TextForCausalLM", "only the first 200")],
)
def test_a_refused_model_is_left_as_it_was(name, cause):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
    own = {"ffn_dim": 16} if "Moshi" in name else {"intermediate_size": 16, "output_vocab_size": 200}
    model_class = from_transformers(name)
    model = model_class(model_class.config_class(vocab_size=300, **sizes, **own))
    old = copy.deepcopy(model)
    with pytest.raises(hd.DataprepError, match=f"cannot be resized.*{cause}"):
        extend().resize(model)
    assert model.config == old.config
    torch.testing.assert_close(model.state_dict(), old.state_dict())


@pytest.mark.parametrize(
    ("setting", "value", "fault"),
    [("vocab_size", 310, "cannot load it again"), ("num_hidden_layers", 3, "its config and its weights disagree")],
)
def test_a_model_that_does_not_reload_is_not_written(setting, value, fault, tmp_path):
    result = extend(resize_model=tiny_mistral(300))
    setattr(result.model.config, setting, value)
    with pytest.raises(hd.DataprepError, match=fault):
        result.save(tmp_path / "out")
    assert not list(tmp_path.glob("*out*"))


def test_weights_are_as_readable_as_the_other_files(tmp_path):
    usual_umask = os.umask(0o022)
    try:
        folder = extend(resize_model=tiny_mistral(300)).save(tmp_path / "out")
    finally:
        os.umask(usual_umask)
    assert (folder / "model.safetensors").stat().st_mode & 0o777 == 0o644
