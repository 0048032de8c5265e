"""Shows any value in Markdown as it is, so that users' text in a card stays text."""

import json
import re

_MARKUP = re.compile(
    r"""
      [\\`*\[\]<>|&~$\#{}@]    # markup wherever it stands
    | (?<![^\W_])_             # an underscore at the start of a word
    | _(?![^\W_])              # or at its end
    | :(?=//|\w+:)             # the colon of a URL, or of an :emoji:
    | (?<=www)\.               # the dot that would make www.example.com a link
    """,
    re.VERBOSE,
)
# Control characters, line separators, the marks that change the direction of text, and runs of Persian's non-joiner.
_INVISIBLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]|\u200c(?=\u200c)|(?<=\u200c)\u200c")


class Verbatim(str):
    """Markdown of our own making, which is not escaped."""


def escape(value: object) -> str:
    """One line of Markdown that shows `value`, in a paragraph or a table cell."""
    if isinstance(value, Verbatim):
        return value
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.4g}" if abs(value) < 1000 else f"{value:,.0f}"

    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = _INVISIBLE.sub(_as_backslash_escape, text)
    return _MARKUP.sub(_as_html_entity, text)


def _as_backslash_escape(match: re.Match[str]) -> str:
    return match.group().encode("unicode_escape").decode()


def _as_html_entity(match: re.Match[str]) -> str:
    return f"&#{ord(match.group())};"
