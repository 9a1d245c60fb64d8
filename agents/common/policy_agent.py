"""The `Agent` of every built-in method: a policy that acts, and a learner that trains it.

A policy is an `nn.Module` from a preprocessed observation and an optional generator of exploration noise to a
`Decision`. It keeps no state between calls, and holds only what it acts with.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from armkit.agents.common.compute import Compute
from armkit.agents.common.executor import Executor
from armkit.agents.common.inputs import PreprocessAgent
from armkit.agents.common.noise import Noise
from armkit.agents.common.outputs import Decision
from armkit.agents.protocol import ActResult, Agent, AgentSpec, Batch
from armkit.helpers.errors import ArmkitError

Parts = Mapping[str, Any]
"""Networks and optimisers, whose names begin the keys of a checkpoint's tensors."""


class Learner(ABC):
    """One way of learning. It holds all that training needs besides the policy."""

    @abstractmethod
    def update(self, step: int, batch: Batch, noise: Noise) -> dict[str, Tensor]:
        """As `Agent.update`, from a preprocessed batch."""

    @abstractmethod
    def parts(self) -> Parts:
        """What it needs to resume."""

    def review(self, practice: Batch) -> None:  # noqa: B027
        """As `Reviewer.review`."""

    def pictures(self) -> dict[str, NDArray[Any]]:
        return {}


class PolicyAgent:
    """It takes what `PreprocessAgent` makes. With no learner, it only acts."""

    def __init__(
        self, policy: nn.Module, learner: Learner | None, spec: AgentSpec, seed: int, executor: Executor
    ) -> None:
        self.policy, self._learner = policy.eval(), learner
        self._cameras, self._seed, self._executor = spec.observation.cameras, seed, executor

    @property
    def learner(self) -> Learner:
        if self._learner is None:
            raise ArmkitError("This agent was built only to act. Build one without acts_only to train it.")
        return self._learner

    @torch.inference_mode()
    def act(self, observation: Batch, *, generator: torch.Generator | None = None) -> ActResult:
        decision: Decision = self.policy(observation, generator)
        action, value, pixels, attention, choice = (
            None if each is None else each[0].cpu().numpy() for each in decision
        )
        keys = (f"{camera}_pixel_coord" for camera in self._cameras)
        elements = {} if pixels is None else dict(zip(keys, pixels, strict=True))
        return ActResult(
            action=action,  # type: ignore[arg-type]
            elements=elements if choice is None else elements | {"choice": choice},
            attention=None if attention is None else attention[0],
            value=None if value is None else float(value),
            attentions=attention,
        )

    def update(self, step: int, batch: Batch) -> dict[str, Tensor]:
        device = self._executor.device
        with self._executor.compute.updating(device):
            return self.learner.update(step, batch, Noise(self._seed, step, device))

    def review(self, practice: Batch) -> None:
        self.learner.review(practice)

    def pictures(self) -> dict[str, NDArray[Any]]:
        return self.learner.pictures()

    def policy_state(self) -> dict[str, Tensor]:
        return _gather_state(dict(self.policy.named_children()))

    def load_policy_state(self, state: dict[str, Tensor]) -> None:
        _restore_state(dict(self.policy.named_children()), state)

    def training_state(self) -> dict[str, Tensor]:
        return _gather_state(self.learner.parts())

    def load_training_state(self, state: dict[str, Tensor]) -> None:
        _restore_state(self.learner.parts(), state)


def build_agent(
    policy_type: Callable[..., nn.Module],
    learner_type: Callable[..., Learner],
    config: Any,
    spec: AgentSpec,
    device: torch.device,
    seed: int,
    compute: Compute,
) -> Agent:
    """A `Method.build`, once it is given its first two arguments."""
    policy, executor = policy_type(config, spec, compute).to(device), Executor(compute, device)
    learner = None if compute.acts_only else learner_type(policy, config, spec, executor)
    return PreprocessAgent(PolicyAgent(policy, learner, spec, seed, executor), device=device)


def _gather_state(parts: Parts) -> dict[str, Tensor]:
    """A copy on the CPU, which later updates do not change."""
    return {
        f"{name}.{key}": value.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, part in parts.items()
        for key, value in part.state_dict().items()
    }


def _restore_state(parts: Parts, state: Mapping[str, Tensor]) -> None:
    """Tensors of other parts are ignored, such as the untrained critics that released cloning runs saved."""
    for name, part in parts.items():
        tensors = {key.removeprefix(f"{name}."): v for key, v in state.items() if key.startswith(f"{name}.")}
        part.load_state_dict(tensors)
