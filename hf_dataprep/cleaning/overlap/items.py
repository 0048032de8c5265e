"""Reads a benchmark's items: each text in each column, from every split."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from hf_dataprep.cleaning.overlap.index import MOST_ITEMS_PER_NGRAM, NGRAM_WORDS, BenchmarkIndex, ngrams_of
from hf_dataprep.cleaning.words import Hashes, hash_words
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.rows.arrow import text_array
from hf_dataprep.io.scan.batch import Batch
from hf_dataprep.io.scan.corpus import Corpus
from hf_dataprep.io.scan.scratch import Scratch
from hf_dataprep.io.scan.stage import Outcome, Stage
from hf_dataprep.io.sources.resolve import every_split
from hf_dataprep.io.sources.source import Data
from hf_dataprep.io.storage.location import Location
from hf_dataprep.jobs.options import CorpusOptions

logger = logging.getLogger(__name__)

LEAST_ITEM_WORDS = 3  # shorter texts are labels, such as "yes" or "42"


@dataclass(frozen=True)
class Benchmark:
    index: BenchmarkIndex
    inputs: list[dict[str, object]]  # for the report. A match counts through their rows
    locations: list[Location]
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

        is_item = words.counts >= LEAST_ITEM_WORDS
        counts = words.counts[is_item]
        item_words = Hashes(words.values[np.repeat(is_item, words.counts)], np.append(0, np.cumsum(counts)))
        return Outcome(_Items(ngrams_of(item_words), counts, rows[is_item]))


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
    """Index the items of `exclude`. The index is held in memory, at about 30 bytes a word."""
    corpus = Corpus(every_split(data), runner=options.runner.in_process(), on_error=options.on_error, read_once=True)
    batches = [replace(one.value, rows=one.row_numbers[one.value.rows]) for one in corpus.scan(_ReadItems())]
    if not any(len(batch.rows) for batch in batches):
        raise DataprepError(
            f"`exclude` holds no text of {LEAST_ITEM_WORDS} words or more. Check that it is the right set."
        )

    counts = np.concatenate([batch.ngrams.counts for batch in batches])
    ngrams = Hashes(np.concatenate([batch.ngrams.values for batch in batches]), np.append(0, np.cumsum(counts)))
    index = BenchmarkIndex.build(ngrams, np.concatenate([batch.rows for batch in batches]))
    if not len(index.ngrams):
        raise DataprepError(
            f"Each text in `exclude` is there over {MOST_ITEMS_PER_NGRAM} times, so it counts as a template. "
            "Remove its duplicates first."
        )

    is_indexed = index.item_sizes > 0
    is_short = np.concatenate([batch.word_counts for batch in batches]) < NGRAM_WORDS
    num_rows = corpus.ledger.num_rows
    num_findable = len(np.unique(index.item_rows[is_indexed & ~is_short]))
    if 2 * num_findable < num_rows:
        logger.warning(
            "%s of the %s rows in `exclude` have no text of their own of %d words or more, "
            "so they cannot be found inside longer rows.",
            f"{num_rows - num_findable:,}",
            f"{num_rows:,}",
            NGRAM_WORDS,
        )
    figures = {
        "rows": num_rows,
        "unreadable_rows": corpus.ledger.left_out.total(),
        "items": int(is_indexed.sum()),
        "short_items": int((is_indexed & is_short).sum()),
        "template_texts": int((~is_indexed).sum()),
    }
    inputs: list[dict[str, object]] = [{**entry, "role": "exclude"} for entry in corpus.describe()]
    return Benchmark(index, inputs, corpus.locations, figures)
