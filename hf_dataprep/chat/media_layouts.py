"""The tokens that stand for a picture, in two layouts. The examples have a grid of two columns and two rows.

Pixtral's layout has one token for each patch:

    [IMG] [IMG] [IMG_BREAK]
    [IMG] [IMG] [IMG_END]

The tiled layout, which is Long-VITA's, has a block for an overview, and then one for each tile. A newline starts each
row, and each … is `image_token_length` context tokens:

    <img>…</img>
    <patch>…</patch> <patch>…</patch>
    <patch>…</patch> <patch>…</patch>
"""

import math
import re
from collections.abc import Mapping
from itertools import product
from typing import TYPE_CHECKING

from hf_dataprep.chat.choices import LayoutChoice
from hf_dataprep.chat.messages import MediaKind, Unusable

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


# Each block's opener, context token and closer.
BLOCKS = {
    "image": ("<img>", "<IMG_CONTEXT>", "</img>"),
    "video": ("<vid>", "<VID_CONTEXT>", "</vid>"),
    "patch": ("<patch>", "<PATCH_CONTEXT>", "</patch>"),
}
MARKERS = BLOCKS["image"] + BLOCKS["video"] + BLOCKS["patch"]
PIXTRAL_TOKENS = ("[IMG]", "[IMG_BREAK]", "[IMG_END]")

Grid = tuple[int, int]  # columns, rows
ONE_TILE: Grid = (1, 1)

# Such as Qwen-VL's <|image_pad|>, SmolVLM's <fake_token_around_image> and LLaVA's <image>.
_VISION_TOKEN = re.compile(r"<.*(?<![a-z])(image|img|vision|video)(?![a-z]).*>", re.IGNORECASE)


def add_media_tokens(tokenizer: "PreTrainedTokenizerBase") -> int:
    """Add those of the tiled layout's nine markers that a tokenizer lacks, and return how many that was.

    Example:
        hd.add_media_tokens(tokenizer)
        model.resize_token_embeddings(len(tokenizer))
    """
    return int(tokenizer.add_tokens(list(MARKERS), special_tokens=True))


class Layout:
    """The layout for a tokenizer whose added tokens have these `ids`. `stated` has a tekken file's image settings.

    `name` is stored with the packs, and tells the collator how to make the pixels: "anyres:448", "dynamic:448" or
    "pixtral:16".
    """

    def __init__(
        self, choice: LayoutChoice, ids: Mapping[str, int], stated: Mapping[str, int], chat_template: str
    ) -> None:
        self._choice = choice
        self._ids = {token: ids[token] for token in MARKERS + PIXTRAL_TOKENS if token in ids}
        self.has_markers = all(marker in ids for marker in MARKERS)
        self.is_pixtral = choice.name == "pixtral" if choice.name else all(token in ids for token in PIXTRAL_TOKENS)
        self._foreign_tokens = self._tokens_of_another_layout(ids, chat_template)

        stated_patch_size = stated.get("image_patch_size", 16) * stated.get("spatial_merge_size", 1)
        self._patch_size = choice.patch_size or stated_patch_size
        self._longest_side = choice.longest_side or stated.get("max_image_size", 1024)
        self.name = f"pixtral:{self._patch_size}" if self.is_pixtral else f"{choice.grid_method}:{choice.tile_size}"

    def _tokens_of_another_layout(self, ids: Mapping[str, int], chat_template: str) -> list[str]:
        """The tokens which show that the tokenizer's model takes pictures in a way of its own."""
        if self.is_pixtral or self._choice.name is not None:
            return []
        tokens = sorted(token for token in ids if token not in MARKERS and _VISION_TOKEN.fullmatch(token))
        if self.has_markers:
            # Long-VITA adds its markers to Qwen2.5's tokenizer, which has vision tokens that its template never writes.
            return [token for token in tokens if token in chat_template]
        return tokens

    def check_tokens(self) -> None:
        """Stop the job if the tokenizer is for another layout, or lacks one of this layout's tokens."""
        if self._foreign_tokens:
            detail = (
                f"The tokenizer marks pictures with {', '.join(self._foreign_tokens[:3])}, and that layout is not "
                "supported: only Pixtral's and Long-VITA's are. Encode these chats with the model's own processor."
            )
            raise Unusable("unsupported media layout", detail, is_fatal=True)
        needed = PIXTRAL_TOKENS if self.is_pixtral else MARKERS
        missing = [token for token in needed if token not in self._ids]
        if missing:
            fix = "Use a multimodal one." if self.is_pixtral else "Add the markers with hf_dataprep.add_media_tokens."
            raise Unusable("missing media token", f"The tokenizer lacks {', '.join(missing)}. {fix}", is_fatal=True)

    def place(self, kind: MediaKind, width: int, height: int, newline: list[int]) -> tuple[Grid, list[int]]:
        """The grid and the ids of an image, or of a video's frame. `newline` has the ids of a line break."""
        if self.is_pixtral:
            grid = self._pixtral_grid(width, height)
            return grid, self._pixtral_ids(grid)
        grid = ONE_TILE if kind == "video" else self._tiled_grid(width, height)
        return grid, self._tiled_ids(kind, grid, newline)

    def count_tiles(self, grid: Grid) -> int:
        """How much a picture counts towards `max_num_image`."""
        if self.is_pixtral or grid == ONE_TILE:
            return 1
        columns, rows = grid
        return 1 + columns * rows  # with the overview

    def _pixtral_grid(self, width: int, height: int) -> Grid:
        excess = max(width, height) / self._longest_side
        if excess > 1:
            width = max(round(width / excess), 1)
            height = max(round(height / excess), 1)
        return math.ceil(width / self._patch_size), math.ceil(height / self._patch_size)

    def _pixtral_ids(self, grid: Grid) -> list[int]:
        columns, rows = grid
        row = [self._ids["[IMG]"]] * columns + [self._ids["[IMG_BREAK]"]]
        ids = row * rows
        ids[-1] = self._ids["[IMG_END]"]
        return ids

    def _tiled_grid(self, width: int, height: int) -> Grid:
        choice = self._choice
        choose_grid = anyres_grid if choice.grid_method == "anyres" else dynamic_grid
        return choose_grid(width, height, choice.tile_size, choice.min_grid, choice.max_grid)

    def _tiled_ids(self, kind: MediaKind, grid: Grid, newline: list[int]) -> list[int]:
        overview = self._block(kind)
        if grid == ONE_TILE:
            return overview
        columns, rows = grid
        row = newline + self._block("patch") * columns
        return overview + row * rows

    def _block(self, name: str) -> list[int]:
        opener, context, closer = (self._ids[marker] for marker in BLOCKS[name])
        return [opener] + [context] * self._choice.tile_tokens + [closer]


def anyres_grid(width: int, height: int, tile_size: int, min_side: int, max_side: int) -> Grid:
    """The grid whose canvas keeps the most of the picture's pixels, and of those the one that wastes the least."""

    def merit(grid: Grid) -> tuple[int, int]:
        columns, rows = grid
        canvas_width = columns * tile_size
        canvas_height = rows * tile_size
        scale = min(canvas_width / width, canvas_height / height)
        fitted_area = int(width * scale) * int(height * scale)
        useful_area = min(fitted_area, width * height)  # enlarging a picture adds nothing to it
        wasted_area = canvas_width * canvas_height - useful_area
        return useful_area, -wasted_area

    sides = range(min_side, max_side + 1)
    return max(product(sides, sides), key=merit)


def dynamic_grid(width: int, height: int, tile_size: int, min_tiles: int, max_tiles: int) -> Grid:
    """The grid nearest to the picture in shape. Of equals, a larger one wins if the picture fills over half of it."""
    best_grid = ONE_TILE
    best_gap = math.inf
    for tiles in range(min_tiles, max_tiles + 1):
        fills_over_half = width * height > tiles * tile_size * tile_size / 2
        for columns in range(1, tiles + 1):
            if tiles % columns != 0:
                continue
            rows = tiles // columns
            gap = abs(width / height - columns / rows)
            if gap < best_gap or (gap == best_gap and fills_over_half):
                best_grid = (columns, rows)
                best_gap = gap
    return best_grid
