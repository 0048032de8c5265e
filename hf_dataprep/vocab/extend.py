"""`extend_vocab`: open the base, learn merges from words or a corpus, and measure the result."""

import gc
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from hf_dataprep.core.options import takes
from hf_dataprep.errors import DataprepError, check_whole
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.results import records_history
from hf_dataprep.publish.reports import Report, make_report
from hf_dataprep.tokenizer.arrays import flatten
from hf_dataprep.tokenizer.chunk_table import Counts
from hf_dataprep.tokenizer.options import MAX_ID
from hf_dataprep.vocab.base import Base, RankBase
from hf_dataprep.vocab.changed import base_of, describe_base, model_to_resize
from hf_dataprep.vocab.chunking import CountedText
from hf_dataprep.vocab.extended import ExtendedTokenizer
from hf_dataprep.vocab.new_merges import cut_digits, keeps_digits_apart, learn_from_corpus, learn_from_words
from hf_dataprep.vocab.options import ExtendOptions
from hf_dataprep.vocab.savings import Comparison, advise, fold_arabic_letters
from hf_dataprep.vocab.segmenting import Extension
from hf_dataprep.vocab.texts import CALIBRATION, CONTROL, HELD_OUT, TRAINING, NamedText, Texts
from hf_dataprep.vocab.word_choice import choose_words
from hf_dataprep.vocab.word_lists import WordList, read_words

logger = logging.getLogger(__name__)

_MAX_GAP = 2**20  # between the base's ids and the new ones; each id in it gets an entry in tokenizer.json


@dataclass
class _Learned:
    """An extension, and the account of the words or rows that it came from."""

    extension: Extension
    text: NamedText  # what it was learned from
    rows_in: int
    left_out: Counter[str]
    skipped: Sequence[Mapping[str, object]]
    words: dict[bytes, str] = field(default_factory=dict)  # each accepted word, under its token
    split_digits: bool | None = None


@takes(ExtendOptions)
@records_history(text_from=["corpus"], model_from=["resize_model", "base"])
def extend_vocab(options: ExtendOptions) -> ExtendedTokenizer:
    """Add tokens to a BPE tokenizer as real merges. Its ids, merges, special tokens and chat template stay.

    In Python, `base` may also be a tokenizer, a tiktoken `Encoding`, or another job's result; it is not changed.
    An extended tokenizer can be extended again.

    New ids start above every token and special token. The ids of any gap get tokens such as `<unused 50257>`, so that
    `len(tokenizer)` is the size that a model needs. A SentencePiece-style base first gets tokens for the characters
    that it lacks, where those save enough, and they count among `new_tokens`.

    A word list has `word<TAB>frequency` on each line. Commas, semicolons, bars or spaces can stand in for the tab, and
    a missing frequency is 1. Under a header with titles such as `word` and `count`, the columns may be in any order. A
    JSON file, or `words` in Python, is a dict of frequencies or a list. Any other table needs a `word` column. Words
    are normalised to NFC, and may have 1,024 bytes. The report's `skipped_rows` lists each word that was left out, with
    its `reason`.

    transformers drops some rules of a base's `tokenizer.json` on loading, such as SmolLM2's for digits. The saved
    folder keeps both the class and the file's rules, so each program cuts text as it did for the base. To follow the
    file's rules everywhere, give that file as the base.

    Example:
        extended = hd.extend_vocab("openai-community/gpt2", corpus="persian.jsonl", new_tokens=4000, resize_model=True)
        extended.save("gpt2-persian")
    """
    sources = {
        TRAINING: options.corpus,
        HELD_OUT: options.held_out,
        CONTROL: options.control,
        CALIBRATION: options.calibration_text,
    }
    texts = Texts(options, sources, read_once=options.init == "mean" or not options.resize_model)
    with _garbage_collector_paused():
        word_list = None if options.words is None else read_words(options.words, options.on_error)
    base = base_of(options)
    start_id = _choose_start_id(base, options.start_id)
    weights = model_to_resize(options)
    counted = texts.count(base.chunker)

    with _garbage_collector_paused():
        if word_list is not None:
            learned = _learn_words(options, base, start_id, word_list)
        else:
            learned = _learn_corpus(options, base, start_id, texts.corpora[TRAINING], counted[TRAINING])
        report = _make_report(options, base, learned, word_list, texts, counted)

    result = ExtendedTokenizer(report, options, texts, base, learned.extension, learned.words)
    if weights is not None:
        result._include_model(weights)
    return result


def _choose_start_id(base: Base, start_id: int | None) -> int:
    free = base.first_free_id
    if start_id is None:
        if isinstance(base, RankBase) and base.may_hide_special_tokens:
            raise DataprepError(
                f"{base.name} is a rank file, which does not list its special tokens, so the ids from {free} up may be "
                f"taken. Give `start_id`: the first id above them all, which is {free} if it has none."
            )
        return free
    check_whole("`start_id`", start_id, 0, min(free + _MAX_GAP, MAX_ID))
    if start_id < free:
        raise DataprepError(
            f"`start_id={start_id}` would collide with {base.name}, whose tokens and special tokens run to {free - 1}. "
            f"Use {free} or more."
        )
    return start_id


@contextmanager
def _garbage_collector_paused() -> Iterator[None]:
    """A long word list makes many small objects and no cycles. Each collection would walk all that torch has loaded."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _learn_words(options: ExtendOptions, base: Base, start_id: int, word_list: WordList) -> _Learned:
    choice = choose_words(base, word_list.entries, word_list.name, options.leading_space)
    if not choice.words:
        logger.warning("No word was accepted, so no token was added.")
    data, bounds = flatten(list(choice.frequencies))
    frequencies = np.array(list(choice.frequencies.values()), np.int64)
    return _Learned(
        extension=learn_from_words(base.segmenter, choice.frequencies, start_id),
        text=NamedText("word list", CountedText(Counts(data, bounds, frequencies))),
        rows_in=choice.num_entries,
        left_out=choice.reasons,
        skipped=choice.left_out,
        words=choice.words,
    )


def _learn_corpus(options: ExtendOptions, base: Base, start_id: int, corpus: Corpus, text: NamedText) -> _Learned:
    wanted = options.new_tokens
    assert wanted is not None  # the options refuse a corpus without it
    split_digits = keeps_digits_apart(base) if options.split_digits is None else options.split_digits
    chunks = cut_digits(text.counted.chunks) if split_digits else text.counted.chunks
    if options.fold_arabic_letters:
        chunks = fold_arabic_letters(chunks)
    extension = learn_from_corpus(
        base, chunks, new_tokens=wanted, start_id=start_id, max_token_length=options.max_token_length
    )
    if len(extension.tokens) < wanted:
        logger.warning(f"Pairs ran out after {len(extension.tokens):,} of {wanted:,} tokens. Add more text.")
    return _Learned(
        extension=extension,
        text=text,
        rows_in=corpus.ledger.num_rows,
        left_out=corpus.ledger.left_out,
        skipped=corpus.ledger.skipped,
        split_digits=split_digits,
    )


def _make_report(
    options: ExtendOptions,
    base: Base,
    learned: _Learned,
    word_list: WordList | None,
    texts: Texts,
    counted: dict[str, NamedText],
) -> Report:
    settings = options.settings()
    settings["split_digits"] = learned.split_digits
    if options.special_tokens:
        settings["special_tokens"] = base.added  # the same, as plain integers

    extension = learned.extension
    comparison = Comparison(base.segmenter, base.segmenter.extended(extension), extension)
    measured = counted.get(HELD_OUT, learned.text)
    control = counted[CONTROL]
    savings = comparison.savings(measured.name, measured.counted)
    sections = {
        "skipped_other_rows": texts.skipped_rows(without=TRAINING),
        "base": describe_base(base, base.first_free_id),
        "start_id": extension.start_id,
        "new_tokens": len(extension.tokens),
        "new_merges": len(extension.merges),
        "vocab_size": extension.end_id if extension.tokens else base.first_free_id,
        "savings": savings,
        "advice": advise(extension.tokens, savings, is_from_corpus=word_list is None, is_held_out=HELD_OUT in counted),
        "control": comparison.changes(control.name, control.counted),
        "model": None,
    }
    return make_report(
        "extend-vocab",
        options=settings,
        inputs=texts.describe() if word_list is None else [word_list.describe(), *texts.describe()],
        rows_in=learned.rows_in,
        rows_out=learned.rows_in - learned.left_out.total(),
        left_out=learned.left_out,
        skipped=learned.skipped,
        sections=sections,
    )
