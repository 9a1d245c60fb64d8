"""Tells RLBench's forks apart by their content, since most of them call themselves 1.2.0."""

import importlib.util
import inspect
from typing import Literal

from armkit.helpers.errors import ArmkitError

Fork = Literal["master", "PerAct"]


def identify_fork() -> Fork:
    """The installed RLBench. One that cannot be driven is refused by name."""
    import rlbench.action_modes
    from rlbench.backend import const
    from rlbench.environment import Environment
    from rlbench.observation_config import ObservationConfig

    # The two-arm forks descend from PerAct's, so they are looked for first.
    if not hasattr(rlbench.action_modes, "__path__"):
        other = "version 1.1 or earlier"
    elif "camera_configs" in inspect.signature(ObservationConfig).parameters:
        other = "the bimanual fork (PerAct2)"
    elif importlib.util.find_spec("rlbench.backend.observation_two_robots"):
        other = "VoxAct-B's two-arm fork"
    elif hasattr(const, "VARIATIONS_ALL_FOLDER"):
        return "PerAct"
    elif "arm_max_velocity" in inspect.signature(Environment).parameters:
        return "master"
    else:
        other = "an early 1.2, or a fork of it"
    raise ArmkitError(f"is {other}, which armkit cannot drive. Install master or PerAct's fork.")
