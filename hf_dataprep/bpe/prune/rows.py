"""Removing a model's rows for pruned tokens.

No list says which tensors have a row for each token. The architecture is built twice without weights, from the old
config and from the new one, and whatever differs between the two is changed in the real model.
"""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from hf_dataprep.bpe.editing.embeddings import nested_configs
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
    return {token_id for config in _configs(model) for token_id in needed_ids(vars(config))}


@torch.no_grad()
def remove_rows(model: PreTrainedModel, id_map: IdMap, *, base_rows: int) -> None:
    """Keep the rows of the ids in `id_map`, in place. A model that is refused is left as it was."""
    _check_is_model(model)
    old_size = getattr(model.config.get_text_config(), "vocab_size", 0)
    if old_size < base_rows:
        raise DataprepError(
            f"The model has {old_size:,} embedding rows, and the base tokenizer needs {base_rows:,}. Give the base's "
            "own model, as it was before pruning."
        )
    kept = [old_id for old_id in id_map if old_id < old_size]  # models often lack rows for added tokens

    new_config = copy.deepcopy(model.config)
    _apply(_config_changes(list(nested_configs(new_config)), id_map, old_size, len(kept)))
    old_shell, new_shell = _without_weights(model, copy.deepcopy(model.config)), _without_weights(model, new_config)
    changes = [
        *_config_changes(_configs(model), id_map, old_size, len(kept)),
        *_table_changes(model, old_shell, new_shell, kept, old_size),
        *_attribute_changes(model, old_shell, new_shell),
    ]

    named = ids_named_by(model)
    ordinary = [old_id for old_id in kept if old_id not in named]
    probe = ordinary[:: -max(len(ordinary) // _PROBE_TOKENS, 1)][:_PROBE_TOKENS]
    before = _output(model, probe)
    undo = _apply(changes)
    if before is not None:
        after = _output(model, [id_map[old_id] for old_id in probe])
        if after is None or not _is_same_on_kept(before, after, kept, old_size):
            _apply(undo)
            raise _refusal(model, "its kept tokens would get other logits")


def _check_is_model(model: PreTrainedModel) -> None:
    if not isinstance(model, PreTrainedModel):
        raise DataprepError(
            f"resize takes a transformers model; got {type(model).__name__}. Load it first, and merge any adapter."
        )


def _refusal(model: PreTrainedModel, cause: str) -> DataprepError:
    return DataprepError(f"This {type(model).__name__} cannot be pruned: {cause}. Keep its whole vocabulary.")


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


def _config_changes(configs: list[object], id_map: IdMap, old_size: int, new_size: int) -> list[_Change]:
    changes = []
    for config in configs:
        settings = vars(config)
        within = nested_configs(config) if isinstance(config, PreTrainedConfig) else [config]
        if settings.get("vocab_size") and all(vars(one).get("vocab_size") != old_size for one in within):
            continue  # it has another vocabulary, such as one of sounds
        for name, value in settings.items():
            if "vocab" in name and value == old_size:
                changes.append(_Change(config, name, new_size))
            elif value and name.endswith(("vocab_offset", "vocabulary_map")):
                raise DataprepError(f"The model's {name} ties it to the old ids. Keep its whole vocabulary.")
        changes += [_Change(config, *change) for change in renumbered_settings(settings, id_map, old_size).items()]
    return changes


def _without_weights(model: PreTrainedModel, config: PreTrainedConfig) -> PreTrainedModel:
    with torch.device("meta"):
        return type(model)(config)


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    return dict([*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)])


def _table_changes(
    model: PreTrainedModel, old_shell: nn.Module, new_shell: nn.Module, kept: list[int], old_size: int
) -> Iterator[_Change]:
    real, new_tensors = _tensors(model), _tensors(new_shell)
    shapes = {name: (old.shape, new_tensors[name].shape) for name, old in _tensors(old_shell).items()}
    tables = {name: (old, new) for name, (old, new) in shapes.items() if old != new}
    if not tables:
        raise _refusal(model, "none of its tensors follows its config's vocab_size")

    shrunk: dict[int, Tensor] = {}  # by the identity of the old tensor, so that tied ones stay tied
    for name, (old_shape, new_shape) in tables.items():
        table = real.get(name)
        if table is None or table.shape != old_shape or table.is_meta or table.element_size() == 1:
            raise DataprepError(
                f"The model's {name} is offloaded, quantised, or not as its config says. Load it in full to resize it."
            )
        axis = next(axis for axis, length in enumerate(old_shape) if length != new_shape[axis])
        if id(table) not in shrunk:
            rows = [*kept, *range(old_size, old_shape[axis])]  # some tables end with extra rows, as Mllama's does
            values = table.index_select(axis, torch.tensor(rows, device=table.device))
            shrunk[id(table)] = nn.Parameter(values, table.requires_grad) if isinstance(table, nn.Parameter) else values
        if shrunk[id(table)].shape != new_shape:
            raise _refusal(model, f"{name} does not have one row for each token")
        module_name, _, attribute = name.rpartition(".")
        yield _Change(model.get_submodule(module_name), attribute, shrunk[id(table)])


def _attribute_changes(model: nn.Module, old_shell: nn.Module, new_shell: nn.Module) -> Iterator[_Change]:
    """Modules keep their own copies of sizes and ids, such as `num_embeddings` and `padding_idx`."""
    real = dict(model.named_modules())
    for (module_name, old), new in zip(old_shell.named_modules(), new_shell.modules(), strict=True):
        for name, value in vars(new).items():
            if _is_whole_numbers(value) and value != vars(old).get(name) and hasattr(real.get(module_name), name):
                yield _Change(real[module_name], name, value)


def _is_whole_numbers(value: object) -> bool:
    return all(type(item) is int for item in (value if isinstance(value, list | tuple) else [value]))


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
