"""What `train-tokenizer` and `tokenize` have beyond their functions' options."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, cast

from hf_dataprep.bpe.training.options import MEASURING
from hf_dataprep.commands.base import Keywords, say
from hf_dataprep.commands.folder import CorpusCommand
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.storage.location import Location
from hf_dataprep.jobs.table import Job
from hf_dataprep.options import Option
from hf_dataprep.options.common import WRITING

if TYPE_CHECKING:
    from hf_dataprep.bpe.encoding.job import Tokenized
    from hf_dataprep.bpe.training.result import TrainedTokenizer
    from hf_dataprep.jobs.results import Result

_MEGATRON_PREFIX = "megatron/tokens"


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


@dataclass(frozen=True, kw_only=True)
class TokenizeCommand(CorpusCommand):
    megatron: Annotated[
        bool, Option(f"Also write {_MEGATRON_PREFIX}.bin and .idx in the folder, for Megatron.", topic=WRITING)
    ] = False

    def keywords(self, job: Job, given: Keywords) -> Keywords:
        """Megatron's documents must end, and the folder's two forms of the ids should agree."""
        keywords = super().keywords(job, given)
        return keywords | {"append_eos": True} if self.megatron else keywords

    def finish(self, job: Job, result: "Result") -> None:
        if self.megatron:
            cast("Tokenized", result)._include_megatron(_MEGATRON_PREFIX)
        super().finish(job, result)
        if self.megatron:
            print(f"Megatron's data path is {Location.parse(self.out) / _MEGATRON_PREFIX}")
