import shutil

import pytest

from armkit.helpers.demos.reading import load_demos
from armkit.helpers.demos.selection import demo_origin
from armkit.helpers.errors import ArmkitError
from tests.helpers.demos.synthetic import arm_states, look_at, write_episode


def episodes(folder, *numbers, **options):
    return [write_episode(folder / f"episode{n}", states=arm_states(2), **options) for n in numbers]


@pytest.mark.parametrize(
    ("folder", "options", "task", "variation"),
    [
        ("push/variation3/episodes", {}, "push", 3),
        ("push/all_variations/episodes", {"variation": 2, "variation_number": 0}, "push", 2),
        ("push/all_variations/episodes", {"misc": {"variation_index": 5}}, "push", 5),
        ("push_14/variation0/episodes", {}, "push_14", 0),
        ("push_13/episodes", {"variation": 1}, "push_13", 1),
    ],
)
def test_every_layout_loads_from_every_level_in_numerical_order(tmp_path, folder, options, task, variation):
    written = episodes(tmp_path / folder, 0, 2, 10, **options)
    for level in written[0].relative_to(tmp_path).parents:
        demos = load_demos(str(tmp_path / level), task="push", variation=variation)
        assert [(d.path, d.task, d.variation) for d in demos] == [(path, task, variation) for path in written]
    assert [demo.path for demo in load_demos(written[1])] == [written[1]]
    assert demo_origin(tmp_path) is None


def test_a_relative_path_still_names_its_task(tmp_path, monkeypatch):
    monkeypatch.chdir(episodes(tmp_path / "push/variation1/episodes", 0)[0])
    assert [(demo.task, demo.variation) for demo in load_demos("..")] == [("push", 1)]


def test_episodes_outside_the_layout_fit_any_task(tmp_path):
    write_episode(tmp_path / "monday")
    assert len(load_demos(tmp_path, task="pour")) == 1


def test_stray_files_unused_cameras_and_surplus_frames_do_no_harm(tmp_path):
    path = tmp_path / "push/variation0/episodes/episode0"
    write_episode(path, states=arm_states(12))
    write_episode(path, cameras={"front": look_at(), "wrist": look_at()})
    shutil.rmtree(path / "wrist_depth")
    (path / "front_point_cloud").mkdir()
    (path.parent / "save_state.pkl").touch()
    for folder in [tmp_path, *tmp_path.rglob("*/")]:
        (folder / ".DS_Store").touch()
    (demo,) = load_demos(tmp_path)
    assert demo.cameras == ("front",)
    assert [frame["front_rgb"][2, 0, 0] for frame in demo] == list(range(8))


def test_zero_padded_frame_names(tmp_path):
    for file in list(write_episode(tmp_path).glob("front_*/*.png")):
        file.rename(file.with_name(f"{file.parent.name.removeprefix('front_')}_{int(file.stem):04d}.png"))
    assert load_demos(tmp_path)[0][5]["front_rgb"][2, 0, 0] == 5


def test_links_count_once_also_after_a_move(tmp_path):
    task = tmp_path / "old/push"
    (task / "variation1/episodes").mkdir(parents=True)
    written = episodes(task / "all_variations/episodes", 0, 1, variation=1)
    (task / "variation1/episodes/episode0").symlink_to(written[1])
    assert [demo.path for demo in load_demos(task)] == written
    assert [demo.path.resolve() for demo in load_demos(task / "variation1")] == [written[1].resolve()]
    moved = task.parent.rename(tmp_path / "new")
    assert len(load_demos(moved)) == 2
    with pytest.raises(ArmkitError, match=r"episode0 links to .*episode1, which is gone"):
        load_demos(moved / "push/variation1")


def test_mixed_variations_need_a_choice(tmp_path):
    folder = tmp_path / "drawer/all_variations/episodes"
    episodes(folder, 0, 1, variation=2)
    assert len(load_demos(tmp_path, variation=None)) == 2
    episodes(folder, 2, variation=1)
    with pytest.raises(ArmkitError, match=r"1 of variation 1, 2 of variation 2.*rlbench\.variation"):
        load_demos(tmp_path, variation=None, limit=1)
    with pytest.raises(ArmkitError, match="no demos of variation 0"):
        load_demos(tmp_path, variation=0)
    assert [demo.path.name for demo in load_demos(tmp_path, variation=1, limit=1)] == ["episode2"]
    assert [demo.variation for demo in load_demos(tmp_path, variation="all")] == [2, 2, 1]


def test_several_tasks_need_a_choice(tmp_path):
    for task in ("push", "push_1", "lift_1", "lift_2"):
        episodes(tmp_path / task / "variation0/episodes", 0)
    assert [demo.task for demo in load_demos(tmp_path, task="push")] == ["push"]
    for task, message in [
        (None, "several tasks"),
        ("lift", "lift_1, lift_2"),
        ("psuh", "Did you mean 'push'"),
    ]:
        with pytest.raises(ArmkitError, match=message):
            load_demos(tmp_path, task=task)


def test_episodes_past_the_limit_are_not_opened(tmp_path):
    written = episodes(tmp_path / "push/variation0/episodes", 0, 1)
    (written[1] / "low_dim_obs.pkl").unlink()
    assert len(load_demos(tmp_path, variation=None, limit=1)) == 1
    with pytest.raises(ArmkitError, match=r"episode1/low_dim_obs\.pkl is missing"):
        load_demos(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": 2}, r"only 1 that fit.*rlbench\.demos=1"),
        ({"limit": 0}, "at least 1"),
        ({"cameras": ["frnt"]}, "frnt_rgb is missing.*Did you mean 'front'"),
        ({"cameras": []}, "at least one camera"),
        ({"resolution": 64}, r"\(width, height\)"),
        ({"resolution": (64, 0)}, r"\(width, height\)"),
        ({"depth_scale": 0}, "above 0"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, message):
    with pytest.raises(ArmkitError, match=message):
        load_demos(write_episode(tmp_path), **options)


def test_a_path_without_demos_is_refused(tmp_path):
    with pytest.raises(ArmkitError, match="No demos in"):
        load_demos(tmp_path)
    with pytest.raises(ArmkitError, match="is not a folder"):
        load_demos(tmp_path / "absent")
