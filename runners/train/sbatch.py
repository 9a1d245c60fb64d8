"""Conflicts between `sbatch` options. A user's option replaces our default, and two of theirs are refused."""

import itertools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from armkit.helpers.errors import ArmkitError

ONE_LEARNER = (
    "A run is one task on one node, and each further task would train it again in the same folder. For more "
    "runs, sweep over framework.start_seed; for more workers, raise cluster.cpus_per_task."
)
_SBATCH_NAMES = {
    "name": "job-name",
    "timeout_min": "time",
    "mem_gb": "mem",
    "tasks_per_node": "ntasks-per-node",
}
"""sbatch's names for the settings that submitit names differently."""
_GPU = r"(^|,)(gres[:/])?(gpu|mps|shard)([:=,]|$)"


class _Option(NamedTuple):
    key: str
    """As the user typed it."""
    name: str
    """As sbatch spells it."""
    value: str

    @property
    def sets(self) -> set[str]:
        """The resources that it sets. Given two options for one, Slurm refuses or obeys only the last."""
        decided = {self.name}
        if self.name in ("mem-per-cpu", "mem-per-gpu"):
            decided.add("mem")
        if self.name == "cpus-per-gpu" or (
            self.name == "tres-per-task" and re.search(r"\bcpu\b", self.value)
        ):
            decided.add("cpus-per-task")
        if self.name == "gres" and re.search(_GPU, self.value):
            decided.add("gpus-per-node")
        return decided

    @property
    def counts_gpus(self) -> bool:
        """Slurm accepts these with --gpus-per-node only if the numbers agree."""
        in_tres = self.name == "tres-per-task" and re.search(_GPU, self.value)
        return bool(in_tres) or self.name in ("gpus", "gpus-per-task", "gpus-per-socket")


def reconciled(typed: Mapping[str, Any], options: Mapping[str, Any]) -> tuple[set[str], dict[str, Any]]:
    """From a user's `cluster.*` settings and sbatch options: our defaults to unset, and options to pass."""
    if any(_sbatch_name(name) == "no-requeue" for name in options):
        options = {name: value for name, value in options.items() if name != "requeue"}
    given = [
        _Option(f"cluster.{prefix}{key}", _sbatch_name(key), str(value))
        for prefix, values in (("", typed), ("additional_parameters.", options))
        for key, value in values.items()
        if value is not None and (key, value) != ("gpus_per_node", 0)
    ]
    for option in given:
        counts_tasks = option.name in ("nodes", "ntasks", "ntasks-per-node", "tasks-per-node")
        if (counts_tasks and option.value not in ("1", "1-1")) or option.name == "ntasks-per-gpu":
            raise ArmkitError(f"Leave out {option.key}={option.value}. {ONE_LEARNER}")
    for first, second in itertools.combinations(given, 2):
        if first.sets & second.sets:
            raise ArmkitError(f"Slurm takes {first.key} or {second.key}, and not both. Leave one out.")
    decided = {name for option in given for name in option.sets}
    if any(option.counts_gpus for option in given):
        decided.add("gpus-per-node")
    defaults = {"mem_gb", "cpus_per_task", "gpus_per_node"}
    defaults -= {option.key.removeprefix("cluster.") for option in given}
    # An option replaces one of submitit's own only under the same spelling, which has underscores.
    passed = {name.replace("-", "_"): value for name, value in options.items()}
    return {key for key in defaults if _sbatch_name(key) in decided}, passed


def _sbatch_name(key: str) -> str:
    return _SBATCH_NAMES.get(key, key).replace("_", "-")
