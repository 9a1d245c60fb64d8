"""`armkit eval --demos`: a checkpoint's predictions on stored demos, as errors, tables and pictures."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from armkit.envs.backends import NONE, all_backends
from armkit.envs.recording import cached_demos
from armkit.envs.stored_demos import training_demos
from armkit.helpers.console import csv_text, display, text_table
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import write_atomically
from armkit.helpers.formats import RESULT, Document
from armkit.runners.evaluate.command import evaluation_folder, saved_policies, short_hash
from armkit.runners.evaluate.demos import (
    HeldOutDemos,
    all_keypoints,
    as_columns,
    errors_and_baseline,
    format_errors,
)
from armkit.runners.evaluate.evaluation import read_goal
from armkit.runners.evaluate.options import PolicyOptions
from armkit.runners.evaluate.pictures import CYAN, GREEN, strip_png, tile
from armkit.runners.evaluate.results import ACTION_COLUMNS, by_variant, headline, provenance, variant_rows
from armkit.runners.policy.checkpoints import PolicyMetadata, SavedPolicy
from armkit.runners.policy.demo_facts import DemoFacts, demo_facts, stored_training_demos
from armkit.runners.policy.loading import policy_of
from armkit.runners.policy.safety import with_safety
from armkit.runners.rollouts.trace import StepImage

logger = logging.getLogger(__name__)

_COLUMNS = {
    "Pixels": ("pixel_error", 1, ".1f"),
    "Position (mm)": ("position_error_m", 1000, ".1f"),
    "Rotation (deg)": ("rotation_error_deg", 1, ".1f"),
    "Gripper wrong": ("gripper_error", 1, ".0%"),
}


def evaluate_on_demos(path: Path, demos: Path, **flags: Any) -> Document:
    """The errors of a run or a checkpoint on the demos. `flags` are the fields of `PolicyOptions`.

    With `all` or `watch` the result is the latest checkpoint's, and its `checkpoints` lists each.
    """
    options, documents, held_out = PolicyOptions(**flags), [], None
    with display() as bar:
        for trained in saved_policies(path, options):
            saved = with_safety(trained, options.safety)
            metadata, sentence = saved.metadata, read_goal(saved, options)
            if held_out is None:
                held_out = HeldOutDemos(demos, metadata.rlbench, seed=metadata.seed, other_tasks=True)
                facts = metadata.demos or _facts_from_the_demos(metadata)
            bar.begin(f"Checkpoint {saved.folder.name}", len(held_out.demos))
            labels = [f"demos{short_hash(bytes(demos.resolve()))}"]
            if options.method:
                labels.append(metadata.method.name)
            out, policy = evaluation_folder(saved, labels, sentence), policy_of(saved.agent, metadata)
            episodes = held_out.score(policy, bar.advance, sentence, facts=facts, draw=partial(_draw, out))
            documents.append(_describe(saved, demos, episodes, sentence))
            _save(out, documents[-1])
            if options.watch:
                logger.info(_errors_line(documents[-1]))
    return {**documents[-1], "checkpoints": documents} if options.scores_several else documents[0]


def format_demo_evaluation(document: Document) -> str:
    """A row for the demos' first keypoints, one for their second, and so on."""
    routes = [episode["keypoints"] for episode in document["episodes"]]
    groups = {
        str(step + 1): [route[step] for route in routes if step < len(route)]
        for step in range(max(map(len, routes)))
    }
    groups["all"] = all_keypoints(document["episodes"])
    if "held_out" in document:
        groups["not trained on"] = all_keypoints(_held_out(document["episodes"]))
    rows = [[label, str(len(own)), *_cells(errors_and_baseline(own))] for label, own in groups.items()]
    blind = document["blind"]
    lines = [
        *map(_errors_line, document.get("checkpoints", [])),
        headline(document),
        f"Mean errors on {len(routes)} demo(s) in {document['demos']}",
        "In brackets, those of a blind policy, which gives the training demos' mean for that keypoint."
        if blind
        else "The training demos are not at hand, so there is no blind policy to compare with.",
        text_table(("Keypoint", "Count", *_COLUMNS), rows, numeric=True),
    ]
    if by_task := [[label, str(row["episodes"]), *_cells(row)] for label, row in variant_rows(document)]:
        lines.append(text_table(("Task", "Demos", *_COLUMNS), by_task, numeric=True))
    baseline = f" ({blind['pose_error']:.4f})" if blind else ""
    lines.append(f"Pose error: {document['pose_error']:.4f}{baseline}")
    if picture := document["episodes"][0].get("picture"):
        lines.append(f"Pictures: {Path(picture).parent}")
    return "\n".join([*lines, f"Weights: {document['checkpoint']}"])


def _draw(out: Path, index: int, episode: Document, images: Sequence[StepImage]) -> None:
    tiles = [
        tile(image, {GREEN: point["true"], CYAN: point["predicted"]}, _caption(number, point))
        for number, (image, point) in enumerate(zip(images, episode["keypoints"], strict=True), start=1)
    ]
    about = f"{episode['task']}, variation {episode['variation']}, {Path(episode['path']).name}"
    if episode["trained_on"]:
        about += ", trained on"
    if "goal" in episode:
        about += f', "{episode["goal"]}"'
    path = out / "predictions" / f"demo{index}.png"
    with suppress(OSError):  # Saving the result will report the same error.
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, strip_png(f"{about}. Blue: predicted. Green: true.", tiles))
        episode["picture"] = str(path)


def _save(out: Path, document: Document) -> None:
    """A failure to write is no error, so that the scores are still printed."""
    pictures = {f"demo{index}.png" for index in range(len(document["episodes"]))}
    try:
        out.mkdir(parents=True, exist_ok=True)
        for path in out.glob("predictions/demo[0-9]*.png"):
            if path.name not in pictures:
                path.unlink()
        table = csv_text(_keypoint_rows(document["episodes"]))
        write_atomically(out / "keypoints.csv", table.encode(errors="replace"))
        RESULT.write(out, document)
    except OSError as error:
        logger.warning(f"The results could not be saved in {out}: {error.strerror}.")
    else:
        logger.info(f"Each keypoint's result: {out / 'keypoints.csv'}")


def _facts_from_the_demos(metadata: PolicyMetadata) -> tuple[DemoFacts, ...]:
    """For an older checkpoint, which stores none. The embedded expert's demos can be recorded again."""
    env = metadata.rlbench
    demos = stored_training_demos(env)
    if env.demo_path is None and all_backends().get(env.backend, NONE).is_default:
        with suppress(ArmkitError, OSError):
            for each in env.each_task:
                demos += training_demos(cached_demos(each, seed=metadata.seed), each)
    return demo_facts(demos, env, metadata.spec.observation)


def _held_out(episodes: Sequence[Document]) -> list[Document]:
    return [episode for episode in episodes if not episode["trained_on"]]


def _mean_errors(episodes: Sequence[Document]) -> Document:
    return errors_and_baseline(all_keypoints(episodes))


def _describe(saved: SavedPolicy, demos: Path, episodes: list[Document], goal: str | None) -> Document:
    is_mixed = len({episode["trained_on"] for episode in episodes}) > 1
    return RESULT.stamp(
        {
            **_mean_errors(episodes),
            **({"held_out": _mean_errors(_held_out(episodes))} if is_mixed else {}),
            **provenance(saved, "cpu"),
            "demos": str(demos.resolve()),
            "resolution": list(saved.metadata.spec.observation.resolution),
            **({"goal": goal} if goal else {}),
            **(by_variant(episodes, _mean_errors) if saved.metadata.goals else {}),
            "episodes": episodes,
        }
    )


def _keypoint_rows(episodes: Sequence[Document]) -> list[Document]:
    return [
        {"demo": index}
        | {key: value for key, value in episode.items() if key not in ("keypoints", "picture")}
        | {"keypoint": number, "frame": point["frame"], **as_columns(point)}
        | {
            f"{pose}_{name}": cell
            for pose in ("predicted", "true")
            for name, cell in zip(ACTION_COLUMNS, point[pose], strict=True)
        }
        for index, episode in enumerate(episodes)
        for number, point in enumerate(episode["keypoints"], start=1)
    ]


def _caption(number: int, point: Document) -> list[str]:
    _, position, rotation, _ = _cells(point)
    wrong = ", wrong gripper" if point["gripper_error"] else ""
    blind = " (blind)" if point["blind"] else ""
    return [f"Keypoint {number}{wrong}", f"mm{blind}: {position}", f"degrees{blind}: {rotation}"]


def _errors_line(document: Document) -> str:
    return f"Checkpoint {Path(document['checkpoint']).name}: {format_errors(as_columns(document))}"


def _cells(errors: Document) -> list[str]:
    def cell(name: str, unit: float, form: str) -> str:
        if errors[name] is None:
            return "-"
        blind = f" ({unit * errors['blind'][name]:{form}})" if errors["blind"] else ""
        return f"{unit * errors[name]:{form}}{blind}"

    return [cell(*column) for column in _COLUMNS.values()]
