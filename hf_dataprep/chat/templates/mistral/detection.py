"""Which version of Mistral's format a tokenizer is for.

A tekken file states it. Without one, the vocabulary and the chat template tell up to v7. Later versions share their
vocabularies, so they are never guessed.
"""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from hf_dataprep.bpe.formats import tekken
from hf_dataprep.bpe.loading import tokenizer_name
from hf_dataprep.chat.options import TemplateName
from hf_dataprep.chat.templates.mistral.versions import LATER_CONTROL_TOKENS, VERSIONS
from hf_dataprep.chat.templates.tokenizing import added_ids
from hf_dataprep.errors import DataprepError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# From a tekken file's `config.version` to the value of the option `template`.
_STATED: dict[str, TemplateName] = {name: name for name in VERSIONS if name != "tekken"}
_STATED["v3"] = "tekken"

_V1_TOKENS = {733: "▁[", 16289: "INST", 28705: "▁"}  # v1 has no control tokens, so these ordinary ones identify it
_TEKKEN_TOOL_CALLS_ID = 9


def detect_format(tokenizer: "PreTrainedTokenizerBase") -> TemplateName | None:
    """The key in `VERSIONS` that a tokenizer is for, or None if its chat template decides or it is not Mistral's."""
    chat_template = str(tokenizer.chat_template or "")
    header = tekken_header(tokenizer)
    is_foreign = bool(chat_template) and ("[INST]" not in chat_template or "<<SYS>>" in chat_template)
    if header is None:
        return None if is_foreign else _inferred_format(tokenizer, chat_template)
    if is_foreign and _is_fine_tunes_own(tokenizer, chat_template):
        return None

    name = _stated_format(tokenizer, header)
    if is_foreign:
        raise DataprepError(
            f"The chat template of {tokenizer_name(tokenizer)} is not Mistral's, but its tekken file says "
            f'{header["version"]}. Choose one: `template="chat_template"`, or `template="{name}"`.'
        )
    return name


def tekken_header(tokenizer: "PreTrainedTokenizerBase") -> tekken.Header | None:
    """What the tekken file says that the tokenizer came from, or that lay beside it."""
    kept: tekken.Header | None = tokenizer.init_kwargs.get(tekken.HEADER_KEY)
    if kept:
        return kept
    file = _tekken_file(tokenizer)
    return _read_header(file, file.stat().st_mtime_ns) if file else None


@lru_cache(maxsize=4)
def _read_header(file: Path, modified: int) -> tekken.Header:
    """`modified` is only for the cache."""
    return tekken.header_of(tekken.read_content(file), file)


def _tekken_file(tokenizer: "PreTrainedTokenizerBase") -> Path | None:
    vocabulary_file = Path(getattr(tokenizer, "vocab_file", None) or "")
    if "tekken" in vocabulary_file.name and vocabulary_file.is_file():
        return vocabulary_file
    if not tokenizer.name_or_path:
        return None
    beside = Path(tokenizer.name_or_path, tekken.FILE_NAME)
    return beside if beside.is_file() else None


def _is_fine_tunes_own(tokenizer: "PreTrainedTokenizerBase", chat_template: str) -> bool:
    """Whether a template in another format was chosen over the tekken file: set in code, or given its own tokens."""
    file = _tekken_file(tokenizer)
    if file is None or chat_template != tekken.template_beside(file):
        return True
    new_tokens = added_ids(tokenizer).keys() - tekken.special_tokens_of(tekken.read_content(file))
    return any(token in chat_template for token in new_tokens)


def _stated_format(tokenizer: "PreTrainedTokenizerBase", header: tekken.Header) -> TemplateName:
    version = str(header["version"])
    if version not in _STATED:
        raise DataprepError(
            f"The tekken file of {tokenizer_name(tokenizer)} has config.version {header['version']!r}, and the known "
            f"versions are {', '.join(_STATED)}. Upgrade hf_dataprep, or use the model's Jinja template with "
            '`template="chat_template"`.'
        )
    return _STATED[version]


def _inferred_format(tokenizer: "PreTrainedTokenizerBase", chat_template: str) -> TemplateName | None:
    """`chat_template` is empty or in one of Mistral's formats."""
    added = added_ids(tokenizer)
    if "[INST]" not in added:
        is_v1 = all(_token_at(tokenizer, token_id) == token for token_id, token in _V1_TOKENS.items())
        return "v1" if is_v1 else None

    is_tekken = added.get("[TOOL_CALLS]") == _TEKKEN_TOOL_CALLS_ID
    may_be_later = any(token in added or token in chat_template for token in LATER_CONTROL_TOKENS)
    may_be_v3_or_v7 = is_tekken and "[SYSTEM_PROMPT]" in added  # a tekken vocabulary has that token before v7 too
    if not chat_template and (may_be_later or may_be_v3_or_v7):
        raise DataprepError(
            f"{tokenizer_name(tokenizer)} has a vocabulary that several versions of Mistral's chat format share, and "
            "neither a tekken.json nor a chat template to tell which. Put the model's tekken.json in its folder, or "
            "set `template` to that file's config.version."
        )
    if may_be_later:
        return None
    if "[SYSTEM_PROMPT]" in chat_template or ("[SYSTEM_PROMPT]" in added and not is_tekken):
        return "v7"
    if is_tekken:
        return "tekken"

    # Some conversions of v3 have the vocabulary of v2, but only v3 gives its tool calls ids.
    has_v2_vocabulary = "[control_8]" in added and _token_at(tokenizer, 770) == "[control_768]"
    return "v2" if has_v2_vocabulary and "call_id" not in chat_template else "v3"


def _token_at(tokenizer: "PreTrainedTokenizerBase", token_id: int) -> str | None:
    return tokenizer.convert_ids_to_tokens(token_id) if token_id < len(tokenizer) else None
