"""`extend-vocab` and `add-merges`."""

from dataclasses import dataclass
from typing import Annotated

from hf_dataprep.bpe.extend.options import RANK_FILES, START_ID_HELP, WORDS_HELP, LeadingSpace, Pattern
from hf_dataprep.commands.base import Command, Keywords, OtherFiles, say
from hf_dataprep.commands.folder import CorpusCommand, Overwrite
from hf_dataprep.commands.reading import ReadingFlags
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.storage.guard import check_file
from hf_dataprep.io.storage.location import Location
from hf_dataprep.jobs.options import named_locations
from hf_dataprep.jobs.table import Job
from hf_dataprep.options import Option
from hf_dataprep.options.common import OnError
from hf_dataprep.scoring.quiet import quiet_transformers


@dataclass(frozen=True, kw_only=True)
class ExtendCommand(CorpusCommand):
    special_tokens: Annotated[
        list[str] | None,
        Option("A special token of a rank file.", flags=("--special-token",), metavar="TEXT=ID", topic=RANK_FILES),
    ] = None

    def keywords(self, job: Job, given: Keywords) -> Keywords:
        keywords = super().keywords(job, given)
        if self.special_tokens:
            keywords["special_tokens"] = dict(map(_parse_special_token, self.special_tokens))
        return keywords

    def run(self, job: Job, given: Keywords) -> OtherFiles:
        if not given.get("resize_model"):
            return super().run(job, given)
        with quiet_transformers():
            return super().run(job, given)


def _parse_special_token(argument: str) -> tuple[str, int]:
    text, _, token_id = argument.rpartition("=")
    if not text or not token_id.isdecimal():
        raise DataprepError(f"`special_tokens` takes TEXT=ID, as in '<|endoftext|>=50256'; got {argument!r}.")
    return text, int(token_id)


@dataclass(frozen=True, kw_only=True)
class AddMergesCommand(Command, ReadingFlags):
    """It takes the arguments of Qwen's `add_merges.py`, `--start_id` included."""

    ranks: Annotated[str, Option("The base's rank file.", role="artifact", is_argument=True, metavar="INPUT")]
    output: Annotated[str, Option("The file of new ranks to write.", role="output file", is_argument=True)]
    words: Annotated[str, Option(WORDS_HELP, role="file", is_argument=True, metavar="VOCAB")]
    start_id: Annotated[int | None, Option(START_ID_HELP, least=0, flags=("--start_id", "--start-id"))] = None
    leading_space: LeadingSpace = False
    pattern: Pattern = None
    on_error: OnError = "raise"
    overwrite: Overwrite = False

    def run(self, job: Job, given: Keywords) -> None:
        from hf_dataprep.bpe.extend.job import extend_vocab
        from hf_dataprep.bpe.formats.files import sniff

        output = Location.parse(self.output)
        check_file(output, self.overwrite, named_locations(self.inputs()))
        ranks = Location.parse(self.ranks)
        if not ranks.is_local or not ranks.is_file():
            raise DataprepError(f"{ranks} is not a file on this machine. Check the path.")
        if sniff(ranks.local_path) != "tiktoken":
            raise DataprepError(
                f"{ranks} is not a rank file (`base64 rank` on each line). Use extend-vocab for others."
            )

        result = extend_vocab(
            self.ranks,
            self.source(self.words),
            start_id=self.start_id,
            leading_space=self.leading_space,
            pattern=self.pattern,
            on_error=self.on_error,
        )
        result.save_ranks(self.output, self.overwrite)
        for row in result.report["skipped_rows"]:  # Qwen's script lists them all
            print(f"{row['place']}: left out {row['word']!r}: {row['reason']}")
        say(job, f"{result}\nWrote {output}")
