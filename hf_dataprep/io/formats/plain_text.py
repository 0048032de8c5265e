"""Plain text: a row for each line that is not blank, or the whole file as one row."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import INVALID_UTF8, Problem, Row
from hf_dataprep.io.formats import blocks
from hf_dataprep.io.formats.blocks import Block, RowsBlock, TableBlock
from hf_dataprep.io.formats.streams import ROW_TOO_LARGE, line_runs

CHOOSE_LINES_OR_DOCUMENT = (
    'Use `Source(format="document")` for a row for each file, or `Source(format="text")` for a row for each line.'
)

_SAMPLE_BYTES = 1 << 16
_WRAPPING_WIDTHS = range(30, 133)  # in characters, from Japanese books to line printers
_LEAST_BROKEN_LINES = 3
_BROKEN_LINES_FOR_EACH_SENTENCE = 12
_STOP = r"[.!?؟।۔։።][\"'”’»)\]]*"
_UNSPACED_STOP = r"[。！？][”’」』）]*"
_ENDS_A_LINE = re.compile(rf"({_STOP}|{_UNSPACED_STOP}|[:…])$")
_ENDS_A_SENTENCE = re.compile(rf"{_STOP}(?!\S)|{_UNSPACED_STOP}")


def is_hard_wrapped(start: bytes) -> bool:
    """Whether a text that starts so has its lines broken at one width, in the middle of sentences.

    Rows of a sentence or a paragraph end with a stop, or vary in length. Lists and verses have too few sentences.
    """
    lines = [line.rstrip() for line in start[:_SAMPLE_BYTES].decode(errors="ignore").splitlines()]
    lengths = sorted(len(line) for line in lines if line)
    width = lengths[len(lengths) * 9 // 10] if lengths else 0  # a few lines, such as URLs, may stick out
    if width not in _WRAPPING_WIDTHS:
        return False
    full = [line for line, following in pairwise(lines) if following and len(line) >= 0.75 * width]
    broken = [line for line in full if not _ENDS_A_LINE.search(line[-8:])]
    sentences = len(_ENDS_A_SENTENCE.findall("\n".join(lines)))
    is_mostly_broken = len(broken) >= max(_LEAST_BROKEN_LINES, 0.2 * len(lengths), 0.6 * len(full))
    return is_mostly_broken and sentences * _BROKEN_LINES_FOR_EACH_SENTENCE >= len(broken)


def refusing_hard_wraps(content: Iterator[bytes]) -> Iterator[bytes]:
    """The lines of such a text are no rows, but the file may as well hold many documents as one."""
    start = next(content, b"")
    if is_hard_wrapped(start):
        raise DataprepError(f"its lines are hard-wrapped, in the middle of sentences. {CHOOSE_LINES_OR_DOCUMENT}")
    yield start
    yield from content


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
