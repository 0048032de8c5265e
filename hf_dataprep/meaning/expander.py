"""`MeaningExpander`: a `.map` function from meanings to sequences."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.core.options import Option, Options, init_takes
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.inputs import add_columns
from hf_dataprep.meaning.map import MapLike, as_map
from hf_dataprep.meaning.options import GroundTruth
from hf_dataprep.meaning.rows import row_table

_NOT_A_BATCH = "This function takes batches. Call .map(function, batched=True)."


@dataclass(frozen=True)
class ExpanderOptions(Options):
    meaning_map: Annotated[
        MapLike,
        Option(
            "A MeaningMap, the result of generate_meaning, a MeaningDataset, an output folder or a Hub id.",
            role="artifact",
        ),
    ]
    _: KW_ONLY
    meaning_column: Annotated[str, Option("The column that holds the meanings.")] = "meaning"
    ground_truth: GroundTruth = False


class MeaningExpander:
    """A batched `.map` function that adds `input_ids` and `labels` for a column of meanings. It keeps every row.

    Example:
        Dataset.from_dict({"meaning": [5000, 6000]}).map(hd.MeaningExpander(hd.MeaningMap()), batched=True)
    """

    @init_takes(ExpanderOptions)
    def __init__(self, options: ExpanderOptions) -> None:
        self._version = 1  # `.map` caches by pickled state: raise this when results change
        self._map = as_map(options.meaning_map)
        self._column = options.meaning_column
        self._ground_truth = options.ground_truth

    def __call__(self, batch: "Mapping[str, object] | pa.Table") -> "Mapping[str, object] | pa.Table":
        meanings = self._checked(self._column_of(batch))
        table = row_table(self._map._hierarchy, meanings, self._ground_truth)
        added = table.drop_columns(["meaning", "token_type_ids"])
        return add_columns(batch, {name: added[name] for name in added.column_names})

    def _column_of(self, batch: object) -> Sequence[object]:
        if isinstance(batch, pa.Table):
            self._check_column_is_in(batch.column_names)
            return batch[self._column].to_pylist()
        if not isinstance(batch, Mapping) or not batch:
            raise DataprepError(_NOT_A_BATCH)

        self._check_column_is_in(list(batch))
        column = batch[self._column]
        if hasattr(column, "tolist"):  # in the NumPy or the torch format
            column = column.tolist()
        if not isinstance(column, list | tuple):
            raise DataprepError(_NOT_A_BATCH)
        return column

    def _check_column_is_in(self, names: list[str]) -> None:
        if self._column not in names:
            raise DataprepError(f"The dataset has no column {self._column!r}. Set `meaning_column` to one of {names}.")

    def _checked(self, values: Sequence[object]) -> NDArray[np.int64]:
        last_meaning = len(self._map) - 1
        for position, value in enumerate(values):
            if isinstance(value, bool) or not isinstance(value, int | np.integer) or not 0 <= value <= last_meaning:
                raise DataprepError(
                    f"Row {position} of the batch: {self._column} must be a whole number from 0 to {last_meaning:,}; "
                    f"got {value!r:.40}. Fix the row, or use the map that it was drawn from."
                )
        return np.array(values, np.int64)
