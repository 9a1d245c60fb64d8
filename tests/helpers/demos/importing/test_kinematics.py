import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from armkit.helpers.demos.importing.kinematics import Chain
from armkit.helpers.rotations import pose_matrix
from tests.helpers.demos.importing import gantry
from tests.helpers.demos.importing.recordings import csv_text


@pytest.fixture(scope="module")
def chains(tmp_path_factory):
    gantry.urdf_flags(folder := tmp_path_factory.mktemp("urdf"))
    return {base: Chain(folder / "gantry.urdf", "tcp", base) for base in (None, "turned")}


@pytest.fixture
def flags(importer, tmp_path):
    rows = [[*gantry.joints_for(frame["gripper_pose"]), frame["gripper_open"]] for frame in importer.frames]
    importer.table.write_text(csv_text(rows, [*gantry.JOINTS, "gripper"]))
    return gantry.urdf_flags(tmp_path)


@given(st.integers(0, 1000))
def test_the_joints_of_any_pose_give_that_pose_in_any_base(chains, seed):
    random = np.random.default_rng(seed)
    pose = np.r_[random.uniform(-1, 1, 3), Rotation.from_rotvec(random.normal(size=3)).as_quat()]
    for base, change in ((None, np.eye(4)), ("turned", np.diag([-1, -1, 1, 1]))):
        found = chains[base].poses(gantry.joints_for(pose)[None])[0]
        assert_allclose(pose_matrix(found), change @ pose_matrix(pose), atol=1e-9)


def test_a_csv_of_joint_angles_gives_the_same_demo(importer, flags):
    assert "give --urdf" in importer.refusal()
    demo = importer.gives_the_same(flags)
    assert_allclose(demo[3]["joint_positions"], gantry.joints_for(importer.frames[3]["gripper_pose"]))


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("--tool-link tpc", "Did you mean 'tcp'"),
        ("--tool-link link0", "no joint moves link0"),
        ("--joint-columns yaw pitch", "6 joints move tcp"),
        ("--angle-unit deg", "Use --angle-unit rad"),
        ("--position-unit mm", "--position-unit would not be used"),
        ("--urdf none.urdf", "none.urdf is missing"),
    ],
)
def test_a_wrong_flag_is_named(importer, flags, more, cause):
    assert cause in importer.refusal(f"{flags} {more}")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (gantry.urdf()[:-300], "cannot be read as a URDF"),
        (gantry.urdf().replace("0.5", "${height}"), "is a xacro file"),
        (gantry.urdf().replace("0 2 0", "0 0 0"), "the axis of slide_y"),
    ],
    ids=["cut off", "xacro", "axis"],
)
def test_a_bad_urdf_is_named(importer, flags, tmp_path, text, cause):
    (tmp_path / "gantry.urdf").write_text(text)
    assert cause in importer.refusal(flags)
