import pytest

from armkit.replay import journal


@pytest.fixture
def small_segments(monkeypatch):
    """Two or three of the tests' episodes fill a segment."""
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 4000)
