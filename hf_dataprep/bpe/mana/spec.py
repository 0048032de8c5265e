"""Byte-level BPE in `tokenizer.json`, as plain JSON that every version of `tokenizers` loads."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

try:
    from hf_dataprep import DataprepError
except ImportError:  # a saved tokenizer, where the package is absent
    DataprepError = ValueError  # type: ignore[misc, assignment]

Spec = dict[str, Any]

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

# The file spells each byte as one visible character: itself if it is one, or else the next from U+0100.
_HIDDEN_BYTES = [*range(33), *range(127, 161), 173]
_TO_CHARACTER = {byte: byte for byte in range(256)} | {byte: 256 + i for i, byte in enumerate(_HIDDEN_BYTES)}
_TO_BYTE = {character: byte for byte, character in _TO_CHARACTER.items()}


def spell(token: bytes) -> str:
    return token.decode("latin-1").translate(_TO_CHARACTER)


def unspell(token: str) -> bytes:
    """A token with characters that spell no byte, as some special tokens have, stands for its own text."""
    spelled = token.translate(_TO_BYTE)
    is_bytes = max(spelled, default="") <= "\xff" and " " not in token
    return spelled.encode("latin-1") if is_bytes else token.encode()


def added_token(token_id: int, content: str, **flags: bool) -> dict[str, Any]:
    usual = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    return {"id": token_id, "content": content} | usual | flags


def build_spec(
    vocabulary: Mapping[bytes, int],
    merges: Iterable[tuple[bytes, bytes]],
    pattern: str,
    special_tokens: Mapping[str, int],
    ignore_merges: bool = False,
) -> Spec:
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    splitter = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    model: dict[str, Any] = {"type": "BPE", "dropout": None, "unk_token": None, "continuing_subword_prefix": None}
    model |= {"end_of_word_suffix": None, "fuse_unk": False, "byte_fallback": False, "ignore_merges": ignore_merges}
    spelled = {token: spell(token) for token in vocabulary}
    spec: Spec = {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [],
        "normalizer": None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [splitter, byte_level]},
        "post_processor": None,
        "decoder": byte_level,
        "model": model
        | {"vocab": {spelled[token]: token_id for token, token_id in vocabulary.items()}}
        | {"merges": [[spelled[left], spelled[right]] for left, right in merges]},
    }
    return with_added_tokens(spec, [added_token(token_id, text) for text, token_id in special_tokens.items()])


def with_added_tokens(spec: Spec, tokens: Sequence[dict[str, Any]]) -> Spec:
    """`tokenizers` ignores an added token's stated id, and counts on from the vocabulary: pin those that differ."""
    vocabulary, tokens = spec["model"]["vocab"], sorted(tokens, key=lambda token: token["id"])
    outside = {token["content"]: token["id"] for token in tokens if token["content"] not in vocabulary}
    if list(outside.values()) != list(range(len(vocabulary), len(vocabulary) + len(outside))):
        spec = spec | {"model": spec["model"] | {"vocab": vocabulary | outside}}
    return spec | {"added_tokens": tokens}


def unused_token(token_id: int) -> str:
    """No text gives it, as a tokenizer's own tokens spell a space in another way."""
    return f"<unused {token_id}>"


def without_gaps(spec: Spec) -> Spec:
    """transformers takes the count of tokens for the next free id, and for the rows that a model needs."""
    vocabulary = spec["model"]["vocab"] | {token["content"]: token["id"] for token in spec["added_tokens"]}
    gaps = sorted(set(range(max(vocabulary.values()))).difference(vocabulary.values()))
    return (
        spec | {"model": spec["model"] | {"vocab": vocabulary | {unused_token(i): i for i in gaps}}} if gaps else spec
    )


def merges_of(spec: Spec) -> list[Sequence[str]]:
    return [merge.split(" ") if isinstance(merge, str) else merge for merge in spec["model"]["merges"]]


def pre_tokenizer_steps(spec: Spec) -> list[dict[str, Any]]:
    step = spec.get("pre_tokenizer") or {"pretokenizers": []}
    return list(step.get("pretokenizers", [step]))


def is_byte_level(spec: Spec) -> bool:
    model = spec.get("model") or {}
    is_plain_bpe = "merges" in model and not (model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"))
    return is_plain_bpe and any(step["type"] == "ByteLevel" for step in pre_tokenizer_steps(spec))


def pattern_of(spec: Spec) -> str | None:
    """The regex that alone decides the chunks of a byte-level BPE, if there is one."""
    *before, last = pre_tokenizer_steps(spec)
    if last["type"] != "ByteLevel" or last.get("add_prefix_space"):
        return None
    if last.get("use_regex", True):
        return None if before else GPT2_PATTERN
    is_one_split = len(before) == 1 and before[0].get("behavior") == "Isolated" and before[0]["type"] == "Split"
    return before[0]["pattern"].get("Regex") if is_one_split else None


def usual_settings(spec: Spec) -> dict[str, Any]:
    """The start and end tokens and the chat template that follow from a tokenizer's special tokens."""
    special = [token["content"] for token in spec["added_tokens"] if token["special"]]
    usual_ends = ("<|end|>", "<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]")
    end = next((token for token in (*usual_ends, *special) if token in special), None)
    settings: dict[str, Any] = {"eos_token": end, "pad_token": end} if end else {}
    if start := next((token for token in ("<s>", "<|begin_of_text|>", "<bos>", "[BOS]") if token in special), None):
        settings["bos_token"] = start
    if others := [token for token in special if token not in (start, end)]:
        settings["extra_special_tokens"] = others
    return settings | ({"chat_template": CHAT_TEMPLATE} if set(SPECIAL_TOKENS) <= set(special) else {})
