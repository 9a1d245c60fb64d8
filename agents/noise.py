"""Random numbers for updates and for exploration."""

import numpy as np
import torch
from torch import Tensor


class Noise:
    """Drawn on the learner's device from the seed and the update's number, so there is no state to save."""

    def __init__(self, seed: int, step: int, device: torch.device) -> None:
        self._device = device
        self._generator = torch.Generator(device if device.type == "cuda" else "cpu")
        self._generator.manual_seed(int(np.random.SeedSequence([seed, step]).generate_state(1)[0]))

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self._device)

    def uniform(self, most: float, *shape: int) -> Tensor:
        """From -most to most."""
        return most * (2 * torch.rand(shape, generator=self._generator, device=self._device) - 1)

    def whole(self, most: int, *shape: int) -> Tensor:
        """Whole numbers from -most to most, both included."""
        return torch.randint(-most, most + 1, shape, generator=self._generator, device=self._device)


def perturbed(q: Tensor, temperature: float, generator: torch.Generator | None) -> Tensor:
    """Values with Gumbel noise, whose best is a draw from the softmax of `q / temperature`."""
    if generator is None or not temperature:
        return q
    return q - temperature * torch.empty(q.shape).exponential_(generator=generator).log().to(q.device)
