"""WARC and WET files. Each page that was fetched is a document, which is read by its content type."""

import codecs
import mmap
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import BinaryIO, Literal, NamedTuple, cast

from fastwarc.warc import ArchiveIterator, HeaderMap, WarcRecord, WarcRecordType

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import Problem
from hf_dataprep.io.formats import blocks
from hf_dataprep.io.formats.blocks import Block
from hf_dataprep.io.formats.documents import DAMAGED, TOO_LARGE, Document, DocumentsBlock, naming
from hf_dataprep.io.formats.names import ARC_FILE, ARC_MAGIC, WAT_FILE
from hf_dataprep.io.formats.streams import DamagedFile, OpenFile

_PAGES = WarcRecordType.response | WarcRecordType.resource | WarcRecordType.conversion
_OTHER_SCHEMES = ("metadata:", "dns:", "urn:", "whois:")  # a crawler's own logs, look-ups and screenshots
_UNSPECIFIC_TYPES = ("", "application/octet-stream", "binary/octet-stream")
_PASSWORD = re.compile(r"(?<=://)[^/?#]*@")
_CHARSET = re.compile(r"charset\s*=\s*[\"']?([\w.:-]+)", re.IGNORECASE)
_PROBLEM_BYTES = 1024  # so that a block with no documents also ends

_GZIP_MAGIC = b"\x1f\x8b\x08"
_HEADER_BYTES = 4096
_SEARCHED_BYTES = 4 << 20


class Reading(NamedTuple):
    """How a content type is read."""

    extractor: str | None
    is_binary: bool


def crawl_blocks(file: OpenFile, readings: Mapping[str, Reading]) -> Iterator[Block]:
    """`readings` are by content type. If the file is damaged, the pages before the damage still come out."""
    held: list[Document | Problem] = []
    size = 0
    try:
        for page in _pages(file, readings):
            held.append(page)
            size += len(page.content) if isinstance(page, Document) else _PROBLEM_BYTES
            if size >= blocks.BLOCK_BYTES:
                yield DocumentsBlock(held, size, names_sources=True)
                held = []
                size = 0
    except DamagedFile:
        if held:
            yield DocumentsBlock(held, size, names_sources=True)
        raise
    if held:
        yield DocumentsBlock(held, size, names_sources=True)


def _pages(file: OpenFile, readings: Mapping[str, Reading]) -> Iterator[Document | Problem]:
    has_pages = False
    has_json_metadata = False
    for kind, headers, content in _records(file):
        url = _PASSWORD.sub("", (headers.get("WARC-Target-URI") or "").strip("<>"), count=1)  # wget adds the brackets
        if kind & _PAGES and not url.startswith(_OTHER_SCHEMES):
            has_pages = True
            page = TOO_LARGE if content is None else _page(url, headers, content, readings)
            yield naming(url, page) if isinstance(page, Problem) else page
        elif kind == WarcRecordType.metadata and headers.get("Content-Type") == "application/json":
            has_json_metadata = True
    if has_json_metadata and not has_pages and file.is_whole:
        raise DataprepError(f"it is {WAT_FILE}.")


class _Stream:
    """Parts of a file, as fastwarc reads them. A failure ends it, and is kept, since fastwarc would change its type."""

    def __init__(self, parts: Iterator[bytes]) -> None:
        self._parts = parts
        self._left = b""
        self._position = 0
        self.failure: BaseException | None = None

    def read(self, size: int) -> bytes:
        if not self._left and not self.failure:
            try:
                self._left = next(self._parts, b"")
            except BaseException as error:
                self.failure = error
        data = self._left[:size]
        self._left = self._left[size:]
        self._position += len(data)
        return data

    def tell(self) -> int:
        return self._position


def _records(file: OpenFile) -> Iterator[tuple[WarcRecordType, HeaderMap, bytes | None]]:
    """The content is None where it is too large. fastwarc does not itself notice a file that was cut short."""
    parts = file.content()
    head = next(parts, b"")
    if head.startswith(ARC_MAGIC):
        raise DataprepError(f"it is {ARC_FILE}.")
    if head and not head.lstrip().startswith(b"WARC/"):
        raise DataprepError("it is no WARC file. Check its name, or `Source(format=...)`.")
    stream = _Stream(chain([head], parts))
    try:
        records = ArchiveIterator(cast(BinaryIO, stream), parse_http=False, stream_detect=False, buffer_size=1 << 18)
        for record in records:
            size = record.content_length
            content = record.reader.read(size) if size <= blocks.MAX_ROW_BYTES else None
            size_found = record.consume() if content is None else len(content)
            if size_found < size or "Content-Length" not in record.headers:
                raise stream.failure or DamagedFile("it ends in the middle of a record")
            yield record.record_type, record.headers, content
    except OSError as error:
        raise stream.failure or DamagedFile(str(error)) from None
    if stream.failure:
        raise stream.failure


def _page(url: str, headers: HeaderMap, content: bytes, readings: Mapping[str, Reading]) -> Document | Problem:
    content_type = headers.get("Content-Type") or ""
    is_http = content_type.startswith("application/http")
    if is_http:
        try:
            http_headers = _response(content, "none").http_headers
        except OSError as error:
            return Problem(DAMAGED, f"{error}.")
        if problem := _problem_of_status(http_headers.status_code):
            return problem
        content_type = http_headers.get("Content-Type") or ""

    media_type = content_type.partition(";")[0].strip().lower()
    if media_type in _UNSPECIFIC_TYPES:  # Common Crawl notes what the content looks like
        media_type = headers.get("WARC-Identified-Payload-Type") or media_type
    if media_type not in readings:
        return Problem("not a document", f"Its content type is {media_type or 'not stated'}.")
    if url.endswith("/robots.txt"):
        return Problem("not a document", "It holds a site's rules for crawlers.")

    body = _body(content) if is_http else content
    if isinstance(body, Problem):
        return body
    extractor, is_binary = readings[media_type]
    flag = "cut short by the crawler" if "WARC-Truncated" in headers else None
    return Document(body, extractor, None if is_binary else _encoding(content_type), url, flag=flag)


def _problem_of_status(status: int | None) -> Problem | None:
    """206 gives only a part of a page."""
    if status in (200, 203):
        return None
    return Problem("redirect" if status and 300 <= status < 400 else "HTTP error", f"Its status is {status}.")


def _response(content: bytes, decoding: Literal["none", "all"]) -> WarcRecord:
    """Apart from the file, since a body that cannot be decoded would end fastwarc's reading of that."""
    record = WarcRecord()
    record.set_bytes_content(content)
    record.is_http = True
    record.parse_http(auto_decode=decoding, strict_mode=False)
    return record


def _body(content: bytes) -> bytes | Problem:
    try:
        reader = _response(content, "all").reader
        parts = []
        size = 0
        while part := reader.read(1 << 20):
            parts.append(part)
            size += len(part)
            if size > blocks.MAX_ROW_BYTES:
                return TOO_LARGE
        return b"".join(parts)
    except OSError as error:
        # Common Crawl's older files hold decoded bodies under headers that still name an encoding.
        stored = _response(content, "none").reader.read(len(content))
        is_decoded = stored.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"<", b"%PDF"))
        return stored if is_decoded else Problem(DAMAGED, f"{error}.")


def _encoding(content_type: str) -> str | None:
    stated = _CHARSET.search(content_type)
    return stated[1] if stated else None


def record_starts(file: BinaryIO, positions: Iterable[int]) -> list[int]:
    """Where a local file can be cut: the first record soon after each position, where there is one.

    A page may itself hold a WARC, so only a record that names this file's first record counts.
    """
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as stored:
        is_zipped = stored[:3] == _GZIP_MAGIC
        first_id = re.search(rb"WARC-Record-ID: *(\S+)", _header_at(stored, 0, is_zipped))
        if first_id is None:
            return []
        magic = _GZIP_MAGIC if is_zipped else b"WARC/1."
        mark = b"\nWARC-Warcinfo-ID: " + first_id[1]
        starts = set()
        for position in positions:
            end = position + _SEARCHED_BYTES
            while (start := stored.find(magic, position, end)) >= 0:
                if mark in _header_at(stored, start, is_zipped):
                    starts.add(start)
                    break
                position = start + 1
    return sorted(starts)


def _header_at(stored: mmap.mmap, start: int, is_zipped: bool) -> bytes:
    """Empty if no record starts there."""
    head = stored[start : start + _HEADER_BYTES]
    if is_zipped:
        with suppress(zlib.error):
            head = zlib.decompressobj(wbits=31).decompress(head, _HEADER_BYTES)
    elif start and stored[start - 4 : start] != b"\r\n\r\n":
        return b""
    return head.partition(b"\r\n\r\n")[0] if head.startswith(b"WARC/1.") else b""
