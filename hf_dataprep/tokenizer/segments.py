"""Segments are short stretches of text whose ids do not depend on their neighbours. This cuts and stores them.

A segment is one or more of a pattern's chunks. It is found from a few neighbouring bytes, with no decoding and no
branch, so only the places where every named pattern surely cuts are used:

    He said: "no".⏎⏎Then         He | ␣said | : | ␣"no | ".⏎⏎ | Then

- Before a space, if what stands on either side of it is surely no white space.
- Between an ASCII letter or digit and an ASCII sign. An apostrophe may belong to the word.
- Between a newline and a letter or digit. GPT-2's pattern also cuts before that newline.

Each of these places is beside an ASCII character that nothing joins to, so NFC can be applied to each segment alone.
"""

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.core.intrinsics import bit_count, copy_eight_plus, copy_four, nonzero_bytes, prefetch
from hf_dataprep.core.kernels import kernel
from hf_dataprep.tokenizer.arrays import ONE, THREE, TWO, ZERO, Bytes, Int32s, Int64s, with_room

_B = np.uint8
_SPARE_BOUNDS = 16  # since they are written eight at a time
_EIGHT = np.uint64(8)
_WINDOW = 1 << 14  # bytes whose marks are made at once, which then stay in the processor's cache
_STRETCH = 64  # marks in a mask
_BIT_PLACES = np.array(
    [sorted(range(8), key=lambda bit: not mask >> bit & 1) for mask in range(256)], np.uint32
).ravel()

_U = np.uint64
_RECORD = _U(4)
_SPARE_IDS = 16  # after an array's content, since ids are copied several at a time
_AHEAD = _U(32)  # how many segments early a record is asked for
_ROOM_FOR_MORE = 1.125


class Cutter:
    """Its results are in memory that the next batch uses again."""

    def __init__(self) -> None:
        self._bounds = np.zeros(0, np.uint32)

    def cut(self, data: Bytes, offsets: Int64s, is_gpt2: bool) -> tuple[NDArray[np.uint32], Int64s]:
        """Where each segment starts and the last ends, and each text's first segment."""
        room = len(data) + _SPARE_BOUNDS
        if room > len(self._bounds):
            self._bounds = np.empty(room + room // 4, np.uint32)
        count = _find_cuts(data, offsets, is_gpt2, _BIT_PLACES, self._bounds)
        bounds = self._bounds[:count]
        return bounds, np.searchsorted(bounds, offsets.astype(np.uint32))


@kernel
def _find_cuts(
    data: Bytes,
    offsets: Int64s,
    is_gpt2: bool,
    bit_places: NDArray[np.uint32],
    bounds: NDArray[np.uint32],
) -> np.uint64:
    size = offsets[-1]
    marks = np.empty(_WINDOW + _STRETCH, np.uint8)
    count = ZERO
    text = 0
    for first in range(0, size + 1, _WINDOW):
        length = min(_WINDOW, size + 1 - first)
        # The data's first and last bytes lack a neighbour, and get their marks below.
        skipped = 1 if first == 0 else 0
        around = data[first + skipped - 1 : first + length + 1]
        if len(around) > 2:
            _mark_cuts(around, is_gpt2, marks[skipped:])
        for spare in range(_STRETCH):
            marks[length + spare] = 0

        # A text's ends are cuts. The marks beside them looked into another text, and are taken back.
        while text < len(offsets) and offsets[text] <= first + length:
            at = offsets[text] - first
            if at > 0 and (text == 0 or offsets[text - 1] < offsets[text] - 1):
                marks[at - 1] = 0
            if at == length:
                break
            marks[at] = 1
            text += 1

        # The marks become a mask, and each byte of that the list of its bits.
        for stretch in range(0, length, _STRETCH):
            mask = nonzero_bytes(marks, np.uint64(stretch))
            for step in range(8):
                shift = np.uint64(step) * _EIGHT
                bits = mask >> shift & np.uint64(0xFF)
                copy_eight_plus(bit_places, bits * _EIGHT, bounds, count, np.uint64(first + stretch) + shift)
                count += bit_count(bits)
    return count


@kernel
def _mark_cuts(around: Bytes, is_gpt2: bool, marks: Bytes) -> None:
    """Set `marks[i]` if there is a cut before `around[i + 1]`. Arithmetic on single bytes lets the loop vectorise."""
    for at in range(np.uint64(len(around) - 2)):
        before = around[at]
        byte = around[at + ONE]
        after = around[at + TWO]

        # The white space beyond ASCII starts with C2, E1, E2 or E3.
        after_is_solid = (after > _B(32)) & (after != _B(0xC2)) & (_B(after - _B(0xE1)) > _B(2))
        before_space = (byte == _B(32)) & ((_B(before - _B(33)) < _B(94)) | after_is_solid)

        is_sign = (_B(byte - _B(33)) < _B(94)) & (byte != _B(39)) & ~_is_alphanumeric(byte)
        before_sign = is_sign & _is_alphanumeric(before)

        after_newline = (before == _B(10)) & _starts_word(byte)
        before_newline = is_gpt2 & (byte == _B(10)) & _starts_word(after)
        marks[at] = before_space | before_sign | after_newline | before_newline


@kernel
def _is_alphanumeric(byte: np.uint8) -> np.bool_:
    return (_B(_B(byte | _B(32)) - _B(97)) < _B(26)) | (_B(byte - _B(48)) < _B(10))


@kernel
def _starts_word(byte: np.uint8) -> np.bool_:
    """Or some other character of two bytes, from U+00C0 on. None of those is white space, or a slash."""
    return _is_alphanumeric(byte) | (_B(byte - _B(0xC3)) < _B(0xE0 - 0xC3))


class SegmentIds:
    """The ids of numbered segments, laid out so that a batch's are quick to copy.

    Each segment has a record of four numbers. Most have up to three ids, which stand in it, and so cost one read:

        first id | second id | third id | how many        or        where its ids start | - | - | how many
    """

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
