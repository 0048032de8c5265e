"""What a checkpoint holds that transformers loses between loading and saving.

It drops the tensors that its class has no use for, such as a head for multi-token prediction, and casts all others to
one dtype. Both are noted when a model is opened, and put back into the saved files.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import PreTrainedModel
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.guard import read_json, write_json

_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_FULL_PRECISION = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
# Older releases stored these constants, and causal masks. They hold nothing learned, and llama.cpp stops at some.
_COMPUTED = (".masked_bias", ".inv_freq", ".position_ids")

Tensors = dict[str, Tensor]


@dataclass
class Leftovers:
    """All are by their names in the checkpoint. The tensors are mapped from its files, and take no memory."""

    unused: Tensors = field(default_factory=dict)
    copies: dict[str, str] = field(default_factory=dict)  # unused copies of a token table, with the model's name for it
    dtypes: dict[str, torch.dtype] = field(default_factory=dict)  # of the tensors that the model uses
    recast: Tensors = field(default_factory=dict)  # those of them that were not stored in the model's dtype

    def __deepcopy__(self, memo: object) -> "Leftovers":
        """They never change, so a copy of a model need not read them."""
        return self


def read_tensors(folder: Path) -> Tensors:
    return {name: tensor for file in _weight_files(folder) for name, tensor in load_file(file).items()}


def stored_dtype(stored: Tensors, vocab_size: int | None) -> torch.dtype | None:
    """That of most weights, but wide enough for the token tables. A config's `dtype` is only a suggestion."""
    floats = [tensor for tensor in stored.values() if tensor.dtype in _FULL_PRECISION]
    sizes: Counter[torch.dtype] = Counter()
    for tensor in floats:
        if not _may_be_mask(tensor):
            sizes[tensor.dtype] += tensor.numel()
    if not sizes:
        return None
    [(commonest, _)] = sizes.most_common(1)
    tables = [tensor for tensor in floats if tensor.ndim == 2 and len(tensor) == vocab_size]
    return reduce(torch.promote_types, (table.dtype for table in tables), commonest)


def _may_be_mask(tensor: Tensor) -> bool:
    """GPT-2 and its kin store a causal mask for each layer, which can outweigh a small model."""
    return tensor.ndim == 4 and tensor.shape[:2] == (1, 1) and tensor.shape[2] == tensor.shape[3]


def find_leftovers(stored: Tensors, model: PreTrainedModel, name: str, *, has_read_scales: bool) -> Leftovers:
    """Refuses a checkpoint that the model has misread. A quantiser may have multiplied its scales into the weights."""
    used = _names_used(stored, model)
    if has_read_scales:
        used |= set(filter(is_scale, stored))
    dtypes = {key: stored[key].dtype for key in used if stored[key].dtype in _FULL_PRECISION}
    leftovers = Leftovers(dtypes=dtypes, recast={key: stored[key] for key in dtypes if dtypes[key] != model.dtype})
    tables = _embedding_and_head(model)
    for key in sorted(stored.keys() - used):
        if _may_be_mask(stored[key]) or key.endswith(_COMPUTED):
            continue
        _check_is_separate(key, used, model, name)
        original = next((table for table, weight in tables.items() if _is_copy(stored[key], weight)), None)
        if original is None:
            leftovers.unused[key] = stored[key]
        else:
            leftovers.copies[key] = original
    return leftovers


def is_scale(name: str) -> bool:
    return "scale" in name.rpartition(".")[2]


def _names_used(stored: Tensors, model: PreTrainedModel) -> set[str]:
    """Names are mapped as the loader does it. Its own list of unused ones omits those that a class expects."""
    weights = model.state_dict()
    transforms = getattr(model, "_weight_conversions", None) or []
    renamings = [transform for transform in transforms if isinstance(transform, WeightRenaming)]
    converters = [transform for transform in transforms if isinstance(transform, WeightConverter)]

    def is_used(name: str) -> bool:
        renamed, _ = rename_source_key(name, renamings, converters, model.base_model_prefix, weights)
        return renamed in weights or name in weights

    return set(filter(is_used, stored))


def _check_is_separate(key: str, used: set[str], model: PreTrainedModel, name: str) -> None:
    """A tensor beside a layer's weight, such as its `weight_scale`, is part of what that layer computes."""
    layer = key.rpartition(".")[0]
    is_expected = any(re.search(pattern, key) for pattern in model._keys_to_ignore_on_load_unexpected or ())
    if f"{layer}.weight" in used and not is_expected:
        raise DataprepError(
            f"{name} has {key}, which transformers ignores, so that layer would compute something else. "
            "If the model is quantised, give its unquantised version."
        )


def _embedding_and_head(model: PreTrainedModel) -> Tensors:
    try:
        layers = [model.get_input_embeddings(), model.get_output_embeddings()]
    except NotImplementedError:
        return {}
    weights = {id(getattr(layer, "weight", None)) for layer in layers}
    return {name: weight for name, weight in model.named_parameters() if id(weight) in weights}


def _is_copy(tensor: Tensor, table: Tensor) -> bool:
    is_alike = tensor.shape == table.shape and tensor.dtype == table.dtype and not table.is_meta
    return is_alike and torch.equal(tensor, table.cpu())


def put_back(folder: Path, leftovers: Leftovers, model: PreTrainedModel, *, with_dtypes: bool) -> None:
    """Amend the files that `save_pretrained` wrote. Those that lack nothing are left alone."""
    files = _weight_files(folder)
    copies = {name: model.get_parameter(table).detach().cpu().clone() for name, table in leftovers.copies.items()}
    added = leftovers.unused | copies
    prefix = f"{model.base_model_prefix}."  # saving may add it, or take it off
    stored_names = {name.removeprefix(prefix): name for name in leftovers.dtypes} if with_dtypes else {}
    growth = 0
    for file in files:
        saved = load_file(file)
        changes = dict(added) if file == files[-1] else {}
        for name, tensor in saved.items():
            stored_name = stored_names.get(name.removeprefix(prefix))
            if stored_name and leftovers.dtypes[stored_name] != tensor.dtype:
                changes[name] = _cast_back(tensor, leftovers.dtypes[stored_name], leftovers.recast.get(stored_name))
        if changes:
            growth += _num_bytes(saved | changes) - _num_bytes(saved)
            _rewrite(file, saved | changes)

    if (folder / _INDEX).is_file():
        index = read_json(folder / _INDEX)
        index["weight_map"] |= dict.fromkeys(added, files[-1].name)
        index["metadata"]["total_size"] += growth
        write_json(folder / _INDEX, index)


def _cast_back(tensor: Tensor, dtype: torch.dtype, original: Tensor | None) -> Tensor:
    """A value that has not changed gets back the digits that loading rounded away."""
    restored = tensor.to(dtype)
    if original is None or tensor.shape != original.shape:
        return restored
    return torch.where(tensor == original.to(tensor.dtype), original, restored)


def _num_bytes(tensors: Mapping[str, Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())


def _rewrite(file: Path, tensors: Tensors) -> None:
    """Most of the tensors are mapped from the file itself, so it cannot be written in place."""
    with safe_open(file, "pt") as opened:
        metadata = opened.metadata()
    amended = file.with_suffix(".amended")
    save_file(tensors, amended, metadata)
    amended.replace(file)


def _weight_files(folder: Path) -> list[Path]:
    """Those that transformers reads. Any others are stale."""
    if (folder / _WEIGHTS).is_file():
        return [folder / _WEIGHTS]
    if (folder / _INDEX).is_file():
        return [folder / name for name in sorted(set(read_json(folder / _INDEX)["weight_map"].values()))]
    return []
