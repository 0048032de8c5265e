import ast
import re

import pytest

import hf_dataprep as hd
from hf_dataprep.cli import main
from hf_dataprep.cli.command import flags_of
from hf_dataprep.pipeline.jobs import JOBS
from tests.support.files import ROOT, corpus_rows, folder_bytes, target_rows, write_rows
from tests.support.processes import assert_clean_error, cli, command, python

MESSAGE_MAKERS = ("DataprepError", "Problem", "Unusable", "warning")
SELECT = ["select", "raw.jsonl", "--target", "target.jsonl"]


@pytest.fixture
def folder(tmp_path):
    write_rows(tmp_path / "raw.jsonl", corpus_rows())
    write_rows(tmp_path / "target.jsonl", target_rows())
    return tmp_path


def test_import_and_help_load_nothing_heavy(tmp_path):
    code = """
from hf_dataprep.cli import app
from hf_dataprep.pipeline.jobs import JOBS
for words in (["--help"], *([name, "--help"] for name in JOBS)):
    app(words, standalone_mode=False)
print(json.dumps([name for name in ("torch", "transformers", "datasets", "numpy", "pyarrow") if name in sys.modules]))
"""
    assert python(code, tmp_path) == []


def test_select_and_fit_run_without_torch(folder):
    commands = [
        [*SELECT, "--count", "9", "--out", "a", "--save-model", "saved"],
        ["fit-dsir", "--target", "target.jsonl", "--out", "fitted"],
        ["select", "raw.jsonl", "--model", "fitted", "--count", "9", "--out", "b"],
    ]
    code = f"from hf_dataprep.cli import app\nfor words in {commands}: app(words, standalone_mode=False)\nprint(0)"
    python(code, folder, without=["torch", "transformers"])
    assert folder_bytes(folder / "a" / "data") == folder_bytes(folder / "b" / "data") != {}
    assert {"README.md", "report.json", "config.json", "model.safetensors"} <= set(folder_bytes(folder / "saved"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--count", "1", "--fraction", "0.5", "--out", "o"], "--count"),
        (["--count", "1", "--out", ""], "select needs --out"),
        (["--count", "999", "--out", "o"], "only 200 are eligible"),
        (["--count", "1", "--out", "raw.jsonl", "--overwrite"], "would replace the input"),
        (["--count", "1", "--out", "o", "--save-model", "o/model"], "two places"),
        (["--count", "1", "--out", "o", "--num-buckets", "0"], "--num-buckets"),
        (["--count", "1", "--out", "o", "absent.csv"], "absent.csv: no such file"),
    ],
)
def test_errors_are_short_and_leave_nothing(folder, arguments, message):
    before = folder_bytes(folder)
    assert_clean_error(cli(*SELECT, *arguments, cwd=folder), message)
    assert {name: data for name, data in folder_bytes(folder).items() if "work/scores/" not in name} == before


def test_a_bug_of_ours_is_not_shown_as_the_user_s_mistake(folder, monkeypatch, capsys):
    def broken(*arguments, **keywords):
        raise ValueError("operands could not be broadcast")

    monkeypatch.chdir(folder)
    monkeypatch.setattr("hf_dataprep.pipeline.corpus.Corpus.scan", broken)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("gc.set_threshold", lambda *_: None)
    monkeypatch.setattr("sys.argv", ["hf-dataprep", *SELECT, "--count", "1", "--out", "o"])
    with pytest.raises(SystemExit) as exit:
        main()
    assert exit.value.code == 70 and "This is a bug in hf_dataprep" in capsys.readouterr().err


def test_a_message_names_a_keyword_in_python_and_a_flag_on_the_command_line(folder, monkeypatch):
    monkeypatch.chdir(folder)
    write_rows(folder / "raw.jsonl", [*corpus_rows(5), "no row"])
    with pytest.raises(hd.DataprepError, match='`on_error="skip"` leaves'):
        hd.select("raw.jsonl", "target.jsonl", 1)
    with pytest.raises(hd.DataprepError, match="--on-error skip leaves"):
        command([*SELECT, "--count", "1", "--out", "o"])
    command([*SELECT, "--count", "1", "--out", "o", "--on-error", "skip"])


def test_no_message_outside_the_commands_spells_a_flag():
    flags = {flag for job in JOBS.values() for declared in flags_of(job).values() for flag in declared.flags}
    for file in (ROOT / "hf_dataprep").rglob("*.py"):
        if file.parent.name == "cli":
            continue
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            is_message = isinstance(node, ast.Call) and ast.unparse(node.func).endswith(MESSAGE_MAKERS)
            assert not (is_message and flags & set(re.findall(r"--[a-z-]+", ast.unparse(node)))), (file, node.lineno)


def test_help_groups_the_options_by_topic(capsys):
    command("pack --help")
    assert {"Arguments:", "Reading:", "Running:", "Writing:"} <= set(capsys.readouterr().out.splitlines())
