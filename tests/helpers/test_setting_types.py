from dataclasses import make_dataclass

import pytest

from armkit.helpers.errors import ArmkitError
from armkit.helpers.records import from_plain


@pytest.mark.parametrize("hint", [list[int], tuple, dict[str, int] | None])
def test_a_setting_of_a_type_that_cannot_be_read_is_explained(hint):
    with pytest.raises(ArmkitError, match=r"method\.widths is declared as .*tuple\[int, \.\.\.\]"):
        from_plain(make_dataclass("Settings", [("widths", hint)]), {"widths": [1, 2]}, prefix="method")
