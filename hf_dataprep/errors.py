"""The one exception that we raise for bad input, and checks that raise it."""

import difflib
from collections.abc import Collection
from numbers import Integral

_LONGEST_LINE = 900


class DataprepError(ValueError):
    """Input or options that a job cannot use. The message names the file and the row, the cause and the fix.

    Example:
        try:
            hd.select("corpus.jsonl", "legal.jsonl", count=10**9)
        except hd.DataprepError as error:
            print(error)
    """

    def __init__(self, message: str) -> None:
        super().__init__("\n".join(map(shorten, message.split("\n"))))


def shorten(message: str) -> str:
    """A message may quote a huge value. The file comes first and the fix last, so it is the middle that goes."""
    if len(message) <= _LONGEST_LINE:
        return message
    return f"{message[:550]} [...] {message[-340:]}"


def first_line(error: Exception) -> str:
    """The start of a library's message, to quote inside a sentence of ours."""
    return str(error).strip().partition("\n")[0][:300].rstrip(".")


def suggest(word: str, known: Collection[str]) -> str:
    """A sentence to append for a likely typo, or nothing."""
    matches = difflib.get_close_matches(word, list(known), 1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


# A job's options are checked by their declarations. These two are for other values, such as a method's arguments.


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise DataprepError(f"{name} must be one of {', '.join(choices)}; got {value!r:.80}.")


def check_whole(name: str, value: object, least: int, most: int | None = None) -> int:
    """Return `value` as a plain int, if it is a whole number in range."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        whole = int(value)
        if whole >= least and (most is None or whole <= most):
            return whole
    bounds = f"of at least {least:,}" if most is None else f"from {least:,} to {most:,}"
    raise DataprepError(f"{name} must be a whole number {bounds}; got {value!r:.80}.")
