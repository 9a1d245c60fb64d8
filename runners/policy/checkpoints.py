"""Checkpoint folders: `checkpoints/<update>/`, with the links `best` and `last`.

Acting needs two of their files: the weights, and the metadata that says how to rebuild the policy.
"""

import logging
import os
import shutil
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from pathlib import Path

import safetensors.torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError
from torch import Tensor

from armkit.agents.common.compute import Compute
from armkit.agents.methods import create_agent, find_method
from armkit.agents.protocol import Agent, AgentSpec, MethodConfig
from armkit.envs.config import EnvConfig
from armkit.helpers.errors import ArmkitError, unknown_choice
from armkit.helpers.files import write_atomically
from armkit.helpers.formats import POLICY_METADATA, PROGRESS, Document
from armkit.helpers.observation import ACTION_SIZE
from armkit.helpers.settings import from_plain, to_plain

logger = logging.getLogger(__name__)
POLICY_FILE = "policy.safetensors"
TRAINING_FILE = "training.safetensors"
REPLAY_FILE = "replay.safetensors"
RUN_LOCK = ".lock"
Tensors = dict[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class PolicyMetadata:
    """All that is needed, besides the weights, to rebuild a policy and its task."""

    recipe: str
    seed: int
    device: str
    """Where it was trained."""
    method: MethodConfig
    spec: AgentSpec
    rlbench: EnvConfig

    def build_learner(self, device: str, compute: Compute | None = None) -> Agent:
        return create_agent(self.method, self.spec, device=device, seed=self.seed, compute=compute)

    def build_actor(self, device: str) -> Agent:
        """An agent with only the networks that act."""
        return self.build_learner(device, Compute(acts_only=True))


def write_metadata(checkpoint: Path, metadata: PolicyMetadata) -> None:
    version = find_method(metadata.method.name).architecture_version
    POLICY_METADATA.write(checkpoint, {"architecture_version": version, **to_plain(metadata)})


def read_metadata(checkpoint: Path) -> PolicyMetadata:
    path = checkpoint / POLICY_METADATA.file
    content = POLICY_METADATA.read(checkpoint)
    try:
        method = find_method(content["method"]["name"])
        if content["architecture_version"] != method.architecture_version:
            raise ArmkitError(
                f"{path} holds version {content['architecture_version']} of {method.name}'s networks, and "
                f"this armkit has version {method.architecture_version}. Use the armkit that wrote it."
            )
        return PolicyMetadata(
            recipe=content["recipe"],
            seed=content["seed"],
            device=content["device"],
            method=from_plain(method.config_type, content["method"], prefix="method."),
            spec=from_plain(AgentSpec, content["spec"], prefix="spec."),
            rlbench=from_plain(EnvConfig, content["rlbench"], prefix="rlbench."),
        )
    except (KeyError, TypeError) as error:
        raise POLICY_METADATA.damaged(path, repr(error)) from error


def pack(tensors: Tensors) -> bytes:
    # Copies, because safetensors refuses tensors that share memory.
    return safetensors.torch.save(
        {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    )


def read_tensors(path: Path) -> Tensors:
    try:
        return {name: tensor.clone() for name, tensor in safetensors.torch.load(path.read_bytes()).items()}
    except (OSError, SafetensorError) as error:
        raise ArmkitError(f"Cannot read {path}: {error}. Use another checkpoint, or restore it.") from error


class Checkpoints:
    """A run's checkpoints. Each appears and disappears whole, by renaming."""

    def __init__(self, run: Path) -> None:
        self.folder = run / "checkpoints"

    def path(self, update: int) -> Path:
        return self.folder / str(update)

    def updates(self) -> list[int]:
        return sorted(int(path.name) for path in self.folder.glob("[0-9]*") if path.name.isdecimal())

    def save(
        self, update: int, metadata: PolicyMetadata, files: dict[str, Tensors], progress: Document
    ) -> None:
        partial = self.folder / f".{update}.partial"
        partial.mkdir(parents=True)
        write_metadata(partial, metadata)
        for name, tensors in files.items():
            write_atomically(partial / name, pack(tensors))
        PROGRESS.write(partial, progress)
        partial.rename(self.path(update))

    def link(self, name: str, update: int) -> None:
        link, partial = self.folder / name, self.folder / f".{name}.partial"
        if link.is_dir() and not link.is_symlink():
            # A copy of the run that followed the links left a folder here.
            shutil.rmtree(link)
        partial.symlink_to(str(update), target_is_directory=True)
        partial.replace(link)

    def prune(self, *, keep: Collection[int]) -> None:
        for update in set(self.updates()) - set(keep):
            shutil.rmtree(self.path(update).rename(self.folder / f".{update}.partial"))

    def remove_partial(self) -> None:
        """Clear away what a killed run was in the middle of."""
        for path in self.folder.glob(".*.partial"):
            if path.is_symlink():
                path.unlink()
            else:
                shutil.rmtree(path)


def find_checkpoint(path: str | os.PathLike[str], which: str | int = "best") -> Path:
    """The checkpoint that `path` is, or the one of that run that `which` names."""
    folder = Path(path).expanduser()
    if (folder / POLICY_METADATA.file).is_file():
        return folder.resolve()
    checkpoints = Checkpoints(folder)
    names = sorted(
        metadata.parent.name for metadata in checkpoints.folder.glob(f"[!.]*/{POLICY_METADATA.file}")
    )
    if not names:
        below = next(folder.glob("seed*/checkpoints"), None)
        example = below.parent if below else "runs/<task>/<method>-<recipe>-<backend>/seed0"
        raise ArmkitError(f"No checkpoint in {folder}. Give a checkpoint or a run folder, such as {example}.")
    if which == "best" and "best" not in names and "last" in names:
        logger.warning(
            f"{folder} names no best checkpoint, so its last is used. "
            "With no simulator, a run chooses one on the demos in rlbench.eval_demo_path."
        )
        which = "last"
    if str(which) not in names:
        raise unknown_choice("checkpoint", which, names)
    return (checkpoints.folder / str(which)).resolve()


@dataclass(frozen=True)
class SavedPolicy:
    folder: Path
    metadata: PolicyMetadata
    weights: Tensors
    agent: Agent
    """With those weights loaded. It can only act."""


def read_policy(checkpoint: Path, method: str | None = None, *, device: str = "cpu") -> SavedPolicy:
    """Refuses files that disagree. With a `method`, the weights act as that one."""
    metadata, weights = read_metadata(checkpoint), read_tensors(checkpoint / POLICY_FILE)
    if method is not None:
        metadata = _as_method(metadata, method)
    if not len(metadata.spec.action_min) == len(metadata.spec.action_max) == ACTION_SIZE:
        raise ArmkitError(
            f"The action bounds in {checkpoint / POLICY_METADATA.file} must be {ACTION_SIZE} numbers each."
        )
    agent = metadata.build_actor(device)
    if _shapes(weights) != _shapes(agent.policy_state()):
        raise ArmkitError(
            f"The weights in {checkpoint} do not fit the networks that its {POLICY_METADATA.file} describes. "
            "Use the two files as they were saved together."
        )
    seen, env = metadata.spec.observation, metadata.rlbench
    if (seen.cameras, seen.resolution) != (env.cameras, env.camera_resolution):
        raise ArmkitError(
            f"{checkpoint / POLICY_METADATA.file} says that the policy sees {list(seen.cameras)} at "
            f"{seen.resolution}, but that its task shows {list(env.cameras)} at {env.camera_resolution}. "
            "Restore the file."
        )
    agent.load_policy_state(weights)
    return SavedPolicy(checkpoint.resolve(), metadata, weights, agent)


def is_running(run: Path) -> bool:
    """Whether a process is training in the run, and so may save more checkpoints."""
    if not (run / "train.log").exists():
        return False
    try:
        with FileLock(run / RUN_LOCK, timeout=0):
            return False
    except Timeout:
        return True


def _as_method(metadata: PolicyMetadata, name: str) -> PolicyMetadata:
    """Settings that both methods have are kept, and the others take their defaults."""
    method, trained = find_method(name), metadata.method.name
    usable = (method.name, *method.acts_with_weights_of)
    if trained not in usable:
        raise ArmkitError(
            f"These weights are {trained}'s, and {method.name} acts only with those of "
            f"{' or '.join(usable)}. Drop --method, or train with method={method.name}."
        )
    keys = {field.name for field in fields(method.config_type)}
    settings = {key: value for key, value in to_plain(metadata.method).items() if key in keys}
    config = from_plain(method.config_type, settings | {"name": method.name}, prefix="method.")
    return replace(metadata, method=config)


def _shapes(tensors: Tensors) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in tensors.items()}
