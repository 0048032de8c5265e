"""Refuses to train on text that a later step of the recipe measures the model on.

The rows themselves are compared, so a glob, a copy or another name changes nothing. Only data that the recipe has
already kept apart from that text, by `exclude`, `against` or `split`, is not read again.
"""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hf_dataprep.cli.command import JobCommand, Keywords, flags_of
from hf_dataprep.cli.recipe import Step
from hf_dataprep.core.options import as_column_list, declarations
from hf_dataprep.core.wording import counted
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.guard import REPORT_FILE, own_report
from hf_dataprep.io.location import Location
from hf_dataprep.io.rows import Preferred
from hf_dataprep.io.source import Source, folder_and_split

if TYPE_CHECKING:
    from hf_dataprep.pipeline.corpus import Corpus

logger = logging.getLogger(__name__)

_MOST_FILES_NAMED = 3


class _Rows(NamedTuple):
    """A source, as the step that names it reads it."""

    source: Source
    text_columns: list[str] | None
    step: Step

    @property
    def word(self) -> str:
        location = os.fsdecode(self.source.location)
        return f"{location}:{self.source.split}" if self.source.split else location

    def open(self) -> "Corpus":
        from hf_dataprep.pipeline.corpus import Corpus

        text_columns = Preferred(self.text_columns) if self.text_columns else None
        return Corpus(self.source, on_error="skip", text_columns=text_columns, read_once=True)


@dataclass(frozen=True)
class Lineage:
    """Which steps of a recipe make the inputs of which."""

    steps: Sequence[Step]

    def in_running_order(self) -> list[Step]:
        """As written, but a model's test text is made before the model is trained, so that it can be looked for."""
        names: list[str] = []
        for step in self.steps:
            for text in (word for test in self._tests_of(step) for word in test.words("texts")):
                makers = self._makers_of([text])
                if step.name not in makers:
                    names += [one.name for one in self.steps if one.name in makers]
            names.append(step.name)
        by_name = {step.name: step for step in self.steps}
        return [by_name[name] for name in dict.fromkeys(names)]

    def refuse_leaks(self, train: Step, has_run: bool) -> None:
        """Unless the earlier steps have run, only the files that no step makes are compared."""
        for test in (rows for step in self._tests_of(train) for rows in _rows_of(step, "texts")):
            if train.name in self._makers_of([test.word]) or not (has_run or self._is_given(test.word)):
                continue
            packs = train.words("packs")[0]
            if (pack := self._maker_of(packs)) is None:
                if has_run:
                    _refuse_copies(test, packs, _open_packs(packs, train), "Pack it again without them.")
                continue
            for rows in self._packed_by(pack):
                if (has_run or self._is_given(rows.word)) and not self._is_kept_from(rows.word, test.word):
                    _refuse_copies(test, rows.word, rows.open(), self._fix(rows, test))

    def _tests_of(self, step: Step) -> list[Step]:
        if step.job.name != "train":
            return []
        tests = [one for one in self.steps if one.job.name == "evaluate"]
        return [test for test in tests if step.name in self._makers_of(test.words("models"))]

    def _maker_of(self, word: str) -> Step | None:
        path = _path_of(word)
        return next(
            (one for one in self.steps if any(path.is_relative_to(out.resolve()) for out in one.outputs.values())), None
        )

    def _makers_of(self, words: Sequence[str]) -> set[str]:
        """The names of the steps that these come from, however far back."""
        names: set[str] = set()
        waiting = list(words)
        while waiting:
            if (maker := self._maker_of(waiting.pop())) and maker.name not in names:
                names.add(maker.name)
                waiting += maker.inputs
        return names

    def _is_given(self, word: str) -> bool:
        return self._maker_of(word) is None

    def _packed_by(self, pack: Step) -> Iterator[_Rows]:
        for rows in [*_rows_of(pack, "chats"), *_rows_of(pack, "replay"), *_rows_in_mix(pack)]:
            maker = self._maker_of(rows.word)
            yield from _rows_of(maker, "data") if maker and maker.job.name == "tokenize" else [rows]

    def _is_kept_from(self, word: str, test: str) -> bool:
        """Whether all its rows come through a step that left the test text out."""
        if (side := _side_of(word)) and self._is_from(test, side[0], "test"):
            return side[1] == "train"
        maker = self._maker_of(word)
        if maker is None:
            return False
        if test in maker.words("exclude", "against"):
            return True
        return bool(_data_of(maker)) and all(self._is_kept_from(one, test) for one in _data_of(maker))

    def _is_from(self, word: str, folder: Path, side: str) -> bool:
        if _side_of(word) == (folder, side):
            return True
        maker = self._maker_of(word)
        return bool(maker and _data_of(maker) and all(self._is_from(one, folder, side) for one in _data_of(maker)))

    def _fix(self, rows: _Rows, test: _Rows) -> str:
        spelled = test.word
        if maker := self._maker_of(test.word):
            spelled = spelled.replace(str(next(iter(maker.outputs.values()))), f"${{{maker.name}}}", 1)
        return (
            f"Give step {rows.step.name!r} only what a clean step with 'exclude: {spelled}' has kept, "
            "or hold the test text out with a split step."
        )


def _path_of(word: str) -> Path:
    return Path(folder_and_split(word)[0]).expanduser().resolve()


def _side_of(word: str) -> tuple[Path, str] | None:
    """Of a folder that `split` wrote."""
    folder = _path_of(word)
    report = own_report(Location.parse(folder)) if folder.is_dir() else None
    return (folder, folder_and_split(word)[1] or "train") if report and report["command"] == "split" else None


def _data_of(step: Step) -> list[str]:
    """What its rows come from."""
    flags = flags_of(step.job)
    return step.words(*(name for name, one in flags.items() if one.option.role == "data" and one.option.is_argument))


def _keywords_of(step: Step) -> Keywords:
    """For its job's function."""
    command: type[JobCommand] = step.job.load_command()
    own = {name: value for name, value in step.values.items() if name in declarations(command)}
    return command(**own).keywords(step.job, {name: value for name, value in step.values.items() if name not in own})


def _rows_of(step: Step, option: str) -> list[_Rows]:
    text_columns = as_column_list(step.values.get("text_columns") or step.values.get("messages_column"))
    if answer_column := step.values.get("answer_column"):
        text_columns = [*(as_column_list(step.values.get("prompt_columns")) or ()), answer_column]
    return [
        _Rows(source, text_columns, step) for source in _keywords_of(step).get(option) or () if source.location != "-"
    ]


def _rows_in_mix(pack: Step) -> list[_Rows]:
    from hf_dataprep.packing.mix import read_mix

    mix = _keywords_of(pack).get("mix")
    return [
        _Rows(source, as_column_list(entry.text_column or pack.values.get("text_columns")), pack)
        for entry in (read_mix(mix).entries if mix else ())
        for source in entry.sources
    ]


def _open_packs(packs: str, train: Step) -> "Corpus | None":
    from hf_dataprep.model.exposure import open_packs
    from hf_dataprep.tokenizer.loading import load_tokenizer

    try:
        return open_packs(os.path.expanduser(packs), load_tokenizer(train.words("model")[0]))[0]
    except DataprepError as error:
        logger.warning(f"{packs} was not checked for the test text: {error}")
        return None


def _training_side(test: _Rows) -> _Rows | None:
    """If these rows are the test side of a result of `split`, here or on the Hub."""
    from hf_dataprep.io.downloads import local_folder
    from hf_dataprep.publish.reports import read_report

    location, side = folder_and_split(os.fsdecode(test.source.location))
    if (test.source.split or side) == "test":
        with suppress(DataprepError):
            if read_report(local_folder(location, "dataset", [REPORT_FILE], "dataset"))["command"] == "split":
                return test._replace(source=replace(test.source, location=location, split="train"))
    return None


def _refuse_copies(test: _Rows, name: str, training: "Corpus | None", fix: str) -> None:
    from hf_dataprep.cleaning.benchmark import index_benchmark
    from hf_dataprep.cleaning.overlap import find_copies

    benchmark = index_benchmark(test.open(), test.text_columns or ())
    if benchmark is None or training is None:
        return
    try:
        rows, test_rows = find_copies(benchmark.index, training)
    except DataprepError as error:  # such as rows of token ids
        logger.warning(f"{name} was not checked for the text of {test.word}: {error}")
        return
    if not len(rows):
        return
    # What the two sides of a split have in common is no fault of the recipe's, however its training side got here.
    if (side := _training_side(test)) and set(test_rows) <= set(find_copies(benchmark.index, side.open())[1]):
        return

    inputs = training.describe()
    files = [
        one["name"] for one in inputs if ((rows >= one["first_row"]) & (rows < one["first_row"] + one["rows"])).any()
    ]
    where = f"{name} (in {', '.join(files[:_MOST_FILES_NAMED])})" if len(inputs) > 1 else name
    all_rows = counted(benchmark.figures["rows"], "row")
    raise DataprepError(
        f"it would train on its test text. {where} holds {len(test_rows):,} of the {all_rows} "
        f"of {test.word}, which step {test.step.name!r} measures the model on. {fix}"
    )
