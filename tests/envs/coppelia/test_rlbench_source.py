"""The adapter against the real RLBench and PyRep, wherever they can be imported. CoppeliaSim is not needed.

The adapter's tests pass on a double that has only the names that it uses, so checking those covers it.
"""

import enum
import importlib
import inspect
import sys
from importlib.util import find_spec
from unittest import mock

import numpy as np
import pytest

from armkit.envs.coppelia.preflight import identify_fork
from armkit.helpers.demos.reading import load_demos
from armkit.helpers.observation import SUCCESS_REWARD
from tests.envs.coppelia import double
from tests.envs.coppelia.conftest import unload
from tests.envs.experts import generate_demos

POSE = np.array([0.25, 0.0, 0.9, 0, 2, 0, 0, 1])
ONLY_IN_MASTER = {"arm_max_velocity"}


@pytest.fixture(scope="module", autouse=True)
def source():
    if not all((spec := find_spec(name)) and spec.origin for name in ("rlbench", "pyrep")):
        pytest.skip("RLBench and PyRep are not importable: put their checkouts on PYTHONPATH")
    before = unload()
    sys.modules["pyrep.backend._sim_cffi"] = mock.MagicMock()
    yield
    unload()
    sys.modules.update(before)


def assert_accepts(real, used):
    """Each parameter of the double's is the real one's, in the same place unless it is given by name."""
    real, used = inspect.signature(real), inspect.signature(used).parameters.values()
    positional = [p.name for p in used if p.kind is p.POSITIONAL_OR_KEYWORD]
    absent = ONLY_IN_MASTER if identify_fork() == "PerAct" else set()
    assert list(real.parameters)[: len(positional)] == positional
    real.bind(
        *positional, **{p.name: None for p in used if p.kind is p.KEYWORD_ONLY and p.name not in absent}
    )


@pytest.mark.parametrize("module", double.MODULES)
def test_every_name_and_signature_is_real(module):
    real_module = importlib.import_module(module)
    for name in double.MODULES[module]:
        real, used = getattr(real_module, name), getattr(double, name)
        if inspect.isfunction(used):
            assert_accepts(real, used)
        elif issubclass(used, enum.Enum):
            assert used.__members__.keys() <= real.__members__.keys()
        elif issubclass(used, Exception):
            assert issubclass(real, Exception)
        else:
            if name not in ("Scene", "TaskEnvironment", "VisionSensor"):  # armkit is handed these.
                assert_accepts(real, used)
            for method in (method for method in vars(used) if not method.startswith("_")):
                assert_accepts(getattr(real, method), getattr(used, method))


@pytest.fixture
def robot(monkeypatch, x_server):
    """RLBench's own environment, scene and action modes run, over mocks of PyRep's objects and the task."""
    from pyrep.objects import VisionSensor
    from rlbench import environment, utils
    from rlbench.backend import scene
    from rlbench.backend.task import Task

    def sensor(name):
        made = mock.create_autospec(VisionSensor, instance=True)
        made.capture_rgb.return_value = np.full((24, 32, 3), 0.5)
        made.capture_depth.side_effect = lambda in_meters: np.full((24, 32), 3.0 if in_meters else 0.25)
        made.get_near_clipping_plane.return_value, made.get_far_clipping_plane.return_value = 1.0, 9.0
        made.get_matrix.return_value = np.eye(4)
        made.get_intrinsic_matrix.return_value = np.array([[-40.0, 0, 16], [0, -40, 12], [0, 0, 1]])
        return made

    def init_episode(variation):
        robot.scenes.append((variation, np.random.uniform()))
        return ["do it"]

    robot, workspace, task = (
        mock.MagicMock(scenes=[]),
        mock.MagicMock(),
        mock.create_autospec(Task, instance=True),
    )
    workspace.get_position.return_value = 0.25, 0.0, 0.75
    workspace.get_bounding_box.return_value = -0.1, 0.1, -0.1, 0.1, 0, 0
    robot.task = task
    robot.arm.get_tip().get_pose.return_value = [0.3, 0, 1, 0, 1, 0, 0]
    robot.arm.get_joint_positions.return_value = robot.arm.get_joint_velocities.return_value = [0.0] * 7
    robot.gripper.get_joint_positions.return_value = [0.04, 0.04]
    robot.gripper.get_open_amount.return_value = [1.0, 1.0]
    waypoint = mock.MagicMock(skip=False)
    waypoint.get_ext.return_value = ""
    waypoint.get_path().get_executed_joint_position_action.return_value = np.zeros(7)
    returns = {"variation_count": 3, "success": (False, False), "reward": None, "get_waypoints": [waypoint]}
    task.configure_mock(**{f"{name}.return_value": value for name, value in returns.items()})
    task.should_repeat_waypoints.return_value = False
    task.init_episode.side_effect = init_episode
    task.decorate_observation.side_effect = lambda observation: observation
    monkeypatch.setattr(scene, "VisionSensor", sensor)
    monkeypatch.setattr(scene, "Shape", lambda name: workspace)
    for name in ("Dummy", "SpawnBoundary"):
        monkeypatch.setattr(scene, name, mock.MagicMock())
    monkeypatch.setattr(environment, "PyRep", mock.MagicMock())
    monkeypatch.setattr(environment, "Robot", lambda arm, gripper: robot)
    monkeypatch.setattr(environment, "SUPPORTED_ROBOTS", {"panda": (mock.Mock(), mock.Mock(), 7)})
    assert issubclass(utils.name_to_task_class("open_drawer"), Task)
    monkeypatch.setattr(utils, "name_to_task_class", lambda name: lambda pyrep, robot: task)
    monkeypatch.setattr("armkit.envs.coppelia.env.require_coppelia", identify_fork)
    return robot


def test_rlbench_observes_what_is_asked_for(robot, make_env):
    observation = make_env(cameras=("wrist", "front"), camera_resolution=(32, 24)).reset(seed=0)
    assert [key for key in observation if key.endswith("_rgb")] == ["wrist_rgb", "front_rgb"]
    assert observation["front_rgb"].shape == (3, 24, 32)
    assert np.allclose(observation["wrist_point_cloud"][2], 3.0)
    assert all(np.isfinite(value).all() for value in observation.values())
    assert list(observation["gripper_joint_positions"]) == [0.04, 0.04]


def test_rlbench_plans_to_the_pose_in_the_world_frame(robot, make_env):
    env = make_env()
    env.reset(seed=0)
    assert not env.step(POSE).terminated
    (position,), options = robot.arm.get_path.call_args
    assert (list(position), list(options["quaternion"])) == ([0.25, 0, 0.9], [0, 1, 0, 0])
    assert (options["relative_to"], options["ignore_collisions"]) == (None, True)
    robot.gripper.actuate.assert_not_called()
    robot.task.success.return_value = True, True
    assert env.step(np.append(POSE[:7], 0.2)).reward == SUCCESS_REWARD
    assert robot.gripper.actuate.call_args.args[0] == 0


def test_rlbench_refusals_are_invalid_actions(robot, make_env):
    from pyrep.errors import ConfigurationPathError

    env = make_env()
    env.reset(seed=0)
    assert env.step(np.array([0.69, *POSE[1:]])).invalid
    env.reset(seed=0)
    robot.arm.get_path.side_effect = ConfigurationPathError
    assert env.step(POSE).invalid


def test_rlbench_resets_to_a_stored_demo(robot, make_env, their_demos):
    make_env().reset_to_demo(load_demos(their_demos)[1])
    assert robot.scenes == [(2, np.random.RandomState(1).uniform())]


def test_rlbench_demonstrates_in_the_scene_of_the_seed(robot, make_env):
    env = make_env(variation=1)
    assert env.demonstrate(seed=3) is None
    robot.task.success.return_value = True, True
    robot.scenes.clear()
    shown = env.demonstrate(seed=4)
    assert (len(shown.frames), shown.descriptions, shown.clip_planes) == (2, ["do it"], {"front": (1, 9)})
    env.reset(seed=4)
    assert robot.scenes[0] == robot.scenes[-1]


def test_a_failed_call_that_rlbench_swallows_is_no_failed_expert(robot, make_env):
    from pyrep.backend import sim

    robot.task.get_waypoints()[0].get_path.side_effect = lambda: sim._check_return(-1)
    with pytest.raises(RuntimeError) as fault:
        make_env().demonstrate(seed=0)
    assert str(fault.value) == str(double.failed_call())


def test_rlbench_calls_back_while_the_arm_moves(robot, make_env, monkeypatch):
    monkeypatch.setattr("armkit.envs.coppelia.session.Session.video_frame", lambda self: None)
    robot.arm.get_path().step.side_effect = [False, False, True]
    env, frames = make_env(), []
    env.reset(seed=0)
    env.record(frames.append)
    env.step(POSE)
    assert len(frames) == 3 + 1


def test_rlbench_reads_the_demos_that_we_record(tmp_path):
    from rlbench.observation_config import CameraConfig, ObservationConfig
    from rlbench.utils import get_stored_demos

    generate_demos("reach_target", 1, tmp_path, resolution=(32, 32))
    [ours] = load_demos(tmp_path)
    cameras = {f"{name}_camera": CameraConfig(mask=False, image_size=(32, 32)) for name in ours.cameras}
    [theirs] = get_stored_demos(1, False, str(tmp_path), 0, "reach_target", ObservationConfig(**cameras))
    assert (len(theirs), len(cameras)) == (len(ours), 5)
    for name in ours.cameras:
        for kind in ("rgb", "point_cloud"):
            key = f"{name}_{kind}"
            np.testing.assert_allclose(getattr(theirs[-1], key), ours[-1][key].transpose(1, 2, 0), atol=1e-5)
