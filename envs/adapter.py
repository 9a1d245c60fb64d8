"""Wraps a user's environment, with armkit's interface or Gymnasium's, as an `Env` that is checked."""

import inspect
import logging
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from armkit.envs.action_box import ActionBox
from armkit.envs.config import EnvConfig
from armkit.envs.protocol import FrameSink, StepResult, checked_action, checked_flag, why_no_pose
from armkit.helpers.camera import FloatArray, shown
from armkit.helpers.demos.reading import Demo
from armkit.helpers.errors import ArmkitError, users_code
from armkit.helpers.observation import Observation
from armkit.helpers.signals import motion
from armkit.helpers.spaces import ACTION_SIZE

logger = logging.getLogger(__name__)

_EXAMPLE = "examples/own_robot.py wraps a robot, and docs/own-robot.md explains it."
_SUCCESS_KEYS = ("is_success", "success")


def is_env(value: object) -> bool:
    """Whether it is an environment, as opposed to a function or class that makes one."""
    return not isinstance(value, type) and (hasattr(value, "reset") or hasattr(value, "step"))


def open_users_env(make_env: Callable[[EnvConfig], Any], config: EnvConfig, *, is_open: bool) -> "AdaptedEnv":
    """`is_open` says that `make_env` only returns an environment that the user has opened."""
    try:
        inspect.signature(make_env).bind(config)
    except TypeError as error:
        raise ArmkitError(
            f"make_env is called with one argument, the rlbench.* settings, and this one cannot be ({error})."
        ) from None
    with users_code("opening the environment"):
        env = make_env(config)
    try:
        return AdaptedEnv(env, config, is_open=is_open)
    except ArmkitError:
        if callable(getattr(env, "close", None)) and not isinstance(env, type):
            with users_code("closing the environment"):
                env.close()
        raise


class AdaptedEnv:
    """The last guard before the arm: no pose outside the scene's bounds or the action space is passed on."""

    def __init__(self, env: Any, config: EnvConfig, *, is_open: bool = False) -> None:
        _check_interface(env)
        self.inner, self._is_open = env, is_open
        self._info: Any = None
        self._bounds, self._episode_length = np.reshape(config.scene_bounds, (2, 3)), config.episode_length
        self.action_box = self._read_box()
        self.clipped_last = False
        """Whether the last action lay outside the action space, and was moved onto it."""
        self._has_warned = False
        self._sink: FrameSink | None = None
        self._observation: Observation = {}
        self._steps = 0
        self._reports_success = False

    @property
    def goal(self) -> Any:
        if isinstance(self._info, Mapping) and self._info.get("goal") is not None:
            return self._info["goal"]
        with users_code("reading the goal"):
            return getattr(_layer_with(self.inner, "goal"), "goal", None)

    def reset(self, *, seed: int) -> Observation:
        with motion(), users_code("calling reset"):
            return self._begin(self.inner.reset(seed=seed))

    def reset_to_demo(self, demo: Demo) -> Observation:
        if (owner := _layer_with(self.inner, "reset_to_demo")) is None:
            raise ArmkitError("The backend says restores_scenes=True, so give its environment reset_to_demo.")
        with motion(), users_code("calling reset_to_demo"):
            if owner is self.inner:
                return self._begin(owner.reset_to_demo(demo))
            return self._begin(_reset_wrappers_to_demo(self.inner, owner, demo))

    def step(self, action: FloatArray) -> StepResult:
        action, self.clipped_last = checked_action(action), False
        if reason := why_no_pose(action, self._bounds):
            return StepResult(
                observation=self._observation,
                reward=0.0,
                terminated=True,
                invalid=True,
                invalid_reason=reason,
            )
        # A copy, since the caller stores the action and the environment may change it in place.
        sent = self._clip(action, self.action_box) if self.action_box else action.copy()
        with motion(), users_code("calling step"):
            result = self.inner.step(sent)
            self._render()
        self._steps += 1
        if not isinstance(result, StepResult):
            result = self._from_gymnasium(result)
        self._observation = _checked_observation(result.observation, "step")
        return result

    def record(self, sink: FrameSink | None) -> None:
        if callable(record := getattr(_layer_with(self.inner, "record"), "record", None)):
            with users_code("calling record"):
                record(sink)
        else:
            self._sink = sink

    def close(self) -> None:
        with users_code("closing the environment"):
            self.inner.close()

    def switch_to(self, config: EnvConfig) -> bool:
        """An environment that the user opened cannot be reopened, so it stays and chooses its own tasks."""
        return self._is_open

    def _read_box(self) -> ActionBox | None:
        space = getattr(self.inner, "action_space", None)
        return ActionBox(space, self._bounds) if isinstance(space, gymnasium.spaces.Box) else None

    def _clip(self, action: FloatArray, box: ActionBox) -> FloatArray:
        sent, self.clipped_last = box.clip(action)
        if self.clipped_last and not self._has_warned:
            self._has_warned = True
            logger.warning(
                f"An action was clipped to the environment's action space: {shown(action)} to "
                f"{shown(sent)}. clipped_action_rate counts these."
            )
        return sent

    def _begin(self, returned: Any) -> Observation:
        observation, self._info = _with_info(returned)
        self._observation, self._steps = _checked_observation(observation, "reset"), 0
        self.action_box = self._read_box()  # A new scene may have other limits.
        self._render()
        return self._observation

    def _from_gymnasium(self, result: Any) -> StepResult:
        if not (isinstance(result, tuple) and len(result) == 5 and isinstance(result[4], Mapping)):
            raise ArmkitError(
                "step must return an armkit.StepResult, or Gymnasium's (observation, reward, terminated, "
                f"truncated, info), not {_kind(result)}."
            )
        observation, reward, terminated, truncated, info = result
        terminated = checked_flag(terminated, "`terminated` from step must be")
        truncated = checked_flag(truncated, "`truncated` from step must be")
        reported = {checked_flag(info[key], f'info["{key}"] must be') for key in _SUCCESS_KEYS if key in info}
        if len(reported) > 1:
            raise ArmkitError('info["is_success"] and info["success"] disagree. Give only one of them.')
        invalid = info.get("invalid_action")
        self._reports_success |= bool(reported)
        if not self._reports_success and (terminated or truncated or self._steps >= self._episode_length):
            raise ArmkitError(
                'An episode ended and step gave neither info["is_success"] nor info["success"]. Give one at '
                "every step: only success counts, whatever reward is paid."
            )
        return StepResult(
            observation=observation,
            reward=reward,
            terminated=terminated,
            truncated=truncated,
            success=any(reported),
            invalid=invalid is not None and checked_flag(invalid, 'info["invalid_action"] must be'),
            invalid_reason=info.get("invalid_reason"),
            control_steps=info.get("control_steps"),
            duration=info.get("duration"),
        )

    def _render(self) -> None:
        mode = getattr(self.inner, "render_mode", None)
        if self._sink is not None and mode in ("rgb_array", "rgb_array_list"):
            for frame in [self.inner.render()] if mode == "rgb_array" else self.inner.render():
                self._sink(frame)


def _check_interface(env: Any) -> None:
    if isinstance(env, type) or not is_env(env):
        raise ArmkitError(
            f"An environment is an object with reset, step and close, not {_kind(env)}. {_EXAMPLE}"
        )
    for method in ("reset", "step", "close"):
        if not callable(getattr(env, method, None)):
            raise ArmkitError(f"{type(env).__name__} has no `{method}`. It needs reset, step and close.")
    try:
        inspect.signature(env.reset).bind(seed=0)
    except TypeError:
        raise ArmkitError(
            f"{type(env).__name__}.reset is called as reset(seed=N). Take the seed, even to ignore it."
        ) from None
    space = getattr(env, "action_space", None)
    if isinstance(space, gymnasium.Space) and not (
        isinstance(space, gymnasium.spaces.Box) and space.shape == (ACTION_SIZE,) and space.dtype.kind == "f"
    ):
        raise ArmkitError(
            f"The environment's action space is {space}, and armkit's action is a pose: a Box of "
            f"{ACTION_SIZE} floats, x y z, qx qy qz qw, gripper open. Wrap it so that one step drives the "
            f"arm to a pose: {_EXAMPLE}"
        )


def _layer_with(env: Any, name: str) -> Any:
    """The outermost layer that has the attribute, or None. Gymnasium's wrappers pass no attribute on."""
    while not hasattr(env, name):
        if not isinstance(env, gymnasium.Wrapper):
            return None
        env = env.env
    return env


def _reset_wrappers_to_demo(env: Any, layer: Any, demo: Demo) -> Any:
    """`env.reset()`, with an inner layer's `reset_to_demo` in place of its `reset`.

    So the wrappers around that layer begin an episode too, and transform its first observation.
    """
    stand_in: Any = gymnasium.Wrapper(layer)
    stand_in.reset = lambda **options: _with_info(layer.reset_to_demo(demo))
    around = env
    while around.env is not layer:
        around = around.env
    around.env = stand_in
    try:
        return env.reset()
    finally:
        around.env = layer


def _with_info(returned: Any) -> tuple[Any, Any]:
    return returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, {})


def _checked_observation(observation: Any, method: str) -> Any:
    if not isinstance(observation, Mapping):
        raise ArmkitError(
            f"The observation from {method} must be a dict of arrays, with a camera's images and the "
            f"gripper's pose, not {_kind(observation)}. {_EXAMPLE}"
        )
    return observation


def _kind(value: object) -> str:
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    return repr(value) if value is None or isinstance(value, type) else f"a {type(value).__name__}"
