"""Names in a LeRobot data set: its own, and those of the features in which armkit keeps what it lacks."""

INFO_FILE = "meta/info.json"
TASKS_FILE = "meta/tasks.parquet"
EPISODES_FOLDER = "meta/episodes"
STATE = "observation.state"
IMAGES = "observation.images."

STATE_NAMES = ("x", "y", "z", "qx", "qy", "qz", "qw", "gripper")
JOINT_FEATURES = {
    key: f"observation.{key}" for key in ("gripper_joint_positions", "joint_positions", "joint_velocities")
}
KEYPOINT, VARIATION = "keypoint", "variation"
LENS_KEY = "undistorted_from"
"""In a colour feature's `info`: the lens whose distortion was undone."""


def calibration_feature(camera: str, part: str) -> str:
    """Not under `observation.`, where LeRobot's policies would take it for a part of the state."""
    return f"calibration.{camera}.{part}"
