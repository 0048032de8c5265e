"""docs/architecture.md says that a filter is one file, as a user's and as one of ours. This follows it."""

import json
import re
import shutil

import pytest

from tests.support.files import ROOT, write_rows
from tests.support.processes import command, python

PAGE = ROOT / "docs" / "architecture.md"
ROWS = [{"text": "BUY NOW"}, {"text": "Rest helps"}]
USE_IT = """
import hf_dataprep as hd
result = hd.clean("rows.jsonl", engine=hd.Engine(work_dir="work"))
print(json.dumps([hd.__file__, result.report["rows_left_out"], result.dataset.to_list()]))
"""


@pytest.fixture
def blocks(tmp_path):
    """The class, and the line that lists it."""
    write_rows(tmp_path / "rows.jsonl", ROWS)
    section = PAGE.read_text(encoding="utf-8").split("## Adding a filter")[1]
    return re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]


def test_a_users_filter_is_one_file(tmp_path, monkeypatch, blocks):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_filters.py").write_text(blocks[0])
    command("clean rows.jsonl --filter my_filters:Shouting --out out")
    assert json.loads((tmp_path / "out" / "report.json").read_text())["rows_left_out"] == {"shouting": 1}


def test_a_filter_of_ours_is_one_file(tmp_path, blocks):
    package = shutil.copytree(ROOT / "hf_dataprep", tmp_path / "hf_dataprep")
    checks = package / "cleaning" / "checks.py"
    code, line = blocks
    source = checks.read_text(encoding="utf-8").replace("NoText(),\n", f"NoText(), {line}")
    checks.write_text(source + code[code.index("class ") :].replace("hd.Filter", "Filter"), encoding="utf-8")

    imported_from, left_out, rows = python(USE_IT, tmp_path)
    assert imported_from.startswith(str(package))
    assert left_out == {"shouting": 1} and rows == [ROWS[1] | {"capitals": 0.1}]
