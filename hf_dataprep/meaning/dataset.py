"""`MeaningDataset`: the rows as torch tensors, expanded on demand."""

import copy
import operator
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from hf_dataprep.errors import DataprepError
from hf_dataprep.meaning.expansion import expand, trace
from hf_dataprep.meaning.map import MeaningMap
from hf_dataprep.meaning.options import Options, check_flag, check_share
from hf_dataprep.meaning.sampling import cut, draw_sample

Row = dict[str, torch.Tensor]
_PADDING = {"input_ids": 0, "labels": -100, "token_type_ids": 0, "depth": -1, "sibling_position": -1, "ancestors": -1}


class MeaningDataset(Dataset):
    """The rows of `generate_meaning` as int64 tensors. `ancestors` is [tokens, map.max_depth], padded with -1.

    Attributes:
        map: The `MeaningMap`.
        meanings: Each row's meaning.
        rows_left_out: How many draws became no row, by reason, before any split.

    Example:
        train, validation = hd.MeaningDataset(size=10_000).split(0.95, disjoint=True)
        loader = DataLoader(train, batch_sampler=hd.EqualLengthBatchSampler(train, 16))
    """

    map: MeaningMap
    meanings: np.ndarray
    rows_left_out: dict[str, int]

    def __init__(
        self,
        start: int = 131072,
        end: int = 1048576,
        size: int = 32768,
        seed: int = 42,
        *,
        vocab_size: int = 4096,
        max_subitem: int = 10,
        min_seq_len: int = 2,
        ground_truth: bool = False,
    ) -> None:
        options = Options(start, end, size, seed, vocab_size, max_subitem, min_seq_len, ground_truth)
        self.map, self.meanings, self._generator, self.rows_left_out = draw_sample(options)
        self.ground_truth = options.ground_truth

    @property
    def lengths(self) -> np.ndarray:
        """Each row's length."""
        return self.map.lengths[self.meanings]

    def __len__(self) -> int:
        return len(self.meanings)

    def __iter__(self) -> Iterator[Row]:
        for first in range(0, len(self), 256):
            yield from self.__getitems__(range(first, min(first + 256, len(self))))

    def __getitem__(self, index: Any) -> Row:
        """One row, or `get_batch` of a list or slice."""
        if isinstance(index, slice):
            return self.get_batch(range(len(self))[index])
        return self.get_batch(index) if np.ndim(index) else self.__getitems__([index])[0]

    def __getitems__(self, indices: Iterable[int]) -> list[Row]:
        """`DataLoader` calls this with a whole batch."""
        meanings = self.meanings[[operator.index(index) for index in indices]]
        tokens, starts = expand(self.map._arrays, self.map.vocab_size, meanings)
        flat = {"input_ids": tokens, "labels": tokens, "token_type_ids": np.zeros_like(tokens)}
        if self.ground_truth:
            truth = trace(self.map._arrays, self.map.vocab_size, meanings)
            ancestors = np.full((len(tokens), self.map.max_depth), -1, np.int32)
            ancestors[np.arange(self.map.max_depth) < truth.depth[:, None]] = truth.ancestors
            flat |= {"depth": truth.depth, "sibling_position": truth.sibling_position, "ancestors": ancestors}
        return [
            {"meaning": torch.tensor(meaning)}
            | {name: torch.from_numpy(values[first:stop].astype(np.int64)) for name, values in flat.items()}
            for meaning, (first, stop) in zip(meanings.tolist(), pairwise(starts.tolist()), strict=True)
        ]

    def get_batch(self, indices: Iterable[int], *, pad: bool = False) -> Row:
        """Rows of one length, stacked. With `pad`, any rows, padded on the right and with an `attention_mask`.

        Example:
            batch = dataset.get_batch([0, 1, 2], pad=True)
        """
        rows = self.__getitems__(indices)
        if not rows:
            raise DataprepError("indices is empty. Give at least one row.")
        lengths = torch.tensor([len(row["input_ids"]) for row in rows])
        if not pad and lengths.min() != lengths.max():
            raise DataprepError(
                "These rows differ in length. Take indices from EqualLengthBatchSampler, "
                "or call get_batch(indices, pad=True)."
            )
        batch = {"meaning": torch.stack([row["meaning"] for row in rows])}
        for name, value in _PADDING.items():
            if name in rows[0]:
                batch[name] = pad_sequence([row[name] for row in rows], batch_first=True, padding_value=value)
        if pad:
            batch["attention_mask"] = (torch.arange(lengths.max()) < lengths[:, None]).long()
        return batch

    def split(self, ratio: float, *, disjoint: bool = False) -> tuple["MeaningDataset", "MeaningDataset"]:
        """The first floor(rows × ratio) rows, and the rest. Draws repeat, so the two can share sequences.

        With `disjoint`, equal sequences stay on one side, and the sizes are as near to those as that allows.

        Example:
            train, validation = dataset.split(0.95, disjoint=True)
        """
        first, second = copy.copy(self), copy.copy(self)
        ratio, disjoint = check_share("ratio", ratio), check_flag("disjoint", disjoint)
        first.meanings, second.meanings = cut(self.map, self.meanings, ratio, disjoint)
        return first, second
