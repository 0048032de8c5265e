"""A row's images and videos: where they go in its text, and their pictures, of which only the allowed are read.

Each tag in a user's turn becomes a `MEDIA_MARK`, and its medium joins the turn's `media`. With `images=["a.png"]`:

    "Is <image> in <vid>b.mp4</vid>?"  ──▶  "Is ▯ in ▯?", media = (image "a.png", video "b.mp4")
"""

import base64
import io
import math
import os
import posixpath
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import PurePath
from typing import IO

from PIL import Image

from hf_dataprep.chat import pictures
from hf_dataprep.chat.choices import MediaChoice
from hf_dataprep.chat.messages import MEDIA_MARK, USER, Chat, Fields, Media, MediaKind, Part, Turn, Unusable
from hf_dataprep.chat.pictures import Picture
from hf_dataprep.errors import DataprepError

_MAX_IMAGE_BYTES = 256 << 20
_FETCHED_SCHEMES = ("http://", "https://", "s3://", "gs://", "hf://")
_FRAME_FILE = re.compile(r"[^.].*\.(jpe?g|png|webp|gif|bmp|tiff?|avif)", re.IGNORECASE)  # and not a hidden one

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


class MediaFiles:
    """Opens the files that rows name, if they are allowed. Paths start at `root`, or else in the working folder."""

    def __init__(self, root: str | None, allow_urls: bool = False, allow_outside_root: bool = False) -> None:
        self._allow_urls = allow_urls
        self._allow_outside_root = allow_outside_root
        self.folders_read: set[str] = set()  # so that saving the packs never replaces one of them
        self.files_sought: set[str] = set()  # found or not, so that a checkpoint is redone when one of them changes

        root = (root or ".").removeprefix("file://")
        self._root = root.rstrip("/") if _is_url(root) else os.path.realpath(os.path.expanduser(root))

    def content(self, value: object) -> bytes:
        if isinstance(value, Image.Image):
            return pictures.encode_png(value)
        with self._open(value) as file:
            data = file.read(_MAX_IMAGE_BYTES + 1)
        if len(data) > _MAX_IMAGE_BYTES:
            raise Unusable("image too large", f"{_label(value)} is over {_MAX_IMAGE_BYTES >> 20} MB. Shrink it.")
        return data

    @contextmanager
    def _open(self, value: object) -> Iterator[IO[bytes]]:
        """Open any media value. An error while the caller reads is reported in the same way as one while opening."""
        label = _label(value)
        if isinstance(value, Mapping):  # as `datasets.Image` stores it
            value = value.get("bytes") or value.get("path")
        if not value or not isinstance(value, bytes | str | os.PathLike):
            raise Unusable("missing media", f"An entry is {value!r:.60}, not a path, bytes or a picture.")

        try:
            opened = io.BytesIO(value) if isinstance(value, bytes) else self._open_named(str(value), label)
            with opened as file:
                yield file
        except (OSError, ValueError, ImportError) as error:  # ValueError: bad base64, or a null in a path
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise Unusable("missing media", f"{label} cannot be read: {cause}.") from None

    def _open_named(self, name: str, label: str) -> AbstractContextManager[IO[bytes]]:
        """Open a data URI, a URL or a path."""
        if _is_data_uri(name):
            _, _, payload = name.partition(",")
            return io.BytesIO(base64.b64decode(payload))

        location = self._locate(name)
        self.files_sought.add(location)
        if _is_url(location):
            import fsspec  # slow to import

            filesystem, path = fsspec.url_to_fs(location)
            return filesystem.open(path, "rb")

        if not os.path.isfile(location):
            fix = "Set `media_root` to the folder that it starts in: after `clean` or the like, the original data's."
            raise Unusable("missing media", f"{label} is no file under the media root. {fix}")
        self.folders_read.add(os.path.dirname(location))
        return open(location, "rb")

    def _locate(self, name: str) -> str:
        """The full path or URL that a row names, if the options allow reading it."""
        name = name.removeprefix("file://")
        is_chained = "::" in name  # fsspec would open one file system through another
        if _is_url(name) or is_chained:
            if self._allow_urls and name.startswith(_FETCHED_SCHEMES) and not is_chained:
                return name
            detail = f"{_label(name)} is not fetched. For web and bucket URLs, use `allow_urls=True`."
            raise Unusable("media at a URL", detail)

        if _is_url(self._root):
            relative = posixpath.normpath(name)
            location = f"{self._root}/{relative}"
            climbs = relative == ".." or relative.startswith(("/", "../"))
            is_inside = not climbs and "%" not in relative  # a server may read %2e%2e as two dots
        else:
            relative = name.replace("\\", "/") if os.sep == "/" else name  # the rows may have been made on Windows
            location = os.path.realpath(os.path.join(self._root, relative))
            is_inside = PurePath(location).is_relative_to(self._root)  # `commonpath` raises for another drive

        if not is_inside and not self._allow_outside_root:
            detail = f"{_label(name)} is not read. Set `media_root`, or `allow_outside_root=True`."
            raise Unusable("media outside the root", detail)
        return location


class MediaReader(MediaFiles):
    """Paths are relative to the chosen root, or else to the data file's `folder`."""

    def __init__(self, choice: MediaChoice, folder: str | None) -> None:
        super().__init__(choice.root or folder, choice.allow_urls, choice.allow_outside_root)
        self._choice = choice

    def read(self, medium: Media) -> list[Picture]:
        """An image, or the chosen frames of a video."""
        if medium.kind == "image":
            return [self._read_image(medium.value)]
        return self._read_video(medium.value)

    def _read_image(self, value: object) -> Picture:
        max_pixels = self._choice.max_pixels
        if isinstance(value, Image.Image):
            pictures.check_pixels(value.width, value.height, "A picture", max_pixels)
        return pictures.read_header(self.content(value), _label(value), max_pixels)

    def _read_video(self, value: object) -> list[Picture]:
        frames = self._separate_frames(value)
        if frames is None:
            return self._read_video_file(value)
        if not frames:
            raise Unusable("missing media", f"{_label(value)} holds no frames.")
        choice = self._choice
        count = min(choice.max_frames, len(frames), math.ceil(len(frames) * choice.max_fps / choice.folder_fps))
        return [self._read_image(frames[steps * len(frames) // count]) for steps in range(count)]

    def _read_video_file(self, value: object) -> list[Picture]:
        choice = self._choice
        with self._open(value) as file, suppress(ModuleNotFoundError):
            from hf_dataprep.chat.video import read_frames  # PyAV is an extra, and slow to import

            return read_frames(file, _label(value), choice.max_frames, choice.max_fps, choice.max_pixels)
        # The row is not at fault, so it is neither skipped nor remembered as bad by a checkpoint.
        raise DataprepError(f'{_label(value)} is a video, which needs PyAV. In the clone, run: pip install ".[video]"')

    def _separate_frames(self, value: object) -> list[object] | None:
        """The frames of a video that is a list or a folder of images, or None if it is neither."""
        if isinstance(value, list | tuple):
            return list(value)
        if not isinstance(value, str) or _is_data_uri(value) or "\0" in value:
            return None
        folder = self._locate(value)
        if not os.path.isdir(folder):
            return None
        self.files_sought.add(folder)  # a new frame changes which of the others are chosen
        names = [name for name in os.listdir(folder) if _FRAME_FILE.fullmatch(name)]
        return [f"{value}/{name}" for name in sorted(names, key=_natural_order)]


def _is_url(name: str) -> bool:
    return "://" in name


def _is_data_uri(name: str) -> bool:
    return name.startswith("data:")


def _label(value: object) -> str:
    """How a message names a media value."""
    path = value.get("path") if isinstance(value, Mapping) else value
    if isinstance(path, str | os.PathLike) and not _is_data_uri(str(path)):
        return repr(str(path)[:200])
    return "An embedded file"


def _natural_order(name: str) -> list[str | int]:
    """A sort key that puts frame2.png before frame10.png."""
    runs = re.split(r"(\d+)", name)
    return [int(run) if run.isdecimal() else run.lower() for run in runs]
