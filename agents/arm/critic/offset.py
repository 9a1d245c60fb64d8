"""A Bayesian search for a constant error in the cameras' calibration, from success and failure alone.

With such an error every pose of an episode misses by the same offset, and noise on single actions never makes
up for it. So an episode is run with an offset taken from all that the cameras see. A hypothesis is the true
offset, the task's tolerance, and how often the policy succeeds when the offset is right.
"""

import math

import torch
from torch import Tensor, nn

_PLANNED = 8
_AT_BEST = 2
"""Of the planned offsets, so many are always the best one, since a task may only be hard."""
_SPACING, _LEAST_ERROR, _USUAL_ERROR = 0.01, 0.017, 0.05
"""Metres. Smaller errors are left to the edits of single poses."""
_HEIGHTS = {-0.015: 0.15, 0.0: 0.7, 0.015: 0.15}
_TOLERANCES = (0.009, 0.016, 0.025, 0.035)
_SKILLS = {0.05: 0.1, 0.25: 0.15, 0.6: 0.25, 0.95: 0.5}
"""Success rates, and how likely each is before any episode."""
_UNMOVED, _PUT_RIGHT = 0.65, 0.05
"""The prior probabilities that the offset is still the one that the run began with, and that it is now 0."""
_TRUSTED = 0.1
"""While it is this probable, the policy keeps that offset."""
_TRIAL, _PASS = 16, 3
"""There is no search while so many of the latest episodes with the first offset succeed. The policy improves
as it learns, which a search would put down to whichever offset it tried last."""
_PROBES, _PROBE_METRES, _PROBED_UNTIL = 2, 0.016, 150
"""The first success may lie at the edge of what works. So until this many, some episodes try around it."""
_LUCK = 0.002
_SAME_PEAK = 0.025
_PARTICLES, _MOST_EPISODES = 256, 300


class Offset(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.best = nn.Buffer(torch.zeros(3))
        self.first = nn.Buffer(torch.zeros(3))
        """`best` when the run began, which is not 0 if the weights come from another."""
        self.planned = nn.Buffer(torch.zeros(_PLANNED, 3))
        """The next episodes of practice each take one of these."""

    def start(self) -> None:
        self.first.copy_(self.best)
        self.planned.copy_(self.best.expand_as(self.planned))

    def fit(
        self, tried: Tensor, succeeded: Tensor, as_cloned: Tensor, table_gap: float, radius: float
    ) -> None:
        """From each episode's offset (E, 3) and its success (E,), on the CPU.

        Only those that ran `as_cloned` are evidence, since large edits can partly make up for an offset.
        """
        first, success_rate = self.first.cpu(), float(succeeded[-_PLANNED:].float().mean())
        if not as_cloned.any():
            return
        tried, succeeded = tried[as_cloned], succeeded[as_cloned]
        if succeeded[(tried == first).all(1)][-_TRIAL:].sum() >= _PASS:
            self.best.copy_(first)
            self.planned.copy_(first.expand_as(self.planned))
            return
        if succeeded[-_PLANNED:].all() and len(tried) % _PLANNED:
            return  # Another success changes little.
        places, prior = _hypotheses(first, table_gap, radius)
        belief = _posterior(places, prior, tried[-_MOST_EPISODES:], succeeded[-_MOST_EPISODES:])
        mass = belief.sum((1, 2))
        drawn = torch.searchsorted(belief.flatten().cumsum(0), (torch.arange(_PARTICLES) + 0.5) / _PARTICLES)
        place, tolerance, skill = torch.unravel_index(drawn.clamp(max=belief.numel() - 1), belief.shape)
        particles = places[place]
        distances = torch.cdist(particles, particles)
        chances = _chance(distances, torch.tensor(_TOLERANCES)[tolerance], torch.tensor([*_SKILLS])[skill])

        probes = 0
        if mass[:2].sum() > _TRUSTED or not succeeded.any():
            best, others = places[int(mass[1] > mass[0])], particles[_covering(chances)]
        else:
            best = particles[distances[chances.sum(1).argmax()] < _SAME_PEAK].mean(0)
            turns = (len(tried) * _PLANNED + torch.arange(_PLANNED - _AT_BEST)) * (math.sqrt(5) - 1) / 2 % 1
            others = particles[(turns * _PARTICLES).long()]
            if int(succeeded.sum()) < _PROBED_UNTIL:
                probes = _PROBES
                others[:probes] = _around(best, turns[:probes], radius)
        count = max(math.ceil(len(others) * (1 - success_rate)), probes)
        planned = torch.cat([best.expand(_PLANNED - count, 3), others[:count]])
        if success_rate < 0.5:
            planned[0] = first
        self.best.copy_(best)
        self.planned.copy_(planned)


def _hypotheses(first: Tensor, table_gap: float, radius: float) -> tuple[Tensor, Tensor]:
    """Offsets (P, 3), of which `first` and 0 come first, and their prior probabilities.

    A table that seems to have risen or sunk has either done so, or shows the vertical part of the offset.
    """
    count = min(int(radius / _SPACING), 15)
    steps = torch.arange(-count, count + 1) * max(_SPACING, radius / 15)
    levels = torch.tensor([level + height for level in (table_gap, 0.0) for height in _HEIGHTS])
    of_level = torch.tensor([share * each for share in (0.75, 0.25) for each in _HEIGHTS.values()])
    grid = torch.cartesian_prod(steps, steps, levels)
    prior = of_level.repeat(len(steps) ** 2) * (grid[:, :2].square().sum(1) / (-2 * _USUAL_ERROR**2)).exp()
    inside = (grid.norm(dim=1) <= radius) & (grid.norm(dim=1) > _LEAST_ERROR)
    grid, prior = grid[inside], prior[inside]
    known = torch.tensor([_UNMOVED, _PUT_RIGHT])
    return torch.cat([first[None], torch.zeros(1, 3), grid]), torch.cat(
        [known, prior / prior.sum() * (1 - known.sum())]
    )


def _posterior(places: Tensor, prior: Tensor, tried: Tensor, succeeded: Tensor) -> Tensor:
    """(P, tolerances, skills)."""
    distinct, which = tried.unique(dim=0, return_inverse=True)
    wins, losses = (torch.bincount(which, each.float(), len(distinct)) for each in (succeeded, ~succeeded))
    distances = torch.cdist(places, distinct)[:, None, None]
    chances = _chance(distances, torch.tensor(_TOLERANCES)[:, None, None], torch.tensor([*_SKILLS])[:, None])
    evidence = chances[..., wins > 0].log() @ wins[wins > 0] + (1 - chances).log_() @ losses
    logits = evidence + prior.log()[:, None, None] + torch.tensor([*_SKILLS.values()]).log()
    return (logits - logits.max()).clamp(min=-40).flatten().softmax(0).view_as(logits)


def _chance(distance: Tensor, tolerance: Tensor, skill: Tensor) -> Tensor:
    return (skill / (1 + (distance / tolerance).square().square())).add_(_LUCK)


def _around(centre: Tensor, turns: Tensor, radius: float) -> Tensor:
    """Offsets (N, 3) on a level circle, at these fractions of a turn."""
    angles = 2 * math.pi * turns
    places = centre + _PROBE_METRES * torch.stack([angles.cos(), angles.sin(), torch.zeros_like(angles)], 1)
    return places.renorm(2, 0, radius)


def _covering(chances: Tensor) -> list[int]:
    """The rows (offsets) that are each likeliest to succeed if all those before have failed."""
    belief, rows = torch.ones(chances.shape[1]), []
    for _ in range(_PLANNED - _AT_BEST):
        rows.append(int((chances @ belief).argmax()))
        belief = belief * (1 - chances[rows[-1]])
    return rows
