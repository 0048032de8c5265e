"""Public functions whose keywords are the fields of an `Options` dataclass.

    @takes(SelectOptions)
    def select(options: SelectOptions) -> Selection: ...

Callers write `select(raw, target, count=10)`. Editors, type checkers and `help` show them the dataclass's fields.
"""

import functools
import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Concatenate, ParamSpec, TypeVar, cast

from hf_dataprep.errors import DataprepError, suggest
from hf_dataprep.options.declaration import declarations

Keywords = ParamSpec("Keywords")
Built = TypeVar("Built")
Returned = TypeVar("Returned")
Instance = TypeVar("Instance")


def takes(
    options_class: Callable[Keywords, Built],
) -> Callable[[Callable[[Built], Returned]], Callable[Keywords, Returned]]:
    """Let callers pass the fields of `options_class` to a function that is written for one such object."""

    def decorate(function: Callable[[Built], Returned]) -> Callable[Keywords, Returned]:
        @functools.wraps(function)
        def call(*arguments: Keywords.args, **keywords: Keywords.kwargs) -> Returned:
            check_names(cast(type, options_class), keywords)
            return function(options_class(*arguments, **keywords))

        call.__wrapped__ = options_class  # type: ignore[assignment]  # it is what takes the arguments
        call.__doc__ = _with_option_help(function.__doc__, cast(type, options_class))
        return call

    return decorate


def init_takes(
    options_class: Callable[Keywords, Built],
) -> Callable[[Callable[[Instance, Built], None]], Callable[Concatenate[Instance, Keywords], None]]:
    """`takes`, for an `__init__`."""

    def decorate(method: Callable[[Instance, Built], None]) -> Callable[Concatenate[Instance, Keywords], None]:
        @functools.wraps(method)
        def call(self: Instance, /, *arguments: Keywords.args, **keywords: Keywords.kwargs) -> None:
            check_names(cast(type, options_class), keywords)
            method(self, options_class(*arguments, **keywords))

        call.__wrapped__ = vars(options_class)["__init__"]
        call.__doc__ = _with_option_help(method.__doc__, cast(type, options_class))
        return call

    return decorate


def options_class_of(function: Callable[..., object]) -> type:
    """The class that a function was given to `takes` with."""
    return cast(type, inspect.unwrap(function))


def check_names(options_class: type, keywords: Mapping[str, object]) -> None:
    known = declarations(options_class)
    for name in keywords:
        if name not in known:
            raise DataprepError(f"Unknown option {name!r}.{suggest(name, known)}")


def _with_option_help(docstring: str | None, options_class: type) -> str:
    """Put a line for each option between a docstring's description and its example."""
    description, heading, example = inspect.cleandoc(docstring or "").partition("Example:")
    lines = [f"{name}: {declared.option.help}" for name, declared in declarations(options_class).items()]
    arguments = textwrap.indent("\n".join(lines), "    ")
    return f"{description.rstrip()}\n\nArgs:\n{arguments}\n\n{heading}{example}".strip()
