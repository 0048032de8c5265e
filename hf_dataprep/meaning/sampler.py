"""`EqualLengthBatchSampler`: batches that need no padding."""

import copy
from collections.abc import Iterator, Mapping, Sized
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Protocol

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dataprep.core.options import Option, Options, init_takes
from hf_dataprep.core.wording import counted
from hf_dataprep.errors import DataprepError, check_whole
from hf_dataprep.meaning.options import MAX_SEED


class IndexedRows(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Mapping[str, Sized]: ...


@dataclass(frozen=True)
class SamplerOptions(Options):
    dataset: Annotated[
        IndexedRows,
        Option("A MeaningDataset, a datasets.Dataset, or any sequence of rows with input_ids.", role="data"),
    ]
    batch_size: Annotated[int, Option("Rows in a batch.", least=1)]
    shuffle: Annotated[bool, Option("Give each epoch a new order. Otherwise lengths ascend.")] = True
    drop_last: Annotated[
        bool,
        Option(
            "Leave out each length's short batch, and the batches that do not divide among the ranks. "
            "Otherwise every row is used, and the first batches are repeated to even out the ranks."
        ),
    ] = False
    seed: Annotated[
        int | None,
        Option(
            "If None, carry on with a MeaningDataset's generator; for any other dataset, 0.", least=0, most=MAX_SEED
        ),
    ] = None
    _: KW_ONLY
    num_replicas: Annotated[
        int,
        Option(
            "How many ranks there are. Each gets as many batches. Leave it if Accelerate shards the loader.", least=1
        ),
    ] = 1
    rank: Annotated[int, Option("Which of them this is, from 0.", least=0)] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("rank", self.rank, 0, self.num_replicas - 1)


class EqualLengthBatchSampler:
    """Lists of row indices for `DataLoader(batch_sampler=...)`, each of rows of one length. Every pass is a new epoch.

    Example:
        sampler = hd.EqualLengthBatchSampler(dataset, 16, num_replicas=2, rank=0)
        loader = DataLoader(dataset, batch_sampler=sampler)
    """

    @init_takes(SamplerOptions)
    def __init__(self, options: SamplerOptions) -> None:
        self.batch_size = options.batch_size
        self.shuffle = options.shuffle
        self.drop_last = options.drop_last
        self.num_replicas = options.num_replicas
        self.rank = options.rank
        self.epoch = 0
        self._first_generator = _first_generator(options.dataset, options.seed)

        lengths = _row_lengths(options.dataset)
        if len(lengths) == 0:
            raise DataprepError("`dataset` has no rows. Give one that has.")
        # Rows of one length are a group.
        self._rows_by_length = np.argsort(lengths, kind="stable")
        _, self._group_sizes = np.unique(lengths, return_counts=True)
        if len(self) == 0:
            raise DataprepError(
                f"`batch_size={self.batch_size}` leaves too few full batches for `num_replicas={self.num_replicas}`: "
                f"no length has more than {counted(self._group_sizes.max(), 'row')}. "
                "Lower it, or leave `drop_last` off."
            )

    def __len__(self) -> int:
        num_batches = sum(self._divide(size, self.batch_size) for size in self._group_sizes.tolist())
        return self._divide(num_batches, self.num_replicas)

    def __iter__(self) -> Iterator[list[int]]:
        # A generator, so that the epoch moves on at the first batch: `DataLoader` makes iterators that it never reads.
        batches = self._batches(self.epoch)
        self.epoch += 1
        for batch in batches:
            yield batch.tolist()

    @property
    def rows_left_out(self) -> dict[str, int]:
        """How many rows no rank sees in an epoch, by reason."""
        if not self.drop_last:
            return {}
        full_batches, spare_rows = np.divmod(self._group_sizes, self.batch_size)
        spare_batches = int(full_batches.sum()) % self.num_replicas
        counts = {"short batch": int(spare_rows.sum()), "uneven ranks": spare_batches * self.batch_size}
        return {reason: count for reason, count in counts.items() if count > 0}

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass, as when resuming. The first is 0."""
        self.epoch = check_whole("epoch", epoch, 0, MAX_SEED)

    def _divide(self, count: int, divisor: int) -> int:
        """Rounds down if what is left over is dropped, and up if it is kept."""
        if self.drop_last:
            return count // divisor
        return (count + divisor - 1) // divisor

    def _generator(self, epoch: int) -> np.random.RandomState:
        """Each later epoch is seeded afresh, so that resuming need not replay the earlier ones."""
        generator = copy.deepcopy(self._first_generator)
        if epoch == 0:
            return generator
        seed_words = generator.randint(2**32, size=4, dtype=np.uint32)
        return np.random.RandomState([*seed_words, epoch])

    def _batches(self, epoch: int) -> list[NDArray[np.intp]]:
        generator = self._generator(epoch)
        group_ends = np.cumsum(self._group_sizes)
        batches = []
        for group in np.split(self._rows_by_length.copy(), group_ends[:-1]):
            if self.shuffle:
                generator.shuffle(group)
            for number in range(self._divide(len(group), self.batch_size)):
                first = number * self.batch_size
                batches.append(group[first : first + self.batch_size])

        order = generator.permutation(len(batches)) if self.shuffle else np.arange(len(batches))
        # `resize` cuts off the spare batches, or repeats the first ones, so that the ranks get equally many.
        order_for_all_ranks = np.resize(order, len(self) * self.num_replicas)
        return [batches[number] for number in order_for_all_ranks[self.rank :: self.num_replicas]]


def _first_generator(dataset: IndexedRows, seed: int | None) -> np.random.RandomState:
    if seed is not None:
        return np.random.RandomState(seed)
    inherited = getattr(dataset, "_generator", None)  # a `MeaningDataset` has one
    if isinstance(inherited, np.random.RandomState):
        return inherited
    return np.random.RandomState(0)


def _row_lengths(dataset: IndexedRows) -> NDArray[np.integer]:
    known_lengths = getattr(dataset, "lengths", None)  # a `MeaningDataset` has them
    if isinstance(known_lengths, np.ndarray):
        return known_lengths
    try:
        num_rows = len(dataset)
        if hasattr(dataset, "select_columns"):  # a `datasets.Dataset`, whose lists Arrow measures without decoding
            tables = dataset.select_columns("input_ids").with_format("arrow").iter(4096)
            return np.concatenate([pc.list_value_length(table["input_ids"]).to_numpy() for table in tables])
        return np.array([len(dataset[index]["input_ids"]) for index in range(num_rows)], np.int64)
    except (TypeError, KeyError, IndexError, ValueError):  # all from the user's object
        raise DataprepError(
            "`dataset` must have a length, and rows with input_ids. Give a MeaningDataset or one split of a Dataset."
        ) from None
