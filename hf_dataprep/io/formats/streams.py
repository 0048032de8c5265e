"""A file's bytes as UTF-8: decompressed and transcoded, whatever the file's name says."""

import codecs
import io
import json
from collections.abc import Callable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, BinaryIO, cast

from xopen import xopen

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.formats.names import refuse_foreign_content

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

READ_BYTES = 1 << 18
_LETTERS_BEYOND_CHANCE = 16

_BZ2_FIRST_BLOCKS = (b"1AY&SY", b"\x17rE8P\x90")
_PARALLEL_ZSTD = b"\x50\x2a\x4d\x18"

# Bytes that an encoding cannot read become a surrogate, which is invalid in UTF-8, so the error can name their row.
_MARK_INVALID = "hf_dataprep.mark"
codecs.register_error(_MARK_INVALID, lambda error: ("\udcff", cast(UnicodeDecodeError, error).end))


class DamagedFile(Exception):
    """Reading cannot go on past this point. With a `reason` of its own, the `cause` includes the fix."""

    def __init__(self, cause: str, line: int | None = None, reason: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause.rstrip(".")
        self.line = line
        self.reason = reason


class WatchedReader(io.RawIOBase):
    """Reads up to `limit` bytes and shows them to `watch`, which keeps the digest. It never seeks."""

    def __init__(self, file: BinaryIO, watch: Callable[[bytes], None] | None = None, limit: int = 2**62) -> None:
        self._file = file
        self._watch = watch
        self._left = limit
        self._ahead = self._fetch(READ_BYTES)

    def _fetch(self, size: int) -> bytes:
        data = self._file.read(min(size, self._left))
        self._left -= len(data)
        if self._watch and data:
            self._watch(data)
        return data

    def readable(self) -> bool:
        return True

    def peek(self, size: int) -> bytes:
        """The first bytes, before anything is read."""
        return self._ahead[:size]

    def read(self, size: int = READ_BYTES) -> bytes:
        if not self._ahead:
            return self._fetch(size)
        data = self._ahead[:size]
        self._ahead = self._ahead[size:]
        return data

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)


def plain_bytes(file: WatchedReader | BinaryIO) -> Iterator[bytes]:
    while data := file.read(READ_BYTES):
        yield data


def _open_decompressed(file: WatchedReader) -> WatchedReader | BinaryIO:
    """The file itself, if it is not compressed."""
    head = file.peek(10)
    if head.startswith(b"BZh") and head[4:] not in _BZ2_FIRST_BLOCKS:  # xopen would take this text for bz2
        return file
    stream = xopen(cast(BinaryIO, file), "rb", threads=0, format="zst" if head.startswith(_PARALLEL_ZSTD) else None)
    return cast(BinaryIO, stream)


def _decompressed_bytes(file: WatchedReader) -> Iterator[bytes]:
    stream = _open_decompressed(file)
    if stream is file:
        yield from plain_bytes(file)
        return
    try:
        yield from plain_bytes(stream)
    except Exception as error:  # each codec has its own types
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        raise DamagedFile(str(error)) from None
    # The bz2 and xz readers stop without a word at a later stream whose start is damaged.
    if any(data.strip(b"\0") for data in plain_bytes(file)):
        raise DamagedFile("the rest of the file cannot be decompressed")


def _shown_encoding(head: bytes) -> str:
    """What the start of a file shows. Plain "utf-8" means that it shows nothing."""
    sample = head[:256]
    encoding = json.detect_encoding(sample)
    if encoding in ("utf-8-sig", "utf-16", "utf-32"):  # by a byte-order mark
        return encoding
    # Without a mark the first letters are not enough: text may start in any script, and UTF-8 may hold a stray zero.
    if sample.count(0) <= max(len(sample) // 16, 1):
        return "utf-8"
    if 0 not in sample[::2]:
        return "utf-16-le"
    return "utf-8" if 0 in sample[1::2] else "utf-16-be"


def is_plain_utf8(head: bytes) -> bool:
    """Whether a file that starts so is neither compressed nor in a wider encoding."""
    file = WatchedReader(io.BytesIO(head))
    return _open_decompressed(file) is file and _shown_encoding(head).startswith("utf-8")


def _transcoded(content: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    if encoding.startswith("utf-8"):
        yield from content
        return
    for text in codecs.iterdecode(content, encoding, _MARK_INVALID):
        yield text.encode(errors="surrogatepass")


def _is_plainly_utf8(data: bytes, code_page: str) -> bool:
    """Text in a code page of single bytes is hardly ever valid UTF-8 by chance, but a few letters in GBK can be."""
    try:
        text, _ = codecs.utf_8_decode(data, "strict", False)  # it may end in the middle of a letter
    except UnicodeDecodeError:
        return False
    has_single_bytes = len(bytes(range(128, 256)).decode(code_page, "replace")) == 128
    letters_beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    return letters_beyond_ascii >= (1 if has_single_bytes else _LETTERS_BEYOND_CHANCE)


def _refusing_utf8(content: Iterator[bytes], code_page: str) -> Iterator[bytes]:
    """An encoding that is given for a whole command may be meant for another file, and would garble this one."""
    for data in content:
        if _is_plainly_utf8(data, code_page):
            raise DataprepError(
                f"it is UTF-8, which {code_page} would garble. "
                "Leave out `Source(encoding=...)`, and save any other files as UTF-8."
            )
        yield data
        if not data.isascii():
            break
    yield from content


def _as_utf8(content: Iterator[bytes], shown: str, encoding: str | None) -> Iterator[bytes]:
    if encoding is None:
        return _transcoded(content, shown)
    named = codecs.lookup(encoding).name
    if not named.startswith("utf"):
        return _transcoded(_refusing_utf8(content, named), named) if shown == "utf-8" else _transcoded(content, shown)
    if named in ("utf-16", "utf-32") and shown != named:  # Python's codec wants a mark, or else the byte order
        named += "-be" if shown == "utf-16-be" else "-le"
    return _transcoded(content, named)


def utf8_bytes(file: WatchedReader, encoding: str | None = None) -> Iterator[bytes]:
    """The content, a part at a time, without a byte-order mark. Bytes that could not be decoded are invalid in it."""
    content = _decompressed_bytes(file)
    head = next(content, b"")
    refuse_foreign_content(head)
    content = _as_utf8(chain([head], content), _shown_encoding(head), encoding)
    yield next(content, b"").removeprefix(codecs.BOM_UTF8)
    yield from content
