"""A preprocessed replay sample, in the terms that C2F-ARM's losses use."""

from dataclasses import dataclass

from torch import Tensor

from armkit.agents.c2farm.cameras import joint_view
from armkit.agents.c2farm.config import C2farmConfig
from armkit.agents.noise import Noise
from armkit.agents.protocol import AgentSpec, Batch
from armkit.agents.scene_motion import move_scene
from armkit.agents.view import View
from armkit.agents.weighting import discounts, imitated, importances, shares
from armkit.helpers.observation import SUCCESS_REWARD


@dataclass(frozen=True, kw_only=True)
class Transitions:
    view: View
    action: Tensor
    jitter: Tensor
    """(B, levels - 1, 3): the half-widths by which each cube is moved from its voxel."""
    reward: Tensor
    """1 for success."""
    discount: Tensor
    next_view: View
    td_share: Tensor
    """Each loss is a sum over samples with a share like this, so micro-batches add up to the whole."""
    cloning_share: Tensor

    @classmethod
    def of(cls, batch: Batch, config: C2farmConfig, spec: AgentSpec, noise: Noise) -> "Transitions":
        """The sample, augmented. The next state is left as it is."""
        view = joint_view(batch, spec.observation)
        view, action = move_scene(view, batch["action"].float(), config, spec, noise)
        # Practice is jittered too. Otherwise only demos would lie off-centre, which would give them away.
        most = config.cube_jitter if config.crop_augmentation else 0.0
        return cls(
            view=view,
            action=action,
            jitter=noise.uniform(most, len(action), len(config.bounds_offset), 3),
            reward=batch["reward"].float() / SUCCESS_REWARD,
            discount=discounts(batch, config.discount),
            next_view=joint_view(batch, spec.observation, "_tp1"),
            td_share=importances(batch) / len(action),
            cloning_share=shares(imitated(batch, config, spec)),
        )
