"""Where a row's images and videos go in its text.

Each tag in a user's turn becomes a `MEDIA_MARK`, and its medium joins the turn's `media`. With `images=["a.png"]`:

    "Is <image> in <vid>b.mp4</vid>?"  ──▶  "Is ▯ in ▯?", media = (image "a.png", video "b.mp4")
"""

import re
from collections import deque
from collections.abc import Callable

from hf_dataprep.chat.model import MEDIA_MARK, USER, Chat, Fields, Media, MediaKind, Part, Turn, Unusable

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
