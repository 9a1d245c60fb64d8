"""Loading 100 demos into replay, beside decoding every frame of the same camera, at 128x128.

The demos are copies of a few: recorded in the embedded simulator, or those under --demos. Times are CPU time,
with the files in the page cache, and both sides open every episode themselves.
"""

import argparse
import itertools
import json
import os
import platform
import shutil
import tempfile
import time
import tracemalloc
from pathlib import Path
from typing import Any

import torch

from armkit.envs.config import EnvConfig
from armkit.envs.recording import record_demos
from armkit.helpers.demos.images import encode_png, read_png
from armkit.helpers.demos.keypoints import keypoint_discovery
from armkit.helpers.demos.reading import Demo, load_demos
from armkit.helpers.observation import ObservationSpec
from armkit.replay.buffers import UniformReplayBuffer, create_replay
from armkit.replay.config import ReplayConfig
from armkit.replay.demos import fill_replay

SPEC = ObservationSpec()
DEMOS, RECORDED = 100, 2


def multiply(source: Path, out: Path) -> Path:
    """Replay stores equal frames once, so each frame that it keeps is stamped with its own number."""
    originals = [
        (shutil.copytree(demo.path, out / "originals" / str(index)), frames_kept(demo))
        for index, demo in enumerate(load_demos(source, cameras=SPEC.cameras)[:DEMOS])
    ]
    for index, (original, frames) in zip(range(DEMOS), itertools.cycle(originals), strict=False):
        copy = shutil.copytree(original, out / "copies" / f"episode{index}", copy_function=os.link)
        for frame in frames:
            path = copy / "front_rgb" / f"{frame}.png"
            image = read_png(path).copy()
            image[0, 0] = index, *divmod(frame, 256)
            path.unlink()
            path.write_bytes(encode_png(image))
    return out / "copies"


def open_demos(path: Path, count: int) -> list[Demo]:
    return load_demos(path, cameras=SPEC.cameras, resolution=SPEC.resolution, limit=count)


def load(path: Path, count: int) -> UniformReplayBuffer:
    replay = create_replay(ReplayConfig(capacity=2), SPEC)
    fill_replay(replay, open_demos(path, count), SPEC)
    return replay


def peak_bytes(path: Path) -> int:
    """The most that Python and NumPy hold at once while loading. The resident size hides reused memory."""
    tracemalloc.start()
    try:
        load(path, DEMOS).shutdown()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def frames_kept(demo: Demo) -> set[int]:
    """The keypoints, and the starts that augmentation adds."""
    keypoints = keypoint_discovery(demo)
    return {*keypoints, *range(0, keypoints[-1], 10)}


def measure(path: Path) -> dict[str, float]:
    with load(path, 1) as warm_up:
        frame_bytes = warm_up.footprint.observation_bytes
    start = time.process_time()
    load(path, DEMOS).shutdown()
    loading = time.process_time() - start
    start = time.process_time()
    demos = open_demos(path, DEMOS)
    frames = sum(1 for demo in demos for _ in demo)
    decoding = time.process_time() - start
    kept = sum(len(frames_kept(demo)) for demo in demos)
    return {
        "frames": frames,
        "frames_kept": kept,
        "loading_seconds": round(loading, 2),
        "decoding_seconds": round(decoding, 2),
        "peak_bytes": peak_bytes(path),
        "kept_bytes": kept * frame_bytes,
    }


def check_targets(figures: dict[str, float]) -> list[dict[str, Any]]:
    speedup = figures["decoding_seconds"] / figures["loading_seconds"]
    memory = figures["peak_bytes"] / figures["kept_bytes"]
    rows = [
        ("speedup_over_decoding_every_frame", speedup, 5, "at least", speedup >= 5),
        ("peak_memory_over_frames_kept", memory, 1.5, "at most", memory <= 1.5),
    ]
    return [
        {"name": name, "measured": round(measured, 2), "target": target, "bound": bound, "met": met}
        for name, measured, target, bound, met in rows
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument("--demos", type=Path, help="stored demos with a front camera")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        source = arguments.demos or record_demos(EnvConfig(demos=RECORDED), scratch / "recorded")
        figures = measure(multiply(source, scratch))
    targets = check_targets(figures)
    if arguments.json:
        document = {"format_version": 1, "targets": targets, "figures": figures}
        print(json.dumps({**document, "machine": platform.platform()}, indent=2))
        return
    for name, value in figures.items():
        print(f"{name:36}{value:>14,}")
    for row in targets:
        verdict = "met" if row["met"] else "MISSED"
        print(f"{row['name']:36}{row['measured']:>14}  {row['bound']} {row['target']}: {verdict}")


if __name__ == "__main__":
    main()
