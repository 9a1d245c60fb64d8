"""Curves over seeds and maps of failures: as SVG for the page, and as PDF for a paper."""

import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from armkit.runners.evaluate.failures import KINDS, in_words
from armkit.runners.report.folders import Columns
from armkit.runners.report.scores import Outcome

Array = NDArray[np.float64]
Curve = tuple[Array, Array]

X_AXES = {"update": "updates", "env_steps": "environment steps", "seconds": "wall time (minutes)"}
# Okabe and Ito's palette, which stays distinct under colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
_MARKS = [(None, "#aaaaaa", "."), *zip(KINDS, (*COLOURS, "#882255"), "^XvP*hosD", strict=True)]
_MAX_POINTS = 400
_MAX_MARKERS = 25
# A fixed salt makes files repeatable, a `$` in a label is plain text, and publishers refuse Type 3 fonts.
_STYLE: Any = {"svg.hashsalt": "armkit", "text.parse_math": False, "pdf.fonttype": 42}


class Series(NamedTuple):
    label: str
    colour: str
    logs: Sequence[Columns]
    """One for each seed."""


@dataclass(frozen=True)
class Chart:
    name: str
    """Part of its file's name."""
    caption: str
    draw: Callable[[Axes], None]
    has_own_legend: bool = False

    def svg(self) -> bytes:
        """The page gives it its caption, and the experiments' legend."""
        return self._render("svg", legend=self.has_own_legend, metadata={"Date": None})

    def pdf(self) -> bytes:
        return self._render("pdf", legend=True, title=self.caption, metadata={"CreationDate": None})

    def _render(self, kind: str, *, legend: bool, title: str = "", metadata: Any) -> bytes:
        # A letter that the font lacks is drawn as a box.
        with rc_context(_STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
            figure, file = Figure(figsize=(3.9, 2.7)), io.BytesIO()
            figure.subplots_adjust(left=0.16, right=0.96, bottom=0.17, top=0.93)
            self.draw(axes := figure.subplots())
            axes.set_title(title, fontsize=9)
            axes.tick_params(labelsize=8)
            axes.grid(alpha=0.25)
            axes.spines[["top", "right"]].set_visible(False)
            if legend:
                columns = 2 if self.has_own_legend else 1
                axes.legend(
                    loc="upper center", bbox_to_anchor=(0.5, -0.2), fontsize=8, frameon=False, ncols=columns
                )
            figure.savefig(
                file, format=kind, dpi=200, metadata=metadata, bbox_inches="tight" if legend else None
            )
        return file.getvalue()


def mean_and_band(curves: Sequence[Curve]) -> tuple[Array, Array, Array, Array]:
    """x, mean, lowest and highest, over the range that every curve covers.

    Outside that range the mean would jump whenever a seed joined or left.
    """
    grid = np.unique(np.concatenate([x for x, _ in curves]))
    grid = grid[(grid >= max(x[0] for x, _ in curves)) & (grid <= min(x[-1] for x, _ in curves))]
    values = np.stack([np.interp(grid, x, y) for x, y in curves])
    return grid, values.mean(axis=0), values.min(axis=0), values.max(axis=0)


def curves_chart(name: str, caption: str, series: Sequence[Series], x: str, y: str) -> Chart | None:
    """Column y against column x, or None if no log has both."""
    drawn = [each for each in series if _curves(each.logs, x, y)]
    return Chart(name, caption, partial(_draw_curves, drawn, x, y)) if drawn else None


def failure_map(name: str, caption: str, outcomes: Sequence[Outcome]) -> Chart | None:
    """None if there is no failure to place."""
    placed = [each for each in outcomes if each.place]
    if not any(each.failure for each in placed):
        return None
    return Chart(name, caption, partial(_draw_map, placed), has_own_legend=True)


def _draw_map(outcomes: Sequence[Outcome], axes: Axes) -> None:
    for kind, colour, marker in _MARKS:
        if places := [each.place for each in outcomes if each.failure == kind]:
            label = f"{in_words(kind or 'success')} ({len(places)})"
            x, y = np.transpose(np.array(places))
            axes.scatter(
                x,
                y,
                s=45,
                c=colour,
                marker=marker,
                label=label,
                linewidths=0,
                rasterized=len(x) > _MAX_POINTS,
            )
    axes.set_aspect("equal", adjustable="datalim")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.set_xlabel("x (m)", fontsize=9)
    axes.set_ylabel("y (m)", fontsize=9)


def _draw_curves(series: Sequence[Series], x: str, y: str, axes: Axes) -> None:
    for name, colour, logs in series:
        label = f"\N{ZERO WIDTH SPACE}{name}"  # A legend leaves out a label that begins with "_".
        curves = _curves(logs, x, y)
        marker = "o" if max(len(xs) for xs, _ in curves) <= _MAX_MARKERS else None
        if blind := _curves(logs, x, f"blind_{y}"):
            axes.axhline(np.mean([ys.mean() for _, ys in blind]), color=colour, linewidth=1, linestyle="--")
        if len(curves) == 1:
            axes.plot(*curves[0], color=colour, linewidth=1.8, marker=marker, markersize=3, label=label)
            continue
        for curve in curves:
            axes.plot(*curve, color=colour, linewidth=0.6, alpha=0.45, marker=marker, markersize=2)
        grid, mean, lowest, highest = mean_and_band(curves)
        axes.fill_between(grid, lowest, highest, color=colour, alpha=0.15, linewidth=0)
        axes.plot(
            grid, mean, color=colour, linewidth=1.8, marker="o" if len(grid) == 1 else None, label=label
        )
    axes.set_xlabel(X_AXES[x], fontsize=9)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=x != "seconds"))
    if x != "seconds":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if y == "success_rate":
        axes.set_ylim(-0.03, 1.03)
        axes.yaxis.set_major_formatter(PercentFormatter(1))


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
    if len(values) <= _MAX_POINTS:
        return values
    return np.array([part.mean() for part in np.array_split(values, _MAX_POINTS)])
