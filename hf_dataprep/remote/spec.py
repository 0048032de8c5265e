"""Byte-level BPE in `tokenizer.json`, as plain JSON that every version of `tokenizers` loads.

A spec is the parsed content of that file. The functions here never change one: they return a new one.
"""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

Spec = dict[str, Any]  # its shape is for `tokenizers` to decide, and differs from one kind of tokenizer to the next

FORMAT_VERSION = 1
GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
SPECIAL_TOKENS = ("<|end|>", "<|user|>", "<|assistant|>", "<|system|>")
CHAT_TEMPLATE = """\
{%- for message in messages -%}
    {%- if message.role not in ["system", "user", "assistant"] or message.tool_calls -%}
        {{- raise_exception("This template has system, user and assistant turns only, and no tool calls.") -}}
    {%- endif -%}
    {%- set text = message.content if message.content is string else message.content | join(attribute="text") -%}
    {{- "<|" + message.role + "|>" -}}
    {%- if message.role == "assistant" -%}
        {%- generation -%}{{- text + "<|end|>" -}}{%- endgeneration -%}
    {%- else -%}
        {{- text + "<|end|>" -}}
    {%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- "<|assistant|>" -}}{%- endif -%}
"""
# With this class name, the folder also opens without remote code, as a standard fast tokenizer.
LOADING_CONFIG = {
    "tokenizer_class": "PreTrainedTokenizerFast",
    "auto_map": {"AutoTokenizer": ["tokenization_mana.ManaTokenizer", None]},
    "mana_format_version": FORMAT_VERSION,
    "model_input_names": ["input_ids", "attention_mask"],
}

_CODE_FILES = ("errors.py", "mana_backend.py", "spec.py", "tokenization_mana.py")

BYTE_TOKENS = tuple(bytes([byte]) for byte in range(256))

_USUAL_END_TOKENS = ("<|end|>", "<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]")
_USUAL_START_TOKENS = ("<s>", "<|begin_of_text|>", "<bos>", "[BOS]")

# The file spells each byte as one visible character: itself if it is one, or else the next from U+0100.
_HIDDEN_BYTES = [*range(33), *range(127, 161), 173]
_TO_CHARACTER = {byte: byte for byte in range(256)} | {byte: 256 + i for i, byte in enumerate(_HIDDEN_BYTES)}
_TO_BYTE = {character: byte for byte, character in _TO_CHARACTER.items()}


class AddedTokenEntry(TypedDict):
    """One of a spec's `added_tokens`."""

    id: int
    content: str
    single_word: bool
    lstrip: bool
    rstrip: bool
    normalized: bool
    special: bool


class Settings(TypedDict, total=False):
    """Keywords for a transformers tokenizer, and keys of its `tokenizer_config.json`."""

    eos_token: str
    pad_token: str
    bos_token: str
    extra_special_tokens: list[str]
    chat_template: str


def spell(token: bytes) -> str:
    """A token as the file writes it: b" the" is "Ġthe"."""
    return token.decode("latin-1").translate(_TO_CHARACTER)


def unspell(token: str) -> bytes:
    """The reverse. A token with characters that spell no byte, as some special tokens have, stands for its own text."""
    as_latin1 = token.translate(_TO_BYTE)
    spells_bytes = max(as_latin1, default="") <= "\xff" and " " not in token
    return as_latin1.encode("latin-1") if spells_bytes else token.encode()


def added_token(
    token_id: int,
    content: str,
    *,
    single_word: bool = False,
    lstrip: bool = False,
    rstrip: bool = False,
    normalized: bool = False,
    special: bool = True,
) -> AddedTokenEntry:
    return {
        "id": token_id,
        "content": content,
        "single_word": single_word,
        "lstrip": lstrip,
        "rstrip": rstrip,
        "normalized": normalized,
        "special": special,
    }


def build_spec(
    vocabulary: Mapping[bytes, int],
    merges: Iterable[tuple[bytes, bytes]],
    pattern: str,
    special_tokens: Mapping[str, int],
    ignore_merges: bool = False,
) -> Spec:
    """With `ignore_merges`, a chunk that is a token is that token, whether or not the merges lead to it."""
    spelled = {token: spell(token) for token in vocabulary}
    splitter = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    spec: Spec = {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [],
        "normalizer": None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [splitter, byte_level]},
        "post_processor": None,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "dropout": None,
            "unk_token": None,
            "continuing_subword_prefix": None,
            "end_of_word_suffix": None,
            "fuse_unk": False,
            "byte_fallback": False,
            "ignore_merges": ignore_merges,
            "vocab": {spelled[token]: token_id for token, token_id in vocabulary.items()},
            "merges": [[spelled[left], spelled[right]] for left, right in merges],
        },
    }
    return with_added_tokens(spec, [added_token(token_id, text) for text, token_id in special_tokens.items()])


def with_added_tokens(spec: Spec, tokens: Sequence[AddedTokenEntry]) -> Spec:
    """The spec with these as its added tokens.

    `tokenizers` ignores an added token's stated id, and counts on from the vocabulary. Where that would give other
    ids, the tokens go into the vocabulary as well.
    """
    vocabulary = spec["model"]["vocab"]
    tokens = sorted(tokens, key=lambda token: token["id"])
    outside = {token["content"]: token["id"] for token in tokens if token["content"] not in vocabulary}
    counted_ids = range(len(vocabulary), len(vocabulary) + len(outside))
    if list(outside.values()) != list(counted_ids):
        spec = _with_vocabulary(spec, vocabulary | outside)
    return spec | {"added_tokens": tokens}


def unused_token(token_id: int) -> str:
    """What fills a gap in the ids. No text gives it, as a tokenizer's own tokens spell a space in another way."""
    return f"<unused {token_id}>"


def without_gaps(spec: Spec) -> Spec:
    """Give every id a token: transformers takes their count for the next free id, and for the rows of a model."""
    added = {token["content"]: token["id"] for token in spec["added_tokens"]}
    vocabulary = spec["model"]["vocab"] | added
    used_ids = set(vocabulary.values())
    fillers = {unused_token(token_id): token_id for token_id in range(max(used_ids)) if token_id not in used_ids}
    return _with_vocabulary(spec, vocabulary | fillers) if fillers else spec


def _with_vocabulary(spec: Spec, vocabulary: dict[str, int]) -> Spec:
    return spec | {"model": spec["model"] | {"vocab": vocabulary}}


def merges_of(spec: Spec) -> list[Sequence[str]]:
    """Each merge as its left and right token. Older files write the two as one string."""
    return [merge.split(" ") if isinstance(merge, str) else merge for merge in spec["model"]["merges"]]


def pre_tokenizer_steps(spec: Spec) -> list[Spec]:
    pre_tokenizer = spec.get("pre_tokenizer")
    if not pre_tokenizer:
        return []
    return list(pre_tokenizer.get("pretokenizers", [pre_tokenizer]))


def is_byte_level(spec: Spec) -> bool:
    model = spec.get("model") or {}
    marks_words = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
    if "merges" not in model or marks_words:
        return False
    return any(step["type"] == "ByteLevel" for step in pre_tokenizer_steps(spec))


def pattern_of(spec: Spec) -> str | None:
    """The regex that alone decides the chunks of a byte-level BPE, if there is one."""
    *earlier_steps, last_step = pre_tokenizer_steps(spec)
    if last_step["type"] != "ByteLevel" or last_step.get("add_prefix_space"):
        return None
    if last_step.get("use_regex", True):  # its built-in pattern is GPT-2's
        return None if earlier_steps else GPT2_PATTERN
    if len(earlier_steps) != 1:
        return None
    [splitter] = earlier_steps
    if splitter["type"] != "Split" or splitter.get("behavior") != "Isolated":
        return None
    return splitter["pattern"].get("Regex")


def portable_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The content of a `tokenizer_config.json`, in the names that transformers 4 and 5 both read."""
    portable = {key: value for key, value in config.items() if key != "model_specific_special_tokens"}
    extra_tokens = portable.pop("extra_special_tokens", None)
    named_tokens = config.get("model_specific_special_tokens") or {}
    if isinstance(extra_tokens, dict):
        named_tokens = named_tokens | extra_tokens
    elif extra_tokens:
        portable["additional_special_tokens"] = extra_tokens  # 4 takes only a dict under the newer name
    if named_tokens:
        portable |= named_tokens
        if "additional_special_tokens" not in portable:  # 5 would take the dict in the list's place
            portable["extra_special_tokens"] = named_tokens
    if portable.get("tokenizer_class") == "TokenizersBackend":
        portable["tokenizer_class"] = "PreTrainedTokenizerFast"
    if portable.get("tokenizer_class") == "PreTrainedTokenizerFast":
        portable.setdefault("model_input_names", ["input_ids", "attention_mask"])  # 4 would add token_type_ids
    return portable


def usual_settings(spec: Spec) -> Settings:
    """The start and end tokens and the chat template that follow from a tokenizer's special tokens."""
    special = [token["content"] for token in spec["added_tokens"] if token["special"]]
    if not special:
        return {}
    end = next((token for token in _USUAL_END_TOKENS if token in special), special[0])
    start = next((token for token in _USUAL_START_TOKENS if token in special), None)
    others = [token for token in special if token not in (start, end)]

    settings: Settings = {"eos_token": end, "pad_token": end}
    if start:
        settings["bos_token"] = start
    if others:
        settings["extra_special_tokens"] = others
    if set(SPECIAL_TOKENS) <= set(special):
        settings["chat_template"] = CHAT_TEMPLATE
    return settings


def copy_tokenizer_code(folder: str | os.PathLike[str]) -> None:
    """The files that `LOADING_CONFIG` needs."""
    for name in _CODE_FILES:
        shutil.copyfile(Path(__file__).with_name(name), Path(folder, name))
