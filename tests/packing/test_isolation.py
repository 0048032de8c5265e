"""On tiny random models of each kind, the collator keeps chats apart, and changes nothing outside itself."""

import pickle

import pytest
import torch
import transformers
from datasets import Dataset
from transformers import AutoConfig, AutoModelForCausalLM, Trainer, TrainingArguments
from trl import SFTConfig, SFTTrainer

import hf_dataprep as hd
from tests.support.chats import byte_tokenizer, chat, encode
from tests.support.media import assert_indices_cover_the_context, collate, greys, plain
from tests.support.releases import IS_LOWEST_TRANSFORMERS

ROWS = [chat("a" * 20, "some longer answer of many more tokens"), chat("b", "cd", "e", "fg"), chat("hi", "jk")] * 2
WINDOW = 32
SIZES = {
    "vocab_size": 320,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
SETTINGS = {
    "llama": {"sliding_window": 4},  # a key that Llama does not read
    "gpt2": {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0},
    "mistral": {"sliding_window": WINDOW},
    "gemma2": {"sliding_window": WINDOW, "head_dim": 16},
    "llama4_text": {
        "attention_chunk_size": WINDOW,
        "head_dim": 16,
        "intermediate_size_mlp": 32,
        "num_local_experts": 2,
        "no_rope_layers": [1, 0],
    },
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mamba": {"state_size": 4},
    "mamba2": {"state_size": 4, "num_heads": 4, "head_dim": 16, "n_groups": 1, "chunk_size": 16},
    "granitemoehybrid": {
        "layer_types": ["mamba", "attention"] if IS_LOWEST_TRANSFORMERS else ["linear_attention", "full_attention"],
        "mamba_n_heads": 4,
        "mamba_d_state": 4,
        "mamba_chunk_size": 16,
        "num_local_experts": 2,
        "shared_intermediate_size": 32,
    },
    "bloom": {},
    "mpt": {},
    "rwkv": {},
    "openai-gpt": {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0},  # it takes positions, but masks without them
}
WINDOWED = ["mistral", "gemma2", "llama4_text"]
PLAIN = ["llama", "gpt2", *WINDOWED]
LEAKY = ["lfm2", "mamba", "mamba2", "granitemoehybrid", "bloom", "mpt", "rwkv", "openai-gpt", "qwen2_5_vl"]


def tiny(name, **options):
    torch.manual_seed(0)
    if name != "qwen2_5_vl":
        return AutoModelForCausalLM.from_config(AutoConfig.for_model(name, **SIZES | SETTINGS[name]), **options)
    text = SIZES | {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3], "rope_theta": 1e4}}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    config = AutoConfig.for_model(name, text_config=text, vision_config=vision)
    return transformers.AutoModelForImageTextToText.from_config(config, **options)


@pytest.fixture(scope="module")
def tokenizer():
    return byte_tokenizer()


@pytest.fixture(scope="module")
def packs(tokenizer):
    return hd.pack(ROWS, tokenizer, 100, strategy="in_order").dataset


@pytest.fixture(scope="module")
def chats(tokenizer):
    return encode(ROWS, tokenizer)


def loss_alone(model, chats):
    """The mean over all learned tokens, with a forward pass for each chat."""
    losses = []
    for row in chats:
        logits = model(input_ids=torch.tensor([row["input_ids"]]), use_cache=False).logits[0, :-1]
        labels = torch.tensor(row["labels"][1:])
        losses.append(torch.nn.functional.cross_entropy(logits, labels, reduction="none")[labels >= 0])
    return pytest.approx(torch.cat(losses).mean().item(), abs=2e-5)


def loss_of_a_step(model, collator, rows, folder, **settings):
    arguments = TrainingArguments(folder, max_steps=1, report_to=[], use_cpu=True, save_strategy="no", **settings)
    return Trainer(model, arguments, collator, rows).train().training_loss


@pytest.mark.parametrize("name", [*PLAIN, *LEAKY])
def test_the_default_is_right_on_every_model(tokenizer, packs, chats, tmp_path, name):
    model = tiny(name)
    expected = loss_alone(model, chats)
    for collator in (hd.PackedCollator(tokenizer), hd.PackedCollator(tokenizer, model=model)):
        assert len(pickle.dumps(collator)) < 2000  # without the model
        assert model(**collator(list(packs))).loss.item() == expected
        assert hd.check_isolation(model, collator) < 1e-4
        assert loss_of_a_step(tiny(name), collator, packs, tmp_path, remove_unused_columns=False) == expected


@pytest.mark.parametrize("name", ["llama", "lfm2", "mamba"])
def test_trl_trains_rightly_with_the_collator(tokenizer, packs, chats, tmp_path, name):
    for knows_the_model in (False, True):
        model = tiny(name)
        expected = loss_alone(model, chats)
        collator = hd.PackedCollator(tokenizer, model=model if knows_the_model else None)
        settings = {"max_steps": 1, "report_to": [], "use_cpu": True, "save_strategy": "no", "bf16": False}
        trainer = SFTTrainer(model, SFTConfig(tmp_path, **settings), collator, packs, processing_class=tokenizer)
        assert trainer.train().training_loss == expected


@pytest.mark.parametrize("name", ["llama", "gpt2", "mistral", "gemma2", "qwen2_5_vl"])
def test_packs_stay_packed_on_a_model_that_keeps_chats_apart(tokenizer, packs, chats, tmp_path, name):
    model = tiny(name)
    expected = loss_alone(model, chats)
    for options, rows in [({}, len(packs)), ({"flatten": True}, 1), ({"mask_dtype": model.dtype}, len(packs))]:
        batch = hd.PackedCollator(tokenizer, model=model, **options)(list(packs))
        assert len(batch["input_ids"]) == rows < len(chats)
        assert model(**batch).loss.item() == expected
    assert loss_of_a_step(model, hd.PackedCollator(tokenizer, model=model), packs, tmp_path) == expected


@pytest.mark.parametrize("name", LEAKY)
def test_these_models_do_leak_in_packed_rows(tokenizer, packs, chats, name):
    model = tiny(name)
    packed = hd.PackedCollator(tokenizer, unpack=False, flash_attention=False)
    assert model(**packed(list(packs))).loss.item() != loss_alone(model, chats)
    with pytest.raises(hd.DataprepError, match="not kept apart"):
        hd.check_isolation(model, packed)


@pytest.mark.parametrize("name", ["lfm2", "mamba", "bloom", "openai-gpt"])
def test_packed_rows_are_refused_where_they_would_leak(tokenizer, name):
    for options in ({"flatten": True}, {"unpack": False}):
        with pytest.raises(hd.DataprepError, match="not kept apart"):
            hd.PackedCollator(tokenizer, model=tiny(name), **options)


def test_the_collator_changes_nothing_global_and_leaves_the_model_as_it_was(tokenizer):
    model = tiny("gpt2").train()
    random_state = torch.get_rng_state()
    hd.PackedCollator(tokenizer)
    hd.PackedCollator(tokenizer, model=model)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert all(module.training and not module._forward_hooks for module in model.modules())
    assert not torch.nn.modules.module._has_any_global_hook()

    layer, inputs = torch.nn.Linear(2, 2), torch.ones(1, 2)
    assert torch.equal(torch.export.export(layer, (inputs,)).module()(inputs), layer(inputs))


def test_a_model_that_cannot_run_yet_is_not_trusted(tokenizer, packs, chats, caplog):
    model = tiny("llama").to("meta")
    assert len(hd.PackedCollator(tokenizer, model=model)(list(packs))["input_ids"]) == len(chats)
    assert "could not be tried" in caplog.text
    with pytest.raises(hd.DataprepError, match="could not be tried"):
        hd.PackedCollator(tokenizer, model=model, flatten=True)
    assert len(hd.PackedCollator(tokenizer, model=model, unpack=False)(list(packs))["input_ids"]) == len(packs)


def test_flash_attention_which_cannot_run_on_a_cpu_is_given_the_bounds(tokenizer, packs):
    model = tiny("llama")
    model.config._attn_implementation_internal = "flash_attention_2"
    batch = hd.PackedCollator(tokenizer, model=model)(list(packs))
    assert len(batch["input_ids"]) == len(packs) and "cu_seq_lens_q" in batch


@pytest.mark.parametrize("name", ["llama", "mamba"])
def test_rows_of_one_chat_need_no_bounds(tokenizer, chats, tmp_path, name):
    model = tiny(name)
    expected = loss_alone(model, chats)
    assert loss_of_a_step(model, hd.PackedCollator(tokenizer), Dataset.from_list(chats), tmp_path) == expected


def test_packs_whose_bounds_the_trainer_dropped_are_refused(tokenizer, packs, tmp_path):
    model = tiny("mamba")
    for collator in (hd.PackedCollator(tokenizer), hd.PackedCollator(tokenizer, model=model)):
        with pytest.raises(hd.DataprepError, match="remove_unused_columns=False"):
            loss_of_a_step(model, collator, packs, tmp_path)

    # A document, and then a later piece of another, which has no BOS.
    pack = {"input_ids": [tokenizer.bos_token_id, 5, 6, 7, 8, 9], "labels": [-100, 5, 6, -100, 8, 9]}
    with pytest.raises(hd.DataprepError, match="may hold several chats"):
        hd.PackedCollator(tokenizer)([pack])


@pytest.mark.parametrize("name", WINDOWED)
def test_the_check_finds_a_mask_that_hides_the_window(tokenizer, name):
    model = tiny(name)
    collator = hd.PackedCollator(tokenizer, mask_dtype=model.dtype, unpack=False)
    assert hd.check_isolation(model, collator, max_length=WINDOW) < 1e-4
    with pytest.raises(hd.DataprepError, match="window of 32"):
        hd.check_isolation(model, collator)


def test_rows_so_long_that_a_chats_place_would_matter_are_unpacked(tokenizer, packs, chats):
    """Llama 4 scales its queries by their place in the row, once that passes `floor_scale`."""
    config = AutoConfig.for_model("llama4_text", **SIZES | SETTINGS["llama4_text"] | {"floor_scale": 24})
    model = AutoModelForCausalLM.from_config(config)
    with pytest.raises(hd.DataprepError, match="not kept apart"):
        hd.check_isolation(model, hd.PackedCollator(tokenizer, unpack=False))

    collator = hd.PackedCollator(tokenizer, model=model)
    assert hd.check_isolation(model, collator) < 1e-4
    assert model(**collator(list(packs))).loss.item() == loss_alone(model, chats)
    assert len(collator(list(hd.pack([chat("a", "b")] * 2, tokenizer, 100).dataset))["input_ids"]) == 1


def test_a_flat_batch_is_that_of_transformers_own_collator(tokenizer, packs, chats):
    theirs = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True, return_seq_idx=True)(chats)
    ours = hd.PackedCollator(tokenizer, model=tiny("llama"), flatten=True)(list(packs))
    assert ours.keys() - theirs.keys() <= {"use_cache"}
    for name, expected in theirs.items():
        torch.testing.assert_close(ours[name], expected)


@pytest.mark.parametrize("option", ["flatten", "unpack"])
def test_pictures_follow_their_tokens_into_other_rows(option):
    tokenizer = byte_tokenizer(media=True)
    rows = [chat("<image>q", "a", image=plain(grey)) for grey in (10, 20, 30)]
    batch = collate(rows, tokenizer, {"unpack": False} | {option: True}, max_num_image=2)
    assert len(batch["input_ids"]) == (1 if option == "flatten" else 3)
    assert greys(batch) == [10, 20, 30]
    assert_indices_cover_the_context(batch, tokenizer)


def test_options_that_do_not_go_together(tokenizer):
    for options, message in [
        ({"flatten": True, "unpack": True}, "Choose one"),
        ({"flatten": True, "style": "megatron", "max_length": 8}, "need `style"),
        ({"flatten": True}, "need `model`"),
        ({"mask_dtype": torch.float32}, "need `model`"),
        ({"model": torch.nn.Linear(1, 1)}, "transformers model"),
    ]:
        with pytest.raises(hd.DataprepError, match=message):
            hd.PackedCollator(tokenizer, **options)
