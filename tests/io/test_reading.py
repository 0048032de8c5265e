import bz2
import csv
import gzip
import io
import json
import lzma
import random
import sys

import fsspec
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import xxhash
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st

import hf_dataprep as hd
from hf_dataprep.pipeline.corpus import Corpus
from tests.support.example_jobs import drop_short
from tests.support.files import write_rows
from tests.support.processes import python
from tests.support.reading import ReadTexts, read

pytestmark = pytest.mark.usefixtures("small_blocks")

ROWS = [{"id": f"{i:03}", "day": "2024-01-02", "text": f'Café {i}, "so";\nمی‌خواهم\tend'} for i in range(40)]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def as_csv(delimiter=",", newline="\n"):
    writer = csv.DictWriter(text := io.StringIO(), list(ROWS[0]), delimiter=delimiter, lineterminator=newline)
    writer.writeheader()
    writer.writerows(ROWS)
    return text.getvalue()


FILES = {
    "a.jsonl": LINES.encode(),
    "upper.JSONL.GZ": gzip.compress(LINES.encode()),
    "members.jsonl.gz": gzip.compress(LINES.encode()[:500]) + gzip.compress(LINES.encode()[500:]),
    "a.jsonl.bz2": bz2.compress(LINES.encode()),
    "a.jsonl.xz": lzma.compress(LINES.encode()),
    "a.jsonl.zst": pa.compress(LINES.encode(), "zstd", asbytes=True),
    "gzip-unsaid.jsonl": gzip.compress(LINES.encode()),
    "parallel.jsonl.zst": b"P*M\x18\4\0\0\0size" + pa.compress(LINES.encode(), "zstd", asbytes=True),
    "plain-in-spite-of-its-name.jsonl.gz": LINES.encode(),
    "mac.jsonl": LINES.replace("\n", "\r").encode(),
    "mac.json": json.dumps({"data": ROWS}, indent=2).replace("\n", "\r").encode(),
    "utf32.jsonl": LINES.encode("utf-32"),
    "lines.json": LINES.encode(),
    "windows.jsonl": LINES.replace("\n", "\r\n\r\n").rstrip().encode("utf-8-sig"),
    "utf16.jsonl": LINES.encode("utf-16"),
    "array.json": json.dumps(ROWS).encode(),
    "array.jsonl": json.dumps(ROWS, indent=2, ensure_ascii=False).encode(),
    "spread.json": "\n".join(json.dumps(row, indent=2) for row in ROWS).encode(),
    "a.csv": as_csv().encode(),
    "excel.csv": ("sep=;\r\n" + as_csv(";", "\r\n") + ";;\r\n").encode("utf-8-sig"),
    "semicolons.csv": as_csv(";").encode(),
    "a.tsv.gz": gzip.compress(as_csv("\t").encode("utf-16")),
}


@pytest.mark.parametrize("name", FILES)
def test_every_text_format_gives_the_same_untyped_rows(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    texts, rows, corpus = read(tmp_path / name)
    assert rows == ROWS
    assert texts == [row["text"] for row in ROWS]
    assert corpus.describe()[0]["digest"].startswith("xxh3-128:")


def test_columnar_files_folders_globs_urls_and_objects(tmp_path):
    table = pa.Table.from_pylist(ROWS)
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=7)
    pyarrow.feather.write_feather(table, tmp_path / "a.arrow")
    Dataset(table).save_to_disk(tmp_path / "saved")
    (folder := tmp_path / "odd [1]" / "deep").mkdir(parents=True)
    halves = [write_rows(folder / "1.jsonl", ROWS[:9]), write_rows(folder / "2.jsonl", ROWS[9:])]
    (folder / "README.md").write_text("not data")
    (folder / "._1.jsonl").write_bytes(b"\0\5")
    fsspec.filesystem("memory").pipe("/bucket/a.jsonl.gz", FILES["upper.JSONL.GZ"])
    views = table.cast(pa.schema(dict.fromkeys(table.column_names, pa.string_view())))
    files = [tmp_path / "a.parquet", tmp_path / "a.arrow", tmp_path / "saved", folder.parent, f"{tmp_path}/odd*/**"]
    urls = ["memory://bucket", "memory://bucket/*.gz", "memory://bucket/a.jsonl.gz", f"file://{tmp_path}/a.arrow"]
    objects = [table, views, Dataset(table), Dataset(table).to_iterable_dataset(), ROWS, iter(ROWS), table.to_pandas()]
    for source in [*files, halves, iter(halves), [halves[0], ROWS[9:]], *urls, *objects]:
        assert read(source)[1] == ROWS, source
    assert [(entry["first_row"], entry["rows"]) for entry in read(halves)[2].describe()] == [(0, 9), (9, 31)]


def test_files_of_one_name_are_told_apart_in_the_report(tmp_path):
    for language in ("fa", "en"):
        (tmp_path / language / "v1").mkdir(parents=True)
        write_rows(tmp_path / language / "v1" / "train.jsonl", ROWS)
    assert [entry["name"] for entry in read(tmp_path)[2].describe()] == ["en/v1/train.jsonl", "fa/v1/train.jsonl"]


def test_a_web_url(hub):
    hub.add("dataset", "me/rows", {"a.jsonl.gz": FILES["upper.JSONL.GZ"]})
    url = f"{hub.url}/datasets/me/rows/resolve/main"
    assert read(f"{url}/a.jsonl.gz?key=secret")[1] == ROWS
    with pytest.raises(hd.DataprepError, match="no such file"):
        read(f"{url}/b.jsonl")


def test_hub_datasets_by_config_and_split(hub, tmp_path):
    files = [{"split": split, "path": f"fa/{split}.*"} for split in ("train", "test")]
    configs = [{"config_name": "en", "data_files": "en/*"}, {"config_name": "fa", "data_files": files}]
    content = {
        "README.md": f"---\n{json.dumps({'configs': configs})}\n---\n".encode(),
        "en/train.csv": b"id,text\n001,english\n",
        "fa/train.csv": b"id,text\n002,train\n",
        "fa/test.csv": b"id,text\n007,test\n",
    }
    hub.add("dataset", "me/corpus", content)
    hub.add("dataset", "me/lines", {"train.txt": b"one line\n"})
    code = """
import hf_dataprep as hd
def rows(source):
    try:
        return hd.select(source, [{"text": "test"}], 1).dataset.remove_columns("dsir_weight")[0]
    except hd.DataprepError as error:
        return str(error)
sources = ["me/corpus:fa:test", hd.Source("me/corpus", config="en"), "me/lines", "me/corpus:fa:dev", "me/absent"]
print(json.dumps([rows(source) for source in sources]))
"""
    found = python(code, tmp_path, environment=hub.environment(tmp_path))
    assert found[:3] == [{"id": "007", "text": "test"}, {"id": "001", "text": "english"}, {"text": "one line"}]
    assert "train, test" in found[3]
    assert "me/absent is not a local path" in found[4]


def test_text_files_by_line_or_whole(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(b" one\r\n\r\n  \ntwo")
    assert read(path)[0] == [" one", "two"]
    assert read(hd.Source(path, format="document"))[0] == [" one\r\n\r\n  \ntwo"]
    path.write_bytes("one\ncafé".encode("cp1252"))
    with pytest.raises(hd.DataprepError, match=r"a.txt, line 2: invalid UTF-8.*encoding="):
        read(path)
    assert read(hd.Source(path, encoding="cp1252"))[0] == ["one", "café"]


SCALARS = st.none() | st.booleans() | st.integers(-(2**40), 2**40) | st.floats(allow_nan=False) | st.text(max_size=4)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from("xy"), inner), max_leaves=5
)


@given(st.lists(st.dictionaries(st.sampled_from("abc"), VALUES), min_size=1, max_size=30))
def test_late_keys_and_changing_types_keep_their_values(tmp_path, extras):
    rows = [{"text": "some words " * 5, **extra} for extra in extras]
    names = {name for row in rows for name in row}
    assert read(write_rows(tmp_path / "a.jsonl", rows))[1] == [dict.fromkeys(names) | row for row in rows]


BAD_LINES = {
    b'{"text": "cut': "invalid JSON",
    b'{"text": "a"} {"text": "b"}': "invalid JSON",
    b'"words"': "not a JSON object",
    b'{"text": "ok", "other": "\xff"}': "invalid UTF-8",
    b'{"text": "\\ud800"}': "lone surrogate",
    b'{"text": "ok", "other": "\\udc00"}': "lone surrogate",
    b'{"text": 5}': "not text",
    b'{"text": "a", "b": ' + b"[" * 100_000 + b"]" * 100_000 + b"}": "nested too deeply",
    b'{"text": "a", "b": Inf}': "invalid JSON",
    b'{"text": "a", "b": ' + b"[" * 200 + b"]" * 200 + b"}": "nested too deeply",
    b'{"text": "a", "b": ' + b"[" * 300 + b"]" * 300 + b"}": "nested too deeply",
}


@pytest.mark.parametrize(("line", "reason"), BAD_LINES.items(), ids=range(len(BAD_LINES)))
def test_a_bad_line_is_named_or_skipped_and_counted(tmp_path, line, reason):
    lines = [b'{"text": "%d"}' % number for number in range(60)]
    (path := tmp_path / "a.jsonl").write_bytes(b"\n".join([*lines[:35], line, *lines[35:]]))
    with pytest.raises(hd.DataprepError, match=f"a.jsonl, line 36: {reason}"):
        read(path)
    _, rows, corpus = read(path, on_error="skip")
    assert rows == [{"text": str(number)} for number in range(60)]
    assert corpus.ledger.left_out == {reason: 1}
    assert corpus.ledger.skipped[0]["index"] == 35


@pytest.mark.parametrize("name", ["upper.JSONL.GZ", "a.jsonl.bz2", "a.jsonl.xz", "a.jsonl.zst", "array.json"])
def test_a_truncated_file_is_never_taken_for_a_whole_one(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name][:-20])
    with pytest.raises(hd.DataprepError, match=rf"{name}, line \d+: damaged file"):
        read(tmp_path / name)
    _, rows, corpus = read(tmp_path / name, on_error="skip")
    assert rows == ROWS[: len(rows)]
    assert corpus.ledger.left_out == {"damaged file": 1}


def test_an_unclosed_quote_costs_one_row_and_bare_tsv_none(tmp_path):
    (tmp_path / "a.csv").write_text('id,text\n1,"open\n2,fine\n3,too,many\n4,fine\n')
    with pytest.raises(hd.DataprepError, match="line 2: malformed CSV row"):
        read(tmp_path / "a.csv")
    _, rows, corpus = read(tmp_path / "a.csv", on_error="skip")
    assert [row["id"] for row in rows] == ["2", "4"]
    assert [entry["place"] for entry in corpus.ledger.skipped] == ["line 2", "line 4"]
    (tmp_path / "a.tsv").write_text('id\ttext\n1\t"Hi," he said\n2\t"open\n3\tplain\n')
    assert read(tmp_path / "a.tsv")[0] == ['"Hi," he said', '"open', "plain"]
    (tmp_path / "a.tsv").write_text('id\ttext\n1\t"open\n2\tplain\n3\t6 foot 2"\n4\t"two\nlines"\n')
    assert read(tmp_path / "a.tsv")[0] == ['"open', "plain", '6 foot 2"', "two\nlines"]


def test_an_oversized_row_is_refused_and_reading_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_dataprep.io.formats.blocks.MAX_ROW_BYTES", 1000)
    (tmp_path / "a.txt").write_text("one\n" + "x" * 5000 + "\nthree\n")
    texts, _, corpus = read(tmp_path / "a.txt", on_error="skip")
    assert texts == ["one", "three"]
    assert [(entry["place"], entry["reason"]) for entry in corpus.ledger.skipped] == [("line 2", "row too large")]


def test_a_file_that_changes_between_passes_is_noticed(tmp_path):
    corpus = Corpus(write_rows(tmp_path / "a.jsonl", ROWS))
    list(corpus.scan(ReadTexts()))
    write_rows(tmp_path / "a.jsonl", ROWS[::-1])
    with pytest.raises(hd.DataprepError, match="changed while"):
        list(corpus.scan(ReadTexts()))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.jsonl", "no such file"),
        (["some text", "more text"], "A string is a location"),
        ({"train": []}, "Pass one split"),
        (5, "got int"),
        (sys.executable, "format="),
    ],
)
def test_bad_sources(source, message):
    with pytest.raises(hd.DataprepError, match=message):
        read(source)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"BZh is how it starts\n", ["BZh is how it starts"]),
        (b"a\0 stray zero\n", ["a\0 stray zero"]),
        ("да и нет\nя и ты\n".encode("utf-16-le"), ["да и нет", "я и ты"]),
    ],
)
def test_text_that_starts_like_something_else(tmp_path, content, expected):
    (tmp_path / "a.txt").write_bytes(content)
    assert read(tmp_path / "a.txt").texts == expected


def test_a_damaged_second_stream_is_not_taken_for_the_end(tmp_path):
    noise = random.Random(0).randbytes(20_000)
    (tmp_path / "a.jsonl.bz2").write_bytes(bz2.compress(LINES.encode()) + b"XX" + bz2.compress(noise)[2:])
    with pytest.raises(hd.DataprepError, match="damaged file"):
        read(tmp_path / "a.jsonl.bz2")


@pytest.mark.parametrize("name", ["a.jsonl", "windows.jsonl", "a.parquet"])
def test_a_file_that_is_read_in_spans_gives_the_same_rows(tmp_path, monkeypatch, name):
    monkeypatch.setattr("hf_dataprep.pipeline.shards.SHARD_BYTES", 700)
    if name in FILES:
        (tmp_path / name).write_bytes(FILES[name])
    else:
        pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / name, row_group_size=7)
    _, rows, corpus = read(tmp_path / name)
    assert rows == ROWS and len(corpus.shards) > 3


def test_lines_are_numbered_through_spans(tmp_path, small_shards):
    (tmp_path / "a.jsonl").write_text(f"{LINES}\n{LINES}{{\n{LINES}")
    with pytest.raises(hd.DataprepError, match="line 82: invalid JSON"):
        read(tmp_path / "a.jsonl")


@pytest.mark.parametrize("name", ["a.jsonl", "upper.JSONL.GZ", "a.jsonl.zst", "a.csv", "a.parquet"])
def test_the_digest_is_that_of_the_stored_bytes(tmp_path, name):
    if name in FILES:
        (tmp_path / name).write_bytes(FILES[name])
    else:
        pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / name, row_group_size=7)
    digest = xxhash.xxh3_128_hexdigest((tmp_path / name).read_bytes())
    assert read(tmp_path / name).corpus.describe()[0]["digest"] == f"xxh3-128:{digest}"


def test_results_are_sources_if_they_hold_rows():
    assert read([drop_short(ROWS[:9]), ROWS[9:]]).rows == read(drop_short(ROWS)).rows == ROWS
    with pytest.raises(hd.DataprepError, match="holds no rows"):
        read(hd.fit_dsir(ROWS))
