"""A command takes its job's options plus the fields of its `Command`, on the command line and in recipes alike."""

import logging
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from hf_dataprep.commands.spelling import as_flags
from hf_dataprep.errors import DataprepError
from hf_dataprep.jobs.table import Job
from hf_dataprep.options import Options
from hf_dataprep.options.declaration import Declared, declarations

Keywords: TypeAlias = dict[str, object]

# The files that a job read because its rows named them, such as pictures. A recipe follows their content.
OtherFiles: TypeAlias = Collection[str] | None


@dataclass(frozen=True, kw_only=True)
class Command(Options, ABC):
    """A field with the name of one of the job's options takes that option's place on the command line."""

    # Sets of options, of each of which exactly one must be given.
    one_of: ClassVar[tuple[tuple[str, ...], ...]] = ()

    @classmethod
    def listed_inputs(cls, values: Mapping[str, object]) -> list[str]:
        """The sources that an input file lists, as a mix does."""
        return []

    def check(self, job: Job, given: Keywords) -> None:
        """Refuse options that do not go together. It does no work, and the inputs need not exist yet."""

    @abstractmethod
    def run(self, job: Job, given: Keywords) -> OtherFiles:
        """`given` has those of the job's own options that the user gave."""


def flags_of(job: Job) -> dict[str, Declared]:
    """All that the command takes, by its name in Python."""
    options_class = job.load_options()
    of_job = declarations(options_class) if options_class else {}
    shown = {name: declared for name, declared in of_job.items() if not declared.option.is_python_only}
    return shown | declarations(job.load_command())


def check_required(job: Job, values: Mapping[str, object]) -> None:
    needed: list[tuple[str, ...]] = [(name,) for name, declared in flags_of(job).items() if declared.is_required]
    command_class: type[Command] = job.load_command()
    for names in [*needed, *command_class.one_of]:
        if sum(values.get(name) is not None for name in names) != 1:
            listed = ", ".join(f"`{name}`" for name in names)
            raise DataprepError(f"{job.name} needs {listed if len(names) == 1 else f'just one of {listed}'}.")


def run_command(job: Job, values: Mapping[str, object]) -> OtherFiles:
    """Run a command with these values, which are by their names in Python. Its messages name its flags."""
    with _as_command(job, values) as (command, given), _warnings_naming_flags(flags_of(job)):
        return command.run(job, given)


def check_command(job: Job, values: Mapping[str, object]) -> None:
    """Refuse now what `run_command` would refuse before it reads any data."""
    with _as_command(job, values) as (command, given):
        command.check(job, given)


@contextmanager
def _as_command(job: Job, values: Mapping[str, object]) -> Iterator[tuple[Command, Keywords]]:
    """The command, and the values that are for its job."""
    flags = flags_of(job)
    command_class = job.load_command()
    own = declarations(command_class)
    values = {name: _without_empty_words(flags[name], value) for name, value in values.items()}
    try:
        check_required(job, values)
        command: Command = command_class(**{name: value for name, value in values.items() if name in own})
        yield command, {name: value for name, value in values.items() if name not in own}
    except DataprepError as error:
        raise DataprepError(as_flags(str(error), flags)) from error


def say(job: Job, summary: object) -> None:
    """Print a summary, with the options that it names as flags."""
    print(as_flags(str(summary), flags_of(job)))


def _without_empty_words(declared: Declared, value: object) -> object:
    """`--keep-column ''` is how a command line spells an empty list."""
    if declared.option.role == "setting" and isinstance(value, list):
        return [word for word in value if word != ""]
    return value


class _WarningFormatter(logging.Formatter):
    def __init__(self, flags: Mapping[str, Declared]) -> None:
        super().__init__()
        self._flags = flags

    def format(self, record: logging.LogRecord) -> str:
        return f"warning: {as_flags(record.getMessage(), self._flags)}"


@contextmanager
def _warnings_naming_flags(flags: Mapping[str, Declared]) -> Iterator[None]:
    handler = logging.StreamHandler(sys.stderr)
    handler.setLevel(logging.WARNING)
    handler.setFormatter(_WarningFormatter(flags))
    logger = logging.getLogger("hf_dataprep")
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
