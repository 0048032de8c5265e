"""Opening a tokenizer argument: an object, a job's result, a folder, a Hub id or a file."""

import copy
import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import xxhash

from hf_dataprep.errors import DataprepError, first_line
from hf_dataprep.io.downloads import local_folder
from hf_dataprep.io.guard import read_json
from hf_dataprep.io.location import public_name
from hf_dataprep.remote.spec import Spec, usual_settings
from hf_dataprep.tokenizer import tekken
from hf_dataprep.tokenizer.formats import read_spec, sniff, spec_from_ranks
from hf_dataprep.tokenizer.options import TokenizerLike, is_location, is_result
from hf_dataprep.tokenizer.sentencepiece_files import load_sentencepiece

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


# What is downloaded of a Hub repository, which may hold a large model as well.
FILE_PATTERNS = [
    "config.json",
    "*token*.json",
    "tekken.json",
    "chat_template.json",
    "vocab.*",
    "merges.txt",
    "*.model",
    "*.model.v*",
    "*.jinja",
    "*.tiktoken",
    "tokenization_*.py",  # to be copied beside a trained model, and never run
]


def tokenizer_name(tokenizer: TokenizerLike) -> str:
    """What reports and messages call it."""
    if is_result(tokenizer):
        return tokenizer_name(tokenizer.tokenizer)
    location = tokenizer if is_location(tokenizer) else getattr(tokenizer, "name_or_path", None)
    if location:
        return public_name(location)
    return f"<{type(tokenizer).__name__}>"


def locate(tokenizer: TokenizerLike) -> Path:
    """The file or folder that a location names. A Hub id is downloaded."""
    if is_location(tokenizer):
        path = Path(tokenizer).expanduser()
        if path.is_file():
            return path
    return local_folder(tokenizer, "tokenizer", FILE_PATTERNS)


def load_tokenizer(tokenizer: TokenizerLike, pattern: str | None = None) -> "PreTrainedTokenizerBase":
    """Open it as a transformers tokenizer. None of a folder's own code is run. Only a rank file takes a `pattern`."""
    if pattern is not None:
        return _from_rank_file(tokenizer, pattern)
    if is_result(tokenizer):
        return tokenizer.tokenizer
    if hasattr(tokenizer, "apply_chat_template") and not hasattr(tokenizer, "get_vocab"):
        return _from_processor(tokenizer)
    if hasattr(tokenizer, "get_added_vocab") or hasattr(tokenizer, "apply_chat_template"):
        return tokenizer
    if hasattr(tokenizer, "_mergeable_ranks"):
        return _from_tiktoken(tokenizer)
    if hasattr(tokenizer, "to_str"):  # a `tokenizers.Tokenizer`
        return _from_json(tokenizer.to_str())

    path = locate(tokenizer)
    try:
        return _from_file(path) if path.is_file() else _from_folder(path)
    except DataprepError as error:
        if str(path) in str(error):
            raise
        raise DataprepError(f"{tokenizer}: {error}") from None
    except Exception as error:  # the libraries raise anything for a damaged file, plain Exception included
        cause = first_line(error)
        raise DataprepError(f"{tokenizer} did not open as a tokenizer: {cause}. Check that it is whole.") from None


def serialize(tokenizer: "PreTrainedTokenizerBase") -> str | None:
    """The `tokenizer.json` that alone decides a loaded tokenizer's ids, if there is one."""
    if isinstance(kept := getattr(tokenizer, "serialized", None), str):  # by a snapshot
        return kept
    spec = getattr(tokenizer, "spec", None)
    if isinstance(spec, dict):
        return json.dumps(spec)
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None:
        return None
    # Truncation and padding are left over from the last call. They come first, so the rest need not be parsed.
    _, key, rest = backend.to_str().partition('"added_tokens":')
    return '{"version":"1.0","truncation":null,"padding":null,' + key + rest


def digest(serialized: str) -> str:
    return f"xxh3-128:{xxhash.xxh3_128_hexdigest(serialized.encode())}"


def _from_spec(spec: Spec) -> "PreTrainedTokenizerBase":
    from hf_dataprep.tokenizer.mana import ManaTokenizer

    return ManaTokenizer(spec=spec)


def _from_rank_file(tokenizer: TokenizerLike, pattern: str) -> "PreTrainedTokenizerBase":
    path = locate(tokenizer) if is_location(tokenizer) else None
    if path is None or not path.is_file() or sniff(path) != "tiktoken":
        raise DataprepError(f"{tokenizer_name(tokenizer)} has its own pattern. `pattern` is for rank files: drop it.")
    return _from_spec(read_spec(path, pattern))


def _from_processor(processor: object) -> "PreTrainedTokenizerBase":
    """Its tokenizer, with the processor's chat template, which is the one that the model was trained with."""
    tokenizer: PreTrainedTokenizerBase | None = getattr(processor, "tokenizer", None)
    if tokenizer is None:
        raise DataprepError(f"The {type(processor).__name__} has no tokenizer. Pass the model's tokenizer.")
    template = getattr(processor, "chat_template", None)
    if template and template != tokenizer.chat_template:
        tokenizer = copy.copy(tokenizer)
        tokenizer.chat_template = template
    return tokenizer


def _from_tiktoken(encoding: object) -> "PreTrainedTokenizerBase":
    fields = vars(encoding)  # tiktoken has no public way to these
    spec = spec_from_ranks(fields["_mergeable_ranks"], fields["_pat_str"], fields["_special_tokens"])
    return _from_spec(spec)


def _from_json(serialized: str) -> "PreTrainedTokenizerBase":
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerFast

    settings = usual_settings(json.loads(serialized))
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(serialized), **settings)


def _from_folder(folder: Path) -> "PreTrainedTokenizerBase":
    config_file = folder / "tokenizer_config.json"
    if config_file.is_file() and "mana_format_version" in read_json(config_file):
        from hf_dataprep.tokenizer.mana import ManaTokenizer

        tokenizer = ManaTokenizer.from_pretrained(folder)
        tokenizer.encode("a")  # its engine is built on first use, which is when damage shows
        return tokenizer

    if (folder / tekken.FILE_NAME).is_file():
        return _from_tekken_folder(folder)

    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, trust_remote_code=False, mistral_format=False)


def _from_tekken_folder(folder: Path) -> "PreTrainedTokenizerBase":
    """A `tokenizer.json` beside the tekken file may have a fine-tune's added tokens, so it gives the vocabulary."""
    file = folder / tekken.FILE_NAME
    content = tekken.read_content(file)
    if not (folder / "tokenizer.json").is_file():
        return _from_tekken(content, file)

    from transformers import TokenizersBackend  # `AutoTokenizer` would import mistral-common

    tokenizer = TokenizersBackend.from_pretrained(folder)
    tokenizer.init_kwargs[tekken.HEADER_KEY] = tekken.header_of(content, file)
    return tokenizer


def _from_tekken(content: tekken.Content, file: Path) -> "PreTrainedTokenizerBase":
    from transformers import TokenizersBackend

    spec = tekken.spec_of(content, file)
    special_tokens = tekken.special_tokens_of(content)
    settings: dict[str, object] = {key: token for key, token in tekken.NAMED_TOKENS.items() if token in special_tokens}
    settings[tekken.HEADER_KEY] = tekken.header_of(content, file)
    with tempfile.TemporaryDirectory() as folder:  # transformers would copy an object, which takes twice as long
        converted = Path(folder, "tokenizer.json")
        converted.write_text(json.dumps(spec), encoding="utf-8")
        return TokenizersBackend(
            tokenizer_file=str(converted), vocab_file=str(file), chat_template=tekken.template_beside(file), **settings
        )


def _from_file(file: Path) -> "PreTrainedTokenizerBase":
    kind = sniff(file)
    if kind in ("json", "tekken"):
        content = json.loads(file.read_bytes())  # whatever its encoding
        return _from_tekken(content, file) if tekken.is_tekken(content) else _from_json(json.dumps(content))
    if kind == "sentencepiece":
        return load_sentencepiece(file)
    return _from_spec(read_spec(file))
