"""Overlap with a benchmark: a row overlaps an item when it holds most of that item's distinct word 8-grams."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.cleaning.words import Hashes, hash_words
from hf_dataprep.core.kernels import kernel
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import text_array
from hf_dataprep.io.resolve import every_split
from hf_dataprep.io.source import Data
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.options import CorpusOptions
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage

logger = logging.getLogger(__name__)


_NGRAM_WORDS = 8
_LEAST_ITEM_WORDS = 3  # shorter texts are labels, such as "yes" or "42"

# An n-gram that more items have is their template, such as a system prompt, and tells none of them apart.
# Leaving it out also bounds the work for each word of a row.
_MOST_ITEMS_PER_NGRAM = 100


@dataclass(frozen=True)
class BenchmarkIndex:
    """It is only arrays, so it can be a field of a stage."""

    ngrams: NDArray[np.uint64]  # ascending, and once for each item that has it
    items: NDArray[np.int32]  # the item of each of those
    directory: NDArray[np.uint32]  # where the n-grams with given top bits start
    item_sizes: NDArray[np.int64]  # in n-grams. An item with none matches nothing
    item_rows: NDArray[np.int64]

    @classmethod
    def build(cls, item_ngrams: Hashes, item_rows: NDArray[np.int64]) -> "BenchmarkIndex":
        """`item_ngrams` are from `_ngrams_of`, and `item_rows` are the numbers to give as matches."""
        order = np.argsort(item_ngrams.values, kind="stable")
        ngrams = item_ngrams.values[order]
        items = np.repeat(np.arange(len(item_ngrams), dtype=np.int32), item_ngrams.counts)[order]

        is_distinct = np.ones(len(ngrams), bool)
        is_distinct[1:] = (ngrams[1:] != ngrams[:-1]) | (items[1:] != items[:-1])
        ngrams = ngrams[is_distinct]
        items = items[is_distinct]

        _, num_items = np.unique(ngrams, return_counts=True)
        is_telling = np.repeat(num_items <= _MOST_ITEMS_PER_NGRAM, num_items)
        ngrams = ngrams[is_telling]
        items = items[is_telling]

        bits = len(ngrams).bit_length() + 1
        top_bits = (ngrams >> np.uint64(64 - bits)).astype(np.int64)
        directory = np.append(0, np.cumsum(np.bincount(top_bits, minlength=1 << bits))).astype(np.uint32)
        return cls(ngrams, items, directory, np.bincount(items, minlength=len(item_ngrams)), item_rows)

    def find(self, words: Hashes) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """For each text, the largest share that it holds of any item, and the benchmark's row that has that item."""
        ngrams = _ngrams_of(words)
        shift = np.uint64(65 - (len(self.directory) - 1).bit_length())
        shares, items = _best_items(
            ngrams.values, ngrams.bounds, self.ngrams, self.items, self.directory, shift, self.item_sizes
        )
        return shares, self.item_rows[items]


def _ngrams_of(words: Hashes) -> Hashes:
    """A shorter item is one n-gram, so only a row with just its words matches it. Longer rows would do so by chance."""
    return words.ngrams(_NGRAM_WORDS, at_least_one=True)


@kernel
def _best_items(
    row_ngrams: NDArray[np.uint64],
    bounds: NDArray[np.int64],
    ngrams: NDArray[np.uint64],
    items: NDArray[np.int32],
    directory: NDArray[np.uint32],
    shift: np.uint64,
    item_sizes: NDArray[np.int64],
) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    """For each row, the largest share that it holds of any item, and the first such item."""
    best_shares = np.zeros(len(bounds) - 1)
    best_items = np.zeros(len(bounds) - 1, np.int32)
    num_held = np.zeros(len(item_sizes), np.int32)
    # The last row that held each, counted from 1, which spares clearing anything between rows.
    ngram_stamps = np.zeros(len(ngrams), np.int32)
    item_stamps = np.zeros(len(item_sizes), np.int32)

    for row in range(len(bounds) - 1):
        stamp = row + 1
        for ngram in row_ngrams[bounds[row] : bounds[row + 1]]:
            top_bits = ngram >> shift
            for entry in range(directory[top_bits], directory[top_bits + np.uint64(1)]):
                if ngrams[entry] != ngram or ngram_stamps[entry] == stamp:
                    continue
                ngram_stamps[entry] = stamp
                item = items[entry]
                if item_stamps[item] != stamp:
                    item_stamps[item] = stamp
                    num_held[item] = 0
                num_held[item] += 1
                share = num_held[item] / item_sizes[item]
                if share > best_shares[row] or (share == best_shares[row] and item < best_items[row]):
                    best_shares[row] = share
                    best_items[row] = item
    return best_shares, best_items


@dataclass(frozen=True)
class Benchmark:
    index: BenchmarkIndex
    corpus: Corpus  # a match counts through its rows
    figures: dict[str, int]  # only counts, since a card must not quote the benchmark


@dataclass(frozen=True)
class _Items:
    ngrams: Hashes
    word_counts: np.ndarray
    rows: np.ndarray  # each item's index in the batch


@dataclass(frozen=True)
class _ReadItems(Stage[Batch, _Items]):
    label = "Reading the benchmark"
    reads = "rows"

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[_Items]:
        texts = [list(dict.fromkeys(_texts_in(row))) for row in batch.rows]
        rows = np.repeat(np.arange(len(texts)), [len(row_texts) for row_texts in texts])
        words = hash_words(text_array([text for row_texts in texts for text in row_texts]))

        is_item = words.counts >= _LEAST_ITEM_WORDS
        counts = words.counts[is_item]
        item_words = Hashes(words.values[np.repeat(is_item, words.counts)], np.append(0, np.cumsum(counts)))
        return Outcome(_Items(_ngrams_of(item_words), counts, rows[is_item]))


def _texts_in(value: object) -> Iterator[str]:
    """Each choice of a question, and each message of a chat, is a text of its own."""
    if isinstance(value, str):
        yield value.encode(errors="replace").decode()  # JSON can hold half a surrogate pair
    elif isinstance(value, Mapping):
        yield from _texts_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts_in(item)


def read_benchmark(data: Data, options: CorpusOptions) -> Benchmark:
    """Index the items of `exclude`: each text in each column, from every split. It takes about 30 bytes a word."""
    corpus = Corpus(every_split(data), runner=options.runner.in_process(), on_error=options.on_error, read_once=True)
    batches = [replace(one.value, rows=one.row_numbers[one.value.rows]) for one in corpus.scan(_ReadItems())]
    if not any(len(batch.rows) for batch in batches):
        raise DataprepError(
            f"`exclude` holds no text of {_LEAST_ITEM_WORDS} words or more. Check that it is the right set."
        )

    counts = np.concatenate([batch.ngrams.counts for batch in batches])
    ngrams = Hashes(np.concatenate([batch.ngrams.values for batch in batches]), np.append(0, np.cumsum(counts)))
    index = BenchmarkIndex.build(ngrams, np.concatenate([batch.rows for batch in batches]))
    if not len(index.ngrams):
        raise DataprepError(
            f"Each text in `exclude` is there over {_MOST_ITEMS_PER_NGRAM} times, so it counts as a template. "
            "Remove its duplicates first."
        )

    is_indexed = index.item_sizes > 0
    is_short = np.concatenate([batch.word_counts for batch in batches]) < _NGRAM_WORDS
    num_rows = corpus.ledger.num_rows
    num_findable = len(np.unique(index.item_rows[is_indexed & ~is_short]))
    if 2 * num_findable < num_rows:
        logger.warning(
            "%s of the %s rows in `exclude` have no text of their own of %d words or more, "
            "so they cannot be found inside longer rows.",
            f"{num_rows - num_findable:,}",
            f"{num_rows:,}",
            _NGRAM_WORDS,
        )
    figures = {
        "rows": num_rows,
        "unreadable_rows": corpus.ledger.left_out.total(),
        "items": int(is_indexed.sum()),
        "short_items": int((is_indexed & is_short).sum()),
        "template_texts": int((~is_indexed).sum()),
    }
    return Benchmark(index, corpus, figures)
