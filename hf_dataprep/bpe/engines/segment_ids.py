"""The ids of numbered segments, laid out so that a batch's are quick to copy.

Each segment has a record of four numbers. Most have up to three ids, which stand in it, and so cost one read:

    first id | second id | third id | how many        or        where its ids start | - | - | how many
"""

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.bpe.arrays import THREE, ZERO, Int32s, Int64s, with_room
from hf_dataprep.engine.intrinsics import copy_eight_plus, copy_four, prefetch
from hf_dataprep.engine.jit import kernel

_U = np.uint64
_RECORD = _U(4)
_SPARE_IDS = 16  # after an array's content, since ids are copied several at a time
_AHEAD = _U(32)  # how many segments early a record is asked for
_ROOM_FOR_MORE = 1.125


class SegmentIds:
    def __init__(self) -> None:
        self._records = np.zeros(0, np.int32)
        self._num_records = 0
        self._long_ids = np.zeros(0, np.int32)  # of the segments that have more than three, end to end
        self._num_long_ids = 0
        self._ids_per_segment = 0.0  # in the last batch

    def add(self, ids: Int32s, offsets: Int64s) -> None:
        """For the next numbers."""
        first = self._num_records
        self._num_records += len(offsets) - 1
        self._records = with_room(self._records, 4 * self._num_records)
        self._long_ids = with_room(self._long_ids, self._num_long_ids + len(ids) + _SPARE_IDS)
        self._num_long_ids = _store(ids, offsets, self._records[4 * first :], self._long_ids, self._num_long_ids)

    def expand(self, numbers: NDArray[np.uint32], firsts: Int64s) -> tuple[Int32s, Int64s]:
        """The ids of all texts end to end, and where each text's ids start. `firsts` has each text's first segment."""
        offsets = np.zeros(len(firsts), np.int64)
        # Counting the ids beforehand would take a pass of its own, so their room is guessed from the last batch.
        ids = np.empty(int(_ROOM_FOR_MORE * self._ids_per_segment * len(numbers)) + _SPARE_IDS, np.int32)
        _copy_ids(self._records, self._long_ids, numbers, firsts, ids, offsets)
        total = int(offsets[-1])
        if total + _SPARE_IDS > len(ids):
            ids = np.empty(total + _SPARE_IDS, np.int32)
            _copy_ids(self._records, self._long_ids, numbers, firsts, ids, offsets)
        self._ids_per_segment = total / max(len(numbers), 1)
        return ids[:total], offsets


@kernel
def _store(ids: Int32s, offsets: Int64s, records: Int32s, long_ids: Int32s, num_long_ids: int) -> int:
    """Returns `num_long_ids` anew."""
    for segment in range(len(offsets) - 1):
        start = offsets[segment]
        length = offsets[segment + 1] - start
        records[4 * segment + 3] = length
        if length <= 3:
            for at in range(length):
                records[4 * segment + at] = ids[start + at]
        else:
            records[4 * segment] = num_long_ids
            for at in range(length):
                long_ids[num_long_ids + at] = ids[start + at]
            num_long_ids += length
    return num_long_ids


@kernel
def _copy_ids(
    records: Int32s, long_ids: Int32s, numbers: NDArray[np.uint32], firsts: Int64s, ids: Int32s, offsets: Int64s
) -> None:
    """Fill `offsets`, and `ids` as far as it has room. The next segment's ids overwrite those that were too many."""
    room = _U(len(ids) - _SPARE_IDS)
    last = _U(len(numbers) - 1)
    written = ZERO
    for text in range(len(firsts) - 1):
        for segment in range(_U(firsts[text]), _U(firsts[text + 1])):
            prefetch(records, numbers[min(segment + _AHEAD, last)] * _RECORD)
            record = numbers[segment] * _RECORD
            length = _U(records[record + THREE])
            if length <= THREE:
                copy_four(records, record, ids, min(written, room))
            elif written + length <= room:
                start = _U(records[record])
                copied = ZERO
                while copied < length:
                    copy_eight_plus(long_ids, start + copied, ids, written + copied, ZERO)
                    copy_eight_plus(long_ids, start + copied + _U(8), ids, written + copied + _U(8), ZERO)
                    copied += _U(16)
            written += length
        offsets[text + 1] = written
