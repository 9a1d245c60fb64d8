"""Curves over seeds, drawn as SVG. Names and legends are left to the page, which escapes them."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from armkit.runners.report.runs import Columns

Array = NDArray[np.float64]
Curve = tuple[Array, Array]

X_AXES = {"update": "updates", "env_steps": "environment steps", "seconds": "wall time (minutes)"}
_MOST_POINTS = 400
_MOST_MARKERS = 25


def mean_and_band(curves: Sequence[Curve]) -> tuple[Array, Array, Array, Array]:
    """x, mean, lowest and highest, over the range that every curve covers.

    Outside that range the mean would jump whenever a seed joined or left.
    """
    grid = np.unique(np.concatenate([x for x, _ in curves]))
    grid = grid[(grid >= max(x[0] for x, _ in curves)) & (grid <= min(x[-1] for x, _ in curves))]
    values = np.stack([np.interp(grid, x, y) for x, y in curves])
    return grid, values.mean(axis=0), values.min(axis=0), values.max(axis=0)


def draw_chart(series: Sequence[tuple[str, Sequence[Columns]]], x: str, y: str) -> bytes | None:
    """Column y against column x for each (colour, one log per seed), or None if no log has both."""
    drawn = [(colour, curves) for colour, logs in series if (curves := _curves(logs, x, y))]
    if not drawn:
        return None
    figure = Figure(figsize=(3.9, 2.7))
    figure.subplots_adjust(left=0.16, right=0.96, bottom=0.17, top=0.93)
    axes = figure.subplots()
    for colour, curves in drawn:
        marker = "o" if max(len(xs) for xs, _ in curves) <= _MOST_MARKERS else None
        if len(curves) == 1:
            axes.plot(*curves[0], color=colour, linewidth=1.8, marker=marker, markersize=3)
            continue
        for curve in curves:
            axes.plot(*curve, color=colour, linewidth=0.6, alpha=0.45, marker=marker, markersize=2)
        grid, mean, lowest, highest = mean_and_band(curves)
        axes.fill_between(grid, lowest, highest, color=colour, alpha=0.15, linewidth=0)
        axes.plot(grid, mean, color=colour, linewidth=1.8, marker="o" if len(grid) == 1 else None)
    axes.set_xlabel(X_AXES[x], fontsize=9)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=x != "seconds"))
    if x != "seconds":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if y == "success_rate":
        axes.set_ylim(-0.03, 1.03)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.tick_params(labelsize=8)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    svg = io.BytesIO()
    # With no date and fixed ids, the same runs give the same page.
    with rc_context({"svg.hashsalt": "armkit"}):
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()


def _curves(logs: Sequence[Columns], x: str, y: str) -> list[Curve]:
    curves = []
    for log in logs:
        if x not in log or y not in log:
            continue
        known = np.isfinite(log[x]) & np.isfinite(log[y])
        if known.any():
            xs = log[x][known] / (60 if x == "seconds" else 1)
            curves.append((_shorten(xs), _shorten(log[y][known])))
    return curves


def _shorten(values: Array) -> Array:
    """Means of neighbouring rows, so that a long run does not make a huge page."""
    if len(values) <= _MOST_POINTS:
        return values
    return np.array([part.mean() for part in np.array_split(values, _MOST_POINTS)])
