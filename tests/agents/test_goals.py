import pytest
import torch

from armkit import AgentSpec, create_agent
from armkit.conf.compose import compose_config
from tests.agents import toy

SMALL = "rlbench.goals=true rlbench.camera_resolution=[12,12] method.include_pose=false"


@pytest.mark.parametrize(
    "settings",
    [
        "method=ARM",
        "method=ARM method.critic=sac method.pose_network=point method.crop_shape=[4,4]",
        "method=ARM recipe=paper method.crop_shape=[4,4] method.pose_width=4",
        "method=C2FARM",
        "method=SAC",
        "method=TD3",
        "method=QTE recipe=paper method.filters=[4,4] method.voxel_sizes=[4,4] method.image_crop_size=8",
    ],
)
def test_every_network_learns_from_the_goal(settings):
    config = compose_config(f"{SMALL} {settings}".split())
    spec = AgentSpec(
        observation=config.observation_spec, action_min=toy.SPEC.action_min, action_max=toy.SPEC.action_max
    )
    generator = torch.Generator().manual_seed(0)
    batch = toy.random_practice(4, generator, demo=True, terminal=False, goal_steps=1)
    outcomes = []
    for _ in range(2):
        agent = create_agent(config.method, spec)
        outcomes.append(agent.update(0, batch | {"goal": torch.randn(4, 32, generator=generator)}))
    losses = [name for name in outcomes[0] if name.endswith("/loss")]
    assert losses and all(outcomes[0][name] != outcomes[1][name] for name in losses)
