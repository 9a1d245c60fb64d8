"""Checkpoint folders: `checkpoints/<update>/`, with the links `best` and `last`."""

import logging
import os
import shutil
from collections.abc import Collection
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from armkit.helpers.atomic import write_atomically
from armkit.helpers.errors import ArmkitError, unknown_choice
from armkit.runners.documents import Document, write_document
from armkit.runners.policy_card import CARD_FILE, PolicyCard, write_card

logger = logging.getLogger(__name__)

POLICY_FILE = "policy.safetensors"
TRAINING_FILE = "training.safetensors"
REPLAY_FILE = "replay.safetensors"
PROGRESS_FILE = "progress.json"

Tensors = dict[str, Tensor]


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

    def save(self, update: int, card: PolicyCard, files: dict[str, Tensors], progress: Document) -> None:
        partial = self.folder / f".{update}.partial"
        partial.mkdir(parents=True)
        write_card(partial, card)
        for name, tensors in files.items():
            write_atomically(partial / name, pack(tensors))
        write_document(partial / PROGRESS_FILE, progress)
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
    if (folder / CARD_FILE).is_file():
        return folder.resolve()
    checkpoints = Checkpoints(folder)
    names = sorted(card.parent.name for card in checkpoints.folder.glob(f"[!.]*/{CARD_FILE}"))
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
