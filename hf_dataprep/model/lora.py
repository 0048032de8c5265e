"""LoRA, through peft: adapters on the linear layers, and the rows of new tokens. Both are merged in the end."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import torch
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from hf_dataprep.errors import DataprepError, first_line
from hf_dataprep.io.guard import REPORT_FILE, read_json
from hf_dataprep.model.files import folder_of
from hf_dataprep.model.resizing import has_tied_head, new_rows

if TYPE_CHECKING:
    from peft import PeftModel

_SCALE = 2  # an adapter's alpha over its rank


def check_can_adapt(model: PreTrainedModel, name: str) -> None:
    if find_spec("peft") is None:
        raise DataprepError("`lora` needs peft. Install it with: pip install peft")
    if hasattr(model, "peft_config"):
        raise DataprepError(f"{name} has an adapter already. Leave `lora` out to train that one, or merge it first.")


def rows_to_train(model: PreTrainedModel) -> list[int]:
    """Those of new tokens. Where the config lists none, the folder that the model came from may show some."""
    folder = folder_of(model)
    if (listed := new_rows(model)) or folder is None:
        return listed
    rows = len(model.get_input_embeddings().weight)
    report, config = (_settings_in(folder / name) for name in (REPORT_FILE, "config.json"))
    stored_rows = config.get("text_config", config).get("vocab_size", rows)
    if stored_rows < model.config.get_text_config().vocab_size:  # the user has resized it since
        return list(range(stored_rows, rows))
    if report.get("command") == "extend-vocab" and report["new_tokens"]:
        return list(range(report["start_id"], min(report["vocab_size"], rows)))
    return []


def _settings_in(file: Path) -> dict[str, Any]:
    return read_json(file) if file.is_file() else {}


@contextmanager
def adapted(model: PreTrainedModel, name: str, rank: int, rows: list[int], seed: int) -> Iterator[PreTrainedModel]:
    """The model to train. Afterwards `model` is plain again: with what was learned, or as it was if the run failed."""
    was_trainable = {weight: weight.requires_grad for weight in model.parameters()}
    torch.manual_seed(seed)
    try:
        wrapped = _with_adapters(model, name, rank, rows)
        try:
            yield cast(PreTrainedModel, wrapped)
        except BaseException:
            wrapped.unload()
            raise
        wrapped.merge_and_unload()
    finally:
        vars(model).pop("peft_config", None)
        for weight, is_trainable in was_trainable.items():
            weight.requires_grad = is_trainable


def _with_adapters(model: PreTrainedModel, name: str, rank: int, rows: list[int]) -> "PeftModel":
    from peft import LoraConfig, get_peft_model

    is_tied = has_tied_head(model)
    tables = (
        [model.get_input_embeddings()] if is_tied else [model.get_input_embeddings(), model.get_output_embeddings()]
    )
    rows_by_table = {path: rows for path, module in model.named_modules() if module in tables}
    config = LoraConfig(
        r=rank,
        lora_alpha=_SCALE * rank,
        target_modules="all-linear",
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in model.modules()),  # as in GPT-2
        trainable_token_indices=rows_by_table if rows else None,
    )
    settings = vars(model.config)
    stated = {key: settings[key] for key in settings.keys() & {"tie_word_embeddings"}}
    settings["tie_word_embeddings"] = is_tied  # peft goes by this, and a config can be wrong
    try:
        return cast("PeftModel", get_peft_model(model, config))
    except ValueError as error:
        raise DataprepError(
            f"peft cannot adapt {name}: {first_line(error)}. Leave `lora` out, or in Python give your own peft model."
        ) from None
    finally:
        del settings["tie_word_embeddings"]
        settings.update(stated)
