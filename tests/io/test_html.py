"""The main text of web pages, as Markdown."""

import random

import pytest

from hf_dataprep.io.extraction.html import main_text
from tests.support.reading import converted_text, reason_of
from tests.support.warcs import response, warc_bytes


def text_of(html, encoding=None):
    """An encoding is stated as a server does it."""
    content = html.encode() if isinstance(html, str) else html
    if encoding is None:
        return converted_text(content, ".html")
    fetched = response("http://harbour.test/", content, f"text/html; charset={encoding}")
    return converted_text(warc_bytes([fetched], is_zipped=False), ".warc")


FIRST = "The tide comes in twice a day, and the harbour empties between, leaving the boats on the mud."
SECOND = "Pilots wait for the flood before they bring anything larger than a dinghy over the bar."
THIRD = "In winter the channel moves, so the buoys are lifted and laid again each spring by the harbour master."
MENU = "<nav><a href='/'>Home</a> <a href='/news'>News</a></nav>"
FOOTER = "<footer><p>Everything on this site belongs to the harbour trust, and may not be copied.</p></footer>"


def page(body):
    return f"<!doctype html><html><head><title>Site</title></head><body>{MENU}{body}{FOOTER}</body></html>"


def between_paragraphs(html):
    text = text_of(page(f"<article><p>{FIRST}</p>{html}<p>{SECOND}</p></article>"))
    assert text.startswith(FIRST) and text.endswith(SECOND)
    return text.removeprefix(FIRST).removesuffix(SECOND).strip("\n")


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<h2>Tides<a href='#tides'>¶</a></h2>", "## Tides"),
        ("<h3><button>Opening hours</button></h3>", "### Opening hours"),
        ("<h3>Charts <button>Copy link</button></h3>", "### Charts"),
        ("<p>See <a href='/c'>the <b>chart</b></a>s<img src='c.png' alt='chart'> now</p>", "See the charts now"),
        ("<p>one\n  line<br>and another</p>", "one line\nand another"),
        ("<p># not a heading</p>", r"\# not a heading"),
        ("<ul><li>ebb<ol start=3><li>slack<li>low</ol><li>flood</ul>", "- ebb\n  3. slack\n  4. low\n- flood"),
        ("<blockquote><p>Time</p><p>and tide</p></blockquote>", "> Time\n>\n> and tide"),
        ("<p>Call <code>a`b</code> or <code>c</code></p>", "Call `` a`b `` or `c`"),
        ("<p>Depth<sup><a href='#note'>[1]</a></sup> varies</p>", "Depth varies"),
        ("<aside class='admonition'><p>Mind the bar.</p></aside>", "Mind the bar."),
        ("<section id='cookies'><h2>Cookies</h2><p>Jars hold them.</p></section>", "## Cookies\n\nJars hold them."),
        (
            "<table><tr><th>Port<th colspan=2>Height<tr><td rowspan=2>Looe<td>a|b<td><tr><td>4<td>5</table>",
            "| Port | Height |  |\n| --- | --- | --- |\n| Looe | a\\|b |  |\n|  | 4 | 5 |",
        ),
    ],
)
def test_structure_is_kept(html, expected):
    assert between_paragraphs(html) == expected


@pytest.mark.parametrize(
    "html",
    [
        "<pre>if a &lt; b:\n    go()\n</pre>",
        "<pre><span class='k'>if</span> <span>a</span> &lt; b:\n<span>    </span><span>go</span>()</pre>",
        "<pre><div>if a &lt; b:</div><div>&nbsp;&nbsp;&nbsp;&nbsp;go()</div></pre>",
        "<pre>if a &lt; b:<br>    go()<button>Copy</button></pre>",
        "<pre><span class='linenos'>1</span>if a &lt; b:\n<span class='linenos'>2</span>    go()</pre>",
        "<table><tr><td class='gutter'><pre>1\n2</pre><td><pre>if a &lt; b:\n    go()</pre></table>",
        "<div class='code-toolbar'><pre>if a &lt; b:\n    go()</pre><div class='toolbar'>Copy</div></div>",
    ],
)
def test_code_is_fenced_with_its_indentation(html):
    assert between_paragraphs(html) == "```\nif a < b:\n    go()\n```"


def test_a_fence_names_its_language_and_outlasts_those_inside():
    html = "<pre><code class='language-md'>```\nx\n```</code></pre>"
    assert between_paragraphs(html) == "````md\n```\nx\n```\n````"


ANNOTATED = "<math><semantics><mi>x</mi><annotation encoding='application/x-tex'>x^2</annotation></semantics></math>"


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<span class='MathJax_Preview'>x2</span><script type='math/tex'>x^2</script>", "$x^2$"),
        ("<script type='math/tex; mode=display'>a < b</script>", "$$a < b$$"),
        (f"<span class='katex'><span>{ANNOTATED}</span><span class='katex-html'>x2</span></span>", "$x^2$"),
        (ANNOTATED, "$x^2$"),
        (
            r"<span class='mwe-math-element'><span style='display: none'><math alttext='{\displaystyle x^{2}}'>"
            "</math></span><img alt='x2'></span>",
            "$x^{2}$",
        ),
        ("<math><mfrac><mn>1</mn><msup><mi>x</mi><mn>2</mn></msup></mfrac></math>", r"$\frac{1}{x^{2}}$"),
        ("<img class='math' alt='x^2' src='x.png'>", "$x^2$"),
        (r"\(a_1 * b_2\)", r"\(a_1 * b_2\)"),
        ("10<sup>3</sup>, 2<sup>n+1</sup>, H<sub>2</sub>O, 1<sup>st</sup>", "10^3, 2^{n+1}, H_2O, 1st"),
    ],
)
def test_formulas_are_kept_once(html, expected):
    assert between_paragraphs(f"<p>{html}</p>") == expected


@pytest.mark.parametrize(
    "html",
    [
        "<div class='shareButtons'>Tell your friends about this page</div>",
        "<div style='display:none'>Thank you for signing up</div>",
        "<script>var tide = 1</script><style>p {}</style><!-- a note -->",
        "<ul><li><a href='/a'>Another story</a><li><a href='/b'>And one more</a></ul>",
    ],
)
def test_furniture_inside_the_text_is_cut(html):
    assert between_paragraphs(html) == ""


def test_an_article_keeps_its_title_and_loses_longer_comments():
    article = f"{FIRST} {SECOND} {THIRD} It has been so for as long as anyone recalls."
    comments = "".join(f"<div class='comment-body'>Reader {number} says: {THIRD}</div>" for number in range(20))
    html = page(f"<div class='has-sidebar'><h1>Tides</h1><div><p>{article}</div><div id='comments'>{comments}</div>")
    assert text_of(html) == f"# Tides\n\n{article}"


def test_a_thread_keeps_every_post_and_no_badges():
    replies = "".join(
        f"<div class='comment'><div>Member since 2011</div><div class='comment-body'>{text}</div></div>"
        for text in (SECOND, THIRD)
    )
    html = page(f"<h1>When to sail?</h1><div class='question'>{FIRST}</div>{replies}")
    assert text_of(html) == f"# When to sail?\n\n{FIRST}\n\n{SECOND}\n\n{THIRD}"


@pytest.mark.parametrize("short", [f"<section><p>{FIRST}</p></section>", f"<div><p>{FIRST}</p><pre>go()</pre></div>"])
def test_a_long_section_does_not_push_out_a_short_one(short):
    long = "".join(f"<p>{number}: {THIRD}</p>" for number in range(10))
    text = text_of(page(f"<div>{short}<section>{long}</section></div>"))
    assert text.startswith(FIRST) and text.count(THIRD) == 10


def test_a_table_for_layout_is_not_a_table():
    html = f"<table><tr><td><a href='/'>Home</a><td><h1>Tides</h1><p>{FIRST}<p>{SECOND}<tr><td><td></table>"
    assert text_of(html) == f"# Tides\n\n{FIRST}\n\n{SECOND}"


@pytest.mark.parametrize(
    "html",
    [
        "",
        page(""),
        page("<div id='app'></div><noscript>Please turn on JavaScript.</noscript>"),
        page("<ul><li><a href='a'>First folder</a><li><a href='b'>Second folder</a></ul>"),
        "<frameset><frame src='a.html'></frameset>",
    ],
)
def test_a_page_with_no_main_text_gives_nothing(html):
    assert reason_of(html.encode(), ".html") == ("no main text" if html else "empty document")


@pytest.mark.parametrize(
    ("text", "saved_as", "declared", "given"),
    [
        ("سلام بر دریا", "utf-8", "", None),
        ("سلام بر دریا", "utf-16", "", None),
        ("Прилив и отлив", "cp1251", "<meta charset='windows-1251'>", None),
        ("Прилив и отлив", "koi8-r", "<meta charset='utf-8'>", "koi8-r"),
        ("“Marée” haute", "cp1252", "", "iso-8859-1"),
        ("Marée haute", "utf-8", "", "no-such-encoding"),
    ],
)
def test_encodings(text, saved_as, declared, given):
    assert text_of(f"{declared}<p>{text}</p>".encode(saved_as), given) == text


@pytest.mark.parametrize("tag", ["div", "span", "blockquote", "ul><li", "pre><b"])
def test_deep_nesting_loses_no_text(tag):
    assert FIRST in text_of(f"<{tag}>" * 1500 + FIRST)


def test_any_soup_of_tags_is_read_the_same_each_time():
    tags = "div p ul ol li table tr td pre code h1 h2 a sup math mfrac mroot nav button header main br".split()
    pieces = [f"<{tag}>" for tag in tags] + [f"</{tag}>" for tag in tags] + [FIRST, "x", "\0", " "] * 5
    pieces += ["<a href>", "<td colspan=0 rowspan=x>", "<div class=message-body>", "<div class id style>"]
    chance = random.Random(0)
    pages = ["".join(chance.choices(pieces, k=40)) for _ in range(300)]
    texts = [main_text(html) for html in pages]
    assert texts == [main_text(html) for html in pages]
    assert not any("\0" in text or "<" in text for text in texts)


def manual_page(body):
    """As DocBook lays one out."""
    links = "<tr><td><a href='a.html'>Prev</a><td><td><a href='c.html'>Next</a>"
    return (
        f"<div class='navheader'><table><tr><th colspan=3>The harbour manual{links}</table></div>{body}"
        f"<div class='navfooter'><table>{links}<tr><td>Chapter 1. Buoys<td><td>Chapter 3. Pilots</table></div>"
    )


def test_a_short_chapter_loses_the_navigation_around_it():
    assert text_of(manual_page(f"<div class='chapter'><h1>Tides</h1><p>{FIRST}</div>")) == f"# Tides\n\n{FIRST}"


@pytest.mark.parametrize("name", ["legalnotice", "preface"])
def test_a_long_part_of_a_title_page_does_not_push_out_the_abstract(name):
    long = "".join(f"<p>{number}: {THIRD}</p>" for number in range(8))
    parts = ["<h1>Tides</h1>", f"<div class='{name}'>{long}</div>", f"<div class='abstract'><p>{FIRST}</div>"]
    title_page = "".join(f"<div>{part}</div>" for part in parts)
    assert text_of(manual_page(f"<div class='titlepage'><div>{title_page}</div></div>")).endswith(FIRST)


def test_a_manual_loses_its_legal_notice():
    assert between_paragraphs(f"<div class='legalnotice'><p>{THIRD}</p></div>") == ""


def test_a_long_table_of_contents_leaves_its_introduction():
    contents = "".join(f"<li><a href='{number}.html'>The harbour in the year {number}</a>" for number in range(200))
    html = f"<section><h1>Tides</h1><p>{FIRST} {SECOND}</p><div><ul>{contents}</ul></div></section>"
    assert text_of(page(html)) == f"# Tides\n\n{FIRST} {SECOND}"
    assert reason_of(page(html.replace(f"{FIRST} {SECOND}", "Contents")).encode(), ".html") == "no main text"
