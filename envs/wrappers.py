"""Working with Gymnasium's wrappers, which pass no attribute on and keep state of their own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
from gymnasium.envs.registration import WrapperSpec

from armkit.envs.config import EnvConfig


def layer_with(env: Any, name: str) -> Any:
    """The outermost of an environment's layers that has the attribute, or None."""
    while not hasattr(env, name):
        if not isinstance(env, gymnasium.Wrapper):
            return None
        env = env.env
    return env


@contextmanager
def resetting_to(env: Any, layer: Any, start: Callable[[], tuple[Any, Any]]) -> Iterator[None]:
    """Within, `env.reset` calls `start` in place of the inner layer's `reset`.

    So the wrappers around that layer begin an episode too, and transform its first observation.
    """
    while env.env is not layer:
        env = env.env
    env.env = _Starting(layer, start)
    try:
        yield
    finally:
        env.env = layer


class _Starting(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Any, start: Callable[[], tuple[Any, Any]]) -> None:
        super().__init__(env)
        self._start = start

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        return self._start()


class _DefaultSteps(int):
    """Marks the registered default, to distinguish it from the same number given as `max_episode_steps`."""


def _lift_default_limit(env: Any) -> Any:
    """`gymnasium.make` never tells an environment its `max_episode_steps`, so the two meet only here."""
    is_default = isinstance(env.spec.max_episode_steps, _DefaultSteps)
    return env.env if is_default and env.spec.kwargs.get("episode_length") is not None else env


TIME_LIMIT: dict[str, Any] = {
    "max_episode_steps": _DefaultSteps(EnvConfig.episode_length),
    "additional_wrappers": (WrapperSpec("lift_default_limit", f"{__name__}:_lift_default_limit", {}),),
}
"""For `gymnasium.register`: a limit that gives way to `max_episode_steps` and to `episode_length` alike."""
