"""Whether a `.txt` file's rows are its lines, or the whole of it."""

import gzip
import re
import textwrap
from pydoc_data.topics import topics

import fsspec
import pytest

import hf_dataprep as hd
from tests.support.chats import byte_tokenizer
from tests.support.reading import read

# The prose of Python's own manual.
PARAGRAPHS = [
    " ".join(block.split())
    for topic in topics.values()
    for block in topic.split("\n\n")
    if len(block) > 200 and block[0].isalpha() and block.endswith(".")
]
SENTENCES = [sentence for paragraph in PARAGRAPHS for sentence in re.split(r"(?<=\.) (?=[A-Z])", paragraph)]
ROWS = {
    "paragraphs": PARAGRAPHS,
    "sentences": SENTENCES,
    "short sentences": [sentence for sentence in SENTENCES if len(sentence) < 90],
    "transcripts": [re.sub(r"\W+", " ", sentence).lower() for sentence in SENTENCES if len(sentence) < 90],
    "words": PARAGRAPHS[0].split(),
    "addresses": [f"https://example.org/pages/{number:06}/index.html" for number in range(50)],
}


def wrapped(paragraphs, width=72):
    return "\n\n".join(textwrap.fill(paragraph, width) for paragraph in paragraphs) + "\n"


def texts(source):
    return hd.tokenize(source, byte_tokenizer(), keep_columns=["text"]).dataset["text"][:]


def test_a_folder_gives_a_document_for_each_file(tmp_path):
    documents = [wrapped(PARAGRAPHS[3 * number : 3 * number + 3]) for number in range(20)]
    for number, document in enumerate(documents):
        (tmp_path / f"{number:02}.txt").write_text(document, encoding="utf-8", newline="")
        fsspec.filesystem("memory").pipe(f"/documents/{number:02}.txt.gz", gzip.compress(document.encode()))
    assert texts(tmp_path) == texts(f"{tmp_path}/*.txt") == texts("memory://documents") == documents
    assert texts(hd.Source(tmp_path, format="text")) == [line for line in "".join(documents).split("\n") if line]
    (tmp_path / "notes.md").write_text("# Notes")
    assert texts(tmp_path) == [*documents, "# Notes"]


@pytest.mark.parametrize("width", [40, 72, 120])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_one_hard_wrapped_file_is_refused_until_its_format_is_given(tmp_path, monkeypatch, width, newline):
    text = wrapped(PARAGRAPHS[:8], width).replace("\n", newline)
    (path := tmp_path / "book.txt").write_bytes(text.encode())
    assert texts(hd.Source(path, format="document")) == texts(tmp_path) == [text]
    assert texts(hd.Source(path, format="text")) == [line for line in text.splitlines() if line]
    for shard_bytes in (32 << 20, 2000):
        monkeypatch.setattr("hf_dataprep.pipeline.shards.SHARD_BYTES", shard_bytes)
        with pytest.raises(hd.DataprepError, match='book.txt: its lines are hard-wrapped.*format="document"'):
            hd.dedup(path, on_error="skip")


@pytest.mark.parametrize("kind", ROWS)
@pytest.mark.parametrize("between", ["\n", "\n\n"])
def test_one_file_with_a_row_on_each_line_is_read_so(tmp_path, kind, between):
    (path := tmp_path / "rows.txt").write_text(between.join(ROWS[kind]), encoding="utf-8")
    assert read(path).texts == read(tmp_path).texts == ROWS[kind]


@pytest.mark.parametrize("shard", [SENTENCES, [" ".join(PARAGRAPHS[:100])] * 20], ids=["many lines", "long lines"])
def test_shards_of_lines_do_not_become_giant_rows(tmp_path, shard):
    for name in ("part-0", "part-1"):
        (tmp_path / f"{name}.txt.gz").write_bytes(gzip.compress("\n".join(shard).encode()))
    for name in "abc":
        (tmp_path / f"{name}.txt").write_text("A note.")
    with pytest.raises(hd.DataprepError, match='part-..txt.gz is long for one document.*format="text"'):
        read(tmp_path)
    assert read(hd.Source(tmp_path, format="text")).texts == ["A note."] * 3 + shard * 2


def test_the_summary_says_when_a_folders_text_file_is_read_by_lines(tmp_path):
    (folder := tmp_path / "notes").mkdir()
    (folder / "rows.txt").write_text("One row.\nAnother row.\n")
    assert str(hd.convert(folder)).startswith("Read notes as lines: 1 file (1 text)\n2 rows in")
    (folder / "about.md").write_text("# About")
    assert str(hd.convert(folder)).startswith("Read notes as documents and lines: 2 files (1 document, 1 text)\n3 rows")
    (folder / "more.txt").write_text("A third.\nA fourth.\n")
    assert str(hd.convert(folder)).startswith("Read notes as documents: 3 files (2 text, 1 document)\n3 rows in")
