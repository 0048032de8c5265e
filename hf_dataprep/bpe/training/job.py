"""`train_tokenizer`: count chunks, learn merges, and measure the result."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from hf_dataprep.bpe.chunks import patterns
from hf_dataprep.bpe.chunks.chunk_table import ChunkTable
from hf_dataprep.bpe.engines.chunk_encoder import ChunkEncoder
from hf_dataprep.bpe.formats.ranks import MAX_ID
from hf_dataprep.bpe.mana.spec import SPECIAL_TOKENS, Spec, build_spec, unspell
from hf_dataprep.bpe.mana_folder import save_mana
from hf_dataprep.bpe.publishing import spec_digest, write_card
from hf_dataprep.bpe.training import compression
from hf_dataprep.bpe.training.counting import affordable, count_rows, parse_memory, write_counts
from hf_dataprep.bpe.training.data import TrainingData
from hf_dataprep.bpe.training.merging import Batching, Vocabulary, learn_merges
from hf_dataprep.engine.choice import Engine, Runner
from hf_dataprep.errors import DataprepError, check_whole
from hf_dataprep.io.artifacts import existing_paths
from hf_dataprep.io.corpus import Corpus
from hf_dataprep.io.folders import Location, finished_file
from hf_dataprep.io.reports import Report
from hf_dataprep.io.results import Result
from hf_dataprep.io.row_text import as_column_list
from hf_dataprep.io.spool import Piece

logger = logging.getLogger(__name__)


class TrainedTokenizer(Result):
    """`tokenizer` is the `ManaTokenizer`, and `spec` the content of its `tokenizer.json`."""

    spec: Spec

    def __init__(self, report: Report, paths: list[Path], spec: Spec, chunks: ChunkTable, pattern: str) -> None:
        super().__init__(report, paths)
        self.spec, self._chunks, self._pattern = spec, chunks, pattern

    @cached_property
    def tokenizer(self) -> Any:
        from hf_dataprep.bpe.mana.tokenization_mana import ManaTokenizer

        tokenizer = ManaTokenizer(spec=self.spec)
        tokenizer.origin_report = self.report
        return tokenizer

    def save_counts(self, file: Location, overwrite: bool = False) -> Path:
        """Write the chunk counts, from before `freq_cutoff`, as a CSV file that can be trained on again."""
        with finished_file(file, overwrite, self._input_paths) as staging:
            write_counts(staging, self._chunks, self._pattern)
        return Path(file)

    def _write(self, folder: Path) -> None:
        save_mana(self.spec, folder)
        write_card(folder, self.report)

    def __str__(self) -> str:
        report = self.report
        lines = [super().__str__(), f"{report['vocab_size']:,} entries from {report['chunks']['distinct']:,} chunks"]
        for one in (report["compression"] or {}).get("tokenizers", ()):
            figures = f"{one['bytes_per_token']:.2f} bytes a token, {one['tokens_per_word']:.2f} tokens a word"
            lines.append(f"{one['name']}: {figures} ({report['compression']['text']})")
        return "\n".join(lines)


def train_tokenizer(
    data: Any,
    vocab_size: int = 32768,
    *,
    pattern: str | None = None,
    special_tokens: Sequence[str] = SPECIAL_TOKENS,
    cap_divisor: int = 2,
    max_batch_size: int = 0,
    stop_list_size: int = 0,
    freq_cutoff: int = 1,
    max_token_length: int | None = None,
    memory_limit: int | str | None = None,
    held_out: Any = None,
    compare: Any = None,
    text_columns: str | Sequence[str] | None = None,
    workers: int | None = None,
    engine: str | Engine = "local",
    on_error: str = "raise",
) -> TrainedTokenizer:
    """Train a Mana tokenizer on a source, a dict of chunk counts, or a saved count table.

    Args:
        vocab_size: All entries: 256 bytes, stop words, merges and special tokens, which take the last ids.
        pattern: "persian", "gpt4", "qwen", "gpt2" or a regex. The default is a count table's own, or else "persian".
        cap_divisor, max_batch_size: A round takes at most the remaining entries over `cap_divisor`, and at most
            `max_batch_size` (0 is no limit; 1 is classic BPE).
        stop_list_size: This many of the commonest chunks get their own ids, and leave training.
        freq_cutoff: Chunks seen fewer times are left out.
        max_token_length: In bytes.
        memory_limit: Such as "4GB". The rarest chunks are dropped to stay under it, and the report says how many.
        held_out: Text to measure the result on: a source, or a share of `data` to keep out of training.
        compare: Tokenizers to measure beside it.

    Example:
        trained = hd.train_tokenizer("persian/*.jsonl", 32768, held_out=0.01, compare=["openai-community/gpt2"])
        trained.save("my-tokenizer")
    """
    special = _check_special_tokens(special_tokens)
    stop_list_size = check_whole("stop_list_size", stop_list_size, 0)
    freq_cutoff = check_whole("freq_cutoff", freq_cutoff, 0)
    vocab_size = check_whole("vocab_size", vocab_size, 256 + len(special) + stop_list_size, MAX_ID)
    batching, memory = Batching(cap_divisor, max_batch_size, max_token_length), parse_memory(memory_limit)
    runner = affordable(Runner.choose(workers, engine), memory)
    share = held_out if isinstance(held_out, int | float) else None
    if share is not None and not 0 < share < 1:
        raise DataprepError(f"held_out must be a source, or a share above 0 and below 1; got {held_out!r}.")
    columns, counters = as_column_list(text_columns), compression.token_counters(compare)
    open_corpus = partial(Corpus, runner=runner, on_error=on_error, columns=columns)
    corpus = open_corpus(count_rows(data) if _is_counts(data) else data)
    test = None if held_out is None or share else open_corpus(held_out)
    text = TrainingData(corpus, pattern, columns, memory, share)

    forbidden = {form for token in special for form in (token.encode(), unspell(token))}
    chunks = text.chunks.subset(text.chunks.counts >= freq_cutoff)
    stop_words = _stop_words(chunks, stop_list_size, forbidden, batching.max_token_length)
    vocabulary = Vocabulary([bytes([byte]) for byte in range(256)] + [chunks.chunk(number) for number in stop_words])
    below_cutoff = len(text.chunks) - len(chunks)
    chunks = chunks.subset(~np.isin(np.arange(len(chunks)), stop_words))
    wanted = vocab_size - len(special) - len(vocabulary.tokens)
    learn_merges(vocabulary, chunks.data, chunks.bounds, chunks.counts, wanted, batching, forbidden)
    ids = {token: token_id for token_id, token in enumerate(vocabulary.tokens)}
    special_ids = {token: len(ids) + i for i, token in enumerate(special)}
    spec = build_spec(ids, vocabulary.merges, text.pattern, special_ids, ignore_merges=bool(stop_words))

    if (reached := len(ids) + len(special)) < vocab_size:
        logger.warning(f"Pairs ran out: the vocabulary has {reached:,} entries, not {vocab_size:,}. Add more text.")
    if (pruned := text.tally.describe())["chunks"]:
        logger.warning(f"Dropped {pruned['chunks']:,} rare chunks to stay under memory_limit={memory_limit}.")
    figures = _measure(spec, counters, text, test)
    options = {"vocab_size": vocab_size, "pattern": patterns.NAMES.get(text.pattern, text.pattern)}
    options |= {"special_tokens": special, "stop_list_size": stop_list_size, "freq_cutoff": freq_cutoff}
    options |= asdict(batching) | {"memory_limit": memory_limit, "held_out_share": share, "text_columns": columns}
    report = corpus.report(
        "train-tokenizer",
        options,
        other_inputs=[{"role": "held out"} | entry for entry in test.describe()] if test else [],
        skipped_held_out_rows=test.ledger.skipped if test else [],
        vocab_size=reached,
        merges=len(vocabulary.merges),
        rounds=vocabulary.rounds,
        stop_words=len(stop_words),
        chunks={"distinct": len(text.chunks), "total": int(text.chunks.counts.sum()), "below_cutoff": below_cutoff},
        pruned=pruned,
        compression=figures,
        content_digest=spec_digest(spec),
    )
    others = existing_paths(*(compare if isinstance(compare, list | tuple) else [compare]))
    paths = corpus.local_paths + (test.local_paths if test else []) + others
    return TrainedTokenizer(report, paths, spec, text.chunks, text.pattern)


def _is_counts(data: Any) -> bool:
    return isinstance(data, Mapping) and not any(hasattr(value, "with_format") for value in data.values())


def _check_special_tokens(tokens: Sequence[str]) -> list[str]:
    listed = [] if isinstance(tokens, str) else list(tokens)
    is_valid = all(isinstance(token, str) and len(unspell(token)) > 1 for token in listed)
    if isinstance(tokens, str) or not is_valid or len(set(listed)) < len(listed):
        raise DataprepError(f"special_tokens must be a list of different strings, each over one byte; got {tokens!r}.")
    return listed


def _stop_words(chunks: ChunkTable, size: int, forbidden: set[bytes], max_length: int | None) -> list[int]:
    """The first `size` chunks of more than one character, among twice as many of the commonest."""
    commonest = np.argsort(-chunks.counts, kind="stable")[: 2 * size].tolist() if size else []
    words = {number: chunks.chunk(number) for number in commonest}
    return [
        number
        for number, word in words.items()
        if len(word.decode()) > 1 and word not in forbidden and len(word) <= (max_length or len(word))
    ][:size]


def _measure_piece(counters: dict[str, compression.CountTokens], piece: Piece) -> list[int]:
    return list(compression.measure(piece.load()["text"].chunk(0), counters).tolist())


def _measure(spec: Spec, others: dict[str, compression.CountTokens], text: TrainingData, test: Corpus | None) -> Any:
    encode = ChunkEncoder(spec)  # a custom pattern goes through `regex` here, as it did in training
    counters = {"this tokenizer": lambda texts: len(encode(texts)[0])} | others
    if test:
        measures = test.scan_texts(lambda texts: compression.measure(texts, counters), "Measuring", text.columns)
    else:
        runner = text.sample.runner if text.share else Runner()
        measures = runner.map(partial(_measure_piece, counters), text.sample.pieces)
    return compression.describe(measures, counters, "held-out text" if test or text.share else "training text")
