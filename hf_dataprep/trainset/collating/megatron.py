"""Batches for Megatron-style trainers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch

from hf_dataprep.options import Option, Options
from hf_dataprep.packing.sequences import NOT_LEARNED
from hf_dataprep.trainset.collating.rows import Ids, Row, causal_mask, padded, same_chat_mask


@dataclass(frozen=True, kw_only=True)
class MegatronStyle(Options):
    """What a batch holds besides `tokens` and `labels`.

    The samples of Megatron's own `GPTDataset` are those of `shift_token`, `create_loss_mask` and
    `create_attention_mask_2d` together. Its loss neither shifts the labels nor ignores -100.
    """

    variable_length: Annotated[bool, Option("Megatron: pad to the longest pack, not to `max_length`.")] = False
    shift_token: Annotated[bool, Option("Megatron: drop each pack's last token and first label.")] = False
    create_position_ids: Annotated[bool, Option("Megatron: add `position_ids`.")] = True
    create_attention_mask: Annotated[bool, Option("Megatron: add a mask that is 1 for tokens, 0 for padding.")] = True
    create_attention_mask_2d: Annotated[
        bool, Option("Megatron: make that mask bool [B, 1, L, L], where True is blocked.")
    ] = False
    create_loss_mask: Annotated[bool, Option("Megatron: add a mask that is 1 where a label is learned.")] = False
    reset_position_ids: Annotated[bool, Option("Megatron: start the positions again in each chat.")] = True
    reset_attention_mask: Annotated[bool, Option("Megatron: let a token attend only within its chat.")] = True

    @property
    def keeps_chats_apart(self) -> bool:
        return self.reset_position_ids or self.reset_attention_mask

    def prepare(self, row: Row, bos_id: int | None) -> Row:
        """Make the changes that alter a row's length, which must be known before it is padded."""
        if not self.keeps_chats_apart:
            # The pack reads as one text, so only its first BOS stays.
            kept = (row.positions != 0) | (row.ids != bos_id)
            kept[0] = True
            row = Row(row.ids[kept], row.labels[kept], row.positions[kept])
        if self.shift_token:
            row = Row(row.ids[:-1], row.labels[1:], row.positions[:-1])
        return row

    def collate(self, rows: Sequence[Row], length: int, pad_id: int) -> dict[str, torch.Tensor]:
        labels = padded([row.labels for row in rows], length, NOT_LEARNED)
        positions = padded([row.positions for row in rows], length, -1)
        is_token = positions >= 0
        starts_chat = positions == 0

        batch: dict[str, np.ndarray] = {
            "tokens": padded([row.ids for row in rows], length, pad_id),
            "labels": labels,
        }
        if self.create_position_ids:
            batch["position_ids"] = np.stack([self._position_ids(row, length) for row in rows])
        if self.create_attention_mask_2d:
            may_attend = causal_mask(length) & is_token[:, None, :]
            if self.reset_attention_mask:
                may_attend &= same_chat_mask(starts_chat)
            batch["attention_mask"] = ~may_attend[:, None]  # to Megatron, True is blocked
        elif self.create_attention_mask:
            batch["attention_mask"] = is_token.astype(np.int64)
        if self.create_loss_mask:
            batch["loss_mask"] = (labels != NOT_LEARNED).astype(np.float32)
        if self.keeps_chats_apart:
            # Each chat ends where the next starts, counting through the whole batch.
            starts = np.flatnonzero(starts_chat)
            batch["actual_seq_len"] = np.append(starts[1:], starts_chat.size)
        return {name: torch.from_numpy(values) for name, values in batch.items()}

    def _position_ids(self, row: Row, length: int) -> Ids:
        """Padding repeats the last position."""
        positions = row.positions if self.reset_position_ids else np.arange(len(row.ids))
        return np.pad(positions, (0, length - len(positions)), "edge")
