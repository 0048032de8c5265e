"""A model's rows for new tokens: each starts as the mean of the rows of the pieces that it replaces."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import torch
import transformers

from hf_dataprep.errors import DataprepError, check_whole
from hf_dataprep.io.artifacts import local_folder

PROCESSOR_FILES = "*processor_config.json"
_FILES = ["config.json", "generation_config.json", PROCESSOR_FILES, "model*.safetensors", "model*.index.json"]


def open_model(location: Any) -> tuple[Any, Path]:
    """As the class and dtype that it was saved with, from safetensors only. None of its own code is run."""
    folder = local_folder(location, "model", _FILES)
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        saved_as = getattr(transformers, (config.architectures or [""])[0], transformers.AutoModelForCausalLM)
        options = {"dtype": "auto", "use_safetensors": True, "trust_remote_code": False, "output_loading_info": True}
        model, found = saved_as.from_pretrained(folder, **options)
    except Exception as error:  # transformers and safetensors share no base class
        cause = str(error).strip().partition("\n")[0][:300].rstrip(".")
        raise DataprepError(
            f"{location} did not open as a model: {cause}. Load it yourself, and call .resize(model) on the result."
        ) from None
    if missing := sorted(found["missing_keys"]):
        raise DataprepError(f"{location} lacks weights such as {missing[0]}, which would be random. Fetch it again.")
    return model, folder


def _configs(config: Any) -> Iterator[Any]:
    yield config
    for value in vars(config).values():
        if isinstance(value, transformers.PreTrainedConfig):
            yield from _configs(value)


def _check_fit(model: Any, rows: int, base_rows: int, pieces: Mapping[int, Sequence[int]]) -> None:
    if rows < base_rows:
        raise DataprepError(
            f"The model has {rows:,} embedding rows, and the base tokenizer needs {base_rows:,}. Give the base's own "
            "model, resized for every earlier extension."
        )
    for name, value in chain.from_iterable(vars(config).items() for config in _configs(model.config)):
        if name.endswith(("_token_id", "_token_index")):
            for token_id in value if isinstance(value, list | tuple) else [value]:
                if token_id in pieces and token_id < rows:
                    raise DataprepError(
                        f"The new id {token_id} is already the model's {name}. Extend again with start_id={rows}."
                    )


def _grow(model: Any, rows: int, old_rows: int) -> None:
    head = model.get_output_embeddings()
    own_head = None if head is None or head.weight is model.get_input_embeddings().weight else head.weight
    model.resize_token_embeddings(rows, mean_resizing=False)
    if own_head is not None and (head := model.get_output_embeddings()).weight is model.get_input_embeddings().weight:
        # The config says tied and the weights were not: tying them would change every logit.
        padding = own_head.new_zeros(rows - len(own_head), own_head.shape[1])
        head.weight = torch.nn.Parameter(torch.cat([own_head, padding]), own_head.requires_grad)
    for owner in (*_configs(model.config), *model.modules()):  # losses read these copies of the size
        if vars(owner).get("vocab_size") == old_rows:
            owner.vocab_size = rows


def _tables(model: Any) -> list[Any]:
    """The tensors that have a row for each token. A tied head is the embedding."""
    head = model.get_output_embeddings()
    tables = [model.get_input_embeddings().weight, getattr(head, "weight", None), getattr(head, "bias", None)]
    return list({id(table): table for table in tables if table is not None}.values())


@torch.no_grad()
def resize(model: Any, pieces: Mapping[int, Sequence[int]], base_rows: int, size: int, multiple: int) -> None:
    """`pieces` gives each new id's old ids, all below `base_rows`. The model ends with at least `size` rows."""
    if not hasattr(model, "resize_token_embeddings"):
        raise DataprepError(f"resize takes a transformers model; got {type(model).__name__}. Load it first.")
    multiple = check_whole("pad_to_multiple_of", multiple, 1)
    if any(table.is_meta or not table.is_floating_point() for table in _tables(model)):
        raise DataprepError("The model's embedding or head is offloaded or quantised. Load it in full to resize it.")
    lengths = [len(table) for table in _tables(model)]
    _check_fit(model, min(lengths), base_rows, pieces)
    rows = -(-max(size, *lengths) // multiple) * multiple
    if size > min(lengths) or rows > max(lengths):
        _grow(model, rows, lengths[0])
    new_ids = torch.tensor(list(pieces), dtype=torch.long)
    old_ids = torch.tensor(list(chain.from_iterable(pieces.values())), dtype=torch.long)
    counts = torch.tensor(list(map(len, pieces.values())), dtype=torch.long)
    owners = torch.repeat_interleave(torch.arange(len(counts)), counts)
    for table, length in zip(_tables(model), lengths, strict=True):
        exact = torch.promote_types(table.dtype, torch.float32)
        if len(table) > length:  # rows of no token, in a gap or in padding, are the mean of all
            table[length:] = table[:base_rows].mean(0, dtype=exact).to(table.dtype)
        parts = table[old_ids.to(table.device)].to("cpu", exact)
        sums = parts.new_zeros(len(counts), *table.shape[1:]).index_add_(0, owners, parts)
        table[new_ids.to(table.device)] = (sums / counts.view(-1, *[1] * (table.dim() - 1))).to(table)
