"""Why rows were removed: one line for each, and the totals by reason."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.io.output.reports import Report
from hf_dataprep.io.rows.arrow import text_array

REMOVED_SCHEMA = pa.schema(
    {"row": pa.int64(), "reason": pa.string(), "figure": pa.float64(), "match": pa.int64(), "match_in": pa.string()}
)


@dataclass(frozen=True)
class Removal:
    """Why a row is not kept."""

    reason: str
    figure: float | None = None  # the measurement that failed
    match: int | None = None  # the number of the row that it duplicates or overlaps
    match_in: str | None = None  # the argument whose rows that number counts: "data", "against" or "exclude"


def removal_table(
    rows: NDArray[np.int64],
    reason: str,
    *,
    figures: NDArray[np.float64] | None = None,
    matches: NDArray[np.int64] | None = None,
    match_in: str | None = None,
) -> pa.Table:
    """Many removals for one reason."""
    columns = [
        _numbers(rows, np.int64),
        _repeated(reason, len(rows)),
        pa.nulls(len(rows), pa.float64()) if figures is None else _numbers(figures, np.float64),
        pa.nulls(len(rows), pa.int64()) if matches is None else _numbers(matches, np.int64),
        pa.nulls(len(rows), pa.string()) if match_in is None else _repeated(match_in, len(rows)),
    ]
    return pa.Table.from_arrays(columns, schema=REMOVED_SCHEMA)


def _numbers(values: np.ndarray, kind: type[np.number]) -> pa.Array:
    """`pa.array` would import pandas, which takes longer than many a whole job."""
    buffer = pa.py_buffer(np.ascontiguousarray(values, kind))
    return pa.Array.from_buffers(pa.from_numpy_dtype(kind), len(values), [None, buffer])


def _repeated(text: str, count: int) -> pa.Array:
    return pa.repeat(text_array([text]).cast(pa.string())[0], count)


def as_numpy(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A column of numbers without nulls. `to_numpy` would import pandas too."""
    return np.from_dlpack(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)


def bytes_report(removals: pa.Table | Iterable[pa.Table], text_bytes: NDArray[np.int64]) -> Report:
    """The report's keys for the bytes of text that came in and went out. `text_bytes` is by row number."""
    left_out: dict[str, int] = {}
    for table in [removals] if isinstance(removals, pa.Table) else removals:
        for batch in table.to_batches():
            reasons = batch["reason"].dictionary_encode()
            sums = np.bincount(as_numpy(reasons.indices), weights=text_bytes[as_numpy(batch["row"])])
            for reason, size in zip(reasons.dictionary.to_pylist(), sums, strict=True):
                left_out[reason] = left_out.get(reason, 0) + int(size)
    bytes_in = int(text_bytes.sum())
    return {
        "bytes_in": bytes_in,
        "bytes_out": bytes_in - sum(left_out.values()),
        "bytes_left_out": dict(sorted(left_out.items())),
    }


def summarize_reasons(report: Report) -> str:
    """Rows and bytes of text, by reason. A row that could not be read has no size."""
    sizes = report["bytes_left_out"]
    lines = [
        f"{report['rows_in']:,} rows in, {report['rows_out']:,} out "
        f"({_size(report['bytes_in'])} of text in, {_size(report['bytes_out'])} out)"
    ]
    for reason, count in report["rows_left_out"].items():
        size = f" ({_size(sizes[reason])})" if reason in sizes else ""
        lines.append(f"  {count:,} left out: {reason}{size}")
    for note, count in report["rows_flagged"].items():
        if note not in report["rows_left_out"]:
            lines.append(f"  {count:,} flagged: {note}")
    return "\n".join(lines)


def _size(num_bytes: int) -> str:
    for unit, size in [("GB", 10**9), ("MB", 10**6), ("kB", 10**3)]:
        if num_bytes >= size:
            return f"{num_bytes / size:,.1f} {unit}"
    return f"{num_bytes} bytes"
