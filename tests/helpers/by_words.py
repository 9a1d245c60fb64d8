"""Entailment that needs no download, for tests of what surrounds the model."""

import re

import numpy as np

IGNORED = {"the", "please", "now", "touch", "spot", "go"}


def entailment(pairs):
    """A sentence follows from another that has all its words, in any order. None contradicts."""
    words = [[set(re.findall(r"\w+", each.lower())) - IGNORED for each in pair] for pair in pairs]
    return np.array([(6.0 if second <= first else -8.0, -8.0) for first, second in words])
