"""Whether an arm goes where it is sent, found with moves that grow from nothing.

The first action is the arm's own pose: any other would move a driver that is right. Each later move is so
small that a driver which passed the one before cannot turn it into a large one. One error ends the check.
"""

import math
from copy import deepcopy

import numpy as np
from scipy.spatial.transform import Rotation

from armkit.envs.action_box import ActionBox
from armkit.envs.config import EnvConfig
from armkit.envs.protocol import Env, is_terminal
from armkit.helpers.camera import FloatArray, shown
from armkit.helpers.demos.writing import checked_arm
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import Observation
from armkit.helpers.signals import motion
from armkit.helpers.spaces import Action, pose_in

SEED = 1
NEAR, _ALIGNED = 0.01, np.radians(5)
_SWING = np.radians(10)
"""The angle by which a compliant wrist, such as Meta-World's, may deflect as the arm moves."""
_SHIFT, _TURN = 0.04, np.radians(15)
_DIAGONAL = np.ones(3) / np.sqrt(3)
_NUDGES = np.outer(np.geomspace(0.00002, 0.008, 6), _DIAGONAL)
"""In metres, each from where the episode began. They show a driver that magnifies up to 1,000 times."""
_OVERSHOOT = 1.5
_OFFSETS = *1.5 * NEAR * np.eye(3), np.zeros(3), _SHIFT * _DIAGONAL
"""In metres, each from where the episode began."""
_TURNS = np.radians(0.15), np.radians(-2), _TURN
"""One after another, about z. The first shows degrees that are taken for radians."""
_ABSOLUTE = "An action is an absolute pose, of the point and in the frame and unit of gripper_pose."


def describe_motions(config: EnvConfig, *, has_expert: bool) -> str:
    """What the user is asked to allow."""
    # The first action lies within the bounds. Added to itself it moves the arm by its distance from the
    # origin, and turned about the origin by at most twice that.
    farthest = np.linalg.norm(np.abs(np.reshape(config.scene_bounds, (2, 3))).max(0))
    relative, turned = (math.ceil(10 * metres) / 10 for metres in (farthest, 2 * farthest))
    lines = [
        "It is reset four times or more, and its gripper opens and closes.",
        f"If your driver is right, the gripper stays within {100 * _SHIFT:.0f} cm and "
        f"{np.degrees(_TURN):.0f} degrees of where reset leaves it.",
        "If it is wrong, even the first action, the arm's own pose, can send it outside "
        f"rlbench.scene_bounds: by up to {relative} m if actions are taken as relative, {turned} m in a "
        "turned frame, and as far as it can reach with another unit or origin. The gripper can turn by 180 "
        "degrees.",
        "The check ends at the first wrong move, but cannot stop that move. So in the worst case the arm "
        "goes anywhere within its reach: clear all of that, lower its speed, and hold the emergency stop.",
    ]
    if has_expert:
        lines.append("If all is right, its expert then does the whole task, and tries again if it fails.")
    return "\n".join(lines)


class Arm:
    """Targets count from where the episode began, so that small errors do not add up to a long way."""

    start: Action
    target: Action

    def __init__(self, env: Env, config: EnvConfig) -> None:
        self.env, self.config = env, config
        self.frames: list[Observation] = []
        self.steps, self.ended = 0, False

    @property
    def pose(self) -> Action:
        """The action that keeps the arm where it is, with its gripper open."""
        return Action.of(np.append(checked_arm(self.frames[-1])["gripper_pose"], 1.0))

    def reset(self, seed: int) -> None:
        with motion():
            self.frames.append(deepcopy(dict(self.env.reset(seed=seed))))
        self.steps, self.ended = 0, False

    def check_bounds(self) -> str:
        """After each reset, before any action."""
        self.start = self.target = self.pose
        (low, high), position = np.reshape(self.config.scene_bounds, (2, 3)), self.start.position
        if (position < low).any() or (position > high).any():
            raise ArmkitError(
                f"The gripper starts at {shown(position)}, outside rlbench.scene_bounds, "
                f"{list(self.config.scene_bounds)}. Set them to your workspace, here and for training."
            )
        if box := self._box:
            held = Action.of(box.clip(np.hstack(self.start))[0])
            if _gap(held, self.start) > NEAR / 2 or _turn(held, self.start).magnitude() > _ALIGNED / 2:
                start = shown(pose_in(np.hstack(self.start)))
                raise box.refusal(f"no action that keeps the gripper at its start, {start}")
        return "the gripper starts inside rlbench.scene_bounds"

    def check_holding_still(self) -> str:
        self.hold()
        self._require_orientation("Sent its own pose", _ALIGNED)
        return "sent its own pose, the arm stays"

    def check_nudging(self) -> str:
        for nudge in _NUDGES:
            self._restart_if_ended()
            pose, target = self.pose, self.target
            self._move(nudge)
            # A faulty driver scales up the distance either from its pose or from its last target. Once the
            # two differ, any action is a large move for one kind of driver, so only a reset is safe.
            if _gap(self.pose, pose) > _OVERSHOOT * _gap(self.target, target):
                self._restart()
        return "moves of a few millimetres stay small"

    def check_moving(self) -> str:
        worst = 0.0
        for offset in _OFFSETS:
            self._restart_if_ended()
            worst = max(worst, self._move(offset))
        return f"it ends within {1000 * worst:.1f} mm of where it is sent"

    def check_turning(self) -> str:
        for angle in _TURNS:
            self._restart_if_ended()
            turned = Rotation.from_rotvec([0, 0, angle]) * Rotation.from_quat(self.pose.quat_xyzw)
            before = self._send(self.pose._replace(position=self.target.position, quat_xyzw=turned.as_quat()))
            self._require_position("Told only to turn", before)
            went, error = _turn(before, self.pose), _turn(self.target, self.pose).magnitude()
            if error > _ALIGNED and went.magnitude() < _ALIGNED and angle == _TURN:
                self.target = self.pose._replace(position=self.target.position)
                return "the gripper does NOT turn, which is right only for a fixed wrist"
            if error > _ALIGNED:
                raise ArmkitError(
                    f"Told to turn by {np.degrees(angle):g} degrees about z, the gripper turned by "
                    f"{shown(went.as_rotvec(degrees=True).round() + 0.0)} about x, y and z. The action and "
                    "gripper_pose both end in qx qy qz qw, in the frame of the position."
                )
        return f"it ends within {np.degrees(error):.1f} degrees of the turn that it is given"

    def check_gripping(self) -> str:
        readings = []
        for command in (0.0, 1.0):
            self.hold(command)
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
        """Hold still to the episode's end, where a Gymnasium environment must report success or failure."""
        while not self.ended:
            self.hold()
        return "it is not reported for doing nothing"

    def hold(self, gripper_open: float = 1.0) -> None:
        self._restart_if_ended()
        before = self._send(self.target._replace(gripper=np.array([gripper_open])))
        self._require_position("Sent its own pose", before)
        self._require_orientation("Sent its own pose")

    @property
    def _box(self) -> ActionBox | None:
        return getattr(self.env, "action_box", None)

    @property
    def _corners(self) -> FloatArray:
        return self._box.corners if self._box else np.reshape(self.config.scene_bounds, (2, 3))

    def _restart_if_ended(self) -> None:
        if self.ended:
            self._restart()

    def _restart(self) -> None:
        self.reset(SEED)
        self.check_bounds()

    def _move(self, offset: FloatArray) -> float:
        """From the start towards the middle of the bounds, where there is most room. Returns the error."""
        low, high = self._corners
        position = self.start.position + np.copysign(offset, (low + high) / 2 - self.start.position)
        before = self._send(self.target._replace(position=np.clip(position, low, high)))
        if (gap := _gap(self.pose, self.target)) > NEAR:
            raise ArmkitError(self._why_elsewhere(before))
        self._require_orientation("Told only to move")
        return gap

    def _send(self, action: Action) -> Action:
        """Returns the pose that the arm had before."""
        sent = self._box.clip(np.hstack(action))[0] if self._box else np.hstack(action)
        before, self.target = self.pose, Action.of(sent)
        with motion():
            result = self.env.step(sent.copy())
        if result.invalid:
            raise ArmkitError(
                f"A pose {_gap(action, before):.2f} m from the gripper's own was refused as invalid. "
                f"{_ABSOLUTE} And the arm must start with room to move."
            )
        if result.success:
            raise ArmkitError(
                "step reported success though the task cannot have been done. A StepResult without `success` "
                "takes a reward above 0 for it: set `success` if the reward is shaped."
            )
        self.frames.append(deepcopy(dict(result.observation)))
        self.steps += 1
        self.ended = is_terminal(result) or result.truncated or self.steps >= self.config.episode_length
        return before

    def _require_position(self, told: str, before: Action) -> None:
        if _gap(self.pose, self.target) <= NEAR:
            return
        went = self.pose.position - before.position
        cause = ""
        if np.linalg.norm(went - self.target.position) <= NEAR:
            cause = " That is the action itself, so it is taken as relative."
        raise ArmkitError(
            f"{told}, the arm moved {np.linalg.norm(went):.3f} m, from {shown(before.position)} to "
            f"{shown(self.pose.position)}.{cause} {_ABSOLUTE}"
        )

    def _require_orientation(self, told: str, most: float = _SWING) -> None:
        if (angle := _turn(self.target, self.pose).magnitude()) > most:
            raise ArmkitError(
                f"{told}, the gripper turned by {np.degrees(angle):.0f} degrees. The action and gripper_pose "
                "both end in an absolute qx qy qz qw, with w last, in one frame."
            )

    def _why_elsewhere(self, before: Action) -> str:
        sent, went = self.target.position - before.position, self.pose.position - before.position
        asked, moved = np.linalg.norm(sent), np.linalg.norm(went)
        said = f"Told to move by {shown(1000 * sent)} mm, the arm reported {shown(np.round(1000 * went))} mm."
        if moved > NEAR / 2 and went @ sent < np.cos(np.radians(15)) * moved * asked:
            return f"{said} That is another direction: the action and gripper_pose must be in one frame."
        if moved > asked:
            return f"{said} That is too far. {_ABSOLUTE}"
        if not self.ended:
            # It fell short on the right line, so the same target takes it no further than was announced.
            self._send(self.target)
            if _gap(self.pose, self.target) <= NEAR / 2:
                return (
                    f"{said} It was there one step later. Let step wait for the arm, and only then observe."
                )
        if moved < NEAR / 10:
            return f"{said} Let step drive the arm, and read gripper_pose afresh."
        return f"{said} One step must take it the whole way, to within {100 * NEAR:.0f} cm."


def _gap(first: Action, second: Action) -> float:
    return float(np.linalg.norm(first.position - second.position))


def _turn(start: Action, end: Action) -> Rotation:
    return Rotation.from_quat(end.quat_xyzw) * Rotation.from_quat(start.quat_xyzw).inv()
