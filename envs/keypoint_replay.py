"""What `armkit demos replay` shows: how often stored demos' keypoints alone solve their own scenes."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from armkit.envs.backends import (
    Backend,
    backend_of,
    create_env,
    env_config,
    find_backend,
    is_own,
    require_restoring,
    retry_on_faults,
)
from armkit.envs.config import EnvConfig
from armkit.envs.protocol import Env, is_terminal, reset_to_demo
from armkit.helpers.console import text_table
from armkit.helpers.demos.inspection import DemoSettings
from armkit.helpers.demos.keypoints import keypoint_discovery, with_rule
from armkit.helpers.demos.layout import read_origin
from armkit.helpers.demos.reading import Demo
from armkit.helpers.errors import ArmkitError

_FORMAT_VERSION = 1
_OUTCOMES = {"success": "success", "failure": "no success", "invalid": "invalid pose"}


def replay_demos(
    path: Path | str, *, backend: Backend | None = None, settings: DemoSettings | None = None
) -> dict[str, Any]:
    """Execute the keypoints of every episode under `path`, each from the scene that it was recorded in."""
    simulator = backend or find_backend(EnvConfig.backend)
    require_restoring(simulator, "Replaying keypoints")
    by_task: dict[tuple[str, int], list[Demo]] = {}
    settings = settings or DemoSettings()
    for episode in settings.episodes(path):
        demo = settings.open(episode)
        _check_owner(demo, simulator)
        by_task.setdefault((demo.task, demo.variation), []).append(demo)
    episodes = []
    for (task, variation), demos in by_task.items():
        # Nothing looks at the images.
        config = env_config(simulator, {"task": task, "variation": variation, "camera_resolution": (8, 8)})
        config = replace(config, scene_bounds=settings.scene_bounds or config.scene_bounds)
        rule = with_rule(
            settings.keypoints, (demo for own in by_task.values() for demo in own if demo.task == task)
        )
        with closing(create_env(config, simulator)) as env:
            for demo in demos:
                keypoints = keypoint_discovery(demo, rule)
                row = retry_on_faults(
                    simulator, env, partial(_replay, env, demo, keypoints), f"replaying {demo.path}"
                )
                episodes.append({"path": str(demo.path), "task": task} | row)
    tasks = {task: _success_counts([row for row in episodes if row["task"] == task]) for task, _ in by_task}
    return {"format_version": _FORMAT_VERSION, "tasks": tasks, "episodes": episodes}


def default_backend(path: Path, settings: DemoSettings) -> str:
    """The demos' own backend if it is a simulator that needs no separate install, or else the default."""
    owner = backend_of(read_origin(settings.episodes(path)[0]))
    return owner.name if owner.simulated and not owner.needs_own_install else EnvConfig.backend


def format_replay(document: dict[str, Any]) -> str:
    """The result of `replay_demos` as text: a line for each episode, then one for each task."""
    rows = []
    for episode in document["episodes"]:
        name, keypoints = Path(episode["path"]).name, " ".join(map(str, episode["keypoints"]))
        rows.append(
            [episode["task"], name, keypoints, str(episode["executed"]), _OUTCOMES[episode["outcome"]]]
        )
    table = text_table(["task", "episode", "keypoints", "executed", "outcome"], rows)
    summary = "{}: the keypoints alone succeed in {successes} of {episodes} ({success_rate:.0%})."
    return "\n".join([table, "", *(summary.format(task, **row) for task, row in document["tasks"].items())])


def _check_owner(demo: Demo, backend: Backend) -> None:
    if not is_own(backend, demo.origin):
        owner = backend_of(demo.origin)
        if demo.origin and not owner.has_env and not is_own(owner, demo.origin):
            raise ArmkitError(
                f"{demo.path} was recorded in {demo.origin.simulator}. Name its code with --backend."
            )
        if not owner.has_env:
            raise ArmkitError(
                f"{demo.path} was written or imported, so no simulator can set up its scene. "
                "`armkit demos inspect --sheet` shows its keypoints."
            )
        fix = "Leave out --backend" if owner.is_default else f"Add --backend {owner.name}"
        raise ArmkitError(
            f"{demo.path} was not recorded in {backend.title}, so its scene cannot be set up there. "
            f"{fix} for demos of {owner.title}."
        )


def _replay(env: Env, demo: Demo, keypoints: list[int]) -> dict[str, Any]:
    reset_to_demo(env, demo)
    for executed, frame in enumerate(keypoints, start=1):
        result = env.step(demo.action(frame).astype(float))
        if is_terminal(result) or result.truncated:
            outcome = "success" if result.success else "invalid" if result.invalid else "failure"
            return {"keypoints": keypoints, "executed": executed, "outcome": outcome}
    return {"keypoints": keypoints, "executed": len(keypoints), "outcome": "failure"}


def _success_counts(episodes: list[dict[str, Any]]) -> dict[str, float]:
    successes = sum(episode["outcome"] == "success" for episode in episodes)
    return {"episodes": len(episodes), "successes": successes, "success_rate": successes / len(episodes)}
