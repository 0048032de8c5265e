"""Finding what a cut should not divide, in Markdown, reStructuredText, LaTeX and source code.

Nothing is parsed in full, so a fragment or a broken file is no error. Code is read by its indentation, which needs no
grammar for each language. Every pattern takes linear time, whatever the text.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

# "plain" is Markdown in which indentation means nothing, since books indent their paragraphs.
Syntax = Literal["plain", "markdown", "rst", "latex", "code"]

# A "lead" is a comment, a decorator, a signature or a table's header, which belongs with what follows it.
Role = Literal["block", "heading", "lead"]

_FENCE = re.compile(r"^[ \t>]*+(?:(?:[-*+]|\d+[.)]) +)?(`{3,}+(?![^\n]*`)|~{3,}+)([^\n]*)\n?", re.M)
_HASH_HEADING = re.compile(r"^ {0,3}#{1,6}[ \t][^\n]*\s*", re.M)
_UNDERLINE = re.compile(r"\n(?:==|--)")
_UNDERLINED_HEADING = re.compile(r"^ {0,3}\S[^\n]*+\n(?:={2,}+|-{2,}+)[ \t\r]*\n\s*", re.M)
_ROWS_WITH_BARS = re.compile(r"^(?:[^\n|]*+\|[^\n]*+\n?){2,}+", re.M)
_TABLE_HEADER = re.compile(r"[^\n]*\n[ \t>|:]*+-[-|: \t\r]*+\n")
_INDENTED_CODE = re.compile(r"(?<=\n)\r?\n((?: {4}|\t)[^\n]*+\n?(?:(?:[ \t\r]*+\n)*+(?: {4}|\t)[^\n]*+\n?)*+)")

# A formula has no blank line in it, so a stray mark cannot pair with one in another paragraph.
_DOLLAR_FORMULA = re.compile(r"\$\$(?:(?!\n[ \t\r]*\n|\$\$).)*+\$\$", re.S)
_BRACKET_FORMULA = re.compile(r"\\\[(?:(?!\n[ \t\r]*\n|\\[][]).)*+\\\]", re.S)
_ENVIRONMENT_EDGE = re.compile(r"\\(begin|end)\{([\w*]+)\}")
_LATEX_HEADING = re.compile(
    r"\\(?:part|chapter|(?:sub)*section|(?:sub)?paragraph)\*?(?:\[[^\][]*+\])?"
    r"\{(?:[^{}]|\{[^{}]*+\})*+\}"
    r"(?:\s|%[^\n]*|\\label\{[^{}]*+\})*+"
)

_RST_PARAGRAPH = re.compile(r"^(?P<indent>[ \t]*+)\S[^\n]*+\n?(?:(?P=indent)\S[^\n]*+\n?)*+", re.M)
_RST_RULE = r"(?P<{0}>[!-/:-@\[-`{{-~])(?P={0}){{2,}}+[ \t\r]*\n"  # of any ASCII punctuation
_RST_HEADING = re.compile(rf"^(?:{_RST_RULE.format('over')} *)?\S[^\n]*+\n{_RST_RULE.format('under')}\s*", re.M)
_RST_LABEL = re.compile(r"^\.\. _[^\n]*:[ \t\r]*\n\s*", re.M)
_RST_TABLE_BORDER = re.compile(r"^[ \t]*+=++(?: ++=++)++[ \t\r]*(?:\n|\Z)(?P<last>(?=[ \t\r]*(?:\n|\Z)))?", re.M)

# A line of code, with the rest of any string or comment that starts in it. One that is never closed runs on.
_CODE_LINE = re.compile(
    r'''
    ^(?P<indent>[ \t]*+)(?=\S)
    (?: /\* (?:[^*]|\*(?!/))*+ )?
    (?: [^\n"'`\#/\\]++
      | \\ (?:\r\n|.)?
      | (?:\#|//) [^\n]*+
      | """ (?:[^"\\]|\\.|"(?!""))*+ (?:""")?
      | \'\'\' (?:[^'\\]|\\.|'(?!\'\'))*+ (?:\'\'\')?
      | " (?:[^"\\\n]|\\.)*+ "?
      | ' (?:[^'\\\n]|\\.)*+ '?
      | ` (?:[^`\\]|\\.)*+ `
      | [`/]
    )*+ \n?
    ''',
    re.M | re.S | re.X,
)
_COMMENT_STARTS = ("#", "//", "/*", "-- ")
_CONTINUATION = re.compile(r"[)\]}]|\{\s*\n|(?:else|elif|elsif|except|finally|catch|rescue|end|fi|done|esac|where)\b")


class Span(NamedTuple):
    """A cut divides it if it falls after `start` and before `end`. Spans may overlap."""

    start: int
    end: int
    role: Role = "block"


def find_spans(text: str, syntax: Syntax) -> Iterator[Span]:
    if syntax == "code":
        return _code_spans(text)
    if syntax == "rst":
        return _rst_spans(text)
    if syntax == "latex":
        return _latex_spans(text)
    return _markdown_spans(text, has_indented_code=syntax == "markdown")


def _has(text: str, mark: str) -> bool:
    """Most prose has no markup, which a search for one character shows far sooner than a pattern does."""
    return mark[0] in text and mark in text


def _blocks(pattern: re.Pattern[str], text: str) -> Iterator[Span]:
    return (Span(*match.span()) for match in pattern.finditer(text))


def _tied_to_next(pattern: re.Pattern[str], text: str, role: Role = "heading") -> Iterator[Span]:
    """The pattern takes the white space after it, so one character more is the start of what follows."""
    return (Span(match.start(), match.end() + 1, role) for match in pattern.finditer(text))


def _markdown_spans(text: str, has_indented_code: bool) -> Iterator[Span]:
    if _has(text, "```") or _has(text, "~~~"):
        pieces = []
        position = 0
        for fence, code in _fences(text):
            yield fence
            yield Span(fence.start, code.start + 1, "lead")
            for span in _code_spans(text[code.start : code.end]):
                yield Span(code.start + span.start, code.start + span.end, span.role)
            pieces += [text[position : fence.start], "x" * (fence.end - fence.start - 2), "\n\n"]
            position = fence.end
        text = "".join([*pieces, text[position:]])  # of the same length, so that no comment is taken for a heading

    if _has(text, "# "):
        yield from _tied_to_next(_HASH_HEADING, text)
    if _UNDERLINE.search(text):
        yield from _tied_to_next(_UNDERLINED_HEADING, text)
    if "|" in text:
        yield from _tables(text)
    if has_indented_code:
        yield from (Span(*match.span(1)) for match in _INDENTED_CODE.finditer(text))
    yield from _latex_spans(text)


def _fences(text: str) -> Iterator[tuple[Span, Span]]:
    """Each that is closed, and the code in it."""
    opening = None
    for line in _FENCE.finditer(text):
        if opening is None:
            opening = line
        elif line[1].startswith(opening[1]) and not line[2].strip():
            yield Span(opening.start(), line.end()), Span(opening.end(), line.start())
            opening = None


def _tables(text: str) -> Iterator[Span]:
    """Without a header, lines with bars in them are more often a menu."""
    for rows in _ROWS_WITH_BARS.finditer(text):
        header = _TABLE_HEADER.match(text, *rows.span())
        if header or rows[0].lstrip().startswith("|"):
            yield Span(*rows.span())
        if header:
            yield Span(header.start(), header.end() + 1, "lead")


def _latex_spans(text: str) -> Iterator[Span]:
    if _has(text, "$$"):
        yield from _blocks(_DOLLAR_FORMULA, text)
    if "\\" not in text:
        return
    yield from _blocks(_BRACKET_FORMULA, text)
    yield from _tied_to_next(_LATEX_HEADING, text)
    starts: defaultdict[str, list[int]] = defaultdict(list)  # of the open environments, by name
    for edge in _ENVIRONMENT_EDGE.finditer(text):
        if edge[1] == "begin":
            starts[edge[2]].append(edge.start())
        elif starts[edge[2]]:
            yield Span(starts[edge[2]].pop(), edge.end())


@dataclass
class _Indented:
    """A line of code or a paragraph, with all that is indented under it."""

    head: re.Match[str]
    depth: int
    body_start: int | None = None
    end: int = 0


def _nest(heads: Iterable[re.Match[str]], continuation: re.Pattern[str] | None = None) -> list[_Indented]:
    """In the order of their starts. A head that starts with `continuation` joins the block before it at its depth."""
    blocks = []
    unfinished: list[_Indented] = []
    end = 0
    for head in heads:
        depth = len(head["indent"].expandtabs())
        continues = continuation is not None and continuation.match(head.string, head.end("indent"))
        while unfinished and unfinished[-1].depth >= (depth + 1 if continues else depth):
            unfinished.pop().end = end
        if not unfinished or unfinished[-1].depth < depth:
            if unfinished and unfinished[-1].body_start is None:
                unfinished[-1].body_start = head.start()
            blocks.append(_Indented(head, depth))
            unfinished.append(blocks[-1])
        end = head.end()
    for block in unfinished:
        block.end = end
    return blocks


def _rst_spans(text: str) -> Iterator[Span]:
    """A grid table and a doctest are paragraphs. A directive is one with a body."""
    yield from _tied_to_next(_RST_HEADING, text)
    yield from _tied_to_next(_RST_LABEL, text, "lead")
    for block in _nest(_RST_PARAGRAPH.finditer(text)):
        yield Span(block.head.start(), block.end)
        if block.body_start is not None:
            yield Span(block.head.start(), block.body_start + 1, "lead")
            if block.head[0].rstrip().endswith("::") and not block.head[0].lstrip().startswith(".. "):
                yield Span(block.body_start, block.end)  # code may fit where it and its introduction do not

    start = None
    for border in _RST_TABLE_BORDER.finditer(text):
        if start is None:
            start = border.start()
        elif border["last"] is not None:
            yield Span(start, border.end())
            start = None


def _code_spans(text: str) -> Iterator[Span]:
    """A comment's indentation is not trusted, since code is often commented out at the margin."""
    statements = []
    lead_starts: dict[int, int] = {}  # of the comments and decorators that end at each position
    for line in _CODE_LINE.finditer(text):
        if text.startswith(_COMMENT_STARTS, line.end("indent")):
            lead_starts[line.end()] = lead_starts.pop(line.start(), line.start())
        else:
            statements.append(line)

    for block in _nest(statements, _CONTINUATION):
        start = block.head.start()
        yield Span(start, block.end)
        if block.body_start is not None:
            yield Span(start, block.head.end())  # which may hold a long string
            yield Span(start, block.body_start + 1, "lead")
        lead_start = lead_starts.pop(start, start)
        if text.startswith("@", block.head.end("indent")):
            lead_starts[block.end] = lead_start
        elif lead_start < start:
            yield Span(lead_start, block.end)
            yield Span(lead_start, start + 1, "lead")
    for end, start in lead_starts.items():  # those that stand alone
        yield Span(start, end)
