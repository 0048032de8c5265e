"""Where a row's images and videos go in its text, and the tokens that stand for them."""

import math
import re
from collections import deque
from collections.abc import Callable, Mapping
from itertools import product
from typing import TYPE_CHECKING

from hf_dataprep.chat.messages import MEDIA_MARK, USER, Chat, Fields, Media, MediaKind, Part, Turn, Unusable
from hf_dataprep.chat.options import EncodingOptions

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


# ---
# The tokens that stand for a picture, in two layouts. The examples have a grid of two columns and two rows.
#
# Pixtral's layout has one token for each patch:
#
#     [IMG] [IMG] [IMG_BREAK]
#     [IMG] [IMG] [IMG_END]
#
# The tiled layout, which is Long-VITA's, has a block for an overview, and then one for each tile. A newline starts each
# row, and each … is `image_token_length` context tokens:
#
#     <img>…</img>
#     <patch>…</patch> <patch>…</patch>
#     <patch>…</patch> <patch>…</patch>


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


class Layout:
    """The layout that the options and a tokenizer's added `ids` call for. `stated` has a tekken file's image settings.

    `name` is stored with the packs, and tells the collator how to make the pixels: "anyres:448", "dynamic:448" or
    "pixtral:16".
    """

    def __init__(
        self, options: EncodingOptions, ids: Mapping[str, int], stated: Mapping[str, int], chat_template: str = ""
    ) -> None:
        self._options = options
        self._ids = {token: ids[token] for token in MARKERS + PIXTRAL_TOKENS if token in ids}
        self.has_markers = all(marker in ids for marker in MARKERS)
        if options.media_layout is None:
            self.is_pixtral = all(token in ids for token in PIXTRAL_TOKENS)
        else:
            self.is_pixtral = options.media_layout == "pixtral"
        self._foreign_tokens = self._tokens_of_another_layout(ids, chat_template)

        stated_patch_size = stated.get("image_patch_size", 16) * stated.get("spatial_merge_size", 1)
        self._patch_size = options.image_patch_size or stated_patch_size
        self._longest_side = options.max_image_size or stated.get("max_image_size", 1024)

        if self.is_pixtral:
            self.name = f"pixtral:{self._patch_size}"
        else:
            self.name = f"{options.process_type}:{options.image_size}"

    def _tokens_of_another_layout(self, ids: Mapping[str, int], chat_template: str) -> list[str]:
        """The tokens which show that the tokenizer's model takes pictures in a way of its own."""
        if self.is_pixtral or self._options.media_layout is not None:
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
        options = self._options
        choose_grid = anyres_grid if options.process_type == "anyres" else dynamic_grid
        return choose_grid(width, height, options.image_size, options.min_patch_grid, options.max_patch_grid)

    def _tiled_ids(self, kind: MediaKind, grid: Grid, newline: list[int]) -> list[int]:
        overview = self._block(kind)
        if grid == ONE_TILE:
            return overview
        columns, rows = grid
        row = newline + self._block("patch") * columns
        return overview + row * rows

    def _block(self, name: str) -> list[int]:
        opener, context, closer = (self._ids[marker] for marker in BLOCKS[name])
        return [opener] + [context] * self._options.image_token_length + [closer]


# ---
# Where a row's images and videos go in its text.
#
# Each tag in a user's turn becomes a `MEDIA_MARK`, and its medium joins the turn's `media`. With `images=["a.png"]`:
#
#     "Is <image> in <vid>b.mp4</vid>?"  ──▶  "Is ▯ in ▯?", media = (image "a.png", video "b.mp4")


MEDIA_COLUMNS = ("image", "images", "video", "videos")

_PLACEHOLDER = r"<(?P<placeholder>image|video|IMG_CONTEXT)>"
_INLINE_FILE = r"<(?P<inline>img|vid)>(?P<path>[^<>\n]+)</(?P=inline)>"
_TAG = re.compile(f"{MEDIA_MARK}|{_PLACEHOLDER}|{_INLINE_FILE}")  # a mark is already there for each typed part
_MEDIA_FILE = re.compile(r"\.(jpe?g|png|webp|gif|bmp|tiff?|avif|mp4|avi|mov|mkv|webm)\s*$", re.IGNORECASE)
_MISMATCH = "media do not match their tags"


def place_media(chat: Chat, row: Fields, expects_media: bool) -> None:
    """Turn the tags in users' turns, and in results that have media parts, into marks, each with its medium.

    A row with no sign of media keeps `<image>` as text, unless the tokenizer or the options expect media.
    """
    questions = [turn for turn in chat.turns if turn.media or (turn.role == USER and "<" in turn.text)]
    has_media_columns = not row.keys().isdisjoint(MEDIA_COLUMNS)
    if not questions and not has_media_columns:
        return

    has_media_parts = any(turn.media for turn in questions)
    reader = _TagReader(row, chat.notes, tags_are_media=expects_media or has_media_columns or has_media_parts)
    for turn in questions:
        reader.read_tags(turn)
    reader.check_columns_are_used_up()


class _TagReader:
    """Hands out the entries of one row's media columns to its tags, in order."""

    def __init__(self, row: Fields, notes: set[str], tags_are_media: bool) -> None:
        self._unused: dict[MediaKind, deque[object]] = {
            "image": _column_entries(row, "image"),
            "video": _column_entries(row, "video"),
        }
        self._notes = notes
        self._tags_are_media = tags_are_media

    def read_tags(self, turn: Turn) -> None:
        if turn.media and not any(self._unused.values()):
            _move_parts_to_their_tags(turn)
        from_parts = deque(turn.media)
        media = []

        def mark(tag: re.Match[str]) -> str:
            medium = from_parts.popleft() if tag[0] == MEDIA_MARK else self._medium_of(tag)
            if medium is None:
                return tag[0]
            media.append(self._with_value(medium))
            return MEDIA_MARK

        _replace_tags(turn, mark)
        turn.media = tuple(media)

    def _medium_of(self, tag: re.Match[str]) -> Media | None:
        """What a tag stands for, or None if it is only text."""
        if tag["inline"] and (self._tags_are_media or _MEDIA_FILE.search(tag["path"])):
            return Media("image" if tag["inline"] == "img" else "video", tag["path"].strip())
        if tag["placeholder"] == "IMG_CONTEXT" and not self._unused["image"]:
            return None
        if self._tags_are_media:
            return Media("video" if tag["placeholder"] == "video" else "image", None)
        self._notes.add("media tags read as text")
        return None

    def _with_value(self, medium: Media) -> Media:
        """A medium without a value of its own takes the next entry of its column."""
        if medium.value is not None:
            return medium
        kind = medium.kind
        if not self._unused[kind]:
            detail = f"A <{kind}> has no entry in the row's {kind}s. If the tag is only text, use `media=False`."
            raise Unusable(_MISMATCH, detail)
        return Media(kind, self._unused[kind].popleft())

    def check_columns_are_used_up(self) -> None:
        for kind, unused in self._unused.items():
            if unused:
                cause = f"{len(unused)} of its {kind}s have no <{kind}> tag in a user's turn."
                raise Unusable(_MISMATCH, f"{cause} Add the tags, or use `media=False`.")


def _column_entries(row: Fields, kind: MediaKind) -> deque[object]:
    for column in (f"{kind}s", kind):
        value = row.get(column)
        if isinstance(value, list | tuple):
            return deque(value)
        if value is not None and value != "":
            return deque([value])
    return deque()


def _replace_tags(turn: Turn, replacement: Callable[[re.Match[str]], str]) -> None:
    """Replace each tag and each mark, in order. Tags in reasoning are only text."""
    if isinstance(turn.content, str):
        turn.content = _TAG.sub(replacement, turn.content)
        return
    parts = []
    for part in turn.parts:
        text = part.text if part.kind == "reasoning" else _TAG.sub(replacement, part.text)
        parts.append(Part(part.kind, text))
    turn.content = tuple(parts)


def _move_parts_to_their_tags(turn: Turn) -> None:
    """Some files give each medium as a typed part, and also a placeholder that says where it goes."""

    def move_mark(tag: re.Match[str]) -> str:
        if tag[0] == MEDIA_MARK:
            return ""
        return MEDIA_MARK if tag["placeholder"] else tag[0]

    texts = [part.text for part in turn.parts if part.kind == "text"]
    placeholders = sum(len(re.findall(_PLACEHOLDER, text)) for text in texts)
    if placeholders == len(turn.media):
        _replace_tags(turn, move_mark)
