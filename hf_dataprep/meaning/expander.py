"""`MeaningExpander`: a `.map` function from meanings to sequences."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.folders import Location
from hf_dataprep.io.map_batches import add_columns
from hf_dataprep.meaning.expansion import row_table
from hf_dataprep.meaning.map import MeaningMap
from hf_dataprep.meaning.options import check_flag


class MeaningExpander:
    """A batched `.map` function that adds `input_ids` and `labels` for a column of meanings. It keeps every row.

    Args:
        meaning_map: A `MeaningMap`, an output folder or a Hub id.
        ground_truth: Also add `depth`, `sibling_position` and `ancestors`.

    Example:
        Dataset.from_dict({"meaning": [5000, 6000]}).map(hd.MeaningExpander(hd.MeaningMap()), batched=True)
    """

    def __init__(
        self, meaning_map: MeaningMap | Location, *, meaning_column: str = "meaning", ground_truth: bool = False
    ) -> None:
        self._version = 1  # `.map` caches by pickled state: raise this when results change
        self._map = meaning_map if isinstance(meaning_map, MeaningMap) else MeaningMap.from_pretrained(meaning_map)
        self._column, self._ground_truth = meaning_column, check_flag("ground_truth", ground_truth)

    def _meanings(self, batch: Any) -> np.ndarray:
        names = batch.column_names if isinstance(batch, pa.Table) else list(batch) if isinstance(batch, Mapping) else []
        if names and self._column not in names:
            raise DataprepError(f"The dataset has no column {self._column!r}. Set meaning_column to one of {names}.")
        column = batch[self._column] if names else None
        if isinstance(column, pa.ChunkedArray):
            column = column.to_pylist()
        values = column.tolist() if column is not None and hasattr(column, "tolist") else column
        if not isinstance(values, list | tuple):
            raise DataprepError("This function takes batches. Call .map(function, batched=True).")
        count = len(self._map)
        for position, value in enumerate(values):
            if isinstance(value, bool) or not isinstance(value, int | np.integer) or not 0 <= value < count:
                raise DataprepError(
                    f"Row {position} of the batch: {self._column} must be a whole number from 0 to {count - 1:,}; "
                    f"got {value!r:.40}. Fix the row, or use the map that it was drawn from."
                )
        return np.array(values, np.int64)

    def __call__(self, batch: Any) -> Any:
        table = row_table(self._map._arrays, self._map.vocab_size, self._meanings(batch), self._ground_truth)
        names = [name for name in table.column_names if name not in ("meaning", "token_type_ids")]
        return add_columns(batch, {name: table[name] for name in names})
