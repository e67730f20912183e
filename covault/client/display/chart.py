"""The obvious chart of a result: its first columns say what each row is, and the numbers after them are drawn."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import date
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from covault.client.display import statistic_charts
from covault.client.display.figures import chart_label
from covault.client.display.grids import is_number
from covault.client.results.frames import optional
from covault.policy.privacy import Protection
from covault_compiler.errors import Error

if TYPE_CHECKING:
    from matplotlib.axes import Axes

KINDS = ("bar", "line", "scatter", *statistic_charts.NEEDED)
MAX_BARS = 60
MAX_SERIES = 10

_Points = list[tuple[Any, float, float, float]]  # a place, a value, and the ends of its interval


def plot(
    schema: pa.Schema,
    rows: list[tuple[Any, ...]],
    protection: Protection,
    x: str | None,
    y: str | Sequence[str] | None,
    by: str | None,
    kind: str | None,
    ax: Axes | None,
) -> Any:
    """Draws a result with Matplotlib, choosing whichever of the columns and the kind are not given.

    Each row goes on with the ends of the intervals that `protection` lists.
    """
    pyplot = optional("matplotlib.pyplot", "plot()")
    names = schema.names
    if kind not in (None, *KINDS):
        raise Error(f"kind= takes {', '.join(KINDS)}")
    if kind is None and (x, y, by) == (None, None, None):
        kind = statistic_charts.kind_of(names)
    if kind in statistic_charts.NEEDED:
        columns = {name: [row[place] for row in rows] for place, name in enumerate(names)}
        return _with_caveats([statistic_charts.draw(pyplot, columns, str(kind), ax)], protection)
    key, split, measures = _roles(schema, rows, x, [y] if isinstance(y, str) else y, by)
    if ax is not None and len(measures) > 1:
        raise Error("one ax= takes one column: name it with y=")
    keys = [row[key] if key is not None else "" for row in rows]
    groups = [row[split] if split is not None else "" for row in rows]
    kind = kind or _kind(keys, groups)
    if len(set(groups)) > MAX_SERIES or (kind == "bar" and len(set(keys)) > MAX_BARS):
        raise Error(
            f"a chart has room for {MAX_BARS} bars and {MAX_SERIES} series; add ORDER BY and LIMIT, or use df()"
        )
    if kind == "bar" and not _distinct(keys, groups):
        raise Error("several rows would share a bar; name the columns that tell them apart with x= and by=")
    panels = [ax] if ax is not None else _panels(pyplot, len(measures))
    for panel, measure in zip(panels, measures, strict=True):
        series: dict[Any, _Points] = {}
        first = (
            len(names) + 2 * protection.intervals.index(measure) if measure in protection.intervals else None
        )
        for at, group, row in zip(keys, groups, rows, strict=True):
            figures = row[measure], *((None, None) if first is None else row[first : first + 2])
            value, low, high = (math.nan if figure is None else float(figure) for figure in figures)
            series.setdefault(group, []).append((at, value, low, high))
        drawn = _bars(panel, series, keys) if kind == "bar" else _curves(panel, series, kind)
        panel.set(xlabel="" if key is None else chart_label(names[key]), ylabel=chart_label(names[measure]))
        panel.spines[["top", "right"]].set_visible(False)
        if split is not None and panel is panels[-1]:
            place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
            panel.legend(drawn, list(map(chart_label, series)), title=chart_label(names[split]), **place)
    return _with_caveats(panels, protection)


def _with_caveats(panels: list[Axes], protection: Protection) -> Any:
    """A chart gets copied without the notes under its result."""
    caveats = ["Values include noise."] * bool(protection.epsilon)
    caveats += ["Lines show 95% intervals."] * any(
        panel.collections for panel in panels if protection.intervals
    )
    caveats += ["Small groups may be left out."] * bool(protection.suppression)
    if caveats:
        panels[0].set_title(" ".join(caveats), fontsize="small", loc="right")
    return panels[0] if len(panels) == 1 else panels


def _roles(
    schema: pa.Schema, rows: list[tuple[Any, ...]], x: str | None, y: Sequence[str] | None, by: str | None
) -> tuple[int | None, int | None, list[int]]:
    """The columns that give the horizontal axis, the series, and one panel each."""
    names, numeric = schema.names, [is_number(type) for type in schema.types]
    if unknown := [name for name in (x, by, *(y or ())) if name is not None and name not in names]:
        raise Error(f"the result has no column {unknown[0]!r}, only {', '.join(names)}")
    if not rows:
        raise Error("the result has no rows to plot")
    key, split = (None if name is None else names.index(name) for name in (x, by))
    free = [i for i, name in enumerate(names) if name not in (x, by, *(y or ()))]
    totals = len(rows) == 1 and all(numeric)
    if key is None and free and not totals:
        key = free.pop(0)
    if split is None and key is not None and free and len({row[key] for row in rows}) < len(rows):
        second = [row[free[0]] for row in rows]
        spare = bool(y) or any(numeric[i] for i in free[1:])
        if spare and _distinct([row[key] for row in rows], second):
            split = free.pop(0)
            # Few series over a long axis read better than the reverse.
            if x is None and len(set(second)) > len({row[key] for row in rows}):
                key, split = split, key
    measures = [names.index(name) for name in y] if y else [i for i in free if numeric[i]]
    if not measures or not all(numeric[i] for i in measures):
        raise Error("there is no column of numbers to plot against another; choose them with x= and y=")
    return key, split, measures


def _kind(keys: list[Any], groups: list[Any]) -> str:
    if any(isinstance(key, str | bytes | bool) for key in keys):
        return "bar"
    if not _distinct(keys, groups):
        return "scatter"
    return "line" if len(set(keys)) > 12 or all(isinstance(key, date) for key in keys) else "bar"


def _distinct(keys: list[Any], groups: list[Any]) -> bool:
    return len(set(zip(keys, groups, strict=True))) == len(keys)


def _panels(pyplot: Any, count: int) -> list[Axes]:
    across = min(count, 3)
    down = -(-count // across)
    figure = pyplot.figure(figsize=(2.4 + 3.2 * across, 3.2 * down), layout="constrained")
    return [figure.add_subplot(down, across, index + 1) for index in range(count)]


def _bars(panel: Axes, series: dict[Any, _Points], keys: list[Any]) -> list[Any]:
    places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
    width, labels = 0.8 / len(series), list(map(chart_label, places))
    crowded = max(map(len, labels)) * len(labels) > 40
    panel.set_xticks(range(len(labels)), labels, rotation=45 * crowded, ha="right" if crowded else "center")
    drawn = []
    for i, points in enumerate(series.values()):
        xs = [places[point[0]] - 0.4 + width * (i + 0.5) for point in points]
        drawn.append(panel.bar(xs, [point[1] for point in points], width))
        _error_bars(panel, xs, points, "0.2")
    return drawn


def _error_bars(panel: Axes, xs: list[Any], points: _Points, colour: Any) -> None:
    if known := [(x, low, high) for x, (_, _, low, high) in zip(xs, points, strict=True) if low <= high]:
        places, lows, highs = zip(*known, strict=True)
        panel.vlines(places, lows, highs, colors=colour, linewidth=1.2)


def _curves(panel: Axes, series: dict[Any, _Points], kind: str) -> list[Any]:
    keys = [key for points in series.values() for key, *_ in points]
    if None in keys:
        panel.set_title("Rows with NULL on the horizontal axis are not drawn", fontsize="small", loc="left")
    if any(isinstance(key, date) for key in keys):
        panel.tick_params("x", labelrotation=45)
    if all(isinstance(key, int | None) for key in keys):
        panel.locator_params("x", integer=True)
    drawn = []
    for points in series.values():
        known = sorted((point for point in points if point[0] is not None), key=lambda point: point[0])
        xs = [chart_label(key) if isinstance(key, str | bytes) else key for key, *_ in known]
        drawn += panel.plot(xs, [point[1] for point in known], ".-" if kind == "line" else ".")
        _error_bars(panel, xs, known, drawn[-1].get_color())
    return drawn
