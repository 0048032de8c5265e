"""The tokens that rows are compared by. A token is a folded word, with what the text around it adds to its meaning.

    bits 63-24  the word
    bits 23-4   its signs: those before it, and for a text's last word those after it too
    bits 3-0    what kind of number it is

In prose, signs are operators, currency signs and emoji, so "**Total:** 5" equals "total 5", and differs from
"total -5". In code they are all punctuation, capitals, and each change in the depth of indentation.

Long prose has no signs. Each format of a manual has its own markup, and one sign would set two copies apart.
"""

import string
import unicodedata
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import regex
from numpy.typing import NDArray

from hf_dataprep.cleaning.words import (
    PAGE_SIZE,
    Hashes,
    LocatedWords,
    decode_character,
    is_raised,
    locate_words,
    pages_met,
    scramble,
    utf8_of,
)
from hf_dataprep.core.kernels import kernel

# The styles of text. A chat's turn is prose in which every number matters.
PROSE, CODE, TURN = range(3)

_WORD_BITS = np.uint64(0xFFFF_FFFF_FF00_0000)
_WORD_SHIFT = np.uint64(24)
SIGN_BITS = np.uint64(0xFF_FFF0)
NUMBER = np.uint64(1)  # it begins with a digit
FORMULA = np.uint64(2)  # a number or a lone letter beside a sign, or a word with a power or a fraction
DATE = np.uint64(4)  # a part of 2024-05-17, 17/5/24 or 10:32
COUNTER = np.uint64(8)  # a number with only a caption, as in "Visitor 17"
END_OF_PART = np.uint64(0)  # stands between the turns of a chat

# The roles of characters. Most have none.
_DIGIT = 1
_RAISED = 2
_SIGN = 3
_SIGN_IN_FORMULAS = 4  # elsewhere it is punctuation or markup
_CAPITAL = 5
_LINE_BREAK = 6
_WIDE = 7  # two bytes do not tell
_COMPOSING = 8  # it may compose with the one before

# What is listed of a character that has a role. Its word is the first that ends after it.
_POSITION, _ROLE, _WORD = range(3)
_STRIDE = 8

_MAY_COMPOSE = regex.compile(r"\p{NFC_Quick_Check=Maybe}")
_FIRST_PICTOGRAPH = 0x2190  # © and ® come before it
_LAST_VARIABLE = np.uint64(0x3FF)  # Latin and Greek
_LONGEST_CAPTION = 40  # the bytes that may follow a counter on its line
_DEEPEST = 64
_LONG_PROSE_WORDS = 1000
_SHORTEST_RULE = 4  # of one character, as under a heading. "===" is an operator

_SPACE, _TAB, _NEWLINE, _RETURN = b" \t\n\r"
_HYPHEN, _SLASH, _STAR, _COLON, _HASH, _APOSTROPHE, _QUOTE = b"-/*:#'\""
_NONE = np.uint64(0)
_SPREAD = np.uint64(0xBF58476D1CE4E5B9)  # makes a hash's high bits depend on all of it


def _ascii_roles(roles: dict[int, str]) -> NDArray[np.uint8]:
    table = np.zeros((256, 256), np.uint8)
    for role, characters in roles.items():
        table[list(characters.encode())] = role
    return table


# A character's role by its first byte and the next, so that the letters of any script pass without a branch.
_PROSE_ROLES = _ascii_roles({_DIGIT: string.digits, _SIGN: "$%&+<=>^|", _SIGN_IN_FORMULAS: "!#()*-/[]{}~"})
_CODE_ROLES = _ascii_roles(
    {_DIGIT: string.digits, _SIGN: string.punctuation, _CAPITAL: string.ascii_uppercase, _LINE_BREAK: "\n"}
)
_WIDE_ROLES = np.zeros(0x110000, np.uint8)  # by code point. All three are filled as characters are met
_pages_filled: set[int] = set()

_IS_DIGIT = np.array([chr(byte) in string.digits for byte in range(256)])
_IS_LETTER = np.array([chr(byte).isalpha() or byte >= 0x80 for byte in range(256)])
_MAY_END_SENTENCE = np.array([chr(byte) in ".?!:" or byte >= 0x80 for byte in range(256)])


class Tokens(NamedTuple):
    tokens: Hashes
    may_compose: NDArray[np.bool_]  # for each text: whether it has a letter and a mark that may compose


def hash_tokens(texts: pa.Array, styles: NDArray[np.uint8], located: LocatedWords | None = None) -> Tokens:
    """Each text has a token for each of its `fold_words`. `located` are those, if the caller has them already."""
    words, ends = located or locate_words(texts)
    for page in pages_met - _pages_filled:
        _fill_roles(page)
    data, offsets = utf8_of(texts)
    may_compose = np.zeros(len(texts), bool)
    tables = (_PROSE_ROLES, _CODE_ROLES, _WIDE_ROLES, _bases())
    tokens = _make_tokens(data, offsets, styles, *tables, words.values, ends, words.bounds, may_compose)
    return Tokens(Hashes(tokens, words.bounds), may_compose)


@cache
def _bases() -> NDArray[np.bool_]:
    """For each code point up to the kana, whether a composed character begins with it."""
    is_base = np.zeros(0x3100, bool)
    is_base[0x1100:0x1113] = True  # the Korean initials, which Unicode composes by a formula
    for point in range(len(is_base)):
        parts = unicodedata.decomposition(chr(point)).split()
        if len(parts) == 2 and not parts[0].startswith("<"):
            is_base[int(parts[0], 16)] = True
    return is_base


def _fill_roles(page: int) -> None:
    for point in range(page, page + PAGE_SIZE):
        if role := _wide_role(chr(point)):
            first, second, *rest = chr(point).encode()
            _WIDE_ROLES[point] = role
            _PROSE_ROLES[first, second] = _CODE_ROLES[first, second] = _WIDE if rest else role
    _pages_filled.add(page)


def _wide_role(character: str) -> int:
    category = unicodedata.category(character)
    if _MAY_COMPOSE.match(character):
        return _COMPOSING
    if category == "Nd":
        return _DIGIT
    if category[0] in "LN" and is_raised(character):
        return _RAISED
    is_pictograph = category == "So" and ord(character) >= _FIRST_PICTOGRAPH
    return _SIGN if category in ("Sm", "Sc") or is_pictograph else 0


@kernel
def word_of(token: np.uint64) -> np.uint64:
    return token >> _WORD_SHIFT


@kernel
def _make_tokens(
    data: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    styles: NDArray[np.uint8],
    prose_roles: NDArray[np.uint8],
    code_roles: NDArray[np.uint8],
    wide_roles: NDArray[np.uint8],
    is_base: NDArray[np.bool_],
    values: NDArray[np.uint64],
    all_ends: NDArray[np.int32],
    bounds: NDArray[np.int64],
    may_compose: NDArray[np.bool_],
) -> NDArray[np.uint64]:
    """A token for each word in `values`."""
    tokens = np.zeros(len(values), np.uint64)
    longest = 0
    for row in range(len(styles)):
        longest = max(longest, offsets[row + 1] - offsets[row])
    room = np.empty((longest, 3), np.int64)
    positions = np.empty(longest, np.int32)
    for row in range(len(styles)):
        text = data[offsets[row] : offsets[row + 1]]
        words = values[bounds[row] : bounds[row + 1]]
        if len(words) == 0:
            continue
        ends = all_ends[bounds[row] : bounds[row + 1]]
        roles = code_roles if styles[row] == CODE else prose_roles
        found = room[: _find_roles(text, roles, wide_roles, positions, room)]
        _find_words(found, ends)
        may_compose[row] = _may_compose(text, found, is_base)

        marks = tokens[bounds[row] : bounds[row + 1]]
        _mark_numbers(text, styles[row], found, ends, marks)
        if styles[row] != PROSE or len(words) < _LONG_PROSE_WORDS:
            _mark_signs(text, styles[row], found, words, ends, marks)
        for index in range(len(words)):
            marks[index] |= words[index] * _SPREAD & _WORD_BITS
    return tokens


@kernel
def _find_roles(
    text: NDArray[np.uint8],
    roles: NDArray[np.uint8],
    wide_roles: NDArray[np.uint8],
    positions: NDArray[np.int32],
    found: NDArray[np.int64],
) -> int:
    """List each character that has a role, and return their number. `positions` is room to work in."""
    # They come too irregularly for a branch, so every position is stored, and the next overwrites most.
    by_two_bytes = roles.reshape(-1)
    num_listed = np.uint64(0)
    pair = np.uint64(text[0])
    for position in range(len(text) - 1):
        pair = (pair & np.uint64(0xFF)) << np.uint64(8) | np.uint64(text[np.uint64(position + 1)])
        positions[num_listed] = position
        num_listed += np.uint64(by_two_bytes[pair] != 0)
    positions[num_listed] = len(text) - 1

    count = 0
    for position in positions[: int(num_listed) + 1]:
        role = roles[text[position], text[min(position + 1, len(text) - 1)]]
        if role == _WIDE:
            role = wide_roles[decode_character(text, position)[0]]
        if role:
            found[count, _POSITION] = position
            found[count, _ROLE] = role
            count += 1
    return count


@kernel
def _find_words(found: NDArray[np.int64], ends: NDArray[np.int32]) -> None:
    word = 0
    for index in range(len(found)):
        position = found[index, _POSITION]
        while word + _STRIDE < len(ends) and ends[word + _STRIDE] <= position:
            word += _STRIDE
        while word < len(ends) and ends[word] <= position:
            word += 1
        found[index, _WORD] = word


@kernel
def _may_compose(text: NDArray[np.uint8], found: NDArray[np.int64], is_base: NDArray[np.bool_]) -> bool:
    for index in range(len(found)):
        start = found[index, _POSITION] - 1
        if found[index, _ROLE] != _COMPOSING or start < 0:
            continue
        while text[start] & 0xC0 == 0x80:
            start -= 1
        previous = int(text[start]) if text[start] < 0x80 else decode_character(text, start)[0]
        if previous < len(is_base) and is_base[previous]:
            return True
    return False


@kernel
def _mark_numbers(
    text: NDArray[np.uint8], style: int, found: NDArray[np.int64], ends: NDArray[np.int32], marks: NDArray[np.uint64]
) -> None:
    for index in range(len(found)):
        word = min(found[index, _WORD], len(ends) - 1)
        if found[index, _ROLE] == _RAISED:
            marks[word] = NUMBER | FORMULA
        if found[index, _ROLE] != _DIGIT or marks[word] & NUMBER:
            continue
        start = found[index, _POSITION]
        previous = text[start - 1] if start else _NEWLINE
        if _IS_DIGIT[previous]:
            continue
        if previous >= 0x80 or not _IS_LETTER[previous]:  # and so not utf8
            marks[word] |= NUMBER if style == PROSE else NUMBER | FORMULA
        if style != PROSE:
            continue

        follows_number = word > 0 and marks[word - 1] & NUMBER != _NONE and ends[word - 1] + 1 == start
        is_between_two = _is_digit_at(text, ends[word] + 1) and text[ends[word]] == previous
        if follows_number and previous == _COLON:
            marks[word - 1] |= DATE
            marks[word] |= DATE
        elif follows_number and is_between_two and previous in (_HYPHEN, _SLASH):
            for part in range(word - 1, word + 2):
                marks[part] |= DATE
        elif _is_counter(text, start, ends[word]):
            marks[word] |= COUNTER


@kernel
def _is_digit_at(text: NDArray[np.uint8], position: int) -> bool:
    return position < len(text) and _IS_DIGIT[text[position]]


@kernel
def _is_counter(text: NDArray[np.uint8], start: int, end: int) -> bool:
    """Whether the number has a word beside it, and its line goes on to no sentence's end and no other number."""
    before = start - 2 if start and text[start - 1] == _SPACE else start - 1
    has_word_before = before >= 0 and _IS_LETTER[text[before]]
    has_word_after = end + 1 < len(text) and text[end] == _SPACE and _IS_LETTER[text[end + 1]]
    if not has_word_before and not has_word_after:
        return False
    for position in range(end, len(text)):
        if text[position] == _NEWLINE:
            return True
        if _MAY_END_SENTENCE[text[position]] or _IS_DIGIT[text[position]] or position > end + _LONGEST_CAPTION:
            return False
    return True


@kernel
def _mark_signs(
    text: NDArray[np.uint8],
    style: int,
    found: NDArray[np.int64],
    words: NDArray[np.uint64],
    ends: NDArray[np.int32],
    marks: NDArray[np.uint64],
) -> None:
    widths = np.zeros(_DEEPEST if style == CODE else 0, np.int64)  # of each depth's indentation
    depth = 0
    for index in range(len(found)):
        position = found[index, _POSITION]
        role = found[index, _ROLE]
        after = found[index, _WORD]
        sign = int(text[position])
        if role == _CAPITAL:
            sign += (ends[after] - position) << 8
        elif role == _LINE_BREAK:
            new_depth = _depth_of_line(text, position + 1, widths, depth)
            if new_depth == depth:
                continue
            depth = new_depth
            sign += depth << 8
        elif role != _SIGN and role != _SIGN_IN_FORMULAS:
            continue
        elif sign >= 0x80:
            sign = decode_character(text, position)[0]
        elif style == CODE:
            sign = _QUOTE if sign == _APOSTROPHE else sign
        elif not _is_sign_in_prose(text, position, role, words, marks, after) or (
            style == PROSE and _is_in_rule(text, position)
        ):
            continue

        word = min(after, len(words) - 1)
        signs = scramble((marks[word] & SIGN_BITS) + np.uint64(2 * sign + (after > word)))
        marks[word] = marks[word] & ~SIGN_BITS | signs & SIGN_BITS
        for neighbour in range(max(after - 1, 0), word + 1):
            if style != CODE and _is_operand(words, marks, neighbour):
                marks[neighbour] = marks[neighbour] & ~COUNTER | FORMULA


@kernel
def _depth_of_line(text: NDArray[np.uint8], start: int, widths: NDArray[np.int64], depth: int) -> int:
    """As Python counts it, so that tabs, two spaces and four are alike. A blank line changes nothing."""
    end = start
    while end < len(text) and (text[end] == _SPACE or text[end] == _TAB):
        end += 1
    if end == len(text) or text[end] == _NEWLINE or text[end] == _RETURN:
        return depth
    while widths[depth] > end - start:
        depth -= 1
    if widths[depth] < end - start and depth + 1 < len(widths):
        depth += 1
        widths[depth] = end - start
    return depth


@kernel
def _is_in_rule(text: NDArray[np.uint8], position: int) -> bool:
    length = 0
    for index in range(max(position - _SHORTEST_RULE + 1, 0), min(position + _SHORTEST_RULE, len(text))):
        length = length + 1 if text[index] == text[position] else 0
        if length == _SHORTEST_RULE:
            return True
    return False


@kernel
def _is_operand(words: NDArray[np.uint64], marks: NDArray[np.uint64], word: int) -> bool:
    return marks[word] & NUMBER != _NONE or words[word] <= _LAST_VARIABLE


@kernel
def _is_sign_in_prose(
    text: NDArray[np.uint8], position: int, role: int, words: NDArray[np.uint64], marks: NDArray[np.uint64], after: int
) -> bool:
    sign = text[position]
    previous = text[position - 1] if position else _NEWLINE
    is_before_space = position + 1 < len(text) and text[position + 1] == _SPACE
    if previous == _NEWLINE and is_before_space:  # a bullet, a heading or a quotation
        return False
    if role == _SIGN:
        return True

    is_inside = 0 < after < len(words)
    if is_inside and marks[after - 1] & marks[after] & DATE:
        return False
    if sign == _HYPHEN and _is_digit_at(text, position + 1):  # -5, and not COVID-19
        return not _IS_LETTER[previous] or _is_operand(words, marks, max(after - 1, 0))
    if sign == _HASH and _IS_LETTER[previous]:  # C#
        return True
    if sign in (_STAR, _SLASH) and previous == _SPACE and is_before_space:
        return True
    return is_inside and _is_operand(words, marks, after - 1) and _is_operand(words, marks, after)
