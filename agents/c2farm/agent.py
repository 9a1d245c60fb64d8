"""C2F-ARM: double Q-learning at each level of a voxel grid that zooms in. There is no actor.

`CoarseToFineAgent.update` is one whole update. Below it are the search for the best action, the batch, and
the losses, which take each choice's Q values (B, options) and the choices made (B, n).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from armkit.agents.c2farm.config import C2farmConfig
from armkit.agents.c2farm.networks import QFunction, Sight
from armkit.agents.c2farm.voxels import Grid
from armkit.agents.common.augmentation import Noise, move_scene, perturbed
from armkit.agents.common.compute import Compute, concurrently
from armkit.agents.common.inputs import PreprocessAgent, View
from armkit.agents.common.micro_batches import MicroBatches, rows
from armkit.agents.common.misses import with_misses
from armkit.agents.common.optimisation import (
    Optimiser,
    Parts,
    SavedInParts,
    Terms,
    move_target,
    summarise,
    target_copy,
)
from armkit.agents.common.photometric import bare_table, restyle
from armkit.agents.common.recipe import discounts, imitated, importances, priorities, shares
from armkit.agents.protocol import ActResult, Agent, AgentSpec, Batch
from armkit.helpers.observation import SUCCESS_REWARD

_PICTURED_SAMPLES = 4
_LAST_LEVELS_CHOICES = 5
"""A voxel, three angles and the gripper."""
_ANGLES = slice(-4, -1)
_CLONING_TEMPERATURE = 0.1
"""Turns Q values into a distribution over options."""


class CoarseToFineAgent(SavedInParts):
    """It takes what `PreprocessAgent` makes."""

    def __init__(
        self, config: C2farmConfig, spec: AgentSpec, device: torch.device, seed: int, compute: Compute
    ) -> None:
        self._config, self._spec = config, spec
        self._device, self._seed, self._compute = device, seed, compute
        self._micro_batches = MicroBatches(compute, device)
        self._next_value = compute.compiled(self._value_of, device)
        self._heads = compute.compiled(self._heads_of, device)
        self._terms = compute.compiled(self._loss_terms, device)
        self._latest: View | None = None
        self._q = QFunction(config, spec, compute).to(device)
        if compute.acts_only:
            return
        self._target = target_copy(self._q)
        self._optimiser = Optimiser(
            self._q.parameters(),
            lr=config.lr,
            weight_decay=config.lambda_weight_l2,
            clip=config.grad_clip,
            clip_by=config.grad_clip_by,
        )

    @torch.inference_mode()
    def act(self, observation: Batch, *, generator: torch.Generator | None = None) -> ActResult:
        explore = partial(perturbed, temperature=self._config.exploration_temperature, generator=generator)
        view = View.of(observation, self._spec, axis=1, timed=self._config.include_time)
        choices, value = search(self._q, self._q.sight(view), self._config.breadth(acting=True), explore)
        return ActResult(action=self._q.action_of(choices)[0].cpu().numpy(), value=value.item())

    def update(self, step: int, batch: Batch) -> dict[str, Tensor]:
        config = self._config
        with self._compute.updating(self._device):
            sample = Transitions.of(batch, config, self._spec)
            both = self._compute.uses_second_thread(self._device)
            with concurrently(partial(self._td_target, sample), if_so=both) as target:
                sample = sample.augmented(batch, config, self._spec, Noise(self._seed, step, self._device))
                self._latest = sample.view
                terms = self._optimiser.minimise(
                    self._pieces(sample, target),
                    lr_scale=config.lr_scale(step),
                    apart=both * len(list(self._q.levels[0].parameters())),
                )
            move_target(self._target, self._q, config.tau)
        return {**summarise({"voxels": terms}), "priority": priorities(*terms["td_error"].T)}

    @torch.no_grad()
    def pictures(self) -> dict[str, NDArray[Any]]:
        from armkit.agents.c2farm.pictures import voxel_strip  # Learning itself needs no OpenCV.

        if self._latest is None:
            return {}
        view = rows(self._latest, slice(_PICTURED_SAMPLES))
        sight = self._q.sight(view)
        choices, _ = search(self._q, sight, self._config.breadth(acting=True))
        grids = self._q.grids_along(choices)
        heads = self._q(sight, grids)
        return {
            f"voxels/level_{i}": voxel_strip(self._q.voxels(i, view, grid), heads[i], choices[:, i])
            for i, grid in enumerate(grids)
        }

    def _value_of(self, view: View) -> Tensor:
        breadth = self._config.breadth(acting=False)
        if breadth == 1 and not self._config.double_q:
            return by_level(greedy_values(self._target, self._target.sight(view)))
        sight = self._q.sight(view, one_path=breadth == 1)
        choices, _ = search(self._q, sight, breadth)
        return by_level(chosen(self._target(sight, self._q.grids_along(choices)), choices))

    def _td_target(self, batch: Transitions) -> Tensor:
        value = self._micro_batches.next_values(self._next_value, batch).expand(-1, self._q.depth)
        return (batch.reward[:, None] + batch.discount[:, None] * value).clamp(min=0)

    def _pieces(self, batch: Transitions, target: Callable[[], Tensor]) -> Iterator[Terms]:
        """The targets are asked for as late as can be."""
        for piece, index in self._micro_batches.pieces(
            batch, torch.arange(len(batch.reward), device=self._device)
        ):
            yield self._terms(piece, *self._heads(piece), target()[index])

    def _heads_of(self, batch: Transitions) -> tuple[list[Tensor], Tensor]:
        grids, choices = self._q.choices_for(batch.action, batch.jitter)
        return self._q(self._q.sight(batch.view), grids), choices

    def _loss_terms(self, batch: Transitions, heads: list[Tensor], choices: Tensor, target: Tensor) -> Terms:
        config = self._config
        values = chosen(heads, choices)
        terms = {"q": by_level(values), "target": target, "td_error": td_error(values, target)}
        loss = batch.td_share * terms["td_error"].sum(1)
        if config.lambda_trans_qreg or config.lambda_rot_qreg:
            penalty = q_penalty(heads, config.lambda_trans_qreg, config.lambda_rot_qreg)
            terms["regulariser_loss"] = batch.td_share * penalty
            loss = loss + terms["regulariser_loss"]
        if config.cloning_weight:
            errors = cloning_error(heads, choices, config.angle_smoothing / config.rotation_resolution)
            terms["cloning_loss"] = batch.cloning_share * errors.sum(1)
            loss = loss + config.cloning_weight * terms["cloning_loss"]
        return {**terms, "loss": loss}

    def _policy_parts(self) -> Parts:
        return {"q": self._q}

    def _training_parts(self) -> Parts:
        return {"q_target": self._target, "optimiser": self._optimiser}


def search(
    q_function: QFunction, sight: Sight, breadth: int, perturb: Callable[[Tensor], Tensor] = lambda q: q
) -> tuple[Tensor, Tensor]:
    """Each sample's best row of choices and its value, by Q values that have gone through `perturb`.

    Of the `breadth` best voxels of a level, it takes the one with the highest mean of its own value and its
    best child's. That mean is then the value which the level above sees. A breadth above 1 is tree expansion.
    """

    def best_in(level: int, grid: Grid) -> tuple[Tensor, Tensor]:
        heads = [perturb(q) for q in q_function.at_level(level, sight, grid)]
        if level == q_function.depth - 1:
            return torch.stack([q.argmax(1) for q in heads], 1), heads[0].amax(1)
        own, voxels = heads[0].topk(min(breadth, grid.size**3))
        cubes = (q_function.cube(level + 1, grid.centre_of(voxel)) for voxel in voxels.unbind(1))
        choices, values = zip(*(best_in(level + 1, cube) for cube in cubes), strict=True)
        value, branch = ((own + torch.stack(values, 1)) / 2).max(1)
        branches = torch.cat([voxels[:, :, None], torch.stack(choices, 1)], 2)
        return branches.take_along_dim(branch[:, None, None], 1)[:, 0], value

    return best_in(0, q_function.scene(len(sight.state)))


def greedy_values(q_function: QFunction, sight: Sight) -> Tensor:
    """The values (B, n) of the choices that `search` makes with a breadth of 1."""
    grid, values = q_function.scene(len(sight.state)), []
    for level in range(q_function.depth):
        best = [q.max(1) for q in q_function.at_level(level, sight, grid)]
        values += [each.values for each in best]
        if level + 1 < q_function.depth:
            grid = q_function.cube(level + 1, grid.centre_of(best[0].indices))
    return torch.stack(values, 1)


@dataclass(frozen=True, kw_only=True)
class Transitions:
    """A preprocessed replay sample, in the terms that the losses use."""

    view: View
    action: Tensor
    jitter: Tensor
    """(B, levels - 1, 3): the half-widths by which each cube is moved from its voxel."""
    reward: Tensor
    """1 for success."""
    discount: Tensor
    next_view: View
    td_share: Tensor
    """Each loss is a sum over samples with a share like this, so micro-batches add up to the whole."""
    cloning_share: Tensor

    @classmethod
    def of(cls, batch: Batch, config: C2farmConfig, spec: AgentSpec) -> Transitions:
        view, next_view = (
            View.of(batch, spec, end, axis=1, timed=config.include_time) for end in ("", "_tp1")
        )
        action = batch["action"].float()
        return cls(
            view=view,
            action=action,
            jitter=action.new_zeros(len(action), len(config.bounds_offset), 3),
            reward=batch["reward"].float() / SUCCESS_REWARD,
            discount=discounts(batch, config.discount),
            next_view=next_view,
            td_share=importances(batch) / len(action),
            cloning_share=shares(imitated(batch, config, spec)),
        )

    def augmented(self, batch: Batch, config: C2farmConfig, spec: AgentSpec, noise: Noise) -> Transitions:
        """Given the batch that it is of. Nothing that the TD target reads is changed."""
        view, action, td_share = self.view, self.action, self.td_share
        if config.augment_looks:
            view = restyle(view, bare_table(view), noise)
        if config.augment_misses:
            view, action, undone, _ = with_misses(batch, view, spec.observation, noise)
            td_share = td_share * ~undone
        view, action = move_scene(view, action, config, spec, noise)
        # Practice is jittered too. Otherwise only demos would lie off-centre, which would give them away.
        jitter = noise.uniform(config.cube_jitter if config.crop_augmentation else 0.0, *self.jitter.shape)
        return replace(self, view=view, action=action, jitter=jitter, td_share=td_share)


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
    log_chances = [(q / _CLONING_TEMPERATURE).log_softmax(1) for q in heads]
    errors = -chosen(log_chances, choices)
    if angle_smoothing_bins:
        angles = torch.stack(log_chances[_ANGLES], 1)
        bins = angles.shape[2]
        gap = (torch.arange(bins, device=angles.device) - choices[:, _ANGLES, None]).abs()
        labels = (-((torch.minimum(gap, bins - gap) / angle_smoothing_bins) ** 2) / 2).softmax(2)
        errors[:, _ANGLES] = -(labels * angles).sum(2)
    return errors


def build(config: C2farmConfig, spec: AgentSpec, device: torch.device, seed: int, compute: Compute) -> Agent:
    return PreprocessAgent(CoarseToFineAgent(config, spec, device, seed, compute), device=device)
