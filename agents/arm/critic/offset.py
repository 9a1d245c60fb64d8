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
_TOLERANCES = (0.008, 0.015, 0.025)
_SKILLS = {0.05: 0.1, 0.25: 0.15, 0.6: 0.25, 0.95: 0.5}
"""Success rates, and how likely each is before any episode."""
_UNMOVED, _PUT_RIGHT = 0.65, 0.05
"""The prior probabilities that the offset is still the one that the run began with, and that it is now 0."""
_TRUSTED = 0.1
"""While it is this probable, the policy keeps that offset."""
_TRIAL, _PASS = 16, 3
"""There is no search while so many of the latest episodes with the first offset succeed. The policy improves
as it learns, which a search would put down to whichever offset it tried last."""
_LUCK = 0.002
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

    def fit(self, tried: Tensor, succeeded: Tensor, table_gap: float, radius: float) -> None:
        """From each episode's offset (E, 3) and its success (E,), on the CPU."""
        first = self.first.cpu()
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

        if mass[:2].sum() > _TRUSTED or not succeeded.any():
            best, others = places[int(mass[1] > mass[0])], particles[_covering(chances)]
        else:
            # The middle of what succeeds is found by trying its edges, so these are draws from the belief.
            best = particles[distances[chances.sum(1).argmax()] < max(_TOLERANCES)].mean(0)
            turns = (len(tried) * _PLANNED + torch.arange(_PLANNED - _AT_BEST)) * (math.sqrt(5) - 1) / 2
            others = particles[(turns % 1 * _PARTICLES).long()]
        recent = succeeded[-_PLANNED:].float().mean()
        count = int((len(others) * (1 - recent)).ceil().clamp(min=_AT_BEST * bool(best.any())))
        planned = torch.cat([best.expand(_PLANNED - count, 3), others[:count]])
        if recent < 0.5:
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


def _covering(chances: Tensor) -> list[int]:
    """The rows (offsets) that are each likeliest to succeed if all those before have failed."""
    belief, rows = torch.ones(chances.shape[1]), []
    for _ in range(_PLANNED - _AT_BEST):
        rows.append(int((chances @ belief).argmax()))
        belief = belief * (1 - chances[rows[-1]])
    return rows
