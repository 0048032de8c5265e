import errno
import itertools
import os
import signal
import threading

import pytest

import hf_dataprep as hd
from hf_dataprep.cli import command as folder_commands
from hf_dataprep.io.atomic import NewFile
from hf_dataprep.pipeline.batching import Processor
from hf_dataprep.pipeline.jobs import JOBS
from tests.support.chats import byte_tokenizer, random_chats
from tests.support.files import corpus_rows, folder_bytes, target_rows, write_rows
from tests.support.jobs import EXAMPLE_JOBS, command_line, corpus_jobs, save_example_model
from tests.support.processes import assert_clean_error, cli, command
from tests.support.services import Services


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for job in EXAMPLE_JOBS:
        monkeypatch.setitem(JOBS, job.name, job)
    write_rows(tmp_path / "raw.jsonl", corpus_rows())
    write_rows(tmp_path / "target.jsonl", target_rows())
    write_rows(tmp_path / "chats.jsonl", random_chats(200))
    byte_tokenizer().save_pretrained("tokenizer")
    save_example_model("model")
    return tmp_path


class Disk:
    """It has room for so many more files."""

    def __init__(self, monkeypatch):
        self.room = 10**6
        self.files = 0
        self.checkpoints = 0
        commit = NewFile.commit
        one_at_a_time = threading.Lock()  # or two workers could both take the last place

        def commit_if_there_is_room(file):
            with one_at_a_time:
                if self.files >= self.room:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                commit(file)
                self.files += 1
                self.checkpoints += ".checkpoint" in file.file.name

        monkeypatch.setattr(NewFile, "commit", commit_if_there_is_room)


@pytest.mark.parametrize("name", corpus_jobs())
def test_a_full_disk_at_any_shard_loses_nothing_and_finished_shards_are_kept(work, small_shards, monkeypatch, name):
    disk = Disk(monkeypatch)
    command(f"{command_line(name)} --out whole --work-dir other")
    needed = disk.files
    checkpoints = disk.checkpoints
    assert needed > 8
    for room in (3, needed // 2, needed - 1):
        disk.room = needed + room
        with pytest.raises(hd.DataprepError, match="No space left"):
            command(f"{command_line(name)} --out out --workers 2")
        assert not (work / "out").exists()
    disk.room = 10**6
    command(f"{command_line(name)} --out out")
    assert disk.checkpoints == 2 * checkpoints  # no shard was done twice
    assert folder_bytes(work / "out") == folder_bytes(work / "whole")
    assert not [name for name in folder_bytes(work) if "/runs/" in name or name.endswith(".lock")]


def test_scores_are_kept_until_inputs_or_options_change(work, small_shards, monkeypatch, capsys):
    labels, process, numbers = [], Processor.process, itertools.count()

    def watched(processor, load, scratch):
        if processor.stage.is_kept and load.shard.extents[0].input.name == "raw.jsonl":
            labels.append(processor.stage.label)
        return process(processor, load, scratch)

    def batches_hashed(flags=""):
        labels.clear()
        command(f"select raw.jsonl --target target.jsonl --count 10 --out {next(numbers)} {flags}")
        return len(labels)

    monkeypatch.setattr(Processor, "process", watched)
    first = batches_hashed()
    kept_files = len(folder_bytes(work / ".hf-dataprep-work"))
    assert first > 50 and batches_hashed("--count 30 --seed 3") == 0
    assert folder_bytes(work / "1") == folder_bytes(hd.select("raw.jsonl", "target.jsonl", 30, 3).save("direct"))
    assert batches_hashed("--num-buckets 99") == first

    times = (raw := work / "raw.jsonl").stat()
    raw.write_text(raw.read_text().replace("court", "tries"))
    os.utime(raw, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert batches_hashed() == first
    assert len(folder_bytes(work / ".hf-dataprep-work")) == kept_files  # the old text's scores have gone

    for checkpoint in work.glob(".hf-dataprep-work/scores/*/*/0.checkpoint"):
        content = checkpoint.read_bytes()
        checkpoint.write_bytes(content[:100] + b"\1" * 8 + content[108:])
    assert "MB of scores" not in capsys.readouterr().out
    monkeypatch.setattr(folder_commands, "_KEPT_BYTES_WORTH_A_NOTE", 1000)
    assert 0 < batches_hashed() < first / 5
    assert folder_bytes(work / "4") == folder_bytes(work / "3") and "MB of scores" in capsys.readouterr().out


def test_many_small_files_leave_little_in_the_work_folder(work):
    (work / "documents").mkdir()
    for number, row in enumerate(corpus_rows(2000)):
        write_rows(work / "documents" / f"{number:04}.jsonl", [row])
    write_rows(work / "raw.jsonl", corpus_rows(2000))
    command("select documents --target target.jsonl --count 100 --out many")
    assert sum(map(len, folder_bytes(work / ".hf-dataprep-work").values())) < 4_000_000
    command("select raw.jsonl --target target.jsonl --count 100 --out one")
    assert folder_bytes(work / "many" / "data") == folder_bytes(work / "one" / "data")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes and POSIX signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_a_second_run_is_refused_until_the_first_is_stopped(work, stop):
    os.mkfifo("pipe.jsonl")
    words = ["fit-dsir", "--out", "out", "--target"]
    with Services() as services:
        first = services.python(
            "-m", "hf_dataprep", *words, "pipe.jsonl", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        )
        with open("pipe.jsonl", "w"):  # returns once the run is reading, and so holds its lock
            assert_clean_error(cli(*words, "target.jsonl"), "Another run is writing out")
            first.send_signal(signal.Signals[stop])
            assert "Traceback" not in first.communicate(timeout=60)[1] and first.returncode != 0
    (leftover := work / ".out.partial-0123abcd").mkdir()
    assert not (work / "out").exists()
    assert cli(*words, "target.jsonl").returncode == 0
    assert (work / "out" / "report.json").exists() and not leftover.exists()
