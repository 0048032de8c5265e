"""Reads and encodes a corpus of chats, then packs it: all at once, or a window at a time."""

import logging
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hf_dataprep.bpe.loading import tokenizer_name
from hf_dataprep.bpe.tokenizer_like import TokenizerLike
from hf_dataprep.chat.codec import ChatCodec
from hf_dataprep.chat.options import EncodingOptions
from hf_dataprep.engine.choice import Runner
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.output.tables import Tables
from hf_dataprep.io.scan.corpus import Corpus
from hf_dataprep.io.sources.inputs import Input
from hf_dataprep.io.sources.resolve import resolve
from hf_dataprep.io.sources.source import Data, as_source
from hf_dataprep.io.storage.names import public_name
from hf_dataprep.packing.arranging import Arrangement, PackLimits, arrange
from hf_dataprep.packing.mix import Quota, draw_rows, read_mix
from hf_dataprep.packing.options import PackingOptions
from hf_dataprep.packing.store import NumberedSequence, Numbers, SequenceStore, SetAside
from hf_dataprep.packing.streaming import stream_packs
from hf_dataprep.packing.tables import ExtraColumns, pack_tables
from hf_dataprep.trainset.options import CorpusPackingOptions
from hf_dataprep.trainset.stages import ChatsOfBatch, InputNaming, StoreChats, StreamChats

logger = logging.getLogger(__name__)

SOURCE_GROUP = "source"  # to group by it needs no such column, since the name of a row's input stands in


class ChatInputs(NamedTuple):
    inputs: list[Input]
    quotas: list[Quota]  # for each input


@dataclass(frozen=True)
class PackedChats:
    corpus: Corpus
    store: SequenceStore
    arrangement: Arrangement
    tables: Tables
    rows_not_drawn: int
    media_folders: set[str]  # those that were read from


class Packer:
    """What `pack`, the builder and the preview share."""

    def __init__(self, tokenizer: TokenizerLike, max_length: int, options: CorpusPackingOptions) -> None:
        self._packing = options.only(PackingOptions)
        self._on_error = options.on_error
        self._mix_name = None if options.mix is None else public_name(as_source(options.mix).location)
        self._mix = [] if options.mix is None else read_mix(options.mix)
        self._tokenizer_name = tokenizer_name(tokenizer)
        self.codec = ChatCodec(tokenizer, options.only(EncodingOptions), options.group_by)
        self.limits = PackLimits(max_length, options.max_num_image)

    @property
    def has_mix(self) -> bool:
        return bool(self._mix)

    def settings(self) -> dict[str, object]:
        """The options as the report records them."""
        media_root = self.codec.options.media_root
        return {
            "tokenizer": self._tokenizer_name,
            "tokenizer_digest": self.codec.tokenizer_digest,
            **self.codec.options.settings(),
            "chat_template_digest": self.codec.template_digest,
            "media_root": media_root and public_name(media_root),
            **self._packing.settings(),
            "mix": self._mix_name,
            "on_error": self._on_error,
        }

    def find_inputs(self, chats: Data | None) -> ChatInputs:
        """`chats` come first, and are taken whole. Then come the files of the mix."""
        sources: list[tuple[Data, Quota]] = [] if chats is None else [(chats, Quota())]
        sources += [(entry.source, entry.quota) for entry in self._mix]
        usable_columns = ["input_ids", self.codec.options.messages_column or "messages"]

        found = ChatInputs([], [])
        for source, quota in sources:
            for one in resolve(source, usable_columns):
                found.inputs.append(one)
                found.quotas.append(quota)
        if not found.inputs:
            raise DataprepError("There are no chats to pack. Give files, or a mix that draws from some.")
        return found

    def pack(self, chats: Data | None, runner: Runner) -> PackedChats:
        """Encode every chat, or those that the mix draws, and then pack them all together."""
        inputs, quotas = self.find_inputs(chats)
        corpus = self._open(inputs, runner)
        if self.has_mix:
            rows_per_input = corpus.count_rows()
            drawn_rows = draw_rows(quotas, rows_per_input, self._packing.seed)
            distinct_rows = np.unique(drawn_rows)
            rows_not_drawn = sum(rows_per_input) - len(distinct_rows)
            store, media_folders = self._store(corpus, distinct_rows)
            arrangement = arrange(store, self.limits, self._packing, store.from_rows(drawn_rows))
        else:
            rows_not_drawn = 0
            store, media_folders = self._store(corpus, rows=None)
            arrangement = arrange(store, self.limits, self._packing)
        tables = pack_tables(store, arrangement, self._extra_columns(corpus.ledger.columns), corpus.runner)
        return PackedChats(corpus, store, arrangement, tables, rows_not_drawn, media_folders)

    def stream(self, chats: Data | None, runner: Runner) -> Iterator[pa.Table]:
        """Packs from a window of chats at a time."""
        corpus = self._open(self.find_inputs(chats).inputs, runner)
        columns_so_far: set[str] = set()

        def sequences() -> Iterator[NumberedSequence]:
            for batch in self._batches(corpus):
                columns_so_far.update(batch.columns)
                yield from batch.sequences

        yield from stream_packs(sequences(), self.limits, self._packing, lambda: self._extra_columns(columns_so_far))
        log_left_out(corpus.ledger.num_rows, corpus.ledger.left_out)

    def sequences(self, chats: Data | None) -> Iterator[NumberedSequence]:
        """Each usable chat in turn, whether or not the mix draws it."""
        for batch in self._batches(self._open(self.find_inputs(chats).inputs, Runner())):
            yield from batch.sequences

    def _open(self, inputs: list[Input], runner: Runner) -> Corpus:
        corpus = Corpus(inputs, runner=runner, on_error=self._on_error, read_once=not self.has_mix)
        if self._packing.group_by is not None and self._packing.group_by != SOURCE_GROUP:
            corpus.require_columns([self._packing.group_by])
        return corpus

    def _store(self, corpus: Corpus, rows: Numbers | None) -> tuple[SequenceStore, set[str]]:
        """Encode some rows, or with None all. It also gives the folders that media were read from."""
        stage = StoreChats(self.codec, self._input_naming)
        scan = corpus.scan(stage) if rows is None else corpus.scan_rows(stage, rows)
        media_folders: set[str] = set()

        def numbered_batches() -> Iterator[SetAside]:
            for scanned in scan:
                media_folders.update(scanned.value.media_folders)
                for some in scanned.value.sequences:
                    yield replace(some, rows=scanned.row_numbers[some.rows])

        return SequenceStore(numbered_batches()), media_folders

    def _batches(self, corpus: Corpus) -> Iterator[ChatsOfBatch]:
        for scanned in corpus.scan(StreamChats(self.codec, self._input_naming)):
            row_numbers = scanned.row_numbers.tolist()
            numbered = [NumberedSequence(row_numbers[index], sequence) for index, sequence in scanned.value.sequences]
            yield ChatsOfBatch(numbered, scanned.value.columns)

    @property
    def _input_naming(self) -> InputNaming:
        if self._packing.group_by != SOURCE_GROUP:
            return "never"
        return "always" if self.has_mix else "where missing"

    def _extra_columns(self, input_columns: Collection[str]) -> ExtraColumns:
        return ExtraColumns(self._packing.group_by, self.codec.layout.name, self.codec.has_media(input_columns))


def log_left_out(rows_in: int, left_out: Mapping[str, int]) -> None:
    """For the builder, which has no report."""
    if left_out:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in left_out.items())
        logger.warning(f"Left out {sum(left_out.values()):,} of {rows_in:,} rows ({reasons}).")
