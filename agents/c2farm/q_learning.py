"""C2F-ARM's learner: double Q-learning at each level of the voxel grids, with an optional cloning loss.

Its losses take each choice's Q values (B, options) and the choices that were made (B, n).
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from armkit.agents.c2farm.config import C2farmConfig
from armkit.agents.c2farm.networks import QFunction, QInputs
from armkit.agents.c2farm.policy import VoxelPolicy, search
from armkit.agents.common.augmentation import augment, move_scene
from armkit.agents.common.compute import concurrently
from armkit.agents.common.critics import td_target
from armkit.agents.common.executor import Executor, rows
from armkit.agents.common.noise import Noise
from armkit.agents.common.optimisation import Optimiser, Terms, move_target, summarise, target_copy
from armkit.agents.common.policy_agent import Learner, Parts
from armkit.agents.common.transitions import Transitions, imitated, mean_weights, priorities
from armkit.agents.common.view import View
from armkit.agents.protocol import AgentSpec, Batch
from armkit.helpers.observation import SUCCESS_REWARD

_PICTURED_SAMPLES = 4
_LAST_LEVELS_CHOICES = 5
"""A voxel, three angles and the gripper."""
_ANGLES = slice(-4, -1)
_CLONING_TEMPERATURE = 0.1
"""Turns Q values into a distribution over options."""


class QLearning(Learner):
    def __init__(
        self, policy: VoxelPolicy, config: C2farmConfig, spec: AgentSpec, executor: Executor
    ) -> None:
        self._policy, self._config, self._spec = policy, config, spec
        self._executor = executor
        self._q, self._target = policy.q, target_copy(policy.q)
        self._optimiser = Optimiser(
            self._q.parameters(),
            lr=config.lr,
            weight_decay=config.lambda_weight_l2,
            clip=config.grad_clip,
            clip_by=config.grad_clip_by,
        )
        self._next_value = executor.compiled(self._value_of)
        self._heads = executor.compiled(self._heads_of)
        self._terms = executor.compiled(self._loss_terms)
        self._latest: View | None = None

    def update(self, step: int, batch: Batch, noise: Noise) -> dict[str, Tensor]:
        config, spec = self._config, self._spec
        view, next_view = self._policy.view(batch), self._policy.view(batch, "_tp1")
        cloned = mean_weights(imitated(batch, config, spec))
        sample = Transitions.of(
            batch, view, spec, config.discount, next_view=next_view, cloning_weight=cloned
        )

        # Augmentation changes nothing that the targets read, so they can be worked out concurrently.
        concurrent = self._executor.uses_second_thread()
        with concurrently(partial(self._td_targets, sample), if_so=concurrent) as targets:
            sample = move_scene(augment(sample, config, spec, noise), config, spec, noise)
            # Practice is jittered too. Otherwise only demos would lie off-centre, which would give them away.
            most = config.cube_jitter if config.crop_augmentation else 0.0
            jitter = noise.uniform(most, len(sample), len(config.bounds_offset), 3)
            terms = self._optimiser.minimise(
                self._losses(sample, jitter, targets),
                lr_scale=config.lr_scale(step),
                concurrent_parameters=len(list(self._q.levels[0].parameters())) if concurrent else 0,
            )
        move_target(self._target, self._q, config.tau)
        self._latest = sample.view
        return {**summarise({"voxels": terms}), "priority": priorities(*terms["td_error"].T)}

    def _td_targets(self, batch: Transitions) -> Tensor:
        """(B, levels), where a success is worth 1."""
        value = self._executor.next_values(self._next_value, batch).expand(-1, self._q.depth)
        return td_target(replace(batch, reward=batch.reward / SUCCESS_REWARD), value).clamp(min=0)

    def _value_of(self, view: View) -> Tensor:
        breadth = self._config.breadth(acting=False)
        if breadth == 1 and not self._config.double_q:
            return by_level(greedy_values(self._target, self._target.inputs(view)))
        inputs = self._q.inputs(view, one_path=breadth == 1)
        choices, _ = search(self._q, inputs, breadth)
        return by_level(chosen(self._target(inputs, self._q.grids_along(choices)), choices))

    def _losses(self, batch: Transitions, jitter: Tensor, targets: Callable[[], Tensor]) -> Iterator[Terms]:
        """For each micro-batch. It waits for the targets only after the forward pass."""
        indices = torch.arange(len(batch), device=self._executor.device)
        for piece, own_jitter, own in self._executor.pieces(batch, jitter, indices):
            yield self._terms(piece, *self._heads(piece, own_jitter), targets()[own])

    def _heads_of(self, batch: Transitions, jitter: Tensor) -> tuple[list[Tensor], Tensor]:
        grids, choices = self._q.choices_for(batch.action, jitter)
        return self._q(self._q.inputs(batch.view), grids), choices

    def _loss_terms(self, batch: Transitions, heads: list[Tensor], choices: Tensor, target: Tensor) -> Terms:
        config = self._config
        values = chosen(heads, choices)
        terms = {"q": by_level(values), "target": target, "td_error": td_error(values, target)}
        loss = batch.td_weight * terms["td_error"].sum(1)
        if config.lambda_trans_qreg or config.lambda_rot_qreg:
            penalty = q_penalty(heads, config.lambda_trans_qreg, config.lambda_rot_qreg)
            terms["regulariser_loss"] = batch.td_weight * penalty
            loss = loss + terms["regulariser_loss"]
        if config.cloning_weight:
            errors = cloning_error(heads, choices, config.angle_smoothing / config.rotation_resolution)
            terms["cloning_loss"] = batch.cloning_weight * errors.sum(1)
            loss = loss + config.cloning_weight * terms["cloning_loss"]
        return {**terms, "loss": loss}

    def parts(self) -> Parts:
        return {"q_target": self._target, "optimiser": self._optimiser}

    @torch.no_grad()
    def pictures(self) -> dict[str, NDArray[Any]]:
        from armkit.agents.c2farm.pictures import voxel_strip  # Learning itself needs no OpenCV.

        if self._latest is None:
            return {}
        view = rows(self._latest, slice(_PICTURED_SAMPLES))
        inputs = self._q.inputs(view)
        choices, _ = search(self._q, inputs, self._config.breadth(acting=True))
        grids = self._q.grids_along(choices)
        heads = self._q(inputs, grids)
        return {
            f"voxels/level_{i}": voxel_strip(self._q.voxels(i, view, grid), heads[i], choices[:, i])
            for i, grid in enumerate(grids)
        }


def greedy_values(q_function: QFunction, inputs: QInputs) -> Tensor:
    """The values (B, n) of the choices that `search` makes with a breadth of 1."""
    grid, values = q_function.scene(len(inputs.state)), []
    for level in range(q_function.depth):
        best = [q.max(1) for q in q_function.at_level(level, inputs, grid)]
        values += [each.values for each in best]
        if level + 1 < q_function.depth:
            grid = q_function.cube(level + 1, grid.centre_of(best[0].indices))
    return torch.stack(values, 1)


def chosen(heads: list[Tensor], choices: Tensor) -> Tensor:
    """The value (B, n) of each choice."""
    return torch.cat([q.gather(1, choices[:, i, None]) for i, q in enumerate(heads)], 1)


def by_level(values: Tensor) -> Tensor:
    """One number for each choice (B, n) to their mean at each level (B, levels)."""
    earlier, last = values.tensor_split([-_LAST_LEVELS_CHOICES], dim=1)
    return torch.cat([earlier, last.mean(1, keepdim=True)], 1)


def td_error(values: Tensor, target: Tensor) -> Tensor:
    """Huber errors (B, levels) of the chosen values (B, n), from one target for each level."""
    targets = torch.cat([target[:, :-1], target[:, -1:].expand(-1, _LAST_LEVELS_CHOICES)], 1)
    return by_level(functional.huber_loss(values, targets, reduction="none"))


def q_penalty(heads: list[Tensor], translation_weight: float, rotation_weight: float) -> Tensor:
    """The weighted mean size (B,) of each level's voxel values, and of the angles' and gripper's."""
    translation = torch.stack([q.abs().mean(1) for q in heads[: _ANGLES.start]]).sum(0)
    rotation = torch.cat(heads[_ANGLES.start :], 1).abs().mean(1)
    return translation_weight * translation + rotation_weight * rotation


def cloning_error(heads: list[Tensor], choices: Tensor, angle_smoothing_bins: float) -> Tensor:
    """Cross-entropies (B, n) of the choices. An angle's label is a Gaussian that wraps around."""
    log_probs = [(q / _CLONING_TEMPERATURE).log_softmax(1) for q in heads]
    errors = -chosen(log_probs, choices)
    if angle_smoothing_bins:
        angles = torch.stack(log_probs[_ANGLES], 1)
        bins = angles.shape[2]
        gap = (torch.arange(bins, device=angles.device) - choices[:, _ANGLES, None]).abs()
        labels = (-((torch.minimum(gap, bins - gap) / angle_smoothing_bins) ** 2) / 2).softmax(2)
        errors[:, _ANGLES] = -(labels * angles).sum(2)
    return errors
