import pytest

from armkit.cli import main
from armkit.envs.recording import generate_demos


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
def training_demos(record):
    return record("reach_target", 0)


@pytest.fixture(scope="session")
def held_out(record):
    return record("reach_target", 1)
