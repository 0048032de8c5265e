"""docs/architecture.md says that a filter is one file and one line. This follows it, on a copy of the package."""

import json
import re
import shutil

from tests.support.files import ROOT, write_rows
from tests.support.processes import python

USE_IT = """
import contextlib, io, hf_dataprep as hd
from hf_dataprep.cli import app
with contextlib.redirect_stdout(io.StringIO()) as printed:
    for line in ("drop-short --help", "drop-short rows.csv --min-length 3 --out long", "run recipe.yaml"):
        app(line.split(), standalone_mode=False)
print(json.dumps([hd.__file__, printed.getvalue(), hd.drop_short_rows("rows.jsonl", 4).indices.tolist()]))
"""


def test_one_file_and_one_line_make_a_function_a_command_and_a_recipe_step(tmp_path):
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    package = shutil.copytree(ROOT / "hf_dataprep", tmp_path / "hf_dataprep", ignore=shutil.ignore_patterns("*.nb?"))
    (package / "drop_short.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    table = package / "jobs" / "table.py"
    line = re.search(r'^Job\("drop-short".*$', page, re.MULTILINE)[0]
    table.write_text(table.read_text().replace("_TABLE = [", f"_TABLE = [\n    {line}"))

    write_rows(tmp_path / "rows.jsonl", [{"text": "a" * length} for length in range(1, 6)])
    (tmp_path / "rows.csv").write_text("text\na\nabc\n")
    (tmp_path / "recipe.yaml").write_text("steps: {long: {command: drop-short, data: rows.jsonl, min-length: 5}}")
    imported_from, printed, indices = python(USE_IT, tmp_path)

    assert imported_from.startswith(str(package)) and indices == [3, 4]
    assert "Remove rows with fewer characters" in printed and "2 rows in, 1 out" in printed
    report = json.loads((tmp_path / "recipe-output" / "long" / "report.json").read_text())
    assert report["options"]["min_length"] == 5 and report["rows_left_out"] == {"too short": 4}
