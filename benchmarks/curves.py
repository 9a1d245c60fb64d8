"""Draws the results page's learning curves from the suite's CSVs: python benchmarks/curves.py"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from benchmarks.experiments import EXPERIMENTS, Run  # noqa: E402

RESULTS = ROOT / "benchmarks" / "results"
PICTURES = {
    "tasks": ("tasks",),
    "few-demos": ("few_demos",),
    "published": ("published", "published_reach"),
}
STYLES = {
    "ARM": ("ARM", "#0072b2"),
    "no_critic": ("ARM without a critic", "#cc79a7"),
    "BC": ("BC", "#777777"),
    "C2FARM": ("C2FARM", "#009e73"),
    "critic": ("ARM with SAC's critic", "#e69f00"),
    "published": ("ARM, recipe=paper_small", "#d55e00"),
}
COLUMNS = 4


def draw_task(axes: Axes, runs: list[Run]) -> None:
    """A thin line for each seed, and a thick one for their mean."""
    for variant in dict.fromkeys(run.variant for run in runs):
        tables = [run.rows(RESULTS, "selection") for run in runs if run.variant == variant]
        updates = [int(row["update"]) for row in tables[0]]
        rates = np.array([[float(row["success_rate"]) for row in rows] for rows in tables])
        label, colour = STYLES[variant]
        axes.plot(updates, rates.T, color=colour, linewidth=0.6, alpha=0.5)
        axes.plot(updates, rates.mean(0), color=colour, linewidth=2, marker="o", markersize=3, label=label)
    axes.set(title=runs[0].task, xlabel="updates", xlim=(0, None), ylim=(-0.03, 1.03))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def draw(runs: list[Run], path: Path) -> None:
    tasks = list(dict.fromkeys(run.task for run in runs))
    rows, columns = -(-len(tasks) // COLUMNS), min(len(tasks), COLUMNS)
    figure = Figure(figsize=(max(2.8 * columns, 5), 2.4 * rows + 0.4), layout="constrained")
    legend = {}
    for axes, task in zip(figure.subplots(rows, columns, squeeze=False).flat, tasks, strict=False):
        draw_task(axes, [run for run in runs if run.task == task])
        legend |= {label: line for line, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.supylabel("success", fontsize=10)
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=len(legend), frameon=False)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    for name, experiments in PICTURES.items():
        planned = dict.fromkeys(run for experiment in experiments for run in EXPERIMENTS[experiment])
        if finished := [run for run in planned if run.table(RESULTS).exists()]:
            draw(finished, ROOT / "docs" / "images" / f"curves-{name}.png")
