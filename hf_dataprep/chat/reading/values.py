"""Single values of a row, whose types nothing has checked yet."""

import json
import math
from collections.abc import Iterable

from hf_dataprep.chat.model import MEDIA_MARK, Fields, Unusable


def first_present(fields: Fields, names: Iterable[str]) -> object:
    """The value under the first of these names that has one, or None."""
    for name in names:
        value = fields.get(name)
        if value is not None:
            return value
    return None


def read_text(value: object, owner: str) -> str:
    """A text, or a number as text. `owner` says in an error what held the value."""
    if isinstance(value, str):
        if MEDIA_MARK in value:
            raise Unusable("reserved character", f"{owner} holds U+10FDFF, which stands for media here. Remove it.")
        return value
    is_whole_number = isinstance(value, int) and not isinstance(value, bool)
    if is_whole_number or (isinstance(value, float) and not math.isnan(value)):
        return str(value)
    raise Unusable("not text", f"{owner} holds {type(value).__name__}, not text.")


def join_paragraphs(texts: Iterable[str]) -> str:
    """The texts that are not empty, with a blank line between them."""
    return "\n\n".join(text for text in texts if text)


def parse_if_json(value: object) -> object:
    """What a JSON text stands for. Any other value comes back as it is."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value


def without_nulls(value: object) -> object:
    """A copy without the keys that hold None, at any depth. Arrow pads each object with the keys of other rows."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [without_nulls(item) for item in value]
    return value
