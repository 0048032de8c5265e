"""A file's bytes as UTF-8, decompressed and transcoded, and cut between lines."""

import codecs
import io
import json
from collections.abc import Callable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, cast

import numpy as np
from xopen import xopen

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import Problem
from hf_dataprep.io.formats import blocks
from hf_dataprep.io.formats.table import refuse_foreign_content

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


# ---
# A file's bytes as UTF-8: decompressed and transcoded, whatever the file's name says.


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


# ---
# Cutting a stream of bytes between its lines.


ROW_TOO_LARGE = Problem(
    "row too large", f"A row may have {blocks.MAX_ROW_BYTES >> 20} MB. Split it, or check `Source(format=...)`."
)
NEWLINE = ord("\n")


class LineRun(NamedTuple):
    """About a block of whole lines, each ending in a newline."""

    data: bytes | None  # None stands for one line that is over the limit
    first_line: int


def count_newlines(data: bytes) -> int:
    """NumPy is several times faster at it than `bytes.count`, and lets other threads run."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == NEWLINE))


def line_start(file: BinaryIO, position: int) -> int:
    """Where the first line at or after `position` starts, or else the end of the file."""
    if position == 0:
        return 0
    offset = file.seek(position - 1)
    while data := file.read(1 << 16):
        if b"\n" in data:
            return offset + data.index(b"\n") + 1
        offset += len(data)
    return offset


def _with_newlines(content: Iterator[bytes], has_quoted_newlines: bool) -> Iterator[bytes]:
    """Turn the line ends of classic Mac OS, which some spreadsheets still write, into newlines."""
    for data in content:
        first_line, newline, _ = data.partition(b"\n")
        # A last byte does not count, since it may be the first half of a Windows line end.
        if b"\r" in first_line[:-1] and (has_quoted_newlines or not newline):
            yield data.replace(b"\r", b"\n")
            yield from (later.replace(b"\r", b"\n") for later in content)
            return
        yield data
        if newline:
            yield from content
            return


def _skip_rest_of_line(content: Iterator[bytes]) -> bytes:
    """Returns what was read past its end."""
    for data in content:
        _, newline, rest = data.partition(b"\n")
        if newline:
            return rest
    return b""


def _whole_lines(data: bytes) -> bytes:
    return data[: data.rfind(b"\n") + 1]


def line_runs(content: Iterator[bytes], has_quoted_newlines: bool = False) -> Iterator[LineRun]:
    """If the file is damaged, the whole lines before the damage still come out."""
    content = _with_newlines(content, has_quoted_newlines)
    held: list[bytes] = []
    held_bytes = 0
    line = 1
    try:
        for data in content:
            held_bytes += len(data)
            cut = data.rfind(b"\n") + 1
            if cut and held_bytes >= blocks.BLOCK_BYTES:
                run = b"".join([*held, memoryview(data)[:cut]])
                held = [data[cut:]]
                held_bytes = len(held[0])
                yield LineRun(run, line)
                line += count_newlines(run)
                continue
            held.append(data)
            if held_bytes > blocks.MAX_ROW_BYTES + blocks.BLOCK_BYTES:
                run = _whole_lines(b"".join(held))
                held.clear()
                if run:
                    yield LineRun(run, line)
                line += count_newlines(run)
                yield LineRun(None, line)
                line += 1
                held = [_skip_rest_of_line(content)]
                held_bytes = len(held[0])
    except DamagedFile as damage:
        run = _whole_lines(b"".join(held))
        if run:
            yield LineRun(run, line)
        raise DamagedFile(damage.cause, line + count_newlines(run)) from None
    run = b"".join(held)
    if run:
        yield LineRun(run if run.endswith(b"\n") else run + b"\n", line)
