"""The one exception that we raise for bad input, and checks of options that raise it."""

import difflib
from collections.abc import Collection
from numbers import Integral


class DataprepError(ValueError):
    """Input or options that a job cannot use. The message names the place, the cause and the fix.

    Example:
        try:
            hd.select("corpus.jsonl", "legal.jsonl", count=10**9)
        except hd.DataprepError as error:
            print(error)
    """

    def __init__(self, message: str) -> None:
        super().__init__("\n".join(map(shorten, message.split("\n"))))


def shorten(message: str) -> str:
    """It may quote a huge value. The place comes first and the fix last, so the middle goes."""
    return message if len(message) <= 900 else f"{message[:550]} [...] {message[-340:]}"


def suggest(word: str, known: Collection[str]) -> str:
    """A sentence to append for a likely typo, or nothing."""
    return "".join(f" Did you mean {close!r}?" for close in difflib.get_close_matches(word, list(known), 1))


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise DataprepError(f"{option} must be one of {', '.join(choices)}; got {value!r:.80}.")


def check_whole(option: str, value: object, least: int, most: int | None = None) -> int:
    """Return `value` as a plain int, if it is a whole number in range."""
    whole = int(value) if isinstance(value, Integral) and not isinstance(value, bool) else None
    if whole is None or whole < least or (most is not None and whole > most):
        bounds = f"of at least {least:,}" if most is None else f"from {least:,} to {most:,}"
        raise DataprepError(f"{option} must be a whole number {bounds}; got {value!r:.80}.")
    return whole
