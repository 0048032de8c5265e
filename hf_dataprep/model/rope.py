"""Stating a saved model's RoPE under the names of transformers 4 as well.

transformers 5 keeps those settings under `rope_parameters`. 4 does not read that, and silently uses its defaults.
"""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hf_dataprep.io.guard import read_json, write_json
from hf_dataprep.model.files import config_in

logger = logging.getLogger(__name__)

Config = dict[str, Any]

# The older names of RoPE's base for each kind of layer, where a model has several.
_LOCAL_THETA = {"modernbert": "local_rope_theta", "modernbert-decoder": "local_rope_theta"}
_GLOBAL_THETA = {"modernbert": "global_rope_theta", "modernbert-decoder": "global_rope_theta"}
_NEOX_TYPES = ("gpt_neox", "gpt_neox_japanese")
_NOT_OF_SCALING = ("rope_theta", "partial_rotary_factor")


def add_older_keys(config_file: Path) -> None:
    """Unless this transformers would then read other settings for RoPE, as it can for a model that 4 never had."""
    saved = read_json(config_file)
    amended = _with_older_keys(saved)
    if amended == saved:
        return
    # An older release of 5 may itself need the older keys to read what the file states, as for GPT-NeoX.
    right_settings = [_loaded_settings(config_file), _settings_in(saved)]
    write_json(config_file, amended)
    if _loaded_settings(config_file) not in right_settings:
        write_json(config_file, saved)
        logger.warning("This model's config is for transformers 5. An older release would get its RoPE wrong.")


def _loaded_settings(config_file: Path) -> object:
    config = config_in(config_file.parent)
    return None if config is None else _settings_in(config.to_dict())


def _settings_in(config: Config) -> list[object]:
    return [_without_older_name(rope) for rope in _values_under("rope_parameters", config)]


def _without_older_name(rope: object) -> object:
    """`type` is the older name of `rope_type`, and stays beside it once it has been read."""
    if not isinstance(rope, dict):
        return rope
    return {key: value for key, value in rope.items() if key != "type"}


def _values_under(key: str, config: dict[str, object]) -> Iterator[object]:
    for name, value in sorted(config.items()):
        if name == key:
            yield value
        elif isinstance(value, dict) and name.endswith("_config"):
            yield from _values_under(key, value)


def _with_older_keys(config: Config) -> Config:
    """Nested configs, such as `text_config`, get them too."""
    nested = {key: _with_older_keys(value) for key, value in config.items() if _is_config(key, value)}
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
