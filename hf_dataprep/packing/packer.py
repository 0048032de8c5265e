"""Reads and encodes a corpus, then packs it: all at once, or a window at a time."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Literal, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from hf_dataprep.chat.codec import EncodedRows, InputRows, problems_of_form
from hf_dataprep.chat.options import EncodingOptions
from hf_dataprep.chat.preferences import InputHints, LabelHint, once_labels_are_clear
from hf_dataprep.core.options import as_column_list
from hf_dataprep.core.workers import Runner
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import Problem
from hf_dataprep.io.inputs import Input
from hf_dataprep.io.location import public_name
from hf_dataprep.io.resolve import resolve
from hf_dataprep.io.source import Data, as_source
from hf_dataprep.packing.bins import PackLimits
from hf_dataprep.packing.codec import RowCodec
from hf_dataprep.packing.documents import Reading, SeenKind, find_tokenizing, first_row_traits
from hf_dataprep.packing.drawing import draw_rows
from hf_dataprep.packing.mix import Mix, MixEntry, read_mix
from hf_dataprep.packing.options import CorpusPackingOptions, Kind, PackingOptions, PackOptions
from hf_dataprep.packing.planning import InputRange, Plan, plan_packs
from hf_dataprep.packing.store import NumberedSequence, Numbers, SequenceStore, SetAside, set_aside
from hf_dataprep.packing.tables import ExtraColumns, pack_tables, stream_packs
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.scratch import Scratch, TemporaryScratch
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage
from hf_dataprep.pipeline.tables import Tables
from hf_dataprep.tokenizer.loading import TokenizerLike, tokenizer_name

logger = logging.getLogger(__name__)


# ---
# The stages that encode a batch of rows: into scratch for packing a whole corpus, or into memory for a stream.


Value = TypeVar("Value")

# When the name of a row's input is its group, in place of a column's value.
InputNaming = Literal["never", "where missing", "always"]


@dataclass(frozen=True)
class _EncodeRows(Stage[Batch, Value]):
    """Sequences are numbered by their index in the batch, which the driver turns into their row's number."""

    label = "Encoding"
    reads = "rows"

    codec: RowCodec
    readings: Sequence[Reading]  # for each input
    input_naming: InputNaming

    def prepare(self) -> None:
        self.codec.warm_up()

    def _encode(self, batch: Batch, scratch: Scratch) -> Iterator[tuple[int, EncodedRows]]:
        """Each lot of rows, after the number of its input."""
        for first_index, segment in batch.numbered_segments():
            rows = dict(enumerate(segment.rows, first_index))
            given = InputRows(rows, segment.columns, segment.has_padded_objects, segment.folder)
            for encoded in self.codec.encode_gradually(given, self.readings[segment.input_number], scratch):
                self._group_by_input(encoded, segment.input_name)
                yield segment.input_number, encoded

    def _group_by_input(self, encoded: EncodedRows, input_name: str) -> None:
        if self.input_naming == "never":
            return
        for sequence in encoded.sequences.values():
            if self.input_naming == "always" or sequence.group is None:
                sequence.group = input_name


@dataclass(frozen=True)
class CheckFirstRow(Stage[Batch, None]):
    """What can be refused before the tokenizer is loaded."""

    label = "Checking"
    reads = "rows"

    readings: Sequence[Reading]  # for each input
    options: EncodingOptions

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[None]:
        segment = batch.segments[0]
        if self.readings[segment.input_number].usual_kind != "chats":
            return Outcome(None)
        given = InputRows({0: segment.rows[0]}, segment.columns, segment.has_padded_objects, segment.folder)
        return Outcome(None, rejected=problems_of_form(given, self.options))


class StoredRows(NamedTuple):
    sequences: list[SetAside]
    media_folders: list[str]
    tokens_left_out: dict[str, int]
    kinds: list[Kind]
    label_hints: InputHints


@dataclass(frozen=True)
class StoreRows(_EncodeRows[StoredRows]):
    def process(self, batch: Batch, scratch: Scratch) -> Outcome[StoredRows]:
        stored = []
        problems: dict[int, Problem] = {}
        media_folders: set[str] = set()
        media_files: set[str] = set()
        tokens_left_out: Counter[str] = Counter()
        kinds: set[Kind] = set()
        hints: set[tuple[int, LabelHint]] = set()
        for input_number, encoded in self._encode(batch, scratch):
            stored.append(set_aside(_numbered(encoded), scratch))
            problems |= encoded.problems
            media_folders |= encoded.media_folders
            media_files |= encoded.media_files
            tokens_left_out += encoded.tokens_left_out
            kinds |= encoded.kinds
            hints.update((input_number, hint) for hint in encoded.label_hints)
        value = StoredRows(stored, sorted(media_folders), dict(tokens_left_out), sorted(kinds), sorted(hints))
        return Outcome(value, rejected=problems, other_files=media_files)


class SequencesOfBatch(NamedTuple):
    sequences: list[NumberedSequence]
    columns: list[str]
    kinds: list[Kind]
    label_hints: InputHints


@dataclass(frozen=True)
class StreamRows(_EncodeRows[SequencesOfBatch]):
    """Its values stay in this process, so it needs a runner that keeps no checkpoints."""

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[SequencesOfBatch]:
        # The scan's scratch would grow for as long as the stream lasts. This one goes with the batch's last row.
        own_scratch = TemporaryScratch()
        sequences = []
        problems: dict[int, Problem] = {}
        kinds: set[Kind] = set()
        hints: set[tuple[int, LabelHint]] = set()
        for input_number, encoded in self._encode(batch, own_scratch):
            sequences += _numbered(encoded)
            problems |= encoded.problems
            kinds |= encoded.kinds
            hints.update((input_number, hint) for hint in encoded.label_hints)
        return Outcome(SequencesOfBatch(sequences, batch.columns, sorted(kinds), sorted(hints)), rejected=problems)


def _numbered(encoded: EncodedRows) -> list[NumberedSequence]:
    return [NumberedSequence(index, sequence) for index, sequence in encoded.sequences.items()]


# ---
# Reads and encodes a corpus, then packs it: all at once, or a window at a time.


SOURCE_GROUP = "source"  # to group by it needs no such column, since the name of a row's input stands in

_WHOLE = MixEntry("(given apart from the mix)")  # for what the job is given directly
_MOST_BATCHES_HELD = 50  # of a stream, while it is unclear what its labels mean. That is about 100 MB of rows


@dataclass(frozen=True)
class Opened:
    """A corpus, and how to encode it. The lists have an item for each input."""

    corpus: Corpus
    entries: list[MixEntry]
    readings: list[Reading]
    codec: RowCodec
    limits: PackLimits

    @property
    def first_kinds(self) -> set[Kind]:
        return {self.codec.resolve(reading.usual_kind) for reading in self.readings}

    @property
    def input_labels(self) -> list[str]:
        return [one.label for one in self.corpus.inputs]


@dataclass
class Findings:
    """What encoding has met so far."""

    kinds: set[Kind] = field(default_factory=set)
    tokens_left_out: Counter[str] = field(default_factory=Counter)
    media_folders: set[str] = field(default_factory=set)  # those that were read from


@dataclass(frozen=True)
class PackedRows:
    opened: Opened
    plan: Plan
    tables: dict[str, Tables]  # by split
    findings: Findings


class Packer:
    """What `pack`, the builder and the preview share."""

    def __init__(self, tokenizer: TokenizerLike, max_length: int | None, options: CorpusPackingOptions) -> None:
        self.options = options
        self._encoding = replace(options.only(EncodingOptions), max_length=max_length)
        self.mix = Mix() if options.mix is None else read_mix(options.mix)
        self._replay = None
        if isinstance(options, PackOptions) and options.replay is not None:
            self._replay = options.replay
            self.mix = Mix.with_replay(options.replay_share)
        self._tokenizer = tokenizer
        self._packing = options.only(PackingOptions)
        self._codecs: dict[frozenset[SeenKind], RowCodec] = {}

    @property
    def needs_all_rows(self) -> bool:
        """Whether not even a stream can be packed a window at a time."""
        return bool(self.mix.entries or self.options.validation_share)

    def settings(self, codec: RowCodec, kinds: Collection[Kind]) -> dict[str, object]:
        """The options as the report records them."""
        options = self.options
        chat = codec.chat if "chats" in kinds else None
        return {
            "tokenizer": tokenizer_name(self._tokenizer),
            "tokenizer_digest": codec.tokenizer_digest,
            **(chat.options if chat else replace(codec.encoding, chat_template=None)).settings(),
            "chat_template_digest": chat.template_digest if chat else None,
            "end_token": options.end_token,
            "media_root": options.media_root and public_name(options.media_root),
            **self._packing.settings(),
            "kind": options.kind,
            "text_columns": as_column_list(options.text_columns),
            "validation_share": options.validation_share,
            "mix": None if options.mix is None else public_name(as_source(options.mix).location),
            "on_error": options.on_error,
        }

    def open(self, data: Data | None, runner: Runner) -> Opened:
        """`data` comes first, and is taken whole. Then come the files of the mix."""
        inputs, entries = self._find_inputs(data)
        counts_first = bool(self.mix.entries)
        corpus = Corpus(inputs, runner=runner, on_error=self.options.on_error, read_once=not counts_first)

        stated = [self._stated_reading(entry) for entry in entries]
        named = {name.partition(".")[0] for reading in stated if reading for name in reading.text_columns or ()}
        if self._packing.group_by is not None and self._packing.group_by != SOURCE_GROUP:
            named.add(self._packing.group_by)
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
            if not self.mix.entries:  # a mix may never draw the first rows
                corpus.check_start(CheckFirstRow(readings, self._encoding))
            self._codecs[kinds] = RowCodec(
                self._tokenizer, self._encoding, self.options.end_token, self._packing, kinds
            )
        codec = self._codecs[kinds]
        return Opened(corpus, entries, readings, codec, PackLimits(codec.max_length, self.options.max_num_image))

    def pack(self, data: Data | None, runner: Runner) -> PackedRows:
        """Encode every row, or those that a mix by rows draws, and then pack them all together."""
        opened = self.open(data, runner)
        corpus = opened.corpus
        rows = None
        if self.mix.entries and not self.mix.is_by_tokens and not self.options.validation_share:
            rows_by_input = [one.rows for one in _input_ranges(opened)]
            rows = np.unique(draw_rows(opened.entries, rows_by_input, self._packing.seed))

        findings = Findings()
        store = SequenceStore(self._stored_batches(opened, rows, findings))
        findings.kinds = findings.kinds or opened.first_kinds
        plan = plan_packs(
            store, _input_ranges(opened), self.mix, opened.limits, self._packing, self.options.validation_share
        )

        extra_columns = self._extra_columns(opened.codec, findings.kinds, corpus.ledger.columns, bool(store.pictures))
        tables = {
            name: pack_tables(split.pieces, split.arrangement, extra_columns, corpus.runner)
            for name, split in plan.splits.items()
        }
        return PackedRows(opened, plan, tables, findings)

    def stream(self, data: Data | None, runner: Runner) -> Iterator[pa.Table]:
        """Packs from a window of rows at a time."""
        opened = self.open(data, runner)
        columns_so_far: set[str] = set()
        kinds_so_far = opened.first_kinds

        def sequences() -> Iterator[NumberedSequence]:
            for batch in self._batches(opened):
                columns_so_far.update(batch.columns)
                kinds_so_far.update(batch.kinds)
                yield from batch.sequences

        def extra_columns() -> ExtraColumns:
            return self._extra_columns(opened.codec, kinds_so_far, columns_so_far)

        yield from stream_packs(sequences(), opened.limits, self._packing, extra_columns)
        log_left_out(opened.corpus.ledger.num_rows, opened.corpus.ledger.left_out)

    def sequences(self, data: Data | None) -> Iterator[NumberedSequence]:
        """Each usable row in turn, whether or not the mix draws it."""
        for batch in self._batches(self.open(data, Runner())):
            yield from batch.sequences

    def _sources(self, data: Data | None) -> list[tuple[Data, MixEntry]]:
        if data is not None and self._replay is not None:
            return list(zip([data, self._replay], self.mix.entries, strict=True))
        if data is not None and self.mix.is_by_tokens:
            raise DataprepError("A mix by tokens needs a share for everything. List all the data in it.")
        sources: list[tuple[Data, MixEntry]] = [] if data is None else [(data, _WHOLE)]
        return sources + [(source, entry) for entry in self.mix.entries for source in entry.sources]

    def _find_inputs(self, data: Data | None) -> tuple[list[Input], list[MixEntry]]:
        inputs = []
        entries = []
        for source, entry in self._sources(data):
            usable_columns = ["input_ids", self.options.messages_column or "messages", *self._text_columns(entry)]
            for one in resolve(source, usable_columns):
                inputs.append(one)
                entries.append(entry)
        if not inputs:
            raise DataprepError("There are no chats or documents to pack. Give files, or a mix that draws from some.")
        return inputs, entries

    def _text_columns(self, entry: MixEntry) -> list[str]:
        return as_column_list(entry.text_column or self.options.text_columns) or []

    def _stated_reading(self, entry: MixEntry) -> Reading | None:
        """None if each row's columns are to decide."""
        text_columns = tuple(self._text_columns(entry)) or None
        kind = entry.kind or ("documents" if entry.text_column else self.options.stated_kind)
        if kind is None:
            return None
        return Reading(kind, is_stated=True, text_columns=text_columns if kind == "documents" else None)

    def _stored_batches(self, opened: Opened, rows: Numbers | None, findings: Findings) -> Iterator[SetAside]:
        """Encode some rows, or with None all. It adds to `findings` as it goes."""
        stage = StoreRows(opened.codec, opened.readings, self._input_naming)
        scan = opened.corpus.scan(stage) if rows is None else opened.corpus.scan_rows(stage, rows)
        for scanned in once_labels_are_clear(scan, lambda one: one.value.label_hints, opened.input_labels):
            findings.kinds.update(scanned.value.kinds)
            findings.media_folders.update(scanned.value.media_folders)
            findings.tokens_left_out.update(scanned.value.tokens_left_out)
            for some in scanned.value.sequences:
                yield replace(some, rows=scanned.row_numbers[some.rows])

    def _batches(self, opened: Opened) -> Iterator[SequencesOfBatch]:
        scan = opened.corpus.scan(StreamRows(opened.codec, opened.readings, self._input_naming))
        labels = opened.input_labels
        for scanned in once_labels_are_clear(scan, lambda one: one.value.label_hints, labels, _MOST_BATCHES_HELD):
            row_numbers = scanned.row_numbers.tolist()
            numbered = [NumberedSequence(row_numbers[index], sequence) for index, sequence in scanned.value.sequences]
            yield scanned.value._replace(sequences=numbered)

    @property
    def _input_naming(self) -> InputNaming:
        if self._packing.group_by != SOURCE_GROUP:
            return "never"
        return "always" if self.mix.entries else "where missing"

    def _extra_columns(
        self, codec: RowCodec, kinds: Collection[Kind], columns: Collection[str], has_pictures: bool = False
    ) -> ExtraColumns:
        if "chats" not in kinds:
            return ExtraColumns(self._packing.group_by)
        return ExtraColumns(
            self._packing.group_by, codec.chat.layout.name, has_pictures or codec.chat.has_media(columns)
        )


def _input_ranges(opened: Opened) -> list[InputRange]:
    bounds = list(accumulate(opened.corpus.count_rows(), initial=0))
    return [InputRange(entry, bounds[number], bounds[number + 1]) for number, entry in enumerate(opened.entries)]


def log_left_out(rows_in: int, left_out: Mapping[str, int]) -> None:
    """For the builder, which has no report."""
    if left_out:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in left_out.items())
        logger.warning(f"Left out {sum(left_out.values()):,} of {rows_in:,} rows ({reasons}).")
