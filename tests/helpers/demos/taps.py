"""Demos of key poses over the table of push_button, seen through a noisy sensor."""

import gymnasium
import numpy as np

import armkit
import armkit.envs

PLACES = {
    "high": (0.25, 0, 1.1),
    "up": (0.25, 0, 1.0),
    "tap": (0.25, 0, 0.9),
    "left": (0.25, 0.1, 0.9),
    "home": (0.1, 0.25, 1.1),
}


def write_taps(path, route, *, scene=0, variation=0, marked=(), side=64):
    """A demo through the named places, closed at those with a "!". In the `marked` frames, a light is on."""
    rng = np.random.default_rng([scene, *route.encode()])
    with gymnasium.make("armkit/push_button-v0", resolution=(side, side), episode_length=20) as env:
        frames = [env.reset(seed=scene)[0]]
        for name in route.split():
            position = PLACES[name.rstrip("!")] + rng.uniform(-0.005, 0.005, 3)
            frames.append(env.step([*position, 0, 1, 0, 0, not name.endswith("!")])[0])
    light = 3 if side == 64 else 2
    for index, frame in enumerate(frames):
        rgb, depth = frame["front_rgb"], frame["front_depth"]
        rgb = (rgb + rng.normal(0, 4, rgb.shape)).clip(0, 255).astype(np.uint8)
        if index in marked:
            rgb[:, -14 : -14 + light, 10 : 10 + light] = np.reshape([0, 255, 0], (3, 1, 1))
        depth = (depth + rng.normal(0, 0.004, depth.shape)) * (rng.random(depth.shape) > 0.05)
        frame.update(front_rgb=rgb, front_depth=depth.astype(np.float32))
        del frame["front_point_cloud"]
    armkit.write_demo(path, frames, task="taps", variation=variation, keypoints=range(1, len(frames)))
    return path
