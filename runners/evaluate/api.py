"""`armkit.evaluate`: scoring a policy in an environment that the caller provides."""

import os
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from armkit.envs.adapter import is_env
from armkit.envs.backends import create_env
from armkit.envs.switching import open_env
from armkit.envs.user_code import UserCode, names_code
from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import RUN_INFO
from armkit.helpers.signals import closing_on_signals
from armkit.runners.evaluate.earlier import must_keep
from armkit.runners.evaluate.evaluation import Evaluation, check_options, create_videos_folder, run_evaluation
from armkit.runners.evaluate.options import EvalOptions
from armkit.runners.policy.acting import Policy
from armkit.runners.policy.loading import load_policy
from armkit.runners.rollouts.rollout import InlineCollector


@dataclass(frozen=True, kw_only=True)
class Score:
    success_rate: float
    interval: tuple[float, float]
    """Wilson's, at 95%."""
    invalid_action_rate: float
    clipped_action_rate: float
    episodes: list[dict[str, Any]] = field(repr=False)
    """As in result.json: the `seed`, `success`, `failure` and `trace` of each, and more."""
    videos: list[Path]
    by_task: list[dict[str, Any]] = field(default_factory=list, repr=False)
    by_variation: list[dict[str, Any]] = field(default_factory=list, repr=False)
    """For a policy with goals, the `episodes`, `success_rate` and `interval` of each."""
    time_to_success: dict[str, float] = field(default_factory=dict)
    """The successes' mean in `actions`, and in any `control_steps` or `seconds` that the environment gave."""
    time_of_demos: dict[str, float] = field(default_factory=dict)


def evaluate(
    policy: Policy | str | os.PathLike[str],
    env: Any,
    *,
    episodes: int = EvalOptions.episodes,
    seed: int = EvalOptions.seed,
    task: str | None = None,
    sampled: bool = EvalOptions.sampled,
    out: str | os.PathLike[str] | None = None,
    video: bool = EvalOptions.video,
    variation: int | None = None,
    goal: str | None = None,
) -> Score:
    """Score a policy on the scenes that `armkit eval` uses with this seed.

    Args:
        policy: From `load_policy`; or a run or a checkpoint.
        env: An `Env` or a Gymnasium environment, which is left open. Or a function that makes one, a
            `Backend`, or what `rlbench.backend` takes: then it is opened and closed here.
        task: As `--task`: another than the policy's, or the file of one's own.
        out: A folder for the result files and pictures. An interrupted evaluation continues from there. A
            robot's finished evaluation, or one in another environment or within other limits, is first moved
            to `earlier/<n>/` in that folder.
        variation: Score in this variation alone, in place of those of the policy's demos.
        goal: The sentence that the policy is given in every episode, in place of the environment's.
    """
    options = EvalOptions(
        episodes=episodes, seed=seed, task=task, sampled=sampled, video=video, variation=variation, goal=goal
    )
    check_options(options)
    policy = load_policy(policy) if isinstance(policy, str | os.PathLike) else policy
    if not isinstance(policy, Policy) or policy.saved is None:
        raise ArmkitError(
            f"evaluate takes a policy from armkit.load_policy first, not a {type(policy).__name__}."
        )
    if video and out is None:
        raise ArmkitError("video=True needs a folder for the videos. Give out= too.")
    if env is None:
        raise ArmkitError(
            "evaluate needs an environment, or a function that makes one, as its second argument."
        )
    is_name = isinstance(env, str) and not names_code(env)
    code = UserCode(None if is_name else env, task if names_code(task) else None)
    backend = code.backend(env.lower() if is_name else "")
    evaluation = Evaluation.of(policy.saved, backend, code, options)
    folder = None if out is None else Path(out).expanduser()
    if folder and RUN_INFO.exists_in(folder) and must_keep(folder, simulated=backend.simulated):
        raise ArmkitError(
            f"{folder} is a run, and holds its own test. Give out= another folder, such as "
            f"{folder / 'evaluations' / 'mine'}."
        )
    if folder and video:
        create_videos_folder(folder)
    saved = evaluation.saved
    with closing_on_signals(), ExitStack() as cleanup:
        opened = open_env(partial(create_env, backend=backend), saved.metadata.rlbench)
        if not is_env(env):
            cleanup.enter_context(closing(opened))
        # One thread, as in `armkit eval`: the thread count changes how sums round.
        collector = InlineCollector(opened, saved.metadata, saved.agent, threads=1)
        document = run_evaluation(evaluation, collector, folder)
    return Score(
        success_rate=document["success_rate"],
        interval=tuple(document["interval"]),
        invalid_action_rate=document["invalid_action_rate"],
        clipped_action_rate=document["clipped_action_rate"],
        episodes=document["episodes"],
        videos=list(map(Path, document["videos"])),
        by_task=document.get("by_task", []),
        by_variation=document.get("by_variation", []),
        time_to_success=document["time_to_success"],
        time_of_demos=document["time_of_demos"],
    )
