"""Reading a checkpoint's policy, and refusing one whose two files disagree."""

from dataclasses import dataclass, fields, replace
from pathlib import Path

from armkit.agents.methods import find_method
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import ACTION_SIZE
from armkit.helpers.records import from_plain, to_plain
from armkit.runners.checkpoints import POLICY_FILE, Tensors, read_tensors
from armkit.runners.policy_card import CARD_FILE, PolicyCard, read_card


@dataclass(frozen=True)
class SavedPolicy:
    folder: Path
    card: PolicyCard
    weights: Tensors


def read_policy(checkpoint: Path, method: str | None = None) -> SavedPolicy:
    """With a `method`, the weights act as that one in place of the one that trained them."""
    card, weights = read_card(checkpoint), read_tensors(checkpoint / POLICY_FILE)
    if method is not None:
        card = _as_method(card, method)
    if not len(card.spec.action_min) == len(card.spec.action_max) == ACTION_SIZE:
        raise ArmkitError(
            f"The action bounds in {checkpoint / CARD_FILE} must be {ACTION_SIZE} numbers each."
        )
    if _shapes(weights) != _shapes(card.build_agent("cpu").policy_state()):
        raise ArmkitError(
            f"The weights in {checkpoint} do not fit the networks that its {CARD_FILE} describes. "
            "Use the two files as they were saved together."
        )
    seen, env = card.spec.observation, card.rlbench
    if (seen.cameras, seen.resolution) != (env.cameras, env.camera_resolution):
        raise ArmkitError(
            f"{checkpoint / CARD_FILE} says that the policy sees {list(seen.cameras)} at {seen.resolution}, "
            f"but that its task shows {list(env.cameras)} at {env.camera_resolution}. Restore the file."
        )
    return SavedPolicy(checkpoint.resolve(), card, weights)


def _as_method(card: PolicyCard, name: str) -> PolicyCard:
    """Settings that both methods have are kept, and the others take their defaults."""
    method, trained = find_method(name), card.method.name
    usable = (method.name, *method.acts_with_weights_of)
    if trained not in usable:
        raise ArmkitError(
            f"These weights are {trained}'s, and {method.name} acts only with those of "
            f"{' or '.join(usable)}. Drop --method, or train with method={method.name}."
        )
    keys = {field.name for field in fields(method.config_type)}
    settings = {key: value for key, value in to_plain(card.method).items() if key in keys}
    config = from_plain(method.config_type, settings | {"name": method.name}, prefix="method.")
    return replace(card, method=config)


def _shapes(tensors: Tensors) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in tensors.items()}
