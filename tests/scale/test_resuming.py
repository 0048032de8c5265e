import errno
import os
import signal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hf_dataprep as hd
from hf_dataprep.cli import COMMANDS
from hf_dataprep.dsir import diagnostics, stages
from hf_dataprep.io import places
from hf_dataprep.io.corpus import Corpus
from tests.support.chats import byte_tokenizer, random_chats
from tests.support.files import corpus_rows, folder_bytes, target_rows, write_rows
from tests.support.processes import assert_clean_error, cli
from tests.support.services import Services


@pytest.fixture
def small_shards(monkeypatch, small_blocks):
    monkeypatch.setattr("hf_dataprep.io.file_parts.SHARD_BYTES", 3000)


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "raw.jsonl", corpus_rows())
    write_rows(tmp_path / "target.jsonl", target_rows())
    write_rows(tmp_path / "chats.jsonl", random_chats(200))
    byte_tokenizer().save_pretrained("tokenizer")
    return tmp_path


JOBS = {
    "select": {"raw": ["raw.jsonl"], "target": ["target.jsonl"], "count": 60, "max_raw_words": 4000},
    "train-tokenizer": {"data": ["raw.jsonl"], "vocab_size": 300, "held_out_share": 0.1},
    "extend-vocab": {"base": "tokenizer", "corpus": ["raw.jsonl"], "new_tokens": 20},
    "tokenize": {"data": ["raw.jsonl"], "tokenizer": "tokenizer"},
    "pack": {"data": ["chats.jsonl"], "tokenizer": "tokenizer", "max_length": 256},
}


def test_a_large_file_is_read_in_shards_with_the_same_rows_and_lines(tmp_path, small_shards):
    rows = [*corpus_rows(), {"text": "long " * 2000}, *corpus_rows(30)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet", row_group_size=20)
    (tmp_path / "a.txt").write_text("\ufeff" + "\r\n\r\n".join(row["text"] for row in rows))
    for path in (write_rows(tmp_path / "a.jsonl", rows), tmp_path / "a.parquet", tmp_path / "a.txt"):
        corpus = Corpus(path)
        assert [text for part in corpus.scan_texts(pa.Array.to_pylist, "", None) for text in part] == [
            row["text"] for row in rows
        ]
        assert "-shards:" in corpus.describe()[0]["digest"]
    with pytest.raises(hd.DataprepError, match="line 151: not a JSON object"):
        hd.select(
            write_rows(tmp_path / "a.jsonl", [*rows[:150], [1], *rows[150:]]),
            rows,
            1,
            engine=hd.Engine(work_dir=tmp_path / "w"),
        )


@pytest.mark.parametrize("name", JOBS)
def test_a_full_disk_at_any_shard_loses_nothing_and_finished_shards_are_kept(work, small_shards, monkeypatch, name):
    commit, commits, room = places.NewFile.commit, [], [10**6]

    def commit_if_there_is_room(file):
        if len(commits) >= room[0]:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        commits.append(commit(file))

    monkeypatch.setattr(places.NewFile, "commit", commit_if_there_is_room)
    COMMANDS[name](out="whole", work_dir="other", **JOBS[name])
    needed = len(commits)
    assert needed > 8
    for room[0] in (needed + 3, needed + needed // 2, 2 * needed - 1):
        with pytest.raises(hd.DataprepError, match="No space left"):
            COMMANDS[name](out="out", workers=2, **JOBS[name])
        assert not (work / "out").exists()
    room[0] = 10**6
    COMMANDS[name](out="out", **JOBS[name])
    assert len(commits) <= 2 * needed + 3  # a stash may have been finished without its shard
    assert folder_bytes(work / "out") == folder_bytes(work / "whole")
    assert not [
        path for path in work.rglob("*") if (path.is_file() and {"runs"} & set(path.parts)) or ".lock" in path.name
    ]


def test_scores_are_kept_until_inputs_or_options_change(work, small_shards, monkeypatch):
    featurize, calls = diagnostics.featurize, []  # imported first, so that its own use is not counted
    monkeypatch.setattr(stages, "featurize", lambda *arguments: calls.append(1) or featurize(*arguments))

    def blocks_hashed(out, **changes):
        calls.clear()
        COMMANDS["select"](out=out, **{"raw": ["raw.jsonl"], "target": ["target.jsonl"], "count": 10} | changes)
        return len(calls)

    first = blocks_hashed("a")
    assert blocks_hashed("b", count=30, seed=3) < first / 10  # the target alone
    assert folder_bytes(work / "b") == folder_bytes(hd.select("raw.jsonl", "target.jsonl", 30, 3).save("direct"))
    assert blocks_hashed("c", num_buckets=99) == first
    times = (raw := work / "raw.jsonl").stat()
    raw.write_text(raw.read_text().replace("court", "tries"))
    os.utime(raw, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert blocks_hashed("d") == first
    for shard in work.glob(".hf-dataprep-work/scores/*/0.shard"):
        shard.write_bytes(shard.read_bytes()[:-30])
    with pytest.raises(hd.DataprepError, match="0.shard is damaged"):
        blocks_hashed("e")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_second_run_is_refused_until_the_first_is_stopped(work, stop):
    os.mkfifo("pipe.jsonl")
    words = ["fit-dsir", "--out", "out", "--target"]
    with Services() as services:
        first = services.python(
            "-m", "hf_dataprep", *words, "pipe.jsonl", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        )
        with open("pipe.jsonl", "w"):  # returns once the run is reading, and so holds its lock
            assert_clean_error(cli(*words, "target.jsonl"), "Another run is writing out")
            first.send_signal(stop)
            assert "Traceback" not in first.communicate(timeout=60)[1] and first.returncode != 0
    (leftover := work / ".out.partial-0123abcd").mkdir()
    assert not (work / "out").exists()
    assert cli(*words, "target.jsonl").returncode == 0
    assert (work / "out" / "report.json").exists() and not leftover.exists()
