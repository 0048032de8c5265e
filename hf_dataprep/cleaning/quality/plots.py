"""The plots on the card of `clean`."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter

from hf_dataprep.cards.plots import plot_shares
from hf_dataprep.io.output.reports import Report


def plot_reasons(path: Path, report: Report, unit: str) -> None:
    sizes = report["bytes_left_out"]
    shares = {
        f"of the {unit}": [report["rows_left_out"][reason] / report["rows_in"] for reason in sizes],
        "of the bytes": [size / max(report["bytes_in"], 1) for size in sizes.values()],
    }
    plot_shares(path, list(sizes), shares, "removed")


def plot_limits(path: Path, limits: Report, unit: str) -> None:
    """A histogram for each limit. The scale is logarithmic, since junk may be one row in thousands."""
    num_rows = len(limits) // 2
    figure = Figure(figsize=(7.6, 0.5 + 2.2 * num_rows), dpi=100, layout="constrained")
    for axes, (reason, limit) in zip(figure.subplots(num_rows, 2, squeeze=False).flat, limits.items(), strict=True):
        edges = limit["edges"]
        counts = limit["counts"]
        removed = (limit["limit"], edges[-1]) if limit["removed_if"] == "above" else (edges[0], limit["limit"])
        axes.axvspan(*removed, color="#d1242f", alpha=0.15, linewidth=0, label="removed")
        axes.stairs(counts["data"], edges, fill=True, color="#9aa5b1", label="data")
        if "like" in counts:
            axes.stairs(counts["like"], edges, color="#1f6feb", label="sample")
        axes.set_ylim(0.7, 2 * max(5, *map(max, counts.values())))
        axes.set(title=reason, xlabel=limit["figure"], ylabel=unit, yscale="log")
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.yaxis.set_minor_locator(NullLocator())
    figure.legend(*axes.get_legend_handles_labels(), frameon=False, loc="outside upper right", ncols=3)
    figure.savefig(path, metadata={"Software": None})
