"""The forms that people bring: those that we read, and those for which a message says what to do."""

import gzip
import io
import json
import os
import shutil
import sys
import threading

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hf_dataprep as hd
from hf_dataprep.cli.command import run_command
from hf_dataprep.io.resolve import resolve
from hf_dataprep.io.small_files import read_lines
from hf_dataprep.pipeline.jobs import JOBS
from tests.support.example_jobs import drop_short
from tests.support.files import write_rows
from tests.support.reading import read, write_workbook
from tests.support.releases import skip_before
from tests.support.web import serving

ROWS = [{"text": "one", "n": 1}, {"text": "two", "n": 2}, {"text": "three", "n": 3}]
TEXTS = [row["text"] for row in ROWS]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS).encode()


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("shape", ["columns", "index", "split", "records", "table", "lists", "wrapped"])
def test_json_in_one_object_gives_a_row_for_each_item(tmp_path, monkeypatch, shape, indent):
    monkeypatch.setattr("hf_dataprep.pipeline.shards.SHARD_BYTES", 20)
    frame = pd.DataFrame(ROWS)
    if shape == "lists":
        whole = frame.to_dict("list")
    elif shape == "wrapped":
        whole = {"version": 2, "authors": [{"name": "me"}], "data": ROWS}
    else:
        whole = json.loads((frame.set_index("n") if shape == "table" else frame).to_json(orient=shape))
    (tmp_path / "a.json").write_text(json.dumps(whole, indent=indent) + "\n")
    assert read(tmp_path / "a.json").rows == ROWS


@pytest.mark.parametrize(
    ("row", "text_columns"),
    [
        ({"text": "one", "links": [{"text": "a"}, {"text": "b"}]}, None),
        ({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]}, None),
        ({"prompt": {"role": "user", "content": "a"}, "completion": {"role": "assistant", "content": "b"}}, None),
        ({"doc": {"body": "one"}}, ["doc.body"]),
        ({"pages": [{"text": "a"}, {"text": "b"}]}, ["pages"]),
    ],
)
def test_an_object_that_is_a_row_stays_one(tmp_path, row, text_columns):
    assert read(write_rows(tmp_path / "a.json", [row]), text_columns).rows == [row]


def test_doubtful_json_shapes_are_named(tmp_path):
    path = write_rows(tmp_path / "a.json", [{"text": ["a", "b"], "n": [1, 2]}])
    assert read(path).texts == ["a", "b"]
    assert read(hd.Source(path, format="jsonl")).texts == ["a\n\nb"]
    write_rows(path, [{"text": ["a", "b"]}])
    with pytest.raises(hd.DataprepError, match="a.json: it is one object with a list under 'text'.*format="):
        read(path)
    assert read(hd.Source(path, format="json")).texts == ["a", "b"]
    assert read(hd.Source(path, format="jsonl")).texts == ["a\n\nb"]
    write_rows(path, [{"train": ROWS, "test": ROWS}])
    with pytest.raises(hd.DataprepError, match="a.json: it is one object with several lists of rows: train, test"):
        read(path)
    write_rows(path, [{"data": [{"body": "a"}, {"body": "b"}]}])
    with pytest.raises(hd.DataprepError, match="Its columns are: body"):
        read(path)
    assert read(path, ["body"]).texts == ["a", "b"]


def test_a_spreadsheet_gives_what_its_csv_file_would(tmp_path, caplog):
    cells = [[], ["Export of May"], ["id", "Text"], ["007", "two\nlines"], [], [8, 2024], [1.5, None]]
    found = read(write_workbook(tmp_path / "a.XLSX", Rows=cells))
    assert found.rows == [{"id": "007", "Text": "two\nlines"}, {"id": "8", "Text": "2024"}, {"id": "1.5", "Text": ""}]
    assert "the header is on line 3" in caplog.text
    assert read(hd.Source(tmp_path / "a.XLSX", header_line=4), ["007"]).texts == ["8", "1.5"]


def test_the_sheets_that_have_the_text_are_read(tmp_path, caplog):
    sheets = {"About": [["Made by me"]], "May": [["text"], ["a"]], "Empty": [], "June": [["n", "text"], [1, "b"]]}
    path = write_workbook(tmp_path / "a.xlsx", **sheets)
    assert read(tmp_path).texts == ["a", "b"] and "of its 3 sheets, reading 'May', 'June'" in caplog.text
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(hd.DataprepError, match="a.xlsx.*damaged file"):
        read(path)


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_standard_input(monkeypatch, name):
    def piped(content, **settings):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        return read(hd.Source(name, **settings))

    assert piped(LINES).rows == piped(gzip.compress(LINES)).rows == piped(json.dumps(ROWS).encode()).rows == ROWS
    with pytest.raises(hd.DataprepError, match="standard input: it is not JSON.*format="):
        piped(b"one\ntwo\n")
    assert piped(b"one\ntwo\n", format="text").texts == ["one", "two"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_parquet_through_a_pipe(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), content := io.BytesIO())
    os.mkfifo(pipe := tmp_path / "a.parquet")
    threading.Thread(target=pipe.write_bytes, args=[content.getvalue()], daemon=True).start()
    assert read(pipe).rows == ROWS


WARC = gzip.compress(b"WARC/1.0\r\nWARC-Type: warcinfo\r\n\r\n")
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


@pytest.mark.parametrize("format", [None, "text", "jsonl", "csv"])
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"%PDF-1.7\n1 0 obj\n", "a PDF. Name it .pdf"),
        ("a.jsonl", POINTER, "a Git LFS pointer.*git lfs pull"),
        ("a.parquet", POINTER, "a Git LFS pointer"),
        ("a.xlsx", POINTER, "a Git LFS pointer"),
        ("a.txt.gz", WARC, "a web archive. Name it .warc"),
    ],
    ids=["pdf", "jsonl", "parquet", "xlsx", "warc"],
)
def test_a_file_that_we_do_not_read_is_named_for_what_it_is(tmp_path, name, content, message, format):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(hd.DataprepError, match=f"{name}: it is {message}"):
        read(hd.Source(tmp_path / name, format=format), on_error="skip")


@pytest.mark.parametrize(("kind", "called"), [("zip", "zip"), ("tar", "tar"), ("gztar", "tar")])
def test_an_archive_is_read_unless_it_is_named_as_a_table(tmp_path, kind, called):
    (tmp_path / "rows").mkdir()
    write_rows(tmp_path / "rows" / "a.jsonl", ROWS)
    archive = shutil.make_archive(tmp_path / "packed" / "a", kind, tmp_path / "rows")
    assert read(archive).rows == read(tmp_path / "packed").rows == ROWS
    with pytest.raises(hd.DataprepError, match=f"is a {called} archive. Name it"):
        read(shutil.copy(archive, tmp_path / "a.jsonl"))


@pytest.mark.parametrize("inside", ["a.jsonl", "*.jsonl", ""])
def test_files_inside_a_zip_archive_by_url(tmp_path, inside):
    (tmp_path / "rows").mkdir()
    write_rows(tmp_path / "rows" / "a.jsonl", ROWS)
    url = f"zip://{inside}::{shutil.make_archive(tmp_path / 'a', 'zip', tmp_path / 'rows')}"
    assert read(url).rows == ROWS
    assert resolve(url)[0].version() == resolve(url)[0].version() is not None


def test_parquet_under_another_name_or_with_a_repeated_column(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "a.csv")
    with pytest.raises(hd.DataprepError, match='a Parquet file.*format="parquet"'):
        read(tmp_path / "a.csv")
    assert read(hd.Source(tmp_path / "a.csv", format="parquet")).rows == ROWS
    twice = pa.table([["a"], ["b"]], names=["text", "text"])
    pq.write_table(twice, tmp_path / "a.parquet")
    for source in (tmp_path / "a.parquet", twice, pd.DataFrame([["a", "b"]], columns=["text", "text"])):
        with pytest.raises(hd.DataprepError, match="it has the column 'text' twice. Rename one"):
            read(source)


def test_a_format_is_obeyed(tmp_path):
    (path := tmp_path / "a.jsonl").write_bytes(LINES)
    assert read(hd.Source(path, format="text")).texts == LINES.decode().splitlines()
    assert read(hd.Source(path, format="document")).texts == [LINES.decode()]


@pytest.mark.parametrize(("encoding", "text"), [("cp1252", "naïve"), ("gbk", "机器学习" * 4)])
def test_a_code_page_that_would_garble_utf8_is_refused(tmp_path, encoding, text):
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert read(hd.Source(tmp_path, encoding=encoding)).texts == [text]
    (tmp_path / "b.txt").write_bytes(b"plain\n" * 3 + text.encode())
    with pytest.raises(hd.DataprepError, match=f"b.txt: it is UTF-8, which {encoding} would garble"):
        read(hd.Source(tmp_path, encoding=encoding), on_error="skip")


def test_an_encoding_is_obeyed(tmp_path):
    (path := tmp_path / "a.txt").write_bytes("学习".encode("gbk"))  # by chance, valid UTF-8 too
    assert read(hd.Source(path, encoding="gbk")).texts == read_lines(hd.Source(path, encoding="gbk")) == ["学习"]
    for unicode in ("utf-8-sig", "utf-16"):  # a byte-order mark leaves no doubt
        path.write_bytes("学习".encode(unicode))
        assert read(hd.Source(path, encoding="gbk")).texts == ["学习"]


@pytest.mark.parametrize("validator", ["ETag", "Last-Modified", None])
def test_a_file_on_the_web_that_changes_gives_its_new_rows(tmp_path, validator):
    file = {}
    versions = []
    with serving(file) as url:
        for number, content in enumerate([LINES, LINES * 3, LINES.replace(b"one", b"uno") * 3]):
            file.update(content=content, headers={validator: f'"{number}"'} if validator else {})
            kept = drop_short(url, 1, engine=hd.Engine(work_dir=tmp_path / "work"))
            assert kept.dataset.to_list() == [json.loads(line) for line in content.splitlines()]
            versions.append(resolve(url)[0].version())
        assert resolve(url)[0].version() == versions[-1]
    if validator == "Last-Modified":
        skip_before("fsspec", "2025.9", "does not pass that header on, so the file has no version")
    if validator:
        assert versions[0] != versions[1] != versions[2]
    else:
        assert versions == [None] * 3


def test_a_small_file_at_a_url_shows_no_password():
    with serving({"content": b"caf\xe9\n", "headers": {}}) as url:
        with_password = url.replace("//", "//me:secret@")
        with pytest.raises(hd.DataprepError, match="line 1: invalid UTF-8") as error:
            read_lines(with_password)
        assert "secret" not in str(error.value)
        assert read_lines(hd.Source(with_password, encoding="cp1252")) == ["café", ""]


def select_by_command(out, raw, target, **flags):
    """The texts that the command picks when it is asked for three."""
    run_command(JOBS["select"], {"raw": [str(raw)], "target": [str(target)], "count": 3, "out": str(out), **flags})
    return sorted(read(out).texts)


def test_the_command_gives_its_format_to_the_sources_whose_names_leave_it_open(tmp_path):
    corpus = write_rows(tmp_path / "corpus.jsonl", [{"text": f"{text} café"} for text in TEXTS])
    (tmp_path / "notes.md").write_bytes("one café\ntwo\n".encode())
    found = select_by_command(tmp_path / "out", corpus, tmp_path / "notes.md", format="text")
    assert found == ["one café", "three café", "two café"]
    (tmp_path / "notes.dat").write_text("one\n")
    with pytest.raises(hd.DataprepError, match="notes.dat: its name does not tell its format. Set --format to"):
        select_by_command(tmp_path / "other", corpus, tmp_path / "notes.dat")
    assert select_by_command(tmp_path / "other", corpus, tmp_path / "notes.dat", format="text") == found
    with pytest.raises(hd.DataprepError, match="out holds tables, such as data/train.*--format document would read"):
        select_by_command(tmp_path / "third", tmp_path / "out", tmp_path / "notes.md", format="document")


def test_the_command_selects_a_nested_column_from_standard_input(tmp_path, monkeypatch):
    path = write_rows(tmp_path / "a.jsonl", [{"doc": {"body": text}} for text in TEXTS])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    values = {"raw": ["-"], "target": [str(path)], "count": 3, "text_columns": ["doc.body"]}
    run_command(JOBS["select"], values | {"out": str(tmp_path / "out")})
    assert sorted(read(tmp_path / "out", ["doc.body"]).texts) == sorted(TEXTS)
