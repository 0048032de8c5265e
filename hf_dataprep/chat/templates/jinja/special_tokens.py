"""Keeps a template's special tokens apart from the same strings in users' text.

It works by swapping a token's first character for a private one: ① in users' text, and ② in the template's own.

    a user's text     a</s>b
    hidden            a①/s>b          The template is given this.
    rendered          a①/s>b</s>      Every special token that is left is the template's.
    for tokenizing    a</s>b②/s>      The tokenizer is taught the spelling with ② alone.

No length changes, so a span in one form is the same span in the next.
"""

import re
from collections.abc import Collection, Mapping
from typing import TypeVar, cast

from hf_dataprep.chat.model import Unusable

# The private characters that this package uses. `MEDIA_MARK`, U+10FDFF, lies between them.
ANSWER_START = "\U0010fdfd"
ANSWER_END = "\U0010fdfe"
_FIRST_FOR_TEMPLATES = 0x10FE00
_FIRST_FOR_USERS = 0x10FF00
_RESERVED = re.compile(f"[{ANSWER_START}{ANSWER_END}\U0010fe00-\U0010fffd]")

_NEVER_MATCHES = "(?!)"

Value = TypeVar("Value")


def any_token_pattern(tokens: Collection[str]) -> re.Pattern[str]:
    """Finds these tokens, and the longest where several start at one character."""
    longest_first = sorted(tokens, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or _NEVER_MATCHES)


class SpecialTokens:
    """Those that are `allowed` are not hidden, so in users' text too they become tokens."""

    def __init__(self, tokens: Collection[str], allowed: Collection[str] = ()) -> None:
        self.pattern = any_token_pattern(tokens)
        self._hidden_pattern = any_token_pattern([token for token in tokens if token not in allowed])

        initials = sorted({token[0] for token in tokens})
        self._for_templates = {initial: chr(_FIRST_FOR_TEMPLATES + n) for n, initial in enumerate(initials)}
        self._for_users = {initial: chr(_FIRST_FOR_USERS + n) for n, initial in enumerate(initials)}

    def private_spelling(self, token: str) -> str:
        """How a template's own token is spelled for tokenizing."""
        return self._for_templates[token[0]] + token[1:]

    def hide(self, value: Value) -> Value:
        """A copy of users' data in which no text, at any depth, holds a special token."""
        if isinstance(value, str):
            return cast(Value, self.hide_in_text(value))
        if isinstance(value, dict | Mapping):  # `dict` comes first as its check is much the faster
            return cast(Value, {self.hide(key): self.hide(item) for key, item in value.items()})
        if isinstance(value, list | tuple):
            return cast(Value, [self.hide(item) for item in value])
        return value

    def hide_in_text(self, text: str) -> str:
        if not text.isascii() and _RESERVED.search(text):
            raise Unusable("reserved character", "It holds a private character from U+10FDFD up. Remove it.")
        while self._hidden_pattern.search(text):  # hiding one token can uncover another that overlaps it
            text = self._hidden_pattern.sub(self._hidden_spelling, text)
        return text

    def _hidden_spelling(self, match: re.Match[str]) -> str:
        token = match[0]
        return self._for_users[token[0]] + token[1:]

    def for_tokenizing(self, rendered: str) -> str:
        """Give the template's tokens their private spellings, and users' text its own back."""
        text = self.pattern.sub(lambda match: self.private_spelling(match[0]), rendered)
        for initial, stand_in in self._for_users.items():
            text = text.replace(stand_in, initial)
        return text
