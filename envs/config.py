"""The `rlbench.*` settings: which task, which demos, which cameras and which simulator."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from armkit.helpers.camera import checked_resolution
from armkit.helpers.demos.images import ByCamera, checked_depth_scale
from armkit.helpers.demos.keypoints import KeypointConfig
from armkit.helpers.errors import ArmkitError
from armkit.helpers.settings import Count, Positive, PositiveCount, check_ranges, read_value

RLBENCH_CAMERAS = ("front", "left_shoulder", "right_shoulder", "overhead", "wrist")
RenderMode = Literal["opengl", "opengl3"]
_Degrees = Annotated[float, Field(ge=0, le=180, description="from 0 to 180 degrees")]


@dataclass(frozen=True, kw_only=True)
class EnvConfig:
    task: str = "take_lid_off_saucepan"
    """The task's name in its backend, or the file of your own task."""
    demos: PositiveCount = 10
    """How many demos to learn from, of each task. With a `demo_path`, a run takes all by default."""
    demo_path: str | None = None
    """A folder of stored demos. With `null`, the simulator records and caches them."""
    episode_length: PositiveCount = 10
    """Actions before an episode times out. A task may have a default of its own."""
    cameras: tuple[str, ...] = ("front",)
    """The cameras that the agent sees."""
    camera_resolution: tuple[int, int] = (128, 128)
    """(width, height) of the images in pixels."""
    scene_bounds: tuple[float, float, float, float, float, float] = (-0.3, -0.5, 0.6, 0.7, 0.5, 1.6)
    """The workspace in metres: least x, y, z, then greatest x, y, z."""
    max_step: Positive | None = None
    """Metres that one action may move the hand. With `null`, a robot's limit comes from the demos."""
    max_tilt: _Degrees | None = None
    """Degrees by which the hand's tilt may differ from the demos'. With `null`, 20 on a robot."""
    max_turn: _Degrees | None = None
    """Degrees from the nearest of the demos' orientations, about any axis. With `null`, 60 on a robot."""
    pass_through: bool = False
    """Whether Meta-World's servo passes through a pose at which the gripper stays as it is. If not, it comes
    to rest at every pose."""
    backend: str = "mujoco"
    """Where to practise and be evaluated. With a `demo_path`, the default follows the demos."""
    variation: Count | Literal["all"] | None = None
    """The task's variation, in demos and scenes: a number or `all`. `null` takes the only one in the stored
    demos, or all of them with goals, or else 0."""
    render_mode: RenderMode = "opengl"
    """CoppeliaSim's renderer: `opengl`, or the slower `opengl3`, which draws shadows."""
    eval_demo_path: str | None = None
    """Held-out demos, whose keypoints choose the best checkpoint under `backend=none`."""
    holdout: Annotated[float, Field(ge=0, lt=1, description="a share from 0 to under 1, such as 0.2")] = 0.0
    """The fraction of the episodes in `demo_path` to hold out, in place of an `eval_demo_path`."""
    depth_scale: float | ByCamera | None = None
    """Counts in a metre in a sensor's depth images: 1000 for millimetres. To give it by camera, write
    `'{front:1000,wrist:10000}'` or `rlbench.depth_scale.front=1000`."""
    gripper_threshold: float | None = None
    """The measured `gripper_open` above which the gripper is open. With `null`, its changes decide."""
    check_calibration: bool = True
    """Whether calibration is compared with the images: in stored demos before training, and in each
    observation when acting."""
    keypoints: KeypointConfig = field(default_factory=KeypointConfig)
    """How keypoints are found in the demos."""
    goals: bool = False
    """Whether the policy is told its goal, as a sentence."""
    tasks: tuple[str, ...] = ()
    """Several tasks for one policy, or `all`. It turns goals on and lengthens the run. `task` is the
    first."""
    goal_encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The frozen model that reads sentences: its name on the Hugging Face hub, or a folder."""
    demo_counts: tuple[tuple[str, int, int], ...] = ()
    """Written by a run that took all its stored demos, or held some out: each task, variation and number of
    episodes."""

    @property
    def task_names(self) -> tuple[str, ...]:
        return self.tasks or (self.task,)

    @property
    def variation_or_all(self) -> int | Literal["all"]:
        return "all" if self.variation is None else self.variation

    @property
    def each_task(self) -> list["EnvConfig"]:
        return [replace(self, task=task, tasks=()) for task in self.task_names]

    @property
    def title(self) -> str:
        return tasks_title(self.task, self.tasks)

    @property
    def demo_reading(self) -> dict[str, Any]:
        """The arguments with which a run opens its demos."""
        return {
            "cameras": self.cameras,
            "resolution": self.camera_resolution,
            "depth_scale": self.depth_scale,
            "gripper_threshold": self.gripper_threshold,
        }

    def __post_init__(self) -> None:
        # The backend is not checked, since a saved policy acts without it.
        check_ranges(self, "rlbench.")
        object.__setattr__(self, "depth_scale", checked_depth_scale(self.depth_scale))
        read_value("rlbench.render_mode", self.render_mode, RenderMode)
        if not self.cameras or len(set(self.cameras)) < len(self.cameras):
            raise ArmkitError(
                f"rlbench.cameras must name at least one camera, each once, not {list(self.cameras)}."
            )
        checked_resolution(self.camera_resolution, "rlbench.camera_resolution")
        bounds = self.scene_bounds
        if len(bounds) != 6 or not all(bounds[axis] < bounds[axis + 3] for axis in range(3)):
            raise ArmkitError(
                f"rlbench.scene_bounds must be the least x, y, z, then a greater x, y, z, not {list(bounds)}."
            )
        if isinstance(self.variation, str) and self.variation != "all":
            raise ArmkitError(f"rlbench.variation must be 0 or more, all or null, not {self.variation}.")
        if len(set(self.tasks)) < len(self.tasks):
            raise ArmkitError(f"rlbench.tasks must name each task once, not {list(self.tasks)}.")
        if self.tasks and not self.goals:
            raise ArmkitError(
                "A policy for rlbench.tasks has to be told which to do. Set rlbench.goals=true."
            )


def tasks_title(task: str, tasks: Sequence[str]) -> str:
    """For a run's folder and its results."""
    return f"{len(tasks)}_tasks" if len(tasks) > 3 else "+".join(tasks) or task
