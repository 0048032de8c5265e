"""Chats that are encoded in worker processes give what they give on threads."""

import subprocess
from datetime import date

import pytest

import hf_dataprep as hd
from hf_dataprep.chat.codec import ChatCodec
from tests.support.chats import ANSWER, CALL, QUESTION, byte_tokenizer, chat, random_chats, with_untagged_template
from tests.support.files import write_rows
from tests.support.media import plain

ROWS = [
    *random_chats(30),
    chat("Is </s> a token?", "خیر 😀"),
    chat(*["a long question " * 5, "an answer"] * 6),
    chat("unanswered"),
    chat("q", "\U0010fe00"),
    {"messages": [QUESTION, CALL, {"role": "tool", "content": "3", "tool_call_id": "abcdefghi"}, ANSWER]},
]
OPTIONS = {"max_length": 256, "overflow": "split", "on_error": "skip"}


@pytest.fixture
def started(monkeypatch):
    """The processes that are started."""
    processes = []
    start = subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: processes.append(start(*a, **k)) or processes[-1])
    return processes


@pytest.fixture
def every_job_is_large(monkeypatch):
    monkeypatch.setattr("hf_dataprep.chat.processes._LEAST_SECONDS", 0)
    monkeypatch.setattr("hf_dataprep.chat.processes._MOST_PROCESSES", 1)


def packs_and_report(data, tokenizer, **options):
    packed = hd.pack(data, tokenizer, **(OPTIONS | options))
    return packed.dataset.to_list(), packed.report


@pytest.mark.parametrize("template", ["chat_template", "v7"])
def test_packs_notes_and_bad_rows_are_the_same(template, started, every_job_is_large, small_blocks, monkeypatch):
    tokenizer = with_untagged_template(byte_tokenizer(), "</s>")
    rows = [row | {"day": date(2020, 1, 1 + number % 2)} for number, row in enumerate(ROWS)]
    expected = packs_and_report(rows, tokenizer, template=template, group_by="day", workers=1)
    assert expected[1]["rows_changed"] and expected[1]["skipped_rows"] and not started

    monkeypatch.delattr(ChatCodec, "encode_gradually")  # only the copies have it
    assert packs_and_report(rows, tokenizer, template=template, group_by="day", workers=3) == expected
    assert len(started) == 1 and started[0].poll() is not None


def test_a_small_job_starts_none(started, tmp_path):
    assert packs_and_report(write_rows(tmp_path / "chats.jsonl", ROWS), byte_tokenizer(), workers=2)[0]
    assert not started


@pytest.mark.parametrize("obstacle", ["a picture", "no pickle", "no process"])
def test_threads_do_what_a_process_cannot(obstacle, every_job_is_large, monkeypatch):
    tokenizer = byte_tokenizer(media=True)
    rows = ROWS[:3]
    if obstacle == "a picture":
        rows = [chat([{"type": "image", "image": plain(9)}], "grey")]
    elif obstacle == "no pickle":
        rows = [row | {"extra": lambda: None} for row in rows]
    else:
        monkeypatch.setattr("sys.executable", "/absent/python")
    expected = packs_and_report(rows, tokenizer, max_length=2048, workers=1)
    assert expected[1]["rows_out"] == len(rows)
    assert packs_and_report(rows, tokenizer, max_length=2048, workers=2) == expected
