"""An open file as a reader gets it: decompressed and transcoded, whatever its name says."""

import codecs
import io
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Set
from contextlib import ExitStack
from itertools import chain
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, TypeVar, cast

import numpy as np
import xxhash
from xopen import xopen

from hf_dataprep.core.workers import NoProgress, Progress
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import Problem
from hf_dataprep.io.atomic import naming_failures
from hf_dataprep.io.formats.names import refuse_foreign_content

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


Item = TypeVar("Item")

READ_BYTES = 1 << 18
_HEAD_BYTES = 512  # enough for the mark of any foreign kind
_LETTERS_BEYOND_CHANCE = 16
_EVERYTHING = 2**62  # bytes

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

    def as_problem(self) -> Problem:
        """The unreadable rest of a file counts as one row."""
        fix = "" if self.reason else " Fetch or export the file again."
        return Problem(self.reason or "damaged file", f"Nothing can be read from here on: {self.cause}.{fix}")


class _WatchedReader(io.RawIOBase):
    """Reads up to `limit` bytes and shows them to `watch`, which keeps the digest. It never seeks."""

    def __init__(self, file: BinaryIO, watch: Callable[[bytes], None] | None = None, limit: int = _EVERYTHING) -> None:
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


def _plain_bytes(file: _WatchedReader | BinaryIO) -> Iterator[bytes]:
    while data := file.read(READ_BYTES):
        yield data


def _open_decompressed(file: _WatchedReader) -> _WatchedReader | BinaryIO:
    """The file itself, if it is not compressed."""
    head = file.peek(10)
    if head.startswith(b"BZh") and head[4:] not in _BZ2_FIRST_BLOCKS:  # xopen would take this text for bz2
        return file
    stream = xopen(cast(BinaryIO, file), "rb", threads=0, format="zst" if head.startswith(_PARALLEL_ZSTD) else None)
    return cast(BinaryIO, stream)


def _decompressed_bytes(file: _WatchedReader) -> Iterator[bytes]:
    stream = _open_decompressed(file)
    if stream is file:
        yield from _plain_bytes(file)
        return
    try:
        yield from _plain_bytes(stream)
    except Exception as error:  # each codec has its own types
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        raise DamagedFile(str(error)) from None
    # The bz2 and xz readers stop without a word at a later stream whose start is damaged.
    if any(data.strip(b"\0") for data in _plain_bytes(file)):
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


def _utf8_bytes(file: _WatchedReader, encoding: str | None) -> Iterator[bytes]:
    content = _decompressed_bytes(file)
    head = next(content, b"")
    refuse_foreign_content(head)
    content = _as_utf8(chain([head], content), _shown_encoding(head), encoding)
    yield next(content, b"").removeprefix(codecs.BOM_UTF8)
    yield from content


def count_newlines(data: bytes) -> int:
    """NumPy is several times faster at it than `bytes.count`, and lets other threads run."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


class ReadSettings(NamedTuple):
    """What a reader knows of a file, beyond its bytes."""

    format: str | None = None
    is_format_given: bool = False  # by the user, as the next four are
    encoding: str | None = None
    delimiter: str | None = None
    header_line: int | None = None
    split: str | None = None
    wanted_columns: Set[str] = frozenset()  # in lower case. They tell a header from a title, and a row from a wrapper
    warn: Callable[[str], None] = lambda message: None
    source_name: str = ""  # the `source` of a document's row


class OpenFile:
    """A file, or one span of it, to be read by one of `text`, `content` and `out_of_order`.

    It keeps the digest of the stored bytes, the count of a span's lines and the progress bar in step with the reading.
    """

    def __init__(
        self,
        file: BinaryIO,
        settings: ReadSettings,
        span: tuple[int, int] | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.settings = settings
        self.is_whole = span is None
        self.start, self.end = span or (0, _EVERYTHING)
        self.digest = xxhash.xxh3_128()
        self.lines = 0
        self._file = file
        self._progress = progress or NoProgress()
        self._bytes_seen = 0

    def text(self) -> Iterator[bytes]:
        """As UTF-8 without a byte-order mark, a part at a time. Of a span, it gives the lines that start in it.

        Bytes that could not be decoded are invalid in it.
        """
        if self.is_whole:
            return _utf8_bytes(_WatchedReader(self._file, self._see), self.settings.encoding)
        start = self._line_start(self.start)
        end = self._line_start(self.end)
        self._file.seek(start)
        reader = _WatchedReader(self._file, self._see_lines, limit=end - start)
        return _utf8_bytes(reader, None) if start == 0 else _plain_bytes(reader)

    def content(self) -> Iterator[bytes]:
        """The file or exactly its span, decompressed but not transcoded, a part at a time."""
        if self.start:
            self._file.seek(self.start)
        reader = _WatchedReader(self._file, self._see, limit=self.end - self.start)
        refuse_foreign_content(reader.peek(_HEAD_BYTES), may_be_binary=True)
        return _decompressed_bytes(reader)

    def out_of_order(self, parse: Callable[[BinaryIO], Iterator[Item]], magic: bytes) -> Iterator[Item]:
        """What `parse` gives for the file as it is stored, in which it may seek. Such files may start with `magic`.

        The digest takes a read of its own here, which follows the parser for the sake of the progress bar.
        """
        with ExitStack() as stack:
            file = self._file
            if not file.seekable():
                file = cast(BinaryIO, stack.enter_context(tempfile.TemporaryFile()))
                with naming_failures(tempfile.gettempdir()):
                    shutil.copyfileobj(self._file, file)
                file.seek(0)
            if self.start == 0:
                head = file.read(_HEAD_BYTES)
                file.seek(0)
                if not head.startswith(magic):
                    refuse_foreign_content(head)
            for item in parse(file):
                yield item
                self._see_up_to(file.tell(), file)
            self._see_up_to(self.end, file)

    def plain_head(self) -> bytes | None:
        """Its first bytes, if it can be cut at newlines as it is stored: it is UTF-8, and not compressed."""
        if self.settings.encoding:
            return None
        head = self._file.read(1 << 16)
        reader = _WatchedReader(io.BytesIO(head))
        is_plain_utf8 = _open_decompressed(reader) is reader and _shown_encoding(head).startswith("utf-8")
        has_mac_line_ends = b"\r" in head and b"\n" not in head
        return head if is_plain_utf8 and not has_mac_line_ends else None

    def has_second_line(self) -> bool:
        self._file.seek(self._line_start(1))
        return bool(self._file.read(1))

    def _line_start(self, position: int) -> int:
        """Where the first line at or after `position` starts, or else the end of the file."""
        if position == 0:
            return 0
        offset = self._file.seek(position - 1)
        while data := self._file.read(1 << 16):
            if b"\n" in data:
                return offset + data.index(b"\n") + 1
            offset += len(data)
        return offset

    def _see(self, data: bytes) -> None:
        self.digest.update(data)
        self._progress.update(len(data))
        self._bytes_seen += len(data)

    def _see_lines(self, data: bytes) -> None:
        self._see(data)
        self.lines += count_newlines(data)

    def _see_up_to(self, stop: int, file: BinaryIO) -> None:
        """It leaves the file's position where it was."""
        parser_position = file.tell()
        position = file.seek(self.start + self._bytes_seen)
        while position < min(stop, self.end) and (data := file.read(min(1 << 20, self.end - position))):
            self._see(data)
            position += len(data)
        file.seek(parser_position)
