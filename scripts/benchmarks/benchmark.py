"""Run the measures that docs/benchmarks.md names, and renew its tables and its chart.

Usage: python scripts/benchmarks/benchmark.py [--publish-only]

A comment before each table names its measures, as `script.measure`. The flag publishes the rows that the last runs
left, for when single measures were run again by their own scripts.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

from matplotlib.figure import Figure
from measuring import ROOT, Bar, rows_file

PAGE = ROOT / "docs" / "benchmarks.md"
TABLE = re.compile(r"(?P<head><!-- measures: (?P<measures>[^>]+) -->\n\|.*\n\|.*\n)(?:\|.*\n)*")
FASTER, SLOWER = "#7aa6d6", "#d6927a"


def measures_of(table):
    return [name.split(".") for name in table["measures"].split()]


def rows_of(table):
    rows = []
    for script, measure in measures_of(table):
        file = rows_file(f"benchmark_{script}", measure)
        if not file.exists():
            sys.exit(f"Run `python scripts/benchmarks/benchmark_{script}.py {measure}` first.")
        rows += json.loads(file.read_text())
    return rows


def renewed(table):
    return table["head"] + "".join(f"| {' | '.join(row['cells'])} |\n" for row in rows_of(table))


def draw(bars):
    figure = Figure(figsize=(9, 0.34 * len(bars) + 0.8), layout="constrained")
    names, ratios = zip(*bars, strict=True)
    axes = figure.subplots()
    colours = [FASTER if ratio >= 1 else SLOWER for ratio in ratios]
    axes.barh(names, [ratio - 1 for ratio in ratios], 0.6, left=1, color=colours)
    axes.axvline(1, color="black", linewidth=0.8)
    for place, ratio in enumerate(ratios):
        axes.text(1.08 * max(ratio, 1), place, f"{ratio:.{1 if ratio < 10 else 0}f}×", va="center")
    axes.set(xscale="log", xlim=(min(*ratios, 1) / 1.5, 2 * max(ratios)), xlabel="times as fast as the peer")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PAGE.with_suffix(".png"), dpi=100)


def measure_all(page):
    for table in TABLE.finditer(page):
        for script, measure in measures_of(table):
            subprocess.run([sys.executable, Path(__file__).with_name(f"benchmark_{script}.py"), measure], check=True)


def publish(page):
    PAGE.write_text(TABLE.sub(renewed, page), encoding="utf-8")
    draw([Bar(*row["bar"]) for table in TABLE.finditer(page) for row in rows_of(table) if row["bar"]])


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["--publish-only"]):
        sys.exit(__doc__)
    if not sys.argv[1:]:
        measure_all(PAGE.read_text(encoding="utf-8"))
    publish(PAGE.read_text(encoding="utf-8"))
