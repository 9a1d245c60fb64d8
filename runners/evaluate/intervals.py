"""Confidence intervals and standard errors: how far a score would move with other scenes or demos."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev

from armkit.helpers.formats import Document

Z_95 = NormalDist().inv_cdf(0.975)
REPORTED_ERRORS = ("position_error_m", "rotation_error_deg", "gripper_error")
STANDARD_ERROR = "_se"
"""The suffix of an error's name under which its standard error is stored."""


def wilson_interval(successes: float, episodes: float) -> tuple[float, float]:
    """The 95% Wilson score interval of a success rate. SciPy's would take a second to import."""
    failures = episodes - successes
    spread = Z_95 * math.sqrt(successes * failures / episodes + Z_95**2 / 4)
    low, high = ((successes + Z_95**2 / 2 + side * spread) / (episodes + Z_95**2) for side in (-1, 1))
    return (low if successes else 0.0), (high if failures else 1.0)


def standard_errors(episodes: Sequence[Document]) -> dict[str, float]:
    """Of the mean errors over all keypoints. Only demos are independent samples, so two are needed."""
    if len(episodes) < 2:
        return {}
    found = {}
    for name in REPORTED_ERRORS:
        by_demo = [[point[name] for point in episode["keypoints"]] for episode in episodes]
        mean = fmean(error for errors in by_demo for error in errors)
        excess = [sum(errors) - mean * len(errors) for errors in by_demo]
        found[name + STANDARD_ERROR] = stdev(excess) * math.sqrt(len(by_demo)) / sum(map(len, by_demo))
    return found
