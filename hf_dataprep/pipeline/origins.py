"""The one place that gives a row's kind, source and document, and carries them from job to job.

A row's own columns come first (`row_kinds`), then what an earlier job recorded (`records`), and then what follows from
the file that it is in.

    trace(corpus, numbers, rows)    the record of a job's result
    origins_of(corpus, numbers)     all three, for some rows of a corpus
    kinds_of(batch)                 for a stage, as are `sources_of(batch)` and `origins_in(batch, rows)`
"""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from hf_dataprep.io.arrow import Problem, Row, find_column
from hf_dataprep.io.files import FileInput
from hf_dataprep.io.formats.blocks import RowsBlock, TableBlock
from hf_dataprep.io.inputs import Input
from hf_dataprep.io.schemas import conform
from hf_dataprep.pipeline.corpus import Corpus, InputEntry
from hf_dataprep.pipeline.records import (
    KIND_OF_CODE,
    NO_KIND,
    ORIGINS_SCHEMA,
    Numbers,
    Origins,
    ResultInput,
    has_record,
    kind_of_row,
    record_of,
)
from hf_dataprep.pipeline.row_kinds import (
    CHAT_COLUMNS,
    KIND_COLUMNS,
    PATH_COLUMNS,
    SOURCE_COLUMNS,
    TELLING_COLUMNS,
    Kind,
    filled_fields,
    is_code_path,
    is_meant_as_chat,
    own_kind,
    own_path,
    own_source,
    telling_fields,
)
from hf_dataprep.pipeline.scratch import Scratch, StoredTable
from hf_dataprep.pipeline.stage import Batch, NumberedBatch, Outcome, Segment, Stage
from hf_dataprep.pipeline.tables import LazyTable, Tables

_SHARD = re.compile(r"(?P<dataset>.+)-\d{5}-of-\d{5}\b.*")
_ID_MASK = 2**62 - 1  # a row's number can be added to it, within an int64


@dataclass(frozen=True)
class Marks:
    """What rows' own columns say of them, in a form that outlasts those columns. Zero says nothing."""

    kinds: NDArray[np.uint8]
    documents: Numbers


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
    folders: set[str | None] = set()
    is_new = np.zeros(len(entries), bool)  # whether an input has no record

    for number, (start, end) in enumerate(pairwise(bounds)):
        if start == end:
            continue
        one = corpus.inputs[number]
        rows_in_input = numbers[start:end] - entries[number]["first_row"]
        if (record := record_of(one)) is None:
            is_new[number] = True
            kinds[start:end] = _code_of_input(one)
            sources[start:end] = len(names)
            documents[start:end] = keys[number] + rows_in_input
            names.append(one.name)
            folders.add(one.folder)
        else:
            kinds[start:end] = record.kinds[rows_in_input]
            sources[start:end] = record.sources[rows_in_input] + len(names)
            documents[start:end] = record.documents[rows_in_input]
            names += record.names
            folders.add(record.folder)

    if marks:
        own_kinds = np.concatenate([one.kinds for one in marks])
        np.copyto(kinds, own_kinds, where=own_kinds != NO_KIND)
    # A record has taken the column into account already.
    if is_new.any() and (own := _own_documents(corpus, rows, marks)) is not None:
        scopes = np.repeat(_dataset_keys(corpus.inputs, keys), np.diff(bounds))
        np.copyto(documents, own ^ scopes, where=(own != 0) & np.repeat(is_new, np.diff(bounds)))
    return Origins(kinds, sources, documents, names, folders.pop() if len(folders) == 1 else None)


def origins_of(corpus: Corpus, numbers: Numbers) -> pa.Table:
    """The kind, source and document of some rows that the last scan found readable. The numbers ascend.

    The rows are fetched only if they have columns that say something.
    """
    rows = Tables(runner=corpus.runner)
    if _has_any(corpus.ledger.columns, TELLING_COLUMNS):
        for scanned in corpus.fetch(_FetchTellingColumns(), numbers):
            rows.add(scanned.value)
    else:
        rows.add(_blank(len(numbers)))
    record = trace(corpus, numbers, rows)
    bounds = accumulate((table.num_rows for table in rows.lazy_tables), initial=0)
    parts = [record[start:end] for start, end in pairwise(bounds)]
    found = rows.runner.map(partial(_describe_part, rows.schema), list(zip(parts, rows.lazy_tables, strict=True)))
    described = (part.as_table(*columns) for part, columns in zip(parts, found, strict=True))
    return pa.concat_tables([ORIGINS_SCHEMA.empty_table(), *described])


def _describe_part(schema: pa.Schema, part: tuple[Origins, LazyTable]) -> tuple[list[Kind], list[str]]:
    record, table = part
    return record.kinds_and_sources(conform(table.load(), schema))


def kinds_of(batch: Batch) -> list[Kind]:
    """Each row's. The rows are parsed only if they have columns that could tell."""
    kinds: list[Kind] = []
    for segment in batch.segments:
        recorded = _recorded_kinds(segment)
        names = tuple(name for name in segment.columns if name.lower() in KIND_COLUMNS)
        if _has_any(names, CHAT_COLUMNS):
            kinds += map(kind_of_row, map(filled_fields, segment.rows), recorded)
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
    return kind_of_row(filled_fields(dict(zip(names, values, strict=True))), recorded)


def chats_in(batch: Batch) -> list[int]:
    """The indices of its chats and pairs. It parses no row of an input that lacks a chat's columns."""
    indices = []
    for start, segment in batch.numbered_segments():
        if _has_any(segment.columns, CHAT_COLUMNS):
            indices += [start + index for index, row in enumerate(segment.rows) if is_meant_as_chat(row)]
    return indices


def sources_of(batch: Batch) -> list[str]:
    """Each row's, as a result's `origins` would give it."""
    sources: list[str] = []
    for segment in batch.segments:
        recorded = [segment.input_name] * len(segment)
        if (record := _record_of_segment(segment)) is not None:
            recorded = [record.names[place] for place in record.sources.tolist()]
        rows = map(filled_fields, segment.rows) if _has_any(segment.columns, SOURCE_COLUMNS) else [{}] * len(segment)
        sources += [own_source(fields) or name for fields, name in zip(rows, recorded, strict=True)]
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
        sources = [(own_path(row) if row else None) or segment.input_name for row in some.rows]
        origins += map(Origin, kinds_of(Batch([some])), sources)
    return origins


def _some_rows(segment: Segment, wanted: NDArray[np.int64]) -> Segment:
    """With no columns, unless some may tell a row's kind or source."""
    rows: list[Row | Problem] = [{}] * len(wanted)
    may_tell = any(name.lower() in ("kind", *PATH_COLUMNS) for name in segment.columns)
    block = TableBlock(segment.take(wanted.tolist())) if may_tell else RowsBlock(rows, 0)
    numbers = None if segment.rows_in_input is None else segment.rows_in_input[wanted]
    return replace(segment, positions=np.arange(len(wanted)), rows_in_input=numbers, _block=block, _parsed_rows=None)


def marks_of(batch: Batch) -> Marks:
    """`source` and `path` are too common to parse every row for, so by themselves they leave no mark."""
    if not _has_any(batch.columns, CHAT_COLUMNS | {"kind", "document"}):
        return Marks(np.zeros(len(batch), np.uint8), np.zeros(len(batch), np.int64))
    rows = [filled_fields(row) for row in batch.rows]
    return Marks(np.array([KIND_OF_CODE.index(own_kind(row)) for row in rows], np.uint8), _document_digests(rows))


def _code_of_input(one: Input) -> int:
    is_code = isinstance(one, FileInput) and is_code_path(f"./{one.location.name}")
    return KIND_OF_CODE.index("code") if is_code else NO_KIND


def _own_documents(corpus: Corpus, rows: Tables, marks: Sequence[Marks]) -> Numbers | None:
    """Digests of the `document` column, unless that is the text, which differs from passage to passage."""
    if not find_column("document", corpus.ledger.columns) or find_column("document", corpus.text_columns or ()):
        return None
    if marks:
        return np.concatenate([one.documents for one in marks])
    digests = rows.runner.map(partial(_documents_in, rows.schema), rows.lazy_tables)
    return np.fromiter(chain.from_iterable(digests), np.int64)


def _documents_in(schema: pa.Schema, table: LazyTable) -> list[int]:
    return list(_document_digests(telling_fields(conform(table.load(), schema), {"document"})).tolist())


def _document_digests(rows: Iterable[Row]) -> Numbers:
    values = (fields.get("document") for fields in rows)
    return np.array([_digest(str(value)) if type(value) in (str, int) else 0 for value in values], np.int64)


def _has_any(columns: Iterable[str], names: Collection[str]) -> bool:
    return any(column.lower() in names for column in columns)


def _blank(num_rows: int) -> pa.Table:
    """Rows that say nothing. With no column at all, a stored table would lose their number."""
    return pa.table({"": pa.nulls(num_rows)})


@dataclass(frozen=True)
class _FetchTellingColumns(Stage[NumberedBatch, StoredTable]):
    label = "Tracing"
    reads = "rows"

    def process(self, batch: NumberedBatch, scratch: Scratch) -> Outcome[StoredTable]:
        names = [name for name in batch.table.column_names if name.lower() in TELLING_COLUMNS]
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
    return [NO_KIND if segment.input is None else _code_of_input(segment.input)] * len(segment)


def _record_of_segment(segment: Segment) -> Origins | None:
    """For its kinds and sources, which are all that a worker has."""
    one, rows = segment.input, segment.rows_in_input
    if one is None or rows is None:
        return None
    if isinstance(one, ResultInput) and one.runs is not None:
        starts, firsts = one.runs
        return firsts[np.searchsorted(starts, rows, "right") - 1]
    record = record_of(one)
    return None if record is None else record[rows]
