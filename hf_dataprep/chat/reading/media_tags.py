"""Where a row's images and videos go in its text."""

import re
from collections import deque
from collections.abc import Mapping
from typing import Any

from hf_dataprep.chat.model import MEDIA_MARK, USER, Chat, Media, Turn, Unusable

MEDIA_COLUMNS = ("image", "images", "video", "videos")
_TAG = re.compile(
    rf"{MEDIA_MARK}|<(?P<kind>image|video|IMG_CONTEXT)>|<(?P<inline>img|vid)>(?P<path>[^<>\n]+)</(?P=inline)>"
)
_MEDIA_FILE = re.compile(r"\.(jpe?g|png|webp|gif|bmp|tiff?|avif|mp4|avi|mov|mkv|webm)\s*$", re.IGNORECASE)


def read_media_part(part: Mapping[str, Any]) -> Media:
    """A typed part. One without a value takes the next entry of the row's column."""
    kind = "video" if "video" in part["type"] else "image"
    keys = (part["type"], kind, f"{kind}_url", "url", "path", "value")
    value = next((part[key] for key in keys if part.get(key) is not None), None)
    return Media(kind, value["url"] if isinstance(value, Mapping) and "url" in value else value)


def _column_entries(row: Mapping[str, Any], kind: str) -> deque[Any]:
    value: Any = next((row[name] for name in (f"{kind}s", kind) if row.get(name) is not None and row[name] != ""), [])
    return deque(value if isinstance(value, list | tuple) else [value])


def _parts_to_tags(turn: Turn) -> None:
    """Some files give a typed part and also a tag that says where it goes."""
    tags = [match for match in _TAG.finditer(turn.text) if match["kind"]]
    if len(tags) == len(turn.media):
        turn.text = _TAG.sub(lambda match: MEDIA_MARK if match["kind"] else match[0].strip(MEDIA_MARK), turn.text)


def place_media(chat: Chat, row: Mapping[str, Any], expects_media: bool) -> None:
    """Turn the tags in users' turns into marks, each with its medium.

    A row with no sign of media keeps `<image>` as text, unless the tokenizer or the options expect media.
    """
    entries = {kind: _column_entries(row, kind) for kind in ("image", "video")}
    has_media = expects_media or any(name in row for name in MEDIA_COLUMNS) or any(turn.media for turn in chat.turns)
    for turn in chat.turns:
        if turn.role != USER or not (turn.media or "<" in turn.text):
            continue
        if turn.media and not any(entries.values()):
            _parts_to_tags(turn)
        parts, media, pieces, end = deque(turn.media), [], [], 0
        for match in _TAG.finditer(turn.text):
            if match["inline"] and (has_media or _MEDIA_FILE.search(match["path"])):
                medium = Media("image" if match["inline"] == "img" else "video", match["path"].strip())
            elif match[0] == MEDIA_MARK:
                medium = parts.popleft()
            elif match["kind"] == "IMG_CONTEXT" and not entries["image"]:
                continue
            elif has_media:
                medium = Media("video" if match["kind"] == "video" else "image", None)
            else:
                chat.notes.add("media tags read as text")
                continue
            if medium.value is None and not entries[medium.kind]:
                detail = f"A <{medium.kind}> has no entry in `{medium.kind}s`. If the tag is only text, use --no-media."
                raise Unusable("media do not match their tags", detail)
            media.append(medium if medium.value is not None else Media(medium.kind, entries[medium.kind].popleft()))
            pieces.append(turn.text[end : match.start()])
            end = match.end()
        turn.text, turn.media = MEDIA_MARK.join([*pieces, turn.text[end:]]), tuple(media)
    for kind, left in entries.items():
        if left:
            detail = (
                f"{len(left)} of its {kind}s have no <{kind}> tag in a user's turn. Add the tags, or use --no-media."
            )
            raise Unusable("media do not match their tags", detail)
