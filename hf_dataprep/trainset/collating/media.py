"""The media half of a batch: pixels, and where they go among the tokens."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from hf_dataprep.chat.media.layouts import BLOCKS, PIXTRAL_TOKENS
from hf_dataprep.chat.media.pictures import decode
from hf_dataprep.chat.media.preprocessing import resize, standardize, tiles_of
from hf_dataprep.errors import DataprepError
from hf_dataprep.trainset.collating.rows import Ids, Pack

Normalization = Literal["imagenet", "clip", "siglip"]

_MISMATCH = "A pack's media tokens do not match its images. Use the tokenizer that packed it, and do not cut packs."
_NO_TOKEN = -1  # the id of a token that the tokenizer lacks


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
