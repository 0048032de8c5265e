"""`clean` and `dedup`, which can also print examples."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, cast

from hf_dataprep.commands.folder import CorpusCommand
from hf_dataprep.jobs.table import Job
from hf_dataprep.options import Option

if TYPE_CHECKING:
    from hf_dataprep.cleaning.duplicates.job import Deduplicated
    from hf_dataprep.cleaning.result import Cleaned
    from hf_dataprep.jobs.results import Result


@dataclass(frozen=True, kw_only=True)
class CleaningCommand(CorpusCommand):
    show: Annotated[
        int, Option("Print N examples of each reason, and of rows that only just passed.", role="runtime", least=0)
    ] = 0

    def finish(self, job: Job, result: "Result") -> None:
        super().finish(job, result)
        if self.show:
            # Not `say`, which would take a row's text for the names of options.
            print(cast("Cleaned | Deduplicated", result).examples(self.show))
