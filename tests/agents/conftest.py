import functools

import pytest
import torch

from armkit.agents.common import compute


@pytest.fixture
def trace_only(monkeypatch):
    """Choose a backend of `torch.compile` that generates no code, which would need a compiler and minutes."""

    def use(backend):
        monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=backend))
        monkeypatch.setattr(compute, "check_compiler", lambda device: None)

    return use
