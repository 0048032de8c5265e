"""The lines of a PDF as Markdown: paragraphs, headings, lists, table rows and code."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Literal

import regex

from hf_dataprep.io.extraction.pdf_lines import CELL_BREAK, Line

LARGER = 1.12  # times the size of the body text
NARROWEST_COLUMN = 12  # ems

BULLET = regex.compile(r"[•◦▪■●○‣►➢✓\uf0a7\uf0b7\uf0d8\uf0fc]\s*|[-–*·]\s+")
LIST_ITEM = regex.compile(rf"{BULLET.pattern}|(?:\d{{1,3}}[.)]|\[\d{{1,3}}\]|\(?[a-z]\)|\(\d\d?\))\s+")
SENTENCE_END = regex.compile(r"[.!?:؟。！？][\"'”’»)]*(?:\s?\[[\d,–\- ]+\])?$")
CAPTION = regex.compile(r"(?i)(?:fig(?:ure|\.)?|table)\s*\d+[.:]?\s+(?-i:\p{Lu})")
CAPITALS = regex.compile(r"[\d. ]*\p{Lu}{4}[\p{Lu} :,&-]{4,}")
SUBSECTION = regex.compile(r"\d\d?(?:\.\d\d?)+\.\s\p{Lu}\p{Ll}[^.\t]{3,70}")
UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\u3000-\u303f\uff00-\uff65]")
BROKEN_WORD = regex.compile(r"(\w[\w-]*)[-‐]\n(\w[\w-]*)")
ALWAYS_HYPHENATED = {"self", "well", "non", "cross", "long", "high", "low", "half"}

Kind = Literal["text", "heading", "table", "code"]


@dataclass
class Paragraph:
    kind: Kind
    lines: list[Line]
    indented: bool = False
    runs_on: bool = False  # it ends its block with a full line, so more may follow elsewhere


def body_size(lines: list[Line]) -> float:
    """The largest size in wide use: references and tables may hold more text than the body does."""
    sizes: Counter[float] = Counter()
    for line in lines:
        sizes[line.size] += len(line.text)
    most = max(sizes.values())
    return max(size for size, count in sizes.items() if count >= most / 2)


def markdown(lines: list[Line]) -> str:
    size = body_size(lines)
    # In a typescript or an all-bold leaflet, the type marks nothing.
    mostly_code = sum(line.code for line in lines) > 0.9 * len(lines)
    mostly_bold = sum(line.bold for line in lines) > 0.7 * len(lines)
    for line in lines:
        line.code &= not mostly_code
        line.bold &= not mostly_bold
    blocks = _blocks(_with_initials_attached(lines))
    paragraphs = _rejoined([paragraph for block in blocks for paragraph in _paragraphs(block, size)])
    for paragraph, following in pairwise(paragraphs):
        first, beside = paragraph.lines[0], following.lines[0]
        if paragraph.kind == "heading" and first.page == beside.page and abs(first.baseline - beside.baseline) < size:
            paragraph.kind = "text"  # the label of a cell
    heading_sizes = sorted({round(one.lines[0].size) for one in paragraphs if one.kind == "heading"}, reverse=True)
    words = Words("\n".join(line.text for line in lines))
    return "\n\n".join(
        separator.join(_written(paragraph, words, heading_sizes) for paragraph in group)
        for separator, group in groupby(paragraphs, _separator)
    )


def _separator(paragraph: Paragraph) -> str:
    """What parts it from neighbours of its own sort."""
    text = " ".join(line.text for line in paragraph.lines)
    if paragraph.kind != "text":
        return "\n\n"
    is_scrap = len(text) < 40 and not SENTENCE_END.search(text)  # of an address, a formula or a chart
    return "\n" if is_scrap or LIST_ITEM.match(text) else "\n\n"


def _with_initials_attached(lines: list[Line]) -> list[Line]:
    """A large first letter belongs to the line beside it."""
    kept = lines[:1]
    for previous, line in pairwise(lines):
        is_initial = len(previous.text) == 1 and previous.text.isupper() and previous.size > 2 * line.size
        if is_initial and abs(line.start - previous.end) < line.size:
            line.text = kept.pop().text + line.text
        kept.append(line)
    return kept


def _same_type(one: Line, other: Line) -> bool:
    return abs(one.size - other.size) < 0.06 * one.size and (one.bold, one.code) == (other.bold, other.code)


def _blocks(lines: list[Line]) -> list[list[Line]]:
    """Runs of lines in one type, each under the last at the usual distance for that type."""
    steps: defaultdict[float, Counter[int]] = defaultdict(Counter)
    for above, line in pairwise(lines):
        if above.size == line.size and 0.9 < (above.baseline - line.baseline) / line.size < 2.6:
            steps[line.size][round(above.baseline - line.baseline)] += 1
    usual = {size: counts.most_common(1)[0][0] for size, counts in steps.items()}
    blocks = [lines[:1]]
    for above, line in pairwise(lines):
        reach = 1.25 * usual.get(line.size, 1.2 * line.size)
        if (line.code and above.code) or (_is_row(line) and _is_row(above)):
            reach *= 2
        under = above.page == line.page and 0 < above.baseline - line.baseline <= reach
        overlaps = line.code or (line.start < above.end and above.start < line.end)
        if not (under and overlaps and _same_type(above, line)):
            blocks.append([])
        blocks[-1].append(line)
    return blocks


def _is_row(line: Line) -> bool:
    marker = LIST_ITEM.match(line.text)
    return CELL_BREAK in line.text[marker.end() if marker else 0 :]


def _paragraphs(block: list[Line], size: float) -> list[Paragraph]:
    rows = sum(map(_is_row, block))
    if block[0].code:
        return [Paragraph("code", block)]
    if _is_heading(block, size):
        return [Paragraph("heading", block)]
    if rows > len(block) / 2 or rows > 3:  # fewer are loose lines of justified text
        return [Paragraph("table", block)]
    margin = max(line.end for line in block)
    paragraphs = [Paragraph("text", block[:1], len(block) > 1 and _indent(block[1], block[0]) > 0.6)]
    for line in block[1:]:
        if _continues(paragraphs[-1].lines, line, margin):
            paragraphs[-1].lines.append(line)
        else:
            paragraphs.append(Paragraph("text", [line]))
    last = block[-1]
    paragraphs[-1].runs_on = _is_full(last, last, margin) and (len(block) > 1 or not SENTENCE_END.search(last.text))
    return paragraphs


def _is_heading(block: list[Line], size: float) -> bool:
    text = " ".join(line.text for line in block)
    is_marked = block[0].bold or CAPITALS.fullmatch(text) or (len(block) == 1 and SUBSECTION.fullmatch(text))
    stands_out = block[0].size > LARGER * size or (is_marked and block[0].size > 0.85 * size)
    is_short = len(block) <= 4 and len(text) <= 200 and text.count(CELL_BREAK) <= 1
    is_title = regex.search(r"\p{L}{2}", text) and not text.endswith((".", ",")) and not text[0].islower()
    return bool(stands_out and is_short and is_title and not BULLET.match(text) and not CAPTION.match(text))


def _indent(above: Line, line: Line) -> float:
    return (line.start - above.start) / line.size


def _is_full(line: Line, following: Line, margin: float) -> bool:
    """Whether the line ends because the next word had no room."""
    if margin - line.start < NARROWEST_COLUMN * line.size:
        return False
    letters = 1 if UNSPACED.match(following.text) else len(following.text.split()[0])
    word_width = (following.end - following.start) * letters / len(following.text)
    return line.end + word_width + 1.5 * line.size > margin


def _continues(lines: list[Line], line: Line, margin: float) -> bool:
    above = lines[-1]
    ended = bool(SENTENCE_END.search(above.text))
    if LIST_ITEM.match(line.text) and (ended or LIST_ITEM.match(lines[0].text) or line.text[0] == "•"):
        return False
    if line.text[0].islower() and not ended and (above.text[-1] == "-" or len(above.text) > 30):
        return True
    if not _is_full(above, line, margin):
        return False
    # Only the first line of a paragraph starts out of line with the others, whether further in or further out.
    shifted = len(lines) > 1 and abs(_indent(above, line)) > 0.6
    return not (shifted and (ended or line.text[0].isdigit()))


def _rejoined(paragraphs: list[Paragraph]) -> list[Paragraph]:
    """Mend what a column, a page or a figure cut. Captions and footnotes that came between then follow it."""
    kept: list[Paragraph] = []
    unfinished: list[Paragraph] = []
    for paragraph in paragraphs:
        first = paragraph.lines[0]
        if paragraph.kind in ("table", "code") and kept and kept[-1].kind == paragraph.kind:
            kept[-1].lines += paragraph.lines
            continue
        unfinished = [one for one in unfinished if first.page - one.lines[-1].page <= 2]
        if paragraph.kind == "text" and not CAPTION.match(first.text):
            earlier = next((one for one in unfinished if _same_type(one.lines[-1], first)), None)
            unfinished = [one for one in unfinished if one is not earlier]
            if earlier and _resumes(earlier, paragraph, adjacent=earlier is kept[-1]):
                earlier.lines += paragraph.lines
                unfinished += [earlier] if paragraph.runs_on else []
                continue
            unfinished += [paragraph] if paragraph.runs_on else []
        kept.append(paragraph)
        if paragraph.kind == "heading":
            unfinished = [one for one in unfinished if not SENTENCE_END.search(one.lines[-1].text)]
    return kept


def _resumes(earlier: Paragraph, paragraph: Paragraph, adjacent: bool) -> bool:
    last, first = earlier.lines[-1], paragraph.lines[0]
    if LIST_ITEM.match(first.text):
        return False
    if SENTENCE_END.search(last.text):
        return first.text[0].islower() and len(paragraph.lines) > 1  # the stop was an abbreviation's
    if first.text[0].islower():
        return True
    elsewhere = first.page > last.page or first.baseline > last.baseline
    is_prose = len(earlier.lines) > 1 and (adjacent or len(paragraph.lines) > 1)
    return elsewhere and is_prose and not paragraph.indented


class Words:
    """The document as its own dictionary, to tell "exam-ple" from "well-known" at the end of a line."""

    def __init__(self, text: str) -> None:
        unbroken = regex.sub(r"\w+-\n\w+", " ", text.lower().replace("‐", "-"))
        self.whole = set(regex.findall(r"\w+", unbroken))
        self.pairs = set(regex.findall(r"\b(\w+)-(\w+)", unbroken, overlapped=True))
        self.seconds = {second for _, second in self.pairs}

    def mend(self, broken: regex.Match[str]) -> str:
        before, after = broken.groups()
        hyphen = "-" if self._has_hyphen(before.rpartition("-")[2], after.partition("-")[0]) else ""
        return before + hyphen + after

    def _has_hyphen(self, before: str, after: str) -> bool:
        first, second = before.lower(), after.lower()
        if (first, second) in self.pairs or not (first + second).isalpha():
            return True
        if first + second in self.whole:
            return False
        if before[-1:].isupper() != after[:1].isupper() or len(first) < 2:
            return True
        if first in ALWAYS_HYPHENATED:
            return len(second) > 3
        return min(len(first), len(second)) > 3 and (second in self.seconds or {first, second} <= self.whole)


def _written(paragraph: Paragraph, words: Words, heading_sizes: list[int]) -> str:
    lines = paragraph.lines
    if paragraph.kind == "table":
        # Accounts set a currency sign at the far side of its cell.
        rows = [regex.sub(r"\s([$€£¥])\t", r"\t\1", line.text) for line in lines]
        return "\n".join(rows).replace(CELL_BREAK, " | ")
    if paragraph.kind == "code":
        margin = min(line.start for line in lines)
        indents = [min(round((line.start - margin) / (0.6 * line.size)), 80) for line in lines]
        return fenced("\n".join(" " * indent + line.text for indent, line in zip(indents, lines, strict=True)))
    text = "\n".join(line.text for line in lines).replace("\xad\n", "").replace("\xad", "-")
    text = BROKEN_WORD.sub(words.mend, text)
    text = regex.sub(rf"(?<=\S[-–—/])\n|(?<={UNSPACED.pattern})\n(?={UNSPACED.pattern})", "", text)
    text = " ".join(text.split())
    if paragraph.kind == "heading":
        return "#" * min(heading_sizes.index(round(lines[0].size)) + 1, 4) + " " + text
    if bullet := BULLET.match(text):
        return "- " + text[bullet.end() :]
    return "\\" + text if text.startswith(("#", "```", "~~~")) else text


def fenced(code: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in regex.findall("`+", code))])
    return f"{fence}{language}\n{code}\n{fence}"
