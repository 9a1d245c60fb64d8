import errno
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from armkit.envs.backends import check_demos, create_env
from armkit.envs.config import RLBENCH_CAMERAS, EnvConfig
from armkit.envs.recording import cached_demos
from armkit.helpers.demos.keypoints import keypoint_discovery
from armkit.helpers.demos.reading import load_demos
from armkit.helpers.errors import ArmkitError
from tests.envs.experts import generate_demos

SMALL = EnvConfig(task="reach_target", demos=2, camera_resolution=(16, 12))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ARMKIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("task", ["reach_target", "take_lid_off_saucepan"])
def test_discovery_finds_one_keypoint_per_waypoint(task):
    config = replace(SMALL, task=task, demos=8)
    env = create_env(config)
    for demo in load_demos(cached_demos(config, seed=0)):
        env.reset(seed=demo.origin.seed)
        found = np.array([demo.action(frame) for frame in keypoint_discovery(demo)])
        waypoints = np.array(env.task.waypoints(env.world))
        assert_allclose(found[:, [0, 1, 2, 7]], waypoints[:, [0, 1, 2, 7]], atol=1e-3)


def test_a_stored_frame_is_the_live_observation(tmp_path):
    (demo,) = load_demos(generate_demos("reach_target", 1, tmp_path, resolution=(16, 12)))
    live = create_env(replace(SMALL, cameras=RLBENCH_CAMERAS)).reset(seed=demo.origin.seed)
    assert demo[0].keys() == live.keys()
    for key, value in demo[0].items():
        assert_allclose(value, live[key], atol=1e-5, err_msg=key)


def test_existing_demos_are_not_overwritten(tmp_path):
    options = {"cameras": ["front"], "resolution": (8, 8)}
    folder = generate_demos("reach_target", 1, tmp_path, **options)
    before = load_demos(folder)[0].action(-1)
    with pytest.raises(ArmkitError, match="already holds demos"):
        generate_demos("reach_target", 2, tmp_path, seed=1, **options)
    (demo,) = load_demos(folder)
    assert_array_equal(demo.action(-1), before)


def test_the_cache_is_reused_only_for_the_same_demos():
    path = cached_demos(SMALL, seed=0)
    written = path.stat().st_mtime_ns
    assert cached_demos(replace(SMALL, episode_length=3), seed=0).stat().st_mtime_ns == written
    changes = ({"demos": 1}, {"cameras": ("wrist",)}, {"camera_resolution": (12, 16)})
    others = {cached_demos(replace(SMALL, **change), seed=0) for change in changes}
    assert len({path, cached_demos(SMALL, seed=1), *others}) == 5


def test_the_cache_of_an_earlier_release_is_still_found(cache):
    earlier = cache / "demos/v1-front+wrist-16x12-2demos-seed3/reach_target"
    earlier.mkdir(parents=True)
    assert cached_demos(replace(SMALL, cameras=("wrist", "front")), seed=3) == earlier


def test_two_runs_can_fill_the_cache_at_once():
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: cached_demos(SMALL, seed=0), range(2))
    assert first == second
    assert len(load_demos(first)) == 2
    assert list(first.parent.iterdir()) == [first]


def test_the_cache_follows_xdg(tmp_path, monkeypatch):
    monkeypatch.delenv("ARMKIT_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cached_demos(SMALL, seed=0).is_relative_to(tmp_path / "armkit")


def test_an_unusable_cache_is_explained(cache):
    cache.write_text("a file")
    with pytest.raises(ArmkitError, match="ARMKIT_CACHE"):
        cached_demos(SMALL, seed=0)


@pytest.fixture
def homeless(tmp_path, monkeypatch):
    """A user with no HOME and no entry in passwd. Returns where the cache should then be."""
    for name in ("ARMKIT_CACHE", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path / f"armkit-cache-{os.getuid()}"


@pytest.mark.parametrize("home", [None, "/dev/null/home", "/proc"], ids=["unset", "missing", "read-only"])
def test_the_cache_needs_no_home(homeless, monkeypatch, home):
    if home:
        monkeypatch.setenv("HOME", home)
    path = cached_demos(SMALL, seed=0)
    assert path.is_relative_to(homeless) and cached_demos(SMALL, seed=0) == path
    assert len(load_demos(path)) == 2 and list(homeless.parent.iterdir()) == [homeless]
    monkeypatch.setenv("ARMKIT_CACHE", "~no-such-user/cache")
    with pytest.raises(ArmkitError, match="full path"):
        cached_demos(SMALL, seed=0)


@pytest.mark.parametrize("linked", [False, True])
def test_a_temporary_cache_that_others_can_change_is_not_used(homeless, tmp_path, linked):
    if linked:
        (tmp_path / "elsewhere").mkdir(mode=0o700)
        homeless.symlink_to(tmp_path / "elsewhere")
    else:
        homeless.mkdir()
        homeless.chmod(0o777)
    assert len(load_demos(cached_demos(SMALL, seed=0))) == 2
    assert not list(homeless.iterdir())


def test_a_full_disk_is_explained_and_leaves_no_part_of_a_recording(cache, tmp_path, monkeypatch):
    def write_bytes(path, data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("pathlib.Path.write_bytes", write_bytes)
    with pytest.raises(ArmkitError, match=r"No space left on device\. Set ARMKIT_CACHE"):
        cached_demos(SMALL, seed=0)
    with pytest.raises(ArmkitError, match="episodes: No space left on device"):
        generate_demos("reach_target", 1, tmp_path / "out", resolution=(8, 8))
    assert not [*cache.glob("demos/*/*"), *tmp_path.glob("out/*/*/episodes/*")]


def test_demos_must_belong_to_the_simulator():
    (demo,) = load_demos(cached_demos(replace(SMALL, demos=1), seed=0))
    foreign = replace(demo, origin=None)
    outdated = replace(demo, origin=replace(demo.origin, task_version=demo.origin.task_version + 1))
    check_demos(SMALL, [demo])
    check_demos(replace(SMALL, backend="coppelia"), [foreign])
    check_demos(replace(SMALL, backend="none"), [demo, foreign, outdated])
    for config, wrong, message in (
        (SMALL, foreign, "rlbench.backend=none"),
        (SMALL, outdated, "Record it again"),
        (replace(SMALL, backend="coppelia"), demo, "rlbench.backend=mujoco"),
        (replace(SMALL, task="take_lid_off_saucepan"), demo, "rlbench.task=reach_target"),
    ):
        with pytest.raises(ArmkitError, match=message):
            check_demos(config, [demo, wrong])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "take_lid_off"}, "Did you mean 'take_lid_off_saucepan'"),
        ({"task": "close_jar"}, "other tasks need rlbench.backend=coppelia"),
        ({"cameras": ("frnt",)}, "Did you mean 'front'"),
        ({"cameras": ("front", "front")}, "rlbench.cameras"),
        ({"backend": "coppelia"}, "rlbench.backend=none"),
        ({"backend": "none"}, "no simulator"),
        ({"backend": "mujuco"}, "Did you mean 'mujoco'"),
        ({"demos": 0}, "rlbench.demos"),
        ({"episode_length": 0}, "rlbench.episode_length"),
        ({"camera_resolution": (64, 0)}, "rlbench.camera_resolution"),
        ({"camera_resolution": (4097, 1)}, "1 to 4096"),
        ({"camera_resolution": 64}, "rlbench.camera_resolution"),
        ({"scene_bounds": (0, 0, 0, 1, 1, 0)}, "rlbench.scene_bounds"),
        ({"variation": 4}, "rlbench.variation"),
    ],
)
def test_bad_settings_are_explained(settings, message):
    with pytest.raises(ArmkitError, match=message):
        create_env(replace(SMALL, **settings))
