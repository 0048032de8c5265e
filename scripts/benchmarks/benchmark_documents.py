"""How much of a paper's text comes out of its PDF, beside PDFium's plain text.

Usage: python scripts/benchmarks/benchmark_documents.py [papers]

The reference is the publisher's XML without tables and references, so only recall can be measured.
"""

import re
import statistics
import time
from collections import Counter

import pypdfium2
from measuring import DATA, run_named, show

from hf_dataprep.io.extraction.pdf import pdf_text


def four_grams(text):
    words = re.findall(r"\w+", text.lower())
    return Counter(zip(words, words[1:], words[2:], words[3:], strict=False))


def recall(text, paper):
    wanted = four_grams((DATA / "documents/papers_text" / f"{paper.stem}.txt").read_text(encoding="utf-8"))
    return (four_grams(text) & wanted).total() / wanted.total()


def our_text(content):
    text = pdf_text(content)
    return text if isinstance(text, str) else text.text


def plain_text(content):
    return "\n".join(page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(content))


def without_hyphens(content):
    """PDFium puts U+FFFE for a hyphen that ends a line."""
    return plain_text(content).replace("\ufffe", "")


def papers():
    files = sorted((DATA / "documents/papers").glob("*.pdf"))
    pages = sum(len(pypdfium2.PdfDocument(file)) for file in files)
    readers = {"hf_dataprep": our_text, "pypdfium2": plain_text, "pypdfium2, line-end hyphens dropped": without_hyphens}
    show("Recall of word 4-grams", "Half used for tuning", "Other half", "All", "CPU ms a page")
    for name, read in readers.items():
        start = time.process_time()
        texts = [read(file.read_bytes()) for file in files]
        milliseconds = 1000 * (time.process_time() - start) / pages
        scores = [recall(text, file) for text, file in zip(texts, files, strict=True)]
        means = [statistics.mean(part) for part in (scores[::2], scores[1::2], scores)]
        show(name, *(f"{mean:.3f}" for mean in means), f"{milliseconds:.0f}")


if __name__ == "__main__":
    run_named(papers)
