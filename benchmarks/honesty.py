"""Checks that each simulated variation is solvable from its keypoints, and not by luck or from memory."""

import argparse
import json
import sys

from armkit.envs import task_names
from armkit.envs.backends import env_config
from armkit.envs.checks.task import Score, scores
from armkit.envs.simulator.backend import BACKEND
from armkit.envs.simulator.env import MujocoEnv
from armkit.envs.tasks import find_task, variations_of


def honesty_table(task: str, *, scenes: int, variation: int = 0) -> list[Score]:
    # None of the reference policies looks at the images.
    config = env_config(BACKEND, {"task": task, "variation": variation, "camera_resolution": (8, 8)})
    return scores(MujocoEnv(config), config, scenes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", action="append", choices=task_names(), help="default: every task")
    parser.add_argument("--scenes", type=int, default=100)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    arguments = parser.parse_args()
    if arguments.scenes < 2:
        parser.error("--scenes must be 2 or more")
    targets = [
        {
            "name": f"{task}{f', variation {variation}' if variation else ''}: {score.policy}",
            "measured": score.success_rate,
            "target": score.least or score.most,
            "bound": "at least" if score.least else "at most",
            "met": score.met,
        }
        for task in arguments.task or task_names()
        for variation in range(len(variations_of(find_task(task))))
        for score in honesty_table(task, scenes=arguments.scenes, variation=variation)
    ]
    if arguments.json:
        print(json.dumps({"format_version": 1, "scenes": arguments.scenes, "targets": targets}, indent=2))
    else:
        for row in targets:
            print(
                "{name:<60}{measured:>6.2f}  {bound} {target:<6}".format(**row),
                "met" if row["met"] else "MISSED",
            )
    return 0 if all(row["met"] for row in targets) else 1


if __name__ == "__main__":
    sys.exit(main())
