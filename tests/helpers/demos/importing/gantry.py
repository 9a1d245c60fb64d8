"""A robot with three slides and a wrist, whose joints for any pose are known without a kinematics library."""

import numpy as np
from scipy.spatial.transform import Rotation

JOINTS = ["slide_x", "slide_y", "slide_z", "yaw", "pitch", "roll"]
_AXES = ["1 0 0", "0 2 0", "0 0 1", "0 0 1", "0 1 0", "1 0 0"]
_TOOL, _RISE = np.array([0.01, 0, 0.1]), np.array([0, 0, 0.5])
_TWIST = Rotation.from_euler("xyz", [0.3, -0.2, 0.5])


def _joint(name, kind, parent, child, inner=""):
    return (
        f'<link name="{child}"><visual><geometry><mesh filename="package://none.stl"/></geometry></visual></link>\n'
        f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>'
        f"{inner}</joint>\n"
    )


def urdf():
    text = '<?xml version="1.0"?>\n<robot name="gantry">\n<link name="floor"/>\n'
    text += _joint("rise", "fixed", "floor", "link0", '<origin xyz="0 0 0.5"/>')
    text += _joint("aside", "fixed", "floor", "turned", '<origin rpy="0 0 3.141592653589793"/>')
    for index, (name, axis) in enumerate(zip(JOINTS, _AXES, strict=True)):
        kind, limit = ("prismatic", 1) if index < 3 else ("revolute", 3.2)
        inner = f'<axis xyz="{axis}"/><limit lower="-{limit}" upper="{limit}"/>'
        text += _joint(name, kind, f"link{index}", f"link{index + 1}", inner)
    return (
        text
        + _joint("mount", "fixed", "link6", "tcp", '<origin xyz="0.01 0 0.1" rpy="0.3 -0.2 0.5"/>')
        + "</robot>\n"
    )


def joints_for(pose):
    wrist = Rotation.from_quat(pose[3:]) * _TWIST.inv()
    return np.r_[pose[:3] - wrist.apply(_TOOL) - _RISE, wrist.as_euler("ZYX")]


def urdf_flags(folder):
    (folder / "gantry.urdf").write_text(urdf())
    return f"--urdf {folder}/gantry.urdf --tool-link tcp"
