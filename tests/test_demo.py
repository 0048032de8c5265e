import json
import re

import pyarrow.parquet as pq

from tests.support.files import ROOT
from tests.support.processes import run

# As from a plain install, where neither the project's tests nor Python's own can be imported.
DEMO = f"""
import runpy, sys
sys.modules.update(test=None, tests=None)
runpy.run_path({str(ROOT / "scripts" / "demo.py")!r}, run_name="__main__")
"""


def run_demo(cwd):
    result = run(["-c", DEMO], cwd, {"HF_HUB_OFFLINE": "1"})
    assert result.returncode == 0, result.stderr
    screen = (result.stderr + result.stdout).splitlines()
    assert len(screen) <= 30 and max(map(len, screen)) <= 100
    return result.stdout


def sources(folder, side):
    [file] = folder.glob(f"data/{side}-*.parquet")
    return set(pq.read_table(file)["source"].to_pylist())


def test_the_demo_makes_a_better_model_offline_and_can_be_run_again(tmp_path):
    printed = run_demo(tmp_path)
    before, after = map(float, re.search(r"Held-out asyncio +(\S+) +(\S+)", printed).groups())
    assert after < 0.8 * before
    page = tmp_path / printed.split()[-1]
    assert "near duplicate" in page.read_text(encoding="utf-8")

    made = tmp_path / "demo-output"
    assert sources(made / "parts", "test").isdisjoint(sources(made / "parts", "train"))
    report = json.loads((made / "measured" / "report.json").read_text(encoding="utf-8"))
    overlap = report["seen_in_training"]["after"]["Held-out asyncio"]
    assert overlap["seen"] < 0.05 * overlap["of"]  # asyncio's files share a few lines

    assert run_demo(tmp_path) == printed
