import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def check_data():
    """Real RLBench demos and published ARM outputs, whose licences keep them out of the project."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    path = Path(os.environ.get("ARMKIT_CHECK_DATA", default))
    if not path.is_dir():
        pytest.skip("no check data: set ARMKIT_CHECK_DATA")
    return path
