"""Finding a test set's items in rows, and removing the documents of those rows.

A row overlaps an item in any of three ways:

    it holds the item       it has over half of the item's phrases, anywhere
    it is a piece of it     the item's phrases are over half of the row, or of one long turn or passage
    they share a run        of fifty words, or of half the item where a cut has divided that between rows
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dataprep.cleaning.benchmark import LEAST_PHRASE, Amounts, BenchmarkIndex, Flags, index_benchmark
from hf_dataprep.cleaning.benchmark import read_benchmark as read_benchmark
from hf_dataprep.cleaning.phrases import Hashed, Numbers, WordStream, distinct_pairs, spread
from hf_dataprep.cleaning.repair import repair_batch, repair_texts
from hf_dataprep.cleaning.row_parts import ESCAPE, Part, Role, parts_of, unescaped
from hf_dataprep.cleaning.words import Hashes, hash_words, utf8_of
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
_EDGE = 256  # words at each end of a batch, which are enough for a run that crosses to the next


class Matches(NamedTuple):
    """Each array has an entry for each row and item that overlap."""

    rows: np.ndarray
    items: np.ndarray
    figures: np.ndarray  # the share of the item that the row holds, or of the row that is the item's
    is_most: np.ndarray  # of either. Otherwise they only share a long run

    @classmethod
    def join(cls, some: Sequence["Matches"]) -> "Matches":
        kinds = (np.int64, np.int64, np.float64, np.bool_)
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


def search(index: BenchmarkIndex, batch: Batch, texts: pa.Array, rows: Numbers, words: Hashes) -> Found:
    """In the batch as it was read, and in its `texts` as a job has edited them, with the row and the words of each."""
    is_chat = np.zeros(len(batch), bool)
    is_chat[chats_in(batch)] = True
    matches = [] if is_chat.all() else [_match(index, words, rows, np.zeros(len(rows), bool), is_chat)]

    # Most rows need nothing more. The others are read again, text by text.
    is_edited = np.bincount(rows, np.diff(utf8_of(texts)[1]), len(batch)) != np.diff(utf8_of(batch.texts)[1])
    has_escapes = np.from_dlpack(pc.match_substring_regex(batch.texts, ESCAPE).cast(pa.uint8())) > 0
    parts = {
        row: parts_of(batch.rows[row]) if is_chat[row] else [Part(Role.TEXT, unescaped(batch.texts[row].as_py()))]
        for row in np.flatnonzero(is_chat | is_edited | has_escapes).tolist()
    }
    for form in _forms_of(parts):
        every_part = [part for some in form.values() for part in some]
        part_rows = np.array([row for row, some in form.items() for _ in some], np.int64)
        is_setting = np.array([part.role == Role.SETTING for part in every_part], bool)
        part_words = hash_words(text_array([part.text for part in every_part]))
        matches.append(_match(index, part_words, part_rows, is_setting, is_chat))

    num_words = len(words.values)
    edges = np.r_[: min(_EDGE, num_words), max(num_words - _EDGE, _EDGE) : num_words].astype(np.int64)
    edge_rows = rows[np.searchsorted(words.bounds, edges, "right") - 1]
    return Found(Matches.join(matches), words.values[edges], np.where(is_chat[edge_rows], -1, edge_rows))


def _forms_of(parts: dict[int, list[Part]]) -> Iterator[dict[int, list[Part]]]:
    """As they are, and then the rows that repairing changes."""
    texts = [part.text for some in parts.values() for part in some]
    if not texts:
        return
    yield parts
    if (mended := repair_texts(texts)) != texts:
        in_order = iter(mended)
        repaired = {row: [Part(part.role, next(in_order)) for part in some] for row, some in parts.items()}
        yield {row: some for row, some in repaired.items() if some != parts[row]}


def _hits_of(index: BenchmarkIndex, starts: Numbers, ends: Numbers, phrases: Numbers) -> _Hits:
    owners, entries = spread(index.bounds[phrases], index.bounds[phrases + 1] - index.bounds[phrases])
    return _Hits(starts[owners], ends[owners], entries, index.owners[entries].astype(np.int64))


def _match(index: BenchmarkIndex, words: Hashes, rows: Numbers, is_setting: Flags, is_chat: Flags) -> Matches:
    """`rows` and `is_setting` are by text, and `is_chat` by row."""
    stream = WordStream(words.values)
    row_sizes = np.bincount(rows, words.counts * ~is_setting, len(is_chat)).astype(np.int64)

    # An item of a few words matches a row, or a turn, that has just those.
    is_whole = (words.counts >= LEAST_PHRASE) & ~is_setting
    firsts = np.flatnonzero((np.diff(rows, prepend=-1) != 0) & (row_sizes[rows] > 0))
    starts = np.append(words.bounds[:-1][is_whole], words.bounds[firsts])
    ends = starts + np.append(words.counts[is_whole], row_sizes[rows[firsts]])
    known, phrases = index.phrases.look_up(stream.wholes(starts, ends))
    wholes = (starts[known], ends[known], phrases)

    hits = _hits_of(index, *map(np.append, index.phrases.find(stream), wholes))
    texts = np.searchsorted(words.bounds, hits.starts, "right") - 1
    last_rows = rows[np.searchsorted(words.bounds, hits.ends - 1, "right") - 1]
    in_chat = is_chat[rows[texts]]
    counts = np.where(in_chat | is_chat[last_rows], index.items.counts_in_chats[hits.items], True)
    is_inside = rows[texts] == last_rows

    is_long = (words.counts[texts] >= _LONG_TEXT) & ~(in_chat & index.items.is_spoken[hits.items])
    sizes = np.where(is_long, words.counts[texts], row_sizes[rows[texts]])
    inside = counts & is_inside
    by_row = _match_by_row(index, hits.take(inside), rows[texts[inside]], sizes[inside])
    # No one cuts a chat's turn between two rows.
    in_runs = counts & (is_inside | ~(in_chat | is_chat[last_rows]))
    return Matches.join([by_row, _match_runs(index, hits.take(in_runs), words.bounds, rows, is_chat[rows])])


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
    shared = np.where(share_of_row == 1, np.bincount(groups, sizes) / np.bincount(groups), held)
    share_of_row[shared < index.items.least_piece[items]] = 0
    is_match = (held > index.items.needed[items]) | (share_of_row > 0.5)
    figures = np.maximum(held / index.items.weights[items], share_of_row)
    return Matches(rows[is_match], items[is_match], figures[is_match], is_match[is_match])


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

    starts = hits.starts[starts_run][runs]
    ends = np.maximum.reduceat(hits.ends, np.flatnonzero(starts_run))[runs]
    firsts = texts[starts_run][runs]
    owners, texts = spread(firsts, np.searchsorted(bounds, ends) - firsts)
    # A neighbour may end or begin with the same word or two by chance.
    shared = np.minimum(ends[owners], bounds[texts + 1]) - np.maximum(starts[owners], bounds[texts])
    is_in_run = shared >= np.diff(bounds)[texts].clip(1, LEAST_PHRASE)
    runs = runs[owners[is_in_run]]
    return Matches(rows[texts[is_in_run]], items[runs], held[runs] / index.items.weights[items[runs]], is_most[runs])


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
    return Matches.join([*matches, Matches(*(array[crossing.rows >= 0] for array in crossing))])


@dataclass(frozen=True)
class _Search(Stage[Batch, Found]):
    label = "Looking for test text"
    index: BenchmarkIndex

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[Found]:
        texts = repair_batch(batch)[0].texts
        return Outcome(search(self.index, batch, texts, np.arange(len(batch)), hash_words(texts)))


def find_test_rows(index: BenchmarkIndex, corpus: Corpus) -> Flags:
    """For each row of the test set, whether the corpus holds one of its items, or has a row that is a piece of one."""
    matches = all_matches(index, list(corpus.scan(_Search(index))))
    return np.isin(index.first_copies, index.items.rows[matches.items[matches.is_most]])


def overlap_removals(
    index: BenchmarkIndex, corpus: Corpus, batches: Sequence[Scanned[Found]], verdicts: Verdicts, match_in: str
) -> list[Removal]:
    """Every kept text of each document that overlaps an item, with the document's closest match."""
    matches = all_matches(index, batches)
    if not len(matches.rows):
        return []
    rows = np.unique(verdicts.rows)
    documents = _documents_of(corpus, rows)
    matched = documents[np.searchsorted(rows, matches.rows)]
    figures = matches.figures.round(4)
    test_rows = index.items.rows[matches.items]
    order = np.lexsort([test_rows, -figures, matched])

    text_documents = documents[np.searchsorted(rows, verdicts.rows)]
    texts = np.flatnonzero(verdicts.is_kept & np.isin(text_documents, matched))
    best = order[np.searchsorted(matched[order], text_documents[texts])]
    return [Removal(OVERLAP, texts, figures[best], test_rows[best], match_in)]


def remove_overlap(corpus: Corpus, against: Corpus, verdicts: Verdicts) -> None:
    """For a job that has not searched its batches itself. It scans both sets again."""
    if benchmark := index_benchmark(against, against.text_columns or ()):
        batches = list(corpus.scan(_Search(benchmark.index)))
        verdicts.remove(overlap_removals(benchmark.index, corpus, batches, verdicts, "against"))


def _documents_of(corpus: Corpus, rows: Numbers) -> Numbers:
    """Only a column of that name makes it worth reading the rows again."""
    if find_column("document", corpus.ledger.columns):
        return np.asarray(np.from_dlpack(origins_of(corpus, rows)["document"].combine_chunks()), np.int64)
    blank = Tables(runner=corpus.runner)
    blank.add(pa.table({"": pa.nulls(len(rows))}))
    return trace(corpus, rows, blank).documents
