"""The table of formats takes a new one in one edit, and a job decodes each file once, on the workers."""

import bz2
import gzip
import json
import threading
from pathlib import Path

import pandas as pd
import pytest

import hf_dataprep as hd
from hf_dataprep.core.kernels import ALWAYS_KERNELS
from hf_dataprep.core.workers import Runner
from hf_dataprep.io.arrow import Problem
from hf_dataprep.io.formats import streams, table
from hf_dataprep.pipeline.corpus import Corpus
from tests.support.files import corpus_rows, target_rows, write_rows
from tests.support.processes import python
from tests.support.reading import ReadTexts, read

NEW_FORMAT = """
import threading

PARSED_ON = []

def _cues(content):
    PARSED_ON.append(threading.current_thread().name)
    return [{"text": cue} for cue in content.decode().split("@@")]

FORMATS = {
    format.name: format
    for format in [
        Format.of_documents("cues", ["cue"], _cues, is_text=True),
"""
JOBS_WITH_THE_EDITED_TABLE = """
import importlib.util
spec = importlib.util.spec_from_file_location("hf_dataprep.io.formats.table", "edited_table.py")
table = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(table)

from hf_dataprep.cli import app
for line in ["shelf --out by_name", "unnamed/ --format cues --out by_option"]:
    app(f"select {line} --target target.jsonl --count 5 --workers 2".split(), standalone_mode=False)
print(json.dumps(table.PARSED_ON))
"""


def test_a_format_is_added_by_one_edit_and_each_document_is_parsed_once_on_a_worker(tmp_path):
    start_of_table = NEW_FORMAT[NEW_FORMAT.index("FORMATS") : NEW_FORMAT.index("        Format.of")]
    (tmp_path / "edited_table.py").write_text(Path(table.__file__).read_text().replace(start_of_table, NEW_FORMAT))
    texts = [row["text"] for row in corpus_rows()]
    quarters = ["@@".join(texts[start : start + 50]) for start in range(0, 200, 50)]
    files = {
        "shelf/a.cue": quarters[0].encode(),
        "shelf/b.CUE": quarters[1].encode("utf-16"),
        "shelf/c.cue.gz": gzip.compress(quarters[2].encode()),
        "shelf/d/e.cue": quarters[3].encode(),
        "unnamed/all.dat": "@@".join(texts).encode(),
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    write_rows(tmp_path / "target.jsonl", target_rows())

    parsed_on = python(JOBS_WITH_THE_EDITED_TABLE, tmp_path, environment={ALWAYS_KERNELS: ""})
    assert len(parsed_on) == len(files) and "MainThread" not in parsed_on
    expected = hd.select([{"text": text} for text in texts], target_rows(), 5).dataset["text"]
    assert read(tmp_path / "by_name").texts == read(tmp_path / "by_option").texts == list(expected)


def test_a_document_that_its_parser_refuses_is_one_bad_row(tmp_path, monkeypatch):
    def parse(content):
        if content == b"scan":
            return [Problem("no text layer", "Run OCR on it.", is_expected=True)]
        return [{"text": json.loads(content.removeprefix(b"%PDF-1."))}]

    monkeypatch.setitem(table.FORMATS, "paper", table.Format.of_documents("paper", [], parse))
    for name, content in {"a": b'%PDF-1."one"', "b": b"{oops", "c": b"scan", "d": b'"two"'}.items():
        (tmp_path / name).write_bytes(content)
    source = hd.Source(tmp_path, format="paper")
    texts, rows, corpus = read(source, on_error="skip")
    assert texts == [row["text"] for row in rows] == ["one", "two"]
    assert corpus.ledger.left_out == {"damaged file": 1, "no text layer": 1}
    with pytest.raises(hd.DataprepError, match="b, row 1: damaged file.*JSONDecodeError"):
        read(source)


@pytest.fixture
def decompressed_on(monkeypatch):
    """The thread of each opening of a compressed file."""
    threads = []
    xopen = streams.xopen

    def watched(file, *others, **options):
        if file.peek(3) == b"BZh":
            threads.append(threading.current_thread())
        return xopen(file, *others, **options)

    monkeypatch.setattr(streams, "xopen", watched)
    return threads


def saved_as(form, rows):
    if form == "csv":
        return pd.DataFrame(rows).to_csv(index=False)
    if form == "json":  # a key that no pick has must not become a column
        return json.dumps([*rows, {"text": "", "rare": 1.5}, "no row"])
    return "\n".join(row["text"] if form == "txt" else json.dumps(row) for row in rows)


@pytest.mark.parametrize(
    ("form", "room", "times"), [("jsonl", 2000, 3), *((form, 1 << 30, 1) for form in ("jsonl", "json", "csv", "txt"))]
)
def test_select_decompresses_once_while_there_is_room(tmp_path, monkeypatch, decompressed_on, form, room, times):
    monkeypatch.setattr("hf_dataprep.io.formats.blocks.BLOCK_BYTES", 5000)
    monkeypatch.setattr("hf_dataprep.io.formats.streams.READ_BYTES", 2000)
    monkeypatch.setattr("hf_dataprep.pipeline.shards._MOST_KEPT_BYTES", room)
    content = saved_as(form, corpus_rows()).encode()
    (tmp_path / f"a.{form}").write_bytes(content)
    (tmp_path / f"a.{form}.bz2").write_bytes(bz2.compress(content))

    plain, packed = (
        hd.select(tmp_path / name, target_rows(), 5, workers=2, on_error="skip")
        for name in (f"a.{form}", f"a.{form}.bz2")
    )
    assert packed.dataset.to_list() == plain.dataset.to_list()
    assert packed.report["rows_left_out"] == plain.report["rows_left_out"]
    assert len(decompressed_on) == times and threading.main_thread() not in decompressed_on


def test_a_kept_file_that_changes_is_noticed(tmp_path):
    file = tmp_path / "a.txt.gz"
    file.write_bytes(gzip.compress(b"one\n"))
    corpus = read(file).corpus
    file.write_bytes(gzip.compress(b"another\n"))
    with pytest.raises(hd.DataprepError, match="changed while"):
        list(corpus.scan(ReadTexts()))


def test_compressed_files_that_are_read_side_by_side_keep_their_order(tmp_path, small_shards):
    rows = corpus_rows(600)
    parts = [rows[:400], rows[400:410], rows[410:550], rows[550:]]
    files = [tmp_path / f"{number}.jsonl.gz" for number in range(len(parts))]
    for file, part in zip(files, parts, strict=True):
        file.write_bytes(gzip.compress(saved_as("jsonl", part).encode(), compresslevel=0))

    def texts(work_dir):
        corpus = Corpus(files, runner=Runner(3, hd.Engine(work_dir=tmp_path / work_dir)))
        assert len(corpus.shards) > 2
        return [text for scanned in corpus.scan(ReadTexts()) for text in scanned.value]

    assert texts("work") == [row["text"] for row in rows]

    # The later file's bad row is met first, and the earlier one's is reported.
    for number in (0, 3):
        files[number].write_bytes(gzip.compress(saved_as("jsonl", [*parts[number], 1]).encode(), compresslevel=0))
    with pytest.raises(hd.DataprepError, match="0.jsonl.gz, line 401: not a JSON object"):
        texts("other")
