"""The stages that encode a batch of rows: into scratch for packing a whole corpus, or into memory for a stream."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

from hf_dataprep.chat.codec import EncodedRows, InputRows, problems_of_form
from hf_dataprep.chat.options import EncodingOptions
from hf_dataprep.chat.reading.preferences import InputHints, LabelHint
from hf_dataprep.io.rows.problems import Problem
from hf_dataprep.io.scan.batch import Batch
from hf_dataprep.io.scan.scratch import Scratch, TemporaryScratch
from hf_dataprep.io.scan.stage import Outcome, Stage
from hf_dataprep.packing.options import Kind
from hf_dataprep.packing.store import NumberedSequence, SetAside, set_aside
from hf_dataprep.trainset.kinds import Reading
from hf_dataprep.trainset.row_codec import RowCodec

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
