import pytest

from armkit.conf.compose import compose_config
from armkit.envs.recording import generate_demos
from armkit.runners.training import train
from tests.runners.toy import ToyEnv, overrides


@pytest.fixture(scope="session")
def toy_demos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demos")
    generate_demos("reach_target", 2, folder, cameras=("front",), resolution=(32, 32))
    return folder


@pytest.fixture
def configure(toy_demos, tmp_path):
    """A tiny run's config. A bare keyword is a `framework.` key."""
    return lambda **changes: compose_config(overrides(toy_demos, tmp_path / "runs", changes))


@pytest.fixture
def run_toy(configure):
    return lambda make_env=ToyEnv, **changes: train(configure(**changes), make_env=make_env)[-1]


@pytest.fixture(scope="session")
def finished(toy_demos, tmp_path_factory):
    """A tiny run that nothing disturbed. Copy it before changing it."""
    return train(compose_config(overrides(toy_demos, tmp_path_factory.mktemp("runs"))), make_env=ToyEnv)[0]
