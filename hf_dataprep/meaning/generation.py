"""`generate_meaning`: the dataset, its map and its report."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hf_dataprep.engine.choice import Engine, Runner
from hf_dataprep.io.reports import Report, make_report
from hf_dataprep.io.results import DatasetResult, to_dataset
from hf_dataprep.io.shards import write_shards
from hf_dataprep.io.spool import Tables
from hf_dataprep.meaning.expansion import blocks, row_schema, row_table
from hf_dataprep.meaning.map import MeaningMap
from hf_dataprep.meaning.options import ALGORITHM_VERSION, Options
from hf_dataprep.meaning.sampling import draw_sample, named_splits, sequence_keys
from hf_dataprep.meaning.storage import MAP_FILE, write_map

_EXAMPLE_TOKENS = 24


class _Block(NamedTuple):
    load: Callable[[], pa.Table]
    num_rows: int
    nbytes: int


class _ExpandedRows(Tables):
    """Holds only meanings: expanding a block costs about as much as reading it back would."""

    def __init__(self, meaning_map: MeaningMap, meanings: np.ndarray, ground_truth: bool, workers: int) -> None:
        self.schema, self.runner, self.meanings = row_schema(ground_truth), Runner(workers), meanings
        token_bytes = 9 + (8 + 4 * meaning_map.max_depth if ground_truth else 0)  # at most
        self.pieces = [
            _Block(
                partial(row_table, meaning_map._arrays, meaning_map.vocab_size, block, ground_truth),
                len(block),
                32 * len(block) + token_bytes * int(meaning_map.lengths[block].sum()),
            )
            for block in blocks(meaning_map._arrays, meanings)
        ]

    def tables(self) -> Iterator[pa.Table]:
        return self.runner.map(lambda block: block.load(), self.pieces)


class GeneratedMeaning(DatasetResult):
    """`dataset` is the train split, and `map` the `MeaningMap`."""

    map: MeaningMap

    def __init__(self, report: Report, meaning_map: MeaningMap, splits: dict[str, _ExpandedRows]) -> None:
        super().__init__(report, [], splits["train"])
        self.map, self._splits = meaning_map, splits

    @cached_property
    def validation(self) -> Any:
        """The validation split as a `datasets.Dataset`, or None if none was asked for."""
        return to_dataset(self._splits["validation"]) if "validation" in self._splits else None

    def _write(self, folder: Path) -> None:
        from hf_dataprep.cards.render import write_dataset_card

        for name, rows in self._splits.items():
            write_shards(folder, rows, name)
        write_map(folder, self.map._options, self.map._arrays)
        example = _example(self.map, self._splits["train"].meanings)
        write_dataset_card(
            folder,
            "meaning/meaning.md.jinja",
            self.report,
            ["synthetic", "meaning-language"],
            splits=list(self._splits),
            map_file=MAP_FILE,
            example=str(example),
            tree=self.map.draw(example),
        )

    def __str__(self) -> str:
        splits = self.report["splits"].items()
        lines = [f"{name}: {split['rows']:,} rows, {split['tokens']:,} tokens" for name, split in splits]
        if leaked := self.report.get("validation_rows_in_train"):
            lines.append(f"{leaked:,} validation rows have a sequence that is also in train")
        return "\n".join([super().__str__(), *lines])


def _example(meaning_map: MeaningMap, meanings: np.ndarray) -> int:
    """A tree of a readable size: a row's, or a part of one where all rows are long."""
    meaning = int(meanings[np.abs(meaning_map.lengths[meanings] - _EXAMPLE_TOKENS).argmin()])
    parts = [child for child in meaning_map.children(meaning) if meaning_map.length(child) > 1]
    if parts and meaning_map.length(meaning) > 3 * _EXAMPLE_TOKENS:
        return _example(meaning_map, np.array(parts))
    return meaning


def _describe(lengths: np.ndarray) -> dict[str, int]:
    figures = {"rows": len(lengths), "tokens": lengths.sum(), "shortest": lengths.min(), "longest": lengths.max()}
    return {name: int(figure) for name, figure in figures.items()}


def generate_meaning(
    start: int = 131072,
    end: int = 1048576,
    size: int = 32768,
    seed: int = 42,
    *,
    vocab_size: int = 4096,
    max_subitem: int = 10,
    min_seq_len: int = 2,
    ground_truth: bool = False,
    validation_share: float = 0.0,
    disjoint: bool = True,
    workers: int | None = None,
    engine: str | Engine = "local",
) -> GeneratedMeaning:
    """Draw `size` meanings from `start` up to `end`, out of a map of `end` meanings, and spell each as a row.

    Args:
        min_seq_len: Shorter sequences are left out, and counted in the report.
        ground_truth: Add each token's `depth`, `sibling_position` and `ancestors`.
        validation_share: Set this share of the rows aside, as `.validation`.
        disjoint: The splits share no sequence. If False, validation is just the last rows.

    Example:
        hd.generate_meaning(size=1000, ground_truth=True, validation_share=0.05).save("meaning")
    """
    options = Options(
        start, end, size, seed, vocab_size, max_subitem, min_seq_len, ground_truth, validation_share, disjoint
    )
    workers = Runner.choose(workers, engine).threads
    sample = draw_sample(options)
    splits = named_splits(sample, options)
    leaks = {}
    if "validation" in splits:
        train, validation = (sequence_keys(sample.map, meanings) for meanings in splits.values())
        leaks["validation_rows_in_train"] = int(np.isin(validation, train).sum())
    report = make_report(
        "meaning",
        options=asdict(options),
        inputs=[],
        rows_in=options.size,
        rows_out=sum(map(len, splits.values())),
        left_out=sample.left_out,
        skipped=[],
        algorithm_version=ALGORITHM_VERSION,
        map={"tokens": int(sample.map.lengths.sum()), "longest": sample.map.max_length},
        splits={name: _describe(sample.map.lengths[meanings]) for name, meanings in splits.items()},
        **leaks,
    )
    rows = {name: _ExpandedRows(sample.map, part, options.ground_truth, workers) for name, part in splits.items()}
    return GeneratedMeaning(report, sample.map, rows)
