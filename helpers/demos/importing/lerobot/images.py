"""One episode's images of one feature, from a video or from the table."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from armkit.helpers.demos.importing.decoding import check_side, decode_colour, decode_counts
from armkit.helpers.demos.importing.lerobot.dataset import Dataset, Episode, Feature
from armkit.helpers.errors import ArmkitError

Job = tuple[Callable[[], NDArray[Any]], str]
"""What gives an image's pixels, and the image's name."""
_HIGHEST_CODE = 2**12 - 1
_REORDERED = 8
"""Frames. Seeking goes by the order of decoding, and so may land this far after its target."""


def image_jobs(dataset: Dataset, episode: Episode, key: str, *, is_depth: bool) -> Iterator[Job]:
    feature = dataset.info.features[key]
    convert: Callable[[Any, str], NDArray[Any]]
    if key in episode.videos:
        file, start = episode.videos[key]
        convert = partial(_video_depth, _code_metres(key, feature)) if is_depth else _video_colour
        images: Iterator[Any] = _video_frames(file, start, episode.length, dataset.info.fps)
    else:
        convert, images = _table_depth if is_depth else _table_colour, dataset.cells(episode, key)
    for frame, image in enumerate(images):
        name = f"{key} of frame {frame}"
        yield partial(convert, image, name), name


def depth_scale(feature: Feature) -> float | None:
    """The counts in a metre, if it says. A video is decoded to metres."""
    return 1.0 if feature.dtype == "video" else {"m": 1.0, "mm": 1000.0}.get(str(feature.about("depth_unit")))


def check_depth_video(key: str, feature: Feature) -> None:
    if feature.dtype == "video" and not (
        feature.about("is_depth_map") and "12" in str(feature.about("pix_fmt", 12))
    ):
        raise _only_a_picture(key)


def _video_frames(file: Path, start: float, count: int, fps: float) -> Iterator[av.VideoFrame]:
    done = 0
    try:
        with av.open(str(file), format="mp4") as container:
            stream = container.streams.video[0]
            check_side(file, stream.codec_context.width, stream.codec_context.height)
            stream.codec_context.thread_type = "AUTO"
            if (early := start - _REORDERED / fps) > 0:
                container.seek(int(early / (stream.time_base or 1)), stream=stream)
            for image in container.decode(stream):
                if (frame := round(((image.time or 0) - start) * fps)) > done:
                    break
                if frame == done:
                    yield image
                    if (done := done + 1) == count:
                        return
    except (av.FFmpegError, IndexError) as error:
        cause = getattr(error, "strerror", "it holds no video")
        raise ArmkitError(f"{file} is cut off or damaged ({cause}). Copy or download it again.") from None
    raise ArmkitError(f"{file} lacks frame {done} of the episode's {count}. Copy or download it again.")


def _video_colour(image: av.VideoFrame, name: str) -> NDArray[np.uint8]:
    return np.asarray(image.to_ndarray(format="rgb24"), np.uint8)


def _video_depth(metres: NDArray[np.float32], image: av.VideoFrame, name: str) -> NDArray[np.float32]:
    if image.format.components[0].bits != 12:
        raise _only_a_picture(name)
    # The plane itself, since converting a frame may rescale its values.
    plane = image.planes[0]
    codes = np.frombuffer(memoryview(plane), "<u2").reshape(plane.height, -1)[:, : plane.width]
    return metres.take(codes, mode="clip")


def _code_metres(key: str, feature: Feature) -> NDArray[np.float32]:
    """The depth of each code. LeRobot clips holes to the lowest, and far points to the highest."""
    try:
        near, far, shift = (
            float(feature.about(*each)) for each in (("depth_min", 0.01), ("depth_max", 10.0), ("shift", 3.5))
        )
        if feature.about("use_log", True):
            metres = (
                np.exp(np.linspace(math.log(near + shift), math.log(far + shift), _HIGHEST_CODE + 1)) - shift
            )
        else:
            metres = np.linspace(near, far, _HIGHEST_CODE + 1)
    except (TypeError, ValueError):
        raise ArmkitError(f"{key} has no valid depth_min, depth_max and shift. Correct its info.") from None
    metres[[0, -1]] = 0
    return metres.astype(np.float32)


def _table_colour(cell: Any, name: str) -> NDArray[np.uint8]:
    return decode_colour(cell, name) if isinstance(cell, bytes) else cell


def _table_depth(cell: Any, name: str) -> NDArray[Any]:
    return decode_counts(cell, name) if isinstance(cell, bytes) else cell.squeeze()


def _only_a_picture(name: str) -> ArmkitError:
    return ArmkitError(
        f"{name} is an ordinary video, so it is a picture of depth and no measurement. Record depth with "
        "LeRobot's is_depth_map, or as an array of numbers."
    )
