"""The text of a PDF, as Markdown. PDFium is not thread-safe: read one file at a time in a process."""

from collections import defaultdict
from contextlib import closing
from itertools import pairwise
from typing import NamedTuple

import pypdfium2 as pdfium
import pypdfium2.raw as raw
import regex

from hf_dataprep.io.extraction.pdf_lines import CELL_BREAK, Line, page_lines
from hf_dataprep.io.extraction.pdf_paragraphs import LARGER, body_size, markdown
from hf_dataprep.io.extraction.unreadable import PartlyRead, Unreadable

STAMP_LENGTH = 120  # characters that a library may print on a scanned page
MOST_GARBLED = 0.2  # of the characters; up to this, the garbled pages alone are left out
USE_OCR = "Run OCR on it first, for example with `ocrmypdf --force-ocr`."

PAGE_NUMBER = regex.compile(
    r"(?i)[-–\s]*(?:page|صفحه|صفحة)?\s*(?:\d{1,4}|[xvi]{1,6})(?:\s*(?:of|/|از|من)\s*\d+)?[-–\s]*"
)
DOTTED_LINE = regex.compile(r" ?(?:\. ?){6,}")
NO_CHARACTER = regex.compile(r"(?![\t\n])[\p{Cc}\p{Co}\p{Cn}\ufffd]")


class Page(NamedTuple):
    lines: list[Line]
    pictured: bool  # it has pictures, and little or no text


def pdf_text(content: bytes) -> str | PartlyRead:
    pages = _pages(content)
    bodies = _without_running_lines([page.lines for page in pages])
    texts = ["\n".join(line.text for line in lines) for lines in bodies]
    scanned = sum(page.pictured for page in pages)
    if scanned > sum(bool(page.lines) and not page.pictured for page in pages):
        raise Unreadable("scan", f"Its pages are pictures with no text ({scanned} of {len(pages)}). {USE_OCR}")
    garbled = {number for number, text in enumerate(texts) if _is_garbled(text)}
    if sum(len(texts[number]) for number in garbled) > MOST_GARBLED * sum(map(len, texts)):
        raise Unreadable("garbled text", f"Its fonts do not say rightly which letters they draw. {USE_OCR}")
    lines = [line for number, body in enumerate(bodies) if number not in garbled for line in body]
    for line in lines:
        line.text = regex.sub(r"^\p{Co}(?=\s)", "•", line.text)  # a bullet from a symbol font
        line.text = DOTTED_LINE.sub(CELL_BREAK, NO_CHARACTER.sub("", line.text)).strip()
    lines = [line for line in lines if line.text]
    if not lines:
        raise Unreadable("no main text", f"Its pages are blank, or their letters are drawn as shapes. {USE_OCR}")
    text = _with_own_yeh_and_kaf(markdown(lines))
    return PartlyRead(text, "some pages unread") if scanned or garbled else text


def _pages(content: bytes) -> list[Page]:
    try:
        with closing(pdfium.PdfDocument(content)) as document:
            return [_page(document, number) for number in range(len(document))]
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable("encrypted", "It needs a password or a key. Save a copy without one.") from error
        raise Unreadable("damaged file", "It is not a PDF, or is cut short. Download or export it again.") from error


def _page(document: pdfium.PdfDocument, number: int) -> Page:
    with closing(document[number]) as page:
        lines = page_lines(page, number)
        if sum(len(line.text) for line in lines) > STAMP_LENGTH:
            return Page(lines, pictured=False)
        boxes = [picture.get_bounds() for picture in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])]
        covered = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
        return Page(lines, pictured=covered > (0.7 * page.get_width() * page.get_height() if lines else 0))


def _is_garbled(text: str) -> bool:
    """The marks of a font whose table from glyphs to letters is missing or wrong."""
    ink = regex.sub(r"[\s._-]", "", text)
    arabic_words = regex.findall(r"\p{Arabic}+", text)
    # A wrong table reads the stroke that stretches Arabic words as a letter, which then comes many times over.
    stretched = sum(bool(regex.search(r"(\p{L})\1\1", word)) for word in arabic_words)
    return (
        len(NO_CHARACTER.findall(ink)) > 0.1 * len(ink) + 3
        or len(regex.findall(r"[\w\p{M}]", ink)) < 0.4 * len(ink) - 10
        or len(regex.findall(r"[\xa1-\xff]", ink)) > 0.5 * len(ink) + 10  # another script, read as Latin-1
        or stretched > 0.03 * len(arabic_words) + 2
    )


def _without_running_lines(pages: list[list[Line]]) -> list[list[Line]]:
    """Drop page numbers, and what comes again and again at the same height at the top or the foot."""
    if not any(pages):
        return pages
    size = body_size([line for lines in pages for line in lines])
    running = set()
    repeats = defaultdict(list)
    for lines in pages:
        for direction in (1, -1):  # from the foot, then from the top
            outermost = sorted(lines, key=lambda line: direction * line.baseline)[:7]
            if len(outermost) > 1 and _is_page_number(outermost[0], outermost[1], size):
                running.add(id(outermost[0]))
            for line in _set_apart(outermost):
                for wording in _wordings(line):
                    repeats[wording, round(line.baseline / 4)].append(line)
    for lines in repeats.values():
        count = len({line.page for line in lines})
        is_small = lines[0].size <= LARGER * size  # or it may be a title that several slides share
        if count >= (2 if len(pages) <= 5 else 3) and (is_small or count == len(pages) > 3):
            running.update(map(id, lines))
    return [[line for line in lines if id(line) not in running] for lines in pages]


def _set_apart(outermost: list[Line]) -> list[Line]:
    """The few lines at the top or the foot that space parts from the rest."""
    count = 0
    for index, (line, inner) in enumerate(pairwise(outermost), 1):
        if abs(line.baseline - outermost[0].baseline) > 5 * line.size:
            break
        if abs(inner.baseline - line.baseline) > 1.5 * min(line.size, inner.size):
            count = index
    return outermost[:count]


def _is_page_number(line: Line, inner: Line, size: float) -> bool:
    is_apart = abs(line.baseline - inner.baseline) > 2 * size or abs(line.start - inner.start) > 5 * size
    return is_apart and line.size < 1.5 * size and bool(PAGE_NUMBER.fullmatch(line.text))


def _wordings(line: Line) -> list[tuple[str, int | None]]:
    """The text, and the text with each of its numbers counted from the page's: "Page 7" is the next page's "Page 8"."""
    text = "".join(line.text.split())
    wordings: list[tuple[str, int | None]] = [(text, None)]
    for number in regex.finditer(r"\d{1,6}", line.text):
        rest = line.text[: number.start()] + line.text[number.end() :]
        wordings.append(("".join(rest.split()), int(number[0]) - line.page))
    return wordings


def _with_own_yeh_and_kaf(text: str) -> str:
    """Inside a word, Persian ی and ک look like Arabic ي and ك, so a font has one glyph, and one name, for both."""
    persian = len(regex.findall(r"[پچژگ]|[یک]\b", text))
    arabic = len(regex.findall(r"ة|[يىك]\b", text))
    if persian == arabic:
        return text
    foreign, own = ("يك", "یک") if persian > arabic else ("یک", "يك")
    return regex.sub(rf"[{foreign}](?=\p{{M}}*\p{{L}})", lambda letter: own[foreign.index(letter[0])], text)
