"""What the junk score is made of: how broken, strange and repeated a text is, in any script.

The labelled texts are two excerpts of 500 characters with no line breaks. So texts are measured in excerpts of that
size, and all white space is one space.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import regex
from numpy.typing import NDArray

from hf_dataprep.core.kernels import kernel
from hf_dataprep.core.languages import Reading

STATISTICS = (
    "breaks for each word",  # a number, a symbol, an ellipsis, a capital inside a sentence, or a gap in Chinese
    "longest stretch without a full stop",
    "repeated runs of 5 characters",
    "repeated runs of 10 characters",
    "n-grams that are rare in the language",
    "bytes that the language detector cannot read",
)

EXCERPT_CHARACTERS = 1000
_MOST_EXCERPTS = 3
_CHARACTERS_FOR_EACH = 3000
_SLOT_BITS = 16

SYMBOL, SPACE, LETTER, CAPITAL, DIGIT, ALONE, STOP, PAUSE, HYPHEN = range(9)
_PATTERNS = {
    SPACE: r"\s",
    LETTER: r"[\p{L}\p{M}\p{Cf}]",
    CAPITAL: r"\p{Lu}",
    DIGIT: r"\p{N}",
    ALONE: r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc]",  # a word by itself
    STOP: r"\p{Sentence_Terminal}",
    PAUSE: r"[,，،、\"'\p{Pi}\p{Pf}„「」\u0f0b]",  # what any sentence may have
    HYPHEN: "-",
}


def statistics(texts: Sequence[str], reading: Reading) -> NDArray[np.float64]:
    """By text, the square roots of `STATISTICS`, which are less skewed than they are."""
    by_text = [_excerpts(text) for text in texts]
    excerpts = [excerpt for some in by_text for excerpt in some]
    points = np.frombuffer("".join(excerpts).encode("utf-32-le", "replace"), np.uint32)
    measured = _measure(points, np.cumsum([0, *map(len, excerpts)]), character_kinds())
    bounds = np.cumsum([0, *map(len, by_text)])
    means = np.add.reduceat(measured, bounds[:-1]) / np.diff(bounds)[:, None]
    return np.sqrt(np.column_stack([means, *reading.strangeness()]))


def _excerpts(text: str) -> list[str]:
    count = min(len(text) // _CHARACTERS_FOR_EACH + 1, _MOST_EXCERPTS)
    starts = [max(len(text) * (2 * number + 1) // (2 * count) - EXCERPT_CHARACTERS // 2, 0) for number in range(count)]
    return [text[start : start + EXCERPT_CHARACTERS] for start in starts]


@cache
def character_kinds() -> NDArray[np.uint8]:
    """By code point, up to the emoji. A later pattern overrides an earlier one."""
    characters = np.arange(0x1F000, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    kinds = np.full(len(characters), SYMBOL, np.uint8)
    for kind, pattern in _PATTERNS.items():
        for run in regex.finditer(f"{pattern}+", characters):
            kinds[run.start() : run.end()] = kind
    return kinds


@kernel
def _measure(points: NDArray[np.uint32], offsets: NDArray[np.int64], kinds: NDArray[np.uint8]) -> NDArray[np.float64]:
    measured = np.zeros((len(offsets) - 1, 4))
    seen_in = np.zeros(1 << _SLOT_BITS, np.int32)
    excerpt = np.empty(EXCERPT_CHARACTERS, np.uint32)
    excerpt_kinds = np.empty(EXCERPT_CHARACTERS, np.uint8)
    for row in range(len(measured)):
        length = 0
        before = SPACE
        for point in points[offsets[row] : offsets[row + 1]]:
            kind = kinds[point] if point < len(kinds) else SYMBOL
            excerpt[length] = 32 if kind == SPACE else point | 32  # which folds the case of most letters
            excerpt_kinds[length] = kind
            length += (kind != SPACE) | (before != SPACE)
            before = kind
        measured[row, 0], measured[row, 1] = _flow(excerpt_kinds[:length])
        measured[row, 2] = _repeated_share(excerpt[:length], 5, seen_in, 2 * row + 1)
        measured[row, 3] = _repeated_share(excerpt[:length], 10, seen_in, 2 * row + 2)
    return measured


@kernel
def _flow(kinds: NDArray[np.uint8]) -> tuple[float, float]:
    """The share of words that follow a break, and the longest sentence."""
    words = breaks = 0
    before = SPACE
    last_word = STOP  # the kind of its last character
    is_broken = False  # since the last word
    has_stop = True
    sentence_start = longest = 0
    for position in range(len(kinds)):
        kind = kinds[position]
        if LETTER <= kind <= ALONE:
            if kind == ALONE or not LETTER <= before <= DIGIT:
                is_gap = kind == ALONE and last_word == ALONE and before == SPACE and not has_stop
                words += 1
                breaks += is_broken or is_gap or kind == DIGIT or (kind == CAPITAL and not has_stop)
                if has_stop and (before != STOP or kind == ALONE):  # and not as in 3.5 or example.com
                    longest = max(longest, position - sentence_start)
                    sentence_start = position
                is_broken = has_stop = False
            last_word = kind
        elif kind == STOP:
            is_broken |= before == STOP
            has_stop = True
        else:
            is_broken |= kind == SYMBOL or (kind == HYPHEN and not LETTER <= before <= DIGIT)
        before = kind

    longest = max(longest, len(kinds) - sentence_start)
    return breaks / max(words, 1), longest / EXCERPT_CHARACTERS


@kernel
def _repeated_share(points: NDArray[np.uint32], size: int, seen_in: NDArray[np.int32], stamp: int) -> float:
    """Of the runs of `size` characters. Under 1% of the new ones share a slot by chance, and count too."""
    shift = np.uint64(60 // size)
    rolling = np.uint64(0)
    repeats = 0
    for position in range(len(points)):
        rolling = (rolling << shift) + np.uint64(points[position])
        if position >= size - 1:
            # Only the last `size` characters are in the low 60 bits, and the multiplier ends in four zero bits.
            slot = (rolling * np.uint64(0x9E3779B97F4A7C10)) >> np.uint64(64 - _SLOT_BITS)
            repeats += seen_in[slot] == stamp
            seen_in[slot] = stamp
    return repeats / max(len(points) - size + 1, 1)
