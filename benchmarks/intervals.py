"""How often a report's 95% intervals hold the true value, in simulated experiments.

python benchmarks/intervals.py --trials 1000
"""

import argparse
import math
import sys
from pathlib import Path
from statistics import NormalDist, fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from armkit.runners.evaluate.intervals import REPORTED_ERRORS, standard_errors
from armkit.runners.report import statistics
from armkit.runners.report.statistics import Interval, Rates, Successes
from benchmarks.experiments import lead_of_rates

TASKS, DEMOS = 3, 8
FIGURES = (
    "Success",
    "From rates alone",
    "Mean over tasks",
    "Lead",
    "Lead from rates alone",
    "Error on demos",
)


class Case(NamedTuple):
    """An episode succeeds if a sum of normal terms is above 0: its seed's, its scene's and its own."""

    rate: float
    seed_sd: float
    scene_sd: float
    episode_sd: float
    seeds: int = 3
    scenes: int = 100
    lost_seeds: float = 0.0
    """The chance that a seed learns nothing."""


CASES = {
    "Seeds win nearly the same scenes": Case(0.6, 0.01, 1, 0.05),
    "Seeds and scenes both differ": Case(0.6, 0.3, 1, 0.5),
    "Seeds differ most": Case(0.6, 0.7, 0.3, 1),
    "Seeds differ most, near 90%": Case(0.9, 1, 1, 0.3),
    "No scene repeats, as on a robot": Case(0.6, 0.1, 0, 1, scenes=20),
    "Success near 100%": Case(0.98, 0.2, 1, 0.5),
    "Two seeds": Case(0.8, 0.3, 1, 0.5, seeds=2),
    "Ten seeds": Case(0.8, 0.3, 1, 0.5, seeds=10),
    "One seed in five learns nothing": Case(0.9, 0.1, 1, 0.5, lost_seeds=0.2),
}


def draw(case: Case, rates: list[float], rng: np.random.Generator) -> NDArray[np.bool_]:
    """Successes by experiment, seed and scene. The experiments share half the variance of both."""

    def effect(sd: float, *shape: int) -> NDArray[np.float64]:
        return sd * (rng.normal(size=shape) + rng.normal(size=(len(rates), *shape))) / math.sqrt(2)

    spread = math.hypot(case.seed_sd, case.scene_sd, case.episode_sd)
    centres = np.array([spread * NormalDist().inv_cdf(rate) for rate in rates])[:, None, None]
    noise = case.episode_sd * rng.normal(size=(len(rates), case.seeds, case.scenes))
    ease = centres + effect(case.seed_sd, case.seeds, 1) + effect(case.scene_sd, 1, case.scenes) + noise
    return (ease > 0) & (rng.random((len(rates), case.seeds, 1)) >= case.lost_seeds)


def trial(case: Case, rng: np.random.Generator) -> dict[str, tuple[float, Interval]]:
    """For each figure, its true value and the interval that one experiment gives."""
    rates = [case.rate * (1 - 0.05 * task) for task in range(TASKS)]
    truths = [rate * (1 - case.lost_seeds) for rate in rates]
    wins = draw(case, rates, rng)
    first, second, *_ = tasks = list(map(_tally, wins))
    gap = truths[0] - truths[1]
    found = [
        (truths[0], statistics.rate_over_seeds(*first).interval),
        (truths[0], statistics.rate_over_seeds(first[0]).interval),
        (fmean(truths), statistics.mean_over_tasks(tasks).interval),
        (gap, statistics.lead(first[1], second[1]).interval),
        (gap, lead_of_rates(*wins[:2].mean(2), case.scenes)[1]),
        _error(case, rng),
    ]
    return dict(zip(FIGURES, found, strict=True))


def coverage(case: Case, trials: int, seed: int = 0) -> dict[str, tuple[float, float]]:
    """For each figure, the share of its intervals that hold the true value, and their mean width."""
    rng = np.random.default_rng(seed)
    results = [trial(case, rng) for _ in range(trials)]
    return {
        figure: (
            fmean(low <= truth <= high for truth, (low, high) in own),
            fmean(high - low for _, (low, high) in own),
        )
        for figure in FIGURES
        for own in [[result[figure] for result in results]]
    }


def _tally(wins: NDArray[np.bool_]) -> tuple[Rates, Successes]:
    rates = [(seed, float(own.mean()), len(own)) for seed, own in enumerate(wins)]
    return rates, {seed: dict(enumerate(own.tolist())) for seed, own in enumerate(wins)}


def _error(case: Case, rng: np.random.Generator) -> tuple[float, Interval]:
    """Errors are skewed: log-normal, with the case's three terms at half their size, at three keypoints."""
    sizes = np.array([case.seed_sd, case.scene_sd, case.episode_sd]) / 2
    shapes = (case.seeds, 1, 1), (1, DEMOS, 1), (case.seeds, DEMOS, 3)
    errors = np.exp(sum(sd * rng.normal(size=shape) for sd, shape in zip(sizes, shapes, strict=True)))
    runs = []
    for seed, own in enumerate(errors):
        demos = [
            {"keypoints": [dict.fromkeys(REPORTED_ERRORS, each) for each in row]} for row in own.tolist()
        ]
        runs.append((seed, float(own.mean()), standard_errors(demos)["position_error_m_se"], DEMOS))
    return math.exp(sizes @ sizes / 2), statistics.error_over_seeds(runs).interval


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--trials", type=int, default=1000, help="experiments for each case")
    trials = parser.parse_args().trials
    print("Coverage in percent, and in brackets the mean width: in points, or percent of the median error.")
    print(f"| Case | {' | '.join(FIGURES)} |\n|{'---|' * (1 + len(FIGURES))}")
    for name, case in CASES.items():
        cells = (f"{100 * held:.1f} ({100 * width:.0f})" for held, width in coverage(case, trials).values())
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
