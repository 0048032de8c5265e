"""Saving the tokenizer beside a trained model."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from hf_dataprep.bpe.chunks.patterns import PROBES
from hf_dataprep.bpe.loading import load_tokenizer
from hf_dataprep.bpe.mana.spec import portable_config
from hf_dataprep.bpe.mana_folder import REMOTE_CODE
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.storage.json_files import read_json, write_json

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "tokenizer.model",
    "tekken.json",
    "chat_template.jinja",
    "additional_chat_templates/*.jinja",
    *REMOTE_CODE,
)


def save_tokenizer(folder: Path, tokenizer: "PreTrainedTokenizerBase", own_folder: Path | None) -> None:
    """One from a folder has its files copied. Saving it anew would lose the rules that transformers drops."""
    if own_folder is None:
        tokenizer.save_pretrained(folder)
    else:
        for file in (file for pattern in _FILES for file in own_folder.glob(pattern)):
            copy = folder / file.relative_to(own_folder)
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(file, copy)
    config_file = folder / "tokenizer_config.json"
    if config_file.is_file():
        write_json(config_file, portable_config(read_json(config_file)))

    if load_tokenizer(folder)(PROBES, verbose=False)["input_ids"] != tokenizer(PROBES, verbose=False)["input_ids"]:
        raise DataprepError(
            "Beside this model, the tokenizer would open with other ids, so nothing was written. "
            "Save the result's .model and .tokenizer in two folders."
        )
