"""The changes that `clean` makes to text, in their order: repairing, stripping menus, cutting, and redacting."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dataprep.cleaning.boilerplate import format_of_source, strip_boilerplate
from hf_dataprep.cleaning.outlines import Syntax
from hf_dataprep.cleaning.passages import cut_passages
from hf_dataprep.cleaning.redacted_names import RedactedName, find_redacted_names
from hf_dataprep.cleaning.redaction import Passages, redact_table
from hf_dataprep.cleaning.repair import repair_batch
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import find_column, is_text, number_array, text_array
from hf_dataprep.pipeline.kept import PASSAGE_COLUMN, passage_numbers
from hf_dataprep.pipeline.origins import Origin, origins_in
from hf_dataprep.pipeline.stage import Batch
from hf_dataprep.publish.reports import Report

_SYNTAX_OF_FORMAT: dict[str, Syntax] = {"document": "markdown", "notebook": "markdown", "rst": "rst", "latex": "latex"}


@dataclass(frozen=True)
class Edited:
    """Each row gives one text, or several if it is cut."""

    texts: pa.Array
    rows: NDArray[np.int64]  # each text's row in the batch
    batch: Batch  # repaired, but neither stripped nor cut
    repaired: dict[str, int]  # rows, by the kind of fault


@dataclass(frozen=True)
class Changes:
    """What was done to one batch, for the report."""

    num_texts: int
    repaired: dict[str, int]
    redacted: dict[str, np.ndarray]  # by kind, the text that each value was in
    names: list[RedactedName]


@dataclass(frozen=True)
class Editor:
    repeated_lines: NDArray[np.uint64] | None  # None leaves boilerplate in
    passage_length: int | None
    text_columns: Sequence[str] | None
    repair: bool = False
    redact: bool = False

    def edit(self, batch: Batch) -> Edited:
        """The texts to judge."""
        repaired: dict[str, int] = {}
        if self.repair:
            batch, repaired = repair_batch(batch)
        texts = batch.texts if self.repeated_lines is None else strip_boilerplate(batch, self.repeated_lines)
        rows = np.arange(len(texts))
        if self.passage_length is None:
            return Edited(texts, rows, batch, repaired)

        passages = [[text] for text in texts.to_pylist()]
        long_rows = np.flatnonzero(np.from_dlpack(pc.utf8_length(texts)) > self.passage_length)
        for row, origin in zip(long_rows.tolist(), origins_in(batch, long_rows), strict=True):
            passages[row] = cut_passages(passages[row][0], self.passage_length, _syntax_of(origin))
        texts = text_array(list(chain.from_iterable(passages)))
        return Edited(texts, np.repeat(rows, list(map(len, passages))), batch, repaired)

    def table(self, edited: Edited, indices: NDArray[np.int64]) -> pa.Table:
        """A row for each of these texts, with the other columns of the row that it is from."""
        batch = edited.batch
        if not len(indices) or (self.repeated_lines is None and self.passage_length is None):
            return batch.take(indices)
        rows, positions = np.unique(edited.rows[indices], return_inverse=True)
        table = batch.take(rows)
        name = self._text_column(batch, table, batch.texts.take(number_array(rows)))
        kind = pa.string() if pa.types.is_string_view(table[name].type) else table[name].type
        place = table.column_names.index(name)

        # The text goes first, or each passage would get a copy of its whole book.
        table = table.set_column(place, name, pa.nulls(len(table)))
        if len(positions) > len(rows):
            table = pa.concat_tables([table.slice(position, 1) for position in positions.tolist()]).combine_chunks()
        table = table.set_column(place, name, edited.texts.take(number_array(indices)).cast(kind))
        if self.passage_length is None:
            return table
        if PASSAGE_COLUMN in batch.columns:
            raise DataprepError(
                f"`passage_length` adds the column {PASSAGE_COLUMN!r}, which the data has. Rename it, or if these rows "
                "were cut already, clean their original instead."
            )
        return table.append_column(PASSAGE_COLUMN, number_array(passage_numbers(edited.rows)[indices]))

    def finish(self, table: pa.Table, edited: Edited, indices: NDArray[np.int64]) -> tuple[pa.Table, Changes]:
        """Redacts the `table` of these texts. This comes last, since redacted rows look more alike than they are."""
        if not self.redact or not len(indices):
            return table, Changes(len(edited.rows), edited.repaired, {}, [])
        redacted, counts = redact_table(table, self._passages(table, edited, indices))
        texts = {kind: np.repeat(indices, by_row) for kind, by_row in counts.items()}
        names = find_redacted_names(table, redacted, indices, self.text_columns or ())
        return redacted, Changes(len(edited.rows), edited.repaired, texts, names)

    def _passages(self, table: pa.Table, edited: Edited, indices: NDArray[np.int64]) -> Passages | None:
        if self.passage_length is None:
            return None
        by_row: dict[int, list[str]] = {}
        for row, text in zip(edited.rows.tolist(), edited.texts.to_pylist(), strict=True):
            by_row.setdefault(row, []).append(text)
        return Passages(
            column=self._text_column(edited.batch, table, edited.texts.take(indices)),
            documents=[by_row[row] for row in edited.rows[indices].tolist()],
            numbers=passage_numbers(edited.rows)[indices].tolist(),
        )

    def _text_column(self, batch: Batch, table: pa.Table, texts: pa.Array) -> str:
        name = find_column((self.text_columns or ["text"])[0], table.column_names)
        if name and is_text(table[name].type) and table[name].cast(texts.type).equals(pa.chunked_array([texts])):
            return name
        option = "strip_boilerplate" if self.passage_length is None else "passage_length"
        raise DataprepError(
            f"{batch.segments[0].input_name}: `{option}` rewrites one column of plain text, but the text here comes "
            "from a chat, a nested column or several columns. Name one with `text_columns`."
        )


def _syntax_of(origin: Origin) -> Syntax:
    if origin.kind == "code":
        return "code"
    format = format_of_source(origin.source.removesuffix(".txt"))  # Sphinx publishes its sources as .rst.txt
    return _SYNTAX_OF_FORMAT.get(format.name, "plain") if format else "plain"


def report_changes(batches: Sequence[Changes], is_kept: NDArray[np.bool_]) -> Report:
    """Repairs are counted in all rows, and redacted values in those that are kept."""
    repaired: Counter[str] = Counter()
    redacted: Counter[str] = Counter()
    first_text = 0
    for changes in batches:
        repaired += changes.repaired
        redacted += {kind: int(is_kept[first_text + texts].sum()) for kind, texts in changes.redacted.items()}
        first_text += changes.num_texts
    return {"repaired": dict(sorted(repaired.items())), "redacted": dict(sorted(redacted.items()))}


def redacted_names(batches: Sequence[Changes]) -> list[RedactedName]:
    """With their texts numbered through the corpus."""
    names = []
    first_text = 0
    for changes in batches:
        names += [replace(name, text=first_text + name.text) for name in changes.names]
        first_text += changes.num_texts
    return names


def summarize_edits(report: Report) -> list[str]:
    lines = []
    if report.get("repaired"):
        lines.append(f"Rows repaired: {_by_kind(report['repaired'])}.")
    if report["options"].get("redact"):
        lines.append(f"Values redacted: {_by_kind(report['redacted']) or 'none'}. Names are not looked for.")
    return lines


def _by_kind(counts: dict[str, int]) -> str:
    return ", ".join(f"{kind} {count:,}" for kind, count in counts.items())
