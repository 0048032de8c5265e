"""Batches for Megatron-style trainers."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch


class Row(NamedTuple):
    ids: np.ndarray
    labels: np.ndarray
    positions: np.ndarray  # from 0 in each chat


def padded(rows: list[np.ndarray], length: int, value: int) -> np.ndarray:
    batch = np.full((len(rows), length), value, np.int64)
    for slot, row in zip(batch, rows, strict=True):
        slot[: len(row)] = row
    return batch


@dataclass(kw_only=True)
class MegatronStyle:
    """docs/pack.md explains each option."""

    variable_length: bool = False
    shift_token: bool = False
    create_position_ids: bool = True
    create_attention_mask: bool = True
    create_attention_mask_2d: bool = False
    create_loss_mask: bool = False
    reset_position_ids: bool = True
    reset_attention_mask: bool = True

    def prepare(self, row: Row, bos_id: int | None) -> Row:
        if not (self.reset_position_ids or self.reset_attention_mask):
            kept = (row.positions != 0) | (row.ids != bos_id)
            kept[0] = True
            row = Row(row.ids[kept], row.labels[kept], row.positions[kept])
        return Row(row.ids[:-1], row.labels[1:], row.positions[:-1]) if self.shift_token else row

    def collate(self, rows: list[Row], length: int, pad_id: int) -> dict[str, Any]:
        labels = padded([row.labels for row in rows], length, -100)
        batch: dict[str, np.ndarray] = {"tokens": padded([row.ids for row in rows], length, pad_id), "labels": labels}
        is_token = np.arange(length) < np.array([len(row.ids) for row in rows])[:, None]
        starts_chat = padded([row.positions for row in rows], length, -1) == 0
        if self.create_position_ids:
            positions = [row.positions if self.reset_position_ids else np.arange(len(row.ids)) for row in rows]
            batch["position_ids"] = np.stack([np.pad(one, (0, length - len(one)), "edge") for one in positions])
        if self.create_attention_mask_2d:
            allowed = np.tri(length, dtype=bool) & is_token[:, None, :]
            if self.reset_attention_mask:
                chats = starts_chat.cumsum(axis=1)
                allowed &= chats[:, :, None] == chats[:, None, :]
            batch["attention_mask"] = ~allowed[:, None]
        elif self.create_attention_mask:
            batch["attention_mask"] = is_token.astype(np.int64)
        if self.create_loss_mask:
            batch["loss_mask"] = (labels != -100).astype(np.float32)
        if self.reset_position_ids or self.reset_attention_mask:
            batch["actual_seq_len"] = np.append(np.flatnonzero(starts_chat)[1:], starts_chat.size)
        return {name: torch.from_numpy(values) for name, values in batch.items()}
