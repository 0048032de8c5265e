"""The cards' plots, drawn with Pillow. Importing matplotlib would take longer than a small job does."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from hf_dataprep.publish.reports import Report

_INK = "#1f2328"
_GRID = "#e6e8eb"

_FONT_SIZE = 15
_MOST_TICKS = 6
_TICK_LENGTH = 5
_ZOOM = 3  # slanted lines are drawn larger and then shrunk, since Pillow does not smooth them

_Point = tuple[float, float]

_GREY = "#9aa5b1"
BLUE = "#1f6feb"
RED = "#d1242f"

_WIDTH = 760
_HEIGHT = 360
_BAR_ROW = 46  # pixels

_PALE_RED = "#f8dee0"
_PANEL_HEIGHT = 250
_LEGEND_HEIGHT = 30


class _Box(NamedTuple):
    """In pixels, from the top left."""

    left: int
    top: int
    right: int
    bottom: int


_BOX = _Box(64, 50, _WIDTH - 24, _HEIGHT - 58)  # of a plot that has the picture to itself


def _short_number(value: float) -> str:
    for size, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value + 0:.4g}"  # adding zero takes the sign off -0.0


@dataclass(frozen=True)
class _Scale:
    low: float
    high: float
    label: str = ""
    is_logarithmic: bool = False
    spell: Callable[[float], str] = _short_number
    least_step: float = 0  # between ticks

    def share(self, value: float) -> float:
        """How far along the axis a value lies, from 0 to 1."""
        value = min(max(value, self.low), self.high)
        if self.is_logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / ((self.high - self.low) or 1)

    def ticks(self) -> list[float]:
        if self.is_logarithmic:
            powers = range(math.ceil(math.log10(self.low)), math.floor(math.log10(self.high)) + 1)
            return [10**power for power in powers[:: 1 + len(powers) // _MOST_TICKS]]
        least_step = max((self.high - self.low) / _MOST_TICKS, self.least_step) or 1
        unit = 10 ** math.floor(math.log10(least_step))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least_step)
        return [step * number for number in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


class _Canvas:
    def __init__(self, width: int, height: int) -> None:
        self.image = Image.new("RGB", (width, height), "white")
        self.draw = ImageDraw.Draw(self.image)
        self.font = ImageFont.load_default(_FONT_SIZE)

    def write(self, point: _Point, text: str, anchor: str = "mm", colour: str = _INK) -> None:
        """`anchor` is Pillow's: left, middle or right, and then ascender, middle or descender."""
        self.draw.text(point, text, fill=colour, font=self.font, anchor=anchor)

    def legend(self, colours: dict[str, str]) -> None:
        """In one line at the top right."""
        right = self.image.width - 16.0
        for label, colour in reversed(colours.items()):
            self.write((right, 18), label, "rm")
            right -= self.font.getlength(label) + 6
            self.draw.rectangle((right - 14, 12, right, 24), fill=colour)
            right -= 34

    def save(self, path: Path) -> None:
        self.image.save(path, compress_level=3)


class _Axes:
    """Draws in the units of its scales. Without `y`, heights are shares of the box and get no ticks."""

    def __init__(self, canvas: _Canvas, box: _Box, x: _Scale, y: _Scale | None = None) -> None:
        self._canvas = canvas
        self._box = box
        self._x = x
        self._y = y or _Scale(0, 1)
        for tick in x.ticks():
            across, _ = self.pixel(tick, 0)
            canvas.draw.line((across, box.bottom, across, box.bottom + _TICK_LENGTH), _INK)
            canvas.write((across, box.bottom + 16), x.spell(tick))
        canvas.write(((box.left + box.right) / 2, box.bottom + 38), x.label)
        for tick in y.ticks() if y else []:
            _, down = self.pixel(0, tick)
            canvas.draw.line((box.left, down, box.right, down), _GRID)
            canvas.write((box.left - 8, down), self._y.spell(tick), "rm")
        canvas.write((max(box.left - 50, 8), box.top - 18), self._y.label, "lm")
        canvas.draw.line((box.left, box.bottom + 1, box.right, box.bottom + 1), _INK)

    def pixel(self, x: float, y: float) -> _Point:
        box = self._box
        across = box.left + self._x.share(x) * (box.right - box.left)
        return round(across), round(box.bottom - self._y.share(y) * (box.bottom - box.top))

    def rectangle(self, left: float, bottom: float, right: float, top: float, colour: str) -> None:
        self._canvas.draw.rectangle((self.pixel(left, top), self.pixel(right, bottom)), fill=colour)

    def bars(self, edges: Sequence[float], heights: Sequence[float], colour: str) -> None:
        for left, right, height in zip(edges, edges[1:], heights, strict=False):
            if height > 0:
                self.rectangle(left, self._y.low, right, height, colour)

    def outline(self, edges: Sequence[float], heights: Sequence[float], colour: str) -> None:
        """Of the bars, so that others show through."""
        corners = [(edge, height) for number, height in enumerate(heights) for edge in edges[number : number + 2]]
        self._canvas.draw.line([self.pixel(*corner) for corner in corners], colour, width=2)

    def upright_line(self, x: float, colour: str) -> None:
        self._canvas.draw.line((self.pixel(x, self._y.low), self.pixel(x, self._y.high)), colour, width=2)

    def curve(self, points: Sequence[_Point], colour: str) -> None:
        image = self._canvas.image
        mask = Image.new("L", (image.width * _ZOOM, image.height * _ZOOM))
        zoomed = [(across * _ZOOM, down * _ZOOM) for across, down in (self.pixel(*point) for point in points)]
        ImageDraw.Draw(mask).line(zoomed, 255, width=2 * _ZOOM, joint="curve")
        image.paste(colour, mask=mask.reduce(_ZOOM))


def _count_scale(series: Mapping[str, Sequence[int]], unit: str) -> _Scale:
    """Logarithmic, so that a few rows show beside millions."""
    tallest = max(5, *map(max, series.values()))
    return _Scale(0.6, 1.5 * tallest, f"{unit} (log scale)", is_logarithmic=True)


def plot_histogram(path: Path, edges: Sequence[float], counts: Sequence[int], x_label: str, y_label: str) -> None:
    canvas = _Canvas(_WIDTH, _HEIGHT)
    axes = _Axes(canvas, _BOX, _Scale(edges[0], edges[-1], x_label), _count_scale({y_label: counts}, y_label))
    axes.bars(edges, counts, BLUE)
    canvas.save(path)


def plot_cut_off(
    path: Path, edges: Sequence[float], series: Mapping[str, Sequence[int]], cut_off: float, x_label: str
) -> None:
    """Two histograms, the second over the first, and a line at `cut_off`."""
    canvas = _Canvas(_WIDTH, _HEIGHT)
    axes = _Axes(canvas, _BOX, _Scale(edges[0], edges[-1], x_label), _count_scale(series, "rows"))
    every_row, picks = series.values()
    axes.bars(edges, every_row, _GREY)
    axes.bars([max(edge, cut_off) for edge in edges], picks, BLUE)  # no pick lies below the cut-off, even within a bar
    axes.upright_line(cut_off, RED)
    labels = [f"{sum(counts):,} {label}" for label, counts in series.items()]
    canvas.legend(dict(zip([*labels, f"cut-off at {cut_off:.4g}"], (_GREY, BLUE, RED), strict=True)))
    canvas.save(path)


def plot_curve(path: Path, points: Sequence[_Point], x_label: str, y_label: str) -> None:
    """Both axes start at zero, and the one across is a count."""
    canvas = _Canvas(_WIDTH, _HEIGHT)
    widest = max(1, *(x for x, _ in points))
    highest = max(1, *(y for _, y in points))
    _Axes(canvas, _BOX, _Scale(0, widest, x_label, least_step=1), _Scale(0, 1.1 * highest, y_label)).curve(points, BLUE)
    canvas.save(path)


def plot_reasons(path: Path, report: Report, unit: str) -> None:
    """Two bars for each reason why rows were removed, from the largest down."""
    sizes = report["bytes_left_out"]
    names = sorted(sizes, key=lambda reason: -sizes[reason])
    series = {
        f"of the {unit}": [report["rows_left_out"][reason] / report["rows_in"] for reason in names],
        "of the bytes": [sizes[reason] / max(report["bytes_in"], 1) for reason in names],
    }
    canvas = _Canvas(_WIDTH, 100 + _BAR_ROW * len(names))
    left = 24 + round(max(map(canvas.font.getlength, names)))
    largest = max(max(shares) for shares in series.values()) or 1
    box = _Box(left, 42, _WIDTH - 24, 42 + _BAR_ROW * len(names))
    axes = _Axes(canvas, box, _Scale(0, 1.05 * largest, "removed", spell=lambda share: f"{100 * share:.3g}%"))
    colours = dict(zip(series, (_GREY, BLUE), strict=True))
    row_height = 1 / len(names)
    for row, name in enumerate(names):
        middle = 1 - (row + 0.5) * row_height
        canvas.write((left - 10, axes.pixel(0, middle)[1]), name, "rm")
        for number, (label, shares) in enumerate(series.items()):
            top = middle + (1 - number) * 0.36 * row_height
            axes.rectangle(0, top - 0.36 * row_height, shares[row], top, colours[label])
    canvas.legend(colours)
    canvas.save(path)


def plot_limits(path: Path, limits: Report, unit: str) -> None:
    """A histogram for each limit, two in a row."""
    canvas = _Canvas(_WIDTH, _LEGEND_HEIGHT + _PANEL_HEIGHT * ((len(limits) + 1) // 2))
    colours = {"removed": _PALE_RED, f"{unit} (log scale)": _GREY}
    for number, (reason, limit) in enumerate(limits.items()):
        left = number % 2 * _WIDTH // 2
        top = _LEGEND_HEIGHT + number // 2 * _PANEL_HEIGHT
        box = _Box(left + 58, top + 40, left + _WIDTH // 2 - 24, top + _PANEL_HEIGHT - 58)
        edges = limit["edges"]
        counts = limit["counts"]
        heights = replace(_count_scale(counts, unit), label=reason)
        axes = _Axes(canvas, box, _Scale(edges[0], edges[-1], limit["figure"]), heights)

        low, high = (limit["limit"], edges[-1]) if limit["removed_if"] == "above" else (edges[0], limit["limit"])
        axes.rectangle(low, heights.low, high, heights.high, _PALE_RED)
        axes.bars(edges, counts["data"], _GREY)
        if "like" in counts:
            axes.outline(edges, counts["like"], BLUE)
            colours["sample of good text"] = BLUE
    canvas.legend(colours)
    canvas.save(path)
