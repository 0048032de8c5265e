"""Passages are the whole text, and end between blocks. Python's own parser says where its functions are."""

import argparse
import ast
import inspect
import random
from itertools import accumulate
from typing import get_args

import pytest

import hf_dataprep as hd
from hf_dataprep.cleaning.outlines import Syntax
from hf_dataprep.cleaning.passages import cut_passages
from tests.support.crawls import prose

PARAGRAPH = "Some words, which make a sentence. And a few more of them.\n"
FUNCTION = 'def f(x):\n    """One.\n\nTwo, at the margin.\n    """\n\n# x = 0\n    y = x\n\n    return y\n'
LATEX_BLOCKS = [
    "$$\na = b. \\\\\nc = d\n$$\n",
    "\\[\na = b.\n+ c\n\\]\n",
    "\\begin{figure}\nA.\n\n\\begin{tabular}{l}\na\n\nb\n\\end{tabular}\n\nB.\n\\end{figure}\n",
]
# For each syntax, its headings and its blocks. Most blocks have a blank line, at which plain prose would be cut.
PARTS = {
    "markdown": (
        ["# Title\n", "### Title\n", "Title\n=====\n", "Title\n---\n"],
        [
            f"```python\n# A comment\n\n{FUNCTION}```\n",
            "````\n```\na\n\nb\n```\n\nc\n````\n",
            "- ~~~\n  a\n\n  b\n  ~~~\n",
            "    a = 1\n\n    b = 2\n",
            "| a | b |\n|---|---|\n" + "| One. | Two. |\n" * 9,
            "a | b\n--|--\n" + "One. | Two.\n" * 9,
            *LATEX_BLOCKS,
        ],
    ),
    "rst": (
        ["Title\n=====\n", "Title\n~~~~~\n", "*******\n Title\n*******\n"],
        [
            ".. code-block:: python\n   :linenos:\n\n   a = 1\n\n   b = 2\n",
            "Like\nthis::\n\n    a = 1\n\n    b = 2\n",
            ".. math::\n\n   a = b\n\n   c = d\n",
            "+---+---+\n" + "| a | b |\n+---+---+\n" * 5,
            "=== ===\na   b\n=== ===\nc   d\n\ne   f\n=== ===\n",
        ],
    ),
    "latex": (["\\section{A \\emph{title}}\n\\label{a}\n", "\\subsection*{Title}\n"], LATEX_BLOCKS),
    "code": (
        [],
        [
            FUNCTION,
            f"# Why.\n@cache(\n    size=1,\n)\n{FUNCTION}",
            "/* One.\n\nTwo. */\nint f(void)\n{\n\tint a;\n\n#ifdef A\n\ta = '\"';\n#endif\n\n\treturn a;\n}\n",
            "function f() {\n  // It's `odd\n  return `a\n\nb`;\n\n}\n",
            "def f\n  a\n\nrescue\n  b\n\nend\n",
        ],
    ),
}


def cuts_of(passages):
    return list(accumulate(map(len, passages)))[:-1]


def document(syntax, rng, line_end="\n"):
    """Its text, and the ranges in which no cut may fall."""
    headings, blocks = PARTS[syntax]
    text = ""
    forbidden = []
    for _ in range(30):
        if headings and rng.random() < 0.4:
            start = len(text)
            text += f"{rng.choice(headings)}\n".replace("\n", line_end)
            forbidden.append(range(start + 1, len(text) + 1))
        start = len(text)
        text += rng.choice(blocks).replace("\n", line_end)
        forbidden.append(range(start + 1, len(text.rstrip())))
        text += ("\n" if syntax == "code" else f"\n{PARAGRAPH * rng.randint(1, 3)}\n").replace("\n", line_end)
    return text, forbidden


@pytest.mark.parametrize("syntax", get_args(Syntax))
def test_passages_lose_nothing_and_fit(syntax):
    rng = random.Random(0)
    marks = ["\n# ", "\n```\n", "\n---\n", "|", "$$", "\\[", "\\]", "\\begin{a}", "\\end{a}", "\\section{a}", "::\n"]
    pieces = ["word ", "中", "\n", "\r\n\r\n", ". ", "x" * 70, "\n    ", '"""', "\n}", "\n@", "`", "\\", *marks]
    for _ in range(200):
        text = "".join(rng.choices(rng.sample(pieces, 5), k=rng.randint(1, 200)))
        passages = cut_passages(text, 100, syntax)
        assert "".join(passages) == text
        assert all(0 < len(passage) <= 100 for passage in passages)


def test_plain_prose_has_no_short_passage():
    rng = random.Random(0)
    for _ in range(200):
        parts = rng.sample(["word ", "中", "\n", "\r\n\r\n", "\n\n    ", ". ", "x" * 70], 3)
        passages = cut_passages("".join(rng.choices(parts, k=rng.randint(101, 300))), 100)
        assert all(25 <= len(passage) <= 100 for passage in passages)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("syntax", PARTS)
def test_no_cut_is_in_a_block_that_fits_or_after_a_heading(syntax, line_end):
    rng = random.Random(0)
    for _ in range(30):
        text, forbidden = document(syntax, rng, line_end)
        for cut in cuts_of(cut_passages(text, rng.randint(230, 500), syntax)):
            assert not any(cut in places for places in forbidden), (text[cut - 100 : cut], text[cut : cut + 100])


@pytest.mark.parametrize("fence", ["", "```\n"])
def test_real_python_is_cut_between_functions_even_in_a_long_fence(fence):
    source = inspect.getsource(argparse)
    starts = list(accumulate(map(len, [fence, *source.splitlines(keepends=True)])))
    nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
    functions = [range(starts[node.lineno - 1] + 1, starts[node.end_lineno]) for node in nodes]
    functions = [places for places in functions if len(places) < 2000]
    cuts = cuts_of(cut_passages(fence + source + fence, 2000, "markdown" if fence else "code"))
    assert len(functions) > 100 and len(cuts) < 1.5 * len(source) / 2000
    assert not [cut for cut in cuts for places in functions if cut in places]


def test_a_long_table_is_cut_between_rows_and_keeps_its_heading():
    text = f"{PARAGRAPH}\n# Prices\n\n| a | b |\n|---|---|\n" + "| One. | Two. |\n" * 40
    first, second, *others = cut_passages(text, 200, "markdown")
    assert first == f"{PARAGRAPH}\n" and second.startswith("# Prices\n\n| a | b |\n|---|---|\n| One.")
    assert others and all(passage.startswith("| One.") for passage in others)


@pytest.mark.parametrize(("name", "syntax"), [("a.md", "markdown"), ("a.rst", "rst"), ("a.py", "code")])
def test_clean_cuts_by_a_rows_kind_and_source(name, syntax, tmp_path):
    text, _ = document(syntax, random.Random(0))
    text += "".join(f"Step {number} is this:\n\n    a = {number}\n\n    b = 2\n\n" for number in range(40))
    expected = cut_passages(text, 250, syntax)
    assert expected != cut_passages(text, 250)
    (tmp_path / name).write_bytes(text.encode())
    rows = [{"text": "Short.", "path": "b.c"}, {"text": text, "path": name}]
    for data in tmp_path / name, hd.convert(tmp_path / name), rows:
        result = hd.clean(data, passage_length=250)
        kept = [row for row in result.dataset if row["text"] != "Short."]
        assert len(kept) + len(result.removed) == len(expected) and len(kept) > 5
        assert all(row["text"] == expected[row["passage"]] for row in kept)


def test_a_table_with_no_sources_is_still_cut_as_markdown():
    first, second = prose(2)
    block = "## Title\n\n```\na\n\nb\n```\n\n"
    text = f"{first[:150]}\n\n{block}{second[:150]}"
    assert any(block in passage for passage in hd.clean([{"text": text}], passage_length=200).dataset["text"])
