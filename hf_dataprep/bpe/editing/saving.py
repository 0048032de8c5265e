"""An extended tokenizer's files. They are reloaded and checked before the folder counts as written."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hf_dataprep.bpe.editing import verifying
from hf_dataprep.bpe.editing.bases import ALL_RANKS, NEW_RANKS, RANK_FORMAT_VERSION, RANK_SETTINGS, Base
from hf_dataprep.bpe.editing.segmenting import Extension
from hf_dataprep.bpe.formats.ranks import format_ranks
from hf_dataprep.bpe.mana.spec import LOADING_CONFIG, Spec
from hf_dataprep.bpe.mana_folder import REMOTE_CODE, save_mana
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.reports import read_json, write_json

_GENERIC = "PreTrainedTokenizerFast"
_STALE = ("auto_map", "backend", "is_local", "local_files_only", "name_or_path", "vocab_size", "vocab", "merges")
_CLASS_DEFAULTS = ("padding_side", "truncation_side", "model_input_names")


def refuse(fault: str | None) -> None:
    if fault:
        raise DataprepError(f"The extended tokenizer failed its check, so nothing was written: {fault}.")


def save_tokenizer(folder: Path, base: Base, extension: Extension, spec: Spec, words: verifying.Words) -> None:
    """A model that belongs in the folder must be there already, since it changes what `AutoTokenizer` does."""
    if base.kind == "ranks":
        (folder / NEW_RANKS).write_bytes(format_ranks(extension.ids))
        (folder / ALL_RANKS).write_bytes(format_ranks(base.segmenter.ids | extension.ids))
        settings = {"format_version": RANK_FORMAT_VERSION, "pattern": base.pattern, "special_tokens": base.added}
        write_json(folder / RANK_SETTINGS, settings)
        save_mana(spec, folder)
        refuse(verifying.rank_folder_fault(folder, base, extension, words))
        refuse(verifying.reload_fault(folder, spec, base, words))
        return
    (folder / "tokenizer.json").write_text(json.dumps(spec, ensure_ascii=False), encoding="utf-8")
    refuse(verifying.spec_fault(read_json(folder / "tokenizer.json"), base, extension))
    fault = None
    for config in _configs(base, _copy_settings(base.tokenizer, folder)):
        write_json(folder / "tokenizer_config.json", config)
        for name in REMOTE_CODE if "auto_map" in config else ():
            shutil.copyfile(Path(__file__).parent.with_name("mana") / name, folder / name)
        if (fault := verifying.reload_fault(folder, spec, base, words)) is None:
            return
    if (folder / "config.json").exists():
        fault = f"beside this model, {fault}. Save the tokenizer without the model, and use .resize(model)"
    refuse(fault)


def _copy_settings(tokenizer: Any, folder: Path) -> dict[str, Any]:
    """Copy the chat templates, and return the config. The base's other files would hold the old vocabulary."""
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer.save_pretrained(scratch)
        for template in Path(scratch).rglob("*.jinja"):
            (copy := folder / template.relative_to(scratch)).parent.mkdir(exist_ok=True)
            shutil.copyfile(template, copy)
        config = read_json(Path(scratch, "tokenizer_config.json"))
    config = {name: value for name, value in config.items() if name not in _STALE and not name.endswith("_file")}
    return config | {name: getattr(tokenizer, name) for name in _CLASS_DEFAULTS}


def _configs(base: Base, config: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The configs to try, from the base's own class to the one that transformers is least likely to override."""
    own = type(base.tokenizer)
    if "mana_format_version" not in config:
        if own.__module__.startswith("transformers.models."):
            yield config | {"tokenizer_class": own.__name__}
        yield config | {"tokenizer_class": _GENERIC}
    if base.kind == "byte-level":
        yield config | LOADING_CONFIG | {"model_input_names": config["model_input_names"]}
