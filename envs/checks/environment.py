"""The checks of an environment: what it reports, and whether its arm goes where it is sent."""

import functools
import tempfile
from contextlib import ExitStack, closing
from copy import deepcopy
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from armkit.envs.backends import Backend, create_env
from armkit.envs.checks.findings import Findings
from armkit.envs.config import EnvConfig
from armkit.envs.protocol import Env, goal_of, is_terminal
from armkit.envs.recording import demonstrate
from armkit.helpers.camera import FloatArray, back_project
from armkit.helpers.demos.calibration import camera_problems
from armkit.helpers.demos.problems import ADVICE, misses_bounds
from armkit.helpers.demos.reading import load_demos
from armkit.helpers.demos.writing import cameras_of, checked_arm, write_episode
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

_SHIFT, _NEAR = 0.04, 0.01
_TURN, _ALIGNED = np.radians(15), np.radians(5)
MOTIONS = (
    f"it is reset three times or more, moved {100 * _SHIFT:.0f} cm along each axis and turned by "
    f"{np.degrees(_TURN):.0f} degrees; its gripper closes and opens; and any expert records a demo."
)
_SEEDS = 1, 2**63 - 1
_ADVICE = {**ADVICE, "depth_unit": "Give depth in metres.", "disagreement": "Check both cameras' extrinsics."}


def check_environment(backend: Backend, config: EnvConfig, *, finds_cameras: bool) -> Findings:
    """The arm moves only if what it reports makes sense, and no further once a move has gone wrong."""
    findings = Findings()
    with ExitStack() as cleanup:
        probe = _Probe(backend, config, cleanup)
        if findings.passes("interface", probe.open):
            findings.passes("gripper", probe.check_arm_keys)
            if config.goals:
                findings.passes("goal", lambda: f"the first episode's is {goal_of(probe.env)!r}")
            if not finds_cameras or findings.passes("cameras", probe.find_cameras):
                for name in probe.cameras:
                    findings.passes(f"camera {name}", functools.partial(probe.check_camera_keys, name))
        in_turn = {
            "bounds": probe.check_bounds,
            "holding still": probe.check_holding_still,
            "moving": probe.check_moving,
            "turning": probe.check_turning,
            "gripping": probe.check_gripping,
            "success": probe.check_success,
        }
        if all(finding.ok for finding in findings) and all(
            findings.passes(*each) for each in in_turn.items()
        ):
            findings.passes("seeds", probe.check_seeds)
            if backend.expert:
                findings.passes("expert", probe.check_expert)
            findings.passes("calibration", probe.check_calibration)
        findings.passes("closing", lambda: cleanup.close() or "nothing is left open")  # type: ignore[func-returns-value]
    return findings


class _Probe:
    env: Env

    def __init__(self, backend: Backend, config: EnvConfig, cleanup: ExitStack) -> None:
        self.backend, self.config, self.cleanup = backend, config, cleanup
        self.cameras = config.cameras
        self.low, self.high = np.reshape(config.scene_bounds, (2, 3))
        self.frames: list[Observation] = []
        self.steps, self.ended = 0, False

    def open(self) -> str:
        self.env = self.cleanup.enter_context(closing(create_env(self.config, self.backend)))
        self._reset(_SEEDS[0])
        return "it opens, and reset gives an observation"

    def check_arm_keys(self) -> str:
        arm = checked_arm(self.frames[-1])
        if np.linalg.norm(arm["gripper_pose"][:3]) > MAX_MEDIAN_DEPTH:
            raise ArmkitError(f"gripper_pose starts at {_shown(arm['gripper_pose'][:3])}. Give it in metres.")
        return ", ".join(arm)

    def find_cameras(self) -> str:
        self.cameras = tuple(cameras_of(self.frames[-1]))
        return f"train with rlbench.cameras=[{','.join(self.cameras)}]"

    def check_camera_keys(self, name: str) -> str:
        observation = self.frames[-1]
        _, depth, camera = read_camera(observation, name)
        check_camera(name, camera, depth.shape)
        spec = ObservationSpec(cameras=(name,), resolution=(depth.shape[1], depth.shape[0]))
        read_cameras(observation, spec)
        cloud = read_frame({**observation, "gripper_open": 1, "gripper_joint_positions": None}, 0, spec)
        gaps = np.linalg.norm(
            cloud[f"{name}_point_cloud"].transpose(1, 2, 0) - back_project(depth, camera), axis=-1
        )
        if (gap := np.median(np.nan_to_num(gaps[depth > 0], nan=np.inf))) > _NEAR:
            raise ArmkitError(
                f"{name}_point_cloud lies {gap:.2f} m from where the depth and the calibration put it. Give "
                "it in the world frame, or leave it out."
            )
        return (
            "{1}x{0}".format(*depth.shape) + f", with a median depth of {np.median(depth[depth > 0]):.2f} m"
        )

    def check_bounds(self) -> str:
        if not self._is_inside(self.pose[:3]):
            raise ArmkitError(
                f"The gripper starts at {_shown(self.pose[:3])}, outside rlbench.scene_bounds, "
                f"{list(self.config.scene_bounds)}. Set them to your workspace, here and for training."
            )
        return "the gripper starts inside rlbench.scene_bounds"

    def check_holding_still(self) -> str:
        start = self.pose
        self._send(start)
        if (gap := np.linalg.norm(self.pose[:3] - start[:3])) > _NEAR:
            raise ArmkitError(
                f"Sent its own gripper_pose, the arm moved {gap:.3f} m. An action is an absolute pose, of "
                "the point and in the frame and unit of gripper_pose."
            )
        if (angle := _turn(start, self.pose).magnitude()) > _ALIGNED:
            raise ArmkitError(
                f"Sent its own gripper_pose, the gripper turned by {np.degrees(angle):.0f} degrees. Both end "
                "in qx qy qz qw, with w last, in one frame."
            )
        return "sent its own pose, the arm stays"

    def check_moving(self) -> str:
        worst = 0.0
        for axis in range(3):
            start = self._ready()
            # Towards the middle of the bounds, where there is most room.
            shift = np.copysign(_SHIFT, (self.low + self.high) / 2 - start[:3]) * np.eye(3)[axis]
            target = np.hstack([np.clip(start[:3] + shift, self.low, self.high), start[3:]])
            self._send(target)
            if (gap := float(np.linalg.norm(self.pose[:3] - target[:3]))) > _NEAR:
                raise ArmkitError(self._why_elsewhere(start, target))
            worst = max(worst, gap)
        return f"it ends within {1000 * worst:.1f} mm of where it is sent"

    def check_turning(self) -> str:
        start = self._ready()
        turned = Rotation.from_rotvec([0, 0, _TURN]) * Rotation.from_quat(start[3:7])
        self._send(target := np.hstack([start[:3], turned.as_quat(), start[7]]))
        if _turn(start, self.pose).magnitude() < _ALIGNED:
            return "the gripper does NOT turn, which is right only for a fixed wrist"
        if (angle := _turn(target, self.pose).magnitude()) > _ALIGNED:
            raise ArmkitError(
                f"Told to turn by {np.degrees(_TURN):.0f} degrees about z, the gripper turned by "
                f"{_shown(_turn(start, self.pose).as_rotvec(degrees=True), 0)} about x, y and z. The action "
                "and gripper_pose both end in qx qy qz qw, in the frame of the position."
            )
        return f"it ends within {np.degrees(angle):.1f} degrees of the turn that it is given"

    def check_gripping(self) -> str:
        readings = []
        for command in (0.0, 1.0):
            self._send(np.append(self._ready()[:7], command))
            readings.append(float(checked_arm(self.frames[-1])["gripper_open"]))
        closed, opened = readings
        if closed == opened:
            raise ArmkitError(
                f"gripper_open stays {closed:g}, whether the gripper is told to close or to open. The "
                "action's last number opens it above 0.5. Wait for the fingers before step returns."
            )
        if closed > opened:
            raise ArmkitError(
                f"gripper_open is {closed:g} after closing and {opened:g} after opening. In the action and "
                "in the observation, 1 is open and 0 is closed."
            )
        return f"gripper_open is {closed:g} after closing and {opened:g} after opening"

    def check_success(self) -> str:
        """To the episode's end, where a Gymnasium environment must say whether it has succeeded."""
        while not self.ended:
            self._send(self.pose)
        return "it is not reported for doing nothing"

    def check_seeds(self) -> str:
        episodes = []
        for _ in range(2):
            try:
                self._reset(_SEEDS[1])
            except (ValueError, OverflowError) as error:
                raise ArmkitError(
                    f"reset failed for seed {_SEEDS[1]} ({error}). Seeds go up to that; "
                    "np.random.default_rng takes them all."
                ) from error
            self._send(self.pose)
            episodes.append(self.frames[-2:])
        repeats = all(map(self._same, *episodes))
        if self.backend.repeats_seeds and not repeats:
            raise ArmkitError(
                "The backend says repeats_seeds=True, and one seed gave two different episodes. Draw only "
                "from the seed, and let reset undo all that an episode has changed."
            )
        if self._same(self.frames[0], episodes[0][0]):
            return "two seeds gave the SAME scene, so a score will not show that a policy looks"
        return "a seed repeats its scene" if repeats else "a seed does NOT repeat its scene, as on a robot"

    def check_expert(self) -> str:
        shown, _ = demonstrate(self.backend, self.env, self.config, seed=0, episode=0)
        # The arm is in view and near things in a demo, which tells more of the calibration.
        self.frames = [shown.frames[index] for index in np.linspace(0, len(shown.frames) - 1, 8).astype(int)]
        return f"it has recorded a demo of {len(shown.frames)} frames"

    def check_calibration(self) -> str:
        keys = [
            "gripper_pose",
            "gripper_open",
            *(f"{name}_{key}" for name in self.cameras for key in CAMERA_KEYS),
        ]
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary, "episode0")
            frames = ({key: frame.get(key) for key in keys} for frame in self.frames)
            write_episode(folder, frames, clip_planes=None, origin=None, descriptions=())
            (demo,) = load_demos(folder)
            if problems := camera_problems(demo, range(1, len(demo))):
                raise ArmkitError(" ".join(f"{each.evidence} {_ADVICE[each.cause]}" for each in problems))
            for name in self.cameras:
                if misses_bounds(demo[0][f"{name}_point_cloud"].reshape(3, -1).T, self.config.scene_bounds):
                    raise ArmkitError(
                        f"The {name} camera sees almost nothing inside rlbench.scene_bounds. Give depth in "
                        "metres, and extrinsics from camera to world, in the frame of gripper_pose."
                    )
        return "the cameras see the workspace, and nothing contradicts the gripper's pose"

    @property
    def pose(self) -> FloatArray:
        """The action that changes nothing."""
        return np.append(checked_arm(self.frames[-1])["gripper_pose"], 1.0)

    def _reset(self, seed: int) -> None:
        self.frames.append(deepcopy(dict(self.env.reset(seed=seed))))
        self.steps, self.ended = 0, False

    def _ready(self) -> FloatArray:
        if self.ended:
            self._reset(_SEEDS[0])
        return self.pose

    def _send(self, action: FloatArray) -> None:
        start, result = self.pose, self.env.step(action.copy())
        if result.invalid:
            raise ArmkitError(
                f"A pose {np.linalg.norm(action[:3] - start[:3]):.2f} m from the gripper's own was refused "
                "as invalid. An action is an absolute pose, in the frame and unit of gripper_pose. And the "
                "arm must start with room to move."
            )
        if result.success:
            raise ArmkitError(
                "step reported success though the task cannot have been done. A StepResult without `success` "
                "takes any reward above 0 for it: set `success` if the reward is shaped."
            )
        self.frames.append(deepcopy(dict(result.observation)))
        self.steps += 1
        self.ended = is_terminal(result) or result.truncated or self.steps >= self.config.episode_length

    def _why_elsewhere(self, start: FloatArray, target: FloatArray) -> str:
        sent, went = target[:3] - start[:3], self.pose[:3] - start[:3]
        said = f"Sent {_shown(sent)} m from where it was, the arm reported a move of {_shown(went)} m."
        if (
            np.linalg.norm(went - sent * (went @ sent) / (sent @ sent)) > _NEAR
            or went @ sent < -_NEAR * _SHIFT
        ):
            return f"{said} That is another direction: the action and gripper_pose must be in one frame."
        if not self.ended and np.linalg.norm(went) < np.linalg.norm(sent):
            self._send(target)
            if np.linalg.norm(self.pose[:3] - target[:3]) <= _NEAR:
                return (
                    f"{said} It was there one step later. Let step wait for the arm, and only then observe."
                )
        if np.linalg.norm(went) < _NEAR / 10:
            return f"{said} Let step drive the arm, and read gripper_pose afresh."
        return f"{said} One step must take it the whole way, to within {100 * _NEAR:.0f} cm."

    def _is_inside(self, position: FloatArray) -> bool:
        return bool((position >= self.low).all() and (position <= self.high).all())

    def _same(self, first: Observation, second: Observation) -> bool:
        keys = ["gripper_pose", *(f"{name}_{key}" for name in self.cameras for key in ("rgb", "depth"))]
        return all(np.array_equal(first[key], second[key], equal_nan=True) for key in keys)


def _turn(start: FloatArray, end: FloatArray) -> Rotation:
    return Rotation.from_quat(end[3:7]) * Rotation.from_quat(start[3:7]).inv()


def _shown(values: FloatArray, places: int = 3) -> list[float]:
    return (np.round(values, places) + 0.0).tolist()
