"""The table of formats takes a new one in one edit, and a job decodes each file once, on the workers."""

import bz2
import gzip
import json
import threading
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import hf_dataprep as hd
from hf_dataprep.core.workers import Runner
from hf_dataprep.io.formats import streams, table
from hf_dataprep.pipeline.corpus import Corpus
from tests.support.files import corpus_rows, target_rows
from tests.support.processes import python
from tests.support.reading import ReadTexts, read

START_OF_TABLE = "    for format in [\n"
NEW_FORMAT = 'Format.of_documents("cues", ["cue"], "our_cues:cue_text"),\n'
JOBS_WITH_THE_EDITED_TABLE = """
import importlib.util
spec = importlib.util.spec_from_file_location("hf_dataprep.io.formats.table", "edited_table.py")
table = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(table)

from hf_dataprep.cli import app
for line in ["shelf --out by_name", "unnamed/ --format cues --out by_option"]:
    app(f"convert {line}".split(), standalone_mode=False)
print("null")
"""


def test_a_format_is_added_by_one_edit(tmp_path):
    edited = Path(table.__file__).read_text().replace(START_OF_TABLE, START_OF_TABLE + NEW_FORMAT)
    files = {
        "edited_table.py": edited.encode(),
        "our_cues.py": b"def cue_text(content): return content.decode().replace('@@', ' ')",
        "shelf/a.cue": b"one@@two",
        "shelf/b.CUE": b"three@@four",
        "shelf/c/d.cue.gz": gzip.compress(b"five@@six"),
        "unnamed/all.dat": b"seven@@eight",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    python(JOBS_WITH_THE_EDITED_TABLE, tmp_path)
    assert read(tmp_path / "by_name").texts == ["one two", "three four", "five six"]
    assert read(tmp_path / "by_option").texts == ["seven eight"]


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


def test_a_zstd_file_is_decompressed_once_for_two_scans(tmp_path, monkeypatch):
    file = tmp_path / "a.txt.zst"
    file.write_bytes(pa.compress(b"one\n", "zstd", asbytes=True))
    corpus = read(file).corpus
    monkeypatch.setattr("hf_dataprep.io.formats.streams.xopen", lambda *_, **__: pytest.fail("decompressed again"))
    assert len(list(corpus.scan(ReadTexts()))) == 1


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
