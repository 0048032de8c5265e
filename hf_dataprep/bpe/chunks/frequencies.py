"""A count as tables spell it."""

import re
from decimal import Decimal

_NUMBER = re.compile(r"\d{1,30}(\.\d{0,30})?([eE][-+]?\d{1,2})?")
_MAY_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.000")  # "12.000" is twelve thousand in much of the world


def parse_count(text: str, below: int) -> int | None:
    """From `7`, pandas's `7.0` or R's `7e+05`. None if it is not plainly a whole number under the limit."""
    if text.isdecimal() and len(text) < 30:
        count = int(text)
    elif _NUMBER.fullmatch(text) and not _MAY_BE_THOUSANDS.fullmatch(text):
        number = Decimal(text)
        count = int(number)
        if count != number:
            return None
    else:
        return None
    return count if count < below else None
