"""The small files beside a model's weights: which of a base's go into a result, and what changes in its configs.

Files are chosen by name. So a base's card, report, plots, logs, trainer state and other weights never come along.
"""

import copy
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.guard import read_json, write_json
from hf_dataprep.remote.spec import portable_config
from hf_dataprep.tokenizer.loading import load_tokenizer
from hf_dataprep.tokenizer.patterns import PROBES

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from hf_dataprep.chat.chat_format import ChatFormat


IdMap = Mapping[int, int]  # from each kept token's old id to its new one
Settings = Mapping[str, object]  # of a config, some of which name token ids, as `eos_token_id` does
Config = dict[str, Any]
Files = dict[str, bytes]  # by their paths in the folder

_NAMES_IDS = re.compile(
    r"token_(ids?|index|idx)$|^(bos|eos|pad|unk|mask|padding)_(id|index|idx)$"
    r"|^(bad_words_ids|force_words_ids|sequence_bias)$"
)
_NAMES_BANNED_IDS = re.compile(r"suppress_tokens$")  # a token that is gone needs no ban

# The older names of RoPE's base for each kind of layer, where a model has several.
_LOCAL_THETA = {"modernbert": "local_rope_theta", "modernbert-decoder": "local_rope_theta"}
_GLOBAL_THETA = {"modernbert": "global_rope_theta", "modernbert-decoder": "global_rope_theta"}
_NEOX_TYPES = ("gpt_neox", "gpt_neox_japanese")
_NOT_OF_SCALING = ("rope_theta", "partial_rotary_factor")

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


def needed_ids(settings: Settings) -> set[int]:
    """The ids that must stay for these settings to keep their meaning."""
    return {token_id for name, value in settings.items() if _NAMES_IDS.search(name) for token_id in _ids_in(value)}


def renumbered_settings(settings: Settings, id_map: IdMap, old_size: int) -> dict[str, object]:
    """New values for the settings that name ids. A number outside `range(old_size)` named no token, and stays."""
    changes: dict[str, object] = {}
    for name, value in settings.items():
        if _NAMES_BANNED_IDS.search(name) and isinstance(value, list | tuple):
            changes[name] = [id_map[old_id] for old_id in value if old_id in id_map]
        elif _NAMES_IDS.search(name):
            for old_id in _ids_in(value):
                if 0 <= old_id < old_size and old_id not in id_map:
                    raise DataprepError(
                        f"The config's {name} is {old_id}, which the pruned tokenizer lacks. Prune again with that id "
                        "in `keep_ids`, or unset it if it is no token of the base."
                    )
            changes[name] = _renumbered(value, id_map)
        elif name == "forced_decoder_ids" and value:
            raise DataprepError("The config has forced_decoder_ids, which cannot be renumbered. Unset it.")
    return {name: value for name, value in changes.items() if value != settings[name]}


def _ids_in(value: object) -> Iterator[int]:
    if type(value) is int:
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _ids_in(item)
    elif isinstance(value, dict):  # `sequence_bias`, by tuples of ids
        yield from _ids_in(list(value.items()))


def _renumbered(value: object, id_map: IdMap) -> object:
    if type(value) is int:
        return id_map.get(value, value)
    if isinstance(value, list | tuple):
        return type(value)(_renumbered(item, id_map) for item in value)
    if isinstance(value, dict):
        return {_renumbered(key, id_map): _renumbered(item, id_map) for key, item in value.items()}
    return value


def with_older_keys(config: Config) -> Config:
    """The config with the keys that transformers 4 needs for RoPE. Nested ones, such as `text_config`, get them too.

    transformers 5 keeps those settings under `rope_parameters`. 4 does not read that, and silently uses its defaults.
    """
    nested = {key: with_older_keys(value) for key, value in config.items() if _is_config(key, value)}
    return _older_rope_keys(config) | config | nested


def _is_config(key: str, value: object) -> bool:
    return isinstance(value, dict) and (key.endswith("_config") or "model_type" in value)


def _older_rope_keys(config: Config) -> Config:
    rope = config.get("rope_parameters")
    if not isinstance(rope, dict):
        return {}
    model_type = config.get("model_type", "")
    keys: Config = {}
    if "full_attention" in rope:
        local_theta = (rope.get("sliding_attention") or {}).get("rope_theta")
        if local_theta is not None:
            keys[_LOCAL_THETA.get(model_type, "rope_local_base_freq")] = local_theta
        rope = rope["full_attention"] or {}
    if "rope_theta" not in rope:
        return {}

    is_neox = model_type in _NEOX_TYPES
    keys["rotary_emb_base" if is_neox else _GLOBAL_THETA.get(model_type, "rope_theta")] = rope["rope_theta"]
    if "partial_rotary_factor" in rope:
        keys["rotary_pct" if is_neox else "partial_rotary_factor"] = rope["partial_rotary_factor"]
    scaling = {key: value for key, value in rope.items() if key not in _NOT_OF_SCALING}
    if scaling not in ({}, {"rope_type": "default"}):
        keys["rope_scaling"] = _older_scaling(scaling)
    return keys


def _older_scaling(scaling: Config) -> Config:
    """Phi-3's check in transformers 4 wants exactly these keys."""
    if scaling.get("rope_type") == "longrope" and "factor" not in scaling:
        return {"type": "longrope", "short_factor": scaling["short_factor"], "long_factor": scaling["long_factor"]}
    return scaling
