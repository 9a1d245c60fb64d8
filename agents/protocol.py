"""What the runner needs of a learning method."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import NDArray

from armkit.helpers.observation import ObservationSpec

if TYPE_CHECKING:
    import torch
    from torch import Tensor

Batch = dict[str, "Tensor"]


@dataclass(frozen=True, kw_only=True)
class AgentSpec:
    """All that an agent is told about its task. It is saved with the weights."""

    observation: ObservationSpec
    action_min: tuple[float, ...]
    action_max: tuple[float, ...]
    scene_bounds: tuple[float, ...] = (-0.3, -0.5, 0.6, 0.7, 0.5, 1.6)
    demo_steps: int = 1
    """The most actions that any demo takes."""
    start_pose: tuple[float, ...] | None = None
    """Where the gripper usually is when a demo begins. Without a measured pose, a first step starts here."""
    grasp_fingers: float | None = None
    """What a Panda's fingers usually read while closed in the demos. Used if an arm does not report them."""
    follows_path: bool = False
    """Whether the demos' keypoints are the corners of a path, many of which lie in mid-air."""
    table_height: float | None = None
    """The table's z in the demos. If it is not known, the commonest height in view is taken for the table."""
    on_robot: bool = False
    """Whether it practises on a robot, where exploration stays near the cloned pose."""


@dataclass(frozen=True, kw_only=True)
class ActResult:
    action: NDArray[Any]
    """x y z, qx qy qz qw, gripper open."""
    elements: dict[str, NDArray[Any]] = field(default_factory=dict)
    """To store in replay with this observation, such as `<camera>_pixel_coord`; -1 says "not there"."""
    attention: NDArray[Any] | None = None
    """(H, W) in 0..1 over the first camera's image, for pictures."""
    value: float | None = None
    """The Q value of what was chosen, for an evaluation's steps."""
    attentions: NDArray[Any] | None = None
    """(cameras, H, W): `attention` for every camera."""


class Agent(Protocol):
    def act(self, observation: Batch, *, generator: torch.Generator | None = None) -> ActResult:
        """Act on one observation: `<camera>_rgb`, `<camera>_point_cloud` and `low_dim_state`, each of
        shape (1, timesteps, ...) on any device. Explores with noise from `generator` (on the CPU) if there
        is one, and is deterministic if not.
        """

    def update(self, step: int, batch: Batch) -> dict[str, Tensor]:
        """Learn from a replay sample on the agent's device. Returns detached scalars by name, and
        `priority` (batch,) if the method has one.
        """

    def pictures(self) -> dict[str, NDArray[Any]]:
        """(H, W, 3) uint8 views of the latest update, for the logs."""

    def policy_state(self) -> dict[str, Tensor]:
        """The tensors that acting needs."""

    def load_policy_state(self, state: dict[str, Tensor]) -> None: ...

    def training_state(self) -> dict[str, Tensor]:
        """Everything else that an exact resume needs: critics, targets, optimisers."""

    def load_training_state(self, state: dict[str, Tensor]) -> None: ...


class Reviewer(Protocol):
    """The agent of a method whose config has a `size_of_choice`. It learns from whole episodes too."""

    def review(self, practice: Batch) -> None:
        """Called with the replay's `practice()`, before the first update and whenever that has changed."""
