"""Calibration files in the shapes that ROS, OpenCV, Kalibr and easy_handeye write."""

import re

import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from armkit.helpers.lens import Lens
from tests.helpers.demos.importing.recordings import CAMERA, calibrate

K, E = CAMERA.intrinsics, CAMERA.extrinsics
FOCAL = {"fx": 45, "fy": 45, "cx": 20, "cy": 15}
BARREL = [-0.3, 0.1, 0, 0, 0]
OPENCV = """%YAML:1.0
---
image_width: 40
image_height: 30
camera_matrix: !!opencv-matrix
   rows: 3
   cols: 3
   dt: d
   data: [ 4.5e+01, 0., 20., 0., 45., 15., 0., 0., 1. ]
distortion_coefficients: !!opencv-matrix
   rows: 5
   cols: 1
   dt: d
   data: [ 1e-05, 0., 0., 0., 0. ]
"""


def flat(matrix):
    return np.ravel(matrix).tolist()


def message(k=K, p=K, tx=0, **fields):
    matrices = {"k": flat(k), "d": [0] * 5, "r": flat(np.eye(3)), "p": flat(np.c_[p, [tx, 0, 0]])}
    return {"width": 40, "height": 30, "distortion_model": "plumb_bob", **matrices, **fields}


def kalibr(**fields):
    lens = {"distortion_model": "radtan", "distortion_coeffs": [0] * 4}
    return {
        "camera_model": "pinhole",
        "intrinsics": [45, 45, 20, 15],
        "resolution": [40, 30],
        **lens,
        **fields,
    }


def hand_eye(version, pose, on_hand=False, frame="camera_color_optical_frame"):
    position = dict(zip("xyz", flat(pose[:3, 3]), strict=True))
    turn = dict(zip("xyzw", flat(Rotation.from_matrix(pose[:3, :3]).as_quat()), strict=True))
    if version == 2:
        kind = "eye_in_hand" if on_hand else "eye_on_base"
        parameters = {"calibration_type": kind, "tracking_base_frame": frame}
        return {"parameters": parameters, "transform": {"translation": position, "rotation": turn}}
    parameters = {"eye_on_hand": on_hand, "tracking_base_frame": frame}
    transformation = {"transformation": position | {f"q{axis}": value for axis, value in turn.items()}}
    return transformation | ({"parameters": parameters} if version == 1 else parameters)


def name(importer, key, document, **entry):
    file = "tool.calib" if "transform" in document else "tool.yaml"
    (importer.source / file).write_text(document if isinstance(document, str) else yaml.safe_dump(document))
    calibrate(importer.source, **{key: file}, **entry)


@pytest.mark.parametrize(
    "entry",
    [
        {"intrinsics": FOCAL | {"width": 40, "height": 30}},
        {"intrinsics": None, **FOCAL, "width": 40, "height": 30},
        {
            "intrinsics": {
                "fx": 45,
                "fy": 45,
                "ppx": 20,
                "ppy": 15,
                "model": "inverse_brown_conrady",
                "coeffs": [0] * 5,
            }
        },
        {"intrinsics": message(), "_measured": "on Monday"},
        {"extrinsics": hand_eye(1, E)["transformation"]},
        {"extrinsics": hand_eye(2, E)["transform"]},
    ],
    ids=range(6),
)
def test_values_may_be_given_by_name(importer, entry):
    calibrate(importer.source, **entry)
    assert_allclose(importer.gives_the_same()[0]["front_camera_intrinsics"], K)


WINDOW = {"x_offset": 100, "y_offset": 40, "width": 80, "height": 90, "do_rectify": True}
FULL = [[90, 0, 140], [0, 135, 85], [0, 0, 1]]
WIDER = K * [[1.18, 1, 1], [1, 1.18, 1], [1, 1, 1]]


@pytest.mark.parametrize(
    ("document", "entry"),
    [
        (message(binning_x=0, binning_y=0, roi=dict.fromkeys(WINDOW, 0)), {"width": 40, "distortion": []}),
        (message(k=WIDER, d=BARREL), {"rectified": True}),
        (message(p=WIDER), {"rectified": False}),
        (message(tx=-2.25), {}),
        (message(*[K * [[2], [2], [1]]] * 2, width=80, height=60, binning_x=2, binning_y=2), {}),
        (message(FULL, FULL, width=640, height=480, binning_x=2, binning_y=3, roi=WINDOW), {}),
        (message(K, FULL, d=BARREL, width=640, binning_x=2, binning_y=3, roi=WINDOW), {"rectified": True}),
        ({"cam0": kalibr()}, {}),
        ({"cam0": kalibr(distortion_model="none", distortion_coeffs=[])}, {}),
        ({"cam0": kalibr(intrinsics=[60, 60, 20, 15]), "cam1": kalibr()}, {"kalibr_camera": "cam1"}),
    ],
    ids=range(10),
)
def test_a_file_gives_the_intrinsics_of_the_images_as_they_were_saved(importer, document, entry):
    name(importer, "intrinsics", document, **entry)
    demo = importer.gives_the_same()
    assert_allclose(demo[0]["front_camera_intrinsics"], K)
    assert not demo.lenses


@pytest.mark.parametrize(
    ("document", "lens"),
    [
        (OPENCV, Lens("plumb_bob", [1e-5, 0, 0, 0, 0])),
        (message(d=[0.005, 0, 0, 0, 0]), Lens("plumb_bob", [0.005, 0, 0, 0, 0])),
        ({"cam0": kalibr(distortion_coeffs=[0.01, 0, 0, 0])}, Lens("plumb_bob", [0.01, 0, 0, 0])),
        ({"cam0": kalibr(distortion_model="equidistant")}, Lens("equidistant", [0] * 4)),
    ],
    ids=range(4),
)
def test_a_lens_is_taken_from_a_file_that_leaves_no_doubt(importer, document, lens):
    name(importer, "intrinsics", document)
    assert importer.demos()[0].lenses == {"front": lens}


@pytest.mark.parametrize(
    ("document", "entry", "said"),
    [
        (message(d=BARREL), {}, 'Add "rectified": false .* or true'),
        (message(p=WIDER), {}, 'Add "rectified"'),
        (message(distortion_model="equidistant", d=[0] * 4), {}, 'Add "rectified"'),
        (message(d=BARREL), {"distortion": [0] * 5}, r"its distortion is \[0, .*tool.yaml it is \[-0.3"),
        (message(), {"width": 80, "height": 60}, "its width is 80, and in .*tool.yaml it is 40"),
        (message(), {"distortion_model": "equidistant"}, "its distortion_model is equidistant"),
        (message(tx=-2.25), {"rectified": True}, 'stereo pair.*"extrinsics_of"'),
        (message(k=0 * K, p=0 * K), {}, "uncalibrated"),
        (message(binning_x=2), {}, "is 40x30, .*calibrated at 20x30"),
        (OPENCV + "fisheye_model: 1\n", {}, "fisheye_model would not be used"),
        ({"cam0": kalibr(rostopic="/left"), "cam1": kalibr()}, {}, r'cam0 \(/left\), cam1.*"kalibr_camera"'),
        ({"cam0": kalibr()}, {"kalibr_camera": "cam1"}, "No kalibr_camera 'cam1'"),
        ({"cam0": kalibr(camera_model="omni")}, {}, "model omni is not supported"),
        ({"cam0": kalibr(distortion_model="fov", distortion_coeffs=[0.9])}, {}, "No distortion_model 'fov'"),
        (hand_eye(1, E), {}, "gives no intrinsics"),
    ],
    ids=range(15),
)
def test_intrinsics_that_are_in_doubt_are_refused_with_the_fix(importer, document, entry, said):
    name(importer, "intrinsics", document, **entry)
    assert re.search(said, importer.refusal())


def test_a_rectified_stereo_camera_is_placed_from_either_frame(importer):
    rectify, first = np.eye(4), E.copy()
    rectify[:3, :3] = Rotation.from_euler("y", 3, degrees=True).as_matrix()
    first[:3, 3] -= 0.05 * E[:3, 0]
    second_of_a_pair = message(r=flat(rectify[:3, :3]), tx=-45 * 0.05)
    for frame, pose in (("raw", E @ rectify), ("rectified", first)):
        name(importer, "intrinsics", second_of_a_pair, extrinsics=pose, rectified=True, extrinsics_of=frame)
        importer.gives_the_same()


@pytest.mark.parametrize("version", [0, 1, 2], ids=["early", "easy_handeye", "easy_handeye2"])
def test_a_hand_eye_file_gives_the_pose_and_where_the_camera_is_mounted(importer, version):
    name(importer, "extrinsics", hand_eye(version, E))
    importer.gives_the_same()

    hands = np.tile(np.eye(4), (2, 1, 1))
    for hand, pose in zip(hands, (importer.frames[i]["gripper_pose"] for i in (0, 9)), strict=True):
        hand[:3] = np.c_[Rotation.from_quat(pose[3:]).as_matrix(), pose[:3]]
    mount = np.linalg.inv(hands[0]) @ E
    name(importer, "extrinsics", hand_eye(version, mount, on_hand=True))
    (demo,) = importer.demos("--no-calibration-check")
    assert_allclose([demo[i]["front_camera_extrinsics"] for i in (0, 9)], hands @ mount, atol=1e-9)

    name(importer, "extrinsics", hand_eye(version, mount, on_hand=True), mounted_on="world")
    assert "hand-eye file is of a camera on the gripper" in importer.refusal()


@pytest.mark.parametrize(
    "flag", ["--extrinsics world-to-camera", "--extrinsics-unit mm", "--camera-axes ros"]
)
def test_a_flag_that_a_hand_eye_file_contradicts_is_refused(importer, flag):
    name(importer, "extrinsics", hand_eye(2, E))
    assert f"{flag} would not be used" in importer.refusal(flag)


def test_a_hand_eye_file_of_camera_link_needs_its_axes_said(importer):
    right, down, forward = E[:3, :3].T
    name(importer, "extrinsics", hand_eye(1, np.c_[forward, -right, -down, E[:3, 3]], frame="camera_link"))
    assert "Add --camera-axes ros" in importer.refusal()
    importer.gives_the_same("--camera-axes ros")
