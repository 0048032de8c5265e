"""Finding a test set's items in rows, and removing the documents of those rows.

A row overlaps an item in any of three ways:

    it holds the item       it has over half of the item's phrases, anywhere
    it is a piece of it     the item's phrases are over half of the row, or of one long turn or passage
    they share a run        of eighty words, unless many rows have it; or of half the item, across a cut between rows
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dataprep.cleaning.benchmark import BenchmarkIndex, index_benchmark
from hf_dataprep.cleaning.benchmark_texts import LEAST_PHRASE
from hf_dataprep.cleaning.containment import Contained
from hf_dataprep.cleaning.phrases import Amounts, Flags, Hashed, Numbers, WordStream, distinct_pairs, spread
from hf_dataprep.cleaning.repair import repair_batch, repair_texts
from hf_dataprep.cleaning.row_parts import WRAPPINGS, Part, Role, parts_of, unwrapped
from hf_dataprep.cleaning.words import Hashes, hash_words, sizes_of
from hf_dataprep.io.arrow import find_column, text_array
from hf_dataprep.pipeline.corpus import Corpus, Scanned
from hf_dataprep.pipeline.kept import Removal, Verdicts, joined
from hf_dataprep.pipeline.origins import chats_in, origins_of, trace
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage
from hf_dataprep.pipeline.tables import Tables

OVERLAP = "benchmark overlap"

_LONG_TEXT = 32  # words. A shorter turn may be a stock one, so it is judged with the rest of its row
_LONGEST_GAP = 12  # words in a run that match nothing, such as a link's address, or a word that was cut in two
_STOCK_ROWS = 5  # a run that so many rows share with an item is boilerplate
_LONGEST_STOCK = 3  # unless it is this many times as long as it had to be
_EDGE = 256  # words at each end of a batch, which are enough for a run that crosses to the next


class Matches(NamedTuple):
    """Each array has an entry for each row and item that overlap."""

    rows: np.ndarray
    items: np.ndarray
    figures: np.ndarray  # the share of the item that the row holds, or of the row that is the item's
    is_most: np.ndarray  # of either. Otherwise they only share a long run
    run_marks: np.ndarray  # the lowest phrase of a run that may be boilerplate, which like runs share; or else -1

    def take(self, flags: Flags) -> "Matches":
        return Matches(*(array[flags] for array in self))

    @classmethod
    def join(cls, some: Sequence["Matches"]) -> "Matches":
        kinds = (np.int64, np.int64, np.float64, np.bool_, np.int64)
        return cls(*(joined((one[field] for one in some), kind) for field, kind in enumerate(kinds)))


@dataclass(frozen=True)
class Found:
    """In one batch."""

    matches: Matches
    edge_words: np.ndarray
    edge_rows: np.ndarray  # of each of those words, or -1 in a chat


class _Hits(NamedTuple):
    """Each place where a phrase of an item is."""

    starts: Numbers
    ends: Numbers
    entries: Numbers  # of the index
    items: Numbers

    def take(self, indices: Numbers | Flags) -> "_Hits":
        return _Hits(*(array[indices] for array in self))


class _Texts(NamedTuple):
    """Those of some rows, in order. A row's settings come last."""

    words: Hashes
    rows: Numbers
    is_setting: Flags

    @classmethod
    def of(cls, parts: Mapping[int, list[Part]]) -> "_Texts":
        every_part = [part for some in parts.values() for part in some]
        return cls(
            hash_words(text_array([part.text for part in every_part])),
            np.array([row for row, some in parts.items() for _ in some], np.int64),
            np.array([part.role == Role.SETTING for part in every_part], bool),
        )

    @property
    def row_sizes(self) -> Numbers:
        """For each text, the words of its row, apart from the settings."""
        return np.bincount(self.rows, self.words.counts * ~self.is_setting).astype(np.int64)[self.rows]

    def at(self, positions: Numbers) -> Numbers:
        return np.searchsorted(self.words.bounds, positions, "right") - 1


def search(index: BenchmarkIndex, batch: Batch, texts: pa.Array, rows: Numbers, words: Hashes) -> Found:
    """In the batch as it was read, and in its `texts` as a job has edited them, with the row and the words of each."""
    is_chat = _is_chat(batch)
    edited = _Texts(words, rows, np.zeros(len(rows), bool))
    matches = [] if is_chat.all() else [_match(index, edited, is_chat)]

    # Most rows need nothing more. The others are read again, text by text.
    is_edited = np.bincount(rows, sizes_of(texts), len(batch)) != sizes_of(batch.texts)
    wrapped = [pc.match_substring_regex(batch.texts, pattern).cast(pa.uint8()) for pattern in WRAPPINGS]
    is_wrapped = np.any([np.from_dlpack(flags) for flags in wrapped], axis=0)
    others = np.flatnonzero(is_chat | is_edited | is_wrapped)
    matches += [_match(index, form, is_chat) for form in _forms_of(batch, others, is_chat)]

    num_words = len(words.values)
    edges = np.append(np.arange(min(_EDGE, num_words)), np.arange(max(num_words - _EDGE, _EDGE), num_words))
    edge_rows = rows[edited.at(edges)]
    return Found(Matches.join(matches), words.values[edges], np.where(is_chat[edge_rows], -1, edge_rows))


def _is_chat(batch: Batch) -> Flags:
    is_chat = np.zeros(len(batch), bool)
    is_chat[chats_in(batch)] = True
    return is_chat


def _forms_of(batch: Batch, rows: Numbers, is_chat: Flags) -> Iterator[_Texts]:
    """These rows as they are, and then those that repairing changes."""
    parts = {
        row: parts_of(batch.rows[row]) if is_chat[row] else [Part(Role.TEXT, unwrapped(batch.texts[row].as_py()))]
        for row in rows.tolist()
    }
    texts = [part.text for some in parts.values() for part in some]
    if not texts:
        return
    yield _Texts.of(parts)
    if (mended := repair_texts(texts)) != texts:
        in_order = iter(mended)
        repaired = {row: [Part(part.role, next(in_order)) for part in some] for row, some in parts.items()}
        yield _Texts.of({row: some for row, some in repaired.items() if some != parts[row]})


def _hits_of(index: BenchmarkIndex, starts: Numbers, ends: Numbers, phrases: Numbers) -> _Hits:
    owners, entries = spread(index.bounds[phrases], index.bounds[phrases + 1] - index.bounds[phrases])
    return _Hits(starts[owners], ends[owners], entries, index.owners[entries].astype(np.int64))


def _find_hits(index: BenchmarkIndex, texts: _Texts, is_chat: Flags) -> _Hits:
    """A hit may cross from one row to the next, unless either is a chat."""
    words = texts.words
    stream = WordStream(words.values)

    # An item of a few words matches a row, or a turn, that has just those.
    is_whole = (words.counts >= LEAST_PHRASE) & ~texts.is_setting
    is_first = (np.diff(texts.rows, prepend=-1) != 0) & (texts.row_sizes > 0)
    starts = np.append(words.bounds[:-1][is_whole], words.bounds[:-1][is_first])
    ends = starts + np.append(words.counts[is_whole], texts.row_sizes[is_first])
    known, phrases = index.phrases.look_up(stream.wholes(starts, ends))

    hits = _hits_of(index, *map(np.append, index.phrases.find(stream), (starts[known], ends[known], phrases)))
    first_rows, last_rows = texts.rows[texts.at(hits.starts)], texts.rows[texts.at(hits.ends - 1)]
    counts_in_chats = index.items.counts_in_chats[hits.items] & (first_rows == last_rows)
    return hits.take(counts_in_chats | ~(is_chat[first_rows] | is_chat[last_rows]))


def _match(index: BenchmarkIndex, texts: _Texts, is_chat: Flags) -> Matches:
    hits = _find_hits(index, texts, is_chat)
    runs = _match_runs(index, hits, texts.words.bounds, texts.rows, is_chat[texts.rows])

    hits = hits.take(texts.rows[texts.at(hits.starts)] == texts.rows[texts.at(hits.ends - 1)])
    places = texts.at(hits.starts)
    rows, lengths = texts.rows[places], texts.words.counts[places]
    stands_alone = (lengths >= _LONG_TEXT) & ~(is_chat[rows] & index.items.is_spoken[hits.items])
    sizes = np.where(stands_alone, lengths, np.maximum(lengths, texts.row_sizes[places]))
    return Matches.join([_match_by_row(index, hits, rows, sizes), runs])


def _weigh(index: BenchmarkIndex, hits: _Hits, groups: Numbers) -> Amounts:
    """A phrase counts once in a group."""
    distinct = distinct_pairs(groups, hits.entries)
    return np.bincount(groups[distinct], index.weights[hits.entries[distinct]]).astype(np.float64)


def _match_by_row(index: BenchmarkIndex, hits: _Hits, rows: Numbers, sizes: Numbers) -> Matches:
    """`sizes` are of the text or the row that each hit is in."""
    keys, groups = np.unique(rows * len(index.items.rows) + hits.items, return_inverse=True)
    rows, items = np.divmod(keys, len(index.items.rows))
    held = _weigh(index, hits, groups)
    num_phrases = (sizes - (hits.ends - hits.starts) + 1).clip(1)
    share_of_row = np.bincount(groups, 1 / num_phrases, len(keys)).astype(np.float64).round(6).clip(max=1)
    # A row that has nothing else may be half as long.
    shared = np.where(share_of_row == 1, 2 * np.bincount(groups, sizes) / np.bincount(groups), held)
    share_of_row[shared < index.items.least_piece[items]] = 0
    is_match = (held > index.items.needed[items]) | (share_of_row > 0.5)
    figures = np.maximum(held / index.items.weights[items], share_of_row)
    return Matches(rows, items, figures, is_match, np.full(len(rows), -1)).take(is_match)


def _match_runs(index: BenchmarkIndex, hits: _Hits, bounds: Numbers, rows: Numbers, is_chat: Flags) -> Matches:
    """Runs may cross from one text to the next. `bounds`, `rows` and `is_chat` are by text."""
    if not len(hits.items):
        return Matches.join([])
    hits = hits.take(np.lexsort([hits.starts, hits.items]))
    texts = np.searchsorted(bounds, hits.starts, "right") - 1
    is_next_chat = (np.diff(rows[texts]) != 0) & (is_chat[texts[1:]] | is_chat[texts[:-1]])
    is_apart = (np.diff(hits.items) != 0) | (hits.starts[1:] - hits.ends[:-1] > _LONGEST_GAP) | is_next_chat
    starts_run = np.append(True, is_apart)
    held = _weigh(index, hits, np.cumsum(starts_run) - 1)
    items = hits.items[starts_run]
    is_most = held > index.items.needed[items]
    runs = np.flatnonzero(is_most | (held >= index.items.long_run[items]))

    lowest = np.searchsorted(index.bounds, np.minimum.reduceat(hits.entries, np.flatnonzero(starts_run)), "right")
    marks = np.where(is_most | (held >= _LONGEST_STOCK * index.items.long_run[items]), -1, lowest)

    starts = hits.starts[starts_run][runs]
    ends = np.maximum.reduceat(hits.ends, np.flatnonzero(starts_run))[runs]
    firsts = texts[starts_run][runs]
    owners, texts = spread(firsts, np.searchsorted(bounds, ends) - firsts)
    # A neighbour may end or begin with the same word or two by chance.
    shared = np.minimum(ends[owners], bounds[texts + 1]) - np.maximum(starts[owners], bounds[texts])
    is_in_run = shared >= np.diff(bounds)[texts].clip(1, LEAST_PHRASE)
    runs = runs[owners[is_in_run]]
    figures = held[runs] / index.items.weights[items[runs]]
    return Matches(rows[texts[is_in_run]], items[runs], figures, is_most[runs], marks[runs])


def all_matches(index: BenchmarkIndex, batches: Sequence[Scanned[Found]]) -> Matches:
    """With rows numbered through the corpus, and with the runs that cross from one batch to the next."""
    matches = [one.value.matches._replace(rows=one.row_numbers[one.value.matches.rows]) for one in batches]
    words: list[Hashed] = []
    rows: list[Numbers] = []
    for one in batches:
        edge_rows = np.where(one.value.edge_rows < 0, -1, one.row_numbers[one.value.edge_rows])
        # Nothing may cross the middle that was left out.
        gap = [_EDGE] * (_LONGEST_GAP + 1) if len(edge_rows) == 2 * _EDGE else []
        rows.append(np.insert(edge_rows, gap, -1))
        words.append(np.insert(one.value.edge_words, gap, 0))
    word_rows = joined(rows, np.int64)
    stream = WordStream(joined(words, np.uint64) * (word_rows >= 0))
    starts = np.flatnonzero(np.diff(word_rows, prepend=-2))
    hits = _hits_of(index, *index.phrases.find(stream))
    crossing = _match_runs(index, hits, np.append(starts, len(word_rows)), word_rows[starts], word_rows[starts] < 0)
    return _without_boilerplate(Matches.join([*matches, crossing.take(crossing.rows >= 0)]))


def _without_boilerplate(matches: Matches) -> Matches:
    """The test set may have a licence header too seldom to show that it is a template. The data shows it."""
    is_doubtful = (matches.run_marks >= 0) & ~np.isin(matches.rows, matches.rows[matches.is_most])
    marks = matches.run_marks[is_doubtful]
    marks, num_rows = np.unique(marks[distinct_pairs(marks, matches.rows[is_doubtful])], return_counts=True)
    return matches.take(~np.isin(matches.run_marks, marks[num_rows >= _STOCK_ROWS]))


@dataclass(frozen=True)
class _Search(Stage[Batch, Found]):
    label = "Looking for test text"
    index: BenchmarkIndex

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[Found]:
        texts = repair_batch(batch)[0].texts
        return Outcome(search(self.index, batch, texts, np.arange(len(batch)), hash_words(texts)))


def find_copies(index: BenchmarkIndex, corpus: Corpus) -> tuple[Numbers, Numbers]:
    """The rows of the corpus that hold an item or are a piece of one, and the test set's rows that have those."""
    matches = all_matches(index, list(corpus.scan(_Search(index))))
    matches = matches.take(matches.is_most)
    return np.unique(matches.rows), np.flatnonzero(np.isin(index.first_copies, index.items.rows[matches.items]))


@dataclass(frozen=True)
class _FindEntries(Stage[Batch, np.ndarray]):
    label = "Looking for test text"
    index: BenchmarkIndex

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[np.ndarray]:
        is_chat = _is_chat(batch)
        forms = _forms_of(batch, np.arange(len(batch)), is_chat)
        return Outcome(np.unique(joined((_find_hits(self.index, form, is_chat).entries for form in forms), np.int64)))


def find_covered_rows(index: BenchmarkIndex, corpus: Corpus) -> Numbers:
    """The rows of the test set that have an item which the rows of the corpus hold between them.

    It is for text whose pieces lie far apart, as in packs.
    """
    is_seen = np.zeros(len(index.owners), bool)
    for scanned in corpus.scan(_FindEntries(index)):
        is_seen[scanned.value] = True
    held = np.bincount(index.owners, index.weights * is_seen, len(index.items.rows))
    return np.flatnonzero(np.isin(index.first_copies, index.items.rows[held > index.items.needed]))


def overlap_removals(
    index: BenchmarkIndex, corpus: Corpus, batches: Sequence[Scanned[Found]], verdicts: Verdicts, match_in: str
) -> list[Removal]:
    matches = all_matches(index, batches)
    return _with_documents(corpus, verdicts, matches.rows, index.items.rows[matches.items], matches.figures, match_in)


def find_overlap(corpus: Corpus, against: Corpus, verdicts: Verdicts) -> list[Removal]:
    """For a job that has not searched its batches itself. It scans both sets again."""
    benchmark = index_benchmark(against, against.text_columns or ())
    if benchmark is None:
        return []
    return overlap_removals(benchmark.index, corpus, list(corpus.scan(_Search(benchmark.index))), verdicts, "against")


def contained_removals(corpus: Corpus, verdicts: Verdicts, pairs: Contained, other_rows: Numbers) -> list[Removal]:
    rows, matches = verdicts.rows[pairs.later], other_rows[pairs.earlier]
    return _with_documents(corpus, verdicts, rows, matches, pairs.shares, "against")


def _with_documents(
    corpus: Corpus, verdicts: Verdicts, found: Numbers, test_rows: Numbers, figures: Amounts, match_in: str
) -> list[Removal]:
    """Every kept text of each document that has a row among those found, with the document's closest match."""
    if not len(found):
        return []
    rows = np.unique(verdicts.rows)
    documents = _documents_of(corpus, rows)
    matched = documents[np.searchsorted(rows, found)]
    figures = figures.round(4)
    order = np.lexsort([test_rows, -figures, matched])

    text_documents = documents[np.searchsorted(rows, verdicts.rows)]
    texts = np.flatnonzero(verdicts.is_kept & np.isin(text_documents, matched))
    best = order[np.searchsorted(matched[order], text_documents[texts])]
    return [Removal(OVERLAP, texts, figures[best], test_rows[best], match_in)]


def _documents_of(corpus: Corpus, rows: Numbers) -> Numbers:
    """Only a column of that name makes it worth reading the rows again."""
    if find_column("document", corpus.ledger.columns):
        return np.asarray(np.from_dlpack(origins_of(corpus, rows)["document"].combine_chunks()), np.int64)
    blank = Tables(runner=corpus.runner)
    blank.add(pa.table({"": pa.nulls(len(rows))}))
    return trace(corpus, rows, blank).documents
