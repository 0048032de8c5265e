"""How the versions of Mistral's format differ, and which of them a tokenizer is for."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from hf_dataprep.chat.choices import TemplateName
from hf_dataprep.chat.messages import Fields, Unusable
from hf_dataprep.chat.template import added_ids
from hf_dataprep.errors import DataprepError
from hf_dataprep.tokenizer import tekken
from hf_dataprep.tokenizer.loading import tokenizer_name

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
_LATER_CONTROL_TOKENS = ("[ARGS]", "[CALL_ID]", *THINK_TOKENS, *_MODEL_SETTINGS)

_Question = Literal["first question", "last question"]

_V1_TOKENS = {733: "▁[", 16289: "INST", 28705: "▁"}  # v1 has no control tokens, so these ordinary ones identify it
_TEKKEN_TOOL_CALLS_ID = 9

_BAD_ARGUMENT = "bad template argument"
_ARGUMENT_OF_SETTING = {"json_schema": "response_format", "reasoning_effort": "reasoning_effort"}
_ANY_OBJECT_OR_ARRAY = {"anyOf": [{"type": "object"}, {"type": "array"}]}

# Without a tekken file the model's default is not known, so the effort must be given.
_UNSTATED_SETTINGS = {
    "reasoning_effort": {
        "accepts_none": False,
        "values": ["none", "minimal", "low", "medium", "high", "xhigh", "max"],
    },
    "json_schema": {},
}


@dataclass(frozen=True)
class Version:
    """The rules of one version. The defaults are those of v1."""

    required_tokens: tuple[str, ...] = _ENDS  # a tokenizer may lack the other control tokens until a chat needs one
    spells_out_inst: bool = True  # [INST] is ordinary text
    part_separator: str = "\n\n"  # between the text parts of one message
    strips_answers: bool = False  # of spaces at their ends
    system_text_in: _Question | Literal["own tokens"] = "first question"
    reasoning_in: tuple[str, ...] = ()  # the roles whose reasoning is shown, if the tokenizer has [THINK]
    has_model_settings: bool = False

    tools_before: _Question | None = None  # None is for a version without tools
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


# From a tekken file's `config.version` to the value of the option `template`.
_STATED: dict[str, TemplateName] = {name: name for name in VERSIONS if name != "tekken"}
_STATED["v3"] = "tekken"


def control_ids(tokenizer: "PreTrainedTokenizerBase", name: TemplateName) -> dict[str, int]:
    """The ids of the control tokens that a tokenizer has, which must include all that the format `name` requires."""
    ids = {}
    if tokenizer.bos_token_id is not None:
        ids["<s>"] = tokenizer.bos_token_id
    if tokenizer.eos_token_id is not None:
        ids["</s>"] = tokenizer.eos_token_id
    added = added_ids(tokenizer)
    ids.update({token: added[token] for token in CONTROL_TOKENS + _LATER_CONTROL_TOKENS if token in added})

    for token in VERSIONS[name].required_tokens:
        if token not in ids:
            raise DataprepError(
                f"Template {name} needs the token {token}, which the tokenizer lacks. Check `template`."
            )
    return ids


def detect_format(tokenizer: "PreTrainedTokenizerBase") -> TemplateName | None:
    """The key in `VERSIONS` that a tokenizer is for, or None if its chat template decides or it is not Mistral's.

    A tekken file states it. Without one, the vocabulary and the chat template tell up to v7. Later versions share their
    vocabularies, so they are never guessed.
    """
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
    may_be_later = any(token in added or token in chat_template for token in _LATER_CONTROL_TOKENS)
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


class ModelSettings:
    """What v15 shows before the first question. `stated` is the tekken file's `model_settings_builder`.

    arguments   {"reasoning_effort": "high", "response_format": {"type": "json_schema", "json_schema": {"schema": S}}}
    text        {"json_schema": S, "reasoning_effort": "high"}
    """

    def __init__(self, name: TemplateName, stated: Mapping[str, Any] | None, job_arguments: Fields) -> None:
        self._name = name
        self._job_arguments = _without_none(job_arguments)
        self._rules: Mapping[str, Any] = {}
        if VERSIONS[name].has_model_settings:
            self._rules = _UNSTATED_SETTINGS if stated is None else _without_none(stated)

        unknown = sorted(self._rules.keys() - _ARGUMENT_OF_SETTING.keys())
        if unknown:
            raise DataprepError(f"The tekken file has the unknown model setting {unknown[0]!r}. Upgrade hf_dataprep.")
        try:
            self._given_settings(self._job_arguments)
        except Unusable as error:
            raise DataprepError(f"`chat_template_kwargs`: {error.problem.detail}") from None

    def text(self, row_arguments: Fields) -> str:
        """What stands between the control tokens. It is empty if there are no settings."""
        if not self._rules and not row_arguments:
            return ""
        settings = self._given_settings({**self._job_arguments, **_without_none(row_arguments)})
        if "reasoning_effort" in self._rules and "reasoning_effort" not in settings:
            settings["reasoning_effort"] = self._default_effort()
        shown = _without_none(dict(sorted(settings.items())))
        return json.dumps(shown, ensure_ascii=False) if shown else ""

    def _given_settings(self, arguments: Fields) -> dict[str, object]:
        taken = [_ARGUMENT_OF_SETTING[setting] for setting in self._rules]
        for argument in arguments:
            if argument not in taken:
                takes = f"only {' and '.join(taken)}" if taken else "no arguments"
                raise Unusable(
                    _BAD_ARGUMENT, f"Mistral {self._name} takes {takes} with this tokenizer. Drop {argument!r}."
                )

        settings: dict[str, object] = {}
        if "reasoning_effort" in arguments:
            settings["reasoning_effort"] = self._checked_effort(arguments["reasoning_effort"])
        if "response_format" in arguments:
            settings["json_schema"] = _schema_of(arguments["response_format"])
        return settings

    def _checked_effort(self, effort: object) -> object:
        efforts = self._rules["reasoning_effort"].get("values", [])
        if effort not in efforts:
            raise Unusable(_BAD_ARGUMENT, f"This model's reasoning_effort is one of {efforts}; got {effort!r:.60}.")
        return effort

    def _default_effort(self) -> object:
        rule = self._rules["reasoning_effort"]
        if not rule.get("accepts_none", True):
            raise Unusable(
                _BAD_ARGUMENT, "No tekken file gives a default reasoning_effort. Set one in `chat_template_kwargs`."
            )
        return rule.get("default")


def _without_none(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _schema_of(response_format: object) -> object:
    """The schema of a `response_format` in OpenAI's form, or None for plain text."""
    match response_format:
        case {"type": "json_schema", "json_schema": {"schema": dict() as schema}}:
            return schema
        case {"type": "json_object"}:
            return _ANY_OBJECT_OR_ARRAY
        case {"type": "text"}:
            return None
    raise Unusable(
        _BAD_ARGUMENT,
        'A response_format has the type "text", "json_object", or "json_schema" with an object in json_schema.schema; '
        f"got {response_format!r:.80}.",
    )
