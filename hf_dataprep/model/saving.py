"""The one way in which a model is opened and saved, so that whatever opened the base opens the result.

`open_model` notes in an `Origin` what belongs to a model though transformers does not hold it, and `save_model` puts
that back. Each tensor keeps its stored dtype. Tensors that transformers does not load, such as `mtp.*`, are kept
untrained, though a copy of the embedding or the head follows that table. Stored constants, such as `inv_freq`, go.
"""

import copy
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch
import transformers
from transformers import PreTrainedModel
from transformers.quantizers import AutoHfQuantizer

from hf_dataprep.errors import DataprepError, first_line
from hf_dataprep.io.downloads import local_folder
from hf_dataprep.io.guard import read_json, write_json
from hf_dataprep.model.files import (
    COMPANIONS,
    Files,
    config_in,
    folder_of,
    read_companions,
    remove_local_paths,
    write_files,
)
from hf_dataprep.model.leftovers import Leftovers, find_leftovers, is_scale, put_back, read_tensors, stored_dtype
from hf_dataprep.model.rope import add_older_keys
from hf_dataprep.model.token_tables import unwrapped
from hf_dataprep.tokenizer.loading import FILE_PATTERNS
from hf_dataprep.tokenizer.options import is_location

logger = logging.getLogger(__name__)

_FILES = ["config.json", "generation_config.json", "model*.safetensors", "model*.index.json"]
_FILES_TO_SAVE = [*_FILES, *COMPANIONS, "*.py", *FILE_PATTERNS]
_ORIGIN = "_dataprep_origin"


@dataclass
class Origin:
    """What belongs to a model, though transformers does not hold it. It stays with the model from job to job."""

    files: Files = field(default_factory=dict)
    leftovers: Leftovers = field(default_factory=Leftovers)
    dtype: torch.dtype | None = None  # in which we loaded it. Any other is the user's choice, and is saved as it is
    config_dtype: str | None = None  # which need not be that of the stored tensors
    # What its rows stand for: the folder of its tokenizer, or each token's id once it has been resized.
    vocabulary: Path | dict[str, int] | None = None


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Its progress bars are like ours: on a terminal only, and only once the work has taken a second."""
    if not hasattr(transformers.logging, "set_tqdm_hook"):  # an older release, whose bars then stay
        yield
        return

    def like_ours(make_bar: Callable[..., object], arguments: tuple[object, ...], named: dict[str, object]) -> object:
        return make_bar(*arguments, **named | {"disable": named.get("disable") or None, "delay": 1, "leave": False})

    hook_before = transformers.logging.set_tqdm_hook(like_ours)
    try:
        yield
    finally:
        transformers.logging.set_tqdm_hook(hook_before)


def open_model(given: str | os.PathLike[str] | PreTrainedModel, *, to_save: bool = False) -> PreTrainedModel:
    """The model in a folder or on the Hub, or one that is loaded already.

    With `to_save`, the rest of its folder comes with it, and a model that cannot be saved whole is refused.
    """
    if is_location(given):
        return _load(given, to_save)
    if to_save:
        origin_of(given)  # before the model changes
    return given


def config_of(given: str | os.PathLike[str] | PreTrainedModel) -> transformers.PreTrainedConfig:
    """Without opening the weights, unless that is to say what is wrong."""
    if not is_location(given):
        return open_model(given).config
    return config_in(local_folder(given, "model", ["config.json"])) or open_model(given).config


@_quiet_transformers()
def _load(location: str | os.PathLike[str], to_save: bool) -> PreTrainedModel:
    """Load a model as the class and dtype that it was saved with, from safetensors only. None of its code is run."""
    folder = local_folder(location, "model", _FILES_TO_SAVE if to_save else _FILES)
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        class_name = config.architectures[0] if config.architectures else ""
        model_class = getattr(transformers, class_name, transformers.AutoModelForCausalLM)
        is_quantised = bool(getattr(config, "quantization_config", None))
        stored = read_tensors(folder)
        dtype = None if is_quantised else stored_dtype(stored, _text_setting(config, "vocab_size"))
        model, loading_info = model_class.from_pretrained(
            folder, dtype=dtype or "auto", use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:  # the errors of transformers and safetensors share no base class
        cause = first_line(error)
        raise DataprepError(
            f"{location} did not open as a model: {cause}. In Python, you can load it yourself and give the model."
        ) from None
    if loading_info["missing_keys"]:
        missing = min(loading_info["missing_keys"])
        raise DataprepError(f"{location} lacks weights such as {missing}, which would be random. Fetch it again.")

    has_read_scales = is_quantised and not any(map(is_scale, loading_info["unexpected_keys"]))
    leftovers = find_leftovers(stored, model, str(location), has_read_scales=has_read_scales)
    if not to_save:
        return model
    has_narrow_floats = any(tensor.is_floating_point() and tensor.itemsize == 1 for tensor in stored.values())
    if (is_quantised or has_narrow_floats) and not getattr(model, "is_quantized", False):
        raise DataprepError(
            f"{location} is quantised, and transformers cannot save it so on this machine. "
            "Give its unquantised version, and quantise the result."
        )
    config_dtype = config.to_dict().get("dtype")
    setattr(model, _ORIGIN, Origin(read_companions(folder), leftovers, model.dtype, config_dtype, vocabulary=folder))
    return model


def origin_of(given: PreTrainedModel) -> Origin:
    """For a model that the user loaded, it is read from the folder that the model names, the first time."""
    model = unwrapped(given)
    if not hasattr(model, _ORIGIN):
        setattr(model, _ORIGIN, _origin_of_loaded(model))
    origin: Origin = getattr(model, _ORIGIN)
    return origin


def _origin_of_loaded(model: PreTrainedModel) -> Origin:
    """The user may have loaded only a part of that folder, or have changed the model since."""
    is_pretrained = hasattr(model, "_weight_conversions")  # as against one that was built from the folder's config
    folder = folder_of(model) if is_pretrained else None
    config = config_in(folder) if folder else None
    if folder is None or config is None:
        return Origin()

    def is_unchanged(setting: str) -> bool:
        return _text_setting(config, setting) == _text_setting(model.config, setting)

    origin = Origin(vocabulary=folder if is_unchanged("vocab_size") else None)
    if config.model_type == model.config.model_type:
        origin.files = read_companions(folder)
    is_whole = config.architectures == [type(model).__name__] and is_unchanged("num_hidden_layers")
    if is_whole and not hasattr(model, "peft_config"):
        quantisation = getattr(config, "quantization_config", None)
        is_known = bool(quantisation) and AutoHfQuantizer.supports_quant_method(quantisation)
        origin.leftovers = find_leftovers(read_tensors(folder), model, model.name_or_path, has_read_scales=is_known)
    return origin


def _text_setting(config: transformers.PreTrainedConfig, name: str) -> int | None:
    return getattr(config.get_text_config(decoder=True), name, None)


@_quiet_transformers()
def save_model(folder: Path, model: PreTrainedModel) -> None:
    """Write the model with all that came with it, and check that it loads again with the same weights."""
    origin = origin_of(model)
    with _generation_config_apart(unwrapped(model), folder):
        model.save_pretrained(folder)
    write_files(folder, origin.files)
    remove_local_paths(folder)

    config_file = folder / "config.json"
    is_whole = config_file.is_file()
    if is_whole:
        is_as_loaded = model.dtype == origin.dtype
        put_back(folder, origin.leftovers, unwrapped(model), with_dtypes=is_as_loaded)
        if is_as_loaded and origin.config_dtype:
            write_json(config_file, read_json(config_file) | {"dtype": origin.config_dtype})
    usual_file = next(folder.glob("*config.json"))
    for file in folder.glob("*.safetensors"):
        shutil.copymode(usual_file, file)  # safetensors leaves a file readable by its owner alone

    if not is_whole:
        logger.warning("Only the model's adapter was saved, so it was not reloaded. Merge it to save a whole model.")
        return
    add_older_keys(config_file)
    fault = _reload_fault(folder, unwrapped(model), set(origin.leftovers.dtypes.values()))
    if fault is not None:
        raise DataprepError(
            f"The {type(model).__name__} failed its check, so nothing was written: {fault}. "
            "In Python, you can save the result's .model yourself."
        )


@contextmanager
def _generation_config_apart(model: PreTrainedModel, folder: Path) -> Iterator[None]:
    """transformers loads settings that it refuses to save, such as `temperature` without `do_sample`."""
    if not model.can_generate():
        yield
        return
    own = model.generation_config
    model.generation_config = type(own)()
    try:
        yield
    finally:
        model.generation_config = own
    portable = copy.copy(own)
    portable.compile_config = None  # it is for one machine, and transformers leaves it out too
    portable.to_json_file(folder / "generation_config.json", use_diff=True)


def _reload_fault(folder: Path, model: PreTrainedModel, stored_dtypes: set[torch.dtype]) -> str | None:
    try:
        loaded = type(model).from_pretrained(folder, dtype=model.dtype, use_safetensors=True, trust_remote_code=False)
    except Exception as error:  # as in `_load`
        return f"transformers cannot load it again: {first_line(error)}"

    weights = model.state_dict()
    loaded_weights = loaded.state_dict()
    unmatched = weights.keys() ^ loaded_weights.keys()
    if unmatched:
        return f"its config and its weights disagree on whether it has {min(unmatched)}"
    for name, weight in weights.items():
        is_offloaded = weight.is_meta
        # Some layers are held in float32 and stored in a narrower dtype, which rounds what they have learned.
        as_stored = (weight.to(dtype) for dtype in [weight.dtype, *stored_dtypes])
        if not is_offloaded and not any(_is_same(one, loaded_weights[name]) for one in as_stored):
            return f"its {name} is different after loading"
    return None


def _is_same(weight: torch.Tensor, loaded: torch.Tensor) -> bool:
    """Loading may cast a weight to the dtype of the others."""
    expected = weight.to(loaded)
    if expected.shape != loaded.shape:
        return False
    return torch.equal(expected, loaded) or torch.allclose(expected, loaded, rtol=0, atol=0, equal_nan=True)
