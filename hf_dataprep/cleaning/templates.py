"""Finds the templates that similar rows share, such as an instruction or a licence, by where the rows fork.

A template and a page that was copied many times are both a stretch that many rows have. But the copies' edits are
scattered, so after any words most copies go on alike. Where a template ends, each row goes its own way:

    ... and answer briefly.  Who wrote Emma?            ... a red fox  ran home ...
    ... and answer briefly.  Name three metals.         ... a red fox  ran home ...
    ... and answer briefly.  Why is the sky blue?       ... a red fox  went home ...
    ... and answer briefly.  Spell "necessary".         ... a red fox  ran home ...
                           ^ a fork                                  ^ none

Reading backwards finds the forks where templates begin. Forks are few, so every worker can hold them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.cleaning.hash_sets import NOT_ZERO, add, has, new_set, set_of
from hf_dataprep.cleaning.minhash import ShingleStore, WantedRows
from hf_dataprep.cleaning.tokens import COUNTER, DATE, word_of
from hf_dataprep.cleaning.words import BASE, scramble
from hf_dataprep.core.kernels import kernel
from hf_dataprep.pipeline.checkpoints import Workspace
from hf_dataprep.pipeline.grouping import GroupReducer, Groups, RowGroups, store_entries
from hf_dataprep.pipeline.kept import joined
from hf_dataprep.pipeline.scratch import Scratch, StoredBytes
from hf_dataprep.pipeline.stage import Task

# A place is known by the words that lead to it. Fewer would make a fork of every stock phrase.
_CONTEXT_WORDS = 32
_LEAST_CONTEXT_WORDS = 8  # where the row has no more

_WAY_WORDS = 5  # rows go on alike if so many of their next words agree
_SHORT_ENDING = 16  # or all of them, if no more are left
LEAST_WAYS = 4

_ENTRY = np.dtype([("key", np.uint64), ("row", np.int64)])  # a place, and a way in the place of a row
_WAY_BITS = 20  # small numbers are quicker to sort
_NUM_FIRST_WORDS = np.uint64(65535)
_FORWARDS = np.uint64(0)
_BACKWARDS = np.uint64(1)


def find_forks(workspace: Workspace, store: ShingleStore, is_witness: NDArray[np.bool_]) -> NDArray[np.uint64]:
    """Those of the witnesses, which are rows that may share a template. It is a set, or an empty array for none."""
    groups = RowGroups.of(workspace, _ENTRY, workspace.run(_ListWays(), store.in_parts(is_witness)))
    forks = joined(() if groups.is_empty else groups.reduce(_KeepForks()), np.uint64)
    return np.asarray(set_of(forks)) if len(forks) else forks


@dataclass(frozen=True)
class _ListWays(Task[Sequence[WantedRows], list[StoredBytes]]):
    label = "Finding templates"

    def run(self, item: Sequence[WantedRows], scratch: Scratch) -> list[StoredBytes]:
        stored = []
        for rows in item:
            store = ShingleStore([rows.file], np.zeros(1, np.int64))
            tokens = store.load(store.locate(np.flatnonzero(rows.is_wanted)))
            entries = _list_ways(tokens.values, tokens.bounds)
            stored.append(store_entries(scratch, entries.view(_ENTRY)))
        return stored


@dataclass(frozen=True)
class _KeepForks(GroupReducer[np.ndarray]):
    """A fork has several ways, none of which half of the rows take. Rows that merely stop make none."""

    def reduce(self, groups: Groups, scratch: Scratch) -> np.ndarray:
        starts = groups.bounds[:-1]
        if not len(starts):
            return np.zeros(0, np.uint64)
        begins_way = np.diff(groups.entries["row"], prepend=-1) != 0
        begins_way[starts] = True
        way_starts = np.flatnonzero(begins_way)
        first_ways = np.searchsorted(way_starts, starts)
        num_ways = np.diff(first_ways, append=len(way_starts))
        most_rows = np.maximum.reduceat(np.diff(way_starts, append=len(begins_way)), first_ways)

        first_words = groups.entries["row"][way_starts] >> _WAY_BITS
        highest = np.maximum.reduceat(first_words, first_ways)
        is_other = (first_words != 0) & (first_words != np.repeat(highest, num_ways))
        do_part = np.logical_or.reduceat(is_other, first_ways)
        is_fork = do_part & (num_ways >= LEAST_WAYS) & (2 * most_rows < np.diff(groups.bounds))
        return np.asarray(groups.entries["key"][starts[is_fork]])


@kernel
def _places(tokens: NDArray[np.uint64], direction: np.uint64) -> NDArray[np.uint64]:
    """The hash of the place after 0, 1, 2, ... tokens. It rolls, as in `shingles_of`."""
    oldest_factor = np.uint64(1)
    for _ in range(_CONTEXT_WORDS):
        oldest_factor *= BASE
    places = np.full(len(tokens) + 1, NOT_ZERO)
    rolling = np.uint64(0)
    for index in range(len(tokens)):
        rolling = rolling * BASE + word_of(tokens[index])
        if index >= _CONTEXT_WORDS:
            rolling -= word_of(tokens[index - _CONTEXT_WORDS]) * oldest_factor
        places[index + 1] = scramble(rolling ^ direction) | NOT_ZERO
    return places


@kernel
def _list_ways(values: NDArray[np.uint64], bounds: NDArray[np.int64]) -> NDArray[np.uint64]:
    """Each place in each row, and the way that the row goes on from it."""
    entries = np.empty((2 * len(values), 2), np.uint64)
    count = 0
    for row in range(len(bounds) - 1):
        tokens = values[bounds[row] : bounds[row + 1]].copy()
        for direction in (_FORWARDS, _BACKWARDS):
            places = _places(tokens, direction)
            seen = new_set(len(places))
            for place in range(_LEAST_CONTEXT_WORDS, len(places)):
                if not add(seen, places[place]):  # a row that repeats itself still has one vote
                    continue
                end = len(tokens) if len(tokens) - place <= _SHORT_ENDING else place + _WAY_WORDS
                entries[count, 0] = places[place]
                entries[count, 1] = _way_of(tokens[place:end])
                count += 1
            tokens = tokens[::-1].copy()
    return entries[:count]


@kernel
def _way_of(tokens: NDArray[np.uint64]) -> np.uint64:
    """A hash of the first word, and then one of them all.

    Dates and one counter are left out, since each copy of a page may have its own.
    """
    first = whole = np.uint64(0)
    stamps = DATE | COUNTER
    for token in tokens:
        if not token & stamps:
            first = first or word_of(token) % _NUM_FIRST_WORDS + np.uint64(1)
            whole = (whole + word_of(token)) * BASE
        elif not token & DATE:
            stamps = DATE
    return np.uint64(first << np.uint64(_WAY_BITS) | whole >> np.uint64(64 - _WAY_BITS))


@kernel
def mark_own_tokens(tokens: NDArray[np.uint64], forks: NDArray[np.uint64], is_own: NDArray[np.bool_]) -> None:
    """Clear `is_own` for those in a template, which runs from a fork or the row's start to a fork or the row's end."""
    forwards = _places(tokens, _FORWARDS)
    backwards = _places(tokens[::-1].copy(), _BACKWARDS)
    start = 0
    has_begun = False
    for place in range(len(forwards)):
        if has(forks, forwards[place]):
            is_own[start:place] = False
            start = place
            has_begun = False
        if not has_begun and has(forks, backwards[len(tokens) - place]):
            start = place
            has_begun = True
    if has_begun:
        is_own[start:] = False
