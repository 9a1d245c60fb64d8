"""A copy of a stored episode with other extrinsics."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.layout import DESCRIPTIONS_FILE, TRAJECTORY_FILE, variation_folder
from armkit.helpers.demos.reading import Demo
from armkit.helpers.demos.trajectory import read_trajectory
from armkit.helpers.demos.writing import write_trajectory


def copy_episode(demo: Demo, folder: Path, extrinsics: Mapping[str, FloatArray]) -> None:
    """Its other files are copied as they are, so no image is decoded or changed."""
    for file in demo.path.rglob("*"):
        if file.is_dir() and file.is_symlink():
            shutil.copytree(file, folder / file.relative_to(demo.path), copy_function=shutil.copyfile)
        elif file.is_file() and not (extrinsics and file == demo.path / TRAJECTORY_FILE):
            (copy := folder / file.relative_to(demo.path)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    shared = demo.path.parent.parent / DESCRIPTIONS_FILE
    if variation_folder(demo.path) is not None and shared.is_file():
        shutil.copyfile(shared, folder.parent.parent / DESCRIPTIONS_FILE)
    if extrinsics:
        frames, attributes = read_trajectory(demo.path).plain()
        for frame in frames:
            for camera, matrix in extrinsics.items():
                frame["misc"][f"{camera}_camera_extrinsics"] = matrix
                frame.pop(f"{camera}_point_cloud", None)  # It was made with the old extrinsics.
        folder.mkdir(parents=True, exist_ok=True)
        write_trajectory(folder, frames, attributes)
