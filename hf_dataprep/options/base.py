"""The base class of every set of options."""

import dataclasses
from dataclasses import dataclass
from typing import TypeVar

from hf_dataprep.options.checking import checked
from hf_dataprep.options.declaration import declarations

Subset = TypeVar("Subset", bound="Options")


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
