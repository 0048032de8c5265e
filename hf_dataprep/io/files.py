"""An input that is a file: local, remote, or a pipe."""

import errno
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Set
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import BinaryIO, cast

import xxhash

from hf_dataprep.core.workers import Progress
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import Problem
from hf_dataprep.io.atomic import naming_failures
from hf_dataprep.io.formats.blocks import Block, RowsBlock
from hf_dataprep.io.formats.json_files import is_line_delimited, json_blocks
from hf_dataprep.io.formats.json_lines import json_line_blocks
from hf_dataprep.io.formats.plain_text import document_blocks, line_blocks, refusing_hard_wraps
from hf_dataprep.io.formats.sheets import csv_blocks
from hf_dataprep.io.formats.streams import (
    DamagedFile,
    WatchedReader,
    count_newlines,
    is_plain_utf8,
    line_start,
    plain_bytes,
    utf8_bytes,
)
from hf_dataprep.io.formats.table import (
    FORMATS,
    Format,
    ReadSettings,
    describe_foreign_name,
    format_of,
    refuse_foreign_content,
)
from hf_dataprep.io.inputs import EndOfSpan, Input, Span
from hf_dataprep.io.location import Location, without_credentials
from hf_dataprep.io.replays import SLOW_TO_DECOMPRESS, Replays
from hf_dataprep.io.source import Source

logger = logging.getLogger(__name__)

NAME_THE_FORMAT = f"Set `Source(format=...)` to one of {', '.join(FORMATS)}."

_READ_OUT_OF_ORDER = ("parquet", "arrow", "excel")
_EVERYTHING = Span(0, 2**62)


class _Tally:
    """Keeps the digest, the count of lines and the progress bar in step with the bytes that are read."""

    def __init__(self, progress: Progress, counts_lines: bool) -> None:
        self._progress = progress
        self._counts_lines = counts_lines
        self._digest = xxhash.xxh3_128()
        self._lines = 0
        self.size = 0

    def add(self, data: bytes) -> None:
        self._digest.update(data)
        self._progress.update(len(data))
        self.size += len(data)
        if self._counts_lines:
            self._lines += count_newlines(data)

    def end(self) -> EndOfSpan:
        return EndOfSpan(self._digest.hexdigest(), self._lines)


class FileInput(Input):
    """`wanted_columns` are in lower case. `named_folder` is the source in which the file was found."""

    can_travel = True
    replays: Replays | None = None  # set by a corpus that may read it again

    def __init__(
        self,
        location: Location,
        size: int | None,
        source: Source,
        wanted_columns: Set[str] = frozenset(),
        named_folder: Location | None = None,
    ) -> None:
        self.location = location
        self.size = size
        self.name = location.public_name
        self.label = location.label if location.is_local else self.name
        self.locations = (location, named_folder) if named_folder else (location,)
        self.folder = os.path.dirname(location.path) if location.is_local else location.parent.url
        self._source = source
        self._wanted_columns = wanted_columns
        self._warnings_given: set[str] = set()
        self._format = source.format or format_of(location.path)
        self._check_name()

    def _check_name(self) -> None:
        if self._format is not None:
            return
        foreign = describe_foreign_name(self.location.path)
        if foreign:
            raise DataprepError(f"{self.label}: it is {foreign}.")
        raise DataprepError(f"{self.label}: its name does not tell its format. {NAME_THE_FORMAT}")

    def _warn(self, message: str) -> None:
        """Once, however often the file is read."""
        if message not in self._warnings_given:
            self._warnings_given.add(message)
            logger.warning("%s: %s", self.label, message)

    def _open(self) -> AbstractContextManager[BinaryIO]:
        return self.location.open()

    def _unreadable(self, error: Exception) -> DataprepError:
        cause = getattr(error, "strerror", None) or without_credentials(str(error))
        return DataprepError(f"{self.label} cannot be read: {cause}. Check the file and your access to it.")

    def version(self) -> str | None:
        stamp = self.location.stamp()
        if stamp is None:
            return None
        source = self._source
        settings = (self._format, source.format, source.encoding, source.delimiter, source.header_line, source.split)
        return repr((self.location.url, stamp, settings, sorted(self._wanted_columns)))

    def spans(self, shard_bytes: int) -> list[Span] | None:
        size = self.size or 0
        if size <= shard_bytes or not self._can_be_cut(size):
            return None
        count = -(-size // shard_bytes)
        return [Span(size * number // count, size * (number + 1) // count) for number in range(count)]

    def _can_be_cut(self, size: int) -> bool:
        if self._format == "parquet":
            return True
        if self._format not in ("json", "jsonl", "text") or self._source.encoding:
            return False
        try:
            with self._open() as file:
                head = file.read(1 << 16)
                has_mac_line_ends = b"\r" in head and b"\n" not in head
                if has_mac_line_ends or not is_plain_utf8(head):
                    return False
                if self._format == "text":
                    return True
                # A single line may be an object that holds the rows.
                return is_line_delimited(head) and line_start(file, 1) < size
        except OSError as error:
            raise self._unreadable(error) from None

    def read(self, span: Span | None, progress: Progress) -> Iterator[Block | EndOfSpan]:
        is_in_order = self._format not in _READ_OUT_OF_ORDER
        tally = _Tally(progress, counts_lines=is_in_order and span is not None)
        try:
            with self._open() as file:
                if not is_in_order:
                    yield from self._read_out_of_order(file, span or _EVERYTHING, tally)
                elif span is not None:
                    yield from self._read_lines_in(file, span, tally)
                else:
                    yield from self._read_whole(file, tally)
        except DamagedFile as damage:
            yield _damage_as_a_row(damage)
            yield EndOfSpan()
            return
        except DataprepError as error:
            raise DataprepError(f"{self.label}: {error}") from None
        except OSError as error:
            if error.errno == errno.ENOSPC:  # the temporary folder is full, which is no fault of the input's
                raise
            raise self._unreadable(error) from None
        yield tally.end()

    def _settings(self, format: Format) -> ReadSettings:
        source = self._source
        return ReadSettings(
            format=format,
            is_format_given=source.format is not None,
            delimiter=source.delimiter,
            header_line=source.header_line,
            split=source.split,
            wanted_columns=self._wanted_columns,
            warn=self._warn,
        )

    def _lines(self, content: Iterator[bytes]) -> Iterator[Block]:
        """From the start of a text file."""
        return line_blocks(content if self._source.format else refusing_hard_wraps(content))

    def _read_whole(self, file: BinaryIO, tally: _Tally) -> Iterator[Block]:
        content = self._content(WatchedReader(file, tally.add))
        match self._format:
            case "text":
                return self._lines(content)
            case "document":
                return document_blocks(content)
            case "csv" | "tsv":
                return csv_blocks(content, self._settings(self._format))
            case None:
                return json_blocks(_only_if_json(content), self._settings("json"))
            case _:
                return json_blocks(content, self._settings(self._format))

    def _content(self, file: WatchedReader) -> Iterator[bytes]:
        encoding = self._source.encoding
        is_worth_keeping = self.replays is not None and self.location.path.lower().endswith(SLOW_TO_DECOMPRESS)
        version = self.version() if is_worth_keeping else None
        if self.replays is None or version is None:
            yield from utf8_bytes(file, encoding)
        elif (kept := self.replays.replay(version)) is None:
            yield from self.replays.record(version, utf8_bytes(file, encoding))
        else:
            for data in kept:
                file.read()  # the file is still read, for its digest and the progress bar
                yield data
            for _ in plain_bytes(file):
                pass

    def _read_lines_in(self, file: BinaryIO, span: Span, tally: _Tally) -> Iterator[Block]:
        """Those that start in the span."""
        start = line_start(file, span.start)
        end = line_start(file, span.end)
        file.seek(start)
        reader = WatchedReader(file, tally.add, limit=end - start)
        content = utf8_bytes(reader) if start == 0 else plain_bytes(reader)
        if self._format != "text":
            return json_line_blocks(content)
        return self._lines(content) if start == 0 else line_blocks(content)

    def _read_out_of_order(self, file: BinaryIO, span: Span, tally: _Tally) -> Iterator[Block]:
        """The digest takes a read of its own here, which follows the parser for the sake of the progress bar."""
        if not file.seekable():
            with tempfile.TemporaryFile() as copy:
                with naming_failures(tempfile.gettempdir()):
                    shutil.copyfileobj(file, copy)
                copy.seek(0)
                yield from self._read_out_of_order(cast(BinaryIO, copy), span, tally)
            return
        if span.start == 0:
            head = file.read(512)
            file.seek(0)
            if not head.startswith(b"PK" if self._format == "excel" else b"PAR1"):
                refuse_foreign_content(head)
        for block in self._parse_out_of_order(file, span):
            yield block
            _tally_up_to(file.tell(), file, span, tally)
        _tally_up_to(span.end, file, span, tally)

    def _parse_out_of_order(self, file: BinaryIO, span: Span) -> Iterator[Block]:
        if self._format == "excel":
            from hf_dataprep.io.formats.sheets import spreadsheet_blocks

            return spreadsheet_blocks(file, self._settings("excel"))
        from hf_dataprep.io.formats.columnar import arrow_blocks, parquet_blocks

        return parquet_blocks(file, span.start, span.end) if self._format == "parquet" else arrow_blocks(file)


class PipeInput(FileInput):
    """A pipe or a device. It may have no name to tell its format, and is then read if it holds JSON."""

    can_be_read_again = False
    can_travel = False

    def _check_name(self) -> None:
        """Any name will do."""

    def version(self) -> None:
        return None


class StandardInput(PipeInput):
    def __init__(self, source: Source, wanted_columns: Set[str]) -> None:
        super().__init__(Location.parse("/dev/stdin"), None, source, wanted_columns)
        self.label = "standard input"
        self.name = "<stdin>"
        self.folder = os.getcwd()

    def _open(self) -> AbstractContextManager[BinaryIO]:
        return nullcontext(sys.stdin.buffer)


def _only_if_json(content: Iterator[bytes]) -> Iterator[bytes]:
    head = next(content, b"")
    if head.strip() and not head.lstrip().startswith((b"{", b"[")):
        raise DataprepError(f"it is not JSON, and has no name to tell its format. {NAME_THE_FORMAT}")
    yield from chain([head], content)


def _tally_up_to(stop: int, file: BinaryIO, span: Span, tally: _Tally) -> None:
    """It leaves the file's position where it was."""
    parser_position = file.tell()
    position = file.seek(span.start + tally.size)
    while position < min(stop, span.end):
        data = file.read(min(1 << 20, span.end - position))
        if not data:
            break
        tally.add(data)
        position += len(data)
    file.seek(parser_position)


def _damage_as_a_row(damage: DamagedFile) -> Block:
    """The unreadable rest of a file counts as one row."""
    fix = "" if damage.reason else " Fetch or export the file again."
    problem = Problem(damage.reason or "damaged file", f"Nothing can be read from here on: {damage.cause}.{fix}")
    return RowsBlock([problem], 0, [damage.line] if damage.line else None)
