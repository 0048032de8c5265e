"""Run every benchmark, and renew the table and the chart of docs/benchmarks.md.

Usage: python scripts/benchmarks/benchmark.py [--publish-only]

The flag publishes the rows that the last runs left, for when single measures were run again by their own scripts.
"""

import json
import shutil
import subprocess
import sys

from matplotlib.figure import Figure
from measuring import RESULTS, ROOT, Bar

SECTIONS = {
    "clean": "Cleaning",
    "dedup": "Duplicates and benchmark overlap",
    "dsir": "Selection",
    "bpe": "Tokenizers",
    "extend": "Extension",
    "prune": "Pruning",
    "pack": "Packing",
    "chat": "Chat templates",
    "meaning": "The meaning language",
    "scale": "Scale",
    "release": "Whole commands",
}
PAGE, HEADER = ROOT / "docs" / "benchmarks.md", "| Measure | Result | Target |\n|---|---|---|\n"


def rows_of(section):
    files = sorted(RESULTS.glob(f"benchmark_{section}/*.json"))
    if not files:
        sys.exit(f"benchmark_{section}.py has not been run.")
    return [row for file in files for row in json.loads(file.read_text())]


def draw(bars):
    figure = Figure(figsize=(8, 0.34 * len(bars) + 1), layout="constrained")
    names, ratios, targets = zip(*bars, strict=True)
    axes = figure.subplots()
    axes.barh(names, [ratio - 1 for ratio in ratios], 0.6, left=1, color="#7aa6d6", label="measured")
    axes.plot(targets, names, "k|", markersize=16, markeredgewidth=2, label="target")
    for place, bar in enumerate(bars):
        axes.text(1.08 * max(bar.ratio, bar.target), place, f"{bar.ratio:.{bar.ratio < 10:d}f}×", va="center")
    axes.set(xscale="log", xlim=(1, 2 * max(ratios)), xlabel="times as fast as the peer, in the same run")
    axes.xaxis.set_major_formatter("{x:.0f}×")
    axes.invert_yaxis()
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PAGE.with_suffix(".png"), dpi=100)


def publish():
    table, bars = HEADER, []
    for section, title in SECTIONS.items():
        table += f"| **{title}** | | |\n"
        for row in rows_of(section):
            table += f"| {row['label']} | {row['figure']} | {row['target']} |\n"
            bars += [Bar(*row["bar"])] if row["bar"] else []
    before, _, rest = PAGE.read_text(encoding="utf-8").partition(HEADER)
    PAGE.write_text(before + table + "\n" + rest.partition("\n\n")[2], encoding="utf-8")
    draw(bars)


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["--publish-only"]):
        sys.exit(__doc__)
    if not sys.argv[1:]:
        shutil.rmtree(RESULTS, ignore_errors=True)
        for section in SECTIONS:
            subprocess.run([sys.executable, ROOT / "scripts" / "benchmarks" / f"benchmark_{section}.py"], check=True)
    publish()
