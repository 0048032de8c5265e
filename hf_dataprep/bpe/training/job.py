"""`train_tokenizer`: count chunks, learn merges, and measure the result."""

import logging
from collections.abc import Mapping
from dataclasses import asdict
from typing import NamedTuple, cast

import numpy as np

from hf_dataprep.bpe.chunks import patterns
from hf_dataprep.bpe.chunks.chunk_table import ChunkTable
from hf_dataprep.bpe.mana.spec import BYTE_TOKENS, Spec, build_spec, unspell
from hf_dataprep.bpe.publishing import spec_digest
from hf_dataprep.bpe.training import compression, count_tables
from hf_dataprep.bpe.training.counting import TrainingData, count_chunks, first_texts
from hf_dataprep.bpe.training.merging import Batching, Vocabulary, learn_merges
from hf_dataprep.bpe.training.options import TrainOptions
from hf_dataprep.bpe.training.result import TrainedTokenizer
from hf_dataprep.io.output.reports import corpus_report
from hf_dataprep.io.scan.corpus import Corpus
from hf_dataprep.io.sources.memory import is_dataset
from hf_dataprep.io.sources.source import Data
from hf_dataprep.jobs.history import records_history
from hf_dataprep.options import takes

logger = logging.getLogger(__name__)


class _Learned(NamedTuple):
    spec: Spec
    size: int  # special tokens included
    merges: int
    rounds: int
    stop_words: int
    chunks_below_cutoff: int


@takes(TrainOptions)
@records_history(text_from=["data"])
def train_tokenizer(options: TrainOptions) -> TrainedTokenizer:
    """Train a Mana tokenizer on a source, a dict of chunk counts, or a saved count table.

    Example:
        trained = hd.train_tokenizer("persian/*.jsonl", 32768, held_out=0.01, compare=["openai-community/gpt2"])
        trained.save("my-tokenizer")
    """
    # All that could be refused is opened before the work starts.
    other_counters = compression.counters_for(options.compare)
    corpus = options.open(_as_source(options.data), read_once=True)
    held_out = None if options.held_out_source is None else options.open(options.held_out_source, read_once=True)

    data = count_chunks(corpus, options)
    learned = _learn(data, options)
    if learned.size < options.vocab_size:
        logger.warning(
            f"Pairs ran out: the vocabulary has {learned.size:,} entries, not {options.vocab_size:,}. Add more text."
        )
    if data.pruned.chunks:
        logger.warning(
            f"Dropped {data.pruned.chunks:,} rare chunks to stay under `memory_limit={options.memory_limit}`."
        )

    digest = spec_digest(learned.spec)
    counters = {"this tokenizer": compression.NewTokenizerCounter(learned.spec, digest), **other_counters}
    if held_out is not None:
        measured = [scanned.value for scanned in held_out.scan(compression.MeasureBatches(counters))]
        figures = compression.describe(measured, "held-out text")
    elif options.held_out_share is not None:
        measured = list(corpus.workspace.run(compression.MeasureSamples(counters), data.samples))
        figures = compression.describe(measured, "held-out text")
    else:
        measured = [compression.measure(texts, counters) for texts in first_texts(data.samples)]
        figures = compression.describe(measured, "training text")

    pattern_name = patterns.NAMES.get(data.pattern, data.pattern)
    report = corpus_report(
        "train-tokenizer",
        corpus,
        options=options.settings() | {"pattern": pattern_name, "held_out_share": options.held_out_share},
        other_inputs=_describe_held_out(held_out),
        sections={
            "skipped_held_out_rows": held_out.ledger.skipped if held_out else [],
            "vocab_size": learned.size,
            "merges": learned.merges,
            "rounds": learned.rounds,
            "stop_words": learned.stop_words,
            "chunks": {
                "distinct": len(data.chunks),
                "total": int(data.chunks.counts.sum()),
                "below_cutoff": learned.chunks_below_cutoff,
            },
            "pruned": asdict(data.pruned),
            "compression": figures,
            "content_digest": digest,
        },
    )
    inputs = [*corpus.locations, *options.named_locations()]
    if held_out:
        inputs += held_out.locations
    return TrainedTokenizer(report, inputs, learned.spec, data.chunks, data.pattern)


def _as_source(data: Data | Mapping[str, int]) -> Data:
    """A dict of counts becomes the rows of a count table. A dict of splits is left for the reader to refuse."""
    if isinstance(data, Mapping) and not any(map(is_dataset, data.values())):
        return count_tables.as_rows(data)
    return cast(Data, data)


def _describe_held_out(held_out: Corpus | None) -> list[dict[str, object]]:
    if held_out is None:
        return []
    return [{"role": "held out", **entry} for entry in held_out.describe()]


def _learn(data: TrainingData, options: TrainOptions) -> _Learned:
    """Ids go to the bytes, then the stop words, then the merged tokens, and last the special tokens."""
    # No token may have a special token's text, nor be spelled as that text in tokenizer.json.
    forbidden = {token.encode() for token in options.special_tokens} | set(map(unspell, options.special_tokens))

    frequent = data.chunks.subset(data.chunks.counts >= options.freq_cutoff)
    stop_words = _stop_words(frequent, options, forbidden)
    is_stop_word = np.zeros(len(frequent), bool)
    is_stop_word[list(stop_words)] = True
    chunks = frequent.subset(~is_stop_word)
    chunks_below_cutoff = len(data.chunks) - len(frequent)
    del frequent  # merging is when memory peaks

    vocabulary = Vocabulary([*BYTE_TOKENS, *stop_words.values()])
    new_tokens = options.vocab_size - len(options.special_tokens) - len(vocabulary.tokens)
    batching = Batching(options.cap_divisor, options.max_batch_size, options.max_token_length)
    learn_merges(vocabulary, chunks.data, chunks.bounds, chunks.counts, new_tokens, batching, forbidden)

    ids = {token: token_id for token_id, token in enumerate(vocabulary.tokens)}
    special_ids = {token: token_id for token_id, token in enumerate(options.special_tokens, len(ids))}
    return _Learned(
        spec=build_spec(ids, vocabulary.merges, data.pattern, special_ids, ignore_merges=bool(stop_words)),
        size=len(ids) + len(special_ids),
        merges=len(vocabulary.merges),
        rounds=vocabulary.rounds,
        stop_words=len(stop_words),
        chunks_below_cutoff=chunks_below_cutoff,
    )


def _stop_words(chunks: ChunkTable, options: TrainOptions, forbidden: set[bytes]) -> dict[int, bytes]:
    """The first `stop_list_size` chunks of more than one character among twice as many of the commonest, by number."""
    words: dict[int, bytes] = {}
    if not options.stop_list_size:
        return words
    commonest = np.argsort(-chunks.counts, kind="stable")[: 2 * options.stop_list_size]
    for number in commonest.tolist():
        word = chunks.chunk(number)
        is_too_long = options.max_token_length is not None and len(word) > options.max_token_length
        if len(word.decode()) > 1 and word not in forbidden and not is_too_long:
            words[number] = word
        if len(words) == options.stop_list_size:
            break
    return words
