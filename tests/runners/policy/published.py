"""Runs laid out as the published ARM code saves them, with random weights that no armkit network shaped."""

import pickle

import numpy as np
import torch
import yaml

BOUNDS = (
    np.array([-0.1, -0.3, 0.7, -1, -1, -1, 0, 0], np.float32),
    np.array([0.5, 0.3, 1.4, 1, 1, 1, 1, 1], np.float32),
)


def state_dicts(*, inputs=4, q_conf=True, prelu=False, seed=0):
    generator = torch.Generator().manual_seed(seed)

    def layer(name, *shape, norm=False, linear=False):
        kind = "conv2d" if len(shape) == 4 else "linear"
        shapes = {f"{kind}.weight": shape, f"{kind}.bias": shape[:1]}
        if norm:
            shapes |= {"norm.weight": shape[:1], "norm.bias": shape[:1]}
        if prelu and not linear:
            shapes["activation.weight"] = (1,)
        return {
            f"{name}.{key}": torch.randn(size, generator=generator) / float(np.prod(size[1:]) + 1) ** 0.5
            for key, size in shapes.items()
        }

    attention = {}
    for net in ("_qnet", "_qnet2"):
        for stream in (0, 1):
            attention |= layer(f"{net}._siamese_net._siamese_blocks.{stream}.0", 8, 3, 5, 5)
        attention |= layer(f"{net}._siamese_net._fuse", 8, 16, 1, 1)
        for level in (0, 1):
            attention |= layer(f"{net}._down.{level}", 16, 8 * (level + 1), 5, 5)
            attention |= layer(f"{net}._up.{level}.conv_up.0", 16, 16 * (level + 1), 5, 5)
            attention |= layer(f"{net}._up.{level}.conv_up.2", 16, 16, 5, 5)
        attention |= layer(f"{net}._final_conv", 1, 16, 3, 3, linear=True)

    critics = {}
    for stream in ("rgb", "pcd"):
        critics |= layer(f"shared._{stream}_pre.0", 32, 3, 3, 3, norm=True)
    for net in ("_q1", "_q2"):
        for depth, width in enumerate([64 + inputs + 8, 128, 128, 128]):
            critics |= layer(f"{net}._convs.{depth}", 128, width, 3, 3, norm=True)
        if q_conf:
            critics |= layer(f"{net}._final_conv", 2, 128, 3, 3, linear=True)
        else:
            critics |= layer(f"{net}._fcs.0", 64, 128) | layer(f"{net}._fcs.1", 1, 64, linear=True)

    actor = layer("_actor_network._convs.0", 64, 64 + inputs, 1, 1)
    actor |= layer("_actor_network._convs.1", 64, 64, 3, 3)
    for depth, width in enumerate([64, 64, 16]):
        actor |= layer(f"_actor_network._fcs.{depth}", width, 64, linear=depth == 2)
    return {"pixel_agent_q.pt": attention, "pose_q.pt": critics, "pose_actor.pt": actor}


def save_run(root, *, config=None, seed=0, update=100, **shapes):
    """Returns the `weights/<update>` folder."""
    weights = root / f"seed{seed}" / "weights" / str(update)
    weights.mkdir(parents=True)
    for name, state in state_dicts(seed=update, **shapes).items():
        torch.save(state, weights / name)
    (root / f"seed{seed}" / "action_min_max.pkl").write_bytes(pickle.dumps(BOUNDS))
    if config:
        (root / ".hydra").mkdir(exist_ok=True)
        (root / ".hydra" / "config.yaml").write_text(yaml.safe_dump(config))
    return weights
