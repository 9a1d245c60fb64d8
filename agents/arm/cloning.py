"""ARM's policy learned by cloning demos and successful practice: BC, and ARM with no critic."""

from dataclasses import replace

import torch
from torch import Tensor

from armkit.agents.arm.attention import QAttentionAgent
from armkit.agents.arm.batches import for_actor, for_attention, transitions_of
from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.losses import cloning_loss
from armkit.agents.arm.policy import ArmPolicy
from armkit.agents.common.compute import concurrently
from armkit.agents.common.executor import Executor, rows
from armkit.agents.common.noise import Noise
from armkit.agents.common.optimisation import Optimiser, Terms, summarise
from armkit.agents.common.policy_agent import Learner, Parts
from armkit.agents.common.transitions import Transitions, mean_weights
from armkit.agents.protocol import AgentSpec, Batch


class Cloning(Learner):
    def __init__(
        self,
        policy: ArmPolicy,
        attention: QAttentionAgent,
        config: ArmConfig,
        spec: AgentSpec,
        executor: Executor,
    ) -> None:
        self._policy, self._attention, self._config, self._spec = policy, attention, config, spec
        self._executor = executor
        self._actor_optimiser = Optimiser(
            [*policy.actor.parameters(), *policy.encoder.parameters()], **config.actor_optimiser_settings()
        )
        self._actor_loss = executor.compiled(self._actor_loss_of)

    def update(self, step: int, batch: Batch, noise: Noise) -> dict[str, Tensor]:
        config, spec = self._config, self._spec
        sample = self._sample(batch)
        images = for_attention(sample, config, spec, noise)
        attended = _evenly_spread(images, max(round(len(images) * config.qattention_batch_share), 1))

        def update_actor() -> Terms:
            losses = self._executor.losses(self._actor_loss, for_actor(images, sample, config, spec, noise))
            return self._actor_optimiser.minimise(losses, lr_scale=config.lr_scale(step))

        # Neither half needs the other's step, so they can run concurrently.
        with concurrently(update_actor, if_so=self._executor.uses_second_thread()) as actor:
            return summarise({"attention": self._attention.update(step, attended), "actor": actor()})

    def parts(self) -> Parts:
        return {"attention_optimiser": self._attention.optimiser, "actor_optimiser": self._actor_optimiser}

    def _sample(self, batch: Batch) -> Transitions:
        return transitions_of(batch, self._policy.view(batch), self._config, self._spec)

    def _actor_loss_of(self, crops: Transitions) -> Terms:
        loss = cloning_loss(self._policy.actor, self._policy.encoder(crops.view), crops)
        return {"cloning_loss": loss, "loss": self._config.pose_cloning_weight * loss}


def _evenly_spread(batch: Transitions, count: int) -> Transitions:
    """`count` of the samples, weighted so that their cloning loss is still a mean."""
    if count == len(batch):
        return batch
    some = rows(batch, torch.arange(count, device=batch.reward.device) * len(batch) // count)
    return replace(
        some, cloning_weight=mean_weights(some.cloning_weight / batch.cloning_weight.max().clamp(min=1e-12))
    )
