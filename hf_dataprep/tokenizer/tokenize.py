"""`tokenize`: every row of a corpus with its ids, as a dataset or as Megatron's files.

In Megatron's indexed dataset, PREFIX.bin holds every document's ids end to end, and PREFIX.idx says where each lies.
The index is little-endian. For n documents, each of which is one of Megatron's "sequences", it holds:

    9 magic bytes    version 1    dtype code    n    n + 1
    n lengths              int32, in tokens
    n offsets              int64, in bytes of the .bin file
    n + 1 document bounds  int64: 0, 1, ..., n
"""

import struct
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from hf_dataprep.core.options import takes
from hf_dataprep.core.workers import map_ordered
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import find_column, set_columns, text_array, text_buffers
from hf_dataprep.io.atomic import exclusive
from hf_dataprep.io.formats.blocks import as_one_array
from hf_dataprep.io.guard import check_file
from hf_dataprep.io.location import Location, PathOrUrl
from hf_dataprep.io.writing import Draft, finished_file, remove_leftovers
from hf_dataprep.pipeline.origins import Marks, Origins, ResultInput, marks_of, trace
from hf_dataprep.pipeline.results import DatasetResult, records_history
from hf_dataprep.pipeline.scratch import Scratch, StoredTable
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage
from hf_dataprep.pipeline.tables import LazyTable, Tables
from hf_dataprep.publish.reports import Report, corpus_report
from hf_dataprep.tokenizer.arrays import Int64s
from hf_dataprep.tokenizer.loading import tokenizer_name
from hf_dataprep.tokenizer.options import TokenizeOptions
from hf_dataprep.tokenizer.text_encoder import NO_END_TOKEN, TextEncoder, with_end_token

IdType = Literal["uint16", "int32"]

_HEADER = struct.Struct("<9sQBQQ")
_MAGIC = b"MMIDIDX\0\0"
_VERSION = 1
_TYPE_CODES = {"uint16": 8, "int32": 4}
_LENGTH = np.dtype("<i4")
_POSITION = np.dtype("<i8")


class _Documents(NamedTuple):
    rows: Tables  # with `input_ids`, stored as `id_type`
    id_type: IdType
    end_id: int  # Megatron runs documents together unless each ends with it

    def lay_out(self, table: LazyTable) -> tuple[np.ndarray, Int64s]:
        """A table's ids as the .bin file holds them, and each document's length."""
        ids, bounds = with_end_token(as_one_array(table.load()["input_ids"]), self.end_id)
        return ids.astype(np.dtype(self.id_type).newbyteorder("<"), copy=False), np.diff(bounds)


class TokenizedInput(ResultInput):
    """The result as another job's input. Its report tells `pack` which tokenizer gave the ids."""

    def __init__(self, report: Report, rows: Tables, locations: Sequence[Location], origins: Origins | None) -> None:
        super().__init__(rows, "<result of tokenize>", locations, origins)
        self.report = report


class Tokenized(DatasetResult):
    """`dataset` has the kept columns and `input_ids`."""

    def __init__(
        self, report: Report, inputs: Iterable[Location], rows: Tables, encoder: TextEncoder, origins: Origins
    ) -> None:
        super().__init__(report, inputs, rows, origins=origins)
        self._encoder = encoder
        self._megatron_prefix: str | None = None  # within a saved folder

    def save_megatron(self, prefix: PathOrUrl, overwrite: bool = False) -> Path | str:
        """Write PREFIX.bin and PREFIX.idx, for Megatron, with a document for each row. Both appear, or neither.

        Each document ends with the end token. Returns the prefix as a `Path`, or the URL that it was given.

        Example:
            hd.tokenize("picked", "my-tokenizer", keep_columns=[]).save_megatron("data/picked")
        """
        _save_megatron_files(self._megatron_documents(), prefix, overwrite, self._inputs)
        return str(prefix) if "://" in str(prefix) else Path(prefix)

    def _include_megatron(self, prefix: str) -> None:
        """Have `save` write Megatron's files too."""
        self._megatron_prefix = prefix

    def _megatron_documents(self) -> _Documents:
        end_id = self._encoder.end_token_id
        if end_id is None:
            raise DataprepError(NO_END_TOKEN)
        return _Documents(self._rows, _id_type_for(self._encoder.vocab_size), end_id)

    def _as_input(self) -> TokenizedInput:
        return TokenizedInput(self.report, self._rows, self._inputs, self._origins)

    def _write(self, draft: Draft) -> None:
        from hf_dataprep.publish.cards import write_dataset_card

        if prefix := self._megatron_prefix:
            documents = self._megatron_documents()
            (draft.path / prefix).parent.mkdir(exist_ok=True)
            _write_megatron_files(documents, draft.path / f"{prefix}.bin", draft.path / f"{prefix}.idx")
            self.report["megatron"] = {"prefix": prefix, "dtype": documents.id_type}
        super()._write(draft)
        write_dataset_card(draft, "tokenizer/tokenized.md.jinja", self.report, ["tokenized"], example=self._example)

    def __str__(self) -> str:
        return f"{super().__str__()}\n{self.report['tokens']:,} tokens"


@takes(TokenizeOptions)
@records_history(text_from=["data"])
def tokenize(options: TokenizeOptions) -> Tokenized:
    """Add `input_ids` to every row, as `tokenizer(text)` gives them. A special token that the text spells stays text.

    Example:
        hd.tokenize("picked", "my-tokenizer", keep_columns=[], append_eos=True).save("tokens")
    """
    corpus = options.open(options.data, read_once=True)
    corpus.require_columns(options.kept_columns or ())
    corpus.check_start()
    encoder = TextEncoder(
        options.tokenizer,
        pattern=options.pattern,
        add_special_tokens=options.add_special_tokens,
        split_special_tokens=options.split_special_tokens,
        append_eos=options.append_eos,
        end_token=options.end_token,
    )

    rows = Tables(runner=corpus.runner)
    tokens = 0
    text_bytes = 0
    marks: list[Marks] = []
    for scanned in corpus.scan(EncodeTexts(encoder, options.kept_columns, _id_type_for(encoder.vocab_size))):
        for table in scanned.value.tables:
            rows.add(table)
        tokens += scanned.value.tokens
        text_bytes += scanned.value.text_bytes
        marks += scanned.value.marks
    if not rows.num_rows:
        raise DataprepError("The data has no readable rows. Check the files.")
    # However narrow the stored ids are, those who read the result get 32 bits.
    rows.schema = rows.schema.set(rows.schema.get_field_index("input_ids"), pa.field("input_ids", pa.list_(pa.int32())))

    settings = {
        "tokenizer": tokenizer_name(options.tokenizer),
        "tokenizer_digest": encoder.tokenizer_digest,
        **options.settings(),
        "keep_columns": options.kept_columns,
    }
    sections = {"tokens": tokens, "text_bytes": text_bytes, "encoder": encoder.engine}
    rows_held = np.delete(np.arange(corpus.ledger.num_rows), corpus.ledger.left_out_rows)
    report = corpus_report(
        "tokenize", corpus, options=settings, rows_out=rows.num_rows, rows_held=rows_held, sections=sections
    )
    inputs = [*corpus.locations, *options.named_locations()]
    return Tokenized(report, inputs, rows, encoder, trace(corpus, rows_held, rows, marks))


@dataclass(frozen=True)
class Encoded:
    tables: list[StoredTable]
    tokens: int
    text_bytes: int
    marks: list[Marks]  # what the columns said of the rows' origins, if some are dropped


@dataclass(frozen=True)
class EncodeTexts(Stage[Batch, Encoded]):
    label = "Encoding"
    encoder: TextEncoder
    kept_columns: list[str] | None  # None for all
    id_type: IdType  # as which they are stored: most of the scratch is ids, and writing it takes as long as encoding

    def prepare(self) -> None:
        self.encoder.encode(text_array([""]))  # which builds its engine, if the input is worth that

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[Encoded]:
        ids = self.encoder.encode(batch.texts).cast(pa.list_(pa.type_for_alias(self.id_type)))
        tables = [scratch.store_table(table) for table in self._with_kept_columns(batch, ids)]
        text, _ = text_buffers(batch.texts)
        marks = [] if self.kept_columns is None else [marks_of(batch)]
        return Outcome(Encoded(tables, tokens=len(ids.values), text_bytes=len(text), marks=marks))

    def _with_kept_columns(self, batch: Batch, ids: pa.Array) -> list[pa.Table]:
        if self.kept_columns is None:
            return [set_columns(batch.table, {"input_ids": ids})]
        if not self.kept_columns:
            return [pa.table({"input_ids": ids})]
        # Input by input, since each may spell a column's name in another case.
        return [
            set_columns(_select(segment.table, self.kept_columns), {"input_ids": ids.slice(start, len(segment))})
            for start, segment in batch.numbered_segments()
        ]


def _select(table: pa.Table, names: Sequence[str]) -> pa.Table:
    """Those of the columns that the table has, spelled as they were asked for."""
    columns = {}
    for name in names:
        own_name = find_column(name, table.column_names)
        if own_name is not None:
            columns[name] = table[own_name]
    return pa.table(columns)


def _id_type_for(vocab_size: int) -> IdType:
    """By the vocabulary, not by the ids that occur: Megatron may infer it so, and joins only files of one type."""
    return "uint16" if vocab_size <= 2**16 else "int32"


def _save_megatron_files(documents: _Documents, prefix: PathOrUrl, overwrite: bool, inputs: list[Location]) -> None:
    """Both files appear, or neither. An index never lies beside ids that it does not describe."""
    ids_file, index_file = _megatron_locations(prefix)
    for file in (ids_file, index_file):
        check_file(file, overwrite, inputs)  # even taking the lock writes
    with exclusive(index_file):
        remove_leftovers(ids_file)
        remove_leftovers(index_file)
        is_placing = False
        try:
            # The inner block ends first, so the index is the last to appear.
            with finished_file(index_file, overwrite, inputs) as index_draft:  # noqa: SIM117
                with finished_file(ids_file, overwrite, inputs) as ids_draft:
                    _write_megatron_files(documents, ids_draft, index_draft)
                    _remove(index_file)
                    is_placing = True
        except BaseException:
            if is_placing:
                _remove(index_file)
                _remove(ids_file)
            raise


def _write_megatron_files(documents: _Documents, ids_path: Path, index_path: Path) -> None:
    """The workers lay out each table's ids. The number of rows is known, so each table's place in the index is too."""
    rows = documents.rows
    count = rows.num_rows
    lengths_start = _HEADER.size
    offsets_start = lengths_start + count * _LENGTH.itemsize
    bounds_start = offsets_start + count * _POSITION.itemsize

    laid_out = map_ordered(documents.lay_out, rows.lazy_tables, rows.runner.threads)
    with closing(laid_out), ids_path.open("wb") as ids_file, index_path.open("wb") as index_file:
        index_file.write(_HEADER.pack(_MAGIC, _VERSION, _TYPE_CODES[documents.id_type], count, count + 1))
        done = 0
        for ids, lengths in laid_out:
            sizes = lengths * ids.itemsize
            offsets = ids_file.tell() + np.cumsum(sizes) - sizes
            _write_entries(index_file, lengths_start, done, lengths.astype(_LENGTH))
            _write_entries(index_file, offsets_start, done, offsets.astype(_POSITION))
            _write_entries(index_file, bounds_start, done, np.arange(done, done + len(lengths), dtype=_POSITION))
            done += len(lengths)
            ids_file.write(ids.data)
        _write_entries(index_file, bounds_start, count, np.array([count], _POSITION))


def _write_entries(file: BinaryIO, array_start: int, first_entry: int, entries: np.ndarray) -> None:
    file.seek(array_start + first_entry * entries.itemsize)
    file.write(entries.tobytes())


def _megatron_locations(prefix: PathOrUrl) -> tuple[Location, Location]:
    text = str(prefix)
    if text.rpartition("/")[2] in ("", ".", "..", "~") or text.endswith((".bin", ".idx")):
        raise DataprepError(
            f"{Location.parse(prefix)} is no prefix. Give the files' name without .bin or .idx, such as data/corpus."
        )
    return Location.parse(f"{text}.bin"), Location.parse(f"{text}.idx")


def _remove(file: Location) -> None:
    """Through a link, as the writer goes, so that a link stays a link."""
    if file.is_local:
        file.local_path.resolve().unlink(missing_ok=True)
    else:
        file.remove_file()
