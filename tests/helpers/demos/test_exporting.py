import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import armkit
from armkit.helpers.lens import Lens
from tests.helpers.demos.importing.recordings import assert_same, observations, with_hole


def assert_round_trip(commands, path):
    originals = sorted(armkit.load_demos(path), key=lambda demo: demo.variation)
    demos = commands.imported(commands.result("export", path, "--format lerobot"))
    for demo, original in zip(demos, originals, strict=True):
        for camera in original.cameras:
            assert_same(demo, list(original), camera=camera, colour=3)
        assert armkit.keypoint_discovery(demo) == armkit.keypoint_discovery(original)
        assert (demo.descriptions, demo.variation, demo.lenses) == (
            original.descriptions,
            original.variation,
            original.lenses,
        )
        assert demo.arm.keys() == original.arm.keys()
        for key in demo.arm:
            assert_allclose(demo.arm[key], original.arm[key], atol=1e-6)


def test_simulated_demos_come_back_with_no_flag(commands, wine_demos):
    assert_round_trip(commands, wine_demos / "stack_wine/variation0/episodes/episode1")


def test_rlbenchs_demos_come_back_with_no_flag(commands, check_data):
    assert_round_trip(commands, check_data / "rlbench/peract")


def test_holes_widths_lenses_variations_odd_sizes_and_any_text_come_back(commands, tmp_path):
    lens = {"front_undistorted": True, "front_lens": Lens("plumb_bob", (0.1, 0, 0, 0)).as_array()}
    for variation, sentences in ((3, []), (1, ['=wipe "the" café, {fast}', "clean it"])):
        frames = [
            {
                key.replace("front", "depth/cam_rgb"): value
                for key, value in (
                    frame | lens | {key: frame[key][:29, :39] for key in ("front_rgb", "front_depth")}
                ).items()
            }
            | {"gripper_open": 80 - 50 * frame["gripper_open"]}
            for frame in with_hole(observations(20))
        ]
        armkit.write_demo(tmp_path / "data", frames, task="wipe", variation=variation, descriptions=sentences)
    assert_round_trip(commands, tmp_path / "data")


def test_its_indices_actions_and_statistics_are_as_lerobot_expects(commands, tmp_path):
    for count in (12, 35):
        armkit.write_demo(tmp_path / "data", observations(count), task="wipe", descriptions=f"wipe {count}")
    out = commands.result("export", tmp_path / "data", "--fps 10 --json")
    assert json.loads(commands.printed.out)["frames"] == 47
    info, stats = (json.loads((out / f"meta/{name}.json").read_text()) for name in ("info", "stats"))
    rows = pq.read_table(out / "data").to_pydict()
    assert rows.keys() == {key for key, feature in info["features"].items() if feature["dtype"] != "video"}
    assert rows["index"] == list(range(47)) and rows["task_index"] == [0] * 12 + [1] * 35
    assert (
        rows["timestamp"][13] == pytest.approx(0.1) and rows["action"][:11] == rows["observation.state"][1:12]
    )
    for key, reduce in (("mean", np.mean), ("std", np.std), ("min", np.min), ("max", np.max)):
        assert_allclose(stats["observation.state"][key], reduce(rows["observation.state"], axis=0), atol=1e-9)
    assert_allclose(stats["observation.images.front"]["mean"][2], [[200 / 255]])


def test_an_error_leaves_nothing_and_touches_nothing(commands, tmp_path):
    data = tmp_path / "data"
    for name in ("front", "side"):
        armkit.write_demo(data, observations(name=name), task="wipe")
    assert "episode1 differs from the first demo" in commands.refusal(data, verb="export")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data"]
    assert commands.run("export", data, out=data / "set") == 2 and "never changed" in commands.said
    assert commands.run("export", data / "wipe", out=tmp_path) == 2 and "already exists" in commands.said
