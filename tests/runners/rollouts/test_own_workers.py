"""A user's environment in worker processes and in Ray's actors."""

from tests.envs import bench
from tests.runners.toy import overrides, read_rows

SCRIPT = """
import os, pathlib, sys
import armkit
from tests.envs.bench import Bench

folder = pathlib.Path(sys.argv[1])

class Noting(Bench):
    def close(self):
        (folder / f"closed-{os.getpid()}").touch()

armkit.train(sys.argv[2:], env=lambda config: Noting())
"""


def assert_trains_and_closes(run, workers, folder):
    words = overrides(bench.record(folder / "demos"), folder, bench.SETTINGS | {"workers": workers})
    done = run("-c", SCRIPT, str(folder), *words)
    assert done.returncode == 0, done.stderr
    assert len(read_rows(next(folder.rglob("episodes.csv")))) == 4
    assert len(list(folder.glob("closed-*"))) == 2


def test_processes_take_a_function_that_they_could_not_import(run_python, tmp_path):
    assert_trains_and_closes(run_python, "process", tmp_path)


def test_so_do_ray_s_actors(run_isolated, tmp_path):
    assert_trains_and_closes(run_isolated, "ray", tmp_path)
