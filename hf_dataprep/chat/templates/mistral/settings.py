"""Model settings, which v15 shows before the first question. They come from the template's arguments.

arguments   {"reasoning_effort": "high", "response_format": {"type": "json_schema", "json_schema": {"schema": S}}}
text        {"json_schema": S, "reasoning_effort": "high"}
"""

import json
from collections.abc import Mapping
from typing import Any

from hf_dataprep.chat.model import Fields, Unusable
from hf_dataprep.chat.options import TemplateName
from hf_dataprep.chat.templates.mistral.versions import VERSIONS
from hf_dataprep.errors import DataprepError

_REASON = "bad template argument"
_ARGUMENT_OF_SETTING = {"json_schema": "response_format", "reasoning_effort": "reasoning_effort"}
_ANY_OBJECT_OR_ARRAY = {"anyOf": [{"type": "object"}, {"type": "array"}]}

# Without a tekken file the model's default is not known, so the effort must be given.
_UNSTATED = {
    "reasoning_effort": {
        "accepts_none": False,
        "values": ["none", "minimal", "low", "medium", "high", "xhigh", "max"],
    },
    "json_schema": {},
}


class ModelSettings:
    """The settings that one model takes. `stated` is its tekken file's `model_settings_builder`."""

    def __init__(self, name: TemplateName, stated: Mapping[str, Any] | None, job_arguments: Fields) -> None:
        self._name = name
        self._job_arguments = _without_none(job_arguments)
        self._rules: Mapping[str, Any] = {}
        if VERSIONS[name].has_model_settings:
            self._rules = _UNSTATED if stated is None else _without_none(stated)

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
                raise Unusable(_REASON, f"Mistral {self._name} takes {takes} with this tokenizer. Drop {argument!r}.")

        settings: dict[str, object] = {}
        if "reasoning_effort" in arguments:
            settings["reasoning_effort"] = self._checked_effort(arguments["reasoning_effort"])
        if "response_format" in arguments:
            settings["json_schema"] = _schema_of(arguments["response_format"])
        return settings

    def _checked_effort(self, effort: object) -> object:
        efforts = self._rules["reasoning_effort"].get("values", [])
        if effort not in efforts:
            raise Unusable(_REASON, f"This model's reasoning_effort is one of {efforts}; got {effort!r:.60}.")
        return effort

    def _default_effort(self) -> object:
        rule = self._rules["reasoning_effort"]
        if not rule.get("accepts_none", True):
            raise Unusable(
                _REASON, "No tekken file gives a default reasoning_effort. Set one in `chat_template_kwargs`."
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
        _REASON,
        'A response_format has the type "text", "json_object", or "json_schema" with an object in json_schema.schema; '
        f"got {response_format!r:.80}.",
    )
