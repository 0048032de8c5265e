"""`select` and `fit-dsir`."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, cast

from hf_dataprep.commands.base import Keywords, say
from hf_dataprep.commands.folder import CorpusCommand
from hf_dataprep.dsir.model.settings import PRESETS, Preset, Splitter
from hf_dataprep.dsir.options import WEIGHTS
from hf_dataprep.jobs.table import Job
from hf_dataprep.options import Option
from hf_dataprep.options.common import WRITING

if TYPE_CHECKING:
    from hf_dataprep.dsir.selection import Selection
    from hf_dataprep.jobs.results import Result


@dataclass(frozen=True, kw_only=True)
class FitCommand(CorpusCommand):
    """Its flags stand for Python's `config`: a preset, and changes to it. `Settings` checks their bounds."""

    preset: Annotated[Preset | None, Option("reference gives data-selection's weights.", topic=WEIGHTS)] = None
    splitter: Annotated[Splitter | None, Option("What a word is.", topic=WEIGHTS)] = None
    num_buckets: Annotated[int | None, Option("Hash buckets, in place of the preset's.", topic=WEIGHTS)] = None
    min_words: Annotated[int | None, Option("Shorter rows are never picked.", topic=WEIGHTS)] = None

    def keywords(self, job: Job, given: Keywords) -> Keywords:
        keywords = super().keywords(job, given)
        flags = {"splitter": self.splitter, "num_buckets": self.num_buckets, "min_words": self.min_words}
        changes = {name: value for name, value in flags.items() if value is not None}
        if self.preset or changes:
            keywords["config"] = replace(PRESETS[self.preset or "default"], **changes)  # type: ignore[arg-type]
        return keywords


@dataclass(frozen=True, kw_only=True)
class SelectCommand(FitCommand):
    one_of = (("count", "fraction", "max_words", "min_weight"),)

    save_model: Annotated[str | None, Option("Also write the model.", role="output folder", topic=WRITING)] = None
    show: Annotated[int, Option("Print N rows on each side of the cut-off.", role="runtime", least=0, most=10)] = 0

    def finish(self, job: Job, result: "Result") -> None:
        super().finish(job, result)
        if self.save_model:
            cast("Selection", result).save_model(self.save_model, self.overwrite)
            say(job, f"Wrote {self.save_model}")
        if self.show:
            # Not `say`, which would take a row's text for the names of options.
            print(cast("Selection", result).examples(self.show))
