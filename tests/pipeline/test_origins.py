"""A row's kind, source and document, through jobs and folders."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import load_dataset

import hf_dataprep as hd
from hf_dataprep.io.resolve import resolve
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.origins import kinds_of, origins_of
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage
from tests.support.chats import byte_tokenizer
from tests.support.files import FIXTURES, FOOD, LAW, documents, folder_bytes, target_rows, write_rows

RECORD = "origins/train-00000-of-00001.pq"
DATA = "data/train-00000-of-00001.parquet"
TURNS = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "The court."}]


@dataclass(frozen=True)
class Kinds(Stage[Batch, list[str]]):
    label = "Looking"

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[list[str]]:
        return Outcome(kinds_of(batch))


def kinds_in_a_stage(data):
    return [kind for scanned in Corpus(data).scan(Kinds()) for kind in scanned.value]


def texts(count, seed=0, words=30):
    return documents(LAW + FOOD, count, words, seed)


def rows_of(count, seed=0, **columns):
    return [{"text": text, **columns} for text in texts(count, seed)]


def by_text(result, column):
    return dict(zip(result.dataset["text"], result.origins[column], strict=True))


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def books():
    """Two files of long rows. Every word of a row ends with the row's own mark."""
    for name in "ab":
        marked = [
            " ".join(f"{word}{name * 2}{'xyzw'[number]}" for word in text.split())
            for number, text in enumerate(texts(4, ord(name), words=120))
        ]
        write_rows(Path(f"{name}.jsonl"), [{"text": text} for text in marked])
    return ["a.jsonl", "b.jsonl"]


@pytest.mark.parametrize("through_folders", [False, True])
def test_passages_keep_their_document_and_source_through_every_job(books, through_folders, small_blocks, monkeypatch):
    monkeypatch.setattr("hf_dataprep.pipeline.tables.OUTPUT_FILE_BYTES", 3000)
    jobs = {
        "cleaned": lambda data: hd.clean(data, passage_length=400),
        "unique": hd.dedup,
        "picked": lambda data: hd.select(data, target_rows(), 20),
        "tokens": lambda data: hd.tokenize(data, byte_tokenizer(), keep_columns=["text"]),
    }
    data = books
    document_of_mark = {}
    for name, job in jobs.items():
        result = job(data)
        marks = [text.split()[1].rstrip(".")[-3:] for text in result.dataset["text"]]
        assert result.origins["source"][:] == [f"{mark[0]}.jsonl" for mark in marks]
        for mark, document in zip(marks, result.origins["document"], strict=True):
            assert document_of_mark.setdefault(mark, document) == document
        data = result.save(name) if through_folders else result
    assert len(set(document_of_mark.values())) == 8 < len(marks)

    corpus = Corpus(data)  # as `pack` opens it
    corpus.count_rows()
    assert origins_of(corpus, np.array([1, 7, 19])).to_pydict() == result.origins[[1, 7, 19]]


def test_rows_gain_no_columns_and_other_readers_pass_the_record_over(books, tmp_path):
    folder = hd.tokenize(books, byte_tokenizer(), keep_columns=[]).save("tokens")
    assert RECORD in json.loads((folder / "report.json").read_text())["files"]
    for loaded in (
        load_dataset("tokens", cache_dir="cache"),
        load_dataset("parquet", data_files="tokens/**/*.parquet", cache_dir="cache"),
    ):
        assert loaded.column_names == {"train": ["input_ids"]} and loaded["train"].num_rows == 8


def test_a_documents_number_depends_on_neither_the_order_of_files_nor_the_working_folder(books, tmp_path, monkeypatch):
    expected = by_text(hd.dedup(books), "document")
    assert by_text(hd.dedup(books[::-1]), "document") == expected
    assert by_text(hd.dedup(books[1]), "document").items() < expected.items()
    monkeypatch.chdir(tmp_path.parent)
    assert by_text(hd.dedup([tmp_path / name for name in books]), "document") == expected


def test_documents_of_different_inputs_never_share_a_number(tmp_path, monkeypatch):
    results = []
    for seed, name in enumerate(["one", "two"]):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        results += [
            hd.dedup(write_rows(Path("rows.jsonl"), rows_of(3, seed))),
            hd.dedup(write_rows(Path("own.jsonl"), rows_of(1, seed + 2, document=1))),
            hd.dedup(rows_of(3, seed + 4)),
            hd.dedup(iter(rows_of(3, seed + 6))),
        ]
    twins = [shutil.copy("rows.jsonl", tmp_path / folder / "twin.jsonl") for folder in ("one", "two")]
    together = hd.tokenize([*results, *twins], byte_tokenizer())
    assert len(set(together.origins["document"])) == together.dataset.num_rows == 26


def test_a_document_column_groups_rows_within_a_dataset_and_outlasts_itself():
    shards = [write_rows(Path(f"x-0000{seed}-of-00002.jsonl"), rows_of(2, seed, document="d")) for seed in (0, 1)]
    other = write_rows(Path("y.jsonl"), [*rows_of(2, 2, document="d"), *rows_of(2, 3, document=None)])
    for result in hd.dedup([*shards, other]), hd.tokenize([*shards, other], byte_tokenizer(), keep_columns=[]):
        numbers = result.origins["document"][:]
        assert [numbers.index(number) for number in numbers] == [0, 0, 0, 0, 4, 4, 6, 7]


def test_a_document_column_that_is_the_text_names_no_document():
    cleaned = hd.clean([{"document": texts(1, words=150)[0]}], text_columns="document", passage_length=300)
    again = hd.dedup(cleaned, text_columns="document")
    assert again.dataset.num_rows > 1 == len(set(again.origins["document"]))


@pytest.mark.parametrize(
    ("columns", "kind", "source"),
    [
        ({}, "prose", "rows.jsonl"),
        ({"source": "wikipedia", "kind": "article"}, "prose", "wikipedia"),
        ({"source": 7, "kind": ["a"], "URL": "https://example.org/a.php"}, "prose", "https://example.org/a.php"),
        ({"source": "news.pl", "kind": "chat"}, "prose", "news.pl"),
        ({"source": "github", "path": "src/main.rs"}, "code", "github"),
        ({"path": "setup.py", "kind": "prose"}, "prose", "setup.py"),
        ({"kind": "code"}, "code", "rows.jsonl"),
        ({"prompt": "Write of the law."}, "prose", "rows.jsonl"),
        ({"messages": TURNS, "kind": "code"}, "chat", "rows.jsonl"),
        ({"instruction": "Who?", "output": "We."}, "chat", "rows.jsonl"),
        ({"prompt": "Who?", "chosen": "We.", "rejected": "They."}, "pair", "rows.jsonl"),
    ],
)
def test_a_rows_own_columns_win_where_they_make_sense(columns, kind, source):
    file = write_rows(Path("rows.jsonl"), [*rows_of(2, **columns), *rows_of(1, seed=1)])
    origins = hd.dedup(file).origins[:]
    assert origins["kind"] == kinds_in_a_stage(file) == [kind, kind, "prose"]
    assert origins["source"] == [source, source, "rows.jsonl"]
    assert len(set(origins["document"])) == 3

    corpus = Corpus(file)
    corpus.count_rows()
    assert origins_of(corpus, np.arange(3)).to_pydict() == origins


def test_a_dropped_column_leaves_its_kind_but_not_its_words():
    rows = [{"messages": TURNS, "url": "https://example.org/private"}]
    folder = hd.tokenize(write_rows(Path("rows.jsonl"), rows), byte_tokenizer(), keep_columns=[]).save("tokens")
    assert pq.read_table(folder / RECORD).select(["kind", "source"]).to_pylist() == [
        {"kind": "chat", "source": "rows.jsonl"}
    ]


def test_a_stage_knows_code_from_an_earlier_jobs_record(small_shards):
    names = [f"{number:02}.{'md' if number % 3 else 'py'}" for number in range(60)]
    for name, text in zip(names, texts(60), strict=True):
        Path(name).write_text(text)
    files = [hd.Source(name, format="document") for name in names]
    expected = ["code" if name.endswith(".py") else "prose" for name in names]
    unique = hd.dedup(files)
    assert unique.origins["kind"][:] == expected
    for data in files, unique, unique.save("unique"):
        assert kinds_in_a_stage(data) == expected


def test_a_result_travels_to_workers_with_only_its_runs_of_kinds_and_sources():
    Path("a.py").write_text(texts(1)[0])
    [one] = resolve(hd.clean([[{"text": text} for text in texts(5, 1)], hd.Source("a.py", format="document")]))
    state = one.__getstate__()
    starts, firsts = state["runs"]
    assert state["origins"] is None and starts.tolist() == [0, 5] and firsts.names[firsts.sources[1]] == "a.py"


def test_the_record_names_only_the_sources_of_rows_that_it_holds(books, tmp_path, monkeypatch):
    both = hd.dedup(books).save(tmp_path / "both")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    folder = hd.dedup([both, tmp_path / "a.jsonl"], against=tmp_path / "b.jsonl").save("out")
    assert pq.read_table(folder / RECORD)["source"].chunk(0).dictionary.to_pylist() == ["a.jsonl"]
    assert not any(b"b.jsonl" in content or bytes(tmp_path) in content for content in folder_bytes(folder).values())


@pytest.mark.parametrize(
    "edit",
    [
        lambda: pq.write_table(pq.read_table(f"out/{DATA}").take([7, 6, 5, 4, 3, 2, 1, 0]), f"out/{DATA}"),
        lambda: pq.write_table(pq.read_table(f"out/{RECORD}").slice(1), f"out/{RECORD}"),
        lambda: pq.write_table(pa.table({"a": [1]}), f"out/{RECORD}"),
        lambda: Path("out", RECORD).write_bytes(b"PAR1"),
    ],
)
def test_a_record_that_does_not_match_its_rows_is_not_used(books, edit, caplog):
    hd.dedup(books).save("out")
    edit()
    assert set(hd.dedup("out").origins["source"]) == {f"out/{DATA}"}
    assert caplog.text.count("is not used") == 1


def test_a_record_of_a_later_format_is_refused(books):
    hd.dedup(books).save("out")
    table = pq.read_table(f"out/{RECORD}").replace_schema_metadata({"hf_dataprep.origins": '{"format_version": 2}'})
    pq.write_table(table, f"out/{RECORD}")
    with pytest.raises(hd.DataprepError, match="format 2; we read up to 1. Upgrade"):
        hd.dedup("out")


def test_a_result_with_no_rows_has_no_origins(books):
    nothing = hd.dedup(books, against=books)
    assert nothing.origins.num_rows == pq.read_table(nothing.save("out") / RECORD).num_rows == 0


def test_a_folder_with_no_record_has_a_document_for_each_row(caplog):
    origins = hd.tokenize(FIXTURES / "cleaned-v1", byte_tokenizer()).origins
    assert len(set(origins["document"])) == origins.num_rows > 0
    assert set(origins["source"]) == {"train-00000-of-00001.parquet"} and not caplog.text


def test_a_stored_folder_of_report_format_2_opens_with_its_origins():
    folder = FIXTURES / "origins-v1"
    assert json.loads((folder / "report.json").read_text())["format_version"] == 2
    result = hd.tokenize(folder, byte_tokenizer())
    assert [step["command"] for step in result.report["history"]] == ["clean", "dedup"]
    origins = result.origins[:]
    assert origins["kind"] == ["prose", "prose", "code"]
    assert origins["source"] == ["guide.md", "guide.md", "tool.py"]
    assert origins["document"] == [4578178637843875087, 4578178637843875087, 2360367121949526417]
