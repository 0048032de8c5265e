"""`meaning_accuracy`: where in the hierarchy a model predicts well."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from hf_dataprep.core.wording import counted
from hf_dataprep.errors import DataprepError
from hf_dataprep.meaning.map import MapLike, MeaningMap, as_map

_USED_COLUMNS = ("meaning", "input_ids", "labels", "depth", "sibling_position")
_IGNORED_LABEL = -100
_RAN_OUT = object()

# The two parts of a key in `Accuracy`'s counters.
_DEPTH = 0
_POSITION = 1


@dataclass
class Accuracy:
    """Tokens `scored` and `correct`, by (depth, sibling position). The results of batches add up with `+` or `sum`."""

    scored: Counter[tuple[int, int]] = field(default_factory=Counter)
    correct: Counter[tuple[int, int]] = field(default_factory=Counter)

    def __add__(self, other: "Accuracy") -> "Accuracy":
        return Accuracy(self.scored + other.scored, self.correct + other.correct)

    def __radd__(self, other: int) -> "Accuracy":
        return self if other == 0 else NotImplemented  # `sum` starts from 0

    @property
    def overall(self) -> float:
        if not self.scored:
            return float("nan")
        return self.correct.total() / self.scored.total()

    @property
    def by_depth(self) -> dict[int, float]:
        return self._shares_by(_DEPTH)

    @property
    def by_position(self) -> dict[int, float]:
        return self._shares_by(_POSITION)

    @property
    def tokens_by_depth(self) -> dict[int, int]:
        return _totals_by(_DEPTH, self.scored)

    @property
    def tokens_by_position(self) -> dict[int, int]:
        return _totals_by(_POSITION, self.scored)

    def _shares_by(self, part: int) -> dict[int, float]:
        correct = _totals_by(part, self.correct)
        scored = _totals_by(part, self.scored)
        return {value: correct.get(value, 0) / count for value, count in scored.items()}


def _totals_by(part: int, counts: Counter[tuple[int, int]]) -> dict[int, int]:
    totals: Counter[int] = Counter()
    for key, count in counts.items():
        totals[key[part]] += count
    return dict(sorted(totals.items()))


class _Targets(NamedTuple):
    """One entry for each token of a row. Padding has a depth of -1."""

    labels: NDArray[np.number]
    depths: NDArray[np.number]
    positions: NDArray[np.number]

    def between(self, start: int, stop: int | None) -> "_Targets":
        return _Targets(self.labels[start:stop], self.depths[start:stop], self.positions[start:stop])

    def depths_and_positions(self, indices: NDArray[np.intp]) -> Iterator[tuple[int, int]]:
        return zip(self.depths[indices].tolist(), self.positions[indices].tolist(), strict=True)


def meaning_accuracy(
    predictions: Iterable[ArrayLike],
    rows: "Mapping[str, object] | Iterable[Mapping[str, object]] | pa.Table",
    *,
    meaning_map: MapLike | None = None,
    shift: bool = True,
) -> Accuracy:
    """Accuracy `by_depth` and `by_position` among siblings. Labels of -100 are not scored.

    The result also has the accuracy `overall`, and the counts `tokens_by_depth` and `tokens_by_position`.

    Args:
        predictions: For each row, ids [tokens] or logits [tokens, vocabulary]. They may be padded on the right.
        rows: A batch, a dataset or a list of rows, made with `ground_truth=True`.
        meaning_map: Supplies the ground truth for rows that have only their `meaning`.
        shift: Prediction t is for token t + 1, as a causal model gives it. If False, it is for token t.

    Example:
        accuracy = sum(hd.meaning_accuracy(model(batch["input_ids"]).logits, batch) for batch in loader)
        accuracy.by_depth
    """
    if meaning_map is not None:
        meaning_map = as_map(meaning_map)

    accuracy = Accuracy()
    for number, (prediction, row) in enumerate(zip_longest(predictions, _each_row(rows), fillvalue=_RAN_OUT)):
        if prediction is _RAN_OUT or row is _RAN_OUT:
            shorter = "predictions" if prediction is _RAN_OUT else "rows"
            raise DataprepError(f"{shorter} ran out after {number:,}. Give one prediction sequence for each row.")

        guesses = _guessed_ids(prediction)
        targets = _targets(row, meaning_map)
        if shift:
            targets = targets.between(1, None)

        scored = np.flatnonzero((targets.labels != _IGNORED_LABEL) & (targets.depths >= 0))
        if len(scored) > 0 and scored[-1] >= len(guesses):
            raise DataprepError(
                f"Row {number:,} needs {counted(scored[-1] + 1, 'prediction')} and has {len(guesses):,}. "
                "Give one a token."
            )
        correct = scored[guesses[scored] == targets.labels[scored]]
        accuracy.scored.update(targets.depths_and_positions(scored))
        accuracy.correct.update(targets.depths_and_positions(correct))
    return accuracy


def _each_row(rows: object) -> Iterable[object]:
    """Other columns are dropped first, since `ancestors` is slow to decode."""
    if isinstance(rows, pa.Table):
        return _rows_of_batch(rows.select(_used(rows.column_names)).to_pydict())
    if isinstance(rows, Mapping):
        return _rows_of_batch(rows)
    column_names = getattr(rows, "column_names", None)
    if hasattr(rows, "select_columns") and isinstance(column_names, list) and _used(column_names):
        return rows.select_columns(_used(column_names))
    return cast(Iterable[object], rows)


def _used(column_names: Sequence[str]) -> list[str]:
    return [name for name in _USED_COLUMNS if name in column_names]


def _rows_of_batch(batch: Mapping[str, Iterable[object]]) -> list[dict[str, object]]:
    names = _used(list(batch))
    columns = [batch[name] for name in names]
    try:
        return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]
    except (TypeError, ValueError):  # a column is a single value, or the columns differ in length
        raise DataprepError("rows must be a batch, a dataset or a list of rows. Put a single row in a list.") from None


def _as_array(values: object) -> NDArray[np.number]:
    """A tensor goes by way of a list, which works on any device, with gradients, and for types that NumPy lacks."""
    if hasattr(values, "detach") and hasattr(values, "tolist"):
        return np.array(values.tolist())
    return np.asarray(values)


def _guessed_ids(prediction: object) -> NDArray[np.number]:
    if getattr(prediction, "ndim", None) == 2 and hasattr(prediction, "argmax"):
        prediction = prediction.argmax(-1)  # a tensor of logits shrinks on its own device
    guesses = _as_array(prediction)
    if guesses.ndim == 2:  # logits as nested lists
        guesses = guesses.argmax(-1)

    is_list_of_numbers = guesses.ndim == 1 and guesses.dtype.kind in "iuf"
    if not is_list_of_numbers or np.mod(guesses, 1).any():
        raise DataprepError("predictions must hold, for each row, ids [tokens] or logits [tokens, vocabulary].")
    return guesses


def _targets(row: object, meaning_map: MeaningMap | None) -> _Targets:
    if not isinstance(row, Mapping) or not ("labels" in row or "input_ids" in row):
        raise DataprepError("rows must have labels or input_ids. Give a batch, a dataset or a list of rows.")
    labels = _labels(row["labels"] if "labels" in row else row["input_ids"])

    truth: Mapping[str, object]
    if "depth" in row and "sibling_position" in row:
        truth = row
    elif meaning_map is not None and "meaning" in row:
        _check_spelling(labels, meaning_map.sequence(row["meaning"]))
        truth = meaning_map.ground_truth(row["meaning"])
    else:
        raise DataprepError(
            "rows have no depth and sibling_position. Make them with `ground_truth=True`, "
            "or keep their meaning column and pass `meaning_map`."
        )

    targets = _Targets(labels, _as_array(truth["depth"]), _as_array(truth["sibling_position"]))
    shortest = min(map(len, targets))  # the labels or the truth may be padded or cut
    return targets.between(0, shortest)


def _labels(values: object) -> NDArray[np.number]:
    labels = _as_array(values)
    return labels.argmax(-1) if labels.ndim == 2 else labels  # they may be one-hot


def _check_spelling(labels: NDArray[np.number], sequence: list[int]) -> None:
    for label, token in zip(labels.tolist(), sequence, strict=False):
        if label not in (token, _IGNORED_LABEL):
            raise DataprepError("`meaning_map` spells these meanings differently. Pass the map that made the rows.")
