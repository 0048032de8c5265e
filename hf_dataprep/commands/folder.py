"""Commands that run a job and save its result: check the outputs, lock, keep checkpoints, save, tidy up, push."""

import errno
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, cast

from hf_dataprep.commands.base import Command, Keywords, OtherFiles, flags_of, say
from hf_dataprep.commands.reading import ReadingFlags
from hf_dataprep.engine.choice import Engine, EngineName
from hf_dataprep.errors import DataprepError
from hf_dataprep.hub.options import License, Public
from hf_dataprep.io.storage import work_folder
from hf_dataprep.io.storage.guard import check_file, check_folder, first_held, overlap
from hf_dataprep.io.storage.json_files import write_json
from hf_dataprep.io.storage.location import Location
from hf_dataprep.io.storage.locks import exclusive
from hf_dataprep.io.storage.work_folder import WorkFolder
from hf_dataprep.io.storage.writing import finished_file, remove_leftovers
from hf_dataprep.jobs.options import JobOptions, named_locations
from hf_dataprep.jobs.table import Job
from hf_dataprep.options import Option, Options
from hf_dataprep.options.common import RUNNING, WRITING
from hf_dataprep.options.declaration import declarations

if TYPE_CHECKING:
    from hf_dataprep.jobs.results import Result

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
        from hf_dataprep.hub import check_repo_id, checked_license

        check_repo_id(self.push_to)
        checked_license(self.license)
        if not Location.parse(self.out).is_local:
            raise DataprepError("`push_to` needs a local `out`.")

    def _push(self) -> None:
        if self.push_to is None:
            return
        from hf_dataprep.hub import push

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
