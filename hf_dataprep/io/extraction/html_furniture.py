"""What stands around a page's text: menus, footers, adverts, teasers and comments."""

import re
from functools import cache

from hf_dataprep.io.extraction.html_boxes import HEADINGS, Box, is_hidden
from hf_dataprep.io.extraction.html_markdown import is_data_table, one_line

# Weights. A name can mislead, so a box with far more prose than the rest of the page still wins.
FURNITURE = 0.25
COMMENTS = 0.05

_NEVER_MAIN_TAGS = frozenset("button dialog figcaption footer menu nav".split())
_FURNITURE_WORDS = frozenset(
    """nav navbar navigation menu menubar megamenu meganav subnav topnav navheader navfooter navlinks navpath
    breadcrumb breadcrumbs pagination pager toc toolbar skip prev next
    sidebar complementary footer contentinfo masthead banner copyright legalnotice disclaimer disclosure
    share sharing social follow newsletter subscribe subscription signup login cookie cookies consent gdpr
    modal popup dialog ad ads advert advertisement sponsored promo cta related recommended recommendations
    popular trending recent previous author byline bio meta metadata tags date timestamp signature caption credit
    actions reactions rating vote feedback search filter filters facets cart dropdown btn button reviews""".split()
)
_COMMENT_WORDS = frozenset("comment comments respond".split())
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# Classes that tell a state or a subject, and not what the box is: "has-sidebar", "tag-cookies", "hover:menu".
_STATE = re.compile(r"(?:has|with|no|is|category|tag)[-_]|.*[:\[]")
_NOTE = re.compile(r"note|admonition|callout|warning|\btip\b")

# Sizes, in bytes.
_LINKED_TITLE = 20
_LABEL = 25
_NOTICE = 300
_TEASER = 500
_HEADER = 1000


def mark_furniture(page: Box, boxes: list[Box]) -> list[Box]:
    """Lower the weight of furniture, and return the comments, which are furniture only outside a forum."""
    words_of = cache(_words)
    comments = []
    for box in boxes:
        names = names_of(box)
        words = words_of(names)
        weight = _weight(box, names, words)
        is_comment = not _COMMENT_WORDS.isdisjoint(words)
        if (weight < 1 or is_comment) and not _is_misnamed(box, page):
            box.weight = weight
            if is_comment:
                comments.append(box)
        if box.attributes and is_hidden(box.attributes):
            box.weight = min(box.weight, FURNITURE)
    return comments


def names_of(box: Box) -> str:
    attributes = box.attributes
    if not attributes:
        return ""
    names = [attributes.get("class"), attributes.get("role"), attributes.get("itemprop")]
    if "id" in attributes and box.tag in ("div", "ul", "table", "td") and not _is_named_after_heading(box):
        names.append(attributes["id"])
    return " ".join(filter(None, names))


def _is_named_after_heading(box: Box) -> bool:
    """A manual's section takes its id from its title, which may well be "Cookies"."""
    classes = box.attributes.get("class")
    return bool(box.children) and box.children[0].tag in HEADINGS and (not classes or "sect" in classes)


def _words(names: str) -> set[str]:
    return {word.lower() for name in names.split() if not _STATE.match(name) for word in _WORD.findall(name)}


def _weight(box: Box, names: str, words: set[str]) -> float:
    if box.tag in _NEVER_MAIN_TAGS:
        return 0
    if box.tag == "noscript":  # a plea to turn scripts on, or else the whole page
        return 0 if box.size < _NOTICE else FURNITURE
    if box.tag == "aside":
        return 1 if _NOTE.search(names) else FURNITURE
    if box.tag in ("header", "form") and box.size < _HEADER:  # either may also wrap a whole page
        return FURNITURE
    return 1 if _FURNITURE_WORDS.isdisjoint(words) else FURNITURE


def _is_misnamed(box: Box, page: Box) -> bool:
    """Whether what looks like furniture is a heading or an FAQ's question, or wraps code or the page itself."""
    if box.tag in ("main", "h1"):
        return True
    if box.tag == "header" and box.linked < box.size / 2 and all(child.tag in HEADINGS for child in box.children):
        return True
    if box.tag == "button":
        return one_line(box).endswith("?")
    if box.size > 0.3 * page.size and any(inner.tag in ("main", "h1") for inner in box.walk()):
        return True
    return box.linked < box.size / 2 and sum(inner.size for inner in box.walk() if inner.tag == "pre") > box.size / 2


def is_teasers(box: Box) -> bool:
    """Whether it is a row of cards for other pages, each a linked title with a few words."""
    if len(box.children) < 3 or box.linked < 3 * _LINKED_TITLE or box.tag in ("table", "tr"):
        return False
    cards = []
    for child in box.children:
        if child.linked > _LINKED_TITLE and child.size < _TEASER:
            leaves = [leaf for leaf in child.walk() if leaf.text]
            if len(leaves) > 1 and any(leaf.linked > max(_LINKED_TITLE, 0.9 * leaf.size) for leaf in leaves):
                cards.append(child)
    return len(cards) >= 3 and sum(card.size for card in cards) > 0.7 * box.size


def cut_furniture(box: Box, total: float, is_listing: bool) -> None:
    """Lists of links go too, where they are not what the page is for."""
    kept = []
    for child in box.children:
        is_whole_heading = box.tag in HEADINGS and child.size == box.size
        if child.weight < 1 and child.prose * child.weight <= total / 4 and not is_whole_heading:
            continue
        if child.text and child.linked == child.size < _LABEL and box.tag in ("div", "section"):
            continue  # "Read more"
        if child.children and not is_data_table(child):
            cut_furniture(child, total, is_listing)
        if child.size and (is_listing or not _is_links(child, total)):
            kept.append(child)
    box.children = kept
    box.add_up()


def _is_links(box: Box, total: float) -> bool:
    if box.tag not in ("div", "section", "ul", "header", "table") or box.linked <= 0.7 * box.size:
        return False
    return box.prose < 0.3 * total and not any(inner.tag in HEADINGS or inner.tag == "pre" for inner in box.walk())
