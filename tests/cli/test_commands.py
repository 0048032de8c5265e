import re

import pytest

from tests.support.files import ROOT, corpus_rows, folder_bytes, target_rows, write_rows
from tests.support.processes import assert_clean_error, cli, python, run

SELECT = ["select", "raw.jsonl", "--target", "target.jsonl"]


@pytest.fixture
def folder(tmp_path):
    write_rows(tmp_path / "raw.jsonl", corpus_rows())
    write_rows(tmp_path / "target.jsonl", target_rows())
    return tmp_path


def test_import_and_help_load_nothing_heavy(tmp_path):
    code = """
from hf_dataprep.cli import app
app(["--help"], standalone_mode=False)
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
        (["--out", "o"], "--count"),
        (["--count", "999", "--out", "o"], "only 200 are eligible"),
        (["--count", "1", "--out", "raw.jsonl", "--overwrite"], "would replace the input"),
        (["--count", "1", "--out", "o", "--save-model", "o/model"], "two places"),
        (["--count", "1", "--out", "o", "--num-buckets", "0"], "num_buckets"),
        (["--count", "1", "--out", "o", "absent.csv"], "absent.csv: no such file"),
    ],
)
def test_errors_are_short_and_leave_nothing(folder, arguments, message):
    before = folder_bytes(folder)
    assert_clean_error(cli(*SELECT, *arguments, cwd=folder), message)
    assert {name: data for name, data in folder_bytes(folder).items() if "work/scores/" not in name} == before


def test_the_demo_runs_offline(tmp_path):
    result = run([ROOT / "scripts" / "demo.py", tmp_path / "demo"], environment={"HF_HUB_OFFLINE": "1"})
    assert result.returncode == 0, result.stderr
    before, after = map(float, re.search(r"loss: (.*) before, (.*) after", result.stdout).groups())
    assert after < before - 0.5 and "nothing was sent" in result.stdout
    made = re.findall(r"^  (/\S+):", result.stdout, re.MULTILINE)
    assert len(made) == 7 and all(map(folder_bytes, made))
