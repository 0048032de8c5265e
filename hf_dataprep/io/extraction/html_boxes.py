"""A page as a tree of boxes: its block elements, with the text that a reader sees in the leaves."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from selectolax.lexbor import LexborHTMLParser, LexborNode

HEADINGS = frozenset("h1 h2 h3 h4 h5 h6".split())
_BLOCKS = HEADINGS | frozenset(
    "address article aside blockquote caption center dd details dialog div dl dt fieldset figcaption figure footer "
    "form header hgroup hr legend li main menu nav ol p section summary table td th tr ul button noscript".split()
)
_NOT_TEXT = frozenset(
    "-comment audio canvas datalist embed iframe input label map noembed noframes object rp rt select style svg "
    "template textarea title video".split()
)
_UNSEEN_CLASS = re.compile(
    r"sr-only|visually-?hidden|screen-?reader|editsection|headerlink|tooltip-?(text|content)|material-(icons|symbols)"
    r"|mathjax_(preview|display|chtml|svg)"
)
_LINE_NUMBER_CLASS = re.compile(r"line-?n[ou]|gutter|\blnt?\b")
_HIDDEN_STYLE = re.compile(r"display:\s*none|visibility:\s*hidden")
_LANGUAGE = re.compile(r"\b(?:language|lang|highlight-source|highlight)-(?!default|none)([\w+#]+)")
_BREAK = "\0"  # stands for <br> until spaces are collapsed; the parser lets none through
_PLAIN_SCRIPT = re.compile(r"st|nd|rd|th|er?|re|TM|[®™©°ºª*†$]*")
_MATHML = {
    "mfrac": r"\frac{{{}}}{{{}}}",
    "mroot": r"\sqrt[{1}]{{{0}}}",
    "msub": "{}_{{{}}}",
    "munder": "{}_{{{}}}",
    "msup": "{}^{{{}}}",
    "mover": "{}^{{{}}}",
    "msubsup": "{}_{{{}}}^{{{}}}",
    "munderover": "{}_{{{}}}^{{{}}}",
}
# Elements below this depth are read as plain text, which keeps every walk within Python's recursion limit.
_MAX_DEPTH = 150


@dataclass(slots=True, eq=False)
class Box:
    """A block element, or a leaf: "text" for a run of prose, and "pre" for code."""

    tag: str
    attributes: dict[str, str | None] = field(default_factory=dict)
    children: list["Box"] = field(default_factory=list)
    text: str = ""
    size: int = 0  # bytes of text, which weigh Chinese against English better than characters do
    linked: int = 0  # those of them inside links
    prose: float = 0  # how much of it reads as running text
    weight: float = 1  # how much of that counts towards its parent's: less than 1 for furniture

    def walk(self) -> Iterator["Box"]:
        """This box and all inside it, in reading order."""
        waiting = [self]
        while waiting:
            box = waiting.pop()
            yield box
            waiting.extend(reversed(box.children))

    def add_up(self) -> None:
        self.size = self.linked = 0
        for child in self.children:
            self.size += child.size
            self.linked += child.linked


def read_boxes(page: LexborHTMLParser) -> Box:
    reader = _Reader()
    if page.body is not None:  # a frameset has none
        reader.read_children(page.body, 0, in_link=False)
    reader.end_text()
    reader.box.add_up()
    return reader.box


def is_hidden(attributes: dict[str, str | None]) -> bool:
    return "hidden" in attributes or ("style" in attributes and bool(_HIDDEN_STYLE.search(attributes["style"] or "")))


def backticks(code: str, least: int) -> str:
    """A run longer than any in the code."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", code))])


class _Reader:
    def __init__(self) -> None:
        self.box = Box("body")
        self.pieces: list[str] = []
        self.linked = 0
        self.is_unseen = cache(_is_unseen)  # a page repeats its classes

    def read_children(self, parent: LexborNode, depth: int, in_link: bool) -> None:
        if depth > _MAX_DEPTH:
            parent.strip_tags(["script", "style"])
            self.write(parent.text(separator=" "), in_link)
            return
        for node in parent.iter(include_text=True):
            tag = node.tag
            if tag == "-text":
                text = node.text_content or ""
                if self.pieces or not text.isspace():
                    self.write(text, in_link)
            elif tag and tag not in _NOT_TEXT:
                self.read_element(node, tag, depth + 1, in_link)

    def read_element(self, node: LexborNode, tag: str, depth: int, in_link: bool) -> None:
        attributes = node.attributes
        classes = attributes.get("class") or ""
        if tag == "script":
            kind = attributes.get("type") or ""
            if kind.startswith("math/tex"):
                self.write_formula(node.text(), display="display" in kind)
        elif _is_formula(tag, classes) and (math := node.css_first("math")):
            self.write_formula(_tex(math), display=math.attributes.get("display") == "block")
        elif classes and self.is_unseen(classes):
            return
        elif tag == "pre":
            self.add_code(node)
        elif tag in _BLOCKS:
            self.add_block(node, Box(tag, attributes), depth, in_link)
        elif is_hidden(attributes):
            return
        elif tag == "img":
            if not {"math", "latex", "tex"}.isdisjoint(classes.split()):
                self.write_formula(attributes.get("alt") or "", display=False)
        elif tag == "br":
            self.pieces.append(_BREAK)
        elif tag == "a":
            target = attributes.get("href")
            is_permalink = target and "#" in target and node.text(strip=True) in ("#", "¶", "§", "🔗")
            if not is_permalink:
                self.read_children(node, depth, in_link or target is not None)
        elif tag in ("code", "tt", "kbd", "samp"):
            self.write_code(node, depth, in_link)
        elif tag in ("sup", "sub"):
            self.write_script(node, "^" if tag == "sup" else "_")
        else:
            self.read_children(node, depth, in_link)

    def write(self, text: str, in_link: bool) -> None:
        self.pieces.append(text)
        if in_link:
            self.linked += len(" ".join(text.split()).encode())

    def write_formula(self, tex: str, display: bool) -> None:
        if tex := " ".join(tex.split()):
            self.pieces.append(f"{_BREAK}$${tex}$${_BREAK}" if display else f"${tex}$")

    def write_code(self, node: LexborNode, depth: int, in_link: bool) -> None:
        if node.css_first("pre") is not None:
            self.read_children(node, depth, in_link)
        elif node.css_first("br") is not None:
            self.add_code(node)
        elif code := node.text().strip():
            ticks = backticks(code, 1)
            padding = " " if "`" in code else ""
            self.write(f"{ticks}{padding}{code}{padding}{ticks}", in_link)

    def write_script(self, node: LexborNode, sign: str) -> None:
        if node.css_first("a[href]") is not None:  # the mark of a footnote
            return
        text = node.text()
        is_leading_label = text.strip().isalpha() and not self.pieces
        self.write(text if is_leading_label else script_text(text, sign), in_link=False)

    def add_code(self, node: LexborNode) -> None:
        self.end_text()
        pieces: list[str] = []
        _read_code(node, pieces, 0)
        code = "".join(pieces).replace("\xa0", " ").rstrip().lstrip("\n")
        if code and not _is_line_numbers(node) and not (node.parent and _is_line_numbers(node.parent)):
            self.box.children.append(Box("pre", {"lang": _language(node)}, text=code, size=len(code.encode())))

    def add_block(self, node: LexborNode, box: Box, depth: int, in_link: bool) -> None:
        self.end_text()
        outer, self.box = self.box, box
        self.read_children(node, depth, in_link)
        self.end_text()
        self.box = outer
        box.add_up()
        if box.size or box.tag in ("td", "th"):  # an empty cell holds its column's place
            outer.children.append(box)

    def end_text(self) -> None:
        if not self.pieces:
            return
        text = " ".join("".join(self.pieces).split()).strip(" \u200b\ufeff" + _BREAK)
        if _BREAK in text:
            text = re.sub(r"\n{3,}", "\n\n", "\n".join(line.strip() for line in text.split(_BREAK)))
        if text:
            size = len(text.encode())
            self.box.children.append(Box("text", text=text, size=size, linked=min(size, self.linked)))
        self.pieces.clear()
        self.linked = 0


def _is_unseen(classes: str) -> bool:
    return classes == "MathJax" or bool(_UNSEEN_CLASS.search(classes.lower()))


def _read_code(parent: LexborNode, pieces: list[str], depth: int) -> None:
    for node in parent.iter(include_text=True):
        tag = node.tag
        if tag == "-text" or depth > _MAX_DEPTH:
            pieces.append(node.text())
        elif tag == "br":
            pieces.append("\n")
        elif tag in _NOT_TEXT or tag in ("button", "script"):
            continue
        elif tag in ("div", "li", "p", "tr") or (tag == "code" and node.prev and node.prev.tag == "code"):
            # Some highlighters give each line an element of its own, and no line break.
            _end_line(pieces)
            _read_code(node, pieces, depth + 1)
            _end_line(pieces)
        elif not _is_line_numbers(node):
            _read_code(node, pieces, depth + 1)


def _is_line_numbers(node: LexborNode) -> bool:
    classes = node.attributes.get("class") or ""
    return bool(_LINE_NUMBER_CLASS.search(classes)) and "".join(node.text().split()).isdecimal()


def _end_line(pieces: list[str]) -> None:
    if pieces and not pieces[-1].endswith("\n"):
        pieces.append("\n")


def _language(code: LexborNode) -> str:
    """Highlighters name it in a class of the block, of its <code>, or of a wrapper."""
    parent = code.parent
    for node in (code.css_first("code"), code, parent, parent and parent.parent):
        if node is not None and (match := _LANGUAGE.search(node.attributes.get("class") or "")):
            return match[1]
    return ""


def _is_formula(tag: str, classes: str) -> bool:
    """Renderers keep a formula's source in hidden MathML, beside the glyphs or the picture that they show."""
    return classes.startswith(("katex", "mwe-math-element")) if tag == "span" else tag in ("math", "mjx-container")


def _tex(math: LexborNode) -> str:
    annotation = math.css_first('annotation[encoding*="tex" i]')
    tex = annotation.text() if annotation else math.attributes.get("alttext") or _mathml_as_tex(math, 0)
    styled = re.fullmatch(r"\s*\{\\(?:display|text)style (.*)\}\s*", tex, re.DOTALL)
    return styled[1] if styled else tex


def _mathml_as_tex(node: LexborNode, depth: int) -> str:
    if depth > _MAX_DEPTH:
        return node.text(strip=True)
    children = [child for child in node.iter() if child.tag not in ("-comment", "annotation", "annotation-xml")]
    parts = [_mathml_as_tex(child, depth + 1) for child in children]
    if node.tag in _MATHML:
        return _MATHML[node.tag].format(*parts, "", "", "")
    if node.tag == "msqrt":
        return rf"\sqrt{{{''.join(parts)}}}"
    if node.tag == "mtable":
        return r"\begin{matrix}" + r" \\ ".join(parts) + r"\end{matrix}"
    return (" & " if node.tag == "mtr" else "").join(parts) or node.text(strip=True)


def script_text(text: str, sign: str) -> str:
    """A superscript or subscript, as TeX writes it."""
    script = text.strip()
    if _PLAIN_SCRIPT.fullmatch(script) or len(script) > 30:
        return text
    return sign + (script if len(script) == 1 else f"{{{script}}}")
