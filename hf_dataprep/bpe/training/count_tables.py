"""Count tables: chunk counts as a CSV file, to train on again. The last row holds the pattern, with the count 0.

text_chunk,count
" the",9041
" court",312
"[a-z]+| ",0
"""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hf_dataprep.bpe.chunks import patterns
from hf_dataprep.bpe.chunks.chunk_table import ChunkTable, Counts
from hf_dataprep.bpe.chunks.frequencies import parse_count
from hf_dataprep.io.rows.arrow import Row, text_array, text_buffers
from hf_dataprep.io.rows.problems import Problem

_CHUNK_COLUMN = "text_chunk"
_COUNT_COLUMN = "count"


class CountRows(NamedTuple):
    """What some rows of a count table hold."""

    counts: Counts
    pattern: str | None  # if the last of them gives it
    problems: dict[int, Problem]  # by index in those rows


def is_count_table(columns: Iterable[str]) -> bool:
    return {_CHUNK_COLUMN, _COUNT_COLUMN} <= {name.lower() for name in columns}


def as_rows(counts: Mapping[str, int]) -> list[Row]:
    return [{_CHUNK_COLUMN: chunk, _COUNT_COLUMN: count} for chunk, count in counts.items()]


def read_counts(rows: Sequence[Row]) -> CountRows:
    chunks = []
    weights = []
    pattern = None
    problems = {}
    for index, row in enumerate(rows):
        cells = {name.lower(): value for name, value in row.items()}
        chunk = cells.get(_CHUNK_COLUMN)
        written_count = cells.get(_COUNT_COLUMN)
        count = parse_count(str(written_count).strip(), below=2**63)
        if not isinstance(chunk, str) or not chunk:
            problems[index] = Problem("bad chunk", f"A chunk is a string, and not empty; got {chunk!r}.")
        elif count is None:
            detail = f"A count is a whole number below 2^63, without separators; got {written_count!r:.40}."
            problems[index] = Problem("bad count", detail)
        elif count > 0:
            chunks.append(chunk)
            weights.append(count)
        elif index == len(rows) - 1 and _looks_like_pattern(chunk):
            pattern = chunk

    data, bounds = text_buffers(text_array(chunks))
    return CountRows(Counts(data, bounds, np.array(weights, np.int64)), pattern, problems)


def write_counts(path: Path, table: ChunkTable, pattern: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(f"{_CHUNK_COLUMN},{_COUNT_COLUMN}\n")
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerows(table.items())
        writer.writerow([pattern, 0])


def _looks_like_pattern(chunk: str) -> bool:
    """A word that happens to have the count 0 is not one."""
    has_regex_sign = any(sign in chunk for sign in "\\[|")
    return chunk in patterns.PATTERNS or (len(chunk) > 2 and has_regex_sign)
