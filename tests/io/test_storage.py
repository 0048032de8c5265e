"""The guard and the writer, on a disk and in a store that has no rename."""

import itertools
import json
import os
import re
import uuid
import zipfile
from contextlib import suppress

import fsspec
import pyarrow as pa
import pytest
from datasets import load_dataset
from hypothesis import given, settings
from hypothesis import strategies as st

import hf_dataprep as hd
from hf_dataprep.core.workers import Runner
from hf_dataprep.io import guard
from hf_dataprep.io.atomic import NewFile
from hf_dataprep.io.location import Location, public_name
from hf_dataprep.io.writing import finished_folder
from hf_dataprep.pipeline import tables
from hf_dataprep.pipeline.tables import Tables
from hf_dataprep.publish.cards import escape
from tests.support.example_jobs import drop_short
from tests.support.files import ROOT, corpus_rows, folder_bytes, write_rows
from tests.support.processes import python


@pytest.fixture(params=["disk", "store"])
def root(request, tmp_path):
    return Location.parse(tmp_path if request.param == "disk" else f"memory://{uuid.uuid4().hex}/folder")


def put(file, content):
    with fsspec.open(file.url, "wb") as opened:
        opened.write(content)


def contents(folder):
    return {name: (folder / name).read_bytes() for name in folder.files()}


def write(folder, name, overwrite=False, error=None):
    """A finished folder of one file."""
    with finished_folder(folder, overwrite) as draft:
        (draft.path / name).write_text(name)
        report = {"package_version": "1", "rows_left_out": {}, "files": [name, "report.json"]}
        (draft.path / "report.json").write_text(json.dumps(report))
        if error:
            raise error


def test_existing_output_is_replaced_only_on_request_and_only_whole(root):
    write(out := root / "out", "first")
    with pytest.raises(hd.DataprepError, match="`overwrite=True`"):
        write(out, "second")
    with pytest.raises(hd.DataprepError, match="No space left"):
        write(out, "second", True, error=OSError(28, "No space left on device"))
    with pytest.raises(KeyboardInterrupt):
        write(out, "second", True, error=KeyboardInterrupt())
    assert root.files() == {"out/first", "out/report.json"}
    write(out, "second", True)
    assert root.files() == {"out/second", "out/report.json"}


def test_files_that_we_did_not_write_are_moved_aside_not_deleted(root, caplog):
    drop_short(corpus_rows()).save((out := root / "out").url)
    theirs = {"thesis.docx": b"years of work", ".git/HEAD": b"ref", "data/mine.parquet": b"not listed"}
    for name, content in theirs.items():
        put(out / name, content)
    report = (result := drop_short(corpus_rows(5))).report
    result.save(out.url, overwrite=True)
    assert out.files() == set(report["files"]) and contents(root / "out.kept-1") == theirs
    assert "out.kept-1" in caplog.text

    put(other := root / "other" / "report.json", b'{"files": ["report.json"], "of": "another tool"}')
    result.save(other.parent.url, overwrite=True)
    assert b"another tool" in (root / "other.kept-1" / "report.json").read_bytes()


def test_a_result_with_no_rows_never_replaces_one_that_has_some(root):
    empty = drop_short(corpus_rows(5), min_length=10**6)
    drop_short(corpus_rows()).save((out := root / "out").url)
    before = contents(root)
    with pytest.raises(hd.DataprepError, match="has no rows, so it does not replace"):
        empty.save(out.url, overwrite=True)
    assert contents(root) == before
    for _ in range(2):
        empty.save((root / "empty").url, overwrite=True)


class Killed(BaseException):
    pass


def test_a_store_keeps_a_whole_result_wherever_an_overwrite_is_killed(monkeypatch):
    old, new = drop_short(corpus_rows(9)), drop_short(corpus_rows(5))
    store = type(fsspec.filesystem("memory"))
    writes_left = 0

    def mortal(method):
        def write_if_alive(*arguments, **options):
            nonlocal writes_left
            writes_left -= 1
            if writes_left < 0:  # and so is each write of the tidying up
                raise Killed
            return method(*arguments, **options)

        return write_if_alive

    outcomes = []
    for writes in itertools.count():
        out = Location.parse(f"memory://{uuid.uuid4().hex}/out")
        expected = {"old": contents(Location.parse(old.save(out.url)))}
        expected["new"] = contents(Location.parse(new.save(f"memory://{uuid.uuid4().hex}/out")))
        writes_left = writes
        with monkeypatch.context() as patch, suppress(Killed):
            for owner, name in [(store, "cp_file"), (store, "rm_file"), (NewFile, "commit")]:
                patch.setattr(owner, name, mortal(getattr(owner, name)))
            new.save(out.url, overwrite=True)
        if writes_left >= 0:
            break
        was_untouched = contents(out) == expected["old"]
        assert was_untouched or expected["new"] in (contents(out), contents(out.parent / ".out.replacement"))

        (out.parent / ".out.lock").remove_file()  # its process would be dead
        with pytest.raises(hd.DataprepError, match="already exists"):
            old.save(out.url)
        outcomes.append("old" if was_untouched else "new")
        assert contents(out.parent) == {f"out/{name}": content for name, content in expected[outcomes[-1]].items()}
    assert outcomes == sorted(outcomes, reverse=True) and set(outcomes) == {"old", "new"}


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_failed_write_names_its_path(tmp_path):
    write_rows(tmp_path / "rows.jsonl", corpus_rows(3000))
    code = """
import resource
from tests.support.files import corpus_rows
from tests.support.processes import command
import hf_dataprep as hd
kept, fitted = hd.dedup("rows.jsonl"), hd.fit_dsir(corpus_rows(50))
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
messages = []
for write in (lambda: kept.save("rows"), lambda: fitted.save("model"), lambda: command("dedup rows.jsonl --out x")):
    try:
        write()
    except hd.DataprepError as error:
        messages.append(str(error))
print(json.dumps(messages))
"""
    messages = python(f"sys.path.insert(0, {str(ROOT)!r})" + code, tmp_path)
    for message, place in zip(messages, ["rows", "model", ".hf-dataprep-work"], strict=True):
        assert re.search(f"{place}.* was not written: File too large", message)


def test_a_report_cannot_have_files_outside_its_folder_deleted(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (precious := tmp_path / "elsewhere" / "precious").write_text("keep")
    write(out := tmp_path / "out", "first")
    (out / "link").symlink_to(precious.parent)
    files = ["../elsewhere/precious", str(precious), "link/precious"]
    (out / "report.json").write_text(json.dumps({"package_version": "1", "rows_left_out": {}, "files": files}))
    write(out, "second", True)
    assert precious.read_text() == "keep" and (tmp_path / "out.kept-1" / "link").is_symlink()


def test_a_run_that_was_killed_between_its_renames_loses_nothing(tmp_path):
    write(out := tmp_path / "out", "first")
    (out / "notes.txt").write_text("mine")
    out.rename(tmp_path / ".out.replaced-0123abcd")
    with pytest.raises(hd.DataprepError, match="already exists"):
        write(out, "second")
    assert set(folder_bytes(tmp_path)) == {"out/first", "out/notes.txt", "out/report.json"}


@pytest.fixture(scope="module")
def home_of_rows(tmp_path_factory):
    """z/ holds the rows, and links lead to it in several ways."""
    home = tmp_path_factory.mktemp("spellings")
    for folder in ("z/inner", "beside"):
        (home / folder).mkdir(parents=True)
    write_rows(home / "z" / "r.jsonl", corpus_rows(3))
    with zipfile.ZipFile(home / "z" / "r.zip", "w") as archive:
        archive.write(home / "z" / "r.jsonl", "a.jsonl")
    (home / "link").symlink_to("z")
    (home / "beside" / "deep").symlink_to(home / "z" / "inner")
    (home / "beside" / "r.jsonl").symlink_to(home / "z" / "r.jsonl")
    return home


STARTS = st.sampled_from(["", "./", "{home}/", "{home}//", "~/", "file://{home}/", "local://{home}/", "file://./"])
WAYS_TO_Z = st.sampled_from(["z", "link", "beside/../z", "z/inner/..", "beside/deep/..", "./z/."])
READERS = st.sampled_from(["{}/r.jsonl", "{}/*.jsonl", "zip://a.jsonl::{}/r.zip", "zip://*.jsonl::{}/r.zip"])


@settings(max_examples=150)
@given(STARTS, WAYS_TO_Z, READERS, STARTS, WAYS_TO_Z, st.sampled_from(["", "/", "//", "/."]))
def test_no_spelling_of_a_folder_lets_its_input_be_replaced(home_of_rows, start, way, reader, out_start, out_way, end):
    before = folder_bytes(home_of_rows / "z")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home_of_rows)
        patch.setenv("HOME", str(home_of_rows))
        result = drop_short(reader.format((start + way).format(home=home_of_rows)))
        with pytest.raises(hd.DataprepError, match="would replace the input"):
            result.save((out_start + out_way + end).format(home=home_of_rows), overwrite=True)
    assert folder_bytes(home_of_rows / "z") == before and len(result.dataset) == 3


def test_a_linked_input_is_guarded_at_both_ends(home_of_rows):
    result = drop_short(home_of_rows / "beside" / "r.jsonl")
    for out in ("z", "beside"):
        with pytest.raises(hd.DataprepError, match="would replace the input"):
            result.save(home_of_rows / out, overwrite=True)


def test_a_disk_that_ignores_case_does_not_fool_the_guard(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    rows = Location.parse(write_rows(tmp_path / "data" / "x.jsonl", corpus_rows(3)))
    stat = os.stat
    monkeypatch.setattr(os, "stat", lambda path, **options: stat(str(path).replace("/Data", "/data"), **options))
    assert guard.first_held(Location.parse(tmp_path / "Data"), [rows]) == rows
    assert guard.first_held(Location.parse(tmp_path / "Date"), [rows]) is None


def test_what_a_source_folder_holds_is_input_even_if_it_is_not_read(root):
    for split in ("train", "test"):
        put(root / "data" / split / "rows.jsonl", b'{"text": "a row that is long enough"}\n')
    result = drop_short((root / "data").url)
    for out in ("data/test", "data/train", "data"):
        with pytest.raises(hd.DataprepError, match="would replace the input"):
            result.save((root / out).url, overwrite=True)
    for _ in range(2):  # our own output may live there, and be replaced
        result.save((root / "data" / "picked").url, overwrite=True)


def test_a_file_url_names_a_new_folder(tmp_path):
    url = f"file://{tmp_path}/new/out"
    assert drop_short(corpus_rows(3)).save(url) == url
    assert load_dataset(str(tmp_path / "new" / "out"), split="train").to_list() == corpus_rows(3)


def test_destinations_that_cannot_be_written_get_short_errors(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    refusals = {"..": "working", "../file": "is a file", "../file/out": "is a file", "memory://bucket": "whole bucket"}
    refusals |= {
        "simplecache::memory://a/b": "chained URL",
        "https://me:secret@example.org/a": "^https://example.org/a is",
    }
    for out, message in refusals.items():
        with pytest.raises(hd.DataprepError, match=message):
            write(out, "new", True)
    monkeypatch.setattr(os, "access", lambda *_: False)  # the tests may run as root, to whom nothing is read-only
    with pytest.raises(hd.DataprepError, match="here is read-only. Choose another folder"):
        write("out", "new")


def test_large_output_is_split_into_files_and_mapped_in_order(tmp_path, monkeypatch, small_blocks):
    monkeypatch.setattr(tables, "OUTPUT_FILE_BYTES", 2000)
    monkeypatch.setattr(tables, "_ROW_GROUP_BYTES", 500)
    monkeypatch.setattr("hf_dataprep.pipeline.tables._IN_MEMORY_BYTES", 0)
    rows = Tables()
    for start in range(0, 1000, 50):
        rows.add(pa.table({"n": range(start, start + 50)}))
    with finished_folder(out := tmp_path / "out", False) as draft:
        tables.write_parquet(draft, rows)
    assert len(folder_bytes(out)) > 2
    assert load_dataset(str(out), split="train")["n"][:] == rows.to_dataset()["n"][:] == list(range(1000))


def test_a_result_has_files_for_many_workers_and_the_same_ones_for_any(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_LEAST_FILE_BYTES", 20_000)
    monkeypatch.setattr(tables, "_FILES_WANTED", 4)

    def written(num_tables, workers):
        rows = Tables(runner=Runner(workers))
        for start in range(num_tables):
            rows.add(pa.table({"n": range(start, start + 1250)}))  # 10 kB
        with finished_folder(out := tmp_path / f"{num_tables}-{workers}", False) as draft:
            tables.write_parquet(draft, rows)
        return folder_bytes(out)

    assert [len(written(num_tables, 1)) for num_tables in (2, 6, 8, 40)] == [1, 3, 4, 4]
    assert written(12, 1) == written(12, 3)


def test_a_folder_that_does_not_read_back_never_appears(tmp_path):
    kind = pa.dictionary(pa.int8(), pa.string())  # too narrow for the 300 values that the file will hold
    rows = Tables()
    for start in range(0, 300, 100):
        rows.add(pa.table({"c": pa.array(map(str, range(start, start + 100)), kind)}))
    rows.schema = pa.schema({"c": kind})
    refusal = pytest.raises(hd.DataprepError, match="does not read back")
    with refusal, finished_folder(tmp_path / "out", False) as draft:
        tables.write_parquet(draft, rows)
    assert folder_bytes(tmp_path) == {}


def test_names_in_reports_hold_no_secret(tmp_path):
    assert public_name(tmp_path / "a.jsonl") == "a.jsonl"
    assert public_name("https://me:secret@example.org/a.jsonl?token=secret") == "https://example.org/a.jsonl"


@pytest.mark.parametrize("text", ["<img src=x>", "a|b", "[x](y)", "**b** `c` _d_", "{{ 7 }}", "http://x.org", "&lt;"])
def test_text_in_a_card_renders_as_itself(text):
    from markdown_it import MarkdownIt

    tokens = MarkdownIt("js-default", {"html": True}).parse(f"| a |\n|---|\n| {escape(text)} |")
    cell = [token for token in tokens if token.type == "inline"][-1]
    assert [(child.type, child.content) for child in cell.children] == [("text", text)]
