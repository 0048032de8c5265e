"""Renew the tables and the plot of docs/experiment.md from what run.py stored.

Usage: python scripts/experiment/publish.py
"""

import json
import re
from statistics import mean

from matplotlib.figure import Figure
from tasks import RESULTS, ROOT, TARGET_SIZES

PAGE = ROOT / "docs" / "experiment.md"
TABLE = re.compile(r"(?P<head><!-- results: (?P<task>\w+) (?P<kind>\w+) -->\n\|.*\n\|.*\n)(?:\|.*\n)*")
TITLES = {"legal": "US statutes", "persian": "Persian news"}
PICKING = {"data-selection": "`data-selection`", "select": "`select`", "clean, select": "`clean`, then `select`"}
EXTENDING = {
    "clean, select": "As it is",
    "clean, select, more steps": "As it is, trained for longer",
    "clean, select, extend": "Extended and calibrated",
}


def runs_of(task, arm, target=None):
    results = map(json.loads, (RESULTS / f"{task}-fold-0.jsonl").read_text().splitlines())
    return [run for run in results if (run["arm"], run["target"]) == (arm, target)]


def average(runs, figure):
    return mean(run[figure] for run in runs)


def with_spread(runs, figure):
    """The mean, and half the distance from the lowest seed to the highest."""
    values = [run[figure] for run in runs]
    spread = f" ± {(max(values) - min(values)) / 2:.3f}" if len(values) > 1 else ""
    return f"{mean(values):.3f}{spread}"


def bits(runs):
    return [with_spread(runs, "target_bits"), with_spread(runs, "control_bits")]


def picking_arms(task):
    yield "Random rows", "", runs_of(task, "random")
    for target, documents in TARGET_SIZES.items():
        for arm, label in PICKING.items():
            yield label, str(documents), runs_of(task, arm, target)


def picking_rows(task):
    yield ["Not trained", "", "", "", *bits(runs_of(task, "untrained"))]
    for label, documents, runs in picking_arms(task):
        shares = [f"{average(runs, 'wanted_share'):.0%}", f"{average(runs, 'junk_share'):.1%}"]
        yield [label, documents, *shares, *bits(runs)]


def extending_rows(task):
    for target, documents in TARGET_SIZES.items():
        for arm, label in EXTENDING.items():
            runs = runs_of(task, arm, target)
            costs = [f"{average(runs, 'tokens'):,.0f}", f"{average(runs, 'cpu_seconds'):.0f}"]
            yield [label, str(documents), *costs, *bits(runs)]


def renewed(table):
    rows = {"picking": picking_rows, "extending": extending_rows}[table["kind"]](table["task"])
    return table["head"] + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def draw_panel(axes, task, figure):
    for place, (_, _, runs) in enumerate(picking_arms(task)):
        values = [run[figure] for run in runs]
        axes.plot(values, [place] * len(values), "o-", color="#3b6fb0", markersize=5)
    axes.axvline(average(runs_of(task, "untrained"), figure), color="grey", linestyle="--", linewidth=1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params(axis="x", nbins=5)
    axes.grid(axis="y", color="#eeeeee")


def draw():
    figure = Figure(figsize=(10, 5.6), layout="constrained")
    rows = figure.subplots(len(TITLES), 2, sharey=True)
    for (task, title), (on_target, on_control) in zip(TITLES.items(), rows, strict=True):
        draw_panel(on_target, task, "target_bits")
        draw_panel(on_control, task, "control_bits")
        on_target.set_title(f"{title}, held out", fontsize=11)
        on_control.set_title(f"English news, after training on {title}", fontsize=11)

    labels = [
        label.replace("`", "") + (f" ({documents} documents)" if documents else "")
        for label, documents, _ in picking_arms("legal")
    ]
    rows[0][0].set_yticks(range(len(labels)), labels)
    rows[0][0].invert_yaxis()
    figure.supxlabel("Bits a byte: lower is better. Each dot is a seed. Dashed: before training.", fontsize=10)
    figure.savefig(PAGE.with_suffix(".png"), dpi=100)


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(renewed, PAGE.read_text(encoding="utf-8")), encoding="utf-8")
    draw()
