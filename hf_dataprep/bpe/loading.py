"""A tokenizer argument: an object, a folder, a Hub id or a tokenizer file."""

import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import xxhash

from hf_dataprep.bpe.formats.files import read_spec, sniff, spec_from_ranks
from hf_dataprep.bpe.mana.spec import usual_settings
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.artifacts import local_folder
from hf_dataprep.io.parts import public_name
from hf_dataprep.io.reports import read_json

_FILES = ["config.json", "*token*.json", "tekken.json", "vocab.*", "merges.txt", "*.model", "*.model.v*", "*.jinja"]
_GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")


def is_location(tokenizer: Any) -> bool:
    return isinstance(tokenizer, str | os.PathLike)


def tokenizer_name(tokenizer: Any) -> str:
    location = tokenizer if is_location(tokenizer) else getattr(tokenizer, "name_or_path", None)
    return public_name(location) if location else f"<{type(tokenizer).__name__}>"


def locate(tokenizer: Any) -> Path:
    """The file or folder that a location names."""
    if is_location(tokenizer) and (path := Path(tokenizer).expanduser()).is_file():
        return path
    return local_folder(tokenizer, "tokenizer", _FILES)


def load_tokenizer(tokenizer: Any) -> Any:
    """As a transformers tokenizer. None of a folder's own code is run."""
    if hasattr(tokenizer, "get_added_vocab") or hasattr(tokenizer, "apply_chat_template"):
        return tokenizer
    import transformers

    from hf_dataprep.bpe.mana.tokenization_mana import ManaTokenizer

    if hasattr(tokenizer, "_mergeable_ranks"):  # a tiktoken Encoding
        spec = spec_from_ranks(tokenizer._mergeable_ranks, tokenizer._pat_str, tokenizer._special_tokens)
        return ManaTokenizer(spec=spec)
    if hasattr(tokenizer, "to_str"):
        return _wrap(tokenizer.to_str())
    path = locate(tokenizer)
    try:
        if path.is_file():
            return _load_file(path)
        config = path / "tokenizer_config.json"
        if config.is_file() and "mana_format_version" in read_json(config):
            (loaded := ManaTokenizer.from_pretrained(path)).encode(
                "a"
            )  # its engine is built, and checked, on first use
            return loaded
        if (path / "tekken.json").is_file() and not (path / "tokenizer.json").is_file():
            return _load_file(path / "tekken.json")
        options = {"mistral_format": False} if (path / "tekken.json").is_file() else {}
        return transformers.AutoTokenizer.from_pretrained(path, trust_remote_code=False, **options)
    except DataprepError as error:
        raise DataprepError(str(error) if str(path) in str(error) else f"{tokenizer}: {error}") from None
    except Exception as error:  # `tokenizers` raises plain Exception
        cause = str(error).strip().partition("\n")[0][:300].rstrip(".")
        raise DataprepError(f"{tokenizer} did not open as a tokenizer: {cause}. Check that it is whole.") from None


def _wrap(serialized: str) -> Any:
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerFast

    settings = usual_settings(json.loads(serialized))
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(serialized), **settings)


def _load_file(path: Path) -> Any:
    from transformers import TokenizersBackend
    from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer

    from hf_dataprep.bpe.mana.tokenization_mana import ManaTokenizer

    kind = sniff(path)
    if kind == "json":
        return _wrap(json.dumps(json.loads(path.read_bytes())))  # whatever its encoding
    if kind == "tekken":
        return convert_tekken_tokenizer(str(path))
    if kind != "sentencepiece":
        return ManaTokenizer(spec=read_spec(path))
    with tempfile.TemporaryDirectory() as folder:  # `LlamaTokenizer` gets white space wrong; this route does not
        shutil.copyfile(path, Path(folder, "tokenizer.model"))
        return TokenizersBackend.from_pretrained(folder)


def serialize(tokenizer: Any) -> str | None:
    """The `tokenizer.json` that alone decides a loaded tokenizer's ids, if there is one."""
    if isinstance(getattr(tokenizer, "spec", None), dict):
        return json.dumps(tokenizer.spec)
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None:
        return None
    # Truncation and padding are left over from the last call. They come first, so the rest need not be parsed.
    return '{"version":"1.0","truncation":null,"padding":null,' + "".join(
        backend.to_str().partition('"added_tokens":')[1:]
    )


def generic_folder(tokenizer: Any) -> tuple[str, dict[str, Any]] | None:
    """A folder's `tokenizer.json` and config, if transformers would use them as they are. That spares its import."""
    if not is_location(tokenizer) or not (config_file := locate(tokenizer) / "tokenizer_config.json").is_file():
        return None
    config, file = read_json(config_file), config_file.with_name("tokenizer.json")
    if (
        config.get("mana_format_version") != 1
        or config.get("tokenizer_class") not in _GENERIC_CLASSES
        or not isinstance(config.get("eos_token", ""), str)
        or not file.is_file()
    ):
        return None
    return json.dumps(read_json(file)), config


def digest(serialized: str) -> str:
    return f"xxh3-128:{xxhash.xxh3_128_hexdigest(serialized.encode())}"
