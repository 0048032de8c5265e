"""A corpus whose last quarter is of another source, with longer rows, in each form that is sampled in its own way."""

import gzip
import json
import lzma
from collections import Counter

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hf_dataprep as hd
from hf_dataprep.inspection import sampling
from hf_dataprep.io.files import FileInput
from hf_dataprep.io.formats import blocks, streams

COUNT = 8000
WORDS = np.random.default_rng(0).integers(10**5, size=(COUNT, 60)).astype(str)
ROWS = [
    {"text": " ".join(WORDS[number, : 60 if is_late else 20]), "source": "late" if is_late else "early"}
    for number in range(COUNT)
    for is_late in [number >= 0.75 * COUNT]
]


@pytest.fixture(autouse=True)
def small_budgets(monkeypatch):
    monkeypatch.setattr(sampling, "READ_BYTES", 200_000)
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", 400)
    monkeypatch.setattr(sampling, "_MOST_WINDOWS", 64)
    monkeypatch.setattr(sampling, "_LEAST_START_BYTES", 1000)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 4000)
    monkeypatch.setattr(streams, "READ_BYTES", 1000)


@pytest.fixture
def rows_read(monkeypatch):
    """By the name of each file that was opened for its rows."""
    counts = Counter()
    read = FileInput.read

    def counting(self, span, progress):
        for item in read(self, span, progress):
            counts[self.name] += len(item.rows().values) if isinstance(item, blocks.Block) else 0
            yield item

    monkeypatch.setattr(FileInput, "read", counting)
    return counts


def lines_of(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def saved(folder, form):
    if form == "lines":
        (folder / "a.jsonl").write_bytes(lines_of(ROWS))
    elif form == "one archive":
        (folder / "a.jsonl.gz").write_bytes(gzip.compress(lines_of(ROWS), 1))
    elif form == "many files":
        for start in range(0, COUNT, 20):
            (folder / f"{start:05}.jsonl").write_bytes(lines_of(ROWS[start : start + 20]))
    elif form in ("row groups", "one row group"):
        pq.write_table(pa.Table.from_pylist(ROWS), folder / "a.parquet", 100 if form == "row groups" else COUNT)
    elif form == "dataset":
        return datasets.Dataset.from_list(ROWS)
    else:
        return hd.convert(ROWS) if form == "result" else ROWS
    return folder


@pytest.mark.parametrize(
    "form", ["lines", "one archive", "many files", "row groups", "one row group", "list", "dataset", "result"]
)
def test_the_estimates_are_of_the_whole_length(tmp_path, rows_read, form):
    seen = hd.inspect(saved(tmp_path, form))
    report = seen.report
    assert report["rows"] == pytest.approx(COUNT, rel=0.05)
    assert report["text_bytes"] == pytest.approx(sum(len(row["text"]) for row in ROWS), rel=0.05)
    assert report["sources"]["late"] / report["rows"] == pytest.approx(0.25, abs=0.03)
    assert ("rows" not in report["estimated"]) == (form in ("row groups", "one row group", "dataset", "result"))
    assert report["rows"] == COUNT or "rows" in report["estimated"]
    assert "from all of its length" in str(seen) and "The corpus may have far more" in str(seen)
    if form in ("lines", "many files", "row groups"):
        assert 0 < rows_read.total() < COUNT / 5


def test_of_many_long_archives_only_the_starts_are_read(tmp_path, rows_read, monkeypatch):
    monkeypatch.setattr(sampling, "READ_BYTES", 100_000)
    compressed = lzma.compress(lines_of(ROWS[:6000]), preset=0)
    for number in range(8):
        (tmp_path / f"{number}.jsonl.xz").write_bytes(compressed)
    report = hd.inspect(tmp_path).report
    assert len(rows_read) == 8 and rows_read.total() < 8 * 6000 / 2
    assert report["rows"] == pytest.approx(8 * 6000, rel=0.15)


def test_few_documents_of_a_large_folder_are_opened(tmp_path, rows_read):
    for number in range(400):
        (tmp_path / ("docs" if number < 300 else "notes")).mkdir(exist_ok=True)
        (tmp_path / ("docs" if number < 300 else "notes") / f"{number}.md").write_text(ROWS[number]["text"] * 40)
    report = hd.inspect(tmp_path).report
    assert len(rows_read) < 50
    assert report["rows"] == 400 and "rows" not in report["estimated"]
    assert report["sources"] == pytest.approx({"docs/": 300, "notes/": 100}, abs=12)


def test_a_stream_that_never_ends_is_known_by_its_start(monkeypatch):
    monkeypatch.setattr(sampling, "_STREAM_BYTES", 100_000)
    seen = hd.inspect(ROWS[0] for _ in iter(int, 1))
    assert seen.report["sample"]["is_only_a_start"] and "its start alone" in str(seen)


def test_the_seed_decides_the_sample(tmp_path):
    folder = saved(tmp_path, "lines")
    assert hd.inspect(folder).report == hd.inspect(folder).report != hd.inspect(folder, seed=1).report


def test_each_item_stands_for_its_own_size_on_average():
    sizes = np.array([1, 5, 200, 3, 3, 8, 1, 13, 2, 40])
    generator = np.random.default_rng(0)
    sums = np.zeros(len(sizes))
    for _ in range(4000):
        chosen, factors = sampling.spread(sizes, 5, generator)
        assert sizes[chosen] @ factors == pytest.approx(sizes.sum())
        sums[chosen] += factors
    assert sums / 4000 == pytest.approx(np.ones(len(sizes)), abs=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_a_document_that_is_half_of_the_text_is_never_missed(tmp_path, rows_read, seed):
    (tmp_path / "notes").mkdir()
    texts = [row["text"] * 40 for row in ROWS[:400]]
    for number, text in enumerate(texts):
        (tmp_path / "notes" / f"{number}.md").write_text(text)
    (tmp_path / "all.md").write_text("".join(texts))
    report = hd.inspect(tmp_path, seed=seed).report
    size = len("".join(texts))
    assert len(rows_read) < 50
    assert report["text_by_source"] == {"all.md": size, "notes/": pytest.approx(size, rel=0.15)}
