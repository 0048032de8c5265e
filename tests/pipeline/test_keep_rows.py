import random

import pytest
from datasets import load_dataset

import hf_dataprep as hd
from hf_dataprep.pipeline import grouping
from tests.support.example_jobs import drop_copies, drop_short
from tests.support.files import folder_bytes, write_rows


@pytest.fixture(params=["streamed", "through checkpoints"])
def engine(request, tmp_path, small_shards, monkeypatch):
    monkeypatch.setattr(grouping, "PARTITION_BYTES", 1000)
    return hd.Engine(work_dir=tmp_path / "work" if request.param == "through checkpoints" else None)


@pytest.fixture
def rows():
    generator = random.Random(0)
    return [[] if number % 50 == 9 else {"text": "a" * generator.randint(1, 90), "n": number} for number in range(400)]


def test_a_filter_keeps_whole_rows_and_accounts_for_the_rest(tmp_path, engine, rows):
    result = drop_short(write_rows(tmp_path / "a.jsonl", rows), min_length=30, on_error="skip", engine=engine)
    kept = [row for row in rows if row and len(row["text"]) >= 30]
    short = [row for row in rows if row and len(row["text"]) < 30]
    assert result.dataset.to_list() == kept and result.indices.tolist() == [row["n"] for row in kept]
    assert result.removed.to_list() == [
        {"row": row["n"], "reason": "too short", "figure": len(row["text"]), "match": None, "match_in": None}
        for row in short
    ]
    assert result.report["rows_left_out"] == {"not a JSON object": 8, "too short": len(short)}
    assert result.report["options"] == {"min_length": 30, "on_error": "skip", "text_columns": None}
    assert f"{len(short)} left out: too short" in repr(result)

    folder = result.save(tmp_path / "out")
    assert {split: data.to_list() for split, data in load_dataset(str(folder)).items()} == {"train": kept}
    assert drop_short(folder, min_length=1).dataset.to_list() == kept
    assert "removed/rows-00000-of-00001.parquet" in folder_bytes(folder)


def test_rows_are_grouped_by_key_across_shards_and_partitions(tmp_path, engine, rows):
    files = [write_rows(tmp_path / "a.jsonl", rows[:390]), write_rows(tmp_path / "b.jsonl", rows[390:])]
    result = drop_copies(files, on_error="skip", engine=engine, workers=2)
    firsts = {}
    for row in filter(None, rows):
        firsts.setdefault(row["text"], row["n"])
    assert result.dataset["n"][:] == sorted(firsts.values())
    assert [(removal["row"], removal["match"]) for removal in result.removed] == [
        (row["n"], firsts[row["text"]]) for row in rows if row and row["n"] != firsts[row["text"]]
    ]


def test_a_result_is_a_source_and_still_guards_the_first_job_s_input(tmp_path, engine, rows):
    (tmp_path / "in").mkdir()
    long = drop_short(write_rows(tmp_path / "in" / "a.jsonl", rows), on_error="skip", engine=engine)
    chained = drop_copies(long, engine=engine)
    assert chained.dataset.to_list() == drop_copies(long.dataset).dataset.to_list() != []
    assert chained.report["inputs"][0]["name"] == "<result of drop-short>"
    with pytest.raises(hd.DataprepError, match="would replace the input"):
        chained.save(tmp_path / "in", overwrite=True)


def test_a_filter_that_keeps_nothing_still_has_its_columns():
    result = drop_short(({"text": "a", "n": number} for number in range(30)), min_length=5)
    assert result.dataset.column_names == ["text", "n"] and result.report["rows_left_out"] == {"too short": 30}
