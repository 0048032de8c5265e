"""From a row's media values to encoded pictures, reading nothing that the user has not allowed."""

import base64
import io
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import PurePath
from typing import IO

from PIL import Image

from hf_dataprep.chat import pictures
from hf_dataprep.chat.messages import Media, Unusable
from hf_dataprep.chat.options import EncodingOptions
from hf_dataprep.chat.pictures import Picture

MAX_IMAGE_BYTES = 256 << 20
_FETCHED_SCHEMES = ("http://", "https://", "s3://", "gs://", "hf://")
_FRAME_FILE = re.compile(r"[^.].*\.(jpe?g|png|webp|gif|bmp|tiff?|avif)", re.IGNORECASE)  # and not a hidden one


class MediaReader:
    """Paths are relative to `media_root`, or else to the data file's `folder`, or else to the working folder."""

    def __init__(self, options: EncodingOptions, folder: str | None) -> None:
        self._options = options
        self.folders_read: set[str] = set()  # so that saving the packs never replaces one of them
        self.files_sought: set[str] = set()  # found or not, so that a checkpoint is redone when one of them changes

        root = os.fspath(options.media_root or folder or ".").removeprefix("file://")
        self._root = root.rstrip("/") if _is_url(root) else os.path.realpath(os.path.expanduser(root))

    def read(self, medium: Media) -> list[Picture]:
        """An image, or the chosen frames of a video."""
        if medium.kind == "image":
            return [self._read_image(medium.value)]
        return self._read_video(medium.value)

    def _read_image(self, value: object) -> Picture:
        max_pixels = self._options.max_pixels
        if isinstance(value, Image.Image):
            pictures.check_pixels(value.width, value.height, "A picture", max_pixels)
            value = pictures.encode_png(value)
        with self._open(value) as file:
            data = file.read(MAX_IMAGE_BYTES + 1)
        if len(data) > MAX_IMAGE_BYTES:
            raise Unusable("image too large", f"{_label(value)} is over {MAX_IMAGE_BYTES >> 20} MB. Shrink it.")
        return pictures.inspect(data, _label(value), max_pixels)

    def _read_video(self, value: object) -> list[Picture]:
        from hf_dataprep.chat import video  # PyAV is slow to import

        options = self._options
        frames = self._separate_frames(value)
        if frames is None:
            with self._open(value) as file:
                return video.read_frames(
                    file, _label(value), options.max_num_frame, options.max_fps, options.max_pixels
                )
        if not frames:
            raise Unusable("missing media", f"{_label(value)} holds no frames.")
        numbers = video.folder_frame_numbers(len(frames), options.folder_fps, options.max_num_frame, options.max_fps)
        return [self._read_image(frames[number]) for number in numbers]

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
            raise Unusable("missing media", f"{label} is no file under the media root. Check `media_root`.")
        self.folders_read.add(os.path.dirname(location))
        return open(location, "rb")

    def _locate(self, name: str) -> str:
        """The full path or URL that a row names, if the options allow reading it."""
        name = name.removeprefix("file://")
        is_chained = "::" in name  # fsspec would open one file system through another
        if _is_url(name) or is_chained:
            if self._options.allow_urls and name.startswith(_FETCHED_SCHEMES) and not is_chained:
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

        if not is_inside and not self._options.allow_outside_root:
            detail = f"{_label(name)} is not read. Set `media_root`, or `allow_outside_root=True`."
            raise Unusable("media outside the root", detail)
        return location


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
