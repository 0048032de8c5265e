"""Text files that are read whole: word lists, rank files, mixes and recipes."""

import os
from collections.abc import Iterator
from typing import TypeAlias

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.formats.streams import DamagedFile, WatchedReader, utf8_bytes
from hf_dataprep.io.rows.problems import INVALID_UTF8
from hf_dataprep.io.sources.source import Source, as_source
from hf_dataprep.io.storage.location import Location
from hf_dataprep.io.storage.names import without_credentials

MAX_FILE_BYTES = 256 << 20
_DOS_END_OF_FILE = b"\x1a"

SmallFile: TypeAlias = str | os.PathLike[str] | Source


def label_of(file: SmallFile) -> str:
    """For messages: as the user spelled it, without a URL's credentials."""
    given = os.fsdecode(as_source(file).location)
    return without_credentials(given) if "://" in given else given


def _content(file: SmallFile) -> Iterator[bytes]:
    source = as_source(file)
    location = Location.parse(source.location)
    label = label_of(file)
    line = 1
    try:
        with location.open() as stream:
            for data in utf8_bytes(WatchedReader(stream), source.encoding):
                yield data
                line += data.count(b"\n")
    except DamagedFile as damage:
        raise DataprepError(f"{label}, line {line}: damaged file ({damage.cause}). Fetch or export it again.") from None
    except DataprepError as error:
        raise DataprepError(f"{label}: {error}") from None
    except OSError as error:
        cause = "No such file or directory" if isinstance(error, FileNotFoundError) else error.strerror or str(error)
        raise DataprepError(f"{label} cannot be read: {without_credentials(cause)}. Check the path.") from None


def read_start(file: SmallFile) -> bytes:
    """The first part of the content, as UTF-8, for telling what kind of file it is."""
    return next(_content(file), b"")


def read_text(file: SmallFile, max_bytes: int = MAX_FILE_BYTES, keeps_invalid: bool = False) -> str:
    """However the file was compressed or encoded, with every line end as a newline.

    With `keeps_invalid`, bytes that cannot be decoded become lone surrogates.
    """
    content = bytearray()
    for data in _content(file):
        content += data
        if len(content) > max_bytes:
            raise DataprepError(f"{label_of(file)} is over the limit of {max_bytes >> 20} MB. Check the path.")
    content = content.removesuffix(_DOS_END_OF_FILE).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        return content.decode(errors="surrogateescape" if keeps_invalid else "strict")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataprepError(f"{label_of(file)}, line {line}: {INVALID_UTF8.reason}. {INVALID_UTF8.detail}") from None


def read_lines(file: SmallFile, max_bytes: int = MAX_FILE_BYTES, keeps_invalid: bool = False) -> list[str]:
    return read_text(file, max_bytes, keeps_invalid).split("\n")
