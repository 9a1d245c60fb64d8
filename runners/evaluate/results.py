"""An evaluation's result as files in a folder, and as text."""

import logging
from collections.abc import Sequence
from pathlib import Path

from armkit.helpers.console import csv_text, text_table
from armkit.helpers.errors import DamagedError
from armkit.helpers.files import write_atomically
from armkit.helpers.formats import PROGRESS, RESULT, Document
from armkit.runners.evaluate.failures import KINDS, in_words
from armkit.runners.evaluate.names import method_label
from armkit.runners.evaluate.variants import labelled_groups
from armkit.runners.policy.checkpoints import Checkpoints, SavedPolicy

logger = logging.getLogger(__name__)

ACTION_COLUMNS = ("x", "y", "z", "qx", "qy", "qz", "qw", "open")
TABLES = ("episodes.csv", "steps.csv")


def films_in(out: Path) -> list[Path]:
    return [path for kind in KINDS for path in (out / "failures").glob(f"{kind}_[0-9]*.png")]


def videos_in(out: Path) -> list[Path]:
    """With any that a killed process left partial."""
    names = ("success", "failure", "aborted")
    return [path for name in names for path in (out / "videos").glob(f"{name}_[0-9]*.mp4*")]


def relocated(result: Document, folder: Path) -> Document:
    """A result whose files have moved to that folder."""
    return result | {
        "videos": [str(folder / "videos" / Path(video).name) for video in result["videos"]],
        "films": [str(folder / "failures" / Path(film).name) for film in result.get("films", [])],
    }


def practice_of(checkpoint: Path, method: str) -> Document:
    """The `practice_episodes` of a checkpoint's run, null for weights without their progress; and `label`."""
    checkpoints = Checkpoints(checkpoint.parent.parent)
    of_run = checkpoints.updates() if checkpoint.parent == checkpoints.folder else []
    if of_run or PROGRESS.exists_in(checkpoint):
        try:
            episodes = PROGRESS.read(checkpoints.path(of_run[-1]) if of_run else checkpoint)["episodes"]
        except DamagedError as error:
            logger.warning(f"{error.problem} So the result cannot say whether the run has practised.")
        else:
            return {"label": method_label(method, practised=episodes > 0), "practice_episodes": episodes}
    return {"label": method, "practice_episodes": None}


def provenance(saved: SavedPolicy, device: str) -> Document:
    """The fields of a result that say what was evaluated."""
    metadata = saved.metadata
    return {
        "task": metadata.rlbench.title,
        "method": metadata.method.name,
        **practice_of(saved.folder, metadata.method.name),
        "recipe": metadata.recipe,
        "backend": metadata.rlbench.backend,
        "training_seed": metadata.seed,
        "checkpoint": str(saved.folder),
        "device": device,
        **({"overrides": dict(saved.overrides)} if saved.overrides else {}),
    }


def headline(document: Document) -> str:
    label, recipe = document["label"], document["recipe"]
    name = f"{label} ({recipe})" if label == document["method"] else f"{label}, {recipe},"
    return (
        f"{name} on {document['task']}: backend {document['backend']}, device {document['device']}, "
        f"seed {document['training_seed']}"
    )


def write_result(folder: Path, document: Document) -> None:
    """Write result.json, and the same as tables: episodes.csv and steps.csv."""
    episodes = [{"episode": index, **episode} for index, episode in enumerate(document["episodes"])]
    steps = [
        {"episode": episode["episode"], "step": index, **_step_cells(step)}
        for episode in episodes
        for index, step in enumerate(episode.pop("trace"))
    ]
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in zip(TABLES, (episodes, steps), strict=True):
        write_atomically(folder / name, csv_text(rows).encode(errors="replace"))
    RESULT.write(folder, document)


def _step_cells(step: Document) -> Document:
    return {
        **dict(zip(ACTION_COLUMNS, step["action"], strict=True)),
        "camera": step["camera"],
        **dict(zip(("row", "column"), step["pixel"] or (None, None), strict=True)),
        "value": step["value"],
        **{
            f"reached_{name}": cell
            for name, cell in zip(ACTION_COLUMNS, step["reached"] or [None] * 7, strict=False)
        },
        "gripper": step["gripper"],
    }


def format_result(document: Document) -> str:
    low, high = document["interval"]
    clipped = document.get("clipped_action_rate", 0.0)
    perturbed = document.get("perturbations", [])
    failures = [f"{count} {in_words(kind)}" for kind, count in document.get("failures", {}).items() if count]
    kind = "stored" if "scenes" in document else "unseen"
    return "\n".join(
        [
            headline(document),
            f"Success: {document['success_rate']:.0%} of {len(document['episodes'])} {kind} scenes "
            f"(95% interval {low:.0%} to {high:.0%}), "
            f"invalid actions {document['invalid_action_rate']:.1%}"
            + f", actions clipped to the limits {clipped:.1%}"
            * bool(clipped),
            *([f"Failures: {', '.join(failures)}"] if failures else []),
            *([f"Told in every scene: {document['goal']}"] if "goal" in document else []),
            *([_variant_table(document)] if len(document.get("by_variation", [])) > 1 else []),
            *([_perturbation_table(document, perturbed)] if perturbed else []),
            f"Weights: {document['checkpoint']}",
            *(f"Video:   {video}" for each in (document, *perturbed) for video in each["videos"]),
            *(f"Film:    {film}" for film in document.get("films", [])),
        ]
    )


def _variant_table(document: Document) -> str:
    rows = [
        [
            label,
            str(row["episodes"]),
            f"{row['success_rate']:.0%}",
            "{:.0%} to {:.0%}".format(*row["interval"]),
        ]
        for label, row in labelled_groups(document)
    ]
    return text_table(("Task", "Scenes", "Success", "95% interval"), rows, numeric=True)


def _perturbation_table(clean: Document, perturbed: Sequence[Document]) -> str:
    rows = []
    for document in (clean, *perturbed):
        mishaps = [episode["disturbed"] for episode in document["episodes"] if "disturbed" in episode]
        rows.append(
            [
                document.get("perturbation", "none"),
                f"{document['success_rate']:.0%}",
                "{:.0%} to {:.0%}".format(*document["interval"]),
                f"{100 * (document['success_rate'] - clean['success_rate']):+.0f}",
                f"{document['invalid_action_rate']:.1%}",
                f"{sum(mishaps)} of {len(mishaps)}" if mishaps else "",
            ]
        )
    columns = ("Perturbation", "Success", "95% interval", "Points", "Invalid actions", "Had the mishap")
    return text_table(columns, rows, numeric=True)
