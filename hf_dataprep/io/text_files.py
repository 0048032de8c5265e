"""Plain text: a row for each line that is not blank, or the whole file as one row."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dataprep.io import blocks
from hf_dataprep.io.arrow_types import Row
from hf_dataprep.io.blocks import INVALID_UTF8, ROW_TOO_LARGE, Block, Problem, RowsBlock, TableBlock
from hf_dataprep.io.streams import is_utf8, line_runs


def _text_row(data: bytes) -> Row | Problem:
    try:
        return {"text": data.decode()}
    except UnicodeDecodeError:
        return INVALID_UTF8


def line_blocks(pieces: Iterator[bytes]) -> Iterator[Block]:
    for run, first_line in line_runs(pieces):
        if run is None:
            yield RowsBlock([ROW_TOO_LARGE], 0, [first_line])
            continue
        run = run.replace(b"\r\n", b"\n") if b"\r" in run else run
        lines = pc.split_pattern(pa.array([run], pa.binary()), b"\n").values.view(pa.string())
        kept = np.flatnonzero(pc.binary_length(pc.ascii_trim_whitespace(lines)).to_numpy())
        lines, numbers = lines.take(kept), (kept + first_line).tolist()
        if is_utf8(run):
            yield TableBlock(pa.table({"text": lines}), numbers)
        else:
            yield RowsBlock([_text_row(line) for line in lines.view(pa.binary()).to_pylist()], len(run), numbers)


def document_blocks(pieces: Iterator[bytes]) -> Iterator[Block]:
    content = bytearray()
    for piece in pieces:
        content += piece
        if len(content) > blocks.MAX_ROW_BYTES:
            yield RowsBlock([ROW_TOO_LARGE], 0)
            return
    yield RowsBlock([_text_row(bytes(content))], len(content))
