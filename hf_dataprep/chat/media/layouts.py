"""The tokens that stand for a picture: tiled blocks (Long-VITA), or Pixtral's rows of patches."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hf_dataprep.chat.model import Unusable
from hf_dataprep.chat.options import EncodingOptions

BLOCKS = {
    "image": ("<img>", "<IMG_CONTEXT>", "</img>"),
    "video": ("<vid>", "<VID_CONTEXT>", "</vid>"),
    "patch": ("<patch>", "<PATCH_CONTEXT>", "</patch>"),
}
MARKERS = tuple(marker for block in BLOCKS.values() for marker in block)
PIXTRAL_TOKENS = ("[IMG]", "[IMG_BREAK]", "[IMG_END]")
Grid = tuple[int, int]  # columns, rows


def add_media_tokens(tokenizer: Any) -> int:
    """Add those of the tiled layout's nine markers that a tokenizer lacks, and return how many that was.

    Example:
        hd.add_media_tokens(tokenizer)
        model.resize_token_embeddings(len(tokenizer))
    """
    return int(tokenizer.add_tokens(list(MARKERS), special_tokens=True))


def anyres_grid(width: int, height: int, size: int, least: int, most: int) -> Grid:
    """The canvas that keeps the most of the picture, then wastes the least."""

    def merit(grid: Grid) -> tuple[int, int]:
        scale = min(grid[0] * size / width, grid[1] * size / height)
        useful = min(int(width * scale) * int(height * scale), width * height)
        return useful, useful - grid[0] * grid[1] * size * size

    return max(((columns, rows) for columns in range(least, most + 1) for rows in range(least, most + 1)), key=merit)


def dynamic_grid(width: int, height: int, size: int, least: int, most: int) -> Grid:
    """The grid nearest in shape. Of equals, a larger one wins if the picture fills over half of it."""
    best, smallest = (1, 1), float("inf")
    for tiles in range(least, most + 1):
        for columns in (columns for columns in range(1, tiles + 1) if tiles % columns == 0):
            gap = abs(width / height - columns / (tiles // columns))
            if gap < smallest or (gap == smallest and width * height > tiles * size * size / 2):
                best, smallest = (columns, tiles // columns), gap
    return best


def _pixtral_settings(tekken: Path | None) -> dict[str, int]:
    """A tekken file states these near one of its ends, so it need not be parsed whole."""
    if tekken is None:
        return {}
    with tekken.open("rb") as file:
        ends = file.read(4096)
        file.seek(max(tekken.stat().st_size - 400_000, 0))
        found = re.search(rb'"(?:image|multimodal)":\s*(\{[^{}]*\})', ends + file.read())
    return dict(json.loads(found[1])) if found else {}


class Layout:
    """`name` tells the collator how to make the pixels: "anyres:448", "dynamic:448" or "pixtral:16"."""

    def __init__(self, options: EncodingOptions, ids: Mapping[str, int], tekken: Path | None) -> None:
        self._options = options
        self._ids = {token: ids[token] for token in (*MARKERS, *PIXTRAL_TOKENS) if token in ids}
        has_pixtral = all(token in ids for token in PIXTRAL_TOKENS)
        self.is_pixtral = options.media_layout == "pixtral" or (options.media_layout is None and has_pixtral)
        self.has_markers = all(marker in ids for marker in MARKERS)
        stated = _pixtral_settings(tekken if self.is_pixtral else None)
        self._patch = options.image_patch_size or stated.get("image_patch_size", 16) * stated.get(
            "spatial_merge_size", 1
        )
        self._longest = options.max_image_size or stated.get("max_image_size", 1024)
        self.name = f"pixtral:{self._patch}" if self.is_pixtral else f"{options.process_type}:{options.image_size}"

    def check_tokens(self) -> None:
        if missing := [token for token in (PIXTRAL_TOKENS if self.is_pixtral else MARKERS) if token not in self._ids]:
            fix = "Use a multimodal one." if self.is_pixtral else "Add the markers with hf_dataprep.add_media_tokens."
            raise Unusable("missing media token", f"The tokenizer lacks {', '.join(missing)}. {fix}", is_fatal=True)

    def _block(self, kind: str) -> list[int]:
        opener, context, closer = (self._ids[marker] for marker in BLOCKS[kind])
        return [opener, *[context] * self._options.image_token_length, closer]

    def place(self, kind: str, width: int, height: int, newline: list[int]) -> tuple[Grid, list[int]]:
        """For an image or a video's frame: its grid and its tokens."""
        if self.is_pixtral:
            if (ratio := max(width, height) / self._longest) > 1:
                width, height = max(round(width / ratio), 1), max(round(height / ratio), 1)
            columns, rows = -(-width // self._patch), -(-height // self._patch)
            patch, row_end, end = (self._ids[token] for token in PIXTRAL_TOKENS)
            return (columns, rows), [*(([patch] * columns + [row_end]) * rows)[:-1], end]
        options = self._options
        choose = anyres_grid if options.process_type == "anyres" else dynamic_grid
        grid = (
            (1, 1)
            if kind == "video"
            else choose(width, height, options.image_size, options.min_patch_grid, options.max_patch_grid)
        )
        if grid == (1, 1):
            return grid, self._block(kind)
        return grid, self._block(kind) + (newline + self._block("patch") * grid[0]) * grid[1]

    def count_tiles(self, grid: Grid) -> int:
        return 1 if self.is_pixtral or grid == (1, 1) else 1 + grid[0] * grid[1]
