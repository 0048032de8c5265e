"""The cards' plots. They use matplotlib's objects, never `pyplot`, so no global state changes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter

_COLOURS = ("#9aa5b1", "#1f6feb", "#d1242f", "#1a7f37")
_AXES_BOX = (0.12, 0.16, 0.85, 0.8)  # left, bottom, width and height, as shares of the figure


@contextmanager
def plot(path: Path, x_label: str, y_label: str, legend_columns: int = 1) -> Iterator[Axes]:
    """Give axes to draw on, then save them with a legend."""
    figure = Figure(figsize=(6.4, 3), dpi=100)
    axes = figure.add_axes(_AXES_BOX, xlabel=x_label, ylabel=y_label)
    axes.set_prop_cycle(color=_COLOURS)
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(6))
    axes.yaxis.set_major_locator(MaxNLocator(4))
    yield axes
    axes.legend(frameon=False, loc="upper right", ncols=legend_columns)
    figure.savefig(path, metadata={"Software": None})  # or matplotlib's version would change the file


def plot_histograms(path: Path, edges: Sequence[float], series: Mapping[str, Sequence[int]], x_label: str) -> None:
    """`series` maps each label to its counts of rows. Later ones are drawn over earlier ones."""
    with plot(path, x_label, "rows") as axes:
        for (label, counts), colour in zip(series.items(), _COLOURS, strict=False):
            axes.stairs(counts, edges, fill=True, label=label, color=colour)


def plot_cut_off(
    path: Path, edges: Sequence[float], series: Mapping[str, Sequence[int]], cut_off: float, x_label: str
) -> None:
    """As `plot_histograms`, with a line at `cut_off`. Its scale is logarithmic, so a few rows show beside millions."""
    tallest = max(max(counts) for counts in series.values())
    digits = len(str(tallest))
    ticks = [10**power for power in range(0, digits, 1 + digits // 6)]
    with plot(path, x_label, "rows (log scale)", legend_columns=len(series) + 1) as axes:
        axes.set_yscale("log")
        axes.set_ylim(0.5, (2 * tallest) ** 1.2)  # with room for the legend
        # The scale's own labels are typeset as mathematics, which is slow, and so is drawing its minor ticks.
        axes.set_yticks(ticks, [_short_number(tick) for tick in ticks])
        axes.yaxis.set_minor_locator(NullLocator())
        for (label, counts), colour in zip(series.items(), _COLOURS, strict=False):
            axes.stairs(counts, edges, fill=True, label=label, color=colour)
        axes.axvline(cut_off, ymax=0.85, color=_COLOURS[2], linestyle="--", label=f"cut-off, {cut_off:.4g}")


def _short_number(power_of_ten: int) -> str:
    for size, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if power_of_ten >= size:
            return f"{power_of_ten // size}{suffix}"
    return str(power_of_ten)


def plot_shares(path: Path, names: Sequence[str], series: Mapping[str, Sequence[float]], x_label: str) -> None:
    """A bar for each name in each series, from the top down."""
    figure = Figure(figsize=(6.4, 1.1 + 0.45 * len(names)), dpi=100, layout="constrained")
    axes = figure.add_subplot(xlabel=x_label)
    thickness = 0.8 / len(series)
    for number, (label, shares) in enumerate(series.items()):
        tops = [place - 0.4 + number * thickness for place in range(len(names))]
        axes.barh(tops, shares, thickness, align="edge", label=label, color=_COLOURS[number])
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(6))
    axes.xaxis.set_major_formatter(PercentFormatter(xmax=1))
    figure.legend(frameon=False, loc="outside upper right", ncols=len(series))
    figure.savefig(path, metadata={"Software": None})
