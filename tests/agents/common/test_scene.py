import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from armkit.agents.common.noise import Noise
from armkit.agents.common.photometric import randomise_appearance
from armkit.agents.common.scene import normalised_colours, table_height
from armkit.agents.common.view import View

BOUNDS = (-0.3, -0.5, 0.6, 0.7, 0.5, 1.6)
BLOCK, MARK = (..., slice(4, 8), slice(4, 8)), (..., slice(20, 24), slice(20, 24))


def tabletop(count=1, height=0.75):
    """A grey table, 2 cm to a pixel, with a red block on it and a flat green mark."""
    rows, columns = torch.meshgrid(*[torch.arange(32) * 0.02 - 0.2] * 2, indexing="ij")
    cloud = torch.stack([rows, columns, torch.full_like(rows, height)]).repeat(count, 1, 1, 1)
    rgb = torch.zeros_like(cloud)
    cloud[:, 2][BLOCK] += 0.04
    rgb[BLOCK], rgb[MARK] = (torch.tensor(each)[:, None, None] for each in ([0.8, -0.8, -0.8], [-1, 0.5, -1]))
    valid = torch.ones(count, 1, 32, 32, dtype=torch.bool)
    return View(rgb, cloud, valid, torch.zeros(count, 4), torch.full((count,), height))


@given(st.floats(0.55, 1.2))
def test_the_table_is_found_behind_a_larger_wall_and_through_noise(height):
    view, generator = tabletop(height=height), torch.Generator().manual_seed(0)
    view.cloud[:, 2, :20] = height + 0.02 * torch.arange(1, 21)[:, None]
    view.cloud[:, 2] += 0.004 * torch.randn(32, 32, generator=generator)
    assert table_height(view.cloud, view.valid, BOUNDS, None).item() == pytest.approx(height, abs=0.003)


@pytest.mark.parametrize("lower", [0.05, 0.1, 0.14])
@pytest.mark.parametrize("bump", [-0.01, 0.0, 0.02])
def test_the_table_is_found_near_its_usual_height_though_a_floor_fills_most_of_the_view(lower, bump):
    view = tabletop(height=0.75 + bump)
    view.cloud[:, 2, 12:] -= lower
    assert table_height(view.cloud, view.valid, BOUNDS, 0.75).item() == pytest.approx(0.75 + bump, abs=0.001)


def test_a_table_that_was_raised_is_still_found():
    view = tabletop(height=0.85)
    assert table_height(view.cloud, view.valid, BOUNDS, 0.75).item() == pytest.approx(0.85, abs=0.001)


@pytest.mark.parametrize("lower", [0.04, 0.1, 0.14])
def test_on_a_table_that_was_lowered_an_objects_top_is_not_taken_for_it(lower):
    view = tabletop(height=0.75 - lower)
    view.cloud[:, 2, :8, :8] = 0.75
    assert table_height(view.cloud, view.valid, BOUNDS, 0.75).item() == pytest.approx(0.75 - lower, abs=0.001)


def test_a_view_of_nothing_has_a_finite_table():
    view = tabletop()
    assert table_height(view.cloud, ~view.valid, BOUNDS, None).isfinite().all()


def test_half_the_light_changes_a_colour_less_than_another_hue_does():
    red, orange = torch.tensor([[0.92, 0.08, 0.08]]), torch.tensor([[0.92, 0.5, 0.08]])
    lit, dim, other = (normalised_colours(2 * rgb - 1, torch.ones(1, 1)) for rgb in (red, red / 2, orange))
    assert (red / 2 - red).norm() > (orange - red).norm()
    assert (dim - lit).norm() < (other - lit).norm() / 2


def test_neither_a_block_nor_a_mark_is_bare_table():
    bare = tabletop().bare_table
    assert not bare[BLOCK].any() and not bare[MARK].any() and bare.sum() == 32 * 32 - 32


def test_photometric_augmentation_changes_the_room_and_keeps_the_objects_their_place_and_hue():
    view = tabletop(64)
    before = view.rgb.clone(), view.cloud.clone()
    other = randomise_appearance(view, Noise(0, 0, torch.device("cpu")))

    assert torch.equal(view.rgb, before[0]) and torch.equal(view.cloud, before[1])
    assert (other.rgb[BLOCK].argmax(1) == 0).all() and (other.rgb[MARK].argmax(1) == 1).all()
    for part in (BLOCK, MARK):
        assert ((other.cloud - view.cloud) * other.valid)[part].abs().max() < 0.025
    assert other.rgb[:, 0, 5, 5].min() < 0 and other.rgb.abs().max() <= 1
    assert other.rgb[:, :, 14, 14].std(1).max() > 0.5
    assert 0.2 < ((other.heights > 0.025) & (view.heights == 0)).flatten(1).any(1).float().mean() < 0.95
    assert 0.2 < (~other.valid).flatten(1).any(1).float().mean() < 0.8
    assert (other.cloud * ~other.valid == 0).all()
