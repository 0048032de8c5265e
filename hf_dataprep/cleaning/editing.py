"""The only changes that `clean` makes to text, each where it is asked for."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.cleaning.boilerplate import strip_boilerplate
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import find_column, is_text, text_array
from hf_dataprep.pipeline.stage import Batch

# ---
# Cuts a long text into passages.


# Where to cut, from the best place to the worst: after a paragraph, a line, a sentence or a word.
_ENDS = [re.compile(end) for end in [r"\n(?:[ \t\r]*\n)+", r"\n", r"[.!?؟।][\"'”’)]*\s+|[。！？]", r"\s+"]]


def cut_passages(text: str, most_characters: int) -> list[str]:
    """Passages of about equal length, which joined together are the text."""
    passages = []
    start = 0
    while len(text) - start > most_characters:
        remaining = len(text) - start
        even_length = remaining // math.ceil(remaining / most_characters)
        least_length = most_characters // 4
        first = start + least_length
        last = min(start + most_characters, len(text) - least_length)
        end = _best_end(text, first, last, ideal=start + even_length)
        passages.append(text[start:end])
        start = end
    return [*passages, text[start:]]


def _best_end(text: str, first: int, last: int, ideal: int) -> int:
    for pattern in _ENDS:
        ends = [match.end() for match in pattern.finditer(text, first, last)]
        if ends:
            return min(ends, key=lambda end: abs(end - ideal))
    return ideal


# ---
# The only changes that `clean` makes to text, each where it is asked for.


PASSAGE_COLUMN = "passage"


@dataclass(frozen=True)
class Edited:
    """Each row gives one text, or several if it is cut."""

    texts: pa.Array
    rows: NDArray[np.int64]  # each text's row in the batch


@dataclass(frozen=True)
class Editor:
    repeated_lines: NDArray[np.uint64] | None  # None leaves boilerplate in
    passage_length: int | None
    text_columns: Sequence[str] | None

    def edit(self, texts: pa.Array) -> Edited:
        rows = np.arange(len(texts))
        if self.repeated_lines is not None:
            texts = strip_boilerplate(texts, self.repeated_lines)
        if self.passage_length is None:
            return Edited(texts, rows)
        passages = [cut_passages(text, self.passage_length) for text in texts.to_pylist()]
        return Edited(text_array(list(chain.from_iterable(passages))), np.repeat(rows, list(map(len, passages))))

    def table(self, batch: Batch, edited: Edited, indices: NDArray[np.int64]) -> pa.Table:
        """A row for each of these texts, with the other columns of the row that it is from."""
        if not len(indices) or (self.repeated_lines is None and self.passage_length is None):
            return batch.take(indices)
        rows, positions = np.unique(edited.rows[indices], return_inverse=True)
        table = batch.take(rows)
        name = self._text_column(batch, table, batch.texts.take(rows))
        kind = pa.string() if pa.types.is_string_view(table[name].type) else table[name].type
        place = table.column_names.index(name)

        # The text goes first, or each passage would get a copy of its whole book.
        table = table.set_column(place, name, pa.nulls(len(table)))
        if len(positions) > len(rows):
            table = pa.concat_tables([table.slice(position, 1) for position in positions.tolist()]).combine_chunks()
        table = table.set_column(place, name, edited.texts.take(indices).cast(kind))
        if self.passage_length is None:
            return table
        if PASSAGE_COLUMN in batch.columns:
            raise DataprepError(f"`passage_length` adds the column {PASSAGE_COLUMN!r}, which the data has. Rename it.")
        return table.append_column(PASSAGE_COLUMN, pa.array(passage_numbers(edited.rows)[indices]))

    def _text_column(self, batch: Batch, table: pa.Table, texts: pa.Array) -> str:
        name = find_column((self.text_columns or ["text"])[0], table.column_names)
        if name and is_text(table[name].type) and table[name].cast(texts.type).equals(pa.chunked_array([texts])):
            return name
        option = "strip_boilerplate" if self.passage_length is None else "passage_length"
        raise DataprepError(
            f"{batch.segments[0].input_name}: `{option}` rewrites one column of plain text, but the text here comes "
            "from a chat, a nested column or several columns. Name one with `text_columns`."
        )


def passage_numbers(rows: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each text's place among those of its row, from 0. `rows` ascend."""
    return np.arange(len(rows)) - np.searchsorted(rows, rows)
