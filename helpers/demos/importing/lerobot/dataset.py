"""The files of a LeRobot data set: its description, its list of episodes, and their rows."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from armkit.helpers.demos.importing.recording import check_length
from armkit.helpers.demos.lerobot_format import EPISODES_FOLDER, INFO_FILE, TASKS_FILE
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import read_limited

MAX_EPISODES = 100_000
_MAX_META_BYTES = 64 * 2**20
_FIELD = re.compile(r"\{(\w+)(?::0?(\d)d)?\}")
_IMAGE_BATCH = 8


class Feature(BaseModel):
    dtype: str
    shape: list[int]
    names: Any = None
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None

    @property
    def is_image(self) -> bool:
        return self.dtype in ("image", "video")

    @property
    def is_numeric(self) -> bool:
        return bool(re.fullmatch(r"(float|u?int)\d+|bool", self.dtype))

    def about(self, key: str, default: Any = None) -> Any:
        """A key of its `info`, which some versions spell with `video.` in front."""
        info = (self.video_info or {}) | (self.info or {})
        return next((info[each] for each in (key, f"video.{key}") if info.get(each) is not None), default)


class Info(BaseModel):
    codebase_version: str
    fps: float = Field(gt=0)
    features: dict[str, Feature]
    data_path: str
    video_path: str | None = None
    chunks_size: int = Field(1000, gt=0)
    total_episodes: int = 0


@dataclass(frozen=True)
class Episode:
    index: int
    length: int
    tasks: Sequence[Any]
    data: Path
    videos: dict[str, tuple[Path, float]]
    """By feature: the file, and the second at which the episode starts in it."""


class Dataset:
    def __init__(self, root: Path) -> None:
        self.root = root
        try:
            self.info = Info.model_validate(json.loads(_read(root / INFO_FILE)))
        except ValidationError as error:
            first = error.errors()[0]
            raise _damaged(root / INFO_FILE, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
        except (ValueError, RecursionError) as error:
            raise _damaged(root / INFO_FILE, error) from None
        self._is_packed = self.info.codebase_version.startswith("v3.")
        if not (self._is_packed or self.info.codebase_version.startswith("v2.")):
            raise ArmkitError(
                f"{root} has LeRobot's format {self.info.codebase_version}, and armkit reads 2 and 3. "
                "Convert it with LeRobot."
            )

    def episodes(self) -> list[Episode]:
        if self.info.total_episodes > MAX_EPISODES:
            raise ArmkitError(
                f"{self.root} has over {MAX_EPISODES:,} episodes. Split it with LeRobot's tools."
            )
        place = self.root / (EPISODES_FOLDER if self._is_packed else "meta/episodes.jsonl")
        with _reading(place):
            if self._is_packed:
                rows = [
                    row for file in sorted(place.glob("*/*.parquet")) for row in _without_statistics(file)
                ]
            else:
                rows = _json_lines(place)
            episodes = sorted(map(self._episode, rows), key=lambda episode: episode.index)
        if len(episodes) < max(self.info.total_episodes, 1):
            raise ArmkitError(
                f"{place} lists {len(episodes)} of {self.info.total_episodes} episodes, as when a download "
                "or a recording is cut off. Copy it again."
            )
        return episodes

    def tasks(self) -> dict[int, Any]:
        """Each sentence by its `task_index`."""
        place = self.root / (TASKS_FILE if self._is_packed else "meta/tasks.jsonl")
        with _reading(place):
            rows = pq.read_table(place).to_pylist() if self._is_packed else _json_lines(place)
            # pandas names an index that has no name.
            return {row["task_index"]: row.get("task", row.get("__index_level_0__")) for row in rows}

    def numbers(self, episode: Episode, keys: Sequence[str]) -> dict[str, NDArray[Any]]:
        """These features, each flat with a row for each frame."""
        check_length(episode.length)
        with _reading(episode.data):
            table = pa.Table.from_batches(self._rows(episode, keys, None))
            shapes = {key: (episode.length, math.prod(self.info.features[key].shape)) for key in keys}
            return {key: _flat(table[key].combine_chunks()).reshape(shapes[key]) for key in keys}

    def cells(self, episode: Episode, key: str) -> Iterator[Any]:
        """The images that are kept in the table, a few at a time: each an encoded file or an array."""
        with _reading(episode.data):
            for batch in self._rows(episode, [key], _IMAGE_BATCH):
                if pa.types.is_struct(batch[key].type):
                    cells = batch[key].to_pylist()
                    yield from (cell["bytes"] or _read(self._inside(cell["path"])) for cell in cells)
                else:
                    yield from _flat(batch[key]).reshape(len(batch), *self.info.features[key].shape)

    def _rows(
        self, episode: Episode, keys: Sequence[str], batch_size: int | None
    ) -> Iterator[pa.RecordBatch]:
        count = 0
        with pq.ParquetFile(episode.data, buffer_size=2**20, pre_buffer=False) as file:
            if lacking := {*keys, "episode_index"} - set(file.schema_arrow.names):
                raise ValueError(f"it has no column {min(lacking)}")
            column = [each.path for each in file.schema].index("episode_index")
            bounds = [
                file.metadata.row_group(i).column(column).statistics for i in range(file.num_row_groups)
            ]
            groups = [i for i, each in enumerate(bounds) if not each or each.min <= episode.index <= each.max]
            for group in groups:
                for batch in file.iter_batches(batch_size or 2**16, [group], [*keys, "episode_index"], False):
                    own = np.flatnonzero(_flat(batch["episode_index"]) == episode.index)
                    count += len(own)
                    if len(own):
                        yield batch.slice(own[0], len(own))
        if count != episode.length:
            raise ValueError(f"it has {count} of the {episode.length} rows of episode {episode.index}")

    def _episode(self, row: dict[str, Any]) -> Episode:
        index = int(row["episode_index"])

        def file(pattern: str, prefix: str, key: str = "") -> Path:
            fields = {
                "episode_index": index,
                "episode_chunk": index // self.info.chunks_size,
                "video_key": key,
            }
            if self._is_packed:
                fields |= {name: row[f"{prefix}/{name}"] for name in ("chunk_index", "file_index")}
            # Not str.format, which would let a data set read attributes and ask for gigabytes of padding.
            return self._inside(
                _FIELD.sub(lambda field: str(fields[field[1]]).zfill(int(field[2] or 0)), pattern)
            )

        videos = {
            key: (
                file(self.info.video_path or "", f"videos/{key}", key),
                row.get(f"videos/{key}/from_timestamp", 0.0),
            )
            for key, feature in self.info.features.items()
            if feature.dtype == "video"
        }
        tasks = row.get("tasks") or []
        tasks = [tasks] if isinstance(tasks, str) else tasks
        return Episode(index, int(row["length"]), tasks, file(self.info.data_path, "data"), videos)

    def _inside(self, name: str) -> Path:
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise ArmkitError(f"{self.root} names {name}, which is outside it. Correct {INFO_FILE}.")
        return self.root / name


def check_present(file: Path) -> None:
    if not file.is_file():
        raise ArmkitError(f"{file} is missing. Copy or download the data set again.")
    with file.open("rb") as opened:
        if opened.read(23) == b"version https://git-lfs":
            raise ArmkitError(f"{file} is only a pointer to the real file. Run `git lfs pull` there.")


def _read(file: Path) -> bytes:
    check_present(file)
    return read_limited(file, _MAX_META_BYTES)


def _json_lines(file: Path) -> list[Any]:
    return [json.loads(line) for line in _read(file).splitlines() if line.strip()]


def _without_statistics(file: Path) -> list[dict[str, Any]]:
    with _reading(file):
        names = [name for name in pq.read_schema(file).names if not name.startswith("stats/")]
        return pq.read_table(file, columns=names).to_pylist()


def _flat(column: pa.Array) -> NDArray[Any]:
    """All the numbers in a column of lists, however deep."""
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    while pa.types.is_nested(column.type):
        column = column.flatten()
    return column.to_numpy(zero_copy_only=False)


@contextmanager
def _reading(place: Path) -> Iterator[None]:
    if not place.is_dir():
        check_present(place)
    try:
        yield
    except PermissionError:
        raise
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise _damaged(place, f"it has no {error}" if isinstance(error, KeyError) else error) from None


def _damaged(file: Path, cause: object) -> ArmkitError:
    return ArmkitError(f"{file} is cut off or damaged ({str(cause)[:200].rstrip('.')}). Copy it again.")
