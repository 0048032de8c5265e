"""Opening a remote file. fsspec fetches it in ranges of bytes, which not every server can give."""

from collections.abc import Callable
from typing import TYPE_CHECKING, BinaryIO, cast

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.storage.hub_quota import patiently

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

Fetcher = Callable[[int, int], bytes]

_NO_RANGES = "its server cannot send a part of a file. Download it, and name the copy."


def open_remote(filesystem: "AbstractFileSystem", path: str) -> BinaryIO:
    file = patiently(lambda: filesystem.open(path, "rb"))
    cache = getattr(file, "cache", None)
    if hasattr(cache, "fetcher"):
        file.cache.fetcher = _checked(file.cache.fetcher)
    return cast(BinaryIO, file)


def _checked(fetch: Fetcher) -> Fetcher:
    def fetch_checked(start: int, end: int) -> bytes:
        try:
            content = fetch(start, end)
        except ValueError as error:
            if "range requests" not in str(error):
                raise
            raise DataprepError(_NO_RANGES) from None
        # The Hub's filesystem would pass the whole file on as if it were that part.
        return content[start:end] if len(content) > end - start else content

    return fetch_checked
