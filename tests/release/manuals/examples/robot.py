"""Drive an arm with a trained policy, from the plain arrays that a robot's drivers give.

    python examples/robot.py runs/reach_target/ARM-fast-mujoco/seed0

`SimulatedRobot` stands in for hardware. Replace it with a class of your own that has the same members.
"""

import sys

import gymnasium
import numpy as np

import armkit


class SimulatedRobot:
    """A reaching task, seen by an RGB-D camera that reports millimetres at its own resolution."""

    def __init__(self, scene=0):
        self._env = gymnasium.make("armkit.envs:armkit/reach_target-v0", resolution=(256, 256))
        self._seen, _ = self._env.reset(seed=scene)
        self.intrinsics = self._seen["front_camera_intrinsics"]
        self.camera_to_world = self._seen["front_camera_extrinsics"]
        self.done = self.succeeded = False

    def read_camera(self):
        """RGB (H, W, 3) uint8, and depth (H, W) uint16 in millimetres with 0 in a hole."""
        millimetres = np.rint(self._seen["front_depth"] * 1000).astype(np.uint16)
        return self._seen["front_rgb"].transpose(1, 2, 0), millimetres

    def read_gripper(self):
        """Its pose (x y z, qx qy qz qw), whether it is open, and each finger's travel in metres."""
        return (
            self._seen["gripper_pose"],
            bool(self._seen["gripper_open"]),
            self._seen["gripper_joint_positions"],
        )

    def move(self, position, quat_xyzw, gripper_open):
        """Return once the arm has reached the pose and the gripper has then opened or closed."""
        self._seen, _, self.done, _, info = self._env.step(np.array([*position, *quat_xyzw, gripper_open]))
        self.succeeded = info["is_success"]


def run_episode(policy, robot):
    """Act until the robot is done or the episode's steps are used up. Returns the actions."""
    actions = []
    policy.reset()
    while not robot.done and len(actions) < policy.spec.observation.episode_length:
        rgb, millimetres = robot.read_camera()
        pose, is_open, fingers = robot.read_gripper()
        action = policy.act(
            {
                "front_rgb": rgb,
                "front_depth": millimetres / 1000,
                "front_camera_intrinsics": robot.intrinsics,
                "front_camera_extrinsics": robot.camera_to_world,
                "gripper_pose": pose,
                "gripper_open": is_open,
                "gripper_joint_positions": fingers,
            }
        )
        # The position is inside the scene bounds. Planning a safe path to it is the robot's job.
        robot.move(action[:3], action[3:7], action[7] > 0.5)
        actions.append(action)
    return actions


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    robot = SimulatedRobot()
    for action in run_episode(armkit.load_policy(sys.argv[1]), robot):
        print("Moved to", *(f"{value:.3f}" for value in action))
    print("Succeeded" if robot.succeeded else "Failed")
