"""The versions of Mistral's format, their control tokens, and how to tell a tokenizer's version."""

from typing import TYPE_CHECKING, NamedTuple

from hf_dataprep.chat.options import TemplateName
from hf_dataprep.chat.templates.tokenizing import added_ids
from hf_dataprep.errors import DataprepError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_ENDS = ("<s>", "</s>")
_INSTRUCTION = ("[INST]", "[/INST]")
_SYSTEM_PROMPT = ("[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]")
_TOOLS = (
    "[AVAILABLE_TOOLS]",
    "[/AVAILABLE_TOOLS]",
    "[TOOL_CALLS]",
    "[TOOL_RESULTS]",
    "[/TOOL_RESULTS]",
    "[TOOL_CONTENT]",
)
CONTROL_TOKENS = _ENDS + _INSTRUCTION + _SYSTEM_PROMPT + _TOOLS


class Version(NamedTuple):
    number: int
    required_tokens: tuple[str, ...]  # a tokenizer may lack the other control tokens until a chat needs one


# By the value of the option `template`.
VERSIONS: dict[TemplateName, Version] = {
    "v1": Version(1, _ENDS),
    "v2": Version(2, _ENDS + _INSTRUCTION),
    "v3": Version(3, _ENDS + _INSTRUCTION),
    "tekken": Version(3, _ENDS + _INSTRUCTION),  # version 3 on another vocabulary
    "v7": Version(7, _ENDS + _INSTRUCTION + _SYSTEM_PROMPT),
}

_V1_TOKENS = {733: "▁[", 16289: "INST", 28705: "▁"}  # v1 has no control tokens, so these ordinary ones identify it
_TEKKEN_TOOL_CALLS_ID = 9


def control_ids(tokenizer: "PreTrainedTokenizerBase", name: TemplateName) -> dict[str, int]:
    """The ids of the control tokens that a tokenizer has, which must include all that the format `name` requires."""
    ids = {}
    if tokenizer.bos_token_id is not None:
        ids["<s>"] = tokenizer.bos_token_id
    if tokenizer.eos_token_id is not None:
        ids["</s>"] = tokenizer.eos_token_id
    added = added_ids(tokenizer)
    ids.update({token: added[token] for token in CONTROL_TOKENS if token in added})

    for token in VERSIONS[name].required_tokens:
        if token not in ids:
            raise DataprepError(
                f"Template {name} needs the token {token}, which the tokenizer lacks. Check `template`."
            )
    return ids


def detect_format(tokenizer: "PreTrainedTokenizerBase") -> TemplateName | None:
    """The key in `VERSIONS` that a tokenizer is for, or None if it is for none of them."""
    chat_template = str(tokenizer.chat_template or "")
    if chat_template and not _is_known_format(chat_template):
        return None

    added = added_ids(tokenizer)
    if "[INST]" not in added:
        is_v1 = all(_token_at(tokenizer, token_id) == token for token_id, token in _V1_TOKENS.items())
        return "v1" if is_v1 else None

    # A tekken vocabulary may have [SYSTEM_PROMPT] before v7, so there only the chat template tells.
    is_tekken = added.get("[TOOL_CALLS]") == _TEKKEN_TOOL_CALLS_ID
    if "[SYSTEM_PROMPT]" in chat_template or ("[SYSTEM_PROMPT]" in added and not is_tekken):
        return "v7"
    if is_tekken:
        return "tekken"

    # Some conversions of v3 have the vocabulary of v2, but only v3 gives its tool calls ids.
    has_v2_vocabulary = "[control_8]" in added and _token_at(tokenizer, 770) == "[control_768]"
    return "v2" if has_v2_vocabulary and "call_id" not in chat_template else "v3"


def _is_known_format(chat_template: str) -> bool:
    """False for another family's template, a fine-tune's own format, and a Mistral newer than v7."""
    is_llama_2 = "<<SYS>>" in chat_template
    is_newer = "[ARGS]" in chat_template or "[CALL_ID]" in chat_template
    return "[INST]" in chat_template and not is_llama_2 and not is_newer


def _token_at(tokenizer: "PreTrainedTokenizerBase", token_id: int) -> str | None:
    return tokenizer.convert_ids_to_tokens(token_id) if token_id < len(tokenizer) else None
