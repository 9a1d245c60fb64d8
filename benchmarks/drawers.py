"""Goals on real RLBench demos of three drawers: train on all episodes but one, and predict that one.

python benchmarks/drawers.py DATA_ROOT method=BC framework.start_seed=0 --table drawers.csv
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, median
from typing import Any

import armkit
from armkit.helpers.console import csv_text

HEIGHT_MM, DISTANCE_MM = 60, 200
"""The right drawer is within half their spacing in height, and near enough to be of the cabinet."""
NEAR_MM = 60


def leave_out(demo: Any, demos: list[Any], settings: list[str]) -> dict[str, Any]:
    others = [each for each in demos if each is not demo]
    with tempfile.TemporaryDirectory() as folder:
        episodes = Path(folder, demo.task, "all_variations", "episodes")
        episodes.mkdir(parents=True)
        for index, each in enumerate(others):
            (episodes / f"episode{index}").symlink_to(each.path)
        fixed = (
            f"rlbench.backend=none rlbench.goals=true rlbench.task={demo.task} rlbench.demos={len(others)}"
        )
        paths = [f"rlbench.demo_path={episodes}", f"framework.logdir={folder}/runs"]
        subprocess.run(
            [sys.executable, "-m", "armkit", "train", *fixed.split(), *paths, *settings],
            stdout=sys.stderr,
            check=True,
        )
        policy = armkit.load_policy(next(Path(folder).glob("runs/*/*/*/checkpoints/last")))
    policy.reset(goal=demo.descriptions[0])
    position = policy.act(demo[0])[:3]
    return {
        "episode": demo.path.name,
        "variation": demo.variation,
        "height_error_mm": round(1000 * abs(float(position[2] - _first_keypoint(demo)[2])), 1),
        "error_mm": round(1000 * math.dist(position, _first_keypoint(demo)), 1),
    }


def _first_keypoint(demo: Any) -> Any:
    return demo.action(armkit.keypoint_discovery(demo)[0])[:3]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("demos", type=Path, help="PerAct's open_drawer demos, with their variations mixed")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="for each run")
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time")
    parser.add_argument("--table", type=Path, help="a CSV to write, with a row for each episode")
    options = parser.parse_args()
    demos = armkit.load_demos(options.demos, cameras=["front"])
    with ThreadPoolExecutor(options.jobs) as pool:
        rows = list(pool.map(lambda demo: leave_out(demo, demos, options.settings), demos))
    if options.table:
        options.table.write_text(csv_text(rows))
    right = fmean(row["height_error_mm"] < HEIGHT_MM and row["error_mm"] < DISTANCE_MM for row in rows)
    error = median(row["error_mm"] for row in rows)
    near = fmean(row["error_mm"] < NEAR_MM for row in rows)
    targets = [
        {"name": f"within {NEAR_MM} mm", "measured": near, "target": 7 / 8, "met": near >= 7 / 8},
        {"name": "the right drawer", "measured": right, "target": 7 / 8, "met": right >= 7 / 8},
        {
            "name": "median error of the first keypoint, mm",
            "measured": error,
            "target": 30,
            "met": error < 30,
        },
    ]
    print(json.dumps({"format_version": 1, "targets": targets, "episodes": rows}, indent=2))


if __name__ == "__main__":
    main()
