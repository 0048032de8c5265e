"""Continued BPE: the trainer's core, started from the base's own tokens in place of bytes."""

from itertools import product
from unicodedata import category

import numpy as np

from hf_dataprep.bpe.chunks.chunk_table import Counts
from hf_dataprep.bpe.editing.bases import Base
from hf_dataprep.bpe.editing.chunking import MARK
from hf_dataprep.bpe.editing.segmenting import Extension, MergeSegmenter, Segmenter, code_points
from hf_dataprep.bpe.training.merging import Batching, Vocabulary, learn_merges

# The decoder reads each of these as one byte.
_BYTE_PIECES = {b"<0x%c%c>" % digits for digits in product(b"0123456789ABCDEFabcdef+", repeat=2)}
_ENOUGH_MERGES = 10_000  # with fewer, a base may have no merge of digits by chance


def keeps_digits_apart(base: Base) -> bool:
    """Whether the base was trained so. transformers drops that rule from SmolLM2 and Mistral, but their merges tell."""
    segmenter = base.segmenter
    if not isinstance(segmenter, MergeSegmenter) or len(segmenter.merges) < _ENOUGH_MERGES:
        return False
    digits = [segmenter.ids.get(bytes([digit]), -1) for digit in b"0123456789"]
    return not np.isin(segmenter.merges[:, :2], digits).any()


def cut_digits(chunks: Counts) -> Counts:
    """Make each digit a chunk of its own."""
    points, leads = code_points(chunks.data), np.append(np.flatnonzero(chunks.data & 0xC0 != 0x80), len(chunks.data))
    digits = [point for point in np.flatnonzero(np.bincount(points)).tolist() if category(chr(point))[0] == "N"]
    places = np.flatnonzero(np.isin(points, digits))
    bounds = np.unique(np.concatenate([chunks.bounds, leads[places], leads[places + 1]]))
    return Counts(chunks.data, bounds, chunks.weights[np.searchsorted(chunks.bounds, bounds[:-1], side="right") - 1])


def learn_corpus(base: Base, chunks: Counts, new_tokens: int, start_id: int, max_length: int | None) -> Extension:
    is_characters = base.kind == "sentencepiece"
    characters = _missing_characters(base.segmenter, chunks) if is_characters else {}
    segmenter = base.segmenter.extended(Extension(start_id, list(characters))) if characters else base.segmenter
    ids, starts = segmenter(chunks.data, chunks.bounds)
    is_used = np.bincount(ids, minlength=1) > 0
    used = np.flatnonzero(is_used)
    symbols = (np.cumsum(is_used) - 1).astype(np.int32)[ids]
    vocabulary = Vocabulary([segmenter.tokens.get(token_id, b"") for token_id in used.tolist()])

    bounds = _cut(base, vocabulary.tokens, used, symbols, starts)
    weights = chunks.weights[np.searchsorted(starts, bounds[:-1], side="right") - 1]
    # An old token that is out of reach stays so: a merge that spelled it could set off old merges that never ran.
    forbidden = {*segmenter.ids, *map(str.encode, base.added), *(_BYTE_PIECES if is_characters else ())}
    classic = Batching(max_batch_size=1, max_token_length=max_length)
    learn_merges(vocabulary, symbols, bounds, weights, new_tokens, classic, forbidden)

    # Characters and merges share the budget by what they save. A character saves no less than any merge that needs it,
    # and merges come in falling order, so whatever is kept has its parts.
    savings = np.array([*characters.values(), *vocabulary.counts], np.int64)
    kept = np.argsort(-savings, kind="stable")[:new_tokens]
    first = list(characters)[: np.count_nonzero(kept < len(characters))]
    merges = vocabulary.merges[: len(kept) - len(first)]
    return Extension(start_id, first + [left + right for left, right in merges], merges)


def _missing_characters(segmenter: Segmenter, chunks: Counts) -> dict[bytes, int]:
    """The tokens that each would save, most first. One of one byte, such as Mistral's newline, would save none."""
    weights = np.repeat(chunks.weights, np.diff(chunks.bounds))[chunks.data & 0xC0 != 0x80]
    counts = np.bincount(code_points(chunks.data), weights)
    found = {chr(point).encode(): int(counts[point]) for point in np.flatnonzero(counts).tolist() if point > 127}
    savings = {token: count * (len(token) - 1) for token, count in found.items() if token not in segmenter.ids}
    return dict(sorted(savings.items(), key=lambda item: -item[1]))


def _cut(base: Base, tokens: list[bytes], ids: np.ndarray, symbols: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The bounds that no merge may cross: of chunks, before each ▁, and around tokens that do not spell their text."""
    is_alone, is_first = np.isin(ids, list(base.added.values())), np.zeros(len(ids), bool)
    if isinstance(base.segmenter, MergeSegmenter) and base.segmenter.by_character:
        is_alone |= np.isin(ids, base.segmenter.byte_ids) | np.array([MARK in token[1:] for token in tokens], bool)
        is_first[:] = [token.startswith(MARK) for token in tokens]
    is_bound = np.append((is_alone | is_first)[symbols], True)
    is_bound[1:] |= is_alone[symbols]
    is_bound[starts] = True
    return np.flatnonzero(is_bound)
