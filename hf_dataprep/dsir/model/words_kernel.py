"""Words at full speed. `splitters.split_text` gives the same ones without numba.

Word ends are too irregular to predict, so no loop branches on them. Each byte gets a kind, the kinds of 64 bytes become
bit masks, and arithmetic on the masks gives the words' places. Indices are unsigned, which spares numba a check.
"""

from functools import cache

import numpy as np

from .splitters import LETTER, PUNCTUATION, RESIZED, character_table
from .vectors import copy_32_bytes, kernel, list_bits, load_eight_bytes, lowest_bit, marked_bytes, store_four_bytes

U = np.uint64
ONE, BYTE, WORD = U(1), np.uint8, np.uint32
# Beside the kind: a byte inside a character; the first of a text; a character that two bytes do not settle.
_INNER, _FIRST, _UNSETTLED = 4, 8, 16


@cache
def pair_table(splitter: str) -> np.ndarray:
    """The kind of a byte, by the byte after it and itself. Two bytes settle most characters that stay as they are."""
    table = character_table(splitter)[:0x10000]
    settled = np.where(table & 0xFFFFFF == np.arange(0x10000), table >> 24, _UNSETTLED)
    rows = settled.reshape(-1, 64)  # the characters that share all but their last byte
    pairs = np.full((256, 256), _UNSETTLED, np.uint8)
    pairs[:, :0x80], pairs[:, 0x80:0xC0] = table[:0x80] >> 24, _INNER
    pairs[0x80:0xC0, 0xC0:0xE0] = rows[:32].T
    pairs[0x80:0xC0, 0xE0:0xF0] = np.where(np.ptp(rows, axis=1), _UNSETTLED, rows[:, 0]).reshape(16, 64).T
    return pairs.ravel()


@kernel
def encode_utf8(points: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """`offsets` count characters, and are changed to count bytes."""
    data, size, i = np.empty(4 * len(points), np.uint8), U(0), U(0)
    forms, sizes = np.empty(256, np.uint32), np.empty(256, np.uint8)
    for text in range(len(offsets)):
        while i < U(offsets[text]):
            count = min(U(offsets[text]) - i, U(256))
            for j in range(count):  # each character's bytes as one number, which vectorises
                point = points[i + j]
                more = WORD(point >= 0x80) + WORD(point >= 0x800) + WORD(point >= 0x10000)
                tails = WORD((point >> 12 & 0x3F) << 8 | (point >> 6 & 0x3F) << 16 | (point & 0x3F) << 24 | 0x80808000)
                lead = WORD(0xFF80 >> more & 0xFF | point >> 6 * more)
                forms[j] = WORD(tails >> 8 * (3 - more)) & WORD(0xFFFFFF00) | lead if more else point
                sizes[j] = more + 1
            for j in range(count):
                store_four_bytes(data, size, forms[j])
                size += U(sizes[j])
            i += count
        offsets[text] = size
    return data[:size]


@kernel
def classify(
    data: np.ndarray, offsets: np.ndarray, table: np.ndarray, pairs: np.ndarray, lowered: np.ndarray, kinds: np.ndarray
) -> np.ndarray:
    """Normalise valid UTF-8, each character in its place. Returns the texts where a `RESIZED` one was left."""
    size = U(len(data))
    for i in range(size):  # as if all were ASCII, which vectorises
        byte = data[i]
        is_letter, is_digit = BYTE((byte | BYTE(32)) - BYTE(97)) < 26, BYTE(byte - BYTE(48)) < 10
        is_word = is_letter | is_digit | (byte == 95)
        is_space = (byte == 32) | (BYTE(byte - BYTE(9)) < 5)
        lowered[i] = byte | BYTE(32) * BYTE(is_letter)
        kinds[i] = BYTE(LETTER) if is_word else BYTE(0) if is_space else BYTE(PUNCTUATION)
    lowered[size:], kinds[size:] = 32, 0
    unfinished, count, text = np.empty(len(offsets), np.int64), 0, 0
    for block in range(U(0), size, U(64)):
        if not marked_bytes(lowered, block, 0x80):
            continue
        for step in range(64):
            at = U(block) + U(step)
            kinds[at] = pairs[load_eight_bytes(lowered, at) & U(0xFFFF)]
        leads = marked_bytes(kinds, block, _UNSETTLED)
        while leads:
            i = block + lowest_bit(leads)
            leads &= leads - ONE
            lead, point = U(lowered[i]), U(lowered[i + ONE] & 0x3F)
            if lead < 0xE0:
                point, last = (lead & U(0x1F)) << U(6) | point, i + ONE
            else:
                point, last = (lead & U(0xF)) << U(12) | point << U(6) | U(lowered[i + U(2)] & 0x3F), i + U(2)
                if lead >= 0xF0:
                    point, last = point << U(6) | U(lowered[i + U(3)] & 0x3F), i + U(3)
            entry = U(table[point])
            kinds[i] = entry >> U(24)
            entry &= U(0xFFFFFF)
            if entry == point:
                continue
            if entry == RESIZED:
                while U(offsets[text + 1]) <= i:
                    text += 1
                if not count or unfinished[count - 1] != text:
                    unfinished[count], count = text, count + 1
                continue
            for place in range(last - i):
                lowered[last - U(place)] = U(0x80) | entry & U(0x3F)
                entry >>= U(6)
            lowered[i] = U(0xFF80) >> (last - i) | entry
    for offset in offsets:
        kinds[offset] |= _FIRST
    return unfinished[:count]


@kernel
def join_words(
    lowered: np.ndarray, kinds: np.ndarray, offsets: np.ndarray, joined: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """Write the words into `joined`, each with a space after it, and give each text's first word."""
    first_words, ends = np.empty(len(offsets), np.int64), np.empty(len(starts), np.int32)
    words = ended = letter_before = mark_before = U(0)
    for block in range(U(0), U(offsets[-1] + 1), U(64)):
        letters, marks = marked_bytes(kinds, block, LETTER), marked_bytes(kinds, block, PUNCTUATION)
        inner = marked_bytes(kinds, block, _INNER)
        for _ in range(3):  # a character's kind spreads to its other bytes
            letters |= (letters << ONE | letter_before) & inner
            marks |= (marks << ONE | mark_before) & inner
        after_letters, after_marks = letters << ONE | letter_before, marks << ONE | mark_before
        letter_before, mark_before = letters >> U(63), marks >> U(63)
        cuts = (letters ^ after_letters) | (marks ^ after_marks) | (letters & marks)  # `ALONE` has both bits
        cuts = (cuts | marked_bytes(kinds, block, _FIRST)) & ~inner
        words += list_bits(cuts & (letters | marks), block, starts, words)
        ended += list_bits(cuts & (after_letters | after_marks), block, ends, ended)
    size = word = U(0)
    for text in range(len(offsets)):
        while word < words and starts[word] < offsets[text]:
            start, length = U(starts[word]), U(ends[word] - starts[word])
            copy_32_bytes(lowered, start, joined, size)
            for done in range(U(32), length, U(32)):
                copy_32_bytes(lowered, start + done, joined, size + done)
            joined[size + length], starts[word] = 32, size
            size, word = size + length + ONE, word + ONE
        first_words[text] = word
    starts[words] = size
    return first_words
