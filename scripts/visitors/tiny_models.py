"""Tiny random models, one for each way in which a config can state its RoPE."""

import torch
import transformers

_SIZES = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 128,
    "initializer_range": 0.3,  # large enough that positions matter to the logits
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": 0,
}
_GROUPED = {"num_key_value_heads": 1, "head_dim": 16}
_STRETCHED = {"rope_theta": 500_000.0, "factor": 4.0, "original_max_position_embeddings": 32}
_GEMMA3 = _GROUPED | {
    "sliding_window": 16,
    "query_pre_attn_scalar": 16,
    "layer_types": ["sliding_attention", "full_attention"],
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 200_000.0},
    },
}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_VISION |= {"image_size": 28, "patch_size": 14}
_LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0, 1.5, 2.0, 2.5], "long_factor": [2.0, 3.0, 4.0, 5.0]}


def _rope(**parameters):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 100_000.0} | parameters}


# A name, with the model's class and what its config has besides the sizes.
FLAT = {
    "smollm2": ("LlamaForCausalLM", _GROUPED | _rope() | {"tie_word_embeddings": True}),
    "llama3": (
        "LlamaForCausalLM",
        _GROUPED | _rope(rope_type="llama3", low_freq_factor=1.0, high_freq_factor=4.0, **_STRETCHED),
    ),
    "qwen2-yarn": ("Qwen2ForCausalLM", _GROUPED | _rope(rope_type="yarn", **_STRETCHED)),
    "qwen3": ("Qwen3ForCausalLM", _GROUPED | _rope()),
    "mistral": ("MistralForCausalLM", _GROUPED | _rope()),
    "gemma3": ("Gemma3ForCausalLM", _GEMMA3),
    "neox": ("GPTNeoXForCausalLM", _rope(partial_rotary_factor=0.5) | {"rotary_pct": 0.5}),
    "phi": ("PhiForCausalLM", _rope(partial_rotary_factor=0.25)),
    "phi3": (
        "Phi3ForCausalLM",
        _rope(partial_rotary_factor=0.5, **_LONG_ROPE)
        | {"original_max_position_embeddings": 32, "partial_rotary_factor": 0.5},
    ),
    "olmo3": (
        "Olmo3ForCausalLM",
        {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"], "rope_theta": 500_000.0}
        | {"rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}},
    ),
    "modernbert": (
        "ModernBertForMaskedLM",
        {"local_rope_theta": 300.0, "global_rope_theta": 50_000.0, "cls_token_id": 0, "sep_token_id": 0},
    ),
    "gpt2": ("GPT2LMHeadModel", {}),
}
# Models that also see pictures: their text model's config is inside their own.
NESTED = {
    "gemma3-vision": ("Gemma3ForConditionalGeneration", _GEMMA3, {"mm_tokens_per_image": 4}),
    "llava": ("LlavaForConditionalGeneration", _GROUPED | _rope() | {"model_type": "llama"}, {}),
}


def tiny_model(name, vocab_size):
    torch.manual_seed(0)
    sizes = _SIZES | {"vocab_size": vocab_size}
    if name in FLAT:
        class_name, settings = FLAT[name]
        settings = sizes | settings
    else:
        class_name, text, outer = NESTED[name]
        marks = {"image_token_index": 1} | ({"boi_token_index": 2, "eoi_token_index": 3} if outer else {})
        settings = {"text_config": sizes | text, "vision_config": dict(_VISION)} | marks | outer
    model_class = getattr(transformers, class_name)
    config = model_class.config_class(**settings)
    # Older releases of 5 build a config only from these older names. Writing them again is the job that is checked.
    for older_name in ("rotary_pct", "partial_rotary_factor"):
        vars(config).pop(older_name, None)
    return model_class(config)
