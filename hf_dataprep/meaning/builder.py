"""`MeaningBuilder`, which `load_dataset("hf_dataprep.meaning")` finds once `register` has run."""

import inspect
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
from datasets.builder import Key

from hf_dataprep.errors import DataprepError
from hf_dataprep.keywords import option_names, takes_options
from hf_dataprep.meaning.expansion import blocks, row_schema, row_table
from hf_dataprep.meaning.map import MeaningMap
from hf_dataprep.meaning.options import ALGORITHM_VERSION, Options
from hf_dataprep.meaning.sampling import draw_sample, named_splits

_OPTION_NAMES = option_names(Options)


@dataclass
class MeaningConfig(Options, datasets.BuilderConfig):
    def __post_init__(self) -> None:
        datasets.BuilderConfig.__post_init__(self)
        Options.__post_init__(self)


class MeaningBuilder(datasets.ArrowBasedBuilder):
    """The rows of `generate_meaning`, with the same options, as a `datasets` builder.

    Example:
        builder = hd.MeaningBuilder(size=1000, validation_share=0.1)
        builder.download_and_prepare()
        builder.as_dataset()["validation"]
    """

    BUILDER_CONFIG_CLASS = MeaningConfig

    @takes_options(Options)
    def __init__(self, **arguments: Any) -> None:
        known = {*_OPTION_NAMES, *inspect.signature(super().__init__).parameters, "name", "version", "description"}
        for name, value in arguments.items():
            if name not in known or (name in ("data_files", "data_dir") and value is not None):
                raise DataprepError(f"The meaning language has no option {name}. It has {', '.join(_OPTION_NAMES)}.")
        options = Options(**{name: value for name, value in arguments.items() if name in _OPTION_NAMES})
        # Only what is passed enters the cache key, so pass the defaults and the algorithm's version too.
        key = asdict(options) | {"hash": ALGORITHM_VERSION}
        super().__init__(**{"dataset_name": "hf_dataprep_meaning"} | arguments | key)

    def _info(self) -> datasets.DatasetInfo:
        features = datasets.Features.from_arrow_schema(row_schema(self.config.ground_truth))
        return datasets.DatasetInfo("Synthetic sequences whose hierarchy is known.", features=features)

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        sample = draw_sample(self.config)
        return [
            datasets.SplitGenerator(name, {"meaning_map": sample.map, "shards": list(blocks(sample.map._arrays, rows))})
            for name, rows in named_splits(sample, self.config).items()
        ]

    def _generate_tables(self, meaning_map: MeaningMap, shards: list[np.ndarray]) -> Iterator[tuple[Key, pa.Table]]:
        for number, meanings in enumerate(shards):
            table = row_table(meaning_map._arrays, meaning_map.vocab_size, meanings, self.config.ground_truth)
            yield Key(number, 0), table
