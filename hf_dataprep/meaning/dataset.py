"""`MeaningDataset`: the rows as torch tensors, spelled out on demand."""

import copy
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, SupportsIndex, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from hf_dataprep.core.options import Option, Options, init_takes
from hf_dataprep.errors import DataprepError
from hf_dataprep.meaning.map import MeaningMap
from hf_dataprep.meaning.options import DrawOptions
from hf_dataprep.meaning.rows import draw_sample, split_in_two
from hf_dataprep.meaning.trees import spell, trace

Tensors = dict[str, torch.Tensor]  # a row or a batch

_PADDING = {"input_ids": 0, "labels": -100, "token_type_ids": 0, "depth": -1, "sibling_position": -1, "ancestors": -1}
_ROWS_AT_ONCE = 256  # while iterating


@dataclass(frozen=True)
class _SplitOptions(Options):
    ratio: Annotated[float, Option("The first part's share of the rows.", least=0, most=1)]
    disjoint: Annotated[bool, Option("Keep equal sequences on one side.")]


class MeaningDataset(Dataset):
    """The rows of `generate_meaning` as int64 tensors. `ancestors` is [tokens, map.max_depth], padded with -1.

    Attributes:
        map: The `MeaningMap`.
        meanings: Each row's meaning.
        rows_left_out: How many draws became no row, by reason, before any split.

    Example:
        train, validation = hd.MeaningDataset(size=10_000).split(0.95)
        loader = DataLoader(train, batch_sampler=hd.EqualLengthBatchSampler(train, 16))
    """

    map: MeaningMap
    meanings: NDArray[np.int64]
    rows_left_out: dict[str, int]

    @init_takes(DrawOptions)
    def __init__(self, options: DrawOptions) -> None:
        sample = draw_sample(options)
        self.map = sample.map
        self.meanings = sample.meanings
        self.rows_left_out = sample.rows_left_out
        self.ground_truth = options.ground_truth
        self._generator = sample.generator  # `EqualLengthBatchSampler` carries on with it

    @property
    def lengths(self) -> NDArray[np.int64]:
        """Each row's length."""
        return self.map.lengths[self.meanings]

    def __len__(self) -> int:
        return len(self.meanings)

    def __iter__(self) -> Iterator[Tensors]:
        indices = range(len(self))
        for first in indices[::_ROWS_AT_ONCE]:
            yield from self.__getitems__(indices[first : first + _ROWS_AT_ONCE])

    def __getitem__(self, index: SupportsIndex | slice | Iterable[SupportsIndex]) -> Tensors:
        """One row, or `get_batch` of a list or a slice."""
        if isinstance(index, slice):
            return self.get_batch(range(len(self))[index])
        if np.ndim(index) > 0:  # type: ignore[arg-type]
            return self.get_batch(cast(Iterable[SupportsIndex], index))
        [row] = self.__getitems__([cast(SupportsIndex, index)])
        return row

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Tensors]:
        """`DataLoader` calls this with a whole batch."""
        meanings = self.meanings[[operator.index(index) for index in indices]]
        sequences = spell(self.map._hierarchy, meanings)
        joined_columns: dict[str, NDArray[np.integer]] = {
            "input_ids": sequences.tokens,
            "labels": sequences.tokens,
            "token_type_ids": np.zeros_like(sequences.tokens),
        }
        if self.ground_truth:
            joined_columns |= self._joined_truth(meanings)

        rows = []
        for meaning, (start, stop) in zip(meanings.tolist(), pairwise(sequences.starts.tolist()), strict=True):
            row = {"meaning": torch.tensor(meaning)}
            for name, values in joined_columns.items():
                row[name] = torch.from_numpy(values[start:stop].astype(np.int64))
            rows.append(row)
        return rows

    def _joined_truth(self, meanings: NDArray[np.int64]) -> dict[str, NDArray[np.integer]]:
        truth = trace(self.map._hierarchy, meanings)
        levels = np.arange(self.map.max_depth)
        has_ancestor_at_level = levels < truth.depth[:, np.newaxis]  # [tokens, levels]
        ancestors = np.full(has_ancestor_at_level.shape, _PADDING["ancestors"], np.int32)
        ancestors[has_ancestor_at_level] = truth.ancestors
        return {"depth": truth.depth, "sibling_position": truth.sibling_position, "ancestors": ancestors}

    def get_batch(self, indices: Iterable[SupportsIndex], *, pad: bool = False) -> Tensors:
        """Rows of one length, stacked. With `pad`, any rows, padded on the right and with an `attention_mask`.

        Example:
            batch = dataset.get_batch([0, 1, 2], pad=True)
        """
        rows = self.__getitems__(indices)
        if not rows:
            raise DataprepError("`indices` is empty. Give at least one row.")
        lengths = torch.tensor([len(row["input_ids"]) for row in rows])
        if not pad and lengths.min() != lengths.max():
            raise DataprepError(
                "These rows differ in length. Take the indices from EqualLengthBatchSampler, or pass `pad=True`."
            )

        batch = {"meaning": torch.stack([row["meaning"] for row in rows])}
        for name, padding in _PADDING.items():
            if name in rows[0]:
                batch[name] = pad_sequence([row[name] for row in rows], batch_first=True, padding_value=padding)
        if pad:
            positions = torch.arange(lengths.max())
            batch["attention_mask"] = (positions < lengths[:, None]).long()
        return batch

    def split(self, ratio: float, *, disjoint: bool = True) -> tuple["MeaningDataset", "MeaningDataset"]:
        """About that share of the rows, and the rest. Draws repeat, and equal sequences stay on one side.

        Without `disjoint`, it is a plain cut after floor(rows × ratio) rows.

        Example:
            train, validation = dataset.split(0.95)
        """
        options = _SplitOptions(ratio, disjoint)
        first, second = split_in_two(self.map._hierarchy, self.meanings, options.ratio, options.disjoint)
        return self._with_meanings(first), self._with_meanings(second)

    def _with_meanings(self, meanings: NDArray[np.int64]) -> "MeaningDataset":
        part = copy.copy(self)
        part.meanings = meanings
        return part
