"""`EqualLengthBatchSampler`: batches that need no padding."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from hf_dataprep.errors import DataprepError, check_whole
from hf_dataprep.meaning.options import MAX_SEED, check_flag


def _row_lengths(dataset: Any) -> np.ndarray:
    if isinstance(getattr(dataset, "lengths", None), np.ndarray):
        return dataset.lengths
    try:
        count = len(dataset)
        if hasattr(dataset, "select_columns"):
            tables = dataset.select_columns("input_ids").with_format("arrow").iter(4096)
            return np.concatenate([pc.list_value_length(table["input_ids"]).to_numpy() for table in tables])
        return np.array([len(dataset[index]["input_ids"]) for index in range(count)], np.int64)
    except (TypeError, KeyError, IndexError, ValueError):
        raise DataprepError(
            "dataset must have a length, and rows with input_ids. Give a MeaningDataset or one split of a Dataset."
        ) from None


class EqualLengthBatchSampler:
    """Lists of row indices for `DataLoader(batch_sampler=...)`, each of rows of one length. Every pass is a new epoch.

    Args:
        dataset: A `MeaningDataset`, a `datasets.Dataset`, or any sequence of rows with `input_ids`.
        drop_last: Leave out each length's short batch, and the batches that do not divide among the ranks. Otherwise
            every row is used, and the first batches are repeated to even out the ranks.
        seed: If None, carry on with a `MeaningDataset`'s generator; for any other dataset, 0.
        num_replicas, rank: Every rank gets the same number of batches.

    Example:
        sampler = hd.EqualLengthBatchSampler(dataset, 16, num_replicas=2, rank=0)
        loader = DataLoader(dataset, batch_sampler=sampler)
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        shuffle: bool = True,
        drop_last: bool = True,
        seed: int | None = None,
        *,
        num_replicas: int = 1,
        rank: int = 0,
    ) -> None:
        self.batch_size = check_whole("batch_size", batch_size, 1)
        self.shuffle, self.drop_last = check_flag("shuffle", shuffle), check_flag("drop_last", drop_last)
        self.num_replicas = check_whole("num_replicas", num_replicas, 1)
        self.rank = check_whole("rank", rank, 0, self.num_replicas - 1)
        self.epoch = 0
        inherited = getattr(dataset, "_generator", None)
        if seed is None and isinstance(inherited, np.random.RandomState):
            self._first_generator = inherited
        else:
            self._first_generator = np.random.RandomState(check_whole("seed", 0 if seed is None else seed, 0, MAX_SEED))
        lengths = _row_lengths(dataset)
        self._order = np.argsort(lengths, kind="stable")
        self._group_sizes = np.unique(lengths, return_counts=True)[1]
        if not len(lengths):
            raise DataprepError("dataset has no rows. Give one that has.")
        if not len(self):
            raise DataprepError(
                f"batch_size={self.batch_size:,} leaves too few full batches for num_replicas={self.num_replicas:,}: "
                f"at most {self._group_sizes.max():,} rows share a length. Lower it, or pass drop_last=False."
            )

    def _divide(self, count: Any, by: int) -> Any:
        return count // by if self.drop_last else -(-count // by)

    def __len__(self) -> int:
        return self._divide(int(self._divide(self._group_sizes, self.batch_size).sum()), self.num_replicas)

    @property
    def rows_left_out(self) -> dict[str, int]:
        """How many rows no rank sees in an epoch, by reason."""
        if not self.drop_last:
            return {}
        full, short = np.divmod(self._group_sizes, self.batch_size)
        counts = {"short batch": short.sum(), "uneven ranks": full.sum() % self.num_replicas * self.batch_size}
        return {reason: int(count) for reason, count in counts.items() if count}

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass, as when resuming. The first is 0."""
        self.epoch = check_whole("epoch", epoch, 0, MAX_SEED)

    def _batches(self, epoch: int) -> list[np.ndarray]:
        generator = copy.deepcopy(self._first_generator)
        if epoch:  # seeded afresh, so that resuming need not replay earlier epochs
            generator = np.random.RandomState([*generator.randint(2**32, size=4, dtype=np.uint32), epoch])
        batches = []
        for group in np.split(self._order.copy(), np.cumsum(self._group_sizes)[:-1]):
            if self.shuffle:
                generator.shuffle(group)
            stop = self._divide(len(group), self.batch_size) * self.batch_size
            batches += [group[first : first + self.batch_size] for first in range(0, stop, self.batch_size)]
        order = generator.permutation(len(batches)) if self.shuffle else np.arange(len(batches))
        shared = np.resize(order, len(self) * self.num_replicas)
        return [batches[number] for number in shared[self.rank :: self.num_replicas]]

    def __iter__(self) -> Iterator[list[int]]:
        # A generator, so that the epoch moves on at the first batch: `DataLoader` makes iterators that it never reads.
        batches = self._batches(self.epoch)
        self.epoch += 1
        for batch in batches:
            yield batch.tolist()
