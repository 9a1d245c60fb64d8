"""A method from outside the package: it clones the demos from proprioception alone, and never looks.

If it scores well on a task, that task does not test vision. With this file on the path:

    import armkit, blind_method
    armkit.register_method(blind_method.METHOD)
    armkit.train(["method=Blind", "rlbench.task=reach_target", "framework.train_envs=0"])
"""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

import armkit


@dataclass(frozen=True, kw_only=True)
class BlindConfig(armkit.MethodConfig):
    """Each field is a `method.*` setting."""

    name: str = "Blind"
    width: int = 32
    lr: float = 0.05


class BlindAgent:
    def __init__(self, config, spec, device):
        inputs = spec.observation.low_dim_size
        self.network = nn.Sequential(nn.Linear(inputs, config.width), nn.Tanh(), nn.Linear(config.width, 8))
        self.network.to(device)
        self.optimiser = torch.optim.SGD(self.network.parameters(), lr=config.lr)

    @torch.no_grad()
    def act(self, observation, *, generator=None):
        action = self.network(observation["low_dim_state"])[0].cpu()
        if generator is not None:
            action += 0.01 * torch.randn(8, generator=generator)
        action[3:7] = functional.normalize(action[3:7], dim=0)
        return armkit.ActResult(action=action.numpy())

    def update(self, step, batch):
        error = (self.network(batch["low_dim_state"]) - batch["action"]).square().sum(1)
        loss = (error * batch["demo"]).mean()
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        return {"blind/loss": loss.detach()}

    def pictures(self):
        return {}

    def policy_state(self):
        return {name: value.to("cpu", copy=True) for name, value in self.network.state_dict().items()}

    def load_policy_state(self, state):
        self.network.load_state_dict(state)

    def training_state(self):
        return {}  # Plain SGD keeps nothing between steps.

    def load_training_state(self, state):
        pass


def build(config, spec, device, seed, compute):
    return armkit.PreprocessAgent(BlindAgent(config, spec, device), device=device)


METHOD = armkit.Method(name="Blind", config_type=BlindConfig, architecture_version=1, build=build)
