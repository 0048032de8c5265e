"""A test set as *items*: the texts, or the groups of texts, that a training row must not hold.

1. Each text of a row is cut into *phrases* of about eight words, which share the text's length as their weight.
2. The phrases of templates are dropped. Those are far commoner among the rows than the rest of their own row.
3. A text that says enough is an item. A shorter one, or a choice, makes an item with its question, and a chat's turns
   make one together. Every row is also an item that only the very same words match.

Lengths are in hashed words. Those are single characters in a script without spaces, so each text has a *scale*: how
many of them make a word.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
import regex
import xxhash
from numpy.typing import NDArray

from hf_dataprep.cleaning.personal import MAY_HOLD, find_personal, replace_spans
from hf_dataprep.cleaning.phrases import Hashed, Numbers, PhraseSet, WordStream, distinct_pairs, spread
from hf_dataprep.cleaning.repair import repair_texts
from hf_dataprep.cleaning.row_parts import Part, Role, parts_of, with_licence_apart
from hf_dataprep.cleaning.words import hash_words
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import text_array
from hf_dataprep.io.resolve import every_split
from hf_dataprep.io.source import Data
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.options import TextOptions
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage

logger = logging.getLogger(__name__)

Amounts = NDArray[np.float64]
Flags = NDArray[np.bool_]

_PHRASE_WORDS = 8
_PHRASE_SIZES = np.array([3, 4, 5, 6, 7, 8, 12, 16, 24])  # each costs a pass over the data
LEAST_PHRASE = 3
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
_ALL = 0.999  # of an item, short of rounding

# So many rows share a template. In a small test set, a third of the rows do, but at least three.
_TEMPLATE_ROWS = 5
_TEMPLATE_ROWS_FOR_A_TASK = 32  # a task may have several tries, and a passage several questions
_LEAST_TASK_WORDS = 12

_PLACEHOLDER = regex.compile(r"<[A-Z_]+_\d+>")
_GAP = "\0"  # stands for personal data. No phrase crosses it

_CHARACTERS_IN_A_WORD = {
    regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]+"): 1.5,
    regex.compile(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]+"): 4,
}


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


@dataclass(frozen=True)
class _Texts:
    """Of some rows, in order. A row comes once in each *form*: as it is, and as `clean` would rewrite it."""

    rows: np.ndarray
    row_digests: np.ndarray
    starts_form: np.ndarray
    roles: np.ndarray
    sizes: np.ndarray  # of what its phrases cover
    scales: np.ndarray
    wholes: np.ndarray  # a hash of all its words
    form_wholes: np.ndarray  # and of all that its form has, apart from the settings
    phrase_counts: np.ndarray
    # These have an entry for each phrase of each text.
    phrases: np.ndarray
    phrase_sizes: np.ndarray
    weights: np.ndarray

    @property
    def words(self) -> Amounts:
        return np.asarray(self.sizes / self.scales)

    @property
    def forms(self) -> Numbers:
        return np.cumsum(self.starts_form) - 1

    @property
    def is_question(self) -> Flags:
        return np.asarray(self.roles <= Role.OPENING)

    def any_in_form(self, flags: Flags) -> Flags:
        return np.bincount(self.forms, flags)[self.forms] > 0

    def least_in_form(self, values: Amounts) -> Amounts:
        return np.minimum.reduceat(values, np.flatnonzero(self.starts_form))[self.forms]


def _forms_of(texts: list[str]) -> list[list[str]]:
    """Either set may have been repaired or redacted without the other."""
    repaired = repair_texts(texts)
    may_hold = pc.match_substring_regex(text_array(repaired), f"{MAY_HOLD}|{_PLACEHOLDER.pattern}").to_pylist()
    return [texts, repaired, [_with_gaps(text) if may else text for text, may in zip(repaired, may_hold, strict=True)]]


def _with_gaps(text: str) -> str:
    return _PLACEHOLDER.sub(_GAP, replace_spans(text, find_personal(text), lambda _: _GAP))


def _scale_of(text: str, size: int) -> float:
    words = float(size)
    if not text.isascii():
        for script, characters in _CHARACTERS_IN_A_WORD.items():
            words -= sum(map(len, script.findall(text))) * (1 - 1 / characters)
    return size / max(words, size / max(_CHARACTERS_IN_A_WORD.values())) if size else 1


@dataclass(frozen=True)
class _ReadTexts(Stage[Batch, _Texts]):
    label = "Reading the test set"
    reads = "rows"
    text_columns: Sequence[str]

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[_Texts]:
        by_row = [with_licence_apart(parts_of(row, self.text_columns)) for row in batch.rows]
        every_form = list(map(iter, _forms_of([part.text for own in by_row for part in own])))
        parts: list[Part] = []
        rows, starts_form, digests = [], [], []
        for number, own in enumerate(by_row):
            digests.append(xxhash.xxh3_64_intdigest(_GAP.join(part.text for part in own).encode()))
            for form in dict.fromkeys(tuple(islice(texts, len(own))) for texts in every_form):
                parts += [Part(part.role, text) for part, text in zip(own, form, strict=True)]
                rows += [number] * len(form)
                starts_form += [index == 0 for index in range(len(form))]
        numbers = np.array(rows, np.int64)
        return Outcome(_hashed(parts, numbers, np.array(digests, np.uint64)[numbers], np.array(starts_form, bool)))


def _hashed(parts: list[Part], rows: Numbers, row_digests: Hashed, starts_form: Flags) -> _Texts:
    fragments = [part.text.split(_GAP) for part in parts]
    owners = np.repeat(np.arange(len(parts)), np.array(list(map(len, fragments)), np.int64))
    words = hash_words(text_array([fragment for some in fragments for fragment in some]))
    stream = WordStream(words.values)
    bounds = words.bounds[np.searchsorted(owners, np.arange(len(parts) + 1))]
    scales = np.array([_scale_of(part.text, size) for part, size in zip(parts, np.diff(bounds).tolist(), strict=True)])

    lengths = np.where(words.counts >= LEAST_PHRASE, words.counts, 0)
    longest = np.minimum(lengths, _PHRASE_WORDS * scales[owners] + 2)
    sizes = _PHRASE_SIZES[np.searchsorted(_PHRASE_SIZES, longest, "right") - 1]
    counts = np.where(lengths > 0, lengths - sizes + 1, 0)
    fragment, starts = spread(words.bounds[:-1], counts)

    roles = np.array([part.role for part in parts], np.int64)
    forms = np.cumsum(starts_form) - 1
    form_starts = bounds[:-1][starts_form]
    form_sizes = np.bincount(forms, np.diff(bounds) * (roles != Role.SETTING)).astype(np.int64)
    return _Texts(
        rows=rows,
        row_digests=row_digests,
        starts_form=starts_form,
        roles=roles,
        sizes=np.bincount(owners, lengths),
        scales=scales,
        wholes=stream.wholes(bounds[:-1], bounds[1:]),
        form_wholes=stream.wholes(form_starts, form_starts + form_sizes)[forms],
        phrase_counts=np.bincount(owners, counts).astype(np.int64),
        phrases=stream.phrases(starts, sizes[fragment]),
        phrase_sizes=sizes.astype(np.uint8)[fragment],
        weights=(lengths[fragment] / counts[fragment]).astype(np.float32),
    )


class _Entries(NamedTuple):
    """Phrases that texts have, in the order of the texts."""

    texts: Numbers
    phrases: Numbers
    weights: NDArray[np.float32]

    def take(self, indices: Numbers | Flags) -> "_Entries":
        return _Entries(*(array[indices] for array in self))


def _find_templates(texts: _Texts, entries: _Entries, num_rows: int) -> tuple[Flags, Flags]:
    """Which entries are of a template, and which texts are nothing else.

    Being common is not enough: every phrase of a text that was cut into overlapping windows is in many rows.
    """
    counted = entries.phrases[distinct_pairs(texts.rows[entries.texts], entries.phrases)]
    holders = np.bincount(counted)[entries.phrases]
    rarest = np.full(len(texts.rows), np.inf)
    np.minimum.at(rarest, entries.texts, holders.astype(np.float64))

    # The row's main question, or a passage, is a task. An instruction beside a rarer input is none.
    is_main = texts.is_question & (rarest == texts.least_in_form(np.where(texts.is_question, rarest, np.inf)))
    is_task = (is_main | (texts.roles == Role.OTHER)) & (texts.words >= _LEAST_TASK_WORDS)
    many = np.clip(num_rows / 3, 3, np.where(is_task, _TEMPLATE_ROWS_FOR_A_TASK, _TEMPLATE_ROWS))
    is_stock = (rarest >= many) & (rarest > 2 * texts.least_in_form(rarest))

    is_common = holders >= np.clip(num_rows / 3, 3, _TEMPLATE_ROWS)
    is_template = is_stock[entries.texts] | (is_common & (holders > 2 * rarest[entries.texts]))
    # The majority decides for a file that is nothing but the licence header.
    is_template |= (2 * np.bincount(entries.phrases, is_template) > np.bincount(entries.phrases))[entries.phrases]
    num_own = np.bincount(entries.texts, ~is_template, len(texts.rows))
    return is_template, (num_own == 0) & (texts.sizes > 0)


class _Kind(NamedTuple):
    """Items that are judged alike. Lengths are in words."""

    heads: Numbers  # a text of each
    members: tuple[Numbers, Numbers]  # an item, and a text of it
    least_needed: float
    least_piece: float = np.inf
    long_run: float = np.inf


def _kinds_of_item(texts: _Texts, is_alone: Flags, is_template: Flags) -> Iterator[_Kind]:
    alone = np.flatnonzero(is_alone)
    yield _Kind(
        alone, (np.arange(len(alone)), alone), _LEAST_SHARED_WORDS, _LEAST_SHARED_WORDS, _LONG_RUN_WORDS - _PHRASE_WORDS
    )

    is_own = (texts.sizes > 0) & ~is_template
    turns = np.flatnonzero(is_own & texts.any_in_form(texts.roles == Role.TURN) & (texts.roles <= Role.TURN))
    turns = turns[np.bincount(texts.forms[turns], texts.words[turns])[texts.forms[turns]] >= _LEAST_ITEM_WORDS]
    _, firsts, chats = np.unique(texts.forms[turns], return_index=True, return_inverse=True)
    yield _Kind(turns[firsts], (chats, turns), _LEAST_SHARED_WORDS, _LEAST_SHARED_WORDS)

    # A question that cannot stand alone, with each answer or choice. Here a stock question counts.
    questions = np.flatnonzero(texts.is_question & (texts.sizes > 0))
    is_weak = texts.any_in_form(texts.is_question & (texts.sizes > 0)) & ~texts.any_in_form(
        texts.is_question & is_alone
    )
    answers = np.flatnonzero(is_weak & is_own & ~is_alone & (texts.roles <= Role.CHOICE))
    asked = questions[np.searchsorted(texts.forms[questions], texts.forms[answers])]
    is_pair = (asked != answers) & (texts.words[asked] + texts.words[answers] >= _LEAST_ITEM_WORDS)
    pairs = np.arange(is_pair.sum())
    yield _Kind(asked[is_pair], (np.tile(pairs, 2), np.append(asked[is_pair], answers[is_pair])), np.inf)


def _build(texts: _Texts, num_rows: int) -> tuple[BenchmarkIndex, dict[str, int]]:
    _, firsts, copies = np.unique(texts.row_digests, return_index=True, return_inverse=True)
    first_copies = np.arange(num_rows)
    first_copies[texts.rows] = texts.rows[firsts][copies]
    is_first = first_copies[texts.rows] == texts.rows

    hashes, phrases = np.unique(texts.phrases, return_inverse=True)
    entries = _Entries(np.repeat(np.arange(len(texts.rows)), texts.phrase_counts), phrases, texts.weights)
    entries = entries.take(is_first[entries.texts])
    is_of_template, is_template = _find_templates(texts, entries, len(firsts))
    entries = entries.take(~is_of_template | is_template[entries.texts])
    is_template &= is_first
    bounds = np.searchsorted(entries.texts, np.arange(len(texts.rows) + 1))

    least_words = np.array([_LEAST_WORDS_BY_ROLE[role] for role in Role])[texts.roles]
    is_alone = is_first & ~is_template & (texts.words >= least_words[:, 0])
    is_spoken = texts.any_in_form(texts.roles == Role.TURN)

    made: list[tuple[Items, Numbers, Hashed, NDArray[np.float32]]] = []  # with its entries: item, phrase and weight
    for kind in _kinds_of_item(texts, is_alone, is_template | ~is_first):
        owners, members = kind.members
        member, places = spread(bounds[members], np.diff(bounds)[members])
        distinct = distinct_pairs(owners[member], entries.phrases[places])
        owners, own = owners[member[distinct]], entries.take(places[distinct])
        weights = np.bincount(owners, own.weights, len(kind.heads)).astype(np.float64)
        scales = texts.scales[kind.heads]
        items = Items(
            rows=texts.rows[kind.heads],
            weights=weights,
            needed=np.maximum(weights / 2 / _ALL, np.minimum(_ALL * weights, kind.least_needed * scales)),
            least_piece=kind.least_piece * scales,
            long_run=kind.long_run * scales,
            is_spoken=is_spoken[kind.heads],
            counts_in_chats=(texts.words >= least_words[:, 1])[kind.heads] | np.isinf(kind.long_run),
        )
        made.append((items, owners, hashes[own.phrases], own.weights))
    findable = np.unique(np.concatenate([items.rows for items, *_ in made]))
    num_items = sum(len(items.rows) for items, *_ in made)

    is_short = (texts.roles == Role.QUESTION) & (texts.sizes > 0) & ~is_template
    short = np.flatnonzero(is_first & ~is_alone & (is_short | (texts.roles == Role.TEXT)))
    forms = np.flatnonzero(is_first & texts.starts_form)
    made.append(
        _exact_items(texts.rows[np.append(short, forms)], np.append(texts.wholes[short], texts.form_wholes[forms]))
    )

    figures = {
        "items": num_items,
        "short_rows": int(np.isin(first_copies[np.unique(texts.rows)], findable, invert=True).sum()),
        "template_texts": int(is_template.sum()),
    }
    return _joined(made, texts.phrase_sizes, first_copies), figures


_Made = tuple[Items, Numbers, Hashed, NDArray[np.float32]]


def _exact_items(rows: Numbers, wholes: Hashed) -> _Made:
    has_words = wholes != ~np.uint64(0)
    ones = np.ones(has_words.sum())
    items = Items(rows[has_words], ones, _ALL * ones, np.inf * ones, np.inf * ones, ones == 0, ones == 1)
    return items, np.arange(len(ones)), wholes[has_words], ones.astype(np.float32)


def _joined(made: Sequence[_Made], sizes: Numbers, first_copies: Numbers) -> BenchmarkIndex:
    some_items, some_owners, some_hashes, some_weights = zip(*made, strict=True)
    items = Items(*(np.concatenate([getattr(one, field.name) for one in some_items]) for field in fields(Items)))
    firsts = np.cumsum([0, *(len(one.rows) for one in some_items[:-1])])
    owners = np.concatenate([one + first for one, first in zip(some_owners, firsts, strict=True)]).astype(np.int32)
    hashes = np.concatenate(some_hashes)
    order = np.argsort(hashes)
    distinct, starts = np.unique(hashes[order], return_index=True)
    bounds = np.append(starts, len(hashes))
    weights = np.concatenate(some_weights)[order]
    return BenchmarkIndex(PhraseSet.of(distinct, sizes), bounds, owners[order], weights, items, first_copies)


def index_benchmark(corpus: Corpus, text_columns: Sequence[str] = ()) -> Benchmark | None:
    """None if it holds no text."""
    batches = list(corpus.scan(_ReadTexts(list(text_columns))))
    if not any(len(batch.value.rows) for batch in batches):
        return None
    arrays = {
        field.name: np.concatenate([getattr(one.value, field.name) for one in batches]) for field in fields(_Texts)
    }
    arrays["rows"] = np.concatenate([one.row_numbers[one.value.rows] for one in batches])
    del batches
    index, figures = _build(_Texts(**arrays), corpus.ledger.num_rows)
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
