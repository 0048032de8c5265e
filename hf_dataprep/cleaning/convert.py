"""The `convert` job. Every job reads every format, so this one only keeps the rows, with their source and kind."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dataprep.cleaning.options import ConvertOptions
from hf_dataprep.core.options import as_column_list, takes
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import column_values, is_text, number_array, rows_to_table, set_columns, text_buffers
from hf_dataprep.io.rows import ANSWER_COLUMNS, NO_TEXT
from hf_dataprep.pipeline.corpus import Corpus, Scanned
from hf_dataprep.pipeline.kept import Judged, KeptRows, Removal, Verdicts
from hf_dataprep.pipeline.origins import CHAT_COLUMNS, Kind, Origins, kinds_of
from hf_dataprep.pipeline.results import records_history
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage
from hf_dataprep.pipeline.tables import LazyTable, Tables

_STANDARD_COLUMNS = ("text", "source", "kind")
_COLUMNS_OF_CHATS = {*CHAT_COLUMNS, *ANSWER_COLUMNS, "answer", "rejected"}


class Converted(KeptRows):
    """`dataset` holds the standard rows in input order, `indices` their numbers, and `removed` those with no text."""

    _template = "cleaning/converted.md.jinja"
    _tag = "converted"

    def __init__(self, options: ConvertOptions, corpus: Corpus, batches: Sequence[Scanned["_Standardized"]]) -> None:
        verdicts = Verdicts([Scanned(batch.value.judged, batch.row_numbers) for batch in batches])
        super().__init__("convert", options, corpus, verdicts)
        kinds: Counter[str] = Counter()
        for batch in batches:
            kinds.update(batch.value.kinds)
        self.report["rows_by_kind"] = dict(sorted(kinds.items()))

        moved = {name for batch in batches for name in batch.value.moved_columns}
        schema = _standard_schema(self._rows.schema, moved, has_rows=bool(kinds))
        self._rows = Tables(schema, _with_sources(self._rows, self._origins), corpus.runner)

    def __str__(self) -> str:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in self.report["rows_by_kind"].items())
        return f"{super().__str__()}\nBy kind: {kinds}" if kinds else super().__str__()


@takes(ConvertOptions)
@records_history(text_from=["data"])
def convert(options: ConvertOptions) -> Converted:
    """Write documents and tables as rows with `text`, `source` and `kind`. Chats and pairs keep their own columns.

    Example:
        rows = hd.convert(["site/", "papers/", "crawl.warc.gz"])
        rows.dataset[0]  # {"text": "# Install ...", "source": "docs/install.html", "kind": "prose"}
        rows.save("documents")
    """
    corpus = options.open(options.data)
    return Converted(options, corpus, list(corpus.scan(_Standardize(as_column_list(options.text_columns)))))


@dataclass(frozen=True)
class _Standardized:
    judged: Judged
    kinds: dict[str, int]
    moved_columns: list[str]  # those that became `text`


@dataclass(frozen=True)
class _Standardize(Stage[Batch, _Standardized]):
    """It leaves `source` to `_WithSources`, since only the driver has the record of where rows came from."""

    label = "Converting"
    text_columns: Sequence[str] | None

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[_Standardized]:
        sizes = np.diff(text_buffers(batch.texts)[1])
        is_blank = (sizes == 0) | np.from_dlpack(pc.utf8_is_space(batch.texts).cast(pa.uint8())).astype(bool)
        passed = np.flatnonzero(~is_blank)
        every_kind = kinds_of(batch)
        kinds = [every_kind[index] for index in passed.tolist()]

        table = batch.take(passed)
        moved: list[str] = []
        if kinds:
            table, moved = self._with_text(table, batch.texts.take(number_array(passed)), kinds)
            table = _overwrite(table, "kind", kinds)
            if "source" in table.column_names and not is_text(table["source"].type):
                table = _overwrite(table, "source", _strings_in(table, "source"))

        removals = [Removal(NO_TEXT, np.flatnonzero(is_blank), np.zeros(is_blank.sum()))]
        judged = Judged(np.arange(len(batch)), sizes, removals, scratch.store_table(table))
        return Outcome(_Standardized(judged, dict(Counter(kinds)), moved))

    def _with_text(self, table: pa.Table, texts: pa.Array, kinds: Sequence[Kind]) -> tuple[pa.Table, list[str]]:
        """Also the columns that it dropped, since all that they held is in `text`."""
        if "text" in table.column_names and _holds_only(table["text"], texts) and not table["text"].null_count:
            standard = table
        elif self.text_columns:
            standard = _overwrite(table, "text", texts.to_pylist())
        else:  # a chat's turns are not joined into a text
            rows = zip(kinds, texts.to_pylist(), _strings_in(table, "text"), strict=True)
            standard = _overwrite(
                table, "text", [own if kind in ("chat", "pair") else text for kind, text, own in rows]
            )

        names = {name.lower() for name in self.text_columns or ["text"]} - _COLUMNS_OF_CHATS
        named = [name for name in table.column_names if name != "text" and name.lower() in names]
        moved = [name for name in named if _holds_only(table[name], standard["text"])]
        return standard.drop_columns(moved), moved


def _holds_only(column: pa.ChunkedArray, texts: pa.Array | pa.ChunkedArray) -> bool:
    """Whether each of its values is null, or that row's text."""
    if not is_text(column.type):
        return False
    is_same = pc.equal(column.cast(pa.large_string()), texts.cast(pa.large_string()))
    return bool((pc.sum(is_same).as_py() or 0) == len(column) - column.null_count)


def _strings_in(table: pa.Table, name: str) -> list[str | None]:
    if name not in table.column_names:
        return [None] * len(table)
    return [value if isinstance(value, str) else None for value in column_values(table[name])]


def _overwrite(table: pa.Table, name: str, values: Sequence[str | None]) -> pa.Table:
    """Set a standard column. What it held instead, such as a `kind` of "news", goes to `original_kind` or the like."""
    columns = rows_to_table([{name: value} for value in values])
    if name not in table.column_names:
        return table.append_column(name, columns[name])

    pairs = zip(column_values(table[name]), values, strict=True)
    displaced = [None if old in (new, "") else old for old, new in pairs]
    if any(old is not None for old in displaced):
        aside = f"original_{name}"
        if aside in table.column_names:
            raise DataprepError(f"`convert` moves the data's own {name!r} to {aside!r}, which it has too. Rename one.")
        table = table.append_column(aside, rows_to_table([{aside: old} for old in displaced])[aside])
    return set_columns(table, {name: columns[name]})


@dataclass(frozen=True)
class _WithSources:
    """Stored rows, which get their `source` as they are loaded."""

    rows: LazyTable
    origins: Origins

    @property
    def num_rows(self) -> int:
        return self.rows.num_rows

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes

    def load(self) -> pa.Table:
        table = self.rows.load()
        [described] = self.origins.describe([table])
        return set_columns(table, {"source": described["source"]})


def _with_sources(rows: Tables, origins: Origins | None) -> list[LazyTable]:
    if origins is None:
        raise RuntimeError("Kept rows must have a record.")
    tables: list[LazyTable] = []
    start = 0
    for table in rows.lazy_tables:
        part = origins[start : start + table.num_rows]
        start += table.num_rows
        # Each may travel to one of Ray's workers, so it has only its own rows' names.
        used, places = np.unique(part.sources, return_inverse=True)
        names = [part.names[place] for place in used.tolist()]
        tables.append(_WithSources(table, replace(part, sources=places.astype(np.int32), names=names)))
    return tables


def _standard_schema(stored: pa.Schema, moved: set[str], has_rows: bool) -> pa.Schema:
    """The standard columns come first. Where all the rows are chats, there is no `text`."""
    empty = {field.name for field in stored if pa.types.is_null(field.type)}
    has_text = not has_rows or ("text" in stored.names and "text" not in empty)
    standard = [pa.field(name, pa.string()) for name in _STANDARD_COLUMNS if name != "text" or has_text]
    others = [field for field in stored if field.name not in {*_STANDARD_COLUMNS, *(moved & empty)}]
    return pa.schema([*standard, *others], metadata=stored.metadata)
