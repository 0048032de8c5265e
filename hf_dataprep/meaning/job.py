"""`generate_meaning`: draws the rows, and reports on them."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.io.output.reports import Report, make_report
from hf_dataprep.meaning.draws import Sample, draw_sample
from hf_dataprep.meaning.options import ALGORITHM_VERSION, GenerateOptions
from hf_dataprep.meaning.result import GeneratedMeaning, SpelledTables
from hf_dataprep.meaning.splits import count_leaks, named_splits
from hf_dataprep.options import takes


@takes(GenerateOptions)
def generate_meaning(options: GenerateOptions) -> GeneratedMeaning:
    """Draw `size` meanings from `start` up to `end`, out of a map of `end` meanings, and spell each as a row.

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
