"""Keys in a model's `config.json` for transformers 4, which would silently use its defaults in their absence.

transformers 5 keeps RoPE's settings under `rope_parameters`, which 4 does not read.
"""

from typing import Any

Config = dict[str, Any]

# The older names of the base for each kind of layer, where a model has several.
_LOCAL_THETA = {"modernbert": "local_rope_theta", "modernbert-decoder": "local_rope_theta"}
_GLOBAL_THETA = {"modernbert": "global_rope_theta", "modernbert-decoder": "global_rope_theta"}
_NEOX_TYPES = ("gpt_neox", "gpt_neox_japanese")
_NOT_OF_SCALING = ("rope_theta", "partial_rotary_factor")


def with_older_keys(config: Config) -> Config:
    """The same config, which transformers 5 reads as before. Nested ones, such as `text_config`, are done too."""
    nested = {key: with_older_keys(value) for key, value in config.items() if _is_config(key, value)}
    return _older_rope_keys(config) | config | nested


def _is_config(key: str, value: object) -> bool:
    return isinstance(value, dict) and (key.endswith("_config") or "model_type" in value)


def _older_rope_keys(config: Config) -> Config:
    rope = config.get("rope_parameters")
    if not isinstance(rope, dict):
        return {}
    model_type = config.get("model_type", "")
    keys: Config = {}
    if "full_attention" in rope:
        local_theta = (rope.get("sliding_attention") or {}).get("rope_theta")
        if local_theta is not None:
            keys[_LOCAL_THETA.get(model_type, "rope_local_base_freq")] = local_theta
        rope = rope["full_attention"] or {}
    if "rope_theta" not in rope:
        return {}

    is_neox = model_type in _NEOX_TYPES
    keys["rotary_emb_base" if is_neox else _GLOBAL_THETA.get(model_type, "rope_theta")] = rope["rope_theta"]
    if "partial_rotary_factor" in rope:
        keys["rotary_pct" if is_neox else "partial_rotary_factor"] = rope["partial_rotary_factor"]
    scaling = {key: value for key, value in rope.items() if key not in _NOT_OF_SCALING}
    if scaling not in ({}, {"rope_type": "default"}):
        keys["rope_scaling"] = _older_scaling(scaling)
    return keys


def _older_scaling(scaling: Config) -> Config:
    """Phi-3's check in transformers 4 wants exactly these keys."""
    if scaling.get("rope_type") == "longrope" and "factor" not in scaling:
        return {"type": "longrope", "short_factor": scaling["short_factor"], "long_factor": scaling["long_factor"]}
    return scaling
