"""Which meanings a dataset holds, how they are split, and their rows. Every entry point draws here."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from hf_dataprep.core.wording import counted
from hf_dataprep.errors import DataprepError
from hf_dataprep.meaning.map import MeaningMap
from hf_dataprep.meaning.options import DatasetOptions, DrawOptions
from hf_dataprep.meaning.trees import Hierarchy, grow, in_batches, spell, trace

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


@dataclass(frozen=True)
class Sample:
    map: MeaningMap
    meanings: NDArray[np.int64]  # of the kept rows, in the order drawn
    generator: np.random.RandomState  # as the draw left it
    rows_left_out: dict[str, int]


def draw_sample(options: DrawOptions) -> Sample:
    map_options = options.map_options
    hierarchy, generator = grow(map_options)
    drawn = generator.randint(options.start, options.end, options.size, dtype=np.int64)

    lengths = hierarchy.lengths[drawn]
    kept = drawn[lengths >= options.min_seq_len]
    if len(kept) == 0:
        raise DataprepError(
            f"`min_seq_len={options.min_seq_len}` leaves no rows: the longest sequence drawn has length "
            f"{lengths.max():,}. Lower it, or raise `end`."
        )

    rows_left_out = {}
    if len(kept) < len(drawn):
        rows_left_out["shorter than min_seq_len"] = len(drawn) - len(kept)
    meaning_map = MeaningMap._around(map_options, hierarchy, is_stored=False)
    return Sample(meaning_map, kept, generator, rows_left_out)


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
                f"`validation_share={options.validation_share}` leaves none of {counted(len(meanings), 'row')} "
                f"for {name}. Change it, or draw more different sequences (`size`, `start`, `end`)."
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
