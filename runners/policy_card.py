"""policy.json: all that is needed, besides the weights, to rebuild a policy and its task."""

from dataclasses import dataclass
from pathlib import Path

from armkit.agents.compute import Compute
from armkit.agents.config import MethodConfig
from armkit.agents.methods import create_agent, find_method
from armkit.agents.protocol import Agent, AgentSpec
from armkit.envs.config import EnvConfig
from armkit.helpers.errors import ArmkitError
from armkit.helpers.records import from_plain, to_plain
from armkit.runners.documents import read_document, write_document

CARD_FILE = "policy.json"


@dataclass(frozen=True, kw_only=True)
class PolicyCard:
    recipe: str
    seed: int
    device: str
    """Where it was trained."""
    method: MethodConfig
    spec: AgentSpec
    rlbench: EnvConfig

    def build_agent(self, device: str, compute: Compute | None = None) -> Agent:
        return create_agent(self.method, self.spec, device=device, seed=self.seed, compute=compute)


def write_card(checkpoint: Path, card: PolicyCard) -> None:
    version = find_method(card.method.name).architecture_version
    write_document(checkpoint / CARD_FILE, {"architecture_version": version, **to_plain(card)})


def read_card(checkpoint: Path) -> PolicyCard:
    path = checkpoint / CARD_FILE
    content = read_document(path)
    try:
        method = find_method(content["method"]["name"])
        if content["architecture_version"] != method.architecture_version:
            raise ArmkitError(
                f"{path} holds version {content['architecture_version']} of {method.name}'s networks, and "
                f"this armkit has version {method.architecture_version}. Use the armkit that wrote it."
            )
        return PolicyCard(
            recipe=content["recipe"],
            seed=content["seed"],
            device=content["device"],
            method=from_plain(method.config_type, content["method"], prefix="method."),
            spec=from_plain(AgentSpec, content["spec"], prefix="spec."),
            rlbench=from_plain(EnvConfig, content["rlbench"], prefix="rlbench."),
        )
    except (KeyError, TypeError) as error:
        raise ArmkitError(f"{path} is damaged ({error!r}). Restore it from a copy.") from error
