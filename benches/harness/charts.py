"""Draws a table's columns as SVG. Every scale is linear and starts at zero."""

import math
from collections.abc import Iterator
from html import escape

from benches.harness.results import Chart, Table, show

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"]
WIDTH, MARGIN, LINE, LETTER = 760, 16, 18, 7
BAR, PLOT_HEIGHT = 14, 240

# One for each column, with a value for each row.
Series = list[list[float | None]]


def draw(table: Table, chart: Chart) -> str:
    labels = [show(row[0]) for row in table.rows]
    places = [table.columns.index(column) for column in chart.columns]
    series: Series = [[c if isinstance(c := row[at], int | float) else None for row in table.rows] for at in places]
    most = max((value for values in series for value in values if value), default=1.0)
    top = MARGIN + LINE * (len(series) + 2)
    if chart.kind == "bars":
        body, bottom = _bars(labels, series, most, top), top + len(labels) * (len(series) + 1) * BAR
    else:
        body, bottom = _lines(table.columns[0], labels, series, most, top), top + PLOT_HEIGHT + 3 * LINE
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom}" font-family="sans-serif"'
            f' font-size="12"><rect width="{WIDTH}" height="{bottom}" fill="white"/>',
            f'<g font-weight="bold">{_text(MARGIN, MARGIN, f"{table.title}: {chart.unit}")}</g>',
            *_legend(chart.columns),
            *body,
            "</svg>\n",
        ]
    )


def _legend(names: list[str]) -> Iterator[str]:
    for number, name in enumerate(names):
        y = MARGIN + LINE * (number + 1)
        yield _box(MARGIN, y, BAR, number) + _text(MARGIN + BAR + LETTER, y, name)


def _bars(labels: list[str], series: Series, most: float, top: int) -> Iterator[str]:
    left = MARGIN + LETTER * (max(map(len, labels), default=0) + 1)
    scale = (WIDTH - left - 9 * LETTER) / most
    for row, label in enumerate(labels):
        first = top + row * (len(series) + 1) * BAR
        yield _text(left - LETTER, first + (len(series) - 1) * BAR / 2, label, "end")
        for number, values in enumerate(series):
            if (value := values[row]) is not None:
                y = first + number * BAR
                yield _box(left, y, value * scale, number) + _text(left + value * scale + 4, y, show(value))


def _lines(axis: str, labels: list[str], series: Series, most: float, top: int) -> Iterator[str]:
    power = 10.0 ** math.floor(math.log10(most / 5))
    step = next(factor * power for factor in (1, 2, 5, 10) if 5 * factor * power >= most)
    steps = math.ceil(most / step)
    left, bottom, scale = MARGIN + 7 * LETTER, top + PLOT_HEIGHT, PLOT_HEIGHT / (steps * step)
    xs = [left + (row + 0.5) * (WIDTH - MARGIN - left) / len(labels) for row in range(len(labels))]
    for tick in range(steps + 1):
        y = bottom - tick * step * scale
        yield f'<path d="M{left} {y:.1f}H{WIDTH - MARGIN}" stroke="#ddd"/>'
        yield _text(left - LETTER, y, f"{tick * step:,g}", "end")
    yield from (_text(x, bottom + BAR, label, "middle") for x, label in zip(xs, labels, strict=True))
    yield _text((left + WIDTH - MARGIN) / 2, bottom + BAR + LINE, axis, "middle")
    for number, values in enumerate(series):
        colour = COLOURS[number % len(COLOURS)]
        points = [(x, bottom - value * scale) for x, value in zip(xs, values, strict=True) if value is not None]
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        yield f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>'
        yield from (f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>' for x, y in points)


def _box(x: float, middle: float, width: float, number: int) -> str:
    colour = COLOURS[number % len(COLOURS)]
    return f'<rect x="{x}" y="{middle - BAR / 2 + 1}" width="{width:.1f}" height="{BAR - 2}" fill="{colour}"/>'


def _text(x: float, middle: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{middle + 4:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
