"""The table of formats. The choices of `--format`, what a folder gives, and how a file is read all follow from it.

To add a format, add an entry to `FORMATS`. For a format of documents, that is a function from bytes to rows:

    def _subtitles(content: bytes) -> list[dict[str, object]]:
        return [{"text": cue} for cue in content.decode().split("\\n\\n")]

    Format.of_documents("subtitles", ["srt"], _subtitles, is_text=True)

`--help` reads this file, so a reader imports what it needs only when it is called.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import TYPE_CHECKING

from hf_dataprep.io.formats.names import extension_of

if TYPE_CHECKING:
    from hf_dataprep.io.formats.blocks import Block
    from hf_dataprep.io.formats.plain_text import DocumentParser
    from hf_dataprep.io.formats.streams import OpenFile


@dataclass(frozen=True)
class Format:
    """A format of file.

    Args:
        extensions: In lower case, without the dot.
        read: Cuts an open file, or one span of it, into blocks. They must be the same each time.
        can_cut: Whether spans of a large file can be read apart, or a function that tells that from the file.
        is_slow: Whether a job that reads it again should keep its rows, and not decode it twice.
        is_prose: Whether its files are texts with titles, and not tables.
        is_secondary: Whether a folder's listing passes it over beside tables, as notes on them or the same rows again.
    """

    name: str
    extensions: Sequence[str]
    read: "Callable[[OpenFile], Iterator[Block]]"
    _: KW_ONLY
    can_cut: "bool | Callable[[OpenFile], bool]" = False
    is_slow: bool = False
    is_prose: bool = False
    is_secondary: bool = False

    @classmethod
    def of_documents(
        cls,
        name: str,
        extensions: Sequence[str],
        parse: "DocumentParser",
        *,
        is_text: bool = False,
        is_slow: bool = True,
    ) -> "Format":
        """A format whose files are parsed whole, on a worker.

        Args:
            parse: Gets a file's bytes, decompressed, and gives its rows as dicts. It may give a `Problem` in place of
                a row. If it raises, the file counts as one bad row.
            is_text: Whether the bytes should first be made UTF-8, from whatever the file was saved in.
        """
        read = partial(_read_document, parse=parse, is_text=is_text)
        return cls(name, extensions, read, is_slow=is_slow, is_prose=True, is_secondary=True)


def _read_document(file: "OpenFile", parse: "DocumentParser", is_text: bool) -> "Iterator[Block]":
    from hf_dataprep.io.formats.plain_text import document_blocks

    return document_blocks(file.text() if is_text else file.content(), parse)


def _whole_text(content: bytes) -> list[dict[str, object]]:
    return [{"text": content.decode()}]


def _read_lines(file: "OpenFile") -> "Iterator[Block]":
    from hf_dataprep.io.formats.plain_text import line_blocks

    return line_blocks(file)


def _can_cut_lines(file: "OpenFile") -> bool:
    return file.plain_head() is not None


def _read_json(file: "OpenFile") -> "Iterator[Block]":
    from hf_dataprep.io.formats.json_files import json_blocks

    return json_blocks(file)


def _can_cut_json(file: "OpenFile") -> bool:
    from hf_dataprep.io.formats.json_files import has_several_lines_of_rows

    return has_several_lines_of_rows(file)


def _read_parquet(file: "OpenFile") -> "Iterator[Block]":
    from hf_dataprep.io.formats.columnar import parquet_blocks

    return parquet_blocks(file)


def _read_arrow(file: "OpenFile") -> "Iterator[Block]":
    from hf_dataprep.io.formats.columnar import arrow_blocks

    return arrow_blocks(file)


def _read_csv(file: "OpenFile") -> "Iterator[Block]":
    from hf_dataprep.io.formats.sheets import csv_blocks

    return csv_blocks(file)


def _read_workbook(file: "OpenFile") -> "Iterator[Block]":
    from hf_dataprep.io.formats.sheets import workbook_blocks

    return workbook_blocks(file)


FORMATS = {
    format.name: format
    for format in [
        Format("json", ["json"], _read_json, can_cut=_can_cut_json),
        Format("jsonl", ["jsonl", "ndjson"], _read_json, can_cut=_can_cut_json),
        Format("parquet", ["parquet", "pq"], _read_parquet, can_cut=True),
        Format("arrow", ["arrow", "feather"], _read_arrow),
        Format("csv", ["csv"], _read_csv),
        Format("tsv", ["tsv"], _read_csv),
        Format("text", ["txt", "text"], _read_lines, can_cut=_can_cut_lines, is_prose=True),
        Format.of_documents("document", ["md", "markdown"], _whole_text, is_text=True, is_slow=False),
        Format("excel", ["xlsx", "xlsm", "xlsb", "xls", "ods"], _read_workbook, is_slow=True, is_secondary=True),
    ]
}

PROSE_FORMATS = {name for name, format in FORMATS.items() if format.is_prose}
SECONDARY_FORMATS = {name for name, format in FORMATS.items() if format.is_secondary}
DOCUMENT_FORMATS = PROSE_FORMATS & SECONDARY_FORMATS
NAME_THE_FORMAT = f"Set `Source(format=...)` to one of {', '.join(FORMATS)}."

_FORMAT_OF_EXTENSION = {extension: name for name, format in FORMATS.items() for extension in format.extensions}


def format_of(path: str) -> str | None:
    """The name of the format that a file's name tells."""
    return _FORMAT_OF_EXTENSION.get(extension_of(path))
