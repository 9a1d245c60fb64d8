import json
from dataclasses import replace

import pytest

from armkit.helpers import formats
from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import Format

FIRST = Format(file="note.json")
SECOND = replace(FIRST, version=4, steps={1: lambda note: {"metres": note["millimetres"] / 1000}})
THIRD = replace(FIRST, version=5, steps={**SECOND.steps, 4: lambda note: {"reach": [0, note["metres"]]}})
STORED = [value for value in vars(formats).values() if isinstance(value, Format)]


@pytest.mark.parametrize(
    ("writer", "note"),
    [(FIRST, {"millimetres": 250}), (SECOND, {"metres": 0.25}), (THIRD, {"reach": [0, 0.25]})],
)
def test_any_older_version_is_lifted_step_by_step_and_its_file_is_left_alone(tmp_path, writer, note):
    writer.write(tmp_path, note)
    written = (tmp_path / "note.json").read_bytes()
    assert THIRD.read(tmp_path) == {"reach": [0, 0.25]}
    assert (tmp_path / "note.json").read_bytes() == written


@pytest.mark.parametrize("stored", STORED, ids=lambda stored: stored.file)
def test_a_newer_version_of_each_document_is_refused_by_name(tmp_path, stored):
    present = stored.version
    replace(stored, version=present + 1).write(tmp_path, {})
    with pytest.raises(ArmkitError, match=f"{stored.file} has format version {present + 1}.*up to {present}"):
        stored.read(tmp_path)


def test_a_version_that_was_never_released_is_refused(tmp_path):
    replace(FIRST, version=3).write(tmp_path, {"metres": 0.25})
    with pytest.raises(ArmkitError, match=r"note.json has format version 3, which was never released. Use"):
        THIRD.read(tmp_path)


@pytest.mark.parametrize(
    "content", [[], {}, *({"format_version": version} for version in (0, -1, 1.5, "one", None, True, 1))]
)
def test_a_document_that_cannot_be_lifted_is_called_damaged(tmp_path, content):
    (tmp_path / "note.json").write_text(json.dumps(content))
    with pytest.raises(ArmkitError, match=r"note.json is damaged .* Restore it"):
        THIRD.read(tmp_path)
