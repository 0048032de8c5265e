"""What `train-tokenizer` has beyond `train_tokenizer`'s options."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, cast

from hf_dataprep.bpe.training.options import MEASURING
from hf_dataprep.commands.base import Keywords, say
from hf_dataprep.commands.folder import CorpusCommand
from hf_dataprep.errors import DataprepError
from hf_dataprep.jobs.table import Job
from hf_dataprep.options import Option
from hf_dataprep.options.common import WRITING

if TYPE_CHECKING:
    from hf_dataprep.bpe.training.result import TrainedTokenizer
    from hf_dataprep.jobs.results import Result


@dataclass(frozen=True, kw_only=True)
class TrainCommand(CorpusCommand):
    held_out_share: Annotated[
        float | None,
        Option("Keep this share of DATA out of training, and measure on that.", above=0, below=1, topic=MEASURING),
    ] = None
    save_counts: Annotated[
        str | None, Option("Write the chunk counts, to train on again.", role="output file", topic=WRITING)
    ] = None

    def keywords(self, job: Job, given: Keywords) -> Keywords:
        keywords = super().keywords(job, given)
        if self.held_out_share is None:
            return keywords
        if keywords.get("held_out"):
            raise DataprepError("Give only one of `held_out` and `held_out_share`.")
        return keywords | {"held_out": self.held_out_share}

    def finish(self, job: Job, result: "Result") -> None:
        super().finish(job, result)
        if self.save_counts:
            written = cast("TrainedTokenizer", result).save_counts(self.save_counts, self.overwrite)
            say(job, f"Wrote {written}")
