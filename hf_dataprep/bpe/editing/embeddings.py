"""A model's rows for new tokens: each starts as the mean of the rows of the sub-tokens that it replaces."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel

from hf_dataprep.errors import DataprepError, check_whole

SubTokenIds = Mapping[int, Sequence[int]]  # for each new id, the old ids that spell its token


@torch.no_grad()
def add_rows(
    model: PreTrainedModel, sub_token_ids: SubTokenIds, *, base_rows: int, vocab_size: int, pad_to_multiple_of: int
) -> None:
    """Give the model at least `vocab_size` rows, in place. The old ids are all below `base_rows`."""
    if not hasattr(model, "resize_token_embeddings"):
        raise DataprepError(f"resize takes a transformers model; got {type(model).__name__}. Load it first.")
    multiple = check_whole("pad_to_multiple_of", pad_to_multiple_of, 1)
    if any(table.is_meta or not table.is_floating_point() for table in token_tables(model)):
        raise DataprepError("The model's embedding or head is offloaded or quantised. Load it in full to resize it.")
    old_lengths = [len(table) for table in token_tables(model)]
    _check_fits_base(model, min(old_lengths), base_rows, sub_token_ids.keys())

    rows = math.ceil(max(vocab_size, *old_lengths) / multiple) * multiple
    if vocab_size > min(old_lengths) or rows > max(old_lengths):
        _grow(model, rows)
    for table, old_length in zip(token_tables(model), old_lengths, strict=True):
        if len(table) > old_length:
            # Rows that belong to no token, in a gap or in padding, are left as the mean of all.
            table[old_length:] = table[:base_rows].mean(0, dtype=_summing_dtype(table)).to(table.dtype)
        _set_rows_to_means(table, sub_token_ids)


def token_tables(model: PreTrainedModel) -> list[Tensor]:
    """The tensors that have a row for each token: the embedding, then any head of its own and the head's bias."""
    head = model.get_output_embeddings()
    tables = [model.get_input_embeddings().weight]
    if not has_tied_head(model):
        tables.append(getattr(head, "weight", None))
    tables.append(getattr(head, "bias", None))
    return [table for table in tables if table is not None]


def has_tied_head(model: PreTrainedModel) -> bool:
    """Whether the head and the embedding really are one tensor, whatever the config says."""
    return getattr(model.get_output_embeddings(), "weight", None) is model.get_input_embeddings().weight


def nested_configs(config: PreTrainedConfig) -> Iterator[PreTrainedConfig]:
    """The config itself and all within it, such as a vision-language model's `text_config`."""
    yield config
    for value in vars(config).values():
        if isinstance(value, PreTrainedConfig):
            yield from nested_configs(value)


def _check_fits_base(model: PreTrainedModel, rows: int, base_rows: int, new_ids: Collection[int]) -> None:
    if rows < base_rows:
        raise DataprepError(
            f"The model has {rows:,} embedding rows, and the base tokenizer needs {base_rows:,}. Give the base's own "
            "model, resized for every earlier extension."
        )
    for setting, token_id in _ids_in_configs(model):
        if token_id in new_ids and token_id < rows:
            raise DataprepError(
                f"The new id {token_id} is already the model's {setting}. Extend again with `start_id={rows}`."
            )


def _ids_in_configs(model: PreTrainedModel) -> Iterator[tuple[str, int]]:
    """Each token id that the model's configs name, such as `eos_token_id`, with the name."""
    for config in nested_configs(model.config):
        for setting, value in vars(config).items():
            if setting.endswith(("_token_id", "_token_index")):
                token_ids = value if isinstance(value, list | tuple) else [value]
                for token_id in token_ids:
                    yield setting, token_id


def _grow(model: PreTrainedModel, rows: int) -> None:
    old_rows = len(model.get_input_embeddings().weight)
    old_head = model.get_output_embeddings()
    own_head_weight = None if old_head is None or has_tied_head(model) else old_head.weight

    model.resize_token_embeddings(rows, mean_resizing=False)

    if own_head_weight is not None and has_tied_head(model):
        # The config says that they are tied, so transformers has just tied them. That would change every logit.
        padding = own_head_weight.new_zeros(rows - len(own_head_weight), own_head_weight.shape[1])
        weight = torch.nn.Parameter(torch.cat([own_head_weight, padding]), own_head_weight.requires_grad)
        model.get_output_embeddings().weight = weight
    # Configs and modules keep copies of the size, which their losses read.
    for owner in (*nested_configs(model.config), *model.modules()):
        if vars(owner).get("vocab_size") == old_rows:
            owner.vocab_size = rows


def _set_rows_to_means(table: Tensor, sub_token_ids: SubTokenIds) -> None:
    new_ids = torch.tensor(list(sub_token_ids), dtype=torch.long)
    old_ids = torch.tensor([old_id for ids in sub_token_ids.values() for old_id in ids], dtype=torch.long)
    counts = torch.tensor([len(ids) for ids in sub_token_ids.values()], dtype=torch.long)
    owners = torch.repeat_interleave(torch.arange(len(new_ids)), counts)  # which new token each old id is part of

    old_rows = table[old_ids.to(table.device)].to("cpu", _summing_dtype(table))
    sums = old_rows.new_zeros(len(new_ids), *table.shape[1:]).index_add_(0, owners, old_rows)
    is_bias = table.dim() == 1
    means = sums / (counts if is_bias else counts.unsqueeze(1))
    table[new_ids.to(table.device)] = means.to(table)


def _summing_dtype(table: Tensor) -> torch.dtype:
    """Sums in half precision would lose digits."""
    return torch.promote_types(table.dtype, torch.float32)
