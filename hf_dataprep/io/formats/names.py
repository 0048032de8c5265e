"""What a file's name or first bytes say: its extension, its split, or that it is of a kind which we do not read."""

import re
from typing import NamedTuple

from hf_dataprep.errors import DataprepError

_COMPRESSIONS = ("gz", "gzip", "bz2", "xz", "zst", "zstd")

WAT_FILE = "a WAT file, which holds a crawl's links and headers but no text. Fetch the crawl's WARC or WET files"
ARC_FILE = "an ARC file, the forerunner of WARC. Convert it with warcio recompress"
ARC_MAGIC = b"filedesc://"

_WORD_IN_A_NAME = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_HELD_OUT_WORD = re.compile(
    r"((news|dev)?test|tests|testing|(news)?dev|val|valid|validate|validation|eval|evaluation|heldout|holdout"
    r"|trainval|traindev)(set|data)?"
)


class ForeignContent(DataprepError):
    """A file's first bytes show that it is not what its name says."""


class _Foreign(NamedTuple):
    description: str  # what the file is, and how to get rows from it
    extensions: tuple[str, ...] = ()
    magic: tuple[bytes, ...] = ()
    magic_offset: int = 0


_LFS_POINTER = _Foreign(
    "a Git LFS pointer, not the data itself. Fetch the data with git lfs pull",
    magic=(b"version https://git-lfs.github.com/spec/",),
)
_FOREIGN_KINDS = (
    _Foreign(
        'a web archive. Name it .warc, or read it with `Source(format="warc")`',
        magic=(b"WARC/1.0\r\n", b"WARC/1.1\r\n", b"WARC/0.18", b"WARC/1.0\n", b"WARC/1.1\n"),
    ),
    _Foreign(WAT_FILE, extensions=("wat",)),
    _Foreign(ARC_FILE, extensions=("arc",), magic=(ARC_MAGIC,)),
    _Foreign("a tar archive. Name it .tar", magic=(b"ustar\0", b"ustar  \0"), magic_offset=257),
    _Foreign("a zip archive. Name it .zip, or .docx, .epub or .xlsx if it is one of those", magic=(b"PK\x03\x04",)),
    _Foreign(
        "an archive. Unpack it with 7z x, and name the folder",
        extensions=("7z", "rar"),
        magic=(b"7z\xbc\xaf\x27\x1c", b"Rar!\x1a\x07"),
    ),
    _Foreign('a PDF. Name it .pdf, or read it with `Source(format="pdf")`', magic=(b"%PDF-1.", b"%PDF-2.")),
    _Foreign(
        "a word processor's file of a kind that is not read. Save it as DOCX, with LibreOffice or pandoc",
        extensions=("doc", "odt", "rtf"),
    ),
    _LFS_POINTER,
    _Foreign(
        'a Parquet file. Read it, uncompressed, with `Source(format="parquet")`',
        magic=(b"PAR1\x15",),
    ),
)


def _suffixes(path: str) -> list[str]:
    """The last two, or as many as there are, in lower case."""
    if path.startswith(("http://", "https://")):
        path = path.partition("?")[0].partition("#")[0]
    name = path.replace("\\", "/").rpartition("/")[2].lower()
    return name.removeprefix(".").split(".")[1:][-2:]


def compression_of(path: str) -> str | None:
    suffixes = _suffixes(path)
    return suffixes[-1] if suffixes and suffixes[-1] in _COMPRESSIONS else None


def extension_of(path: str) -> str:
    """In lower case, and not counting that of a compression. It is empty where the name has none."""
    suffixes = _suffixes(path)
    if suffixes and suffixes[-1] in _COMPRESSIONS:
        suffixes.pop()
    return suffixes[-1] if suffixes else ""


def words_of_name(name: str) -> list[str]:
    """In lower case: `myTest_01` has `my` and `test`. `held-out` is one word."""
    words = " ".join(_WORD_IN_A_NAME.findall(name)).lower()
    return words.replace("held out", "heldout").replace("hold out", "holdout").split()


def names_held_out_split(name: str) -> bool:
    """Whether one of its words is a usual name for test or validation rows. `latest` and `contest` are not."""
    return any(map(_HELD_OUT_WORD.fullmatch, words_of_name(name)))


def describe_foreign_name(path: str) -> str | None:
    """What a file that we do not read is, and what to convert it with."""
    extension = extension_of(path)
    return next((kind.description for kind in _FOREIGN_KINDS if extension in kind.extensions), None)


def refuse_foreign_content(head: bytes, may_be_binary: bool = False) -> None:
    """A binary format may well look like another: a DOCX file is a zip archive."""
    for kind in [_LFS_POINTER] if may_be_binary else _FOREIGN_KINDS:
        if head.startswith(kind.magic, kind.magic_offset):
            raise ForeignContent(f"it is {kind.description}.")
