"""`meaning_accuracy`: where in the hierarchy a model predicts well."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from hf_dataprep.errors import DataprepError
from hf_dataprep.meaning.map import MeaningMap

_COLUMNS = ("meaning", "input_ids", "labels", "depth", "sibling_position")


@dataclass
class Accuracy:
    """Tokens `scored` and `correct`, by (depth, sibling position). The results of batches add up with `+` or `sum`."""

    scored: Counter[tuple[int, int]] = field(default_factory=Counter)
    correct: Counter[tuple[int, int]] = field(default_factory=Counter)

    def __add__(self, other: "Accuracy") -> "Accuracy":
        return Accuracy(self.scored + other.scored, self.correct + other.correct)

    def __radd__(self, other: int) -> "Accuracy":
        return self if other == 0 else NotImplemented

    @property
    def overall(self) -> float:
        return self.correct.total() / self.scored.total() if self.scored else float("nan")

    @property
    def by_depth(self) -> dict[int, float]:
        return self._shares(0)

    @property
    def by_position(self) -> dict[int, float]:
        return self._shares(1)

    @property
    def tokens_by_depth(self) -> dict[int, int]:
        return _totals(self.scored, 0)

    @property
    def tokens_by_position(self) -> dict[int, int]:
        return _totals(self.scored, 1)

    def _shares(self, axis: int) -> dict[int, float]:
        correct = _totals(self.correct, axis)
        return {key: correct.get(key, 0) / count for key, count in _totals(self.scored, axis).items()}


def _totals(counts: Counter[tuple[int, int]], axis: int) -> dict[int, int]:
    totals: Counter[int] = Counter()
    for key, count in counts.items():
        totals[key[axis]] += count
    return dict(sorted(totals.items()))


def _array(values: Any) -> np.ndarray:
    """Logits become ids first, on their own device."""
    is_tensor = hasattr(values, "detach")
    array: Any = values if is_tensor else np.asarray(values)
    if array.ndim == 2:
        array = array.argmax(-1)
    return np.array(array.tolist()) if is_tensor else array


def _each_row(rows: Any) -> Iterator[Any]:
    if isinstance(rows, pa.Table):
        rows = rows.select([name for name in _COLUMNS if name in rows.column_names]).to_pydict()
    if hasattr(rows, "select_columns") and isinstance(rows.column_names, list):  # `ancestors` is slow to decode
        rows = rows.select_columns([name for name in _COLUMNS if name in rows.column_names] or rows.column_names)
    if not isinstance(rows, Mapping):
        return iter(rows)
    names = [name for name in _COLUMNS if name in rows]
    try:
        return iter([dict(zip(names, row, strict=True)) for row in zip(*(rows[name] for name in names), strict=True)])
    except (TypeError, ValueError):
        raise DataprepError("rows must be a batch, a dataset or a list of rows. Put a single row in a list.") from None


def _targets(row: Any, meaning_map: MeaningMap | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if not isinstance(row, Mapping) or not ("labels" in row or "input_ids" in row):
        raise DataprepError("rows must have labels or input_ids. Give a batch, a dataset or a list of rows.")
    labels, truth = _array(row["labels"] if "labels" in row else row["input_ids"]), row
    if "depth" not in row or "sibling_position" not in row:
        if meaning_map is None or "meaning" not in row:
            raise DataprepError(
                "rows have no depth and sibling_position. Make them with ground_truth=True, "
                "or keep their meaning column and pass meaning_map."
            )
        truth, sequence = meaning_map.ground_truth(row["meaning"]), meaning_map.sequence(row["meaning"])
        if any(label not in (token, -100) for label, token in zip(labels.tolist(), sequence, strict=False)):
            raise DataprepError("meaning_map spells these meanings differently. Pass the map that made the rows.")
    depths, positions = _array(truth["depth"]), _array(truth["sibling_position"])
    length = min(len(labels), len(depths), len(positions))  # either side may be padded or cut
    return labels[:length], depths[:length], positions[:length]


def meaning_accuracy(
    predictions: Any, rows: Any, *, meaning_map: MeaningMap | None = None, shift: bool = True
) -> Accuracy:
    """Accuracy `by_depth` and `by_position` among siblings. Labels of -100 are not scored.

    Args:
        predictions: For each row, ids [tokens] or logits [tokens, vocabulary]. They may be padded on the right.
        rows: A batch, a dataset or a list of rows, made with `ground_truth=True`.
        meaning_map: Supplies the ground truth for rows that have only their `meaning`.
        shift: Prediction t is for token t + 1, as a causal model gives it. If False, it is for token t.

    Example:
        accuracy = sum(hd.meaning_accuracy(model(batch["input_ids"]).logits, batch) for batch in loader)
        accuracy.by_depth
    """
    result, skipped, missing = Accuracy(), int(bool(shift)), object()
    for number, (predicted, row) in enumerate(zip_longest(predictions, _each_row(rows), fillvalue=missing)):
        if predicted is missing or row is missing:
            shorter = "predictions" if predicted is missing else "rows"
            raise DataprepError(f"{shorter} ran out after {number:,}. Give one prediction sequence for each row.")
        guesses = _array(predicted)
        if guesses.ndim != 1 or guesses.dtype.kind not in "iuf" or (guesses % 1).any():
            raise DataprepError("predictions must hold, for each row, ids [tokens] or logits [tokens, vocabulary].")
        labels, depths, positions = (values[skipped:] for values in _targets(row, meaning_map))
        scored = np.flatnonzero((labels != -100) & (depths >= 0))
        if len(scored) and scored[-1] >= len(guesses):
            raise DataprepError(
                f"Row {number:,} needs {scored[-1] + 1:,} predictions and has {len(guesses):,}. Give one a token."
            )
        for counter, places in (result.scored, scored), (result.correct, scored[guesses[scored] == labels[scored]]):
            counter.update(zip(depths[places].tolist(), positions[places].tolist(), strict=True))
    return result
