"""The physical state of one scene, as tasks and the arm's controller see it."""

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from armkit.envs.simulator.scene import HOME, scene_mjcf
from armkit.helpers.camera import FloatArray
from armkit.helpers.observation import FINGER_TRAVEL, Observation
from armkit.helpers.spaces import Pose

CONTROL_PERIOD = 0.05
"""Seconds between commands to the servos, checks of success and recorded frames."""
ARM = slice(0, 7)
FINGERS = slice(7, 9)
_FINGER_NAMES = ("left_finger", "right_finger")
_GRIPPER_ACTUATOR = 7
_SQUEEZE = -0.005
"""The closed fingers' set point lies past their stop, so that they grip a thin wall firmly too."""
_REST_SPEED = 0.04
_REST_SPIN = 0.5
"""A loose body is at rest below `_REST_SPEED` metres and `_REST_SPIN` radians a second."""


class World:
    """Tasks use the members that the manual lists. Only the environment resets it and drives the arm."""

    def __init__(self, task_bodies: str) -> None:
        self.model = mujoco.MjModel.from_xml_string(scene_mjcf(task_bodies))
        self.data = mujoco.MjData(self.model)
        self.original_colours = self.model.geom_rgba.copy()
        self._substeps = round(CONTROL_PERIOD / self.model.opt.timestep)
        self.reset()

    def reset(self) -> None:
        """Forget the last episode: the arm is at home and open, and the bodies are as their MJCF has them."""
        mujoco.mj_resetData(self.model, self.data)
        self.model.geom_rgba[:] = self.original_colours
        self.data.qpos[ARM] = self.data.act[ARM] = HOME
        self.data.qpos[FINGERS] = self.data.ctrl[_GRIPPER_ACTUATOR] = FINGER_TRAVEL
        mujoco.mj_kinematics(self.model, self.data)

    def place(self, body: str, position: ArrayLike, *, yaw: float = 0.0) -> None:
        """Put down a body that is fixed (`mocap="true"`) or loose (`<freejoint/>`)."""
        quat_wxyz = (np.cos(yaw / 2), 0.0, 0.0, np.sin(yaw / 2))
        found = self.model.body(body)
        if found.mocapid[0] >= 0:
            self.data.mocap_pos[found.mocapid[0]] = position
            self.data.mocap_quat[found.mocapid[0]] = quat_wxyz
        elif found.dofnum[0] == 6:
            self.data.joint(found.jntadr[0]).qpos = np.hstack([position, quat_wxyz])
        else:
            raise ValueError(f"To be placed, body '{body}' needs mocap=\"true\" or a <freejoint/>.")
        mujoco.mj_kinematics(self.model, self.data)

    def paint(self, geom: str, rgb: ArrayLike) -> None:
        """Colour a geom, from 0 to 1, until the next reset."""
        self.model.geom(geom).rgba[:3] = rgb

    def position(self, body: str) -> FloatArray:
        """A body's origin in the world. The body `tool` is the point between the fingertips."""
        return self.data.body(body).xpos.copy()

    def rotation(self, body: str) -> FloatArray:
        """(3, 3), body to world."""
        return self.data.body(body).xmat.reshape(3, 3).copy()

    def yaw(self, body: str) -> float:
        rotation = self.rotation(body)
        return float(np.arctan2(rotation[1, 0], rotation[0, 0]))

    def joint_position(self, joint: str) -> float:
        """Of a slide in metres, or of a hinge in radians."""
        return float(self.data.joint(joint).qpos[0])

    def let_go(self, body: str) -> bool:
        """Whether a loose body has come to rest, with no part of the arm touching it."""
        found = self.model.body(body)
        linear, angular = self.data.joint(found.jntadr[0]).qvel.reshape(2, 3)
        if np.linalg.norm(linear) > _REST_SPEED or np.linalg.norm(angular) > _REST_SPIN:
            return False
        bodies = self.model.geom_bodyid[self.data.contact.geom]
        on_arm = self.model.body_rootid[bodies] == self.model.body("base").id
        return not np.any(on_arm.any(axis=1) & (bodies == found.id).any(axis=1))

    def holding(self, body: str) -> bool:
        """Whether the gripper is closed with both fingers pressing on the body from either side."""
        if self.gripper_open:
            return False
        contacts = self.data.contact
        bodies = self.model.geom_bodyid[contacts.geom]
        on_body = (bodies == self.model.body(body).id).any(axis=1)
        for finger in _FINGER_NAMES:
            is_finger = bodies == self.model.body(finger).id
            # A contact's normal points from its first geom to its second, and a finger closes along its -y.
            away_from_finger = contacts.frame[:, :3] * np.where(is_finger[:, :1], 1.0, -1.0)
            with_pad = away_from_finger @ self.rotation(finger)[:, 1] < -0.5
            if not np.any(on_body & is_finger.any(axis=1) & with_pad):
                return False
        return True

    def finger_touches(self, geoms: ArrayLike) -> bool:
        """Whether either finger is in contact with one of the geoms, which are given by id."""
        pairs, fingers = self.data.contact.geom, [self.model.geom(name).id for name in _FINGER_NAMES]
        return bool((np.isin(pairs, fingers).any(axis=1) & np.isin(pairs, geoms).any(axis=1)).any())

    @property
    def gripper_open(self) -> bool:
        """The last command to the gripper, wherever its fingers are."""
        return bool(self.data.ctrl[_GRIPPER_ACTUATOR] > 0)

    def command_gripper(self, gripper_open: bool) -> None:
        self.data.ctrl[_GRIPPER_ACTUATOR] = FINGER_TRAVEL if gripper_open else _SQUEEZE

    def relax(self) -> None:
        """Bring the servos' set point to where the arm is, so that a blocked arm stops pushing."""
        self.data.act[ARM] = self.data.qpos[ARM]

    def advance(self, joints: FloatArray | None = None) -> None:
        """Simulate one control period, over which the servos' set point glides to `joints` or stays."""
        self.data.ctrl[ARM] = 0.0 if joints is None else (joints - self.data.act[ARM]) / CONTROL_PERIOD
        mujoco.mj_step(self.model, self.data, self._substeps)
        # A step leaves the bodies' poses one step behind the joints.
        mujoco.mj_kinematics(self.model, self.data)

    def proprioception(self) -> Observation:
        tool = self.data.body("tool")
        return {
            "gripper_pose": np.concatenate(Pose.from_wxyz(tool.xpos, tool.xquat)),
            "gripper_open": np.array(float(self.gripper_open)),
            "gripper_joint_positions": self.data.qpos[FINGERS].copy(),
            "joint_positions": self.data.qpos[ARM].copy(),
            "joint_velocities": self.data.qvel[ARM].copy(),
        }
