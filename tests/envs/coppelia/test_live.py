"""Runs only where `armkit doctor` finds rlbench.backend=coppelia ready."""

import numpy as np
import pytest

from armkit.envs.config import EnvConfig
from armkit.envs.coppelia.preflight import check_coppelia
from armkit.envs.recording import cached_demos
from armkit.helpers.demos.keypoints import keypoint_discovery
from armkit.helpers.demos.reading import load_demos
from armkit.helpers.observation import SUCCESS_REWARD


def test_a_live_demo_is_repeated_from_its_keypoints(make_env, monkeypatch, tmp_path):
    if missing := [finding.name for finding in check_coppelia() if not finding.ok]:
        pytest.skip(f"no CoppeliaSim: `armkit doctor` explains {', '.join(missing)}")
    monkeypatch.setenv("ARMKIT_CACHE", str(tmp_path))
    settings = {"backend": "coppelia", "task": "reach_target", "camera_resolution": (128, 128)}
    (demo,) = load_demos(cached_demos(EnvConfig(**settings, demos=1), seed=0))
    env, frames = make_env(**settings), []
    env.record(frames.append)

    observation = env.reset_to_demo(demo)
    assert observation.keys() == demo[0].keys()
    assert np.median(observation["front_point_cloud"][2, 100:]) == pytest.approx(0.75, abs=0.005)
    for frame in keypoint_discovery(demo):
        if (result := env.step(demo.action(frame))).terminated:
            break
    assert result.reward == SUCCESS_REWARD
    assert len(frames) > 5 and frames[0].std() > 5

    env.reset(seed=1)
    assert env.step(np.array([0.3, 0.0, 0.65, 0, 1, 0, 0, 1])).invalid
