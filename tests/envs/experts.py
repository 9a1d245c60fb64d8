from armkit.envs.config import RLBENCH_CAMERAS, EnvConfig
from armkit.envs.recording import record_demos


def generate_demos(task, episodes, out, *, cameras=RLBENCH_CAMERAS, resolution=(128, 128), seed=0):
    config = EnvConfig(task=task, demos=episodes, cameras=tuple(cameras), camera_resolution=resolution)
    return record_demos(config, out, seed=seed)
