"""How far `armkit demos calibrate` leaves the cloud from the truth, and how long it takes.

Run it as `python -m benchmarks.calibration [DEMOS ...]`. Each set of demos is copied with its camera 5 cm and
5 degrees off, in three random directions, and once as it is. Simulated demos get 3 mm of depth noise and 2%
holes.
"""

import argparse
import io
import json
import shutil
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np

import armkit
from armkit.cli import main as armkit_command
from armkit.envs.config import EnvConfig
from armkit.envs.recording import record_demos
from armkit.helpers.console import text_table
from tests.helpers.demos.miscalibrated import cloud_error, knocked, write_copy

TASKS = (
    "stack_wine",
    "open_drawer",
    "take_lid_off_saucepan",
    "pick_up_cup",
    "put_rubbish_in_bin",
    "push_button",
)


def measure(path: Path, camera: str, noise: float, scratch: Path) -> list[str]:
    demos = armkit.load_demos(path, cameras=[camera])
    true, cells, seconds = demos[0].calibration(camera, 0).extrinsics, [], []
    for start in (*(knocked(true, seed) for seed in range(3)), true):
        source = write_copy(demos, scratch / "source", start, camera=camera, noise=noise)
        printed, began = io.StringIO(), time.perf_counter()
        with redirect_stdout(printed), redirect_stderr(io.StringIO()):
            status = armkit_command(["demos", "calibrate", str(source), f"--out={scratch}/out", "--json"])
        seconds.append(time.perf_counter() - began)
        if status:
            cells.append("refused")
        else:
            (row,) = json.loads(printed.getvalue())["cameras"]
            errors = (
                1000 * cloud_error(demos[0], np.array(each), camera) for each in (start, row["extrinsics"])
            )
            cells.append("{:.0f} to {:.1f} (±{:.1f})".format(*errors, row["uncertainty_mm"]))
        shutil.rmtree(scratch)
    return [f"{len(demos)} of {demos[0].task}", *cells, f"{max(seconds):.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demos", type=Path, nargs="*", help="stored demos with a right calibration")
    parser.add_argument("--tasks", nargs="*", default=TASKS, help="to record 10 demos of")
    parser.add_argument("--camera", default="front")
    parser.add_argument("--resolution", type=int, nargs=2, default=(128, 128), metavar=("WIDTH", "HEIGHT"))
    arguments = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder, camera = Path(name), arguments.camera
        for task in arguments.tasks:
            config = EnvConfig(
                task=task, demos=10, cameras=(camera,), camera_resolution=tuple(arguments.resolution)
            )
            rows.append(measure(record_demos(config, folder), camera, 0.003, folder / "scratch"))
        rows += [measure(path, camera, 0, folder / "scratch") for path in arguments.demos]
    print(
        text_table(
            ["demos", *(f"mm, seed {seed}" for seed in range(3)), "mm, from the truth", "seconds"], rows
        )
    )


if __name__ == "__main__":
    main()
