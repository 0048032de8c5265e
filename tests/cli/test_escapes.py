"""Users' text and file names never drive the terminal."""

import sys

import click
import pytest

import hf_dataprep as hd
from tests.support.chats import byte_tokenizer, chat
from tests.support.files import corpus_rows, write_rows
from tests.support.processes import command, run

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="its file names cannot hold control characters")

HOSTILE = "\x1b[2J\x1b]0;title\x07\x9b31m\r\u202e"
ESCAPED = r"\x1b[2J\x1b]0;title\x07\x9b31m\r\u202e"


def assert_escaped(text):
    assert ESCAPED in text
    assert set(text).isdisjoint("\x1b\x07\x9b\r\u202e")


def test_errors():
    with pytest.raises(hd.DataprepError) as error:
        hd.dedup([{HOSTILE: 1}])
    assert_escaped(str(error.value))
    with pytest.raises(click.UsageError) as error:
        command(["push", "folder", "me/rows", HOSTILE])
    assert_escaped(error.value.format_message())


def test_a_commands_warnings_summary_and_examples(tmp_path, capsys):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / f"{HOSTILE}.xyz").touch()
    write_rows(tmp_path / "in" / "a.jsonl", [{"text": HOSTILE + row["text"]} for row in corpus_rows(3) * 2])
    command(["dedup", tmp_path / "in", "--show", "1", "--out", tmp_path / HOSTILE])
    printed = capsys.readouterr()
    assert_escaped(printed.err)
    assert_escaped(printed.out)
    assert f"Wrote {tmp_path}/{ESCAPED}" in printed.out


def test_our_own_colours_stay(tmp_path, capsys, monkeypatch):
    byte_tokenizer().save_pretrained(tmp_path / "bytes")
    path = write_rows(tmp_path / "a.jsonl", [chat("Hi", HOSTILE)])
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    command(["pack", path, "--tokenizer", tmp_path / "bytes", "--show", "1"])
    printed = capsys.readouterr().out
    assert "\x1b[1;32m" in printed
    assert_escaped(printed.replace("\x1b[1;32m", "").replace("\x1b[0m", ""))


@pytest.mark.parametrize("set_up", ["pass", "import logging; logging.basicConfig()"])
def test_a_warning_in_python_is_printed_once(tmp_path, set_up):
    (tmp_path / f"{HOSTILE}.xyz").touch()
    write_rows(tmp_path / "a.jsonl", corpus_rows(3))
    printed = run(["-c", f"{set_up}; import hf_dataprep as hd; hd.fit_dsir('.')"], tmp_path).stderr
    assert_escaped(printed)
    assert printed.count("of unknown format") == 1
