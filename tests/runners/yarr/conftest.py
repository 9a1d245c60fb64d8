import pytest

from armkit.conf.compose import compose_config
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


@pytest.fixture
def settings(recorded_demos, tmp_path):
    """A tiny YARR run's overrides. A bare keyword is a `framework.` key."""
    return lambda **changes: overrides(recorded_demos, tmp_path / "runs", {"runner": "yarr", **changes})


@pytest.fixture
def configure(settings):
    return lambda **changes: compose_config(settings(**changes))
