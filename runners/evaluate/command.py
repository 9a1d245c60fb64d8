"""`armkit eval`: scoring saved checkpoints in an environment.

Every setting that affects a score comes from the checkpoint, unless another backend or task is named.
"""

import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from hashlib import sha256
from numbers import Integral
from pathlib import Path
from typing import Any

from armkit.envs.backends import CUSTOM, Backend, require_parallel
from armkit.envs.config import EnvConfig
from armkit.envs.identity import EnvIdentity
from armkit.envs.perturbations import FACTORS, Condition, Perturber, read_conditions
from armkit.envs.protocol import Env
from armkit.envs.switching import open_env
from armkit.envs.user_code import UserCode, named
from armkit.helpers.console import display
from armkit.helpers.errors import ArmkitError, ObservationError
from armkit.helpers.formats import RUN_CONFIG, Document
from armkit.helpers.seeds import scene_seed
from armkit.helpers.sentences import checked_sentence
from armkit.runners.evaluate.conditions import Conditions
from armkit.runners.evaluate.earlier import clear_unfinished, free_folder
from armkit.runners.evaluate.results import format_result, write_result
from armkit.runners.evaluate.scenes import Evaluation, find_scenes, run_evaluation
from armkit.runners.evaluate.untrained import UntrainedError, check_trained
from armkit.runners.policy.checkpoints import (
    Checkpoints,
    SavedPolicy,
    find_checkpoint,
    goals_of,
    is_running,
    read_policy,
    use_encoder,
)
from armkit.runners.policy.demo_scene import placed_in
from armkit.runners.policy.safety import with_safety
from armkit.runners.rollouts.inline_worker import InlineWorker
from armkit.runners.rollouts.rollout import Collector, EnvFactory, standalone_collector
from armkit.runners.rollouts.worker_pool import WorkerPool, WorkerSetup

logger = logging.getLogger(__name__)

VIDEOS = 3
"""Of successes, and of failures."""
WATCH_SECONDS = 0.5
MAX_EPISODES, MAX_WORKERS = 100_000, 512


def evaluate(
    path: str | os.PathLike[str],
    *,
    checkpoint: str | int = "best",
    episodes: int = 100,
    seed: int = 0,
    video: bool = False,
    sampled: bool = False,
    workers: int = 1,
    worker_timeout: float | None = None,
    watch: bool = False,
    scenes: str | os.PathLike[str] | None = None,
    method: str | None = None,
    backend: str | None = None,
    task: str | None = None,
    make_env: EnvFactory | None = None,
    perturb: Sequence[str] | None = None,
    variation: int | None = None,
    goal: str | None = None,
    encoder: str | None = None,
    safety: Mapping[str, Any] | None = None,
) -> Document:
    """The evaluation document. With `all` or `watch` it is the latest's, and `checkpoints` lists each.

    With `perturb` it is that of the clean scenes, and `perturbations` lists one for each condition.
    """
    check_count("--episodes", episodes, MAX_EPISODES)
    check_count("--workers", workers, MAX_WORKERS)
    scene_seed("test", seed, episodes - 1)
    evaluation = Evaluation(episodes=episodes, seed=seed, sampled=sampled, videos=VIDEOS if video else 0)
    code = named(backend, task)
    several = watch or checkpoint == "all"
    documents, refusal = [], None
    with display() as bar, ExitStack() as cleanup:
        collector = None
        for trained in saved_policies(Path(path).expanduser(), checkpoint, watch=watch, method=method):
            where = code.backend((backend or trained.metadata.rlbench.backend).lower())
            _check_backend(where, workers)
            try:
                check_trained(trained.folder, where)
            except UntrainedError as error:
                refusal = error
                if several:
                    logger.info(f"Checkpoint {trained.folder.name} has learned nothing, and is skipped.")
                continue
            saved = moved(with_safety(trained, safety or {}), where, task, variation)
            evaluation = replace(
                evaluation,
                reruns=where.simulated,
                variants=tuple(saved.metadata.variants(where)),
                goal=told(saved, goal, encoder),
                environment=EnvIdentity.of(code, saved.metadata.rlbench),
            )
            if scenes is not None and not evaluation.scenes:
                demos = find_scenes(saved.metadata.rlbench, where, Path(scenes))[:episodes]
                evaluation = replace(evaluation, episodes=len(demos), scenes=tuple(demos))
            results = []
            for condition in [(), *_conditions(perturb, where, saved.metadata.rlbench)]:
                each = replace(evaluation, condition=condition)
                out = _output_folder(trained, saved, each, method and saved.metadata.method.name, code.label)
                if video:
                    make_room_for_videos(out)
                title = ", ".join([f"Checkpoint {saved.folder.name}", *condition])
                if where.simulated:
                    bar.begin(title, each.episodes)
                else:
                    logger.info(f"{title}: {each.episodes} episodes in {where.title}")
                start = partial(_start_collector, backend=where, workers=min(workers, each.episodes))
                with ExitStack() as own:
                    if condition:
                        perturbed = partial(_open_perturbed, code, condition)
                        scorer = start(_worker_setup(saved, perturbed, worker_timeout), cleanup=own)
                    else:
                        scorer = collector = collector or start(
                            _worker_setup(saved, make_env or code, worker_timeout), cleanup=cleanup
                        )
                    results.append(score_and_keep(each, scorer, saved, out, bar.advance))
            documents.append(results[0] | ({"perturbations": results[1:]} if perturb else {}))
            if several:
                logger.info(_success_line(documents[-1]))
    if refusal and not documents:
        raise refusal
    return {**documents[-1], "checkpoints": documents} if several else documents[0]


def check_count(option: str, value: int, most: int) -> None:
    if not (isinstance(value, Integral) and 1 <= value <= most):
        raise ArmkitError(
            f"{option} must be at least 1 and at most {most:,}, not {value:{',' * isinstance(value, int)}}."
        )


def moved(saved: SavedPolicy, backend: Backend, task: str | None, variation: int | None) -> SavedPolicy:
    """The policy, with the settings of where it is to be scored."""
    env = saved.metadata.rlbench
    env = replace(
        env,
        backend=backend.name,
        task=backend.task_name(task or env.task),
        tasks=() if task else tuple(map(backend.task_name, env.tasks)),
        variation=env.variation if variation is None else variation,
    )
    metadata = placed_in(saved.metadata, backend)
    return replace(saved, metadata=replace(metadata, rlbench=env))


def told(saved: SavedPolicy, goal: str | None, encoder: str | None = None) -> str | None:
    """The user's goal, if any. It is read now, before an arm moves and once for all workers."""
    use_encoder(saved.metadata, encoder)
    if goal is None:
        return None
    goal = checked_sentence(goal)
    meant, *_ = goals_of(saved.metadata.goals, "a goal").read(goal)
    if goal not in meant.sentences:
        logger.info(f"The goal is read as {meant.sentences[0]!r}: {meant.task}, variation {meant.variation}.")
    return goal


def score_and_keep(
    evaluation: Evaluation, collector: Collector, saved: SavedPolicy, out: Path, tick: Callable[[], None]
) -> Document:
    try:
        document = run_evaluation(evaluation, collector, saved, out, tick)
    except ObservationError as error:
        if evaluation.reruns:
            raise
        raise ObservationError(
            f"{error}\nThat episode does not count. Once this is put right, start the same evaluation again: "
            "it goes on from there."
        ) from error
    try:
        write_result(out, document)
    except OSError as error:
        logger.warning(f"The scores could not be saved in {out}: {error.strerror}.")
    else:
        clear_unfinished(out)
        logger.info(f"Each episode's result: {out / 'episodes.csv'}")
    return document


def format_evaluation(document: Document) -> str:
    return "\n".join([*map(_success_line, document.get("checkpoints", [])), format_result(document)])


def saved_policies(path: Path, which: str | int, *, watch: bool, method: str | None) -> Iterator[SavedPolicy]:
    """The one that `which` names, or all, or with `watch` each as a live run saves it."""
    checkpoints, seen = Checkpoints(path), -1
    while watch or which == "all":
        # Asked before listing, so that the last checkpoint of a run that is ending is not missed.
        live = watch and is_running(path)
        for update in [update for update in checkpoints.updates() if update > seen]:
            try:
                saved = read_policy(checkpoints.path(update), method)
            except ArmkitError:
                if checkpoints.path(update).exists():
                    raise
                continue  # The run has pruned it meanwhile.
            seen = update
            yield saved
        if not live:
            break
        time.sleep(WATCH_SECONDS)
    if seen < 0:
        yield read_policy(find_checkpoint(path, which), method)


def _success_line(document: Document) -> str:
    low, high = document["interval"]
    return (
        f"Checkpoint {Path(document['checkpoint']).name}: success {document['success_rate']:.0%} "
        f"({low:.0%} to {high:.0%}), invalid actions {document['invalid_action_rate']:.1%}"
    ) + "".join(
        f", {each['perturbation']} {each['success_rate']:.0%}" for each in document.get("perturbations", [])
    )


def _check_backend(backend: Backend, workers: int) -> None:
    if not backend.has_env:
        raise ArmkitError(
            f"This policy was trained with rlbench.backend={backend.name}, so there is no simulator to score "
            "it in. Name an environment with --backend, or compare it with stored demos with --demos DIR."
        )
    if workers > 1:
        require_parallel(backend, "--workers")


def _perturber(backend: Backend) -> Perturber:
    if backend.perturber is None:
        raise ArmkitError(f"--perturb changes the scenes of the embedded simulator, not of {backend.title}.")
    return backend.perturber


def _conditions(words: Sequence[str] | None, backend: Backend, config: EnvConfig) -> list[Condition]:
    if words is None:
        return []
    factors = {factor for each in config.each_task for factor in _perturber(backend).factors(each)}
    return read_conditions(words, config.title, sorted(factors, key=FACTORS.index))


def _open_perturbed(code: UserCode, condition: Condition, config: EnvConfig) -> Env:
    return _perturber(code.backend(config.backend)).make_env(config, condition)


def _worker_setup(saved: SavedPolicy, make_env: EnvFactory, timeout: float | None) -> WorkerSetup:
    """As patient as the checkpoint's run was, if it lies in one."""
    setup, run = WorkerSetup(metadata=saved.metadata, make_env=make_env), home(saved.folder)
    try:
        match RUN_CONFIG.read(run) if RUN_CONFIG.exists_in(run) else None:
            case {
                "framework": {"worker_timeout": int() | float() as seconds, "worker_restarts": int(restarts)}
            }:
                setup = replace(setup, timeout=seconds, restarts=restarts)
    except ArmkitError as error:
        logger.warning(str(error))
    return replace(setup, timeout=timeout or setup.timeout)


def _start_collector(setup: WorkerSetup, backend: Backend, workers: int, cleanup: ExitStack) -> Collector:
    if workers > 1:
        return cleanup.enter_context(closing(WorkerPool("evaluation", workers, setup)))
    worker = InlineWorker(lambda: open_env(setup.make_env, setup.metadata.rlbench), backend, setup.restarts)
    cleanup.callback(worker.close)
    worker.open()
    return worker.supervise(lambda env: standalone_collector(env, setup.metadata, "cpu"))


def _output_folder(
    trained: SavedPolicy, saved: SavedPolicy, evaluation: Evaluation, method: str | None, code: str
) -> Path:
    checkpoint, was, now = saved.folder, trained.metadata.rlbench, saved.metadata.rlbench
    name = f"{checkpoint.name}-seed{evaluation.seed}-{evaluation.episodes}episodes"
    if evaluation.sampled:
        name += "-sampled"
    if evaluation.scenes:
        name += f"-scenes{sha256(bytes(evaluation.scenes[0].path)).hexdigest()[:6]}"
    if method:
        name += f"-{method}"
    if now.backend != was.backend or now.backend == CUSTOM:
        name += f"-{code or now.backend}"
    if now.title != was.title:
        name += f"-{now.title.replace('/', '_')}"
    if now.variation != was.variation:
        name += f"-variation{now.variation}"
    if evaluation.goal:
        name += f"-goal{sha256(evaluation.goal.encode()).hexdigest()[:6]}"
    name += overrides_label(saved)
    if evaluation.condition:
        name += f"-{'+'.join(evaluation.condition)}"
    conditions = Conditions.of(evaluation.environment, saved)
    return free_folder(home(checkpoint) / "evaluations" / name, conditions, simulated=evaluation.reruns)


def overrides_label(saved: SavedPolicy) -> str:
    """For a folder's name."""
    return f"-overrides{sha256(repr(saved.overrides).encode()).hexdigest()[:6]}" if saved.overrides else ""


def home(checkpoint: Path) -> Path:
    """Beside `checkpoints/`, where pruning cannot reach; or inside a checkpoint that stands alone."""
    return checkpoint.parents[1] if checkpoint.parent.name == "checkpoints" else checkpoint


def make_room_for_videos(out: Path) -> None:
    try:
        (out / "videos").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ArmkitError(
            f"Cannot write videos in {out}: {error.strerror}. Copy the checkpoint to a folder of your own."
        ) from error
