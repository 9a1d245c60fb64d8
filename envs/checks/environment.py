"""The checks of an environment: what it reports, and whether its arm goes where it is sent."""

import functools
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from armkit.envs.backends import Backend, create_env
from armkit.envs.checks.findings import Findings
from armkit.envs.checks.motion import NEAR, SEED, Arm
from armkit.envs.config import EnvConfig
from armkit.envs.protocol import goal_of
from armkit.envs.recording import demonstrate
from armkit.helpers.camera import back_project, shown
from armkit.helpers.demos.calibration import camera_problems
from armkit.helpers.demos.problems import Cause, misses_bounds
from armkit.helpers.demos.reading import load_demos
from armkit.helpers.demos.writing import cameras_of, check_rlbench_size, checked_arm, write_episode
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import (
    CAMERA_KEYS,
    MAX_MEDIAN_DEPTH,
    Observation,
    ObservationSpec,
    read_camera,
    read_cameras,
    read_frame,
)
from armkit.helpers.observation_check import check_camera
from armkit.helpers.signals import motion
from armkit.helpers.spaces import Pose

_LARGEST_SEED = 2**63 - 1
_ADVICE = {Cause.depth_unit: "Give depth in metres.", Cause.disagreement: "Check both cameras' extrinsics."}


def check_environment(backend: Backend, config: EnvConfig, *, finds_cameras: bool) -> Findings:
    """The arm moves only if what it reports makes sense, and no further once a move has gone wrong."""
    findings = Findings()
    with ExitStack() as cleanup:
        probe = _Probe(backend, config, cleanup)
        if findings.passes("interface", probe.open):
            findings.passes("gripper", probe.check_arm_keys)
            if config.goals:
                findings.passes("goal", lambda: f"the first episode's is {goal_of(probe.arm.env)!r}")
            if not finds_cameras or findings.passes("cameras", probe.find_cameras):
                for name in probe.cameras:
                    findings.passes(f"camera {name}", functools.partial(probe.check_camera_keys, name))
        if all(finding.ok for finding in findings):
            for name, check in probe.motion_checks().items():
                if not findings.passes(name, check):
                    break
        findings.passes("closing", lambda: cleanup.close() or "nothing is left open")  # type: ignore[func-returns-value]
    return findings


class _Probe:
    arm: Arm

    def __init__(self, backend: Backend, config: EnvConfig, cleanup: ExitStack) -> None:
        self.backend, self.config, self.cleanup = backend, config, cleanup
        self.cameras = config.cameras

    def open(self) -> str:
        with motion():
            env = self.cleanup.enter_context(closing(create_env(self.config, self.backend)))
        self.arm = Arm(env, self.config)
        self.arm.reset(SEED)
        return "it opens, and reset gives an observation"

    def motion_checks(self) -> dict[str, Callable[[], str]]:
        """In order. Each runs only if all before it have passed."""
        checks = {
            "bounds": self.arm.check_bounds,
            "calibration": self.check_calibration,
            "holding still": self.arm.check_holding_still,
            "nudging": self.arm.check_nudging,
            "success": self.arm.check_success,
            "moving": self.arm.check_moving,
            "turning": self.arm.check_turning,
            "gripping": self.arm.check_gripping,
            "seeds": self.check_seeds,
        }
        if self.backend.expert:
            checks["expert"] = self.check_expert
        return checks | {"calibration in motion": self.check_calibration}

    def check_arm_keys(self) -> str:
        arm = checked_arm(self.arm.frames[-1])
        if np.linalg.norm(position := Pose.of(arm["gripper_pose"]).position) > MAX_MEDIAN_DEPTH:
            raise ArmkitError(f"gripper_pose starts at {shown(position)}. Give it in metres.")
        return ", ".join(arm)

    def find_cameras(self) -> str:
        self.cameras = tuple(cameras_of(self.arm.frames[-1]))
        return f"train with rlbench.cameras=[{','.join(self.cameras)}]"

    def check_camera_keys(self, name: str) -> str:
        observation = self.arm.frames[-1]
        _, depth, camera = read_camera(observation, name)
        check_camera(name, camera, depth.shape)
        check_rlbench_size(name, camera, depth.shape)
        height, width = depth.shape
        spec = ObservationSpec(cameras=(name,), resolution=(width, height))
        read_cameras(observation, spec)
        cloud = read_frame({**observation, "gripper_open": 1, "gripper_joint_positions": None}, 0, spec)
        gaps = np.linalg.norm(
            cloud[f"{name}_point_cloud"].transpose(1, 2, 0) - back_project(depth, camera), axis=-1
        )
        if (gap := np.median(np.nan_to_num(gaps[depth > 0], nan=np.inf))) > NEAR:
            raise ArmkitError(
                f"{name}_point_cloud lies {gap:.2f} m from where the depth and the calibration put it. Give "
                "it in the world frame, or leave it out."
            )
        return f"{width}x{height}, with a median depth of {np.median(depth[depth > 0]):.2f} m"

    def check_seeds(self) -> str:
        episodes = []
        for _ in range(2):
            try:
                self.arm.reset(_LARGEST_SEED)
            except (ValueError, OverflowError) as error:
                raise ArmkitError(
                    f"reset failed for seed {_LARGEST_SEED} ({error}). Seeds go up to that; "
                    "np.random.default_rng takes them all."
                ) from error
            self.arm.check_bounds()
            self.arm.hold()
            episodes.append(self.arm.frames[-2:])
        repeats = all(map(self._same, *episodes))
        if self.backend.repeats_seeds and not repeats:
            raise ArmkitError(
                "The backend says repeats_seeds=True, and one seed gave two different episodes. Draw only "
                "from the seed, and let reset undo all that an episode has changed."
            )
        if self._same(self.arm.frames[0], episodes[0][0]):
            return "two seeds gave the SAME scene, so a score will not show that a policy looks"
        return "a seed repeats its scene" if repeats else "a seed does NOT repeat its scene, as on a robot"

    def check_expert(self) -> str:
        with motion():
            demo, _ = demonstrate(self.backend, self.arm.env, self.config, seed=0, episode=0)
        # In a demo the arm is in view and near objects, so these frames test the calibration better.
        self.arm.frames = [
            demo.frames[index] for index in np.linspace(0, len(demo.frames) - 1, 8).astype(int)
        ]
        return f"it has recorded a demo of {len(demo.frames)} frames"

    def check_calibration(self) -> str:
        keys = [
            "gripper_pose",
            "gripper_open",
            *(f"{name}_{key}" for name in self.cameras for key in CAMERA_KEYS),
        ]
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary, "episode0")
            # Before the arm has moved there is one frame, and a demo needs two.
            seen = self.arm.frames if len(self.arm.frames) > 1 else self.arm.frames * 2
            frames = ({key: frame.get(key) for key in keys} for frame in seen)
            write_episode(folder, frames, clip_planes=None, origin=None, descriptions=())
            (demo,) = load_demos(folder)
            if problems := camera_problems(demo, range(1, len(demo))):
                found = (f"{each.evidence} {_ADVICE.get(each.cause, each.cause.value)}" for each in problems)
                raise ArmkitError(" ".join(found))
            for name in self.cameras:
                if misses_bounds(demo[0][f"{name}_point_cloud"].reshape(3, -1).T, self.config.scene_bounds):
                    raise ArmkitError(
                        f"The {name} camera sees almost nothing inside rlbench.scene_bounds. Give depth in "
                        "metres, and extrinsics from camera to world, in the frame of gripper_pose."
                    )
        return "the cameras see the workspace, and nothing contradicts the gripper's pose"

    def _same(self, first: Observation, second: Observation) -> bool:
        keys = ["gripper_pose", *(f"{name}_{key}" for name in self.cameras for key in ("rgb", "depth"))]
        return all(np.array_equal(first[key], second[key], equal_nan=True) for key in keys)
