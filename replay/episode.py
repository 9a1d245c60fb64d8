"""A finished episode, as it is handed to a buffer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from numpy.typing import ArrayLike

from armkit.helpers.observation import Observation


@dataclass(frozen=True)
class Episode:
    observations: Sequence[Observation]
    """One more than there are actions. Keys that the buffer does not store are ignored."""
    actions: ArrayLike
    """(n, ...)."""
    rewards: ArrayLike
    """(n,)."""
    timeout: bool
    """The time limit cut it short, so its last observation still has a value."""
    demo: bool = False
    """Demos are never evicted."""
    extras: Mapping[str, ArrayLike] = field(default_factory=dict)
    """(n, ...) for each of the layout's extra elements."""


def compact(observation: Observation) -> Observation:
    """The observation without the point clouds that a buffer rebuilds from depth."""
    rebuilt = {key.removesuffix("depth") + "point_cloud" for key in observation if key.endswith("_depth")}
    return {key: value for key, value in observation.items() if key not in rebuilt}
