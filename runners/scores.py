"""Scores of a set of episodes, and the document that holds them."""

import csv
import io
import math
from collections.abc import Sequence
from pathlib import Path
from statistics import NormalDist

from armkit.helpers.atomic import write_atomically
from armkit.runners.documents import FORMAT_VERSION, Document, write_document
from armkit.runners.policy_card import PolicyCard
from armkit.runners.rollout import Rollout

_Z = NormalDist().inv_cdf(0.975)


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a success rate."""
    centre = successes + _Z**2 / 2
    spread = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4)
    low = (centre - spread) / (trials + _Z**2) if successes else 0.0
    high = (centre + spread) / (trials + _Z**2) if successes < trials else 1.0
    return low, high


def rates(rollouts: Sequence[Rollout]) -> dict[str, float]:
    return {
        "success_rate": sum(r.success for r in rollouts) / len(rollouts),
        "invalid_action_rate": sum(r.invalid for r in rollouts) / sum(r.steps for r in rollouts),
    }


def describe(
    card: PolicyCard, checkpoint: Path, rollouts: Sequence[Rollout], **conditions: object
) -> Document:
    return {
        "format_version": FORMAT_VERSION,
        **rates(rollouts),
        "interval": list(wilson_interval(sum(r.success for r in rollouts), len(rollouts))),
        "task": card.rlbench.task,
        "method": card.method.name,
        "recipe": card.recipe,
        "backend": card.rlbench.backend,
        "training_seed": card.seed,
        "checkpoint": str(checkpoint),
        **conditions,
        "videos": [],
        "episodes": [
            {"seed": r.scene, "success": r.success, "steps": r.steps, "invalid": r.invalid} for r in rollouts
        ],
    }


def write_result(folder: Path, document: Document) -> None:
    """Write result.json, and episodes.csv with a row for each episode."""
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(["episode", *document["episodes"][0]])
    writer.writerows([i, *map(int, episode.values())] for i, episode in enumerate(document["episodes"]))
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / "episodes.csv", table.getvalue().encode())
    write_document(folder / "result.json", document)


def format_result(document: Document) -> str:
    low, high = document["interval"]
    kind = "stored" if "scenes" in document else "unseen"
    return "\n".join(
        [
            f"{document['method']} ({document['recipe']}) on {document['task']}: backend "
            f"{document['backend']}, device {document['device']}, seed {document['training_seed']}",
            f"Success: {document['success_rate']:.0%} of {len(document['episodes'])} {kind} scenes "
            f"(95% interval {low:.0%} to {high:.0%}), "
            f"invalid actions {document['invalid_action_rate']:.1%}",
            f"Weights: {document['checkpoint']}",
            *(f"Video:   {video}" for video in document["videos"]),
        ]
    )
