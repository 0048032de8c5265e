"""`MeaningBuilder`, which `load_dataset("hf_dataprep.meaning")` finds once `register` has run."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import fields, make_dataclass

import datasets
import numpy as np
import pyarrow as pa
from datasets.builder import Key
from numpy.typing import NDArray

from hf_dataprep.errors import DataprepError
from hf_dataprep.meaning.map import MeaningMap
from hf_dataprep.meaning.options import ALGORITHM_VERSION, DatasetOptions
from hf_dataprep.meaning.rows import draw_sample, named_splits, row_schema, row_table
from hf_dataprep.meaning.trees import in_batches

_ARGUMENTS_OF_ANY_BUILDER = {*inspect.signature(datasets.DatasetBuilder).parameters, "name", "version", "description"}
_ARGUMENTS_FOR_FILES = {"data_files", "data_dir"}  # `load_dataset` always passes these, as None

# `datasets` wants the options as the fields of a config, which cannot inherit them from a frozen class.
MeaningConfig = make_dataclass(
    "MeaningConfig",
    [(field.name, field.type, field.default) for field in fields(DatasetOptions)],
    bases=(datasets.BuilderConfig,),
)
MeaningConfig.__module__ = __name__  # where pickle looks for it


class MeaningBuilder(datasets.ArrowBasedBuilder):
    """The rows of `generate_meaning`, with the same options, as a `datasets` builder.

    After `hd.register()`, `load_dataset("hf_dataprep.meaning", ...)` uses it, also with `streaming` or `num_proc`. The
    cache is kept by the options and the version of the algorithm.

    Example:
        builder = hd.MeaningBuilder(size=1000, validation_share=0.1)
        builder.download_and_prepare()
        builder.as_dataset()["validation"]
    """

    BUILDER_CONFIG_CLASS = MeaningConfig

    def __init__(
        self,
        *,
        start: int = DatasetOptions.start,
        end: int = DatasetOptions.end,
        size: int = DatasetOptions.size,
        seed: int = DatasetOptions.seed,
        vocab_size: int = DatasetOptions.vocab_size,
        max_subitem: int = DatasetOptions.max_subitem,
        min_seq_len: int = DatasetOptions.min_seq_len,
        ground_truth: bool = DatasetOptions.ground_truth,
        validation_share: float = DatasetOptions.validation_share,
        disjoint: bool = DatasetOptions.disjoint,
        **builder_arguments: object,
    ) -> None:
        _check_names(builder_arguments)
        self._options = DatasetOptions(
            start,
            end,
            size,
            seed,
            vocab_size=vocab_size,
            max_subitem=max_subitem,
            min_seq_len=min_seq_len,
            ground_truth=ground_truth,
            validation_share=validation_share,
            disjoint=disjoint,
        )
        # Only what is passed on enters the cache key, so pass on every option, and the algorithm's version.
        builder_arguments["hash"] = ALGORITHM_VERSION
        builder_arguments.setdefault("dataset_name", "hf_dataprep_meaning")
        super().__init__(**builder_arguments, **self._options.settings())

    def _info(self) -> datasets.DatasetInfo:
        features = datasets.Features.from_arrow_schema(row_schema(self._options.ground_truth))
        return datasets.DatasetInfo("Synthetic sequences whose hierarchy is known.", features=features)

    def _split_generators(self, dl_manager: datasets.DownloadManager) -> list[datasets.SplitGenerator]:
        sample = draw_sample(self._options)
        hierarchy = sample.map._hierarchy
        generators = []
        for name, meanings in named_splits(hierarchy, sample.meanings, self._options).items():
            # `datasets` shares the items of a list among its processes. Each gets the map, which pickles small.
            arguments = {"meaning_map": sample.map, "batches": list(in_batches(hierarchy, meanings))}
            generators.append(datasets.SplitGenerator(name, arguments))
        return generators

    def _generate_tables(
        self, meaning_map: MeaningMap, batches: list[NDArray[np.int64]]
    ) -> Iterator[tuple[Key, pa.Table]]:
        for number, meanings in enumerate(batches):
            yield Key(number, 0), row_table(meaning_map._hierarchy, meanings, self._options.ground_truth)


def _check_names(builder_arguments: Mapping[str, object]) -> None:
    for name, value in builder_arguments.items():
        names_files = name in _ARGUMENTS_FOR_FILES and value is not None
        if names_files or name not in _ARGUMENTS_OF_ANY_BUILDER:
            known = ", ".join(field.name for field in fields(DatasetOptions))
            raise DataprepError(f"The meaning language has no option {name}. It has {known}.")
