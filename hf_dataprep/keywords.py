"""For functions whose many keyword options are the fields of dataclasses."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from typing import Any, TypeVar

from hf_dataprep.errors import DataprepError, suggest

Options = TypeVar("Options")
Function = TypeVar("Function", bound=Callable[..., Any])


def option_names(*kinds: Any) -> list[str]:
    return [field.name for kind in kinds for field in fields(kind)]


def takes_options(*kinds: Any, but: Collection[str] = ()) -> Callable[[Function], Function]:
    """Show a function's `**options` by name in its signature, for `help`, notebooks and the test of the interface."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        named = {name: one for name, one in signature.parameters.items() if one.kind != one.VAR_KEYWORD}
        for kind in kinds:
            named |= {
                name: one.replace(kind=one.KEYWORD_ONLY)
                for name, one in inspect.signature(kind).parameters.items()
                if name not in (*named, *but)
            }
        function.__signature__ = signature.replace(parameters=list(named.values()))  # type: ignore[attr-defined]
        return function

    return decorate


def check_names(options: Mapping[str, Any], known: list[str]) -> None:
    for name in options.keys() - set(known):
        raise DataprepError(f"Unknown option {name!r}.{suggest(str(name), known)}")


def pick(kind: type[Options], options: Mapping[str, Any]) -> Options:
    return kind(**{name: options[name] for name in option_names(kind) if name in options})
