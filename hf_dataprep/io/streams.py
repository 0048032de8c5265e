"""A file's bytes as UTF-8: fetched, decompressed and transcoded, whatever the file's name says."""

import codecs
import io
import lzma
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa

from hf_dataprep.io import blocks

_READ_BYTES = 1 << 18
_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x50\x2a\x4d\x18": "zstd", b"\xfd7zXZ\x00": "xz"}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Bytes that an encoding cannot read become a surrogate, which is invalid in UTF-8, so the error can name their row.
codecs.register_error("hf_dataprep.mark", lambda error: ("\udcff", error.end))


class DamagedFile(Exception):
    """Reading cannot go on past this point. With a `reason` of its own, the `cause` includes the fix."""

    def __init__(self, cause: str, line: int = 0, reason: str | None = None) -> None:
        super().__init__(cause)
        self.cause, self.line, self.reason = cause.rstrip("."), line, reason

    def as_block(self) -> blocks.Block:
        fix = "" if self.reason else " Fetch or export the file again."
        detail = f"Nothing can be read from here on: {self.cause}.{fix}"
        return blocks.RowsBlock([blocks.Problem(self.reason or "damaged file", detail)], 0, [self.line])


class WatchedReader(io.RawIOBase):
    """Shows each piece that is read to `watch`, which keeps the digest and the progress bar. It never seeks."""

    def __init__(self, file: IO[bytes], watch: Callable[[bytes], object] = len, limit: int = 2**62) -> None:
        self._file, self._watch, self._left = file, watch, limit
        self.head = self._unread = file.read(min(10, limit))

    def readable(self) -> bool:
        return True

    def read(self, size: int = _READ_BYTES) -> bytes:
        data, self._unread = self._unread + self._file.read(min(size, self._left) - len(self._unread)), b""
        self._left -= len(data)
        self._watch(data)
        return data


def _codec(head: bytes) -> str | None:
    if head[:3] == b"BZh" and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return "bz2"
    return next((codec for magic, codec in _MAGIC.items() if head.startswith(magic)), None)


def _decompress(file: WatchedReader) -> Any:
    if (codec := _codec(file.head)) == "xz":
        return lzma.LZMAFile(file)  # type: ignore[arg-type]
    return pa.CompressedInputStream(pa.PythonFile(file, "r"), codec) if codec else file


def has_plain_lines(head: bytes) -> bool:
    """Whether a file that starts so can be cut at any newline byte."""
    return not _codec(head) and _detect_encoding(head) == "utf-8" and (b"\n" in head or b"\r" not in head)


def line_start(file: IO[bytes], position: int) -> int:
    """Where the first line at or after `position` starts."""
    at = file.seek(max(position - 1, 0))
    while position and (data := file.read(1 << 16)):
        if b"\n" in data:
            return at + data.index(b"\n") + 1
        at += len(data)
    return at


def _detect_encoding(head: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    sample = head[:256]
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) > max(len(sample) // 16, 1) and min(even, odd) == 0:
        return "utf-16-le" if odd else "utf-16-be"
    return "utf-8"


def _decoder(head: bytes, encoding: str | None) -> tuple[codecs.IncrementalDecoder | None, bool]:
    """None for UTF-8, and whether the file may yet show itself to be that.

    One `--encoding` covers all of a command's files, so a code page gives way to a file that is plainly Unicode.
    """
    shown, named = _detect_encoding(head), codecs.lookup(encoding or "utf-8").name
    is_code_page = not named.startswith("utf")
    name = shown if encoding is None or (is_code_page and shown != "utf-8") else named
    if name in ("utf-16", "utf-32") and shown != name:  # Python's codec wants a mark
        name += "-be" if shown == "utf-16-be" else "-le"
    decoder = None if name.startswith("utf-8") else codecs.getincrementaldecoder(name)("hf_dataprep.mark")
    return decoder, is_code_page and shown == "utf-8"


def _starts_as_utf8(piece: bytes) -> bool:
    try:
        return not codecs.utf_8_decode(piece, "strict", False)[0].isascii()
    except UnicodeDecodeError:
        return False


def utf8_pieces(file: WatchedReader, encoding: str | None = None, may_be_compressed: bool = True) -> Iterator[bytes]:
    """The content in pieces, without a byte-order mark."""
    stream = _decompress(file) if may_be_compressed else file

    def read() -> bytes:
        try:
            return bytes(stream.read(_READ_BYTES))
        except (OSError, EOFError, lzma.LZMAError) as error:
            if stream is file or getattr(error, "errno", None):
                raise
            raise DamagedFile(str(error)) from None

    piece, mark = read(), codecs.BOM_UTF8
    decoder, may_be_utf8 = _decoder(piece, encoding)
    while piece:
        if may_be_utf8 and not piece.isascii():
            decoder, may_be_utf8 = None if _starts_as_utf8(piece) else decoder, False
        following = piece if decoder is None else decoder.decode(piece).encode(errors="surrogatepass")
        yield following.removeprefix(mark)
        piece, mark = read(), b""
    if decoder is not None:
        yield decoder.decode(b"", final=True).encode(errors="surrogatepass")


def line_runs(pieces: Iterator[bytes], has_quoted_newlines: bool = False) -> Iterator[tuple[bytes | None, int]]:
    """Runs of whole lines, each ending in a newline, with their first line's number. None is an oversized line."""
    held: list[Any] = []
    size, line, oversized, newline = 0, 1, False, b""
    damage = None
    try:
        for piece in pieces:
            first = piece[: piece.find(b"\n")] if has_quoted_newlines else b""
            newline = newline or b"\r" * (b"\r" in first[:-1])
            newline = newline or (b"\n" if b"\n" in piece else b"\r" * (b"\r" in piece[:-1]))
            if newline == b"\r":  # classic Mac OS, which some spreadsheets still write
                piece = piece.replace(b"\r", b"\n")
            if oversized:
                _, found, piece = piece.partition(b"\n")
                oversized = not found
            size += len(piece)
            cut = piece.rfind(b"\n") + 1 if size >= blocks.BLOCK_BYTES else 0
            if cut:
                run = b"".join([*held, memoryview(piece)[:cut]])
                held, size = [piece[cut:]], len(piece) - cut
                yield run, line
                line += int(np.count_nonzero(np.frombuffer(run, np.uint8) == 10))
                continue
            held.append(piece)
            if size > blocks.MAX_ROW_BYTES + blocks.BLOCK_BYTES:
                run = b"".join(held)
                run = run[: run.rfind(b"\n") + 1]
                yield run, line
                line += run.count(b"\n") + 1
                yield None, line - 1
                held, size, oversized = [], 0, True
    except DamagedFile as error:
        damage = error
    run = b"".join(held)
    if not run.endswith(b"\n"):
        run = run[: run.rfind(b"\n") + 1] if damage or not run else run + b"\n"
    if run:
        yield run, line
    if damage:
        raise DamagedFile(damage.cause, line + run.count(b"\n"))


def is_utf8(data: bytes) -> bool:
    offsets = pa.py_buffer(np.array([0, len(data)], np.int64))
    try:
        pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(data)]).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
