"""An input that is a file, local or remote."""

import logging
import os
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import IO, Any
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from hf_dataprep.errors import DataprepError
from hf_dataprep.io import blocks
from hf_dataprep.io.blocks import Block
from hf_dataprep.io.csv_files import Layout, csv_blocks
from hf_dataprep.io.json_files import is_line_delimited, json_blocks, json_line_blocks
from hf_dataprep.io.parts import Part, Reading, public_name
from hf_dataprep.io.source import FORMATS, Source
from hf_dataprep.io.streams import DamagedFile, WatchedReader, has_plain_lines, line_start, utf8_pieces
from hf_dataprep.io.text_files import document_blocks, line_blocks

logger = logging.getLogger(__name__)

SHARD_BYTES = 32 << 20

_COMPRESSED = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")
_SUFFIXES = {".json": "json", ".jsonl": "json", ".ndjson": "json", ".parquet": "parquet", ".pq": "parquet"}
_SUFFIXES |= {".arrow": "arrow", ".feather": "arrow", ".csv": "csv", ".tsv": "tsv", ".txt": "text", ".text": "text"}


def format_of(location: str) -> str | None:
    name = PurePath((urlsplit(location).path if location.startswith("http") else location).lower() or ".")
    return _SUFFIXES.get((name.with_suffix("") if name.suffix in _COMPRESSED else name).suffix)


def name_apart(parts: list[Part]) -> None:
    """Files of one name in different folders get as many of those folders in their names as tell them apart."""
    namesakes = defaultdict(list)
    for part in parts:
        if isinstance(part, FilePart) and part.local_paths:
            namesakes[part.name].append((part, Path(os.path.abspath(part.local_paths[0])).parts[1:]))
    for group in namesakes.values():
        paths, depth = {path for _, path in group}, 1
        while len({path[-depth:] for path in paths}) < len(paths):
            depth += 1
        for part, path in group if depth > 1 else ():
            part.name = public_name("/".join(path[-depth:]))


class FilePart(Part):
    def __init__(self, location: str, size: int | None, source: Source, opener: Callable[[], IO[bytes]] | None = None):
        self.name, self.size = public_name(location), size
        self.label = self.name if opener else location
        self.local_paths = () if opener else (Path(location),)
        self.folder = os.path.dirname(location if opener else os.path.abspath(location))
        self._source, self._opener, self._path = source, opener, os.path.abspath(location)
        self._format = source.format or format_of(location)
        if self._format is None:
            raise DataprepError(f"{self.label}: its name does not tell its format. Add --format {'|'.join(FORMATS)}.")

    def identity(self) -> object:
        stamp = None
        if self._opener:
            with self._opener() as file:
                remote: Any = file
                stamp = remote.fs.ukey(remote.path) if getattr(file, "fs", None) else uuid.uuid4()
        source = self._source
        return self.name, self._format, source.encoding, source.delimiter, source.header_line, stamp

    def version(self) -> object:
        """Changes whenever the file does, and costs no reading."""
        status = None if self._opener else os.stat(self._path)
        return (
            self.identity(),
            self.wanted_columns,
            status and (self._path, status.st_size, status.st_mtime_ns, status.st_ctime_ns),
        )

    def _note(self, message: str) -> None:
        """Once, however many passes there are."""
        if not self.digest:
            logger.warning("%s: %s", self.label, message)

    def _open(self) -> IO[bytes]:
        return self._opener() if self._opener else open(self._path, "rb")

    def spans(self) -> list[tuple[int, int] | None]:
        size = self.size or 0
        if size <= SHARD_BYTES or self._format not in ("json", "jsonl", "text", "parquet") or self._source.encoding:
            return [None]
        if self._format != "parquet":
            with self._open() as file:
                head = file.read(1 << 16)
            if not has_plain_lines(head) or not (self._format == "text" or is_line_delimited(head)):
                return [None]
        count = -(-size // SHARD_BYTES)
        return [(size * number // count, size * (number + 1) // count) for number in range(count)]

    def blocks(self, reading: Reading) -> Iterator[Block]:
        digest = xxhash.xxh3_128()

        def watch(data: bytes) -> None:
            digest.update(data)
            reading.advance(len(data))
            if reading.span:
                reading.lines += int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10))

        try:
            with self._open() as file:
                yield from self._read(file, watch, reading.span)
        except DamagedFile as error:
            yield error.as_block()
            return
        except DataprepError as error:
            raise DataprepError(f"{self.label}: {error}") from None
        except OSError as error:
            raise DataprepError(f"{self.label} cannot be read: {error.strerror or error}.") from None
        reading.digest = digest.hexdigest()

    def _read(self, file: IO[bytes], watch: Callable[[bytes], None], span: tuple[int, int] | None) -> Iterator[Block]:
        if self._format in ("parquet", "arrow"):
            return self._read_columnar(file, watch, *span or (0, 2**62))
        if span:  # the lines that start in it
            start, end = (line_start(file, position) for position in span)
            file.seek(start)
            pieces = utf8_pieces(WatchedReader(file, watch, end - start), "utf-8", may_be_compressed=False)
            return (line_blocks if self._format == "text" else json_line_blocks)(pieces)
        pieces = utf8_pieces(WatchedReader(file, watch), self._source.encoding)
        if self._format in ("csv", "tsv"):
            usual, source = "," if self._format == "csv" else "\t", self._source
            return csv_blocks(
                pieces, Layout(usual, source.delimiter, source.header_line, self.wanted_columns, self._note)
            )
        return {"text": line_blocks, "document": document_blocks}.get(str(self._format), json_blocks)(pieces)

    def _read_columnar(self, file: IO[bytes], watch: Callable[[bytes], None], start: int, end: int) -> Iterator[Block]:
        """These formats are read out of order, so the digest takes a read of its own, kept in step for the bar."""
        digested = start

        def digest_up_to(stop: int) -> None:
            nonlocal digested
            position = file.tell()
            file.seek(digested)
            while digested < stop and (data := file.read(min(1 << 20, end - digested))):
                digested += len(data)
                watch(data)
            file.seek(position)

        try:
            for block in blocks.table_blocks(_columnar_batches(file, self._format == "parquet", start, end)):
                yield block
                digest_up_to(min(file.tell(), end))
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise DamagedFile(str(error)) from None
        digest_up_to(end)


def _columnar_batches(file: IO[bytes], is_parquet: bool, start: int, end: int) -> Iterator[pa.RecordBatch]:
    if is_parquet:
        parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
        groups = [parquet.metadata.row_group(number) for number in range(parquet.num_row_groups)]
        # Running maxima keep the groups in order even if a writer laid them out otherwise.
        places = np.maximum.accumulate([0] + [group.column(0).data_page_offset for group in groups])[1:]
        for number in np.flatnonzero((start <= places) & (places < end)).tolist():
            group = groups[number]
            rows = min(8192, max(1, group.num_rows * blocks.BLOCK_BYTES // max(group.total_byte_size, 1)))
            yield from parquet.iter_batches(rows, row_groups=[number], use_threads=False)
        return
    has_footer = file.read(6) == b"ARROW1"
    file.seek(0)
    if has_footer:
        reader = pa.ipc.open_file(file)
        yield from map(reader.get_batch, range(reader.num_record_batches))
    else:
        yield from pa.ipc.open_stream(file)
