"""A pack as the collator reads it, and what both styles of batch do with one."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.errors import DataprepError
from hf_dataprep.packing.sequences import NOT_LEARNED

Pack = Mapping[str, Any]  # a row of a dataset, whose format decides if its columns are lists, arrays or tensors
Ids = NDArray[np.int64]


class PackTooLong(DataprepError):
    """A pack exceeds the collator's `max_length`."""


class Row(NamedTuple):
    ids: Ids
    labels: Ids
    positions: Ids  # from 0 in each chat


def read_row(pack: Pack) -> Row:
    if "input_ids" not in pack or len(pack["input_ids"]) == 0:
        raise DataprepError("A row has no input_ids. Pack the chats first, and drop rows that have a skip_reason.")
    ids = np.asarray(pack["input_ids"], np.int64)

    if pack.get("position_ids") is not None:  # `Trainer` drops `seq_lengths`, but keeps these
        positions = np.asarray(pack["position_ids"], np.int64)
    elif pack.get("seq_lengths") is not None:
        positions = np.concatenate([np.arange(int(length)) for length in pack["seq_lengths"]])
    else:
        positions = np.arange(len(ids))

    # A chat's first token would be learned from the chat before it.
    labels = np.asarray(pack.get("labels", ids), np.int64)
    return Row(ids, np.where(positions == 0, NOT_LEARNED, labels), positions)


def states_its_chats(pack: Pack) -> bool:
    """Whether its columns say where its chats start, or that it is one chat from `ChatEncoder`."""
    return pack.get("position_ids") is not None or pack.get("seq_lengths") is not None or "skip_reason" in pack


def may_hold_several_chats(ids: Ids, labels: Ids, bos_id: int | None) -> bool:
    """For a row without such columns. Each chat has a learned run of its own, and a BOS if any has."""
    is_learned = labels != NOT_LEARNED
    # A document starts with just one token that is not learned, and a later piece of one has no BOS.
    starts_document = is_learned[:-2] & ~is_learned[1:-1] & is_learned[2:]
    if ids[0] == bos_id and np.count_nonzero(ids == bos_id) == 1 and not starts_document.any():
        return False
    learned_runs = int(np.count_nonzero(is_learned[1:] & ~is_learned[:-1]))
    return learned_runs > 1


def split_into_chats(row: Row) -> list[Row]:
    later_starts = np.flatnonzero(row.positions[1:] == 0) + 1
    columns = [np.split(column, later_starts) for column in row]
    return [Row(*chat) for chat in zip(*columns, strict=True)]


def joined(rows: Sequence[Row]) -> Row:
    return Row(*(np.concatenate(column) for column in zip(*rows, strict=True)))


def padded(rows: Sequence[Ids], length: int, padding: int) -> Ids:
    """Stack rows of any lengths, padding each on the right."""
    batch = np.full((len(rows), length), padding, np.int64)
    for number, row in enumerate(rows):
        batch[number, : len(row)] = row
    return batch


def causal_mask(length: int) -> NDArray[np.bool_]:
    """[L, L]: whether the second token comes no later than the first."""
    return np.tri(length, dtype=bool)


def same_chat_mask(starts_chat: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """[B, L, L]: whether two tokens of a row are in the same chat."""
    chat_numbers = starts_chat.cumsum(axis=1)
    return np.equal(chat_numbers[:, :, None], chat_numbers[:, None, :])
