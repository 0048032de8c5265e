"""From a row's media values to encoded pictures, reading nothing that the user has not allowed."""

import base64
import io
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

from PIL import Image

from hf_dataprep.chat.media import pictures
from hf_dataprep.chat.media.pictures import Picture
from hf_dataprep.chat.model import Media, Unusable
from hf_dataprep.chat.options import EncodingOptions

MAX_IMAGE_BYTES = 256 << 20
_FRAME_FILE = re.compile(r"[^.].*\.(jpe?g|png|webp|gif|bmp|tiff?|avif)", re.IGNORECASE)


def _natural_order(name: str) -> list[Any]:
    return [int(piece) if i % 2 else piece.lower() for i, piece in enumerate(re.split(r"(\d+)", name))]


def _label(value: Any) -> str:
    path = value.get("path") if isinstance(value, Mapping) else value
    is_named = isinstance(path, str | os.PathLike) and not str(path).startswith("data:")
    return repr(str(path)[:200]) if is_named else "An embedded file"


class MediaReader:
    """Paths are relative to `media_root`, or else to the data file's `folder`, or else to the working folder."""

    def __init__(self, options: EncodingOptions, folder: str | None) -> None:
        self._options = options
        self.folders_read: set[str] = set()
        root = (options.media_root or folder or ".").removeprefix("file://")
        self._root = root.rstrip("/") if "://" in root else os.path.realpath(os.path.expanduser(root))

    def _locate(self, path: str) -> str:
        options, root = self._options, self._root
        path = path.removeprefix("file://")
        if "://" in path or "::" in path:
            if (
                options.allow_urls
                and path.startswith(("http://", "https://", "s3://", "gs://", "hf://"))
                and "::" not in path
            ):
                return path
            raise Unusable(
                "media at a URL", f"{_label(path)} is not fetched. For web and bucket URLs, use --allow-urls."
            )
        if "://" in root:
            relative = posixpath.normpath(path)
            full, is_inside = f"{root}/{relative}", not re.match(r"/|\.\.(/|$)", relative) and "%" not in relative
        else:
            full = os.path.realpath(os.path.join(root, path.replace("\\", "/") if os.sep == "/" else path))
            is_inside = os.path.commonpath([root, full]) == root
        if not (is_inside or options.allow_outside_root):
            raise Unusable(
                "media outside the root", f"{_label(path)} is not read. Set --media-root, or --allow-outside-root."
            )
        return full

    @contextmanager
    def _open(self, value: Any) -> Iterator[IO[bytes]]:
        label = _label(value)
        value = value.get("bytes") or value.get("path") if isinstance(value, Mapping) else value
        if not value or not isinstance(value, bytes | str | os.PathLike):
            raise Unusable("missing media", f"An entry is {value!r:.60}, not a path, bytes or a picture.")
        try:
            if isinstance(value, bytes):
                yield io.BytesIO(value)
            elif str(value).startswith("data:"):
                yield io.BytesIO(base64.b64decode(str(value).partition(",")[2]))
            elif "://" in (path := self._locate(str(value))):
                import fsspec

                filesystem, path = fsspec.url_to_fs(path)
                with filesystem.open(path, "rb") as file:
                    yield file
            elif os.path.isfile(path):
                self.folders_read.add(os.path.dirname(path))
                with open(path, "rb") as file:
                    yield file
            else:
                raise Unusable("missing media", f"{label} is no file under the media root. Check --media-root.")
        except (OSError, ValueError, ImportError) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise Unusable("missing media", f"{label} cannot be read: {cause}.") from None

    def _image(self, value: Any) -> Picture:
        if isinstance(value, Image.Image):
            pictures.check_pixels(*value.size, "A picture", self._options.max_pixels)
            value = pictures.encode(value, lossless=True)
        with self._open(value) as file:
            data = file.read(MAX_IMAGE_BYTES + 1)
        if len(data) > MAX_IMAGE_BYTES:
            raise Unusable("image too large", f"{_label(value)} is over {MAX_IMAGE_BYTES >> 20} MB. Shrink it.")
        return pictures.inspect(data, _label(value), self._options.max_pixels)

    def _frame_files(self, value: Any) -> list[Any] | None:
        if isinstance(value, list | tuple):
            return list(value)
        if (
            not isinstance(value, str)
            or value.startswith("data:")
            or "\0" in value
            or not os.path.isdir(folder := self._locate(value))
        ):
            return None
        names = sorted(filter(_FRAME_FILE.fullmatch, os.listdir(folder)), key=_natural_order)
        return [f"{value}/{name}" for name in names]

    def read(self, medium: Media) -> list[Picture]:
        """An image, or a video's chosen frames."""
        if medium.kind == "image":
            return [self._image(medium.value)]
        from hf_dataprep.chat.media import videos

        options = self._options
        if (files := self._frame_files(medium.value)) is None:
            with self._open(medium.value) as file:
                return videos.read_frames(
                    file, _label(medium.value), options.max_num_frame, options.max_fps, options.max_pixels
                )
        if not files:
            raise Unusable("missing media", f"{_label(medium.value)} holds no frames.")
        numbers = videos.folder_frame_numbers(len(files), options.folder_fps, options.max_num_frame, options.max_fps)
        return [self._image(files[number]) for number in numbers]
