"""A count table is a CSV file of chunk counts, to train on again. The last row holds the pattern, with the count 0.

Each chunk is a JSON string. A spreadsheet runs `=SUM` and rewrites `007` whether or not CSV quotes them, but it leaves
a cell alone if the cell's own first character is a quote. As a spreadsheet shows it:

    text_chunk_v2    count
    " the"           9041
    "=SUM"           312
    "[a-z]+| "       0

Version 1 has the column `text_chunk`, with each chunk as it is.
"""

import csv
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import Problem, Row, has_lone_surrogate, text_array, text_buffers
from hf_dataprep.tokenizer import patterns
from hf_dataprep.tokenizer.chunk_table import ChunkTable, Counts, parse_count

_PLAIN_COLUMN = "text_chunk"
_JSON_COLUMN = "text_chunk_v2"
_COLUMN_OF_ANY_VERSION = re.compile(r"text_chunk(_v\d+)?")
_COUNT_COLUMN = "count"
_PATTERN_ROW = Problem("the table's pattern", "It is no chunk.", is_expected=True, is_listed=False)


class CountRows(NamedTuple):
    """What some rows of a count table hold."""

    counts: Counts
    patterns: list[str]  # more than one where tables were joined
    should_have_pattern: bool  # a table of version 1 need not
    problems: dict[int, Problem]  # by index in those rows


def is_count_table(columns: Iterable[str]) -> bool:
    names = {name.lower() for name in columns}
    chunk_columns = set(filter(_COLUMN_OF_ANY_VERSION.fullmatch, names))
    if not chunk_columns or _COUNT_COLUMN not in names:
        return False
    if chunk_columns.isdisjoint({_PLAIN_COLUMN, _JSON_COLUMN}):
        raise DataprepError(
            f"A count table with the column {min(chunk_columns)} has a newer format. Upgrade hf_dataprep."
        )
    return True


def count_table_rows(counts: Mapping[str, int]) -> list[Row]:
    return [{_PLAIN_COLUMN: chunk, _COUNT_COLUMN: count} for chunk, count in counts.items()]


def read_counts(rows: Sequence[Row]) -> CountRows:
    chunks = []
    weights = []
    patterns_found = []
    should_have_pattern = False
    problems = {}
    for index, row in enumerate(rows):
        cells = {name.lower(): value for name, value in row.items()}
        chunk = _read_chunk(cells)
        is_version_2 = _JSON_COLUMN in cells
        should_have_pattern |= is_version_2
        written_count = cells.get(_COUNT_COLUMN)
        count = parse_count(str(written_count).strip(), below=2**63)
        if isinstance(chunk, Problem):
            problems[index] = chunk
        elif count is None:
            detail = f"A count is a whole number below 2^63, without separators; got {written_count!r:.40}."
            problems[index] = Problem("bad count", detail)
        elif count > 0:
            chunks.append(chunk)
            weights.append(count)
        elif (is_version_2 or index == len(rows) - 1) and _looks_like_pattern(chunk):  # a spreadsheet may sort it
            patterns_found.append(chunk)
            problems[index] = _PATTERN_ROW

    data, bounds = text_buffers(text_array(chunks))
    return CountRows(Counts(data, bounds, np.array(weights, np.int64)), patterns_found, should_have_pattern, problems)


def _read_chunk(cells: Row) -> str | Problem:
    cell = cells.get(_JSON_COLUMN)
    if cell is None:
        chunk = cells.get(_PLAIN_COLUMN)
        if isinstance(chunk, str) and chunk:
            return chunk
        return Problem("bad chunk", f"A chunk is a string, and not empty; got {chunk!r}.")

    if isinstance(cell, str) and cell.startswith('"'):
        with suppress(json.JSONDecodeError):
            decoded: str = json.loads(cell)
            if decoded and not has_lone_surrogate(decoded):
                return decoded
    return Problem("bad chunk", f"A chunk is a JSON string, with its quotes, and not empty; got {cell!r:.60}.")


def write_counts(path: Path, table: ChunkTable, pattern: str) -> None:
    as_json = json.JSONEncoder(ensure_ascii=False).encode
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(f"{_JSON_COLUMN},{_COUNT_COLUMN}\n")
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerows((as_json(chunk), count) for chunk, count in table.items())
        writer.writerow([as_json(pattern), 0])


def _looks_like_pattern(chunk: str) -> bool:
    """A word that happens to have the count 0 is not one."""
    has_regex_sign = any(sign in chunk for sign in "\\[|")
    return chunk in patterns.PATTERNS or (len(chunk) > 2 and has_regex_sign)
