"""What `generate_meaning` returns. It holds only meanings: spelling rows out costs about as much as reading them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import methodcaller
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.engine.choice import Runner
from hf_dataprep.io.output.parquet import write_parquet
from hf_dataprep.io.output.reports import Report
from hf_dataprep.io.output.tables import Tables
from hf_dataprep.io.storage.writing import Draft
from hf_dataprep.jobs.results import DatasetResult
from hf_dataprep.meaning.map import MeaningMap
from hf_dataprep.meaning.tables import row_schema, row_table
from hf_dataprep.meaning.trees.map_file import MAP_FILE, write_map
from hf_dataprep.meaning.trees.spelling import in_batches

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
    """`dataset` is the train split, and `map` the `MeaningMap`."""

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
        from hf_dataprep.cards.render import write_dataset_card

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
            lines.append(f"{name}: {split['rows']:,} rows, {split['tokens']:,} tokens")
        leaks = self.report.get("validation_rows_in_train")
        if leaks:
            lines.append(f"{leaks:,} validation rows have a sequence that is also in train")
        return "\n".join(lines)


def _readable_example(meaning_map: MeaningMap, meanings: NDArray[np.int64]) -> int:
    """The meaning whose tree is nearest to a readable size or, where all are long, a part of it."""
    distances = np.abs(meaning_map.lengths[meanings] - _BEST_EXAMPLE_TOKENS)
    nearest = int(meanings[distances.argmin()])
    parts = [child for child in meaning_map.children(nearest) if meaning_map.length(child) > 1]
    if parts and meaning_map.length(nearest) > _MOST_EXAMPLE_TOKENS:
        return _readable_example(meaning_map, np.array(parts))
    return nearest
