"""docs/contributing.md says that a filter or a format is one file. This follows it."""

import re
import shutil

from tests.support.files import ROOT, write_rows
from tests.support.processes import python

PAGE = ROOT / "docs" / "contributing.md"
ROWS = [{"text": "BUY NOW"}, {"text": "Rest helps"}]
USE_IT = """
import hf_dataprep as hd
result = hd.clean("rows.jsonl", engine=hd.Engine(work_dir="work"))
print(json.dumps([hd.__file__, result.report["rows_left_out"], result.dataset.to_list()]))
"""


def first_blocks(heading):
    section = PAGE.read_text(encoding="utf-8").split(heading)[1]
    return re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]


def test_a_filter_is_one_file(tmp_path):
    write_rows(tmp_path / "rows.jsonl", ROWS)
    package = shutil.copytree(ROOT / "hf_dataprep", tmp_path / "hf_dataprep")
    checks = package / "cleaning" / "checks.py"
    code, line = first_blocks("## Adding a filter")
    source = checks.read_text(encoding="utf-8").replace("NoText(),\n", f"NoText(), {line}")
    checks.write_text(source + code, encoding="utf-8")

    imported_from, left_out, rows = python(USE_IT, tmp_path)
    assert imported_from.startswith(str(package))
    assert left_out == {"shouting": 1} and rows == [ROWS[1] | {"capitals": 0.1}]


def test_a_format_is_one_file(tmp_path):
    package = shutil.copytree(ROOT / "hf_dataprep", tmp_path / "hf_dataprep")
    table = package / "io" / "formats" / "table.py"
    function, entry = first_blocks("## Adding a format")
    source = table.read_text(encoding="utf-8").replace("\nFORMATS = {", f"\n{function}\nFORMATS = {{")
    table.write_text(source.replace('Format("json",', f'{entry} Format("json",'), encoding="utf-8")

    (tmp_path / "films").mkdir()
    (tmp_path / "films" / "a.srt").write_text("1\n00:01 --> 00:02\nWho is there?\n\n2\n00:03 --> 00:04\nNobody.\n")
    (tmp_path / "films" / "b.srt").write_bytes(b"1\n\xff")
    code = "import hf_dataprep as hd; made = hd.convert('films')\n"
    rows, left_out = python(code + "print(json.dumps([made.dataset[:], made.report['rows_left_out']]))", tmp_path)
    assert rows == {"text": ["Who is there? Nobody."], "source": ["a.srt"], "kind": ["prose"]}
    assert left_out == {"damaged file": 1}
