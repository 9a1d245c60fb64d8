import json
from dataclasses import asdict

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armkit.helpers.errors import ArmkitError
from armkit.helpers.lens import Lens

LENSES = [Lens("plumb_bob", (-0.3, 0, 0, 0, 0)), Lens("equidistant", (0.1, 0, 0, 0))]


def intrinsics(width, height):
    return np.array([[0.8 * width, 0, width / 2], [0, 0.8 * width, height / 2], [0, 0, 1]])


@pytest.mark.parametrize("lens", LENSES, ids=lambda lens: lens.model)
@pytest.mark.parametrize(("width", "height"), [(64, 48), (200, 100)])
def test_each_pixel_comes_from_where_the_lens_put_it_at_any_size(lens, width, height):
    rows, columns = np.indices((height, width), float)
    radius = np.hypot(columns - width / 2, rows - height / 2).clip(1e-9) / (0.8 * width)
    straight = np.arctan(radius) if lens.model == "equidistant" else radius
    bent = straight * (1 + lens.coefficients[0] * straight**2)
    source = width / 2 + (columns - width / 2) * bent / radius
    rgb, depth = lens.undistort(np.dstack([columns] * 3).astype(np.uint8), columns, intrinsics(width, height))
    assert_allclose(depth, source, atol=0.501)
    assert_allclose(rgb[..., 0], source, atol=0.55)


@pytest.mark.parametrize("lens", LENSES, ids=lambda lens: lens.model)
def test_no_depth_is_invented_at_an_edge(lens):
    depth = np.random.default_rng(0).choice(np.float32([0, 0.5, 2]), (48, 64))
    _, undistorted = lens.undistort(np.zeros((48, 64, 3), np.uint8), depth, intrinsics(64, 48))
    assert set(undistorted.ravel()) == {0, 0.5, 2}


def test_a_lens_comes_back_from_json():
    assert {Lens(**json.loads(json.dumps(asdict(lens)))) for lens in LENSES} == set(LENSES)


@pytest.mark.parametrize(("model", "coefficients"), [("omni", [0] * 4), ("equidistant", [0] * 5)])
def test_a_lens_that_opencv_has_no_model_for_is_refused(model, coefficients):
    with pytest.raises(ArmkitError, match=model):
        Lens(model, coefficients)
