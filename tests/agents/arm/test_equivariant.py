"""The default actor, on tables of small blocks that are drawn straight into an image."""

import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from armkit.agents.arm.crops import crop
from armkit.agents.arm.losses import cloning_loss, heading_turns
from armkit.agents.arm.networks.equivariant import EquivariantActor
from armkit.agents.arm.networks.scene_reader import SceneEncoder
from armkit.agents.arm.pictures import attention_pictures
from armkit.agents.arm.zoom import WIDE_POINTS, overview
from armkit.agents.common import rotations
from armkit.agents.common.noise import Noise
from armkit.agents.common.view import View
from armkit.helpers.observation import ObservationSpec
from tests.agents import toy

SIZE, PITCH, TABLE = 48, 0.008, 0.75
SPEC = replace(toy.SPEC, observation=ObservationSpec(resolution=(SIZE, SIZE), include_pose=True))
CONFIG = toy.config_for("fast", crop_points=24, qattention_resolution=SIZE // 2, pose_width=16)
RED, GREEN = (0.9, -0.9, -0.9), (-0.9, 0.9, -0.9)


def table_with(block, mark):
    """A red block and a flat green mark, each 4 pixels square from the given (row, column)s."""
    rows, columns = torch.meshgrid(*[torch.arange(SIZE) * PITCH] * 2, indexing="ij")
    cloud = torch.stack([rows, columns, torch.full_like(rows, TABLE)]).repeat(len(block), 1, 1, 1)
    rgb = torch.zeros_like(cloud)
    for corners, colour, height in ((mark, GREEN, 0.0), (block, RED, 0.04)):
        for index, (row, column) in enumerate(corners.tolist()):
            rgb[index, :, row : row + 4, column : column + 4] = torch.tensor(colour)[:, None, None]
            cloud[index, 2, row : row + 4, column : column + 4] += height
    state = torch.tensor([1.0, 0.2, 0.2, 1.2, 0, 1, 0, 0, 0.04, 0.04, 1]).repeat(len(block), 1)
    valid = torch.ones(len(block), 1, SIZE, SIZE, dtype=torch.bool)
    return View(rgb, cloud, valid, state, torch.full((len(block),), TABLE))


def seen(block, mark, noise=None):
    return crop(table_with(block, mark), (block + 1) // 2, CONFIG, SPEC, noise)


def middle(corner):
    return torch.cat([(corner + 1.5) * PITCH, torch.full((len(corner), 1), TABLE + 0.1)], 1)


def corners(count, generator):
    block, mark = torch.randint(2, SIZE // 2 - 6, (2, count, 2), generator=generator)
    far = torch.randint(2, (count, 1), generator=generator) * SIZE // 2
    return block + far, mark + SIZE // 2 - far


def trained(target, updates):
    """The poses that an actor gives in new scenes, once it has cloned `target(block, mark)` in 12 others."""
    torch.manual_seed(0)
    generator = torch.Generator().manual_seed(0)
    encoder, actor = SceneEncoder(CONFIG, SPEC), EquivariantActor(CONFIG, SPEC)
    optimiser = torch.optim.Adam(actor.parameters(), 4e-3)
    scenes = corners(12, generator)
    position, heading = target(*scenes)
    action = torch.cat([position, rotations.pointing_down(heading), torch.ones(12, 1)], 1)
    for step in range(updates):
        optimiser.param_groups[0]["lr"] = 4e-3 * (1 - step / updates)
        noise = Noise(0, step, torch.device("cpu"))
        view = seen(*scenes, noise)
        batch = toy.transitions(
            view,
            action=action,
            cloning_weight=1.0,
            is_demo=torch.ones(12, dtype=torch.bool),
            turns=heading_turns(12, noise),
        )
        optimiser.zero_grad()
        cloning_loss(actor, encoder(view), batch).mean().backward()
        optimiser.step()
    scenes = corners(20, generator)
    with torch.no_grad():
        return scenes, actor(encoder(seen(*scenes))).mode()


def test_the_actor_gets_every_pixel_of_the_object_and_of_a_distant_mark():
    block, mark = torch.tensor([[5, 5]]), torch.tensor([[40, 40]])
    assert overview(table_with(block, mark), CONFIG, SPEC).rgb.shape[2:] == (SIZE // 2, SIZE // 2)
    near, wide = seen(block, mark).rgb[0, :, 0].T.split([CONFIG.crop_points, WIDE_POINTS])
    assert near[0].tolist() == pytest.approx(RED)
    assert (near == torch.tensor(RED)).all(1).sum() >= 15
    assert (wide == torch.tensor(GREEN)).all(1).sum() == 4


def test_the_logged_crop_shows_the_pixels_that_the_actor_got_and_no_others():
    block, mark = torch.tensor([[5, 5]]), torch.tensor([[40, 40]])
    heat = torch.zeros(1, SIZE // 2, SIZE // 2)
    picture = attention_pictures(table_with(block, mark), (block + 1) // 2, heat, CONFIG, SPEC)[
        "attention/crop"
    ]
    shown = picture[::4, ::4].any(2)
    assert (
        shown.sum() == len(seen(block, mark).cloud[0, :, 0].unique(dim=1).T) and shown[6, 6] and shown[40, 40]
    )


@settings(max_examples=10, deadline=None)
@given(st.floats(-math.pi, math.pi), st.floats(-0.2, 0.2), st.integers(0, 99))
def test_its_poses_turn_and_shift_with_the_scene_unless_it_learns_to_use_the_world_frame(angle, shift, seed):
    torch.manual_seed(seed)
    encoder, actor = SceneEncoder(CONFIG, SPEC), EquivariantActor(CONFIG, SPEC)
    view = seen(*corners(2, torch.Generator().manual_seed(seed)))
    turn = rotations.rotation_vector_to_quaternion(torch.tensor([[0, 0, angle]] * 2))

    def moved(points):
        return points @ rotations.quaternion_to_matrix(turn)[0].T + torch.tensor([shift, -shift, 0])

    def poses(view, heading):
        reading = actor.reader(encoder(view))
        places, directions = reading.places.clone(), reading.directions.clone()
        places[:, -1], directions[:, -1] = 0, 0
        return actor.at(reading._replace(places=places, directions=directions), torch.full((2, 1), heading))

    state = view.low_dim.clone()
    state[:, 1:4], state[:, 4:8] = moved(state[:, 1:4]), rotations.multiply(turn, state[:, 4:8])
    other = replace(view, cloud=moved(view.cloud.movedim(1, 3)).movedim(3, 1), low_dim=state)
    before, after = poses(view, 0.3), poses(other, 0.3 + angle)
    torch.testing.assert_close(after.position, moved(before.position), atol=1e-4, rtol=0)
    torch.testing.assert_close(after.heading, before.heading + angle, atol=1e-3, rtol=0)
    torch.testing.assert_close(after.score, before.score, atol=1e-3, rtol=0)


def test_it_learns_a_place_that_two_things_set():
    def halfway(block, mark):
        return (middle(block) + middle(mark)) / 2, torch.zeros(len(block))

    scenes, action = trained(halfway, 200)
    assert (action[:, :3] - halfway(*scenes)[0]).norm(dim=1).median() < 0.015


def test_it_chooses_one_of_two_right_poses_and_not_their_mean():
    def either(block, mark):
        side = torch.arange(len(block)) % 2 * 2 - 1.0
        return middle(block) + side[:, None] * torch.tensor([0, 0.06, 0]), 1.0 * side

    (block, _), action = trained(either, 200)
    side = (action[:, 1] - middle(block)[:, 1]).sign()
    assert ((action[:, 1] - middle(block)[:, 1]).abs() - 0.06).abs().median() < 0.01
    assert (rotations.heading_of(action[:, 3:7]).sin() - side.sin()).abs().median() < 0.15


def test_what_a_hole_holds_changes_no_pose():
    view = table_with(*corners(4, torch.Generator().manual_seed(0)))
    view.valid[..., 1::3] = False
    other = replace(view, rgb=view.rgb.where(view.valid, 0.9), cloud=view.cloud.where(view.valid, 0.0))
    encoder, actor, pixel = SceneEncoder(CONFIG, SPEC), EquivariantActor(CONFIG, SPEC), torch.full((4, 2), 6)
    here, there = (actor(encoder(crop(each, pixel, CONFIG, SPEC))).mode() for each in (view, other))
    torch.testing.assert_close(here, there)
