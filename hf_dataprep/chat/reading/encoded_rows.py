"""Rows that already have ids: from `ChatEncoder`, from a tokenizer, or from TRL."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hf_dataprep.chat.media.layouts import Layout
from hf_dataprep.chat.model import Unusable
from hf_dataprep.chat.reading.messages import MESSAGE_COLUMNS
from hf_dataprep.packing.store import Encoded, StoredPicture

ENCODED_IMAGES = "encoded_images"
_MASKS = ("completion_mask", "assistant_masks")
_FORM = "An encoded row is one chat, with labels that are its ids or -100, unshifted, and masks of the same length."


def is_encoded(row: Mapping[str, Any], messages_column: str | None) -> bool:
    """Ids beside a chat that do not say what to learn are those of its plain text, as `tokenize` leaves them."""

    def has_any(*names: str | None) -> bool:
        return any(row.get(name) is not None for name in names if name)

    if row.get("input_ids") is None:
        return False
    return has_any("labels", *_MASKS) or not has_any(
        messages_column, *MESSAGE_COLUMNS, "instruction", "prompt", "chosen"
    )


def _column(row: Mapping[str, Any], name: str, usual: np.ndarray) -> np.ndarray:
    values = usual if row.get(name) is None else np.array(row[name], np.int32)
    if values.ndim != 1 or values.shape != usual.shape:
        raise ValueError(name)
    return values


def read_encoded(row: Mapping[str, Any], stash: Any, layout: Layout, num_ids: int) -> Encoded:
    if reason := row.get("skip_reason"):
        raise Unusable(str(reason), "ChatEncoder could not use it.", is_expected=True)
    try:
        ids = np.array(row["input_ids"], np.int32)
        labels = _column(row, "labels", ids)
        is_token, *masks = (_column(row, name, np.ones_like(ids)) != 0 for name in ("attention_mask", *_MASKS))
        found = zip(row.get(ENCODED_IMAGES) or (), row.get("image_grids") or (), strict=True)
        stored = tuple(StoredPicture(stash, stash.append(data), len(data), tuple(grid)) for data, grid in found)
    except (ValueError, TypeError, OverflowError):
        raise Unusable("bad input_ids", _FORM) from None
    if ((labels != ids) & (labels != -100)).any() or row.get("seq_lengths") is not None:
        raise Unusable("bad input_ids", _FORM)
    if len(foreign := ids[(ids < 0) | (ids >= num_ids)]):
        raise Unusable(
            "bad input_ids", f"The tokenizer has no id {foreign[0]}. Pack with the one that encoded the row."
        )
    if stored and row.get("media_layout") != layout.name:
        raise Unusable("another media layout", f"It was encoded as {row.get('media_layout')}. Use the same options.")
    signed = np.where(np.all([labels >= 0, *masks], axis=0), ids, ~ids)[is_token]
    signed[:1] = ~ids[is_token][:1]  # or it would be learned from the chat before
    return Encoded(signed, stored, sum(layout.count_tiles(picture.grid) for picture in stored))
