import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from tests.helpers.demos.importing.recordings import HEADER, csv_text, observations, rows_of, save

ROWS = np.array(rows_of(observations()))
CLEAN = csv_text(ROWS)
TURNS = Rotation.from_quat(ROWS[:, 3:7])


def with_rotation(names, values):
    return csv_text(np.c_[ROWS[:, :3], values, ROWS[:, 7]], ["x", "y", "z", *names.split(), "gripper"])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace("\n", "\r\n").strip(), "utf-8"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace(",", ";").replace(".", ","), "utf-8"),
        (re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN), "utf-8"),
        ("sep=;\n" + CLEAN.replace(",", ";"), "utf-8"),
        ("Posen für x, y, z\n,,\n" + CLEAN.replace("\n", "\n\n") + ",,,,\n", "cp1252"),
        (CLEAN.upper().replace(",", ", "), "utf-8"),
        ("# " + CLEAN, "utf-8"),
        (CLEAN.replace(",", " "), "utf-8"),
        ("# a log of poses\n# " + CLEAN.replace(",", " ").replace("\n", " \r\n"), "utf-8"),
        (CLEAN.replace(",", "   ").replace("\n", "\n  ").replace("  0.48", "\t0.48"), "utf-8"),
        (CLEAN.replace("\n", ",looks fine\n"), "utf-8"),
        (CLEAN.replace("0\n", "0,,\n"), "utf-8"),
        (CLEAN.replace("-", "\N{MINUS SIGN}"), "utf-8"),
        (CLEAN.replace(",1.0\n", ",TRUE\n").replace(",0.0\n", ",closed\n"), "utf-8"),
        (csv_text(ROWS[:, ::-1], HEADER[::-1]), "utf-8"),
        (csv_text(np.c_[range(12), ROWS][::-1], ["Frame", *HEADER]), "utf-8"),
        (
            csv_text([[f"2025-01-01 10:00:{i:02}", *row] for i, row in enumerate(ROWS)], ["time", *HEADER]),
            "utf-8",
        ),
    ],
    ids=range(19),
)
def test_a_table_that_was_saved_again_gives_the_same(importer, text, encoding):
    importer.table.write_bytes(text.encode(encoding))
    importer.gives_the_same()


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (csv_text(ROWS * [1e3, 1e3, 1e3, 1, 1, 1, 1, 1]), "--position-unit mm"),
        (
            csv_text(ROWS, ["px", "py", "pz", *HEADER[3:7], "Grip"]),
            "--position-columns px py pz --gripper-column grip",
        ),
        (
            with_rotation("q0 q1 q2 q3", ROWS[:, [6, 3, 4, 5]]),
            "--rotation wxyz --rotation-columns q0 q1 q2 q3",
        ),
        (with_rotation("qw qx qy qz", ROWS[:, [6, 3, 4, 5]]), "--rotation wxyz"),
        (with_rotation("rx ry rz", TURNS.as_rotvec()), "--rotation rotvec --angle-unit rad"),
        (
            with_rotation("roll pitch yaw", TURNS.as_euler("xyz", True)),
            "--rotation euler-xyz --angle-unit deg",
        ),
        (with_rotation("roll pitch yaw", TURNS.as_euler("xyz")), "--rotation euler-ZYX --angle-unit rad"),
        (
            with_rotation("a b c", TURNS.as_euler("ZYZ")),
            "--rotation euler-ZYZ --angle-unit rad --rotation-columns a b c",
        ),
        (csv_text(np.c_[ROWS[:, :7], 62 + 23 * ROWS[:, 7]]), ""),
        (csv_text(np.c_[ROWS[:, :7], 140 - 140 * ROWS[:, 7]]), "--gripper-range 255 0"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_flags_say_what_differs(importer, text, flags):
    importer.table.write_text(text)
    importer.gives_the_same(flags)


@pytest.mark.parametrize(
    ("name", "cell"),
    [("Time (s)", "0.{:02}"), ("", "{}"), ("frame_id", "{}"), ("at", "2025-01-01T10:00:{:02}")],
)
def test_rows_that_were_sorted_by_something_else_are_put_back(importer, name, cell):
    rows = sorted(([cell.format(i), *row] for i, row in enumerate(ROWS)), key=lambda row: row[3])
    importer.table.write_text(csv_text(rows, [name, *HEADER]))
    importer.gives_the_same()


@pytest.mark.parametrize(
    ("name", "cell"),
    [("steps_left", "{}"), ("id", "{}"), ("time_left", "0.{:02}"), ("expires", "2025-01-01T10:00:{:02}")],
)
@pytest.mark.parametrize("counts", [range(11, -1, -1), [*range(5, 12), *range(5)]], ids=["down", "wrapping"])
def test_another_column_orders_the_rows_only_when_it_is_named(importer, name, cell, counts):
    cells = [cell.format(count) for count in counts]
    importer.table.write_text(csv_text(np.c_[cells, ROWS], [name, *HEADER]))
    importer.gives_the_same()
    importer.table.write_text(csv_text(np.c_[cells, ROWS[list(counts)]], [name, *HEADER]))
    importer.gives_the_same(f"--time-column {name}")
    assert f"Rows: sorted by {name}" in importer.said


def test_frame_numbers_may_have_gaps_and_come_before_an_index(importer):
    rows = [[i, 3 * (11 - i), *row] for i, row in enumerate(ROWS[::-1])]
    importer.table.write_text(csv_text(rows, ["index", "Frame No.", *HEADER]))
    importer.gives_the_same()


def test_dates_are_ordered_as_moments_and_not_as_text(importer):
    dates = [f"2025-01-01T10:00:0{i / 2:g}Z" for i in range(12)]
    importer.table.write_text(csv_text(np.c_[dates, ROWS][::-1], ["date", *HEADER]))
    importer.gives_the_same()


def test_positions_that_no_camera_sees_get_a_warning(importer):
    importer.table.write_text(csv_text(ROWS + np.eye(8)[1]))
    importer.demos("--no-calibration-check")
    assert "No camera sees any keypoint" in importer.said


def test_radians_that_are_taken_for_degrees_get_a_warning(importer):
    importer.table.write_text(with_rotation("rx ry rz", TURNS.as_rotvec()))
    importer.demos("--rotation rotvec --angle-unit deg")
    assert "--angle-unit rad" in importer.said


def test_a_column_that_may_mean_closed_gets_a_warning(importer):
    importer.table.write_text(csv_text(np.c_[ROWS[:, :7], 1 - ROWS[:, 7]]))
    importer.demos()
    assert "starts closed" in importer.said
    importer.gives_the_same("--gripper-range 1 0")
    assert "starts closed" not in importer.said


def test_fingers_are_kept_and_a_tool_needs_no_gripper(importer):
    importer.table.write_text(csv_text(np.c_[ROWS[:, :7], ROWS[:, :3]], [*HEADER[:7], "a", "b", "c"]))
    (demo,) = importer.demos("--gripper-column none --finger-columns a b c")
    assert all(frame["gripper_open"] for frame in demo)
    assert_allclose(demo[3]["gripper_joint_positions"], ROWS[3, :3])


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (csv_text(ROWS * [1e3, 1e3, 1e3, 1, 1, 1, 1, 1]), "", "travels 120 m.*--position-unit"),
        (CLEAN, "--position-unit mm", "travels 0.12 mm.*--position-unit"),
        (with_rotation("q0 q1 q2 q3", ROWS[:, 3:7]), "", "no column qx, qy, qz, qw.*z, q0, q1.*--rotation"),
        (CLEAN, "--rotation-columns qx qy qz qw", "Say what --rotation-columns hold"),
        (CLEAN, "--rotation wxyz --rotation-columns qx qy qz qw", "not in the order"),
        (CLEAN, "--rotation euler-ZYX --angle-unit rad --rotation-columns rx ry rz", "not in the order"),
        (CLEAN.replace(",", ":"), "", "separated by commas"),
        (CLEAN.replace(",", " ").replace("0.27 ", " "), "", "line 4 .*7 cells, and the header 8"),
        (CLEAN.replace(",", " ").replace("qw", "w"), "", "no column qw. Its header is: x, y, z"),
        (CLEAN.partition("\n")[2], "", "no header row"),
        (CLEAN.partition("\n")[2].replace(",", " "), "", "no header row"),
        (CLEAN.partition("\n")[2].replace(",", ";").replace(".", ","), "", "no header row"),
        (CLEAN, "--rotation rotvec", "needs --angle-unit"),
        (CLEAN, "--rotation euler", "three axes"),
        (
            with_rotation("rx ry rz", TURNS.as_rotvec(True)),
            "--rotation rotvec --angle-unit rad",
            "--angle-unit deg",
        ),
        (CLEAN.replace("0.64", "0.3"), "", "line 2: .* no unit quaternion"),
        (CLEAN.replace(".", ","), "", "line 2 .*decimal commas"),
        (CLEAN.replace("0.27,", ","), "", "line 4 .*column x, the cell is empty"),
        (CLEAN.replace("0.27,", "#REF!,"), "", "line 4 .*'#REF!' is no number"),
        (CLEAN.replace("0.27,", "nan,"), "", "line 4 .*'nan' is no number"),
        (csv_text(np.c_[ROWS, range(12)], [*HEADER, "X"]), "", "2 columns named x"),
        (csv_text(ROWS[:-1]), "", "12 images, and .* 11 rows"),
        (csv_text([]), "", "0 rows"),
        ("PK\x03\x04", "", "Excel workbook.*Save it as CSV"),
    ],
    ids=range(24),
)
def test_what_is_unclear_is_refused_with_the_cause(importer, text, flags, message):
    importer.table.write_text(text)
    assert re.search(message, importer.refusal(flags))


def test_one_row_in_another_unit_is_named_by_its_line(importer):
    rows = ROWS.copy()
    rows[4, :3] *= 1000
    importer.table.write_text(csv_text(rows))
    message = importer.refusal()
    assert "line 6 puts the gripper" in message and "--position-unit" not in message


def test_a_step_that_the_log_s_times_rule_out_is_named_by_its_line(importer):
    frames = observations(30)
    table = save(importer.source, frames, episode="take2") / "poses.csv"
    rows = np.c_[rows_of(frames), np.arange(30) / 30]
    rows[12:15, 1] += [0.13, 0.26, 0.13]
    table.write_text(csv_text(rows[::-1], [*HEADER, "time"]))
    assert re.search(r"line 19: no arm .* frame 12, 0.13 m .* in 0.0333 s", importer.refusal())

    rows[:, -1] *= 3
    table.write_text(csv_text(rows, [*HEADER, "time"]))
    assert len(importer.demos()) == 2
