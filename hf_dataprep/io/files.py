"""An input that is a file: local, remote, or a pipe."""

import copy
import errno
import logging
import os
import posixpath
import sys
from collections.abc import Iterator, Set
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import BinaryIO

from hf_dataprep.core.workers import Progress
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.formats.blocks import Block, RowsBlock
from hf_dataprep.io.formats.documents import HtmlColumnBlock, stand_in_block, unreadable_block
from hf_dataprep.io.formats.json_files import json_blocks
from hf_dataprep.io.formats.names import ForeignContent, compression_of, describe_foreign_name
from hf_dataprep.io.formats.streams import DamagedFile, OpenFile, ReadSettings
from hf_dataprep.io.formats.table import FORMATS, NAME_THE_FORMAT, format_of
from hf_dataprep.io.inputs import EndOfSpan, Input, Span
from hf_dataprep.io.location import Location, without_credentials
from hf_dataprep.io.source import Source

logger = logging.getLogger(__name__)


class FileInput(Input):
    """A file, and how to read it.

    Args:
        wanted_columns: In lower case.
        named_folder: The source in which the file was found.
        source_name: The `source` of a document's row, where that is not its path within `named_folder`.
        format: In place of the one that its name tells. The source's own comes first.
    """

    can_travel = True
    _is_preview = False

    def __init__(
        self,
        location: Location,
        size: int | None,
        source: Source,
        wanted_columns: Set[str] = frozenset(),
        named_folder: Location | None = None,
        *,
        source_name: str | None = None,
        format: str | None = None,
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
        self.named_folder = named_folder
        self._source_name = source_name or _path_within(named_folder, location)
        self._format = FORMATS[source.format or format or format_of(location.path) or self._format_if_untold()]
        if self._format.has_documents and location.is_local:
            self.name = self._name_with_folders()
        self._html_column = source.html_column if self._format.holds == "table" else None
        if self._html_column:
            self._wanted_columns = {*wanted_columns, self._html_column.lower()}
        self.has_documents = self._format.has_documents or bool(self._html_column)
        self.needs_extraction = bool(self._format.extractor or self._html_column) or self._format.holds == "crawl"
        compression = compression_of(location.path)
        self.needs_decoding = bool(self.needs_extraction or self._format.is_slow or source.encoding or compression)

    @property
    def source_name(self) -> str:
        """It is never absolute. A file's name need not be valid Unicode, but a row's `source` must be."""
        return (self._source_name or self.name).encode(errors="replace").decode()

    def _name_with_folders(self) -> str:
        """Outside the working folder a file has only its base name. A document keeps its path from what was named."""
        if self.named_folder and (path := _path_within(self.named_folder, self.location)):
            name = posixpath.normpath(posixpath.join(self.named_folder.public_name, path))
            return name.encode(errors="replace").decode()
        return self.source_name if self.source_name.endswith(f"/{self.name}") else self.name

    def start_source_with(self, folder_name: str) -> None:
        """One that a glob found may start with it already."""
        if self._source_name and folder_name and self._source_name == _path_within(self.named_folder, self.location):
            self._source_name = f"{folder_name}/{self._source_name}"

    def preview(self) -> Input:
        if not self.has_documents:
            return self
        preview = copy.copy(self)
        preview._is_preview = True
        return preview

    def _format_if_untold(self) -> str:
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
        settings = (source.format, source.encoding, source.delimiter, source.header_line, source.split)
        of_documents = (self._format.name, self.source_name, self._html_column) if self.has_documents else ()
        return repr((self.location.url, stamp, settings, sorted(self._wanted_columns), *of_documents))

    def spans(self, shard_bytes: int) -> list[Span] | None:
        size = self.size or 0
        if size <= shard_bytes:
            return None
        count = -(-size // shard_bytes)
        cuts = [size * number // count for number in range(1, count)]
        if self._format.find_cuts and self.location.is_local:
            try:
                with self._open() as stored:
                    cuts = self._format.find_cuts(stored, cuts)
            except OSError as error:
                raise self._unreadable(error) from None
        elif not self._can_be_cut():
            return None
        return [Span(start, end) for start, end in pairwise([0, *cuts, size])] if cuts else None

    def _can_be_cut(self) -> bool:
        can_cut = self._format.can_cut
        if isinstance(can_cut, bool):
            return can_cut
        try:
            with self._open() as stored:
                return can_cut(OpenFile(stored, self._settings()))
        except OSError as error:
            raise self._unreadable(error) from None

    def read(self, span: Span | None, progress: Progress) -> Iterator[Block | EndOfSpan]:
        if self._is_preview and self._format.has_documents:
            yield stand_in_block(self.source_name)
            yield EndOfSpan()
            return
        is_one_document = self._format.holds in ("document", "code")
        try:
            with self._open() as stored:
                file = OpenFile(stored, self._settings(), span, progress)
                for block in self._blocks(file):
                    yield self._with_html_extracted(block)
        except DamagedFile as damage:
            if is_one_document:
                yield unreadable_block(damage)
            else:
                yield RowsBlock([damage.as_problem()], 0, [damage.line] if damage.line else None)
            yield EndOfSpan()
            return
        except DataprepError as error:
            if not (is_one_document and isinstance(error, ForeignContent)):
                raise DataprepError(f"{self.label}: {error}") from None
            yield unreadable_block(error)
            yield EndOfSpan()
            return
        except OSError as error:
            if error.errno == errno.ENOSPC:  # the temporary folder is full, which is no fault of the input's
                raise
            raise self._unreadable(error) from None
        yield EndOfSpan(file.digest.hexdigest(), file.lines)

    def _blocks(self, file: OpenFile) -> Iterator[Block]:
        return self._format.read(file)

    def _with_html_extracted(self, block: Block) -> Block:
        if not self._html_column:
            return block
        extractor = None if self._is_preview else FORMATS["html"].extractor
        return HtmlColumnBlock(block, self._html_column, extractor, self.label)

    def _settings(self) -> ReadSettings:
        source = self._source
        return ReadSettings(
            format=self._format.name,
            is_format_given=source.format is not None,
            encoding=source.encoding,
            delimiter=source.delimiter,
            header_line=source.header_line,
            split=source.split,
            wanted_columns=self._wanted_columns,
            warn=self._warn,
            source_name=self.source_name,
        )


def _path_within(folder: Location | None, file: Location) -> str | None:
    if folder is None:
        return None
    start = folder.path.replace(os.sep, "/").rstrip("/") + "/"
    path = file.path.replace(os.sep, "/")
    return path.removeprefix(start) if path.startswith(start) else None


class PipeInput(FileInput):
    """A pipe or a device. It may have no name to tell its format, and is then read if it holds JSON."""

    can_be_read_again = False
    can_travel = False

    _if_not_json: str | None = None

    def _format_if_untold(self) -> str:
        self._if_not_json = f"it is not JSON, and has no name to tell its format. {NAME_THE_FORMAT}"
        return "json"

    def _blocks(self, file: OpenFile) -> Iterator[Block]:
        return json_blocks(file, self._if_not_json) if self._if_not_json else super()._blocks(file)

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
