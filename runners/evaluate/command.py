"""`armkit eval`: choosing the checkpoints, perturbations, workers and folders for `run_evaluation`.

Every setting that affects a score comes from the checkpoint, unless another backend or task is named.
"""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from armkit.envs.backends import Backend, check_demos, is_own, require_parallel, require_restoring
from armkit.envs.config import EnvConfig
from armkit.envs.perturbations import FACTORS, Condition, Perturber, read_conditions
from armkit.envs.protocol import Env
from armkit.envs.stored_demos import scored_demos
from armkit.envs.user_code import UserCode, named
from armkit.helpers.console import display
from armkit.helpers.demos.reading import Demo, load_demos
from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import RUN_CONFIG, Document
from armkit.runners.evaluate.earlier import free_folder
from armkit.runners.evaluate.evaluation import Evaluation, check_options, create_videos_folder, run_evaluation
from armkit.runners.evaluate.options import EvalOptions, PolicyOptions
from armkit.runners.evaluate.results import format_result, interval_text
from armkit.runners.evaluate.untrained import UntrainedError
from armkit.runners.policy.checkpoints import (
    Checkpoints,
    SavedPolicy,
    find_checkpoint,
    is_running,
    read_policy,
)
from armkit.runners.policy.own_tasks import check_own_tasks_named
from armkit.runners.rollouts.inline_worker import InlineWorker
from armkit.runners.rollouts.jobs import Collector
from armkit.runners.rollouts.rollout import EnvFactory
from armkit.runners.rollouts.worker_pool import WorkerPool, WorkerSetup

logger = logging.getLogger(__name__)

WATCH_SECONDS = 0.5


def evaluate(path: str | os.PathLike[str], *, make_env: EnvFactory | None = None, **flags: Any) -> Document:
    """Score a run or a checkpoint. `flags` are the fields of `EvalOptions`.

    With `all` or `watch` the result is the latest checkpoint's, and its `checkpoints` lists each.
    With `perturb` it is that of the clean scenes, and its `perturbations` lists one for each condition.
    """
    options = EvalOptions(**flags)
    check_options(options, "--")
    code = named(options.backend, options.task)
    documents, refusal = [], None
    scenes: list[Demo] = []
    with display() as bar, ExitStack() as cleanup:
        shared = None  # One collector runs the clean scenes of every checkpoint.
        for trained in saved_policies(Path(path).expanduser(), options):
            backend = code.backend((options.backend or trained.metadata.rlbench.backend).lower())
            _check_backend(backend, options.workers)
            if options.task is None and backend.is_default:
                check_own_tasks_named(_home(trained.folder), trained.metadata.rlbench, code)
            try:
                clean = Evaluation.of(trained, backend, code, options)
            except UntrainedError as error:
                refusal = error
                if options.scores_several:
                    logger.info(f"Checkpoint {trained.folder.name} has learned nothing, and is skipped.")
                continue
            config, results = clean.saved.metadata.rlbench, []
            if options.scenes is not None and not scenes:
                scenes = _find_scenes(config, backend, Path(options.scenes))[: options.episodes]
            for condition in [(), *_conditions(options.perturb, backend, config)]:
                evaluation = replace(clean, stored_scenes=scenes, perturbation=condition)
                out = _output_folder(evaluation, trained.metadata.rlbench, code)
                if options.video:
                    create_videos_folder(out)
                title = ", ".join([f"Checkpoint {trained.folder.name}", *condition])
                if backend.simulated:
                    bar.begin(title, evaluation.episodes)
                else:
                    logger.info(f"{title}: {evaluation.episodes} episodes in {backend.title}")
                with ExitStack() as own:
                    if condition:
                        collector = _open_collector(evaluation, partial(_perturbed_env, code, condition), own)
                    else:
                        collector = shared = shared or _open_collector(evaluation, make_env or code, cleanup)
                    results.append(run_evaluation(evaluation, collector, out, bar.advance))
            documents.append(results[0] | ({"perturbations": results[1:]} if options.perturb else {}))
            if options.scores_several:
                logger.info(_success_line(documents[-1]))
    if refusal and not documents:
        raise refusal
    return {**documents[-1], "checkpoints": documents} if options.scores_several else documents[0]


def format_evaluation(document: Document) -> str:
    return "\n".join([*map(_success_line, document.get("checkpoints", [])), format_result(document)])


def saved_policies(path: Path, options: PolicyOptions) -> Iterator[SavedPolicy]:
    """The checkpoint that the options name, or all, or with `watch` each one as a live run saves it."""
    checkpoints, seen = Checkpoints(path), -1
    while options.scores_several:
        # Asked before listing, so that the last checkpoint of a run that is ending is not missed.
        live = options.watch and is_running(path)
        for update in [update for update in checkpoints.updates() if update > seen]:
            try:
                saved = read_policy(checkpoints.path(update), options.method)
            except ArmkitError:
                if checkpoints.path(update).exists():
                    raise
                continue  # The run has pruned it since it was listed.
            seen = update
            yield saved
        if not live:
            break
        time.sleep(WATCH_SECONDS)
    if seen < 0:
        yield read_policy(find_checkpoint(path, options.checkpoint), options.method)


def _success_line(document: Document) -> str:
    return (
        f"Checkpoint {Path(document['checkpoint']).name}: success {document['success_rate']:.0%} "
        f"({interval_text(document)}), invalid actions {document['invalid_action_rate']:.1%}"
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


def _find_scenes(config: EnvConfig, backend: Backend, path: Path) -> list[Demo]:
    """The demos under `path` whose scenes are of the task and variation that a policy was trained for."""
    require_restoring(backend, "--scenes")
    demos = (
        scored_demos(path, config)
        if config.goals
        else load_demos(path, task=config.task, variation=config.variation or 0)
    )
    if not all(is_own(backend, demo.origin) for demo in demos):
        raise ArmkitError(
            f"This policy was trained in {backend.title}, and {path} holds demos from elsewhere. Give demos "
            f"from there; `armkit demos generate --task {config.task}` records the embedded simulator's."
        )
    check_demos(config, demos, backend)
    return demos


def _perturber(backend: Backend) -> Perturber:
    if backend.perturber is None:
        raise ArmkitError(f"--perturb changes the scenes of the embedded simulator, not of {backend.title}.")
    return backend.perturber


def _conditions(words: Sequence[str] | None, backend: Backend, config: EnvConfig) -> list[Condition]:
    if words is None:
        return []
    factors = {factor for each in config.each_task for factor in _perturber(backend).factors(each)}
    return read_conditions(words, config.title, sorted(factors, key=FACTORS.index))


def _perturbed_env(code: UserCode, condition: Condition, config: EnvConfig) -> Env:
    return _perturber(code.backend(config.backend)).make_env(config, condition)


def _open_collector(evaluation: Evaluation, make_env: EnvFactory, cleanup: ExitStack) -> Collector:
    """Workers get the timeout and the restarts of the checkpoint's run, if the checkpoint lies in one."""
    metadata, options, run = evaluation.saved.metadata, evaluation.options, _home(evaluation.saved.folder)
    setup = WorkerSetup(metadata=metadata, make_env=make_env)
    try:
        match RUN_CONFIG.read(run) if RUN_CONFIG.exists_in(run) else None:
            case {
                "framework": {"worker_timeout": int() | float() as seconds, "worker_restarts": int(restarts)}
            }:
                setup = replace(setup, timeout=seconds, restarts=restarts)
    except ArmkitError as error:
        logger.warning(str(error))
    if (workers := min(options.workers, evaluation.episodes)) > 1:
        setup = replace(setup, timeout=options.worker_timeout or setup.timeout)
        return cleanup.enter_context(closing(WorkerPool("evaluation", workers, setup)))
    worker = InlineWorker(make_env, metadata.rlbench, evaluation.backend, setup.restarts)
    cleanup.enter_context(closing(worker)).open()
    return worker.standalone_collector(metadata, setup.device)


def _output_folder(evaluation: Evaluation, trained_in: EnvConfig, code: UserCode) -> Path:
    """Its name lists whatever sets this evaluation apart from the run's final test."""
    options, saved, config = evaluation.options, evaluation.saved, evaluation.saved.metadata.rlbench
    labels = [f"seed{options.seed}", f"{evaluation.episodes}episodes"]
    if options.sampled:
        labels.append("sampled")
    if evaluation.stored_scenes:
        labels.append(f"scenes{short_hash(bytes(evaluation.stored_scenes[0].path))}")
    if options.method:
        labels.append(saved.metadata.method.name)
    if config.backend != trained_in.backend or not evaluation.backend.has_own_name:
        labels.append(code.label or config.backend)
    if config.title != trained_in.title:
        labels.append(config.title.replace("/", "_"))
    if config.variation != trained_in.variation:
        labels.append(f"variation{config.variation}")
    folder = evaluation_folder(saved, labels, options.goal)
    if evaluation.perturbation:
        folder = folder.with_name(f"{folder.name}-{'+'.join(evaluation.perturbation)}")
    return free_folder(folder, evaluation.setup, simulated=evaluation.backend.simulated)


def evaluation_folder(saved: SavedPolicy, labels: Sequence[str], goal: str | None) -> Path:
    """`evaluations/<update>-<labels>`, followed by hashes of any goal and of any changed limits."""
    parts = [saved.folder.name, *labels]
    if goal:
        parts.append(f"goal{short_hash(goal.encode())}")
    if saved.overrides:
        parts.append(f"overrides{short_hash(repr(saved.overrides).encode())}")
    return _home(saved.folder) / "evaluations" / "-".join(parts)


def short_hash(data: bytes) -> str:
    return sha256(data).hexdigest()[:6]


def _home(checkpoint: Path) -> Path:
    """The run's folder, where pruning cannot reach; or the checkpoint's own, if it lies in no run."""
    return checkpoint.parents[1] if checkpoint.parent.name == "checkpoints" else checkpoint
