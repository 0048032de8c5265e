"""A test set as *items*: the texts, or the groups of texts, that a training row must not hold.

1. Each text of a row is read as phrases, by `benchmark_texts.py`.
2. The phrases of templates are dropped. Those are far commoner among the rows than the rest of their own row.
3. A text that says enough is an item. A shorter one, or a choice, makes an item with its question, and a chat's turns
   make one together. Every row is also an item that only the very same words match.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.cleaning.benchmark_texts import PHRASE_WORDS, HashedTexts, read_texts
from hf_dataprep.cleaning.phrases import Amounts, Flags, Hashed, Numbers, PhraseSet, distinct_pairs, spread
from hf_dataprep.cleaning.row_parts import Role
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.resolve import every_split
from hf_dataprep.io.source import Data
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.options import TextOptions

logger = logging.getLogger(__name__)

_LONG_RUN_WORDS = 80  # shorter runs are common in statutes, code and medical leaflets

# The words that a text needs to be an item by itself: to be sought in documents, and to be sought in chats, where
# stock turns and a shop's catalogue recur.
_LEAST_ITEM_WORDS = 6
_LEAST_WORDS_BY_ROLE = {
    Role.TEXT: (_LEAST_ITEM_WORDS, _LEAST_ITEM_WORDS),
    Role.QUESTION: (_LEAST_ITEM_WORDS, _LEAST_ITEM_WORDS),
    Role.OPENING: (_LEAST_ITEM_WORDS, 25),
    Role.OTHER: (20, 20),
    Role.CHOICE: (np.inf, np.inf),
    Role.TURN: (20, 50),
    Role.SETTING: (20, np.inf),
    Role.LICENCE: (np.inf, np.inf),
}
_LEAST_SHARED_WORDS = 20  # so a shorter item must be there whole: with one word changed, it is another question
_NO_WORDS = ~np.uint64(0)  # the hash of such a text as a whole
_ALL = 0.999  # of an item, short of rounding

# So many rows share a template. In a small test set, a third of the rows do, but at least three.
_TEMPLATE_ROWS = 5
_TEMPLATE_ROWS_FOR_A_TASK = 32  # a task may have several tries, and a passage several questions
_LEAST_TASK_WORDS = 12
_MOST_ROWS = 100  # a phrase that more rows have is never looked for, which bounds the work for each word of the data


@dataclass(frozen=True)
class Items:
    """Each array has an entry for each item."""

    rows: Numbers  # in the test set
    weights: Amounts  # of its phrases together
    needed: Amounts  # a row that has more of that weight holds the item
    least_piece: Amounts  # one that has this much may be a piece of it
    long_run: Amounts  # this much at a stretch is a piece of it, wherever it stands
    is_spoken: Flags  # in a chat
    counts_in_chats: Flags


@dataclass(frozen=True)
class BenchmarkIndex:
    """It is only arrays, so it can be a field of a stage."""

    phrases: PhraseSet
    bounds: Numbers  # each phrase's entries in the next two
    owners: NDArray[np.int32]  # an item that has the phrase
    weights: NDArray[np.float32]
    items: Items
    first_copies: Numbers  # for each row of the test set, the first that is the same. Only that one has items


@dataclass(frozen=True)
class Benchmark:
    index: BenchmarkIndex
    corpus: Corpus  # a match counts through its rows
    figures: dict[str, int]  # only counts, since a card must not quote the benchmark


class _Entries(NamedTuple):
    """Phrases that texts have, in the order of the texts."""

    texts: Numbers
    phrases: Numbers
    weights: NDArray[np.float32]

    def take(self, indices: Numbers | Flags) -> "_Entries":
        return _Entries(self.texts[indices], self.phrases[indices], self.weights[indices])


def _without_templates(texts: HashedTexts, entries: _Entries, is_first: Flags) -> tuple[_Entries, Flags]:
    """Also returns which texts are nothing but a template. Of those, a short question keeps its entries.

    Being common is not enough: every phrase of a text that was cut into overlapping windows is in many rows.
    """
    holders = _count_rows(entries.phrases, texts.rows[entries.texts])
    rarest = np.full(len(texts.rows), np.inf)
    np.minimum.at(rarest, entries.texts, holders.astype(np.float64))
    is_tiny = is_first & (texts.sizes == 0) & (texts.wholes != _NO_WORDS)
    rarest[is_tiny] = _count_rows(np.unique(texts.wholes[is_tiny], return_inverse=True)[1], texts.rows[is_tiny])

    # The row's main question, or a passage, is a task. An instruction beside a rarer input is none.
    is_main = texts.is_question & (rarest == texts.least_in_form(np.where(texts.is_question, rarest, np.inf)))
    is_task = (is_main | (texts.roles == Role.OTHER)) & (texts.words >= _LEAST_TASK_WORDS)
    a_third = len(np.unique(texts.rows[is_first])) / 3
    many = np.clip(a_third, 3, np.where(is_task, _TEMPLATE_ROWS_FOR_A_TASK, _TEMPLATE_ROWS))
    is_stock = (rarest >= many) & (rarest > 2 * texts.least_in_form(rarest))

    is_common = (holders >= np.clip(a_third, 3, _TEMPLATE_ROWS)) & (holders > 2 * rarest[entries.texts])
    is_shared = is_stock[entries.texts] | is_common | (holders > _MOST_ROWS)
    # The majority decides for a row that is nothing but the template.
    is_shared |= (2 * np.bincount(entries.phrases, is_shared) > np.bincount(entries.phrases))[entries.phrases]

    is_template = is_first & (texts.sizes > 0) & (np.bincount(entries.texts, ~is_shared, len(texts.rows)) == 0)
    is_stock_question = is_template & texts.is_question & (texts.words < _LEAST_SHARED_WORDS)
    return entries.take(~is_shared | (is_stock_question[entries.texts] & (holders <= _MOST_ROWS))), is_template


def _count_rows(values: Numbers, rows: Numbers) -> Numbers:
    """For each value, how many rows have it."""
    return np.bincount(values[distinct_pairs(rows, values)])[values]


class _Kind(NamedTuple):
    """Items that are judged alike. Lengths are in words."""

    heads: Numbers  # a text of each
    owners: Numbers  # an item,
    members: Numbers  # and a text of it
    counts_in_chats: Flags
    least_needed: float
    least_piece: float = np.inf
    long_run: float = np.inf


def _kinds_of_item(texts: HashedTexts, entries: _Entries, is_template: Flags) -> Iterator[_Kind]:
    own_words = np.bincount(entries.texts, entries.weights, len(texts.rows)) / texts.scales / _ALL
    has_entries = own_words > 0
    is_own = has_entries & ~is_template
    # One number in a template makes another question, but not an answer worth seeking by itself.
    words = np.where(texts.is_question, texts.words, own_words)
    in_documents, in_chats = np.array([_LEAST_WORDS_BY_ROLE[role] for role in Role])[texts.roles].T
    is_alone = is_own & (words >= in_documents)
    alone = np.flatnonzero(is_alone)
    least = _LEAST_SHARED_WORDS
    long_run = _LONG_RUN_WORDS - PHRASE_WORDS
    yield _Kind(alone, np.arange(len(alone)), alone, (words >= in_chats)[alone], least, least, long_run)

    is_said = is_own & texts.is_in_chat & (texts.roles <= Role.TURN)
    turns = np.flatnonzero(is_said & (texts.sum_in_form(texts.words * is_said) >= _LEAST_ITEM_WORDS))
    _, firsts, chats = np.unique(texts.forms[turns], return_index=True, return_inverse=True)
    yield _Kind(turns[firsts], chats, turns, np.ones(len(firsts), bool), least, least)

    # A question that cannot stand alone, with each answer or choice.
    is_asked = texts.is_question & has_entries
    is_weak = (texts.sum_in_form(is_asked) > 0) & (texts.sum_in_form(is_asked & is_alone) == 0)
    answers = np.flatnonzero(is_weak & is_own & ~is_alone & (texts.roles <= Role.CHOICE))
    questions = np.flatnonzero(is_asked)
    questions = questions[np.searchsorted(texts.forms[questions], texts.forms[answers])]
    is_pair = (questions != answers) & (texts.words[questions] + texts.words[answers] >= _LEAST_ITEM_WORDS)
    questions, answers = questions[is_pair], answers[is_pair]
    pairs = np.tile(np.arange(len(answers)), 2)
    yield _Kind(questions, pairs, np.append(questions, answers), np.ones(len(answers), bool), np.inf)


class _Made(NamedTuple):
    items: Items
    # These have an entry for each phrase of each item.
    owners: Numbers
    hashes: Hashed
    weights: NDArray[np.float32]


def _make_items(kind: _Kind, texts: HashedTexts, entries: _Entries, hashes: Hashed) -> _Made:
    bounds = np.searchsorted(entries.texts, np.arange(len(texts.rows) + 1))
    members, places = spread(bounds[kind.members], np.diff(bounds)[kind.members])
    distinct = distinct_pairs(kind.owners[members], entries.phrases[places])
    owners, own = kind.owners[members[distinct]], entries.take(places[distinct])
    weights = np.bincount(owners, own.weights, len(kind.heads)).astype(np.float64)
    scales = texts.scales[kind.heads]
    items = Items(
        rows=texts.rows[kind.heads],
        weights=weights,
        needed=np.maximum(weights / 2 / _ALL, np.minimum(_ALL * weights, kind.least_needed * scales)),
        least_piece=kind.least_piece * scales,
        long_run=kind.long_run * scales,
        is_spoken=texts.is_in_chat[kind.heads],
        counts_in_chats=kind.counts_in_chats,
    )
    return _Made(items, owners, hashes[own.phrases], own.weights)


def _make_exact_items(texts: HashedTexts, is_first: Flags, is_template: Flags) -> _Made:
    """Each row, each document's text, and each question that is too short to be sought in other text."""
    is_short = (texts.roles == Role.QUESTION) & (texts.sizes > 0) & (texts.words < _LEAST_ITEM_WORDS) & ~is_template
    is_text = is_first & (is_short | (texts.roles == Role.TEXT)) & (texts.wholes != _NO_WORDS)
    is_row = is_first & texts.starts_form & (texts.form_wholes != _NO_WORDS)
    rows = np.append(texts.rows[is_text], texts.rows[is_row])
    ones = np.ones(len(rows))
    never = np.full(len(rows), np.inf)
    items = Items(rows, ones, _ALL * ones, never, never, np.zeros(len(rows), bool), np.ones(len(rows), bool))
    hashes = np.append(texts.wholes[is_text], texts.form_wholes[is_row])
    return _Made(items, np.arange(len(rows)), hashes, ones.astype(np.float32))


def _build(texts: HashedTexts) -> tuple[BenchmarkIndex, dict[str, int]]:
    _, firsts, copies = np.unique(texts.row_digests, return_index=True, return_inverse=True)
    first_copies = np.arange(texts.rows[-1] + 1)
    first_copies[texts.rows] = texts.rows[firsts][copies]
    is_first = first_copies[texts.rows] == texts.rows

    hashes, phrases = np.unique(texts.phrases, return_inverse=True)
    entries = _Entries(np.repeat(np.arange(len(texts.rows)), texts.phrase_counts), phrases, texts.weights)
    entries, is_template = _without_templates(texts, entries.take(is_first[entries.texts]), is_first)
    made = [_make_items(kind, texts, entries, hashes) for kind in _kinds_of_item(texts, entries, is_template)]

    item_rows = np.concatenate([one.items.rows for one in made])
    figures = {
        "items": len(item_rows),
        "short_rows": int(np.isin(first_copies[np.unique(texts.rows)], item_rows, invert=True).sum()),
        "template_texts": int(is_template.sum()),
    }
    made.append(_make_exact_items(texts, is_first, is_template))
    return _joined(made, texts.phrase_sizes, first_copies), figures


def _joined(made: Sequence[_Made], sizes: Numbers, first_copies: Numbers) -> BenchmarkIndex:
    some_items, some_owners, some_hashes, some_weights = zip(*made, strict=True)
    items = Items(*(np.concatenate([getattr(one, field.name) for one in some_items]) for field in fields(Items)))
    firsts = np.cumsum([0, *(len(one.rows) for one in some_items[:-1])])
    owners = np.concatenate([one + first for one, first in zip(some_owners, firsts, strict=True)]).astype(np.int32)
    hashes = np.concatenate(some_hashes)
    order = np.argsort(hashes)
    hashes = hashes[order]
    starts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1])[: len(hashes)])
    bounds = np.append(starts, len(hashes))
    weights = np.concatenate(some_weights)[order]
    return BenchmarkIndex(PhraseSet.of(hashes[starts], sizes), bounds, owners[order], weights, items, first_copies)


def index_benchmark(corpus: Corpus, text_columns: Sequence[str] = ()) -> Benchmark | None:
    """None if it holds no text."""
    texts = read_texts(corpus, text_columns)
    if texts is None:
        return None
    index, figures = _build(texts)
    if not len(index.owners):
        return None
    counts = {"rows": corpus.ledger.num_rows, "unreadable_rows": corpus.ledger.left_out.total()}
    return Benchmark(index, corpus, counts | figures)


def read_benchmark(data: Data, options: TextOptions) -> Benchmark:
    """Index `exclude`, from every split."""
    runner = options.runner.in_process()
    corpus = Corpus(every_split(data), runner=runner, on_error=options.on_error, read_once=True)
    benchmark = index_benchmark(corpus, options.text_columns or ())
    if benchmark is None:
        raise DataprepError("`exclude` holds no text. Check that it is the right set.")
    if 2 * benchmark.figures["short_rows"] > benchmark.figures["rows"]:
        logger.warning(
            f"{benchmark.figures['short_rows']:,} of the {benchmark.figures['rows']:,} rows in `exclude` have under "
            f"{_LEAST_ITEM_WORDS} words of their own, so they cannot be found inside longer rows."
        )
    return benchmark
