"""`extend_vocab`: open the base, learn merges from words or a corpus, and measure the result."""

import gc
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from hf_dataprep.bpe.chunks.chunk_table import Counts
from hf_dataprep.bpe.editing.bases import open_base
from hf_dataprep.bpe.editing.chunking import pack
from hf_dataprep.bpe.extend import figures
from hf_dataprep.bpe.extend.control import CONTROL_TEXT
from hf_dataprep.bpe.extend.corpus_merges import cut_digits, keeps_digits_apart, learn_corpus
from hf_dataprep.bpe.extend.result import ExtendedTokenizer
from hf_dataprep.bpe.extend.word_choice import choose_words
from hf_dataprep.bpe.extend.word_files import read_words
from hf_dataprep.bpe.extend.word_merges import learn_words
from hf_dataprep.bpe.formats.ranks import MAX_ID
from hf_dataprep.engine.choice import Engine, Runner
from hf_dataprep.errors import DataprepError, check_whole
from hf_dataprep.io.artifacts import existing_paths
from hf_dataprep.io.corpus import Corpus
from hf_dataprep.io.reports import make_report
from hf_dataprep.io.row_text import as_column_list

logger = logging.getLogger(__name__)


def extend_vocab(
    base: Any,
    words: Any = None,
    *,
    corpus: Any = None,
    new_tokens: int | None = None,
    start_id: int | None = None,
    leading_space: bool = False,
    max_token_length: int | None = None,
    split_digits: bool | None = None,
    pattern: str | None = None,
    special_tokens: Mapping[str, int] | None = None,
    held_out: Any = None,
    control: Any = None,
    resize_model: Any = None,
    text_columns: str | Sequence[str] | None = None,
    workers: int | None = None,
    engine: str | Engine = "local",
    on_error: str = "raise",
) -> ExtendedTokenizer:
    """Add tokens to a BPE tokenizer as real merges. Its ids, merges, special tokens and chat template stay.

    Args:
        base: A tokenizer or a tiktoken `Encoding`, or a folder, Hub id or file. It is not changed.
        words: A word file, a dict of frequencies or a list. Each accepted word becomes one token.
        corpus, new_tokens: Or a source to continue BPE training on, and how many tokens to learn.
        start_id: The first new id. The default is the first above every token and special token.
        leading_space: Also add each word's form with a space before it.
        max_token_length: In bytes, for tokens learned from a corpus.
        split_digits: Learn from a corpus no token that joins a digit to anything. The default follows the base.
        pattern, special_tokens: For a rank file, which holds neither. The default pattern is "qwen".
        held_out: A source to measure the savings on, in place of the corpus or the word list.
        control: A source that should stay as it was tokenized. The default is a page of English and code.
        resize_model: The base's model, or its folder or Hub id, to resize and save beside the tokenizer.

    Example:
        extended = hd.extend_vocab("openai-community/gpt2", corpus="persian.jsonl", new_tokens=4000)
        model = extended.resize(AutoModelForCausalLM.from_pretrained("openai-community/gpt2"))
        extended.save("gpt2-persian")
    """
    _check_mode(words, corpus, new_tokens, leading_space, max_token_length, split_digits)
    if new_tokens is not None:
        new_tokens = check_whole("new_tokens", new_tokens, 1, MAX_ID)
    if max_token_length is not None:
        max_token_length = check_whole("max_token_length", max_token_length, 2)
    runner, columns = Runner.choose(workers, engine), as_column_list(text_columns)
    given = {"training text": corpus, "held-out text": held_out, "control text": control}
    open_corpus = partial(Corpus, runner=runner, on_error=on_error, columns=columns)
    sources = {role: open_corpus(source) for role, source in given.items() if source is not None}
    listed = None if words is None else read_words(words, on_error)
    opened = open_base(base, pattern, special_tokens)
    start = opened.choose_start(start_id)
    texts = {
        role: figures.read_text(role, source, opened.chunker, columns, (opened.digest, opened.added, pattern))
        for role, source in sources.items()
    }
    for role, text in texts.items():
        if not len(text.chunks.weights):
            raise DataprepError(f"The {role} is empty. Check the data and --text-column.")

    with _collector_paused():
        inputs = [{"role": role} | entry for role, source in sources.items() for entry in source.describe()]
        if listed is not None:
            choice = choose_words(opened, listed, leading_space)
            extension, accepted = learn_words(opened.segmenter, choice.frequencies, start), choice.texts
            weights = np.array(list(choice.frequencies.values()), np.int64)
            own = figures.Text("word list", Counts(*pack(list(accepted)), weights))
            rows, left_out, skipped = choice.rows, choice.reasons, choice.left_out
            inputs.insert(0, listed.describe())
            if not accepted:
                logger.warning("No word was accepted, so no token was added. The report says why each was left out.")
        else:
            own, ledger, wanted = texts["training text"], sources["training text"].ledger, new_tokens or 0
            split_digits = keeps_digits_apart(opened) if split_digits is None else bool(split_digits)
            chunks = cut_digits(own.chunks) if split_digits else own.chunks
            extension, accepted = learn_corpus(opened, chunks, wanted, start, max_token_length), {}
            rows, left_out, skipped = ledger.num_rows, ledger.left_out, ledger.skipped
            if len(extension.tokens) < wanted:
                logger.warning(f"Pairs ran out after {len(extension.tokens):,} of {wanted:,} tokens. Add more text.")

        old, new = opened.segmenter, opened.segmenter.extended(extension)
        unrelated = texts.get("control text") or figures.Text(
            "built-in control text", *opened.chunker.count(pa.array([CONTROL_TEXT], pa.large_string()))
        )
        options: dict[str, Any] = {"new_tokens": new_tokens, "start_id": None if start_id is None else start}
        options |= {"leading_space": bool(leading_space), "max_token_length": max_token_length, "pattern": pattern}
        options |= {"split_digits": split_digits}
        options |= {"special_tokens": special_tokens and opened.added, "text_columns": columns, "on_error": on_error}
        report = make_report(
            "extend-vocab",
            options=options,
            inputs=inputs,
            rows_in=rows,
            rows_out=rows - left_out.total(),
            left_out=left_out,
            skipped=skipped,
            skipped_other_rows={role: one.ledger.skipped for role, one in sources.items() if role != "training text"},
            base={
                "name": opened.name,
                "kind": opened.kind,
                "digest": opened.digest,
                "vocab_size": opened.first_free_id,
            },
            start_id=start,
            new_tokens=len(extension.tokens),
            new_merges=len(extension.merges),
            vocab_size=start + len(extension.tokens) if extension.tokens else opened.first_free_id,
            savings=figures.savings(texts.get("held-out text", own), old, new, extension),
            control=figures.changes(unrelated, old, new, extension),
            model=None,
        )
    paths = existing_paths(base, resize_model, listed and listed.path)
    paths += [path for source in sources.values() for path in source.local_paths]
    result = ExtendedTokenizer(report, paths, opened, extension, accepted)
    if resize_model is not None:
        result._include_model(resize_model)
    return result


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A long list makes many small objects and no cycles. Each collection would walk all that torch has loaded."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _check_mode(words: Any, corpus: Any, new_tokens: Any, leading_space: bool, *for_corpus: Any) -> None:
    if (words is None) == (corpus is None):
        raise DataprepError("Give either --words, or --corpus with --new-tokens. --held-out names text to measure on.")
    if corpus is not None and new_tokens is None:
        raise DataprepError("A corpus needs --new-tokens (new_tokens=): the number of tokens to learn.")
    if corpus is not None and leading_space:
        raise DataprepError("--leading-space is for word lists; a corpus has its own spaces. Leave it out.")
    if words is not None and any(option is not None for option in (new_tokens, *for_corpus)):
        raise DataprepError("--new-tokens, --max-token-length and --split-digits are for a corpus. Leave them out.")
