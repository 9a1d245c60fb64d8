"""Weights saved by the published ARM code, under the names of our networks."""

import io
import re
from pathlib import Path

import torch
from torch import Tensor

from armkit.agents.protocol import Agent
from armkit.helpers.errors import ArmkitError

WEIGHT_FILES = ("pixel_agent_q.pt", "pose_q.pt", "pose_actor.pt")
MAX_FILE_BYTES = 64 * 2**20
"""The largest published file has 4.4 MB."""

_RENAMES = (
    (r"^_qnet\.", "attention.copies.0."),
    (r"^_qnet2\.", "attention.copies.1."),
    (r"^_q1\.", "critic.bodies.0."),
    (r"^_q2\.", "critic.bodies.1."),
    (r"bodies\.(\d)\._convs\.0", r"stems.\1"),
    (r"(bodies\.\d)\._convs\.1", r"\1.0"),
    (r"(bodies\.\d)\._convs\.2", r"\1.1"),
    (r"(bodies\.\d)\._convs\.3", r"\1.2"),
    (r"(bodies\.\d)\._final_conv", r"\1.3"),
    (r"(bodies\.\d)\._fcs\.0", r"\1.5"),
    (r"(bodies\.\d)\._fcs\.1", r"\1.6"),
    (r"_siamese_net\._siamese_blocks\.0\.0", "rgb"),
    (r"_siamese_net\._siamese_blocks\.1\.0", "cloud"),
    (r"_siamese_net\._fuse", "fuse"),
    (r"\._down", ".down"),
    (r"_up\.(\d)\.conv_up\.0", r"before_up.\1"),
    (r"_up\.(\d)\.conv_up\.2", r"after_up.\1"),
    (r"_final_conv", "head"),
    (r"^shared\._rgb_pre\.0", "encoder.rgb"),
    (r"^shared\._pcd_pre\.0", "encoder.cloud"),
    (r"^_actor_network\._convs\.0", "actor.stem"),
    (r"^_actor_network\._convs\.1", "actor.body"),
    (r"^_actor_network\._fcs", "actor.dense"),
    (r"conv2d", "conv"),
)
_ACTOR_INPUTS_WITH_POSE = 64 + 11


def read_published_weights(folder: Path) -> dict[str, Tensor]:
    """The attention, encoder, actor and critics in one `weights/<N>` folder."""
    return {_renamed(key): value for name in WEIGHT_FILES for key, value in _read(folder / name).items()}


def settings_shown_by(weights: dict[str, Tensor]) -> dict[str, object]:
    """The `method.*` settings that can be told from the names and shapes of the weights."""
    stem = weights.get("actor.stem.conv.weight")
    return {
        "include_pose": stem is not None and stem.shape[1:2] == (_ACTOR_INPUTS_WITH_POSE,),
        "q_conf": "critic.bodies.0.3.conv.weight" in weights,
    }


def check_fit(weights: dict[str, Tensor], agent: Agent, folder: Path) -> None:
    """Refuse weights that are not, tensor for tensor, those of the agent's networks."""
    critics = {key: value for key, value in agent.training_state().items() if key.startswith("critic.")}
    wanted = agent.policy_state() | critics
    for key in sorted(wanted.keys() | weights.keys()):
        found, needed = (tuple(part[key].shape) if key in part else "absent" for part in (weights, wanted))
        if found != needed:
            fix = (
                "Give the run's --activation."
                if ".activation." in key
                else "Only the published ARM networks, unchanged, can be imported."
            )
            raise ArmkitError(
                f"The weights in {folder} do not fit: {key[:100]} is {found}, and should be {needed}. {fix}"
            )
        if not weights[key].isfinite().all():
            raise ArmkitError(f"In {folder}, {key} holds NaN or infinity. Import an earlier weights folder.")


def _renamed(key: str) -> str:
    for pattern, replacement in _RENAMES:
        key = re.sub(pattern, replacement, key)
    return key


def _read(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise ArmkitError(f"{path} is missing. ARM saves {', '.join(WEIGHT_FILES)}; copy all three.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ArmkitError(f"{path} is over {MAX_FILE_BYTES // 2**20} MiB, too large for ARM's weights.")
    data = io.BytesIO(path.read_bytes())
    try:
        state = torch.load(data, map_location="cpu", weights_only=True)
    except Exception:  # There is no closed list, and torch's own message advises loading unsafely.
        raise ArmkitError(
            f"{path} is damaged or holds more than tensors, so it was not loaded. Copy it again from the run."
        ) from None
    if not isinstance(state, dict) or not all(isinstance(k, str) and _is_weight(v) for k, v in state.items()):
        raise ArmkitError(f"{path} does not hold a network's state_dict. Use the file as the run saved it.")
    return state


def _is_weight(value: object) -> bool:
    return (
        isinstance(value, Tensor)
        and value.is_floating_point()
        and value.layout == torch.strided
        and not value.is_meta
    )
