"""Test and validation rows are read only where they are named."""

import fsspec
import pytest

import hf_dataprep as hd
from tests.support.chats import byte_tokenizer
from tests.support.files import write_rows
from tests.support.reading import read, write_workbook

HELD_OUT = [
    *("test.jsonl", "Test data.jsonl", "news_test.jsonl", "newsTest.jsonl", "test1.jsonl", "testset.jsonl"),
    *("valid.jsonl", "val.en.jsonl", "dev-v2.0.jsonl", "eval.jsonl", "held-out.jsonl", "holdout.jsonl"),
    *("newstest2014.jsonl", "devtest.jsonl", "train_val.jsonl", "data/validation-00000-of-00002.jsonl"),
    *("en/testing/a.jsonl", "test-clean/a.jsonl", "split=test/a.jsonl", "test/data/train-00000.jsonl"),
]
INNOCENT = ["latest.jsonl", "contest/a.jsonl", "developers.jsonl", "values.jsonl", "train_test_split/train.jsonl"]


def write_named(folder, names):
    """Each file's one row is its name."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".jsonl"):
            write_rows(folder / name, [{"text": name}])
        else:
            (folder / name).write_text(name)


def texts(source):
    return read(source).texts


@pytest.mark.parametrize("name", HELD_OUT)
def test_a_held_out_file_is_passed_over_and_named(tmp_path, caplog, name):
    write_named(tmp_path, [name, "extra.jsonl", *INNOCENT])
    for source in (tmp_path, f"{tmp_path}/**/*.jsonl"):
        caplog.clear()
        assert texts(source) == sorted(["extra.jsonl", *INNOCENT])
        assert f"not reading {name}," in caplog.text
    assert texts(tmp_path / name) == [name]


def test_a_job_leaves_out_the_test_file_but_checks_against_it(tmp_path):
    for name in ("train", "test", "extra"):
        write_rows(tmp_path / f"{name}.jsonl", [{"text": f"The {name} file has a {name} row of {name} words in it."}])
    assert [one["name"] for one in hd.tokenize(tmp_path, byte_tokenizer()).report["inputs"]] == [
        "extra.jsonl",
        "train.jsonl",
    ]
    rows = [{"text": "Some other sentence altogether."}, *read(tmp_path / "test.jsonl").rows]
    for benchmark in (tmp_path, f"{tmp_path}/*.jsonl"):
        assert hd.dedup(rows, against=benchmark).dataset["text"][:] == [rows[0]["text"]]
        assert hd.clean(rows, exclude=benchmark).dataset["text"][:] == [rows[0]["text"]]


def test_the_ways_to_name_held_out_files(tmp_path, caplog):
    names = ["latest/a.jsonl", "test/a.jsonl", "test/b.jsonl", "train/a.jsonl"]
    write_named(tmp_path, names)
    assert texts(tmp_path / "test") == texts(f"{tmp_path}/test/*") == names[1:3]
    assert texts(hd.Source(tmp_path, split="test")) == texts(hd.Source(f"{tmp_path}/*/*", split="test")) == names[1:3]
    assert texts(f"{tmp_path}/*test/*") == names[:3]
    assert texts(f"{tmp_path}/*/b.jsonl") == ["test/b.jsonl"]
    assert texts(hd.Source(tmp_path, split="*")) == names
    assert not caplog.text
    assert texts(f"{tmp_path}/*") == ["latest/a.jsonl", "train/a.jsonl"]


def test_a_word_in_a_documents_title_is_no_split(tmp_path):
    titles = ["blood-test-results.txt", "dev-guide/start.md", "testing-your-soil.md"]
    write_named(tmp_path, [*titles, "news_test.txt", "test/1.txt"])
    assert texts(tmp_path) == titles
    write_named(tmp_path / "corpus", ["train.txt", "test.en.txt"])
    assert texts(tmp_path / "corpus") == ["train.txt"]


def test_held_out_files_in_a_bucket():
    for name in ("train", "test"):
        fsspec.filesystem("memory").pipe(f"/splits/{name}.jsonl", b'{"text": "%b"}\n' % name.encode())
    assert texts("memory://splits") == texts("memory://splits/*.jsonl") == ["train"]


def test_a_held_out_sheet(tmp_path, caplog):
    path = write_workbook(tmp_path / "a.xlsx", Train=[["text"], ["a"]], Test=[["text"], ["b"]])
    assert texts(path) == ["a"] and "of its 2 sheets, reading 'Train'" in caplog.text
    assert texts(hd.Source(path, split="test")) == ["b"]
    assert texts(hd.Source(path, split="*")) == ["a", "b"]
