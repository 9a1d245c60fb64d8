"""The time to success: how long a policy's successful episodes took, beside its demos."""

from collections.abc import Sequence
from statistics import fmean

from armkit.helpers.formats import Document
from armkit.helpers.scene import DemoFacts

UNITS = {"actions": "steps", "control_steps": "control_steps", "seconds": "seconds"}
"""Each unit of time, and the key of an episode's row that has it."""


def time_to_success(episodes: Sequence[Document]) -> dict[str, float]:
    """The mean of the successful episodes, in each unit that they all have."""
    successes = [episode for episode in episodes if episode.get("success")]
    times = {unit: [episode.get(key) for episode in successes] for unit, key in UNITS.items()}
    return {unit: fmean(each) for unit, each in times.items() if each and None not in each}  # type: ignore[arg-type]


def time_of_demos(facts: Sequence[DemoFacts], tasks: Sequence[str]) -> dict[str, float]:
    """The mean over the episodes of these tasks, of how long that task's demos took."""
    by_task = {each.task: each for each in facts}
    times = {
        "actions": [by_task[task].actions if task in by_task else None for task in tasks],
        "control_steps": [by_task[task].control_steps if task in by_task else None for task in tasks],
    }
    return {unit: fmean(each) for unit, each in times.items() if each and None not in each}  # type: ignore[arg-type]


def format_times(policy: Document, demos: Document) -> str:
    def phrase(unit: str) -> str:
        of_demos = f" (demos: {demos[unit]:.1f})" if unit in demos else ""
        return f"{policy[unit]:.1f} {unit.replace('_', ' ')}{of_demos}"

    return f"Time to success: {', '.join(map(phrase, policy))}"
