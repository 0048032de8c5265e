import json

import pytest

import hf_dataprep as hd
from hf_dataprep.cli.command import run_command
from hf_dataprep.pipeline.jobs import JOBS
from tests.support.files import corpus_rows, target_rows, write_rows
from tests.support.processes import command


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "raw.jsonl", corpus_rows())
    write_rows(tmp_path / "target.jsonl", target_rows())


def select(**values):
    run_command(JOBS["select"], {"raw": ["raw.jsonl"], "out": "picked"} | values)


def test_the_flags_change_a_preset_and_the_saved_model_keeps_it(tmp_path):
    changes = {"num_buckets": 777, "min_words": 2}
    select(target=["target.jsonl"], count=7, preset="reference", save_model="model", **changes)
    run_command(JOBS["fit-dsir"], {"target": ["target.jsonl"], "out": "fitted", "preset": "reference"} | changes)
    select(model="model", count=7, out="by-model")
    select(model="fitted", count=7, out="by-fitted")
    expected = hd.select("raw.jsonl", "target.jsonl", 7, config=hd.DSIRConfig.reference(**changes)).report
    for folder in ("picked", "by-model", "by-fitted"):
        report = json.loads((tmp_path / folder / "report.json").read_text())
        assert report["weights"] == expected["weights"]
        assert report["options"]["num_buckets"] == 777


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"count": 5, "fraction": 0.5}, "only one of --count, --fraction, --max-words"),
        ({"count": 5, "preset": "reference"}, "100-word minimum, --min-words"),
        ({"count": 5, "num_buckets": 0}, "--num-buckets must be"),
        ({"count": 5, "model": "model"}, "either a --target, or a --model"),
        ({"count": 5, "save_model": "picked/model"}, "neither inside the other"),
    ],
)
def test_refusals_name_the_flags(tmp_path, values, message):
    with pytest.raises(hd.DataprepError, match=message):
        select(target=["target.jsonl"], **values)
    assert not (tmp_path / "picked").exists()


def test_a_negative_min_weight_and_examples(capsys):
    command("select raw.jsonl --target target.jsonl --min-weight -20.5 --show 2 --out picked")
    printed = capsys.readouterr().out
    assert "200 rows in, 50 out" in printed
    assert printed.count(", weight ") == 4
