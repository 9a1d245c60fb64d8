import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import armkit
from armkit.helpers.demos.pickles import read_pickle
from tests.helpers.demos.importing.recordings import HEADER, csv_text, observations, rows_of, save


def contents(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")
    }


def test_it_says_how_it_reads_ends_with_the_inspection_and_leaves_its_source_alone(importer):
    before = contents(importer.source)
    demo = importer.gives_the_same("--variation 2 --description wipe")
    assert contents(importer.source) == before
    assert demo.path == importer.out / "wipe/variation2/episodes/episode0"
    assert read_pickle(demo.path / "variation_descriptions.pkl") == ["wipe"]
    assert sorted(path.name for path in demo.path.parents[1].iterdir()) == ["episodes", "sheet.png"]
    for assumed in (
        "in m (--position-unit)",
        "quaternion xyzw",
        "camera-to-world",
        "front 1000 (--depth-scale)",
    ):
        assert assumed in importer.printed.err
    assert importer.printed.out.splitlines()[1].split()[:6] == ["wipe", "2", "episode0", "12", "6", "11"]


def test_episodes_keep_their_order_and_other_folders_are_passed_over(importer):
    for number in (10, 9, 2):
        save(importer.source, observations(12 + number), episode=f"take{number}")
    (importer.source / "notes").mkdir()
    assert [len(demo) for demo in importer.demos("--json")] == [12, 14, 21, 22]
    last = json.loads(importer.printed.out)["episodes"][-1]
    assert (last["source"], last["path"]) == (
        str(importer.source / "take10"),
        str(importer.out / "wipe/variation0/episodes/episode3"),
    )


def test_one_episode_with_plain_folder_names_will_do(importer):
    for old, new in (("front_rgb", "Color"), ("front_depth", "depth"), ("poses.csv", "Log.CSV")):
        (importer.episode / old).rename(importer.source / new)
    importer.episode.rmdir()
    importer.gives_the_same()


def test_a_late_fault_leaves_nothing_so_the_same_command_can_be_run_again(importer):
    (save(importer.source, importer.frames, episode="take2") / "front_rgb/frame_9.png").write_text("junk")
    assert "take2/front_rgb/frame_9.png" in importer.refusal()
    assert not importer.out.exists() or not list(importer.out.iterdir())


def test_demos_that_are_there_are_added_to_only_on_request(importer):
    importer.demos()
    assert importer.run(out=importer.out) == 2 and "--append" in importer.said
    save(importer.source, observations(14), episode="take2")
    assert importer.run("--append", out=importer.out) == 0
    assert {demo.path.name: len(demo) for demo in armkit.load_demos(importer.out)} == {
        "episode0": 12,
        "episode1": 14,
    }


@pytest.mark.parametrize(
    "flags",
    [
        "--angle-unit deg",
        "--gripper-range 0 85 --gripper-column none",
        "--time-unit ms",
        "--image-time-unit ms",
        "--tolerance 0.05 --match order",
        "--description wipe",
    ],
)
def test_a_flag_that_would_change_nothing_is_refused(importer, flags):
    (importer.episode / "description.txt").write_text("clean it")
    assert f"{flags.split()[0]} would not be used" in importer.refusal(flags)


def test_nothing_is_written_into_the_source(importer):
    assert importer.run(out=importer.source / "demos") == 2 and "never changed" in importer.said
    assert "never changed" in importer.refusal(f"--sheet {importer.source}/sheet.png")


def test_a_folder_with_no_recordings_is_told_the_layout(importer):
    shutil.rmtree(importer.episode)
    assert "holds calibration.json. Each episode needs" in importer.refusal()


def test_recordings_that_were_not_imported_point_to_the_command(importer):
    for path in (importer.source, importer.episode.rename(importer.source / "episode_0")):
        with pytest.raises(armkit.ArmkitError, match="armkit demos import"):
            armkit.load_demos(path)


def test_an_rlbench_episode_comes_back_with_the_same_clouds_and_actions(importer, check_data):
    original = armkit.load_demos(check_data / "rlbench-drawers")[2]
    shutil.rmtree(importer.episode)
    save(importer.source, list(original))
    (demo,) = importer.demos()
    assert "Warning" not in importer.said
    for frame in range(len(original)):
        assert_allclose(demo[frame]["front_point_cloud"], original[frame]["front_point_cloud"], atol=1e-3)
        assert_allclose(demo.action(frame), original.action(frame), atol=1e-6)
    actions = [[each.action(frame) for frame in armkit.keypoint_discovery(each)] for each in (demo, original)]
    assert_allclose(*actions, atol=2e-3)

    speeds = [f"v{joint}" for joint in range(7)]
    rows = np.c_[rows_of(original), original.arm["joint_velocities"]]
    importer.table.write_text(csv_text(rows, HEADER + speeds))
    (demo,) = importer.demos(f"--velocity-columns {' '.join(speeds)}")
    assert armkit.keypoint_discovery(demo) == armkit.keypoint_discovery(original) == [62, 75, 104]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_an_episodes_own_sentences_beat_the_flag(importer, encoding):
    save(importer.source, observations(14), episode="take9")
    (importer.episode / "Description.TXT").write_bytes(
        "\r\nwipe the café\r\n\r\nclean it \r\n".encode(encoding)
    )
    own, other = importer.demos("--description wipe")
    is_read = encoding != "cp1252"
    assert own.descriptions == (("wipe the café", "clean it") if is_read else ("wipe",))
    assert other.descriptions == ("wipe",) and ("Save it as UTF-8" in importer.said) != is_read
