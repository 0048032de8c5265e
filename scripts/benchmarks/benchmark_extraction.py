"""How much of a web page's or a paper's text comes out, in word 4-grams against a reference text.

Usage: python scripts/benchmarks/benchmark_extraction.py [pages|papers]
"""

import hashlib
import re
import statistics
from collections import Counter
from functools import partial

import pypdfium2
import trafilatura
from measuring import DATA, read_rows, run_named, show

from hf_dataprep.io.extraction.html import main_text
from hf_dataprep.io.extraction.pdf import pdf_text

EXTRACTORS = [main_text, trafilatura.extract, partial(trafilatura.extract, include_comments=False)]


def four_grams(text):
    words = re.findall(r"\w+", text.lower())
    return Counter(tuple(words[start : start + 4]) for start in range(max(1, len(words) - 3)))


def f1(text, expected):
    found, wanted = four_grams(text), four_grams(expected)
    return 2 * (found & wanted).total() / (found.total() + wanted.total())


def recall(text, expected):
    wanted = four_grams(expected)
    return (four_grams(text) & wanted).total() / wanted.total()


def is_held_out(page):
    return hashlib.sha256(str(page["id"]).encode()).digest()[0] % 2 == 1


def scored_pages(name):
    """Each page's kind, and its F1 with each extractor."""
    return [
        (page["page_type"], [f1(extract(page["html"]) or "", page["text"]) for extract in EXTRACTORS])
        for page in read_rows(f"web/{name}.jsonl.zst")
        if is_held_out(page)
    ]


def show_pages(label, scored, kind=None):
    scores = [of_page for page_kind, of_page in scored if kind in (None, page_kind)]
    ours, *theirs = map(statistics.mean, zip(*scores, strict=True))
    show(label.format(len(scores)), f"{ours:.3f}", "trafilatura", f"{max(theirs):.3f}")


def pages():
    """The mean F1 on the half of each set that our rules were not tuned on.

    trafilatura runs with and without comments, and each row gives it the better of the two means.
    """
    show_pages("{} articles", scored_pages("html_zyte"))
    scored = scored_pages("html_wcxb")
    show_pages("A mix of {} pages", scored)
    show_pages("Its {} forums", scored, "forum")
    show_pages("Its {} listings", scored, "listing")


def our_text(content):
    text = pdf_text(content)
    return text if isinstance(text, str) else text.text


def plain_text(content):
    """PDFium puts U+FFFE for a hyphen that ends a line, and does better without those."""
    texts = (page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(content))
    return "\n".join(texts).replace("\ufffe", "")


def papers():
    """The reference is the publisher's XML without tables and references, so only recall can be measured.

    Every other paper was used for tuning, and the output for the rest was looked at, so none is held out.
    """
    files = sorted((DATA / "documents/papers").glob("*.pdf"))
    expected = {file: (DATA / f"documents/papers_text/{file.stem}.txt").read_text(encoding="utf-8") for file in files}
    ours, theirs = (
        statistics.mean(recall(read(file.read_bytes()), expected[file]) for file in files)
        for read in (our_text, plain_text)
    )
    show(f"{len(files)} PDFs", f"{ours:.3f}", "pypdfium2", f"{theirs:.3f}")


if __name__ == "__main__":
    run_named(pages, papers)
