"""Record demos on a robot, practise on it and be scored on it. A Gymnasium task stands in for the robot.

    python examples/own_robot.py FOLDER [KEY=VALUE ...]

Nothing about this robot is armkit's: its frame is turned, with the table at z = 0, its camera is an upright
`kinect`, its gripper has one joint that reads 0 when open, and it pays a shaped reward.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
from scipy.spatial.transform import Rotation

import armkit
import armkit.envs  # Registers the Gymnasium tasks.

TASK, SIZE, DEMOS = "take_lid_off_saucepan", (96, 128), 10
TURN, SHIFT = Rotation.from_euler("z", 90, degrees=True), np.array([0.0, 0.3, -0.75])
SETTINGS = ["rlbench.task=lid", "rlbench.cameras=[kinect]", "rlbench.scene_bounds=[-0.5,0,-0.15,0.5,1,0.85]"]


def sense(state: dict) -> dict:
    """What your drivers would read: metres, in the one frame in which the robot also takes its poses."""
    to_robot = np.eye(4)
    to_robot[:3, :3], to_robot[:3, 3] = TURN.as_matrix(), SHIFT
    position, quat_xyzw = np.split(state["gripper_pose"], [3])
    return {
        "kinect_rgb": state["front_rgb"].transpose(1, 2, 0),
        "kinect_depth": state["front_depth"],
        "kinect_camera_intrinsics": state["front_camera_intrinsics"],
        "kinect_camera_extrinsics": to_robot @ state["front_camera_extrinsics"],
        "gripper_pose": [*TURN.apply(position) + SHIFT, *(TURN * Rotation.from_quat(quat_xyzw)).as_quat()],
        "gripper_open": state["gripper_open"],
        "gripper_joint_positions": [0.8 - 20 * state["gripper_joint_positions"].mean()],
    }


class Robot:
    def __init__(self, episode_length: int) -> None:
        self.arm = gymnasium.make(f"armkit/{TASK}-v0", resolution=SIZE, episode_length=episode_length)

    def reset(self, *, seed: int) -> dict:
        """A real one would go home, wait for a person to set up the scene, and ignore the seed."""
        return sense(self.arm.reset(seed=seed)[0])

    def step(self, action: np.ndarray) -> armkit.StepResult:
        """Move to the pose, come to rest, work the gripper, and only then look."""
        position = TURN.inv().apply(action[:3] - SHIFT)
        quat_xyzw = (TURN.inv() * Rotation.from_quat(action[3:7])).as_quat()
        state, _, terminated, truncated, info = self.arm.step([*position, *quat_xyzw, action[7]])
        observation = sense(state)
        return armkit.StepResult(
            observation=observation,
            reward=observation["gripper_pose"][2],  # Never learned from: only success counts.
            success=info["is_success"],
            terminated=terminated,
            truncated=truncated,
            invalid=info["invalid_action"],
            invalid_reason=info.get("invalid_reason"),
        )

    def close(self) -> None:
        self.arm.close()


def make_env(config: armkit.EnvConfig) -> Robot:
    return Robot(config.episode_length)


def record(root: Path) -> None:
    """A person would guide the arm. Here a script does, and the robot's sensors watch."""
    with tempfile.TemporaryDirectory() as guided:
        generate = f"demos generate --task {TASK} --episodes {DEMOS} --cameras front --resolution".split()
        subprocess.run(
            [sys.executable, "-m", "armkit", *generate, *map(str, SIZE), "--out", guided], check=True
        )
        for demo in armkit.load_demos(guided):
            armkit.write_demo(root, map(sense, demo), task="lid")


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "own_robot")
    if not (folder / "demos").exists():
        record(folder / "demos")
    places = [f"rlbench.demo_path={folder / 'demos'}", f"framework.logdir={folder / 'runs'}"]
    armkit.train([*SETTINGS, *places, *sys.argv[2:]], env=make_env)
