"""How many paraphrases are taken as their goal, and how many untaught sentences are carried out.

python benchmarks/reading_goals.py benchmarks/sentences/held_out.yaml
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any

import yaml

from armkit.envs.config import EnvConfig
from armkit.envs.tasks import find_task, variations_of
from armkit.helpers.goals import Goals, RefusedGoalError


def teach(policy: dict[str, Any]) -> Goals:
    taught = policy.get("goals") or [
        variation.descriptions for task in policy["tasks"] for variation in variations_of(find_task(task))
    ]
    demos: list[Any] = [
        SimpleNamespace(task="", variation=number, descriptions=each, goal_sentences=list(each).copy)
        for number, each in enumerate(taught)
    ]
    return Goals.of_demos(demos, [1] * len(demos), EnvConfig.goal_encoder)


def readings(policy: dict[str, Any]) -> Iterator[dict[str, Any]]:
    goals = teach(policy)
    cases = [
        ("paraphrase", each, goals.known(key)) for key, some in policy["paraphrases"].items() for each in some
    ]
    cases += [(kind, each, []) for kind, some in policy["untaught"].items() for each in some]
    for kind, sentence, meant in cases:
        if goals.known(sentence):
            raise ValueError(f"{sentence!r} is not new.")
        start = time.process_time()
        try:
            read = goals.read(sentence)
        except RefusedGoalError:
            read = []
        yield {
            "kind": kind,
            "sentence": sentence,
            "read_as": read[0].sentences[0] if read else None,
            "right": read == meant,
            "cpu_seconds": round(time.process_time() - start, 2),
        }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sentences", type=Path, help="a file like those in benchmarks/sentences")
    rows = [
        row
        for policy in yaml.safe_load(parser.parse_args().sentences.read_text())
        for row in readings(policy)
    ]
    paraphrases = [row for row in rows if row["kind"] == "paraphrase"]
    untaught = [row for row in rows if row["kind"] != "paraphrase"]
    summary = {
        "paraphrases": len(paraphrases),
        "taken_as_their_goal": sum(row["right"] for row in paraphrases),
        "untaught": len(untaught),
        "carried_out": sum(not row["right"] for row in untaught),
        "median_cpu_seconds": median(row["cpu_seconds"] for row in rows),
        "mistakes": [row for row in rows if not row["right"]],
    }
    print(json.dumps(summary, indent=2))


if __name__ == "__main__":
    main()
