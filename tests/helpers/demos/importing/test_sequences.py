import re
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.helpers.demos.importing.recordings import HEADER, csv_text, rows_of, save

START = 1_700_000_000
TIMES = 9.45 + 0.1 * np.arange(12)


def save_again(importer, **options):
    shutil.rmtree(importer.episode)
    save(importer.source, importer.frames, **options)


def log_poses(importer, times=TIMES, unit=1, header="time"):
    """Three rows for each image, of which only the nearest is right, and out of order."""
    rows = [
        [(START + time + lag) * unit, row[0] + (lag != 0.004), *row[1:]]
        for lag in (0.004, -0.02, 0.03)
        for time, row in zip(times, rows_of(importer.frames), strict=False)
    ]
    importer.table.write_text(csv_text(rows, [header, *HEADER]))


@pytest.mark.parametrize("name", ["{}", "{:06}", "cam2_frame_{}", "img{}_640x480"])
@pytest.mark.parametrize("suffix", [".png", ".JPG"])
def test_images_are_taken_in_the_order_of_their_numbers(importer, name, suffix):
    save_again(importer, names=[name.format(i + 1) for i in range(12)], suffix=suffix)
    for stray in ("Thumbs.db", "._1.png"):
        (importer.episode / "front_rgb" / stray).write_text("junk")
    importer.gives_the_same()
    assert "in order" in importer.said


@pytest.mark.parametrize(
    ("name", "unit", "flags"),
    [
        (lambda time: str(round(START + time, 3)), 1, ""),
        (lambda time: f"color_{(START + time) * 1e9:.0f}", 1e9, "--time-unit ns"),
        (lambda time: f"{(START + time) * 1e3:.0f}", 1, "--image-time-unit ms"),
    ],
    ids=["s", "ns", "ms and s"],
)
def test_images_named_by_time_get_the_nearest_pose(importer, name, unit, flags):
    save_again(importer, names=list(map(name, TIMES)))
    log_poses(importer, unit=unit, header="Timestamp")
    importer.gives_the_same(flags)
    assert "within 0.05 s" in importer.said
    if flags:
        assert re.search("12 of the 12 images .* no match.*--time-unit", importer.refusal("--tolerance 1e-3"))


def test_the_unit_in_a_time_column_s_name_is_used(importer):
    save_again(importer, names=[f"{(START + time) * 1e3:.0f}" for time in TIMES])
    log_poses(importer, unit=1e3, header="time [ms]")
    importer.gives_the_same()


def test_times_with_fewer_decimals_are_not_taken_for_earlier_ones(importer):
    save_again(importer, names=[f"{0.25 * i:g}" for i in range(12)])
    importer.gives_the_same()


def test_depth_may_have_its_own_times(importer):
    save_again(importer, names=[f"{START + time:.3f}" for time in TIMES])
    log_poses(importer)
    for file in (importer.episode / "front_depth").iterdir():
        file.rename(file.with_stem(f"{float(file.stem) + 0.012:.3f}"))
    importer.gives_the_same()


def test_a_few_images_with_no_pose_are_left_out_and_many_are_refused(importer):
    save_again(importer, names=[f"{START + time:.3f}" for time in TIMES])
    log_poses(importer, TIMES[:-1])
    importer.gives_the_same(frames=importer.frames[:-1])
    assert "--tolerance: 1 images" in importer.said
    log_poses(importer, TIMES[:-4])
    assert "4 of the 12 images" in importer.refusal()


def test_numbered_images_are_not_taken_for_times(importer):
    rows = [[0.9 * i, *row] for i, row in enumerate(rows_of(importer.frames))]
    importer.table.write_text(csv_text(rows, ["time", *HEADER]))
    importer.gives_the_same()


def test_depth_in_metres_needs_its_unit_said(importer):
    for i, frame in enumerate(importer.frames):
        (importer.episode / f"front_depth/frame_{i}.png").unlink()
        Image.fromarray(frame["front_depth"].astype(np.float32)).save(
            importer.episode / f"front_depth/{i}.tiff"
        )
    assert "1 for metres" in importer.refusal()
    importer.gives_the_same("--depth-scale 1")


def cut(file):
    file.write_bytes(file.read_bytes()[:-30])


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("front_rgb/frame_7.jpg", cut, "frame_7.jpg cannot be decoded"),
        ("front_depth/frame_7.png", cut, "frame_7.png cannot be decoded"),
        ("front_depth/frame_7.png", lambda file: file.unlink(), "front_depth has no image number 7"),
        ("front_depth/frame_7.png", Image.new("RGB", (40, 30)).save, "a picture of depth"),
        ("front_depth/frame_7.png", Image.new("I;16", (20, 15)).save, "is 20x15.*aligned"),
        ("front_rgb/frame_7 (1).jpg", Image.new("RGB", (40, 30)).save, r"Cannot tell .*frame_7 \(1\)"),
        ("front_rgb", shutil.rmtree, "no front_rgb folder"),
        ("poses.csv", lambda file: file.unlink(), "take1 has no CSV file"),
    ],
)
def test_a_bad_file_is_named(importer, name, damage, message):
    save_again(importer, suffix=".jpg")
    damage(importer.episode / name)
    assert re.search(message, importer.refusal())
