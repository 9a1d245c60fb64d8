"""Checkpoint folders: `checkpoints/<update>/`, with the links `best` and `last` for convenience.

Acting needs two of their files: the weights, and the metadata that says how to rebuild the policy. The
metadata holds the checksums of both, and progress.json those of the rest.
"""

from __future__ import annotations

import logging
import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError

from armkit.agents.common.compute import Compute
from armkit.agents.config import MethodConfig
from armkit.agents.methods import create_agent, find_method
from armkit.agents.protocol import Agent, AgentSpec
from armkit.envs.config import EnvConfig
from armkit.envs.switching import Variant, variants_of
from armkit.helpers.errors import ArmkitError, unknown_choice
from armkit.helpers.files import new_folder
from armkit.helpers.formats import POLICY_METADATA, PROGRESS, VALIDATION_SCORES, Document
from armkit.helpers.goals import Goals
from armkit.helpers.lens import Lens
from armkit.helpers.locks import is_held
from armkit.helpers.scene import DemoFacts, Scene
from armkit.helpers.sentences import encoder_name
from armkit.helpers.settings import from_plain, read_value, to_plain
from armkit.helpers.spaces import ACTION_SIZE
from armkit.runners.policy.acting import goals_of

if TYPE_CHECKING:
    from torch import Tensor

    from armkit.envs.backends import Backend

logger = logging.getLogger(__name__)
POLICY_FILE = "policy.safetensors"
TRAINING_FILE = "training.safetensors"
REPLAY_FILE = "replay.safetensors"
RUN_LOCK = ".lock"
Tensors = dict[str, "Tensor"]
Score = dict[str, float]
"""A checkpoint's validation, as a row of eval.csv."""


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
    goals: Goals | None = None
    demos: tuple[DemoFacts, ...] = ()
    """For each task. Imported weights, and those of the first release, have none."""
    scene: Scene | None = None
    """Imported weights, and those of the first release, have none."""
    simulated: bool = False
    """Whether it now acts in a simulator, where a wild move does no harm. This field is not saved."""

    @property
    def lenses(self) -> dict[str, Lens]:
        """The lenses of the cameras whose images were undistorted in the demos."""
        return {each.name: each.lens for each in self.scene.cameras if each.lens} if self.scene else {}

    def variants(self, backend: Backend) -> list[Variant]:
        """The tasks and variations in which a policy with goals practises and is scored."""
        if self.goals is None:
            return []
        shown = (Variant(goal.task, goal.variation) for goal in self.goals.goals)
        return variants_of(self.rlbench, shown, has_variations=backend.has_variations)

    def build_learner(self, device: str, compute: Compute | None = None) -> Agent:
        return create_agent(self.method, self.spec, device=device, seed=self.seed, compute=compute)

    def build_actor(self, device: str) -> Agent:
        """An agent with only the networks that act."""
        return self.build_learner(device, Compute(acts_only=True))


def write_policy(checkpoint: Path, metadata: PolicyMetadata, weights: Tensors) -> None:
    version = find_method(metadata.method.name).architecture_version
    content = {"architecture_version": version, **to_plain(metadata)}
    del content["simulated"]
    content["goals"] = metadata.goals and metadata.goals.document()
    POLICY_METADATA.write(checkpoint, content, {POLICY_FILE: pack(weights)})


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
            goals=content["goals"] and Goals.from_document(content["goals"]),
            demos=read_value("demos", content["demos"], tuple[DemoFacts, ...]),
            scene=content["scene"] and from_plain(Scene, content["scene"], prefix="scene."),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise POLICY_METADATA.damaged(path, repr(error)) from error


def pack(tensors: Tensors) -> bytes:
    from safetensors.torch import save

    # Copies, because safetensors refuses tensors that share memory.
    return save({name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()})


def read_tensors(path: Path) -> Tensors:
    """Read one of a checkpoint's tensor files, and verify its checksum."""
    from safetensors.torch import load

    document = POLICY_METADATA if path.name == POLICY_FILE else PROGRESS
    try:
        tensors = load(document.read_file(path.parent, path.name))
    except SafetensorError as error:
        raise document.damaged(path, str(error)) from error
    return {name: tensor.clone() for name, tensor in tensors.items()}


class Checkpoints:
    """A run's checkpoints. Each appears and disappears whole, by renaming."""

    def __init__(self, run: Path) -> None:
        self.run, self.folder = run, run / "checkpoints"

    def path(self, update: int) -> Path:
        return self.folder / str(update)

    def updates(self) -> list[int]:
        return sorted(int(path.name) for path in self.folder.glob("[0-9]*") if path.name.isdecimal())

    def save(
        self, update: int, metadata: PolicyMetadata, files: dict[str, Tensors], progress: Document
    ) -> None:
        with new_folder(self.path(update)) as folder:
            write_policy(folder, metadata, files[POLICY_FILE])
            PROGRESS.write(
                folder, progress, {name: pack(files[name]) for name in (TRAINING_FILE, REPLAY_FILE)}
            )

    def scores(self) -> list[Score]:
        if not VALIDATION_SCORES.exists_in(self.run):
            return []
        try:
            scores = list(VALIDATION_SCORES.read(self.run)["rows"])
            sorted(scores, key=_rank)
        except (KeyError, TypeError) as error:
            raise VALIDATION_SCORES.damaged(self.run / VALIDATION_SCORES.file, repr(error)) from error
        return scores

    def best(self, scores: Sequence[Score]) -> int | None:
        """The update with the best score, of those that are still there."""
        saved = set(self.updates())
        best = max((score for score in scores if score["update"] in saved), key=_rank, default=None)
        return None if best is None else int(best["update"])

    def link(self, name: str, update: int) -> None:
        link, partial = self.folder / name, self.folder / f".{name}.partial"
        if link.is_dir() and not link.is_symlink():
            # A copy of the run that followed the links left a folder here.
            shutil.rmtree(link)
        try:
            partial.symlink_to(str(update), target_is_directory=True)
            partial.replace(link)
        except OSError:
            # Some file systems have no links. A missing link is better than one that is out of date.
            link.unlink(missing_ok=True)

    def prune(self, *, keep: Collection[int]) -> None:
        for update in set(self.updates()) - set(keep):
            shutil.rmtree(self.path(update).rename(self.folder / f".{update}.partial"))

    def remove_partial(self) -> None:
        """Remove the half-written files and folders that a killed run left."""
        for path in self.folder.glob(".*.partial"):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()


def merit(score: Score) -> float:
    """Higher is better."""
    return score["success_rate"] if "success_rate" in score else -score["pose_error"]


def _rank(score: Score) -> tuple[float, float]:
    """A tie goes to the later checkpoint, which has learnt from more."""
    return merit(score), score["update"]


def find_checkpoint(path: str | os.PathLike[str], which: str | int = "best") -> Path:
    """The checkpoint that `path` is, or the one of that run that `which` names."""
    folder = Path(path).expanduser()
    if _is_checkpoint(folder):
        return folder.resolve()
    if folder.name in ("best", "last") and folder.parent.name == "checkpoints":
        folder, which = folder.parents[1], folder.name
    checkpoints = Checkpoints(folder)
    found = {str(update): checkpoints.path(update) for update in checkpoints.updates()}
    if found:
        found["last"] = list(found.values())[-1]
    found |= {each.name: each for each in checkpoints.folder.glob("[!.]*") if _is_checkpoint(each)}
    if not found:
        below = next(folder.glob("seed*/checkpoints"), None)
        example = below.parent if below else "runs/<task>/<method>-<recipe>-<backend>/seed0"
        raise ArmkitError(f"No checkpoint in {folder}. Give a checkpoint or a run folder, such as {example}.")
    if which == "best" and "best" not in found:
        which = _best_without_its_link(checkpoints)
    if str(which) not in found:
        raise unknown_choice("checkpoint", which, {*found, "best"})
    return found[str(which)].resolve()


def _is_checkpoint(folder: Path) -> bool:
    # Either file, so that the other is named if it is missing.
    return any((folder / name).is_file() for name in (POLICY_METADATA.file, POLICY_FILE))


def _best_without_its_link(checkpoints: Checkpoints) -> str | int:
    scores = checkpoints.scores()
    best = checkpoints.best(scores)
    if not scores:
        logger.warning(
            f"{checkpoints.run} names no best checkpoint and has no {VALIDATION_SCORES.file}, so its last is "
            "used. With no simulator, a run chooses one by rlbench.holdout or rlbench.eval_demo_path."
        )
    elif (top := int(max(scores, key=_rank)["update"])) != best:
        logger.warning(f"{checkpoints.path(top)} scored best, but is gone. The best that is left is used.")
    return "last" if best is None else best


@dataclass(frozen=True)
class SavedPolicy:
    folder: Path
    metadata: PolicyMetadata
    weights: Tensors
    agent: Agent
    """With those weights loaded. It can only act."""
    device: str
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """The limits and checks that were changed since training, by dotted key."""


def read_policy(checkpoint: Path, method: str | None = None, *, device: str = "cpu") -> SavedPolicy:
    """Read a checkpoint, and refuse files that disagree. With a `method`, its weights act as that method."""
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
    return SavedPolicy(checkpoint.resolve(), metadata, weights, agent, str(device))


def use_encoder(metadata: PolicyMetadata, encoder: str | os.PathLike[str] | None) -> None:
    """Have a policy read new sentences with the copy of its encoder that a user names, if any."""
    if encoder is not None:
        goals_of(metadata.goals, "an encoder").use_encoder(encoder_name(encoder))


def is_running(run: Path) -> bool:
    """Whether a process is training in the run, and so may save more checkpoints."""
    return (run / "train.log").exists() and is_held(run / RUN_LOCK)


def _as_method(metadata: PolicyMetadata, name: str) -> PolicyMetadata:
    """Settings that both methods have are kept, and the others take their defaults."""
    method, trained = find_method(name), metadata.method.name
    usable = (method.name, *method.acts_with_weights_of)
    if trained not in usable:
        raise ArmkitError(
            f"These weights are {trained}'s, and {method.name} acts only with those of "
            f"{' or '.join(usable)}. Drop --method, or train with method={method.name}."
        )
    keys = {each.name for each in fields(method.config_type)}
    settings = {key: value for key, value in to_plain(metadata.method).items() if key in keys}
    config = from_plain(method.config_type, settings | {"name": method.name}, prefix="method.")
    return replace(metadata, method=config)


def _shapes(tensors: Tensors) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in tensors.items()}
