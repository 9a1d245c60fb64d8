"""Frames a second and peak memory of importing each format, of exporting and of `write_demo`.

Run it as `python -m benchmarks.importing`. The frames are a simulated demo's, with a sensor's noise in colour
and depth, since clean images compress far faster. Each job is a process of its own, timed by the clock from
start to end. The baseline only saves the same frames as PNG files with OpenCV, as a user's own script would.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

import armkit
from armkit.cli import main as armkit_command
from armkit.helpers.console import text_table

Frames = list[dict[str, Any]]
SIZES = {"small": (2, 100), "large": (4, 300)}
"""Episodes, and frames in each."""


def noisy_frames(demos: Path) -> Frames:
    (demo,), random, frames = armkit.load_demos(demos), np.random.default_rng(0), []
    for index in range(len(demo)):
        frame = demo.without_clouds(index)
        rgb, depth = frame["front_rgb"].transpose(1, 2, 0), frame["front_depth"]
        frame["front_rgb"] = (rgb + random.normal(0, 2, rgb.shape)).clip(0, 255).astype(np.uint8, order="C")
        frame["front_depth"] = np.where(depth > 0, depth + random.normal(0, 0.002, depth.shape), 0).astype(
            np.float32
        )
        # With positive focal lengths, as a real camera has.
        frame["front_camera_intrinsics"] = abs(frame["front_camera_intrinsics"])
        frame["front_camera_extrinsics"] = frame["front_camera_extrinsics"] @ np.diag([-1, -1, 1, 1])
        frames.append(frame)
    return frames


def episodes_of(frames: Frames, count: int, length: int) -> list[Frames]:
    """Each goes back and forth through the frames from its own start, so that none is a copy of another."""
    loop = frames + frames[-2:0:-1]
    return [[loop[(start + index) % len(loop)] for index in range(length)] for start in range(count)]


def write_sources(folder: Path, episodes: list[Frames]) -> dict[str, Path]:
    from tests.helpers.demos.importing import bag_files, lerobot_files, recordings, robomimic_files

    compressed = {"colour": "bgr8; jpeg compressed bgr8", "depth": "16UC1; compressedDepth png"}
    beside = np.eye(4) + np.pad([[0.001]], ((0, 3), (3, 0)))
    for index, frames in enumerate(episodes):
        recordings.save(folder / "images", frames, episode=f"take{index}", suffix=".jpg")
        bag_files.write_bag(folder / f"raw/take{index}", sent := bag_files.messages(frames))
        bag_files.write_bag(
            folder / f"compressed/take{index}", bag_files.messages(frames, **compressed), "ros1"
        )
        for each in sent:
            if "depth" in each.topic:
                each.fields["header"]["frame_id"] = "sensor"
        sent.append(bag_files.transform(0, "optical", "sensor", beside, "/tf_static"))
        bag_files.write_bag(folder / f"unaligned/take{index}", sent, "sqlite3")
    return {
        "import: JPEG, PNG and CSV": folder / "images",
        "import: MCAP, raw": folder / "raw",
        "import: ROS 1, JPEG and PNG": folder / "compressed",
        "import: SQLite, raw, unaligned": folder / "unaligned",
        "import: robomimic": robomimic_files.write_robomimic(folder / "image.hdf5", episodes),
        "import: LeRobot, depth video": lerobot_files.write_lerobot(folder / "lerobot", episodes),
    }


def command(*words: object) -> None:
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        assert armkit_command(["demos", *map(str, words)]) == 0, words


def save_plainly(frames: Frames, count: int, out: Path) -> None:
    import cv2

    out.mkdir()
    for index in range(count):
        frame = frames[index % len(frames)]
        cv2.imwrite(f"{out}/rgb{index}.png", frame["front_rgb"][..., ::-1])
        cv2.imwrite(f"{out}/depth{index}.png", np.rint(1000 * frame["front_depth"]).astype(np.uint16))


def write_demo(frames: Frames, count: int, out: Path) -> None:
    armkit.write_demo(out, (frames[index % len(frames)] for index in range(count)), task="wine")


def peak_of(job: Callable[..., None], *arguments: Any) -> tuple[float, float]:
    """Megabytes and CPU seconds. ru_maxrss would count the parent's peak too."""
    job(*arguments)
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(
        int(line.split()[1]) for line in lines if line.startswith("VmHWM")
    ) / 1000, time.process_time()


def measure(frames: int, job: Callable[..., None], *arguments: Any) -> dict[str, float]:
    os.sync()
    start = time.perf_counter()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        megabytes, seconds = pool.apply(peak_of, (job, *arguments))
    return {
        "fps": frames / (time.perf_counter() - start),
        "cpu_ms": 1000 * seconds / frames,
        "megabytes": megabytes,
    }


def measure_all(folder: Path, frames: Frames, count: int, length: int) -> dict[str, dict[str, float]]:
    total, out, exported = count * length, folder / "out", folder / "exported"
    jobs = {
        name: (command, "import", source, "--task=wine", f"--out={out}")
        for name, source in write_sources(folder, episodes_of(frames, count, length)).items()
    }
    figures = {}
    for name, job in jobs.items():
        shutil.rmtree(out, ignore_errors=True)
        figures[name] = measure(total, *job)
    figures["export"] = measure(total, command, "export", out, f"--out={exported}")
    figures["import: LeRobot, as exported"] = measure(
        total, command, "import", exported, "--task=wine", f"--out={folder}/back"
    )
    figures["write_demo"] = measure(total, write_demo, frames[:4], total, folder / "written")
    figures["baseline"] = measure(total, save_plainly, frames[:4], total, folder / "plain")
    return {
        name: each | {"to_baseline": each["fps"] / figures["baseline"]["fps"]}
        for name, each in figures.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument("--resolution", nargs=2, default=("640", "480"), metavar=("WIDTH", "HEIGHT"))
    arguments = parser.parse_args()
    figures = {}
    with tempfile.TemporaryDirectory() as demos:
        command(
            "generate",
            "--task=stack_wine",
            "--episodes=1",
            "--cameras=front",
            f"--out={demos}",
            "--resolution",
            *arguments.resolution,
        )
        frames = noisy_frames(Path(demos))
    for size, (count, length) in SIZES.items():
        with tempfile.TemporaryDirectory() as folder:
            figures[size] = measure_all(Path(folder), frames, count, length)
    rows = [
        [f"{name} ({size})", *(f"{value:.1f}" for value in row.values())]
        for size, jobs in figures.items()
        for name, row in jobs.items()
    ]
    table = text_table(["", "frames/s", "CPU ms a frame", "MB", "times the baseline"], rows, numeric=True)
    print(json.dumps({"format_version": 1, "figures": figures}, indent=2) if arguments.json else table)


if __name__ == "__main__":
    main()
