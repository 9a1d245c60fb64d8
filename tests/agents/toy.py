"""A one-step problem and small agents for it.

A red and a blue square lie on a plane. The reward comes for looking at the red one and going 4 cm above the
plane, give or take 15 mm.
"""

from dataclasses import replace

import torch

from armkit.agents.common.transitions import Transitions
from armkit.agents.common.view import View
from armkit.agents.protocol import AgentSpec
from armkit.conf.compose import compose_config
from armkit.helpers.observation import ObservationSpec

SIZE = 12
PLANE, GOAL, TOLERANCE = 0.75, 0.79, 0.015
SPEC = AgentSpec(
    observation=ObservationSpec(resolution=(SIZE, SIZE)),
    action_min=(0.0, 0.0, 0.68, -1, -1, -1, 0, 0),
    action_max=(0.12, 0.12, 0.82, 1, 1, 1, 1, 1),
)
GRIPPER_DOWN = torch.tensor([0.0, 1.0, 0.0, 0.0])
RECIPES = ["paper", "paper_small", "fast"]
OBJECT = {"qattention_network": "relief", "pose_network": "object", "augment_shift": 0.1, "augment_yaw": 0.6}
WINDOWED = OBJECT | {
    "qattention_network": "compact",
    "attention_target": "pose",
    "pose_network": "point",
    "include_time": True,
    "augment_looks": False,
    "augment_misses": False,
}


def config_for(recipe, **changes):
    """With SAC's critic, unless `changes` say otherwise. `windowed` and `object` are older networks."""
    earlier = {"windowed": WINDOWED, "object": OBJECT}
    config = compose_config([f"recipe={'fast' if recipe in earlier else recipe}"]).method
    changes = {"crop_shape": (4, 4), "crop_points": 16, "critic": "sac"} | changes
    return replace(config, **earlier.get(recipe, {}) | changes)


def view(rgb, cloud, valid):
    return View(rgb, cloud, valid, torch.zeros(len(rgb), 4), torch.zeros(len(rgb)))


def transitions(view, **fields):
    """With only what augmentation reads."""
    blank = dict.fromkeys(Transitions.__dataclass_fields__)
    return Transitions(**blank | {"view": view, "reward": torch.zeros(len(view.rgb))} | fields)


def scenes(count, generator):
    """Observations, and masks of the red squares."""
    rgb = torch.full((count, 1, 3, SIZE, SIZE), 60, dtype=torch.uint8)
    for image in rgb[:, 0]:
        for colour in ([0, 0, 255], [255, 0, 0]):
            row, column = torch.randint(SIZE - 5, (2,), generator=generator)
            image[:, row : row + 6, column : column + 6] = torch.tensor(colour)[:, None, None]
    rows, columns = torch.meshgrid(*[torch.arange(SIZE) / 100] * 2, indexing="ij")
    cloud = torch.stack([rows, columns, torch.full_like(rows, PLANE)]).repeat(count, 1, 1, 1, 1)
    state = torch.tensor([1.0, 0.04, 0.04, 1.0]).repeat(count, 1, 1)
    return {"front_rgb": rgb, "front_point_cloud": cloud, "low_dim_state": state}, rgb[:, 0, 0] == 255


def evaluate(red, pixel, action):
    """Whether each sample looked at the right place, and whether it went to the right height."""
    return red[torch.arange(len(red)), pixel[:, 0], pixel[:, 1]], (action[:, 2] - GOAL).abs() < TOLERANCE


def random_practice(count, generator, **changes):
    """A replay sample of random pixels and random poses around them, with no demo in it."""
    observation, red = scenes(count, generator)
    pixel = torch.randint(SIZE, (count, 2), generator=generator)
    low, high = torch.tensor(SPEC.action_min), torch.tensor(SPEC.action_max)
    action = low + (high - low) * torch.rand(count, 8, generator=generator)
    action[:, :2] = pixel / 100 + 0.02 * torch.randn(count, 2, generator=generator)
    action[:, 3:7] = torch.nn.functional.normalize(GRIPPER_DOWN + 0.2 * action[:, 3:7], dim=1)
    action[:, 7] = action[:, 7].round()
    looked, went = evaluate(red, pixel, action)
    observation["front_pixel_coord"] = pixel[:, None]
    return {
        **observation,
        **{f"{key}_tp1": value for key, value in observation.items()},
        "action": action,
        "reward": 100.0 * (looked & went),
        "terminal": torch.ones(count, dtype=torch.bool),
        "timeout": torch.zeros(count, dtype=torch.bool),
        "demo": torch.zeros(count, dtype=torch.bool),
        "steps_to_success": (looked & went).long(),
        **{key: torch.as_tensor(value).expand(count) for key, value in changes.items()},
    }


def skill(agent, count=50):
    """The shares of new scenes in which the attention, and the actor, are right."""
    observation, red = scenes(count, torch.Generator().manual_seed(999))
    results = [agent.act({key: value[i : i + 1] for key, value in observation.items()}) for i in range(count)]
    pixel = torch.stack([torch.from_numpy(result.elements["front_pixel_coord"]) for result in results])
    action = torch.stack([torch.from_numpy(result.action) for result in results])
    return [right.float().mean().item() for right in evaluate(red, pixel, action)]
