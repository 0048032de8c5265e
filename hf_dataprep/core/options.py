"""An option is declared once, as a field of an `Options` dataclass. Its check, keyword and flag follow from that.

    @takes(SelectOptions)
    def select(options: SelectOptions) -> Selection: ...

Callers write `select(raw, target, count=10)`. Editors, type checkers and `help` show them the dataclass's fields.
"""

import dataclasses
import functools
import inspect
import operator
import os
import textwrap
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Annotated, Concatenate, Literal, ParamSpec, TypeVar, Union, cast, get_args, get_origin

import msgspec

from hf_dataprep.errors import DataprepError, suggest

Role = Literal[
    "setting",  # it changes the result, so the report records it
    "runtime",  # it changes only how the work is done
    "data",  # an input: one source or several
    "file",  # an input: a single file, such as a word list
    "artifact",  # an input: a tokenizer, a model or a folder
    "code",  # a user's class. We cannot know what it reads, so no work that ran it is reused
    "output folder",  # these two are for commands
    "output file",
]

# The headings in --help that several jobs share.
READING = "Reading"
RUNNING = "Running"
WRITING = "Writing"

_NOUNS: dict[object, str] = {bool: "True or False", int: "a whole number", float: "a number", str: "text"}

Subset = TypeVar("Subset", bound="Options")
Keywords = ParamSpec("Keywords")
Built = TypeVar("Built")
Returned = TypeVar("Returned")
Instance = TypeVar("Instance")


@dataclass(frozen=True)
class Option:
    """Annotates a field, as in `count: Annotated[int, Option("Pick N rows.", least=1)] = 1000`.

    A `Literal` type gives the choices. The bounds hold for a number, or for each number in a list.
    """

    help: str
    _: KW_ONLY
    role: Role = "setting"
    least: float | None = None
    most: float | None = None
    above: float | None = None
    below: float | None = None

    # The rest is for the command line and for recipes.
    flags: tuple[str, ...] = ()  # by default, the name with dashes
    metavar: str | None = None  # by default it follows from the type
    topic: str = "Options"  # its heading in --help
    is_argument: bool = False  # given by position, with no flag
    is_repeated: bool = False  # for an artifact; data and lists are repeated anyway
    is_python_only: bool = False
    is_hidden: bool = False

    def __repr__(self) -> str:
        return repr(self.help)  # which is what `help(function)` should show


# Options that several jobs share.
OnErrorChoice = Literal["raise", "skip"]

Seed = Annotated[int, Option("The same seed gives the same result.", least=0)]
OnError = Annotated[OnErrorChoice, Option("Stop at a bad row, or leave it out and list it.", topic=READING)]
Device = Annotated[
    str | None,
    Option(
        "Where models run, such as cpu or cuda:1. The default is a GPU if there is one.",
        role="runtime",
        metavar="NAME",
        topic=RUNNING,
    ),
]
TextColumns = Annotated[
    str | Sequence[str] | None,
    Option(
        "The column of text, such as body or doc.body. Several are joined by a blank line.",
        flags=("--text-column",),
        metavar="NAME",
        topic=READING,
    ),
]


@dataclass(frozen=True)
class Declared:
    """An option together with its field."""

    name: str
    annotation: object
    default: object
    option: Option

    @property
    def is_required(self) -> bool:
        return self.default is dataclasses.MISSING

    @property
    def is_input(self) -> bool:
        return self.option.role in ("data", "file", "artifact")

    @property
    def is_output(self) -> bool:
        return self.option.role in ("output folder", "output file")

    @property
    def alternatives(self) -> tuple[object, ...]:
        """The members of its union, or else its one type."""
        is_union = get_origin(self.annotation) in (Union, types.UnionType)
        return get_args(self.annotation) if is_union else (self.annotation,)

    @property
    def list_item(self) -> object | None:
        """The type of its items, if it takes a list."""
        for alternative in self.alternatives:
            if get_origin(alternative) in (list, Sequence):
                return get_args(alternative)[0]
        return None

    @property
    def choices(self) -> tuple[str, ...]:
        kinds = [*self.alternatives, self.list_item]
        return tuple(choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind))

    @property
    def word_type(self) -> type[bool | int | float | str]:
        """What one word on the command line is read as."""
        if self.option.role not in ("setting", "runtime"):
            return str
        kinds = [self.list_item] if self.list_item else self.alternatives
        for plain in (str, float, int, bool):
            if plain in kinds:
                return plain
        return str

    @property
    def is_repeated(self) -> bool:
        """Whether the command line takes several words for it."""
        if self.option.role == "data":
            return True
        if self.is_input:
            return self.option.is_repeated
        return self.list_item is not None

    @property
    def flags(self) -> tuple[str, ...]:
        return self.option.flags or (f"--{self.name.replace('_', '-')}",)


def declarations(options_class: type) -> dict[str, Declared]:
    """The options of a dataclass, by name. Those that Python takes by position come first."""
    found = {}
    for field in sorted(dataclasses.fields(options_class), key=lambda field: field.kw_only is True):
        if not field.init:
            continue
        if get_origin(field.type) is not Annotated:
            raise TypeError(f"{options_class.__name__}.{field.name} must be Annotated with an Option.")
        annotation, *notes = get_args(field.type)
        found[field.name] = Declared(field.name, annotation, field.default, notes[-1])
    return found


@dataclass(frozen=True)
class Options:
    """Each field is checked against its declaration when the object is made.

    A rule that involves several fields goes in the subclass's own `__post_init__`, after a call of this one.
    """

    def __post_init__(self) -> None:
        for name, declared in declarations(type(self)).items():
            object.__setattr__(self, name, checked(declared, getattr(self, name)))

    def settings(self) -> dict[str, object]:
        """The options that shape the result and are no inputs: what a report records."""
        return {
            name: getattr(self, name)
            for name, declared in declarations(type(self)).items()
            if declared.option.role == "setting"
        }

    def inputs(self) -> list[object]:
        """The values of the options that name something to read."""
        values = [getattr(self, name) for name, declared in declarations(type(self)).items() if declared.is_input]
        return [value for value in values if value is not None]

    def only(self, subset: type[Subset]) -> Subset:
        """The part of these options that `subset` declares, so that a stage depends on no more than it uses."""
        return subset(**{field.name: getattr(self, field.name) for field in dataclasses.fields(subset)})


def takes(
    options_class: Callable[Keywords, Built],
) -> Callable[[Callable[[Built], Returned]], Callable[Keywords, Returned]]:
    """Let callers pass the fields of `options_class` to a function that is written for one such object."""

    def decorate(function: Callable[[Built], Returned]) -> Callable[Keywords, Returned]:
        @functools.wraps(function)
        def call(*arguments: Keywords.args, **keywords: Keywords.kwargs) -> Returned:
            _check_names(cast(type, options_class), keywords)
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
            _check_names(cast(type, options_class), keywords)
            method(self, options_class(*arguments, **keywords))

        call.__wrapped__ = vars(options_class)["__init__"]
        call.__doc__ = _with_option_help(method.__doc__, cast(type, options_class))
        return call

    return decorate


def options_class_of(function: Callable[..., object]) -> type:
    """The class that a function was given to `takes` with."""
    return cast(type, inspect.unwrap(function))


def _check_names(options_class: type, keywords: Mapping[str, object]) -> None:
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


def as_column_list(columns: str | Sequence[str] | None) -> list[str] | None:
    """One name or several as a list, and none as None."""
    if isinstance(columns, str):
        return [columns]
    return list(columns or ()) or None


def checked(declared: Declared, value: object, *, from_text: bool = False) -> object:
    """The value in plain Python types, if it fits. With `from_text`, "5" may stand for 5.

    Objects of other classes than the plain ones, such as an `Engine`, are left to the code that uses them.
    msgspec does the checking, and we word the message.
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
        converted = msgspec.convert(given, functools.reduce(operator.or_, expected), strict=not from_text)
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
    return get_origin(kind) in (list, Sequence)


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
