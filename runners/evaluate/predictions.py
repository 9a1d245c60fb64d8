"""`armkit eval --demos`: a checkpoint's predictions on stored demos, as errors, tables and pictures."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from armkit.envs.config import EnvConfig
from armkit.envs.recording import cached_demos
from armkit.envs.stored_demos import training_demos
from armkit.helpers.console import csv_text, display, text_table
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import write_atomically
from armkit.helpers.formats import RESULT, Document
from armkit.runners.evaluate.command import home, overrides_label, saved_policies, told
from armkit.runners.evaluate.demos import (
    HeldOutDemos,
    all_keypoints,
    as_columns,
    beside_blind,
    format_errors,
)
from armkit.runners.evaluate.pictures import CYAN, GREEN, strip_png, tile
from armkit.runners.evaluate.results import ACTION_COLUMNS, headline, provenance
from armkit.runners.evaluate.variants import by_variant, labelled_groups
from armkit.runners.policy.acting import policy_of
from armkit.runners.policy.checkpoints import PolicyMetadata, SavedPolicy
from armkit.runners.policy.demo_facts import DemoFacts, demo_facts, stored_training_demos
from armkit.runners.policy.safety import with_safety
from armkit.runners.rollouts.trace import Shot

logger = logging.getLogger(__name__)

_COLUMNS = {
    "Pixels": ("pixel_error", 1, ".1f"),
    "Position (mm)": ("position_error_m", 1000, ".1f"),
    "Rotation (deg)": ("rotation_error_deg", 1, ".1f"),
    "Gripper wrong": ("gripper_error", 1, ".0%"),
}


def evaluate_on_demos(
    path: Path,
    demos: Path,
    *,
    checkpoint: str | int = "best",
    watch: bool = False,
    method: str | None = None,
    goal: str | None = None,
    encoder: str | None = None,
    safety: Mapping[str, Any] | None = None,
) -> Document:
    """The errors' document. With `all` or `watch` it is the latest's, and `checkpoints` lists each."""
    documents, held_out = [], None
    with display() as bar:
        for trained in saved_policies(path, checkpoint, watch=watch, method=method):
            saved = with_safety(trained, safety or {})
            metadata, sentence = saved.metadata, told(saved, goal, encoder)
            if held_out is None:
                held_out = HeldOutDemos(demos, metadata.rlbench, seed=metadata.seed, other_tasks=True)
                facts = metadata.demos or _facts_from_the_demos(metadata)
            bar.begin(f"Checkpoint {saved.folder.name}", len(held_out.demos))
            files = _Files(_output_folder(saved, demos, method, sentence))
            episodes = held_out.score(
                policy_of(saved.agent, metadata), bar.advance, sentence, facts=facts, draw=files.draw
            )
            documents.append(_describe(saved, demos, episodes, sentence))
            files.save(documents[-1])
            if watch:
                logger.info(_errors_line(documents[-1]))
    return {**documents[-1], "checkpoints": documents} if watch or checkpoint == "all" else documents[0]


def format_demo_evaluation(document: Document) -> str:
    """A row for the demos' first keypoints, one for their second, and so on."""
    routes = [episode["keypoints"] for episode in document["episodes"]]
    groups = {
        str(step + 1): [route[step] for route in routes if step < len(route)]
        for step in range(max(map(len, routes)))
    }
    groups["all"] = all_keypoints(document["episodes"])
    if "held_out" in document:
        groups["not trained on"] = _held_out(document["episodes"])
    rows = [_cells(label, len(points), beside_blind(points)) for label, points in groups.items()]
    variants = labelled_groups(document) if len(document.get("by_variation", [])) > 1 else ()
    by_task = [_cells(label, errors["episodes"], errors) for label, errors in variants]
    blind, picture = document["blind"], document["episodes"][0].get("picture")
    return "\n".join(
        [
            *map(_errors_line, document.get("checkpoints", [])),
            headline(document),
            f"Mean errors on {len(routes)} demo(s) in {document['demos']}",
            "In brackets, those of a blind policy, which gives the training demos' mean for that keypoint."
            if blind
            else "The training demos are not at hand, so there is no blind policy to compare with.",
            text_table(("Keypoint", "Count", *_COLUMNS), rows, numeric=True),
            *[text_table(("Task", "Demos", *_COLUMNS), by_task, numeric=True)] * bool(by_task),
            f"Pose error: {document['pose_error']:.4f}" + (f" ({blind['pose_error']:.4f})" if blind else ""),
            *([f"Pictures: {Path(picture).parent}"] if picture else []),
            f"Weights: {document['checkpoint']}",
        ]
    )


class _Files:
    """The scores are printed even where nothing can be written."""

    def __init__(self, out: Path) -> None:
        self._out, self._pictures = out, list[Path]()

    def draw(self, episode: Document, shots: Sequence[Shot]) -> None:
        tiles = [
            tile(shot, {GREEN: point["true"], CYAN: point["predicted"]}, _caption(number, point))
            for number, (shot, point) in enumerate(zip(shots, episode["keypoints"], strict=True), start=1)
        ]
        name = Path(episode["path"]).name
        about = f"{episode['task']}, variation {episode['variation']}, {name}"
        about += ", trained on" * episode["trained_on"] + (
            f', "{episode["goal"]}"' if "goal" in episode else ""
        )
        path = self._out / "predictions" / f"demo{len(self._pictures)}.png"
        self._pictures.append(path)
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, strip_png(f"{about}. Blue: predicted. Green: true.", tiles))
            episode["picture"] = str(path)

    def save(self, document: Document) -> None:
        try:
            self._out.mkdir(parents=True, exist_ok=True)
            for stale in set(self._out.glob("predictions/demo[0-9]*.png")) - set(self._pictures):
                stale.unlink()
            table = csv_text(_keypoint_rows(document["episodes"]))
            write_atomically(self._out / "keypoints.csv", table.encode(errors="replace"))
            RESULT.write(self._out, document)
        except OSError as error:
            logger.warning(f"The results could not be saved in {self._out}: {error.strerror}.")
        else:
            logger.info(f"Each keypoint's result: {self._out / 'keypoints.csv'}")


def _facts_from_the_demos(metadata: PolicyMetadata) -> tuple[DemoFacts, ...]:
    """For a checkpoint that remembers nothing of them. The embedded expert's can be recorded again."""
    env = metadata.rlbench
    demos = stored_training_demos(env)
    if env.demo_path is None and env.backend == EnvConfig.backend:
        with suppress(ArmkitError, OSError):
            for each in env.each_task:
                demos += training_demos(cached_demos(each, seed=metadata.seed), each)
    return demo_facts(demos, env, metadata.spec.observation)


def _output_folder(saved: SavedPolicy, demos: Path, method: str | None, goal: str | None) -> Path:
    name = f"{saved.folder.name}-demos{sha256(bytes(demos.resolve())).hexdigest()[:6]}"
    name += f"-{saved.metadata.method.name}" * bool(method)
    name += f"-goal{sha256(goal.encode()).hexdigest()[:6]}" if goal else ""
    return home(saved.folder) / "evaluations" / (name + overrides_label(saved))


def _held_out(episodes: Sequence[Document]) -> list[Document]:
    return all_keypoints([episode for episode in episodes if not episode["trained_on"]])


def _describe(saved: SavedPolicy, demos: Path, episodes: list[Document], goal: str | None) -> Document:
    is_mixed = len({episode["trained_on"] for episode in episodes}) > 1
    return RESULT.stamp(
        {
            **beside_blind(all_keypoints(episodes)),
            **({"held_out": beside_blind(_held_out(episodes))} if is_mixed else {}),
            **provenance(saved, "cpu"),
            "demos": str(demos.resolve()),
            "resolution": list(saved.metadata.spec.observation.resolution),
            **({"goal": goal} if goal else {}),
            **(
                by_variant(episodes, lambda some: beside_blind(all_keypoints(some)))
                if saved.metadata.goals
                else {}
            ),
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
    _, position, rotation, _ = _cells("", 1, point)[2:]
    wrong = ", wrong gripper" * point["gripper_error"]
    blind = " (blind)" if point["blind"] else ""
    return [f"Keypoint {number}{wrong}", f"mm{blind}: {position}", f"degrees{blind}: {rotation}"]


def _errors_line(document: Document) -> str:
    return f"Checkpoint {Path(document['checkpoint']).name}: {format_errors(as_columns(document))}"


def _cells(label: str, count: int, errors: Document) -> list[str]:
    def cell(name: str, unit: float, form: str) -> str:
        if errors[name] is None:
            return "-"
        blind = f" ({unit * errors['blind'][name]:{form}})" if errors["blind"] else ""
        return f"{unit * errors[name]:{form}}{blind}"

    return [label, str(count), *(cell(*column) for column in _COLUMNS.values())]
