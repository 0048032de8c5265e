"""The heap of real files, and for each task a sample of the wanted text and more of it that no step sees.

Nothing is planted. Documents are set aside for the target and the test before any tool runs, and are not in the heap.
"""

import json
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

import pyarrow as pa

import hf_dataprep as hd

ROOT = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("HF_DATAPREP_TEST_DATA", ROOT.parent / "shared")) / "data"
RESULTS = ROOT / ".benchmarks" / "experiment"
MODEL = "distilbert/distilgpt2"
PAPERS = sorted((DATA / "documents/papers").glob("*.pdf"))
PAPERS_IN_HEAP, PAPERS_SET_ASIDE = PAPERS[::2], PAPERS[1::2]
PACKAGES = ["click", "filelock", "fsspec", "ftfy", "jinja2", "pyyaml", "tqdm", "trl"]
WAYS = ("random_rows", "usual_tools", "ours", "usual_filters_and_select")  # of picking
SHARED_WORDS = 13  # in a row, which is the usual sign that one text copies another
FIRST_ROWS = {  # these files are shuffled, and all of their rows would drown the pages
    "mixed/corpus": 5000,
    "multilingual/corpus": 400,
    "persian/train": 2500,
    "web/pages": None,
    "web/quality": None,
}


@dataclass
class Task:
    target: list[dict]
    held_out: list[dict]
    language: str  # for FineWeb's filters
    is_wanted: Callable[[str], bool]  # by a row's id or file name. It is for the report, and no tool sees it.
    ways: tuple[str, ...] = WAYS
    picked_tokens: int = 250_000  # enough for the longest run to see no text twice


def read(name):
    with pa.input_stream(str(DATA / f"{name}.jsonl.zst")) as stream:
        return [json.loads(line) for line in stream.read().splitlines()]


def first_rows(name):
    return read(name)[: FIRST_ROWS[name]]


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def only_text(rows):
    return [{"text": row["text"]} for row in rows]


def english_news():
    return only_text(read("mixed/targets/news"))


def labelled_pages():
    """The pages for the heap, and the Swedish ones that are set aside."""
    pages = read("web/lines")
    swedish = hd.split([page for page in pages if page["lang"] == "sv"], test_share=0.3)
    others = [page for page in pages if page["lang"] != "sv"]
    return [*others, *swedish.dataset], swedish.test.to_list()


def main_text(page):
    """The lines that people labelled as such."""
    lines = zip(page["text"].split("\n"), page["line_labels"], strict=True)
    return "\n".join(line for line, is_main in lines if is_main)


def write_package(name, folder):
    package = distribution(name)
    folder.mkdir()
    (folder / "README.md").write_text(package.metadata.json["description"], encoding="utf-8")
    for file in package.files:
        if file.suffix in {".py", ".md", ".rst"} and ".." not in file.parts:
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file.locate(), folder / file)


def write_heap(folder):
    """Loose files go in `files`, and the corpora in `corpora.jsonl`."""
    pages, papers, packages = (folder / "files" / name for name in ("pages", "papers", "packages"))
    for part in (pages, papers, packages):
        part.mkdir(parents=True)
    for page in [*read("web/html_zyte"), *read("web/html_wcxb")]:
        (pages / f"{page['id'][:12]}.html").write_text(page["html"], encoding="utf-8-sig")
    for paper in PAPERS_IN_HEAP:
        shutil.copyfile(paper, papers / paper.name)
    for name in PACKAGES:
        write_package(name, packages / name)

    rows = [row for name in FIRST_ROWS for row in first_rows(name)]
    rows += labelled_pages()[0]
    write_rows(folder / "corpora.jsonl", [{"text": row["text"], "source": row["id"]} for row in rows])


def phrases(text):
    words = re.findall(r"\w+", text.lower())
    return {hash(tuple(words[start : start + SHARED_WORDS])) for start in range(len(words) - SHARED_WORDS + 1)}


def without_stock_text(passages):
    """The health pages repeat some paragraphs from topic to topic, which would reward a model for reciting them."""
    in_heap = set().union(*(phrases(row["text"]) for row in first_rows("mixed/corpus")))
    return [passage for passage in passages if in_heap.isdisjoint(phrases(passage["text"]))]


def paragraphs(rows):
    """FineWeb's filters delete blank lines. A test that had those would mark them down for layout alone."""
    return [{"text": line} for row in rows for line in row["text"].split("\n") if line.strip()]


def medicine():
    """Health information on topics that the heap lacks, and the publisher's text of papers that it lacks."""
    passages = hd.split(only_text(read("mixed/targets/health")), test_share=0.5)
    files = [DATA / "documents/papers_text" / f"{paper.stem}.txt" for paper in PAPERS_SET_ASIDE]
    papers = [{"text": file.read_text(encoding="utf-8")} for file in files]
    return Task(
        target=[*passages.dataset, *papers[::2]],
        held_out=paragraphs([*without_stock_text(passages.test), *papers[1::2]]),
        language="eng",
        is_wanted=lambda source: source.startswith("medquad") or source.endswith(".pdf"),
    )


def swedish():
    """The main text of crawled pages. The heap has other such pages as they were crawled, with menus and spam."""
    texts = filter(None, map(main_text, labelled_pages()[1]))
    pages = hd.split([{"text": text} for text in texts], test_share=0.5)
    return Task(
        target=pages.dataset.to_list(),
        held_out=pages.test.to_list(),
        language="swe",
        is_wanted=lambda source: source.startswith("sv-"),
        ways=(*WAYS, "ours_without_menus"),
    )


def persian():
    """News that the heap lacks. It only tries extending, for a script that the tokenizer spells byte by byte."""

    def is_news(source):
        return source.startswith("farsnews")

    articles = hd.split(only_text(row for row in read("persian/test") if is_news(row["id"])), test_share=0.5)
    return Task(
        target=articles.dataset.to_list(),
        held_out=articles.test.to_list(),
        language="fas",
        is_wanted=is_news,
        ways=("ours",),
        picked_tokens=400_000,  # the new tokens make them about a third as many
    )


TASKS = {"medicine": medicine, "swedish": swedish, "persian": persian}
