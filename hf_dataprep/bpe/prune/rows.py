"""Removing a model's rows for pruned tokens, and renumbering the ids that it names."""

import json
from collections.abc import Iterator
from fnmatch import fnmatch
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel

from hf_dataprep.bpe.editing.model_files import PROCESSOR_CONFIGS
from hf_dataprep.bpe.editing.saved_models import origin_of
from hf_dataprep.bpe.editing.token_tables import Layout, find_layout, nested_configs, refusal
from hf_dataprep.bpe.prune.named_ids import IdMap, needed_ids, renumbered_settings
from hf_dataprep.errors import DataprepError

_PROBE_TOKENS = 8
_ROUNDING_STEPS = 64  # a product of another shape may round differently, by about this many of the dtype's steps


class _Change(NamedTuple):
    owner: object
    name: str
    value: object


def ids_named_by(model: PreTrainedModel) -> set[int]:
    _check_is_model(model)
    all_settings = [*map(vars, _configs(model)), *_processor_configs(model).values()]
    return {token_id for settings in all_settings for token_id in needed_ids(settings)}


@torch.no_grad()
def remove_rows(model: PreTrainedModel, id_map: IdMap, *, base_rows: int) -> None:
    """Keep the rows of the ids in `id_map`, in place. A model that is refused is left as it was."""
    _check_is_model(model)
    layout = find_layout(model)
    old_size = model.config.get_text_config(decoder=True).vocab_size
    if old_size < base_rows:
        raise DataprepError(
            f"The model has {old_size:,} embedding rows, and the base tokenizer needs {base_rows:,}. Give the base's "
            "own model, as it was before pruning."
        )
    kept = [old_id for old_id in id_map if old_id < old_size]  # models often lack rows for added tokens

    named = ids_named_by(model)
    renumbering = [*_config_changes(model, id_map, old_size), *_module_changes(model, named, id_map)]

    processor_files = {
        name: json.dumps(settings | changes, indent=2).encode()
        for name, settings in _processor_configs(model).items()
        if (changes := renumbered_settings(settings, id_map, old_size))
    }

    ordinary = [old_id for old_id in kept if old_id not in named]
    probe = ordinary[:: -max(len(ordinary) // _PROBE_TOKENS, 1)][:_PROBE_TOKENS]
    before = _output(model, probe)
    undo = _shrink(layout, kept) + _apply(renumbering)
    if before is not None:
        after = _output(model, [id_map[old_id] for old_id in probe])
        if after is None or not _is_same_on_kept(before, after, kept, old_size):
            _apply(undo)
            raise refusal(model, "its kept tokens would get other logits")
    origin_of(model).files |= processor_files


def _check_is_model(model: PreTrainedModel) -> None:
    if not isinstance(model, PreTrainedModel):
        raise DataprepError(
            f"resize takes a transformers model; got {type(model).__name__}. Load it first, and merge any adapter."
        )


def _apply(changes: list[_Change]) -> list[_Change]:
    """Returns the changes that undo them."""
    undo = [change._replace(value=getattr(change.owner, change.name)) for change in changes]
    for owner, name, value in changes:
        setattr(owner, name, value)
    return undo


def _configs(model: PreTrainedModel) -> list[object]:
    """Each config once. An inner model may have its own copy, and its own settings for generation."""
    found: dict[int, object] = {}
    for module in model.modules():
        config = vars(module).get("config")
        if isinstance(config, PreTrainedConfig):
            found |= {id(nested): nested for nested in nested_configs(config)}
        generation = vars(module).get("generation_config")
        if generation is not None:
            found[id(generation)] = generation
    return list(found.values())


def _processor_configs(model: PreTrainedModel) -> dict[str, dict[str, object]]:
    files = origin_of(model).files
    return {name: json.loads(content) for name, content in files.items() if fnmatch(name, PROCESSOR_CONFIGS)}


def _config_changes(model: PreTrainedModel, id_map: IdMap, old_size: int) -> Iterator[_Change]:
    for config in _configs(model):
        settings = vars(config)
        within = nested_configs(config) if isinstance(config, PreTrainedConfig) else [config]
        if settings.get("vocab_size") and all(vars(one).get("vocab_size") != old_size for one in within):
            continue  # it has another vocabulary, such as one of sounds
        if settings.get("vocabulary_map"):
            raise refusal(model, "its vocabulary_map ties it to the old ids")
        for name, value in renumbered_settings(settings, id_map, old_size).items():
            yield _Change(config, name, value)


def _module_changes(model: PreTrainedModel, named: set[int], id_map: IdMap) -> Iterator[_Change]:
    """Modules keep their own copies of the configs' ids, such as an embedding's `padding_idx`."""
    named_map = {old_id: id_map[old_id] for old_id in named if old_id in id_map}
    for module in model.modules():
        for name, value in renumbered_settings(vars(module), named_map, old_size=0).items():
            yield _Change(module, name, value)


def _shrink(layout: Layout, kept: list[int]) -> list[_Change]:
    """Returns the changes that undo it."""
    slots = [*(slot for table in layout.tables for slot in table.slots), *(copy.slot for copy in layout.size_copies)]
    undo = [_Change(slot.owner, slot.name, slot.get()) for slot in slots]
    kept_below = {size: [old_id for old_id in kept if old_id < size] for size in layout.sizes}
    for table in layout.tables:
        spare_rows = range(table.size, len(table.rows))  # Mllama's embedding has some after the vocabulary
        table.replace(table.rows[[*kept_below[table.size], *spare_rows]])
    layout.record_sizes({size: len(ids) for size, ids in kept_below.items()})
    return undo


def _output(model: PreTrainedModel, ids: list[int]) -> Tensor | None:
    """The logits, or a bare model's hidden states. None if the model does not run on ids alone."""
    modes = [_Change(module, "training", False) for module in model.modules()]
    undo = _apply(modes)
    try:
        output: Tensor = model(input_ids=torch.tensor([ids], device=model.device))[0]
    except Exception:  # each architecture has its own way to ask for other inputs
        return None
    finally:
        _apply(undo)
    return output


def _is_same_on_kept(before: Tensor, after: Tensor, kept: list[int], old_size: int) -> bool:
    if before.shape != after.shape:
        before = before[..., [*kept, *range(old_size, before.shape[-1])]]
    if before.shape != after.shape:
        return False
    step = torch.finfo(before.dtype).eps
    share = min(_ROUNDING_STEPS * step, 0.03)
    usual_size = float(before.float().abs().nanmedian())  # some models give banned tokens a huge negative logit
    return torch.allclose(before, after, rtol=share, atol=max(share, 1e-4) * usual_size, equal_nan=True)
