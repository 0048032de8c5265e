"""The cards' plots."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from hf_dataprep.cards.canvas import Axes, Box, Canvas, Point, Scale

GREY = "#9aa5b1"
BLUE = "#1f6feb"
RED = "#d1242f"

WIDTH = 760
_HEIGHT = 360
_BOX = Box(64, 50, WIDTH - 24, _HEIGHT - 58)
_BAR_ROW = 46  # pixels


def count_scale(series: Mapping[str, Sequence[int]], unit: str) -> Scale:
    """Logarithmic, so that a few rows show beside millions."""
    tallest = max(5, *map(max, series.values()))
    return Scale(0.6, 1.5 * tallest, f"{unit} (log scale)", is_logarithmic=True)


def plot_histogram(path: Path, edges: Sequence[float], counts: Sequence[int], x_label: str, y_label: str) -> None:
    canvas = Canvas(WIDTH, _HEIGHT)
    axes = Axes(canvas, _BOX, Scale(edges[0], edges[-1], x_label), count_scale({y_label: counts}, y_label))
    axes.bars(edges, counts, BLUE)
    canvas.save(path)


def plot_cut_off(
    path: Path, edges: Sequence[float], series: Mapping[str, Sequence[int]], cut_off: float, x_label: str
) -> None:
    """Two histograms, the second over the first, and a line at `cut_off`."""
    canvas = Canvas(WIDTH, _HEIGHT)
    axes = Axes(canvas, _BOX, Scale(edges[0], edges[-1], x_label), count_scale(series, "rows"))
    every_row, picks = series.values()
    axes.bars(edges, every_row, GREY)
    axes.bars([max(edge, cut_off) for edge in edges], picks, BLUE)  # no pick lies below the cut-off, even within a bar
    axes.upright_line(cut_off, RED)
    labels = [f"{sum(counts):,} {label}" for label, counts in series.items()]
    canvas.legend(dict(zip([*labels, f"cut-off at {cut_off:.4g}"], (GREY, BLUE, RED), strict=True)))
    canvas.save(path)


def plot_curve(path: Path, points: Sequence[Point], x_label: str, y_label: str) -> None:
    """Both axes start at zero, and the one across is a count."""
    canvas = Canvas(WIDTH, _HEIGHT)
    widest = max(1, *(x for x, _ in points))
    highest = max(1, *(y for _, y in points))
    Axes(canvas, _BOX, Scale(0, widest, x_label, least_step=1), Scale(0, 1.1 * highest, y_label)).curve(points, BLUE)
    canvas.save(path)


def plot_shares(path: Path, names: Sequence[str], series: Mapping[str, Sequence[float]], x_label: str) -> None:
    """A bar for each name in each of two series, from the top down."""
    canvas = Canvas(WIDTH, 100 + _BAR_ROW * len(names))
    left = 24 + round(max(map(canvas.font.getlength, names)))
    largest = max(max(shares) for shares in series.values()) or 1
    box = Box(left, 42, WIDTH - 24, 42 + _BAR_ROW * len(names))
    axes = Axes(canvas, box, Scale(0, 1.05 * largest, x_label, spell=lambda share: f"{100 * share:.3g}%"))
    colours = dict(zip(series, (GREY, BLUE), strict=True))
    row_height = 1 / len(names)
    for row, name in enumerate(names):
        middle = 1 - (row + 0.5) * row_height
        canvas.write((left - 10, axes.pixel(0, middle)[1]), name, "rm")
        for number, (label, shares) in enumerate(series.items()):
            top = middle + (1 - number) * 0.36 * row_height
            axes.rectangle(0, top - 0.36 * row_height, shares[row], top, colours[label])
    canvas.legend(colours)
    canvas.save(path)
