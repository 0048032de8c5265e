"""Batches of packs in which no chat sees another."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Annotated, Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from hf_dataprep.bpe.tokenizer_like import TokenizerLike
from hf_dataprep.chat.templates.choice import added_ids, load_chat_tokenizer
from hf_dataprep.errors import DataprepError
from hf_dataprep.options import Option, init_takes
from hf_dataprep.packing.sequences import NOT_LEARNED
from hf_dataprep.trainset.collating.media import MediaCollator, Normalization
from hf_dataprep.trainset.collating.megatron import MegatronStyle
from hf_dataprep.trainset.collating.rows import Pack, Row, causal_mask, padded, read_row, same_chat_mask

ModelInputs = dict[str, Any]  # tensors, and a few plain values such as `use_cache`


@dataclass(frozen=True)
class CollatorOptions(MegatronStyle):
    tokenizer: Annotated[TokenizerLike, Option("The tokenizer that made the packs.", role="artifact")]
    _: KW_ONLY
    style: Annotated[Literal["transformers", "megatron"], Option("Whose names and shapes to give.")] = "transformers"
    max_length: Annotated[int | None, Option("Pad to this, not to the batch's longest pack.", least=1)] = None
    pad_to_multiple_of: Annotated[int, Option("Round the padded length up to a multiple of this.", least=1)] = 1
    flash_attention: Annotated[
        bool, Option("Add `cu_seq_lens_q`, `cu_seq_lens_k`, `max_length_q` and `max_length_k`.")
    ] = True
    mask_dtype: Annotated[
        torch.dtype | None,
        Option("Add an additive [B, 1, L, L] mask of this type, for models that ignore `position_ids`."),
    ] = None
    normalize_type: Annotated[
        Normalization | None, Option('How pixels are scaled. By default "imagenet" for tiles, and "clip" for Pixtral.')
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.style == "megatron":
            if not self.max_length and not self.variable_length:
                raise DataprepError('`style="megatron"` needs `max_length`, or `variable_length=True`.')
            return
        for field in fields(MegatronStyle):
            if getattr(self, field.name) != field.default:
                raise DataprepError(f'`{field.name}` needs `style="megatron"`.')


class PackedCollator:
    """By default, transformers keeps chats apart from `position_ids`, given no `attention_mask` and no cache:

        input_ids      <s>  q   a  </s> <s>  q   a  </s> pad pad
        labels          -   -   a  </s>  -   -   a  </s>  -   -
        position_ids    0   1   2   3    0   1   2   3    0   1
        cu_seq_lens     0                4                8      10

    Example:
        collator = hd.PackedCollator(tokenizer)
        hd.check_isolation(model, collator)
        Trainer(model, train_dataset=packed.dataset, data_collator=collator).train()
    """

    @init_takes(CollatorOptions)
    def __init__(self, options: CollatorOptions) -> None:
        # The tokenizer is not kept, because a collator is pickled for each of a data loader's workers.
        tokenizer = load_chat_tokenizer(options.tokenizer)
        # Padding is told by its position, never by its id, so any id will do.
        pad_ids = (tokenizer.pad_token_id, tokenizer.unk_token_id, tokenizer.eos_token_id, 0)
        self._pad_id = next(pad_id for pad_id in pad_ids if pad_id is not None)
        self._bos_id = tokenizer.bos_token_id
        self._media = MediaCollator(added_ids(tokenizer), options.normalize_type)
        self._megatron = options.only(MegatronStyle) if options.style == "megatron" else None
        self._max_length = options.max_length
        self._variable_length = options.variable_length
        self._multiple = options.pad_to_multiple_of
        self._flash_attention = options.flash_attention
        self._mask_dtype = options.mask_dtype

    def __call__(self, packs: Sequence[Pack]) -> ModelInputs:
        rows = [read_row(pack) for pack in packs]
        if self._megatron:
            rows = [self._megatron.prepare(row, self._bos_id) for row in rows]
            batch: ModelInputs = self._megatron.collate(rows, self._padded_length(rows), self._pad_id)
            tokens = batch["tokens"]
        else:
            batch = self._for_transformers(rows, self._padded_length(rows))
            tokens = batch["input_ids"]
        return batch | self._media(packs, tokens.numpy())

    def _padded_length(self, rows: list[Row]) -> int:
        length = max(len(row.ids) for row in rows)
        if self._max_length:
            if length > self._max_length:
                raise DataprepError(
                    f"A pack has {length:,} tokens, over the collator's max_length of {self._max_length:,}."
                )
            if not self._variable_length:
                length = self._max_length
        to_next_multiple = -length % self._multiple
        return length + to_next_multiple

    def _for_transformers(self, rows: list[Row], length: int) -> ModelInputs:
        # The padding counts from 0 too, so to the model it is one more chat.
        positions = np.stack([np.append(row.positions, np.arange(length - len(row.ids))) for row in rows])
        starts_chat = positions == 0
        batch = {
            "input_ids": torch.from_numpy(padded([row.ids for row in rows], length, self._pad_id)),
            "labels": torch.from_numpy(padded([row.labels for row in rows], length, NOT_LEARNED)),
            "position_ids": torch.from_numpy(positions),
            "use_cache": False,
        }
        if self._flash_attention:
            batch |= _flash_attention_arguments(starts_chat)
        if self._mask_dtype is not None:
            batch["attention_mask"] = _additive_mask(starts_chat, self._mask_dtype)
        return batch


def _flash_attention_arguments(starts_chat: NDArray[np.bool_]) -> ModelInputs:
    """Flash attention sees the batch as one row, and wants the bounds of the chats in it."""
    bounds = np.append(np.flatnonzero(starts_chat), starts_chat.size).astype(np.int32)
    cumulative_lengths = torch.from_numpy(bounds)
    longest = int(np.diff(bounds).max())
    return {
        "cu_seq_lens_q": cumulative_lengths,
        "cu_seq_lens_k": cumulative_lengths,
        "max_length_q": longest,
        "max_length_k": longest,
    }


def _additive_mask(starts_chat: NDArray[np.bool_], dtype: torch.dtype) -> torch.Tensor:
    """[B, 1, L, L]: zero where a token may attend, and the lowest number elsewhere."""
    length = starts_chat.shape[1]
    may_attend = torch.from_numpy(causal_mask(length) & same_chat_mask(starts_chat))[:, None]
    mask = torch.zeros(may_attend.shape, dtype=dtype)
    return mask.masked_fill_(~may_attend, torch.finfo(dtype).min)
