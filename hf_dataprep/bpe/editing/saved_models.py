"""Opening the model that belongs to a base, and saving it beside the changed tokenizer."""

import logging
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import torch
import transformers
from transformers import PreTrainedModel

from hf_dataprep.bpe.editing.older_configs import with_older_keys
from hf_dataprep.errors import DataprepError, first_line
from hf_dataprep.io.storage.artifacts import local_folder
from hf_dataprep.io.storage.json_files import read_json, write_json

logger = logging.getLogger(__name__)

_PROCESSOR_FILES = "*processor_config.json"
_FILES = ["config.json", "generation_config.json", _PROCESSOR_FILES, "model*.safetensors", "model*.index.json"]


@dataclass
class OpenedModel:
    model: PreTrainedModel
    processor_files: list[Path] = field(default_factory=list)  # of a model that also takes pictures or sound


def open_model(location: str | os.PathLike[str]) -> OpenedModel:
    """Load a model as the class and dtype that it was saved with, from safetensors only. None of its code is run."""
    folder = local_folder(location, "model", _FILES)
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        class_name = config.architectures[0] if config.architectures else ""
        model_class = getattr(transformers, class_name, transformers.AutoModelForCausalLM)
        model, loading_info = model_class.from_pretrained(
            folder, dtype="auto", use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:  # the errors of transformers and safetensors share no base class
        cause = first_line(error)
        raise DataprepError(
            f"{location} did not open as a model: {cause}. In Python, you can load it yourself and give the model."
        ) from None
    if loading_info["missing_keys"]:
        missing = min(loading_info["missing_keys"])
        raise DataprepError(f"{location} lacks weights such as {missing}, which would be random. Fetch it again.")
    return OpenedModel(model, sorted(folder.glob(_PROCESSOR_FILES)))


def save_model(folder: Path, model: PreTrainedModel, processor_files: list[Path]) -> None:
    """Write the model, and check that it loads again with the same weights."""
    model.save_pretrained(folder)
    for file in processor_files:
        shutil.copyfile(file, folder / file.name)

    usual_file = next(folder.glob("*config.json"))
    for file in folder.glob("*.safetensors"):
        shutil.copymode(usual_file, file)  # safetensors leaves a file readable by its owner alone

    if not (folder / "config.json").is_file():
        logger.warning("Only the model's adapter was saved, so it was not reloaded. Merge it to save a whole model.")
        return
    _add_older_keys(folder / "config.json")
    fault = _reload_fault(folder, getattr(model, "_orig_mod", model))  # `torch.compile` wraps a model
    if fault is not None:
        raise DataprepError(
            f"The {type(model).__name__} failed its check, so nothing was written: {fault}. "
            "Save the tokenizer without the model, and use .resize(model)."
        )


def _add_older_keys(config_file: Path) -> None:
    """Unless this transformers would then read other settings for RoPE, as it can for a model that 4 never had."""
    saved = read_json(config_file)
    amended = with_older_keys(saved)
    if amended == saved:
        return
    settings = _rope_settings(config_file)
    write_json(config_file, amended)
    if _rope_settings(config_file) != settings:
        write_json(config_file, saved)
        logger.warning("This model's config is for transformers 5. An older release would get its RoPE wrong.")


def _rope_settings(config_file: Path) -> object:
    try:
        config = transformers.AutoConfig.from_pretrained(config_file.parent, trust_remote_code=False)
    except Exception:  # as in `open_model`
        return None
    return [_without_older_name(rope) for rope in _values_under("rope_parameters", config.to_dict())]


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


def _reload_fault(folder: Path, model: PreTrainedModel) -> str | None:
    try:
        loaded = type(model).from_pretrained(folder, dtype="auto", use_safetensors=True, trust_remote_code=False)
    except Exception as error:  # as in `open_model`
        return f"transformers cannot load it again: {first_line(error)}"

    weights = model.state_dict()
    loaded_weights = loaded.state_dict()
    unmatched = weights.keys() ^ loaded_weights.keys()
    if unmatched:
        return f"its config and its weights disagree on whether it has {min(unmatched)}"
    for name, weight in weights.items():
        is_offloaded = weight.is_meta
        if not is_offloaded and not _is_same(weight, loaded_weights[name]):
            return f"its {name} is different after loading"
    return None


def _is_same(weight: torch.Tensor, loaded: torch.Tensor) -> bool:
    """Loading may cast a weight to the dtype of the others."""
    expected = weight.to(loaded)
    if expected.shape != loaded.shape:
        return False
    return torch.equal(expected, loaded) or torch.allclose(expected, loaded, rtol=0, atol=0, equal_nan=True)
