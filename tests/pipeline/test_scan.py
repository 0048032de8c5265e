"""The stage contract: the mistakes that a new job could make are impossible, or loud."""

import json
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hf_dataprep as hd
from hf_dataprep.core.cache import fingerprint
from hf_dataprep.core.workers import Runner, map_ordered
from hf_dataprep.io.arrow import Problem
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.scratch import StoredTable
from hf_dataprep.pipeline.stage import Batch, CombiningStage, NumberedBatch, Outcome, Stage
from tests.support.files import corpus_rows, write_rows

processed = []


class Seen(NamedTuple):
    texts: list[str]
    lengths: np.ndarray
    table: StoredTable


@dataclass(frozen=True)
class Look(Stage[Batch, Seen]):
    label = "Looking"
    unwanted: str | None = None
    other_file: str | None = None

    def process(self, batch, scratch) -> Outcome[Seen]:
        texts = batch.texts.to_pylist()
        processed.extend(texts)
        rejected = {index: Problem("unwanted", "Mend it.") for index, text in enumerate(texts) if text == self.unwanted}
        seen = Seen(texts, np.array(list(map(len, texts))), scratch.store_table(batch.table))
        return Outcome(seen, rejected, [self.other_file] if self.other_file else ())


@dataclass(frozen=True)
class Numbered(Stage[NumberedBatch, dict[int, str]]):
    label = "Numbering"

    def process(self, batch, scratch) -> Outcome[dict[int, str]]:
        return Outcome(dict(zip(batch.row_numbers.tolist(), batch.texts.to_pylist(), strict=True)))


@dataclass(frozen=True)
class CountRows(CombiningStage[Batch, int]):
    label = "Counting"

    def process(self, batch, scratch) -> Outcome[int]:
        return Outcome(len(batch))

    def combine(self, values):
        return sum(values)


@pytest.fixture(params=["streamed", "through checkpoints"])
def runner(request, tmp_path, small_shards):
    work_dir = tmp_path / "work" if request.param == "through checkpoints" else None
    return Runner(2, hd.Engine(work_dir=work_dir))


def numbered_texts(corpus, stage=None):
    scans = corpus.scan(stage or Look())
    return {row: text for one in scans for row, text in zip(one.row_numbers.tolist(), one.value.texts, strict=True)}


def merged(scans):
    return {row: text for scanned in scans for row, text in scanned.value.items()}


def rows_with_faults():
    return [[number] if number % 7 == 3 else {"text": f"row {number} " * 3} for number in range(300)]


def readable(rows):
    return {number: row["text"] for number, row in enumerate(rows) if isinstance(row, dict)}


def test_a_stage_never_sees_an_unreadable_row_and_the_driver_knows_row_numbers_in_the_first_scan(tmp_path, runner):
    rows = rows_with_faults()
    corpus = Corpus(write_rows(tmp_path / "a.jsonl", rows), runner=runner, on_error="skip")
    scans = list(corpus.scan(Look()))
    assert np.concatenate([one.row_numbers for one in scans]).tolist() == list(readable(rows))
    assert [text for one in scans for text in one.value.table.load()["text"].to_pylist()] == [*readable(rows).values()]
    assert all(one.value.lengths.tolist() == list(map(len, one.value.texts)) for one in scans)
    assert corpus.ledger.left_out == {"not a JSON object": 43} and len(corpus.shards) > 2
    assert [row["place"] for row in corpus.ledger.skipped] == [f"line {n + 1}" for n in range(3, 300, 7)]


def test_a_rejected_row_is_named_by_its_own_line(tmp_path, runner):
    file = write_rows(tmp_path / "a.jsonl", rows_with_faults())
    corpus = Corpus(file, runner=runner, on_error="skip")
    numbered_texts(corpus, Look("row 207 " * 3))
    assert [(row["index"], row["place"]) for row in corpus.ledger.skipped if row["reason"] == "unwanted"] == [
        (207, "line 208")
    ]
    with pytest.raises(hd.DataprepError, match='a.jsonl, line 4: not a JSON object.*`on_error="skip"`'):
        numbered_texts(Corpus(file, runner=runner))


def test_rows_can_be_asked_for_by_number_with_no_scan_before(tmp_path, runner):
    rows = rows_with_faults()
    corpus = Corpus(write_rows(tmp_path / "a.jsonl", rows), runner=runner, on_error="skip")
    assert merged(corpus.scan_rows(Numbered(), np.array([0, 3, 150, 299]))) == {
        number: rows[number]["text"] for number in (0, 299)
    }
    assert list(corpus.ledger.left_out_rows) == [3, 150]
    assert merged(corpus.fetch(Numbered(), np.array([1, 298]))) == {1: rows[1]["text"], 298: rows[298]["text"]}
    for wrong in ([3], [5, 4], [300]):
        with pytest.raises(RuntimeError):
            list(corpus.fetch(Numbered(), np.array(wrong)))


def test_rows_that_can_be_read_only_once_are_kept_for_later_scans(small_blocks):
    rows = [row if isinstance(row, dict) else "no row" for row in rows_with_faults()]
    corpus = Corpus(iter(rows), on_error="skip")
    assert numbered_texts(corpus) == numbered_texts(corpus) == readable(rows)
    assert corpus.ledger.left_out.total() == 43
    promised = Corpus(iter(rows), on_error="skip", read_once=True)
    assert numbered_texts(promised) == readable(rows)
    with pytest.raises(RuntimeError, match="used up"):
        numbered_texts(promised)


def test_the_ledger_cannot_be_read_during_a_scan():
    corpus = Corpus(corpus_rows())
    for _ in corpus.scan(Look()):
        with pytest.raises(RuntimeError):
            corpus.describe()


def test_small_files_share_shards_and_batches(tmp_path, runner):
    (tmp_path / "data").mkdir()
    for number in range(200):
        extra = {"n": number} if number % 2 else {}
        write_rows(tmp_path / "data" / f"{number:03}.jsonl", [{"text": f"file {number}"} | extra])
    corpus = Corpus(tmp_path / "data", runner=runner)
    scans = list(corpus.scan(Look()))
    assert len(corpus.shards) <= 3 and len(scans) < 30
    rows = [row for one in scans for row in one.value.table.load().to_pylist()]
    assert [(row["text"], row.get("n")) for row in rows] == [(f"file {n}", n if n % 2 else None) for n in range(200)]
    assert [(entry["first_row"], entry["rows"]) for entry in corpus.describe()] == [(n, 1) for n in range(200)]
    assert len({entry["digest"] for entry in corpus.describe()}) == 200
    assert merged(corpus.fetch(Numbered(), np.array([7, 8, 199]))) == {n: f"file {n}" for n in (7, 8, 199)}
    assert sum(scanned.value for scanned in corpus.scan(CountRows())) == 200


def test_a_large_file_is_read_in_shards_with_the_same_rows(tmp_path, runner):
    rows = [*corpus_rows(), {"text": "long " * 2000}, *corpus_rows(30)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet", row_group_size=20)
    (tmp_path / "a.txt").write_text("\ufeff" + "\r\n\r\n".join(row["text"] for row in rows))
    for path in (write_rows(tmp_path / "a.jsonl", rows), tmp_path / "a.parquet", tmp_path / "a.txt"):
        corpus = Corpus(path, runner=runner)
        assert numbered_texts(corpus) == readable(rows)
        assert "-shards:" in corpus.describe()[0]["digest"]


def test_a_file_that_changes_between_scans_is_refused(tmp_path):
    corpus = Corpus(write_rows(tmp_path / "a.jsonl", corpus_rows(20)))
    numbered_texts(corpus)
    write_rows(tmp_path / "a.jsonl", corpus_rows(20)[::-1])
    with pytest.raises(hd.DataprepError, match="changed while"):
        list(corpus.fetch(Numbered(), np.array([19])))


class TestCheckpoints:
    @pytest.fixture
    def redone(self, tmp_path, small_shards):
        """How many rows a scan has to process, and what it gives."""
        file = write_rows(tmp_path / "a.jsonl", corpus_rows())

        def scan(stage):
            processed.clear()
            corpus = Corpus(file, runner=Runner(1, hd.Engine(work_dir=tmp_path / "work")))
            tables = [scanned.value.table.load() for scanned in corpus.scan(stage)]
            assert pa.concat_tables(tables).to_pylist() == corpus_rows()
            return len(processed)

        return scan

    def test_a_stage_s_fields_are_its_key(self, redone):
        assert [redone(Look()), redone(Look()), redone(Look("other"))] == [200, 0, 200]

    @pytest.mark.parametrize("damage", [lambda data: data[:-30], lambda data: data[:900] + bytes(64) + data[964:]])
    def test_a_damaged_one_is_done_again(self, redone, tmp_path, damage):
        redone(Look())
        (checkpoint,) = tmp_path.rglob("2.checkpoint")
        checkpoint.write_bytes(damage(checkpoint.read_bytes()))
        assert 0 < redone(Look()) < 30

    def test_they_follow_the_other_files_that_a_stage_read(self, redone, tmp_path):
        stage = Look(other_file=str(tmp_path / "picture.png"))
        assert [redone(stage), redone(stage)] == [200, 0]
        (tmp_path / "picture.png").write_bytes(b"now it is there")
        assert [redone(stage), redone(stage)] == [200, 0]


def test_a_mistyped_column_is_found_in_the_first_shard(tmp_path, runner):
    file = write_rows(tmp_path / "a.jsonl", corpus_rows(2000))
    (tmp_path / "a.csv").write_text("id,text\n" + "1,some words\n" * 5000)
    for path in (file, tmp_path / "a.csv"):
        processed.clear()
        with pytest.raises(hd.DataprepError, match="no column 'txet'"):
            numbered_texts(Corpus(path, runner=runner, text_columns=["txet"]))
        assert len(processed) < 200
        with pytest.raises(hd.DataprepError, match="No input has the column 'di'. They have: id, text"):
            Corpus(path).require_columns(["di"])
    Corpus([write_rows(tmp_path / "b.jsonl", [{"text": "a"}]), file]).require_columns(["ID"])
    streamed = Corpus(iter(corpus_rows()))
    streamed.require_columns(["di"])
    with pytest.raises(hd.DataprepError, match="No input has"):
        numbered_texts(streamed)


def test_a_common_reason_does_not_crowd_a_rare_one_out_of_the_list(tmp_path):
    (tmp_path / "a.jsonl").write_text("1\n" * 1200 + "{oops\n" + json.dumps({"text": "fine"}))
    corpus = Corpus(tmp_path / "a.jsonl", on_error="skip")
    numbered_texts(corpus)
    assert len(corpus.ledger.skipped) == 1001 and corpus.ledger.skipped[-1]["reason"] == "invalid JSON"


def test_fingerprints_tell_values_apart_by_content_type_and_grouping():
    zeros = np.zeros(4, np.int32)
    values = [(5, 128), (51, 28), ((5, 128),), ([5, 128],), ("5", 128), (5.0, 128), (None,), ("None",), (), (b"5",)]
    values += [(zeros,), (zeros.reshape(2, 2),), (zeros.view(np.float32),), ("a" * 2000,), (b"a" * 2000,)]
    values += [(Look("a"),), (Look("b"),), (Numbered(),), (CountRows(),), ({"a": 1},), ([("a", 1)],)]
    assert len({fingerprint(*value) for value in values}) == len(values)
    assert fingerprint({"b", "a"}, zeros[::2]) == fingerprint({"a", "b"}, np.zeros(2, np.int32))
    with pytest.raises(TypeError, match="cache_key"):
        fingerprint(object())


@pytest.mark.parametrize("workers", [1, 3])
def test_what_was_read_before_a_failure_comes_out_first(workers):
    def items():
        yield from "abc"
        raise OSError("the disk failed")

    values = map_ordered(str.upper, items(), workers)
    assert [next(values) for _ in range(3)] == ["A", "B", "C"]
    with pytest.raises(OSError, match="the disk failed"):
        next(values)
