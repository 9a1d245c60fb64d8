"""A training run from start to finish."""

import logging
import shutil
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from armkit.envs.factory import create_env
from armkit.helpers.errors import ArmkitError
from armkit.replay.buffers import UniformReplayBuffer
from armkit.replay.factory import create_replay
from armkit.runners.checkpoints import Checkpoints, find_checkpoint
from armkit.runners.config import RunConfig
from armkit.runners.demo_data import add_demos, find_demos
from armkit.runners.demo_scores import HeldOutDemos
from armkit.runners.devices import choose_device, cpu_threads
from armkit.runners.display import Bar, display
from armkit.runners.documents import read_document
from armkit.runners.judges import DemoJudge, Judge, SceneJudge
from armkit.runners.learner import Learner
from armkit.runners.loop import TrainingLoop
from armkit.runners.metric_logs import MetricLogs
from armkit.runners.players import Players
from armkit.runners.policy_card import PolicyCard
from armkit.runners.progress import Progress
from armkit.runners.rollout import EnvFactory
from armkit.runners.run_folder import RunGroup, check_unchanged, hold, new_replay_folder, record_start
from armkit.runners.saved_policy import read_policy
from armkit.runners.scores import format_result, write_result
from armkit.runners.selection import Selection
from armkit.runners.simulators import Simulators
from armkit.runners.stopping import Stop, StopRequested
from armkit.runners.stopwatch import Stopwatch
from armkit.runners.trials import Trial, remove_videos, run_trial
from armkit.runners.yarr.requirements import check_requirements

logger = logging.getLogger(__name__)


def train(
    config: RunConfig, *, sweep_label: str = "", in_sweep: bool = False, make_env: EnvFactory = create_env
) -> list[Path]:
    """Train once for each seed, and return the run folders. A request to stop skips the later seeds."""
    framework = config.framework
    choose_device(framework.gpu, "framework.gpu")
    choose_device(framework.env_gpu, "framework.env_gpu")
    if framework.runner == "yarr":
        check_requirements()
    stop = Stop(framework.max_minutes)
    folders = []
    with stop.on_signals():
        for folder, seed, first_seed in RunGroup(config, sweep_label).claim():
            train_in(folder, config, seed=seed, first_seed=first_seed, stop=stop, make_env=make_env)
            folders.append(folder)
            if stop.reason:
                break
    if stop.signal and in_sweep:
        # Returning would start the sweep's next job.
        raise SystemExit(0)
    return folders


def train_in(
    folder: Path,
    config: RunConfig,
    *,
    seed: int,
    first_seed: int,
    stop: Stop,
    make_env: EnvFactory = create_env,
) -> None:
    """Train one seed in a folder that has been claimed for it, from its last checkpoint if it has one."""
    framework = replace(config.framework, seeds=1, start_seed=seed, resume=False)
    device = choose_device(framework.gpu, "framework.gpu")
    with cpu_threads(framework.threads):
        _Run(replace(config, framework=framework), folder, seed, device, make_env, stop).execute(first_seed)


class _Run:
    def __init__(
        self, config: RunConfig, folder: Path, seed: int, device: str, make_env: EnvFactory, stop: Stop
    ) -> None:
        self.config, self.folder, self.seed, self.device = config, folder, seed, device
        self.make_env, self.stop = make_env, stop
        self.checkpoints = Checkpoints(folder)
        self.stopwatch = Stopwatch()

    def execute(self, first_seed: int) -> None:
        with hold(self.folder):
            settings = self.folder / "config.yaml"
            if settings.exists():
                check_unchanged(self.folder, self.config)
            new = all(path.name == ".lock" for path in self.folder.iterdir())
            try:
                with display(self.folder / "train.log") as bar, ExitStack() as cleanup:
                    self._execute(first_seed, bar, cleanup)
            except ArmkitError:
                if new and not settings.exists():
                    # Refused before any work: leave no empty run to take up a seed.
                    shutil.rmtree(self.folder)
                raise

    def _execute(self, first_seed: int, bar: Bar, cleanup: ExitStack) -> None:
        config = self.config
        logger.info(
            f"{config.method.name} ({config.recipe}) on {config.rlbench.task}: "
            f"backend {config.rlbench.backend}, device {self.device}, seed {self.seed}"
        )
        logger.info(f"Run folder: {self.folder}")
        with self.stopwatch.measure("start-up"):
            simulated = config.rlbench.backend != "none"
            simulators = (
                Simulators(config, self.make_env, self.device, self.stop, cleanup) if simulated else None
            )
            demo_judge = self._demo_judge()
            learner = self._start_learner(cleanup)
            record_start(self.folder, config, device=self.device, first_seed=first_seed)
        evaluators = simulators.evaluators(learner) if simulators else None
        judge, outcome = demo_judge or self._scene_judge(evaluators), None
        try:
            self._loop(learner, simulators, judge, bar, cleanup).run()
            if simulators and evaluators and config.framework.test_episodes:
                outcome = self._test(evaluators, simulators.device, bar)
        except StopRequested as reason:
            logger.info(f"Stopped by {reason}.")
        except Exception as error:
            logger.error(
                f"The run failed after update {learner.progress.update}: {error}", extra={"file_only": True}
            )
            raise
        logger.info(self.stopwatch.summary())
        outcome = outcome or f"Weights: {find_checkpoint(self.folder)}"
        logger.info(outcome, extra={"file_only": True})
        bar.close()
        print(outcome, flush=True)

    def _demo_judge(self) -> Judge | None:
        env = self.config.rlbench
        if env.eval_demo_path is None:
            return None
        if env.backend != "none":
            logger.warning("rlbench.eval_demo_path is not used: with a simulator, success chooses the best.")
            return None
        return DemoJudge(HeldOutDemos(Path(env.eval_demo_path), env, seed=self.seed), self.device)

    def _scene_judge(self, evaluators: Players | None) -> Judge | None:
        episodes = self.config.framework.eval_episodes
        return SceneJudge(evaluators, seed=self.seed, episodes=episodes) if evaluators and episodes else None

    def _start_learner(self, cleanup: ExitStack) -> Learner:
        config = self.config
        self.checkpoints.remove_partial()
        if updates := self.checkpoints.updates():
            learner = Learner.restore(
                self.checkpoints.path(updates[-1]),
                self._open_replay(cleanup),
                self.device,
                config.framework.compute,
            )
            self.stopwatch.earlier = learner.progress.seconds
            logger.info(f"Resuming from update {learner.progress.update}")
            return learner
        demos = find_demos(config.rlbench, self.seed)
        new_replay_folder(self.folder, config.replay.path)
        replay = self._open_replay(cleanup)
        spec, transitions = add_demos(replay, demos, config)
        card = PolicyCard(
            recipe=config.recipe,
            seed=self.seed,
            device=self.device,
            method=config.method,
            spec=spec,
            rlbench=config.rlbench,
        )
        return Learner(
            card,
            card.build_agent(self.device, config.framework.compute),
            replay,
            Progress(demo_transitions=transitions),
        )

    def _open_replay(self, cleanup: ExitStack) -> UniformReplayBuffer:
        replay = create_replay(
            self.config.replay,
            self.config.observation_spec,
            seed=self.seed,
            device=self.device,
            directory=self.folder / "replay",
            discount=self.config.method.discount,
        )
        cleanup.callback(replay.shutdown)
        return replay

    def _loop(
        self,
        learner: Learner,
        simulators: Simulators | None,
        judge: Judge | None,
        bar: Bar,
        cleanup: ExitStack,
    ) -> TrainingLoop:
        framework, update = self.config.framework, learner.progress.update
        if update < framework.training_iterations:
            # A finished run is being extended, so its score is out of date.
            for name in ("result.json", "episodes.csv"):
                (self.folder / name).unlink(missing_ok=True)
            remove_videos(self.folder)
        selection = None
        if judge and framework.eval_envs and framework.eval_freq:
            selection = Selection(self.folder, judge)
        logs = MetricLogs(self.folder, framework, update=update, scores=selection.rows if selection else [])
        make_loop: Callable[..., TrainingLoop] = TrainingLoop
        if framework.runner == "yarr":
            from armkit.runners.yarr.loop import YarrLoop

            make_loop = partial(
                YarrLoop, folder=self.folder / "yarr", device=self.device, make_env=self.make_env
            )
        return make_loop(
            framework=framework,
            learner=learner,
            practice=simulators.practice(learner) if simulators and framework.runner == "armkit" else None,
            selection=selection,
            checkpoints=self.checkpoints,
            logs=cleanup.enter_context(closing(logs)),
            bar=bar,
            stop=self.stop,
            stopwatch=self.stopwatch,
        )

    def _test(self, players: Players, device: str, bar: Bar) -> str:
        framework, result = self.config.framework, self.folder / "result.json"

        def tick() -> None:
            bar.advance()
            self.stop.check()

        if not result.exists():
            bar.begin("Testing", framework.test_episodes)
            trial = Trial(episodes=framework.test_episodes, videos=framework.videos, device=device)
            with self.stopwatch.measure("test"):
                document = run_trial(
                    trial, players, read_policy(find_checkpoint(self.folder)), self.folder, tick
                )
            write_result(self.folder, document)
        return format_result(read_document(result))
