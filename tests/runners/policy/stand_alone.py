from armkit.agents.config import MethodConfig
from armkit.envs.config import EnvConfig
from armkit.runners.policy.checkpoints import PolicyMetadata
from armkit.runners.policy.loading import policy_of


def policy_for(agent, spec):
    """A policy around any agent, with no run behind it."""
    env, method = EnvConfig(scene_bounds=spec.scene_bounds), MethodConfig(name="Test")
    return policy_of(
        agent, PolicyMetadata(recipe="fast", seed=0, device="cpu", method=method, spec=spec, rlbench=env)
    )
