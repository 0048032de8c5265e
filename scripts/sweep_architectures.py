"""Resize a tiny version of each causal and vision-language architecture in transformers, and count the outcomes.

The check knows nothing of how tables are found. The new token "zz" is made of "z" twice, so every mean is the row of
"z": the model must read the two tokens alike and give them the same logit.

With --jobs, each is instead saved in a folder, which is extended, pruned and trained. `model_folders.py` checks that
each result has lost nothing. Run it as `python -m scripts.sweep_architectures`.
"""

import argparse
import copy
import re
import tempfile
import warnings
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

import tiktoken
import torch
import transformers
from transformers.models.auto import modeling_auto

import hf_dataprep as hd
from hf_dataprep.errors import first_line
from hf_dataprep.model.saving import save_model
from scripts import model_folders

VOCAB_SIZE = 300
OLD_ID = ord("z")
NEW_ID = VOCAB_SIZE
MOST_PARAMETERS = 130_000_000

RESIZED = "resized rightly"
REFUSED = "refused"
WRONG = "WRONG"
RESIZED_WEIGHTS = "resized rightly, by its weights alone"
UNBUILT = "no tiny version"
WHOLE = "saved whole"

HEADS = re.compile(r"(num|n)_(\w+_)?heads?|(en|de)coder_attention_heads")
LAYERS = re.compile(r"(num|n)_(hidden_|encoder_|decoder_|global_)?layers?|(en|de)coder_layers|depth")
WIDTHS = re.compile(r"(hidden_size|d_model|n_embd|embed_dim|emb_dim|embedding_dim)")
INNER_WIDTHS = re.compile(
    r"\w*(intermediate_size|ffn_dim|ffn_hidden_size|intermediate_dim)\w*|d_ff|dff|n_inner|d_inner"
)
EXPERTS = re.compile(r"(moe_)?(num|n)_(local_|routed_)?experts")
ACTIVE_EXPERTS = re.compile(r"num_experts_per_tok(en)?|moe_top_?k|moe_k|top_k_experts")
TOKEN_IDS = re.compile(r"\w+_(token_id|token_index|token_ids)|pad_index")
PROJECTED_WIDTHS = (
    "out_hidden_size",
    "text_hidden_size",
    "output_dim",
    "projection_dim",
    "adapter_out_dim",
    "adapter_output_size",
)
# These hash the ids themselves, so no row can make one token read like another.
HASHES_IDS = re.compile("Blt|Qwen4")


class Recipe(NamedTuple):
    """How far a default config is shrunk. No one way suits every architecture."""

    layers: int | None
    narrow: bool


RECIPES = [Recipe(2, True), Recipe(6, True), Recipe(None, True), Recipe(1, False)]

# What the general rules of `shrink` do not get right, by model type.
_MAMBA = {"mamba_d_head": "auto", "mamba_d_state": 8, "mamba_chunk_size": 8}
_GLM_ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5}}
_IMAGE_TOKENS = {"vocabulary_map": {"<image>": 290, "<|extra_200|>": 291}}
_GEMMA_ASSISTANT = {
    "model_type": "gemma4_text",
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "hidden_size_per_layer_input": 0,
    "vocab_size_per_layer_input": 0,
}
SETTINGS = {
    "apertus1p5": {"image_token_offset": 264, "audio_token_offset": 280},
    "apertus1p5_vision_tokenizer": {"codebook_size": 16, "base_channels": 32},
    "bamba": _MAMBA | {"attn_layer_indices": [1]},
    "blt": {"encoder_hash_byte_group_vocab": 64},
    "chameleon": _IMAGE_TOKENS,
    "cohere_compass_text": {"rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 1e4}}},
    "dbrx": {"attn_config": {"kv_n_heads": 1, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense", "dense"]},
    "diffusion_gemma_text": {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32},
    "emu3": _IMAGE_TOKENS,
    "emu3_vqgan": {"base_channels": 32, "hidden_size": 32, "channel_multiplier": [1, 1, 1, 1]},
    # As in the published models, the table for each layer is shorter than the embedding.
    "gemma3n_text": {"num_kv_shared_layers": 0, "vocab_size_per_layer_input": 280},
    "gemma4_assistant": {"use_ordered_embeddings": True, "num_centroids": 10},
    "glm4v_text": _GLM_ROPE,
    "glm4v_moe_text": _GLM_ROPE | {"head_dim": 128},
    "granite4_vision": {"deepstack_layer_map": [[-1, 0]], "downsample_rate": "1/2"},
    "granitemoehybrid": _MAMBA,
    "kolibri1_1": {"index_layers": None, "index_num_heads": 1},
    "mamba2": {"n_groups": 1, "hidden_size": 64, "num_heads": 2, "head_dim": 64},
    "nemotron": {"num_key_value_heads": 2},
    "qwen2_5_omni_thinker": {"vision_start_token_id": 299},
    "qwen3_omni_moe_thinker": {"vision_start_token_id": 299},
    "reformer": {"is_decoder": True},
    "wavtokenizer": {"codebook_size": 16},
    "wavtokenizer_encoder": {"codebook_size": 16},
    "xlstm": {"num_blocks": 2, "hidden_size": 128, "embedding_dim": 128},
    "xmod": {"default_language": "en_XX"},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
}
# For the configs whose defaults leave these out.
MISSING = {"head_dim": 128, "num_experts_per_tok": 2, "n_routed_experts": 4, "n_shared_experts": 1}


class Outcome(NamedTuple):
    kind: str
    detail: str = ""


def architectures():
    tables = (modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES)
    return sorted({name for table in tables for name in table.values()})


@cache
def extension():
    ranks = {bytes([byte]): byte for byte in range(256)}
    special = {f"<special {token_id}>": token_id for token_id in range(256, VOCAB_SIZE)}
    base = tiktoken.Encoding("bytes", pat_str=r"\S+|\s+", mergeable_ranks=ranks, special_tokens=special)
    return hd.extend_vocab(base, words={"zz": 9, "qx": 3, "jq": 2, "vk": 1})


def shrink(settings, recipe, token_ids):
    """A small config's settings, from the default's. `token_ids` collects the renumbered ids."""
    old_layers = [value for name, value in settings.items() if LAYERS.fullmatch(name) and type(value) is int]
    heads = next((value for name, value in settings.items() if HEADS.fullmatch(name) and type(value) is int), None)
    small = {}
    for name, value in settings.items():
        if isinstance(value, dict) and ("model_type" in value or name.endswith("_config")):
            value = shrink(value, recipe, token_ids)
        elif TOKEN_IDS.fullmatch(str(name)):
            value = renumber(value, token_ids)
        elif isinstance(value, list) and len(value) in old_layers and recipe.layers:
            value = value[: recipe.layers]
        elif type(value) is int:
            value = shrink_number(name, value, recipe, heads)
        elif value is None:
            value = MISSING.get(name)
        small[name] = value
    small.pop("per_layer_config", None)  # the config derives it again
    match_text_width(settings, small)
    for name in small.keys() & {"adapter_in_dim", "adapter_input_size", "codebook_dim"}:
        if settings[name] == settings.get("hidden_size"):
            small[name] = small["hidden_size"]
    return small | SETTINGS.get(settings.get("model_type"), {})


def match_text_width(settings, small):
    """A vision or audio encoder projects to the text model's width."""
    width = (settings.get("text_config") or {}).get("hidden_size")
    for part in small.values():
        for name in PROJECTED_WIDTHS:
            if width and isinstance(part, dict) and part.get(name) == width:
                part[name] = small["text_config"]["hidden_size"]


def shrink_number(name, value, recipe, heads):
    if name in ("vocab_size", "vocab_size_per_layer_input", "decoder_vocab_size", "unpadded_vocab_size"):
        return min(value, VOCAB_SIZE) if name == "vocab_size_per_layer_input" else VOCAB_SIZE
    if LAYERS.fullmatch(name):
        return min(value, recipe.layers or value)
    if INNER_WIDTHS.fullmatch(name):
        return min(value, 32)
    if EXPERTS.fullmatch(name):
        return min(value, 4)
    if ACTIVE_EXPERTS.fullmatch(name):
        return min(value, 2)
    if name in ("n_group", "topk_group"):
        return 1
    if recipe.narrow and HEADS.fullmatch(name):
        return min(value, 2)
    if recipe.narrow and WIDTHS.fullmatch(name):
        # A head keeps its width, on which rotary settings depend.
        return 2 * (value // heads) if heads and heads > 1 and value % heads == 0 else min(value, 128)
    return value


def renumber(value, token_ids):
    if isinstance(value, list | tuple):
        return [renumber(one, token_ids) for one in value]
    if type(value) is not int or value < 0:
        return value
    return token_ids.setdefault(value, 256 + len(token_ids))


def build(model_class, recipe):
    is_assistant = model_class.config_class.model_type == "gemma4_assistant"  # its own defaults are not valid
    default = model_class.config_class(**({"text_config": dict(_GEMMA_ASSISTANT)} if is_assistant else {}))
    config = model_class.config_class(**shrink(default.to_dict(), recipe, {}))
    with torch.device("meta"):
        parameters = model_class(copy.deepcopy(config)).num_parameters()
    if parameters > MOST_PARAMETERS:
        raise ValueError(f"it still has {parameters:,} parameters")

    torch.manual_seed(0)
    model = model_class(config).float().eval()
    # Biases and scales start the same for every token, which would hide a wrong row.
    for tensor in model.state_dict().values():
        if tensor.is_floating_point() and VOCAB_SIZE in tensor.shape:
            tensor.add_(0.05 * torch.randn_like(tensor))
    for name, tensor in model.named_buffers():
        if name.endswith("tid2eid"):
            tensor.copy_(torch.rand(VOCAB_SIZE, 4).argsort()[:, : tensor.shape[1]])
    return model


def tiny_model(name):
    """One that runs on text, or else the first that can be built."""
    built = []
    errors = []
    for recipe in RECIPES:
        try:
            model = build(getattr(transformers, name), recipe)
        except Exception as error:
            errors.append(error)
            continue
        if logits_if_it_runs(model) is not None:
            return model
        built = built or [model]
    if built:
        return built[0]
    raise errors[0]


def logits_if_it_runs(model):
    try:
        logits = run(model, OLD_ID).logits
    except Exception:  # it needs pictures or sound, or this version is too small
        return None
    return logits if logits.isfinite().all() else None


@torch.no_grad()
def run(model, token_id, with_labels=False):
    ids = torch.tensor([[40, token_id, 99, token_id, 50, 61, 72, 83]])
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "use_cache": False}
    # A diffusion model would draw its decoder's ids at random, from the whole vocabulary.
    if model.config.is_encoder_decoder or "Diffusion" in type(model).__name__:
        inputs["decoder_input_ids"] = ids
    if with_labels:
        inputs["labels"] = ids
    torch.manual_seed(0)
    return model(**inputs)


def has_loss(model, token_id):
    try:
        return bool(run(model, token_id, with_labels=True).loss.isfinite().all())
    except Exception:
        return False


def assert_close(actual, expected, what):
    assert actual.shape == expected.shape and torch.allclose(actual, expected, atol=1e-4, rtol=1e-4), what


def check_weights(model, old_weights):
    """For a model that does not run on text alone: old values stay, new rows are means, and the saved model loads."""
    for name, weight in model.state_dict().items():
        old = old_weights[name]
        assert torch.equal(weight[tuple(map(slice, old.shape))], old), f"{name} has changed"
        if weight.shape != old.shape:
            rows = weight if len(weight) != len(old) else weight.mT
            assert torch.equal(rows[NEW_ID], rows[OLD_ID]), f"the new row of {name} is not the mean"
    assert len(model.get_input_embeddings().weight) >= VOCAB_SIZE + 4, "its embedding has not grown"
    with tempfile.TemporaryDirectory() as folder:
        save_model(Path(folder), model)


def check_logits(model, before, had_loss):
    """`before` is the logits from before the resizing."""
    after = run(model, OLD_ID).logits
    assert after.shape[-1] == VOCAB_SIZE + 4, f"it gives {after.shape[-1]} logits"
    assert_close(after[..., :VOCAB_SIZE], before, "the old logits have changed")
    assert_close(after[..., NEW_ID], after[..., OLD_ID], "the new token's logit is not the mean")
    with_new_token = run(model, NEW_ID).logits
    if not HASHES_IDS.match(type(model).__name__):
        assert_close(with_new_token, after, "the new token is not read as the mean")
    assert has_loss(model, NEW_ID) or not had_loss, "its loss fails"

    with tempfile.TemporaryDirectory() as folder:
        save_model(Path(folder), model)
        loaded = type(model).from_pretrained(folder, dtype=torch.float32)
        assert_close(run(loaded, NEW_ID).logits, with_new_token, "it is different after loading")


def try_architecture(name):
    try:
        model = tiny_model(name)
    except Exception as error:
        return Outcome(UNBUILT, f"{type(error).__name__}: {' '.join(str(error).split())[:250]}")
    before = logits_if_it_runs(model)
    old_weights = copy.deepcopy(model.state_dict())
    had_loss = has_loss(model, OLD_ID)
    try:
        extension().resize(model)
    except hd.DataprepError as error:
        return Outcome(REFUSED, str(error))
    try:
        if before is None:
            check_weights(model, old_weights)
            return Outcome(RESIZED_WEIGHTS)
        check_logits(model, before, had_loss)
    except Exception as error:
        return Outcome(WRONG, f"{type(error).__name__}: {first_line(error)}")
    return Outcome(RESIZED)


def try_jobs(name, jobs=tuple(model_folders.JOBS)):
    """The outcome of each job."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            model = tiny_model(name)
            base = model_folders.write_base(Path(scratch, model_folders.PRIVATE), model)
            type(model).from_pretrained(base)
        except Exception as error:
            return dict.fromkeys(jobs, Outcome(UNBUILT, f"{type(error).__name__}: {first_line(error)}"))
        return {job: try_job(job, base, Path(scratch, job)) for job in jobs}


def try_job(job, base, result):
    try:
        model_folders.JOBS[job](base).save(result)
        model_folders.check_result(base, result, job)
    except hd.DataprepError as error:
        return Outcome(REFUSED, str(error))
    except Exception as error:
        return Outcome(WRONG, f"{type(error).__name__}: {first_line(error)}")
    return Outcome(WHOLE)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="class names, such as LlamaForCausalLM; by default, all")
    parser.add_argument("--jobs", action="store_true", help="check the folders that extend, prune and train save")
    arguments = parser.parse_args()
    names = arguments.names or architectures()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    counts = Counter()
    for name in names:
        outcomes = try_jobs(name) if arguments.jobs else {"resize": try_architecture(name)}
        for job, outcome in outcomes.items():
            counts[job, outcome.kind] += 1
            print(name, job, outcome.kind, outcome.detail, sep="\t", flush=True)
    print(f"\ntransformers {transformers.__version__}: {len(names)} architectures")
    for (job, kind), count in sorted(counts.items()):
        print(f"{count:4} {job}: {kind}")
    raise SystemExit(any(kind == WRONG for _, kind in counts))


if __name__ == "__main__":
    main()
