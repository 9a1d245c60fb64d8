"""Is each perturbation fair? The share of scenes in which objects stay visible, or the expert recovers.

python benchmarks/fairness.py [--scenes 100] [--json] [TASK ...]
"""

import argparse
import json

from armkit.envs.config import EnvConfig
from armkit.envs.perturbations import FACTORS
from armkit.envs.simulator.perturbed.env import factors_of
from armkit.envs.simulator.perturbed.fairness import fairness
from armkit.envs.tasks import find_task, task_names
from armkit.helpers.console import text_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=task_names())
    parser.add_argument("--scenes", type=int, default=100)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    shares = {}
    for name in options.tasks:
        config, task = EnvConfig(task=name, camera_resolution=(64, 64)), find_task(name)
        shares[name] = {
            each: fairness(config, task, each, options.scenes) for each in factors_of(config, task)
        }
    if options.json:
        print(json.dumps({"format_version": 1, "scenes": options.scenes, "tasks": shares}, indent=2))
        return
    rows = [
        [name, *(f"{row[factor]:.0%}" if factor in row else "-" for factor in FACTORS)]
        for name, row in shares.items()
    ]
    print(text_table(("Task", *FACTORS), rows, numeric=True))


if __name__ == "__main__":
    main()
