"""The attention's U-Net with its optimiser, which both of ARM's learners step."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.losses import attention_loss
from armkit.agents.arm.networks import ATTENTIONS
from armkit.agents.arm.policy import attend, heat_map
from armkit.agents.common.compute import Compute
from armkit.agents.common.executor import Executor
from armkit.agents.common.optimisation import Optimiser, Terms
from armkit.agents.common.transitions import Transitions
from armkit.agents.common.view import View
from armkit.agents.protocol import AgentSpec


class QAttentionAgent:
    """The half of ARM that learns where to look. `NextBestPoseAgent` drives it."""

    def __init__(
        self,
        config: ArmConfig,
        spec: AgentSpec,
        *,
        device: torch.device | str = "cpu",
        compute: Compute | None = None,
    ) -> None:
        self._config, self._spec = config, spec
        self.network = ATTENTIONS[config.qattention_network](config, spec).to(device).eval()
        self._batch_norms = [each for each in self.network.modules() if isinstance(each, nn.BatchNorm2d)]
        self.executor = Executor(compute or Compute(), torch.device(device), separable=not self._batch_norms)
        self.optimiser = Optimiser(
            self.network.parameters(),
            lr=config.qattention_lr,
            weight_decay=config.qattention_weight_decay,
            clip=config.qattention_grad_clip,
            clip_by=config.grad_clip_by,
        )
        self.loss = attention_loss
        """Of the maps, the batch and the config. A learner may put its own here."""
        self._loss = self.executor.compiled(self._loss_of)

    @torch.no_grad()
    def look(self, view: View, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        """For pictures: the (row, column) that the policy would choose, and the heat maps (B, H, W)."""
        pixel, q = attend(
            self.network, view, self._config, self._spec, generator, self._config.attention_noise
        )
        return pixel, heat_map(q)

    def update(self, step: int, batch: Transitions) -> Terms:
        """One gradient step. Returns each sample's losses and errors."""
        with self.batch_statistics():
            losses = self.executor.losses(self._loss, batch)
            return self.optimiser.minimise(losses, lr_scale=self._config.lr_scale(step))

    @contextmanager
    def batch_statistics(self) -> Iterator[None]:
        """Batch norms are in training mode within. No other layer here behaves differently in training."""
        for norm in self._batch_norms:
            norm.train()
        try:
            yield
        finally:
            for norm in self._batch_norms:
                norm.eval()

    def _loss_of(self, batch: Transitions) -> Terms:
        with self.executor.reduced_precision():
            maps = self.network(batch.view).float()
        return self.loss(maps, batch, self._config)
