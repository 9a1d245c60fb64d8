import pytest

from armkit.conf.compose import compose_config
from armkit.envs.recording import generate_demos
from armkit.helpers.errors import ArmkitError
from armkit.runners.yarr.requirements import check_requirements
from tests.runners.toy import overrides


@pytest.fixture(scope="session")
def real_yarr():
    """Not `importorskip`, which PyPI's yarr or this very folder would satisfy."""
    try:
        check_requirements()
    except ArmkitError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def demos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demos")
    generate_demos("reach_target", 2, folder, cameras=("front",), resolution=(32, 32))
    return folder


@pytest.fixture
def settings(demos, tmp_path):
    """A tiny YARR run's overrides. A bare keyword is a `framework.` key."""
    return lambda **changes: overrides(demos, tmp_path / "runs", {"runner": "yarr", **changes})


@pytest.fixture
def configure(settings):
    return lambda **changes: compose_config(settings(**changes))
