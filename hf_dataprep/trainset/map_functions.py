"""`ChatEncoder` and `ChatPacker`, for `.map(batched=True)`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hf_dataprep.chat.codec import ChatCodec
from hf_dataprep.chat.options import EncodingOptions, PackingOptions
from hf_dataprep.chat.reading.encoded_rows import ENCODED_IMAGES
from hf_dataprep.errors import DataprepError, check_choice
from hf_dataprep.io.map_batches import add_columns, batch_block, is_table
from hf_dataprep.io.stashes import Stash
from hf_dataprep.keywords import check_names, option_names, pick, takes_options
from hf_dataprep.packing.store import Chats, Encoded, split_signed
from hf_dataprep.packing.tables import MEDIA_FIELDS, Packs

_ACROSS_BATCHES = ("window", "skip_packs")


class ChatEncoder:
    """Adds `input_ids`, `labels` and `skip_reason` to every row. A row that cannot be used gets no ids, and a reason.

    It takes `hd.pack`'s options for reading and encoding. With media it also adds `encoded_images`, `image_grids` and
    `media_layout`.

    Example:
        encoded = chats.map(hd.ChatEncoder(tokenizer), batched=True).filter(lambda row: not row["skip_reason"])
    """

    @takes_options(EncodingOptions)
    def __init__(self, tokenizer: Any, **options: Any) -> None:
        check_names(options, option_names(EncodingOptions))
        self._codec = ChatCodec(tokenizer, pick(EncodingOptions, options))

    def __call__(self, batch: Any) -> Any:
        block, nothing = batch_block(batch), Encoded(np.zeros(0, np.int32))
        done = dict(self._codec(block, Stash()))
        for position, problem in sorted(block.problems.items()):
            if problem.is_fatal:
                raise DataprepError(f"Row {position} of the batch: {problem.reason}. {problem.detail}")
        chats = [done.get(position, nothing) for position in range(block.num_rows)]
        offsets = np.cumsum([0, *(len(chat.signed_ids) for chat in chats)], dtype=np.int32)
        both = split_signed(np.concatenate([chat.signed_ids for chat in [nothing, *chats]]))
        columns = {
            name: pa.ListArray.from_arrays(offsets, ids)
            for name, ids in zip(("input_ids", "labels"), both, strict=True)
        }
        reasons = [None if position in done else block.problems[position].reason for position in range(block.num_rows)]
        columns["skip_reason"] = pa.array(reasons, pa.string())
        if self._codec.has_media(block.columns) or any(chat.pictures for chat in chats):
            columns[ENCODED_IMAGES] = pa.array(
                [[one.read() for one in chat.pictures] for chat in chats], MEDIA_FIELDS["images"]
            )
            columns["image_grids"] = pa.array(
                [[one.grid for one in chat.pictures] for chat in chats], MEDIA_FIELDS["image_grids"]
            )
            columns["media_layout"] = pa.array([self._codec.layout.name] * len(chats), pa.string())
        return add_columns(batch, columns)


class ChatPacker:
    """Packs the raw or encoded chats of each batch, so a larger `batch_size` fills the packs better.

    It has no report, so any row that it cannot pack is an error, unless `on_error="skip"`; `overflow="skip"` allows
    just those that are too long. `source_rows` are places in the batch, or row numbers with `with_indices=True`.

    Example:
        packs = chats.map(hd.ChatPacker(tokenizer, max_length=4096), batched=True, remove_columns=chats.column_names)
    """

    @takes_options(EncodingOptions, PackingOptions, but=_ACROSS_BATCHES)
    def __init__(self, tokenizer: Any, max_length: int = 4096, *, on_error: str = "raise", **options: Any) -> None:
        check_choice("on_error", on_error, ("raise", "skip"))
        check_names(
            options, [name for name in option_names(EncodingOptions, PackingOptions) if name not in _ACROSS_BATCHES]
        )
        self._packing = pick(PackingOptions, {"shuffle": False} | options)
        self._codec = ChatCodec(
            tokenizer, pick(EncodingOptions, options | {"max_length": max_length}), self._packing.group_by
        )
        self._on_error = on_error
        self._allowed = ("too long", "too many images") if options.get("overflow") == "skip" else ()

    def __call__(self, batch: Any, indices: Sequence[int] | None = None) -> Any:
        block = batch_block(batch)
        encoded = self._codec(block, Stash())
        for position, problem in sorted(block.problems.items()):
            if problem.is_fatal or (self._on_error == "raise" and problem.reason not in self._allowed):
                place = f"Row {position} of the batch" if indices is None else f"Row {indices[position]}"
                raise DataprepError(
                    f'{place}: {problem.reason}. {problem.detail} on_error="skip" leaves such rows out.'
                )
        if self._packing.group_by not in (None, *block.columns):
            raise DataprepError(f"There is no column {self._packing.group_by!r} to group by.")
        chats = Chats.of([(position if indices is None else indices[position], one) for position, one in encoded])
        packs = Packs(chats, self._codec, self._packing, self._codec.has_media(block.columns))
        table = pa.concat_tables([packs.schema.empty_table(), *packs.tables()])
        return table if is_table(batch) or hasattr(batch, "pa_table") else table.to_pydict()
