"""How the versions of Mistral's format differ, and their control tokens."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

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
_MODEL_SETTINGS = ("[MODEL_SETTINGS]", "[/MODEL_SETTINGS]")
THINK_TOKENS = ("[THINK]", "[/THINK]")

CONTROL_TOKENS = _ENDS + _INSTRUCTION + _SYSTEM_PROMPT + _TOOLS  # up to v7
LATER_CONTROL_TOKENS = ("[ARGS]", "[CALL_ID]", *THINK_TOKENS, *_MODEL_SETTINGS)

Question = Literal["first question", "last question"]


@dataclass(frozen=True)
class Version:
    """The rules of one version. The defaults are those of v1."""

    required_tokens: tuple[str, ...] = _ENDS  # a tokenizer may lack the other control tokens until a chat needs one
    spells_out_inst: bool = True  # [INST] is ordinary text
    part_separator: str = "\n\n"  # between the text parts of one message
    strips_answers: bool = False  # of spaces at their ends
    system_text_in: Question | Literal["own tokens"] = "first question"
    reasoning_in: tuple[str, ...] = ()  # the roles whose reasoning is shown, if the tokenizer has [THINK]
    has_model_settings: bool = False

    tools_before: Question | None = None  # None is for a version without tools
    calls: Literal["JSON list", "tokens"] = "JSON list"
    shows_call_ids: bool = False
    allows_text_beside_calls: bool = False
    keeps_earlier_tool_turns: bool = False  # those before the last question

    results: Literal["JSON with name", "JSON with id", "id and text", "text"] = "JSON with name"
    sorts_results: bool = False  # into the order of their calls
    allows_media_in_results: bool = False


# Each version is the one before it, with these changes.
V1 = Version()
V2 = replace(
    V1,
    required_tokens=_ENDS + _INSTRUCTION,
    spells_out_inst=False,
    strips_answers=True,
    system_text_in="last question",
    tools_before="last question",
)
V3 = replace(V2, shows_call_ids=True, keeps_earlier_tool_turns=True, results="JSON with id")
V7 = replace(
    V3,
    required_tokens=V3.required_tokens + _SYSTEM_PROMPT,
    system_text_in="own tokens",
    allows_text_beside_calls=True,
    results="id and text",
)
V11 = replace(V7, required_tokens=(*V7.required_tokens, "[ARGS]"), calls="tokens", sorts_results=True)
V13 = replace(
    V11, reasoning_in=("system", "assistant"), tools_before="first question", shows_call_ids=False, results="text"
)
V15 = replace(
    V13,
    required_tokens=V13.required_tokens + _MODEL_SETTINGS,
    part_separator="",
    reasoning_in=("assistant",),
    has_model_settings=True,
    allows_media_in_results=True,
)

# By the value of the option `template`. "tekken" is v3 on the vocabulary of that name.
VERSIONS: dict[TemplateName, Version] = {
    "v1": V1,
    "v2": V2,
    "v3": V3,
    "tekken": V3,
    "v7": V7,
    "v11": V11,
    "v13": V13,
    "v15": V15,
}


def control_ids(tokenizer: "PreTrainedTokenizerBase", name: TemplateName) -> dict[str, int]:
    """The ids of the control tokens that a tokenizer has, which must include all that the format `name` requires."""
    ids = {}
    if tokenizer.bos_token_id is not None:
        ids["<s>"] = tokenizer.bos_token_id
    if tokenizer.eos_token_id is not None:
        ids["</s>"] = tokenizer.eos_token_id
    added = added_ids(tokenizer)
    ids.update({token: added[token] for token in CONTROL_TOKENS + LATER_CONTROL_TOKENS if token in added})

    for token in VERSIONS[name].required_tokens:
        if token not in ids:
            raise DataprepError(
                f"Template {name} needs the token {token}, which the tokenizer lacks. Check `template`."
            )
    return ids
