"""The arm's state as a network's input."""

from dataclasses import dataclass

import torch
from torch import Tensor

from armkit.agents.common import rotations
from armkit.agents.common.scene import height_range
from armkit.agents.common.view import View, appended_size
from armkit.helpers.observation import FINGER_TRAVEL, THINNEST, ObservationSpec, empty_width
from armkit.helpers.spaces import ArmState


@dataclass(frozen=True)
class Proprioception:
    """Encodes a view's `low_dim`, and appends any memory and goal."""

    spec: ObservationSpec
    relative: bool = False
    """Whether it leaves out where the gripper is over the table, and which way it faces."""
    timed: bool = True

    @property
    def size(self) -> int:
        spec = self.spec
        if not self.relative:
            return spec.low_dim_size - 1 + spec.episode_length + appended_size(spec)
        return 3 + 5 * spec.include_pose + spec.episode_length * self.timed + appended_size(spec)

    def __call__(self, view: View) -> Tensor:
        arm, spec = ArmState.of(view.low_dim), self.spec
        if not self.relative:
            state = [arm.gripper, arm.position, arm.quat_xyzw, arm.fingers / FINGER_TRAVEL]
            return view.with_goal(torch.cat([*state, self._step_one_hot(arm)], 1))
        width = arm.fingers.mean(1, keepdim=True)
        # Holding something thin is only millimetres from holding nothing, so that gets a number of its own.
        state = [2 * arm.gripper - 1, width / FINGER_TRAVEL, 2 * closed_on_nothing(arm, spec)]
        if spec.include_pose:
            height = (arm.position[:, 2:] - view.table[:, None]) / 0.1 - 1
            up = rotations.quaternion_to_matrix(arm.quat_xyzw)[:, 2]
            state += [height.clamp(-3, 3 * height_range(spec)), (2 * height).tanh(), up]
        if self.timed:
            state.append(self._step_one_hot(arm))
        return view.with_goal(torch.cat(state, 1))

    def _step_one_hot(self, arm: ArmState) -> Tensor:
        """Neighbouring steps call for unlike actions, which a network cannot tell from one smooth number."""
        steps = torch.arange(self.spec.episode_length, device=arm.time.device)
        return actions_taken(arm, self.spec)[:, None] == steps


def actions_taken(arm: ArmState, spec: ObservationSpec) -> Tensor:
    """(B,), in the episode so far."""
    last = spec.episode_length - 1
    return ((1 - arm.time[:, 0]) * last / 2).round().clamp(0, last)


def closed_on_nothing(arm: ArmState, spec: ObservationSpec) -> Tensor:
    """(B, 1): 1 where the fingers have closed on nothing, and 0 where they are open or hold something."""
    return 1 - ((arm.fingers.mean(1, keepdim=True) - empty_width(spec)) / THINNEST).clamp(0, 1)
