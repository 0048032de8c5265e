"""Whether two rows resemble each other, and how much.

Their similarity is the Jaccard similarity of their shingles, which is computed exactly: an estimate from 128 MinHashes
would be off by 0.035. A long stretch that they share must not hide what sets them apart, so what they share of a
template is not counted, and two chats are only as similar as their least alike turns.

Rows that differ in a formula, an operator or a table of numbers do not resemble each other at all.
"""

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.cleaning.hash_sets import add, copy_distinct, has, new_set, set_of
from hf_dataprep.cleaning.minhash import SHINGLE_WORDS, shingles_of
from hf_dataprep.cleaning.templates import mark_own_tokens
from hf_dataprep.cleaning.tokens import END_OF_PART, FORMULA, NUMBER, SIGN_BITS, word_of
from hf_dataprep.cleaning.words import scramble
from hf_dataprep.core.kernels import kernel

_Hashes = NDArray[np.uint64]
_Mask = NDArray[np.bool_]

_SHORT_ROW_WORDS = 32  # in a row of fewer, any sign, or another last word, can be all that matters


@kernel
def compare_pairs(
    values: _Hashes,
    bounds: NDArray[np.int64],
    pairs: NDArray[np.int64],
    forks: _Hashes,
    threshold: float,
    finds_all: bool,
) -> NDArray[np.float64]:
    """The similarity of the pairs of rows that reach the threshold, and otherwise 0.

    A row's pairs are together. Without `finds_all`, those after its first match are skipped.
    """
    shingles = np.empty(len(values), np.uint64)
    ends = np.empty(len(bounds) - 1, np.int64)
    is_own = np.ones(len(values), np.bool_)
    for row in range(len(ends)):
        tokens = values[bounds[row] : bounds[row + 1]]
        ends[row] = bounds[row] + copy_distinct(shingles_of(tokens), shingles[bounds[row] :])
    is_marked = np.zeros(len(ends), np.bool_)

    similarities = np.zeros(len(pairs))
    table = np.empty(0, np.uint64)
    row_in_table = matched_row = -1
    for pair in range(len(pairs)):
        row = pairs[pair, 0]
        partner = pairs[pair, 1]
        own = shingles[bounds[row] : ends[row]]
        other = shingles[bounds[partner] : ends[partner]]
        if row == matched_row or min(len(own), len(other)) / max(len(own), len(other)) < threshold:
            continue
        if row != row_in_table:
            table = set_of(own)
            row_in_table = row
        similarity = _jaccard(table, len(own), other)
        if similarity < threshold:
            continue

        for one in (row, partner):
            if len(forks) and not is_marked[one]:
                mark_own_tokens(values[bounds[one] : bounds[one + 1]], forks, is_own[bounds[one] : bounds[one + 1]])
                is_marked[one] = True
        first = slice(bounds[row], bounds[row + 1])
        second = slice(bounds[partner], bounds[partner + 1])
        similarity = min(similarity, _closer_look(values[first], values[second], is_own[first], is_own[second]))
        if similarity >= threshold and not _are_set_apart(values[first], values[second]):
            similarities[pair] = similarity
            matched_row = -1 if finds_all else row
    return similarities


@kernel
def _closer_look(first: _Hashes, second: _Hashes, first_is_own: _Mask, second_is_own: _Mask) -> float:
    """The similarity of the rows' least alike parts, or 1 if they count only as wholes."""
    if first[-1] != END_OF_PART:
        # A template that is less than half of each row cannot make them alike.
        is_mostly_own = 2 * _count(first_is_own) > len(first) and 2 * _count(second_is_own) > len(second)
        if is_mostly_own and not len(first) == len(second) < _SHORT_ROW_WORDS:
            return 1.0

    least = 1.0
    one = other = slice(0, -1)
    while one.stop + 1 < len(first) and other.stop + 1 < len(second):
        one = _part_after(first, one.stop)
        other = _part_after(second, other.stop)
        least = min(least, _similarity_of_parts(first[one], second[other], first_is_own[one], second_is_own[other]))
    return least


@kernel
def _count(mask: _Mask) -> int:
    count = 0
    for is_set in mask:
        count += is_set
    return count


@kernel
def _part_after(tokens: _Hashes, previous_end: int) -> slice:
    end = previous_end + 1
    while end < len(tokens) and tokens[end] != END_OF_PART:
        end += 1
    return slice(previous_end + 1, end)


@kernel
def _similarity_of_parts(first: _Hashes, second: _Hashes, first_is_own: _Mask, second_is_own: _Mask) -> float:
    """Every shingle that only one has counts against it. Those that both have count for it, unless of a template."""
    first_shingles = _padded_shingles(first)
    second_shingles = _padded_shingles(second)
    in_templates = new_set(len(first_shingles) + len(second_shingles))
    _add_those_in_templates(in_templates, first_shingles, first_is_own)
    _add_those_in_templates(in_templates, second_shingles, second_is_own)

    first_distinct = first_shingles[: copy_distinct(first_shingles, first_shingles)]
    second_distinct = second_shingles[: copy_distinct(second_shingles, second_shingles)]
    in_first = set_of(first_distinct)
    num_alike = 0
    num_unlike = len(first_distinct) + len(second_distinct)
    for shingle in second_distinct:
        if has(in_first, shingle):
            num_unlike -= 2
            num_alike += not has(in_templates, shingle)
    return num_alike / (num_alike + num_unlike) if num_unlike else 1.0


@kernel
def _padded_shingles(tokens: _Hashes) -> _Hashes:
    """Parts are often short, and their last word may be the answer. Padding puts it in as many shingles as any."""
    padded = np.zeros(len(tokens) + 2 * (SHINGLE_WORDS - 1), np.uint64)
    for index in range(len(tokens)):
        padded[SHINGLE_WORDS - 1 + index] = tokens[index]
    return shingles_of(padded)


@kernel
def _add_those_in_templates(table: _Hashes, padded_shingles: _Hashes, is_own: _Mask) -> None:
    """A shingle goes by its middle word."""
    for index in range(len(padded_shingles) if len(is_own) else 0):
        if not is_own[min(max(index - SHINGLE_WORDS // 2, 0), len(is_own) - 1)]:
            add(table, padded_shingles[index])


@kernel
def _are_set_apart(first: _Hashes, second: _Hashes) -> bool:
    return bool(_digest_of_table(first) != _digest_of_table(second) or _differ_in_signs(first, second))


@kernel
def _digest_of_table(tokens: _Hashes) -> np.uint64:
    """Of its numbers, if it is mostly numbers, and otherwise 0. Two grids of 0 and 1 have all the same shingles."""
    digest = np.uint64(0)
    count = 0
    for token in tokens:
        if token & NUMBER:
            digest = scramble(digest + word_of(token))
            count += 1
    return digest if 2 * count > len(tokens) else np.uint64(0)


@kernel
def _differ_in_signs(first: _Hashes, second: _Hashes) -> bool:
    """Whether formulas or signs are all that differs, or the rows have different signs between the same words."""
    first_words, first_formulas = _digests(first)
    second_words, second_formulas = _digests(second)
    if first_formulas == second_formulas:
        return False
    if first_words == second_words or min(len(first), len(second)) < _SHORT_ROW_WORDS:
        return True

    first_places, first_signs = _signs_in_their_places(first)
    second_places, second_signs = _signs_in_their_places(second)
    in_first = set_of(first_signs)
    in_second = set_of(second_signs)
    only_in_second = new_set(len(second_signs))
    for index in range(len(second_signs)):
        if not has(in_first, second_signs[index]):
            add(only_in_second, second_places[index])
    for index in range(len(first_signs)):
        if not has(in_second, first_signs[index]) and has(only_in_second, first_places[index]):
            return True
    return False


@kernel
def _digests(tokens: _Hashes) -> tuple[np.uint64, np.uint64]:
    """Of the words outside numbers and formulas, and of the formulas and signs."""
    words = formulas = np.uint64(0)
    for token in tokens:
        if not token & (NUMBER | FORMULA):
            words = words * np.uint64(31) + word_of(token)
        if token & (FORMULA | SIGN_BITS):
            formulas = scramble(formulas + word_of(token)) + (token & SIGN_BITS)
    return words, formulas


@kernel
def _signs_in_their_places(tokens: _Hashes) -> tuple[_Hashes, _Hashes]:
    """For each token with signs, a hash of the two words on each side of them, and one of those with the signs."""
    places = np.empty(len(tokens), np.uint64)
    signs = np.empty(len(tokens), np.uint64)
    count = 0
    for index in range(len(tokens)):
        if tokens[index] & SIGN_BITS:
            place = np.uint64(1)
            for token in tokens[max(index - 2, 0) : index + 2]:
                place = scramble(place + word_of(token))
            places[count] = place
            signs[count] = scramble(place + (tokens[index] & SIGN_BITS))
            count += 1
    return places[:count], signs[:count]


@kernel
def _jaccard(table: _Hashes, size: int, distinct: _Hashes) -> float:
    shared = 0
    for value in distinct:
        shared += has(table, value)
    return shared / (size + len(distinct) - shared)
