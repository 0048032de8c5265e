"""Whatever opened the base opens the result of extend, prune and train. The script tries every architecture."""

import json
import shutil

import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file

import hf_dataprep as hd
from scripts import model_folders
from scripts import sweep_architectures as sweep
from scripts.model_folders import JOBS, PRIVATE, ROWS, edit_json, edit_tensors, tensors_in, tokenizer
from tests.support import bases
from tests.support.processes import command
from tests.support.releases import IS_LOWEST_TRANSFORMERS, from_transformers
from tests.support.tiers import only_in_full_suite
from tests.support.tokenizers import tiny_mistral

LAYER = "model.layers.0.mlp.up_proj"


@pytest.fixture
def base(tmp_path):
    tiny_mistral(300).save_pretrained(tmp_path / "base")
    tokenizer().save_pretrained(tmp_path / "base")
    return tmp_path / "base"


@pytest.mark.parametrize(
    "name",
    [
        "GPT2LMHeadModel",  # tied
        "DeepseekV2ForCausalLM",  # its experts are fused on loading, and its router is held in float32
        "Qwen3NextForCausalLM",  # it drops mtp.* without a word
        "LlavaForConditionalGeneration",  # its tensors are renamed on loading
    ],
)
def test_every_tensor_file_and_dtype_is_accounted_for(name):
    only_in_full_suite("it runs three jobs")
    outcomes = sweep.try_jobs(from_transformers(name).__name__)
    assert set(outcomes.values()) == {sweep.Outcome(sweep.WHOLE)}, outcomes


def test_the_sweep_notices_a_lost_tensor(monkeypatch):
    monkeypatch.setattr("hf_dataprep.model.saving.put_back", lambda *_, **__: None)
    kind, detail = sweep.try_jobs("GPT2LMHeadModel", ["extend"])["extend"]
    assert kind == sweep.WRONG and "mtp.fc.weight" in detail


def test_results_in_a_chain_lose_nothing(tmp_path):
    base = model_folders.write_base(tmp_path / PRIVATE, tiny_mistral(300))
    pruned = JOBS["prune"](base)
    trained = JOBS["train"](JOBS["extend"](pruned))
    result = trained.save(tmp_path / "out")
    assert len(pruned.model.lm_head.weight) == 296 and trained.model.dtype == torch.bfloat16
    model_folders.check_result(JOBS["extend"](pruned).save(tmp_path / "extended"), result, "train")
    assert torch.equal(tensors_in(result)["mtp.fc.weight"], tensors_in(base)["mtp.fc.weight"])


def test_a_model_that_the_user_loaded_keeps_its_files_and_the_users_dtype(tmp_path):
    base = model_folders.write_base(tmp_path / PRIVATE, tiny_mistral(300))
    model = transformers.MistralForCausalLM.from_pretrained(base, dtype=torch.float32)
    pair = (model, transformers.AutoTokenizer.from_pretrained(base, trust_remote_code=False))
    result = hd.train_model(hd.pack(ROWS, pair[1], 16), pair, steps=1).save(tmp_path / "out")
    assert {tensor.dtype for tensor in tensors_in(result).values()} == {torch.float32}
    assert "mtp.fc.weight" in tensors_in(result) and (result / "layers_own.py").is_file()
    assert not [file for file in result.iterdir() if PRIVATE.encode() in file.read_bytes()]


@pytest.mark.parametrize("quantisation", [{}, {"quant_method": "modelopt"}, {"quant_method": "compressed-tensors"}])
def test_weights_with_scales_that_would_be_dropped_are_refused(quantisation, base):
    weight = tensors_in(base)[f"{LAYER}.weight"]
    scaled = {f"{LAYER}.weight": (weight * 64).to(torch.float8_e4m3fn), f"{LAYER}.weight_scale": torch.tensor(1 / 64)}
    edit_tensors(base, scaled)
    if quantisation:
        edit_json(base / "config.json", quantization_config=quantisation)
    for job in [*JOBS.values(), lambda base: hd.evaluate(base, ROWS)]:
        with pytest.raises(hd.DataprepError, match=r"weight_scale.*unquantised|did not open as a model"):
            job(base)


def test_fp8_that_transformers_unpacks_is_evaluated_rightly_and_not_saved_as_something_else(base):
    if IS_LOWEST_TRANSFORMERS:
        pytest.importorskip("triton")  # with which it unpacks FP8
    weight = tensors_in(base)[f"{LAYER}.weight"]
    packed = (weight * 64).to(torch.float8_e4m3fn)
    edit_tensors(base, {f"{LAYER}.weight": packed.float() / 64})
    expected = hd.evaluate({"model": base}, ROWS).report["bits_per_byte"]["model"]
    edit_tensors(base, {f"{LAYER}.weight": packed, f"{LAYER}.weight_scale_inv": torch.full((2, 1), 1 / 64)})
    edit_json(base / "config.json", quantization_config={"quant_method": "fp8", "weight_block_size": [16, 16]})
    assert hd.evaluate({"model": base}, ROWS).report["bits_per_byte"]["model"] == pytest.approx(expected, rel=1e-4)
    for job in JOBS.values():
        with pytest.raises(hd.DataprepError, match="unquantised"):
            job(base)


@pytest.mark.parametrize("job", ["extend", "prune"])
def test_an_unused_table_follows_the_one_that_it_copies_or_is_refused(job, base, tmp_path):
    edit_tensors(base, {"mtp.head.weight": tensors_in(base)["lm_head.weight"].clone()})
    saved = tensors_in(JOBS[job](base).save(tmp_path / "out"))
    assert len(saved["mtp.head.weight"]) != 300 and torch.equal(saved["mtp.head.weight"], saved["lm_head.weight"])
    edit_tensors(base, {"mtp.head.weight": torch.rand(300, 16)})
    with pytest.raises(hd.DataprepError, match=r"mtp\.head\.weight has a row for each token"):
        JOBS[job](base)


def test_stored_causal_masks_neither_decide_the_dtype_nor_reach_the_result(base, tmp_path):
    """llama.cpp's converter stops at GPT-2's."""
    weights = {name: tensor.bfloat16() for name, tensor in tensors_in(base).items()}
    edit_tensors(base, weights | {"model.layers.0.self_attn.bias": torch.ones(1, 1, 256, 256).tril()})
    result = JOBS["extend"](base)
    assert result.model.dtype == torch.bfloat16
    assert tensors_in(result.save(tmp_path / "out")).keys() == weights.keys()


def test_shards_and_a_config_that_names_a_narrower_dtype(base, tmp_path, monkeypatch):
    edit_tensors(base, {"mtp.fc.weight": torch.rand(3, 5)})
    edit_json(base / "config.json", dtype="bfloat16")
    save = transformers.PreTrainedModel.save_pretrained
    monkeypatch.setattr(transformers.PreTrainedModel, "save_pretrained", lambda *a: save(*a, max_shard_size="20kB"))
    result = JOBS["prune"](JOBS["extend"](base).save(tmp_path / "sharded")).save(tmp_path / "out")
    index = json.loads((result / "model.safetensors.index.json").read_text())
    saved = {name: load_file(result / file)[name] for name, file in index["weight_map"].items()}
    assert saved.keys() == tensors_in(base).keys()
    assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in saved.values())
    assert torch.equal(saved[f"{LAYER}.weight"], tensors_in(base)[f"{LAYER}.weight"])
    assert transformers.AutoConfig.from_pretrained(result).dtype == torch.bfloat16


@pytest.mark.parametrize("job", JOBS)
def test_a_vision_models_processor_opens_the_result(job, tmp_path):
    base = tmp_path / "base"
    sweep.tiny_model("LlavaForConditionalGeneration").save_pretrained(base)
    pictures = transformers.CLIPImageProcessor(size={"shortest_edge": 28}, crop_size=28)
    transformers.LlavaProcessor(pictures, bases.plain(eos_token="a"), patch_size=14, image_token="b").save_pretrained(
        base
    )
    (base / "chat_template.json").write_text('{"chat_template": "look: {{ messages[0].content[0].text }}"}')
    old, new = map(transformers.AutoProcessor.from_pretrained, (base, JOBS[job](base).save(tmp_path / "out")))
    assert type(new) is type(old) and new.chat_template == old.chat_template
    picture = Image.new("RGB", (40, 30), "red")
    pixels = [one(images=picture, text="b", return_tensors="pt")["pixel_values"] for one in (old, new)]
    assert torch.equal(*pixels)


@pytest.mark.parametrize("job", ["extend-vocab --words words.txt", "prune-vocab --corpus words.txt --vocab-size 290"])
def test_a_model_with_another_tokenizer_of_the_same_size_is_refused(job, base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "words.txt").write_text("zz\n")
    shutil.copytree(base, "other", ignore=shutil.ignore_patterns("tok*", "*.py"))
    bases.plain().save_pretrained("other")
    with pytest.raises(hd.DataprepError, match="another tokenizer than base: the id 256"):
        command(f"{job} base --resize-model other --out out")
    command(f"{job} base --resize-model --out out")
    assert transformers.AutoConfig.from_pretrained("out").vocab_size in (301, 290)


def test_a_loaded_model_is_known_by_its_folder_and_by_what_was_done_to_it(base):
    model = transformers.MistralForCausalLM.from_pretrained(base)
    with pytest.raises(hd.DataprepError, match="another tokenizer"):
        hd.extend_vocab(bases.plain(), words=["zz"]).resize(model)
    first = hd.extend_vocab(base, words=["zz"])
    second = hd.extend_vocab(first, words=["qx"])
    first.resize(model, pad_to_multiple_of=64)
    with pytest.raises(hd.DataprepError, match="the id 300 is 'zz' for the model, and unused for the base"):
        hd.extend_vocab(base, words=["qx"]).resize(model)
    assert second.resize(model) is model


def test_true_means_the_bases_model_in_a_recipe_and_needs_one(base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "words.txt").write_text("zz\n")
    step = {"command": "extend-vocab", "base": "base", "words": "words.txt", "resize-model": True, "out": "out"}
    (tmp_path / "recipe.yaml").write_text(json.dumps({"steps": {"extended": step}}))
    command("run recipe.yaml")
    assert len(tensors_in(tmp_path / "out")["lm_head.weight"]) == 301
    with pytest.raises(hd.DataprepError, match="no model with it"):
        hd.extend_vocab(bases.plain(), words=["zz"], resize_model=True)


def test_a_change_to_the_results_tokenizer_is_not_silently_lost(tmp_path):
    result = hd.extend_vocab(bases.gpt2(), words=["zz"])
    result.tokenizer.chat_template = bases.TEMPLATE
    with pytest.raises(hd.DataprepError, match="would lose that change"):
        result.save(tmp_path / "out")


def test_a_change_to_a_trained_models_tokenizer_is_saved(base, tmp_path):
    result = JOBS["train"](base)
    result.tokenizer.chat_template = "{{ messages }}"
    saved = transformers.AutoTokenizer.from_pretrained(result.save(tmp_path / "out"), trust_remote_code=False)
    assert saved.chat_template == "{{ messages }}"
