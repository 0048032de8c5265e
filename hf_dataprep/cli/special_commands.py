"""The flags that only one command has."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, cast

from hf_dataprep.cli.command import (
    Command,
    CorpusCommand,
    FolderCommand,
    Keywords,
    OtherFiles,
    Overwrite,
    ReadingFlags,
    say,
)
from hf_dataprep.core.options import WRITING, OnError, OnErrorChoice, Option
from hf_dataprep.core.workers import Engine, EngineName
from hf_dataprep.errors import DataprepError, print_styled
from hf_dataprep.io.guard import check_file
from hf_dataprep.io.location import Location
from hf_dataprep.io.source import Source, shared_among
from hf_dataprep.meaning.options import DrawOptions
from hf_dataprep.model.arguments import quiet_transformers
from hf_dataprep.packing.options import PackOptions
from hf_dataprep.pipeline.jobs import Job
from hf_dataprep.pipeline.options import named_locations
from hf_dataprep.publish.push import check_repo_id
from hf_dataprep.remote.dsir import PRESETS, Preset, Splitter
from hf_dataprep.selection.options import WEIGHTS
from hf_dataprep.tokenizer.options import MEASURING
from hf_dataprep.vocab.options import RANK_FILES, START_ID_HELP, WORDS_HELP, LeadingSpace, Pattern

if TYPE_CHECKING:
    from hf_dataprep.cleaning.dedup import Deduplicated
    from hf_dataprep.cleaning.result import Cleaned
    from hf_dataprep.meaning.map import MeaningMap
    from hf_dataprep.pipeline.results import Result
    from hf_dataprep.selection.job import Selection
    from hf_dataprep.tokenizer.tokenize import Tokenized
    from hf_dataprep.tokenizer.train import TrainedTokenizer


# ---
# `clean` and `dedup`, which can also print examples.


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


# ---
# `select` and `fit-dsir`.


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


# ---
# What `train-tokenizer` and `tokenize` have beyond their functions' options.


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


# ---
# `extend-vocab` and `add-merges`.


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
        say(job, f"{result}\nWrote {output}")


# ---
# `pack`, which can also print chats as the model will see them.


@dataclass(frozen=True, kw_only=True)
class PackCommand(CorpusCommand):
    data: Annotated[
        list[str] | None,
        Option("Files, globs, folders, URLs or Hub datasets. --mix needs none.", role="data", is_argument=True),
    ] = None
    out: Annotated[
        str | None, Option("The folder to write, or its URL. --show needs none.", role="output folder", topic=WRITING)
    ] = None  # type: ignore[assignment]  # only this command can do without a folder
    show: Annotated[int, Option("Print N rows, with the learned tokens highlighted.", role="runtime", least=0)] = 0

    def keywords(self, job: Job, given: Keywords) -> Keywords:
        """The reading flags hold for the named files, for the mix file, and for the files that it lists."""
        chats = [self.source(location) for location in self.data or ()]
        if given.get("replay"):
            replay = [self.source(location) for location in cast(list[str], given["replay"])]
            everything = [*chats, *replay]
            sources = {"chats": _shared_among(chats, everything) or None, "replay": _shared_among(replay, everything)}
            return given | sources
        if given.get("mix") is None:
            return given | {"chats": _shared_among(chats, chats) or None}

        from hf_dataprep.packing.mix import read_mix

        mix = self.source(cast(str, given["mix"]))
        all_chats = [*chats, *read_mix(mix).sources]
        return given | {"chats": _shared_among(chats, all_chats) or None, "mix": mix}

    @classmethod
    def listed_inputs(cls, values: Mapping[str, object]) -> list[str]:
        if values.get("mix") is None:
            return []
        from hf_dataprep.packing.mix import read_mix

        mix = Source(str(values["mix"]), encoding=cast(str | None, values.get("encoding")))
        return [os.fsdecode(source.location) for source in read_mix(mix).sources]

    def run(self, job: Job, given: Keywords) -> OtherFiles:
        if not self.out and not self.show:
            raise DataprepError("Give `out`, or `show=N` for a preview.")
        if self.show:
            self._print_chats(PackOptions(**self.keywords(job, given)))  # type: ignore[arg-type]  # it checks them
        return super().run(job, given) if self.out else None

    def _print_chats(self, options: PackOptions) -> None:
        from hf_dataprep.packing.job import show_chats

        for chat in show_chats(options, self.show, in_colour=sys.stdout.isatty()):
            print_styled(chat)


def _shared_among(sources: list[Source], all_chats: list[Source]) -> list[Source]:
    """Flags that were given once for several files may not be meant for each."""
    locations = [source.location for source in all_chats]
    return [shared_among(source, locations) for source in sources]


# ---
# `evaluate`, which prints its table and needs no output folder.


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


# ---
# `meaning` and `meaning-tree`.


_IN_ASCII = str.maketrans("├└│─", "|`|-")


@dataclass(frozen=True, kw_only=True)
class MeaningCommand(FolderCommand):
    on_error: Annotated[
        OnErrorChoice, Option("Every command that writes rows takes it, but none here can be bad.", is_hidden=True)
    ] = "raise"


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


# ---
# `push`.


@dataclass(frozen=True, kw_only=True)
class PushCommand(Command):
    folder: Annotated[str, Option("A finished output folder.", role="artifact", is_argument=True, metavar="DIR")]
    repo_id: Annotated[str, Option("OWNER/NAME.", is_argument=True)]

    def check(self, job: Job, given: Keywords) -> None:
        check_repo_id(self.repo_id)

    def run(self, job: Job, given: Keywords) -> None:
        push = job.load_function()
        print(push(self.folder, self.repo_id, **given))
