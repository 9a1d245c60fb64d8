import pytest

from armkit.cli import main
from armkit.conf.compose import compose_config
from tests.envs.experts import generate_demos
from tests.runners.toy import ToyEnv, overrides, train


@pytest.fixture
def configure(recorded_demos, tmp_path):
    """A tiny run's config. A bare keyword is a `framework.` key."""
    return lambda **changes: compose_config(overrides(recorded_demos, tmp_path / "runs", changes))


@pytest.fixture
def run_toy(configure):
    return lambda make_env=ToyEnv, **changes: train(configure(**changes), make_env=make_env)[-1]


@pytest.fixture(scope="session")
def finished(recorded_demos, tmp_path_factory):
    """A tiny run that nothing disturbed. Copy it before changing it."""
    config = compose_config(overrides(recorded_demos, tmp_path_factory.mktemp("runs")))
    return train(config, make_env=ToyEnv)[0]


@pytest.fixture
def armkit(capsys):
    """Runs a command, checks its exit status, and returns what it printed."""

    def run(*words, status=0):
        capsys.readouterr()
        result = main([str(word) for word in words])
        printed = capsys.readouterr()
        assert result == status, printed.err
        return printed

    return run


@pytest.fixture(scope="session")
def record(tmp_path_factory):
    def recorded(task, seed):
        folder = tmp_path_factory.mktemp("demos")
        generate_demos(task, 2, folder, cameras=("front",), resolution=(32, 32), seed=seed)
        return folder

    return recorded


@pytest.fixture(scope="session")
def held_out(record):
    return record("reach_target", 1)
