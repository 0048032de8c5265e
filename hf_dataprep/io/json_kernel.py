"""One string column of JSON Lines, without the GIL and without building the other columns.

Arrow's reader builds them all, in memory that grows as rows times distinct keys, and it takes lines that Python
refuses. This takes only strict JSON. At anything else it gives up, and `json_files.parse_line` reads the block.
The data ends in a newline, which no token may hold, so no loop needs another check for the end.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hf_dataprep.engine.jit import kernel

U = np.uint64
ONE = U(1)
FAILED = U(0)  # in place of the position after a token
_DEEPEST, _LONGEST_NUMBER, _MOST_KEYS, _KEY_BYTES = 64, 100, 256, 1 << 14
_NEWLINE, _QUOTE, _BACKSLASH, _COMMA, _COLON, _OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY = b'\n"\\,:{}['
_MINUS, _PLUS, _POINT, _ZERO, _NINE, _E, _UNICODE = b"-+.09eu"
_WORDS = np.frombuffer(b"true\0\0false\0null\0\0", np.uint8).reshape(3, 6)
_ENDS_RUN = np.array([byte < 32 or byte in b'"\\' for byte in range(256)])
_ESCAPES = np.array([dict(zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t', strict=True)).get(byte, 0) for byte in range(256)])
_HEX_DIGITS = np.array([b"0123456789abcdef".find(bytes([byte]).lower()) for byte in range(256)])


class Column(NamedTuple):
    texts: pa.Array
    lines: np.ndarray  # each row's, from 0
    keys: list[str]  # of all the rows, in order of first appearance


@kernel
def _skip_spaces(data: np.ndarray, i: np.uint64) -> np.uint64:
    while data[i] == 32 or data[i] == 13 or data[i] == 9:
        i += ONE
    return i


@kernel
def _skip_digits(data: np.ndarray, i: np.uint64) -> np.uint64:
    start = i
    while _ZERO <= data[i] <= _NINE:
        i += ONE
    return i if U(0) < i - start < U(_LONGEST_NUMBER) else FAILED


@kernel
def _skip_literal(data: np.ndarray, i: np.uint64) -> np.uint64:
    for word in range(3):
        if data[i] == _WORDS[word, 0]:
            length = U(0)
            while _WORDS[word, length] and data[i + length] == _WORDS[word, length]:
                length += ONE
            return FAILED if _WORDS[word, length] else i + length
    i += U(data[i] == _MINUS)
    i = i + ONE if data[i] == _ZERO else _skip_digits(data, i)
    if i and data[i] == _POINT:
        i = _skip_digits(data, i + ONE)
    if i and data[i] | 32 == _E:
        i = _skip_digits(data, i + ONE + U(data[i + ONE] == _MINUS or data[i + ONE] == _PLUS))
    return i


@kernel
def _code_unit(data: np.ndarray, i: np.uint64) -> int:
    """Of a \\uXXXX escape, or -1."""
    if data[i] != _BACKSLASH or data[i + ONE] != _UNICODE:
        return -1
    unit = 0
    for place in range(2, 6):
        digit = _HEX_DIGITS[data[i + U(place)]]
        if digit < 0:
            return -1
        unit = unit << 4 | digit
    return unit


@kernel
def _copy_string(data: np.ndarray, i: np.uint64, out: np.ndarray, size: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Unescape the string that opens at `i` into `out`. Returns the positions after it in both."""
    i += ONE
    while True:
        while not _ENDS_RUN[data[i]]:
            out[size] = data[i]
            i, size = i + ONE, size + ONE
        if data[i] != _BACKSLASH:
            return i + ONE if data[i] == _QUOTE else FAILED, size
        if _ESCAPES[data[i + ONE]]:
            out[size] = _ESCAPES[data[i + ONE]]
            i, size = i + U(2), size + ONE
            continue
        point = _code_unit(data, i)
        i += U(6)
        if 0xD800 <= point < 0xDC00 and 0xDC00 <= _code_unit(data, i) < 0xE000:
            point = 0x10000 + (point - 0xD800 << 10) + _code_unit(data, i) - 0xDC00
            i += U(6)
        if point < 0 or 0xD800 <= point < 0xE000:
            return FAILED, size
        more = int(point >= 0x80) + int(point >= 0x800) + int(point >= 0x10000)
        out[size] = (0xFF80 >> more if more else 0) | point >> 6 * more
        for place in range(1, more + 1):
            out[size + U(place)] = 0x80 | (point >> 6 * (more - place)) & 0x3F
        size += U(more + 1)


@kernel
def _key_number(out: np.ndarray, start: np.uint64, end: np.uint64, keys: np.ndarray, bounds: np.ndarray) -> int:
    """Of the key in `out`, which is added to `keys` if it is new; -1 if there is no room. Unused `bounds` are -1."""
    length = np.int64(end - start)
    for number in range(_MOST_KEYS):
        first, same = bounds[number], 0
        if bounds[number + 1] < 0 and first + length <= _KEY_BYTES:
            bounds[number + 1] = first + length
            for place in range(length):
                keys[first + place] = out[start + U(place)]
        if bounds[number + 1] < 0:
            break
        if bounds[number + 1] - first == length:
            while same < length and keys[first + same] == out[start + U(same)]:
                same += 1
            if same == length:
                return number
    return -1


@kernel
def _read_rows(
    data: np.ndarray, keys: np.ndarray, bounds: np.ndarray, out: np.ndarray, rows: np.ndarray
) -> tuple[int, int]:
    """Copy the values of key 0 to `out`, and give each row its end there and its line.

    Returns the number of rows, or -1, and how many other keys the first row has before that one.
    """
    closers = np.empty(_DEEPEST, np.uint8)
    i = size = U(0)
    count = line = keys_before = 0
    while i < U(len(data)):
        i = _skip_spaces(data, i)
        if data[i] == _NEWLINE:
            i, line = i + ONE, line + 1
            continue
        depth, is_wanted, is_found = 0, False, False
        while True:  # at the start of a value
            byte, is_opened = data[i], False
            if (is_wanted and byte != _QUOTE) or (depth == 0 and byte != _OPEN_OBJECT) or depth == _DEEPEST:
                return -1, 0
            if byte == _QUOTE:
                i, end = _copy_string(data, i, out, size)
                size, is_found, is_wanted = end if is_wanted else size, is_found or is_wanted, False
            elif byte == _OPEN_OBJECT or byte == _OPEN_ARRAY:  # noqa: SIM109 (numba)
                closers[depth] = byte + 2
                i, depth, is_opened = i + ONE, depth + 1, True
            else:
                i = _skip_literal(data, i)
            if i == FAILED:
                return -1, 0
            i = _skip_spaces(data, i)
            while depth and data[i] == closers[depth - 1]:
                i, depth, is_opened = _skip_spaces(data, i + ONE), depth - 1, False
            if depth == 0:
                break
            if not is_opened:
                if data[i] != _COMMA:
                    return -1, 0
                i = _skip_spaces(data, i + ONE)
            if closers[depth - 1] == _CLOSE_OBJECT:
                i, end = _copy_string(data, i, out, size) if data[i] == _QUOTE else (FAILED, size)
                number = _key_number(out, size, end, keys, bounds) if depth == 1 else 1
                if i == FAILED or number < 0 or (number == 0 and is_found) or data[_skip_spaces(data, i)] != _COLON:
                    return -1, 0
                if depth == 1 and count == 0 and not is_found:
                    keys_before = max(keys_before, number)
                i, is_wanted = _skip_spaces(data, _skip_spaces(data, i) + ONE), number == 0
        if not is_found or data[i] != _NEWLINE:
            return -1, 0
        rows[count, 0], rows[count, 1] = size, line
        count += 1
    return count, keys_before


def read_column(data: bytes, name: str) -> Column | None:
    """`data` is whole lines of valid UTF-8. None unless every row has a string under `name`."""
    wanted = np.frombuffer(name.encode(errors="surrogatepass"), np.uint8)
    if not data.endswith(b"\n") or len(wanted) > _KEY_BYTES:
        return None
    keys, bounds = np.empty(_KEY_BYTES, np.uint8), np.full(_MOST_KEYS + 1, -1, np.int64)
    keys[: len(wanted)], bounds[:2] = wanted, (0, len(wanted))
    out, rows = np.empty(len(data), np.uint8), np.empty((len(data) // len('{"":""}\n'), 2), np.int64)
    count, keys_before = _read_rows(np.frombuffer(data, np.uint8), keys, bounds, out, rows)
    if count <= 0:
        return None
    names = [part.tobytes().decode() for part in np.split(keys, bounds[bounds >= 0])[1:-1]]
    names.insert(keys_before, names.pop(0))
    buffers = [None, pa.py_buffer(np.append(0, rows[:count, 0])), pa.py_buffer(out)]
    return Column(pa.Array.from_buffers(pa.large_string(), count, buffers), rows[:count, 1].copy(), names)
