"""A changed tokenizer's files. They are reloaded and checked before the folder counts as written."""

import json
import logging
import shutil
import tempfile
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from tokenizers import Tokenizer

from hf_dataprep.bpe.editing.bases import Base, MergeBase, RankBase
from hf_dataprep.bpe.editing.extension import Extension
from hf_dataprep.bpe.editing.file_rules import has_own_class
from hf_dataprep.bpe.editing.llama_cpp import converter_settings
from hf_dataprep.bpe.editing.model_files import without_local_paths
from hf_dataprep.bpe.editing.rank_folder import write_rank_folder
from hf_dataprep.bpe.editing.verifying import (
    Words,
    raise_if_faulty,
    rank_folder_fault,
    reload_fault,
    spec_fault,
    words_fault,
)
from hf_dataprep.bpe.mana.spec import LOADING_CONFIG, Spec, portable_config
from hf_dataprep.bpe.mana_folder import REMOTE_CODE, save_mana
from hf_dataprep.io.storage.json_files import read_json, write_json

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

logger = logging.getLogger(__name__)

TokenizerConfig = dict[str, object]  # the content of `tokenizer_config.json`

# These describe the old vocabulary, or where and how the base was loaded.
_STALE_SETTINGS = {"auto_map", "backend", "is_local", "local_files_only", "name_or_path"}
_STALE_SETTINGS |= {"vocab_size", "vocab", "merges"}
# A class may have its own defaults for these, which would be lost if the folder names another class.
_CLASS_SETTINGS = ("padding_side", "truncation_side", "model_input_names")


def save_extended(folder: Path, base: Base, extension: Extension, spec: Spec, words: Words) -> None:
    """Write the base with its extension, whose `tokenizer.json` is `spec`.

    A model that belongs in the folder must be there already, since it changes what `AutoTokenizer` does.
    """
    if isinstance(base, RankBase):
        write_rank_folder(folder, base, extension)
        save_mana(spec, folder)
        raise_if_faulty(rank_folder_fault(folder, base, extension, words))
        raise_if_faulty(reload_fault(folder, spec, base, words))
    elif isinstance(base, MergeBase):
        _write_spec(folder, spec)
        raise_if_faulty(spec_fault(read_json(folder / "tokenizer.json"), base, extension))
        save_settings(folder, base, spec, words)
    else:
        raise TypeError(f"No way to save a {type(base).__name__}.")


def save_settings(folder: Path, base: MergeBase, spec: Spec, words: Words) -> None:
    """Beside a `tokenizer.json`, write the base's chat templates and the first config that reloads faithfully."""
    settings = _export_settings(base.tokenizer, folder) | converter_settings(base)
    fault = None
    for config in _configs_to_try(base, settings):
        write_json(folder / "tokenizer_config.json", portable_config(config))
        if "auto_map" in config:
            _copy_mana_code(folder)
        is_own_class = config["tokenizer_class"] == type(base.tokenizer).__name__
        if is_own_class and _keep_file_rules(folder, base, spec, words):
            return
        fault = reload_fault(folder, spec, base, words)
        if fault is None:
            return
    if (folder / "config.json").exists():
        fault = f"beside this model, {fault}. Save the tokenizer without the model, and use .resize(model)"
    raise_if_faulty(fault)


def _keep_file_rules(folder: Path, base: MergeBase, spec: Spec, words: Words) -> bool:
    """Put back the rules of the base's own file, if `AutoTokenizer` then replaces them as it did for the base."""
    if base.file_rules is None:
        return False
    as_stored = base.file_rules.applied_to(spec)
    _write_spec(folder, as_stored)
    if reload_fault(folder, spec, base, words) is not None:
        _write_spec(folder, spec)
        return False
    fault = words_fault(Tokenizer.from_str(json.dumps(as_stored)), spec["model"]["vocab"], base, words)
    if fault is not None:
        logger.warning(
            f"Outside transformers, {fault}: the base's tokenizer.json has a rule that transformers drops. "
            "Give that file as the base to follow the rule everywhere."
        )
    return True


def _write_spec(folder: Path, spec: Spec) -> None:
    (folder / "tokenizer.json").write_text(json.dumps(spec, ensure_ascii=False), encoding="utf-8")


def _export_settings(tokenizer: "PreTrainedTokenizerBase", folder: Path) -> TokenizerConfig:
    """Copy the chat templates, and return the config. The base's other files would hold the old vocabulary."""
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer.save_pretrained(scratch)
        for template in Path(scratch).rglob("*.jinja"):
            copy = folder / template.relative_to(scratch)
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(template, copy)
        saved = read_json(Path(scratch, "tokenizer_config.json"))
    kept = {name: value for name, value in saved.items() if name not in _STALE_SETTINGS and not name.endswith("_file")}
    return without_local_paths(kept) | {name: getattr(tokenizer, name) for name in _CLASS_SETTINGS}


def _configs_to_try(base: MergeBase, settings: TokenizerConfig) -> Iterator[TokenizerConfig]:
    """From the base's own class to the one that transformers is least likely to override."""
    is_mana = "mana_format_version" in settings
    if not is_mana:
        if has_own_class(base.tokenizer):
            yield {**settings, "tokenizer_class": type(base.tokenizer).__name__}
        yield {**settings, "tokenizer_class": "PreTrainedTokenizerFast"}
    if base.kind == "byte-level":
        yield {**settings, **LOADING_CONFIG, "model_input_names": settings["model_input_names"]}


def _copy_mana_code(folder: Path) -> None:
    code = resources.files("hf_dataprep.bpe.mana")
    for name in REMOTE_CODE:
        (folder / name).write_bytes((code / name).read_bytes())
