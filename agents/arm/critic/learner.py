"""The default way of learning: a critic fitted to all practice, and networks that clone the best of it."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from armkit.agents.arm.attention import QAttentionAgent
from armkit.agents.arm.batches import transitions_of
from armkit.agents.arm.cloning import Cloning
from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.critic.features import Choice, Features
from armkit.agents.arm.critic.policy import CriticPolicy
from armkit.agents.arm.policy import best_return
from armkit.agents.common.executor import Executor
from armkit.agents.common.noise import Noise
from armkit.agents.common.transitions import Transitions, mean_weights
from armkit.agents.protocol import AgentSpec, Batch
from armkit.helpers.camera import shown

logger = logging.getLogger(__name__)

_FIT_EVERY = 50
"""Updates."""
_HALF_LIFE = 2000
"""In actions. Older ones show what a worse policy made of a choice."""
_RECENT_EPISODES = 24
_MOST_WIDE, _FAILING, _LEAST_WIDE = 0.7, 1 / 3, 0.15
"""This fraction of episodes explores widely while so many fail, and this part of it even when none does."""
_SAME_OFFSET = 0.015
_LARGE_EDIT = 0.93
"""The feature `edited` of an edit of 2 cm."""
_SLOWER = 0.25
"""A success that takes this fraction longer than the quickest quarter is cloned less by a factor of e."""


@dataclass(frozen=True)
class Practice:
    """The episodes of practice in replay, with a row for each action."""

    indices: Tensor
    choice: Choice
    episode: Tensor
    """(N,): the number of each action's episode, from 0."""
    time: Tensor
    """(N,): how long each took, in units of the mean action. One that was not timed counts as 1."""
    succeeded: Tensor
    """(E,)."""

    @classmethod
    def of(cls, rows: Batch) -> "Practice":
        episode = rows["terminal"].cumsum(0) - rows["terminal"].long()
        timed = rows["duration"] > 0
        time = (rows["duration"] / rows["duration"][timed].mean()).where(timed, 1.0)
        return cls(
            rows["indices"], Choice.of(rows["choice"]), episode, time, rows["reward"][rows["terminal"]] > 0
        )

    @cached_property
    def ends(self) -> Tensor:
        """(E,): the row of each episode's last action."""
        return self.episode.bincount().cumsum(0) - 1

    def every(self, holds: Tensor) -> Tensor:
        """(E,): whether something (N,) holds for all of each episode's actions."""
        return self.episode.bincount((~holds).float()) == 0

    def returns(self, discount: float) -> Tensor:
        """(N,): success, discounted by the time from the start of each action."""
        elapsed = self.time.double().cumsum(0)
        left = (elapsed[self.ends][self.episode] - elapsed).float() + self.time
        return self.succeeded[self.episode] * discount**left

    def cloning_weights(self) -> Tensor:
        """(N,): 1 in a quick success, and less in a slow one, which is likelier to have been luck.

        An action that left out a pose has 0. It contradicts the demos, and the networks might take the mean.
        """
        if not self.succeeded.any():
            return torch.zeros_like(self.time)
        # Many short actions may take little time, and would teach the policy to creep.
        lengths = torch.stack([self.episode.bincount(self.time), self.episode.bincount().float()], 1)
        slowness = (lengths / lengths[self.succeeded].quantile(0.25, dim=0)).mean(1)
        weights = ((1 - slowness) / _SLOWER).clamp(-20, 0).exp()
        return weights[self.episode] * (1 - Features.of(self.choice.features).skips[:, 0, 0])

    def counts(self) -> Tensor:
        """(N,): like steps of one episode, such as those of a stall, share one outcome and count as one."""
        stage, alike = Features.of(self.choice.features[:, 0]).stage, torch.ones_like(self.time)
        for lag in range(1, int(self.episode.bincount().max())):
            likeness = ((stage[lag:] - stage[:-lag]).square().sum(1) / -2).clamp(min=-20).exp()
            likeness *= self.episode[lag:] == self.episode[:-lag]
            alike[lag:] += likeness
            alike[:-lag] += likeness
        return 1 / alike


class CriticLearner(Cloning):
    """What it takes from replay is either saved with the policy or computed again, so resuming is exact."""

    _policy: CriticPolicy

    def __init__(
        self,
        policy: CriticPolicy,
        attention: QAttentionAgent,
        config: ArmConfig,
        spec: AgentSpec,
        executor: Executor,
    ) -> None:
        super().__init__(policy, attention, config, spec, executor)
        self._critic = policy.reward_critic
        self._practice: Practice | None = None
        self._weights = torch.zeros(0)

    def review(self, practice: Batch) -> None:
        offset = self._critic.offset
        if not len(practice["indices"]):
            offset.start()
            if offset.best.any():
                logger.warning(
                    f"These weights take {shown(offset.best.tolist())} m from the cameras' points, as their "
                    "practice taught them. If the cameras have been calibrated since, train without them."
                )
            self._critic.success_rate.fill_(1)
            self._critic.wide_share.zero_()
            return
        self._practice = rows = Practice.of(practice)
        self._weights = rows.cloning_weights()
        # An episode with random actions says nothing about the policy.
        is_own = rows.every(rows.choice.features.flatten(1).any(1))
        if not is_own.any():
            return
        ends, succeeded, before = rows.ends[is_own], rows.succeeded[is_own], offset.best.clone()
        table_gap = float(rows.choice.table_gap[is_own[rows.episode]].median())
        as_cloned = rows.every(Features.of(rows.choice.features).edited.amax((1, 2)) < _LARGE_EDIT)[is_own]
        offset.fit(rows.choice.offset[ends], succeeded, as_cloned, table_gap, self._config.exploration_radius)
        if (offset.best - before).norm() > _SAME_OFFSET:
            logger.info(
                f"Practice suggests that the cameras' points are off by {shown(offset.best.tolist())} m. The "
                "policy now takes that from them, so train it again if you calibrate the cameras anew."
            )
        is_wide = rows.choice.is_wide[ends, 0] > 0
        narrow, wide = _recent_rate(succeeded[~is_wide]), _recent_rate(succeeded[is_wide])
        self._critic.success_rate.fill_(narrow)
        need = min(max((1 - narrow) / _FAILING, _LEAST_WIDE), 1)
        # Where wide edits only spoil episodes that would have succeeded, as in a tight fit, they stay rare.
        harmless = min((wide + 0.2) / (narrow + 0.05), 1)
        self._critic.wide_share.fill_(_MOST_WIDE * need * harmless)

    def update(self, step: int, batch: Batch, noise: Noise) -> dict[str, Tensor]:
        fitted = self._fit(self._practice) if self._practice and step % _FIT_EVERY == 0 else {}
        device = self._executor.device
        return super().update(step, batch, noise) | {name: mean.to(device) for name, mean in fitted.items()}

    def _sample(self, batch: Batch) -> Transitions:
        if self._practice is None:
            return super()._sample(batch)
        is_demo = batch["demo"].bool()
        view = self._policy.view(batch, offset=~is_demo[:, None] * self._critic.offset.best)
        sample = transitions_of(batch, view, self._config, self._spec)
        rows = torch.searchsorted(self._practice.indices, batch["indices"].cpu())
        weights = self._weights[rows].to(is_demo.device).masked_fill(is_demo, 1.0)
        return replace(sample, cloning_weight=mean_weights(weights * (sample.cloning_weight > 0)))

    def _fit(self, practice: Practice) -> dict[str, Tensor]:
        """Episodes with another offset show nothing about a choice under the best one, and are left out."""
        values, offset = self._critic.values, self._critic.offset.best.cpu()
        age = torch.arange(len(practice.time)).flip(0)
        kept = ((practice.choice.offset - offset).norm(dim=1) < _SAME_OFFSET) & (age < 3 * _HALF_LIFE)
        action, row = (practice.choice.features.any(2) & kept[:, None]).nonzero().T
        if not len(action):
            return {}
        counts = (practice.counts() * 0.5 ** (age / _HALF_LIFE))[action]
        features, returns = (
            practice.choice.features[action, row],
            practice.returns(self._config.discount)[action],
        )
        latest, scale = slice(-_FIT_EVERY, None), best_return(self._config)
        # Before the fit, the latest actions are still held out.
        predicted = scale * values(features[latest].to(self._executor.device)).cpu()
        # A GPU's TF32 is too coarse for the distances between features.
        values.fit(features, returns, counts)
        return {
            "critic/q": predicted.mean(),
            "critic/target": scale * returns[latest].mean(),
            "critic/error": (predicted - scale * returns[latest]).abs().mean(),
            "critic/offset": offset.norm(),
        }


def _recent_rate(succeeded: Tensor) -> float:
    """One success is added, so that the first failure does not count for everything."""
    recent = succeeded[-_RECENT_EPISODES:]
    return (int(recent.sum()) + 1) / (len(recent) + 1)
