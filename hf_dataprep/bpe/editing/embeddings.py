"""A model's rows for new tokens: each starts as the mean of the rows of the sub-tokens that it replaces."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel

from hf_dataprep.bpe.editing.token_tables import TokenTable, find_layout, refusal
from hf_dataprep.bpe.editing.token_tables import nested_configs as nested_configs
from hf_dataprep.errors import DataprepError, check_whole

SubTokenIds = Mapping[int, Sequence[int]]  # for each new id, the old ids that spell its token

_EXPERTS_BY_TOKEN = "tid2eid"  # DeepSeek V4 looks up each token's experts in a table of whole numbers
_PLACEHOLDER = re.compile("image|video|audio")  # a model replaces such a token, so it needs no row for it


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


def token_tables(model: PreTrainedModel) -> list[Tensor]:
    """Every tensor that has a row for each token, as a view that is indexed by id. A tied one is listed once."""
    return [table.rows for table in find_layout(model).tables]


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
