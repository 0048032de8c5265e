"""PDFs, Word documents, e-books and notebooks as Markdown."""

import io
import json
import re
import statistics
import zipfile
from collections import Counter

import pytest
from PIL import Image

from tests.support.files import shared
from tests.support.reading import converted, reason_of
from tests.support.reading import converted_text as text_of


def shared_text(name):
    path = shared(f"data/documents/{name}")
    return text_of(path.read_bytes(), path.suffix)


def drawn(*lines, x=72, y=700, size=10, font="Times-Roman", turn="1 0 0 1"):
    """The operators that draw lines, one under another."""
    shown = " ".join(f"<{line.encode('latin-1').hex()}> Tj T*" for line in lines)
    return f"BT /{font} {size} Tf {1.2 * size} TL {turn} {x} {y} Tm {shown} ET\n"


def pdf(*pages, letters=None, trailer=""):
    """`letters` is the fonts' table from glyphs to text."""
    pairs = [f"<{ord(glyph):02x}> <{text.encode('utf-16-be').hex()}>" for glyph, text in (letters or {}).items()]
    streams = [f"begincmap {len(pairs)} beginbfchar {' '.join(pairs)} endbfchar endcmap", *pages]
    table = "/ToUnicode 3 0 R" if letters else ""
    names = ["Times-Roman", "Times-Bold", "Courier"]
    fonts = "".join(f"/{name} <</Type/Font/Subtype/Type1/BaseFont/{name} {table}>>" for name in names)
    kids = " ".join(f"{4 + len(pages) + number} 0 R" for number in range(len(pages)))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}/MediaBox[0 0 612 792]/Resources<</Font<<{fonts}>>>>>>",
        *(f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream" for stream in streams),
        *(f"<</Type/Page/Parent 2 0 R/Contents {4 + number} 0 R>>" for number in range(len(pages))),
    ]
    body = "".join(f"{number} 0 obj\n{text}\nendobj\n" for number, text in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R {trailer}>>\n%%EOF".encode()


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return file.getvalue()


def epub(body, encrypted=None):
    members = {
        "mimetype": "application/epub+zip",
        "META-INF/container.xml": '<container><rootfiles><rootfile full-path="book.opf"/></rootfiles></container>',
        "book.opf": '<package><manifest><item id="a" href="a.xhtml" media-type="application/xhtml+xml"/></manifest>'
        '<spine><itemref idref="a"/></spine></package>',
        "a.xhtml": f"<html><body>{body}</body></html>",
    }
    if encrypted:
        members["META-INF/encryption.xml"] = f'<encryption><CipherReference URI="{encrypted}"/></encryption>'
    return zipped(members)


def docx(text):
    namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    body = f"<w:body><w:p><w:r><w:t>{text}</w:t></w:r></w:p></w:body>"
    return zipped({"word/document.xml": f'<w:document xmlns:w="{namespace}">{body}</w:document>'})


def notebook(*cells):
    return json.dumps({"nbformat": 4, "metadata": {"kernelspec": {"language": "R"}}, "cells": cells}).encode()


RIVER = [
    "The river rises in the hills to the north of the town and",
    "runs down through the meadows, where the farmers of",
    "the valley have kept their sheep for as long as anyone in",
    "the parish can remember, and then it turns towards the",
    "old mill and the bridge that carries the road to the coast",
    "and the sea.",
]


def test_a_paragraph_is_rejoined_across_columns_pages_and_a_footnote():
    first = drawn(*RIVER[:2]) + drawn(*RIVER[2:4], x=320) + drawn("1 A note.", y=100, size=7)
    assert text_of(pdf(first, drawn(*RIVER[4:])), ".pdf") == " ".join(RIVER) + "\n\n1 A note."


def test_an_indent_starts_a_paragraph():
    ending = "the valley have kept their sheep for many a long year."
    page = drawn(*RIVER[:2], ending) + drawn(RIVER[0], x=84, y=664) + drawn(*RIVER[1:], y=652)
    assert text_of(pdf(page), ".pdf") == " ".join([*RIVER[:2], ending]) + "\n\n" + " ".join(RIVER)


@pytest.mark.parametrize(
    ("before", "after", "word"),
    [
        ("mead-", "ows", "meadows"),
        ("well-", "known", "well-known"),
        ("Anglo-", "Saxon", "Anglo-Saxon"),
        ("12-", "year", "12-year"),
        ("co-", "op", "co-op"),
    ],
)
def test_only_the_hyphens_of_line_breaks_go(before, after, word):
    text = text_of(pdf(drawn(f"The co-op in the hills to the north has its {before}", f"{after} paths.")), ".pdf")
    assert text == f"The co-op in the hills to the north has its {word} paths."


def test_ligatures_are_expanded_and_other_signs_are_kept():
    content = pdf(drawn("The o#ce has $ m@ %."), letters={"#": "ﬃ", "$": "𝑥", "@": "²", "%": "𠮷"})
    assert text_of(content, ".pdf") == "The office has x m² 𠮷."


def test_running_lines_page_numbers_and_watermarks_go():
    sentences = [f"We counted {count} sheep." for count in (40, 7, 19)]
    furniture = drawn("DRAFT", x=200, y=300, size=60, turn=".7 .7 -.7 .7")
    pages = [
        drawn(f"Annals of the Valley {number}", y=760) + drawn(text) + drawn(f"- {number} -", x=300, y=40) + furniture
        for number, text in enumerate(sentences, 11)
    ]
    assert text_of(pdf(*pages), ".pdf") == "\n\n".join(sentences)


def test_headings_lists_tables_and_code_keep_their_form():
    page = drawn("The Valley", y=740, size=20) + drawn("Its river", y=715, font="Times-Bold") + drawn(*RIVER)
    page += drawn("# Sheep", "# Goats", y=600)
    for y, (name, count) in [(550, ("Farm", "Head")), (538, ("Upper", "40"))]:
        page += drawn(name, y=y) + drawn(count, x=200, y=y)
    page += drawn("for farm in farms:", "    count(farm)", y=490, font="Courier")
    assert text_of(pdf(page, letters={"#": "•"}), ".pdf").split("\n\n") == [
        "# The Valley",
        "## Its river",
        " ".join(RIVER),
        "- Sheep\n- Goats",
        "Farm | Head\nUpper | 40",
        "```\nfor farm in farms:\n    count(farm)\n```",
    ]


def test_a_page_that_is_set_sideways_is_read():
    assert text_of(pdf(drawn(*RIVER, y=100, turn="0 1 -1 0")), ".pdf") == " ".join(RIVER)


def test_an_exponent_stays_apart_from_its_base():
    page = drawn("10") + drawn("3", x=82, y=704, size=7) + drawn("sheep", x=89)
    assert text_of(pdf(page), ".pdf") == "10^3 sheep"


@pytest.mark.parametrize("glyphs", [["س", "لا", "م", "گ", "ل"], ["ﺳ", "ﻼ", "ﻡ", "ﮔ", "ﻞ"]])
def test_persian_comes_in_plain_letters_and_in_reading_order(glyphs):
    content = pdf(drawn("cba (PDF) 1403 ed cba"), letters=dict(zip("abcde", glyphs, strict=True)))
    assert text_of(content, ".pdf") == "سلام گل 1403 (PDF) سلام"


def test_an_arabic_word_in_an_english_line():
    content = pdf(drawn("SAY cba TO ALL"), letters={"a": "س", "b": "لا", "c": "م"})
    assert text_of(content, ".pdf") == "SAY سلام TO ALL"


def test_pdfs_without_usable_text_say_why():
    scan = io.BytesIO()
    Image.new("L", (60, 80)).save(scan, "PDF")
    picture = "q 612 0 0 792 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q\n"
    lock = f"/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'11' * 32}>/U<{'22' * 32}>>>"
    private = {letter: chr(0xE000 + ord(letter)) for letter in "aeiourstn"}
    assert reason_of(scan.getvalue(), ".pdf") == "scan"
    assert reason_of(pdf(picture + drawn("Scanned by the town library")), ".pdf") == "scan"
    assert reason_of(pdf(drawn(*RIVER), trailer=lock), ".pdf") == "encrypted"
    assert reason_of(pdf(drawn(*RIVER), letters=private), ".pdf") == "garbled text"
    assert reason_of(pdf(""), ".pdf") == "no main text"
    assert text_of(pdf(picture, drawn(*RIVER)), ".pdf") == " ".join(RIVER)  # a cover does not make a scan


def test_a_pdf_with_some_scanned_pages_is_flagged():
    picture = "q 612 0 0 792 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q\n"
    assert converted(pdf(drawn(*RIVER), picture), ".pdf").report["rows_flagged"] == {"some pages unread": 1}
    assert converted(pdf(drawn(*RIVER)), ".pdf").report["rows_flagged"] == {}


@pytest.mark.parametrize("suffix", [".pdf", ".docx", ".epub", ".ipynb"])
@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", b"[1]", docx("Cut short")[:60]])
def test_damaged_files_say_so(content, suffix):
    assert reason_of(content, suffix) == ("damaged file" if content else "empty document")


def test_an_ebook_keeps_its_words_and_code_without_links_or_pictures():
    body = (
        '<h1>Rivers</h1><p><img src="http://127.0.0.1/a(1).png" alt="map"/></p>'
        '<p>See <a href="#end">note [1]</a>,<br/>or <code>a[i](x)</code>.</p><p id="end">The end.</p>'
        "<pre>make \\\n\n\nall</pre>"
    )
    expected = "# Rivers\n\nSee note \\[1\\],\nor `a[i](x)`.\n\nThe end.\n\n```\nmake \\\n\n\nall\n```"
    assert text_of(epub(body), ".epub") == expected


def test_drm_is_refused_but_a_scrambled_font_is_not():
    assert reason_of(epub("<p>Words</p>", encrypted="a.xhtml"), ".epub") == "encrypted"
    assert text_of(epub("<p>Words</p>", encrypted="serif.otf"), ".epub") == "Words"


def test_word_files_that_are_empty_or_unpack_too_far():
    content = docx("Words")
    size = content.index(b"PK\x01\x02") + 24  # where the zip's directory states the unpacked size
    assert text_of(content, ".docx") == "Words"
    assert reason_of(content[:size] + (10**9).to_bytes(4, "little") + content[size + 4 :], ".docx") == "too large"
    assert reason_of(docx(""), ".docx") == "no main text"


def test_a_notebook_keeps_prose_code_and_short_outputs():
    prose = "# Sums\n\nIf $a<b$, see [this](https://example.org) and `<img src=x>`."
    outputs = [
        {"output_type": "stream", "name": "stdout", "text": ["\x1b[1m3\x1b[0m\n"]},
        {"output_type": "stream", "name": "stderr", "text": "Warning"},
        {"output_type": "display_data", "data": {"image/png": "AAAA", "text/plain": "plot"}},
        {"output_type": "error", "traceback": ["Error"]},
    ]
    content = notebook(
        {"cell_type": "markdown", "source": [prose, "\n\n![](data:image/png;base64,AAAA)", '<img src="a.png">']},
        {"cell_type": "code", "source": ["# ```\n", "1 + 2"], "outputs": outputs},
        {"cell_type": "code", "source": "log()", "outputs": [{"name": "stdout", "text": "step\n" * 500}]},
        {"cell_type": "code", "source": [], "outputs": []},
    )
    assert text_of(content, ".ipynb") == prose + "\n\n````r\n# ```\n1 + 2\n````\n\n```text\n3\n```\n\n```r\nlog()\n```"
    assert reason_of(notebook(), ".ipynb") == "no main text"


@pytest.mark.parametrize(
    ("name", "passage"),
    [
        ("hard/earnings.pdf", "\nResearch and development | 3,423 | 2,532 | 1,892\n"),
        ("hard/math_2503_04086.pdf", "We also thank Ján Mináč for his"),
        ("hard/multi_column_miss.pdf", "tobacco use each year, and the industry unblinkingly"),
        ("hard/multi_column_miss.pdf", "Over the past three decades increasing pressure from non-governmental organis"),
        ("hard/right_to_left_01.pdf", "# تحسين الإنتاجية وحل المشكلات من خلال البرمجة"),
        ("hard/right_to_left_01.pdf", "يؤدي أيضًا إلى اتخاذ قرارات أكثر دقة بناءً على"),
        ("hard/right_to_left_03.pdf", "تاریخ پذیرش | 1403/10/04"),
        ("office/docx_lists.docx", "1. List item a\n2. List item b"),
        ("office/equations.docx", r"$A=\pi r^{2}$"),
        ("office/textbox.docx", "Student falls ill"),
        ("office/word_sample.docx", "Duck\n\n*Figure 1"),
        ("office/epub_purvis_poetry.epub", "shall chill him no more,\nHis woes"),
    ],
)
def test_real_documents(name, passage):
    assert passage in shared_text(name)


@pytest.mark.parametrize(("name", "reason"), [("ocr_test.pdf", "scan"), ("right_to_left_02.pdf", "garbled text")])
def test_real_pdfs_without_usable_text(name, reason):
    assert reason_of(shared(f"data/documents/hard/{name}").read_bytes(), ".pdf") == reason


def test_papers_give_the_text_of_their_publishers():
    def four_grams(text):
        words = re.findall(r"\w+", text.lower())
        return Counter(zip(words, words[1:], words[2:], words[3:], strict=False))

    recalls = []
    for reference in shared("data/documents/papers_text").iterdir():
        wanted = four_grams(reference.read_text(encoding="utf-8"))
        recalls.append((four_grams(shared_text(f"papers/{reference.stem}.pdf")) & wanted).total() / wanted.total())
    assert statistics.mean(recalls) >= 0.98


def test_superscripts_of_books_and_word_files_do_not_join_their_numbers():
    body = "<p>On the 2<sup>nd</sup> day, 10<sup>3</sup> cells took 10<sup class='x'>-12</sup> grams.</p>"
    expected = "On the 2nd day, 10^3 cells took 10^{-12} grams."
    assert text_of(epub(body), ".epub") == expected

    plain = '</w:t></w:r><w:r><w:t xml:space="preserve">'
    raised = '</w:t></w:r><w:r><w:rPr><w:vertAlign w:val="superscript"/><w:lang w:val="en-GB"/></w:rPr><w:t>'
    runs = f"On the 2{raised}nd{plain} day, 10{raised}3{plain} cells took 10{raised}-{raised}12{plain} grams."
    assert text_of(docx(runs), ".docx") == expected
