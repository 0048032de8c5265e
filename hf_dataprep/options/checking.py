"""Checks a value against its declaration. msgspec does the checking, and we word the message."""

import operator
import os
from collections.abc import Iterable, Mapping
from functools import reduce
from numbers import Integral, Real
from typing import Annotated, Literal, get_origin

import msgspec

from hf_dataprep.errors import DataprepError, suggest
from hf_dataprep.options.declaration import Declared, Option

_NOUNS: dict[object, str] = {bool: "True or False", int: "a whole number", float: "a number", str: "text"}


def checked(declared: Declared, value: object, *, from_text: bool = False) -> object:
    """The value in plain Python types, if it fits. With `from_text`, "5" may stand for 5.

    Objects of other classes than the plain ones, such as an `Engine`, are left to the code that uses them.
    """
    if declared.option.role not in ("setting", "runtime"):
        return value
    plain = [kind for kind in declared.alternatives if _is_plain(kind)]
    others = [kind for kind in declared.alternatives if not _is_plain(kind)]
    if any(_may_be(value, kind) for kind in others):
        return value
    if plain == [bool] and not isinstance(value, str):
        return bool(value)

    expected = [_bounded(kind, declared.option) for kind in plain if get_origin(kind) in (None, Literal)]
    if declared.list_item is not None:
        expected.append(list[_bounded(declared.list_item, declared.option)])  # type: ignore[misc]
    given = _without_wrappers(value)
    if bool in plain and given in (0, 1):
        given = bool(given)
    try:
        converted = msgspec.convert(given, reduce(operator.or_, expected), strict=not from_text)
    except msgspec.ValidationError:
        raise _refusal(declared, value) from None
    most = declared.option.most
    if isinstance(converted, int) and most is not None and converted > most:
        raise _refusal(declared, value)
    return converted


def _refusal(declared: Declared, value: object) -> DataprepError:
    hint = suggest(value, declared.choices) if isinstance(value, str) else ""
    return DataprepError(f"`{declared.name}` must be {_expectation(declared)}; got {value!r:.80}.{hint}")


def _is_plain(kind: object) -> bool:
    if kind in _NOUNS or kind is type(None) or get_origin(kind) is Literal:
        return True
    return getattr(get_origin(kind), "__name__", None) in ("list", "Sequence")


def _may_be(value: object, kind: object) -> bool:
    """A type that is named in quotes, to spare an import, cannot be ruled out."""
    kind = get_origin(kind) or kind
    return isinstance(value, kind) if isinstance(kind, type) else True


def _without_wrappers(value: object) -> object:
    """NumPy's numbers, paths and any kind of collection, as the plain values that they stand for."""
    if isinstance(value, bool | str | bytes | Mapping):
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Iterable):
        return [_without_wrappers(item) for item in value]
    return value


def _bounded(kind: object, option: Option) -> object:
    if kind not in (int, float):
        return kind
    # msgspec holds bounds in 64 bits, so a wider one, such as a seed's, is checked apart.
    most = option.most if option.most is None or option.most < 2**63 else None
    bounds = msgspec.Meta(ge=option.least, le=most, gt=option.above, lt=option.below)  # type: ignore[call-overload]
    return Annotated[kind, bounds]


def _expectation(declared: Declared) -> str:
    """Such as "a whole number of at least 1", or "one of sample, top"."""
    forms = [_noun(kind, declared.option) for kind in declared.alternatives if kind in _NOUNS]
    if declared.list_item in _NOUNS:
        forms.append(f"a list in which each item is {_noun(declared.list_item, declared.option)}")
    if declared.choices:
        forms.append(f"one of {', '.join(declared.choices)}")
    if not forms:
        kinds = (get_origin(kind) or kind for kind in declared.alternatives if kind is not type(None))
        forms = [f"a {getattr(kind, '__name__', kind)}" for kind in kinds]
    return ", or ".join(forms)


def _noun(kind: object, option: Option) -> str:
    if kind not in (int, float):
        return _NOUNS[kind]
    if option.least is not None and option.most is not None:
        return f"{_NOUNS[kind]} from {option.least:,} to {option.most:,}"
    bounds = {"of at least": option.least, "above": option.above, "at most": option.most, "below": option.below}
    limits = " and ".join(f"{words} {bound:,}" for words, bound in bounds.items() if bound is not None)
    return f"{_NOUNS[kind]} {limits}".strip()
