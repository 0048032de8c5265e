"""What `inspect` was given: rows, a job's result, or a job's folder."""

import os
from dataclasses import dataclass

from hf_dataprep.io.guard import check_report, own_report
from hf_dataprep.io.inputs import HasRows
from hf_dataprep.io.location import Location, public_name
from hf_dataprep.io.resolve import list_sources
from hf_dataprep.io.source import Data, Source, as_source
from hf_dataprep.pipeline.results import Result
from hf_dataprep.publish.reports import Report

_MOST_NAMES = 3


@dataclass(frozen=True)
class Subject:
    name: str
    rows: Data | None  # a model or a tokenizer has none
    sources: list[Source]  # as the user named them; none for what is in memory
    job: Report | None = None  # the report of the job that made it
    result: Result | None = None
    folder: Location | None = None

    @classmethod
    def of(cls, given: Data | Result) -> "Subject":
        if isinstance(given, Result):
            rows = given if isinstance(given, HasRows) else None
            return cls(f"the result of {given.report['command']}", rows, [], given.report, result=given)

        listed = list_sources(given)
        if not listed or not all(isinstance(one, str | os.PathLike | Source) for one in listed):
            return cls("rows in memory", given, [])
        sources = [as_source(one) for one in listed]  # type: ignore[arg-type]
        names = [public_name(source.location) + (f":{source.split}" if source.split else "") for source in sources]
        name = ", ".join(names[:_MOST_NAMES]) + (", …" if len(names) > _MOST_NAMES else "")

        folder = Location.parse(sources[0].location)
        may_be_ours = len(sources) == 1 and not folder.url.startswith(("http://", "https://"))
        if not may_be_ours or not (job := own_report(folder)):
            return cls(name, sources, sources)
        check_report(job, str(folder))
        has_rows = any(str(file).startswith("data/") for file in Report(job)["files"])
        own_rows = Source(sources[0].location, split=sources[0].split)
        return cls(name, own_rows if has_rows else None, [own_rows], job, folder=folder)

    @property
    def command(self) -> str | None:
        return self.job["command"] if self.job else None
