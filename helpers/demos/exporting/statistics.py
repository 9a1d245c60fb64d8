"""The statistics of each feature, with which LeRobot's policies normalise it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Statistics = dict[str, NDArray[Any]]
_PERCENTILES = (1, 10, 50, 90, 99)


def statistics_of(values: NDArray[Any], frames: int) -> Statistics:
    """Over the first axis. `frames` is the weight that they have among other episodes'."""
    values = values.astype(np.float64)
    found = {"min": values.min(0), "max": values.max(0), "mean": values.mean(0), "std": values.std(0)}
    quantiles = zip(_PERCENTILES, np.percentile(values, _PERCENTILES, axis=0), strict=True)
    return found | {"count": np.array([frames])} | {f"q{percent:02d}": each for percent, each in quantiles}


def pooled(one: Statistics, other: Statistics) -> Statistics:
    """Of both together. Quantiles cannot be pooled, so the outer ones give bounds, as they do in LeRobot."""
    share = (one["count"] / (one["count"] + other["count"])).item()
    both = {key: share * one[key] + (1 - share) * other[key] for key in one}
    spreads = [each["std"] ** 2 + (each["mean"] - both["mean"]) ** 2 for each in (one, other)]
    both |= {key: np.minimum(one[key], other[key]) for key in ("min", "q01", "q10")}
    both |= {key: np.maximum(one[key], other[key]) for key in ("max", "q90", "q99")}
    return both | {
        "std": np.sqrt(share * spreads[0] + (1 - share) * spreads[1]),
        "count": one["count"] + other["count"],
    }
