"""Cutting a stream of bytes between its lines."""

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from hf_dataprep.io.formats import blocks
from hf_dataprep.io.formats.streams import DamagedFile
from hf_dataprep.io.rows.problems import Problem

ROW_TOO_LARGE = Problem(
    "row too large", f"A row may have {blocks.MAX_ROW_BYTES >> 20} MB. Split it, or check `Source(format=...)`."
)
NEWLINE = ord("\n")


class LineRun(NamedTuple):
    """About a block of whole lines, each ending in a newline."""

    data: bytes | None  # None stands for one line that is over the limit
    first_line: int


def count_newlines(data: bytes) -> int:
    """NumPy is several times faster at it than `bytes.count`, and lets other threads run."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == NEWLINE))


def line_start(file: BinaryIO, position: int) -> int:
    """Where the first line at or after `position` starts, or else the end of the file."""
    if position == 0:
        return 0
    offset = file.seek(position - 1)
    while data := file.read(1 << 16):
        if b"\n" in data:
            return offset + data.index(b"\n") + 1
        offset += len(data)
    return offset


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


def line_runs(content: Iterator[bytes], has_quoted_newlines: bool = False) -> Iterator[LineRun]:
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
                run = b"".join([*held, memoryview(data)[:cut]])
                held = [data[cut:]]
                held_bytes = len(held[0])
                yield LineRun(run, line)
                line += count_newlines(run)
                continue
            held.append(data)
            if held_bytes > blocks.MAX_ROW_BYTES + blocks.BLOCK_BYTES:
                run = _whole_lines(b"".join(held))
                held.clear()
                if run:
                    yield LineRun(run, line)
                line += count_newlines(run)
                yield LineRun(None, line)
                line += 1
                held = [_skip_rest_of_line(content)]
                held_bytes = len(held[0])
    except DamagedFile as damage:
        run = _whole_lines(b"".join(held))
        if run:
            yield LineRun(run, line)
        raise DamagedFile(damage.cause, line + count_newlines(run)) from None
    run = b"".join(held)
    if run:
        yield LineRun(run if run.endswith(b"\n") else run + b"\n", line)
