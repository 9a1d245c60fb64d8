"""An update that reads a value back would stall a GPU. On the meta device there are none to read."""

from dataclasses import replace

import pytest
import torch

from armkit.agents.methods import create_agent
from armkit.conf.compose import compose_config
from benchmarks.update import paper_spec, random_batch


@pytest.mark.parametrize(
    "words",
    [
        "method=ARM",
        "method=ARM method.critic=sac method.actor_q_start=4 method.alpha_auto_tune=true",
        "method=ARM recipe=paper method.qattention_norm=batch method.crop_jitter=2 framework.micro_batch=4",
        "method=BC recipe=paper rlbench.cameras=[front,wrist] method.q_conf=false",
        "method=C2FARM",
        "method=SAC",
        "method=TD3 framework.micro_batch=4",
        (
            "method=QTE recipe=paper method.voxel_sizes=[8,8] method.image_crop_size=16 "
            "method.tree_during_update=true"
        ),
    ],
)
def test_a_configured_update_reads_no_value_and_stays_on_its_device(words):
    config = compose_config(["rlbench.camera_resolution=[32,32]", *words.split()])
    spec = replace(paper_spec(), observation=config.observation_spec)
    batch = random_batch(6, 32) | {"steps_to_success": torch.arange(6)}
    batch |= {key.replace("front", "wrist"): value for key, value in batch.items()}
    for key in ("low_dim_state", "low_dim_state_tp1"):
        batch[key] = torch.zeros(6, 1, spec.observation.low_dim_size)
    agent = create_agent(config.method, spec, device="meta", compute=config.framework.compute)
    outputs = agent.update(0, {key: value.to("meta") for key, value in batch.items()})
    assert {value.device.type for value in outputs.values()} == {"meta"}
