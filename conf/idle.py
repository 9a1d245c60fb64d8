"""Refusing a typed setting that would have no effect, with what would make it count."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from armkit.agents.methods import built_in
from armkit.conf.compose import Merged, all_settings, preset
from armkit.helpers.demos.keypoints import KeypointConfig, with_rule
from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import RUN_CONFIG
from armkit.helpers.settings import Idle, flatten, to_plain
from armkit.runners.train.budget import SCHEDULE, Budget
from armkit.runners.train.config import BUDGET_KEY, CEILING_KEY, EPISODES_KEY, RunConfig
from armkit.runners.train.demos import find_demos

logger = logging.getLogger(__name__)

_KEYPOINTS = "rlbench.keypoints."
_PATH = (f"{_KEYPOINTS}path_distance", f"{_KEYPOINTS}path_angle")
_BY_SPEED, _BY_POSE = (f"{_KEYPOINTS}stop_speed",), (f"{_KEYPOINTS}stop_distance", f"{_KEYPOINTS}stop_angle")
_ADD_ENV = "rlbench.backend=<a simulator or robot>"


@dataclass(frozen=True)
class Use:
    """Which of the typed settings one run of a command ignores."""

    ignored: dict[str, str]
    """For each typed key that would change nothing, the refusal."""
    varied: Mapping[str, str]
    resumed: set[str]
    """The keys whose values a run that has begun already has."""

    @classmethod
    def of(
        cls,
        config: RunConfig,
        typed: Mapping[str, str],
        varied: Mapping[str, str],
        run: Path | None,
        merge: Callable[[list[str]], Merged],
    ) -> Use:
        """`run` is the folder of the run that is resumed. `merge` takes the command's overrides."""
        saved = flatten(RUN_CONFIG.read(run)) if run else {}
        settings, idle = config.by_key(), list(idle_settings(config))
        resumed = {key for key in settings if key in saved and saved[key] == settings[key]}
        idle += _idle_in_keypoints(config, typed.keys() - resumed)
        idle += [
            replace(each, keys=tuple(key for key in each.keys if key in varied))
            for each in _idle_if_swept(config)
        ]
        if not saved:
            _warn_of_file(config, idle, config.given - typed.keys())
        if not (keys := [key for key in typed if any(key in each.keys for each in idle)]):
            return cls({}, varied, resumed)
        # A typed value is not refused if the setting would have that value anyway.
        rest = merge([f"{key}={text}" for key, text in typed.items() if key not in keys])
        in_force = rest.validated().by_key()
        ignored = {
            key: _explain(config, f"{key}={typed[key]}", [each for each in idle if key in each.keys])
            for key in keys
            if settings[key] != in_force[key]
        }
        return cls(ignored, varied, resumed)


def check_used(uses: Sequence[Use]) -> None:
    """Refuse a swept value that any run ignores, and a shared value that every run ignores."""
    # A value that a resumed run began with is never refused, in any run of the sweep.
    resumed = set[str]().union(*(use.resumed for use in uses))
    for use in uses:
        for key, refusal in use.ignored.items():
            if key not in resumed and (key in use.varied or all(key in each.ignored for each in uses)):
                raise ArmkitError(f"Nothing was started. {refusal}" if use.varied else refusal)


def idle_settings(config: RunConfig) -> Iterator[Idle]:
    """The settings that have no effect, as far as that can be told without opening the demos."""
    backend, framework, no_practice = config.backend, config.framework, _no_practice(config)
    # A plug-in may inherit our settings, and use them in an agent of its own.
    if config.method.name.upper() in built_in():
        yield from config.method.unused_settings(config.replay, no_practice)
    if no_practice:
        keys = ("replay.demo_fraction", "replay.sample_failures", "framework.random_steps")
        yield replace(no_practice, keys=keys)
    if not backend.has_env:
        yield Idle((EPISODES_KEY,), "a run with an environment", _ADD_ENV)
    if not config.method.demo_augmentation:
        yield Idle(("method.demo_augmentation_every_n",), "augmented demos", "method.demo_augmentation=true")
    if not config.rlbench.goals:
        yield Idle(("rlbench.goal_encoder",), "a policy with goals", "rlbench.goals=true")
    if not backend.has_render_modes:
        yield Idle(("rlbench.render_mode",), "CoppeliaSim", "rlbench.backend=coppelia")
    if "rlbench.pass_through" not in backend.settings:
        yield Idle(("rlbench.pass_through",), "Meta-World's servo", "rlbench.backend=metaworld")
    if backend.has_env:
        user = "choosing the best checkpoint where there is no environment to score it in"
        yield Idle(("rlbench.eval_demo_path",), user, "rlbench.backend=none")
    if not (framework.eval_freq and framework.eval_envs):
        fix = "framework.eval_envs=1" if framework.eval_freq else "framework.eval_freq=500"
        yield Idle(("rlbench.eval_demo_path",), "validation", fix)
    if framework.max_iterations and not config.can_extend:
        yield Idle((CEILING_KEY,), "a run that validates in a simulator or on demos", f"{BUDGET_KEY} instead")
    if not framework.wandb_logging:
        yield Idle(("framework.wandb_project",), "Weights & Biases", "framework.wandb_logging=true")


def _idle_if_swept(config: RunConfig) -> Iterator[Idle]:
    """Settings that are refused only in a sweep, so that one command serves runs with and without them."""
    framework, env = config.framework, config.rlbench

    def idle(names: str, user: str, fix: str) -> Idle:
        return Idle(tuple(f"framework.{name}" for name in names.split()), user, fix)

    pace = "replay_ratio transitions_before_train"
    if no_practice := _no_practice(config):
        yield idle(f"{pace} demo_iterations", no_practice.user, no_practice.fix)
    elif not Budget.of(config).practice_updates:
        fix = f"{BUDGET_KEY} above framework.demo_iterations"
        yield idle(f"{pace} random_steps", "a run that practises", fix)
    if not framework.eval_freq:
        yield idle("eval_envs eval_episodes", "validation", "framework.eval_freq=500")
    if not framework.eval_envs:
        yield idle("eval_freq eval_episodes", "validation", "framework.eval_envs=1")
    if not framework.resume:
        yield idle("refill_replay", "a run that resumes", "framework.resume=true")
    if not config.backend.has_env:
        names = "eval_episodes test_episodes videos workers train_envs env_gpu worker_timeout worker_restarts"
        yield idle(names, "a run with an environment", _ADD_ENV)
        if not (env.holdout or env.eval_demo_path):
            yield idle("eval_freq eval_envs", "validation", "rlbench.holdout=0.2")
        return
    if not framework.eval_episodes:
        yield idle("eval_freq eval_envs", "validation", "framework.eval_episodes=25")
    if not framework.test_episodes:
        yield idle("videos", "the final test", "framework.test_episodes=100")
    if not framework.has_workers and framework.runner == "armkit":
        several = " ".join(name for name in ("train_envs", "eval_envs") if getattr(framework, name) > 1)
        yield idle(f"worker_timeout {several}", "a run with workers", "framework.workers=process")


def _no_practice(config: RunConfig) -> Idle | None:
    fixes = []
    if not config.framework.train_envs:
        fixes.append(config.method.ADD_PRACTICE)
    if not config.backend.has_env:
        fixes.append(_ADD_ENV)
    return Idle((), "a run that practises", " ".join(fixes)) if fixes else None


def _idle_in_keypoints(config: RunConfig, typed: Collection[str]) -> Iterator[Idle]:
    """The demos decide what `auto` means, and how a stop is measured. They are opened only if need be."""
    if not any(key in typed for key in (*_PATH, *_BY_SPEED, *_BY_POSE)):
        return
    asked, backend = config.rlbench.keypoints, config.backend
    can_open = config.rlbench.demo_path is not None or not backend.needs_own_install
    demos = find_demos(config, config.framework.start_seed or 0) if can_open else []
    if asked.rule == "auto" and not demos:
        return
    rule = with_rule(asked, demos).rule

    def chose_the_rule(keys: tuple[str, ...]) -> bool:
        usual = {name: getattr(KeypointConfig, name) for name in (k.removeprefix(_KEYPOINTS) for k in keys)}
        return with_rule(replace(asked, **usual), demos).rule != rule

    for keys, own_rule in ((_PATH, "path"), ((*_BY_SPEED, *_BY_POSE), "stops")):
        if rule != own_rule and not chose_the_rule(keys):
            yield Idle(keys, f"the keypoint rule {own_rule}, not {rule}", f"{_KEYPOINTS}rule={own_rule}")
    if rule == "stops" and not chose_the_rule((*_BY_SPEED, *_BY_POSE)):
        measured = {bool(np.any(demo.arm.get("joint_velocities", 0))) for demo in demos}
        if measured == {True}:
            yield Idle(_BY_POSE, "demos with no joint velocities", f"{_BY_SPEED[0]} instead")
        elif measured == {False}:
            yield Idle(_BY_SPEED, "demos with joint velocities", f"{_BY_POSE[0]} instead")


def _warn_of_file(config: RunConfig, idle: Sequence[Idle], keys: Collection[str]) -> None:
    """A file may serve several methods, and a saved one has every setting. So a file is never refused."""
    usual = all_settings(type(config.method)) | preset(config.method.name, config.recipe)
    for key, value in config.by_key().items():
        causes = [each for each in idle if key in each.keys]
        if causes and key in keys and key not in SCHEDULE and value != to_plain(usual[key]):
            logger.warning(_explain(config, f"The config file's {key}", causes))


def _explain(config: RunConfig, given: str, causes: Sequence[Idle]) -> str:
    users = " and ".join(dict.fromkeys(cause.user for cause in causes))
    fixes = " ".join(dict.fromkeys(word for cause in causes for word in cause.fix.split()))
    return (
        f"{given} has no effect in this run of {config.method.name} ({config.recipe}): "
        f"it is only for {users}. Leave it out, or set {fixes}."
    )
