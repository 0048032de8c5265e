import copy
import json

import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_dataprep as hd
from tests.support import bases
from tests.support.files import target_rows
from tests.support.releases import from_transformers
from tests.support.tokenizers import tiny_mistral

CORPUS = target_rows()
SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
SIZES |= {"num_hidden_layers": 2, "vocab_size": 302, "bos_token_id": 300, "eos_token_id": 301, "pad_token_id": 301}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "image_size": 8, "patch_size": 4}


def causal(model_type, **settings):
    return AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(model_type, **SIZES | settings))


def gemma4():
    model_type = from_transformers("Gemma4TextConfig").model_type
    return causal(model_type, vocab_size_per_layer_input=302, hidden_size_per_layer_input=4, head_dim=8)


def llava():
    vision = VISION | {"model_type": "clip_vision_model", "num_attention_heads": 2}
    config = transformers.LlavaConfig(text_config=dict(SIZES), vision_config=vision, image_token_index=300)
    config.vocab_size = 7  # published configs keep stale copies
    return transformers.LlavaForConditionalGeneration(config)


def mllama():
    vision = VISION | {"attention_heads": 2, "num_global_layers": 1, "intermediate_layers_indices": [0]}
    text = SIZES | {"cross_attention_layers": [1]}
    config = transformers.MllamaConfig(text_config=text, vision_config=vision, image_token_index=300)
    return transformers.MllamaForConditionalGeneration(config)


MODELS = {
    "tied": lambda: causal("gpt2"),
    "padded, in half precision": lambda: causal("llama", vocab_size=320, dtype=torch.bfloat16),
    "a head with a bias": lambda: causal("phi"),
    "a table for each layer": gemma4,
    "nested configs": llava,
    "an embedding longer than the head": mllama,
}


@pytest.fixture(scope="module")
def pruned():
    return hd.prune_vocab(bases.llama3(), CORPUS, 275)


@pytest.mark.parametrize("name", MODELS)
def test_kept_tokens_keep_their_logits_through_a_saved_folder(name, pruned, tmp_path):
    torch.manual_seed(0)
    old = MODELS[name]().eval()
    model = pruned.resize(copy.deepcopy(old))
    model.save_pretrained(tmp_path)
    loaded = type(old).from_pretrained(tmp_path)
    kept = list(pruned.id_map)
    old_ids = torch.tensor([[*kept[250:273], 301]])
    new_ids = torch.tensor([[pruned.id_map[old_id] for old_id in old_ids[0].tolist()]])
    expected = old(input_ids=old_ids).logits[..., kept]
    for new in (model, loaded):
        output = new(input_ids=new_ids, labels=new_ids)
        torch.testing.assert_close(output.logits, expected)
        assert output.loss.isfinite()
        assert new.config.get_text_config().eos_token_id == new.generation_config.eos_token_id == 274
        assert getattr(new.config, "image_token_index", 273) == 273
        assert new.get_input_embeddings().padding_idx in (None, 274)
        assert len(list(new.parameters())) == len(list(old.parameters()))  # so ties are as they were


def test_the_ids_that_a_model_names_are_kept_and_renumbered(pruned, tmp_path):
    rare = max(set(range(300)) - pruned.id_map.keys())
    model = tiny_mistral(302, bos_token_id=300, eos_token_id=[301, rare])
    model.generation_config.suppress_tokens = [*range(256, 302)]
    with pytest.raises(hd.DataprepError, match=f"eos_token_id is {rare}.*`keep_ids`"):
        pruned.resize(model)
    assert model.config.vocab_size == len(model.lm_head.weight) == 302
    hd.prune_vocab(bases.llama3(), CORPUS, 275, keep_ids=[rare]).resize(copy.deepcopy(model))

    model.save_pretrained(tmp_path / "model")
    (tmp_path / "model" / "processor_config.json").write_text('{"image_token_id": 300, "patch_size": 300}')
    result = hd.prune_vocab(bases.llama3(), CORPUS, 275, resize_model=tmp_path / "model")
    folder = result.save(tmp_path / "out")
    loaded, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    assert loaded.config.eos_token_id == [tokenizer.eos_token_id, result.id_map[rare]]
    assert loaded.generation_config.eos_token_id == loaded.config.eos_token_id
    assert loaded.generation_config.suppress_tokens == [*range(256, 275)]
    assert json.loads((folder / "processor_config.json").read_text()) == {"image_token_id": 273, "patch_size": 300}
    figures = result.report["model"]
    assert figures["parameters_before"] - figures["parameters_after"] == 2 * 16 * (302 - 275)


def test_a_model_that_computes_with_its_ids_is_refused_and_left_whole(pruned):
    model = causal("llama")
    model.model.embed_tokens.register_forward_hook(lambda _, inputs, output: output + (inputs[0] % 7)[..., None])
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(hd.DataprepError, match="would get other logits"):
        pruned.resize(model)
    torch.testing.assert_close(model.state_dict(), before)
    assert (model.config.vocab_size, model.generation_config.eos_token_id, model.training) == (302, 301, True)


def test_other_things_are_refused(pruned):
    for model, message in [
        ("a/name", "takes a transformers model"),
        (pruned.resize(causal("llama")), "another tokenizer"),
        (tiny_mistral(280), "as it was before pruning"),
        (causal("llama").to("meta"), "offloaded"),
    ]:
        with pytest.raises(hd.DataprepError, match=message):
            pruned.resize(model)


def test_pruning_then_extending_swaps_tokens_at_the_same_size():
    base, texts = bases.llama3(), bases.texts()
    pruned = hd.prune_vocab(base, bases.rows(), 272)
    swapped = hd.extend_vocab(pruned, corpus=bases.rows(), new_tokens=30)
    model = swapped.resize(pruned.resize(causal("llama")), init="mean")
    assert len(swapped.tokenizer) == len(base) == model.config.vocab_size
    assert bases.count_tokens(swapped.tokenizer, texts) < 0.8 * bases.count_tokens(base, texts)
    assert model.config.eos_token_id == swapped.tokenizer.eos_token_id == 271
