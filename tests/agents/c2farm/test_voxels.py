from collections import defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from armkit.agents.c2farm.voxels import VOXEL_CHANNELS, Grid, bins_to_quaternion, quaternion_to_bins, voxelise

# Eighths are exact in floating point, and often lie on a face of a voxel or of the grid.
COORDINATE = st.integers(-12, 20).map(lambda n: n / 8) | st.sampled_from([np.nan, np.inf, -np.inf, 1e30])
POINT = st.tuples(COORDINATE, COORDINATE, COORDINATE, st.booleans())
CORNER = st.tuples(*[st.sampled_from([-1.0, -0.25, 0.0])] * 3)
EDGE = st.tuples(*[st.sampled_from([0.25, 0.5, 1.0])] * 3)


def one_by_one(points, colours, valid, low, edge, size, local):
    members = defaultdict(list)
    for point, colour, seen in zip(points, colours, valid, strict=True):
        if seen and (point >= low).all() and (point < low + size * edge).all():
            members[tuple(((point - low) // edge).astype(int))].append([*point, *colour])
    voxels = np.zeros((size, size, size, VOXEL_CHANNELS))
    for cell in np.ndindex(size, size, size):
        middle = np.add(cell, 0.5)
        voxels[cell][6:9] = 2 * middle / size - 1
        if cell in members:
            voxels[cell][:6], voxels[cell][9] = np.mean(members[cell], axis=0), 1
            if local:
                voxels[cell][:3] = 2 * ((voxels[cell][:3] - low) / edge - middle)
    return voxels


@settings(max_examples=60)
@given(
    samples=st.lists(
        st.tuples(st.lists(POINT, min_size=24, max_size=24), CORNER, EDGE), min_size=1, max_size=2
    ),
    size=st.integers(1, 4),
    local=st.booleans(),
)
def test_voxelisation_agrees_with_a_naive_loop(samples, size, local):
    rows, low, edge = (np.array(part, np.float32) for part in zip(*samples, strict=True))
    points, valid = rows[:, :, :3], rows[:, :, 3] > 0
    colours = np.random.default_rng(0).uniform(-1, 1, points.shape).astype(np.float32)
    grid = Grid(torch.tensor(low), torch.tensor(edge), size)
    voxels = voxelise(
        torch.tensor(points).mT, torch.tensor(colours).mT, torch.tensor(valid), grid, local=local
    )
    expected = [
        one_by_one(*each, size, local) for each in zip(points, colours, valid, low, edge, strict=True)
    ]
    np.testing.assert_allclose(voxels, expected, atol=1e-5)


def test_a_position_lies_in_its_voxel_and_one_outside_takes_the_nearest():
    grid = Grid.around(torch.zeros(2, 3), torch.tensor([1.0, 2.0, 4.0]), 4)
    voxel = grid.voxel_at(torch.tensor([[0.1, -1.5, 3.9], [9.0, -9.0, 0.0]]))
    assert grid.centre_of(voxel).tolist() == [[0.25, -1.5, 3.0], [0.75, -1.5, 1.0]]


def test_angle_bins_are_extrinsic_xyz_from_minus_180_degrees():
    rotations = Rotation.random(200, 0)
    bins = quaternion_to_bins(torch.tensor(rotations.as_quat()).float(), 72)
    assert bins.tolist() == (np.rint((rotations.as_euler("xyz", degrees=True) + 180) / 5) % 72).tolist()
    wanted = Rotation.from_euler("xyz", bins.numpy() * 5 - 180, degrees=True)
    assert (Rotation.from_quat(bins_to_quaternion(bins, 72)) * wanted.inv()).magnitude().max() < 1e-5


@pytest.mark.parametrize("degrees", [(180, 0, 35), (30, 90, 70), (-45, -90, 10)])
def test_gripper_down_and_gimbal_lock_survive_binning(degrees):
    rotation = Rotation.from_euler("xyz", [degrees], degrees=True)
    binned = bins_to_quaternion(quaternion_to_bins(torch.tensor(rotation.as_quat()).float(), 72), 72)
    assert (Rotation.from_quat(binned) * rotation.inv()).magnitude().max() < 1e-5
