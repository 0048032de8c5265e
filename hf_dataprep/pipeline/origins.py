"""The one place that gives a row's kind, source and document, and carries them from job to job.

A row's own columns come first, then what an earlier job recorded, and then what follows from the file that it is in.

Rows gain no columns. A result holds a record, `Origins`, in step with its rows, and saves it beside them: for
`data/NAME.parquet`, the Parquet file `origins/NAME.pq`, whose metadata has a version and the data file's digest. The
record copies no text from a column, so what a user drops is gone. Own columns are read when they are asked for.

    trace(corpus, numbers, rows)    the record of a job's result
    origins_of(corpus, numbers)     all three, for some rows of a corpus
    kinds_of(batch)                 for a stage, as are `sources_of(batch)` and `origins_in(batch, rows)`
"""

import json
import logging
import os
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import Literal, NamedTuple, get_args
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from numpy.typing import NDArray

from hf_dataprep.core.cache import fingerprint
from hf_dataprep.errors import DataprepError, first_line
from hf_dataprep.io.arrow import Problem, Row, find_column, number_array, table_to_rows, text_array
from hf_dataprep.io.files import FileInput
from hf_dataprep.io.formats.blocks import RowsBlock, TableBlock
from hf_dataprep.io.formats.names import extension_of
from hf_dataprep.io.formats.table import CODE_EXTENSIONS
from hf_dataprep.io.inputs import Input
from hf_dataprep.io.location import Location
from hf_dataprep.io.rows import ANSWER_COLUMNS, TURN_COLUMNS
from hf_dataprep.io.schemas import conform
from hf_dataprep.pipeline.corpus import Corpus, InputEntry
from hf_dataprep.pipeline.scratch import Scratch, StoredTable
from hf_dataprep.pipeline.stage import Batch, NumberedBatch, Outcome, Segment, Stage
from hf_dataprep.pipeline.tables import LazyTable, Tables, TablesInput, WrittenFile, tail_digest

logger = logging.getLogger(__name__)

Kind = Literal["prose", "code", "chat", "pair"]
Numbers = NDArray[np.int64]

KINDS: tuple[Kind, ...] = get_args(Kind)
ORIGINS_SCHEMA = pa.schema({"kind": pa.string(), "source": pa.string(), "document": pa.int64()})

_QUESTION_COLUMNS = ("instruction", "prompt", "question", "query")
CHAT_COLUMNS = frozenset([*TURN_COLUMNS, *_QUESTION_COLUMNS, "chosen"])  # a row with none of these is no chat
_SOURCE_COLUMNS = ("source", "url", "path")
_PATH_COLUMNS = ("source", "path")
_KIND_COLUMNS = CHAT_COLUMNS | {"kind", *_PATH_COLUMNS}
_TELLING_COLUMNS = {*_KIND_COLUMNS, *_SOURCE_COLUMNS, *ANSWER_COLUMNS, "answer", "answers", "rejected", "document"}

_CODE_OR_COUNTRY = frozenset(["cc", "ml", "pl", "rs"])  # these end many sites' names, so they count only after a folder
_CODE_EXTENSIONS = frozenset(CODE_EXTENSIONS) - _CODE_OR_COUNTRY

_FOLDER = "origins"
_EXTENSION = ".pq"  # so that a pattern for the rows, such as `**/*.parquet`, does not take these too
_METADATA_KEY = b"hf_dataprep.origins"
_FORMAT_VERSION = 1
_SHARD = re.compile(r"(?P<dataset>.+)-\d{5}-of-\d{5}\b.*")
_ID_MASK = 2**62 - 1  # a row's number can be added to it, within an int64

_NO_KIND = 0
_KIND_OF_CODE: tuple[Kind | None, ...] = (None, *KINDS)

_records_read: WeakKeyDictionary[Input, "Origins | None"] = WeakKeyDictionary()


@dataclass(frozen=True)
class Origins:
    """What is known of some rows apart from their columns."""

    kinds: NDArray[np.uint8]  # places in `_KIND_OF_CODE`
    sources: NDArray[np.int32]  # places in `names`
    documents: Numbers
    names: Sequence[str]

    def __getitem__(self, rows: slice | Numbers) -> "Origins":
        return Origins(self.kinds[rows], self.sources[rows], self.documents[rows], self.names)

    def describe(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """With `ORIGINS_SCHEMA`, for each of the tables that hold the rows. Here their own columns have their say."""
        start = 0
        for table in tables:
            part = self[start : start + len(table)]
            start += len(table)
            yield part._as_table(*part._kinds_and_sources(table))

    def _kinds_and_sources(self, table: pa.Table) -> tuple[list[Kind], list[str]]:
        rows = _telling_fields(table)
        names = (self.names[source] for source in self.sources.tolist())
        sources = [_own_source(fields) or name for fields, name in zip(rows, names, strict=True)]
        return list(map(_kind, rows, self.kinds.tolist())), sources

    def _as_table(self, kinds: list[Kind], sources: list[str]) -> pa.Table:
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


@dataclass(frozen=True)
class Marks:
    """What rows' own columns say of them, in a form that outlasts those columns. Zero says nothing."""

    kinds: NDArray[np.uint8]
    documents: Numbers


class ResultInput(TablesInput):
    """A result as the next job's input, with its record."""

    def __init__(self, rows: Tables, name: str, locations: Sequence[Location], origins: Origins | None) -> None:
        super().__init__(rows, name, locations)
        self.origins = origins
        self.folder = os.getcwd()  # which is not that of Ray's workers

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


def trace(corpus: Corpus, numbers: Numbers, rows: Tables, marks: Sequence[Marks] = ()) -> Origins:
    """The record of `rows`, which were made from the corpus's rows with these ascending numbers. They may repeat.

    A job that drops columns gives the `marks_of` each batch.
    """
    if len(numbers) != rows.num_rows:
        raise RuntimeError(f"{rows.num_rows} rows were made from {len(numbers)} row numbers.")
    entries = corpus.describe()
    bounds = np.searchsorted(numbers, [*(entry["first_row"] for entry in entries), corpus.ledger.num_rows]).tolist()
    keys = _input_keys(corpus.inputs, entries, rows, bounds)
    kinds = np.zeros(len(numbers), np.uint8)
    sources = np.zeros(len(numbers), np.int32)
    documents = np.zeros(len(numbers), np.int64)
    names: list[str] = []
    is_new = np.zeros(len(entries), bool)  # whether an input has no record

    for number, (start, end) in enumerate(pairwise(bounds)):
        if start == end:
            continue
        one = corpus.inputs[number]
        rows_in_input = numbers[start:end] - entries[number]["first_row"]
        if (record := _record_of(one)) is None:
            is_new[number] = True
            kinds[start:end] = _code_of_input(one)
            sources[start:end] = len(names)
            documents[start:end] = keys[number] + rows_in_input
            names.append(one.name)
        else:
            kinds[start:end] = record.kinds[rows_in_input]
            sources[start:end] = record.sources[rows_in_input] + len(names)
            documents[start:end] = record.documents[rows_in_input]
            names += record.names

    if marks:
        own_kinds = np.concatenate([one.kinds for one in marks])
        np.copyto(kinds, own_kinds, where=own_kinds != _NO_KIND)
    # A record has taken the column into account already.
    if is_new.any() and (own := _own_documents(corpus, rows, marks)) is not None:
        scopes = np.repeat(_dataset_keys(corpus.inputs, keys), np.diff(bounds))
        np.copyto(documents, own ^ scopes, where=(own != 0) & np.repeat(is_new, np.diff(bounds)))
    return Origins(kinds, sources, documents, names)


def origins_of(corpus: Corpus, numbers: Numbers) -> pa.Table:
    """The kind, source and document of some rows that the last scan found readable. The numbers ascend.

    The rows are fetched only if they have columns that say something.
    """
    rows = Tables(runner=corpus.runner)
    if _has_any(corpus.ledger.columns, _TELLING_COLUMNS):
        for scanned in corpus.fetch(_FetchTellingColumns(), numbers):
            rows.add(scanned.value)
    else:
        rows.add(_blank(len(numbers)))
    record = trace(corpus, numbers, rows)
    bounds = accumulate((table.num_rows for table in rows.lazy_tables), initial=0)
    parts = [record[start:end] for start, end in pairwise(bounds)]
    found = rows.runner.map(partial(_describe_part, rows.schema), list(zip(parts, rows.lazy_tables, strict=True)))
    described = (part._as_table(*columns) for part, columns in zip(parts, found, strict=True))
    return pa.concat_tables([ORIGINS_SCHEMA.empty_table(), *described])


def _describe_part(schema: pa.Schema, part: tuple[Origins, LazyTable]) -> tuple[list[Kind], list[str]]:
    record, table = part
    return record._kinds_and_sources(conform(table.load(), schema))


def kinds_of(batch: Batch) -> list[Kind]:
    """Each row's. The rows are parsed only if they have columns that could tell."""
    kinds: list[Kind] = []
    for segment in batch.segments:
        recorded = _recorded_kinds(segment)
        names = tuple(name for name in segment.columns if name.lower() in _KIND_COLUMNS)
        if _has_any(names, CHAT_COLUMNS):
            kinds += map(_kind, map(filled_fields, segment.rows), recorded)
            continue
        columns = [_strings_in(segment, name) for name in names]
        kinds += map(partial(_kind_of_document, names), recorded, *columns)
    return kinds


def _strings_in(segment: Segment, name: str) -> list[str]:
    """Any other value is empty. The table serves where it can, since making rows of whole texts holds the GIL."""
    table = segment.table if segment._parsed_rows is None else None
    if table is not None and name in table.column_names and table[name].type in (pa.string(), pa.large_string()):
        return [value or "" for value in table[name].to_pylist()]
    return [value if isinstance(value := row.get(name), str) else "" for row in segment.rows]


@lru_cache(maxsize=1024)
def _kind_of_document(names: tuple[str, ...], recorded: int, *values: str) -> Kind:
    """Most rows of a table have the same `source`."""
    return _kind(filled_fields(dict(zip(names, values, strict=True))), recorded)


def chats_in(batch: Batch) -> list[int]:
    """The indices of its chats and pairs. It parses no row of an input that lacks a chat's columns."""
    indices = []
    for start, segment in batch.numbered_segments():
        if _has_any(segment.columns, CHAT_COLUMNS):
            indices += [start + index for index, row in enumerate(segment.rows) if _is_meant_as_chat(row)]
    return indices


def _is_meant_as_chat(row: Row) -> bool:
    """In a row that has no text, an answer that was left empty is still its answer."""
    fields = filled_fields(row)
    empty = {str(name).lower(): "" for name, value in row.items() if value == "" and "text" not in fields}
    return chat_kind(fields | {name: "" for name in ANSWER_COLUMNS if name in empty}) is not None


def sources_of(batch: Batch) -> list[str]:
    """Each row's, as a result's `origins` would give it."""
    sources: list[str] = []
    for segment in batch.segments:
        recorded = [segment.input_name] * len(segment)
        if (record := _record_of_segment(segment)) is not None:
            recorded = [record.names[place] for place in record.sources.tolist()]
        rows = map(filled_fields, segment.rows) if _has_any(segment.columns, _SOURCE_COLUMNS) else [{}] * len(segment)
        sources += [_own_source(fields) or name for fields, name in zip(rows, recorded, strict=True)]
    return sources


class Origin(NamedTuple):
    kind: Kind
    source: str


def origins_in(batch: Batch, rows: NDArray[np.int64]) -> list[Origin]:
    """Of some rows, by their ascending indices. Many tables have a `source`, so no other rows are parsed for it."""
    origins: list[Origin] = []
    for start, segment in batch.numbered_segments():
        first, last = np.searchsorted(rows, [start, start + len(segment)])
        if first == last:
            continue
        wanted = rows[first:last] - start
        some = _some_rows(segment, wanted)
        sources = [(_own_path(row) if row else None) or segment.input_name for row in some.rows]
        origins += map(Origin, kinds_of(Batch([some])), sources)
    return origins


def _some_rows(segment: Segment, wanted: NDArray[np.int64]) -> Segment:
    """With no columns, unless some may tell a row's kind or source."""
    rows: list[Row | Problem] = [{}] * len(wanted)
    may_tell = any(name.lower() in ("kind", *_PATH_COLUMNS) for name in segment.columns)
    block = TableBlock(segment.take(wanted.tolist())) if may_tell else RowsBlock(rows, 0)
    numbers = None if segment.rows_in_input is None else segment.rows_in_input[wanted]
    return replace(segment, positions=np.arange(len(wanted)), rows_in_input=numbers, _block=block, _parsed_rows=None)


def _own_path(row: Row) -> str | None:
    fields = filled_fields(row)
    return next((fields[name] for name in _PATH_COLUMNS if isinstance(fields.get(name), str)), None)


def marks_of(batch: Batch) -> Marks:
    """`source` and `path` are too common to parse every row for, so by themselves they leave no mark."""
    if not _has_any(batch.columns, CHAT_COLUMNS | {"kind", "document"}):
        return Marks(np.zeros(len(batch), np.uint8), np.zeros(len(batch), np.int64))
    rows = [filled_fields(row) for row in batch.rows]
    return Marks(np.array([_KIND_OF_CODE.index(_own_kind(row)) for row in rows], np.uint8), _document_digests(rows))


def filled_fields(row: Row) -> Row:
    """By name in lower case. A table fills the columns of other kinds of row with null, NaN or the empty text."""
    return {
        str(name).lower(): value
        for name, value in row.items()
        if value is not None and value != "" and not isinstance(value, float)
    }


def chat_kind(fields: Row) -> Literal["chat", "pair"] | None:
    """Of `filled_fields`. A prompt with no answer is no chat: some corpora keep the one that led to a text."""
    if fields.get("chosen") and fields.get("rejected"):
        return "pair"
    has_question = not fields.keys().isdisjoint(_QUESTION_COLUMNS)
    has_answer = not fields.keys().isdisjoint([*ANSWER_COLUMNS, "answer", "answers"])
    has_turns = not fields.keys().isdisjoint(TURN_COLUMNS) or isinstance(fields.get("chosen"), list)
    return "chat" if has_turns or (has_question and has_answer) else None


def _kind(fields: Row, recorded: int) -> Kind:
    return (_own_kind(fields) if fields else None) or _KIND_OF_CODE[recorded] or "prose"


def _own_kind(fields: Row) -> Kind | None:
    """Users' `kind` columns hold all sorts of things, and a row that says "chat" but has no turns is none."""
    if kind := chat_kind(fields):
        return kind
    if fields.get("kind") in ("prose", "code"):
        return "code" if fields["kind"] == "code" else "prose"
    return "code" if any(_is_code(fields.get(name)) for name in _PATH_COLUMNS) else None


def _is_code(path: object) -> bool:
    """A web page's address may end in .php, but its text is no code."""
    if not isinstance(path, str) or path.startswith(("http://", "https://")):
        return False
    extension = extension_of(path)
    return extension in _CODE_EXTENSIONS or (extension in _CODE_OR_COUNTRY and "/" in path)


def _code_of_input(one: Input) -> int:
    is_code = isinstance(one, FileInput) and _is_code(f"./{one.location.name}")
    return _KIND_OF_CODE.index("code") if is_code else _NO_KIND


def _own_source(fields: Row) -> str | None:
    return next((fields[name] for name in _SOURCE_COLUMNS if isinstance(fields.get(name), str)), None)


def _own_documents(corpus: Corpus, rows: Tables, marks: Sequence[Marks]) -> Numbers | None:
    """Digests of the `document` column, unless that is the text, which differs from passage to passage."""
    if not find_column("document", corpus.ledger.columns) or find_column("document", corpus.text_columns or ()):
        return None
    if marks:
        return np.concatenate([one.documents for one in marks])
    digests = rows.runner.map(partial(_documents_in, rows.schema), rows.lazy_tables)
    return np.fromiter(chain.from_iterable(digests), np.int64)


def _documents_in(schema: pa.Schema, table: LazyTable) -> list[int]:
    return list(_document_digests(_telling_fields(conform(table.load(), schema), {"document"})).tolist())


def _document_digests(rows: Iterable[Row]) -> Numbers:
    values = (fields.get("document") for fields in rows)
    return np.array([_digest(str(value)) if type(value) in (str, int) else 0 for value in values], np.int64)


def _has_any(columns: Iterable[str], names: Collection[str]) -> bool:
    return any(column.lower() in names for column in columns)


def _telling_fields(table: pa.Table, names: Collection[str] = _TELLING_COLUMNS) -> list[Row]:
    telling = table.select([name for name in table.column_names if name.lower() in names])
    return [filled_fields(row) for row in table_to_rows(telling)]


def _blank(num_rows: int) -> pa.Table:
    """Rows that say nothing. With no column at all, a stored table would lose their number."""
    return pa.table({"": pa.nulls(num_rows)})


@dataclass(frozen=True)
class _FetchTellingColumns(Stage[NumberedBatch, StoredTable]):
    label = "Tracing"
    reads = "rows"

    def process(self, batch: NumberedBatch, scratch: Scratch) -> Outcome[StoredTable]:
        names = [name for name in batch.table.column_names if name.lower() in _TELLING_COLUMNS]
        return Outcome(scratch.store_table(batch.table.select(names) if names else _blank(len(batch))))


def _digest(content: str | bytes | pa.Buffer) -> int:
    return xxhash.xxh3_64_intdigest(content.encode() if isinstance(content, str) else content) & _ID_MASK


def _input_keys(
    inputs: Sequence[Input], entries: Sequence[InputEntry], rows: Tables, bounds: Sequence[int]
) -> list[int]:
    """A number for each input, to which a row's number is added. `bounds` are where its rows lie among `rows`.

    A file is known by its base name and its digest, so not by its place in the list or by the working folder. Rows in
    memory have no digest, so the first table of them stands in. Exact twins are told apart in the order of their names.
    """
    table_ends = np.cumsum([table.num_rows for table in rows.lazy_tables])
    stand_ins = {}
    for number, (start, end) in enumerate(pairwise(bounds)):
        has_digest = str(entries[number]["digest"]).startswith("xxh3")
        has_documents = isinstance(one := inputs[number], ResultInput) and has_record(one)  # so its key is not used
        if start < end and not has_digest and not has_documents:
            stand_ins[number] = rows.lazy_tables[np.searchsorted(table_ends, start, "right")]
    contents = dict(zip(stand_ins, rows.runner.map(_digests_of_table, list(stand_ins.values())), strict=True))
    identities = [
        f"{posixpath.basename(entry['name'])} {entry['rows']} {contents.get(number, entry['digest'])}"
        for number, entry in enumerate(entries)
    ]

    keys = [0] * len(identities)
    seen: Counter[str] = Counter()
    for number in sorted(range(len(keys)), key=lambda number: entries[number]["name"]):
        keys[number] = _digest(f"{identities[number]} {seen[identities[number]]}")
        seen[identities[number]] += 1
    return keys


def _digests_of_table(table: LazyTable) -> list[int]:
    return [_digest(batch.serialize()) for batch in table.load().to_batches()]


def _dataset_keys(inputs: Sequence[Input], keys: Sequence[int]) -> list[int]:
    """Within what a `document` value names one document: an input, or all the shards of a dataset."""
    groups = []
    sums: Counter[object] = Counter()
    for number, one in enumerate(inputs):
        shard = _SHARD.fullmatch(one.location.path) if isinstance(one, FileInput) else None
        groups.append(shard["dataset"] if shard else number)
        sums[groups[-1]] += keys[number]
    return [sums[group] & _ID_MASK for group in groups]


def _recorded_kinds(segment: Segment) -> list[int]:
    if (record := _record_of_segment(segment)) is not None:
        return list(record.kinds.tolist())
    return [_NO_KIND if segment.input is None else _code_of_input(segment.input)] * len(segment)


def _record_of_segment(segment: Segment) -> Origins | None:
    """For its kinds and sources, which are all that a worker has."""
    one, rows = segment.input, segment.rows_in_input
    if one is None or rows is None:
        return None
    if isinstance(one, ResultInput) and one.runs is not None:
        starts, firsts = one.runs
        return firsts[np.searchsorted(starts, rows, "right") - 1]
    record = _record_of(one)
    return None if record is None else record[rows]


def _record_of(one: Input) -> Origins | None:
    """What the job that made an input recorded, however its files were named."""
    if isinstance(one, ResultInput):
        return one.origins
    if not isinstance(one, FileInput) or not one.location.path.endswith(".parquet"):
        return None
    if one not in _records_read:
        _records_read[one] = _read_record(one.location)
    return _records_read[one]


def has_record(one: Input) -> bool:
    return _record_of(one) is not None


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
    codes = np.array([_KIND_OF_CODE.index(kind or None) for kind in kinds.dictionary.to_pylist()], np.uint8)
    return Origins(
        codes[np.asarray(np.from_dlpack(kinds.indices), np.uint8)],
        np.asarray(np.from_dlpack(sources.indices), np.int32),
        np.asarray(np.from_dlpack(documents), np.int64),
        sources.dictionary.to_pylist(),
    )
