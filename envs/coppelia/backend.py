"""`rlbench.backend=coppelia`."""

from armkit.envs.backends import Backend, Expert
from armkit.envs.config import EnvConfig
from armkit.envs.coppelia import SIMULATOR
from armkit.envs.coppelia.env import CoppeliaEnv, is_blank
from armkit.envs.coppelia.preflight import check_coppelia, require_coppelia
from armkit.envs.coppelia.session import task_names
from armkit.helpers.demos.reading import Demo
from armkit.helpers.errors import ArmkitError


def _check_demo(config: EnvConfig, demo: Demo) -> None:
    if config.variation is None and demo.variation and not config.goals:
        raise ArmkitError(
            f"{demo.path} shows variation {demo.variation}, and the scenes would be of variation 0. "
            f"Set rlbench.variation={demo.variation}."
        )
    if is_blank(demo[0], demo.cameras):
        raise ArmkitError(
            f"{demo.path} has black frames: CoppeliaSim had no OpenGL, as with QT_QPA_PLATFORM=offscreen. "
            f"Record the demos again; if they are cached, first remove the folder {demo.task} above it."
        )


def _label(config: EnvConfig) -> str:
    """RLBench does not number the versions of its tasks, but its forks change them."""
    return f"{require_coppelia()}-{config.render_mode}-variation{config.variation or 0}"


BACKEND = Backend(
    name=SIMULATOR,
    title="CoppeliaSim",
    # So that a command line of the published code keeps its meaning.
    recipe="paper",
    make_env=CoppeliaEnv,
    tasks=task_names,
    expert=Expert(
        demonstrate=lambda env, seed: env.demonstrate(seed=seed),
        label=_label,
        advice="Try another rlbench.variation, or set rlbench.demo_path.",
    ),
    # RLBench's own demos have no origin.
    owns=lambda origin: origin is None or origin.simulator == SIMULATOR,
    check_demo=_check_demo,
    diagnose=check_coppelia,
    faults=(RuntimeError,),
    simulated=True,
    restores_scenes=True,
    runs_in_parallel=True,
    has_variations=True,
    needs_own_install=True,
)
