import os
import random
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from armkit.envs.backends import check_demos, create_env
from armkit.envs.config import EnvConfig
from armkit.envs.recording import cached_demos
from armkit.helpers.demos.keypoints import keypoint_discovery
from armkit.helpers.demos.layout import DemoOrigin
from armkit.helpers.demos.reading import load_demos
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import SUCCESS_REWARD
from armkit.helpers.seeds import DEMO_ATTEMPTS, scene_seed
from tests.envs.coppelia import double
from tests.envs.coppelia.double import state
from tests.helpers.demos.synthetic import TABLE_Z, look_at, write_episode

POSE = np.array([0.2, 0.0, 0.8, 0, 1, 0, 0, 1])
LIVE = EnvConfig(backend="coppelia", task="open_drawer", camera_resolution=(32, 32), demos=2)


def served():
    return load_demos(os.environ["DOUBLE_EPISODE"], cameras=["front"])[0]


def assert_same(live, stored):
    assert live.keys() == stored.keys()
    for key in live:
        assert_allclose(live[key], stored[key], atol=2e-6, err_msg=key)


def follow_keypoints(env, demo):
    assert_same(env.reset(seed=0), demo[0])
    results = [env.step(demo.action(frame)) for frame in keypoint_discovery(demo)]
    assert [(r.reward, r.terminated, r.invalid) for r in results[:-1]] == [(0, False, False)] * (
        len(results) - 1
    )
    assert (results[-1].reward, results[-1].terminated) == (SUCCESS_REWARD, True)
    assert_same(results[-1].observation, demo[-1])


def test_live_frames_equal_stored_ones_and_the_keypoints_succeed(fork, make_env):
    env = make_env()
    assert env.fork == fork
    follow_keypoints(env, served())
    assert_allclose(env.reset(seed=0)["front_point_cloud"][2], TABLE_Z, atol=1e-5)
    assert [list(action[8:]) for action in state.actions] == [[1.0] if fork == "PerAct" else []] * 2


@pytest.mark.parametrize("episode", ["upstream/reach_target/variation0", "peract/open_drawer/all_variations"])
def test_frames_recorded_in_coppeliasim(fork, make_env, check_data, monkeypatch, episode):
    monkeypatch.setenv("DOUBLE_EPISODE", str(check_data / "rlbench" / episode / "episodes/episode0"))
    env, demo = make_env(camera_resolution=(128, 128)), served()
    follow_keypoints(env, demo)
    assert np.median(env.reset_to_demo(demo)["front_point_cloud"][2, 100:]) == pytest.approx(
        TABLE_Z, abs=1e-3
    )
    assert state.scenes[-1][0] == demo.variation


def test_observations_have_the_form_of_the_embedded_simulators(install, make_env):
    install()
    with closing(create_env(EnvConfig(camera_resolution=(32, 32)))) as embedded:
        ours, theirs = (
            {key: (value.shape, value.dtype) for key, value in env.reset(seed=0).items()}
            for env in (embedded, make_env())
        )
    assert ours == theirs


def test_only_the_chosen_cameras_are_rendered(install, make_env):
    install()
    make_env(render_mode="opengl3").reset(seed=0)
    cameras = {name: getattr(state.obs_config, f"{name}_camera") for name in double.CAMERAS}
    assert [name for name, c in cameras.items() if c.rgb or c.depth or c.point_cloud or c.mask] == ["front"]
    assert cameras["front"].render_mode is double.RenderMode.OPENGL3


def test_a_seed_names_a_scene_and_leaves_the_global_generators_alone(fork, make_env):
    env = make_env(variation=1)
    np.random.seed(7)
    random.seed(7)
    for seed in (5, 5 + 2**32, 5):
        env.reset(seed=seed)
        env.step(POSE)
    first, other, again = state.scenes
    assert first == again and first[0] == other[0] == 1
    assert first[1] != other[1] and first[2] != other[2]
    assert np.random.uniform() == np.random.RandomState(7).uniform()
    assert random.random() == random.Random(7).random()


def test_with_all_variations_the_seed_picks_one(install, make_env):
    install()
    env = make_env(variation="all")
    for seed in [*range(15)] * 2:
        env.reset(seed=seed)
    assert {scene[0] for scene in state.scenes} == {0, 1, 2}
    assert state.scenes[:15] == state.scenes[15:]


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({0: 10, 1: 10, 2: 10}, None),
        ({4: 0}, None),
        ({1: np.nan}, None),
        ({7: np.nan}, None),
        ({2: double.OUT_OF_REACH_Z + 0.05}, None),
        ({}, double.IKError()),
        ({}, double.ConfigurationPathError()),
    ],
)
def test_an_invalid_action_ends_the_episode(install, make_env, change, fault):
    install()
    env, action = make_env(), POSE.copy()
    action[list(change)] = list(change.values())
    state.faults["step"] = [fault] if fault else []
    start = env.reset(seed=0)
    result = env.step(action)
    assert (result.invalid, result.terminated, result.reward) == (True, True, 0)
    assert_same(result.observation, start)
    with pytest.raises(ArmkitError, match="reset"):
        env.step(POSE)


def test_a_loose_action_is_tidied_and_a_broken_rule_is_no_success(install, make_env):
    install()
    env = make_env()
    env.reset(seed=0)
    with pytest.raises(ArmkitError, match="shape"):
        env.step(POSE[:7])
    result = env.step([0.4, -0.45, 0.8, 0, 3, 0, 0, 1.1])
    assert_array_equal(state.actions[0][3:], [0, 1, 0, 0, 1])
    assert (result.reward, result.terminated, result.invalid) == (0, True, False)


def test_a_failed_placement_is_tried_again_but_not_for_ever(install, make_env):
    install()
    env = make_env()
    state.faults["reset"] = [double.TaskEnvironmentError()]
    env.reset(seed=0)
    state.faults["reset"] = [double.TaskEnvironmentError()] * 10
    with pytest.raises(ArmkitError, match="could not place open_drawer"):
        env.reset(seed=0)


def test_reset_to_a_stored_demo_restores_its_variation_and_draw(fork, make_env, their_demos):
    env = make_env()
    for demo in load_demos(their_demos):
        env.reset_to_demo(demo)
    env.reset(seed=0)
    assert [scene[:2] for scene in state.scenes[:2]] == [
        (2, np.random.RandomState(i).uniform()) for i in (0, 1)
    ]
    assert state.scenes[2][0] == 0
    with pytest.raises(ArmkitError, match="recorded in CoppeliaSim"):
        env.reset_to_demo(replace(demo, origin=DemoOrigin("mujoco", "open_drawer", 1, 0)))
    with pytest.raises(ArmkitError, match=r"rlbench\.variation=2"):
        check_demos(LIVE, [demo])


KEY = np.arange(624, dtype=np.uint32)


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ({}, "random_seed"),
        ({"random_seed": 42}, "random_seed"),
        ({"random_seed": ("MT19937", KEY[:5], 0, 0, 0.0)}, "random_seed"),
        ({"random_seed": ("MT19937", 0 * KEY, 0, 0, 0.0)}, "random_seed"),
        ({"random_seed": ("MT19937", KEY, 10**6, 0, 0.0)}, "random_seed"),
        ({"random_seed": ("MT19937", KEY, 0, 0, 0.0), "num_reset_attempts": 0}, "num_reset_attempts"),
    ],
)
def test_a_demo_that_does_not_say_its_scene_is_named(install, make_env, tmp_path, stored, message):
    install()
    (demo,) = load_demos(write_episode(tmp_path / "episode0", **stored))
    with pytest.raises(ArmkitError, match=rf"episode0/low_dim_obs\.pkl.*{message}"):
        make_env().reset_to_demo(demo)


def test_a_video_shows_the_motion_until_it_is_stopped(fork, make_env):
    env, frames = make_env(), []
    env.record(frames.append)
    env.reset(seed=0)
    env.step(POSE)
    env.record(None)
    env.step(POSE)
    assert len(frames) == 1 + double.PHYSICS_STEPS + 1
    assert (frames[0].shape, frames[0].dtype, list(frames[0][0, 0])) == (
        (256, 384, 3),
        np.uint8,
        [255, 51, 0],
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "open_draw"}, "Did you mean 'open_drawer'"),
        ({"cameras": ("frnt",)}, "Did you mean 'front'"),
        ({"render_mode": "opengl4"}, "rlbench.render_mode"),
        ({"variation": 3}, "variations 0 to 2"),
        ({"variation": "some"}, "rlbench.variation"),
    ],
)
def test_bad_settings_are_explained_and_leave_nothing_running(install, make_env, settings, message):
    install()
    with pytest.raises(ArmkitError, match=message):
        make_env(**settings).reset(seed=0)
    assert not state.running


def test_one_simulator_runs_at_a_time(install, make_env):
    install()
    first, second = make_env(), make_env()
    assert state.launches == 0
    first.reset(seed=0)
    with pytest.raises(ArmkitError, match="only once"):
        second.reset(seed=0)
    first.close()
    second.reset(seed=0)
    first.close()
    assert state.running == 1


def test_live_demos_are_recorded_once_and_lead_back_to_their_scenes(fork, make_env):
    config = replace(LIVE, variation="all")
    state.faults["get_demo"] = [double.DemoError()]
    path = cached_demos(config, seed=0)
    assert cached_demos(config, seed=0) == path
    assert (state.launches, state.running) == (1, 0)
    demos, (failed, *recorded) = load_demos(path), state.scenes
    assert len(demos) == 2
    check_demos(config, demos)
    env = make_env()
    for demo in demos:
        assert_same(demo[-1], served()[-1])
        env.reset_to_demo(demo)
        assert state.scenes[-1] in recorded and state.scenes[-1] != failed
    assert state.scenes[-1] != state.scenes[-2]
    env.close()
    assert cached_demos(replace(config, variation=1), seed=0) != path


@pytest.mark.parametrize(
    ("fault", "message", "launches"),
    [
        (double.DemoError(), "expert of open_drawer failed in 10 scenes", 1),
        (RuntimeError("Should not be here."), "expert of open_drawer failed in 10 scenes", 1),
        (double.failed_call(), "^CoppeliaSim failed 3 times while recording.*V-REP side.*doctor", 3),
    ],
)
def test_recording_that_always_fails_blames_the_right_part(install, tmp_path, fault, message, launches):
    install()
    state.faults["get_demo"] = [fault] * 100
    with pytest.raises(ArmkitError, match=message):
        cached_demos(LIVE, seed=0)
    assert (state.launches, state.running) == (launches, 0)
    assert not list((tmp_path / "cache").glob("demos/*/*"))


@pytest.mark.parametrize("call", ["launch", "get_task", "reset", "get_demo"])
def test_recording_restarts_after_a_failed_call_and_keeps_the_scene(fork, call):
    state.faults |= {call: [double.failed_call()] * 2, "shutdown": [double.failed_call()]}
    seeds = [demo.origin.seed for demo in load_demos(cached_demos(LIVE, seed=0))]
    assert seeds == [scene_seed("demo", 0, index) for index in (0, DEMO_ATTEMPTS)]
    assert (state.launches, state.running) == (3, 0)


@pytest.mark.parametrize("call", ["launch", "get_task", "reset", "step"])
def test_a_failed_call_is_no_users_mistake_and_another_simulator_can_start(install, make_env, call):
    install()
    state.faults |= {call: [double.failed_call()], "shutdown": [double.failed_call()]}
    with pytest.raises(RuntimeError, match="V-REP side"), closing(make_env()) as env:
        env.reset(seed=0)
        env.step(POSE)
    follow_keypoints(make_env(), served())


def test_black_frames_stop_an_episode_and_are_not_cached(install, make_env, monkeypatch, tmp_path):
    install()
    monkeypatch.setenv("DOUBLE_HAS_NO_GL", "1")
    for start in (lambda: cached_demos(LIVE, seed=0), lambda: make_env().reset(seed=0)):
        with pytest.raises(ArmkitError, match=r"black frames.*libgl1-mesa-dri"):
            start()
    assert state.launches == 2 and not list((tmp_path / "cache").glob("demos/*/*"))


def test_black_demos_are_refused_by_this_backend_only(tmp_path):
    task = tmp_path / "open_drawer"
    write_episode(task / "variation0/episodes/episode0", rgb=np.zeros((32, 32, 3), np.uint8))
    with pytest.raises(ArmkitError, match=r"episode0 has black frames.*remove the folder open_drawer"):
        check_demos(LIVE, load_demos(task))
    check_demos(replace(LIVE, backend="none"), load_demos(task))


def test_a_dull_view_is_not_blank(install, make_env, monkeypatch, tmp_path):
    install()
    cameras = dict.fromkeys(("wrist", "front"), look_at())
    episode = write_episode(tmp_path / "dull", cameras=cameras, rgb=np.ones((32, 32, 3), np.uint8))
    Image.new("RGB", (32, 32)).save(episode / "wrist_rgb/0.png")
    monkeypatch.setenv("DOUBLE_EPISODE", str(episode))
    assert not make_env(cameras=tuple(cameras)).reset(seed=0)["wrist_rgb"].any()
    check_demos(LIVE, load_demos(episode))


def test_it_says_that_episodes_may_not_repeat(fork, make_env, caplog):
    with caplog.at_level("INFO", logger="armkit"):
        make_env().reset(seed=0)
    assert "episodes may not repeat" in caplog.text
