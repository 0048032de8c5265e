"""Giving a model rows for new tokens, and removing those of pruned ones.

A new row starts as the mean of the rows of the sub-tokens that its token replaces. Removing rows renumbers the ids that
the model names, such as `eos_token_id`.

BLT and Qwen4 also hash the ids into n-gram tables, where a new token reads rows that were not trained for it.
"""

import json
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatch
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel

from hf_dataprep.errors import DataprepError, check_whole
from hf_dataprep.model.config_ids import IdMap, needed_ids, renumbered_settings
from hf_dataprep.model.files import PROCESSOR_CONFIGS
from hf_dataprep.model.saving import origin_of
from hf_dataprep.model.token_tables import Layout, TokenTable, find_layout, nested_configs, refusal, unwrapped

SubTokenIds = Mapping[int, Sequence[int]]  # for each new id, the old ids that spell its token

_EXPERTS_BY_TOKEN = "tid2eid"  # DeepSeek V4 looks up each token's experts in a table of whole numbers
_PLACEHOLDER = re.compile("image|video|audio")  # a model replaces such a token, so it needs no row for it

_NEW_ROWS = "new_token_rows"  # in a config: ranges of ids, each as its start and the id after its last

_PROBE_TOKENS = 8
_ROUNDING_STEPS = 64  # a product of another shape may round differently, by about this many of the dtype's steps


@torch.no_grad()
def add_rows(
    model: PreTrainedModel, sub_token_ids: SubTokenIds, *, base_rows: int, vocab_size: int, pad_to_multiple_of: int
) -> None:
    """Give the model at least `vocab_size` rows, in place. The old ids are all below `base_rows`.

    A model that is refused is left as it was.
    """
    multiple = check_whole("pad_to_multiple_of", pad_to_multiple_of, 1)
    layout = find_layout(model)
    old_size = max(layout.sizes)
    _check_fits_base(model, old_size, base_rows, sub_token_ids.keys())
    for table in layout.tables:
        _check_can_grow(model, table, base_rows)

    # A lower size leaves out padding, so it gets none.
    new_sizes = {size: max(size, vocab_size) for size in layout.sizes}
    new_sizes[old_size] = math.ceil(new_sizes[old_size] / multiple) * multiple
    for table in layout.tables:
        _grow(table, new_sizes[table.size] - table.size, base_rows, old_size)
        if table.tensor.is_floating_point():
            _set_rows_to_means(table.rows, sub_token_ids)
        else:
            _copy_rows_of_last_sub_tokens(table.rows, sub_token_ids)
    layout.record_sizes(new_sizes)
    _mark_as_new(model, {*new_rows(model), *sub_token_ids})


def new_rows(model: PreTrainedModel) -> list[int]:
    """The ids that were given rows after pretraining. Its config lists them, so that they last through every job."""
    ranges = getattr(unwrapped(model).config, _NEW_ROWS, ())
    return [token_id for start, end in ranges for token_id in range(start, end)]


def _mark_as_new(model: PreTrainedModel, ids: set[int]) -> None:
    starts = sorted(token_id for token_id in ids if token_id - 1 not in ids)
    ends = sorted(token_id + 1 for token_id in ids if token_id + 1 not in ids)
    if ids or new_rows(model):
        setattr(unwrapped(model).config, _NEW_ROWS, [[start, end] for start, end in zip(starts, ends, strict=True)])


def has_tied_head(model: PreTrainedModel) -> bool:
    """Whether the head and the embedding really are one tensor, whatever the config says."""
    return getattr(model.get_output_embeddings(), "weight", None) is model.get_input_embeddings().weight


def _check_fits_base(model: PreTrainedModel, rows: int, base_rows: int, new_ids: Collection[int]) -> None:
    if rows < base_rows:
        raise DataprepError(
            f"The model has {rows:,} embedding rows, and the base tokenizer needs {base_rows:,}. Give the base's own "
            "model, resized for every earlier extension."
        )
    for setting, token_id in _ids_in_configs(model):
        # Any other id without a row is a class's default that was never used.
        is_in_use = token_id in range(rows) or _PLACEHOLDER.search(setting)
        if token_id in new_ids and is_in_use:
            raise DataprepError(
                f"The new id {token_id} is already the model's {setting}. "
                f"Extend again with `start_id={max(rows, token_id + 1)}`."
            )


def _ids_in_configs(model: PreTrainedModel) -> Iterator[tuple[str, int]]:
    """Each token id that the model's configs name, such as `eos_token_id`, with the name."""
    for config in nested_configs(model.config):
        for setting, value in vars(config).items():
            if setting.endswith(("_token_id", "_token_index")):
                token_ids = value if isinstance(value, list | tuple) else [value]
                for token_id in token_ids:
                    if token_id is not None:
                        yield setting, token_id


def _check_can_grow(model: PreTrainedModel, table: TokenTable, base_rows: int) -> None:
    if table.size < base_rows:
        raise refusal(model, f"its {table.name} covers only the first {table.size:,} of the base's {base_rows:,} ids")
    if not table.tensor.is_floating_point() and not table.name.endswith(_EXPERTS_BY_TOKEN):
        raise refusal(model, f"its {table.name} holds whole numbers, which have no mean")


def _grow(table: TokenTable, count: int, base_rows: int, model_size: int) -> None:
    """Add `count` rows. Those that no token will take, in a gap or in padding, stay as the mean of all."""
    if count == 0:
        return
    rows = table.rows
    if rows.is_floating_point():
        filler = rows[:base_rows].mean(0, dtype=_summing_dtype(rows)).to(rows.dtype)
    else:
        filler = rows[0]
    grown = torch.cat([rows, filler.expand(count, *filler.shape)])
    if isinstance(table.slots[0].owner, torch.nn.Embedding):
        # Gemma 3n's table for each layer ends early, and the old ids beyond it have been reading its first row.
        grown[len(rows) : model_size] = rows[0]
    table.replace(grown)


def _set_rows_to_means(table: Tensor, sub_token_ids: SubTokenIds) -> None:
    new_ids = torch.tensor(list(sub_token_ids), dtype=torch.long)
    old_ids = torch.tensor([old_id for ids in sub_token_ids.values() for old_id in ids], dtype=torch.long)
    counts = torch.tensor([len(ids) for ids in sub_token_ids.values()], dtype=torch.long)
    owners = torch.repeat_interleave(torch.arange(len(new_ids)), counts)  # which new token each old id is part of

    old_rows = table[old_ids.to(table.device)].to("cpu", _summing_dtype(table))
    sums = old_rows.new_zeros(len(new_ids), *table.shape[1:]).index_add_(0, owners, old_rows)
    means = (sums.movedim(0, -1) / counts).movedim(-1, 0)  # a row may be one number, as in a bias
    table[new_ids.to(table.device)] = means.to(table)


def _copy_rows_of_last_sub_tokens(table: Tensor, sub_token_ids: SubTokenIds) -> None:
    """A new token predicts what its last sub-token did, so it goes to the same experts."""
    table[list(sub_token_ids)] = table[[ids[-1] for ids in sub_token_ids.values()]]


def _summing_dtype(table: Tensor) -> torch.dtype:
    """Sums in half precision would lose digits."""
    return torch.promote_types(table.dtype, torch.float32)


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
    _mark_as_new(model, {id_map[old_id] for old_id in new_rows(model) if old_id in id_map})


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
