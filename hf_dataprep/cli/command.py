"""What a command adds to its job: flags for reading, checks of the outputs, a lock, checkpoints, saving and pushing."""

import errno
import itertools
import logging
import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Annotated, ClassVar, TypeAlias, cast

from hf_dataprep.core.options import READING, RUNNING, WRITING, Declared, Option, Options, declarations
from hf_dataprep.core.workers import Engine, EngineName
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.atomic import exclusive
from hf_dataprep.io.guard import check_file, check_folder, first_held, overlap, write_json
from hf_dataprep.io.location import Location
from hf_dataprep.io.source import Format, Source, shared_among
from hf_dataprep.io.writing import finished_file, remove_leftovers
from hf_dataprep.pipeline import checkpoints as work_folder
from hf_dataprep.pipeline.checkpoints import WorkFolder
from hf_dataprep.pipeline.jobs import Job
from hf_dataprep.pipeline.options import JobOptions, named_locations
from hf_dataprep.publish.push import License, Public

if TYPE_CHECKING:
    from hf_dataprep.pipeline.results import Result


# ---
# Messages name options as Python spells them, in backticks. On the command line those become flags.
#
# `text_columns`                  --text-column
# `on_error="skip"`               --on-error skip
# `overwrite=True`                --overwrite
# `Source(encoding="cp1252")`     --encoding cp1252
# `Source(delimiter=...)`         --delimiter


_PLAIN = re.compile(r"`(?P<name>\w+)(=(?P<value>[^`]+))?`")
_IN_A_CLASS = re.compile(r"`[A-Z]\w*\((?P<name>\w+)=(?P<value>[^`]+)\)`")


def as_flags(message: str, flags: Mapping[str, Declared]) -> str:
    """Whatever is no option of this command stays as it is."""

    def spelled(match: re.Match[str]) -> str:
        declared = flags.get(match["name"])
        return match[0] if declared is None else _as_flag(declared, match["value"])

    return _PLAIN.sub(spelled, _IN_A_CLASS.sub(spelled, message))


def _as_flag(declared: Declared, value: str | None) -> str:
    if declared.option.is_argument:
        return declared.name.upper()
    flag = declared.flags[0]
    if value in (None, "...", "True"):
        return flag
    if value == "False":
        return f"--no-{flag.removeprefix('--')}"
    word = str(value).strip("[]").strip("\"'")
    return f"{flag} {word}" if re.fullmatch(r"[\w.,:/=-]+", word) else f"{flag} '{word}'"


# ---
# A command takes its job's options plus the fields of its `Command`, on the command line and in recipes alike.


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


# ---
# The flags that say how to read files. In Python they are `Source`'s options.


Encoding = Annotated[
    str | None, Option("For text files that are not Unicode, such as cp1252.", metavar="NAME", topic=READING)
]


@dataclass(frozen=True, kw_only=True)
class ReadingFlags(Options):
    format: Annotated[Format | None, Option("Where a file's name does not tell it.", topic=READING)] = None
    encoding: Encoding = None
    delimiter: Annotated[
        str | None, Option("For tables, where the header does not show it.", metavar="CHAR", topic=READING)
    ] = None
    header_line: Annotated[int | None, Option("For tables, where the header is not found.", least=1, topic=READING)] = (
        None
    )

    def source(self, location: str | os.PathLike[str]) -> Source:
        delimiter = "\t" if self.delimiter == r"\t" else self.delimiter  # a tab is hard to type in a shell
        return Source(
            location,
            format=self.format,
            encoding=self.encoding,
            delimiter=delimiter,
            header_line=self.header_line,
        )

    def with_sources(self, given: Keywords, flags: Mapping[str, Declared]) -> Keywords:
        """`given`, with these flags attached to each file that it names."""
        roles = {name: flags[name].option.role for name in given if name in flags}
        lists = {
            name: cast(list[str], given[name])
            for name in roles
            if roles[name] == "data" and isinstance(given[name], list)
        }
        files = {name: str(given[name]) for name in roles if roles[name] == "file" and given[name] is not None}
        every_location = [*chain.from_iterable(lists.values()), *files.values()]

        keywords = dict(given)
        for name, locations in lists.items():
            keywords[name] = [shared_among(self.source(location), every_location) for location in locations] or None
        for name, location in files.items():
            keywords[name] = shared_among(self.source(location), every_location)
        return keywords


# ---
# Commands that run a job and save its result: check the outputs, lock, keep checkpoints, save, tidy up, push.


_KEPT_BYTES_WORTH_A_NOTE = 100_000_000
_FAILED_WRITES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)

Overwrite = Annotated[bool, Option("Replace existing output.", role="runtime", topic=WRITING)]


def _checked_options(job: Job, keywords: Keywords) -> Options:
    return cast(Callable[..., Options], job.load_options())(**keywords)


@dataclass(frozen=True, kw_only=True)
class SavingCommand(Command):
    """A subclass adds flags, and overrides `keywords` or `finish` to use them."""

    out: Annotated[str, Option("The folder to write, or its URL.", role="output folder", topic=WRITING)]
    overwrite: Overwrite = False
    push_to: Annotated[str | None, Option("Then push the folder to the Hub.", metavar="REPO_ID", topic=WRITING)] = None
    public: Public = False
    license: License = None
    full_report: Annotated[
        str | None,
        Option(
            "Also write the whole report, which names and quotes the inputs. Keep it private.",
            role="output file",
            metavar="FILE",
            topic=WRITING,
        ),
    ] = None

    def keywords(self, job: Job, given: Keywords) -> Keywords:
        """The arguments for the job's function."""
        return given

    def finish(self, job: Job, result: "Result") -> None:
        result.save(self.out, self.overwrite)
        say(job, f"{result}\nWrote {self.out}")

    def check(self, job: Job, given: Keywords) -> None:
        self._check_pushing()
        _checked_options(job, self.keywords(job, given))

    def run(self, job: Job, given: Keywords) -> OtherFiles:
        self._check_pushing()
        keywords = self.keywords(job, given)
        options = _checked_options(job, keywords)  # bad ones are refused before any work
        out = Location.parse(self.out)
        self._check_outputs([*self._inputs_of(options), *named_locations(self.inputs())])
        with exclusive(out):
            remove_leftovers(out)
            self._check_outputs([])  # a leftover may have been the old folder, now put back
            with self._running(out, options) as more_keywords:
                result = cast("Result", job.load_function()(**keywords | more_keywords))
                self.finish(job, result)
        if self.full_report:
            with finished_file(self.full_report, self.overwrite) as draft:
                write_json(draft, result.report)
        self._push()
        return result._other_files

    def _inputs_of(self, options: Options) -> list[Location]:
        return named_locations(options.inputs())

    @contextmanager
    def _running(self, out: Location, options: Options) -> Iterator[Keywords]:
        """It lasts until the result is saved, and may give the job more arguments."""
        yield {}

    def _check_outputs(self, inputs: Sequence[Location]) -> None:
        outputs = {}
        for name, declared in declarations(type(self)).items():
            if declared.is_output and getattr(self, name):
                outputs[name] = Location.parse(getattr(self, name))
                check = check_file if declared.option.role == "output file" else check_folder
                check(outputs[name], self.overwrite, inputs)
        for first, second in itertools.combinations(outputs, 2):
            if overlap(outputs[first], outputs[second]):
                raise DataprepError(f"`{first}` and `{second}` must be two places, neither inside the other.")

    def _check_pushing(self) -> None:
        if self.push_to is None:
            if self.public or self.license:
                raise DataprepError("`public` and `license` go with `push_to`.")
            return
        from hf_dataprep.publish.push import check_repo_id, checked_license

        check_repo_id(self.push_to)
        checked_license(self.license)
        if not Location.parse(self.out).is_local:
            raise DataprepError("`push_to` needs a local `out`.")

    def _push(self) -> None:
        if self.push_to is None:
            return
        from hf_dataprep.publish.push import push

        try:
            print(push(Location.parse(self.out).local_path, self.push_to, public=self.public, license=self.license))
        except DataprepError as error:
            raise DataprepError(f"{error} {self.out} is whole, and needs only `hf-dataprep push`.") from None


@dataclass(frozen=True, kw_only=True)
class FolderCommand(SavingCommand):
    """For a job that takes an engine, and so can resume."""

    ray_address: Annotated[
        str | None, Option("The Ray cluster to join.", role="runtime", metavar="HOST:PORT", topic=RUNNING)
    ] = None
    work_dir: Annotated[
        str | None,
        Option(
            f"For checkpoints. The default is {work_folder.DEFAULT_NAME} beside --out.",
            role="runtime",
            metavar="PATH",
            topic=RUNNING,
        ),
    ] = None

    def _inputs_of(self, options: Options) -> list[Location]:
        return cast(JobOptions, options).named_locations()

    @contextmanager
    def _running(self, out: Location, options: Options) -> Iterator[Keywords]:
        """Give the job an engine that keeps checkpoints. They stay if it fails, for the next run to go on from."""
        import xxhash

        work = WorkFolder(Location.parse(self.work_dir) if self.work_dir else out.parent / work_folder.DEFAULT_NAME)
        if first_held(out, [work.location]):
            raise DataprepError("`work_dir` cannot be inside `out`.")
        run_name = xxhash.xxh3_64_hexdigest(out.url.encode(errors="replace"))
        name = cast(EngineName, cast(JobOptions, options).engine)
        try:
            yield {"engine": Engine(name, address=self.ray_address, work_dir=work.location.url, run_name=run_name)}
            work.run(run_name).remove_folder()
        except OSError as error:
            if error.errno not in _FAILED_WRITES:
                raise
            raise DataprepError(
                f"{error.filename or work.location} was not written: {os.strerror(error.errno)}. Make room and run "
                "again, which goes on from the finished shards, or choose another `work_dir`."
            ) from None
        finally:
            work.remove_if_empty()
        kept_bytes = work.kept_bytes()
        if kept_bytes >= _KEPT_BYTES_WORTH_A_NOTE:
            print(f"{work.location} keeps {kept_bytes / 1e6:,.0f} MB of scores for later runs. It is safe to delete.")


@dataclass(frozen=True, kw_only=True)
class CorpusCommand(FolderCommand, ReadingFlags):
    """The usual command: it reads files, and writes a folder."""

    def keywords(self, job: Job, given: Keywords) -> Keywords:
        return self.with_sources(given, flags_of(job))
