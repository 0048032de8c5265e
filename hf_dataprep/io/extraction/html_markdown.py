"""Boxes as Markdown."""

import re

from hf_dataprep.io.extraction.html_boxes import HEADINGS, Box, backticks

_FALSE_MARKUP = re.compile(r"^(?=#{1,6} |```|~~~)", re.MULTILINE)
_MAX_SPAN = 50


def markdown(box: Box) -> str:
    if box.tag == "text":
        return _FALSE_MARKUP.sub(r"\\", box.text)
    if box.tag == "pre":
        fence = backticks(box.text, 3)
        return f"{fence}{box.attributes['lang']}\n{box.text}\n{fence}"
    if box.tag in HEADINGS:
        return f"{'#' * int(box.tag[1])} {one_line(box)}"
    if box.tag in ("ul", "ol"):
        return _list(box)
    if is_data_table(box):
        return _table(box)
    text = "\n\n".join(filter(None, map(markdown, box.children)))
    if box.tag == "blockquote":
        return "\n".join(f"> {line}".rstrip() for line in text.split("\n"))
    return text


def one_line(box: Box) -> str:
    return " ".join(word for leaf in box.walk() for word in leaf.text.split())


def is_data_table(box: Box) -> bool:
    """As against a table that lays out a page, or numbers the lines of code."""
    if box.tag != "table" or box.attributes.get("role") == "presentation":
        return False
    if sum(row.tag == "tr" and len(row.children) > 1 for row in box.children) < 2:
        return False
    cells = [cell for row in box.children for cell in row.children]
    if any(inner.tag in ("table", "pre", "h1", "h2") for cell in cells for inner in cell.walk()):
        return False
    return all(cell.size < 1500 for cell in cells)


def _list(box: Box) -> str:
    number = _number(box, "start")
    items: list[str] = []
    for child in box.children:
        if child.tag != "li":
            # A list directly inside a list is invalid and common, and belongs to the item before it.
            is_nested = child.tag in ("ul", "ol") and items
            items.append(_indent(markdown(child), "    " if is_nested else ""))
            continue
        marker = f"{number}. " if box.tag == "ol" else "- "
        number += 1
        text = ""
        for part in child.children:
            text += ("\n" if part.tag in ("ul", "ol") else "\n\n") + markdown(part)
        items.append(marker + _indent(text.strip(), " " * len(marker)).lstrip())
    return "\n".join(items)


def _indent(text: str, margin: str) -> str:
    return "\n".join(margin + line if line else "" for line in text.split("\n"))


def _table(box: Box) -> str:
    """Markdown has no merged cells, so the places that one covers stay empty."""
    rows: list[list[str]] = []
    covered: set[tuple[int, int]] = set()
    for number, row in enumerate(child for child in box.children if child.tag == "tr"):
        cells: list[str] = []
        for cell in row.children:
            while (number, len(cells)) in covered:
                cells.append("")
            for down in range(min(_number(cell, "rowspan"), _MAX_SPAN) or 1):
                across = range(min(_number(cell, "colspan"), _MAX_SPAN))
                covered.update((number + down, len(cells) + step) for step in across)
            cells.append(one_line(cell).replace("|", r"\|"))
        rows.append(cells)
    width = max(map(len, rows))
    rows[0] += [""] * (width - len(rows[0]))  # cells beyond the header's would not be shown
    rows.insert(1, ["---"] * width)
    lines = [f"| {' | '.join(row)} |" for row in rows]
    captions = [one_line(child) for child in box.children if child.tag != "tr"]
    return "\n\n".join([*captions, "\n".join(lines)])


def _number(box: Box, attribute: str) -> int:
    value = box.attributes.get(attribute) or ""
    return int(value) if value.isdecimal() and len(value) < 9 else 1
