"""Time and memory of importing 100 episodes beside 10, and of writing 1,000 VGA frames beside 100.

Each is run in a process of its own. Times are CPU time, after the imports; memory is the peak resident size.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import armkit
import armkit.helpers.demos.importing.command
from armkit.cli import main as armkit_command
from armkit.envs.config import EnvConfig
from armkit.envs.recording import record_demos
from armkit.helpers.console import text_table


def save_recordings(scratch: Path, count: int) -> None:
    """In `scratch/<count>`: copies of one simulated episode, as JPEG, 16-bit PNG and CSV."""
    original = scratch / "original"
    (demo,) = armkit.load_demos(scratch / "demos")
    if not original.exists():
        for kind in ("rgb", "depth"):
            (original / f"front_{kind}").mkdir(parents=True)
        for index, frame in enumerate(demo):
            cv2.imwrite(f"{original}/front_rgb/{index}.jpg", frame["front_rgb"].transpose(1, 2, 0)[..., ::-1])
            cv2.imwrite(
                f"{original}/front_depth/{index}.png", np.rint(1000 * frame["front_depth"]).astype(np.uint16)
            )
        rows = [demo.action(index) for index in range(len(demo))]
        np.savetxt(original / "poses.csv", rows, delimiter=",", header="x,y,z,qx,qy,qz,qw,gripper")
    for index in range(count):
        shutil.copytree(original, scratch / str(count) / f"take{index}", copy_function=os.link)
        # A copy in every respect would be left out.
        (scratch / str(count) / f"take{index}/description.txt").write_text(f"lift it, take {index}")
    calibration = {key: demo[0][f"front_camera_{key}"].tolist() for key in ("intrinsics", "extrinsics")}
    (scratch / str(count) / "calibration.json").write_text(json.dumps(calibration))


def import_episodes(scratch: Path, count: int) -> None:
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        status = armkit_command(
            ["demos", "import", f"{scratch}/{count}", "--task=lift", f"--out={scratch}/out{count}"]
        )
    assert status == 0


def write_frames(scratch: Path, count: int) -> None:
    first = armkit.load_demos(scratch / "demos", resolution=(640, 480))[0][0]

    def frames() -> Iterator[dict[str, Any]]:
        for _ in range(count):
            yield {key: value.copy() for key, value in first.items()}

    armkit.write_demo(scratch / "written", frames(), task="lift")


def measure(job: Callable[[Path, int], None], scratch: Path, count: int) -> dict[str, float]:
    start = time.process_time()
    job(scratch, count)
    # ru_maxrss would count the parent's peak too.
    peak = next(
        line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM")
    )
    return {"seconds": time.process_time() - start, "megabytes": int(peak.split()[1]) / 1000}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument("--resolution", type=int, nargs=2, default=(320, 240), help="of the imported images")
    arguments = parser.parse_args()
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        record_demos(EnvConfig(demos=1, camera_resolution=tuple(arguments.resolution)), scratch / "demos")
        for count in (10, 100):
            save_recordings(scratch, count)
        for job, few, many in ((import_episodes, 10, 100), (write_frames, 100, 1000)):
            with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
                small, large = (pool.apply(measure, (job, scratch, count)) for count in (few, many))
            ratio = {key: large[key] / small[key] for key in small}
            figures |= {
                f"{job.__name__} {few}": small,
                f"{job.__name__} {many}": large,
                f"{job.__name__} ratio": ratio,
            }
    rows = [[name, *(f"{value:.2f}" for value in row.values())] for name, row in figures.items()]
    table = text_table(["", "seconds", "megabytes"], rows, numeric=True)
    print(json.dumps({"format_version": 1, "figures": figures}, indent=2) if arguments.json else table)


if __name__ == "__main__":
    main()
