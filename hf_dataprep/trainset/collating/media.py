"""The media half of a batch: pixels, and where they go among the tokens."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from hf_dataprep.chat.media.layouts import BLOCKS, PIXTRAL_TOKENS
from hf_dataprep.chat.media.pictures import decode
from hf_dataprep.chat.media.preprocessing import resize, standardize, tiles_of
from hf_dataprep.errors import DataprepError

_MISMATCH = "A pack's media tokens do not match its images. Use the tokenizer that packed it, and do not cut packs."


class MediaCollator:
    def __init__(self, added_ids: Mapping[str, int], normalize_type: str | None) -> None:
        self._contexts = [added_ids[block[1]] for block in BLOCKS.values() if block[1] in added_ids]
        self._frame = added_ids.get(BLOCKS["video"][1])
        self._patch = added_ids.get(PIXTRAL_TOKENS[0], -1)
        self._normalize_type = normalize_type

    def __call__(self, packs: Sequence[Mapping[str, Any]], tokens: np.ndarray) -> dict[str, Any]:
        """`tokens` are the batch's final ids."""
        is_context, is_patch = np.isin(tokens, self._contexts), tokens == self._patch
        pictures: list[Any] = []
        for pack, has_tokens in zip(packs, (is_context | is_patch).any(axis=1), strict=True):
            stored = pack.get("images", pack.get("encoded_images"))
            if has_tokens and (stored is None or "image_grids" not in pack or "media_layout" not in pack):
                raise DataprepError(
                    "A pack has media tokens, but its media columns were dropped. "
                    "Pass remove_unused_columns=False to TrainingArguments."
                )
            for data, grid in zip(() if stored is None else stored, pack.get("image_grids", ()), strict=False):
                pictures.append((bytes(data), (int(grid[0]), int(grid[1])), *str(pack["media_layout"]).split(":")))
        if not pictures and not (is_context | is_patch).any():
            return {}
        if len({picture[2:] for picture in pictures}) != 1:
            raise DataprepError("The packs of a batch must have their images, in one media layout.")
        _, _, kind, size = pictures[0]
        found = [(decode(data), grid) for data, grid, *_ in pictures]
        if kind == "pixtral":
            return self._pixtral(found, int(size), int(is_patch.sum()))
        return self._tiled(found, int(size), kind == "dynamic", tokens, is_context)

    def _pixtral(self, pictures: list[Any], patch: int, num_tokens: int) -> dict[str, Any]:
        sizes = np.array([(rows * patch, columns * patch) for _, (columns, rows) in pictures], np.int64)
        if sizes.prod(axis=1).sum() != num_tokens * patch * patch:
            raise DataprepError(_MISMATCH)
        pixels = np.zeros((len(pictures), 3, *sizes.max(axis=0)), np.float32)
        for slot, (image, _), (height, width) in zip(pixels, pictures, sizes.tolist(), strict=True):
            slot[:, :height, :width] = standardize(resize(image, width, height), self._normalize_type or "clip")
        return {"pixel_values": torch.from_numpy(pixels), "image_sizes": torch.from_numpy(sizes)}

    def _tiled(
        self, pictures: list[Any], size: int, stretch: bool, tokens: np.ndarray, is_context: np.ndarray
    ) -> dict[str, Any]:
        indices, normalize_type = np.stack(np.nonzero(is_context)), self._normalize_type or "imagenet"
        block_tokens = tokens[:, 1:][is_context[:, 1:] & ~is_context[:, :-1]]
        tiles: list[np.ndarray] = []
        for image, grid in pictures:
            is_frame = len(tiles) < len(block_tokens) and block_tokens[len(tiles)] == self._frame
            cut = tiles_of(image, grid, size, stretch and not is_frame, normalize_type)
            tiles += [standardize(tile, normalize_type) for tile in cut]
        if len(tiles) != len(block_tokens) or indices.shape[1] % len(tiles):
            raise DataprepError(_MISMATCH)
        return {
            "images": torch.from_numpy(np.stack(tiles)),
            "image_indices": torch.from_numpy(indices.reshape(2, len(tiles), -1)),
        }
