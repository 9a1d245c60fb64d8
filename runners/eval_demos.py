"""`armkit eval --demos`: comparing saved checkpoints with stored demos."""

import logging
from pathlib import Path

from armkit.runners.demo_scores import HeldOutDemos, all_keypoints, format_errors, mean_errors
from armkit.runners.display import display
from armkit.runners.documents import FORMAT_VERSION, Document
from armkit.runners.eval_command import saved_policies
from armkit.runners.policy import build_policy
from armkit.runners.saved_policy import SavedPolicy

logger = logging.getLogger(__name__)

_ROW = "{:<10}{:>6}{:>8}{:>15}{:>16}{:>15}"


def evaluate_on_demos(
    path: Path, demos: Path, *, checkpoint: str | int = "best", watch: bool = False, method: str | None = None
) -> Document:
    """The errors' document. With `all` or `watch` it is the latest's, and `checkpoints` lists each."""
    several = watch or checkpoint == "all"
    documents, held_out = [], None
    with display() as bar:
        for saved in saved_policies(path, checkpoint, watch=watch, method=method):
            card = saved.card
            held_out = held_out or HeldOutDemos(demos, card.rlbench, seed=card.seed, other_tasks=True)
            bar.begin(f"Checkpoint {saved.folder.name}", len(held_out.demos))
            documents.append(_describe(saved, demos, held_out.score(build_policy(saved), bar.advance)))
            if watch:
                logger.info(_one_line(documents[-1]))
    return {**documents[-1], "checkpoints": documents} if several else documents[0]


def format_demo_evaluation(document: Document) -> str:
    """A row for the demos' first keypoints, one for their second, and so on."""
    routes = [episode["keypoints"] for episode in document["episodes"]]
    rows = [
        _row(str(step + 1), [route[step] for route in routes if step < len(route)])
        for step in range(max(map(len, routes)))
    ]
    return "\n".join(
        [
            *map(_one_line, document.get("checkpoints", [])),
            f"{document['method']} ({document['recipe']}) on {document['task']}: backend "
            f"{document['backend']}, device {document['device']}, seed {document['training_seed']}",
            f"Mean errors on {len(routes)} demo(s) in {document['demos']}",
            _ROW.format("Keypoint", "Count", "Pixels", "Position (mm)", "Rotation (deg)", "Gripper wrong"),
            *rows,
            _row("all", all_keypoints(document["episodes"])),
            f"Pose error: {document['pose_error']:.4f}",
            f"Weights: {document['checkpoint']}",
        ]
    )


def _describe(saved: SavedPolicy, demos: Path, episodes: list[Document]) -> Document:
    card = saved.card
    return {
        "format_version": FORMAT_VERSION,
        **mean_errors(all_keypoints(episodes)),
        "task": card.rlbench.task,
        "method": card.method.name,
        "recipe": card.recipe,
        "backend": card.rlbench.backend,
        "training_seed": card.seed,
        "checkpoint": str(saved.folder),
        "device": "cpu",
        "demos": str(demos.resolve()),
        "resolution": list(card.spec.observation.resolution),
        "episodes": episodes,
    }


def _one_line(document: Document) -> str:
    return f"Checkpoint {Path(document['checkpoint']).name}: {format_errors(document)}"


def _row(label: str, keypoints: list[Document]) -> str:
    errors: Document = mean_errors(keypoints)
    return _ROW.format(
        label,
        len(keypoints),
        "-" if errors["pixel_error"] is None else f"{errors['pixel_error']:.1f}",
        f"{1000 * errors['position_error_m']:.1f}",
        f"{errors['rotation_error_deg']:.1f}",
        f"{errors['gripper_error']:.0%}",
    )
