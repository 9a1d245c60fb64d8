"""C2F-ARM: double Q-learning at each level of a voxel grid that zooms in. There is no actor."""

from functools import partial
from itertools import starmap
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from armkit.agents import weighting
from armkit.agents.batches import rows
from armkit.agents.c2farm import losses
from armkit.agents.c2farm.cameras import joint_view
from armkit.agents.c2farm.config import C2farmConfig
from armkit.agents.c2farm.q_function import QFunction
from armkit.agents.c2farm.search import search
from armkit.agents.c2farm.transitions import Transitions
from armkit.agents.compute import Compute
from armkit.agents.noise import Noise, perturbed
from armkit.agents.optimisation import Optimiser, Terms, move_target, summarise, target_copy
from armkit.agents.protocol import ActResult, AgentSpec, Batch
from armkit.agents.schedule import Schedule
from armkit.agents.state import Parts, SavedInParts
from armkit.agents.view import View

_PICTURED_SAMPLES = 4


class CoarseToFineAgent(SavedInParts):
    """It takes what `PreprocessAgent` makes."""

    def __init__(
        self, config: C2farmConfig, spec: AgentSpec, device: torch.device, seed: int, compute: Compute
    ) -> None:
        self._config, self._spec = config, spec
        self._device, self._seed, self._compute = device, seed, compute
        self._schedule = Schedule(compute, device)
        self._next_value = compute.compiled(self._value_of, device)
        self._terms = compute.compiled(self._loss_terms, device)
        self._latest: View | None = None
        self._q = QFunction(config, spec, compute).to(device)
        self._target = target_copy(self._q)
        self._optimiser = Optimiser(
            self._q.parameters(),
            lr=config.lr,
            weight_decay=config.lambda_weight_l2,
            clip=config.grad_clip,
            clip_by=config.grad_clip_by,
        )

    @torch.no_grad()
    def act(self, observation: Batch, *, generator: torch.Generator | None = None) -> ActResult:
        explore = partial(perturbed, temperature=self._config.exploration_temperature, generator=generator)
        view = joint_view(observation, self._spec.observation)
        choices = search(self._q, view, self._config.breadth(acting=True), explore)
        return ActResult(action=self._q.action_of(choices)[0].cpu().numpy())

    def update(self, step: int, batch: Batch) -> dict[str, Tensor]:
        config = self._config
        with self._compute.updating(self._device):
            sample = Transitions.of(batch, config, self._spec, Noise(self._seed, step, self._device))
            self._latest = sample.view
            value = self._schedule.next_values(self._next_value, sample).expand(-1, self._q.depth)
            target = (sample.reward[:, None] + sample.discount[:, None] * value).clamp(min=0)
            pieces = starmap(self._terms, self._schedule.pieces(sample, target))
            terms = self._optimiser.minimise(pieces, lr_scale=config.lr_scale(step))
            move_target(self._target, self._q, config.tau)
        return {**summarise({"voxels": terms}), "priority": weighting.priority(*terms["td_error"].T)}

    @torch.no_grad()
    def pictures(self) -> dict[str, NDArray[Any]]:
        from armkit.agents.c2farm.pictures import voxel_strip  # Learning itself needs no OpenCV.

        if self._latest is None:
            return {}
        view = rows(self._latest, slice(_PICTURED_SAMPLES))
        choices = search(self._q, view, self._config.breadth(acting=True))
        grids = self._q.grids_along(choices)
        heads = self._q(view, grids)
        return {
            f"voxels/level_{i}": voxel_strip(self._q.voxels(i, view, grid), heads[i], choices[:, i])
            for i, grid in enumerate(grids)
        }

    def _value_of(self, view: View) -> Tensor:
        choices = search(self._q, view, self._config.breadth(acting=False))
        return losses.by_level(losses.chosen(self._target(view, self._q.grids_along(choices)), choices))

    def _loss_terms(self, batch: Transitions, target: Tensor) -> Terms:
        config = self._config
        grids, choices = self._q.choices_for(batch.action, batch.jitter)
        heads = self._q(batch.view, grids)
        values = losses.chosen(heads, choices)
        terms = {"q": losses.by_level(values), "target": target, "td_error": losses.td_error(values, target)}
        loss = batch.td_share * terms["td_error"].sum(1)
        if config.lambda_trans_qreg or config.lambda_rot_qreg:
            penalty = losses.q_penalty(heads, config.lambda_trans_qreg, config.lambda_rot_qreg)
            terms["regulariser_loss"] = batch.td_share * penalty
            loss = loss + terms["regulariser_loss"]
        if config.cloning_weight:
            errors = losses.cloning_error(heads, choices, config.angle_smoothing / config.rotation_resolution)
            terms["cloning_loss"] = batch.cloning_share * errors.sum(1)
            loss = loss + config.cloning_weight * terms["cloning_loss"]
        return {**terms, "loss": loss}

    def _policy_parts(self) -> Parts:
        return {"q": self._q}

    def _training_parts(self) -> Parts:
        return {"q_target": self._target, "optimiser": self._optimiser}
