"""On tiny random models of each kind, packed chats are kept apart or there is an error, and its advice works."""

import pickle
import re

import pytest
import torch
import transformers
from datasets import Dataset
from transformers import AutoConfig, AutoModelForCausalLM, Trainer, TrainingArguments

import hf_dataprep as hd
from hf_dataprep.trainset.collating.guard import GUARD
from tests.support.chats import byte_tokenizer, chat, encode
from tests.support.media import assert_indices_cover_the_context, collate, greys, plain
from tests.support.releases import IS_TRANSFORMERS_5_0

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
        "layer_types": ["mamba", "attention"] if IS_TRANSFORMERS_5_0 else ["linear_attention", "full_attention"],
        "mamba_n_heads": 4,
        "mamba_d_state": 4,
        "mamba_chunk_size": 16,
        "num_local_experts": 2,
        "shared_intermediate_size": 32,
    },
    "bloom": {},
    "mpt": {},
    "rwkv": {},
}
WINDOWED = ["mistral", "gemma2", "llama4_text"]
PLAIN = ["llama", "gpt2", *WINDOWED]
LEAKY = ["lfm2", "mamba", "mamba2", "granitemoehybrid", "bloom", "qwen2_5_vl"]
REFUSAL = "not kept apart|keep packed sequences apart"  # ours, or transformers'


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


@pytest.fixture(autouse=True)
def no_guard_is_left():
    yield
    GUARD.stop()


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


def advised_collator(error, tokenizer, model):
    """The first collator that the message names."""
    values = {"model": model, "model.dtype": model.dtype, "True": True}
    arguments = re.search(r"PackedCollator\(tokenizer, (.*?)\)", str(error))[1]
    options = {name: values[value] for name, value in re.findall(r"(\w+)=([\w.]+)", arguments)}
    return hd.PackedCollator(tokenizer, **options)


@pytest.mark.parametrize("name", PLAIN)
def test_the_default_is_right_on_attention_models(tokenizer, packs, chats, tmp_path, name):
    model = tiny(name)
    expected = loss_alone(model, chats)
    if IS_TRANSFORMERS_5_0 and name == "llama4_text":
        with pytest.raises(hd.DataprepError, match=REFUSAL) as refusal:
            model(**hd.PackedCollator(tokenizer)(list(packs)))
        assert model(**advised_collator(refusal.value, tokenizer, model)(list(packs))).loss.item() == expected
        return
    for options in ({}, {"flatten": True}, {"unpack": True}, {"model": model, "mask_dtype": model.dtype}):
        collator = hd.PackedCollator(tokenizer, **options)
        assert model(**collator(list(packs))).loss.item() == expected
        assert hd.check_isolation(model, collator) < 1e-4
    assert loss_of_a_step(model, hd.PackedCollator(tokenizer), packs, tmp_path) == expected
    assert not torch.nn.modules.module._has_any_global_hook()


@pytest.mark.parametrize("name", LEAKY)
def test_the_default_raises_where_it_would_leak(tokenizer, packs, chats, tmp_path, name):
    model = tiny(name)
    for options in ({}, {"flash_attention": False}, {"flatten": True}):
        with pytest.raises((hd.DataprepError, ValueError), match=REFUSAL):
            model(**hd.PackedCollator(tokenizer, **options)(list(packs)))
    with pytest.raises((hd.DataprepError, ValueError), match=REFUSAL):
        loss_of_a_step(model, hd.PackedCollator(tokenizer), packs, tmp_path)

    batch = hd.PackedCollator(tokenizer, flash_attention=False)(list(packs))
    GUARD.stop()
    assert model(**batch).loss.item() != loss_alone(model, chats)  # the refusal was needed


@pytest.mark.parametrize("name", LEAKY)
def test_following_the_advice_keeps_chats_apart(tokenizer, packs, chats, tmp_path, name):
    model = tiny(name)
    with pytest.raises(hd.DataprepError, match="not kept apart") as failure:
        hd.check_isolation(model, hd.PackedCollator(tokenizer))
    collator = advised_collator(failure.value, tokenizer, model)
    assert hd.check_isolation(model, collator) < 1e-4
    assert len(pickle.dumps(collator)) < 2000  # without the model
    expected = loss_alone(model, chats)
    assert loss_of_a_step(model, collator, packs, tmp_path, remove_unused_columns=False) == expected


@pytest.mark.parametrize("name", LEAKY)
def test_rows_of_one_chat_still_work_with_the_default(tokenizer, chats, tmp_path, name):
    model = tiny(name)
    expected = loss_alone(model, chats)
    assert loss_of_a_step(model, hd.PackedCollator(tokenizer), Dataset.from_list(chats), tmp_path) == expected


def test_packs_whose_bounds_the_trainer_dropped_are_refused(tokenizer, packs, tmp_path):
    model = tiny("mamba")
    with pytest.raises(hd.DataprepError, match="remove_unused_columns=False"):
        loss_of_a_step(model, hd.PackedCollator(tokenizer, model=model), packs, tmp_path)


def test_a_mask_stands_in_for_positions_only_if_the_layers_get_it(tokenizer, packs, chats):
    batch = hd.PackedCollator(tokenizer, mask_dtype=torch.float32)(list(packs))
    with pytest.raises(hd.DataprepError, match="has recurrent" if IS_TRANSFORMERS_5_0 else "takes no position_ids"):
        tiny("rwkv")(**batch)
    model = tiny("mpt")
    if IS_TRANSFORMERS_5_0:
        with pytest.raises(hd.DataprepError, match="takes no position_ids"):
            model(**batch)
    else:
        assert model(**batch).loss.item() == loss_alone(model, chats)


def test_eager_masks_and_batches_from_workers_are_guarded_too(tokenizer, packs):
    in_a_worker = pickle.loads(pickle.dumps(hd.PackedCollator(tokenizer)))
    with pytest.raises(hd.DataprepError, match="four axes"):
        tiny("qwen2_5_vl", attn_implementation="eager")(**in_a_worker(list(packs)))


@pytest.mark.parametrize("name", WINDOWED)
def test_a_mask_that_hides_the_window_is_refused(tokenizer, packs, chats, name):
    model = tiny(name)
    collator = hd.PackedCollator(tokenizer, mask_dtype=model.dtype)
    short_chats = hd.pack(ROWS[1:3], tokenizer).dataset[0]
    model(**collator([short_chats]))
    hd.check_isolation(model, collator, max_length=WINDOW)  # neither has tried the window, so the guard stays
    with pytest.raises(hd.DataprepError, match="window of 32"):
        model(**collator(list(packs)))
    with pytest.raises(hd.DataprepError, match="window of 32") as failure:
        hd.check_isolation(model, collator)
    assert model(**advised_collator(failure.value, tokenizer, model)(list(packs))).loss.item() == loss_alone(
        model, chats
    )
    assert hd.check_isolation(model, hd.PackedCollator(tokenizer, mask_dtype=model.dtype, max_length=WINDOW)) < 1e-4


def test_the_long_chat_finds_what_short_ones_cannot(tokenizer):
    """Llama 4 scales its queries by their place in the row, once that passes `floor_scale`."""
    model = tiny("llama4_text")
    for layer in model.model.layers:
        layer.self_attn.floor_scale = 40
    collator = hd.PackedCollator(tokenizer, model=model, mask_dtype=model.dtype)
    assert hd.check_isolation(model, collator, max_length=WINDOW) < 1e-4
    with pytest.raises(hd.DataprepError, match="place in its row") as failure:
        hd.check_isolation(model, collator)
    assert hd.check_isolation(model, advised_collator(failure.value, tokenizer, model)) < 1e-4


def test_a_flat_batch_is_that_of_transformers_own_collator(tokenizer, packs, chats):
    theirs = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True, return_seq_idx=True)(chats)
    ours = hd.PackedCollator(tokenizer, flatten=True)(list(packs))
    assert ours.keys() - theirs.keys() <= {"use_cache"}
    for name, expected in theirs.items():
        torch.testing.assert_close(ours[name], expected)


@pytest.mark.parametrize("option", ["flatten", "unpack"])
def test_pictures_follow_their_tokens_into_other_rows(option):
    tokenizer = byte_tokenizer(media=True)
    rows = [chat("<image>q", "a", image=plain(grey)) for grey in (10, 20, 30)]
    batch = collate(rows, tokenizer, {option: True}, max_num_image=2)
    assert len(batch["input_ids"]) == (1 if option == "flatten" else 3)
    assert greys(batch) == [10, 20, 30]
    assert_indices_cover_the_context(batch, tokenizer)


def test_options_that_do_not_go_together(tokenizer):
    for options, message in [
        ({"flatten": True, "unpack": True}, "Choose one"),
        ({"flatten": True, "style": "megatron", "max_length": 8}, "need `style"),
        ({"model": torch.nn.Linear(1, 1)}, "transformers model"),
    ]:
        with pytest.raises(hd.DataprepError, match=message):
            hd.PackedCollator(tokenizer, **options)
