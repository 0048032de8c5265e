"""Reads and encodes a corpus, then packs it: all at once, or a window at a time."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Generic, Literal, TypeVar

import numpy as np
import pyarrow as pa

from hf_dataprep.chat.choices import MediaChoice
from hf_dataprep.chat.codec import EncodedRows, InputRows
from hf_dataprep.chat.encoded_rows import is_encoded
from hf_dataprep.chat.messages import Unusable
from hf_dataprep.chat.preferences import InputHints, once_labels_are_clear
from hf_dataprep.chat.reading import ChatReader
from hf_dataprep.chat.template_choice import TemplateChoice
from hf_dataprep.chat.windows import WindowTally
from hf_dataprep.cleaning.sides import require_by
from hf_dataprep.core.wording import counted
from hf_dataprep.core.workers import Runner
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.inputs import Input
from hf_dataprep.io.resolve import resolve
from hf_dataprep.io.source import Data
from hf_dataprep.packing.codec import RowCodec
from hf_dataprep.packing.documents import Reading, SeenKind, find_tokenizing, first_row_traits
from hf_dataprep.packing.drawing import draw_rows
from hf_dataprep.packing.mix import MixEntry
from hf_dataprep.packing.plan import Plan
from hf_dataprep.packing.pools import Pools
from hf_dataprep.packing.splits import InputRange, Splits, TooFewEncoded, make_splits, split_by_windows
from hf_dataprep.packing.store import NumberedSequence, Numbers, SequenceStore, SetAside, set_aside
from hf_dataprep.packing.tables import pack_tables
from hf_dataprep.packing.validation import TextColumns, group_sequences
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.kept import joined
from hf_dataprep.pipeline.scratch import Scratch, TemporaryScratch
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage
from hf_dataprep.pipeline.tables import Tables
from hf_dataprep.tokenizer.loading import TokenizerLike

logger = logging.getLogger(__name__)

_SOURCE_GROUP = "source"  # to group by it needs no such column, since the name of a row's input stands in
_WHOLE = MixEntry("(given apart from the mix)")  # for what the job is given directly
_MOST_BATCHES_HELD = 50  # of a stream, while it is unclear what its labels mean. That is about 100 MB of rows

# When the name of a row's input is its group, in place of a column's value.
_InputNaming = Literal["never", "where missing", "always"]
_Lot = TypeVar("_Lot")  # up to a thousand sequences, in scratch or in memory


@dataclass
class OpenCorpus:
    """A corpus, how to encode it, and what encoding has met so far. The lists have an item for each input."""

    corpus: Corpus
    entries: list[MixEntry]
    readings: list[Reading]
    codec: RowCodec
    plan: Plan  # with the length that the tokenizer's model takes, and once packed, the one that the chats need

    kinds: set[str] = field(default_factory=set)
    columns: set[str] = field(default_factory=set)
    tokens_left_out: Counter[str] = field(default_factory=Counter)
    tally: WindowTally = field(default_factory=WindowTally)
    media_folders: set[str] = field(default_factory=set)  # those that were read from

    @property
    def first_kinds(self) -> set[str]:
        return {self.codec.resolve(reading.usual_kind) for reading in self.readings}

    def input_ranges(self) -> list[InputRange]:
        bounds = list(accumulate(self.corpus.count_rows(), initial=0))
        return [InputRange(entry, bounds[number], bounds[number + 1]) for number, entry in enumerate(self.entries)]

    def pack(self) -> tuple[Splits, dict[str, Tables]]:
        """Encode every row, or about those that a mix draws, and then pack them all together."""
        splits = self._split_by_tokens() if self.plan.mix.is_by_tokens else self._split_by_rows()
        self.kinds = self.kinds or self.first_kinds
        self.plan = plan = self.plan.suited_to(splits.store)

        layout = self.codec.media_layout(self.kinds, self.corpus.ledger.columns, bool(splits.store.pictures))
        runner = self.corpus.runner
        return splits, {name: pack_tables(one, plan.group_by, layout, runner) for name, one in splits.by_name.items()}

    def _split_by_rows(self) -> Splits:
        rows = None
        if self.plan.mix.entries and not self.plan.validation_share:
            rows = np.unique(draw_rows(self.entries, [one.rows for one in self.input_ranges()], self.plan.seed))
        return self._split(self._store(rows), tokens_unseen={})

    def _split_by_tokens(self) -> Splits:
        pools = Pools(self.corpus, self.entries, self._text_columns, self.plan)
        pools.fit_to_the_mix(self._count_tokens)
        while True:
            store = self._store(pools.rows_to_encode())
            try:
                return self._split(store, pools.tokens_unseen(store))
            except TooFewEncoded as short:
                pools.grow(short.names)

    def _count_tokens(self, rows: Numbers) -> Numbers:
        stage = _CountTokens(_StoreRows(self.codec, self.readings, "never"))
        return joined((scanned.value for scanned in self.corpus.fetch(stage, rows)), np.int64)

    def _store(self, rows: Numbers | None) -> SequenceStore:
        self.tokens_left_out = Counter()  # an earlier pool's rows are encoded again
        self.tally = WindowTally()
        lots = self._encode(_StoreRows, rows)
        return SequenceStore(replace(lot, rows=row_numbers[lot.rows]) for lot, row_numbers in lots)

    def _split(self, store: SequenceStore, tokens_unseen: Mapping[str, float]) -> Splits:
        groups = None
        if self.plan.validation_share:
            groups = group_sequences(self.corpus, store, self.plan.split_by, self._text_columns)
        return make_splits(store, self.input_ranges(), self.plan.suited_to(store), groups, tokens_unseen)

    @property
    def _text_columns(self) -> TextColumns:
        messages_column = self.codec.template.reader.messages_column
        usual = (messages_column,) if messages_column else None
        return [reading.text_columns or usual for reading in self.readings]

    def stream(self) -> Iterator[pa.Table]:
        """Packs from a window of rows at a time."""
        for split in split_by_windows(self.sequences(), self.plan):
            layout = self.codec.media_layout(self.kinds | self.first_kinds, self.columns, bool(split.pieces.pictures))
            yield from pack_tables(split, self.plan.group_by, layout).load_each()
        log_left_out(self.corpus.ledger.num_rows, self.corpus.ledger.left_out)
        if lost := self.tally.answers_left_out:
            logger.warning(f'Left out {counted(lost, "answer")} of long chats. `overflow="split"` would keep them.')

    def sequences(self) -> Iterator[NumberedSequence]:
        """Each usable row in turn, whether or not the mix draws it."""
        for lot, row_numbers in self._encode(_StreamRows, rows=None, most_held=_MOST_BATCHES_HELD):
            for index, sequence in lot:
                yield NumberedSequence(row_numbers.item(index), sequence)

    def _encode(
        self, stage_class: "type[_EncodeRows[_Lot]]", rows: Numbers | None, most_held: int | None = None
    ) -> Iterator[tuple[_Lot, Numbers]]:
        """Encode some rows, or with None all. Each lot comes with the numbers of its batch's rows."""
        stage = stage_class(self.codec, self.readings, self._input_naming)
        scan = self.corpus.scan(stage) if rows is None else self.corpus.scan_rows(stage, rows)
        labels = [one.label for one in self.corpus.inputs]
        for scanned in once_labels_are_clear(scan, lambda one: one.value.label_hints, labels, most_held):
            self.kinds.update(scanned.value.kinds)
            self.columns.update(scanned.value.columns)
            self.media_folders.update(scanned.value.media_folders)
            self.tokens_left_out.update(scanned.value.tokens_left_out)
            self.tally.add(scanned.value.tally)
            for lot in scanned.value.lots:
                yield lot, scanned.row_numbers

    @property
    def _input_naming(self) -> _InputNaming:
        if self.plan.group_by != _SOURCE_GROUP:
            return "never"
        return "always" if self.plan.mix.entries else "where missing"


@dataclass(frozen=True)
class Packer:
    """Opens corpora for `pack`, its preview and the builder."""

    tokenizer: TokenizerLike
    template: TemplateChoice
    media: MediaChoice
    plan: Plan
    _codecs: dict[frozenset[SeenKind], RowCodec] = field(default_factory=dict)

    def open(self, data: Data | None, runner: Runner) -> OpenCorpus:
        """`data` comes first, and is taken whole. Then come the files of the mix."""
        plan = self.plan
        inputs, entries = self._find_inputs(data)
        reads_again = bool(plan.mix.entries or plan.validation_share)
        corpus = Corpus(inputs, runner=runner, on_error=plan.on_error, read_once=not reads_again)
        require_by(corpus, plan.split_by)

        stated = [self._stated_reading(entry) for entry in entries]
        named = {name.partition(".")[0] for reading in stated if reading for name in reading.text_columns or ()}
        if plan.group_by is not None and plan.group_by != _SOURCE_GROUP:
            named.add(plan.group_by)
        corpus.require_columns(sorted(named))
        traits = corpus.first_rows(first_row_traits)
        with_ids = [one for one, (_, has_ids) in zip(inputs, traits, strict=True) if has_ids]
        tokenizing = find_tokenizing(with_ids)
        readings = [
            (reading or Reading(first_kind))._replace(tokenizing=tokenizing.get(one))
            for one, reading, (first_kind, _) in zip(inputs, stated, traits, strict=True)
        ]

        kinds = frozenset(reading.usual_kind for reading in readings)
        if kinds not in self._codecs:
            if not plan.mix.entries:  # a mix may never draw the first rows
                corpus.check_start(_CheckFirstRow(readings, self.template.reader))
            self._codecs[kinds] = RowCodec(self.tokenizer, self.template, self.media, plan, kinds)
        codec = self._codecs[kinds]
        return OpenCorpus(corpus, entries, readings, codec, codec.settled(plan))

    def _sources(self, data: Data | None) -> list[tuple[Data, MixEntry]]:
        mix = self.plan.mix
        if data is not None and self.plan.replay is not None:
            return list(zip([data, self.plan.replay], mix.entries, strict=True))
        if data is not None and mix.is_by_tokens:
            raise DataprepError("A mix by tokens needs a share for everything. List all the data in it.")
        sources: list[tuple[Data, MixEntry]] = [] if data is None else [(data, _WHOLE)]
        return sources + [(source, entry) for entry in mix.entries for source in entry.sources]

    def _find_inputs(self, data: Data | None) -> tuple[list[Input], list[MixEntry]]:
        messages_column = self.template.reader.messages_column or "messages"
        inputs = []
        entries = []
        for source, entry in self._sources(data):
            for one in resolve(source, ["input_ids", messages_column, *self._text_columns(entry)]):
                inputs.append(one)
                entries.append(entry)
        if not inputs:
            raise DataprepError("There are no chats or documents to pack. Give files, or a mix that draws from some.")
        return inputs, entries

    def _text_columns(self, entry: MixEntry) -> Sequence[str]:
        return [entry.text_column] if entry.text_column else self.plan.text_columns

    def _stated_reading(self, entry: MixEntry) -> Reading | None:
        kind = entry.kind or ("documents" if entry.text_column else self.plan.kind)
        return Reading.stated(kind, self._text_columns(entry))


def log_left_out(rows_in: int, left_out: Mapping[str, int]) -> None:
    """For the builder, which has no report."""
    if left_out:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in left_out.items())
        logger.warning(f"Left out {sum(left_out.values()):,} of {counted(rows_in, 'row')} ({reasons}).")


@dataclass(frozen=True)
class _CheckFirstRow(Stage[Batch, None]):
    """What can be refused before the tokenizer is loaded."""

    label = "Checking"
    reads = "rows"

    readings: Sequence[Reading]  # for each input
    reader: ChatReader

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[None]:
        segment = batch.segments[0]
        if self.readings[segment.input_number].usual_kind != "chats":
            return Outcome(None)
        [(_, row)] = InputRows({0: segment.rows[0]}, segment.columns, segment.has_padded_objects).tidied(self.reader)
        try:
            if not is_encoded(row, self.reader.messages_column):
                self.reader.read_turns(row, set())
        except Unusable as error:
            return Outcome(None, rejected={0: error.problem})
        return Outcome(None)


@dataclass(frozen=True)
class _EncodedBatch(Generic[_Lot]):
    lots: list[_Lot]
    kinds: list[str]
    columns: list[str]
    media_folders: list[str]
    tokens_left_out: dict[str, int]
    label_hints: InputHints
    tally: WindowTally


@dataclass(frozen=True)
class _EncodeRows(Stage[Batch, _EncodedBatch[_Lot]]):
    """Sequences are numbered by their index in the batch, which the driver turns into their row's number."""

    label = "Encoding"
    reads = "rows"

    codec: RowCodec
    readings: Sequence[Reading]  # for each input
    input_naming: _InputNaming

    def prepare(self) -> None:
        self.codec.warm_up()

    def _encode(
        self, batch: Batch, scratch: Scratch, keep: Callable[[list[NumberedSequence]], _Lot]
    ) -> Outcome[_EncodedBatch[_Lot]]:
        lots = []
        found = EncodedRows()
        hints: InputHints = []
        for first_index, segment in batch.numbered_segments():
            rows = dict(enumerate(segment.rows, first_index))
            given = InputRows(rows, segment.columns, segment.has_padded_objects, segment.folder)
            for encoded in self.codec.encode_gradually(given, self.readings[segment.input_number], scratch):
                self._group_by_input(encoded, segment.input_name)
                lots.append(keep([NumberedSequence(*numbered) for numbered in encoded.sequences.items()]))
                found.add(replace(encoded, sequences={}))
                hints += [(segment.input_number, hint) for hint in sorted(encoded.label_hints)]
        kinds, folders = sorted(found.kinds), sorted(found.media_folders)
        value = _EncodedBatch(lots, kinds, batch.columns, folders, dict(found.tokens_left_out), hints, found.tally)
        return Outcome(value, rejected=found.problems, other_files=found.media_files)

    def _group_by_input(self, encoded: EncodedRows, input_name: str) -> None:
        if self.input_naming == "never":
            return
        for sequence in encoded.sequences.values():
            if self.input_naming == "always" or sequence.group is None:
                sequence.group = input_name


@dataclass(frozen=True)
class _StoreRows(_EncodeRows[SetAside]):
    def process(self, batch: Batch, scratch: Scratch) -> Outcome[_EncodedBatch[SetAside]]:
        return self._encode(batch, scratch, keep=lambda sequences: set_aside(sequences, scratch))


@dataclass(frozen=True)
class _CountTokens(Stage[Batch, Numbers]):
    """Each row's, for an estimate. It rejects no row: one that cannot be packed has none."""

    label = "Sampling"
    reads = "rows"

    encoding: _StoreRows

    def prepare(self) -> None:
        self.encoding.prepare()

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[Numbers]:
        encoded = self.encoding.process(batch, TemporaryScratch())
        tokens = np.zeros(len(batch), np.int64)
        for lot in encoded.value.lots:
            tokens[lot.rows] = lot.lengths
        return Outcome(tokens, other_files=encoded.other_files)


@dataclass(frozen=True)
class _StreamRows(_EncodeRows[list[NumberedSequence]]):
    """Its values stay in this process, so it needs a runner that keeps no checkpoints."""

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[_EncodedBatch[list[NumberedSequence]]]:
        # The scan's scratch would grow for as long as the stream lasts. This one goes with the batch's last row.
        return self._encode(batch, TemporaryScratch(), keep=list)
