"""`train_tokenizer`: count chunks, learn merges, and measure the result."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypedDict, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dataprep.core.options import takes
from hf_dataprep.core.wording import counted
from hf_dataprep.io.inputs import is_dataset
from hf_dataprep.io.location import Location, PathOrUrl, as_path_or_url
from hf_dataprep.io.source import Data
from hf_dataprep.io.writing import Draft, finished_file
from hf_dataprep.pipeline.results import Result, records_history
from hf_dataprep.pipeline.scratch import Scratch, StoredTable
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage, Task
from hf_dataprep.publish.cards import WORDS_TO_DETECT_BY, detect_languages
from hf_dataprep.publish.reports import Report, corpus_report
from hf_dataprep.remote.spec import Spec
from hf_dataprep.tokenizer import patterns
from hf_dataprep.tokenizer.bulk import as_lists
from hf_dataprep.tokenizer.chunk_table import ChunkTable
from hf_dataprep.tokenizer.count_tables import count_table_rows, write_counts
from hf_dataprep.tokenizer.counting import count_chunks, first_texts
from hf_dataprep.tokenizer.fast_encoder import ChunkEncoder
from hf_dataprep.tokenizer.learning import learn_spec
from hf_dataprep.tokenizer.loading import tokenizer_name
from hf_dataprep.tokenizer.options import TokenizerLike, Tokenizers, TrainOptions
from hf_dataprep.tokenizer.publishing import example_words, save_mana, spec_digest, write_card
from hf_dataprep.tokenizer.text_encoder import TextEncoder

if TYPE_CHECKING:
    from hf_dataprep.tokenizer.mana import ManaTokenizer

_TextKind = Literal["held-out text", "training text"]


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

        Its columns are `text_chunk_v2`, in which each chunk is a JSON string, and `count`. The last row holds the
        pattern. A table of your own may have plain chunks in a column `text_chunk`.

        Returns the file as a `Path`, or the URL that it was given.
        """
        with finished_file(file, overwrite, self._inputs) as draft:
            write_counts(draft, self._chunks, self._pattern)
        return as_path_or_url(file)

    def _write(self, draft: Draft) -> None:
        save_mana(self.spec, draft.path)
        write_card(draft.path, self.report)

    def _languages(self) -> list[str]:
        return detect_languages(example_words(self.spec, count=WORDS_TO_DETECT_BY))

    def __str__(self) -> str:
        report = self.report
        chunks = counted(report["chunks"]["distinct"], "chunk")
        lines = [super().__str__(), f"{report['vocab_size']:,} entries from {chunks}"]
        compression = report["compression"]
        if compression:
            for figures in compression["tokenizers"]:
                lines.append(
                    f"{figures['name']}: {figures['bytes_per_token']:.2f} bytes a token, "
                    f"{figures['tokens_per_word']:.2f} tokens a word ({compression['text']})"
                )
        return "\n".join(lines)


@takes(TrainOptions)
@records_history(text_from=["data"])
def train_tokenizer(options: TrainOptions) -> TrainedTokenizer:
    """Train a Mana tokenizer on a source, a dict of chunk counts, or a saved count table.

    The text is cut into chunks by the `pattern`, and no merge reaches across two chunks.

    | Pattern | Its chunks |
    |---|---|
    | `gpt4` | Those of GPT-4: words, up to three digits, punctuation, and white space |
    | `persian` | The same, but a word runs on through combining marks and the zero-width joiners |
    | `qwen` | Those of `gpt4`, but each digit is a chunk |
    | `gpt2` | Those of GPT-2 |
    | A regex | Its matches, and the text between them |

    Your own regex is slower, and is stopped if it needs over 10 seconds for a million characters. It is refused if the
    `regex` module and `tokenizers` would read it differently. The distinct chunks may hold 700 MB.

    Ids 0 to 255 are the bytes. Any stop words come next, then the merges, and last the special tokens. The four default
    special tokens bring a chat template. Of your own, those with usual names such as `<s>` and `</s>` start and end a
    text. Otherwise the first is the end token.

    Example:
        trained = hd.train_tokenizer("persian/*.jsonl", 32768, held_out=0.01, compare=["openai-community/gpt2"])
        trained.save("my-tokenizer")
    """
    # All that could be refused is opened before the work starts.
    other_encoders = {  # they give the tokens of the text alone, as the new one will
        name: TextEncoder(tokenizer, add_special_tokens=False, split_special_tokens=True)
        for name, tokenizer in _by_name(options.compare).items()
    }
    corpus = options.open(_as_source(options.data), read_once=True)
    held_out = None if options.held_out_source is None else options.open(options.held_out_source, read_once=True)

    data = count_chunks(corpus, options)
    learned = learn_spec(data, options)

    digest = spec_digest(learned.spec)
    encoders = {"this tokenizer": _NewEncoder(learned.spec, digest)} | other_encoders
    if held_out is not None:
        measured = [scanned.value for scanned in held_out.scan(MeasureBatches(encoders))]
    elif options.held_out_share is not None:
        measured = list(corpus.workspace.run(MeasureSamples(encoders), data.samples))
    else:
        measured = [_measure(texts, encoders) for texts in first_texts(data.samples)]
    is_held_out = options.held_out is not None
    figures = _compression(measured, "held-out text" if is_held_out else "training text")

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


class _TokenizerFigures(TypedDict):
    name: str
    tokens: int
    bytes_per_token: float
    tokens_per_word: float


class _Compression(TypedDict):
    """The report's section."""

    text: _TextKind
    bytes: int
    words: int
    tokenizers: list[_TokenizerFigures]


class Sizes(NamedTuple):
    """Of some texts. These add up across batches."""

    text_bytes: int
    words: int  # as white space parts them
    tokens: dict[str, int]  # by the tokenizer's name


class _NewEncoder:
    """For the tokenizer that was just trained. A custom pattern goes through `regex` here, as it did in training."""

    def __init__(self, spec: Spec, digest: str) -> None:
        self._encoder = ChunkEncoder(spec)
        self._digest = digest

    def encode(self, texts: pa.Array) -> pa.Array:
        return as_lists(self._encoder(texts))

    def cache_key(self) -> str:
        return self._digest


def _by_name(tokenizers: Tokenizers | None) -> Mapping[str, TokenizerLike]:
    if tokenizers is None:
        return {}
    if isinstance(tokenizers, Mapping):
        return tokenizers
    listed = tokenizers if isinstance(tokenizers, list | tuple) else [tokenizers]
    names = [tokenizer_name(tokenizer) for tokenizer in listed]
    named = {}
    for number, (name, tokenizer) in enumerate(zip(names, listed, strict=True), 1):
        is_shared = names.count(name) > 1
        named[f"{name} ({number})" if is_shared else name] = tokenizer
    return named


def _measure(texts: pa.Array, encoders: Mapping[str, TextEncoder | _NewEncoder]) -> Sizes:
    text_bytes = pc.sum(pc.binary_length(texts)).as_py() or 0
    word_lengths = pc.binary_length(pc.utf8_split_whitespace(texts).values)  # 0 beside a leading or a trailing space
    tokens = {name: len(encoder.encode(texts).values) for name, encoder in encoders.items()}
    return Sizes(text_bytes, int(np.count_nonzero(word_lengths)), tokens)


@dataclass(frozen=True)
class MeasureBatches(Stage[Batch, Sizes]):
    label = "Measuring"
    encoders: Mapping[str, TextEncoder | _NewEncoder]

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[Sizes]:
        return Outcome(_measure(batch.texts, self.encoders))


@dataclass(frozen=True)
class MeasureSamples(Task[StoredTable, Sizes]):
    label = "Measuring"
    encoders: Mapping[str, TextEncoder | _NewEncoder]

    def run(self, item: StoredTable, scratch: Scratch) -> Sizes:
        return _measure(item.load()["text"].chunk(0), self.encoders)


def _compression(measured: Sequence[Sizes], text: _TextKind) -> _Compression | None:
    """None if there were no words to measure on."""
    words = sum(sizes.words for sizes in measured)
    if not words:
        return None
    text_bytes = sum(sizes.text_bytes for sizes in measured)
    figures = []
    for name in measured[0].tokens:
        tokens = sum(sizes.tokens[name] for sizes in measured)
        figures.append(
            _TokenizerFigures(
                name=name, tokens=tokens, bytes_per_token=text_bytes / max(tokens, 1), tokens_per_word=tokens / words
            )
        )
    return _Compression(text=text, bytes=text_bytes, words=words, tokenizers=figures)
