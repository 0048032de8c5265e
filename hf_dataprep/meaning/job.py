"""`generate_meaning`: draws the rows, and reports on them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import methodcaller
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.core.options import takes
from hf_dataprep.core.wording import counted
from hf_dataprep.core.workers import Runner
from hf_dataprep.io.writing import Draft
from hf_dataprep.meaning.map import MAP_FILE, MeaningMap, write_map
from hf_dataprep.meaning.options import ALGORITHM_VERSION, GenerateOptions
from hf_dataprep.meaning.rows import Sample, count_leaks, draw_sample, named_splits, row_schema, row_table
from hf_dataprep.meaning.trees import in_batches
from hf_dataprep.pipeline.results import DatasetResult
from hf_dataprep.pipeline.tables import Tables, write_parquet
from hf_dataprep.publish.reports import Report, make_report

if TYPE_CHECKING:
    from datasets import Dataset


_ROW_BYTES = 32  # the meaning, and an offset in each column of lists
_TOKEN_BYTES = 9  # its id, its label and its type
_TRUTH_BYTES = 8  # its depth, its position and the offset of its ancestors
_ANCESTOR_BYTES = 4

# The size of the tree on the card.
_BEST_EXAMPLE_TOKENS = 24
_MOST_EXAMPLE_TOKENS = 72


@dataclass(frozen=True)
class _SpelledTable:
    """It holds only meanings, since spelling rows out costs about as much as reading them."""

    meaning_map: MeaningMap
    meanings: NDArray[np.int64]
    ground_truth: bool

    @property
    def num_rows(self) -> int:
        return len(self.meanings)

    @property
    def nbytes(self) -> int:
        """At most. It decides where output files are cut."""
        token_bytes = _TOKEN_BYTES
        if self.ground_truth:
            token_bytes += _TRUTH_BYTES + _ANCESTOR_BYTES * self.meaning_map.max_depth
        num_tokens = int(self.meaning_map.lengths[self.meanings].sum())
        return _ROW_BYTES * self.num_rows + token_bytes * num_tokens

    def load(self) -> pa.Table:
        return row_table(self.meaning_map._hierarchy, self.meanings, self.ground_truth)


class SpelledTables(Tables):
    """The rows of one split."""

    def __init__(
        self, meaning_map: MeaningMap, meanings: NDArray[np.int64], ground_truth: bool, runner: Runner
    ) -> None:
        batches = in_batches(meaning_map._hierarchy, meanings)
        tables = [_SpelledTable(meaning_map, batch, ground_truth) for batch in batches]
        super().__init__(row_schema(ground_truth), tables, runner)
        self.meanings = meanings

    def load_each(self) -> Iterator[pa.Table]:
        """Loading is computing here, so the workers share it."""
        return self.runner.map(methodcaller("load"), self.lazy_tables)


class GeneratedMeaning(DatasetResult):
    """`dataset` is the train split. With a validation split, the report has `validation_rows_in_train`.

    The folder has the map as `meaning_map.safetensors`, in which the children of meaning i are
    `children[offsets[i]:offsets[i + 1]]`. Its metadata entry `meaning_map` is JSON, with `format_version`, the map's
    options and a digest.

    Attributes:
        map: The `MeaningMap`.
    """

    map: MeaningMap

    def __init__(self, report: Report, meaning_map: MeaningMap, splits: Mapping[str, SpelledTables]) -> None:
        super().__init__(report, inputs=[], rows=splits["train"])
        self.map = meaning_map
        self._splits = splits

    @cached_property
    def validation(self) -> "Dataset | None":
        """The validation split, or None if none was asked for."""
        if "validation" not in self._splits:
            return None
        return self._splits["validation"].to_dataset()

    def _write(self, draft: Draft) -> None:
        from hf_dataprep.publish.cards import write_dataset_card

        for name, rows in self._splits.items():
            write_parquet(draft, rows, f"data/{name}")
        write_map(draft.path, self.map._options, self.map._hierarchy)

        example = _readable_example(self.map, self._splits["train"].meanings)
        write_dataset_card(
            draft,
            "meaning/meaning.md.jinja",
            self.report,
            tags=["synthetic", "meaning-language"],
            splits=list(self._splits),
            map_file=MAP_FILE,
            example=str(example),  # a number would get commas
            tree=self.map.draw(example),
        )

    def __str__(self) -> str:
        lines = [super().__str__()]
        for name, split in self.report["splits"].items():
            lines.append(f"{name}: {counted(split['rows'], 'row')}, {counted(split['tokens'], 'token')}")
        leaks = self.report.get("validation_rows_in_train")
        if leaks:
            lines.append(
                f"{counted(leaks, 'validation row has', 'validation rows have')} a sequence that is also in train"
            )
        return "\n".join(lines)


def _readable_example(meaning_map: MeaningMap, meanings: NDArray[np.int64]) -> int:
    """The meaning whose tree is nearest to a readable size or, where all are long, a part of it."""
    distances = np.abs(meaning_map.lengths[meanings] - _BEST_EXAMPLE_TOKENS)
    nearest = int(meanings[distances.argmin()])
    parts = [child for child in meaning_map.children(nearest) if meaning_map.length(child) > 1]
    if parts and meaning_map.length(nearest) > _MOST_EXAMPLE_TOKENS:
        return _readable_example(meaning_map, np.array(parts))
    return nearest


@takes(GenerateOptions)
def generate_meaning(options: GenerateOptions) -> GeneratedMeaning:
    """Draw `size` meanings from `start` up to `end`, out of a map of `end` meanings, and spell each as a row.

    Draws are with replacement, so rows repeat. Workers do not change the rows, and no global random state is touched.

    Example:
        hd.generate_meaning(size=1000, ground_truth=True, validation_share=0.05).save("meaning")
    """
    runner = options.runner.in_process()  # no corpus is read, so there is nothing to give to Ray or to resume
    sample = draw_sample(options)
    splits = named_splits(sample.map._hierarchy, sample.meanings, options)
    rows = {name: SpelledTables(sample.map, split, options.ground_truth, runner) for name, split in splits.items()}
    return GeneratedMeaning(_report(options, sample, splits), sample.map, rows)


def _report(options: GenerateOptions, sample: Sample, splits: Mapping[str, NDArray[np.int64]]) -> Report:
    lengths = sample.map.lengths
    sections: dict[str, object] = {
        "algorithm_version": ALGORITHM_VERSION,
        "map": {"tokens": int(lengths.sum()), "longest": sample.map.max_length},
        "splits": {name: _describe_split(lengths[meanings]) for name, meanings in splits.items()},
    }
    if "validation" in splits:
        sections["validation_rows_in_train"] = count_leaks(sample.map._hierarchy, splits["train"], splits["validation"])
    return make_report(
        "meaning",
        options=options.settings(),
        inputs=[],
        rows_in=options.size,
        rows_out=sum(len(meanings) for meanings in splits.values()),
        left_out=sample.rows_left_out,
        skipped=[],
        sections=sections,
    )


def _describe_split(lengths: NDArray[np.int64]) -> dict[str, int]:
    return {
        "rows": len(lengths),
        "tokens": int(lengths.sum()),
        "shortest": int(lengths.min()),
        "longest": int(lengths.max()),
    }
