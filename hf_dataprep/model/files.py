"""The small files beside a model's weights: which of a base's go into a result, and without which local paths.

Files are chosen by name. So a base's card, report, plots, logs, trainer state and other weights never come along.
"""

import copy
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.guard import read_json, write_json
from hf_dataprep.remote.spec import portable_config
from hf_dataprep.tokenizer.loading import load_tokenizer
from hf_dataprep.tokenizer.patterns import PROBES

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedTokenizerBase

    from hf_dataprep.chat.chat_format import ChatFormat


Files = dict[str, bytes]  # by their paths in the folder

PROCESSOR_CONFIGS = "*processor_config.json"
COMPANIONS = (
    PROCESSOR_CONFIGS,
    "chat_template.json",
    "audio_tokenizer_config.json",
    "qformer_tokenizer/*",
    "custom_generate/*.py",
    "custom_generate/requirements.txt",
    # Those of sentence-transformers.
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "[0-9]_*/config.json",
    "[0-9]_Dense/model.safetensors",
    # The base's terms also hold for what is made from it.
    *(f"{name}{ending}" for name in ("LICENSE", "NOTICE", "USE_POLICY") for ending in ("", ".md", ".txt")),
)
_TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "tokenizer.model",
    "tokenizer.model.v*",
    "tekken.json",
    "chat_template.jinja",
    "additional_chat_templates/*.jinja",
    "new.tiktoken",
    "extended.tiktoken",
    "tiktoken_config.json",
)

# Among a tokenizer's settings, so that it lasts through every later job: the ids by which llama.cpp knows its base.
LLAMA_CPP_BASE_IDS = "llama_cpp_base_ids"
_GGUF_CONVERTER = "convert_to_gguf.py"

_LOCAL_CLASS = re.compile(r'"(\w+)\.\w+"')  # one named as `owner/repository--module.Class` lives elsewhere
_RELATIVE_IMPORT = re.compile(r"^\s*from\s+\.(\w+)\s+import", re.MULTILINE)  # all that transformers follows


def read_companions(folder: Path) -> Files:
    """What a model's folder needs besides its weights, its own configs and its tokenizer."""
    configs = [folder / "config.json", *folder.glob(PROCESSOR_CONFIGS)]
    return _read(folder, [*COMPANIONS, *_code_named_by(configs)])


def write_files(folder: Path, files: Files) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)


def save_tokenizer(folder: Path, tokenizer: "PreTrainedTokenizerBase", own_folder: Path | None) -> None:
    """One from a folder has its files copied. Saving it anew would lose the rules that transformers drops."""
    config_file = folder / "tokenizer_config.json"
    if own_folder is None:
        tokenizer.save_pretrained(folder)
    else:
        write_files(folder, _read(own_folder, [*_TOKENIZER_FILES, *tokenizer.vocab_files_names.values()]))
    if config_file.is_file():
        config = portable_config(read_json(config_file))
        if code_folder := own_folder or folder_of(tokenizer):
            write_files(folder, _read(code_folder, _code_named_by([code_folder / config_file.name])))
        if not all((folder / name).is_file() for name in _modules_in(config)):
            config.pop("auto_map", None)  # it has opened without that code, and would fail for want of it
        write_json(config_file, config)
    remove_local_paths(folder)

    if load_tokenizer(folder)(PROBES, verbose=False)["input_ids"] != tokenizer(PROBES, verbose=False)["input_ids"]:
        raise DataprepError(
            "Beside this model, the tokenizer would open with other ids, so nothing was written. "
            "Save the result's .model and .tokenizer in two folders."
        )


def replace_chat_template(folder: Path, chat_format: "ChatFormat") -> None:
    """In each place where a saved tokenizer or processor may keep one."""
    shutil.rmtree(folder / "additional_chat_templates", ignore_errors=True)
    chat_format.write(folder)
    for file in [*folder.glob("tokenizer_config.json"), *folder.glob(PROCESSOR_CONFIGS)]:
        config = read_json(file)
        if config.pop("chat_template", None):
            write_json(file, config)
    (folder / "chat_template.json").unlink(missing_ok=True)  # a processor then reads the tokenizer's files


def tokenizer_settings(tokenizer: "PreTrainedTokenizerBase") -> list[object]:
    """A value that differs once the user has changed the tokenizer."""
    names = ("chat_template", "special_tokens_map", "all_special_tokens", "padding_side", "model_max_length")
    return [len(tokenizer), *(copy.copy(getattr(tokenizer, name, None)) for name in names)]


def write_gguf_converter(folder: Path) -> None:
    """Add the script for llama.cpp to a folder that holds a model and a changed tokenizer."""
    configs = [folder / "config.json", folder / "tokenizer_config.json"]
    if all(file.is_file() for file in configs) and LLAMA_CPP_BASE_IDS in read_json(configs[1]):
        shutil.copyfile(Path(__file__).parents[1] / "remote" / _GGUF_CONVERTER, folder / _GGUF_CONVERTER)


def folder_of(loaded: object) -> Path | None:
    """Where a model or a tokenizer was loaded from. Nothing is downloaded: what came from the Hub is in its cache."""
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    name = getattr(loaded, "name_or_path", None)
    if not name:
        return None
    if os.path.isdir(name):
        return Path(name)
    revision = getattr(getattr(loaded, "config", None), "_commit_hash", None)
    for file in ("config.json", "tokenizer.json"):
        try:
            cached = try_to_load_from_cache(str(name), file, revision=revision)
        except HFValidationError:  # a folder that has gone
            return None
        if isinstance(cached, str):
            return Path(cached).parent
    return None


def config_in(folder: Path) -> "PreTrainedConfig | None":
    from transformers import AutoConfig

    try:
        return AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception:  # the errors of transformers share no base class
        return None


def remove_local_paths(folder: Path) -> None:
    """transformers and its kin note in a config where they loaded it from."""
    for file in [*folder.rglob("*config*.json"), *folder.glob("special_tokens_map.json")]:
        config = read_json(file)
        if (public := without_local_paths(config)) != config:
            write_json(file, public)


def without_local_paths(config: dict[str, object]) -> dict[str, object]:
    return {
        key: without_local_paths(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not _is_local_path(key, value)
    }


def _is_local_path(key: str, value: object) -> bool:
    if not isinstance(value, str) or not value:
        return False
    if key in ("name_or_path", "_name_or_path"):
        return True
    if key.endswith("_file"):
        return "/" in value or "\\" in value
    # Any other may be a Hub id that the model needs, such as that of an adapter's base.
    return key.endswith(("_path", "_dir")) and (os.path.isabs(value) or os.path.exists(value))


def _read(folder: Path, patterns: Iterable[str]) -> Files:
    files = (file for pattern in patterns for file in folder.glob(pattern) if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def _code_named_by(configs: list[Path]) -> set[str]:
    """The files that an `auto_map` names, and those that they import. They are read, and never run."""
    waiting = [file.with_name(name) for file in configs if file.is_file() for name in _modules_in(read_json(file))]
    found: set[str] = set()
    while waiting:
        file = waiting.pop()
        if file.name not in found and file.is_file():
            found.add(file.name)
            imported = _RELATIVE_IMPORT.findall(file.read_text(encoding="utf-8", errors="replace"))
            waiting += [file.with_name(f"{module}.py") for module in imported]
    return found


def _modules_in(config: dict[str, object]) -> Iterator[str]:
    """An `auto_map` is a dict, a dict of lists or a list, and a processor's parts each have their own."""
    for key, value in config.items():
        if key == "auto_map":
            yield from (f"{module}.py" for module in _LOCAL_CLASS.findall(json.dumps(value)))
        elif isinstance(value, dict):
            yield from _modules_in(value)
