"""`evaluate`, which prints its table and needs no output folder."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, cast

from hf_dataprep.commands.base import Keywords, OtherFiles
from hf_dataprep.commands.folder import CorpusCommand
from hf_dataprep.engine.choice import Engine, EngineName
from hf_dataprep.errors import DataprepError
from hf_dataprep.jobs.table import Job
from hf_dataprep.options import Option
from hf_dataprep.options.common import WRITING

if TYPE_CHECKING:
    from hf_dataprep.jobs.results import Result


@dataclass(frozen=True, kw_only=True)
class EvaluateCommand(CorpusCommand):
    out: Annotated[
        str, Option("Also write the report and a card to this folder.", role="output folder", topic=WRITING)
    ] = ""

    def run(self, job: Job, given: Keywords) -> OtherFiles:
        if self.out:
            return super().run(job, given)
        if self.push_to or self.work_dir:
            raise DataprepError("`push_to` and `work_dir` go with `out`.")
        self._check_pushing()
        engine = Engine(cast(EngineName, given.get("engine", "local")), address=self.ray_address)
        print(job.load_function()(**self.keywords(job, given) | {"engine": engine}))
        return None

    def finish(self, job: Job, result: "Result") -> None:
        result.save(self.out, self.overwrite)
        print(f"{result}\nWrote {self.out}")  # not `say`, which could take a name in the table for an option
