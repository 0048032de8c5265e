"""A pack as the collator reads it, its pixels, and batches for Megatron-style trainers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from hf_dataprep.chat.media_layouts import BLOCKS, PIXTRAL_TOKENS
from hf_dataprep.chat.messages import NOT_LEARNED
from hf_dataprep.chat.pictures import decode, resize, standardize, tiles_of
from hf_dataprep.core.options import Option, Options
from hf_dataprep.errors import DataprepError

Pack = Mapping[str, Any]  # a row of a dataset, whose format decides if its columns are lists, arrays or tensors
Ids = NDArray[np.int64]

Normalization = Literal["imagenet", "clip", "siglip"]

_MISMATCH = "A pack's media tokens do not match its images. Use the tokenizer that packed it, and do not cut packs."
_NO_TOKEN = -1  # the id of a token that the tokenizer lacks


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


class _Picture(NamedTuple):
    image: Image.Image
    grid: tuple[int, int]  # columns, rows
    layout: str  # such as "anyres:448" or "pixtral:16"


def _stored_images(pack: Pack) -> Sequence[bytes] | None:
    """Packs keep them in `images`, and `ChatEncoder` in `encoded_images`."""
    images: Sequence[bytes] | None = pack.get("images", pack.get("encoded_images"))
    return images


def _has_media_columns(pack: Pack) -> bool:
    return _stored_images(pack) is not None and "image_grids" in pack and "media_layout" in pack


def _pictures_of(pack: Pack) -> list[_Picture]:
    images = _stored_images(pack)
    if images is None:
        return []
    return [
        _Picture(decode(bytes(data)), (int(columns), int(rows)), str(pack["media_layout"]))
        for data, (columns, rows) in zip(images, pack.get("image_grids", ()), strict=False)
    ]


class MediaCollator:
    """In the tiled layout, each tile has one run of context tokens. In Pixtral's, each patch has one token."""

    def __init__(self, added_ids: Mapping[str, int], normalize_type: Normalization | None) -> None:
        context_tokens = {kind: context for kind, (_, context, _) in BLOCKS.items()}
        patch_token, _, _ = PIXTRAL_TOKENS
        self._context_ids = [added_ids[token] for token in context_tokens.values() if token in added_ids]
        self._frame_context_id = added_ids.get(context_tokens["video"], _NO_TOKEN)
        self._patch_id = added_ids.get(patch_token, _NO_TOKEN)
        self._normalize_type = normalize_type

    def __call__(self, packs: Sequence[Pack], tokens: Ids) -> dict[str, torch.Tensor]:
        """The entries to add to a batch whose final ids are `tokens`."""
        is_context = np.isin(tokens, self._context_ids)
        is_patch = tokens == self._patch_id
        media_ids = [*self._context_ids, self._patch_id]
        has_media_tokens = [np.isin(np.asarray(pack["input_ids"]), media_ids).any() for pack in packs]

        pictures: list[_Picture] = []
        for pack, needs_media in zip(packs, has_media_tokens, strict=True):
            if needs_media and not _has_media_columns(pack):
                raise DataprepError(
                    "A pack has media tokens, but its media columns were dropped. "
                    "Pass remove_unused_columns=False to TrainingArguments."
                )
            pictures += _pictures_of(pack)
        if not pictures and not any(has_media_tokens):
            return {}

        layouts = {picture.layout for picture in pictures}
        if len(layouts) != 1:
            raise DataprepError("The packs of a batch must have their images, in one media layout.")
        kind, size = layouts.pop().split(":")
        if kind == "pixtral":
            return self._pixtral(pictures, patch_size=int(size), num_patches=int(is_patch.sum()))
        return self._tiled(pictures, tokens, is_context, tile_size=int(size), is_dynamic=kind == "dynamic")

    def _pixtral(self, pictures: list[_Picture], patch_size: int, num_patches: int) -> dict[str, torch.Tensor]:
        """Each picture is resized to its grid of patches, and padded to the largest."""
        grids = np.array([picture.grid for picture in pictures], np.int64)
        if grids.prod(axis=1).sum() != num_patches:
            raise DataprepError(_MISMATCH)
        widths, heights = (patch_size * grids).T

        pixels = np.zeros((len(pictures), 3, heights.max(), widths.max()), np.float32)
        for number, picture in enumerate(pictures):
            width, height = int(widths[number]), int(heights[number])
            resized = resize(picture.image, width, height)
            pixels[number, :, :height, :width] = standardize(resized, self._normalize_type or "clip")
        return {
            "pixel_values": torch.from_numpy(pixels),
            "image_sizes": torch.from_numpy(np.stack([heights, widths], axis=1)),
        }

    def _tiled(
        self, pictures: list[_Picture], tokens: Ids, is_context: NDArray[np.bool_], tile_size: int, is_dynamic: bool
    ) -> dict[str, torch.Tensor]:
        """`image_indices` is [2, tiles, tokens of a tile]: the row and the position of each context token."""
        normalize_type = self._normalize_type or "imagenet"
        starts_run = is_context[:, 1:] & ~is_context[:, :-1]
        run_ids = tokens[:, 1:][starts_run]  # for each tile, the token that its run repeats

        tiles: list[NDArray[np.float32]] = []
        for picture in pictures:
            next_run = len(tiles)
            is_frame = next_run < len(run_ids) and run_ids[next_run] == self._frame_context_id
            stretch = is_dynamic and not is_frame
            for tile in tiles_of(picture.image, picture.grid, tile_size, stretch, normalize_type):
                tiles.append(standardize(tile, normalize_type))

        if len(tiles) != len(run_ids) or is_context.sum() % len(tiles) != 0:
            raise DataprepError(_MISMATCH)
        indices = np.stack(np.nonzero(is_context)).reshape(2, len(tiles), -1)
        return {"images": torch.from_numpy(np.stack(tiles)), "image_indices": torch.from_numpy(indices)}


@dataclass(frozen=True, kw_only=True)
class MegatronStyle(Options):
    """What a batch holds besides `tokens` and `labels`. Megatron's loss neither shifts the labels nor ignores -100."""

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
