"""Text cut between its lines, and a row for each line that is not blank."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import INVALID_UTF8, Problem, Row
from hf_dataprep.io.formats import blocks
from hf_dataprep.io.formats.blocks import Block, RowsBlock, TableBlock
from hf_dataprep.io.formats.streams import DamagedFile, OpenFile, count_newlines

ROW_TOO_LARGE = Problem(
    "row too large", f"A row may have {blocks.MAX_ROW_BYTES >> 20} MB. Split it, or check `Source(format=...)`."
)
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


class _LineRun(NamedTuple):
    """About a block of whole lines, each ending in a newline."""

    data: bytes | None  # None stands for one line that is over the limit
    first_line: int


def _with_newlines(content: Iterator[bytes], has_quoted_newlines: bool) -> Iterator[bytes]:
    """Turn the line ends of classic Mac OS, which some spreadsheets still write, into newlines."""
    for data in content:
        first_line, newline, _ = data.partition(b"\n")
        # A last byte does not count, since it may be the first half of a Windows line end.
        if b"\r" in first_line[:-1] and (has_quoted_newlines or not newline):
            yield data.replace(b"\r", b"\n")
            yield from (later.replace(b"\r", b"\n") for later in content)
            return
        yield data
        if newline:
            yield from content
            return


def _skip_rest_of_line(content: Iterator[bytes]) -> bytes:
    """Returns what was read past its end."""
    for data in content:
        _, newline, rest = data.partition(b"\n")
        if newline:
            return rest
    return b""


def _whole_lines(data: bytes) -> bytes:
    return data[: data.rfind(b"\n") + 1]


def line_runs(content: Iterator[bytes], has_quoted_newlines: bool = False) -> Iterator[_LineRun]:
    """If the file is damaged, the whole lines before the damage still come out."""
    content = _with_newlines(content, has_quoted_newlines)
    held: list[bytes] = []
    held_bytes = 0
    line = 1
    try:
        for data in content:
            held_bytes += len(data)
            cut = data.rfind(b"\n") + 1
            if cut and held_bytes >= blocks.BLOCK_BYTES:
                run = b"".join([*held, data[:cut]])  # it releases the GIL only if each part is bytes
                held = [data[cut:]]
                held_bytes = len(held[0])
                yield _LineRun(run, line)
                line += count_newlines(run)
                continue
            held.append(data)
            if held_bytes > blocks.MAX_ROW_BYTES + blocks.BLOCK_BYTES:
                run = _whole_lines(b"".join(held))
                held.clear()
                if run:
                    yield _LineRun(run, line)
                line += count_newlines(run)
                yield _LineRun(None, line)
                line += 1
                held = [_skip_rest_of_line(content)]
                held_bytes = len(held[0])
    except DamagedFile as damage:
        run = _whole_lines(b"".join(held))
        if run:
            yield _LineRun(run, line)
        raise DamagedFile(damage.cause, line + count_newlines(run)) from None
    run = b"".join(held)
    if run:
        yield _LineRun(run if run.endswith(b"\n") else run + b"\n", line)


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


def _refusing_hard_wraps(content: Iterator[bytes]) -> Iterator[bytes]:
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


def line_blocks(file: OpenFile) -> Iterator[Block]:
    content = file.text()
    if file.start == 0 and not file.settings.is_format_given:
        content = _refusing_hard_wraps(content)
    for data, first_line in line_runs(content):
        if data is None:
            yield RowsBlock([ROW_TOO_LARGE], 0, [first_line])
            continue
        if b"\r" in data:  # far quicker than a `replace` that finds nothing
            data = data.replace(b"\r\n", b"\n")
        split = _split_in_python if len(data) < blocks.TINY_BLOCK_BYTES else _split_in_arrow
        yield split(data, first_line)
