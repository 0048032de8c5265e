"""A location, with the settings for reading it that cannot be told from the file."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Literal, TypeAlias, Union

from hf_dataprep.errors import DataprepError, check_choice, check_whole
from hf_dataprep.io.formats.table import FORMATS, format_of

if TYPE_CHECKING:
    from datasets import Dataset, IterableDataset
    from pyarrow import Table

    from hf_dataprep.io.inputs import HasRows, Input

    Format: TypeAlias = str
else:
    Format = Literal[tuple(FORMATS)]  # an option of this type offers them as its choices

EVERY_SPLIT = "*"
_PLAIN_TEXT = ("text", "document")  # either can read the other's files
_WITH_SPLIT = re.compile(r"(?P<folder>.+?)::?(?P<split>\w+)")


@dataclass(frozen=True)
class Source:
    """A path, glob, folder, URL or Hub dataset id, with how to read it. Use it wherever a job takes a source.

    Args:
        format: Where the name does not tell it: any choice of `--format`, such as "jsonl", "csv" or "document".
        encoding: Of a text file that is not Unicode, such as "cp1252".
        delimiter, header_line: Of a table, where its header does not show them. Lines count from 1.
        html_column: A column of HTML in a table. Its main text, as Markdown, becomes `text`, and the HTML is dropped.
        include, skip: Globs of paths in a folder or an archive, spelled as in .gitignore. Only what `include` matches
            is read, and nothing that `skip` matches.
        config, split, revision: Of a Hub dataset. A folder or a glob also takes `split`. "*" is every split.
            A local folder's split can follow its path, as in "parts:test".

    Example:
        hd.select(hd.Source("export.dat", format="csv", encoding="cp1252"), "target.jsonl", count=100)
        hd.clean(hd.Source("checkout", include=["*.py", "*.md"], skip="tests/"))
        hd.fit_dsir(hd.Source("Salesforce/wikitext", config="wikitext-2-raw-v1", split="test"))
    """

    location: str | os.PathLike[str]
    _: KW_ONLY
    format: Format | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_line: int | None = None
    html_column: str | None = None
    include: str | Sequence[str] = ()
    skip: str | Sequence[str] = ()
    config: str | None = None
    split: str | None = None
    revision: str | None = None

    def __post_init__(self) -> None:
        self._take_split_from_location()
        for name in ("include", "skip"):
            object.__setattr__(self, name, _as_globs(name, getattr(self, name)))
        if self.format is not None:
            check_choice("format", self.format, tuple(FORMATS))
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

    def _take_split_from_location(self) -> None:
        if not isinstance(self.location, str | os.PathLike):
            return
        given = os.fsdecode(self.location)
        folder, split = folder_and_split(given)
        if not split or not os.path.isdir(os.path.expanduser(folder)) or os.path.lexists(os.path.expanduser(given)):
            return
        if self.split not in (None, split):
            raise DataprepError(f"{given} names a split already. Leave out `Source(split=...)`.")
        object.__setattr__(self, "location", folder)
        object.__setattr__(self, "split", split)


def folder_and_split(word: str) -> tuple[str, str | None]:
    """By spelling alone: "parts:test" is the split "test" of "parts", if that turns out to be a local folder."""
    named = _WITH_SPLIT.fullmatch(word)
    return (named["folder"], named["split"]) if named and "://" not in word else (word, None)


def _as_globs(name: str, given: object) -> tuple[str, ...]:
    globs = tuple(given) if isinstance(given, list | tuple) else () if given is None else (given,)
    if not all(isinstance(glob, str) and glob.strip() for glob in globs):
        raise DataprepError(f"{name} takes globs of paths, such as '*.md' or 'docs/'; got {given!r:.80}.")
    return globs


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
    """For a format that was given once for all these locations: it is meant for those whose names leave it open."""

    def leaves_it_open(location: str | os.PathLike[str]) -> bool:
        told = format_of(os.fsdecode(location))
        return told is None or (told in _PLAIN_TEXT and source.format in _PLAIN_TEXT)

    is_meant_for_others = not leaves_it_open(source.location) and any(map(leaves_it_open, locations))
    return replace(source, format=None) if is_meant_for_others else source
