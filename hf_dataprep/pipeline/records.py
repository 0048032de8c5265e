"""The record of a result's origins: how it is held, saved, and found again by the next job.

Rows gain no columns. A result holds a record, `Origins`, in step with its rows, and saves it beside them: for
`data/NAME.parquet`, the Parquet file `origins/NAME.pq`, whose metadata has a version and the data file's digest. The
record copies no text from a column, so what a user drops is gone. Own columns are read when they are asked for.
"""

import json
import logging
import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from hf_dataprep.core.cache import fingerprint
from hf_dataprep.errors import DataprepError, first_line
from hf_dataprep.io.arrow import Row, number_array, text_array
from hf_dataprep.io.files import FileInput
from hf_dataprep.io.inputs import Input
from hf_dataprep.io.location import Location
from hf_dataprep.pipeline.row_kinds import (
    KINDS,
    Kind,
    own_kind,
    own_source,
    telling_fields,
)
from hf_dataprep.pipeline.tables import Tables, TablesInput, WrittenFile, tail_digest

logger = logging.getLogger(__name__)

Numbers = NDArray[np.int64]

ORIGINS_SCHEMA = pa.schema({"kind": pa.string(), "source": pa.string(), "document": pa.int64()})

_FOLDER = "origins"
_EXTENSION = ".pq"  # so that a pattern for the rows, such as `**/*.parquet`, does not take these too
_METADATA_KEY = b"hf_dataprep.origins"
_FORMAT_VERSION = 1

NO_KIND = 0
KIND_OF_CODE: tuple[Kind | None, ...] = (None, *KINDS)

_records_read: WeakKeyDictionary[Input, "Origins | None"] = WeakKeyDictionary()


@dataclass(frozen=True)
class Origins:
    """What is known of some rows apart from their columns."""

    kinds: NDArray[np.uint8]  # places in `KIND_OF_CODE`
    sources: NDArray[np.int32]  # places in `names`
    documents: Numbers
    names: Sequence[str]
    # Where the paths in the rows start, if that is one place. It is never saved: it is private, and a dataset from
    # elsewhere must not choose which of the reader's folders its rows may read.
    folder: str | None = None

    def __getitem__(self, rows: slice | Numbers) -> "Origins":
        return Origins(self.kinds[rows], self.sources[rows], self.documents[rows], self.names, self.folder)

    def describe(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """With `ORIGINS_SCHEMA`, for each of the tables that hold the rows. Here their own columns have their say."""
        start = 0
        for table in tables:
            part = self[start : start + len(table)]
            start += len(table)
            yield part.as_table(*part.kinds_and_sources(table))

    def kinds_and_sources(self, table: pa.Table) -> tuple[list[Kind], list[str]]:
        rows = telling_fields(table)
        names = (self.names[source] for source in self.sources.tolist())
        sources = [own_source(fields) or name for fields, name in zip(rows, names, strict=True)]
        return list(map(kind_of_row, rows, self.kinds.tolist())), sources

    def as_table(self, kinds: list[Kind], sources: list[str]) -> pa.Table:
        columns = [text_array(kinds), text_array(sources), number_array(self.documents)]
        return pa.Table.from_arrays(columns, schema=ORIGINS_SCHEMA)

    def save(self, folder: Path, data_files: Iterable[WrittenFile]) -> None:
        (folder / _FOLDER).mkdir(exist_ok=True)
        start = 0
        for file in data_files:
            header = json.dumps({"format_version": _FORMAT_VERSION, "rows": file.num_rows, "digest": file.tail_digest})
            table = self[start : start + file.num_rows]._stored().replace_schema_metadata({_METADATA_KEY: header})
            start += file.num_rows
            pq.write_table(
                table,
                folder / _record_name(file.name),
                use_dictionary=["kind", "source"],
                column_encoding={"document": "DELTA_BINARY_PACKED"},
                write_statistics=False,
                write_page_checksum=True,
            )

    def _stored(self) -> pa.Table:
        """Parquet stores a whole dictionary, so it must not have the name of a source that these rows lack."""
        is_used = np.bincount(self.sources, minlength=len(self.names)) > 0
        places = (np.cumsum(is_used) - 1).astype(np.int32)
        names = [self.names[place] for place in np.flatnonzero(is_used)]
        return pa.table(
            {
                "kind": pa.DictionaryArray.from_arrays(number_array(self.kinds), text_array(["", *KINDS])),
                "source": pa.DictionaryArray.from_arrays(number_array(places[self.sources]), text_array(names)),
                "document": number_array(self.documents),
            }
        )


def kind_of_row(fields: Row, recorded: int) -> Kind:
    return (own_kind(fields) if fields else None) or KIND_OF_CODE[recorded] or "prose"


class ResultInput(TablesInput):
    """A result as the next job's input, with its record."""

    def __init__(self, rows: Tables, name: str, locations: Sequence[Location], origins: Origins | None) -> None:
        super().__init__(rows, name, locations)
        self.origins = origins
        # The working folder is named, since it is not that of Ray's workers.
        self.folder = origins.folder if origins and origins.folder else os.getcwd()

    @cached_property
    def runs(self) -> tuple[Numbers, Origins] | None:
        """Where each run of rows with one kind and one source starts, and the record of those first rows."""
        if self.origins is None:
            return None
        is_first = np.ones(len(self.origins.kinds), bool)
        is_first[1:] = (np.diff(self.origins.kinds) != 0) | (np.diff(self.origins.sources) != 0)
        starts = np.flatnonzero(is_first)
        return starts, self.origins[starts]

    def version(self) -> str | None:
        of_rows = super().version()
        return of_rows and fingerprint(of_rows, self.runs, self.folder)

    def __getstate__(self) -> dict[str, object]:
        """It travels to each of Ray's workers, which need no documents."""
        return vars(self) | {"runs": self.runs, "origins": None}


def record_of(one: Input) -> Origins | None:
    """What the job that made an input recorded, however its files were named."""
    if isinstance(one, ResultInput):
        return one.origins
    if not isinstance(one, FileInput) or not one.location.path.endswith(".parquet"):
        return None
    if one not in _records_read:
        _records_read[one] = _read_record(one.location)
    return _records_read[one]


def has_record(one: Input) -> bool:
    return record_of(one) is not None


def _record_name(data_name: str) -> str:
    return f"{_FOLDER}/{posixpath.basename(data_name).removesuffix('.parquet')}{_EXTENSION}"


def _read_record(data: Location) -> Origins | None:
    folder = data.parent.parent
    if data.parent.name != "data" or data.url.startswith(("http://", "https://")):  # the web has no folders
        return None
    file = folder / _record_name(data.name)
    try:
        # The Hub's listing of a folder is cached, where asking for a missing file would cost a request each time.
        if _FOLDER not in folder.names() or not file.is_file():
            return None
        stored = pq.ParquetFile(pa.BufferReader(file.read_bytes()), page_checksum_verification=True)
        header = json.loads(stored.metadata.metadata[_METADATA_KEY])
        if header["format_version"] > _FORMAT_VERSION:
            raise DataprepError(
                f"{file} has format {header['format_version']}; we read up to {_FORMAT_VERSION}. Upgrade hf_dataprep."
            )
        if (header["rows"], header["digest"]) == (stored.metadata.num_rows, tail_digest(data)):
            return _from_stored(stored.read())
        trouble = f"it or {data.name} has changed since they were saved"
    except DataprepError:
        raise
    except (pa.ArrowException, OSError, AttributeError, LookupError, TypeError, ValueError) as error:
        trouble = f"it cannot be read ({first_line(error)})"
    logger.warning("%s is not used, since %s. Each of those rows counts as a document of its own.", file, trouble)
    return None


def _from_stored(table: pa.Table) -> Origins:
    kinds, sources, documents = (table[name].combine_chunks() for name in ORIGINS_SCHEMA.names)
    codes = np.array([KIND_OF_CODE.index(kind or None) for kind in kinds.dictionary.to_pylist()], np.uint8)
    return Origins(
        codes[np.asarray(np.from_dlpack(kinds.indices), np.uint8)],
        np.asarray(np.from_dlpack(sources.indices), np.int32),
        np.asarray(np.from_dlpack(documents), np.int64),
        sources.dictionary.to_pylist(),
    )
