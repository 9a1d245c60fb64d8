"""One contract for every backend that can run here: built in, the example's, and a user's of each kind."""

from contextlib import closing
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import armkit
from armkit.conf.compose import compose_config
from armkit.envs.backends import all_backends, check_demos, create_env, is_own
from armkit.envs.checks.environment import check_environment
from armkit.envs.protocol import record
from armkit.envs.recording import cached_demos
from armkit.helpers.observation import read_frame
from tests.envs import bench
from tests.envs.coppelia.conftest import install  # noqa: F401

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "own_robot.py")
ON_THE_BENCH = [f"{key}={value}" for key, value in bench.SETTINGS.items()]
BENCHMARKS = ("metaworld", "robosuite")
SETTINGS = {
    "mujoco": ["rlbench.task=open_drawer"],
    "coppelia": ["rlbench.task=open_drawer"],
    "metaworld": ["rlbench.task=pick-place-v3"],
    "robosuite": ["rlbench.task=square"],
    EXAMPLE: ["rlbench.cameras=[kinect]", "rlbench.scene_bounds=[-0.5,0,-0.15,0.5,1,0.85]"],
    f"{bench.FILE}:make_env": ON_THE_BENCH,
    f"{bench.FILE}:GymBench": ON_THE_BENCH,
    f"{bench.FILE}:SIMULATED": [],
}


@pytest.fixture(params=SETTINGS, ids=lambda name: Path(name).name)
def run(request, tmp_path, monkeypatch):
    name = request.param
    # The stand-in for CoppeliaSim and the example are both made of the embedded simulator.
    installed = [benchmark for benchmark in BENCHMARKS if any(distributions(name=benchmark))]
    if bench.FILE not in name and name not in installed and (installed or name in BENCHMARKS):
        pytest.skip("Meta-World, robosuite and the embedded simulator each have an environment of their own")
    if name == "coppelia":
        request.getfixturevalue("install")()
    monkeypatch.setenv("ARMKIT_CACHE", str(tmp_path / "cache"))
    small = ["rlbench.camera_resolution=[32,32]", "rlbench.demos=1"]
    return compose_config([f"rlbench.backend={name}", *SETTINGS[name], *small])


@pytest.fixture
def env(run):
    with closing(create_env(run.rlbench, run.backend)) as env:
        yield env


def test_no_built_in_backend_is_left_out():
    assert {name for name, backend in all_backends().items() if backend.has_env} <= SETTINGS.keys()


def test_it_passes_what_a_users_environment_is_checked_for(run):
    findings = check_environment(run.backend, run.rlbench, finds_cameras=False)
    assert [finding for finding in findings if not finding.ok] == []
    assert {"moving", "gripping", "seeds", "calibration"} <= {finding.name for finding in findings}
    assert run.recipe == run.backend.recipe


def test_a_policy_can_read_it_and_a_pose_outside_the_bounds_ends_an_episode(run, env):
    frame = read_frame(env.reset(seed=0), 0, run.observation_spec)
    assert frame[f"{run.rlbench.cameras[0]}_point_cloud"].shape == (3, 32, 32)
    for wrong in (9.0, np.nan):
        env.reset(seed=0)
        result = env.step(np.array([wrong, 0, 1, 0, 1, 0, 0, 1]))
        assert (result.invalid, result.terminated, result.success) == (True, True, False)


def test_recording_a_video_changes_no_outcome(run, env):
    ends, frames = [], []
    for sink in (None, frames.append):
        record(env, sink)
        start = env.reset(seed=3)["gripper_pose"]
        ends.append(env.step(np.append(start, 1) - 0.03 * np.eye(8)[2]).observation["gripper_pose"])
    assert_allclose(*ends, atol=1e-9)
    assert all(frame.dtype == np.uint8 and frame.shape[2:] == (3,) for frame in frames)


def test_its_experts_demo_is_its_own_and_succeeds_from_the_keypoints(run):
    backend, config = run.backend, run.rlbench
    if backend.expert is None:
        with pytest.raises(armkit.ArmkitError, match="needs stored demos"):
            cached_demos(config, seed=0, backend=backend)
        return
    assert config.task in backend.tasks()
    (demo,) = armkit.load_demos(cached_demos(config, seed=0, backend=backend))
    assert is_own(backend, demo.origin)
    check_demos(config, [demo], backend)
    for other in all_backends().values():
        if other.has_env and backend.owns and other is not backend:
            with pytest.raises(armkit.ArmkitError, match=f"Use rlbench.backend={backend.name}"):
                check_demos(config, [demo], other)
    with closing(create_env(config, backend)) as env:
        start = env.reset_to_demo(demo) if backend.restores_scenes else env.reset(seed=demo.origin.seed)
        depth = f"{config.cameras[0]}_depth"
        assert_allclose(start[depth], demo[0][depth], atol=1e-3)
        for frame in armkit.keypoint_discovery(demo):
            result = env.step(demo.action(frame))
            assert not (result.truncated or result.invalid)
            if result.success:
                break
    assert result.success
