"""Words at full speed. `split_text` in `remote/dsir.py` is the plain twin, and the tables here follow from its rules.

Word ends are too irregular to predict, so no loop branches on them. `_classify` gives each byte a kind. `_join_words`
turns the kinds of a stretch of 64 bytes into bit masks, and finds the words by arithmetic on those:

    text           i t ' s   o k
    letters        1 1 0 1 0 1 1 0
    punctuation    0 0 1 0 0 0 0 0
    boundaries     1 0 1 1 1 1 0 1    where either mask differs from the byte before
    starts         1 0 1 1 0 1 0 0    boundaries at a byte of a word
    ends           0 0 1 1 1 0 0 1    boundaries after a byte of a word

Arrays are read and written in whole stretches, so each needs `SLACK` spare entries at its end.
"""

from functools import cache

import numpy as np
import regex
from numpy.typing import NDArray

from hf_dataprep.core.intrinsics import copy_32_bytes, list_bits, lowest_bit, marked_bytes, word_at
from hf_dataprep.core.kernels import kernel
from hf_dataprep.remote.dsir import SLACK, UNSPACED, Words, check_batch_size, normalize_text
from hf_dataprep.remote.dsir_settings import Splitter

# Unsigned indices spare numba a check for negative ones. Constants are cast too, since uint64 + int64 is a float.
U = np.uint64
ONE = U(1)
BYTE = np.uint8

# The kinds of character. A run of letters is a word, and so is a run of punctuation.
_SPACE = 0b00
_LETTER = 0b01
_PUNCTUATION = 0b10
_ALONE = _LETTER | _PUNCTUATION  # a word by itself

# An entry of `_character_table` is a kind in the top byte, and a code point below it.
_KIND_SHIFT = 24
_POINT_MASK = 0xFFFFFF
_NEEDS_PYTHON = 0xFFFFFF  # stands for a lower case that has another size in UTF-8, or that depends on the context
_ASSIGNED_RANGES = [(0, 0x40000), (0xE0000, 0xE1000)]  # Unicode's first four planes, and its variation selectors

# Marks that a byte can have beside its kind.
_CONTINUES = 4  # it is not the first byte of its character
_STARTS_TEXT = 8
_UNSETTLED = 16  # its character has to be decoded and looked up

_NOT_ASCII = 0x80
_CASE_BIT = BYTE(0x20)
_BLANK = ord(" ")
_TAB = ord("\t")  # the first of ASCII's five other spaces
_UNDERSCORE = ord("_")
_LOWER_A = ord("a")
_DIGIT_ZERO = ord("0")


def split_utf8(data: NDArray[np.uint8], offsets: NDArray[np.int64], splitter: Splitter) -> Words:
    """Lower and split texts in Arrow's layout, which must be valid UTF-8."""
    check_batch_size(len(data))
    _keep_freed_memory()
    characters = _character_table(splitter)
    pairs = _pair_table(splitter)
    lowered, kinds = np.empty((2, len(data) + SLACK), np.uint8)
    needs_python = _classify(data, offsets, characters, pairs, lowered, kinds)
    if needs_python.any():
        data, offsets = _lower_in_python(data, offsets, np.flatnonzero(needs_python).tolist())
        lowered, kinds = np.empty((2, len(data) + SLACK), np.uint8)
        _classify(data, offsets, characters, pairs, lowered, kinds)

    joined = np.empty(2 * len(data) + SLACK, np.uint8)  # at worst, each byte is a word and gets a space
    starts = np.empty(len(data) + SLACK, np.int32)
    first_words = _join_words(lowered, kinds, offsets, joined, starts)
    num_words = first_words[-1]
    return Words(joined, starts[: num_words + 1], first_words)


@cache
def _keep_freed_memory() -> None:
    """Allocate and free one large array, so that later batches reuse memory and do not fault it in anew.

    glibc holds on to twice the largest allocation yet freed, up to 32 MB, and gives the rest back to the system.
    A batch's arrays add up to more than twice their largest.
    """
    np.empty(30 << 20, np.uint8)


def _lower_in_python(
    data: NDArray[np.uint8], offsets: NDArray[np.int64], text_numbers: list[int]
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """New data and offsets, in which the numbered texts are lowered. That can change their sizes."""
    view = data.data
    bounds = offsets.tolist()
    sizes = np.diff(offsets)
    segments: list[bytes | memoryview] = []
    copied = 0
    for number in text_numbers:
        start, end = bounds[number : number + 2]
        lowered = str(view[start:end], "utf-8").lower().encode()
        segments += [view[copied:start], lowered]
        sizes[number] = len(lowered)
        copied = end
    segments.append(view[copied:])
    return np.frombuffer(b"".join(segments), np.uint8), np.append(0, np.cumsum(sizes))


@cache
def _character_table(splitter: Splitter) -> NDArray[np.uint32]:
    """For each code point, the code point that it is normalised to, and the kind of that one."""
    # Unassigned and private characters stay as they are, and count as punctuation.
    table = np.arange(0x110000, dtype=np.uint32)
    table |= _PUNCTUATION << _KIND_SHIFT
    points = np.concatenate([np.arange(start, end, dtype="<u4") for start, end in _ASSIGNED_RANGES])
    table[points] = _entries(points.copy(), splitter)
    return table


def _entries(points: NDArray[np.uint32], splitter: Splitter) -> NDArray[np.uint32]:
    """One text that holds all these characters is lowered and classified in a few calls. They start from U+0000."""
    points[ord("İ")] = ord("i")  # it lowers to two characters, which would shift all the rest
    every_character = points.tobytes().decode("utf-32-le", "surrogatepass")
    normalized = normalize_text(every_character, splitter)
    lowered = np.frombuffer(normalized.encode("utf-32-le", "surrogatepass"), "<u4").copy()

    changed = np.flatnonzero(lowered != points)
    resized = changed[_utf8_sizes(points[changed]) != _utf8_sizes(lowered[changed])]
    lowered[resized] = _NEEDS_PYTHON
    lowered[ord("İ")] = _NEEDS_PYTHON
    lowered[ord("Σ")] = _NEEDS_PYTHON  # it is ς at the end of a word, and σ elsewhere
    return lowered | (_kinds(normalized, splitter) << _KIND_SHIFT)


def _utf8_sizes(points: NDArray[np.uint32]) -> NDArray[np.intp]:
    return 1 + np.searchsorted([0x80, 0x800, 0x10000], points, side="right")


def _kinds(text: str, splitter: Splitter) -> NDArray[np.uint32]:
    """The kind of each character of `text`."""
    rules = {r"\w+": _LETTER, r"\s+": _SPACE}
    if splitter == "default":
        rules[f"[{UNSPACED}]+"] = _ALONE  # last, so that it overrules the others
    kinds = np.full(len(text), _PUNCTUATION, np.uint32)
    for pattern, kind in rules.items():
        for match in regex.finditer(pattern, text):
            kinds[match.start() : match.end()] = kind
    return kinds


@cache
def _pair_table(splitter: Splitter) -> NDArray[np.uint8]:
    """The kind of a byte, indexed by it and the byte after it, as a little-endian pair.

    Two bytes settle most characters that normalising leaves as they are. The rest are marked `_UNSETTLED`.
    """
    entries = _character_table(splitter)[:0x10000]
    kinds = entries >> _KIND_SHIFT
    is_unchanged = (entries & _POINT_MASK) == np.arange(0x10000)
    groups = np.where(is_unchanged, kinds, _UNSETTLED).reshape(-1, 64)  # characters that differ only in their last byte
    group_kinds = np.where(np.ptp(groups, axis=1) == 0, groups[:, 0], _UNSETTLED)

    continuations = slice(0x80, 0xC0)
    pairs = np.full((256, 256), _UNSETTLED, np.uint8)  # [next byte, byte]
    pairs[:, :0x80] = kinds[:0x80]
    pairs[:, continuations] = _CONTINUES
    pairs[continuations, 0xC0:0xE0] = groups[:32].T  # characters of two bytes
    pairs[continuations, 0xE0:0xF0] = group_kinds.reshape(16, 64).T  # of three bytes, where the third does not matter
    return pairs.ravel()


@kernel
def _classify(
    data: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    characters: NDArray[np.uint32],
    pairs: NDArray[np.uint8],
    lowered: NDArray[np.uint8],
    kinds: NDArray[np.uint8],
) -> NDArray[np.bool_]:
    """Normalise valid UTF-8 into `lowered`, each character where it stands, and give each byte its kind.

    Returns, for each text, whether it holds a character that only Python can lower.
    """
    _classify_as_ascii(data, lowered, kinds)
    needs_python = np.zeros(len(offsets) - 1, np.bool_)
    text = 0
    for stretch in range(U(0), U(len(data)), U(64)):
        if not marked_bytes(lowered, stretch, _NOT_ASCII):
            continue
        for step in range(64):
            byte = U(stretch) + U(step)
            kinds[byte] = pairs[word_at(lowered, byte) & U(0xFFFF)]

        unsettled = marked_bytes(kinds, stretch, _UNSETTLED)
        while unsettled:
            first = stretch + lowest_bit(unsettled)
            unsettled &= unsettled - ONE
            point, continuations = _decode(word_at(lowered, first))
            entry = U(characters[point])
            kinds[first] = entry >> U(_KIND_SHIFT)
            lower = entry & U(_POINT_MASK)
            if lower == point:
                continue
            if lower == _NEEDS_PYTHON:
                while U(offsets[text + 1]) <= first:
                    text += 1
                needs_python[text] = True
                continue
            # Write the lower case over the character, from its last byte back.
            for back in range(continuations):
                lowered[first + continuations - U(back)] = U(0x80) | (lower & U(0x3F))
                lower >>= U(6)
            lowered[first] = (U(0xFF80) >> continuations) | lower

    for offset in offsets:
        kinds[offset] |= _STARTS_TEXT
    return needs_python


@kernel
def _classify_as_ascii(data: NDArray[np.uint8], lowered: NDArray[np.uint8], kinds: NDArray[np.uint8]) -> None:
    """Right for ASCII, and it copies other bytes as they are. Arithmetic on single bytes lets the loop vectorise."""
    size = U(len(data))
    for i in range(size):
        byte = data[i]
        is_letter = BYTE((byte | _CASE_BIT) - BYTE(_LOWER_A)) < 26
        is_digit = BYTE(byte - BYTE(_DIGIT_ZERO)) < 10
        is_in_word = is_letter | is_digit | (byte == _UNDERSCORE)
        is_space = (byte == _BLANK) | (BYTE(byte - BYTE(_TAB)) < 5)
        other_kind = BYTE(_SPACE) if is_space else BYTE(_PUNCTUATION)
        lowered[i] = byte | (_CASE_BIT * BYTE(is_letter))
        kinds[i] = BYTE(_LETTER) if is_in_word else other_kind
    lowered[size:] = _BLANK
    kinds[size:] = _SPACE


@kernel
def _decode(eight_bytes: np.uint64) -> tuple[np.uint64, np.uint64]:
    """The code point of the first character in these bytes, which is not ASCII, and how many bytes follow its lead."""
    lead = eight_bytes & U(0xFF)
    tail = (eight_bytes >> U(8)) & U(0x3F)
    if lead < U(0xE0):
        return ((lead & U(0x1F)) << U(6)) | tail, ONE
    tail = (tail << U(6)) | ((eight_bytes >> U(16)) & U(0x3F))
    if lead < U(0xF0):
        return ((lead & U(0x0F)) << U(12)) | tail, U(2)
    tail = (tail << U(6)) | ((eight_bytes >> U(24)) & U(0x3F))
    return ((lead & U(0x07)) << U(18)) | tail, U(3)


@kernel
def _join_words(
    lowered: NDArray[np.uint8],
    kinds: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    joined: NDArray[np.uint8],
    starts: NDArray[np.int32],
) -> NDArray[np.int64]:
    """Fill `joined` and `starts` as `Words` describes them, and return its `first_words`."""
    ends = np.empty(len(starts), np.int32)
    num_words = _find_words(kinds, U(offsets[-1]), starts, ends)

    first_words = np.empty(len(offsets), np.int64)
    word = U(0)
    written = U(0)
    for text in range(len(offsets)):
        while word < num_words and starts[word] < offsets[text]:
            start = U(starts[word])
            length = U(ends[word] - starts[word])
            copy_32_bytes(lowered, start, joined, written)  # the next word overwrites what is too much
            for copied in range(U(32), length, U(32)):
                copy_32_bytes(lowered, start + copied, joined, written + copied)
            joined[written + length] = _BLANK
            starts[word] = written  # from here on it counts in `joined`
            written += length + ONE
            word += ONE
        first_words[text] = word
    starts[num_words] = written
    return first_words


@kernel
def _find_words(
    kinds: NDArray[np.uint8], size: np.uint64, starts: NDArray[np.int32], ends: NDArray[np.int32]
) -> np.uint64:
    """List where each word starts and ends, and return how many there are."""
    num_starts = U(0)
    num_ends = U(0)
    letter_before = U(0)  # the last bit of the stretch before
    punctuation_before = U(0)
    for stretch in range(U(0), size + ONE, U(64)):
        letters = marked_bytes(kinds, stretch, _LETTER)
        punctuation = marked_bytes(kinds, stretch, _PUNCTUATION)
        continues = marked_bytes(kinds, stretch, _CONTINUES)
        for _ in range(3):  # a character's kind spreads to its other bytes
            letters |= ((letters << ONE) | letter_before) & continues
            punctuation |= ((punctuation << ONE) | punctuation_before) & continues

        after_letter = (letters << ONE) | letter_before
        after_punctuation = (punctuation << ONE) | punctuation_before
        letter_before = letters >> U(63)
        punctuation_before = punctuation >> U(63)

        kind_changes = (letters ^ after_letter) | (punctuation ^ after_punctuation)
        alone = letters & punctuation
        boundaries = (kind_changes | alone | marked_bytes(kinds, stretch, _STARTS_TEXT)) & ~continues
        num_starts += list_bits(boundaries & (letters | punctuation), stretch, starts, num_starts)
        num_ends += list_bits(boundaries & (after_letter | after_punctuation), stretch, ends, num_ends)
    return num_starts
