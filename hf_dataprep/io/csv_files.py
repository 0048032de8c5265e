"""CSV and TSV. Every value is read as a string, so `007` stays `007`.

Arrow's reader is faster, but it reads an unclosed quote to the end of the file without a word, losing those rows.
"""

import csv
import io
from collections import deque
from collections.abc import Iterator

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow_types import Row
from hf_dataprep.io.blocks import INVALID_UTF8, MAX_ROW_BYTES, Block, Problem, has_lone_surrogate, row_blocks
from hf_dataprep.io.streams import DamagedFile, line_runs

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
_DELIMITERS = ",\t;|"


class _Lines:
    """Decoded lines. Those of a record that fails to parse can be put back, so that it costs only its first line."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._runs = line_runs(pieces)
        self._ahead: deque[str] = deque()
        self.taken: list[str] = []

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        while not self._ahead:
            run, line = next(self._runs)
            if run is None:
                raise DamagedFile(f"line {line} is over the limit of {MAX_ROW_BYTES >> 20} MB")
            self._ahead.extend(io.StringIO(run.decode(errors="surrogateescape"), newline="\n"))
        self.taken.append(self._ahead.popleft())
        return self.taken[-1]

    def put_back(self, keep: int) -> None:
        self._ahead.extendleft(reversed(self.taken[keep:]))
        del self.taken[keep:]


def _find_delimiter(header: str, usual: str) -> str:
    unquoted = "".join(header.split('"')[::2])
    return usual if usual in unquoted else max(usual + _DELIMITERS, key=unquoted.count)


def _read_header(lines: _Lines, usual: str, delimiter: str | None) -> tuple[list[str], str]:
    first = next((line for line in lines if line.strip(" \r\n" + _DELIMITERS)), "")
    if first.lower().startswith("sep=") and len(first.rstrip("\r\n")) == 5:  # Excel's hint
        return _read_header(lines, usual, delimiter or first[4])
    if not first:
        return [], usual
    delimiter = delimiter or _find_delimiter(first, usual)
    lines.put_back(len(lines.taken) - 1)
    try:
        names = [name.strip() for name in next(csv.reader(lines, delimiter=delimiter, strict=True))]
    except csv.Error as error:
        raise DataprepError(f"the header cannot be read ({error}). Correct its quotes.") from None
    if has_lone_surrogate(names):
        raise DataprepError(f"the header is invalid UTF-8. {INVALID_UTF8.detail}")
    names = [name or f"column_{number}" for number, name in enumerate(names, 1)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise DataprepError(f"the header has the column {repeated[0]!r} twice. Rename one.")
    return names, delimiter


def _records(pieces: Iterator[bytes], usual: str, delimiter: str | None) -> Iterator[tuple[Row | Problem, int, int]]:
    lines = _Lines(pieces)
    names, delimiter = _read_header(lines, usual, delimiter)
    reader, line = csv.reader(lines, delimiter=delimiter, strict=True), 1
    while names:
        line += len(lines.taken)
        lines.taken.clear()
        try:
            fields = next(reader)
            fault = f"It has {len(fields)} fields, and the header has {len(names)}"
        except StopIteration:
            return
        except csv.Error as error:
            fields, fault = None, f"Its quotes do not pair up ({error})"
        if fields is not None and not "".join(fields).strip():
            continue
        if fields is None or len(fields) != len(names):
            literal = lines.taken[0].rstrip("\r\n").split(delimiter)
            is_bare_tsv = delimiter == "\t" and len(literal) == len(names)  # many TSV writers never quote
            if fields is None or is_bare_tsv:
                lines.put_back(1)
            fields = literal if is_bare_tsv else None
        size = sum(map(len, lines.taken))
        if fields is None:
            fix = "The first line must be the header; quote values that hold the delimiter, or set --delimiter."
            yield Problem("malformed CSV row", f"{fault}. {fix}"), size, line
        else:
            yield INVALID_UTF8 if has_lone_surrogate(fields) else dict(zip(names, fields, strict=True)), size, line


def csv_blocks(pieces: Iterator[bytes], usual: str, delimiter: str | None) -> Iterator[Block]:
    """`usual` is the delimiter that the file's name suggests; `delimiter` is the user's choice, if any."""
    return row_blocks(_records(pieces, usual, delimiter))
