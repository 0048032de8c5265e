"""`push`."""

from dataclasses import dataclass
from typing import Annotated

from hf_dataprep.commands.base import Command, Keywords
from hf_dataprep.hub.options import check_repo_id
from hf_dataprep.jobs.table import Job
from hf_dataprep.options import Option


@dataclass(frozen=True, kw_only=True)
class PushCommand(Command):
    folder: Annotated[str, Option("A finished output folder.", role="artifact", is_argument=True, metavar="DIR")]
    repo_id: Annotated[str, Option("OWNER/NAME.", is_argument=True)]

    def check(self, job: Job, given: Keywords) -> None:
        check_repo_id(self.repo_id)

    def run(self, job: Job, given: Keywords) -> None:
        push = job.load_function()
        print(push(self.folder, self.repo_id, **given))
