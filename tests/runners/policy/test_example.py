import runpy

import numpy as np

from armkit.envs.backends import create_env
from armkit.envs.config import EnvConfig
from armkit.runners.policy.loading import load_policy
from tests.runners.policy.stand_alone import policy_for
from tests.runners.policy.test_acting import SPEC, FixedAgent


def test_the_robot_example_moves_inside_the_workspace(finished, pytestconfig, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["robot.py", str(finished)])
    runpy.run_path(str(pytestconfig.rootpath / "examples" / "robot.py"), run_name="__main__")
    *moves, verdict = capsys.readouterr().out.splitlines()
    assert moves and verdict in ("Succeeded", "Failed")
    positions = np.array([move.split()[2:5] for move in moves], float)
    bounds = load_policy(finished).spec.scene_bounds
    assert (positions >= bounds[:3]).all() and (positions <= bounds[3:]).all()


def test_the_examples_sensor_shows_the_policy_the_points_that_it_was_trained_on(pytestconfig):
    example = runpy.run_path(str(pytestconfig.rootpath / "examples" / "robot.py"))
    agent = FixedAgent()
    example["run_episode"](policy_for(agent, SPEC), example["SimulatedRobot"](scene=3))
    trained_on = create_env(EnvConfig(task="reach_target", camera_resolution=(32, 32))).reset(seed=3)
    errors = np.abs(agent.seen[0]["front_point_cloud"][0, -1].numpy() - trained_on["front_point_cloud"])
    assert np.nanquantile(errors, 0.95) < 0.001
