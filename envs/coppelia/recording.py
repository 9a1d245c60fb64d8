"""Records RLBench's scripted expert in CoppeliaSim, for a run that names no stored demos."""

from contextlib import closing
from pathlib import Path

from armkit.envs.config import EnvConfig
from armkit.envs.coppelia import SIMULATOR
from armkit.envs.coppelia.env import CoppeliaEnv
from armkit.envs.demo_cache import cached
from armkit.helpers.demo_origin import DemoOrigin
from armkit.helpers.demo_writing import write_demo
from armkit.helpers.errors import ArmkitError
from armkit.helpers.seeds import DEMO_ATTEMPTS, scene_seed

_UNVERSIONED = 0
"""RLBench does not number the versions of its tasks."""


def cached_live_demos(config: EnvConfig, *, seed: int) -> Path:
    """The task folder of the demos that a run needs, recorded now unless an earlier run left them."""
    with closing(CoppeliaEnv(config)) as env:
        recorder = f"{SIMULATOR}-{env.fork}-{config.render_mode}-variation{config.variation or 0}"
        return cached(
            config, seed=seed, recorder=recorder, record=lambda out: _record(env, config, out, seed)
        )


def _record(env: CoppeliaEnv, config: EnvConfig, out: Path, seed: int) -> Path:
    for episode in range(config.demos):
        for attempt in range(DEMO_ATTEMPTS):
            scene = scene_seed("demo", seed, episode * DEMO_ATTEMPTS + attempt)
            if shown := env.demonstrate(seed=scene):
                break
        else:
            raise ArmkitError(
                f"RLBench's expert of {config.task} failed in {DEMO_ATTEMPTS} scenes in a row. "
                "Try another rlbench.variation, or set rlbench.demo_path."
            )
        write_demo(
            out / config.task / f"variation{shown.variation}" / "episodes" / f"episode{episode}",
            shown.frames,
            clip_planes=shown.clip_planes,
            origin=DemoOrigin(simulator=SIMULATOR, task=config.task, task_version=_UNVERSIONED, seed=scene),
            descriptions=shown.descriptions,
        )
    return out / config.task
