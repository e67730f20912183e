"""Forest plots and survival curves, which a result gets if it has the columns of a model or of `survfit`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from covault.client.display.figures import chart_label
from covault_compiler.errors import Error
from covault_compiler.sql.functions.statistics import INTERCEPT

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Columns = Mapping[str, Sequence[Any]]

_INTERVAL = ("estimate", "conf_low", "conf_high")
NEEDED = {"forest": _INTERVAL, "ratios": _INTERVAL, "survival": ("time", "survival")}
_MAX_LINES, _MAX_CURVES = 60, 10
_FARTHEST = 700  # the logarithm of about the largest ratio that a float holds


def kind_of(names: Sequence[str]) -> str | None:
    """The chart that these columns call for, if they are a statistic's."""
    return next((kind for kind, needed in NEEDED.items() if set(needed) <= set(names)), None)


def draw(pyplot: Any, columns: Columns, kind: str, ax: Axes | None) -> Axes:
    """The columns before `estimate` or `time` name each line or curve."""
    if absent := [name for name in NEEDED[kind] if name not in columns]:
        raise Error(f"kind={kind!r} needs a column named {absent[0]}")
    keys = list(columns)[: list(columns).index(NEEDED[kind][0])]
    rows = range(len(columns[NEEDED[kind][0]]))
    labels = [", ".join(chart_label(columns[key][row]) for key in keys) for row in rows]
    if not labels:
        raise Error("the result has no rows to plot")
    if kind == "survival":
        return _curves(ax or _panel(pyplot, 3.8), columns, labels, ", ".join(map(chart_label, keys)))
    # An intercept is on another scale, and would squeeze the effects.
    shown = [row for row in rows if labels[row] != INTERCEPT] or list(rows)
    if len(shown) > _MAX_LINES:
        raise Error(f"a forest plot has room for {_MAX_LINES} lines; add WHERE or LIMIT, or use df()")
    lines = [(labels[row], *(columns[name][row] for name in _INTERVAL)) for row in shown]
    return _forest(ax or _panel(pyplot, 1.1 + 0.36 * len(shown)), lines, kind == "ratios")


def _panel(pyplot: Any, height: float) -> Axes:
    panel: Axes = pyplot.figure(figsize=(6.4, height), layout="constrained").add_subplot()
    return panel


def _forest(panel: Axes, lines: Sequence[tuple[Any, ...]], ratios: bool) -> Axes:
    def value(x: Any) -> float:
        return math.nan if x is None else math.exp(min(max(x, -_FARTHEST), _FARTHEST)) if ratios else float(x)

    places, figures = range(len(lines)), [[value(x) for x in line[1:]] for line in lines]
    estimates, lows, highs = zip(*figures, strict=True)
    panel.axvline(value(0), color="grey", linewidth=0.8, linestyle="--")
    panel.hlines(places, lows, highs)
    panel.plot(estimates, places, "s")
    panel.set_yticks(places, [line[0] for line in lines])
    panel.set(
        ylim=(len(lines) - 0.5, -0.5), xlabel=f"{'Ratio' if ratios else 'Estimate'}, with its 95% interval"
    )
    if ratios:
        panel.set_xscale("log")
        panel.xaxis.set_major_formatter("{x:g}")
        panel.tick_params("x", which="both", length=3, pad=3)
        left, right = panel.get_xlim()
        panel.xaxis.set_minor_formatter("{x:g}" if right < 8 * left else "")
    beside = panel.secondary_yaxis("right")
    beside.set_yticks(places, [_in_words(*line) for line in figures], fontsize="small")
    for axes in (panel, beside):
        axes.tick_params("y", length=0)
        axes.spines[["top", "left", "right"]].set_visible(False)
    return panel


def _in_words(estimate: float, low: float, high: float) -> str:
    if math.isnan(estimate):
        return "not estimated"
    return f"{estimate:.3g} " + ("(no interval)" if math.isnan(low + high) else f"({low:.3g} to {high:.3g})")


def _curves(panel: Axes, columns: Columns, labels: Sequence[str], title: str) -> Axes:
    groups: dict[str, list[int]] = {}
    for row, label in enumerate(labels):
        groups.setdefault(label, []).append(row)
    if len(groups) > _MAX_CURVES:
        raise Error(f"a chart has room for {_MAX_CURVES} curves; add WHERE, or use df()")
    drawn, banded = [], {"conf_low", "conf_high"} <= set(columns)
    for rows in groups.values():
        rows.sort(key=columns["time"].__getitem__)
        times = [min(0.0, float(columns["time"][rows[0]])), *(float(columns["time"][row]) for row in rows)]
        survival, *band = (
            [1.0, *(math.nan if columns[name][row] is None else float(columns[name][row]) for row in rows)]
            for name in ("survival", "conf_low", "conf_high")
            if name in columns
        )
        drawn += panel.step(times, survival, where="post")
        drawn[-1].sticky_edges.x.append(times[0])  # no margin before the start
        if banded:
            panel.fill_between(
                times, band[0], band[1], step="post", color=drawn[-1].get_color(), alpha=0.2, linewidth=0
            )
    panel.set(xlabel="time", ylabel="survival" + ", with its 95% interval" * banded, ylim=(0, 1.02))
    panel.spines[["top", "right"]].set_visible(False)
    if title:
        panel.legend(drawn, list(groups), title=title, frameon=False)
    return panel
