"""The table of formats. The choices of `--format`, what a folder gives, and how a file is read all follow from it.

To add a format, add an entry to `FORMATS`. For a format of documents, name a function from a file's bytes to its text:

    Format.of_documents("subtitles", ["srt"], "hf_dataprep.io.extraction.subtitles:subtitle_text")

It runs in a worker process, gets the file decompressed, and must give the same text each time. If it raises anything
but `Unreadable`, the file is left out as damaged. A streamed format is a plain `Format`, whose `read` yields blocks,
most simply through `blocks.row_blocks`.

`--help` reads this file, so a reader imports what it needs only when it is called.
"""

import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import TYPE_CHECKING, BinaryIO, Literal, TypeAlias

from hf_dataprep.io.formats.names import extension_of

if TYPE_CHECKING:
    from hf_dataprep.io.formats.blocks import Block
    from hf_dataprep.io.formats.streams import OpenFile

# A file of "document" or "code" is one row. A "crawl" has a row for each of its documents.
Holds: TypeAlias = Literal["table", "lines", "crawl", "document", "code"]

CODE_EXTENSIONS = tuple(
    """
    bash bat c cc cjs clj cmake cpp cs css cu cuh cxx dart erl ex exs f90 go groovy h hpp hs java jl js jsx kt lua m mjs
    ml php pl proto ps1 py pyi pyx r rb rs scala scss sh sql swift tf toml ts tsx vue yaml yml zig zsh
    """.split()
)
_NAMES_OF_CODE = frozenset(["CMakeLists.txt", "Dockerfile", "GNUmakefile", "Gemfile", "Makefile", "Rakefile"])


@dataclass(frozen=True)
class Format:
    """A format of file.

    Args:
        extensions: In lower case, without the dot.
        read: Cuts an open file, or one span of it, into blocks. They must be the same each time.
        can_cut: Whether spans of a large file can be read apart, or a function that tells that from the file.
        find_cuts: For a format that can be cut only at certain places. Given a local file and the wanted positions, it
            finds such places near them.
        is_slow: Whether a job that reads it again should keep its rows, and not decode it twice.
        is_secondary: Whether a folder's listing passes it over beside tables, as notes on them or the same rows again.
        extractor: "module:function", which a worker process calls with a document's bytes. It gives the text or a
            `PartlyRead`, or raises `Unreadable`. If the format is not binary, it also gets any stated encoding.
        media_types: By which a crawl's responses are known to have this format.
    """

    name: str
    extensions: Sequence[str]
    read: "Callable[[OpenFile], Iterator[Block]]"
    _: KW_ONLY
    holds: Holds = "table"
    can_cut: "bool | Callable[[OpenFile], bool]" = False
    find_cuts: Callable[[BinaryIO, Sequence[int]], list[int]] | None = None
    is_binary: bool = False
    is_slow: bool = False
    is_secondary: bool = False
    extractor: str | None = None
    media_types: Sequence[str] = ()

    @classmethod
    def of_documents(
        cls,
        name: str,
        extensions: Sequence[str],
        extractor: str | None = None,
        *,
        holds: Holds = "document",
        is_binary: bool = False,
        media_types: Sequence[str] = (),
    ) -> "Format":
        """A format whose files are one row each. With no extractor, the text stays as its author wrote it."""
        return cls(
            name,
            extensions,
            partial(_read_document, extractor=extractor, is_binary=is_binary, holds=holds),
            holds=holds,
            is_binary=is_binary,
            is_secondary=True,
            extractor=extractor,
            media_types=media_types,
        )

    @property
    def has_documents(self) -> bool:
        """Whether its rows are `text`, `source` and `kind`."""
        return self.holds not in ("table", "lines")


def _read_document(file: "OpenFile", extractor: str | None, is_binary: bool, holds: Holds) -> "Iterator[Block]":
    from hf_dataprep.io.formats.documents import document_blocks

    is_code = "code" in (holds, holds_of(file.settings.source_name)) and not extractor
    return document_blocks(file, extractor, is_binary, "code" if is_code else "prose")


def _read_crawl(file: "OpenFile") -> "Iterator[Block]":
    from hf_dataprep.io.formats.crawls import Reading, crawl_blocks

    readings = {
        media_type: Reading(format.extractor, format.is_binary)
        for format in FORMATS.values()
        for media_type in format.media_types
    }
    return crawl_blocks(file, readings)


def _find_records(file: BinaryIO, positions: Sequence[int]) -> list[int]:
    from hf_dataprep.io.formats.crawls import record_starts

    return record_starts(file, positions)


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
        Format("parquet", ["parquet", "pq"], _read_parquet, can_cut=True, is_binary=True),
        Format("arrow", ["arrow", "feather"], _read_arrow, is_binary=True),
        Format("csv", ["csv"], _read_csv),
        Format("tsv", ["tsv"], _read_csv),
        Format(
            "excel",
            ["xlsx", "xlsm", "xlsb", "xls", "ods"],
            _read_workbook,
            is_binary=True,
            is_slow=True,
            is_secondary=True,
        ),
        Format("text", ["txt", "text"], _read_lines, holds="lines", can_cut=_can_cut_lines),
        Format.of_documents("document", ["md", "markdown", "mdx"], media_types=["text/plain", "text/markdown"]),
        Format.of_documents("rst", ["rst"]),
        Format.of_documents("latex", ["tex"]),
        Format.of_documents("code", CODE_EXTENSIONS, holds="code"),
        Format.of_documents(
            "html",
            ["html", "htm", "xhtml"],
            "hf_dataprep.io.extraction.html:main_text",
            media_types=["text/html", "application/xhtml+xml"],
        ),
        Format.of_documents(
            "pdf", ["pdf"], "hf_dataprep.io.extraction.pdf:pdf_text", is_binary=True, media_types=["application/pdf"]
        ),
        Format.of_documents("docx", ["docx"], "hf_dataprep.io.extraction.office:docx_text", is_binary=True),
        Format.of_documents("epub", ["epub"], "hf_dataprep.io.extraction.office:epub_text", is_binary=True),
        Format.of_documents("notebook", ["ipynb"], "hf_dataprep.io.extraction.office:notebook_text"),
        Format(
            "warc",
            ["warc", "wet"],
            _read_crawl,
            holds="crawl",
            find_cuts=_find_records,
            is_binary=True,
            is_secondary=True,
        ),
    ]
}

PROSE_FORMATS = {name for name, format in FORMATS.items() if format.holds != "table"}
SECONDARY_FORMATS = {name for name, format in FORMATS.items() if format.is_secondary}
DOCUMENT_FORMATS = {name for name, format in FORMATS.items() if format.has_documents}
NAME_THE_FORMAT = f"Set `Source(format=...)` to one of {', '.join(FORMATS)}."

_FORMAT_OF_EXTENSION = {extension: name for name, format in FORMATS.items() for extension in format.extensions}


def format_of(path: str) -> str | None:
    """The name of the format that a file's name tells."""
    if posixpath.basename(path.replace("\\", "/")) in _NAMES_OF_CODE:
        return "code"
    return _FORMAT_OF_EXTENSION.get(extension_of(path))


def holds_of(path: str) -> Holds | None:
    """What a file holds, as far as its name tells."""
    name = format_of(path)
    return FORMATS[name].holds if name else None
