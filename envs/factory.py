"""Makes the environment that a config names, and keeps it from being paired with the wrong demos."""

from collections.abc import Sequence

from armkit.envs.config import EnvConfig
from armkit.envs.protocol import Env
from armkit.envs.registry import find_task, task_names
from armkit.envs.simulator.scene import SIMULATOR
from armkit.helpers.demo import Demo
from armkit.helpers.errors import ArmkitError

__all__ = ["check_demos", "create_env", "task_names"]

_LEARN_OFFLINE = "rlbench.backend=none to learn from the stored demos alone"


def create_env(config: EnvConfig) -> Env:
    if config.backend == "coppelia":
        from armkit.envs.coppelia.env import CoppeliaEnv

        return CoppeliaEnv(config)
    if config.backend == "none":
        raise ArmkitError("rlbench.backend=none has no simulator to act in. Use rlbench.backend=mujoco.")
    from armkit.envs.simulator.env import MujocoEnv

    return MujocoEnv(config)


def check_demos(config: EnvConfig, demos: Sequence[Demo]) -> None:
    """Refuse demos of scenes other than those that the agent would practise and be scored in."""
    if config.backend == "none":
        return
    for demo in demos:
        origin = demo.origin
        if origin is None or origin.simulator != SIMULATOR:
            if config.backend == "mujoco":
                raise ArmkitError(
                    f"{demo.path} was not recorded in the embedded simulator, whose scenes are its own. "
                    f"Leave out rlbench.demo_path to record demos there, or use {_LEARN_OFFLINE}."
                )
            if config.variation is None and demo.variation:
                raise ArmkitError(
                    f"{demo.path} shows variation {demo.variation}, and the scenes would be of variation 0. "
                    f"Set rlbench.variation={demo.variation}."
                )
        elif config.backend != "mujoco":
            raise ArmkitError(
                f"{demo.path} was recorded in the embedded simulator, not in CoppeliaSim. "
                "Use rlbench.backend=mujoco."
            )
        elif origin.task != config.task:
            raise ArmkitError(
                f"{demo.path} shows {origin.task}, not {config.task}. Use rlbench.task={origin.task}."
            )
        elif origin.task_version != (version := find_task(config.task).version):
            raise ArmkitError(
                f"{demo.path} shows version {origin.task_version} of {origin.task}, and this is version "
                f"{version}. Record it again with `armkit demos generate`, or use {_LEARN_OFFLINE}."
            )
