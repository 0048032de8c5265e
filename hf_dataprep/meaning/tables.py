"""The rows of a dataset, as Arrow tables."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.meaning.trees.hierarchy import Hierarchy
from hf_dataprep.meaning.trees.spelling import spell, trace

_COLUMNS = {
    "meaning": pa.int64(),
    "input_ids": pa.list_(pa.int32()),
    "labels": pa.list_(pa.int32()),
    "token_type_ids": pa.list_(pa.int8()),
}
_TRUTH_COLUMNS = {
    "depth": pa.list_(pa.int16()),
    "sibling_position": pa.list_(pa.int16()),
    "ancestors": pa.list_(pa.list_(pa.int32())),
}


def row_schema(ground_truth: bool) -> pa.Schema:
    return pa.schema((_COLUMNS | _TRUTH_COLUMNS) if ground_truth else _COLUMNS)


def row_table(hierarchy: Hierarchy, meanings: NDArray[np.int64], ground_truth: bool) -> pa.Table:
    sequences = spell(hierarchy, meanings)
    starts = sequences.starts
    input_ids = _lists(starts, sequences.tokens)
    columns = {
        "meaning": pa.array(meanings),
        "input_ids": input_ids,
        "labels": input_ids,
        "token_type_ids": _lists(starts, np.zeros(len(sequences.tokens), np.int8)),
    }
    if ground_truth:
        truth = trace(hierarchy, meanings)
        columns["depth"] = _lists(starts, truth.depth)
        columns["sibling_position"] = _lists(starts, truth.sibling_position)
        columns["ancestors"] = _lists(starts, _lists(truth.ancestor_starts, truth.ancestors))
    return pa.table(columns, schema=row_schema(ground_truth))


def _lists(starts: NDArray[np.int64], values: "NDArray[np.integer] | pa.Array") -> pa.ListArray:
    return pa.ListArray.from_arrays(pa.array(starts, pa.int32()), values)
