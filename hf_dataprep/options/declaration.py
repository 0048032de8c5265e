"""What is known about one option: its type and default from the field, and the rest from `Option`."""

import collections.abc
import dataclasses
import types
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal, Union, get_args, get_origin

Role = Literal[
    "setting",  # it changes the result, so the report records it
    "runtime",  # it changes only how the work is done
    "data",  # an input: one source or several
    "file",  # an input: a single file, such as a word list
    "artifact",  # an input: a tokenizer, a model or a folder
    "output folder",  # these two are for commands
    "output file",
]
INPUT_ROLES = ("data", "file", "artifact")
OUTPUT_ROLES = ("output folder", "output file")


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
        return self.option.role in INPUT_ROLES

    @property
    def is_output(self) -> bool:
        return self.option.role in OUTPUT_ROLES

    @property
    def alternatives(self) -> tuple[object, ...]:
        """The members of its union, or else its one type."""
        is_union = get_origin(self.annotation) in (Union, types.UnionType)
        return get_args(self.annotation) if is_union else (self.annotation,)

    @property
    def list_item(self) -> object | None:
        """The type of its items, if it takes a list."""
        for alternative in self.alternatives:
            if get_origin(alternative) in (list, collections.abc.Sequence):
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
