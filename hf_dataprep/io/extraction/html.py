"""The main text of a web page, as Markdown.

Each box of the page is scored by the prose in it. Furniture, such as menus, footers and comments, is known by its tag
or by the words of its class, and counts for little. The search goes down from the body for as long as one child holds
most of the prose, and the furniture left inside that box is cut. Of a forum's thread, the posts are taken.
"""

import re
from collections import defaultdict

from selectolax.lexbor import LexborHTMLParser
from w3lib.encoding import html_to_unicode

from hf_dataprep.io.extraction.html_boxes import HEADINGS, Box, read_boxes
from hf_dataprep.io.extraction.html_furniture import (
    COMMENTS,
    FURNITURE,
    cut_furniture,
    is_teasers,
    mark_furniture,
    names_of,
)
from hf_dataprep.io.extraction.html_markdown import is_data_table, markdown, one_line
from hf_dataprep.io.extraction.unreadable import Unreadable
from hf_dataprep.io.guard import PRIVATE_PAGE

_ARTICLE_BODY = re.compile(r"(article|entry|post|story|blog)[-_]*(body|content|text)(?![-_]?[a-z])", re.IGNORECASE)
_POST_BODY = re.compile(r"(post|message|reply|comment|topic)[-_]*(body|content|text)|usercontent")
_FORUM = (
    '[itemtype*="DiscussionForumPosting"], [itemtype*="QAPage"], '
    'body[class*="forum" i], body[class*="discussion" i], body[class*="thread" i]'
)
_RUNNING_TEXT = HEADINGS | {"p", "pre", "ul", "ol", "dl", "blockquote"}
_DECLARED = ("main", "article")

# Sizes, in bytes.
_SENTENCE = 60
_PARAGRAPH = 100
_SHORT_ARTICLE = 300

# The share of a box's prose that a child needs to take its place.
_MOST = 0.8
_MOST_IF_DECLARED = 0.6  # as <main> or <article>


def main_text(html: bytes | str, encoding: str | None = None) -> str:
    """The page's main text, or "" if it has none. `encoding`, from a header or the user, overrules the page's own."""
    if isinstance(html, bytes):
        _, html = html_to_unicode(encoding and f"text/html; charset={encoding}", html)
    if html.startswith(PRIVATE_PAGE):
        raise Unreadable("page of inspect", "It shows other rows, removed ones among them. Keep it elsewhere.")
    document = LexborHTMLParser(html.removeprefix("\ufeff"))
    page = read_boxes(document)
    is_forum = document.css_first(_FORUM) is not None
    parts = _main_parts(page, is_forum)
    title = _title(parts[0], page)
    main = Box("div", children=parts, prose=_prose_in(parts))
    main.add_up()
    for part in parts:
        part.weight = 1

    cut_furniture(main, main.prose, is_listing=main.linked > main.size / 4)
    if _is_all_links(main):  # as a table of contents is, which may follow an introduction
        cut_furniture(main, main.prose, is_listing=False)
        if _is_all_links(main) or not any(box.text and box.prose > _PARAGRAPH for box in main.walk()):
            return ""
    # A shop repeats itself for each size of screen, while a manual means it.
    if not any(box.tag in ("pre", "dl") for box in main.walk()):
        _cut_repeats(main, set())
    _cut_last_headings(main)
    if title and main.children and not _has_title(main, document):
        main.children.insert(0, title)
    return markdown(main)


def _is_all_links(box: Box) -> bool:
    return box.linked >= 0.9 * box.size


def _main_parts(page: Box, is_forum: bool) -> list[Box]:
    boxes = [box for box in page.walk() if box.children]
    comments = mark_furniture(page, boxes)
    _score(page)
    if posts := _thread(page, boxes, is_forum):
        return posts
    for box in boxes:
        if box.prose < page.prose / 4 and is_teasers(box):
            box.weight = min(box.weight, FURNITURE)
    if not is_forum:
        for box in comments:
            box.weight = min(box.weight, COMMENTS)
    _score(page)
    return [_article(page)]


def _score(box: Box) -> None:
    prose = 0.0
    for child in box.children:
        if child.children:
            _score(child)
        elif not child.prose:
            unlinked = child.size - child.linked
            # Labels and links count for a little, so that a page of nothing else still has a best box.
            child.prose = unlinked * min(1, unlinked / _SENTENCE) + child.size / 1000
        prose += child.prose * child.weight
    # A table's cells are short, and are text all the same.
    box.prose = max(prose, 0.7 * (box.size - box.linked)) if box.tag == "table" and is_data_table(box) else prose


def _thread(page: Box, boxes: list[Box], is_forum: bool) -> list[Box]:
    """The posts, if the page is a thread, without the names, badges and signatures around them."""
    by_class = defaultdict(list)
    for box in boxes:
        classes = box.attributes.get("class")
        if classes and box.prose > 1 and (match := _POST_BODY.search(classes.lower())):
            by_class[match[0]].append(box)
    groups = [_outermost(group) for group in by_class.values()]
    posts = max((group for group in groups if len(group) > 1), key=_prose_in, default=[])
    if _prose_in(posts) <= page.prose / 2:
        return []
    opening = _opening(page, posts[0])
    # Comments come after an article, and some articles come in several parts of the class "post-content".
    if not is_forum and (_prose_in(opening) > _SHORT_ARTICLE or _ARTICLE_BODY.search(names_of(posts[0]))):
        return []
    return opening + posts


def _prose_in(boxes: list[Box]) -> float:
    return sum(box.prose for box in boxes)


def _outermost(boxes: list[Box]) -> list[Box]:
    inner = {inner for box in boxes for child in box.children for inner in child.walk()}
    return [box for box in boxes if box not in inner]


def _opening(page: Box, first_post: Box) -> list[Box]:
    """The prose between the title and the first post, such as a question that is marked up unlike its answers."""
    ancestors = _ancestors(first_post, page)
    opening: list[Box] = []
    waiting = [page]
    while (box := waiting.pop()) is not first_post:
        if box.tag == "h1":
            opening.clear()
        elif box.tag == "pre" or (box.text and box.prose > _SENTENCE / 2):
            opening.append(box)
        elif box.weight == 1 or box in ancestors:
            waiting.extend(reversed(box.children))
    return opening


def _ancestors(box: Box, page: Box) -> set[Box]:
    parents = {child: parent for parent in page.walk() for child in parent.children}
    ancestors = set()
    while box in parents:
        box = parents[box]
        ancestors.add(box)
    return ancestors


def _article(page: Box) -> Box:
    main = page
    while child := _main_child(main):
        main = child
    named = [box for box in main.walk() if box.prose > main.prose / 2 and _ARTICLE_BODY.search(names_of(box))]
    return named[-1] if named else main


def _main_child(box: Box) -> Box | None:
    """The child that holds the text of this box, if one does."""
    best = max(box.children, key=lambda child: child.prose * child.weight, default=None)
    if not best or not best.weight or not best.children or best.tag in _RUNNING_TEXT or is_data_table(best):
        return None
    others = [child for child in box.children if child is not best and child.weight == 1]
    twins = [child for child in others if _is_alike(child, best)]
    is_declared = best.tag in _DECLARED
    share = _MOST_IF_DECLARED if is_declared and not twins else _MOST
    prose = best.prose * best.weight
    if prose < share * (prose + _prose_in(others)):
        return None
    if is_declared:
        return best
    # One long section must not push out an introduction, an example or the sections beside it.
    beside = twins + [child for child in others if child.tag in _RUNNING_TEXT]
    has_code = any(inner.tag == "pre" for child in others for inner in child.walk())
    return None if has_code or _prose_in(beside) > min(0.05 * best.prose, _SHORT_ARTICLE) else best


def _is_alike(one: Box, other: Box) -> bool:
    classes = one.attributes.get("class")
    if one.tag != other.tag or classes != other.attributes.get("class"):
        return False
    # Without a class, a <div> that has an id or a style is a part of the layout. Bare ones wrap the parts of a text.
    return bool(classes) or one.tag != "div" or not (one.attributes or other.attributes)


def _title(main: Box, page: Box) -> Box | None:
    """The <h1> inside, which may be cut with its header, or else the last one before."""
    if title := next((box for box in main.walk() if box.tag == "h1"), None):
        return title
    for box in page.walk():
        if box is main:
            break
        if box.tag == "h1" and box.linked < box.size / 2:
            title = box
    return title


def _has_title(main: Box, document: LexborHTMLParser) -> bool:
    """Where the <h1> is the site's name, the page's own title is a lesser heading that <title> repeats."""
    headings = [box for box in main.walk() if box.tag in HEADINGS]
    if any(heading.tag == "h1" for heading in headings):
        return True
    title = document.css_first("head > title")
    return bool(headings and title and title.text(strip=True).startswith(one_line(headings[0])))


def _cut_repeats(box: Box, seen: set[str]) -> None:
    kept = []
    for child in box.children:
        if child.children and child.tag != "table":
            _cut_repeats(child, seen)
        is_repeat = child.size > _PARAGRAPH and child.text in seen
        if child.children or (child.text and not is_repeat):
            kept.append(child)
        seen.add(child.text)
    box.children = kept


def _cut_last_headings(box: Box) -> None:
    """Those of sections that were cut, such as "Related posts"."""
    while box.children:
        last = box.children[-1]
        if last.text or last.tag in ("h1", "table"):
            return
        if last.tag not in HEADINGS:
            _cut_last_headings(last)
            if last.children:
                return
        box.children.pop()
