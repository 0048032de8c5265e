"""Messages name options as Python spells them, in backticks. On the command line those become flags.

`text_columns`                  --text-column
`on_error="skip"`               --on-error skip
`overwrite=True`                --overwrite
`Source(encoding="cp1252")`     --encoding cp1252
`Source(delimiter=...)`         --delimiter
"""

import re
from collections.abc import Mapping

from hf_dataprep.options.declaration import Declared

_PLAIN = re.compile(r"`(?P<name>\w+)(=(?P<value>[^`]+))?`")
_IN_A_CLASS = re.compile(r"`[A-Z]\w*\((?P<name>\w+)=(?P<value>[^`]+)\)`")


def as_flags(message: str, flags: Mapping[str, Declared]) -> str:
    """Whatever is no option of this command stays as it is."""

    def spelled(match: re.Match[str]) -> str:
        declared = flags.get(match["name"])
        return match[0] if declared is None else _as_flag(declared, match["value"])

    return _PLAIN.sub(spelled, _IN_A_CLASS.sub(spelled, message))


def _as_flag(declared: Declared, value: str | None) -> str:
    if declared.option.is_argument:
        return declared.name.upper()
    flag = declared.flags[0]
    if value in (None, "...", "True"):
        return flag
    if value == "False":
        return f"--no-{flag.removeprefix('--')}"
    word = str(value).strip("[]").strip("\"'")
    return f"{flag} {word}" if re.fullmatch(r"[\w.,:/=-]+", word) else f"{flag} '{word}'"
