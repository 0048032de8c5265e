"""Batches of packs in which no chat sees another."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from hf_dataprep.chat.media.preprocessing import NORMALIZATIONS
from hf_dataprep.chat.templates.choice import added_ids, load_chat_tokenizer
from hf_dataprep.errors import DataprepError, check_choice, check_whole
from hf_dataprep.keywords import check_names, option_names, takes_options
from hf_dataprep.trainset.collating.media import MediaCollator
from hf_dataprep.trainset.collating.megatron import MegatronStyle, Row, padded


def _row(pack: Mapping[str, Any]) -> Row:
    if "input_ids" not in pack or not len(pack["input_ids"]):
        raise DataprepError("A row has no input_ids. Pack the chats first, and drop rows that have a skip_reason.")
    ids = np.asarray(pack["input_ids"], np.int64)
    if pack.get("position_ids") is not None:  # `Trainer` drops `seq_lengths`, but keeps these
        positions = np.asarray(pack["position_ids"], np.int64)
    else:
        lengths = [len(ids)] if pack.get("seq_lengths") is None else pack["seq_lengths"]
        positions = np.concatenate([np.arange(int(length)) for length in lengths])
    return Row(ids, np.where(positions == 0, -100, np.asarray(pack.get("labels", ids), np.int64)), positions)


class PackedCollator:
    """By default, transformers keeps chats apart from `position_ids`, given no `attention_mask` and no cache:

        input_ids      <s>  q   a  </s> <s>  q   a  </s> pad pad
        labels          -   -   a  </s>  -   -   a  </s>  -   -
        position_ids    0   1   2   3    0   1   2   3    0   1
        cu_seq_lens     0                4                8      10

    Args:
        style: "transformers" or "megatron", whose further options are in docs/pack.md.
        max_length, pad_to_multiple_of: Pad to this, not to the batch's longest pack.
        flash_attention: Add `cu_seq_lens_q`, `cu_seq_lens_k`, `max_length_q` and `max_length_k`.
        mask_dtype: Add an additive [B, 1, L, L] mask of this type, for models that ignore `position_ids`.
        normalize_type: "imagenet" (the default for tiles), "clip" (for Pixtral) or "siglip".

    Example:
        collator = hd.PackedCollator(tokenizer)
        hd.check_isolation(model, collator)
        Trainer(model, train_dataset=packed.dataset, data_collator=collator).train()
    """

    @takes_options(MegatronStyle)
    def __init__(
        self,
        tokenizer: Any,
        *,
        style: str = "transformers",
        max_length: int | None = None,
        pad_to_multiple_of: int = 1,
        flash_attention: bool = True,
        mask_dtype: torch.dtype | None = None,
        normalize_type: str | None = None,
        **megatron_options: bool,
    ) -> None:
        check_choice("style", style, ("transformers", "megatron"))
        check_choice("normalize_type", normalize_type or "clip", NORMALIZATIONS)
        check_names(megatron_options, option_names(MegatronStyle))
        if megatron_options and style != "megatron":
            raise DataprepError(f'{next(iter(megatron_options))} needs style="megatron".')
        self._megatron = MegatronStyle(**megatron_options) if style == "megatron" else None
        if self._megatron and not (max_length or self._megatron.variable_length):
            raise DataprepError('style="megatron" needs max_length, or variable_length=True.')
        loaded = load_chat_tokenizer(tokenizer)
        # Padding is told by its place, never by its id, so any id will do.
        self._pad_id = next(
            one for one in (loaded.pad_token_id, loaded.unk_token_id, loaded.eos_token_id, 0) if one is not None
        )
        self._bos_id, self._media = loaded.bos_token_id, MediaCollator(added_ids(loaded), normalize_type)
        self._max_length = None if max_length is None else check_whole("max_length", max_length, 1)
        self._multiple = check_whole("pad_to_multiple_of", pad_to_multiple_of, 1)
        self._flash_attention, self._mask_dtype = flash_attention, mask_dtype

    def __call__(self, packs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        rows, megatron = [_row(pack) for pack in packs], self._megatron
        rows = [megatron.prepare(row, self._bos_id) for row in rows] if megatron else rows
        length = max(len(row.ids) for row in rows)
        if self._max_length and length > self._max_length:
            raise DataprepError(
                f"A pack has {length:,} tokens, over the collator's max_length of {self._max_length:,}."
            )
        if self._max_length and not (megatron and megatron.variable_length):
            length = self._max_length
        length += -length % self._multiple
        batch = megatron.collate(rows, length, self._pad_id) if megatron else self._for_transformers(rows, length)
        return batch | self._media(packs, batch["tokens" if megatron else "input_ids"].numpy())

    def _for_transformers(self, rows: list[Row], length: int) -> dict[str, Any]:
        positions = np.stack([np.append(row.positions, np.arange(length - len(row.ids))) for row in rows])
        batch = {
            "input_ids": torch.from_numpy(padded([row.ids for row in rows], length, self._pad_id)),
            "labels": torch.from_numpy(padded([row.labels for row in rows], length, -100)),
            "position_ids": torch.from_numpy(positions),
            "use_cache": False,
        }
        if self._flash_attention:
            bounds = np.append(np.flatnonzero(positions == 0), positions.size).astype(np.int32)
            batch |= dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), torch.from_numpy(bounds))
            batch |= dict.fromkeys(("max_length_q", "max_length_k"), int(np.diff(bounds).max()))
        if self._mask_dtype is not None:
            chats = (positions == 0).cumsum(axis=1)
            allowed = torch.from_numpy(np.tri(length, dtype=bool) & (chats[:, :, None] == chats[:, None, :]))[:, None]
            mask = torch.zeros(allowed.shape, dtype=self._mask_dtype)
            batch["attention_mask"] = mask.masked_fill_(~allowed, torch.finfo(self._mask_dtype).min)
        return batch
