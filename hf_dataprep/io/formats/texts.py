"""The texts of a block's rows, by the one definition in `io.row_text`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hf_dataprep.errors import DataprepError, suggest
from hf_dataprep.io.formats.blocks import Block, Parsed
from hf_dataprep.io.formats.tables import TableBlock
from hf_dataprep.io.row_text import CHAT_MARKS, NO_TEXT, NotText, read_row_text
from hf_dataprep.io.row_text import Preferred as Preferred
from hf_dataprep.io.rows.arrow import text_array, text_buffers
from hf_dataprep.io.rows.problems import Problem

_MOST_COLUMNS_SHOWN = 30


def read_texts(block: Block, text_columns: Sequence[str] | None) -> Parsed[pa.Array]:
    """Every row's text, as `large_string`. A row with a problem has the empty text."""
    texts = _texts_of_one_column(block, text_columns)
    return _texts_of_rows(block, text_columns) if texts is None else texts


def _texts_of_one_column(block: Block, text_columns: Sequence[str] | None) -> Parsed[pa.Array] | None:
    """The quick way, where a column of strings is all that there is to read."""
    if text_columns and len(text_columns) > 1:
        return None
    name = text_columns[0] if text_columns else "text"
    column = block.text_column(name)
    if column is None:
        return None
    texts = column.values.fill_null("") if column.values.null_count else column.values
    _, offsets = text_buffers(texts)
    empty_rows = np.flatnonzero(np.diff(offsets) == 0).tolist()
    if empty_rows and len(column.columns) > 1 and _has_text_elsewhere(block, empty_rows, text_columns):
        return None
    return replace(column, values=texts, notes=dict.fromkeys(empty_rows, NO_TEXT))


def _has_text_elsewhere(block: Block, positions: Sequence[int], text_columns: Sequence[str] | None) -> bool:
    """Whether any of these rows has text in some other column. No other rows are parsed."""
    texts = _texts_of_rows(TableBlock(block.take(positions)), text_columns)
    return list(texts.notes.values()) != [NO_TEXT] * len(positions)


def _may_read_usual_columns(text_columns: Sequence[str] | None) -> bool:
    return not text_columns or isinstance(text_columns, Preferred)


def _texts_of_rows(block: Block, text_columns: Sequence[str] | None) -> Parsed[pa.Array]:
    rows = block.rows()
    texts = [""] * len(rows.values)
    problems = dict(rows.problems)
    notes = {}
    for position, row in enumerate(rows.values):
        if row is None:
            continue
        try:
            texts[position], note = read_row_text(row, text_columns)
        except NotText as error:
            problems[position] = Problem(error.reason, str(error))
            continue
        if note:
            notes[position] = note
    return Parsed(text_array(texts), rows.columns, problems, rows.lines, notes)


def check_text_columns(label: str, columns: Iterable[str], text_columns: Sequence[str] | None) -> None:
    """Refuse an input whose `columns`, of all its rows together, cannot give a text."""
    names = [str(column) for column in columns]
    present = {name.lower() for name in names}
    if _may_read_usual_columns(text_columns) and not present.isdisjoint(["text", *CHAT_MARKS]):
        return
    for wanted in text_columns or ["text"]:
        outermost = wanted.partition(".")[0]
        if wanted.lower() not in present and outermost.lower() not in present:
            raise DataprepError(
                f"{label} has no column {wanted!r}. Its columns are: {', '.join(names[:_MOST_COLUMNS_SHOWN])}."
                f"{suggest(wanted, names)} Name the text with `text_columns`, "
                "or check `Source(delimiter=...)` and `Source(header_line=...)`."
            )
