"""Seeded noise for updates and for exploration."""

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
        return torch.empty(shape, device=self._device).uniform_(-most, most, generator=self._generator)

    def fraction(self, *shape: int) -> Tensor:
        """From 0 to 1."""
        return torch.rand(shape, generator=self._generator, device=self._device)

    def integers(self, most: int, *shape: int) -> Tensor:
        """From -most to most, both included."""
        return torch.randint(-most, most + 1, shape, generator=self._generator, device=self._device)


def with_gumbel_noise(q: Tensor, temperature: float, generator: torch.Generator | None) -> Tensor:
    """The best of these values is a draw from the softmax of `q / temperature`."""
    if generator is None or not temperature:
        return q
    return q - temperature * torch.empty(q.shape).exponential_(generator=generator).log().to(q.device)
