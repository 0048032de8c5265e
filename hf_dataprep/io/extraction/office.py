"""Word documents, e-books and notebooks, as Markdown."""

import io
import json
import re
import zipfile
import zlib
from typing import Any, Literal

import anydoc

from hf_dataprep.io.extraction.html_boxes import script_text
from hf_dataprep.io.extraction.unreadable import Unreadable

MOST_UNPACKED_MB = 512
LONGEST_OUTPUT = 1000  # characters; a longer output of a cell is a log or a dump of data

OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # of an old .doc, and of the box that a password puts a .docx in
ENCRYPTED_PAGE = re.compile(rb"""CipherReference\s+URI=["'][^"']*\.(?:x?html?|xml)["']""")  # fonts alone do no harm
_BOOK_SUPERSCRIPT = rb"<sup(?:\s[^<>]*)?>(?=[^<]+</sup>)"  # one that holds a link is the mark of a footnote
_WORD_SUPERSCRIPT = rb'<w:vertAlign w:val="superscript" ?/>(?:<w:\w+[^<>]*/>){0,9}</w:rPr><w:t(?:\s[^<>]*)?>'
SUPERSCRIPT_MARKUP = re.compile(rb"(?P<tags>%s|%s)(?P<text>[^<]+)" % (_BOOK_SUPERSCRIPT, _WORD_SUPERSCRIPT))

# Code and formulas are matched first, so that nothing in them is taken for clutter.
_VERBATIM = r"(?P<verbatim>(?P<ticks>`+|~~~+)[\s\S]+?(?P=ticks)|\$\$[\s\S]+?\$\$|\\[^\n])"
_LABEL = r"(?:\\.|[^\[\]\\\n])*"
_TARGET = r"\((?:<[^>\n]*>|(?:[^()\n]|\([^()\n]*\))*)\)"
_IMAGE = rf"\[!\[{_LABEL}\]{_TARGET}\]{_TARGET}|!\[{_LABEL}\]{_TARGET}"
CONVERTED_CLUTTER = re.compile(
    rf"{_VERBATIM}|{_IMAGE}|\[(?P<label>{_LABEL})\]{_TARGET}|(?P<space><br>)|<a id=\"[^\"]*\"></a>| ?\\(?=\n)"
    r"|^[^\n]{0,200}(?:Description automatically generated[\w ]*|AI-generated content may be incorrect\.)$",
    re.MULTILINE,
)
NOTEBOOK_CLUTTER = re.compile(
    rf"{_VERBATIM}|{_IMAGE}|<!--[\s\S]*?-->|<(?P<hidden>style|script|svg)\b[\s\S]*?</(?P=hidden)>|(?P<space><br\s*/?>)"
    r"|</?(?:img|a|div|span|center|font|iframe)(?:\s+[\w-]+=[^<>]*)?/?>|data:[\w/+.-]+;base64,[\w+/=]+"
)
BASE64 = re.compile(r"[A-Za-z0-9+/]{200,}={0,2}")
TERMINAL_CODE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
OBJECT_NAME = re.compile(r"\[?<[^\n]*>\]?")  # such as <Figure size 640x480 with 1 Axes>


def docx_text(content: bytes) -> str:
    return _converted(content, "docx")


def epub_text(content: bytes) -> str:
    return _converted(content, "epub")


def _converted(content: bytes, kind: Literal["docx", "epub"]) -> str:
    try:
        if not content.startswith(OLE_SIGNATURE):
            _check_archive(content)
            content = _with_superscripts_marked(content)
        # Any other `ocr` would upload the file.
        text = anydoc.to_markdown_bytes(content, anydoc.format_from_bytes(content) or kind, ocr="reject")
    except anydoc.EncryptedError as error:
        raise Unreadable("encrypted", "It needs a password or a key. Save a copy without one.") from error
    except anydoc.ResourceLimitError as error:
        raise Unreadable("too large", f"It is past the parser's {error.limit}. Split it into parts.") from error
    except (anydoc.ConvertError, zipfile.BadZipFile, zlib.error, NotImplementedError, UnicodeDecodeError) as error:
        detail = f"It is not a {kind.upper()} file, or is cut short. Download or export it again."
        raise Unreadable("damaged file", detail) from error
    return _not_empty(_without(CONVERTED_CLUTTER, _with_superscripts_spelled(text)))


def _with_superscripts_marked(content: bytes) -> bytes:
    """The converter flattens superscripts, so that ten cubed would become 103. These marks pass through it."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        marked = {}
        for member in archive.infolist():
            if member.filename.lower().endswith((".xml", ".xhtml", ".html", ".htm")):
                part, count = SUPERSCRIPT_MARKUP.subn(rb"\g<tags>&#xFDD0;\g<text>&#xFDD1;", archive.read(member))
                if count:
                    marked[member] = part
        if not marked:
            return content

        repacked = io.BytesIO()
        with zipfile.ZipFile(repacked, "w") as copy:
            for member in archive.infolist():
                copy.writestr(member, marked.get(member) or archive.read(member), zipfile.ZIP_STORED)
    return repacked.getvalue()


def _with_superscripts_spelled(text: str) -> str:
    joined = text.replace("\ufdd1\ufdd0", "")  # Word may cut one superscript into several runs
    return re.sub("\ufdd0(.*?)\ufdd1", lambda match: script_text(match[1], "^"), joined, flags=re.DOTALL)


def _check_archive(content: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MOST_UNPACKED_MB * 10**6:
            raise Unreadable("too large", f"It unpacks to more than {MOST_UNPACKED_MB} MB. Split it into parts.")
        locked = any(member.flag_bits & 1 for member in archive.infolist())
        if not locked and "META-INF/encryption.xml" in archive.namelist():
            with archive.open("META-INF/encryption.xml") as listing:
                locked = bool(ENCRYPTED_PAGE.search(listing.read(10**7)))
        if locked:
            raise Unreadable("encrypted", "It is locked by DRM or a password. Use a copy that is not.")


def _without(clutter: re.Pattern[str], text: str) -> str:
    def kept(match: re.Match[str]) -> str:
        if match["space"]:
            return " "
        return match["verbatim"] or match.groupdict().get("label") or ""

    cleared = clutter.sub(kept, text)
    return re.sub(rf"{_VERBATIM}|(?<=\n\n)\n+", lambda match: match["verbatim"] or "", cleared).strip()


def _not_empty(text: str) -> str:
    if not re.search(r"\w", text):
        raise Unreadable("no main text", "It is empty, or holds only pictures. If they show text, run OCR on them.")
    return text


def notebook_text(content: bytes, encoding: str | None = None) -> str:
    try:
        notebook = json.loads(content.decode(encoding) if encoding else content)
        metadata = notebook.get("metadata", {})
        language = metadata.get("kernelspec", {}).get("language") or metadata.get("language_info", {}).get("name", "")
        language = re.sub(r"[^\w+#-]", "", language.lower())
        parts = [part for cell in notebook["cells"] for part in _cell_parts(cell, language)]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        detail = "It is not a notebook of format 4. Open it in Jupyter and save it again."
        raise Unreadable("damaged file", detail) from error
    return _not_empty("\n\n".join(filter(None, parts)))


def _cell_parts(cell: dict[str, Any], language: str) -> list[str]:
    source = "".join(cell["source"])  # a string, or a list of lines
    if cell["cell_type"] != "code":
        return [_without(NOTEBOOK_CLUTTER, source)]
    printed = "\n".join(filter(None, map(_output_text, cell.get("outputs", []))))
    is_short = len(printed) <= LONGEST_OUTPUT and not BASE64.search(printed)
    return [_fenced(BASE64.sub("...", source), language), _fenced(printed if is_short else "", "text")]


def _output_text(output: dict[str, Any]) -> str:
    """Warnings, tracebacks, progress bars and the names of pictures give nothing."""
    data = output.get("data", {})
    is_drawn = any(kind.startswith(("image/", "application/vnd.jupyter.widget")) for kind in data)
    text = "".join(output["text"] if output.get("name") == "stdout" else data.get("text/plain", ""))
    text = TERMINAL_CODE.sub("", text).replace("\r\n", "\n").rstrip()
    return "" if is_drawn or "\r" in text or (data and OBJECT_NAME.fullmatch(text)) else text


def _fenced(code: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code.rstrip()}\n{fence}" if code.strip() else ""
