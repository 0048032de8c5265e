"""What the commands `train` and `evaluate` do beyond the generic one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from hf_dataprep.cli.command import JobCommand, Keywords, OtherFiles
from hf_dataprep.core.options import WRITING, Option, Options
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.guard import first_held
from hf_dataprep.io.location import Location
from hf_dataprep.model.options import WORK_FOLDER, is_main_process
from hf_dataprep.pipeline.jobs import Job

if TYPE_CHECKING:
    from hf_dataprep.model.evaluation import Evaluation
    from hf_dataprep.pipeline.checkpoints import WorkFolder


@dataclass(frozen=True, kw_only=True)
class TrainCommand(JobCommand):
    def run(self, job: Job, given: Keywords) -> OtherFiles:
        """Under `accelerate launch` every process trains, and the first one does the rest."""
        if is_main_process():
            return super().run(job, given)
        _, own_folder = self._work_folders(Location.parse(str(self.out)))
        job.load_function()(**self.keywords(job, given), work_dir=own_folder.url)
        return ()

    @contextmanager
    def _checkpoints(self, out: Location, options: Options) -> Iterator[Keywords]:
        """They stay until the model is saved. Then those of earlier tries at this output go too."""
        work, own_folder = self._work_folders(out)
        try:
            yield {"work_dir": own_folder.url}
            own_folder.remove_folder()
        finally:
            work.remove_if_empty()

    def _work_folders(self, out: Location) -> tuple["WorkFolder", Location]:
        """The one that commands share, and this run's part of it."""
        from hf_dataprep.core.cache import fingerprint
        from hf_dataprep.pipeline.checkpoints import WorkFolder

        usual = out.parent / WORK_FOLDER if out.is_local else Location.parse(WORK_FOLDER)
        work = WorkFolder(Location.parse(self.work_dir) if self.work_dir else usual)
        if first_held(out, [work.location]):
            raise DataprepError("`work_dir` cannot be inside `out`.")
        return work, work.run(fingerprint(out.url))


@dataclass(frozen=True, kw_only=True)
class EvaluateCommand(JobCommand):
    out: Annotated[
        str | None, Option("Also write the report and a card to this folder.", role="output folder", topic=WRITING)
    ] = None
    show: Annotated[int, Option("Print N of the generated answers side by side.", role="runtime", least=0)] = 3

    def finish(self, job: Job, result: "Evaluation") -> None:
        """The summary is printed as it is, since a name in a table could be taken for an option."""
        if self.out:
            result.save(self.out, self.overwrite)
        print(result)
        if self.show and result.answers:
            print(f"\n{result.examples(self.show)}")
        if self.out:
            print(f"Wrote {self.out}")
