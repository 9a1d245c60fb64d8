"""One demo's files in a LeRobot data set: a table that holds its depth too, and a video for each camera."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from armkit.helpers.demos.exporting.features import PIXEL_FORMAT, colour_key, depth_key
from armkit.helpers.demos.exporting.statistics import Statistics, statistics_of
from armkit.helpers.demos.images import encode_png_quickly
from armkit.helpers.demos.reading import Demo
from armkit.helpers.threads import in_order

_VIDEO_OPTIONS = {"crf": "14", "preset": "veryfast", "g": "2", "bf": "0"}
"""Every second frame is a key frame, as in LeRobot's own videos, since training reads frames at random."""
_ROWS_IN_A_GROUP = 16
_SAMPLED_FRAMES, _SAMPLED_SIDE = 32, 32
_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_SATURATED = np.iinfo(np.uint16).max


class _Picture(NamedTuple):
    colour: av.VideoFrame
    depth_png: bytes
    samples: tuple[NDArray[Any], NDArray[Any]]
    """Some pixels of colour (N, 3) from 0 to 1, and of depth (N, 1) in millimetres."""


def write_episode_files(
    demo: Demo, numbers: Mapping[str, NDArray[Any]], table_file: Path, videos: Mapping[str, Path], fps: int
) -> dict[str, Statistics]:
    """`videos` has a file for each camera. Returns the statistics of each feature."""
    table = pa.table({key: _column(values) for key, values in numbers.items()})
    schema = pa.schema([*table.schema, *(pa.field(depth_key(name), _IMAGE) for name in demo.cameras)])
    depths: dict[str, list[Any]] = {name: [] for name in demo.cameras}
    samples: dict[str, list[NDArray[Any]]] = {}
    for file in (table_file, *videos.values()):
        file.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        writer = stack.enter_context(pq.ParquetWriter(table_file, schema, use_dictionary=False))
        streams = {name: _video_stream(stack, videos[name], demo, name, fps) for name in demo.cameras}
        for frame, pictures in enumerate(
            in_order(partial(_pictures, demo, each) for each in range(len(demo)))
        ):
            for name, picture in pictures.items():
                streams[name].container.mux(streams[name].encode(picture.colour))
                depths[name].append({"bytes": picture.depth_png, "path": f"frame-{frame:06d}.png"})
                if frame % (len(demo) // _SAMPLED_FRAMES + 1) == 0:
                    for key, pixels in zip((colour_key(name), depth_key(name)), picture.samples, strict=True):
                        samples.setdefault(key, []).append(pixels)
            if (held := len(depths[demo.cameras[0]])) == _ROWS_IN_A_GROUP or frame == len(demo) - 1:
                columns = [
                    *table.slice(frame + 1 - held, held).columns,
                    *(pa.array(each, _IMAGE) for each in depths.values()),
                ]
                writer.write_table(pa.Table.from_arrays(columns, schema=schema))
                depths = {name: [] for name in demo.cameras}
        for stream in streams.values():
            stream.container.mux(stream.encode())
    values = {key: np.concatenate(pixels)[..., None, None] for key, pixels in samples.items()}
    values |= {key: column.reshape(len(demo), -1) for key, column in numbers.items()}
    return {key: statistics_of(each, len(demo)) for key, each in values.items()}


def _column(values: NDArray[Any]) -> pa.Array:
    """LeRobot keeps a feature of one number as a plain number."""
    flat = pa.array(values.ravel())
    return flat if values.size == len(values) else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])


def _video_stream(stack: ExitStack, file: Path, demo: Demo, camera: str, fps: int) -> Any:
    container = stack.enter_context(av.open(str(file), "w", format="mp4"))
    stream = container.add_stream("libx264", rate=fps, options=_VIDEO_OPTIONS)
    codec = stream.codec_context
    codec.height, codec.width = demo.recordings[camera].image_shape
    codec.pix_fmt = PIXEL_FORMAT
    return stream


def _pictures(demo: Demo, frame: int) -> dict[str, _Picture]:
    pictures = {}
    for name, recording in demo.recordings.items():
        rgb, millimetres = np.ascontiguousarray(recording.rgb(frame)), np.rint(1000 * recording.depth(frame))
        depth = np.where(millimetres < _SATURATED, millimetres, 0).astype(np.uint16)
        step = max(depth.shape) // _SAMPLED_SIDE + 1
        samples = rgb[::step, ::step].reshape(-1, 3) / 255, depth[::step, ::step].reshape(-1, 1).copy()
        colour = av.VideoFrame.from_ndarray(rgb, format="rgb24").reformat(format=PIXEL_FORMAT)
        pictures[name] = _Picture(colour, encode_png_quickly(depth), samples)
    return pictures
