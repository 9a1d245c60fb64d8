"""Entailment that needs no download, for tests of what surrounds the model."""

import re

import numpy as np

IGNORED = {"the", "please", "now", "touch", "spot", "go"}


def entailment(pairs):
    """A sentence follows from another that has all its words, in any order."""
    words = [[set(re.findall(r"\w+", each.lower())) - IGNORED for each in pair] for pair in pairs]
    return np.array([6.0 if second <= first else -6.0 for first, second in words])
