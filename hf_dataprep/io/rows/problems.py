"""Why a row cannot be used."""

from dataclasses import dataclass
from itertools import chain


@dataclass(frozen=True)
class Problem:
    """A short `reason` to count a row under, and a `detail` that says what to do."""

    reason: str
    detail: str
    is_expected: bool = False  # left out by the job's own rules, so never an error
    is_fatal: bool = False  # an error even where bad rows are skipped
    is_listed: bool = True  # in the report, row by row


INVALID_UTF8 = Problem(
    "invalid UTF-8", 'Save the file as UTF-8, or name its encoding: `Source(encoding="cp1252")`, say.'
)
LONE_SURROGATE = Problem("lone surrogate", "Half of a UTF-16 pair is not text. Remove it, or add the other half.")


def has_lone_surrogate(value: object) -> bool:
    """Whether any string in a value, however deep, cannot be written as UTF-8."""
    if isinstance(value, dict):
        return any(map(has_lone_surrogate, chain(value, value.values())))
    if isinstance(value, list | tuple):
        return any(map(has_lone_surrogate, value))
    if not isinstance(value, str) or value.isascii():
        return False
    try:
        value.encode()
    except UnicodeEncodeError:
        return True
    return False
