"""From demos to a LeRobot data set, which appears whole or not at all."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from armkit.helpers.console import Bar
from armkit.helpers.demos.exporting.episode import write_episode_files
from armkit.helpers.demos.exporting.features import (
    Features,
    colour_key,
    demo_numbers,
    describe_features,
    index_numbers,
)
from armkit.helpers.demos.exporting.statistics import Statistics, pooled
from armkit.helpers.demos.inspection import DemoSettings
from armkit.helpers.demos.keypoints import keypoint_discovery, with_rule
from armkit.helpers.demos.lerobot_format import EPISODES_FOLDER, INFO_FILE, TASKS_FILE
from armkit.helpers.demos.reading import Demo
from armkit.helpers.demos.selection import select_episodes
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import output_folder

_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA_PATH, _VIDEO_PATH = f"data/{_FILE}.parquet", f"videos/{{video_key}}/{_FILE}.mp4"
_FILES_IN_A_CHUNK = 1000
_TASK_AS_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": stored, "metadata": None}
        for name, kind, stored in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}
"""LeRobot reads its table of tasks with pandas, and takes each sentence from the index."""


def export_lerobot(path: Path, settings: DemoSettings, out: Path, fps: int, bar: Bar) -> dict[str, Any]:
    """Returns what was written, for the command's output."""
    episodes = select_episodes(path, settings.task, settings.variation)
    with output_folder(out, path) as folder:
        bar.begin("Reading", len(episodes))
        keypoints = with_rule(settings.keypoints, _ticking(episodes, settings, bar))
        bar.begin("Exporting", len(episodes))
        dataset = _Dataset(folder, fps)
        for demo in _ticking(episodes, settings, bar):
            dataset.add(demo, keypoint_discovery(demo, keypoints))
        dataset.finish()
    return {"format_version": 1, "path": str(out), "episodes": len(episodes), "frames": dataset.frames}


def format_export(document: dict[str, Any]) -> str:
    return "Exported {episodes} episode(s) of {frames:,} frames in all to {path}".format(**document)


def _ticking(episodes: list[Path], settings: DemoSettings, bar: Bar) -> Iterator[Demo]:
    for episode in episodes:
        yield settings.open(episode)
        bar.advance()


class _Dataset:
    """Has a table and a video for each episode, which the format allows, so that none is written twice."""

    def __init__(self, folder: Path, fps: int) -> None:
        self._folder, self._fps = folder, fps
        self.frames = self._count = 0
        self._features: Features = {}
        self._tasks: dict[str, int] = {}
        self._statistics: dict[str, Statistics] = {}
        self._rows: list[dict[str, Any]] = []
        """The descriptions of the episodes in the present chunk."""

    def add(self, demo: Demo, keypoints: list[int]) -> None:
        # Each frame has one task, and an episode lists all its phrasings.
        sentences = list(demo.descriptions) or [""]
        for sentence in sentences:
            self._tasks.setdefault(sentence, len(self._tasks))
        numbers = demo_numbers(demo, keypoints)
        numbers |= index_numbers(len(demo), self._count, self.frames, self._tasks[sentences[0]], self._fps)
        self._check_like_the_first(demo, describe_features(demo, numbers, self._fps))
        chunk, file = divmod(self._count, _FILES_IN_A_CHUNK)
        place = {"chunk_index": chunk, "file_index": file}
        videos = {
            name: self._folder / _VIDEO_PATH.format(video_key=colour_key(name), **place)
            for name in demo.cameras
        }
        statistics = write_episode_files(
            demo, numbers, self._folder / _DATA_PATH.format(**place), videos, self._fps
        )
        row: dict[str, Any] = {"episode_index": self._count, "tasks": sentences, "length": len(demo)}
        row |= {"dataset_from_index": self.frames, "dataset_to_index": self.frames + len(demo)}
        span = {"from_timestamp": 0.0, "to_timestamp": len(demo) / self._fps}
        parts: dict[str, Any] = {"data": place, EPISODES_FOLDER: place | {"file_index": 0}}
        parts |= {f"videos/{colour_key(name)}": place | span for name in demo.cameras}
        parts |= {f"stats/{key}": _plain(each) for key, each in statistics.items()}
        self._rows.append(
            row | {f"{part}/{key}": value for part, values in parts.items() for key, value in values.items()}
        )
        for key, each in statistics.items():
            self._statistics[key] = pooled(self._statistics[key], each) if self._count else each
        self.frames, self._count = self.frames + len(demo), self._count + 1
        if len(self._rows) == _FILES_IN_A_CHUNK:
            self._write_rows()

    def finish(self) -> None:
        if self._rows:
            self._write_rows()
        tasks = {"task_index": list(self._tasks.values()), "task": list(self._tasks)}
        pq.write_table(
            pa.table(tasks, metadata={"pandas": json.dumps(_TASK_AS_INDEX)}), self._folder / TASKS_FILE
        )
        info = {
            "codebase_version": "v3.0",
            "robot_type": None,
            "fps": self._fps,
            "total_episodes": self._count,
            "total_frames": self.frames,
            "total_tasks": len(self._tasks),
            "chunks_size": _FILES_IN_A_CHUNK,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": 200,
            "splits": {"train": f"0:{self._count}"},
            "data_path": _DATA_PATH,
            "video_path": _VIDEO_PATH,
            "features": self._features,
        }
        statistics = {key: _plain(each) for key, each in self._statistics.items()}
        for name, document in ((INFO_FILE, info), ("meta/stats.json", statistics)):
            (self._folder / name).write_text(json.dumps(document, indent=2) + "\n")

    def _write_rows(self) -> None:
        chunk = (self._count - 1) // _FILES_IN_A_CHUNK
        file = self._folder / EPISODES_FOLDER / f"{_FILE.format(chunk_index=chunk, file_index=0)}.parquet"
        file.parent.mkdir(parents=True)
        pq.write_table(pa.Table.from_pylist(self._rows), file)
        self._rows = []

    def _check_like_the_first(self, demo: Demo, features: Features) -> None:
        self._features = self._features or features
        for key in self._features | features:
            if features.get(key) != self._features.get(key):
                raise ArmkitError(
                    f"{demo.path} differs from the first demo in {key}, and a data set's episodes must be "
                    "alike. Choose with rlbench.cameras and rlbench.camera_resolution, or export it on its "
                    "own."
                )


def _plain(statistics: Statistics) -> dict[str, Any]:
    return {key: value.tolist() for key, value in statistics.items()}
