"""A small chart on Pillow. Importing matplotlib would take longer than a small job does."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

INK = "#1f2328"
GRID = "#e6e8eb"

_FONT_SIZE = 15
_MOST_TICKS = 6
_TICK_LENGTH = 5
_ZOOM = 3  # slanted lines are drawn larger and then shrunk, since Pillow does not smooth them

Point = tuple[float, float]


class Box(NamedTuple):
    """In pixels, from the top left."""

    left: int
    top: int
    right: int
    bottom: int


def short_number(value: float) -> str:
    for size, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value + 0:.4g}"  # adding zero takes the sign off -0.0


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    label: str = ""
    is_logarithmic: bool = False
    spell: Callable[[float], str] = short_number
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


class Canvas:
    def __init__(self, width: int, height: int) -> None:
        self.image = Image.new("RGB", (width, height), "white")
        self.draw = ImageDraw.Draw(self.image)
        self.font = ImageFont.load_default(_FONT_SIZE)

    def write(self, point: Point, text: str, anchor: str = "mm", colour: str = INK) -> None:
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


class Axes:
    """Draws in the units of its scales. Without `y`, heights are shares of the box and get no ticks."""

    def __init__(self, canvas: Canvas, box: Box, x: Scale, y: Scale | None = None) -> None:
        self._canvas = canvas
        self._box = box
        self._x = x
        self._y = y or Scale(0, 1)
        for tick in x.ticks():
            across, _ = self.pixel(tick, 0)
            canvas.draw.line((across, box.bottom, across, box.bottom + _TICK_LENGTH), INK)
            canvas.write((across, box.bottom + 16), x.spell(tick))
        canvas.write(((box.left + box.right) / 2, box.bottom + 38), x.label)
        for tick in y.ticks() if y else []:
            _, down = self.pixel(0, tick)
            canvas.draw.line((box.left, down, box.right, down), GRID)
            canvas.write((box.left - 8, down), self._y.spell(tick), "rm")
        canvas.write((max(box.left - 50, 8), box.top - 18), self._y.label, "lm")
        canvas.draw.line((box.left, box.bottom + 1, box.right, box.bottom + 1), INK)

    def pixel(self, x: float, y: float) -> Point:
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

    def curve(self, points: Sequence[Point], colour: str) -> None:
        image = self._canvas.image
        mask = Image.new("L", (image.width * _ZOOM, image.height * _ZOOM))
        zoomed = [(across * _ZOOM, down * _ZOOM) for across, down in (self.pixel(*point) for point in points)]
        ImageDraw.Draw(mask).line(zoomed, 255, width=2 * _ZOOM, joint="curve")
        image.paste(colour, mask=mask.reduce(_ZOOM))
