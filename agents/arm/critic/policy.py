"""The default policy: the networks propose a pose, and the critic takes it, edits it or leaves it out."""

import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.critic.features import MOST_SKIPS, Choice, describe, heading_frame, skipping
from armkit.agents.arm.critic.offset import Offset
from armkit.agents.arm.critic.values import Values
from armkit.agents.arm.held import after_move
from armkit.agents.arm.policy import ArmPolicy, Proposal, best_return
from armkit.agents.common.outputs import Decision, action_from
from armkit.agents.common.view import View, joined
from armkit.agents.protocol import AgentSpec, Batch
from armkit.helpers.spaces import Action, ArmState

_LENGTHS = {0: (0.0,), 1: (0.004, 0.008, 0.016, 0.026, 0.04), 2: (0.008,), 3: (0.008,)}
"""Metres along each axis, by how many axes an edit is along."""
_EDITS = [
    [metres * sign for sign in signs]
    for signs in itertools.product((0, -1, 1), repeat=3)
    for metres in _LENGTHS[sum(map(abs, signs))]
]
"""What the critic chooses among. The first changes nothing."""
_EDIT_CAUTION, _SKIP_CAUTION = 1.25, 0.5
"""A change is made if its advantage is so many standard deviations above 0."""
_EDIT_OPTIMISM, _SKIP_OPTIMISM = 1.5, 2.0
"""Practice may try one unless it is so many below."""
_COST_PER_METRE, _COST_OF_TRYING = 1.0, 4.0
"""An edit is presumed to lose this much return, so that the shorter of two equal ones is taken."""
_LEAST_AT_STAKE = 0.4
_SHORTEST_TRIAL, _TRIAL_PER_FAILURE = 0.009, 0.1
"""The metres of the longest new edit while all episodes succeed, and how that grows as they fail."""
_MORE_OFTEN, _HOTTER, _WITH_SAMPLING = 1.4, 2.5, 0.2
"""A wide episode explores more often and with a hotter softmax, but samples in only some of those actions."""
_SKIP_TRIALS = 0.8
"""How often in an episode practice tries the opposite of what the critic says about leaving a pose out."""
_LEAST_SKIP = 0.015


class Critic(nn.Module):
    """All that the policy has learned from reward."""

    def __init__(self) -> None:
        super().__init__()
        self.values, self.offset = Values(), Offset()
        self.success_rate = nn.Buffer(torch.ones(()))
        """In recent practice that did not explore widely."""
        self.wide_share = nn.Buffer(torch.zeros(()))
        """The fraction of episodes that do."""


class Exploration(NamedTuple):
    """How an episode of practice explores."""

    generator: torch.Generator
    offset: Tensor
    is_wide: bool

    def chance(self) -> float:
        return float(torch.rand((), generator=self.generator))

    def is_due(self, noisy_share: float) -> bool:
        """Draws whether the next action explores."""
        return self.chance() < noisy_share * (_MORE_OFTEN if self.is_wide else 1)


class CriticPolicy(ArmPolicy):
    def __init__(self, config: ArmConfig, spec: AgentSpec, attention: nn.Module) -> None:
        super().__init__(config, spec, attention)
        self.reward_critic = Critic()
        self.edits = nn.Buffer(torch.tensor(_EDITS), persistent=False)
        seen = spec.observation
        # An arrival that never happened cannot be added to a clock, a memory or a history of frames.
        self._can_skip = seen.include_pose and not (
            config.include_time or seen.memory_size or seen.timesteps > 1
        )

    def forward(self, observation: Batch, generator: torch.Generator | None = None) -> Decision:
        """Each observation is decided by itself, since only some need the networks a second time."""
        rows = zip(*(value.split(1) for value in observation.values()), strict=True)
        decisions = [self._decide(dict(zip(observation, row, strict=True)), generator) for row in rows]
        parts: list[Any] = list(zip(*decisions, strict=True))
        return Decision._make(None if each[0] is None else joined(each, 0) for each in parts)

    def _decide(self, observation: Batch, generator: torch.Generator | None) -> Decision:
        critic, exploration = self.reward_critic, self._exploration(generator) if generator else None
        offset = exploration.offset if exploration else critic.offset.best
        view = self.view(observation, offset=offset)
        table_gap = self._table_gap(view, offset)
        proposal = self.propose(view)
        cloned = proposal.poses.mode()[0]
        rows: list[Tensor] = []
        first = Action.of(cloned).position

        while self._can_skip and len(rows) < MOST_SKIPS:
            features = describe(proposal.crop, proposal.looked_at, cloned, self.edits[:1])[0]
            if not self._skips(view, cloned, features, exploration):
                break
            there = after_move(view, cloned[None], self._spec.observation)
            following = self.propose(there)
            action = following.poses.mode()[0]
            if _goes_nowhere(cloned, action) or not self._allows(Action.of(action).position - first, offset):
                break
            view, proposal, cloned = there, following, action
            rows.append(skipping(features))

        if exploration and exploration.is_due(self._config.noisy_share):
            proposal, cloned, edit = self._explore(view, proposal, first, exploration)
        else:
            edit = self._best_edit(proposal, cloned, exploration)
        # On a robot, the move to another of the networks' poses counts towards the radius too.
        moved = (Action.of(cloned).position - first) * self._spec.on_robot
        edit = _shortened(edit, offset - moved, self._config.exploration_radius)
        rows.append(describe(proposal.crop, proposal.looked_at, cloned, edit[None])[0])
        features = torch.stack(rows)
        action = torch.cat(Action.of(cloned)._replace(position=Action.of(cloned).position + edit))
        decision = self._valued(self.decision(view, proposal, action[None], None), features[-1:])
        is_wide = torch.full_like(table_gap, bool(exploration and exploration.is_wide))
        return decision._replace(choice=Choice(offset, table_gap, is_wide, features).vector()[None])

    def _valued(self, decision: Decision, features: Tensor) -> Decision:
        """With the choice's expected return as its value, and as the height of its heat map."""
        values = self.reward_critic.values
        if not values.is_fitted:
            return decision
        assert decision.attention is not None
        expected = values(features)
        return decision._replace(
            value=best_return(self._config) * expected, attention=expected * decision.attention
        )

    def _exploration(self, generator: torch.Generator) -> Exploration:
        """From the generator's seed, which is all that stays the same through an episode."""
        critic = self.reward_critic
        which, width = torch.rand(2, generator=torch.Generator().manual_seed(generator.initial_seed() ^ 1))
        offset = critic.offset.planned[int(which * len(critic.offset.planned))]
        is_wide = width < critic.wide_share.cpu() and offset.equal(critic.offset.best)
        return Exploration(generator, offset, bool(is_wide))

    def _table_gap(self, view: View, offset: Tensor) -> Tensor:
        if self._spec.table_height is None:
            return offset.new_zeros(1)
        return view.table + offset[2] - self._spec.table_height

    def _skips(self, view: View, cloned: Tensor, features: Tensor, exploration: Exploration | None) -> bool:
        critic = self.reward_critic
        if not critic.values.is_fitted or ArmState.of(view.low_dim).is_open != Action.of(cloned).opens:
            return False
        mean, deviation = critic.values.advantages(skipping(features)[None], features)
        # Among many failures, a few more would go unnoticed, and they cost more than the time that is saved.
        caution = (_SKIP_CAUTION + 2 * (1 - critic.success_rate)).clamp(max=_EDIT_CAUTION)
        pays = bool(mean > caution * deviation)
        trials = _SKIP_TRIALS * critic.success_rate / max(self._spec.demo_steps, 4)
        if exploration and exploration.chance() < trials:
            return not pays and bool(mean > -_SKIP_OPTIMISM * deviation)
        return pays

    def _allows(self, move: Tensor, offset: Tensor) -> bool:
        """Whether the action may be another of the networks' poses, so far from their first choice."""
        return not self._spec.on_robot or bool((move - offset).norm() <= self._config.exploration_radius)

    def _best_edit(
        self, proposal: Proposal, cloned: Tensor, exploration: Exploration | None, *, optimistic: bool = False
    ) -> Tensor:
        """The one with the highest bound on its advantage: the lower bound, or to explore the upper."""
        critic = self.reward_critic
        # What makes up for one offset is wrong with another.
        is_searching = exploration and not exploration.offset.equal(critic.offset.best)
        if is_searching or not (critic.values.is_fitted or optimistic):
            return self.edits[0]
        edits = self.edits @ heading_frame(Action.of(cloned).quat_xyzw).T
        features = describe(proposal.crop, proposal.looked_at, cloned, edits)
        mean, deviation = critic.values.advantages(features, features[0])
        # A policy that mostly fails has little to lose.
        at_stake, metres = critic.success_rate.clamp(min=_LEAST_AT_STAKE), edits.norm(dim=1)
        if not optimistic:
            return edits[(mean - at_stake * (_EDIT_CAUTION * deviation + _COST_PER_METRE * metres)).argmax()]
        # An edit that is known to pay may be longer than any new one.
        is_short = metres <= _SHORTEST_TRIAL + _TRIAL_PER_FAILURE * (1 - critic.success_rate)
        margin = deviation * torch.where(is_short, _EDIT_OPTIMISM, -_EDIT_CAUTION)
        return edits[(mean + margin - at_stake * _COST_OF_TRYING * metres).argmax()]

    def _explore(
        self, view: View, likeliest: Proposal, first: Tensor, exploration: Exploration
    ) -> tuple[Proposal, Tensor, Tensor]:
        """The proposal at a sampled pixel, its action with sampled rotation and gripper, and an edit."""
        generator, config, proposal = exploration.generator, self._config, likeliest
        cloned = likeliest.poses.mode()[0]
        if not exploration.is_wide or exploration.chance() < _WITH_SAMPLING:
            temperature = config.attention_noise * (_HOTTER if exploration.is_wide else 1)
            proposal = self.propose(view, generator, temperature)
            if not self._allows(proposal.poses.position[0] - first, exploration.offset):
                proposal = likeliest
            sampled = Action.of(action_from(proposal.poses, generator)[0])
            cloned = torch.cat(sampled._replace(position=proposal.poses.position[0]))
        noise = config.position_noise * torch.randn(3, generator=generator).to(cloned.device)
        edit = self._best_edit(proposal, cloned, exploration, optimistic=exploration.is_wide)
        return proposal, cloned, edit + noise


def _goes_nowhere(action: Tensor, following: Tensor) -> bool:
    one, other = Action.of(action), Action.of(following)
    return bool((one.position - other.position).norm() < _LEAST_SKIP and one.opens == other.opens)


def _shortened(edit: Tensor, offset: Tensor, radius: float) -> Tensor:
    """As much of the edit as keeps the pose within the radius. An offset of the points moves it backwards."""
    along, square = -offset @ edit, (edit @ edit).clamp(min=1e-12)
    room = (along * along + square * (radius**2 - offset @ offset)).clamp(min=0).sqrt() - along
    return edit * (room / square).clamp(0, 1)
