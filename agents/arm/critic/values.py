"""The critic's values: a sparse Gaussian process from a choice's features to its return.

A run has a few hundred episodes. On so few, an ensemble of networks is sure of edits that do harm, whereas a
Gaussian process knows how little it has seen, and is fitted in closed form.
"""

import torch
from torch import Tensor, nn

from armkit.agents.arm.critic.features import FEATURE_SIZE, Features

_INDUCING_POINTS = 256
_OF_STAGE, _OF_POSE, _OF_EDIT, _OF_SKIP = 0.05, 0.05, 0.015, 0.04
"""Prior variances of the return: among steps of the task, among poses in one, of any edit, and of a skip."""
_WIDER = 2.5
"""Half of the variance among poses has a length scale that is this much longer, and so carries a trend."""
_JITTER = 2e-4
_LEAST_NOISE = 0.01


class Values(nn.Module):
    """Returns are in units of a success that takes no time."""

    def __init__(self) -> None:
        super().__init__()
        self.points = nn.Buffer(torch.zeros(_INDUCING_POINTS, FEATURE_SIZE))
        self.weights = nn.Buffer(torch.zeros(_INDUCING_POINTS))
        self.explained = nn.Buffer(torch.zeros(_INDUCING_POINTS, _INDUCING_POINTS))
        """With a choice's covariances k to the `points`, practice explains k^T `explained` k of its own."""
        self.mean = nn.Buffer(torch.zeros(()))
        self.is_fitted = nn.Buffer(torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        """The expected returns (K,) of choices (K, FEATURE_SIZE)."""
        return (self.mean + covariance(features, self.points) @ self.weights).clamp(0, 1)

    def advantages(self, features: Tensor, baseline: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the standard deviation (K,) of each choice's return less the baseline's."""
        both = torch.cat([baseline[None], features])
        to_points, prior = covariance(both, self.points), covariance(both, both)
        gaps = to_points[1:] - to_points[0]
        variance = (
            prior.diagonal()[1:] + prior[0, 0] - 2 * prior[0, 1:] - (gaps @ self.explained * gaps).sum(1)
        )
        return gaps @ self.weights, variance.clamp(min=0).sqrt()

    def fit(self, features: Tensor, returns: Tensor, counts: Tensor) -> None:
        """Each row counts as `counts` (N,) of an independent sample. All are on the CPU."""
        shares = counts.cumsum(0) / counts.sum()
        evenly = (torch.arange(_INDUCING_POINTS) + 0.5) / _INDUCING_POINTS
        points = features[torch.searchsorted(shares, evenly).clamp(max=len(features) - 1)]
        eye = torch.eye(_INDUCING_POINTS, dtype=torch.float64)
        root = torch.linalg.cholesky(covariance(points.double(), points.double()) + _JITTER * eye)
        whiten = torch.linalg.solve_triangular(root, eye, upper=False).T
        basis = covariance(features, points) @ whiten.float()
        mean = counts @ returns / counts.sum()
        weighted = basis.T * counts
        gram, moments = (weighted @ basis).double(), (weighted @ (returns - mean)).double()

        def posterior(errors: Tensor) -> tuple[Tensor, Tensor]:
            # With few samples the errors say little, so the noise is taken to be a coin's.
            noise = ((counts @ errors.square() + 1) / (counts.sum() + 4)).clamp(min=_LEAST_NOISE)
            spread = torch.cholesky_inverse(torch.linalg.cholesky(gram / noise + eye))
            return spread @ moments / noise, spread

        rough, _ = posterior(returns - mean)
        weights, spread = posterior(returns - mean - basis @ rough.float())
        self.points.copy_(points)
        self.weights.copy_(whiten @ weights)
        self.explained.copy_(whiten @ (eye - spread) @ whiten.T)
        self.mean.copy_(mean)
        self.is_fitted.fill_(1)


def covariance(first: Tensor, second: Tensor) -> Tensor:
    """(N, M), of the returns of two sets of choices."""
    one, other = Features.of(first), Features.of(second)
    poses = likeness(one.pose, other.pose) + likeness(one.pose / _WIDER, other.pose / _WIDER)
    within_stage = poses.mul_(_OF_POSE / 2).add_(_OF_STAGE)
    within_stage += _OF_EDIT * one.edited @ other.edited.T + _OF_SKIP * one.skips @ other.skips.T
    return likeness(one.stage, other.stage) * within_stage


def likeness(first: Tensor, second: Tensor) -> Tensor:
    """(N, M), from 0 to 1. It is clamped, since a CPU is slow with tiny numbers."""
    squares = first.square().sum(1, keepdim=True) + second.square().sum(1) - 2 * first @ second.T
    return (squares.clamp_(0, 40) / -2).exp_()
