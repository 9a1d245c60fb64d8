"""SAC with an autoencoder (arXiv 1910.01741). Critics and decoder train the encoder; the actor does not."""

import torch
from torch import Tensor, nn

from armkit.agents.baselines.config import SacConfig
from armkit.agents.baselines.learner import ACTOR_PERIOD, BaselineLearner
from armkit.agents.baselines.networks import (
    CODE,
    Code,
    Convolutions,
    Decoder,
    Features,
    Head,
    scaled,
    view_of,
)
from armkit.agents.common.compute import Compute
from armkit.agents.common.executor import Executor
from armkit.agents.common.noise import Noise
from armkit.agents.common.optimisation import Optimiser, Terms, move_target, summarise
from armkit.agents.common.outputs import (
    ENSEMBLE_SIZE,
    Decision,
    SquashedGaussian,
    Values,
    action_bounds,
    action_from,
)
from armkit.agents.common.policy_agent import Parts
from armkit.agents.common.sac import SoftActorCritic
from armkit.agents.common.transitions import Transitions, priorities
from armkit.agents.protocol import AgentSpec, Batch
from armkit.helpers.spaces import ACTION_SIZE


class SacActor(nn.Module):
    target_entropy = -ACTION_SIZE

    def __init__(self, config: SacConfig, spec: AgentSpec) -> None:
        super().__init__()
        self.code = Code(spec.observation)
        self.head = Head(CODE, 2 * ACTION_SIZE, spec.observation, config.activation)
        self.bounds = action_bounds(spec, config.action_bounds)

    def forward(self, features: Features) -> SquashedGaussian:
        mean, log_std = self.head(features.view, self.code(features.maps)).chunk(2, 1)
        return SquashedGaussian(mean, log_std.clamp(-10, 2), self.bounds)


class SacPolicy(nn.Module):
    def __init__(self, config: SacConfig, spec: AgentSpec, compute: Compute) -> None:
        super().__init__()
        self._spec = spec
        self.encoder, self.actor = Convolutions(spec, config.activation, compute), SacActor(config, spec)

    def forward(self, observation: Batch, generator: torch.Generator | None = None) -> Decision:
        poses: SquashedGaussian = self.actor(self.encoder(view_of(observation, self._spec)))
        return Decision(action_from(poses, generator))


class SacCritics(nn.Module):
    def __init__(self, config: SacConfig, spec: AgentSpec) -> None:
        super().__init__()
        heads = [
            Head(CODE + ACTION_SIZE, 1, spec.observation, config.activation) for _ in range(ENSEMBLE_SIZE)
        ]
        self.code, self.heads = Code(spec.observation), nn.ModuleList(heads)
        self.bounds = action_bounds(spec, config.action_bounds)

    def forward(self, features: Features, action: Tensor) -> Values:
        code = self.code(features.maps)
        return Values(
            torch.stack([head(features.view, code, scaled(action, self.bounds)) for head in self.heads], 1)
        )


class SacLearner(BaselineLearner):
    def __init__(self, policy: SacPolicy, config: SacConfig, spec: AgentSpec, executor: Executor) -> None:
        critics = SacCritics(config, spec)
        super().__init__(policy.actor, policy.encoder, critics, config, spec, executor)
        self._policy, self._code, self._config = policy, critics.code, config
        self._sac = SoftActorCritic(policy.actor, self._critics, alpha=config.alpha, alpha_lr=config.alpha_lr)
        self._decoder = Decoder(spec.observation, config.activation).to(executor.device)
        self._decoder_optimiser = Optimiser(
            [*policy.encoder.parameters(), *critics.code.parameters(), *self._decoder.parameters()],
            lr=config.decoder_lr,
            weight_decay=config.decoder_weight_decay,
            clip=config.decoder_grad_clip,
        )
        self._next_value = executor.compiled(self._sac.soft_value)
        self._actor_loss = executor.compiled(self._actor_loss_of)
        self._decoder_loss = executor.compiled(self._decoder_loss_of)

    def update(self, step: int, batch: Batch, noise: Noise) -> dict[str, Tensor]:
        sample = self._transitions(batch)
        terms = {"critic": self._update_critics(sample, self._next_value, noise)}
        if step % ACTOR_PERIOD == 0:
            terms["actor"] = self._update_actor(sample, noise.normal(*sample.action.shape))
            self._move_targets()
        losses = self._executor.losses(self._decoder_loss, sample)
        terms["decoder"] = self._decoder_optimiser.minimise(losses)
        return {**summarise(terms), "priority": priorities(terms["critic"]["td_error"])}

    def _update_actor(self, batch: Transitions, noise: Tensor) -> Terms:
        terms = self._actor_optimiser.minimise(self._executor.losses(self._actor_loss, batch, noise))
        terms["alpha"] = self._sac.alpha()
        if self._config.alpha_auto_tune:
            self._sac.tune_alpha(terms["log_prob"])
        return terms

    def _actor_loss_of(self, batch: Transitions, noise: Tensor) -> Terms:
        with torch.no_grad():
            features = self._policy.encoder(batch.view)
        return self._sac.actor_loss(features, self._policy.actor(features), noise, batch.td_weight)

    def _move_targets(self) -> None:
        config, online, target = self._config, self._critics.critics, self._critics.critics_target
        move_target(self._critics.encoder_target, self._policy.encoder, config.encoder_tau)
        for name, tau in (("code", config.encoder_tau), ("heads", config.tau)):
            move_target(target.get_submodule(name), online.get_submodule(name), tau)

    def _decoder_loss_of(self, batch: Transitions) -> Terms:
        code = self._code(self._policy.encoder(batch.view).maps)
        with self._executor.reduced_precision():
            rebuilt = self._decoder(code).float()
        error = (rebuilt - self._policy.encoder.pixels(batch.view)).square().mean((1, 2, 3))
        penalty = self._config.decoder_latent_lambda * code.square().sum(1) / 2
        return {"loss": batch.td_weight * (error + penalty)}

    def parts(self) -> Parts:
        return {
            **self._sac.parts(),
            "actor_optimiser": self._actor_optimiser,
            "decoder": self._decoder,
            "decoder_optimiser": self._decoder_optimiser,
        }
