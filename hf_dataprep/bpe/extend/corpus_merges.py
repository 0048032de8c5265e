"""Continued BPE: the trainer's core, started from the base's own tokens in place of bytes."""

import unicodedata
from itertools import product
from typing import NamedTuple

import numpy as np

from hf_dataprep.bpe.arrays import Bounds, Int32s, Int64s
from hf_dataprep.bpe.chunks.chunk_table import Counts
from hf_dataprep.bpe.editing.bases import Base, MergeBase
from hf_dataprep.bpe.editing.chunking import SPACE_MARK
from hf_dataprep.bpe.editing.extension import Extension
from hf_dataprep.bpe.editing.flat_text import code_points, distinct, starts_character
from hf_dataprep.bpe.editing.segmenting import NO_ID, Segmenter
from hf_dataprep.bpe.training.merging import Batching, Vocabulary, learn_merges

# A SentencePiece-style decoder reads each of these as one byte, so no new token may be spelled like one.
_BYTE_FALLBACK_SPELLINGS = {b"<0x%c%c>" % digits for digits in product(b"0123456789ABCDEFabcdef+", repeat=2)}
_ENOUGH_MERGES = 10_000  # with fewer, a base may have no merge of digits by chance


class _SymbolText(NamedTuple):
    """Chunks as the trainer takes them. The base's tokens that occur are numbered from 0, and called symbols."""

    symbols: Int32s  # of all the chunks, end to end
    bounds: Bounds
    ids: Int64s  # the id of each symbol
    tokens: list[bytes]  # the bytes of each symbol


def keeps_digits_apart(base: Base) -> bool:
    """Whether the base was trained with each digit as a chunk of its own.

    Its merges tell, where its pre-tokenizer may not: transformers drops that rule from SmolLM2 and Mistral.
    """
    if not isinstance(base, MergeBase) or len(base.segmenter.merges) < _ENOUGH_MERGES:
        return False
    digit_ids = [base.segmenter.ids.get(bytes([digit]), NO_ID) for digit in b"0123456789"]
    merged_ids = base.segmenter.merges[:, :2]
    return not np.isin(merged_ids, digit_ids).any()


def cut_digits(chunks: Counts) -> Counts:
    """Make each digit, of any script, a chunk of its own."""
    points = code_points(chunks.data)
    digit_points = [point for point in distinct(points) if unicodedata.category(chr(point)).startswith("N")]
    digits = np.flatnonzero(np.isin(points, digit_points))  # their positions among the characters
    character_bounds = np.append(np.flatnonzero(starts_character(chunks.data)), len(chunks.data))
    bounds = np.unique(np.concatenate([chunks.bounds, character_bounds[digits], character_bounds[digits + 1]]))
    return Counts(chunks.data, bounds, _weights_after_cutting(chunks.weights, chunks.bounds, bounds))


def learn_from_corpus(
    base: Base, chunks: Counts, *, new_tokens: int, start_id: int, max_token_length: int | None
) -> Extension:
    """Learn `new_tokens` tokens, or fewer if pairs run out."""
    segmenter: Segmenter = base.segmenter
    character_savings = _missing_characters(segmenter, chunks) if base.kind == "sentencepiece" else {}
    if character_savings:
        segmenter = segmenter.extended(Extension(start_id, list(character_savings)))

    text = _as_symbols(segmenter, chunks)
    bounds = _merge_bounds(base, text)
    weights = _weights_after_cutting(chunks.weights, text.bounds, bounds)

    # An old token that is out of reach stays so: a merge that spelled it could set off old merges that never ran.
    forbidden = {*segmenter.ids, *map(str.encode, base.added)}
    if base.kind == "sentencepiece":
        forbidden |= _BYTE_FALLBACK_SPELLINGS
    learned = Vocabulary(text.tokens)
    one_merge_a_round = Batching(max_batch_size=1, max_token_length=max_token_length)
    learn_merges(learned, text.symbols, bounds, weights, new_tokens, one_merge_a_round, forbidden)

    # Characters and merges share the budget by what they save. A character saves no less than any merge that needs it,
    # and merges come in falling order, so whatever is kept has its parts.
    savings = np.array([*character_savings.values(), *learned.counts], np.int64)
    best = np.argsort(-savings, kind="stable")[:new_tokens]
    kept_characters = np.count_nonzero(best < len(character_savings))
    characters = list(character_savings)[:kept_characters]
    merges = learned.merges[: len(best) - kept_characters]
    return Extension(start_id, characters + [left + right for left, right in merges], merges)


def _missing_characters(segmenter: Segmenter, chunks: Counts) -> dict[bytes, int]:
    """The characters that fall back on bytes, with the tokens that adding each would save, most first.

    A character of one byte, such as Mistral's newline, would save none.
    """
    byte_weights = np.repeat(chunks.weights, np.diff(chunks.bounds))
    occurrences = np.bincount(code_points(chunks.data), byte_weights[starts_character(chunks.data)])
    savings = {}
    for point in np.flatnonzero(occurrences).tolist():
        character = chr(point).encode()
        if len(character) > 1 and character not in segmenter.ids:
            savings[character] = int(occurrences[point]) * (len(character) - 1)
    most_first = sorted(savings, key=savings.__getitem__, reverse=True)
    return {character: savings[character] for character in most_first}


def _as_symbols(segmenter: Segmenter, chunks: Counts) -> _SymbolText:
    ids, bounds = segmenter.segment(chunks.data, chunks.bounds)
    is_used = np.bincount(ids, minlength=1) > 0
    used_ids = np.flatnonzero(is_used)
    symbol_of_id = (np.cumsum(is_used) - 1).astype(np.int32)
    tokens = [segmenter.tokens.get(token_id, b"") for token_id in used_ids.tolist()]
    return _SymbolText(symbol_of_id[ids], bounds, used_ids, tokens)


def _merge_bounds(base: Base, text: _SymbolText) -> Int64s:
    """The positions that no merge may cross.

    They are the bounds of chunks, the start of each word of a SentencePiece-style base, and both sides of a token that
    must stand alone: an added token, a fallback byte, or one that already spans a ▁.
    """
    stands_alone = np.isin(text.ids, list(base.added.values()))
    starts_word = np.zeros(len(text.ids), bool)
    if isinstance(base, MergeBase) and base.kind == "sentencepiece":
        stands_alone |= np.isin(text.ids, base.segmenter.byte_ids)
        stands_alone |= np.array([SPACE_MARK in token[1:] for token in text.tokens], bool)
        starts_word[:] = [token.startswith(SPACE_MARK) for token in text.tokens]

    is_bound = np.zeros(len(text.symbols) + 1, bool)
    is_bound[text.bounds] = True
    is_bound[:-1] |= (stands_alone | starts_word)[text.symbols]  # before these
    is_bound[1:] |= stands_alone[text.symbols]  # and after these
    return np.flatnonzero(is_bound)


def _weights_after_cutting(weights: Int64s, bounds: Bounds, finer_bounds: Bounds) -> Int64s:
    """Each part of a chunk occurs as often as the chunk."""
    chunk_of_part = np.searchsorted(bounds, finer_bounds[:-1], side="right") - 1
    return weights[chunk_of_part]
