"""`ChatEncoder` and `ChatPacker`, for `.map(batched=True)`."""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Annotated, ClassVar, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from hf_dataprep.chat.choices import MAX_LENGTH, Limits
from hf_dataprep.chat.codec import TOO_LONG, TOO_MANY_IMAGES, ChatCodec, EncodedRows, InputRows
from hf_dataprep.chat.encoded_rows import ENCODED_IMAGES
from hf_dataprep.chat.messages import EncodedSequence, input_ids_of, labels_of
from hf_dataprep.chat.preferences import check_labels_of_lone_batch
from hf_dataprep.chat.template_choice import NO_TEMPLATE
from hf_dataprep.core.options import OnError, Option, init_takes
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import Problem, list_array
from hf_dataprep.io.inputs import add_columns, batch_block, is_table
from hf_dataprep.packing.codec import RowCodec
from hf_dataprep.packing.documents import Reading, first_row_traits
from hf_dataprep.packing.options import BatchPackingOptions, ChatOptions, Kind, MaxLength, Tokenizer
from hf_dataprep.packing.plan import media_of, plan_of, template_of
from hf_dataprep.packing.splits import make_split
from hf_dataprep.packing.store import NumberedSequence, SequenceStore
from hf_dataprep.packing.tables import media_columns, pack_tables
from hf_dataprep.pipeline.scratch import Scratch, TemporaryScratch

# Columns by name, or a table in the Arrow, pandas or Polars format.
MapBatch: TypeAlias = Mapping[str, object] | pa.Table
MapResult: TypeAlias = dict[str, list[object]] | pa.Table

_NO_IDS = EncodedSequence(np.zeros(0, np.int32))


class _EncodedBatch(NamedTuple):
    num_rows: int
    columns: Sequence[str]
    sequences: dict[int, EncodedSequence]  # by position, in order
    problems: dict[int, Problem]  # of all the other rows, likewise


def _encode(batch: MapBatch, encode_rows: Callable[[InputRows, Scratch], Iterable[EncodedRows]]) -> _EncodedBatch:
    block = batch_block(batch)
    parsed = block.rows()
    readable = {position: row for position, row in enumerate(parsed.values) if row is not None}
    encoded = EncodedRows()
    for some in encode_rows(InputRows(readable, parsed.columns, block.has_padded_objects), TemporaryScratch()):
        encoded.add(some)
    check_labels_of_lone_batch(encoded.label_hints)
    problems = dict(sorted({**parsed.problems, **encoded.problems}.items()))
    return _EncodedBatch(len(parsed.values), parsed.columns, encoded.sequences, problems)


def _pickled_state(function: object, may_read_media: bool) -> dict[str, object]:
    """`.map` caches by it. Pictures may change while the rows that name them do not, so such results are not reused."""
    return vars(function) | {"_never_the_same": uuid.uuid4().hex} if may_read_media else vars(function)


@dataclass(frozen=True)
class ChatEncoderOptions(ChatOptions):
    tokenizer: Tokenizer
    _: KW_ONLY
    max_length: Annotated[int | None, Option("The most tokens in a chat.", least=2, most=MAX_LENGTH)] = None


class ChatEncoder:
    """Adds `input_ids`, `labels` and `skip_reason` to every row. A row that cannot be used gets no ids, and a reason.

    It takes `hd.pack`'s options for reading and encoding. With media it also adds `encoded_images`, `image_grids` and
    `media_layout`.

    Example:
        encoded = chats.map(hd.ChatEncoder(tokenizer), batched=True).filter(lambda row: not row["skip_reason"])
    """

    @init_takes(ChatEncoderOptions)
    def __init__(self, options: ChatEncoderOptions) -> None:
        if options.overflow == "split":
            raise DataprepError('ChatEncoder gives one sequence a row. For `overflow="split"`, use ChatPacker.')
        limits = Limits(options.max_length or MAX_LENGTH, options.max_num_image, options.overflow or "skip")
        self._codec = ChatCodec(options.tokenizer, template_of(options), media_of(options), limits)
        if not self._codec.template_name:
            raise DataprepError(NO_TEMPLATE)

    def __getstate__(self) -> dict[str, object]:
        return _pickled_state(self, self._codec.may_read_media)

    def __call__(self, batch: MapBatch) -> MapResult:
        encoded = _encode(batch, self._codec.encode_gradually)

        skip_reasons: list[str | None] = [None] * encoded.num_rows
        for position, problem in encoded.problems.items():
            if problem.is_fatal:
                raise DataprepError(f"Row {position} of the batch: {problem.reason}. {problem.detail}")
            skip_reasons[position] = problem.reason

        sequences = [encoded.sequences.get(position, _NO_IDS) for position in range(encoded.num_rows)]
        columns = _id_columns(sequences)
        columns["skip_reason"] = pa.array(skip_reasons, pa.string())

        pictures = [sequence.pictures for sequence in sequences]
        if self._codec.has_media(encoded.columns) or any(pictures):
            media = media_columns(pictures, self._codec.layout.name)
            columns[ENCODED_IMAGES] = media.pop("images")  # the row may have `images` of its own
            columns |= media
        return add_columns(batch, columns)


def _id_columns(sequences: Sequence[EncodedSequence]) -> dict[str, pa.Array]:
    signed_ids = np.concatenate([sequence.signed_ids for sequence in (_NO_IDS, *sequences)])
    bounds = np.cumsum([0, *(len(sequence.signed_ids) for sequence in sequences)])
    return {
        "input_ids": list_array(input_ids_of(signed_ids), bounds),
        "labels": list_array(labels_of(signed_ids), bounds),
    }


@dataclass(frozen=True)
class ChatPackerOptions(BatchPackingOptions):
    tokenizer: Tokenizer
    max_length: MaxLength = None
    _: KW_ONLY
    on_error: OnError = "raise"

    # The keywords that the caller wrote. `shuffle` acts only if it is among them.
    stated: ClassVar[frozenset[str]]

    if not TYPE_CHECKING:  # so that editors go on showing the keywords of `__init__`

        def __new__(cls, *arguments: object, **keywords: object) -> "ChatPackerOptions":
            options = super().__new__(cls)
            object.__setattr__(options, "stated", frozenset(keywords))
            return options


class ChatPacker:
    """Packs the documents, chats or encoded rows of each batch, so a larger `batch_size` fills the packs better.

    It has no report, so any row that it cannot pack is an error, unless you pass `on_error="skip"`. Passing
    `overflow="skip"` allows just those that are too long. It shuffles only if you pass `shuffle`. `source_rows` are
    positions in the batch, or row numbers with `with_indices=True`.

    `.map` cannot see that a picture has changed. So with a tokenizer that takes pictures, it reuses no cached results
    of this function or of `ChatEncoder`, unless you pass `media=False`.

    Example:
        packs = chats.map(hd.ChatPacker(tokenizer, max_length=4096), batched=True, remove_columns=chats.column_names)
    """

    @init_takes(ChatPackerOptions)
    def __init__(self, options: ChatPackerOptions) -> None:
        plan = plan_of(options, options.max_length)
        plan = replace(plan, limits=plan.limits._replace(overflow=plan.limits.overflow or "skip"))  # no silent loss
        self._reading = Reading.stated(plan.kind, plan.text_columns)
        # All that it may need is built now, since `.map` caches by a state that must not change with use.
        self._kinds: list[Kind] = ["documents", "chats"] if plan.kind in (None, "chats") else ["documents"]
        self._codec = RowCodec(options.tokenizer, template_of(options), media_of(options), plan, self._kinds)
        self._plan = replace(self._codec.settled(plan), shuffle=plan.shuffle and "shuffle" in options.stated)
        self._skips_any_problem = options.on_error == "skip"
        self._skips_overflow = options.overflow == "skip"

    def __getstate__(self) -> dict[str, object]:
        return _pickled_state(self, "chats" in self._kinds and self._codec.chat.may_read_media)

    def __call__(self, batch: MapBatch, indices: Sequence[int] | None = None) -> MapResult:
        encoded = _encode(batch, self._encode_rows)
        for position, problem in encoded.problems.items():
            if not self._may_skip(problem):
                row = f"Row {position} of the batch" if indices is None else f"Row {indices[position]}"
                hint = ' `on_error="skip"` leaves such rows out.' if problem.is_skipping_advised else ""
                raise DataprepError(f"{row}: {problem.reason}. {problem.detail}{hint}")
        group_by = self._plan.group_by
        if group_by is not None and group_by.lower() not in map(str.lower, encoded.columns):
            raise DataprepError(f"There is no column {group_by!r} to group by.")

        row_numbers = range(encoded.num_rows) if indices is None else indices
        store = SequenceStore.of(
            [NumberedSequence(row_numbers[position], sequence) for position, sequence in encoded.sequences.items()]
        )
        split = make_split(store, store.whole(), self._plan.suited_to(store), keeps_short_packs=True)
        layout = self._codec.media_layout(self._kinds, encoded.columns, bool(store.pictures))
        packs = pack_tables(split, group_by, layout)
        table = pa.concat_tables([packs.schema.empty_table(), *packs.load_each()])

        takes_tables = is_table(batch) or hasattr(batch, "pa_table")  # a stream's `.map` wants lists
        return table if takes_tables else table.to_pydict()

    def _encode_rows(self, given: InputRows, scratch: Scratch) -> Iterable[EncodedRows]:
        first_kind, _ = first_row_traits(next(iter(given.rows.values()), None))
        return self._codec.encode_gradually(given, self._reading or Reading(first_kind), scratch)

    def _may_skip(self, problem: Problem) -> bool:
        if problem.is_fatal:
            return False
        is_overflow = problem.reason in (TOO_LONG, TOO_MANY_IMAGES)
        return self._skips_any_problem or (self._skips_overflow and is_overflow)
