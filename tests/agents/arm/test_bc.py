from dataclasses import asdict

import pytest

from armkit.conf.compose import compose_config
from armkit.helpers.errors import ArmkitError


def test_bc_is_the_fast_recipe_without_practice():
    arm, bc = (compose_config([f"method={name}"]) for name in ("ARM", "bc"))
    differing = {key for key, value in asdict(bc.method).items() if value != getattr(arm.method, key)}
    assert differing == {"name", "self_imitation", "learn_from_reward"}
    assert bc.framework.train_envs == 0
    assert bc.framework.training_iterations == arm.framework.training_iterations


def test_bc_cannot_be_turned_into_something_else_under_its_name():
    with pytest.raises(ArmkitError, match="self_imitation must be false under method=BC"):
        compose_config(["method=BC", "method.self_imitation=true"])
