"""The glyphs of a PDF page as lines of text, each with its place and its type.

Lines come in the order in which the file draws them, which is nearly always the order of reading.
"""

import ctypes
import math
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

import pypdfium2 as pdfium
import pypdfium2.raw as raw
import regex

# Distances are in ems, which is to say in font sizes.
WORD_GAP = 0.13
CELL_GAP = 1.5
CELL_BREAK = "\t"

# PDFium counts in UTF-16, so a character such as 𝑝 comes in two halves.
FIRST_HALVES = range(0xD800, 0xDC00)
SECOND_HALVES = range(0xDC00, 0xE000)

BOLD_FONT = regex.compile(r"(?i:bold|black|heavy|demi)|[-.]B$|-Medi|CMBX|SFBX")
CODE_FONT = regex.compile(r"(?i:courier|mono(?!type)|consol|menlo|typewriter)|CMTT|SFTT|NimbusMon")
# TeX draws an accent as a glyph of its own, over the letter.
ACCENTS = dict(
    zip("`´ˆ˜¯˘˙¨˚˝ˇ¸", "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", strict=True)
)
MARK = regex.compile(rf"[{''.join(ACCENTS)}\u0300-\u036f\u064b-\u0652\u0670\u05b0-\u05bd]")
# Ligatures, joined Arabic letters, radicals for Chinese characters, and the italics of formulas.
GLYPH_FORMS = regex.compile(r"[\ufb00-\ufdf9\ufe70-\ufefc\u2f00-\u2fd5𝐴-𝑧ℎ𝛢-𝜛]+")

_RTL = r"\p{bc=R}\p{bc=AL}"
_NUMBER = r"\d+(?:[.,:/٫٬]\d+)*[%٪]?"
RTL_LETTER = regex.compile(rf"[{_RTL}]")
LTR_LETTER = regex.compile(r"\p{bc=L}")
RTL_RUN = regex.compile(rf"[{_RTL}](?:[^\p{{bc=L}}\t]*[{_RTL}])?")
LTR_RUN = regex.compile(rf"\d*\p{{bc=L}}(?:[^{_RTL}\t]*\p{{bc=L}})?(?:[-. ]?\d)*[+#]*|{_NUMBER}")
LAM_ALEF = regex.compile("ل[اأإآ]")


class Style(NamedTuple):
    size: float
    bold: bool
    code: bool
    baseline: float
    turns: int  # quarter turns, as of a table that is set sideways


@dataclass(slots=True)
class Glyph:
    text: str
    left: float
    right: float
    style: Style
    before: str  # the white space that PDFium puts before it


@dataclass
class Line:
    """`start` and `end` grow in the direction of reading, and `baseline` grows up the page."""

    text: str
    start: float
    end: float
    baseline: float
    size: float
    bold: bool
    code: bool
    page: int


def page_lines(page: pdfium.PdfPage, number: int) -> list[Line]:
    glyphs = list(_glyphs(page.get_textpage()))
    letters = "".join(glyph.text for glyph in glyphs)
    has_rtl = bool(RTL_LETTER.search(letters))
    rtl_page = has_rtl and _mostly_rtl(letters)
    if has_rtl:
        glyphs = _with_whole_ligatures(glyphs)
    return [_line(row, number, rtl_page) for row in _rows(glyphs)]


def _glyphs(text_page: pdfium.PdfTextPage) -> Iterator[Glyph]:
    handle, box = text_page.raw, raw.FS_RECTF()
    styles: dict[bytes, Style | None] = {}
    before = ""
    for index in range(text_page.count_chars()):
        code = raw.FPDFText_GetUnicode(handle, index)
        if code in SECOND_HALVES:
            continue
        if code in FIRST_HALVES and (second := raw.FPDFText_GetUnicode(handle, index + 1)) in SECOND_HALVES:
            code = 0x10000 + FIRST_HALVES.index(code) * 0x400 + SECOND_HALVES.index(second)
        text = chr(code) if code <= 0x10FFFF and code not in FIRST_HALVES else "\ufffd"
        if text.isspace():
            before = text
            continue
        if text == "\x02" and raw.FPDFText_IsHyphen(handle, index):
            text = "-"
        address = bytes(raw.FPDFText_GetTextObject(handle, index))
        if address not in styles:
            styles[address] = _style(text_page, index)
        if style := styles[address]:
            raw.FPDFText_GetLooseCharBox(handle, index, box)
            left, right = box.left, box.right
            if style.turns:
                left, right = [(box.bottom, box.top), (-right, -left), (-box.top, -box.bottom)][style.turns - 1]
            yield Glyph(text, left, right, style, before)
        before = ""


def _style(text_page: pdfium.PdfTextPage, index: int) -> Style | None:
    """None for text that runs at a slant, as watermarks do."""
    matrix, x, y, name = raw.FS_MATRIX(), ctypes.c_double(), ctypes.c_double(), ctypes.create_string_buffer(256)
    raw.FPDFText_GetMatrix(text_page, index, matrix)
    raw.FPDFText_GetCharOrigin(text_page, index, x, y)
    raw.FPDFText_GetFontInfo(text_page, index, name, len(name), None)
    angle = math.atan2(matrix.b, matrix.a) / (math.pi / 2)
    if abs(angle - round(angle)) > 0.15:
        return None
    turns = round(angle) % 4
    size = abs(raw.FPDFText_GetFontSize(text_page, index) * (matrix.c if turns % 2 else matrix.d))
    font = name.value.decode("latin-1")
    baseline = (y.value, -x.value, -y.value, x.value)[turns]
    return Style(max(round(size, 1), 0.1), bool(BOLD_FONT.search(font)), bool(CODE_FONT.search(font)), baseline, turns)


def _with_whole_ligatures(glyphs: list[Glyph]) -> list[Glyph]:
    """Letters that share a box are one glyph. PDFium turns them round with the line, so that خلال reads خالل."""
    groups = [list(group) for _, group in groupby(glyphs, lambda glyph: (glyph.left, glyph.right, glyph.style))]
    texts = ["".join(glyph.text for glyph in group) for group in groups]
    # It does not where the font names its ligatures by presentation forms, which lam-alef then shows.
    turned = not any(LAM_ALEF.fullmatch(text) for text in texts)
    for group, text in zip(groups, texts, strict=True):
        backwards = RTL_LETTER.search(text) and (turned or LAM_ALEF.fullmatch(text[::-1]))
        group[0].text = text[::-1] if backwards else text
    return [group[0] for group in groups]


def _rows(glyphs: list[Glyph]) -> list[list[Glyph]]:
    """Runs of glyphs on one baseline, with their superscripts and subscripts."""
    rows: list[list[Glyph]] = []
    main = None
    for glyph in glyphs:
        style = glyph.style
        if main is None or (style is not main and not _level(main, style)):
            rows.append([])
            main = style
        elif style.size > main.size:
            main = style
        rows[-1].append(glyph)
    return rows


def _level(one: Style, other: Style) -> bool:
    small, large = sorted([one.size, other.size])
    return one.turns == other.turns and abs(one.baseline - other.baseline) < min(0.6 * large, 0.9 * small)


def _line(glyphs: list[Glyph], page: int, rtl_page: bool) -> Line:
    styles = Counter(glyph.style for glyph in glyphs)
    sizes: Counter[float] = Counter()
    for style, count in styles.items():
        sizes[style.size] += count
    size = sizes.most_common(1)[0][0]
    baseline = next(style.baseline for style, _ in styles.most_common() if style.size == size)
    left, right = min(glyph.left for glyph in glyphs), max(glyph.right for glyph in glyphs)
    start, end = (-right, -left) if rtl_page else (left, right)
    bold = sum(count for style, count in styles.items() if style.bold) > 0.9 * len(glyphs)
    code = all(style.code for style in styles)
    return Line(_text(glyphs, size, rtl_page), start, end, baseline, size, bold, code, page)


def _text(glyphs: list[Glyph], size: float, rtl_page: bool) -> str:
    letters = "".join(glyph.text for glyph in glyphs)
    has_rtl = bool(RTL_LETTER.search(letters))
    # Around marks and in right-to-left text, PDFium's order and spaces are often wrong. The places are right.
    by_place = has_rtl or bool(MARK.search(letters))
    if by_place:
        glyphs = sorted(_with_marks_attached(glyphs), key=lambda glyph: glyph.left + glyph.right)
    pieces = [glyphs[0].text]
    for previous, glyph in pairwise(glyphs):
        gap = (glyph.left - previous.right) / size
        if gap > CELL_GAP:
            pieces.append(CELL_BREAK)
        elif by_place or glyph.before == "\n":
            is_wrapped = gap < -2  # the next line of a cell, beside a cell of one line
            if gap > WORD_GAP or is_wrapped or (glyph.before == " " and gap > 0.05 and not has_rtl):
                pieces.append(" ")
        elif glyph.before:
            pieces.append(" ")
        is_raised = glyph.style.baseline > previous.style.baseline + 0.2 * size
        if is_raised and pieces[-1].isdigit() and glyph.text in "0123456789-−":
            pieces.append("^")  # or 10³ would read 103
        pieces.append(glyph.text)
    if has_rtl:
        text = _in_reading_order(pieces, rtl_page or _mostly_rtl(letters))
    else:
        text = CELL_BREAK.join("".join(pieces).split(CELL_BREAK)[:: -1 if rtl_page else 1])
    return unicodedata.normalize("NFC", GLYPH_FORMS.sub(lambda forms: unicodedata.normalize("NFKC", forms[0]), text))


def _with_marks_attached(glyphs: list[Glyph]) -> list[Glyph]:
    letters = [glyph for glyph in glyphs if not MARK.fullmatch(glyph.text)]
    loose = []
    for mark in (glyph for glyph in glyphs if MARK.fullmatch(glyph.text)):
        middle = (mark.left + mark.right) / 2
        base = min(letters, key=lambda glyph: max(glyph.left - middle, middle - glyph.right), default=None)
        if base and (mark.text not in ACCENTS or base.left < middle < base.right):
            base.text = base.text.replace("ı", "i") + ACCENTS.get(mark.text, mark.text)
        else:
            loose.append(mark)
    return letters + loose


def _mostly_rtl(text: str) -> bool:
    return len(RTL_LETTER.findall(text)) > len(LTR_LETTER.findall(text))


def _in_reading_order(pieces: list[str], rtl: bool) -> str:
    """From glyphs as they lie, left to right. Numbers and Latin words keep their direction inside the other."""

    def turn(runs: regex.Pattern[str], start: int, end: int) -> None:
        for run in runs.finditer("".join(piece[0] for piece in pieces), start, end):
            pieces[run.start() : run.end()] = reversed(pieces[run.start() : run.end()])

    firsts = "".join(piece[0] for piece in pieces)
    for start, end in [(0, len(pieces))] if rtl else [run.span() for run in RTL_RUN.finditer(firsts)]:
        turn(LTR_RUN, start, end)
        pieces[start:end] = reversed(pieces[start:end])
    text = "".join(pieces)
    # Files disagree on whether a mirrored bracket is named by its shape or its meaning. The spaces tell.
    for opening, closing in ("()", "[]", "«»"):
        either = f"[{regex.escape(opening + closing)}]"
        text = regex.sub(rf"(?<!\S){either}(?=\w)", opening, text)
        text = regex.sub(rf"(?<=\S){either}(?![^\s.,:،؛؟])", closing, text)
    return regex.sub(r"(?<=\w)ـ+(?=\w)", "", text)  # strokes that stretch a word to fill the line
