"""A location, with the settings for reading it that cannot be told from the file."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, TypeAlias, Union

from hf_dataprep.errors import DataprepError, check_choice, check_whole
from hf_dataprep.io.formats.names import FORMATS as FORMATS
from hf_dataprep.io.formats.names import Format as Format
from hf_dataprep.io.formats.names import Sharing, extension_of, format_of

if TYPE_CHECKING:
    from datasets import Dataset, IterableDataset
    from pyarrow import Table

    from hf_dataprep.io.sources.inputs import HasRows, Input

EVERY_SPLIT = "*"


@dataclass(frozen=True)
class Source:
    """A path, glob, folder, URL or Hub dataset id, with how to read it. Use it wherever a job takes a source.

    Args:
        format: Where the name does not tell it: json, jsonl, parquet, arrow, csv, tsv, text, document or excel.
        encoding: Of a text file that is not Unicode, such as "cp1252".
        delimiter, header_line: Of a table, where its header does not show them. Lines count from 1.
        config, split, revision: Of a Hub dataset. A folder also takes `split`. The split "*" is all of them.
        shared_with: Leave it as it is. Commands set it, since a flag given once for several files may not suit each.

    Example:
        hd.select(hd.Source("export.dat", format="csv", encoding="cp1252"), "target.jsonl", count=100)
        hd.fit_dsir(hd.Source("Salesforce/wikitext", config="wikitext-2-raw-v1", split="test"))
    """

    location: str | os.PathLike[str]
    _: KW_ONLY
    format: Format | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_line: int | None = None
    config: str | None = None
    split: str | None = None
    revision: str | None = None
    shared_with: Sharing = field(default="none", repr=False)

    def __post_init__(self) -> None:
        if self.format is not None:
            check_choice("format", self.format, FORMATS)
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise DataprepError(f"delimiter must be one character, such as ';'; got {self.delimiter!r}.")
        if self.header_line is not None:
            check_whole("header_line", self.header_line, 1)
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, UnicodeError):
            raise DataprepError(
                f"Unknown encoding {self.encoding!r}. Use a Python codec name, such as cp1252."
            ) from None


def as_source(location: "str | os.PathLike[str] | Source") -> Source:
    return location if isinstance(location, Source) else Source(location)


# Anything that a job takes as a source. The quoted names cost no import.
Data: TypeAlias = Union[
    str,
    os.PathLike[str],
    Source,
    "Dataset",
    "IterableDataset",
    "Table",
    "HasRows",
    "Input",
    Iterable[Mapping[str, object]],
    Iterable["Data"],
]


def shared_among(source: Source, locations: Sequence[str | os.PathLike[str]]) -> Source:
    """The source, knowing that its settings were given once for all these locations, as a command's flags are."""
    if len(locations) < 2:
        return source
    kinds = {format_of(path) or extension_of(path) for path in map(os.fsdecode, locations)}
    return replace(source, shared_with="other kinds" if len(kinds) > 1 else "the same kind")


def format_for(path: str, source: Source) -> Format | None:
    """The format in which to read one of a source's files, if anything tells it."""
    told = format_of(path)
    if source.format is None:
        return told
    # A name tells that a file is prose, but not whether its rows are lines or the whole of it.
    is_choice_of_prose = {told, source.format} <= {"text", "document"}
    if source.shared_with == "other kinds" and told and not is_choice_of_prose:
        return told
    return source.format
