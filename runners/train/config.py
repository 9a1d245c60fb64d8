"""The settings of a run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, make_dataclass
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field

from armkit.agents.common.compute import Compute, Precision
from armkit.agents.config import MethodConfig
from armkit.agents.methods import find_method
from armkit.envs.backends import Backend
from armkit.envs.config import EnvConfig
from armkit.envs.user_code import UserCode
from armkit.helpers.errors import ArmkitError
from armkit.helpers.goals import GOAL_SIZE
from armkit.helpers.observation import ObservationSpec
from armkit.helpers.settings import (
    Count,
    Positive,
    PositiveCount,
    check_ranges,
    flatten,
    from_plain,
    nest,
    to_plain,
)
from armkit.replay.config import ReplayConfig
from armkit.runners.evaluate.options import EvalOptions

_Gpu = Annotated[int, Field(ge=-1, description="at least -1")]

BUDGET_KEY, EPISODES_KEY = "framework.training_iterations", "framework.max_episodes"
CEILING_KEY = "framework.max_iterations"
DEMOS_KEY, COUNTS_KEY = "rlbench.demos", "rlbench.demo_counts"
SOURCE_KEY, DEMO_UPDATES_KEY = "framework.init_from", "framework.demo_iterations"
FOLDER_KEYS = ("framework.logdir", "rlbench.task", "method.name", "recipe", "rlbench.backend")
"""The settings that a run's folder is named after."""
OUTPUT_SETTINGS = {"replay.path", "rlbench.check_calibration", COUNTS_KEY} | {
    f"framework.{key}"
    for key in (
        *("logdir", "seeds", "start_seed", "resume", "refill_replay", "max_minutes"),
        *("log_freq", "save_freq", "keep_checkpoints", "tensorboard_logging", "csv_logging", "videos"),
        *("wandb_logging", "wandb_project"),
    )
}
"""These decide where a run goes, when it stops and what it writes."""
MACHINE_SETTINGS = {"replay.use_gpu", "replay.use_disk", "rlbench.demo_path", "rlbench.eval_demo_path"} | {
    f"framework.{key}"
    for key in (
        *("gpu", "env_gpu", "threads", "micro_batch", "compile"),
        *("workers", "ray_address", "train_envs", "eval_envs", "worker_timeout", "worker_restarts"),
    )
}
"""These fit a run to a machine. All the other settings are the experiment's."""


def experiment_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Of the settings by dotted key, those that decide what a run learns and how it is scored."""
    kept = {key: value for key, value in settings.items() if key not in OUTPUT_SETTINGS | MACHINE_SETTINGS}
    # The number of workers depends on the machine, but having none at all changes the experiment.
    counts = settings.keys() & {"framework.train_envs", "framework.eval_envs"}
    return kept | {key: bool(settings[key]) for key in counts}


@dataclass(frozen=True, kw_only=True)
class FrameworkConfig:
    """The `framework.*` settings."""

    runner: Literal["armkit", "yarr"] = "armkit"
    """Whose loop makes the updates and collects practice: `armkit`'s own, or `yarr`'s."""
    training_iterations: PositiveCount = 40_000
    """The planned updates, `demo_iterations` included. Set without `max_iterations`, it is exact."""
    max_iterations: PositiveCount | None = None
    """The most updates that a run may extend itself to, while validation improves and the task is not
    solved; `null` ends it at `training_iterations`. A robot's run never extends itself."""
    demo_iterations: Count = 0
    """Updates on the demos alone, before practice starts."""
    replay_ratio: Positive | None = 128.0
    """Samples drawn per transition practised. With `null` the learner never waits for a worker."""
    transitions_before_train: Count = 200
    """Transitions in replay, the demos' included, before updates and practice start to alternate."""
    random_steps: Count = 0
    """Practice steps taken at random, before the policy takes over."""
    max_episodes: PositiveCount | None = None
    """The most episodes of practice, validation and test together, to limit a robot's time. On a robot, the
    runs of a command share it."""
    init_from: str | None = None
    """A checkpoint, or a run's best one, whose weights a new run starts from."""
    workers: Literal["auto", "inline", "process", "ray"] = "inline"
    """Where episodes run: `inline` in the learner's process, in a `process` each, or in `ray` actors. `auto`
    is `inline`, except that a built-in method in a simulator practises on a second core while it learns."""
    ray_address: str | None = None
    """The Ray cluster under `workers=ray`: its head's HOST:PORT, or `auto`. `null` starts a private one."""
    train_envs: Count = 1
    """Practice workers under `workers=process` or `ray`, or YARR's collectors; 0 turns practice off."""
    eval_envs: Count = 1
    """Evaluation workers under `workers=process` or `ray`; 0 turns evaluation during training off."""
    worker_timeout: Positive = 60.0
    """Seconds that a worker may spend on one episode before it counts as hung."""
    worker_restarts: Count = 3
    """Restarts that each worker, or an inline simulator, gets before the run fails."""
    log_freq: PositiveCount = 100
    """Updates between log rows."""
    save_freq: PositiveCount = 100
    """Updates between checkpoints."""
    keep_checkpoints: PositiveCount | None = 3
    """How many of the latest checkpoints stay, besides the best; `null` keeps all."""
    eval_freq: Count = 1000
    """Updates between the evaluations that choose the best checkpoint; 0 for none."""
    eval_episodes: Count = 25
    """Episodes in each of those evaluations."""
    test_episodes: Count = EvalOptions.episodes
    """Unseen scenes for the final score of the best checkpoint; 0 for none."""
    videos: Count = 1
    """How many successes, and how many failures, of the final test are recorded on video."""
    tensorboard_logging: bool = True
    """Write TensorBoard events."""
    csv_logging: bool = True
    """Write train.csv and eval.csv."""
    wandb_logging: bool = False
    """Send the config, metrics, pictures and videos to Weights & Biases."""
    wandb_project: str | None = None
    """The Weights & Biases project; `null` is `$WANDB_PROJECT`, or else `armkit`."""
    gpu: _Gpu | Literal["auto"] | None = "auto"
    """The learner's GPU: `auto` is the first if there is one; `null` or -1 is the CPU."""
    env_gpu: _Gpu | None = None
    """The GPU of the workers' policies under `workers=process` or `runner=yarr`, or where `auto` uses a
    second core; `null` or -1 is the CPU."""
    threads: PositiveCount | None = None
    """CPU threads for torch; `null` is torch's choice, up to the cores that the job may use."""
    micro_batch: PositiveCount | None = None
    """Samples per forward pass; `null` is the whole batch on a GPU, and what fits the cache on a CPU."""
    precision: Precision = "tf32"
    """`float32`; `tf32`, which affects GPUs only; or `bf16` in the U-Nets and critics."""
    compile: bool = False
    """Send the losses through `torch.compile`, with CUDA graphs on a GPU."""
    logdir: str = "runs"
    """The folder that holds the runs."""
    seeds: PositiveCount = 1
    """How many runs to make, one after another, with consecutive seeds."""
    start_seed: Count | None = None
    """The first seed; `null` takes the next free one, or with `resume` the latest."""
    resume: bool = False
    """Continue from the last checkpoint, or start afresh if there is none."""
    refill_replay: bool = False
    """If the replay is lost or damaged, resume with one that holds only the demos."""
    max_minutes: Positive | None = None
    """Save and stop after this long. In a sweep, each combination has its own limit."""

    @property
    def compute(self) -> Compute:
        return Compute(micro_batch=self.micro_batch, precision=self.precision, compile=self.compile)

    @property
    def has_workers(self) -> bool:
        return self.workers in ("process", "ray")

    def __post_init__(self) -> None:
        check_ranges(self, "framework.")
        self._check_ray()
        if self.max_iterations and self.max_iterations < self.training_iterations:
            raise ArmkitError(
                f"{CEILING_KEY}={self.max_iterations} is below {BUDGET_KEY}={self.training_iterations}. "
                f"Raise it, or set only {BUDGET_KEY} for an exact number of updates."
            )
        if self.runner == "yarr" and self.random_steps:
            raise ArmkitError(
                f"framework.runner=yarr cannot honour framework.random_steps={self.random_steps}: YARR's "
                "collectors always follow the policy. Set it to 0, or use framework.runner=armkit."
            )
        if self.runner == "yarr" and self.max_episodes:
            raise ArmkitError(
                f"framework.runner=yarr cannot honour {EPISODES_KEY}: YARR's collectors do not count "
                "episodes. Use framework.runner=armkit."
            )

    def _check_ray(self) -> None:
        if self.ray_address is not None:
            if self.workers != "ray":
                raise ArmkitError("framework.ray_address needs framework.workers=ray. Set that, or drop it.")
            if not re.fullmatch(r"auto|[^/\s]+:\d{1,5}", self.ray_address):
                raise ArmkitError(f"framework.ray_address must be HOST:PORT or auto, not {self.ray_address}.")
        if self.workers == "ray" and self.env_gpu not in (None, -1):
            raise ArmkitError("Ray workers act on the CPU. Drop framework.env_gpu, or use workers=process.")
        if self.workers == "ray" and self.runner == "yarr":
            raise ArmkitError("YARR starts its own collectors. Drop framework.workers=ray or runner=yarr.")


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """Everything that decides a run."""

    recipe: str
    """The name of the recipe that set the defaults; it labels the results."""
    method: MethodConfig
    """The `method.*` settings."""
    rlbench: EnvConfig
    """The `rlbench.*` settings."""
    replay: ReplayConfig
    """The `replay.*` settings."""
    framework: FrameworkConfig
    """The `framework.*` settings."""
    given: frozenset[str] = field(default=frozenset(), compare=False)
    """The keys that the user set, or that follow from those, as opposed to those that took a default."""
    code: UserCode = field(default_factory=UserCode, compare=False)
    """The user's own environment or task file, if any. The settings hold only their names."""

    @property
    def backend(self) -> Backend:
        return self.code.backend(self.rlbench.backend)

    @property
    def can_extend(self) -> bool:
        """Whether `framework.max_iterations` counts. It needs validation, and no robot's time."""
        framework, env = self.framework, self.rlbench
        validates_on = framework.eval_episodes if self.backend.has_env else env.holdout or env.eval_demo_path
        return (
            bool(framework.eval_envs and framework.eval_freq and validates_on) and not self.backend.is_robot
        )

    @classmethod
    def of(cls, settings: Mapping[str, Any], given: frozenset[str], code: UserCode) -> "RunConfig":
        """From every setting by its dotted key, in one validation."""
        method: type = find_method(settings["method.name"]).config_type
        return cls(**vars(from_plain(_groups(method), nest(settings))), given=given, code=code)

    def settings(self) -> dict[str, Any]:
        """As plain values in their groups, which is how a config file holds them."""
        return {each.name: to_plain(getattr(self, each.name)) for each in fields(self) if each.compare}

    def by_key(self) -> dict[str, Any]:
        """The same values by dotted key."""
        return flatten(self.settings())

    def __post_init__(self) -> None:
        if self.replay.capacity <= self.rlbench.episode_length:
            raise ArmkitError(
                f"replay.capacity={self.replay.capacity} cannot hold one episode. "
                f"Raise it above rlbench.episode_length, which is {self.rlbench.episode_length}."
            )
        if self.rlbench.holdout and self.rlbench.demo_path is None:
            raise ArmkitError("rlbench.holdout splits a folder of demos. Name it as rlbench.demo_path.")
        if self.rlbench.holdout and self.rlbench.eval_demo_path is not None:
            raise ArmkitError(
                "rlbench.holdout and rlbench.eval_demo_path both say what to validate on. Drop one."
            )
        if self.rlbench.goals and not find_method(self.method.name).takes_goals:
            raise ArmkitError(
                f"method={self.method.name} cannot be told a goal. Use another, such as ARM; or if its agent "
                "reads `goal`, give its Method takes_goals=True."
            )

    @property
    def observation_spec(self) -> ObservationSpec:
        return ObservationSpec(
            cameras=self.rlbench.cameras,
            resolution=self.rlbench.camera_resolution,
            episode_length=self.rlbench.episode_length,
            timesteps=self.replay.timesteps,
            include_pose=self.method.include_pose,
            goal_size=GOAL_SIZE if self.rlbench.goals else 0,
        )


@cache
def _groups(method: type) -> type:
    """A dataclass of the fields of `RunConfig` that hold settings, with this method's type of config."""
    types = {each.name: each.type for each in fields(RunConfig) if each.compare}
    return make_dataclass("Settings", (types | {"method": method}).items())
