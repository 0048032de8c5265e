"""Rows that already have ids: from `ChatEncoder`, from a tokenizer, or from TRL."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.chat.media_layouts import Layout
from hf_dataprep.chat.messages import NOT_LEARNED, EncodedSequence, SignedIds, StoredPicture, Unusable
from hf_dataprep.io.arrow import Row
from hf_dataprep.io.rows import TURN_COLUMNS
from hf_dataprep.pipeline.scratch import Scratch

ENCODED_IMAGES = "encoded_images"
_LEARNING_MASKS = ("completion_mask", "assistant_masks")
_CHAT_COLUMNS = (*TURN_COLUMNS, "instruction", "prompt", "chosen")
_OUR_COLUMNS = ("seq_lengths", "skip_reason", ENCODED_IMAGES)
_FORM = "An encoded row is one chat, with labels that are its ids or -100, unshifted, and masks of the same length."


def is_encoded(row: Row, messages_column: str | None) -> bool:
    """Whether to take the row's `input_ids` as they are.

    Ids that stand beside a chat, and do not say what to learn, are those of its plain text, as `tokenize` leaves
    them. Such a chat is encoded afresh.
    """
    if row.get("input_ids") is None:
        return False
    if _has_any(row, ("labels", *_LEARNING_MASKS)):
        return True
    return not _has_any(row, (messages_column, *_CHAT_COLUMNS))


def is_encoded_document(row: Row) -> bool:
    """Whether it has ids of which all are to be learned, and no sign of being a chat or a pack."""
    if row.get("input_ids") is None or _has_any(row, (*_CHAT_COLUMNS, *_LEARNING_MASKS, *_OUR_COLUMNS)):
        return False
    labels = row.get("labels")
    return labels is None or (isinstance(labels, list) and labels == row["input_ids"])


def read_encoded(row: Row, scratch: Scratch, layout: Layout, num_ids: int) -> EncodedSequence:
    """The row's ids, and the pictures that `ChatEncoder` stored with them."""
    ids = read_signed_ids(row, num_ids)
    try:
        pictures = _store_pictures(row, scratch)
    except (ValueError, TypeError):  # how `zip` refuses values of the wrong kind or shape
        raise Unusable("bad input_ids", _FORM) from None
    if pictures and row.get("media_layout") != layout.name:
        raise Unusable("another media layout", f"It was encoded as {row.get('media_layout')}. Use the same options.")
    return EncodedSequence(ids, pictures, tiles=sum(layout.count_tiles(picture.grid) for picture in pictures))


def read_signed_ids(row: Row, num_ids: int) -> SignedIds:
    """Check an encoded row against a tokenizer that has `num_ids` ids, and drop its padding."""
    if row.get("skip_reason"):
        raise Unusable(str(row["skip_reason"]), "ChatEncoder could not use it.", is_expected=True)

    try:
        ids = np.array(row["input_ids"], np.int32)
        labels = _per_token(row, "labels", default=ids)
        is_token = _mask(row, "attention_mask", ids)
        is_learned = labels >= 0
        for name in _LEARNING_MASKS:
            is_learned &= _mask(row, name, ids)
    except (ValueError, TypeError, OverflowError):  # how NumPy refuses values of the wrong kind or shape
        raise Unusable("bad input_ids", _FORM) from None

    has_other_labels = ((labels != ids) & (labels != NOT_LEARNED)).any()
    is_packed_already = row.get("seq_lengths") is not None
    if has_other_labels or is_packed_already:
        raise Unusable("bad input_ids", _FORM)
    unknown_ids = ids[(ids < 0) | (ids >= num_ids)]
    if len(unknown_ids):
        detail = f"The tokenizer has no id {unknown_ids[0]}. Pack with the one that encoded the row."
        raise Unusable("bad input_ids", detail)

    ids = ids[is_token]
    is_learned = is_learned[is_token]
    is_learned[:1] = False  # or the first token would be learned from the chat before
    return np.where(is_learned, ids, ~ids)


def _has_any(row: Row, names: Iterable[str | None]) -> bool:
    return any(row.get(name) is not None for name in names if name)


def _per_token(row: Row, name: str, default: NDArray[np.int32]) -> NDArray[np.int32]:
    """A column with a number for each token, like `default`, which stands in if the row lacks it."""
    values = default if row.get(name) is None else np.array(row[name], np.int32)
    if values.ndim != 1 or values.shape != default.shape:
        raise Unusable("bad input_ids", _FORM)
    return values


def _mask(row: Row, name: str, ids: NDArray[np.int32]) -> NDArray[np.bool_]:
    """A mask that the row lacks is true everywhere."""
    return _per_token(row, name, default=np.ones_like(ids)).astype(bool)


def _store_pictures(row: Row, scratch: Scratch) -> tuple[StoredPicture, ...]:
    images = row.get(ENCODED_IMAGES) or ()
    grids = row.get("image_grids") or ()
    return tuple(
        StoredPicture(scratch.store_bytes(data), (columns, rows))
        for data, (columns, rows) in zip(images, grids, strict=True)
    )
