import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose

from armkit.envs.backends import create_env
from armkit.envs.config import RLBENCH_CAMERAS, EnvConfig
from armkit.envs.simulator.cameras import MOUNTS, NEAR
from armkit.envs.simulator.world import ARM
from armkit.helpers.camera import Camera, pixel_rays, project
from armkit.helpers.demos.reading import load_demos


def calibration(observation, name):
    return Camera(observation[f"{name}_camera_intrinsics"], observation[f"{name}_camera_extrinsics"])


def test_the_cameras_are_where_rlbench_has_them(check_data):
    demo = load_demos(check_data / "rlbench" / "upstream" / "reach_target")[0]
    assert set(demo.cameras) == {"front", "left_shoulder", "wrist"}
    env = create_env(
        EnvConfig(task="reach_target", cameras=RLBENCH_CAMERAS, camera_resolution=demo.resolution)
    )
    env.world.data.qpos[ARM] = demo[-1]["joint_positions"]
    mujoco.mj_kinematics(env.world.model, env.world.data)
    observation = env.observe()
    for name in demo.cameras:
        ours, real = calibration(observation, name), demo.calibration(name, len(demo) - 1)
        assert_allclose(ours.intrinsics, real.intrinsics, atol=1e-3)
        assert_allclose(ours.extrinsics, real.extrinsics, atol=0.01 if name == "wrist" else 1e-3)


@pytest.mark.parametrize(
    ("name", "position", "degrees_down", "heading"),
    [
        ("front", (1.35, 0, 1.58), 25, 180),
        ("left_shoulder", (-0.175, 0.2, 1.98), 65, -10),
        ("right_shoulder", (-0.175, -0.2, 1.98), 65, 10),
        ("overhead", (-0.175, 0, 2.43), 65, 0),
    ],
)
def test_the_fixed_cameras_are_level_and_aimed_as_documented(name, position, degrees_down, heading):
    camera = MOUNTS[name].camera((128, 128))
    down, turn = np.radians([degrees_down, heading])
    ahead = np.array([np.cos(down) * np.cos(turn), np.cos(down) * np.sin(turn), -np.sin(down)])
    left = np.array([-np.sin(turn), np.cos(turn), 0])
    edge = np.tan(np.radians(20))
    points = position + np.array([ahead, ahead + edge * left, ahead + edge * np.cross(ahead, left)])
    assert_allclose(project(points, camera), [[64, 64], [64, 0], [0, 64]], atol=0.02)


@pytest.mark.parametrize("resolution", [(64, 64), (128, 128), (80, 48)])
def test_every_camera_sees_the_table_at_its_height_and_no_hole(resolution):
    observation = create_env(EnvConfig(cameras=RLBENCH_CAMERAS, camera_resolution=resolution)).reset(seed=0)
    for name in RLBENCH_CAMERAS:
        assert observation[f"{name}_rgb"].shape == (3, *resolution[::-1])
        assert np.mean(np.abs(observation[f"{name}_point_cloud"][2] - 0.75) < 1e-5) > 0.2
        depth = observation[f"{name}_depth"]
        assert NEAR < depth.min() < depth.max() < MOUNTS[name].far


def test_the_red_ball_is_drawn_where_it_projects():
    env = create_env(EnvConfig(task="reach_target", camera_resolution=(64, 64)))
    seen = 0
    for seed in range(100):
        observation = env.reset(seed=seed)
        centre = env.world.position("target")
        row, column = np.round(project(centre, calibration(observation, "front"))).astype(int)
        assert min(row, column) >= 0
        red, green, blue = observation["front_rgb"][:, row, column].astype(int)
        radius = np.linalg.norm(observation["front_point_cloud"][:, row, column] - centre)
        seen += red > 5 * max(green, blue) and abs(radius - 0.025) < 1e-4
    assert seen >= 95  # Now and then another ball is in the way.


@pytest.mark.skipif(int(mujoco.__version__.split(".")[0]) < 4, reason="MuJoCo 3 does lose a few rays")
def test_depth_agrees_with_rays_cast_one_by_one():
    """The batched call skips geoms by their bearing, which must never lose one."""
    env = create_env(EnvConfig(cameras=RLBENCH_CAMERAS, camera_resolution=(32, 32)))
    env.reset(seed=1)
    visible = np.array([1, 1, 1, 0, 0, 0], np.uint8)
    for waypoint in env.task.waypoints(env.world):
        observation = env.step(waypoint).observation
        for name in RLBENCH_CAMERAS:
            camera = calibration(observation, name)
            origin = camera.extrinsics[:3, 3].copy()
            depths = [
                mujoco.mj_ray(env.world.model, env.world.data, origin, ray, visible, True, -1, None)
                for ray in pixel_rays((32, 32), camera).reshape(-1, 3)
            ]
            assert_allclose(observation[f"{name}_depth"].ravel(), depths, atol=1e-5)
