"""Renews the experiment's tables in docs/results.md from what run.py stored."""

import json
import re
from statistics import mean

from tasks import RESULTS, ROOT

PAGE = ROOT / "docs" / "results.md"
TABLE = re.compile(r"(?P<head><!-- experiment: (?P<task>\w+) -->\n\|.*\n\|.*\n)(?:\|.*\n)*")
ARMS = {
    "untrained": "Nothing",
    "random_rows": "Random rows",
    "usual_tools": "The usual tools",
    "usual_filters_and_select": "Their filters, our `select`",
    "ours": "Our defaults",
    "ours_without_menus": "Ours, with `--strip-boilerplate`",
    "extended": "Ours, extended",
    "longer": "Ours, trained for as long",
}


def bits(runs, text):
    """The mean, and half the distance from the lowest seed to the highest."""
    values = [run[text]["bits_per_byte"]["model"]["text"] for run in runs]
    spread = f" ± {(max(values) - min(values)) / 2:.3f}" if len(values) > 1 else ""
    return f"{mean(values):.3f}{spread}"


def costs(runs):
    if "training" not in runs[0]:
        return ["", ""]
    tokens = mean(run["training"]["tokens"] for run in runs)
    seconds = mean(run["cpu_seconds"] for run in runs)
    return [f"{tokens:,.0f}", f"{seconds:.0f}"]


def renewed(table):
    lines = []
    for arm, label in ARMS.items():
        files = (RESULTS / table["task"]).glob(f"run-{arm}-*.json")
        if runs := [json.loads(file.read_text()) for file in files]:
            cells = [label, *costs(runs), bits(runs, "target"), bits(runs, "english")]
            lines.append(f"| {' | '.join(cells)} |\n")
    return table["head"] + "".join(lines) if lines else table[0]


def renew_page():
    PAGE.write_text(TABLE.sub(renewed, PAGE.read_text(encoding="utf-8")), encoding="utf-8")
