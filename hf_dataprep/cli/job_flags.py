"""The flags that only one command has, and the three commands that save no result."""

import os
import sys
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

from hf_dataprep.cli.command import (
    Command,
    JobCommand,
    Keywords,
    OtherFiles,
    Overwrite,
    ReadingFlags,
    as_flags,
    checked_options,
    flags_of,
)
from hf_dataprep.core.options import WRITING, OnError, OnErrorChoice, Option
from hf_dataprep.errors import DataprepError, print_styled
from hf_dataprep.io.guard import check_file
from hf_dataprep.io.location import Location
from hf_dataprep.io.source import Source
from hf_dataprep.meaning.options import DrawOptions
from hf_dataprep.pipeline.jobs import Job
from hf_dataprep.pipeline.options import named_locations
from hf_dataprep.publish.options import check_repo_id
from hf_dataprep.remote.dsir_settings import PRESETS, Preset, Splitter
from hf_dataprep.selection.options import WEIGHTS
from hf_dataprep.tokenizer.options import MEASURING
from hf_dataprep.vocab.options import RANK_FILES, START_ID_HELP, WORDS_HELP, LeadingSpace, Pattern

if TYPE_CHECKING:
    from hf_dataprep.meaning.map import MeaningMap
    from hf_dataprep.tokenizer.tokenize import Tokenized

_MEGATRON_PREFIX = "megatron/tokens"
_IN_ASCII = str.maketrans("├└│─", "|`|-")


@dataclass(frozen=True, kw_only=True)
class InspectCommand(Command, ReadingFlags):
    html: Annotated[
        str | None,
        Option("Also write a page of plots and rows. Keep it private.", role="output file", topic=WRITING),
    ] = None
    overwrite: Overwrite = False

    def check(self, job: Job, given: Keywords) -> None:
        checked_options(job, self.with_sources(job, given))

    def run(self, job: Job, given: Keywords) -> None:
        from hf_dataprep.inspection.job import inspect
        from hf_dataprep.inspection.page import check_page

        keywords = self.with_sources(job, given)
        if self.html:
            check_page(self.html, self.overwrite, named_locations(checked_options(job, keywords).inputs()))
        inspection = inspect(**keywords)
        print(as_flags(inspection.figures(), flags_of(job)))
        if self.html:
            inspection.save_html(self.html, self.overwrite)
            print(f"Wrote {self.html}")
        print(f"Next: {inspection.report['next']}")


@dataclass(frozen=True, kw_only=True)
class CleanCommand(JobCommand):
    show: Annotated[
        int, Option("Print N examples of each reason, and of rows that only just passed.", role="runtime", least=0)
    ] = 0


@dataclass(frozen=True, kw_only=True)
class FitCommand(JobCommand):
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
    save_model: Annotated[str | None, Option("Also write the model.", role="output folder", topic=WRITING)] = None
    show: Annotated[int, Option("Print N rows on each side of the cut-off.", role="runtime", least=0, most=10)] = 0


@dataclass(frozen=True, kw_only=True)
class TrainTokenizerCommand(JobCommand):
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


@dataclass(frozen=True, kw_only=True)
class TokenizeCommand(JobCommand):
    megatron: Annotated[
        bool, Option(f"Also write {_MEGATRON_PREFIX}.bin and .idx in the folder, for Megatron.", topic=WRITING)
    ] = False

    def keywords(self, job: Job, given: Keywords) -> Keywords:
        """Megatron's documents must end, and the folder's two forms of the ids should agree."""
        keywords = super().keywords(job, given)
        return keywords | {"append_eos": True} if self.megatron else keywords

    def finish(self, job: Job, result: "Tokenized") -> None:
        if self.megatron:
            result._include_megatron(_MEGATRON_PREFIX)
        super().finish(job, result)
        if self.megatron:
            print(f"Megatron's data path is {Location.parse(str(self.out)) / _MEGATRON_PREFIX}")


@dataclass(frozen=True, kw_only=True)
class ExtendCommand(JobCommand):
    special_tokens: Annotated[
        list[str] | None,
        Option("A special token of a rank file.", flags=("--special-token",), metavar="TEXT=ID", topic=RANK_FILES),
    ] = None

    def keywords(self, job: Job, given: Keywords) -> Keywords:
        keywords = super().keywords(job, given)
        if self.special_tokens:
            keywords["special_tokens"] = dict(map(_parse_special_token, self.special_tokens))
        return keywords


def _parse_special_token(argument: str) -> tuple[str, int]:
    text, _, token_id = argument.rpartition("=")
    if not text or not token_id.isdecimal():
        raise DataprepError(f"`special_tokens` takes TEXT=ID, as in '<|endoftext|>=50256'; got {argument!r}.")
    return text, int(token_id)


@dataclass(frozen=True, kw_only=True)
class PackCommand(JobCommand):
    data: Annotated[
        list[str] | None,
        Option("Files, globs, folders, URLs or Hub datasets. --mix needs none.", role="data", is_argument=True),
    ] = None
    out: Annotated[
        str | None, Option("The folder to write, or its URL. --show needs none.", role="output folder", topic=WRITING)
    ] = None
    show: Annotated[int, Option("Print N rows, with the learned tokens highlighted.", role="runtime", least=0)] = 0

    def keywords(self, job: Job, given: Keywords) -> Keywords:
        """The reading flags hold for the named files, for the mix file, and for the files that it lists."""
        mix = given.get("mix")
        listed = self.listed_inputs({"mix": mix, "encoding": self.encoding})
        keywords = self.with_sources(job, given | {"chats": self.data, "mix": None}, listed)
        return keywords if mix is None else keywords | {"mix": self.source(mix)}

    @classmethod
    def listed_inputs(cls, values: Keywords) -> list[str]:
        if values.get("mix") is None:
            return []
        from hf_dataprep.packing.mix import read_mix

        mix = Source(values["mix"], encoding=values.get("encoding"))
        return [os.fsdecode(source.location) for source in read_mix(mix).sources]

    def run(self, job: Job, given: Keywords) -> OtherFiles:
        """A preview reads only the rows that it shows, so it comes before the job and needs no result."""
        if not self.out and not self.show:
            raise DataprepError("Give `out`, or `show=N` for a preview.")
        if self.show:
            from hf_dataprep.packing.job import show_chats

            options = checked_options(job, self.keywords(job, given))
            for chat in show_chats(options, self.show, in_colour=sys.stdout.isatty()):
                print_styled(chat)
        return super().run(job, given) if self.out else ()


@dataclass(frozen=True, kw_only=True)
class MeaningCommand(JobCommand):
    on_error: Annotated[
        OnErrorChoice, Option("Every command that writes rows takes it, but none here can be bad.", is_hidden=True)
    ] = "raise"


@dataclass(frozen=True, kw_only=True)
class AddMergesCommand(Command, ReadingFlags):
    """Use it in place of Qwen's `python add_merges.py`: it takes the same arguments, and writes the same file.

    Unlike that script, it replaces a file only with `--overwrite`. New ids start at 151851 for Qwen's ranks, and above
    their publisher's special tokens for other well-known ranks. Any others need `--pattern` and `--start_id`.
    """

    ranks: Annotated[str, Option("The base's rank file.", role="artifact", is_argument=True, metavar="INPUT")]
    output: Annotated[str, Option("The file of new ranks to write.", role="output file", is_argument=True)]
    words: Annotated[str, Option(WORDS_HELP, role="file", is_argument=True, metavar="VOCAB")]
    start_id: Annotated[int | None, Option(START_ID_HELP, least=0, flags=("--start_id", "--start-id"))] = None
    leading_space: LeadingSpace = False
    pattern: Pattern = None
    on_error: OnError = "raise"
    overwrite: Overwrite = False

    def run(self, job: Job, given: Keywords) -> None:
        from hf_dataprep.tokenizer.formats import sniff
        from hf_dataprep.vocab.extend import extend_vocab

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
        print(f"{as_flags(str(result), flags_of(job))}\nWrote {output}")


@dataclass(frozen=True, kw_only=True)
class MeaningTreeCommand(Command):
    meaning: Annotated[int, Option("The root of the tree.", is_argument=True)]
    location: Annotated[
        str | None, Option("Use the map of this output folder or Hub dataset.", role="artifact", flags=("--map",))
    ] = None
    end: Annotated[int | None, Option(f"Or make a map of N meanings ({DrawOptions.end}).")] = None
    vocab_size: Annotated[int | None, Option(f"Its tokens ({DrawOptions.vocab_size}).")] = None
    max_subitem: Annotated[int | None, Option(f"Its most children ({DrawOptions.max_subitem}).")] = None
    seed: Annotated[int | None, Option(f"Its seed ({DrawOptions.seed}).")] = None
    max_depth: Annotated[int | None, Option("Open only this many levels.", least=0)] = None

    def run(self, job: Job, given: Keywords) -> None:
        drawing = self._map().draw(self.meaning, max_depth=self.max_depth)
        try:
            drawing.encode(sys.stdout.encoding or "utf-8")
        except UnicodeEncodeError:
            drawing = drawing.translate(_IN_ASCII)
        print(drawing)

    def _map(self) -> "MeaningMap":
        from hf_dataprep.meaning.map import MeaningMap

        flags = {"end": self.end, "vocab_size": self.vocab_size, "max_subitem": self.max_subitem, "seed": self.seed}
        given = {name: value for name, value in flags.items() if value is not None}
        if self.location is not None:
            if given:
                raise DataprepError(
                    "`location` brings its own `end`, `vocab_size`, `max_subitem` and `seed`. Leave those out."
                )
            return MeaningMap.from_pretrained(self.location)

        # These flags are a dataset's options, so they get that dataset's map, and its messages.
        options = DrawOptions(start=0, **given)  # type: ignore[arg-type]
        return MeaningMap(options.end, options.vocab_size, options.max_subitem, options.seed)


@dataclass(frozen=True, kw_only=True)
class PushCommand(Command):
    folder: Annotated[str, Option("A finished output folder.", role="artifact", is_argument=True, metavar="DIR")]
    repo_id: Annotated[str, Option("OWNER/NAME.", is_argument=True)]

    def check(self, job: Job, given: Keywords) -> None:
        check_repo_id(self.repo_id)

    def run(self, job: Job, given: Keywords) -> None:
        push = job.load_function()
        print(push(self.folder, self.repo_id, **given))
