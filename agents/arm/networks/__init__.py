"""ARM's networks, by the values of its settings. Their attributes' names are the keys of saved weights.

An attention network gives two Q maps (B, 2, H, W) from a view. An encoder turns a crop into features, from
which an actor gives a `PoseDistribution` and critics give `Values`.
"""

from typing import Any

from armkit.agents.arm.networks.earlier import CompactUNet, PointActor
from armkit.agents.arm.networks.equivariant import EquivariantActor
from armkit.agents.arm.networks.points import ObjectActor, PointCritic, PointEncoder
from armkit.agents.arm.networks.published_pose import ConvActor, ConvCritic, ConvEncoder
from armkit.agents.arm.networks.published_unet import TwinUNets
from armkit.agents.arm.networks.scene_reader import SceneCritic, SceneEncoder
from armkit.agents.arm.networks.unet import HeightUNet

ATTENTIONS: dict[str, Any] = {
    "marks": HeightUNet,
    "relief": HeightUNet,
    "twin": TwinUNets,
    "compact": CompactUNet,
}
ENCODERS: dict[str, Any] = {
    "equivariant": SceneEncoder,
    "object": PointEncoder,
    "conv": ConvEncoder,
    "point": PointEncoder,
}
ACTORS: dict[str, Any] = {
    "equivariant": EquivariantActor,
    "object": ObjectActor,
    "conv": ConvActor,
    "point": PointActor,
}
CRITICS: dict[str, Any] = {
    "equivariant": SceneCritic,
    "object": PointCritic,
    "conv": ConvCritic,
    "point": PointCritic,
}
