import json

import numpy as np
import pytest
from PIL import Image

from armkit.helpers.demos.inspection import DemoSettings, contact_sheet, format_table
from armkit.helpers.errors import ArmkitError
from tests.helpers.demos.synthetic import arm_states, inspect, look_at, write_episode

GRASP, END = (arm_states()[frame]["gripper_pose"][:3] for frame in (4, 7))


@pytest.fixture
def episode(tmp_path):
    """Its wrist camera starts by looking at the first keypoint, then looks away."""
    wrist = [look_at(target=GRASP)] + [look_at(target=(1.3, -0.6, 0.75))] * 7
    cameras = {"front": look_at(target=END), "wrist": wrist}
    return write_episode(tmp_path / "push/variation1/episodes/episode0", cameras=cameras)


def test_the_document_lists_every_task_with_pixels_as_the_agent_is_taught_them(tmp_path, episode):
    write_episode(tmp_path / "wipe/variation0/episodes/episode0")
    document = json.loads(json.dumps(inspect(tmp_path)))
    assert document["format_version"] == 1
    assert [entry["task"] for entry in document["episodes"]] == ["push", "wipe"]
    assert document["episodes"][0] == {
        "path": str(episode),
        "task": "push",
        "variation": 1,
        "frames": 8,
        "cameras": ["front", "wrist"],
        "resolutions": {"front": [32, 32], "wrist": [32, 32]},
        "needs_depth_scale": False,
        "keypoints": [4, 7],
        "pixels": {"front": [[15, 15], [16, 16]], "wrist": [[16, 16], None]},
    }


def test_the_table_marks_and_counts_what_is_out_of_view(episode):
    _, front, wrist, _, summary, *_ = format_table(inspect(episode)).splitlines()
    assert " ".join(front.split()) == "push 1 episode0 8 4 7 front 32x32 (15, 15) (16, 16)"
    assert " ".join(wrist.split()) == "wrist 32x32 (16, 16) -"
    assert "1 of 4 pixel targets" in summary


def test_sensor_depth_can_be_inspected_before_its_unit_is_known(tmp_path):
    write_episode(tmp_path, depth=np.full((32, 32), 1000, np.uint16))
    assert "set rlbench.depth_scale" in format_table(inspect(tmp_path))


def test_every_broken_episode_is_named_even_for_frames_that_training_skips(tmp_path):
    paths = [write_episode(tmp_path / f"episode{n}") for n in range(3)]
    (paths[0] / "front_depth/3.png").write_bytes(b"junk")
    (paths[2] / "low_dim_obs.pkl").unlink()
    with pytest.raises(ArmkitError, match=r"2 of 3 .*\n.*episode0/front_depth/3\.png.*\n.*episode2/low_dim"):
        inspect(tmp_path)


def test_the_sheet_rings_the_target_and_crosses_one_out_of_view(tmp_path, episode):
    contact_sheet(inspect(episode), DemoSettings(), tmp_path / "new/sheet.png")
    sheet = np.array(Image.open(tmp_path / "new/sheet.png"))

    def where(colour):
        return np.argwhere((sheet == colour).all(axis=-1))

    first_tile = where((200, 100, 0))[0]
    ring = where((0, 255, 255)) - first_tile
    assert ring[(ring < 256).all(axis=1)].mean(axis=0) == pytest.approx([15.5 * 8] * 2, abs=1)
    assert len(where((255, 60, 60))) > 0
    assert {frame for frame in range(8) if len(where((200, 100, frame))) > 1000} == {0, 4, 7}


@pytest.mark.parametrize(
    ("name", "message"), [("sheet.jpg", r"end in \.png"), ("file/sheet.png", "Cannot write")]
)
def test_a_bad_place_for_the_sheet_is_refused(tmp_path, episode, name, message):
    (tmp_path / "file").touch()
    with pytest.raises(ArmkitError, match=message):
        contact_sheet(inspect(episode), DemoSettings(), tmp_path / name)
