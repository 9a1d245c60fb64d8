import json
import re
import shutil

import numpy as np
import pytest

import armkit
from tests.helpers.demos.importing.recordings import CAMERA, calibrate, csv_text, observations, rows_of, save

LENS = [0.02, 0, 0, 0]


def appended(importer, flags=""):
    assert importer.run(f"--append {flags}", out=importer.out) == 0, importer.said
    return armkit.load_demos(importer.out)


def test_a_recording_that_is_there_is_left_out_whatever_its_name_and_digits(importer):
    importer.demos()
    assert len(appended(importer)) == 1
    importer.table.write_text(csv_text(np.round(rows_of(importer.frames), 4)))
    importer.episode.rename(importer.source / "monday7")
    assert len(appended(importer, "--json")) == 1
    assert "monday7 is left out: it is already there, as episode0" in importer.said
    assert json.loads(importer.printed.out)["episodes"] == []


def test_a_demo_that_does_not_remember_its_lens_is_known_too(importer):
    calibrate(importer.source, distortion=LENS)
    note = importer.demos()[0].path / "armkit.json"
    note.write_text(json.dumps({k: v for k, v in json.loads(note.read_text()).items() if k != "lenses"}))
    (demo,) = appended(importer)
    assert not demo.lenses


def test_the_same_motion_with_one_other_image_is_another_recording(importer):
    importer.demos()
    frames = observations()
    frames[7]["front_rgb"][0, 0] = 255
    save(importer.source, frames, episode="take2")
    assert len(appended(importer)) == len(importer.demos()) == 2


@pytest.mark.parametrize(
    ("before", "now", "flags", "what"),
    [
        ({}, {"intrinsics": CAMERA.intrinsics + np.diag([1, 1, 0])}, "", "calibration of camera front"),
        ({}, {"distortion": LENS}, "", "colour of camera front"),
        ({"distortion": LENS}, {}, "", "colour of camera front"),
        ({}, {}, "--depth-scale 1010", "depth of camera front"),
        ({}, {}, "--gripper-range 1 0", "gripper_open"),
    ],
)
def test_a_recording_that_would_now_be_read_otherwise_is_refused(importer, before, now, flags, what):
    calibrate(importer.source, **before)
    importer.demos()
    calibrate(importer.source, **now)
    assert importer.run(f"--append {flags}", out=importer.out) == 2
    assert re.search(f"take1 is already there as .*episode0, but the .*{what}", importer.said)
    assert len(armkit.load_demos(importer.out)) == 1


def test_a_copy_within_one_import_is_left_out(importer):
    shutil.copytree(importer.episode, importer.source / "take2")
    save(importer.source, observations(14), episode="take3")
    assert [len(demo) for demo in importer.demos("--json")] == [12, 14]
    assert "take2 is left out: it is a copy of take1" in importer.said
    assert json.loads(importer.printed.out)["episodes"][1]["source"].endswith("take3")


def test_images_that_never_change_do_not_make_recordings_copies_of_each_other(importer):
    shutil.rmtree(importer.episode)
    still = [frame | {"front_rgb": importer.frames[0]["front_rgb"]} for frame in importer.frames]
    for episode in ("take1", "take2"):
        save(importer.source, still, episode=episode)
    assert len(importer.demos("--no-calibration-check")) == len(appended(importer)) == 2
