"""Plain text: a row for each line that is not blank, or the whole file as one row."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dataprep.io.formats import blocks
from hf_dataprep.io.formats.blocks import Block
from hf_dataprep.io.formats.lines import ROW_TOO_LARGE, line_runs
from hf_dataprep.io.formats.tables import RowsBlock, TableBlock
from hf_dataprep.io.rows.arrow import Row
from hf_dataprep.io.rows.problems import INVALID_UTF8, Problem


def _text_row(data: bytes) -> Row | Problem:
    try:
        return {"text": data.decode()}
    except UnicodeDecodeError:
        return INVALID_UTF8


def _split_in_python(data: bytes, first_line: int) -> Block:
    filled = {number: line for number, line in enumerate(data.split(b"\n"), first_line) if line.strip()}
    return RowsBlock([_text_row(line) for line in filled.values()], len(data), list(filled))


def _split_in_arrow(data: bytes, first_line: int) -> Block:
    try:
        whole = pa.array([data], pa.binary()).cast(pa.string())
    except pa.ArrowInvalid:  # some line is not UTF-8
        return _split_in_python(data, first_line)
    lines = pc.split_pattern(whole, "\n").values
    filled = np.flatnonzero(pc.binary_length(pc.ascii_trim_whitespace(lines)).to_numpy())
    return TableBlock(pa.table({"text": lines.take(filled)}), (filled + first_line).tolist())


def line_blocks(content: Iterator[bytes]) -> Iterator[Block]:
    for data, first_line in line_runs(content):
        if data is None:
            yield RowsBlock([ROW_TOO_LARGE], 0, [first_line])
            continue
        if b"\r" in data:  # far quicker than a `replace` that finds nothing
            data = data.replace(b"\r\n", b"\n")
        split = _split_in_python if len(data) < blocks.TINY_BLOCK_BYTES else _split_in_arrow
        yield split(data, first_line)


def document_blocks(content: Iterator[bytes]) -> Iterator[Block]:
    held = []
    size = 0
    for data in content:
        held.append(data)
        size += len(data)
        if size > blocks.MAX_ROW_BYTES:
            yield RowsBlock([ROW_TOO_LARGE], 0)
            return
    yield RowsBlock([_text_row(b"".join(held))], size)
