"""The plain values that a job's options become for encoding. `pack --help` imports this, so it loads nothing slow."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

TemplateName = Literal["v1", "v2", "v3", "v7", "v11", "v13", "v15", "tekken", "chat_template"]
Overflow = Literal["skip", "truncate", "split", "raise"]
Learn = Literal["answers", "last", "all"]
LayoutName = Literal["tiled", "pixtral"]
GridMethod = Literal["anyres", "dynamic"]

MAX_LENGTH = 2**24
TOOLS = "tools"  # the `chat_template` that is the tokenizer's own, with tool use added if it has none
AUTO = "auto"  # the `label_column` that leaves it to the data


class Limits(NamedTuple):
    """The most that one pack holds, and what becomes of a row that has more."""

    tokens: int
    tiles: int | None
    overflow: Overflow | None  # by default a chat keeps its start, and a document is cut into pieces


@dataclass(frozen=True, kw_only=True)
class LayoutChoice:
    """What the user chose. Where that is None, the tokenizer tells."""

    name: LayoutName | None

    # For the tiled layout.
    grid_method: GridMethod
    tile_size: int
    tile_tokens: int
    min_grid: int
    max_grid: int

    # For Pixtral's.
    patch_size: int | None
    longest_side: int | None


@dataclass(frozen=True, kw_only=True)
class MediaChoice:
    """Which media may be read, how much of each, and the layout of their tokens."""

    layout: LayoutChoice
    root: str | None
    allow_urls: bool
    allow_outside_root: bool
    max_pixels: int
    max_frames: int
    max_fps: float
    folder_fps: float
