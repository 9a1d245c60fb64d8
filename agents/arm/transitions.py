"""A preprocessed replay sample, in the terms that ARM's losses use."""

from dataclasses import dataclass

from torch import Tensor

from armkit.agents.arm.config import ArmConfig
from armkit.agents.protocol import AgentSpec, Batch
from armkit.agents.view import View
from armkit.agents.weighting import discounts, imitated, importances, shares


def crop_at(view: View, pixel: Tensor, config: ArmConfig) -> View:
    """What the actor and critics see when the attention is on each (row, column)."""
    spans = view.around(pixel, config.crop_shape)
    if config.published_crop:
        wholes = view.rgb.shape[2:]
        spans = [
            (span * (whole - 1) / whole).round().long() for span, whole in zip(spans, wholes, strict=True)
        ]
    return view.take(*spans)


@dataclass(frozen=True, kw_only=True)
class Transitions:
    view: View
    pixel: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    """The weight of the next state's value: 0 after a true end, but not after a time-out."""
    next_view: View
    next_pixel: Tensor
    attention_share: Tensor
    """Each loss is a sum over samples with a share like this, so micro-batches add up to the whole."""
    critic_share: Tensor
    actor_share: Tensor
    cloning_share: Tensor

    @classmethod
    def of(cls, batch: Batch, config: ArmConfig, spec: AgentSpec) -> "Transitions":
        camera = spec.observation.cameras[0]
        reward, demo = batch["reward"].float(), batch["demo"].bool()
        importance = importances(batch)
        return cls(
            view=View.of(batch, camera),
            pixel=batch[f"{camera}_pixel_coord"].long(),
            action=batch["action"].float(),
            reward=reward * config.reward_scale,
            discount=discounts(batch, config.discount),
            next_view=View.of(batch, camera, "_tp1"),
            next_pixel=batch[f"{camera}_pixel_coord_tp1"].long(),
            attention_share=importance / len(reward),
            critic_share=importance.sqrt() / len(reward),
            actor_share=importance.sqrt() * shares(~demo | config.actor_q_on_demos),
            cloning_share=shares(imitated(batch, config, spec)),
        )
