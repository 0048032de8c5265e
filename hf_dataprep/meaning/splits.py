"""Divides a dataset's meanings between training and validation."""

from itertools import pairwise

import numpy as np
import xxhash
from numpy.typing import NDArray

from hf_dataprep.errors import DataprepError
from hf_dataprep.meaning.options import DatasetOptions
from hf_dataprep.meaning.trees.hierarchy import Hierarchy
from hf_dataprep.meaning.trees.spelling import in_batches, spell


def named_splits(
    hierarchy: Hierarchy, meanings: NDArray[np.int64], options: DatasetOptions
) -> dict[str, NDArray[np.int64]]:
    if options.validation_share == 0:
        return {"train": meanings}

    train_share = round(1 - options.validation_share, 12)  # 1 - 0.07 is just under 0.93 in floats
    train, validation = split_in_two(hierarchy, meanings, train_share, options.disjoint)
    splits = {"train": train, "validation": validation}
    for name, split in splits.items():
        if len(split) == 0:
            raise DataprepError(
                f"`validation_share={options.validation_share}` leaves none of the {len(meanings):,} rows for {name}. "
                "Change it, or draw more different sequences (`size`, `start`, `end`)."
            )
    return splits


def split_in_two(
    hierarchy: Hierarchy, meanings: NDArray[np.int64], first_share: float, disjoint: bool
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Two parts that hold every row between them, each in its order. If `disjoint`, they share no sequence."""
    wanted = int(len(meanings) * first_share)
    if not disjoint:
        return meanings[:wanted], meanings[wanted:]

    # Equal sequences form a group, and the first part takes as many whole groups as come nearest to its size.
    # Groups go in the order of their hashes. In order of appearance, common sequences would never be in the second.
    hashes = _sequence_hashes(hierarchy, meanings)
    _, group_of_row, group_sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    rows_before_group = np.concatenate([[0], np.cumsum(group_sizes)])
    num_groups = np.abs(rows_before_group - wanted).argmin()
    is_in_first = group_of_row < num_groups
    return meanings[is_in_first], meanings[~is_in_first]


def count_leaks(hierarchy: Hierarchy, train: NDArray[np.int64], validation: NDArray[np.int64]) -> int:
    """How many validation rows have a sequence that is also in train."""
    is_leaked = np.isin(_sequence_hashes(hierarchy, validation), _sequence_hashes(hierarchy, train))
    return int(is_leaked.sum())


def _sequence_hashes(hierarchy: Hierarchy, meanings: NDArray[np.int64]) -> NDArray[np.uint64]:
    """Two meanings can spell the same sequence, so tokens are hashed. A collision only ties two rows together."""
    hashes = np.empty(len(meanings), np.uint64)
    done = 0
    for batch in in_batches(hierarchy, meanings):
        sequences = spell(hierarchy, batch)
        tokens = sequences.tokens.astype("<i4", copy=False).data  # the same bytes on any machine
        spans = pairwise(sequences.starts.tolist())
        hashes[done : done + len(batch)] = [xxhash.xxh3_64_intdigest(tokens[start:stop]) for start, stop in spans]
        done += len(batch)
    return hashes
