import json
import re
import shutil

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import armkit
from armkit.helpers.lens import Lens
from tests.helpers.demos.importing.recordings import CAMERA, SIZE, calibrate, observations, save

K, E = CAMERA.intrinsics, CAMERA.extrinsics
ENTRY = {"intrinsics": K.tolist(), "extrinsics": E.tolist()}
ROS = """image_width: 40
image_height: 30
camera_name: kinect
camera_matrix: {{rows: 3, cols: 3, data: [45., 0., 20., 0., 45., 15., 0., 0., 1.]}}
distortion_model: {}
distortion_coefficients: {{rows: 1, cols: 5, data: {}}}
projection_matrix: {{rows: 3, cols: 4, data: [41, 0, 20, 0, 0, 41, 15, 0, 0, 0, 1, 0]}}
"""
ECHOED = """header:
  seq: 3
height: 30
width: 40
distortion_model: ''
D: []
K: [45, 0, 20, 0, 45, 15, 0, 0, 1]
---
"""


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (json.dumps({"front": ENTRY}, indent=4).replace("\n", "\r\n"), "utf-8-sig"),
        (json.dumps({"front": ENTRY}), "utf-16"),
        (json.dumps(ENTRY), "utf-8"),
        (
            json.dumps(
                {
                    "date": "today",
                    "front": {"Extrinsics": E.ravel().tolist(), "INTRINSICS": K.ravel().tolist()},
                }
            ),
            "utf-8",
        ),
        (
            json.dumps(
                {
                    "front": {
                        "extrinsics": E[:3].tolist(),
                        "intrinsics": {"fx": 45, "fy": "45", "cx": 20, "cy": 15},
                    }
                }
            ),
            "utf-8",
        ),
        (
            json.dumps(
                {"front": ENTRY | {"distortion": [0] * 5, "width": 40, "height": 30, "mounted_on": None}}
            ),
            "utf-8",
        ),
    ],
    ids=range(6),
)
def test_a_calibration_that_was_saved_again_gives_the_same(importer, text, encoding):
    (importer.source / "calibration.json").write_bytes(text.encode(encoding))
    importer.gives_the_same()


@pytest.mark.parametrize(
    "text", [ROS.format("plumb_bob", [0] * 5).replace("41", "45"), ECHOED], ids=["saved", "echoed"]
)
def test_intrinsics_may_be_a_camera_info_file(importer, text):
    (importer.source / "front.yaml").write_text(text)
    calibrate(importer.source, intrinsics="front.yaml")
    assert_allclose(importer.gives_the_same()[0]["front_camera_intrinsics"], K)


@pytest.mark.parametrize(
    ("extrinsics", "flags"),
    [
        (np.linalg.inv(E), "--extrinsics world-to-camera"),
        (E * np.c_[np.ones((4, 3)), [1e3, 1e3, 1e3, 1]], "--extrinsics-unit mm"),
        (E * [1, -1, -1, 1], "--camera-axes opengl"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_extrinsics_are_refused_with_the_flag_that_reads_them(importer, extrinsics, flags):
    calibrate(importer.source, extrinsics=extrinsics)
    assert re.search(rf"take1: .*{flags.split()[0]}\b.*\nNothing was imported", importer.refusal())
    assert (importer.out / "wipe/variation0/sheet.png").exists()
    importer.gives_the_same(flags)
    assert len(importer.demos("--no-calibration-check")) == 1
    assert "Error: " in importer.said


@pytest.mark.parametrize(
    ("model", "lens"), [("plumb_bob", [-0.3, 0.1, 0.01, -0.01, 0]), ("equidistant", [0.1, -0.05, 0, 0])]
)
def test_a_lens_s_distortion_is_undone(importer, model, lens):
    pixels = np.indices(SIZE, float).T.reshape(-1, 1, 2).copy()
    undistort = cv2.fisheye.undistortPoints if model == "equidistant" else cv2.undistortPoints
    rays = np.insert(undistort(pixels, K, np.array(lens)).reshape(SIZE[1], SIZE[0], 2), 2, 1, axis=2)
    columns = np.rint(6 * (rays[..., :1] * 45 + 20)).clip(0, 255).astype(np.uint8)
    seen = {"front_depth": (0.75 - E[2, 3]) / (rays @ E[2, :3]), "front_rgb": columns.repeat(3, axis=2)}
    shutil.rmtree(importer.episode)
    save(importer.source, [frame | seen for frame in observations()])

    def errors():
        frame = importer.demos()[0][0]
        colour = abs(frame["front_rgb"][0] - 6.0 * np.arange(SIZE[0]))[2:-2, 2:-2]
        return np.nanmean(abs(frame["front_point_cloud"][2] - 0.75)), colour.max()

    as_a_pinhole = errors()
    (importer.source / "front.yaml").write_text(ROS.format(model, lens))
    calibrate(importer.source, intrinsics="front.yaml", rectified=False)
    height, colour = errors()
    assert height < min(as_a_pinhole[0], 0.007) and colour <= 1 < 3 < as_a_pinhole[1]
    assert armkit.load_demos(importer.out)[0].lenses == {"front": Lens(model, lens)}


def test_a_camera_on_the_gripper_moves_with_it(importer):
    def carrier(frame):
        matrix = np.eye(4)
        matrix[:3] = np.c_[
            Rotation.from_quat(frame["gripper_pose"][3:]).as_matrix(), frame["gripper_pose"][:3]
        ]
        return matrix

    mount = np.linalg.inv(carrier(importer.frames[0])) @ E
    calibrate(importer.source, extrinsics=mount, mounted_on="gripper")
    (demo,) = importer.demos("--no-calibration-check")
    assert_allclose(demo[0]["front_camera_extrinsics"], E, atol=1e-9)
    assert_allclose(demo[9]["front_camera_extrinsics"], carrier(importer.frames[9]) @ mount, atol=1e-9)


def test_each_camera_has_its_own_folders_and_depth_unit(importer):
    save(importer.source, observations(name="side"), camera="side", counts=10_000)
    (importer.source / "calibration.json").write_text(json.dumps({"front": ENTRY, "side": ENTRY}))
    assert re.search("side camera, far in front of .* times too large.* --depth-scale", importer.refusal())
    assert "but not side" in importer.refusal("--depth-scale {front:1000}")
    demo = importer.gives_the_same("--depth-scale {front:1000,side:1e4}")
    assert_allclose(demo[0]["side_point_cloud"][2], 0.75, atol=1e-3)


def test_ros_s_body_axes_have_a_flag(importer):
    right, down, forward = E[:3, :3].T
    calibrate(importer.source, extrinsics=np.c_[forward, -right, -down, E[:3, 3]])
    importer.gives_the_same("--camera-axes ros")


def shifted(metres):
    return E + np.outer(np.eye(4)[1], np.eye(4)[3]) * metres


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("calibration.json", {"front": ENTRY | {"extrinsics": shifted(0.01).tolist()}}),
        ("Calibration.yaml", {"extrinsics": shifted(0.01).tolist()}),
        ("pose.json", {"transform": shifted(0.01).tolist()}),
    ],
)
def test_a_recording_s_own_calibration_comes_before_the_shared_one(importer, name, own):
    (save(importer.source, importer.frames, episode="take2") / name).write_text(json.dumps(own))
    (importer.source / "pose.json").write_text(json.dumps({"transform": E.tolist()}))
    calibrate(importer.source, extrinsics="pose.json")
    assert_allclose([demo[3]["front_camera_extrinsics"] for demo in importer.demos()], [E, shifted(0.01)])
    assert "calibration of their own: 1 of 2" in importer.said


def test_recordings_that_all_have_their_own_calibration_need_no_shared_one(importer, tmp_path):
    shared = importer.source / "calibration.json"
    shutil.copy(shared, importer.episode)
    other = shared.rename(tmp_path / "other.json")
    importer.gives_the_same()
    assert "--calibration would not be used" in importer.refusal(f"--calibration {other}")
    save(importer.source, observations(14), episode="take2")
    shared.unlink()
    assert "is missing, and take2 needs it" in importer.refusal()


def test_a_camera_with_no_calibration_is_said_to_be_left_out(importer):
    save(importer.source, observations(name="side"), camera="side")
    calibrate(importer.source)
    assert importer.gives_the_same().cameras == ("front",)
    assert "the calibration has none: side" in importer.said


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"extrinsics": E.T}, "camera front: extrinsics .* transposed"),
        ({"intrinsics": K.T}, "intrinsics .* transposed"),
        ({"intrinsics": [45, 45, 20, 15]}, "intrinsics must be 9 numbers"),
        ({"intrinsics": K * [[2], [2], [1]]}, r"is 40x30, .*\(40, 30\), as if for another size"),
        ({"width": 80, "height": 60}, "is 40x30, .*calibrated at 80x60"),
        ({"intrinsics": "gone.yaml"}, "gone.yaml, which is missing"),
        ({"dist_coeffs": [0.1, 0, 0, 0]}, "dist_coeffs would not be used"),
        ({"extrinsics": [0, 0, 1, 1, 0, 0, 0]}, "16 or 12 numbers"),
        ({"extrinsics": dict.fromkeys(["x", "y", "z", "qx", "qy", "qz", "qw"], 0)}, "length 0, not 1"),
        ({"intrinsics": {"fx": 45, "fy": 45, "cx": 20, "cy": 15, "k1": 0.1}}, "k1 would not be used"),
        ({"fx": 50, "fy": 45, "cx": 20, "cy": 15}, "not those of its matrix"),
        ({"rectified": True, "distortion": [0.1] * 4}, "rectified, but it gives distortion"),
        ({"rectified": "no"}, "true or false"),
        ({"kalibr_camera": "cam0"}, "only for intrinsics that name a Kalibr chain"),
        ({"extrinsics_of": "raw"}, "only for rectified images"),
        ({"extrinsics": None}, "has no extrinsics"),
        ({"distortion": [0.1] * 3}, "4 or 5 or 8"),
        ({"distortion_model": "plumb_bob"}, "distortion coefficients"),
        ({"distortion": [0.1] * 4, "distortion_model": "omni"}, "No distortion_model 'omni'"),
    ],
)
def test_a_wrong_entry_is_refused_with_the_cause(importer, entry, message):
    calibrate(importer.source, **entry)
    assert re.search(message, importer.refusal())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"front": {},\n}', "line [12]"),
        ("[]", "holds no keys"),
        (json.dumps({"front": ENTRY, "depth_scale": 4000}), "depth_scale would not be used"),
        ('{"a": {}, "a": {"b": 1}}', "gives a twice"),
    ],
)
def test_a_file_that_is_no_calibration_is_refused(importer, text, message):
    (importer.source / "calibration.json").write_text(text)
    assert re.search(f"calibration.json:? .*{message}", importer.refusal())
