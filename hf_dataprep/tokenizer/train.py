"""`train_tokenizer`: count chunks, learn merges, and measure the result."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from hf_dataprep.core.options import takes
from hf_dataprep.io.inputs import is_dataset
from hf_dataprep.io.location import Location, PathOrUrl
from hf_dataprep.io.source import Data
from hf_dataprep.io.writing import Draft, finished_file
from hf_dataprep.pipeline.results import Result, records_history
from hf_dataprep.publish.cards import WORDS_TO_DETECT_BY, detect_languages
from hf_dataprep.publish.reports import Report, corpus_report
from hf_dataprep.remote.spec import BYTE_TOKENS, Spec, build_spec, unspell
from hf_dataprep.tokenizer import compression, patterns
from hf_dataprep.tokenizer.chunk_table import ChunkTable
from hf_dataprep.tokenizer.counting import TrainingData, count_chunks, count_table_rows, first_texts, write_counts
from hf_dataprep.tokenizer.learning import Batching, Vocabulary, learn_merges
from hf_dataprep.tokenizer.options import TrainOptions
from hf_dataprep.tokenizer.publishing import example_words, save_mana, spec_digest, write_card

if TYPE_CHECKING:
    from hf_dataprep.tokenizer.mana import ManaTokenizer

logger = logging.getLogger(__name__)


class TrainedTokenizer(Result):
    """`tokenizer` is the `ManaTokenizer`, and `spec` the content of its `tokenizer.json`.

    It can be the tokenizer of another job.
    """

    spec: Spec

    def __init__(
        self, report: Report, inputs: Iterable[Location], spec: Spec, chunks: ChunkTable, pattern: str
    ) -> None:
        super().__init__(report, inputs)
        self.spec = spec
        self._chunks = chunks
        self._pattern = pattern

    @cached_property
    def tokenizer(self) -> "ManaTokenizer":
        from hf_dataprep.tokenizer.mana import ManaTokenizer

        tokenizer = ManaTokenizer(spec=self.spec)
        tokenizer.origin_report = self.report  # for its card, if it is pushed
        return tokenizer

    def save_counts(self, file: PathOrUrl, overwrite: bool = False) -> Path | str:
        """Write the chunk counts, from before `freq_cutoff`, as a CSV file that can be trained on again.

        Returns the file as a `Path`, or the URL that it was given.
        """
        with finished_file(file, overwrite, self._inputs) as draft:
            write_counts(draft, self._chunks, self._pattern)
        return str(file) if "://" in str(file) else Path(file)

    def _write(self, draft: Draft) -> None:
        save_mana(self.spec, draft.path)
        write_card(draft.path, self.report, self.spec)

    def _languages(self) -> list[str]:
        return detect_languages(example_words(self.spec, count=WORDS_TO_DETECT_BY))

    def __str__(self) -> str:
        report = self.report
        lines = [super().__str__(), f"{report['vocab_size']:,} entries from {report['chunks']['distinct']:,} chunks"]
        compression = report["compression"]
        if compression:
            for figures in compression["tokenizers"]:
                lines.append(
                    f"{figures['name']}: {figures['bytes_per_token']:.2f} bytes a token, "
                    f"{figures['tokens_per_word']:.2f} tokens a word ({compression['text']})"
                )
        return "\n".join(lines)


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
    elif options.held_out_share is not None:
        measured = list(corpus.workspace.run(compression.MeasureSamples(counters), data.samples))
    else:
        measured = [compression.measure(texts, counters) for texts in first_texts(data.samples)]
    is_held_out = options.held_out is not None
    figures = compression.report_section(measured, "held-out text" if is_held_out else "training text")

    pattern_name = patterns.NAMES.get(data.pattern, data.pattern)
    report = corpus_report(
        "train-tokenizer",
        corpus,
        options=options.settings() | {"pattern": pattern_name, "held_out_share": options.held_out_share},
        other_inputs=[{"role": "held out", **entry} for entry in held_out.describe()] if held_out else [],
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
        return count_table_rows(data)
    return cast(Data, data)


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
