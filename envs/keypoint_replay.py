"""What `armkit demos replay` shows: how often stored demos' keypoints alone solve their own scenes."""

from pathlib import Path
from typing import Any

from armkit.envs.config import EnvConfig
from armkit.envs.factory import create_env
from armkit.envs.protocol import Env
from armkit.envs.simulator.scene import SIMULATOR
from armkit.helpers.demo import Demo
from armkit.helpers.demo_layout import find_episodes
from armkit.helpers.demo_loading import open_demo
from armkit.helpers.errors import ArmkitError
from armkit.helpers.keypoints import keypoint_discovery
from armkit.helpers.text_table import align_columns

_FORMAT_VERSION = 1
_OUTCOMES = {"success": "success", "failure": "no success", "invalid": "invalid pose"}


def replay_demos(path: Path | str, *, backend: str = SIMULATOR) -> dict[str, Any]:
    """Execute the keypoints of every episode under `path`, each from the scene that it was recorded in."""
    by_task: dict[tuple[str, int], list[Demo]] = {}
    for episode in find_episodes(path):
        demo = open_demo(episode)
        _check_recorder(demo, backend)
        by_task.setdefault((demo.task, demo.variation), []).append(demo)
    episodes = []
    for (task, variation), demos in by_task.items():
        # Nothing looks at the images.
        env = create_env(EnvConfig(task=task, backend=backend, variation=variation, camera_resolution=(8, 8)))
        try:
            episodes += [{"path": str(demo.path), "task": task} | _replay(env, demo) for demo in demos]
        finally:
            env.close()
    tasks = {task: _ceiling([row for row in episodes if row["task"] == task]) for task, _ in by_task}
    return {"format_version": _FORMAT_VERSION, "tasks": tasks, "episodes": episodes}


def format_replay(document: dict[str, Any]) -> str:
    """The result of `replay_demos` as text: a line for each episode, then one for each task."""
    rows = [["task", "episode", "keypoints", "executed", "outcome"]]
    for episode in document["episodes"]:
        name, keypoints = Path(episode["path"]).name, " ".join(map(str, episode["keypoints"]))
        rows.append(
            [episode["task"], name, keypoints, str(episode["executed"]), _OUTCOMES[episode["outcome"]]]
        )
    lines = align_columns(rows)
    summary = "{}: the keypoints alone succeed in {successes} of {episodes} ({success_rate:.0%})."
    return "\n".join([*lines, "", *(summary.format(task, **row) for task, row in document["tasks"].items())])


def _check_recorder(demo: Demo, backend: str) -> None:
    embedded = demo.origin is not None and demo.origin.simulator == SIMULATOR
    if embedded and backend != SIMULATOR:
        raise ArmkitError(f"{demo.path} was recorded in the embedded simulator. Leave out --backend.")
    if not embedded and backend == SIMULATOR:
        raise ArmkitError(
            f"{demo.path} was not recorded in the embedded simulator, so its scene cannot be set up there. "
            "For RLBench's demos, add --backend coppelia."
        )


def _replay(env: Env, demo: Demo) -> dict[str, Any]:
    keypoints = keypoint_discovery(demo)
    env.reset_to_demo(demo)
    for executed, frame in enumerate(keypoints, start=1):
        if (result := env.step(demo.action(frame).astype(float))).terminated:
            outcome = "success" if result.reward > 0 else "invalid" if result.invalid else "failure"
            return {"keypoints": keypoints, "executed": executed, "outcome": outcome}
    return {"keypoints": keypoints, "executed": len(keypoints), "outcome": "failure"}


def _ceiling(episodes: list[dict[str, Any]]) -> dict[str, float]:
    successes = sum(episode["outcome"] == "success" for episode in episodes)
    return {"episodes": len(episodes), "successes": successes, "success_rate": successes / len(episodes)}
