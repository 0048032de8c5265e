"""Batches of packs in which no chat sees another."""

import logging
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Annotated, Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from hf_dataprep.chat.messages import NOT_LEARNED
from hf_dataprep.chat.template import added_ids
from hf_dataprep.chat.template_choice import load_chat_tokenizer
from hf_dataprep.core.options import Option, init_takes
from hf_dataprep.errors import DataprepError
from hf_dataprep.packing.batches import (
    Ids,
    MediaCollator,
    MegatronStyle,
    Normalization,
    Pack,
    PackTooLong,
    Row,
    joined,
    may_hold_several_chats,
    padded,
    read_row,
    split_into_chats,
    states_its_chats,
)
from hf_dataprep.packing.isolation import ModelTraits, NotKeptApart, additive_masks, check_isolation, traits_of
from hf_dataprep.tokenizer.loading import TokenizerLike

logger = logging.getLogger(__name__)

ModelInputs = dict[str, Any]  # tensors, and a few plain values such as `use_cache`


@dataclass(frozen=True)
class CollatorOptions(MegatronStyle):
    tokenizer: Annotated[TokenizerLike, Option("The tokenizer that made the packs.", role="artifact")]
    _: KW_ONLY
    style: Annotated[Literal["transformers", "megatron"], Option("Whose names and shapes to give.")] = "transformers"
    max_length: Annotated[int | None, Option("Pad to this, not to the batch's longest pack.", least=1)] = None
    pad_to_multiple_of: Annotated[int, Option("Round the padded length up to a multiple of this.", least=1)] = 1
    model: Annotated[
        torch.nn.Module | None, Option("The model to be trained. Packs stay packed if it keeps their chats apart.")
    ] = None
    flatten: Annotated[bool, Option("Join a batch's packs into one row, with no padding between them.")] = False
    unpack: Annotated[
        bool | None, Option("Always, or never, give each chat a padded row of its own. By default `model` decides.")
    ] = None
    flash_attention: Annotated[
        bool, Option("Add the chats' bounds for GPU kernels: `cu_seq_lens_*`, `max_length_*` and `seq_idx`.")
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
        if self.flatten and self.unpack:
            raise DataprepError("Choose one of `flatten=True` and `unpack=True`.")
        if self.style == "megatron":
            if self.flatten or self.unpack or self.model is not None:
                raise DataprepError('`model`, `flatten` and `unpack` need `style="transformers"`.')
            if not self.max_length and not self.variable_length:
                raise DataprepError('`style="megatron"` needs `max_length`, or `variable_length=True`.')
            return
        for field in fields(MegatronStyle):
            if getattr(self, field.name) != field.default:
                raise DataprepError(f'`{field.name}` needs `style="megatron"`.')
        if self.model is None and self.unpack is None and self.asks_for_packed_rows:
            raise DataprepError("`flatten` and `mask_dtype` need `model`, since some models let such rows' chats meet.")

    @property
    def asks_for_packed_rows(self) -> bool:
        return self.unpack is False or self.flatten or self.mask_dtype is not None


class PackedCollator:
    """Makes batches in which no chat sees another.

    Most models keep chats apart from `position_ids`, given no `attention_mask` and no cache:

        input_ids      <s>  q   a  </s> <s>  q   a  </s> pad pad
        labels          -   -   a  </s>  -   -   a  </s>  -   -
        position_ids    0   1   2   3    0   1   2   3    0   1
        cu_seq_lens     0                4                8      10
        seq_idx         0   0   0   0    1   1   1   1    2   2

    Others silently let them meet. So packs stay packed only if `model` is given, and a few short forward passes show
    that it keeps them apart. Otherwise each chat gets a padded row of its own, which is right on any model but slower.
    A model with chunked attention, such as Llama 4, gets packed rows only while they are within one chunk.

    Pixtral's pictures add `pixel_values` and `image_sizes` to a batch. Tiles add `images`, of the shape
    [tiles, 3, side, side], and `image_indices`, [2, tiles, tokens], with the row and the position of each of their
    tokens.

    With `style="megatron"`, a batch has `tokens`, `labels` and `actual_seq_len`, the end of each chat as counted
    through the whole batch. For the samples of Megatron's `GPTDataset`, make packs of `max_length` + 1 tokens, and set
    `shift_token`, `create_loss_mask` and `create_attention_mask_2d`. Its fused kernels never read that mask, so on a
    GPU also give it `PackedSeqParams`, whose `cu_seqlens_q` and `cu_seqlens_kv` are 0 and then `actual_seq_len`,
    as int32.

    Example:
        collator = hd.PackedCollator(tokenizer, model=model)
        Trainer(model, train_dataset=packed.dataset, data_collator=collator).train()
    """

    @init_takes(CollatorOptions)
    def __init__(self, options: CollatorOptions) -> None:
        # The tokenizer and the model are not kept, because a collator is pickled for each of a data loader's workers.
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

        self._flatten = options.flatten
        self._traits = ModelTraits() if options.model is None else traits_of(options.model)
        # `Trainer` drops the column `position_ids` unless the model takes it.
        self._may_lose_positions = options.model is None or not self._traits.takes_positions
        self._unpack = not self._may_stay_packed(options)

    def _may_stay_packed(self, options: CollatorOptions) -> bool:
        if options.unpack or options.model is None:
            return options.unpack is False
        if not self._traits.is_plain_attention and options.unpack is None and not options.flatten:
            return False
        try:
            # Only short chats are tried: the batches keep a model's windows by construction.
            check_isolation(options.model, self._trial_batch, max_length=0)
        except NotKeptApart:
            if options.asks_for_packed_rows:
                raise
            return False
        except Exception as error:  # a model can raise anything, as when its weights are not loaded yet
            return self._may_stay_packed_untried(options, error)
        return True

    def _may_stay_packed_untried(self, options: CollatorOptions, error: Exception) -> bool:
        # Flash attention cannot run until the model is on a GPU. It builds no mask, and is told the bounds.
        is_told_bounds = self._traits.reads_flash_bounds and self._flash_attention and self._mask_dtype is None
        if options.unpack is False or (is_told_bounds and self._traits.is_plain_attention):
            return True
        cause = f"The model could not be tried on a packed batch ({type(error).__name__}: {str(error)[:200]})."
        fix = "Make the collator once the model can run, or pass `unpack=False` if `check_isolation` has passed on it."
        if options.asks_for_packed_rows:
            raise DataprepError(f"{cause} {fix}") from error
        logger.warning("%s Each chat gets a row of its own, which is slower. %s", cause, fix)
        return False

    def _trial_batch(self, packs: Sequence[Pack]) -> ModelInputs:
        """Packed rows, not padded to `max_length`, so that the trial is quick."""
        rows = [read_row(pack) for pack in packs]
        if self._flatten:
            rows = [joined(rows)]
        return self._packed(rows, max(len(row.ids) for row in rows))

    def __call__(self, packs: Sequence[Pack]) -> ModelInputs:
        rows = [read_row(pack) for pack in packs]
        if self._megatron:
            rows = [self._megatron.prepare(row, self._bos_id) for row in rows]
            batch: ModelInputs = self._megatron.collate(rows, self._padded_length(rows), self._pad_id)
            return batch | self._media(packs, batch["tokens"].numpy())

        if self._may_lose_positions:
            self._check_chats_can_be_found(packs, rows)
        if self._unpack or self._is_too_long_to_share(rows):
            batch = self._unpacked([chat for row in rows for chat in split_into_chats(row)])
        elif self._flatten:
            self._check_lengths(rows)
            row = joined(rows)
            batch = self._packed([row], self._rounded_up(len(row.ids)))
        else:
            batch = self._packed(rows, self._padded_length(rows))
        return batch | self._media(packs, batch["input_ids"].numpy())

    def _check_chats_can_be_found(self, packs: Sequence[Pack], rows: list[Row]) -> None:
        for pack, row in zip(packs, rows, strict=True):
            if not states_its_chats(pack) and may_hold_several_chats(row.ids, row.labels, self._bos_id):
                raise DataprepError(
                    "A row may hold several chats, but has neither position_ids nor seq_lengths. Keep those columns: "
                    "with Trainer, pass remove_unused_columns=False. If each row is one chat, pass `model`."
                )

    def _is_too_long_to_share(self, rows: list[Row]) -> bool:
        limit = self._traits.longest_shared_row
        lengths = [len(row.ids) for row in rows]
        return limit is not None and (sum(lengths) if self._flatten else max(lengths)) > limit

    def _check_lengths(self, rows: list[Row]) -> None:
        length = max(len(row.ids) for row in rows)
        if self._max_length and length > self._max_length:
            raise PackTooLong(f"A pack has {length:,} tokens, over the collator's max_length of {self._max_length:,}.")

    def _padded_length(self, rows: list[Row]) -> int:
        self._check_lengths(rows)
        if self._max_length and not self._variable_length:
            return self._rounded_up(self._max_length)
        return self._rounded_up(max(len(row.ids) for row in rows))

    def _rounded_up(self, length: int) -> int:
        to_next_multiple = -length % self._multiple
        return length + to_next_multiple

    def _ids_and_labels(self, rows: list[Row], length: int) -> ModelInputs:
        return {
            "input_ids": torch.from_numpy(padded([row.ids for row in rows], length, self._pad_id)),
            "labels": torch.from_numpy(padded([row.labels for row in rows], length, NOT_LEARNED)),
        }

    def _unpacked(self, chats: list[Row]) -> ModelInputs:
        """An ordinary padded batch."""
        length = self._padded_length(chats)
        is_token = padded([np.ones_like(chat.ids) for chat in chats], length, 0)
        return self._ids_and_labels(chats, length) | {"attention_mask": torch.from_numpy(is_token), "use_cache": False}

    def _packed(self, rows: list[Row], length: int) -> ModelInputs:
        # The padding counts from 0 too, so to the model it is one more chat.
        positions = np.stack([np.append(row.positions, np.arange(length - len(row.ids))) for row in rows])
        starts_chat = positions == 0
        batch = self._ids_and_labels(rows, length)
        batch["position_ids"] = self._position_ids(positions)
        batch["use_cache"] = False
        if self._flash_attention:
            batch |= _flash_attention_arguments(starts_chat)
            # A hybrid model without its kernels refuses `seq_idx`, and rows of one chat do not need it.
            if any((row.positions[1:] == 0).any() for row in rows):
                batch["seq_idx"] = torch.from_numpy(starts_chat.cumsum(axis=1, dtype=np.int32) - 1)
        if self._mask_dtype is not None:
            batch["attention_mask"] = additive_masks(positions, self._mask_dtype, self._traits)
        return batch

    def _position_ids(self, positions: Ids) -> torch.Tensor:
        """mRoPE models mask by a first axis, before those of time, height and width. For text all four are alike."""
        if self._traits.has_mrope:
            return torch.from_numpy(np.stack([positions] * 4))
        return torch.from_numpy(positions)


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
