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

    Each file or object that a source stands for is an *input*. Rows are numbered from 0 through all the inputs, and a
    bad row keeps its number. Standard input needs `format`, unless it is JSON.

    **Formats.** A text file may be compressed with gzip, zstd, bz2 or xz, and be in UTF-8, UTF-16 or UTF-32. Extensions
    and column names match in any letter case.

    | Format | Extensions | Rows |
    |---|---|---|
    | `json`, `jsonl` | .json .jsonl .ndjson | Lines, an array, a list inside one object, or pandas' layouts |
    | `parquet`, `arrow` | .parquet .pq .arrow .feather | The table's |
    | `csv`, `tsv` | .csv .tsv | The table's, as strings. A title above the header is passed over |
    | `excel` | .xlsx .xlsm .xlsb .xls .ods | Those of each sheet that has a usable column, as strings |
    | `text` | .txt .text | One for each line that is not blank |
    | `document` | .md .markdown .mdx, and several .txt in a folder | One for the file |
    | `rst`, `latex`, `code` | .rst, .tex, and .py .rs .yaml and the like | One for the file |
    | `html`, `pdf`, `docx`, `epub`, `notebook` | .html .htm .xhtml, .pdf, .docx, .epub, .ipynb | One for its text |
    | `warc` | .warc .wet | One for each document of the crawl |

    **Values** are never retyped, so "007" stays a string. Where `datasets` could not open a column as it is, whole
    numbers beside fractions become floats, and other mixed types become JSON, whose decoder may change a float's last
    digits. Whole numbers beyond 64 bits become decimals or strings.

    **Folders** and archives are read in name order, and names such as `lang=fa` do not become columns. Tables are read
    if they outweigh the documents, or if only three of those lie beside them. A *repository* has a manifest such as
    pyproject.toml, or a .git, or is mostly code. A *site* is mostly HTML pages, with a front page, and *documentation*
    is the same in Markdown or reStructuredText. In all three, a README and a .txt file are documents. Other files are
    passed over, and counted:

    | As | Files |
    |---|---|
    | `held out` | A file, folder or sheet with test, validation, dev, eval or holdout as a word of its name |
    | `hidden`, `ignored` | Names that start with a dot, and among documents, what git ignores |
    | `vendored`, `built` | Such as node_modules, virtual environments, third_party and a repository's dist |
    | `generated`, `minified` | Code that says so, is over 1 MB or has very long lines, and a site's search index |
    | `lock`, `settings`, `licence`, `readme` | Such as uv.lock, requirements.txt and LICENSE |
    | `secret` | Such as id_rsa, credentials.json, and code or a small text file with a key, token or password in it |
    | `binary`, `picture`, `unknown format` | By the extension, or by a zero byte |
    | `table`, `archive`, `document`, `code`, `stray`, `asset` | Of another kind than the files that are read |
    | `link`, `large` | In a repository, a link that leads out of it, and a .txt file of over 8 MB |
    | `earlier output` | A job's folder among other data |
    | `unsafe path`, `link or device` | Such members of an archive |

    A title such as blood-test-results.txt is not held out, and nor are a repository's tests. Unpack an archive whose
    rows name pictures.

    **A Hub dataset** gives its `train` split, or its only one, all at one commit. On the command line, name a revision
    or some files by URL: `hf://datasets/OWNER/NAME@v2/data/*.parquet`.

    **A document** that gives no text is counted as `no main text`, `empty document`, `scan`, `garbled text`,
    `encrypted`, `unsupported compression`, `invalid UTF-8`, `damaged file`, `not a document`, `too large`, `timed out`
    or `parser crashed`, and a crawl's response also as `redirect` or `HTTP error`. A damaged table or WARC stops the
    job. With `on_error="skip"`, its unreadable rest counts as one row, however many were lost.

    A PDF's Persian and Arabic come in plain letters and in reading order. Superscripts are written as in TeX. A
    page's encoding is `encoding`, or else its server's or its own. A workbook is held in memory while it is read.

    Args:
        location: Quote a glob in a shell. If the shell expands it, you have named each file, and none is passed over.
        format: Where the name does not tell it: any choice of `--format`, such as "jsonl", "csv" or "document".
        encoding: Of a text file that is not Unicode, such as "cp1252".
        delimiter, header_line: Of a table, where its header does not show them. Lines count from 1.
        html_column: A column of HTML in a table. Its main text, as Markdown, becomes `text`, and the HTML is dropped.
        include, skip: Globs of paths in a folder or an archive, spelled as in .gitignore. Only what `include` matches
            is read, and nothing that `skip` matches. If all of a glob's matches would be passed over, as with
            "vendor/", `include` reads them. A secret is read only by its exact path.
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
