import pytest
from hypothesis import given
from hypothesis import strategies as st

from armkit.helpers.errors import ArmkitError
from armkit.helpers.tables import read_table

CLEAN = "update,seconds,loss\n100,1.125,\n2000,30.5,1e-05\n"
ROWS = [{"update": 100, "seconds": 1.125}, {"update": 2000, "seconds": 30.5, "loss": 1e-5}]


def read(folder, text, encoding="utf-8", whole_until=2000):
    (folder / "log.csv").write_bytes(text.encode(encoding))
    return read_table(folder / "log.csv", "update", whole_until=whole_until)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace("\n", "\r\n").strip(), "utf-8"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace(",", ";").replace(".", ","), "utf-8"),
        ("sep=;\n" + CLEAN.replace(",", ";"), "utf-8"),
        ("Läufe, last update,\n,,\n" + CLEAN.replace("\n", "\n\n") + ",,\n", "cp1252"),
        (CLEAN.upper().replace(",", ", "), "utf-8"),
        (CLEAN.replace("\n", ",as in run 2\n"), "utf-8"),
        (CLEAN.replace("\n", ",,\n"), "utf-8"),
        ('"update","seconds","loss"\n"100","1,125",""\n"2.000","30,5","1,00E-05"\n', "utf-8"),
        ('seconds,update,loss\n3050%,"2,000",0.00001\n1.125,100,\n', "utf-8"),
    ],
)
def test_a_table_that_was_saved_again_reads_the_same(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == ROWS


@given(st.lists(st.floats(allow_nan=False) | st.integers(-(10**17), 10**17), min_size=1, max_size=5))
def test_what_python_wrote_comes_back_exactly(tmp_path_factory, values):
    text = "update,x\n" + "".join(f"{row},{value}\n" for row, value in enumerate(values))
    assert [repr(row["x"]) for row in read(tmp_path_factory.getbasetemp(), text)] == list(map(repr, values))


@pytest.mark.parametrize("tail", ["3", "3000,4", "3000,40,1e", "3000,40,1"])
def test_a_line_that_is_still_being_written_is_left_out(tmp_path, tail):
    assert read(tmp_path, CLEAN + tail) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("update;x\n1;1,234\n", "line 2 .*1,234 may have thousands or decimals"),
        ("update;x\n1;0,5\n2;0.5\n3;1.234\n", "line 4 .*1.234 may have"),
        ("title\n\nupdate,x\n1,2\n3\n", "line 5 .*1 cells, and the header 2"),
        ("update,x\n1,2\n2,#REF!\n", "line 3 .*'#REF!' is no number"),
        ("update,x\nnan,2\n", "line 2 .*has no update"),
        ("x" * 200_000, "log.csv is not a table"),
    ],
    ids=range(6),
)
def test_a_table_that_is_unclear_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(ArmkitError, match=message):
        read(tmp_path, text)
