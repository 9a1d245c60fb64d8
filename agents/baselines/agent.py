"""SAC with an autoencoder (arXiv 1910.01741) and TD3 (arXiv 1802.09477), from a batch to its gradients."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import starmap
from typing import Any, Generic, TypeVar, cast

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from armkit.agents.baselines.config import BaselineConfig, SacConfig, Td3Config
from armkit.agents.baselines.networks import CHANNELS, CODE, Code, Convolutions, Decoder, Head
from armkit.agents.common.augmentation import Noise
from armkit.agents.common.bounded_actions import SquashedGaussian, action_bounds, to_action
from armkit.agents.common.compute import Compute
from armkit.agents.common.inputs import Pixels, PreprocessAgent, View
from armkit.agents.common.micro_batches import MicroBatches
from armkit.agents.common.optimisation import (
    Optimiser,
    Parts,
    SavedInParts,
    Terms,
    huber,
    move_target,
    summarise,
    target_copy,
)
from armkit.agents.common.recipe import discounts, importances, priorities
from armkit.agents.protocol import ActResult, Agent, AgentSpec, Batch
from armkit.helpers.spaces import ACTION_SIZE

Config = TypeVar("Config", bound=BaselineConfig)

_ACTOR_PERIOD = 2
_EXPLORATION, _SMOOTHING, _MOST_SMOOTHING = 0.1, 0.2, 0.5
"""TD3's noise, where an action goes from -1 to 1."""
_LEAST_ALPHA = 1e-30
"""Stands for 0, whose logarithm would look like divergence."""


@dataclass(frozen=True, kw_only=True)
class Transitions:
    view: View
    action: Tensor
    reward: Tensor
    discount: Tensor
    """The weight of the next state's value: 0 after a true end, but not after a time-out."""
    next_view: View
    share: Tensor
    """Each loss is a sum over samples with this share, so micro-batches add up to the whole."""


class _ActorCritic(SavedInParts, Generic[Config]):
    """Twin critics that learn at every update, and an actor that follows them at every second."""

    def __init__(
        self, config: Config, spec: AgentSpec, device: torch.device, seed: int, compute: Compute
    ) -> None:
        self._config, self._spec, self._device = config, spec, device
        self._seed, self._compute = seed, compute
        self._micro_batches = MicroBatches(compute, device)
        self._pixels = Pixels(spec, len(spec.observation.cameras)).to(device)
        self._bounds = action_bounds(spec, config.action_bounds).to(device)
        self._next_value = compute.compiled(self._value_of, device)
        self._critic_terms = compute.compiled(self._critic_loss_terms, device)
        self._actor_terms = compute.compiled(self._actor_loss_terms, device)
        self._build_actor()
        if not compute.acts_only:
            self._build_learner()

    @torch.inference_mode()
    def act(self, observation: Batch, *, generator: torch.Generator | None = None) -> ActResult:
        noise = torch.randn(1, ACTION_SIZE, generator=generator) if generator else torch.zeros(1, ACTION_SIZE)
        return ActResult(action=self._act(self._view(observation), noise.to(self._device))[0].cpu().numpy())

    def update(self, step: int, batch: Batch) -> dict[str, Tensor]:
        noise = Noise(self._seed, step, self._device)
        with self._compute.updating(self._device):
            sample = Transitions(
                view=self._view(batch),
                action=batch["action"].float(),
                reward=batch["reward"].float(),
                discount=discounts(batch, self._config.discount),
                next_view=self._view(batch, "_tp1"),
                share=importances(batch) / len(batch["reward"]),
            )
            value = self._micro_batches.next_values(
                self._next_value, sample, noise.normal(*sample.action.shape)
            )
            target = sample.reward[:, None] + sample.discount[:, None] * value
            terms = {"critic": self._step("critic", self._critic_terms, sample, target)}
            if step % _ACTOR_PERIOD == 0:
                terms["actor"] = self._update_actor(sample, noise.normal(*sample.action.shape))
            terms |= self._update_others(sample)
        return {**summarise(terms), "priority": priorities(terms["critic"]["td_error"])}

    def pictures(self) -> dict[str, NDArray[Any]]:
        return {}

    def _view(self, batch: Batch, suffix: str = "") -> View:
        return View.of(batch, self._spec, suffix, axis=1, timed=True)

    def _maps(self, convolutions: nn.Module, view: View) -> Tensor:
        with self._compute.reduced_precision(self._device):
            return convolutions(self._pixels(view)).float()

    def _scaled(self, action: Tensor) -> Tensor:
        """As the critics take it: from -1 to 1 within the bounds."""
        return 2 * (action - self._bounds[0]) / (self._bounds[1] - self._bounds[0]) - 1

    def _critic_loss_terms(self, batch: Transitions, target: Tensor) -> Terms:
        values = self._values(self._critic, batch.view, batch.action)
        error = huber(values, target)
        return {
            "loss": batch.share * error.sum(1),
            "td_error": error.mean(1),
            "q": values.mean(1),
            "target": target[:, 0],
        }

    def _optimiser(self, name: str, parameters: Iterable[Tensor]) -> Optimiser:
        lr, decay, clip = (
            getattr(self._config, f"{name}_{key}") for key in ("lr", "weight_decay", "grad_clip")
        )
        return Optimiser(parameters, lr=lr, weight_decay=decay, clip=clip)

    def _step(self, name: str, terms: Callable[..., Terms], batch: Transitions, *extras: Tensor) -> Terms:
        return self._optimisers[name].minimise(starmap(terms, self._micro_batches.pieces(batch, *extras)))

    def _training_parts(self) -> Parts:
        optimisers = {f"{name}_optimiser": each for name, each in self._optimisers.items()}
        return {"critic": self._critic, "critic_target": self._critic_target, **optimisers}

    def _update_others(self, batch: Transitions) -> dict[str, Terms]:
        return {}

    _critic: nn.ModuleDict
    _critic_target: nn.ModuleDict
    _optimisers: dict[str, Optimiser]

    @abstractmethod
    def _build_actor(self) -> None: ...

    @abstractmethod
    def _build_learner(self) -> None: ...

    @abstractmethod
    def _act(self, view: View, noise: Tensor) -> Tensor:
        """Actions (B, 8), from standard normal noise (B, 8) or from zeros."""

    @abstractmethod
    def _values(self, critic: nn.ModuleDict, view: View, action: Tensor) -> Tensor:
        """(B, 2)."""

    @abstractmethod
    def _value_of(self, view: View, noise: Tensor) -> Tensor:
        """(B, 1): what a next state is worth to the target networks."""

    @abstractmethod
    def _actor_loss_terms(self, batch: Transitions, noise: Tensor) -> Terms: ...

    @abstractmethod
    def _update_actor(self, batch: Transitions, noise: Tensor) -> Terms:
        """It moves the target networks too."""


class SacAgent(_ActorCritic[SacConfig]):
    """The critics and the decoder train the convolutions. The actor only reads them."""

    def _build_actor(self) -> None:
        shown, activation = self._spec.observation, self._config.activation
        self._encoder = Convolutions(shown, activation).to(self._device)
        self._actor = nn.ModuleDict(
            {"code": Code(shown), "head": Head(CODE, 2 * ACTION_SIZE, shown, activation)}
        ).to(self._device)

    def _build_learner(self) -> None:
        config, shown = self._config, self._spec.observation
        heads = nn.ModuleList(Head(CODE + ACTION_SIZE, 1, shown, config.activation) for _ in range(2))
        self._critic = nn.ModuleDict({"code": Code(shown), "heads": heads}).to(self._device)
        self._encoder_target, self._critic_target = target_copy(self._encoder), target_copy(self._critic)
        self._decoder = Decoder(shown, config.activation).to(self._device)
        self._decoder_terms = self._compute.compiled(self._decoder_loss_terms, self._device)
        log_alpha = torch.tensor(math.log(max(config.alpha, _LEAST_ALPHA)), device=self._device)
        self._log_alpha = nn.ParameterList([log_alpha])
        coding = [*self._encoder.parameters(), *self._critic["code"].parameters()]
        self._optimisers = {
            "actor": self._optimiser("actor", self._actor.parameters()),
            "critic": self._optimiser("critic", [*coding, *heads.parameters()]),
            "decoder": self._optimiser("decoder", [*coding, *self._decoder.parameters()]),
            "alpha": Optimiser(self._log_alpha.parameters(), lr=config.alpha_lr),
        }

    def _poses(self, view: View, maps: Tensor) -> SquashedGaussian:
        mean, log_std = self._actor["head"](view, self._actor["code"](maps)).chunk(2, 1)
        return SquashedGaussian(mean, log_std.clamp(-10, 2), self._bounds)

    def _act(self, view: View, noise: Tensor) -> Tensor:
        return self._poses(view, self._maps(self._encoder, view)).sample(noise)[0]

    def _values(
        self, critic: nn.ModuleDict, view: View, action: Tensor, maps: Tensor | None = None
    ) -> Tensor:
        code = critic["code"](self._maps(self._encoder, view) if maps is None else maps)
        heads = cast(nn.ModuleList, critic["heads"])
        return torch.cat([head(view, code, self._scaled(action)) for head in heads], 1)

    def _value_of(self, view: View, noise: Tensor) -> Tensor:
        action, log_prob = self._poses(view, self._maps(self._encoder, view)).sample(noise)
        values = self._values(self._critic_target, view, action, self._maps(self._encoder_target, view))
        return (values.amin(1) - self._alpha() * log_prob)[:, None]

    def _actor_loss_terms(self, batch: Transitions, noise: Tensor) -> Terms:
        with torch.no_grad():
            maps = self._maps(self._encoder, batch.view)
        action, log_prob = self._poses(batch.view, maps).sample(noise)
        value = self._values(self._critic, batch.view, action, maps).amin(1)
        return {"loss": batch.share * (self._alpha() * log_prob - value), "log_prob": log_prob}

    def _update_actor(self, batch: Transitions, noise: Tensor) -> Terms:
        config, terms = self._config, self._step("actor", self._actor_terms, batch, noise)
        terms["alpha"] = self._alpha()
        if config.alpha_auto_tune:
            shortfall = (terms["log_prob"] - ACTION_SIZE).mean(0, keepdim=True)  # The target entropy is -8.
            self._optimisers["alpha"].minimise([{"loss": -self._log_alpha[0].exp() * shortfall}])
        move_target(self._encoder_target, self._encoder, config.encoder_tau)
        move_target(self._critic_target["code"], self._critic["code"], config.encoder_tau)
        move_target(self._critic_target["heads"], self._critic["heads"], config.tau)
        return terms

    def _update_others(self, batch: Transitions) -> dict[str, Terms]:
        return {"decoder": self._step("decoder", self._decoder_terms, batch)}

    def _decoder_loss_terms(self, batch: Transitions) -> Terms:
        code = self._critic["code"](self._maps(self._encoder, batch.view))
        with self._compute.reduced_precision(self._device):
            rebuilt = self._decoder(code).float()
        error = (rebuilt - self._pixels(batch.view)).square().mean((1, 2, 3))
        penalty = self._config.decoder_latent_lambda * code.square().sum(1) / 2
        return {"loss": batch.share * (error + penalty)}

    def _alpha(self) -> Tensor:
        return self._log_alpha[0].detach().exp()

    def _policy_parts(self) -> Parts:
        return {"encoder": self._encoder, "actor": self._actor}

    def _training_parts(self) -> Parts:
        own = {"encoder_target": self._encoder_target, "decoder": self._decoder, "log_alpha": self._log_alpha}
        return {**super()._training_parts(), **own}


class Td3Agent(_ActorCritic[Td3Config]):
    """The actor and each critic have their own convolutions."""

    def _network(self, inputs: int, outputs: int) -> nn.ModuleDict:
        shown, activation = self._spec.observation, self._config.activation
        head = Head(CHANNELS + inputs, outputs, shown, activation)
        return nn.ModuleDict({"convolutions": Convolutions(shown, activation), "head": head}).to(self._device)

    def _run(self, network: Any, view: View, *inputs: Tensor) -> Tensor:
        return network["head"](view, self._maps(network["convolutions"], view).amax((2, 3)), *inputs)

    def _build_actor(self) -> None:
        self._actor = self._network(0, ACTION_SIZE)

    def _build_learner(self) -> None:
        self._critic = nn.ModuleDict({name: self._network(ACTION_SIZE, 1) for name in ("first", "second")})
        self._actor_target, self._critic_target = target_copy(self._actor), target_copy(self._critic)
        self._optimisers = {
            "actor": self._optimiser("actor", self._actor.parameters()),
            "critic": self._optimiser("critic", self._critic.parameters()),
        }

    def _moved(self, actor: nn.Module, view: View, shift: Tensor | float) -> Tensor:
        return to_action((self._run(actor, view).tanh() + shift).clamp(-1, 1), self._bounds)

    def _act(self, view: View, noise: Tensor) -> Tensor:
        return self._moved(self._actor, view, _EXPLORATION * noise)

    def _values(self, critic: nn.ModuleDict, view: View, action: Tensor) -> Tensor:
        return torch.cat([self._run(each, view, self._scaled(action)) for each in critic.values()], 1)

    def _value_of(self, view: View, noise: Tensor) -> Tensor:
        smoothing = (_SMOOTHING * noise).clamp(-_MOST_SMOOTHING, _MOST_SMOOTHING)
        action = self._moved(self._actor_target, view, smoothing)
        return self._values(self._critic_target, view, action).amin(1, keepdim=True)

    def _actor_loss_terms(self, batch: Transitions, noise: Tensor) -> Terms:
        action = self._scaled(self._moved(self._actor, batch.view, 0.0))
        return {"loss": -batch.share * self._run(self._critic["first"], batch.view, action)[:, 0]}

    def _update_actor(self, batch: Transitions, noise: Tensor) -> Terms:
        terms = self._step("actor", self._actor_terms, batch, noise)
        move_target(self._actor_target, self._actor, self._config.tau)
        move_target(self._critic_target, self._critic, self._config.tau)
        return terms

    def _policy_parts(self) -> Parts:
        return {"actor": self._actor}

    def _training_parts(self) -> Parts:
        return {**super()._training_parts(), "actor_target": self._actor_target}


def build(config: Any, spec: AgentSpec, device: torch.device, seed: int, compute: Compute) -> Agent:
    agent = SacAgent if isinstance(config, SacConfig) else Td3Agent
    return PreprocessAgent(agent(config, spec, device, seed, compute), device=device)
