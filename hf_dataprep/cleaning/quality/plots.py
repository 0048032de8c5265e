"""The plots on the card of `clean`."""

from dataclasses import replace
from pathlib import Path

from hf_dataprep.cards.canvas import Axes, Box, Canvas, Scale
from hf_dataprep.cards.plots import BLUE, GREY, WIDTH, count_scale, plot_shares
from hf_dataprep.io.output.reports import Report

_PALE_RED = "#f8dee0"
_PANEL_HEIGHT = 250
_LEGEND_HEIGHT = 30


def plot_reasons(path: Path, report: Report, unit: str) -> None:
    sizes = dict(sorted(report["bytes_left_out"].items(), key=lambda reason: -reason[1]))
    shares = {
        f"of the {unit}": [report["rows_left_out"][reason] / report["rows_in"] for reason in sizes],
        "of the bytes": [size / max(report["bytes_in"], 1) for size in sizes.values()],
    }
    plot_shares(path, list(sizes), shares, "removed")


def plot_limits(path: Path, limits: Report, unit: str) -> None:
    """A histogram for each limit, two in a row."""
    canvas = Canvas(WIDTH, _LEGEND_HEIGHT + _PANEL_HEIGHT * (len(limits) // 2))
    colours = {"removed": _PALE_RED, f"{unit} (log scale)": GREY}
    for number, (reason, limit) in enumerate(limits.items()):
        left = number % 2 * WIDTH // 2
        top = _LEGEND_HEIGHT + number // 2 * _PANEL_HEIGHT
        box = Box(left + 58, top + 40, left + WIDTH // 2 - 24, top + _PANEL_HEIGHT - 58)
        edges = limit["edges"]
        counts = limit["counts"]
        heights = replace(count_scale(counts, unit), label=reason)
        axes = Axes(canvas, box, Scale(edges[0], edges[-1], limit["figure"]), heights)

        low, high = (limit["limit"], edges[-1]) if limit["removed_if"] == "above" else (edges[0], limit["limit"])
        axes.rectangle(low, heights.low, high, heights.high, _PALE_RED)
        axes.bars(edges, counts["data"], GREY)
        if "like" in counts:
            axes.outline(edges, counts["like"], BLUE)
            colours["sample of good text"] = BLUE
    canvas.legend(colours)
    canvas.save(path)
