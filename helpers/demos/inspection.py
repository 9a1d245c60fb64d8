"""`armkit demos inspect`: every frame read, the keypoints listed, and what training needs to be told."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from armkit.helpers.camera import pixel_target
from armkit.helpers.console import text_table
from armkit.helpers.demos.calibration import camera_problems
from armkit.helpers.demos.checks.contradictions import Contradictions
from armkit.helpers.demos.contact_sheet import draw_contact_sheet
from armkit.helpers.demos.hand_eye.placements import Placements
from armkit.helpers.demos.keypoints import (
    KeypointConfig,
    describe_rule,
    first_frame,
    keypoint_discovery,
    valid_frames,
    with_rule,
)
from armkit.helpers.demos.problems import Cause, Problem, arm_problems, merge_problems
from armkit.helpers.demos.reading import Demo, open_demo
from armkit.helpers.demos.selection import episode_task, select_episodes
from armkit.helpers.errors import ArmkitError, listed
from armkit.helpers.spaces import Pose

_FORMAT_VERSION = 1
_MARGIN, _GRID = 0.25, 0.05
"""Metres around the gripper's path in the suggested bounds, and what they are rounded to."""
_SHORTEST_EPISODE = 10
_SPARE_STEPS = 1.5
_MOST_SHOWN = 24


@dataclass(frozen=True, kw_only=True)
class DemoSettings:
    """The `rlbench.*` settings that inspecting demos needs. None accepts whatever the demos have."""

    task: str | None = None
    variation: int | str | None = "all"
    reading: Mapping[str, Any] = field(default_factory=dict)
    """Arguments of `open_demo`."""
    keypoints: KeypointConfig = field(default_factory=KeypointConfig)
    scene_bounds: tuple[float, float, float, float, float, float] | None = None
    episode_length: int | None = None

    def episodes(self, path: Path | str) -> list[Path]:
        return select_episodes(path, self.task, self.variation, one_task=False)

    def open(self, episode: Path) -> Demo:
        return open_demo(episode, **self.reading)

    def readable(self, episodes: Sequence[Path], task: str) -> Iterator[Demo]:
        """The task's demos, opened one at a time. Those that are broken are left out."""
        for episode in episodes:
            with suppress(ArmkitError):
                if episode_task(episode) == task:
                    yield self.open(episode)


def inspect_demos(
    episodes: Sequence[Path],
    settings: DemoSettings,
    *,
    advice: Mapping[Cause, str] | None = None,
    tick: Callable[[], None] = lambda: None,
    just_written: bool = False,
    each_alone: bool = False,
) -> dict[str, Any]:
    """Decode every frame and describe each episode. The error names all that are broken.

    Demos that were `just_written` need no decoding. `each_alone` leaves out the checks across demos.
    """
    rows: list[dict[str, Any]] = []
    faults: list[str] = []
    tasks: dict[str, _TaskSummary] = {}
    for episode in episodes:
        try:
            demo = settings.open(episode)
            if demo.task not in tasks:
                tasks[demo.task] = _TaskSummary(settings, settings.readable(episodes, demo.task))
            rows.append(tasks[demo.task].add(demo, just_written, each_alone))
        except ArmkitError as error:
            faults.append(str(error))
        tick()
    if faults:
        heading = [f"{len(faults)} of {len(episodes)} episodes cannot be used:"] if len(episodes) > 1 else []
        raise ArmkitError("\n  ".join(heading + list(dict.fromkeys(faults))))
    summaries = {task: summary.document(advice) for task, summary in tasks.items()}
    return {"format_version": _FORMAT_VERSION, "episodes": rows, "tasks": summaries}


def contact_sheet(
    document: dict[str, Any], settings: DemoSettings, out_png: Path, *, most: int | None = None
) -> None:
    """Draw the episodes in a result of `inspect_demos`."""
    rows = document["episodes"]
    demos = ((settings.open(Path(row["path"])), row["keypoints"]) for row in rows[:most])
    draw_contact_sheet(demos, out_png, total=len(rows))


def format_table(document: dict[str, Any]) -> str:
    """The result of `inspect_demos` as text: a line for each camera of each episode, then each task."""
    header = ["task", "variation", "episode", "frames", "keypoints", "camera", "size", "pixels (row, column)"]
    rows = []
    unseen = total = 0
    for episode in document["episodes"]:
        name = Path(episode["path"]).name
        keypoints = listed(list(map(str, episode["keypoints"])), _MOST_SHOWN, " ")
        lead = [episode["task"], str(episode["variation"]), name, str(episode["frames"]), keypoints]
        for camera, pixels in episode["pixels"].items():
            cells = ["-" if pixel is None else "({}, {})".format(*pixel) for pixel in pixels]
            shown = listed(cells, _MOST_SHOWN, " ")
            rows.append([*lead, camera, "{}x{}".format(*episode["resolutions"][camera]), shown])
            lead = [""] * len(lead)
            unseen, total = unseen + pixels.count(None), total + len(pixels)
    count = len(document["episodes"])
    lines = [
        text_table(header, rows),
        "",
        f"{count} episode{'' if count == 1 else 's'}, every frame readable.",
    ]
    if unseen:
        lines[-1] += f" Out of view (-): {unseen} of {total} pixel targets."
    if any(episode["needs_depth_scale"] for episode in document["episodes"]):
        lines.append(
            "The unit of depth is not stored. To check the calibration and to train, set "
            "rlbench.depth_scale: 1000 for millimetres."
        )
    for task, about in document["tasks"].items():
        rule = describe_rule(
            about["rule"], chosen=about["rule_was_chosen"], given=about["with_own_keypoints"]
        )
        bounds = ",".join(f"{value:g}" for value in about["scene_bounds"])
        lines += [
            "",
            f"{task}: {rule}",
            f"Suggested: 'rlbench.scene_bounds=[{bounds}]' rlbench.episode_length={about['episode_length']}",
            *(
                f"{'Error' if each['stops_training'] else 'Warning'}: {each['message']}"
                for each in about["problems"]
            ),
        ]
    return "\n".join(lines)


def _describe(demo: Demo, keypoints: list[int], first: int, just_written: bool) -> dict[str, Any]:
    unit_known = [just_written or recording.verify() for recording in demo.recordings.values()]
    pixels: dict[str, list[list[int] | None]] = {camera: [] for camera in demo.cameras}
    # A keypoint is chosen from the frame of the keypoint before it, where a wrist camera stood elsewhere.
    for start, keypoint in zip([first, *keypoints], keypoints, strict=False):
        for camera, recording in demo.recordings.items():
            position = Pose.of(demo.action(keypoint)).position
            pixel, in_view = pixel_target(position, recording.calibration(start), recording.image_shape)
            pixels[camera].append(pixel.tolist() if in_view else None)
    return {
        "path": str(demo.path),
        "task": demo.task,
        "variation": demo.variation,
        **({"descriptions": list(demo.descriptions)} if demo.descriptions else {}),
        "frames": len(demo),
        "cameras": list(demo.cameras),
        "resolutions": {name: list(camera.image_shape[::-1]) for name, camera in demo.recordings.items()},
        "needs_depth_scale": not all(unit_known),
        "keypoints": keypoints,
        "pixels": pixels,
    }


class _TaskSummary:
    """Takes one demo at a time, so that a large data set needs no more memory than a small one."""

    def __init__(self, settings: DemoSettings, demos: Iterable[Demo]) -> None:
        """As in training, the keypoint rule is chosen from all the task's `demos`."""
        self._settings, self._config = settings, with_rule(settings.keypoints, demos)
        self._low, self._high = np.full(3, np.inf), np.full(3, -np.inf)
        self._episodes = self._most_keypoints = self._with_own_keypoints = 0
        self._problems: list[Problem] = []
        self._contradictions = Contradictions(by_goal=True)
        self._placements = Placements()

    def add(self, demo: Demo, just_written: bool, alone: bool) -> dict[str, Any]:
        """Returns the demo's row of the document."""
        keypoints = keypoint_discovery(demo, self._config)
        first = first_frame(demo, self._config)
        row = _describe(demo, keypoints, first, just_written)
        positions = demo.positions[valid_frames(demo, self._config)]
        self._low = np.minimum(self._low, positions.min(axis=0))
        self._high = np.maximum(self._high, positions.max(axis=0))
        self._episodes += 1
        self._most_keypoints = max(self._most_keypoints, len(keypoints))
        self._with_own_keypoints += bool(demo.keyframes)
        if not row["needs_depth_scale"]:
            self._problems += camera_problems(demo, keypoints)
            if not alone:
                self._contradictions.add(demo, [first, *keypoints])
                self._placements.add(demo)
        self._problems += arm_problems(
            demo, keypoints, self._settings.scene_bounds, self._settings.episode_length
        )
        return row

    def document(self, advice: Mapping[Cause, str] | None) -> dict[str, Any]:
        cells = np.r_[np.floor((self._low - _MARGIN) / _GRID), np.ceil((self._high + _MARGIN) / _GRID)]
        problems = merge_problems(self._problems, self._episodes)
        # Images from a faulty camera may look alike for that reason alone.
        if not any(each.stops_training for each in problems):
            problems += self._contradictions.problems(self._settings.open)
            problems += self._placements.problems(self._settings.open)
        return {
            "rule": self._config.rule,
            "rule_was_chosen": self._settings.keypoints.rule == "auto",
            "with_own_keypoints": self._with_own_keypoints,
            "scene_bounds": (cells * _GRID + 0.0).round(2).tolist(),  # Adding 0 turns -0 into 0.
            "episode_length": max(_SHORTEST_EPISODE, math.ceil(_SPARE_STEPS * self._most_keypoints)),
            "problems": [
                {
                    "cause": each.cause.name,
                    "message": each.message(advice),
                    "stops_training": each.stops_training,
                    "episodes": list(each.episodes),
                }
                for each in problems
            ],
        }
