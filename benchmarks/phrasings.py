"""Scores of a policy that is told another variation's sentence, or a phrasing that it has never met.

The phrasings are kept out of training, but the check for paraphrases was tuned on them. They are
model-labelled: a language model wrote them. One that the policy refuses scores 0.
"""

from collections.abc import Iterator
from itertools import permutations
from pathlib import Path
from typing import Any

import armkit
from armkit.helpers.goals import RefusedGoalError

VARIATIONS = (1, 2, 3)

HELD_OUT = {
    "reach_target": (
        "head over to the {} orb",
        "tap the ball that's coloured {}",
        "could you position your hand at the {} sphere?",
        "the {} ball is the one I want you to approach",
        "find the {} marker and go there",
        "extend the arm until it meets the {} ball",
    ),
    "pick_and_lift": (
        "fetch the {} cuboid and hoist it to the hovering ball",
        "the {} brick needs to go up to the green sphere",
        "could you elevate the {} piece to the marker?",
        "snatch the block that's coloured {} and keep it at the goal",
        "get hold of the {} box, then move it up to the ball",
        "I want the {} cube held at the floating spot",
    ),
    "open_drawer": (
        "tug the {} drawer towards you",
        "I need something from the {} drawer, so get it open",
        "could you draw out the cabinet's {} compartment?",
        "yank on the {} handle",
        "the {} drawer is the one that should be opened",
        "unshut the {} tray of the dresser",
    ),
}
WORDS = {
    "reach_target": (("blue",), ("yellow",), ("green",)),
    "pick_and_lift": (("blue",), ("yellow",), ("purple",)),
    "open_drawer": (("top", "topmost"), ("middle", "midmost"), ("bottom", "bottommost")),
}
"""For the variations from 1. The second words are in no training sentence."""


def told(run: Path, task: str) -> Iterator[dict[str, Any]]:
    """Rows for a result table. A seed gives one scene in all the variations, and each has its own success."""
    policy = armkit.load_policy(run)

    def row(stage: str, variation: int, goal: str, episodes: int, seed: int = 0) -> dict[str, Any]:
        try:
            policy.reset(goal=goal)
        except RefusedGoalError:
            rates = {"success_rate": 0.0, "invalid_action_rate": 0.0}
        else:
            score = armkit.evaluate(
                policy, "mujoco", episodes=episodes, seed=seed, variation=variation, goal=goal
            )
            rates = {"success_rate": score.success_rate, "invalid_action_rate": score.invalid_action_rate}
        return {"stage": stage, "episodes": episodes, "under": f"{variation}: {goal}", **rates}

    for variation in VARIATIONS:
        yield row("told", variation, policy.goals[variation][0], 50)
    for original, other in permutations(VARIATIONS, 2):
        yield row("original", original, policy.goals[other][0], 50)
    for variation in VARIATIONS:
        for seed, goal in enumerate(held_out(task, variation), start=1):
            yield row("phrasing", variation, goal, 10, seed)


def held_out(task: str, variation: int) -> list[str]:
    words = WORDS[task][variation - 1]
    return [phrasing.format(words[i % len(words)]) for i, phrasing in enumerate(HELD_OUT[task])]
