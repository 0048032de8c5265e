"""The one command that runs every job, on the command line and in recipes alike.

It takes the job's options, and adds flags for reading, saving and resuming. It checks the outputs, takes a lock, runs
the job with checkpoints, saves the result and pushes it.
"""

import errno
import logging
import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, cast

from hf_dataprep.core.options import READING, RUNNING, WRITING, Declared, Option, Options, declarations
from hf_dataprep.core.workers import Engine
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.atomic import exclusive
from hf_dataprep.io.guard import check_file, check_folder, first_held, overlap, write_json
from hf_dataprep.io.location import Location
from hf_dataprep.io.source import Format, Source, shared_among
from hf_dataprep.io.writing import finished_file, remove_leftovers
from hf_dataprep.pipeline.jobs import JOBS, Job
from hf_dataprep.pipeline.options import named_locations
from hf_dataprep.publish.options import AllowSecrets, License, Public, check_repo_id, checked_license

if TYPE_CHECKING:
    from hf_dataprep.pipeline.results import Result

Keywords: TypeAlias = dict[str, Any]  # values by their options' names in Python. Each is checked by its declaration
OtherFiles: TypeAlias = Collection[str]  # that a job read because its rows named them, such as pictures
Overwrite = Annotated[bool, Option("Replace existing output.", role="runtime", topic=WRITING)]

_WORK_FOLDER = ".hf-dataprep-work"
_KEPT_BYTES_WORTH_A_NOTE = 100_000_000
_FAILED_WRITES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
_PLAIN = re.compile(r"`(?P<name>\w+)(=(?P<value>[^`]+))?`")
_IN_A_CLASS = re.compile(r"`[A-Z]\w*\((?P<name>\w+)=(?P<value>[^`]+)\)`")
_CALL_OF_A_JOB = re.compile(r"`hd\.(?P<job>\w+)\((?P<options>(\w+=\.\.\.(, )?)+)\)`")


@dataclass(frozen=True, kw_only=True)
class Command(Options, ABC):
    """Its fields are flags. One with the name of an option of the job takes that option's place."""

    @classmethod
    def listed_inputs(cls, values: Keywords) -> list[str]:
        """The sources that an input file lists, as a mix does."""
        return []

    def check(self, job: Job, given: Keywords) -> None:
        """Refuse options that do not go together. It does no work, and the inputs need not exist yet."""

    @abstractmethod
    def run(self, job: Job, given: Keywords) -> OtherFiles | None:
        """`given` has those of the job's own options that the user gave."""


@dataclass(frozen=True, kw_only=True)
class ReadingFlags(Options):
    """For a job that reads rows. In Python they are `Source`'s options."""

    format: Annotated[
        Format | None, Option("For the files whose names do not tell it, or else for all of them.", topic=READING)
    ] = None
    encoding: Annotated[
        str | None, Option("For text files that are not Unicode, such as cp1252.", metavar="NAME", topic=READING)
    ] = None
    delimiter: Annotated[
        str | None, Option("For tables, where the header does not show it.", metavar="CHAR", topic=READING)
    ] = None
    header_line: Annotated[int | None, Option("For tables, where the header is not found.", least=1, topic=READING)] = (
        None
    )
    html_column: Annotated[
        str | None,
        Option("A table's column of HTML, whose main text is the row's text.", metavar="NAME", topic=READING),
    ] = None
    include: Annotated[
        list[str] | None,
        Option("In a folder or an archive of the main data, read only these paths.", metavar="GLOB", topic=READING),
    ] = None
    skip: Annotated[
        list[str] | None,
        Option("In a folder or an archive of the main data, pass over these paths.", metavar="GLOB", topic=READING),
    ] = None

    def source(self, location: str) -> Source:
        delimiter = "\t" if self.delimiter == r"\t" else self.delimiter  # a tab is hard to type in a shell
        return Source(
            location,
            format=self.format,
            encoding=self.encoding,
            delimiter=delimiter,
            header_line=self.header_line,
            html_column=self.html_column,
            include=self.include or (),
            skip=self.skip or (),
        )

    def with_sources(self, job: Job, given: Keywords, others: Sequence[str] = ()) -> Keywords:
        """`given`, with these flags attached to each file that it names. They are also meant for the `others`."""
        roles = {name: declared.option.role for name, declared in _options_of(job).items()}
        lists = {name: value for name, value in given.items() if roles[name] == "data" and isinstance(value, list)}
        files = {name: str(value) for name, value in given.items() if roles[name] == "file" and value is not None}
        every_location = [*(one for listed in lists.values() for one in listed), *files.values(), *others]

        # Globs are for the job's main data. One that thinned a benchmark too would let its rows into training.
        main = [name for name in lists if _options_of(job)[name].option.is_argument] or list(lists)

        keywords = dict(given)
        for name, locations in lists.items():
            sources = [shared_among(self.source(location), every_location) for location in locations]
            keywords[name] = [one if name in main else replace(one, include=(), skip=()) for one in sources] or None
        for name, location in files.items():
            keywords[name] = shared_among(self.source(location), every_location)
        return keywords


@dataclass(frozen=True, kw_only=True)
class JobCommand(Command, ReadingFlags):
    """Runs a job that returns a `Result`. A subclass declares more flags, most of which need no code:

    - `show` prints the result's `examples`.
    - An output named `save_...` calls the result's method of that name.
    - An `out` with a default lets the job run without saving.

    Any other flag is turned into the job's options by `keywords`.
    """

    out: Annotated[str | None, Option("The folder to write, or its URL.", role="output folder", topic=WRITING)]
    overwrite: Overwrite = False
    push_to: Annotated[str | None, Option("Then push the folder to the Hub.", metavar="REPO_ID", topic=WRITING)] = None
    public: Public = False
    allow_secrets: AllowSecrets = False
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
    ray_address: Annotated[
        str | None, Option("The Ray cluster to join.", role="runtime", metavar="HOST:PORT", topic=RUNNING)
    ] = None
    work_dir: Annotated[
        str | None,
        Option(
            f"For checkpoints. The default is {_WORK_FOLDER} beside --out.",
            role="runtime",
            metavar="PATH",
            topic=RUNNING,
        ),
    ] = None

    def keywords(self, job: Job, given: Keywords) -> Keywords:
        """The arguments for the job's function."""
        return self.with_sources(job, given)

    def check(self, job: Job, given: Keywords) -> None:
        self._check_pushing()
        checked_options(job, self.keywords(job, given))

    def run(self, job: Job, given: Keywords) -> OtherFiles:
        self._check_pushing()
        keywords = self.keywords(job, given)
        options = checked_options(job, keywords)  # bad ones are refused before any work
        self._check_outputs(named_locations([*options.inputs(), *self.inputs()]))
        function = cast(Callable[..., "Result"], job.load_function())
        if self.out:
            out = Location.parse(self.out)
            with exclusive(out):
                remove_leftovers(out)
                self._check_outputs([])  # a leftover may have been the old folder, now put back
                with self._checkpoints(out, options) as engine:
                    result = function(**keywords | engine)
                    self.finish(job, result)
        else:
            result = function(**keywords | self._engine(options))
            self.finish(job, result)
        if self.full_report:
            with finished_file(self.full_report, self.overwrite) as draft:
                write_json(draft, result.report)
        self._push()
        return result._other_files

    def finish(self, job: Job, result: Any) -> None:
        """Save the result, and print what was asked for."""
        if self.out:
            result.save(self.out, self.overwrite)
        print(self.summary(job, result))
        if self.out:
            print(f"Wrote {self.out}")
        for name, location in self._outputs().items():
            if name.startswith("save_"):
                getattr(result, name)(location, self.overwrite)
                print(f"Wrote {location}")
        if (count := getattr(self, "show", 0)) and hasattr(result, "examples"):
            print(result.examples(count))

    def summary(self, job: Job, result: "Result") -> str:
        return as_flags(str(result), flags_of(job))

    def _engine(self, options: Options, **checkpoints: str) -> Keywords:
        """The job's `engine` argument, if it takes one."""
        if not hasattr(options, "engine"):
            return {}
        return {"engine": Engine(options.engine, address=self.ray_address, **checkpoints)}

    @contextmanager
    def _checkpoints(self, out: Location, options: Options) -> Iterator[Keywords]:
        """Give the job an engine that keeps checkpoints. They stay if it fails, for the next run to go on from."""
        if not hasattr(options, "engine"):
            yield {}
            return
        import xxhash

        from hf_dataprep.pipeline.checkpoints import WorkFolder

        work = WorkFolder(Location.parse(self.work_dir) if self.work_dir else out.parent / _WORK_FOLDER)
        if first_held(out, [work.location]):
            raise DataprepError("`work_dir` cannot be inside `out`.")
        run_name = xxhash.xxh3_64_hexdigest(out.url.encode(errors="replace"))
        try:
            yield self._engine(options, work_dir=work.location.url, run_name=run_name)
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

    def _outputs(self) -> dict[str, str]:
        names = [name for name, declared in declarations(type(self)).items() if declared.is_output]
        return {name: getattr(self, name) for name in names if getattr(self, name)}

    def _check_outputs(self, inputs: Sequence[Location]) -> None:
        declared = declarations(type(self))
        outputs = {name: Location.parse(location) for name, location in self._outputs().items()}
        for name, output in outputs.items():
            check = check_file if declared[name].option.role == "output file" else check_folder
            check(output, self.overwrite, inputs)
        for first, second in combinations(outputs, 2):
            if overlap(outputs[first], outputs[second]):
                raise DataprepError(f"`{first}` and `{second}` must be two places, neither inside the other.")

    def _check_pushing(self) -> None:
        if not self.out and (self.push_to or self.work_dir):
            raise DataprepError("`push_to` and `work_dir` go with `out`.")
        if self.push_to is None:
            if self.public or self.license or self.allow_secrets:
                raise DataprepError("`allow_secrets`, `public` and `license` go with `push_to`.")
            return
        check_repo_id(self.push_to)
        checked_license(self.license)
        if self.out and not Location.parse(self.out).is_local:
            raise DataprepError("`push_to` needs a local `out`.")

    def _push(self) -> None:
        if self.push_to is None or self.out is None:
            return
        from hf_dataprep.publish.push import push

        folder = Location.parse(self.out).local_path
        try:
            print(
                push(folder, self.push_to, public=self.public, license=self.license, allow_secrets=self.allow_secrets)
            )
        except DataprepError as error:
            raise DataprepError(f"{error} {self.out} is whole, and needs only `hf-dataprep push`.") from None


def flags_of(job: Job) -> dict[str, Declared]:
    """All that the command takes, by its name in Python."""
    options = _options_of(job)
    flags = {name: declared for name, declared in options.items() if not declared.option.is_python_only}
    flags |= declarations(job.load_command())
    unused: list[str] = []
    if options and "on_error" not in options:  # it reads no rows
        unused += declarations(ReadingFlags)
    if "engine" not in options:
        unused += ["ray_address"] if "work_dir" in options else ["ray_address", "work_dir"]
    return {name: declared for name, declared in flags.items() if name not in unused}


def checked_options(job: Job, keywords: Keywords) -> Any:
    return cast(Callable[..., Options], job.load_options())(**keywords)


def check_required(job: Job, values: Keywords) -> None:
    for name, declared in flags_of(job).items():
        if declared.is_required and values.get(name) in (None, ""):
            raise DataprepError(f"{job.name} needs `{name}`.")


def run_command(job: Job, values: Keywords) -> OtherFiles:
    """Its messages name its flags."""
    with _as_command(job, values) as (command, given), _warnings_naming_flags(flags_of(job)):
        return command.run(job, given) or ()


def check_command(job: Job, values: Keywords) -> None:
    """Refuse now what `run_command` would refuse before it reads any data."""
    with _as_command(job, values) as (command, given):
        command.check(job, given)


def as_flags(message: str, flags: Mapping[str, Declared]) -> str:
    """Messages name options as Python spells them, in backticks. Those of this command become flags.

    `text_columns`                  --text-column
    `on_error="skip"`               --on-error skip
    `overwrite=True`                --overwrite
    `Source(encoding="cp1252")`     --encoding cp1252
    `Source(delimiter=...)`         --delimiter
    `hd.convert(answer_column=...)` `hf-dataprep convert --answer-column NAME`, in any command
    """

    def spelled(match: re.Match[str]) -> str:
        declared = flags.get(match["name"])
        return match[0] if declared is None else _as_flag(declared, match["value"])

    return _CALL_OF_A_JOB.sub(_as_command_line, _PLAIN.sub(spelled, _IN_A_CLASS.sub(spelled, message)))


def _as_command_line(call: re.Match[str]) -> str:
    """A message may quote a user's text, so what only looks like a job's call stays as it is."""
    flags = flags_of(JOBS[call["job"]]) if call["job"] in JOBS else {}
    names = re.findall(r"\w+", call["options"])
    if not flags.keys() >= set(names):
        return call[0]
    words = " ".join(f"{flags[name].flags[0]} {flags[name].option.metavar}" for name in names)
    return f"`hf-dataprep {call['job']} {words}`"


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


def _options_of(job: Job) -> dict[str, Declared]:
    options_class = job.load_options()
    return declarations(options_class) if options_class else {}


@contextmanager
def _as_command(job: Job, values: Keywords) -> Iterator[tuple[Command, Keywords]]:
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
